//! `tokenrotor exec`

use std::{
    ffi::OsString,
    os::unix::process::ExitStatusExt,
    process::{self, ExitStatus},
};

use signal_hook::{consts::SIGINT, low_level::emulate_default_handler};

use crate::{
    api::{
        self,
        rules::{self, MAX_DURATION, MIN_LIFETIME},
    },
    cli::{account::AccountName, fail, session::Globals},
    workflows::{
        Error,
        exec::{self, Outcome, Request},
        prover::ProofLimits,
        requester,
    },
};

#[derive(Debug, clap::Args)]
pub struct Args {
    /// Whom to run the command as
    #[arg(long, value_name = "[NAMESPACE/]NAME", value_parser = AccountName::parse)]
    service_account: AccountName,

    /// When the token expires, even if the command still runs; at least 10m
    #[arg(long = "for", value_name = "DURATION", default_value = "1h", value_parser = parse_lifetime)]
    lifetime: api::Duration,

    /// Why, for the record: it goes on the token's marker, with your name
    #[arg(long, value_name = "TEXT")]
    reason: Option<String>,

    /// Delete the marker, but do not wait for the proof that the token is dead
    #[arg(long)]
    no_wait: bool,

    /// How long to try to delete the marker, and how long to wait for the proof
    #[arg(long, value_name = "DURATION", default_value = "2m")]
    timeout: api::Duration,

    /// How long the API servers remember that they accepted a token [default: 10s]
    #[arg(long, value_name = "DURATION")]
    auth_cache_ttl: Option<api::Duration>,

    /// The command and its arguments, which no shell reads
    #[arg(value_name = "COMMAND", required = true, trailing_var_arg = true)]
    command: Vec<OsString>,
}

fn parse_lifetime(text: &str) -> Result<api::Duration, String> {
    match text.parse::<api::Duration>().map_err(|error| error.to_string())? {
        lifetime if (MIN_LIFETIME..=MAX_DURATION).contains(&lifetime) => Ok(lifetime),
        _ => {
            Err(format!("{}; the token dies sooner if the command ends", rules::duration_range(MIN_LIFETIME)))
        }
    }
}

pub async fn run(globals: &Globals, args: Args) -> Result<(), Error> {
    let session = globals.connect().await?;
    let account = session.checked_key(&args.service_account.key(&session.namespace).to_string())?;
    let mut command = args.command.into_iter();
    let request = Request {
        account,
        lifetime: args.lifetime,
        requester: requester::identify(&session.cluster, args.reason.as_deref()).await?,
        program: command.next().unwrap_or_default(),
        arguments: command.collect(),
        limits: ProofLimits { cache_ttl: args.auth_cache_ttl, timeout: args.timeout },
        awaits_proof: !args.no_wait,
        flags: globals.connection.as_flags(""),
    };
    let Outcome { status, error } = exec::run(&session, &request).await?;
    if status.success() {
        return error.map_or(Ok(()), Err);
    }
    if let Some(error) = error {
        fail(error);
    }
    end_with(status)
}

fn end_with(status: ExitStatus) -> ! {
    // A shell stops its script after Ctrl-C only if its child dies of the signal. A container's first process cannot.
    if status.signal() == Some(SIGINT) && process::id() != 1 {
        _ = emulate_default_handler(SIGINT);
    }
    process::exit(status.code().or(status.signal().map(|signal| 128 + signal)).unwrap_or(1))
}
