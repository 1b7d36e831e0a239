//! What earlier reconciles of one rotation read and wrote, so that the next need not read it again.
//! Pure: the time is passed in. Every rule on what is kept, and for how long, is in this file.
//!
//! Acting on an outdated cache is safe: its writes fail on the same fences as a paused operator's. So the
//! rules here only serve to find damage soon, and to save memory. Nothing of a remote cluster is kept, since
//! nothing there is watched.

use std::mem::take;

use chrono::TimeDelta;

use crate::{
    api::{
        RequestKind, Slot,
        names::{ObjectKey, ROLE_LABEL},
    },
    delivery::{Hidden, StoredSecret},
    fault::{Fault, Found},
    rotation::{Reply, Rotation, checks::preflight::Account},
    time::Time,
};

/// A Secret past either limit is read each time, so that it costs no memory at rest.
const MAX_BYTES: usize = 64 * 1024;
const MAX_ENTRIES: usize = 64;

/// What the watches say of the rotation's Secrets and ServiceAccount since its last reconcile began.
#[derive(Clone, Copy, Debug, Eq, Hash, PartialEq)]
pub enum WatchReport {
    Unchanged,
    /// Someone else changed one, or a watch was interrupted.
    Changed,
    Unwatched,
}

#[derive(Clone, Debug, Default, Eq, Hash, PartialEq)]
pub struct ReadCache {
    /// A list, since a rotation has few Secrets and there are many rotations.
    secrets: Vec<Entry>,
    /// The ledger that the other entries go with. This stays when the ledger's content is let go.
    ledger_version: Option<String>,
    account: Option<(Account, Time)>,
}

#[derive(Clone, Debug, Eq, Hash, PartialEq)]
struct Entry {
    key: ObjectKey,
    secret: Option<Box<Packed>>,
    /// Absent if the Secret was only assumed not to exist.
    read_at: Option<Time>,
}

/// A Secret with its maps as lists. A map's smallest node has room for eleven entries, which would be
/// a fifth of the operator's memory.
#[derive(Clone, Debug, Eq, Hash, PartialEq)]
struct Packed {
    rest: StoredSecret,
    labels: Box<[(String, String)]>,
    annotations: Box<[(String, String)]>,
    data: Box<[(String, Hidden)]>,
}

impl ReadCache {
    /// Drops what the reconcile that now begins must not rely on. `is_first` is for the first one of
    /// this rotation in this process.
    pub fn begin(
        &mut self,
        rotation: &Rotation,
        watches: WatchReport,
        is_first: bool,
        check_interval: TimeDelta,
        now: Time,
    ) {
        let key = rotation.key();
        // A person who deletes a marker and then asks for a rollback can be faster than the watch.
        let must_look =
            [RequestKind::Rollback, RequestKind::Inspect].into_iter().any(|kind| rotation.awaits(kind));
        if watches != WatchReport::Unchanged || rotation.is_deleted || must_look {
            self.clear();
        }
        if watches != WatchReport::Unwatched && is_first && is_new(rotation) {
            // If one of these does exist, its create-only write says so.
            let derived = [key.marker(Slot::A), key.marker(Slot::B), key.ledger(), key.default_target()];
            self.secrets = derived.map(|key| Entry { key, secret: None, read_at: None }).into();
            return;
        }
        // A watch can miss a change, so the periodic check reads the targets and the ledger. Its review
        // of the current token covers that token's marker and the ServiceAccount, so every fourth check
        // reads those.
        let slack = check_interval / 10;
        let (short, long) = (check_interval - slack, check_interval * 4 - slack);
        let is_within = |limit, read_at: Time| (TimeDelta::zero()..limit).contains(&(now - read_at));
        self.secrets.retain(|entry| {
            let limit = if is_slot(key, &entry.key) { long } else { short };
            entry.read_at.is_some_and(|read_at| is_within(limit, read_at))
        });
        self.account.take_if(|(_, read_at)| !is_within(long, *read_at));
    }

    /// Call this after a complete reconcile. It drops each entry whose change no watch would report.
    pub fn end(&mut self, rotation: &Rotation) {
        let key = rotation.key();
        let targets = || rotation.spec.iter().flat_map(|spec| &spec.targets);
        // The ledger is the bulk of the cache, and at rest it is read before it is used again.
        let is_needed = |name: &ObjectKey| {
            is_slot(key, name)
                || targets().any(|(target, _)| target == name)
                || (*name == key.ledger() && !rotation.looks_settled())
        };
        self.secrets.retain(|Entry { key: name, secret, read_at }| match secret {
            // A Secret that only consents is read each time, like the ServiceAccount before each mint.
            Some(secret) => {
                is_needed(name) && name.namespace == key.namespace && rotation.owner.owns(&secret.unpacked())
            }
            // The watch misses someone else's new Secret, so only a slot's absence stays cached. That is
            // safe, since the only write to a free slot is a create, which then fails.
            None => is_slot(key, name) && read_at.is_some(),
        });
    }

