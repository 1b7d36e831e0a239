//! A set as a command reads it, and the grants for all of its rotations, present and future.

use std::collections::BTreeMap;

use kube::ResourceExt;
use serde_json::{Value, json};

use super::{grants, manifest::Manifest, problem::Problem, spec::ValidSpec};
use crate::{
    api::{RemoteCluster, names::ObjectKey},
    consent,
    hub::set::ValidSet,
    rbac::{
        Principal,
        rights::{self, Need},
        roles::{self, SET_PODS_PREFIX, SET_PREFIX, role_name},
    },
};

/// A set that may not be applied yet.
pub struct SetManifest {
    pub set: ValidSet,
    /// Its rotation for no cluster in particular, under the set's own name. On a remote, all are alike.
    pub sample: Manifest,
}

impl SetManifest {
    pub fn new(set: ValidSet) -> Result<Self, String> {
        let sample = manifest(&set, set.key.clone(), "cluster", &BTreeMap::new())
            .map_err(|problem| problem.to_string().replacen("spec", "spec.template", 1))?;
        Ok(Self { set, sample })
    }

    pub fn rotation_for(&self, cluster: &RemoteCluster) -> Result<Manifest, Problem> {
        let name = cluster.name_any();
        let rotation = manifest(&self.set, self.set.key.rotation_for(&name), &name, cluster.labels())?;
        Ok(Manifest { account: self.sample.account.clone(), ..rotation })
    }

    pub fn needs_at_home(&self) -> Vec<Need> {
        rights::for_set(&self.set.key, &self.sample.spec)
    }

    pub fn grants_at_home(&self, operator: &Principal) -> Vec<Value> {
        let name = |prefix| role_name(prefix, &self.set.key);
        let for_pods = grants::pod_namespaces(&self.sample).into_iter().flat_map(|namespace| {
            roles::grant(&name(SET_PODS_PREFIX), Some(namespace), &rights::for_pods(namespace), operator)
        });
        roles::grants(&name(SET_PREFIX), self.needs_at_home(), operator).into_iter().chain(for_pods).collect()
    }
}

fn manifest(
    set: &ValidSet,
    key: ObjectKey,
    cluster: &str,
    labels: &BTreeMap<String, String>,
) -> Result<Manifest, Problem> {
    let spec = ValidSpec::new(&key, set.render(&set.template, cluster, labels))?;
    Ok(Manifest { key, uid: None, spec, account: None, hub: None, status: Default::default() })
}

/// The ServiceAccounts on a remote of a source's `granted` consents and of the sets. Each also consents to the
/// `rotations` that share it, and to what it consents to in the files, since the annotation is applied whole.
pub fn consenting_accounts(
    granted: &[(ObjectKey, String)],
    sets: &[SetManifest],
    rotations: &[Manifest],
) -> Vec<Value> {
    let manifests = || sets.iter().map(|set| &set.sample).chain(rotations);
    let accounts =
        granted.iter().map(|(key, _)| key).chain(sets.iter().map(|set| &set.sample.spec.service_account));
    let declared = |key: &ObjectKey| {
        manifests().filter(|it| it.spec.service_account == *key).find_map(|it| it.account.as_ref())
    };
    let mut lists: BTreeMap<&ObjectKey, String> =
        accounts.map(|key| (key, declared(key).map(|it| it.consent.clone()).unwrap_or_default())).collect();
    let of_manifests = manifests().filter(|it| it.hub.is_some());
    let of_manifests = of_manifests.map(|it| (it.spec.service_account.clone(), it.names().consent()));
    for (account, entry) in granted.iter().cloned().chain(of_manifests) {
        if let Some(list) = lists.get_mut(&account)
            && let Some(longer) = consent::with(list, &entry)
        {
            *list = longer;
        }
    }
    lists.into_iter().map(|(key, list)| json!(consent::account(key, list))).collect()
}
