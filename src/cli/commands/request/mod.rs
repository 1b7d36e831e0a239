//! `tokenrotor revoke`, `rotate`, `finalize` and `rollback`: make the request, and wait for its result,
//! which is the proof or the delivery.

mod progress;

use std::{collections::BTreeMap, time::Duration};

use chrono::SecondsFormat;
use futures::{StreamExt, stream};
use serde_json::json;
use tokio::time::{Instant, sleep};

use self::progress::Request;
use crate::{
    api::{self, RequestKind, names::ObjectKey},
    cli::{
        Error, aftermath,
        output::{Output, Spinner},
        remote::RemoteAccess,
        report::{self, Report, RequestState},
        selection::{CONCURRENCY, Subjects},
        session::{Globals, Session},
    },
    rotation::Rotation,
};

const POLL: Duration = Duration::from_millis(200);
/// After this long without an answer, the operator is probably down: it answers within a second.
const SILENCE: Duration = Duration::from_secs(5);

#[derive(Debug, clap::Args)]
pub struct Args {
    #[command(flatten)]
    pub subjects: Subjects,

    /// Do not wait for the result
    #[arg(long)]
    pub no_wait: bool,

    /// How long to wait for the result; the request stands even if this passes
    #[arg(long, value_name = "DURATION", default_value = "2m")]
    timeout: api::Duration,

    #[command(flatten)]
    pub output: Output,
}

#[derive(Debug, clap::Args)]
pub struct RevokeArgs {
    #[command(flatten)]
    pub request: Args,

    /// Delete the markers with your own rights, for when the operator is down
    #[arg(long)]
    pub direct: bool,

    /// How long the API servers remember that they accepted a token
    #[arg(long, value_name = "DURATION", default_value = "10s", requires = "direct")]
    pub auth_cache_ttl: api::Duration,

    #[command(flatten)]
    pub access: RemoteAccess,
}

impl Args {
    pub fn deadline(&self) -> Instant {
        Instant::now() + Duration::from_secs(self.timeout.as_secs().into())
    }
}

pub async fn run(globals: &Globals, kind: RequestKind, args: Args) -> Result<(), Error> {
    let session = globals.connect().await?;
    let listed = match kind {
        RequestKind::Revoke => args.subjects.to_revoke(&session).await?,
        _ => args.subjects.confirmed(&session, kind).await?,
    };
    let id = session.cluster.now().to_rfc3339_opts(SecondsFormat::Micros, true);
    let patch = json!({"metadata": {"annotations": {kind.annotation(): id}}});

    let annotate =
        async |rotation: Rotation| (session.cluster.patch_rotation(rotation.key(), &patch).await, rotation);
    let mut made = stream::iter(listed).map(|listed| annotate(listed.rotation)).buffered(CONCURRENCY);
    let (mut reports, mut open) = (BTreeMap::new(), BTreeMap::new());
    while let Some((result, rotation)) = made.next().await {
        let key = rotation.key().clone();
        let report = match result {
            Ok(()) => Report::new(&key, RequestState::Requested, format!("{kind} is requested")),
            Err(fault) => Report::new(&key, RequestState::Failed, Error::from(fault).to_string()),
        };
        if report.state == RequestState::Requested && !args.no_wait {
            open.insert(key.clone(), Request::new(kind, &id, &rotation));
        }
        reports.insert(key, report);
    }
    let last_seen = wait(&session, &args, kind, open, &mut reports).await;
    if kind != RequestKind::Revoke {
        return report::print(&args.output, reports.into_values().collect());
    }
    let revoked = reports.iter_mut().filter(|(_, report)| report.has_revoked());
    let revoked = revoked.filter_map(|(key, report)| Some((last_seen.get(key)?, report)));
    aftermath::add(&session.cluster, None, revoked.collect()).await;
    report::print_revocations(&args.output, reports.into_values().collect())
}

/// Keeps `reports` up to date until no request is open. Returns the rotations as they were last seen.
async fn wait(
    session: &Session,
    args: &Args,
    kind: RequestKind,
    mut open: BTreeMap<ObjectKey, Request>,
    reports: &mut BTreeMap<ObjectKey, Report>,
) -> BTreeMap<ObjectKey, Rotation> {
    let mut last_seen = BTreeMap::new();
    if open.is_empty() {
        return last_seen;
    }
    let (started_at, deadline, spinner) = (Instant::now(), args.deadline(), Spinner::start());
    let mut has_warned = false;
    while !open.is_empty() {
        let asked_at = Instant::now();
        match args.subjects.selection.fetch_remaining(session).await {
            Ok(listed) => {
                last_seen = listed
                    .into_iter()
                    .map(|listed| (listed.rotation.key().clone(), listed.rotation))
                    .collect();
                open.retain(|key, request| {
                    let report = match last_seen.get(key) {
                        Some(rotation) => request.progress(rotation),
                        None => {
                            Report::new(key, RequestState::Failed, "it was deleted, or no longer matches")
                        }
                    };
                    let is_open = report.state.is_open();
                    reports.insert(key.clone(), report);
                    is_open
                });
            }
            // The API server may come back, and the request stands.
            Err(error) => reports.extend(
                open.keys()
                    .map(|key| (key.clone(), Report::new(key, RequestState::Working, error.to_string()))),
            ),
        }

        let waiting = || open.keys().filter_map(|key| reports.get(key));
        let Some(first) = waiting().next() else { break };
        let others = if open.len() > 1 { format!(" (and {} more)", open.len() - 1) } else { String::new() };
        spinner.show(format!("{}: {}{others}", first.rotation, first.message));
        let is_unanswered = started_at.elapsed() >= SILENCE
            && waiting().all(|report| report.state == RequestState::Requested);
        let note = match waiting().find(|report| report.state == RequestState::Pending) {
            Some(blocked) => Some(format!("{}: {}", blocked.rotation, blocked.message)),
            None if is_unanswered && kind == RequestKind::Revoke => {
                Some("the operator does not answer; if it is down, run this again with --direct".to_owned())
            }
            None => is_unanswered.then(|| "the operator does not answer: is it running?".to_owned()),
        };
        if let Some(note) = note.filter(|_| !has_warned) {
            spinner.warn(&note);
            has_warned = true;
        }
        if Instant::now() >= deadline {
            open.keys().for_each(|key| _ = reports.get_mut(key).map(Report::time_out));
            break;
        }
        // Wait at least as long as the list took, so that polling a long list does not load the server.
        sleep(POLL.max(asked_at.elapsed())).await;
    }
    last_seen
}
