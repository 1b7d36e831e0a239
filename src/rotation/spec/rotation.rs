//! A TokenRotation as the operator reads it. Its parts are read one by one, so that an object whose
//! spec does not parse can still be reported, revoked and deleted.

use std::collections::{BTreeMap, BTreeSet};

use chrono::TimeDelta;
use serde::Deserialize;
use serde_json::{Value, value::RawValue};

use super::{
    attribution::Attribution,
    end,
    issuer::{Issuer, RemoteRef},
    remote::Link,
    signature::Act,
    valid::{DEFAULT_LIFETIME, ValidSpec},
};
use crate::{
    api::{
        Condition, ConditionStatus, RequestKind, Requester, Signature, Slot, TokenRotationStatus,
        names::{self, FINALIZER, ObjectKey, REMOTE_FINALIZER, RotationNames},
    },
    delivery::Owner,
    evidence::Memory,
    fault::Found,
    hub::set::Membership,
    rotation::{
        ledger::{ExpectedTokens, Ledger, published_targets},
        problem::{Problem, Reason},
    },
    stored::{Stored, parse_spec},
    time::Time,
};

/// A longer request id is cut and given a hash, since the ledger remembers many ids of each kind.
const MAX_REQUEST_ID: usize = 128;
/// The most JSON of a spec, and of a status. The operator holds every tenant's rotations in memory.
const MAX_PART: usize = 256 * 1024;
/// More conditions, targets and retired tokens than the operator ever writes.
const MAX_STATUS_ENTRIES: usize = 128;

#[derive(Clone, Debug, Deserialize, Eq, Hash, PartialEq)]
#[serde(from = "Stored")]
pub struct Rotation {
    pub owner: Owner,
    pub uid: String,
    pub version: String,
    pub generation: i64,
    pub created_at: Option<Time>,
    /// Present if a set made it.
    pub membership: Option<Box<Membership>>,
    pub is_deleted: bool,
    /// It was deleted with `--cascade=orphan`, so the garbage collector leaves its markers.
    pub orphans_its_secrets: bool,
    /// Ours, and those of others. Theirs are joined by spaces where they follow each other, since a great
    /// many short strings would take ten times their size.
    pub finalizers: Vec<String>,
    /// The value of each request annotation.
    pub requests: BTreeMap<RequestKind, String>,
    /// For the requests that name one: see [`Attribution::requester`].
    pub requesters: BTreeMap<RequestKind, Box<Requester>>,
    /// As the annotations have them: see [`Self::signature`].
    pub signatures: BTreeMap<Act, Box<Signature>>,
    pub spec: Result<ValidSpec, Problem>,
    /// `spec.endsAt`, even if the spec is invalid: see [`Self::ends_at`].
    pub asked_end: Option<Time>,
    pub issuer: Issuer,
    /// The TokenRotationSet that its label names.
    pub set: Option<String>,
    pub status: TokenRotationStatus,
}

impl From<Stored> for Rotation {
    fn from(Stored { metadata, spec, status }: Stored) -> Self {
        let spec = spec.as_deref().map_or("null", RawValue::get);
        let membership = Membership::of(&metadata, if spec.len() <= MAX_PART { spec } else { "null" });
        let orphans_its_secrets = metadata.orphans_its_dependents();
        let key = ObjectKey::new(metadata.namespace, metadata.name);
        let annotations = metadata.annotations.unwrap_or_default();
        let request = |kind: RequestKind| {
            let id = annotations.get(&kind.annotation()).filter(|id| !id.trim().is_empty())?;
            Some((kind, names::shorten(id, MAX_REQUEST_ID)))
        };
        let requester = |kind: RequestKind| {
            let (id, value) =
                annotations.get(&kind.annotation()).zip(annotations.get(&Attribution::annotation(kind)))?;
            Some((kind, Box::new(Attribution::requester(value, id)?)))
        };
        let signature = |act: Act| Some((act, act.read(&annotations, &metadata.uid)?));
        let finalizers = metadata.finalizers.unwrap_or_default();
        let runs = finalizers.chunk_by(|one, next| !is_ours(one) && !is_ours(next));
        let (issuer, asked_end) = (Issuer::parse(&key, spec), end::parse(spec));
        let spec = ValidSpec::parse(&key, spec);
        let labels = spec.as_ref().map(|spec| spec.secret_labels.clone()).unwrap_or_default();
        // A status that cannot be used is rebuilt from the ledger.
        let status = status.and_then(|status| parse_status(status.get())).unwrap_or_default();
        Self {
            version: metadata.resource_version,
            generation: metadata.generation,
            created_at: metadata.creation_timestamp,
            membership: membership.map(Box::new),
            is_deleted: metadata.deletion_timestamp.is_some(),
            orphans_its_secrets,
            finalizers: runs.map(|run| run.join(" ")).collect(),
            requests: RequestKind::ALL.into_iter().filter_map(request).collect(),
            requesters: RequestKind::ALL.into_iter().filter_map(requester).collect(),
            signatures: Act::BOTH.into_iter().filter_map(signature).collect(),
            spec,
            asked_end,
            status,
            issuer,
            set: metadata.labels.and_then(|mut labels| labels.remove(names::SET_LABEL)),
            owner: Owner { labels, ..Owner::new(key, &metadata.uid) },
            uid: metadata.uid,
        }
    }
}

