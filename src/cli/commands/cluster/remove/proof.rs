//! What became of a removed cluster's tokens. The operator proves most of them dead before their rotations go.
//! The command probes the rest itself if it can reach the remote, and names each one that is left.

use std::{collections::BTreeMap, pin::pin, time::Duration};

use futures::future::join_all;
use tokio::time::timeout;

use crate::{
    api::{self, Cause, Evidence, Outcome, RetiredToken, TokenRotation, names::ObjectKey},
    cli::{
        commands::cluster::markers::{CacheExpiry, Deleted},
        output::{self, Spinner},
        wait::WaitArgs,
    },
    cluster::{Change, Cluster, Collection},
    evidence::{Control, Credential, is_open, is_proven, marker_uid},
    fault::Fault,
    rotation::{
        Rotation,
        report::{describe, unproven},
    },
    time::{Time, stamp},
    workflows::{
        Error,
        prover::{Loss, ProofLimits, Prover},
        session::Listed,
        stored_tokens,
    },
};

/// How far a watch may lag behind the list that showed the last rotation gone.
const WATCH_LAG: Duration = Duration::from_secs(5);

pub struct Tokens {
    rotations: BTreeMap<ObjectKey, Ending>,
    /// Markers that the command deleted, and that no rotation has a record of.
    unrecorded: Vec<ObjectKey>,
    now: Time,
}

/// One rotation's tokens, by revision.
struct Ending {
    uid: String,
    feeds_hub: bool,
    /// Its tokens are from the cluster that the RemoteCluster records, and so may be sent there.
    is_from_the_cluster: bool,
    /// The records of those that were revoked before the removal.
    settled: Vec<RetiredToken>,
    credentials: BTreeMap<i64, Credential>,
    records: BTreeMap<i64, RetiredToken>,
    is_released: bool,
}

impl Ending {
    fn see(&mut self, rotation: &Rotation) {
        let status = &rotation.status;
        let in_use =
            status.current.iter().chain(&status.previous).map(|it| unproven(it, Cause::RotationDeleted));
        let records = in_use.chain(status.history.iter().rev().cloned());
        self.records.extend(records.filter(|it| !self.settled.contains(it)).map(|it| (it.revision, it)));
        self.is_released = rotation.is_released();
    }
}

