//! `tokenrotor exec`: a token for as long as one command runs, with the caller's rights and no operator.
//!
//! Until the marker is made, a signal ends this process as usual. From then on the signals are caught, so that
//! every way out passes the marker's deletion.

mod checks;
mod grant;
mod kubeconfig;
mod leftovers;
mod process;
mod signals;

use std::{ffi::OsString, os::unix::process::ExitStatusExt, process::ExitStatus};

use self::{grant::Grant, kubeconfig::PrivateKubeconfig, process::Process, signals::Signals};
use super::{
    Error,
    prover::{ProofLimits, Prover},
    session::Session,
};
use crate::{
    api::{self, Requester, names::ObjectKey},
    text::count,
    time::stamp,
    token::Token,
};

pub struct Request {
    pub account: ObjectKey,
    pub lifetime: api::Duration,
    pub requester: Requester,
    pub program: OsString,
    pub arguments: Vec<OsString>,
    pub limits: ProofLimits,
    pub awaits_proof: bool,
    /// What makes kubectl reach the cluster, such as ` --context prod`.
    pub flags: String,
}

pub struct Outcome {
    /// The command's. If it never ran, this is what a shell would report.
    pub status: ExitStatus,
    /// Why the command never ran, or why its token is not proven dead.
    pub error: Option<Error>,
}

impl Outcome {
    fn failed(code: i32, error: Error) -> Self {
        Self { status: ExitStatus::from_raw(code << 8), error: Some(error) }
    }
}

/// An error means that no token was minted.
pub async fn run(session: &Session, request: &Request) -> Result<Outcome, Error> {
    checks::refuse_early(session, &request.account).await?;
    let kubeconfig = PrivateKubeconfig::prepare(session).await?;
    let signals = Signals::catch().map_err(|error| Error::failed(error).context("cannot catch signals"))?;
    let (outcome, cleared) = tokio::join!(
        lend(session, request, kubeconfig, signals),
        leftovers::clear(&session.cluster, &request.account.namespace)
    );
    if cleared > 0 {
        session
            .progress
            .note(&format!("Cleared {} that an earlier exec left.", count(cleared, "expired marker")));
    }
    outcome
}

async fn lend(
    session: &Session,
    request: &Request,
    kubeconfig: PrivateKubeconfig,
    mut signals: Signals,
) -> Result<Outcome, Error> {
    let prover = Prover::local(session, request.limits).await;
    let grant = Grant::create(session, request, &prover).await?;
    let started = tokio::select! {
        biased;
        signal = signals.next_stop() => Err(Outcome {
            status: ExitStatus::from_raw(signal),
            error: Some(Error::failed("interrupted, so the command was not run")),
        }),
        started = start(request, &grant, &kubeconfig) => started,
    };
    let (token, process) = match started {
        Ok(started) => started,
        Err(outcome) => {
            grant.discard().await;
            return Ok(outcome);
        }
    };
    let ended = process.wait(&mut signals).await;
    drop(kubeconfig);
    if let Some(expires_at) = token.expires_at().filter(|&time| time <= prover.now()) {
        session.progress.warn(&format!("the token expired at {}, while the command ran", stamp(expires_at)));
    }
    let error = grant.revoke(&token, &mut signals).await.err();
    match ended {
        Ok(status) => Ok(Outcome { status, error }),
        Err(cause) => {
            let lost = Error::failed(format!("cannot tell how the command ended: {cause}"));
            Ok(Outcome::failed(1, error.unwrap_or(lost)))
        }
    }
}

/// This can be cancelled at any point, since whatever it has minted dies with the marker.
async fn start(
    request: &Request,
    grant: &Grant<'_>,
    kubeconfig: &PrivateKubeconfig,
) -> Result<(Token, Process), Outcome> {
    let token = grant.mint().await.map_err(|error| Outcome::failed(1, error))?;
    kubeconfig.write(&token).map_err(|error| Outcome::failed(1, error))?;
    grant.announce(&token).await;
    let Request { program, arguments, .. } = request;
    match Process::start(program, arguments, &kubeconfig.path()) {
        Ok(process) => Ok((token, process)),
        Err(error) => {
            let code = if error.kind() == std::io::ErrorKind::NotFound { 127 } else { 126 };
            Err(Outcome::failed(code, Error::failed(format!("cannot run {}: {error}", program.display()))))
        }
    }
}
