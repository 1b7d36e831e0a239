//! Each rotation's [`Memory`], also after the rotation is gone, and its copy in `--state-dir`.
//!
//! A restore of etcd comes with an outage, in which the leader loses its Lease and exits. The file is how the
//! next process knows what was revoked. It has a line of JSON for each piece of news, and is written anew when
//! half of it may be outdated. It is not synced, since it has to outlive only the process.

use std::{
    collections::BTreeMap,
    fs::{self, File},
    io::{self, BufRead, BufReader, BufWriter, Write},
    path::{Path, PathBuf},
};

use parking_lot::{Mutex, MutexGuard};
use serde::{Deserialize, Serialize};

use crate::{
    api::names::ObjectKey,
    evidence::Memory,
    rotation::{Rotation, spec::RemoteRef},
    time::Time,
};

const FILE_NAME: &str = "revoked-markers.jsonl";
/// About 8 MiB. A tenant can write its own ledgers, and must not fill the operator's memory with them.
const MARKERS_PER_NAMESPACE: usize = 100_000;
/// Below this much news, the file is not worth writing anew.
const LEAST_NEWS: usize = 1024;

#[derive(Debug, thiserror::Error)]
#[error("cannot keep the revoked markers in {}: {cause}; choose another --state-dir", path.display())]
pub struct StateError {
    path: PathBuf,
    cause: io::Error,
}

/// Where a remote rotation's markers are.
#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
pub struct Place {
    pub cluster: String,
    pub namespace: String,
    /// The rotation's `spec.remote.name`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
}

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
pub struct Remembered {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub remote: Option<Box<Place>>,
    #[serde(flatten)]
    pub memory: Memory,
}

#[derive(Deserialize, Serialize)]
struct Line<K, R> {
    rotation: K,
    #[serde(flatten)]
    remembered: R,
}

#[derive(Default)]
pub struct Memories(Mutex<State>);

#[derive(Default)]
struct State {
    rotations: BTreeMap<ObjectKey, Remembered>,
    /// Absent without `--state-dir`.
    file: Option<(PathBuf, File)>,
    /// How many rotations and markers the last trim kept, and how many were learned since.
    kept: usize,
    learned: usize,
}

impl Memories {
    /// A line that cannot be read is skipped: a crash can cut the last one short.
    pub fn open(directory: &Path, now: Time) -> Result<Self, StateError> {
        let path = directory.join(FILE_NAME);
        let open = || {
            fs::create_dir_all(directory)?;
            let file = File::options().create(true).append(true).read(true).open(&path)?;
            let mut state = State::default();
            for line in BufReader::new(&file).split(b'\n') {
                if let Ok(Line { rotation, remembered }) = serde_json::from_slice(&line?) {
                    state.learn(&rotation, remembered, now);
                }
            }
            state.file = Some((path.clone(), file));
            state.trim(now).map(|()| Self(Mutex::new(state)))
        };
        open().map_err(|cause| StateError { path: path.clone(), cause })
    }

    pub fn of(&self, rotation: &ObjectKey) -> Memory {
        self.state().rotations.get(rotation).map(|known| known.memory.clone()).unwrap_or_default()
    }

    /// The rotations of this remote cluster, each with its last revocation that a restore could undo.
    pub fn revocations_on(&self, cluster: &str, now: Time) -> Vec<(ObjectKey, Place, Time)> {
        let state = self.state();
        let revocations = state.rotations.iter().filter_map(|(key, Remembered { remote, memory })| {
            let place = remote.as_deref().filter(|place| place.cluster == cluster)?;
            Some((key.clone(), place.clone(), memory.last_revoked_at(now)?))
        });
        revocations.collect()
    }

    /// A file that cannot be written stops nothing: the process still remembers.
    pub fn learn(&self, rotation: &Rotation, memory: Memory, now: Time) {
        let place = |remote: &RemoteRef| Place {
            cluster: remote.cluster.clone(),
            namespace: remote.namespace.clone(),
            name: remote.name.clone(),
        };
        let seen = Remembered { remote: rotation.named_remote().map(place).map(Box::new), memory };
        let mut state = self.state();
        let Some(news) = state.learn(rotation.key(), seen, now) else { return };
        let written = match (state.learned > state.kept.max(LEAST_NEWS), &mut state.file) {
            (true, _) => state.trim(now),
            (false, Some((_, file))) => write_line(file, rotation.key(), &news),
            (false, None) => Ok(()),
        };
        if let Err(error) = written {
            tracing::warn!(%error, "cannot write to --state-dir; a restart now would forget what was revoked");
        }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock()
    }
}