fn is_ours(finalizer: &str) -> bool {
    [FINALIZER, REMOTE_FINALIZER].contains(&finalizer)
}

fn parse_status(json: &str) -> Option<TokenRotationStatus> {
    let mut status: TokenRotationStatus =
        serde_json::from_str(Some(json).filter(|json| json.len() <= MAX_PART)?).ok()?;
    // The operator keeps every status, and the spare capacity would be a tenth of its memory.
    status.conditions.shrink_to_fit();
    status.targets.shrink_to_fit();
    status.history.shrink_to_fit();
    (status.conditions.len() + status.targets.len() + status.history.len() <= MAX_STATUS_ENTRIES)
        .then_some(status)
}

impl ValidSpec {
    pub fn read(key: &ObjectKey, spec: Value) -> Result<Self, Problem> {
        Self::parse(key, &spec.to_string())
    }

    fn parse(key: &ObjectKey, json: &str) -> Result<Self, Problem> {
        let invalid = |message: String| Reason::InvalidSpec.because(message);
        if json.len() > MAX_PART {
            return Err(invalid(format!(
                "spec: it takes {} KiB as JSON, and the limit is {} KiB",
                json.len().div_ceil(1024),
                MAX_PART / 1024
            ))
            .with_hint("shorten the targets' annotations"));
        }
        Self::new(key, parse_spec(json).map_err(invalid)?)
    }
}

impl Rotation {
    pub fn key(&self) -> &ObjectKey {
        &self.owner.key
    }

    pub fn is_remote(&self) -> bool {
        self.issuer != Issuer::Local
    }

    /// What `spec.remote` names, if that is present and valid.
    pub fn named_remote(&self) -> Option<&RemoteRef> {
        match &self.issuer {
            Issuer::Local => None,
            Issuer::Remote(remote) => Some(&remote.named),
            Issuer::Unavailable { wanted, .. } => wanted.as_deref(),
        }
    }

    pub fn link(&self) -> Option<&Link> {
        if let Issuer::Remote(remote) = &self.issuer { Some(&remote.link) } else { None }
    }

    pub fn is_issuer_unavailable(&self) -> bool {
        matches!(self.issuer, Issuer::Unavailable { .. })
    }