impl Tokens {
    /// Call this before the deletions, which take the ledgers away.
    pub async fn read(hub: &Cluster, rotations: &[Listed], cluster_id: Option<&str>) -> Self {
        let mut tokens = Self { rotations: BTreeMap::new(), unrecorded: Vec::new(), now: hub.now() };
        for Listed { rotation, .. } in rotations {
            let ledger = stored_tokens::read_any_ledger(hub, rotation.key()).await.unwrap_or_default();
            let in_use = ledger.in_use().filter_map(|it| Some((it.revision, it.credential(Control::None)?)));
            let open = ledger
                .open_proofs()
                .filter_map(|(it, open)| Some((it.revision, open.credential(Control::None)?)));
            let settled = rotation
                .status
                .history
                .iter()
                .filter(|record| !is_open(record) && record.evidence.marker_deleted_at.is_some());
            let mut ending = Ending {
                uid: rotation.owner.uid.clone(),
                feeds_hub: rotation.status.feeds_hub,
                is_from_the_cluster: ledger
                    .cluster_id()
                    .or(rotation.status.cluster_id.as_ref())
                    .map(String::as_str)
                    == cluster_id,
                settled: settled.cloned().collect(),
                credentials: in_use.chain(open).collect(),
                records: BTreeMap::new(),
                is_released: false,
            };
            ending.see(rotation);
            tokens.rotations.insert(rotation.key().clone(), ending);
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

    async fn watch(&mut self, hub: &Cluster, collection: &Collection, mut version: String) {
        let mut watch_once = async || {
            let mut watch = hub.watch::<Rotation>(collection, &version).await?;
            while !self.rotations.values().all(|ending| ending.is_released) {
                let Some(change) = watch.next().await? else { return Ok(false) };
                let is_gone = matches!(change, Change::Deleted(_));
                let (Change::Applied(rotation) | Change::Deleted(rotation)) = change;
                if let Some(ending) =
                    self.rotations.get_mut(rotation.key()).filter(|it| it.uid == rotation.owner.uid)
                {
                    ending.see(&rotation);
                    ending.is_released |= is_gone;
                }
                version.clone_from(&watch.version);
            }
            Ok::<_, Fault>(true)
        };
        while watch_once().await != Ok(true) {
            tokio::time::sleep(Duration::from_secs(1)).await;
        }
    }

    /// Call this once the hub's markers and its account are deleted.
    pub async fn prove(
        &mut self,
        remote: &Cluster,
        deleted: Deleted,
        cache_ttl: api::Duration,
        wait: WaitArgs,
    ) {
        let cache =
            (!deleted.markers.is_empty()).then(|| CacheExpiry::from_now(cache_ttl, deleted.is_any_held));
        let spinner = Spinner::start();
        spinner.show("waiting for the proof");
        let prover = Prover::joined(
            remote,
            None,
            ProofLimits { cache_ttl: Some(cache_ttl), timeout: wait.waiter().timeout },
        )
        .await;
        let now = prover.now();
        let mut proofs = Vec::new();
        for Ending { credentials, records, .. } in
            self.rotations.values_mut().filter(|it| it.is_from_the_cluster)
        {
            for record in
                records.values_mut().filter(|it| !is_proven(it) && it.cause != Cause::ClusterChanged)
            {
                record.evidence.marker_deleted_at.get_or_insert(now);
                proofs.extend(credentials.get(&record.revision).map(|credential| (record, credential)));
            }
        }
        let prove = async |(record, credential): (&mut RetiredToken, &Credential)| {
            let loss = Loss { at: Some(now), has_leeway: deleted.is_any_held, ..Loss::default() };
            let seen = prover.prove(loss, Some(credential)).await.record;
            record.outcome =
                if seen.outcome == Outcome::Revoking { Outcome::Unconfirmed } else { seen.outcome.clone() };
            record.evidence =
                Evidence { marker_deleted_at: record.evidence.marker_deleted_at, ..seen.evidence.clone() };
        };
        join_all(proofs.into_iter().map(prove)).await;
        drop(spinner);

        let records =
            || self.rotations.values().flat_map(|ending| &ending.credentials).map(|(_, it)| &it.token);
        let is_unrecorded = |uid: &String| records().all(|token| marker_uid(token) != Some(uid));
        self.unrecorded =
            deleted.markers.into_iter().filter(|(_, uid)| is_unrecorded(uid)).map(|(key, _)| key).collect();
        if let Some(cache) = cache.filter(|_| !self.unrecorded.is_empty()) {
            cache.wait("the revoked tokens").await;
        }
    }

    /// Returns whether there is none. The hub cannot probe its own credential, so the deletion of that one's
    /// marker has to do.
    pub fn warn_of_the_unproven(&self) -> bool {
        if !self.unrecorded.is_empty() {
            output::warn(&format!(
                "there is no proof for the tokens of the deleted markers {}, since nobody has them to probe with",
                output::some_of(&self.unrecorded)
            ));
        }
        let mut are_all_dead = true;
        for (key, ending) in &self.rotations {
            for record in ending.records.values().filter(|it| !is_proven(it) && self.now < it.expires_at) {
                let is_deleted =
                    record.evidence.marker_deleted_at.is_some() && record.outcome != Outcome::StillAccepted;
                let whose = if ending.feeds_hub { ", the hub's own credential" } else { "" };
                let risk = if is_deleted {
                    String::new()
                } else {
                    format!(", so it may work until {}", stamp(record.expires_at))
                };
                output::warn(&format!(
                    "there is no proof for TokenRotation {key}{whose}: {}{risk}",
                    describe(record)
                ));
                are_all_dead &= ending.feeds_hub && is_deleted;
            }
        }
        are_all_dead
    }
}
