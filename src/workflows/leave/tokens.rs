//! What became of a removed cluster's tokens. The operator proves most of them dead before their rotations go.
//! The workflow probes the rest itself if it can reach the remote.

use std::{collections::BTreeMap, pin::pin, time::Duration};

use backon::Retryable;
use futures::future::join_all;
use serde::Serialize;
use tokio::{sync::Mutex, time::timeout};

use crate::{
    api::{Cause, Evidence, Outcome, RemoteCluster, RetiredToken, TokenRotation, names::ObjectKey},
    cluster::{Change, Cluster, Collection},
    evidence::{Control, Credential, is_open, is_proven, marker_uid},
    fault::Fault,
    hub::is_same_cluster,
    rotation::{Rotation, ledger::Ledger, report::unproven},
    time::Time,
    workflows::{
        ClusterHandle, Error,
        hubs::markers::Deleted,
        progress::Waiting,
        prover::{Loss, ProofLimits, Prover},
        session::Listed,
        stored_tokens,
        wait::{EVERY_SECOND, Waiter},
    },
};

/// How far a watch may lag behind the list that showed the last rotation gone.
const WATCH_LAG: Duration = Duration::from_secs(5);

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct UnprovenToken {
    pub rotation: ObjectKey,
    pub is_hub_credential: bool,
    /// Its marker is not known to be deleted, or the remote still accepted the token.
    pub may_work: bool,
    pub record: RetiredToken,
}

pub struct Tokens {
    rotations: BTreeMap<ObjectKey, Ending>,
    now: Time,
}

/// One rotation's tokens, by revision.
struct Ending {
    uid: String,
    feeds_hub: bool,
    /// The cluster that issued its tokens. They are sent to no other.
    cluster_id: Option<String>,
    /// The records of the tokens that were revoked before the removal.
    settled: Vec<RetiredToken>,
    credentials: BTreeMap<i64, Credential>,
    records: BTreeMap<i64, RetiredToken>,
    is_released: bool,
}

impl Ending {
    fn new(rotation: &Rotation, ledger: &Ledger) -> Self {
        let in_use = ledger.in_use().filter_map(|it| Some((it.revision, it.credential(Control::None)?)));
        let open = ledger
            .open_proofs()
            .filter_map(|(it, open)| Some((it.revision, open.credential(Control::None)?)));
        let settled = rotation
            .status
            .history
            .iter()
            .filter(|record| !is_open(record) && record.evidence.marker_deleted_at.is_some());
        let mut ending = Self {
            uid: rotation.uid.clone(),
            feeds_hub: rotation.status.feeds_hub,
            cluster_id: ledger.cluster_id().or(rotation.status.cluster_id.as_ref()).cloned(),
            settled: settled.cloned().collect(),
            credentials: in_use.chain(open).collect(),
            records: BTreeMap::new(),
            is_released: false,
        };
        ending.see(rotation);
        ending
    }

    fn see(&mut self, rotation: &Rotation) {
        let status = &rotation.status;
        let in_use = status.in_use().map(|it| unproven(it, Cause::RotationDeleted));
        let records = in_use.chain(status.history.iter().rev().cloned());
        self.records.extend(records.filter(|it| !self.settled.contains(it)).map(|it| (it.revision, it)));
        self.is_released = rotation.is_released();
    }
}

impl Tokens {
    /// Call this before the deletions, which take the ledgers away.
    pub async fn read(hub: &Cluster, rotations: &[Listed]) -> Self {
        let now = hub.clock(Duration::ZERO).await.now();
        let mut tokens = Self { rotations: BTreeMap::new(), now };
        for Listed { rotation, .. } in rotations {
            let ledger = stored_tokens::read_any_ledger(hub, rotation.key()).await.unwrap_or_default();
            tokens.rotations.insert(rotation.key().clone(), Ending::new(rotation, &ledger));
        }
        tokens
    }

    /// Runs the removal, and takes in each rotation's last status. Only a watch is sure to see that. If the
    /// watch fails, the tokens count as unproven.
    pub async fn follow(
        &mut self,
        hub: &Cluster,
        removal: impl Future<Output = Result<(), Error>>,
    ) -> Result<(), Error> {
        let collection = Collection::of::<TokenRotation>(None);
        let version = hub.latest_version(&collection).await?;
        let (mut removal, mut watch) = (pin!(removal), pin!(self.watch(hub, &collection, version)));
        tokio::select! {
            () = &mut watch => removal.await,
            removed = &mut removal => {
                removed?;
                _ = timeout(WATCH_LAG, watch).await;
                Ok(())
            }
        }
    }

    /// Returns once every rotation is released.
    async fn watch(&mut self, hub: &Cluster, collection: &Collection, version: String) {
        let state = Mutex::new((self, version));
        let attempt = || async {
            let (tokens, version) = &mut *state.lock().await;
            tokens.watch_once(hub, collection, version).await
        };
        _ = attempt.retry(EVERY_SECOND).await;
    }

