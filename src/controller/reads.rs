//! The reads with which a reconcile begins, in the order that [`SecretReads`] demands: the targets, then the
//! ledger, then the rest. Pure: it names the reads that are due, and takes their results.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use super::cache::ReadCache;
use crate::{
    api::{Binding, Slot, Target, names::ObjectKey},
    delivery::target::push_secret_of,
    fault::Found,
    rotation::{Rotation, SecretReads, TargetView, checks::confirmation::PushSecret},
    time::Time,
};

#[derive(Clone, Debug, Eq, Hash, PartialEq)]
pub enum Read {
    /// A target or the ledger.
    Secret(ObjectKey),
    Marker(Slot, ObjectKey),
    PushSecret(ObjectKey),
}

#[derive(Clone, Debug, Eq, Hash, PartialEq)]
pub enum ReadResult {
    Secret(ObjectKey, Found),
    Marker(Slot, Found),
    PushSecret(ObjectKey, Found<PushSecret>),
}

#[derive(Clone, Debug, Eq, Hash, PartialEq)]
pub struct Reads {
    rotation: Arc<Rotation>,
    stage: Stage,
    due: Vec<Read>,
    secrets: BTreeMap<ObjectKey, Found>,
    /// Those that came from the server.
    markers: [Option<Found>; 2],
    push_secrets: BTreeMap<ObjectKey, Found<PushSecret>>,
    former_targets: Vec<ObjectKey>,
    /// The Secrets that came from the server, not from the cache.
    fresh: Vec<ObjectKey>,
}

#[derive(Clone, Copy, Debug, Eq, Hash, PartialEq)]
enum Stage {
    Start,
    Targets,
    Ledger,
    Rest,
}

impl Reads {
    pub fn new(rotation: Arc<Rotation>, cache: &mut ReadCache) -> Self {
        let mut reads = Self {
            rotation,
            stage: Stage::Start,
            due: Vec::new(),
            secrets: BTreeMap::new(),
            markers: [None, None],
            push_secrets: BTreeMap::new(),
            former_targets: Vec::new(),
            fresh: Vec::new(),
        };
        reads.advance(cache);
        reads
    }

    /// The reads to make now, in any order or at once. When there is none, call [`Self::finish`].
    pub fn due(&self) -> &[Read] {
        &self.due
    }

    /// Whether this target or ledger has been read, or taken from the cache.
    #[cfg(test)]
    pub fn has(&self, key: &ObjectKey) -> bool {
        self.secrets.contains_key(key)
    }

    pub fn apply_result(&mut self, result: ReadResult, cache: &mut ReadCache) {
        match result {
            ReadResult::Secret(key, found) => {
                self.due.retain(|read| !matches!(read, Read::Secret(due) if *due == key));
                self.fresh.push(key.clone());
                self.secrets.insert(key, found);
            }
            ReadResult::Marker(slot, found) => {
                self.due.retain(|read| !matches!(read, Read::Marker(due, _) if *due == slot));
                self.markers[slot as usize] = Some(found);
            }
            ReadResult::PushSecret(key, found) => {
                self.due.retain(|read| !matches!(read, Read::PushSecret(due) if *due == key));
                self.push_secrets.insert(key, found);
            }
        }
        self.advance(cache);
    }

    pub fn finish(self, cache: &mut ReadCache, now: Time) -> SecretReads {
        let Self { rotation, mut secrets, mut markers, push_secrets, former_targets, fresh, .. } = self;
        let owner = rotation.key();
        for (key, found) in secrets.iter().filter(|(key, _)| fresh.contains(key)) {
            cache.store(owner, key, found, now);
        }
        let markers = Slot::BOTH.map(|slot| match markers[slot as usize].take() {
            Some(found) => {
                cache.store_marker(&rotation, slot, &found, now);
                found
            }
            None => Ok(cache.marker(&rotation, slot).flatten()),
        });
        // It is copied, since a forged ledger can also name itself as a former target.
        let ledger = secrets.get(&owner.ledger()).cloned().unwrap_or(Ok(None));
        let listed = listed_targets(&rotation).map(|(key, spec)| (key.clone(), Some(spec.clone())));
        let view = |(key, spec): (ObjectKey, Option<Target>)| {
            let push_secret =
                spec.as_ref().and_then(|spec| push_secrets.get(&push_secret_of(&key, spec)?)).cloned();
            let secret = secrets.remove(&key);
            TargetView::new(key, spec, secret.unwrap_or(Ok(None)), push_secret.unwrap_or(Ok(None)))
        };
        let targets = listed.chain(former_targets.into_iter().map(|key| (key, None))).map(view).collect();
        SecretReads { targets, ledger, markers }
    }