    pub fn clear(&mut self) {
        *self = Self::default();
    }

    /// Nothing if the Secret has to be read.
    pub fn secret(&self, key: &ObjectKey) -> Option<Option<StoredSecret>> {
        let entry = self.secrets.iter().find(|entry| entry.key == *key)?;
        Some(entry.secret.as_deref().map(Packed::unpacked))
    }

    pub fn marker(&self, rotation: &Rotation, slot: Slot) -> Option<Option<StoredSecret>> {
        self.secret(&rotation.key().marker(slot)).filter(|_| !rotation.is_remote())
    }

    pub fn account(&self) -> Option<&Account> {
        self.account.as_ref().map(|(account, _)| account)
    }

    /// Whether the entries go with this ledger. If not, someone else has written it, and the markers may
    /// be older than it is.
    pub fn agrees_with(&self, ledger: &Found) -> bool {
        self.secrets.is_empty() || (ledger.is_ok() && self.ledger_version == version_of(ledger))
    }

    /// Takes in what a call showed of one of the rotation's Secrets.
    pub fn store(&mut self, rotation: &ObjectKey, key: &ObjectKey, found: &Found, now: Time) {
        if *key == rotation.ledger() {
            self.ledger_version = version_of(found);
        }
        self.secrets.retain(|entry| entry.key != *key);
        // The watch sees only Secrets with the label.
        let is_kept = |secret: &StoredSecret| secret.labels.contains_key(ROLE_LABEL) && is_small(secret);
        if let Ok(secret) = found
            && secret.as_ref().is_none_or(is_kept)
        {
            let secret = secret.clone().map(Packed::new);
            self.secrets.push(Entry { key: key.clone(), secret, read_at: Some(now) });
        }
    }

    pub fn store_marker(&mut self, rotation: &Rotation, slot: Slot, found: &Found, now: Time) {
        if !rotation.is_remote() {
            self.store(rotation.key(), &rotation.key().marker(slot), found, now);
        }
    }

    pub fn apply_result(&mut self, rotation: &Rotation, result: &Result<Reply, Fault>, now: Time) {
        let (key, left) = match result {
            // A write may have landed, and a conflict shows that something is outdated.
            Err(_) => return self.clear(),
            Ok(Reply::Preflight(preflight)) if !preflight.is_account_cached && !rotation.is_remote() => {
                return self.account = preflight.account.clone().ok().flatten().map(|account| (account, now));
            }
            Ok(Reply::LedgerWritten { secret, .. }) => (rotation.key().ledger(), Some(secret)),
            Ok(Reply::LedgerDeleted { .. }) => (rotation.key().ledger(), None),
            Ok(Reply::MarkerCreated { slot, secret }) => {
                return self.store_marker(rotation, *slot, &Ok(Some(secret.clone())), now);
            }
            Ok(Reply::MarkerDeleted { marker, held }) => {
                return self.store_marker(rotation, marker.slot, &Ok(held.clone()), now);
            }
            Ok(Reply::TargetWritten { key, secret }) => (key.clone(), Some(secret)),
            Ok(Reply::TargetDeleted { key, held, .. }) => (key.clone(), held.as_ref()),
            Ok(_) => return,
        };
        self.store(rotation.key(), &key, &Ok(left.cloned()), now);
    }
}

fn version_of(found: &Found) -> Option<String> {
    Some(found.as_ref().ok()?.as_ref()?.version.clone())
}

fn is_slot(rotation: &ObjectKey, secret: &ObjectKey) -> bool {
    Slot::BOTH.into_iter().any(|slot| rotation.marker(slot) == *secret)
}

/// The finalizer is added before anything is created.
fn is_new(rotation: &Rotation) -> bool {
    !rotation.has_finalizer()
        && !rotation.is_deleted
        && rotation.status.conditions.is_empty()
        && rotation.requests.is_empty()
}

fn is_small(secret: &StoredSecret) -> bool {
    let metadata =
        secret.labels.iter().chain(&secret.annotations).map(|(key, value)| key.len() + value.len());
    let data = secret.data.iter().map(|(key, value)| key.len() + value.expose().len());
    let owners =
        secret.owners.iter().flat_map(|owner| [&owner.api_version, &owner.kind, &owner.name, &owner.uid]);
    let names = owners.chain(secret.held_by.iter().flatten()).map(String::len);
    let sizes = metadata.chain(data).chain(names);
    sizes.clone().count() <= MAX_ENTRIES && sizes.sum::<usize>() <= MAX_BYTES
}

