//! The ledger: the one place where a rotation's state is decided, by compare-and-swap.
//!
//! It is stored as JSON in a Secret. Users keep ledgers across upgrades, so a field is never renamed
//! or given another meaning. A new optional field needs no new [`FORMAT`], since every struct keeps
//! the fields that it does not know.

use std::collections::{BTreeMap, BTreeSet};

use chrono::{Datelike, TimeDelta};
use serde::{Deserialize, Serialize, Serializer};
use serde_json::{Map, Value, json};

pub use super::evidence::Marker;
use super::{Intent, Time, evidence::Credential, intent::Asked, requests::RequestLog};
use crate::{
    api::{Binding, Cause, Evidence, Outcome, RetiredToken, Slot, TokenStatus, names::ObjectKey},
    delivery::{Hidden, Owner, OwnerReference, Role, SecretPatch, StoredSecret},
    token::Token,
};

pub const FORMAT: u64 = 1;
pub const HISTORY_LENGTH: usize = 10;
const KEY: &str = "ledger.json";

/// Limits that no honest ledger reaches, so that a forged one cannot make work without end.
const MAX_RETIRED: usize = 48;
const MAX_TARGETS: usize = 64;
const MAX_TEXT: usize = 1024;
const MAX_COUNT: u64 = 1 << 53;
/// A parsed JSON value can take a hundred times its text, so they are counted before parsing.
const MAX_VALUES: usize = 4096;
/// For all the fields that this release does not know, which it copies at each write.
const MAX_UNKNOWN_BYTES: usize = 64 * 1024;

type UnknownFields = Map<String, Value>;

#[derive(Clone, Debug, Default, Deserialize, Eq, Hash, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Ledger {
    pub format: u64,
    /// Raised by each write. One that changed nothing would keep its resourceVersion, and fence nobody.
    pub writes: u64,
    #[serde(rename = "rotationUID")]
    pub rotation_uid: String,
    /// The rotation's at the last write. An operator that has read an earlier one is behind.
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
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub requests: BTreeMap<String, RequestLog>,
    #[serde(flatten)]
    pub unknown: UnknownFields,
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
    pub check: Check,
    /// Its check did not show that the operator's route accepts tokens, so a 401 there proves nothing.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub lacks_control: bool,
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
}

#[derive(Clone, Debug, Deserialize, Eq, Hash, PartialEq, Serialize)]
pub struct Retired {
    pub record: RetiredToken,
    /// Present until the outcome is final. Its marker is doomed.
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
    /// See [`Issued::lacks_control`].
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub lacks_control: bool,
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

fn expose<S: Serializer>(token: &Option<Token>, serializer: S) -> Result<S::Ok, S::Error> {
    token.as_ref().map(Token::expose).serialize(serializer)
}

/// Why a Secret gives no ledger. A parser's error is not kept, as it may quote a token.
#[derive(Debug, Eq, PartialEq)]
pub enum Unreadable {
    Ruined,
    Newer(u64),
    /// Past a limit, which this names.
    TooLarge(String),
}

impl Ledger {
    pub fn new(owner: &Owner) -> Self {
        Self { format: FORMAT, rotation_uid: owner.uid.clone(), ..Self::default() }
    }

    pub fn read(secret: &StoredSecret) -> Result<Self, Unreadable> {
        #[derive(Deserialize)]
        struct Header {
            format: u64,
        }
        let json = secret.data.get(KEY).ok_or(Unreadable::Ruined)?.expose();
        match serde_json::from_slice(json) {
            Ok(Header { format: FORMAT }) if count_values(json) > MAX_VALUES => {
                Err(Unreadable::TooLarge(format!("more than {MAX_VALUES} JSON values")))
            }
            Ok(Header { format: FORMAT }) => {
                let ledger = serde_json::from_slice(json)
                    .ok()
                    .filter(Self::is_within_limits)
                    .ok_or(Unreadable::Ruined)?;
                if ledger.unknown_bytes() > MAX_UNKNOWN_BYTES {
                    return Err(Unreadable::TooLarge(format!(
                        "more than {} KiB in unknown fields",
                        MAX_UNKNOWN_BYTES / 1024
                    )));
                }
                Ok(ledger)
            }
            Ok(Header { format }) if format > FORMAT => Err(Unreadable::Newer(format)),
            _ => Err(Unreadable::Ruined),
        }
    }

    pub fn patch(&self, owner: &Owner, owners: &[OwnerReference]) -> SecretPatch {
        let mut patch = SecretPatch::also_owned_by(owner, Role::Ledger, owners);
        patch.data.insert(KEY.to_owned(), Some(Hidden::new(json!(self).to_string())));
        patch
    }

    /// The current token, then the previous one.
    pub fn in_use(&self) -> impl Iterator<Item = &Issued> {
        self.current.iter().chain(self.previous.iter().map(|previous| &previous.issued))
    }

    pub fn open_proofs(&self) -> impl Iterator<Item = (&RetiredToken, &OpenProof)> {
        self.retired.iter().filter_map(|retired| Some((&retired.record, retired.proof.as_ref()?)))
    }