    /// Fails if the watch ends before every rotation is released.
    async fn watch_once(
        &mut self,
        hub: &Cluster,
        collection: &Collection,
        version: &mut String,
    ) -> Result<(), Fault> {
        let mut watch = hub.watch::<Rotation>(collection, version).await?;
        while !self.rotations.values().all(|ending| ending.is_released) {
            let change = watch.next().await?.ok_or_else(|| Fault::unanswered("the watch has ended"))?;
            let is_gone = matches!(change, Change::Deleted(_));
            let (Change::Applied(rotation) | Change::Deleted(rotation)) = change;
            if let Some(ending) = self.rotations.get_mut(rotation.key()).filter(|it| it.uid == rotation.uid) {
                ending.see(&rotation);
                ending.is_released |= is_gone;
            }
            version.clone_from(&watch.version);
        }
        Ok(())
    }

    /// Call this once the hub's markers and its account are deleted. Returns the markers of which no rotation
    /// has the token.
    pub async fn prove(
        &mut self,
        remote: ClusterHandle<'_>,
        remote_id: &str,
        deleted: Deleted,
        joined: Option<&RemoteCluster>,
        waiter: Waiter<'_>,
    ) -> Vec<ObjectKey> {
        let limits = ProofLimits { cache_ttl: None, timeout: waiter.timeout };
        let prover = &Prover::joined(remote.cluster, joined, limits).await;
        let _waiting = Waiting::start(remote.progress, "waiting for the proof");
        let now = prover.now();
        let loss = Loss { at: Some(now), has_leeway: deleted.is_any_held, ..Loss::default() };
        let mut proofs = Vec::new();
        for Ending { credentials, records, cluster_id, .. } in self.rotations.values_mut() {
            if !is_same_cluster(cluster_id.as_deref(), remote_id) {
                continue;
            }
            for record in records.values_mut() {
                if is_proven(record) || record.cause == Cause::ClusterChanged {
                    continue;
                }
                record.evidence.marker_deleted_at.get_or_insert(now);
                if let Some(credential) = credentials.get(&record.revision) {
                    proofs.push(prove_one(prover, loss.clone(), record, credential));
                }
            }
        }
        join_all(proofs).await;

        let tokens =
            || self.rotations.values().flat_map(|ending| &ending.credentials).map(|(_, it)| &it.token);
        let is_unrecorded = |uid: &String| tokens().all(|token| marker_uid(token) != Some(uid));
        let unrecorded: Vec<_> =
            deleted.markers.into_iter().filter(|(_, uid)| is_unrecorded(uid)).map(|(key, _)| key).collect();
        if !unrecorded.is_empty() {
            prover.outwait(loss).await;
        }
        unrecorded
    }

    pub fn unproven(&self) -> Vec<UnprovenToken> {
        let mut unproven = Vec::new();
        for (key, ending) in &self.rotations {
            for record in ending.records.values().filter(|it| !is_proven(it) && self.now < it.expires_at) {
                unproven.push(UnprovenToken {
                    rotation: key.clone(),
                    is_hub_credential: ending.feeds_hub,
                    may_work: record.evidence.marker_deleted_at.is_none()
                        || record.outcome == Outcome::StillAccepted,
                    record: record.clone(),
                });
            }
        }
        unproven
    }
}

async fn prove_one(prover: &Prover<'_>, loss: Loss, record: &mut RetiredToken, credential: &Credential) {
    let seen = prover.prove(loss, Some(credential)).await.record;
    record.outcome = if seen.outcome == Outcome::Revoking { Outcome::Unconfirmed } else { seen.outcome };
    record.evidence = Evidence { marker_deleted_at: record.evidence.marker_deleted_at, ..seen.evidence };
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn an_old_unconfirmed_token_is_named_while_it_may_work() {
        let (past, future) = ("2030-01-01T12:00:00Z", "2030-01-03T00:00:00Z");
        let record = |revision: i64, marker_deleted_at: Option<&str>, expires_at| {
            json!({
                "revision": revision, "cause": "Scheduled", "outcome": "Unconfirmed",
                "markerDeletedAt": marker_deleted_at, "issuedAt": "2030-01-01T00:00:00Z", "expiresAt": expires_at,
            })
        };
        let history = [record(3, Some(past), future), record(2, None, future), record(1, None, past)];
        let object = json!({"metadata": {"namespace": "ci", "name": "app"}, "status": {"history": history}});
        let rotation: Rotation = serde_json::from_str(&object.to_string()).unwrap();
        let tokens = Tokens {
            rotations: [(rotation.key().clone(), Ending::new(&rotation, &Ledger::default()))].into(),
            now: "2030-01-02T00:00:00Z".parse().unwrap(),
        };
        let named = Vec::from_iter(tokens.unproven().iter().map(|it| (it.record.revision, it.may_work)));
        assert_eq!(named, [(2, true)]);
    }
}