    /// Absent while its issuer is unavailable.
    pub fn names(&self) -> Option<RotationNames<'_>> {
        match &self.issuer {
            Issuer::Local => Some(RotationNames::local(self.key())),
            Issuer::Remote(remote) => Some(remote.named.names(self.key(), &remote.link.hub)),
            Issuer::Unavailable { .. } => None,
        }
    }

    /// Absent while its issuer is unavailable.
    pub fn marker(&self, slot: Slot) -> Option<ObjectKey> {
        Some(self.names()?.marker(slot))
    }

    pub fn expected_tokens(&self) -> Option<ExpectedTokens> {
        Some(self.spec.as_ref().ok()?.expected_tokens(self.names()?))
    }

    /// Whether the ledger is of this rotation's kind, and has only its tokens in use.
    pub fn can_use(&self, ledger: &Ledger) -> bool {
        let hub = ledger.origin.as_ref().and_then(|origin| origin.hub.as_ref());
        // Tokens from under another name of the hub are not checked, since they are retired unused.
        let expected = self.expected_tokens().filter(|_| hub == self.link().map(|link| &link.hub));
        ledger.origin.is_some() == self.is_remote()
            && expected.is_none_or(|expected| expected.are_all_in_use(ledger))
    }

    /// What its tokens ask for.
    pub fn lifetime(&self) -> TimeDelta {
        self.spec.as_ref().map_or(DEFAULT_LIFETIME, |spec| spec.asked.lifetime).into()
    }

    pub fn is_suspended(&self) -> bool {
        self.spec.as_ref().is_ok_and(|spec| spec.suspend)
    }

    /// It is deleted, and the operator no longer holds it.
    pub fn is_released(&self) -> bool {
        self.is_deleted && !self.finalizers.iter().any(|finalizer| is_ours(finalizer))
    }

    pub fn finalizer(&self) -> &'static str {
        if self.is_remote() { REMOTE_FINALIZER } else { FINALIZER }
    }

    pub fn finalizers_of_others(&self) -> impl Iterator<Item = String> {
        self.finalizers.iter().filter(|finalizer| !is_ours(finalizer)).cloned()
    }

    pub fn has_finalizer(&self) -> bool {
        self.finalizers.iter().any(|finalizer| finalizer == self.finalizer())
    }

    /// Whether a person waits for tokens to die, as far as the object alone tells.
    pub fn is_urgent(&self) -> bool {
        self.is_deleted || self.awaits(RequestKind::Revoke)
    }

    /// Whether a request of this kind is made and not yet answered, as far as the object alone tells.
    pub fn awaits(&self, kind: RequestKind) -> bool {
        let is_answered = |id: &String| {
            self.status.requests.get(kind).is_some_and(|last| last.has_seen(id) && !last.is_pending())
        };
        self.requests.get(&kind).is_some_and(|id| !is_answered(id))
    }

    /// What is worth remembering of its status.
    pub fn memory(&self) -> Memory {
        let status = &self.status;
        let in_use = status.in_use().map(|token| (token.revision, token.expires_at));
        Memory::of(&self.uid, in_use, status.history.iter())
    }

    /// Whether its status is of its present spec.
    pub fn is_observed(&self) -> bool {
        self.status.observed_generation == Some(self.generation)
    }

    /// Whether its status gives no reason to look at it soon.
    pub fn looks_settled(&self) -> bool {
        let is_true =
            |kind| self.status.condition(kind).map(|condition| condition.status == ConditionStatus::True);
        let is_answered = |(kind, id): (&RequestKind, &String)| {
            self.status.requests.get(*kind).is_some_and(|last| last.has_seen(id))
        };
        self.is_observed()
            && (is_true(Condition::READY) == Some(true) || self.is_over())
            && is_true(Condition::PREVIOUS_REVOKED) != Some(false)
            && self.requests.iter().all(is_answered)
    }

    /// The Secrets that were delivered to and that the spec no longer lists.
    pub fn former_targets(&self, ledger: &Found) -> BTreeSet<ObjectKey> {
        let stored = ledger.iter().flatten().find_map(|secret| Ledger::read(secret).ok());
        let mut former =
            stored.map_or_else(|| published_targets(&self.status).collect(), |ledger| ledger.targets);
        for (listed, _) in self.spec.iter().flat_map(|spec| &spec.targets) {
            former.remove(listed);
        }
        former
    }

    /// Whether the two are alike in everything that a person changes.
    pub fn asks_the_same_as(&self, other: &Self) -> bool {
        (&self.uid, self.generation, self.is_deleted, &self.requests, &self.signatures)
            == (&other.uid, other.generation, other.is_deleted, &other.requests, &other.signatures)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn parsed(metadata: Value, spec: Value, status: Value) -> Rotation {
        serde_json::from_value(json!({"metadata": metadata, "spec": spec, "status": status})).unwrap()
    }

    #[test]
    fn a_spec_past_the_limit_is_refused_by_its_size_and_its_revoke_is_still_read() {
        let with_targets = |count| {
            let notes: BTreeMap<_, _> =
                (0..10).map(|index| (format!("n{index}"), "x".repeat(4000))).collect();
            let secrets: Vec<_> =
                (0..count).map(|index| json!({"name": format!("t{index}"), "annotations": notes})).collect();
            let metadata =
                json!({"namespace": "ci", "name": "a", "annotations": {"tokenrotor.dev/revoke": "1"}});
            parsed(metadata, json!({"serviceAccountName": "a", "secrets": secrets}), Value::Null)
        };
        assert!(with_targets(6).spec.is_ok());
        let large = with_targets(7);
        assert!(large.is_urgent());
        let message = "spec: it takes 275 KiB as JSON, and the limit is 256 KiB";
        assert_eq!(
            large.spec,
            Err(Reason::InvalidSpec.because(message).with_hint("shorten the targets' annotations"))
        );
    }

    #[test]
    fn a_bloated_status_is_dropped_and_the_finalizers_of_others_are_packed() {
        let target = |length| json!({"name": "x".repeat(length), "namespace": "", "state": ""});
        let kept = |targets| parsed(json!({}), json!({}), json!({"targets": targets})).status.targets.len();
        assert_eq!([vec![target(1); 16], vec![target(1); 129], vec![target(MAX_PART)]].map(kept), [16, 0, 0]);

        let rotation = parsed(json!({"finalizers": ["a/b", "a/c", FINALIZER, "a/d"]}), json!({}), json!({}));
        assert_eq!(rotation.finalizers, ["a/b a/c", FINALIZER, "a/d"]);
    }
}