    /// The markers of the tokens in use, and of those that await their proof.
    pub fn markers(&self) -> impl Iterator<Item = &Marker> {
        let in_use = self.in_use().filter_map(|issued| issued.marker.as_ref());
        in_use.chain(self.open_proofs().map(|(_, proof)| &proof.marker))
    }

    pub fn uses(&self, marker: &Marker) -> bool {
        self.in_use().any(|issued| issued.marker.as_ref() == Some(marker))
    }

    pub fn dooms(&self, marker: &Marker) -> bool {
        !self.uses(marker) && self.open_proofs().any(|(_, proof)| proof.marker == *marker)
    }

    /// Makes a token current, and the current one previous.
    pub fn hand_over(&mut self, issued: Issued, cause: Cause) {
        self.forget_old_history();
        self.last_revision = self.last_revision.max(issued.revision);
        self.handover += 1;
        if let Some(replaced) = self.current.replace(issued) {
            // Only tokens without markers get here with a previous one: they take no slot.
            self.retire_previous(None);
            self.previous = Some(Outgoing { issued: replaced, cause, grace_ends_at: None });
        }
    }

    pub fn retire_current(&mut self, cause: Cause) {
        if let Some(current) = self.current.take() {
            self.retire(current, cause);
        }
    }

    /// `cause` overrides the one for which it was replaced.
    pub fn retire_previous(&mut self, cause: Option<Cause>) {
        if let Some(previous) = self.previous.take() {
            self.retire(previous.issued, cause.unwrap_or(previous.cause));
        }
    }

    /// Dooms the token's marker, once the ledger is written.
    pub fn retire(&mut self, issued: Issued, cause: Cause) {
        let lacks_control = !issued.own_audience && !issued.has_control();
        let Issued { revision, token, marker, credential_id, issued_at, expires_at, own_audience, .. } =
            issued;
        let outcome = if marker.is_some() { Outcome::Revoking } else { Outcome::ValidUntilExpiry };
        let evidence = Evidence::default();
        let record =
            RetiredToken { revision, credential_id, issued_at, expires_at, cause, outcome, evidence };
        let proof = marker.map(|marker| OpenProof {
            marker,
            token,
            own_audience,
            lacks_control,
            was_held: false,
            last_probe_at: None,
            first_rejected_at: None,
            unknown: Map::new(),
        });
        self.retired.insert(0, Retired { record, proof, unknown: Map::new() });
        self.retired.truncate(MAX_RETIRED);
    }

    /// Keeps the history, the open proofs, and the unrevocable token that will be the last to expire.
    fn forget_old_history(&mut self) {
        let is_valid = |retired: &Retired| retired.record.outcome == Outcome::ValidUntilExpiry;
        let valid = self.retired.iter().rev().filter(|retired| is_valid(retired));
        let last_to_expire = valid.map(|retired| &retired.record).max_by_key(|record| record.expires_at);
        let last_to_expire = last_to_expire.map(|record| record.revision);
        let mut position = 0;
        self.retired.retain(|retired| {
            position += 1;
            position <= HISTORY_LENGTH
                || retired.proof.is_some()
                || Some(retired.record.revision) == last_to_expire
        });
    }

    pub fn remember_target(&mut self, key: &ObjectKey) {
        if self.targets.len() < MAX_TARGETS {
            self.targets.insert(key.clone());
        }
    }

    /// Whoever can write Secrets can write a ledger, so its tokens count only if they are this rotation's,
    /// and are what the ledger says of them.
    pub fn holds_only_tokens_of(&self, rotation: &ObjectKey, intent: &Intent) -> bool {
        self.in_use().all(|issued| match &issued.token {
            Some(token) => {
                marker_of(token, rotation, intent).is_ok_and(|marker| marker == issued.marker)
                    && (token.issued_at(), token.expires_at())
                        == (Some(issued.issued_at), Some(issued.expires_at))
            }
            None => issued.marker.is_some() == (intent.binding == Binding::Marker) && issued.asked.is_none(),
        })
    }

    fn unknown_bytes(&self) -> usize {
        let in_use = self.in_use().map(|issued| &issued.unknown);
        let retired = self.retired.iter().map(|retired| &retired.unknown);
        let proofs = self.open_proofs().map(|(_, proof)| &proof.unknown);
        let requests = self.requests.values().map(|log| &log.unknown);
        let all = in_use.chain(retired).chain(proofs).chain(requests).chain([&self.unknown]);
        all.flatten().map(|(key, value)| key.len() + value.to_string().len()).sum()
    }

