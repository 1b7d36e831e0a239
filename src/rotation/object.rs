//! A TokenRotation as the operator reads it. Its parts are read one by one, so that an object whose
//! spec does not parse can still be reported, revoked and deleted.

use std::collections::{BTreeMap, BTreeSet};

use kube::core::DynamicObject;
use serde_json::Value;

use super::{Found, Intent, Ledger, Problem, Reason};
use crate::{
    api::{
        Condition, ConditionStatus, RequestKind, TokenRotationStatus,
        names::{self, FINALIZER, ObjectKey},
        rules::MAX_TARGETS,
    },
    delivery::Owner,
};

/// A longer request id is cut and given a hash, since the ledger remembers 128 of them.
const MAX_REQUEST_ID: usize = 128;

#[derive(Clone, Debug, Eq, Hash, PartialEq)]
pub struct Rotation {
    pub owner: Owner,
    pub version: String,
    pub generation: i64,
    pub is_deleted: bool,
    pub finalizers: Vec<String>,
    /// The value of each request annotation.
    pub requests: BTreeMap<RequestKind, String>,
    pub intent: Result<Intent, Problem>,
    pub status: TokenRotationStatus,
}

impl From<DynamicObject> for Rotation {
    fn from(DynamicObject { metadata, mut data, .. }: DynamicObject) -> Self {
        let mut part = |name| data.get_mut(name).map(Value::take).unwrap_or_default();
        let (spec, status) = (part("spec"), part("status"));
        let key = ObjectKey::new(metadata.namespace.unwrap_or_default(), metadata.name.unwrap_or_default());
        let annotations = metadata.annotations.unwrap_or_default();
        let request = |kind: RequestKind| {
            let id = annotations.get(&kind.annotation()).filter(|id| !id.trim().is_empty())?;
            Some((kind, names::shorten(id, MAX_REQUEST_ID)))
        };
        Self {
            version: metadata.resource_version.unwrap_or_default(),
            generation: metadata.generation.unwrap_or_default(),
            is_deleted: metadata.deletion_timestamp.is_some(),
            finalizers: metadata.finalizers.unwrap_or_default(),
            requests: RequestKind::ALL.into_iter().filter_map(request).collect(),
            intent: Intent::read(&key, spec),
            // It is rebuilt from the ledger.
            status: serde_json::from_value(status).unwrap_or_default(),
            owner: Owner { key, uid: metadata.uid.unwrap_or_default() },
        }
    }
}

impl Intent {
    pub fn read(key: &ObjectKey, spec: Value) -> Result<Self, Problem> {
        let spec = serde_path_to_error::deserialize(spec).map_err(|error| {
            let field = format!("spec.{}", error.path());
            let cause = names::shorten(&error.inner().to_string(), 320);
            Reason::InvalidSpec.because(format!("{}: {cause}", field.trim_end_matches('.')))
        })?;
        Self::new(key, spec)
    }
}

impl Rotation {
    pub fn key(&self) -> &ObjectKey {
        &self.owner.key
    }

    pub fn has_finalizer(&self) -> bool {
        self.finalizers.iter().any(|finalizer| finalizer == FINALIZER)
    }

    /// Whether a person waits for tokens to die, as far as the object alone tells.
    pub fn is_urgent(&self) -> bool {
        let is_answered = |id: &String| {
            self.status.requests.revoke.as_ref().is_some_and(|last| last.id == *id && !last.is_pending())
        };
        self.is_deleted || self.requests.get(&RequestKind::Revoke).is_some_and(|id| !is_answered(id))
    }

    /// Whether its status gives no reason to look at it soon.
    pub fn looks_settled(&self) -> bool {
        let is_true =
            |kind| self.status.condition(kind).map(|condition| condition.status == ConditionStatus::True);
        let is_answered = |(kind, id): (&RequestKind, &String)| {
            self.status.requests.get(*kind).is_some_and(|last| last.id == *id)
        };
        self.status.observed_generation == Some(self.generation)
            && is_true(Condition::READY) == Some(true)
            && is_true(Condition::PREVIOUS_REVOKED) != Some(false)
            && self.requests.iter().all(is_answered)
    }

    /// The Secrets that were delivered to and that the spec no longer lists.
    pub fn former_targets(&self, ledger: &Found) -> BTreeSet<ObjectKey> {
        let stored = ledger.iter().flatten().find_map(|secret| Ledger::read(secret).ok());
        let mut former = stored.map_or_else(|| self.published_targets().collect(), |ledger| ledger.targets);
        for (listed, _) in self.intent.iter().flat_map(|intent| &intent.targets) {
            former.remove(listed);
        }
        former
    }

    /// The Secrets that hold a token, by the status.
    pub(super) fn published_targets(&self) -> impl Iterator<Item = ObjectKey> {
        let holding = self.status.targets.iter().take(MAX_TARGETS).filter(|target| target.revision.is_some());
        holding.map(|target| ObjectKey::new(&target.namespace, &target.name)).filter(ObjectKey::is_valid)
    }

    /// Whether the two are alike in everything that a person changes.
    pub fn asks_the_same_as(&self, other: &Self) -> bool {
        (&self.owner, self.generation, self.is_deleted, &self.requests)
            == (&other.owner, other.generation, other.is_deleted, &other.requests)
    }
}
