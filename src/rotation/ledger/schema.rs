//! The ledger as it is stored: JSON in a Secret.
//!
//! Users keep ledgers across upgrades, so a field is never renamed or given another meaning. A new
//! optional field needs no new [`FORMAT`], since every struct keeps the fields that it does not know.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize, Serializer};
use serde_json::{Map, Value, json};

use crate::{
    api::{Cause, Duration, RequestStatus, Requester, RetiredToken, Webhook, names::ObjectKey},
    delivery::{Hidden, Owner, OwnerReference, SecretPatch, SecretRole},
    evidence::Marker,
    time::Time,
    token::Token,
};

pub const FORMAT: u64 = 1;
/// A remote rotation's, which has an [`Origin`].
pub const REMOTE_FORMAT: u64 = 2;
/// The key in the Secret.
pub const KEY: &str = "ledger.json";
pub const HISTORY_LENGTH: usize = 10;
pub const MAX_RETIRED: usize = 48;
pub const MAX_TARGETS: usize = 64;
/// How many ids of each kind are remembered, so that a GitOps tool that restores one replays nothing.
pub const REMEMBERED_REQUESTS: usize = 32;

type UnknownFields = Map<String, Value>;

#[derive(Clone, Debug, Default, Deserialize, Eq, Hash, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Ledger {
    pub format: u64,
    /// Raised by each write. A write that changed nothing would keep the resourceVersion, and so not stop a
    /// paused operator.
    pub writes: u64,
    #[serde(rename = "rotationUID")]
    pub rotation_uid: String,
    /// Present in [`REMOTE_FORMAT`].
    #[serde(skip_serializing_if = "Option::is_none")]
    pub origin: Option<Origin>,
    /// The rotation's generation at the last write. An operator that has read an earlier one is behind.
    #[serde(default)]
    pub generation: i64,
    pub last_revision: i64,
    /// Raised whenever another token becomes current. Each target is then written even if it holds that
    /// token already, so that a paused operator's write of the other one fails.
    pub handover: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub current: Option<Issued>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub previous: Option<Outgoing>,
    /// Newest first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub retired: Vec<Retired>,
    /// The Secrets that may hold a token, so that one dropped from the spec is cleaned up.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub targets: BTreeSet<ObjectKey>,
    /// The targets in the rotation's namespace that are someone else's, so that none is created again.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub consenting: BTreeSet<ObjectKey>,
    /// The keys of the `secretLabels` on the ledger's own Secret, so that one dropped from the spec goes.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub labels: BTreeSet<String>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub requests: BTreeMap<String, RequestLog>,
    #[serde(flatten)]
    pub unknown: UnknownFields,
}

/// Where a remote rotation's tokens come from.
#[derive(Clone, Debug, Deserialize, Eq, Hash, PartialEq, Serialize)]
pub struct Origin {
    /// Absent if it is not known.
    #[serde(rename = "clusterID", skip_serializing_if = "Option::is_none")]
    pub cluster_id: Option<String>,
    /// The start of their markers' names. Absent only in a ledger that is not stored, for want of an issuer.
    pub hub: Option<String>,
}

/// A token in use.
#[derive(Clone, Debug, Default, Deserialize, Eq, Hash, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Issued {
    pub revision: i64,
    /// Absent if it was lost with an earlier ledger, and only its marker was found.
    #[serde(serialize_with = "expose", skip_serializing_if = "Option::is_none")]
    pub token: Option<Token>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub marker: Option<Marker>,
    #[serde(rename = "credentialID", skip_serializing_if = "Option::is_none")]
    pub credential_id: Option<String>,
    pub issued_at: Time,
    pub expires_at: Time,
    /// Only a TokenReview can judge it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub own_audience: bool,
    /// The spec that it satisfies. Absent if that is not known, which calls for a new token.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub asked: Option<Asked>,
    /// It asked for less than the spec's lifetime because of `endsAt`, and the server granted that.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_cut_to_the_end: bool,
    /// It was to be the rotation's last token, so its holder may have no way to fetch another.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub was_the_last: bool,
    pub check: Check,
    /// Set by a rollback, in place of the schedule.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub restored_until: Option<Time>,
    #[serde(flatten)]
    pub unknown: UnknownFields,
}

#[derive(Clone, Copy, Debug, Default, Deserialize, Eq, Hash, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Check {
    /// Found in a target after the ledger was lost. It is not delivered until it is checked.
    #[default]
    Unchecked,
    Passed,
    /// The server answered the review with this HTTP status.
    Skipped(u16),
}

/// The token that was replaced and still works.
#[derive(Clone, Debug, Deserialize, Eq, Hash, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Outgoing {
    #[serde(flatten)]
    pub issued: Issued,
    pub cause: Cause,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub grace_ends_at: Option<Time>,
    /// Who made the last request that replaced or ended it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub requester: Option<Box<Requester>>,
}

#[derive(Clone, Debug, Deserialize, Eq, Hash, PartialEq, Serialize)]
pub struct Retired {
    pub record: RetiredToken,
    /// Present until the outcome is final. Its marker is to be deleted.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub proof: Option<OpenProof>,
    #[serde(flatten)]
    pub unknown: UnknownFields,
}

#[derive(Clone, Debug, Deserialize, Eq, Hash, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct OpenProof {
    pub marker: Marker,
    #[serde(serialize_with = "expose", skip_serializing_if = "Option::is_none")]
    pub token: Option<Token>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub own_audience: bool,
    /// A finalizer kept the marker after its deletion.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub was_held: bool,
    /// These two are part of the format, but not used: each process measures a proof's waits itself.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_probe_at: Option<Time>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub first_rejected_at: Option<Time>,
    #[serde(flatten)]
    pub unknown: UnknownFields,
}

/// The fields whose change calls for a new token. What the server grants is never compared, or a
/// capped lifetime would look like a change for ever.
#[derive(Clone, Debug, Deserialize, Eq, Hash, PartialEq, Serialize)]
pub struct Asked {
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub audiences: BTreeSet<String>,
    pub lifetime: Duration,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub webhook: Option<Webhook>,
}

/// The requests of one kind.
#[derive(Clone, Debug, Deserialize, Eq, Hash, PartialEq, Serialize)]
pub struct RequestLog {
    pub last: RequestStatus,
    /// Newest first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub earlier: Vec<String>,
    #[serde(flatten)]
    pub unknown: UnknownFields,
}

impl Ledger {
    pub fn patch(&self, owner: &Owner, owners: &[OwnerReference]) -> SecretPatch {
        let mut patch = SecretPatch::also_owned_by(owner, SecretRole::Ledger, owners);
        patch.data.insert(KEY.to_owned(), Some(Hidden::new(json!(self).to_string())));
        patch
    }
}

fn expose<S: Serializer>(token: &Option<Token>, serializer: S) -> Result<S::Ok, S::Error> {
    token.as_ref().map(Token::expose).serialize(serializer)
}
