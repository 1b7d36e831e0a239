//! A source as it is read, and the Secrets and RemoteClusters that are its own.

use std::collections::{BTreeMap, BTreeSet};

use kube::{
    ResourceExt,
    core::{Selector, SelectorExt},
};
use serde::Deserialize;

use super::grant::Grant;
use crate::{
    api::{
        ClusterSourceSpec, ClusterSourceStatus, Duration, RemoteCluster,
        names::{self, ADOPTED_AT, HUBS_NAMESPACE, ObjectKey, ROLE_LABEL, SOURCE_LABEL},
        rules::{self, message},
    },
    hub::{
        parse_hub_name,
        validation::{invalid, parse_selector, require},
    },
    stored::{Stored, parse_spec},
};

#[derive(Clone, Debug, Deserialize)]
#[serde(from = "Stored")]
pub struct Source {
    pub name: String,
    pub uid: String,
    pub version: String,
    pub generation: i64,
    /// Changes each time that `cluster adopt` has made way for the source.
    pub adopted_at: Option<String>,
    pub spec: Result<ValidSource, String>,
    pub status: ClusterSourceStatus,
}

impl From<Stored> for Source {
    fn from(stored: Stored) -> Self {
        let spec = ValidSource::parse(&stored.metadata.name, stored.spec_json());
        let status = stored.status_or_default();
        let metadata = stored.metadata;
        Self {
            adopted_at: metadata.annotations.and_then(|mut all| all.remove(ADOPTED_AT)),
            name: metadata.name,
            uid: metadata.uid,
            version: metadata.resource_version,
            generation: metadata.generation,
            spec,
            status,
        }
    }
}

#[derive(Clone, Debug)]
pub struct ValidSource {
    pub name: String,
    pub hub: String,
    /// The namespace of the Secrets.
    pub namespace: String,
    /// The key of the kubeconfig in each Secret.
    pub key: String,
    pub grants: Vec<Grant>,
    pub forget_after: Option<Duration>,
    selector: Selector,
    suffix: String,
    labels: BTreeMap<String, String>,
    copy_labels: Vec<String>,
}

impl ValidSource {
    /// Repeats the schema's rules, since the spec may come from a file.
    pub fn parse(name: &str, json: &str) -> Result<Self, String> {
        let ClusterSourceSpec { hub, secrets, labels, copy_labels, grants, forget_after } = parse_spec(json)?;
        let hub = parse_hub_name(&hub).map_err(|rule| invalid("hub", rule))?;
        require(names::is_namespace(&secrets.namespace), "secrets.namespace", message::NAMESPACE)?;
        require(names::is_name(&format!("a{}", secrets.name_suffix)), "secrets.nameSuffix", message::NAME)?;
        require(names::is_secret_key(&secrets.key), "secrets.key", message::KEY)?;
        let selector = parse_selector("secrets.selector", secrets.selector.unwrap_or_default())?;

        for (field, key) in
            labels.keys().map(|key| ("labels", key)).chain(copy_labels.iter().map(|key| ("copyLabels", key)))
        {
            require(names::is_metadata_key(key), field, message::METADATA_KEY)?;
            require(
                !key.starts_with(rules::RESERVED_PREFIX),
                field,
                "tokenrotor.dev/* is the operator's own",
            )?;
        }
        require(labels.values().all(|value| names::is_label_value(value)), "labels", message::LABEL_VALUE)?;
        let range = rules::MIN_FORGET_AFTER..=rules::MAX_DURATION;
        let rule = rules::duration_range(rules::MIN_FORGET_AFTER);
        require(forget_after.is_none_or(|it| range.contains(&it)), "forgetAfter", &rule)?;

        let most = rules::MAX_GRANTS;
        require(grants.len() <= most, "grants", &format!("must list at most {most} grants"))?;
        let grants: Vec<Grant> = grants.into_iter().enumerate().map(parse_grant).collect::<Result<_, _>>()?;
        let sets = BTreeSet::from_iter(grants.iter().map(|grant| &grant.set));
        require(sets.len() == grants.len(), "grants", "each set may be listed only once")?;
        Ok(Self {
            name: name.to_owned(),
            hub,
            namespace: secrets.namespace,
            key: secrets.key,
            grants,
            forget_after,
            selector,
            suffix: secrets.name_suffix,
            labels,
            copy_labels,
        })
    }

    pub fn secret_of(&self, cluster: &str) -> ObjectKey {
        ObjectKey::new(&self.namespace, format!("{cluster}{}", self.suffix))
    }

    /// The cluster that a Secret in the source's namespace stands for, if the source selects that Secret. A
    /// rotation's own target never counts, and nor does the kubeconfig for people that Cluster API's EKS and GKE
    /// providers write beside the cluster's own.
    pub fn cluster_of<'a>(&self, secret: &'a str, labels: &BTreeMap<String, String>) -> Option<&'a str> {
        let cluster = secret.strip_suffix(&self.suffix).filter(|cluster| names::is_name(cluster))?;
        let owner = labels.get("cluster.x-k8s.io/cluster-name");
        let is_for_people = owner.is_some_and(|owner| cluster.strip_suffix("-user") == Some(owner));
        (self.selector.matches(labels) && !labels.contains_key(ROLE_LABEL) && !is_for_people)
            .then_some(cluster)
    }

    /// Why the source has no cluster.
    pub fn no_secrets(&self) -> String {
        let labels =
            if self.selector.selects_all() { String::new() } else { format!(" with {}", self.selector) };
        format!("the namespace {} has no Secret <cluster>{}{labels}", self.namespace, self.suffix)
    }

    pub fn made(&self, cluster: &RemoteCluster) -> bool {
        maker_of(cluster) == Some(&names::label_value(&self.name)) && cluster.spec.hub == self.hub
    }

    /// The labels of a RemoteCluster. Those to be copied are taken from `others`.
    pub(super) fn labels(&self, others: &BTreeMap<String, String>) -> BTreeMap<String, String> {
        let copied = self.copy_labels.iter().filter_map(|key| others.get_key_value(key));
        copied.chain(&self.labels).map(|(key, value)| (key.clone(), value.clone())).collect()
    }
}

/// The name of the source that made a RemoteCluster, as the value of a label.
pub fn maker_of(cluster: &RemoteCluster) -> Option<&str> {
    cluster.labels().get(SOURCE_LABEL).map(String::as_str)
}

fn parse_grant((index, grant): (usize, crate::api::Grant)) -> Result<Grant, String> {
    let field = |name| format!("grants[{index}].{name}");
    let key = |name, text: &str| {
        let key = ObjectKey::parse(text).filter(ObjectKey::is_valid);
        key.ok_or_else(|| invalid(&field(name), message::NAMESPACED_NAME))
    };
    let (set, service_account) = (key("set", &grant.set)?, key("serviceAccount", &grant.service_account)?);
    let rule = format!("the accounts in {HUBS_NAMESPACE} are the hubs' own");
    require(service_account.namespace != HUBS_NAMESPACE, &field("serviceAccount"), &rule)?;
    require(
        grant.cluster_role.iter().all(|it| names::is_role_name(it)),
        &field("clusterRole"),
        "must be the name of a ClusterRole",
    )?;
    Ok(Grant { set, service_account, cluster_role: grant.cluster_role })
}
