//! A set as it is read, and the rotation that it asks for on one cluster.

use std::collections::BTreeMap;

use chrono::TimeDelta;
use kube::{
    ResourceExt,
    core::{Selector, SelectorExt},
};
use serde::Deserialize;

use crate::{
    api::{
        Remote, RemoteCluster, RotationTemplate, Target, TokenRotationSetSpec, TokenRotationSetStatus,
        TokenRotationSpec,
        names::{self, MANAGED_BY, ObjectKey, SET_LABEL},
        rules::{self, CLUSTER_PLACEHOLDER, message},
    },
    hub::{
        may_use,
        validation::{parse_selector, require},
    },
    stored::{Stored, parse_spec},
};

/// The size limit of a spec as JSON. The status holds a template for each stage, and must fit in etcd.
pub(super) const MAX_SPEC: usize = 64 * 1024;

#[derive(Clone, Debug, Deserialize)]
#[serde(from = "Stored")]
pub struct Set {
    pub key: ObjectKey,
    pub uid: String,
    pub version: String,
    pub generation: i64,
    pub is_deleted: bool,
    /// It was deleted with `--cascade=orphan`. If this is false, only its anchor tells.
    pub orphans_its_rotations: bool,
    pub finalizers: Vec<String>,
    pub spec: Result<ValidSet, String>,
    pub status: TokenRotationSetStatus,
}

impl From<Stored> for Set {
    fn from(stored: Stored) -> Self {
        let key = ObjectKey::new(&stored.metadata.namespace, &stored.metadata.name);
        let (spec, status) = (ValidSet::parse(&key, stored.spec_json()), stored.status_or_default());
        let metadata = stored.metadata;
        Self {
            key,
            orphans_its_rotations: metadata.orphans_its_dependents(),
            uid: metadata.uid,
            version: metadata.resource_version,
            generation: metadata.generation,
            is_deleted: metadata.deletion_timestamp.is_some(),
            finalizers: metadata.finalizers.unwrap_or_default(),
            spec,
            status,
        }
    }
}

#[derive(Clone, Debug)]
pub struct ValidSet {
    pub key: ObjectKey,
    pub template: RotationTemplate,
    selector: Selector,
    copy_labels: Vec<String>,
    /// The last one takes the clusters that are in no other.
    pub(super) stages: Vec<Stage>,
}

#[derive(Clone, Debug)]
pub(super) struct Stage {
    pub selector: Option<Selector>,
    pub wait: TimeDelta,
}

impl ValidSet {
    /// Repeats the schema's rules, since the spec may come from a file. Those of a rotation are checked for each
    /// cluster, since they depend on its name and labels.
    pub fn parse(key: &ObjectKey, json: &str) -> Result<Self, String> {
        if json.len() > MAX_SPEC {
            return Err(format!("spec: must take at most {} KiB as JSON", MAX_SPEC / 1024));
        }
        let TokenRotationSetSpec { cluster_selector, copy_labels, template, stages } = parse_spec(json)?;

        require(!template.spec.suspend, "template.suspend", message::TEMPLATE_SUSPEND)?;
        require(template.spec.ends_at.is_none(), "template.endsAt", message::TEMPLATE_END)?;
        for (index, target) in template.spec.secrets.iter().flatten().enumerate() {
            let field = format!("template.secrets[{index}].name");
            require(target.name.contains(CLUSTER_PLACEHOLDER), &field, message::TEMPLATE_TARGET)?;
        }
        for (index, key) in copy_labels.iter().enumerate() {
            let field = format!("copyLabels[{index}]");
            require(names::is_metadata_key(key), &field, message::METADATA_KEY)?;
            let is_reserved = key.starts_with(rules::RESERVED_PREFIX) || key == MANAGED_BY.0;
            require(!is_reserved, &field, message::RESERVED_METADATA)?;
        }
        let most = rules::MAX_STAGES;
        require(stages.len() <= most, "stages", &format!("must list at most {most} stages"))?;
        let stages = stages.into_iter().enumerate().map(|(index, stage)| {
            let selector = parse_selector(&format!("stages[{index}].selector"), stage.selector)?;
            Ok(Stage { selector: Some(selector), wait: stage.wait.map(TimeDelta::from).unwrap_or_default() })
        });
        let last = Stage { selector: None, wait: TimeDelta::zero() };
        Ok(Self {
            key: key.clone(),
            template,
            selector: parse_selector("clusterSelector", cluster_selector)?,
            copy_labels,
            stages: stages.chain([Ok(last)]).collect::<Result<_, String>>()?,
        })
    }

    /// Whether the cluster matches, and allows the set's namespace.
    pub fn selects(&self, cluster: &RemoteCluster, credential_namespace: Option<&str>) -> bool {
        self.selector.matches(cluster.labels())
            && may_use(&cluster.spec.namespaces, credential_namespace, &self.key.namespace)
    }

    pub(super) fn stage_of(&self, cluster: &RemoteCluster) -> usize {
        let takes_it = |stage: &Stage| stage.selector.as_ref().is_none_or(|it| it.matches(cluster.labels()));
        self.stages.iter().position(takes_it).unwrap_or_default()
    }

    /// Those of a cluster's labels that go on its targets.
    pub(super) fn copied<'a>(
        &self,
        labels: &'a BTreeMap<String, String>,
    ) -> impl Iterator<Item = (&'a String, &'a String)> {
        self.copy_labels.iter().filter_map(|key| labels.get_key_value(key))
    }

    /// The spec of the rotation for the cluster with this name and these labels.
    pub fn render(
        &self,
        template: &RotationTemplate,
        cluster: &str,
        labels: &BTreeMap<String, String>,
    ) -> TokenRotationSpec {
        let fill = |text: &mut String| *text = text.replace(CLUSTER_PLACEHOLDER, cluster);
        let mut spec = template.spec.clone();
        spec.remote = Some(Remote {
            cluster: cluster.to_owned(),
            namespace: template.remote.as_ref().and_then(|remote| remote.namespace.clone()),
            name: Some(self.key.name.clone()),
        });
        spec.audiences.iter_mut().chain(spec.secret_labels.values_mut()).for_each(fill);

        let copied = Vec::from_iter(self.copied(labels));
        if !copied.is_empty() && spec.secrets.is_none() {
            spec.secrets = Some(vec![Target::new(self.key.rotation_for(cluster).default_target().name)]);
        }
        for target in spec.secrets.iter_mut().flatten() {
            let values = target.labels.values_mut().chain(target.annotations.values_mut());
            let push_secret = target.push_secret.iter_mut().map(|push_secret| &mut push_secret.name);
            values.chain(push_secret).chain([&mut target.name]).for_each(fill);
            for &(key, value) in &copied {
                target.labels.entry(key.clone()).or_insert_with(|| value.clone());
            }
        }
        spec
    }
}

/// Selects the rotations of the set with this name.
pub fn label_selector(set: &str) -> String {
    format!("{SET_LABEL}={}", names::label_value(set))
}