impl Packed {
    fn new(mut rest: StoredSecret) -> Box<Self> {
        Box::new(Self {
            labels: take(&mut rest.labels).into_iter().collect(),
            annotations: take(&mut rest.annotations).into_iter().collect(),
            data: take(&mut rest.data).into_iter().collect(),
            rest,
        })
    }

    fn unpacked(&self) -> StoredSecret {
        StoredSecret {
            labels: self.labels.iter().cloned().collect(),
            annotations: self.annotations.iter().cloned().collect(),
            data: self.data.iter().cloned().collect(),
            ..self.rest.clone()
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::{WatchReport::*, *};
    use crate::controller::testing::{CHECK_INTERVAL, key, own_secret, rotation, rotation_with, warm_cache};

    fn cached(cache: &ReadCache) -> Vec<&str> {
        let mut names: Vec<_> =
            cache.secrets.iter().map(|entry| &entry.key.name["deployer-".len()..]).collect();
        names.sort_unstable();
        names
    }

    fn begun(mut cache: ReadCache, rotation: &Rotation, watches: WatchReport, age: TimeDelta) -> ReadCache {
        cache.begin(rotation, watches, false, CHECK_INTERVAL, Time::default() + age);
        cache
    }

    #[test]
    fn the_next_check_reads_the_targets_and_the_ledger_and_the_fourth_reads_everything() {
        for (age, expected) in [
            (CHECK_INTERVAL / 2, vec!["ledger", "slot-a", "slot-b", "token"]),
            (CHECK_INTERVAL, vec!["slot-a", "slot-b"]),
            (CHECK_INTERVAL * 3, vec!["slot-a", "slot-b"]),
            (CHECK_INTERVAL * 4, vec![]),
            (TimeDelta::seconds(-1), vec![]),
        ] {
            assert_eq!(cached(&begun(warm_cache(), &rotation(), Unchanged, age)), expected, "after {age}");
        }
    }

    #[test]
    fn a_change_a_missing_watch_a_rollback_and_a_deletion_each_empty_it() {
        let rollback = rotation_with(json!({"annotations": {"tokenrotor.dev/rollback": "1"}}));
        let deleted = rotation_with(json!({"deletionTimestamp": "2026-01-01T00:00:00Z"}));
        for (rotation, watches) in
            [(rotation(), Changed), (rotation(), Unwatched), (rollback, Unchanged), (deleted, Unchanged)]
        {
            assert_eq!(begun(warm_cache(), &rotation, watches, TimeDelta::zero()), ReadCache::default());
        }
    }

    #[test]
    fn a_failed_step_empties_it_and_a_write_updates_it() {
        let mut cache = warm_cache();
        cache.apply_result(
            &rotation(),
            &Ok(Reply::MarkerCreated { slot: Slot::B, secret: own_secret("9") }),
            Time::default(),
        );
        assert_eq!(cache.secret(&key("deployer-slot-b")), Some(Some(own_secret("9"))));
        cache.apply_result(&rotation(), &Err(Fault::unanswered("")), Time::default());
        assert_eq!(cache, ReadCache::default());
    }

    #[test]
    fn a_target_that_is_unlabelled_foreign_absent_or_large_is_not_kept() {
        let changed = |change: fn(&mut StoredSecret)| {
            let mut secret = own_secret("2");
            change(&mut secret);
            Some(secret)
        };
        for target in [
            changed(|secret| secret.labels.clear()),
            changed(|secret| secret.annotations.values_mut().for_each(|owner| *owner = "ci/other".into())),
            None,
            changed(|secret| _ = secret.data.insert("bulk".into(), Hidden::new(vec![0; MAX_BYTES]))),
            changed(|secret| secret.held_by = Some(vec![String::new(); MAX_ENTRIES])),
        ] {
            let mut cache = warm_cache();
            cache.store(&key("deployer"), &key("deployer-token"), &Ok(target), Time::default());
            cache.end(&rotation());
            assert_eq!(cached(&cache), ["ledger", "slot-a", "slot-b"]);
        }
    }

    #[test]
    fn a_new_rotations_secrets_are_assumed_absent_for_one_reconcile_and_only_under_a_watch() {
        let new = rotation_with(json!({"finalizers": []}));
        for (watches, is_first, count) in [(Changed, true, 4), (Unwatched, true, 0), (Unchanged, false, 0)] {
            let mut cache = ReadCache::default();
            cache.begin(&new, watches, is_first, CHECK_INTERVAL, Time::default());
            assert_eq!(cached(&cache).len(), count);
            cache.end(&new);
            assert_eq!(cache, ReadCache::default());
        }
    }
}
