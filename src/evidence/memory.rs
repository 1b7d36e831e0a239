//! What is remembered of a rotation outside etcd. A restore of etcd brings deleted markers back with their
//! UIDs, and takes the ledger's record of them away. This holds no token.

use serde::{Deserialize, Serialize};

use super::proof::{LEEWAY, is_proven};
use crate::{api::RetiredToken, time::Time};

#[derive(Clone, Debug, Default, Deserialize, Eq, Hash, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Memory {
    #[serde(rename = "rotationUID")]
    rotation_uid: String,
    /// So that no revision is used twice.
    last_revision: i64,
    /// The last expiry among the rotation's tokens. After it, there is nothing to remember.
    kept_until: Time,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    revoked: Vec<RevokedMarker>,
}

#[derive(Clone, Debug, Deserialize, Eq, Hash, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
struct RevokedMarker {
    uid: String,
    revoked_at: Time,
    /// When its token no longer works even with the marker.
    kept_until: Time,
}

impl Memory {
    /// From a ledger or a status. `in_use` has the revision and the expiry of each token in use.
    pub fn of<'a>(
        rotation_uid: &str,
        in_use: impl Iterator<Item = (i64, Time)>,
        history: impl Iterator<Item = &'a RetiredToken> + Clone,
    ) -> Self {
        let tokens = in_use.chain(history.clone().map(|record| (record.revision, record.expires_at)));
        let latest = |(revision, expiry): (i64, Time), (other, other_expiry): (i64, Time)| {
            (revision.max(other), expiry.max(other_expiry))
        };
        let (last_revision, last_expiry) = tokens.fold(Default::default(), latest);
        let revoked = history.filter_map(|record| {
            let evidence = &record.evidence;
            Some(RevokedMarker {
                uid: record.marker_uid.clone()?,
                revoked_at: evidence
                    .marker_deleted_at
                    .or(evidence.rejected_at.filter(|_| is_proven(record)))?,
                kept_until: record.expires_at.checked_add_signed(LEEWAY)?,
            })
        });
        Self {
            rotation_uid: rotation_uid.to_owned(),
            last_revision,
            kept_until: last_expiry.checked_add_signed(LEEWAY).unwrap_or(last_expiry),
            revoked: revoked.collect(),
        }
    }

    /// Takes in what is new in `seen`, and returns that part. A rotation that was made again under the same
    /// name counts from 1 again, and a restore can still bring the earlier one's markers back.
    pub fn learn(&mut self, mut seen: Self, now: Time) -> Option<Self> {
        seen.revoked.retain(|marker| now < marker.kept_until && !self.has_revoked(&marker.uid));
        let is_later = seen.last_revision > self.last_revision(&seen.rotation_uid);
        if seen.revoked.is_empty() && !is_later {
            return None;
        }
        if is_later {
            (self.rotation_uid, self.last_revision) = (seen.rotation_uid.clone(), seen.last_revision);
        }
        self.kept_until = self.kept_until.max(seen.kept_until);
        self.revoked.extend_from_slice(&seen.revoked);
        Some(seen)
    }

    /// Forgets what has expired, and all but the last `most` markers. Returns whether anything is left.
    pub fn trim(&mut self, most: usize, now: Time) -> bool {
        self.revoked.retain(|marker| now < marker.kept_until);
        self.revoked.drain(..self.revoked.len().saturating_sub(most));
        self.revoked.shrink_to_fit();
        now < self.kept_until
    }

    pub fn count(&self) -> usize {
        self.revoked.len()
    }

    pub fn has_revoked(&self, marker_uid: &str) -> bool {
        self.revoked.iter().any(|marker| marker.uid == marker_uid)
    }

    /// The last revocation of a token that a restore could still bring to life.
    pub fn last_revoked_at(&self, now: Time) -> Option<Time> {
        self.revoked.iter().filter(|marker| now < marker.kept_until).map(|marker| marker.revoked_at).max()
    }

    pub fn last_revision(&self, rotation_uid: &str) -> i64 {
        if self.rotation_uid == rotation_uid { self.last_revision } else { 0 }
    }
}