impl State {
    /// Returns what was new.
    fn learn(&mut self, rotation: &ObjectKey, seen: Remembered, now: Time) -> Option<Remembered> {
        let known = self.rotations.entry(rotation.clone()).or_default();
        let memory = known.memory.learn(seen.memory, now)?;
        known.remote.clone_from(&seen.remote);
        self.learned += 1 + memory.count();
        Some(Remembered { memory, ..seen })
    }

    /// Forgets what has expired, and writes the file anew.
    fn trim(&mut self, now: Time) -> io::Result<()> {
        let mut room = BTreeMap::new();
        self.rotations.retain(|key, Remembered { memory, .. }| {
            let room = room.entry(key.namespace.clone()).or_insert(MARKERS_PER_NAMESPACE);
            let is_kept = memory.trim(*room, now) && *room > 0;
            *room = room.saturating_sub(memory.count() + usize::from(is_kept));
            is_kept
        });
        for (namespace, _) in room.iter().filter(|(_, room)| **room == 0) {
            tracing::warn!(
                namespace,
                "too many revoked tokens to remember; a restore could revive some unnoticed"
            );
        }
        (self.kept, self.learned) = (self.rotations.values().map(|known| 1 + known.memory.count()).sum(), 0);

        let Some((path, file)) = &mut self.file else { return Ok(()) };
        let temporary = path.with_extension("new");
        let mut writer = BufWriter::new(File::create(&temporary)?);
        self.rotations.iter().try_for_each(|(key, known)| write_line(&mut writer, key, known))?;
        let written = writer.into_inner()?;
        fs::rename(temporary, path)?;
        *file = written;
        Ok(())
    }
}

fn write_line(file: &mut impl Write, rotation: &ObjectKey, remembered: &Remembered) -> io::Result<()> {
    let mut line = serde_json::to_vec(&Line { rotation, remembered })?;
    line.push(b'\n');
    file.write_all(&line)
}

#[cfg(test)]
mod tests {
    use chrono::TimeDelta;
    use serde_json::json;

    use super::*;
    use crate::{api::RetiredToken, controller::testing::rotation};

    fn at(hour: i64) -> Time {
        Time::UNIX_EPOCH + TimeDelta::hours(hour)
    }

    fn revoked(revision: i64, expires_at: Time) -> Memory {
        let record: RetiredToken = serde_json::from_value(json!({
            "revision": revision, "markerUID": format!("uid-{revision}"), "issuedAt": at(0), "expiresAt": expires_at,
            "cause": "Scheduled", "outcome": "Revoking", "markerDeletedAt": at(0),
        }))
        .unwrap();
        Memory::of("u", [].into_iter(), [&record].into_iter())
    }

    #[test]
    fn the_next_process_knows_each_marker_until_its_token_expires_even_after_a_torn_write() {
        let (directory, rotation) = (tempfile::tempdir().unwrap(), rotation());
        let memories = Memories::open(directory.path(), at(0)).unwrap();
        // Enough for the file to be written anew in between.
        for revision in 1..=2000 {
            memories.learn(&rotation, revoked(revision, at(if revision == 1 { 2 } else { 9 })), at(0));
        }
        File::options()
            .append(true)
            .open(directory.path().join(FILE_NAME))
            .unwrap()
            .write_all(b"{\"rot")
            .unwrap();

        let reopened = |hour| Memories::open(directory.path(), at(hour)).unwrap().of(rotation.key());
        assert_eq!((reopened(1).count(), reopened(1).last_revision("u")), (2000, 2000));
        assert!(!reopened(3).has_revoked("uid-1") && reopened(3).has_revoked("uid-2000"));
        assert_eq!(reopened(10), Memory::default());
    }
}
