//! Requests to some rotations, from making them to their results: the proof, or the delivery.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use chrono::{SecondsFormat, SubsecRound};
use futures::{StreamExt, stream};
use tokio::time::{Instant, sleep_until};

use super::{
    follow_up::add_follow_up,
    result::{RequestState, RotationResult},
    tracking::Request,
};
use crate::{
    api::{self, RequestKind, Requester, names::ObjectKey},
    rotation::Rotation,
    time::Time,
    workflows::{
        CONCURRENCY, Error,
        remote::CallersRemote,
        requester,
        session::{Listed, Session},
    },
};

const POLL: Duration = Duration::from_millis(200);
const LONGEST_POLL: Duration = Duration::from_secs(5);
/// After this long without an answer, the operator is probably down: it answers within a second.
const SILENCE: Duration = Duration::from_secs(5);

/// The new end of the grace period that an `extend` asks for.
#[derive(Clone, Copy, Debug)]
pub enum GraceEnd {
    At(Time),
    LaterBy(api::Duration),
}

pub struct Batch<'a> {
    session: &'a Session,
    remote: Option<&'a CallersRemote>,
    open: BTreeMap<ObjectKey, Request>,
    results: BTreeMap<ObjectKey, RotationResult>,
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

    /// The value of an `extend` is the grace period's new end.
    pub async fn extend(
        session: &'a Session,
        requester: &Requester,
        rotations: impl Iterator<Item = Rotation>,
        end: GraceEnd,
    ) -> Self {
        let now = session.cluster.now();
        let request = |rotation: Rotation| {
            let planned = rotation.status.previous.as_ref().and_then(|previous| previous.grace_ends_at);
            let end = match end {
                GraceEnd::At(end) => end,
                GraceEnd::LaterBy(span) => planned.unwrap_or(now).max(now) + chrono::TimeDelta::from(span),
            };
            // The operator drops the fraction. It makes the value new, even if this time was refused before.
            let value = end.trunc_subsecs(0) + (now - now.trunc_subsecs(0));
            (RequestKind::Extend, value.to_rfc3339_opts(SecondsFormat::Micros, true), rotation)
        };
        Self::with_ids(session, requester, rotations.map(request)).await
    }

    async fn with_ids(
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
        let mut made = stream::iter(requests).map(annotate).buffer_unordered(CONCURRENCY);
        let mut batch = Self { session, remote: None, open: BTreeMap::new(), results: BTreeMap::new() };
        while let Some((result, kind, id, rotation)) = made.next().await {
            let key = rotation.key();
            let result = match result {
                Ok(()) => {
                    batch.open.insert(key.clone(), Request::new(kind, &id, &rotation));
                    RotationResult::new(key, RequestState::Requested, format!("{kind} is requested"))
                }
                Err(fault) => RotationResult::new(key, RequestState::Failed, Error::from(fault).to_string()),
            };
            batch.results.insert(key.clone(), result);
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

    /// The results so far, without waiting.
    pub fn results(self) -> Vec<RotationResult> {
        self.results.into_values().map(|result| result.on(&self.session.cluster)).collect()
    }

    /// `fetch` reads the rotations again.
    pub async fn wait(
        mut self,
        timeout: api::Duration,
        fetch: impl AsyncFn() -> Result<Vec<Listed>, Error>,
    ) -> Vec<RotationResult> {
        let revokes = self.open.iter().filter(|(_, request)| request.kind == RequestKind::Revoke);
        let revokes: BTreeSet<ObjectKey> = revokes.map(|(key, _)| key.clone()).collect();
        let deadline = Instant::now() + timeout.to_std();
        let last_seen = self.poll(deadline, fetch).await;
        let revoked =
            self.results.iter_mut().filter(|(key, result)| revokes.contains(key) && result.has_revoked());
        let revoked = revoked.filter_map(|(key, result)| Some((last_seen.get(key)?, result)));
        add_follow_up(&self.session.cluster, self.remote, revoked.collect()).await;
        self.results()
    }

    /// Keeps the results up to date until no request is open. Returns the rotations as they were last seen.
    async fn poll(
        &mut self,
        deadline: Instant,
        fetch: impl AsyncFn() -> Result<Vec<Listed>, Error>,
    ) -> BTreeMap<ObjectKey, Rotation> {
        let mut last_seen = BTreeMap::new();
        if self.open.is_empty() {
            return last_seen;
        }
        let has_revokes = self.open.values().any(|request| request.kind == RequestKind::Revoke);
        let silence = match has_revokes {
            true => "the operator does not answer; if it is down, run this again with --direct",
            false => "the operator does not answer: is it running?",
        };
        let (started_at, progress) = (Instant::now(), &*self.session.progress);
        let mut has_warned = false;
        loop {
            let asked_at = Instant::now();
            match fetch().await {
                Ok(listed) => {
                    last_seen =
                        listed.into_iter().map(|it| (it.rotation.key().clone(), it.rotation)).collect();
                    self.update(&last_seen);
                }
                // The API server may come back, and the request stands.
                Err(error) => self.results.extend(self.open.keys().map(|key| {
                    (key.clone(), RotationResult::new(key, RequestState::Working, error.to_string()))
                })),
            }

            let Some(summary) = self.summary() else { break };
            progress.waiting(Some(&summary));
            let is_unanswered = started_at.elapsed() >= SILENCE
                && self.open_results().all(|result| result.state == RequestState::Requested);
            let warning = self.obstacle().or_else(|| is_unanswered.then(|| silence.to_owned()));
            if let Some(warning) = warning.filter(|_| !has_warned) {
                progress.warn(&warning);
                has_warned = true;
            }
            if Instant::now() >= deadline {
                let open = self.results.values_mut().filter(|result| result.state.is_open());
                open.for_each(RotationResult::time_out);
                break;
            }
            // Pause four times as long as the list took, so that polling leaves the API server to the
            // revocations.
            let pause = (4 * asked_at.elapsed()).clamp(POLL, LONGEST_POLL);
            sleep_until(deadline.min(Instant::now() + pause)).await;
        }
        progress.waiting(None);
        last_seen
    }

    /// Reads each open request's result from its rotation, and closes the requests whose result is final.
    fn update(&mut self, rotations: &BTreeMap<ObjectKey, Rotation>) {
        self.open.retain(|key, request| {
            let result = match rotations.get(key) {
                Some(rotation) => request.progress(rotation),
                None => {
                    RotationResult::new(key, RequestState::Failed, "it was deleted, or no longer matches")
                }
            };
            let is_open = result.state.is_open();
            self.results.insert(key.clone(), result);
            is_open
        });
    }

    fn open_results(&self) -> impl Iterator<Item = &RotationResult> {
        self.open.keys().filter_map(|key| self.results.get(key))
    }

    /// What is being waited for. Nothing if no request is open.
    fn summary(&self) -> Option<String> {
        let first = self.open_results().next()?;
        let others = match self.open.len() {
            1 => String::new(),
            all => format!(" (and {} more)", all - 1),
        };
        Some(format!("{}: {}{others}", first.rotation, first.message))
    }

    /// What blocks the first request that is blocked.
    fn obstacle(&self) -> Option<String> {
        let blocked = self.open_results().find(|result| result.state == RequestState::Pending)?;
        Some(format!("{}: {}", blocked.rotation, blocked.message))
    }
}
