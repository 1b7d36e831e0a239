//! `tokenrotor sync`

use std::path::PathBuf;

use clap::{
    ArgGroup,
    builder::{PossibleValuesParser, TypedValueParser},
};

use crate::{
    api,
    cli::{
        followed::FollowedArgs,
        output::{self, Grade, Output, Styled},
        session::{self, Globals},
    },
    controller::stop_signal,
    workflows::{
        Error,
        sync::{Destination, FileFormat, Follower, Hook, Outcome, PrivateFile, Renewal, Request, SyncResult},
    },
};

#[derive(Debug, clap::Args)]
#[command(
    group = ArgGroup::new("rotations").args(["names", "selector", "set"]).requires("destination"),
    group = ArgGroup::new("destination").args(["to", "exec"]).multiple(true).requires("rotations"),
    group = ArgGroup::new("work").args(["names", "selector", "set", "renew"]).multiple(true).required(true),
    mut_arg("encoding", |arg| arg.requires("once")),
)]
pub struct Args {
    /// The rotations, each as NAME or NAMESPACE/NAME
    #[arg(value_name = "ROTATION", value_parser = session::parse_name)]
    names: Vec<String>,

    #[command(flatten)]
    followed: FollowedArgs,

    /// The file to keep current. It is replaced atomically, with mode 0600
    #[arg(long, value_name = "FILE")]
    to: Option<PathBuf>,

    /// What the file holds: one token, or a context for each rotation
    #[arg(long, requires = "to", default_value = "Token", ignore_case = true, value_parser = format_parser())]
    format: FileFormat,

    /// A command for sh, which gets each new token on standard input, after the file is written. Its
    /// environment has TOKENROTOR_ROTATION, _REVISION, _CLUSTER, _SERVER and _CA_FILE
    #[arg(long, value_name = "COMMAND", value_parser = parse_command)]
    exec: Option<String>,

    /// When to kill the command
    #[arg(long, value_name = "DURATION", requires = "exec", default_value = "1m", value_parser = parse_period)]
    exec_timeout: api::Duration,

    /// The rotation that keeps the file of --kubeconfig current
    #[arg(long, value_name = "ROTATION", value_parser = session::parse_name)]
    renew: Option<String>,

    /// How long to wait between two looks at the targets
    #[arg(long, value_name = "DURATION", default_value = "10s", value_parser = parse_period)]
    interval: api::Duration,

    /// Deliver once and exit, with status 1 unless everything is delivered
    #[arg(long, conflicts_with = "interval")]
    once: bool,

    #[command(flatten)]
    output: Output,
}

fn format_parser() -> impl TypedValueParser<Value = FileFormat> {
    let is_token = |text: &str| text.eq_ignore_ascii_case("Token");
    PossibleValuesParser::new(["Token", "Kubeconfig"])
        .map(move |text| if is_token(&text) { FileFormat::Token } else { FileFormat::Kubeconfig })
}

/// An unset variable gives an empty command, which would succeed and so acknowledge.
fn parse_command(text: &str) -> Result<String, &'static str> {
    if text.trim().is_empty() { Err("must be a command") } else { Ok(text.to_owned()) }
}

fn parse_period(text: &str) -> Result<api::Duration, String> {
    let period = text.parse::<api::Duration>().map_err(|error| error.to_string())?;
    if period.as_secs() == 0 { Err("must be at least 1s".to_owned()) } else { Ok(period) }
}

pub async fn run(globals: &Globals, args: Args) -> Result<(), Error> {
    args.output.reserve_stdout();
    let stop = stop_signal().map_err(Error::failed)?;
    let work = async {
        let follower = start(globals, &args).await?;
        if args.once { once(follower, &args.output).await } else { follow(follower, args.interval).await }
    };
    // Dropping the work kills a running command, and acknowledges nothing.
    tokio::select! {
        result = work => result,
        () = stop => if args.once { Err(Error::failed("stopped before the delivery was complete")) } else { Ok(()) },
    }
}