    fn is_within_limits(&self) -> bool {
        let counts = [self.writes, self.handover, self.last_revision.cast_unsigned()];
        let in_history = self.retired.iter().map(|retired| retired.record.revision);
        let mut revisions = self.in_use().map(|issued| issued.revision).chain(in_history);
        let is_outgoing =
            |previous: &Outgoing| previous.grace_ends_at.is_none_or(is_time) && is_short(&previous.cause);
        counts.iter().all(|&count| count < MAX_COUNT)
            && revisions.all(|revision| (1..=self.last_revision).contains(&revision))
            && self.retired.len() <= MAX_RETIRED
            && self.targets.len() <= MAX_TARGETS
            && self.targets.iter().all(ObjectKey::is_valid)
            && self.in_use().all(Issued::is_within_limits)
            && self.previous.as_ref().is_none_or(is_outgoing)
            && self.retired.iter().all(Retired::is_within_limits)
            && self.requests.values().all(RequestLog::is_within_limits)
    }
}

/// An upper bound: each value but the first follows a comma or an opening bracket.
fn count_values(json: &[u8]) -> usize {
    let (mut is_in_string, mut is_escaped) = (false, false);
    let starts_a_value = |byte: &&u8| {
        is_in_string ^= **byte == b'"' && !is_escaped;
        is_escaped = **byte == b'\\' && !is_escaped;
        !is_in_string && b",[{".contains(byte)
    };
    1 + json.iter().filter(starts_a_value).count()
}

pub(super) fn is_time(time: Time) -> bool {
    (1970..9100).contains(&time.year())
}

fn is_short(text: &impl ToString) -> bool {
    text.to_string().len() <= MAX_TEXT
}

impl OpenProof {
    pub fn credential(&self) -> Option<Credential> {
        let (own_audience, has_control) = (self.own_audience, !self.lacks_control);
        Some(Credential { token: self.token.clone()?, own_audience, has_control })
    }
}

impl Retired {
    pub(super) fn is_within_limits(&self) -> bool {
        let RetiredToken { credential_id, issued_at, expires_at, cause, outcome, evidence, .. } =
            &self.record;
        let seen = [evidence.marker_deleted_at, evidence.last_accepted_at, evidence.rejected_at];
        let probed = self.proof.iter().flat_map(|proof| [proof.last_probe_at, proof.first_rejected_at]);
        seen.into_iter().chain(probed).flatten().chain([*issued_at, *expires_at]).all(is_time)
            && credential_id.iter().all(is_short)
            && is_short(cause)
            && is_short(outcome)
    }
}

/// A token of another ServiceAccount, or with another kind of binding.
#[derive(Debug)]
pub struct ForeignToken;

/// The marker that one of this rotation's tokens is bound to, by its claims.
pub fn marker_of(
    token: &Token,
    rotation: &ObjectKey,
    intent: &Intent,
) -> Result<Option<Marker>, ForeignToken> {
    let claims = &token.claims().kubernetes;
    let is_for_webhook =
        claims.validatingwebhookconfiguration.is_some() || claims.mutatingwebhookconfiguration.is_some();
    if token.claims().sub != intent.username() || is_for_webhook != (intent.binding == Binding::Webhook) {
        return Err(ForeignToken);
    }
    match (&claims.secret, intent.binding) {
        (Some(secret), Binding::Marker) => {
            let slot = Slot::BOTH.into_iter().find(|&slot| rotation.marker(slot).name == secret.name);
            Ok(Some(Marker { slot: slot.ok_or(ForeignToken)?, uid: secret.uid.clone() }))
        }
        (None, Binding::None | Binding::Webhook) => Ok(None),
        _ => Err(ForeignToken),
    }
}

impl Issued {
    /// An unchecked record of a token. There is none for a token that does not expire.
    pub fn new(revision: i64, token: Token, marker: Option<Marker>, intent: &Intent) -> Option<Self> {
        let issued = Self {
            revision,
            marker,
            credential_id: token.claims().credential_id(),
            issued_at: token.issued_at()?,
            expires_at: token.expires_at()?,
            token: Some(token),
            own_audience: intent.has_own_audience(),
            ..Self::default()
        };
        Some(issued).filter(Self::is_within_limits)
    }

    pub(super) fn is_within_limits(&self) -> bool {
        self.issued_at < self.expires_at
            && [self.issued_at, self.expires_at].into_iter().chain(self.restored_until).all(is_time)
            && self.restored_until.is_none_or(|until| until <= self.expires_at)
            && self.credential_id.iter().all(is_short)
    }

    pub fn lifetime(&self) -> TimeDelta {
        self.expires_at - self.issued_at
    }

    pub fn credential(&self) -> Option<Credential> {
        let (own_audience, has_control) = (self.own_audience, self.has_control());
        Some(Credential { token: self.token.clone()?, own_audience, has_control })
    }

    /// Whether it got through on the operator's route, which is not anyone else's.
    pub fn has_control(&self) -> bool {
        !self.own_audience && !self.lacks_control && self.check != Check::Unchecked
    }

    /// Whether this is the token, which its marker tells even if its bytes were lost.
    pub fn is(&self, token: &Token) -> bool {
        match (&self.token, &self.marker, &token.claims().kubernetes.secret) {
            (Some(own), ..) => own == token,
            (None, Some(marker), Some(secret)) => marker.uid == secret.uid,
            _ => false,
        }
    }

    pub fn status(&self, grace_ends_at: Option<Time>) -> TokenStatus {
        TokenStatus {
            revision: self.revision,
            slot: self.marker.as_ref().map(|marker| marker.slot),
            credential_id: self.credential_id.clone(),
            issued_at: self.issued_at,
            expires_at: self.expires_at,
            grace_ends_at,
        }
    }
}
