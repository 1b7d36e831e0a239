//! The rotation that a template gives for one cluster. A spec may take 64 KiB, so it is rendered only to be
//! judged once and to be written.

use std::{
    collections::HashMap,
    hash::{BuildHasher, BuildHasherDefault, DefaultHasher},
    sync::Arc,
};

use kube::ResourceExt;

use super::{
    member::{self, LABELS},
    spec::{MAX_SPEC, ValidSet},
    status::{Obstacle, Reason},
};
use crate::api::{
    RemoteCluster, RotationTemplate, TokenRotation, TokenRotationSpec,
    names::{self, MADE_BY_SET, ObjectKey, stable_hash},
};

/// Says why a rotation's spec is invalid.
pub type Check = fn(&ObjectKey, &TokenRotationSpec) -> Result<(), String>;

/// A set with the template that one of its stages has.
#[derive(Debug)]
pub(super) struct Template {
    set: ValidSet,
    hash: u64,
}

impl Template {
    pub fn new(set: &ValidSet, template: RotationTemplate) -> Arc<Self> {
        let mut set = set.clone();
        let hash = stable_hash(&serde_json::to_string(&template).unwrap_or_default());
        set.template = template;
        Arc::new(Self { set, hash })
    }
}

#[derive(Debug)]
pub struct Draft {
    template: Arc<Template>,
    cluster: Arc<RemoteCluster>,
}

impl Draft {
    pub(super) fn new(template: &Arc<Template>, cluster: &Arc<RemoteCluster>) -> Self {
        Self { template: template.clone(), cluster: cluster.clone() }
    }

    pub fn spec(&self, suspend: bool) -> TokenRotationSpec {
        let (set, cluster) = (&self.template.set, &self.cluster);
        TokenRotationSpec { suspend, ..set.render(&set.template, &cluster.name_any(), cluster.labels()) }
    }

    /// It has none of the set's own labels and annotations, by which a GitOps tool would prune it.
    pub fn rotation(&self) -> TokenRotation {
        let (set, key) = (&self.template.set.key, self.key());
        let labels = LABELS.into_iter().zip(member::labels(set, &self.cluster.name_any(), true));
        let mut rotation = TokenRotation::new(&key.name, self.spec(false));
        rotation.metadata.namespace = Some(key.namespace);
        rotation.labels_mut().extend(labels.filter_map(|(key, value)| Some((key.to_owned(), value?))));
        rotation.annotations_mut().insert(MADE_BY_SET.to_owned(), set.to_string());
        rotation
    }

    fn key(&self) -> ObjectKey {
        self.template.set.key.rotation_for(&self.cluster.name_any())
    }

    /// A hash of everything that the draft's digest depends on.
    fn fingerprint(&self) -> u64 {
        let RemoteCluster { metadata, spec, .. } = &*self.cluster;
        let copied = Vec::from_iter(self.template.set.copied(self.cluster.labels()));
        let inputs = (self.template.hash, &metadata.name, copied, &spec.credential_secret_name);
        BuildHasherDefault::<DefaultHasher>::default().hash_one(inputs)
    }

    fn judge(
        &self,
        spec: &TokenRotationSpec,
        check: Check,
        credential_namespace: &str,
    ) -> Result<(), Obstacle> {
        let (key, name) = (self.key(), self.cluster.name_any());
        if serde_json::to_vec(spec).is_ok_and(|json| json.len() > MAX_SPEC) {
            return Err(Reason::InvalidSpec.because("the template gives a rotation of over 64 KiB as JSON"));
        }
        check(&key, spec).map_err(|cause| {
            Reason::InvalidSpec.because(format!("the template gives an invalid rotation: {cause}"))
        })?;
        let (credential, mut targets) =
            (&self.cluster.spec.credential_secret_name, spec.secrets.iter().flatten());
        if key.namespace == credential_namespace
            && (key.name == names::credential_rotation_name(&name)
                || targets.any(|it| it.name == *credential))
        {
            return Err(Reason::NameTaken.because(format!(
                "TokenRotation {key} would take the place of the hub's own credential for {name}: give the set and \
                 its targets other names"
            )));
        }
        Ok(())
    }
}

/// What is cached of a rendered spec.
pub(super) struct Digest {
    pub hash: Option<u64>,
    /// A rotation with an invalid spec would stop rotating, so none is given one.
    pub verdict: Result<(), Obstacle>,
}

/// A cache of one set's digests, by the drafts' fingerprints. It lasts from one plan to the next.
#[derive(Default)]
pub struct Digests {
    used: HashMap<u64, Digest>,
    earlier: HashMap<u64, Digest>,
}

impl Digests {
    /// Forgets the digests that the last plan did not use.
    pub(super) fn begin_plan(&mut self) {
        self.earlier = std::mem::take(&mut self.used);
    }

    pub(super) fn of(&mut self, draft: &Draft, check: Check, credential_namespace: &str) -> &Digest {
        self.used.entry(draft.fingerprint()).or_insert_with_key(|fingerprint| {
            self.earlier.remove(fingerprint).unwrap_or_else(|| {
                let spec = draft.spec(false);
                Digest { verdict: draft.judge(&spec, check, credential_namespace), hash: member::hash(spec) }
            })
        })
    }
}
