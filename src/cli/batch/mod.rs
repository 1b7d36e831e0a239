//! Requests to some rotations, from making them to their results: the proof, or the delivery.

mod progress;

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use futures::{StreamExt, stream};
use tokio::time::{Instant, sleep};

use self::progress::Request;
use super::{
    aftermath,
    output::Spinner,
    report::{Report, RequestState},
};
use crate::{
    api::{RequestKind, Requester, names::ObjectKey},
    rotation::Rotation,
    workflows::{
        CONCURRENCY, Error,
        remote::CallersRemote,
        requester,
        session::{Listed, Session},
    },
};

const POLL: Duration = Duration::from_millis(200);
/// After this long without an answer, the operator is probably down: it answers within a second.
const SILENCE: Duration = Duration::from_secs(5);

pub struct Batch<'a> {
    session: &'a Session,
    remote: Option<&'a CallersRemote>,
    open: BTreeMap<ObjectKey, Request>,
    reports: BTreeMap<ObjectKey, Report>,
}

impl<'a> Batch<'a> {
    pub async fn make(
        session: &'a Session,
        requester: &Requester,
        requests: impl Iterator<Item = (RequestKind, Rotation)>,
    ) -> Self {
        let id = requester::request_id(&session.cluster);
        Self::with_ids(session, requester, requests.map(|(kind, rotation)| (kind, id.clone(), rotation)))
            .await
    }

    /// For requests whose value has a meaning.
    pub async fn with_ids(
        session: &'a Session,
        requester: &Requester,
        requests: impl Iterator<Item = (RequestKind, String, Rotation)>,
    ) -> Self {
        let cluster = &session.cluster;
        let annotate = async |(kind, id, rotation): (RequestKind, String, Rotation)| {
            let result =
                cluster.patch_rotation(rotation.key(), &requester::request_patch(kind, &id, requester)).await;
            (result, kind, id, rotation)
        };
        let mut made = stream::iter(requests).map(annotate).buffered(CONCURRENCY);
        let mut batch = Self { session, remote: None, open: BTreeMap::new(), reports: BTreeMap::new() };
        while let Some((result, kind, id, rotation)) = made.next().await {
            let key = rotation.key();
            let report = match result {
                Ok(()) => {
                    batch.open.insert(key.clone(), Request::new(kind, &id, &rotation));
                    Report::new(key, RequestState::Requested, format!("{kind} is requested"))
                }
                Err(fault) => Report::new(key, RequestState::Failed, Error::from(fault).to_string()),
            };
            batch.reports.insert(key.clone(), report);
        }
        batch
    }

    /// Has the operator look at each rotation's slots, for the sake of these retired revisions.
    pub async fn inspect(
        session: &'a Session,
        requester: &Requester,
        rotations: Vec<(Rotation, BTreeSet<i64>)>,
    ) -> Self {
        let requests = rotations.iter().map(|(rotation, _)| (RequestKind::Inspect, rotation.clone()));
        let mut batch = Self::make(session, requester, requests).await;
        for (rotation, revisions) in rotations {
            batch.open.entry(rotation.key().clone()).and_modify(|request| request.limit_to(revisions));
        }
        batch
    }

    /// Where to look for the legacy tokens of remote rotations.
    pub fn with_remote(self, remote: Option<&'a CallersRemote>) -> Self {
        Self { remote, ..self }
    }

    /// As things stand.
    pub fn reports(self) -> Vec<Report> {
        self.reports.into_values().map(|report| report.on(&self.session.cluster)).collect()
    }

    /// `fetch` reads the rotations again.
    pub async fn wait(
        mut self,
        deadline: Instant,
        fetch: impl AsyncFn() -> Result<Vec<Listed>, Error>,
    ) -> Vec<Report> {
        let revokes = self.open.iter().filter(|(_, request)| request.kind == RequestKind::Revoke);
        let revokes: BTreeSet<ObjectKey> = revokes.map(|(key, _)| key.clone()).collect();
        let last_seen = self.poll(deadline, fetch).await;
        let revoked =
            self.reports.iter_mut().filter(|(key, report)| revokes.contains(key) && report.has_revoked());
        let revoked = revoked.filter_map(|(key, report)| Some((last_seen.get(key)?, report)));
        aftermath::add(&self.session.cluster, self.remote, revoked.collect()).await;
        self.reports()
    }

    /// Keeps the reports up to date until no request is open. Returns the rotations as they were last seen.
    async fn poll(
        &mut self,
        deadline: Instant,
        fetch: impl AsyncFn() -> Result<Vec<Listed>, Error>,
    ) -> BTreeMap<ObjectKey, Rotation> {
        let Self { open, reports, .. } = self;
        let has_revokes = open.values().any(|request| request.kind == RequestKind::Revoke);
        let mut last_seen = BTreeMap::new();
        if open.is_empty() {
            return last_seen;
        }
        let (started_at, spinner) = (Instant::now(), Spinner::start());
        let mut has_warned = false;
        while !open.is_empty() {
            let asked_at = Instant::now();
            match fetch().await {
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
                Err(error) => reports
                    .extend(open.keys().map(|key| {
                        (key.clone(), Report::new(key, RequestState::Working, error.to_string()))
                    })),
            }

            let waiting = || open.keys().filter_map(|key| reports.get(key));
            let Some(first) = waiting().next() else { break };
            let others =
                if open.len() > 1 { format!(" (and {} more)", open.len() - 1) } else { String::new() };
            spinner.show(format!("{}: {}{others}", first.rotation, first.message));
            let is_unanswered = started_at.elapsed() >= SILENCE
                && waiting().all(|report| report.state == RequestState::Requested);
            let note = match waiting().find(|report| report.state == RequestState::Pending) {
                Some(blocked) => Some(format!("{}: {}", blocked.rotation, blocked.message)),
                None if is_unanswered && has_revokes => Some(
                    "the operator does not answer; if it is down, run this again with --direct".to_owned(),
                ),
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
}