    /// Goes on to the first stage that the cache cannot answer.
    fn advance(&mut self, cache: &mut ReadCache) {
        let rotation = self.rotation.clone();
        let ledger_key = rotation.key().ledger();
        while self.due.is_empty() {
            self.stage = match self.stage {
                Stage::Start => {
                    listed_targets(&rotation).for_each(|(key, _)| self.look_up(key.clone(), cache));
                    Stage::Targets
                }
                Stage::Targets => {
                    // If a target was read from the server, the ledger must be too, or it could be the
                    // older of the two. A cached absence may stay: the ledger is created before any
                    // delivery, and that fails if one exists.
                    if self.fresh.is_empty() || cache.secret(&ledger_key) == Some(None) {
                        self.look_up(ledger_key.clone(), cache);
                    } else {
                        self.due.push(Read::Secret(ledger_key.clone()));
                    }
                    Stage::Ledger
                }
                Stage::Ledger if !cache.agrees_with(&self.secrets[&ledger_key]) => {
                    cache.clear();
                    return *self = Self::new(rotation, cache);
                }
                Stage::Ledger => {
                    self.former_targets =
                        rotation.former_targets(&self.secrets[&ledger_key]).into_iter().collect();
                    self.ask_for_the_rest(&rotation, cache);
                    Stage::Rest
                }
                Stage::Rest => return,
            };
        }
    }

    fn ask_for_the_rest(&mut self, rotation: &Rotation, cache: &ReadCache) {
        let has_markers = rotation.spec.as_ref().ok().is_none_or(|spec| spec.binding == Binding::Marker);
        let unknown =
            Slot::BOTH.into_iter().filter(|&slot| has_markers && cache.marker(rotation, slot).is_none());
        self.due.extend(unknown.filter_map(|slot| Some(Read::Marker(slot, rotation.marker(slot)?))));
        for key in self.former_targets.clone() {
            self.look_up(key, cache);
        }
        let push_secrets: BTreeSet<_> =
            listed_targets(rotation).filter_map(|(key, spec)| push_secret_of(key, spec)).collect();
        self.due.extend(push_secrets.into_iter().map(Read::PushSecret));
    }

    /// Each Secret is read once, so that a forged list of targets cannot upset the order.
    fn look_up(&mut self, key: ObjectKey, cache: &ReadCache) {
        if self.secrets.contains_key(&key) || self.due.contains(&Read::Secret(key.clone())) {
            return;
        }
        match cache.secret(&key) {
            Some(secret) => _ = self.secrets.insert(key, Ok(secret)),
            None => self.due.push(Read::Secret(key)),
        }
    }
}

fn listed_targets(rotation: &Rotation) -> impl Iterator<Item = &(ObjectKey, Target)> {
    rotation.spec.iter().flat_map(|spec| &spec.targets)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::controller::testing::{key, own_secret, rotation, warm_cache};

    /// The batches of reads, if the server has every Secret at this version.
    fn batches(cache: &mut ReadCache, version: &str) -> Vec<String> {
        let (mut reads, mut batches) = (Reads::new(Arc::new(rotation()), cache), Vec::new());
        while !reads.due().is_empty() {
            let mut names = Vec::new();
            for read in reads.due().to_vec() {
                let found = Ok(Some(own_secret(version)));
                let (key, result) = match read {
                    Read::Secret(key) => (key.clone(), ReadResult::Secret(key, found)),
                    Read::Marker(slot, key) => (key, ReadResult::Marker(slot, found)),
                    Read::PushSecret(_) => panic!("no target names a PushSecret"),
                };
                names.push(key.name.replace("deployer-", ""));
                reads.apply_result(result, cache);
            }
            batches.push(names.join(" "));
        }
        assert_eq!(reads.finish(cache, Time::default()).ledger, Ok(Some(own_secret(version))));
        batches
    }

    fn without_the_target() -> ReadCache {
        let mut cache = warm_cache();
        let failed = Err(crate::fault::Fault::unanswered(""));
        cache.store(&key("deployer"), &key("deployer-token"), &failed, Time::default());
        cache
    }

    #[test]
    fn targets_are_read_before_the_ledger_and_markers_after_it_and_then_all_are_cached() {
        let mut cache = ReadCache::default();
        assert_eq!(batches(&mut cache, "1"), ["token", "ledger", "slot-a slot-b"]);
        assert_eq!(batches(&mut cache, "1"), [""; 0]);
    }

    #[test]
    fn a_cached_ledger_is_not_used_with_a_target_that_was_just_read() {
        assert_eq!(batches(&mut without_the_target(), "1"), ["token", "ledger"]);
    }

    #[test]
    fn a_ledger_that_someone_else_wrote_has_everything_read_again() {
        let expected = ["token", "ledger", "token", "ledger", "slot-a slot-b"];
        assert_eq!(batches(&mut without_the_target(), "2"), expected);
    }
}