async fn start(globals: &Globals, args: &Args) -> Result<Follower, Error> {
    let session = globals.connect().await?;
    let followed = args.followed.resolve(&session, &args.names)?;
    if args.to.is_some() && args.format == FileFormat::Token && followed.only().is_none() {
        return Err(Error::wrong_call("a file in the format Token holds one token")
            .with_hint("name one rotation, or pass --format Kubeconfig"));
    }
    let renewal = match (&args.renew, &globals.connection.kubeconfig) {
        (None, _) => None,
        (Some(name), Some(kubeconfig)) => Some(Renewal::new(session.key(name), kubeconfig)?),
        (Some(_), None) => {
            return Err(
                Error::wrong_call("--renew rewrites a kubeconfig").with_hint("name it with --kubeconfig")
            );
        }
    };
    let file = args.to.as_deref().map(PrivateFile::lock).transpose()?;
    let request = Request {
        followed,
        secrets: args.followed.secrets.clone(),
        destination: file.map(|file| Destination { file, format: args.format }),
        hook: args.exec.clone().map(|command| Hook { command, timeout: args.exec_timeout }),
        renewal,
    };
    Follower::new(session, globals.connection.clone(), request)
}

async fn once(mut follower: Follower, output: &Output) -> Result<(), Error> {
    let results = follower.settle().await?;
    output.print(&results, || results.iter().map(line).collect())?;
    Error::unless(!results.iter().any(|result| result.outcome.is_failure()))
}

async fn follow(mut follower: Follower, interval: api::Duration) -> Result<(), Error> {
    let mut last = Vec::new();
    loop {
        let results = follower.settle().await?;
        results
            .iter()
            .filter(|result| is_news(result, &last))
            .for_each(|result| output::prompt(line(result)));
        last = results;
        tokio::time::sleep(interval.to_std()).await;
    }
}

/// The log has each delivery, each new failure, and the end of a failure.
fn is_news(result: &SyncResult, last: &[SyncResult]) -> bool {
    let before = last.iter().find(|earlier| earlier.rotation == result.rotation);
    match result.outcome {
        Outcome::Delivered { .. } => true,
        Outcome::Unchanged { .. } => before.is_none_or(|before| before.outcome.is_failure()),
        _ => before != Some(result),
    }
}

fn line(SyncResult { rotation, outcome }: &SyncResult) -> Styled {
    let and_acknowledged = |is_so: &bool| if *is_so { " and acknowledged" } else { "" };
    let (grade, text, hint) = match outcome {
        Outcome::Delivered { revision, acknowledged } => (
            Grade::Passed,
            format!("revision {revision} is delivered{}", and_acknowledged(acknowledged)),
            None,
        ),
        Outcome::Unchanged { revision, acknowledged } => (
            Grade::Passed,
            format!("revision {revision} was delivered{} before", and_acknowledged(acknowledged)),
            None,
        ),
        Outcome::Removed => {
            (Grade::Warning, "it is no longer selected, so its context is removed".into(), None)
        }
        Outcome::Superseded => {
            (Grade::Failed, "its target keeps changing, so it is not acknowledged".into(), None)
        }
        Outcome::Failed { message, hint } => (Grade::Failed, message.clone(), hint.as_deref()),
    };
    let subject = rotation.as_ref().map(|rotation| format!("{rotation}: ")).unwrap_or_default();
    grade.line_with_hint(&(subject + &text), hint)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::api::names::ObjectKey;

    fn results() -> [SyncResult; 5] {
        let hint = Some("see `tokenrotor status ci/r`".to_owned());
        [
            Outcome::Delivered { revision: 8, acknowledged: true },
            Outcome::Unchanged { revision: 8, acknowledged: false },
            Outcome::Removed,
            Outcome::Superseded,
            Outcome::Failed { message: "Secret ci/t does not exist".to_owned(), hint },
        ]
        .map(|outcome| SyncResult { rotation: Some(ObjectKey::new("ci", "r")), outcome })
    }

    #[test]
    fn each_outcome_has_a_line_and_an_object() {
        let objects = results().map(|result| serde_json::to_string(&result).unwrap()).join("\n");
        let lines = results().iter().map(line).collect::<Styled>().to_string();
        insta::assert_snapshot!(anstream::adapter::strip_str(&lines).to_string() + &objects);
    }

    #[test]
    fn a_round_that_changes_nothing_adds_nothing_to_the_log() {
        let [delivered, unchanged, _, _, failed] = results();
        for (result, before, expected) in [
            (&unchanged, None, true),
            (&unchanged, Some(&delivered), false),
            (&unchanged, Some(&failed), true),
            (&failed, Some(&unchanged), true),
            (&failed, Some(&failed), false),
            (&delivered, Some(&delivered), true),
        ] {
            assert_eq!(is_news(result, before.cloned().as_slice()), expected, "{result:?} after {before:?}");
        }
    }
}
