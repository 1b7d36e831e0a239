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

/// The sets' ServiceAccounts on a remote. Each also consents to the `rotations` that share it, and to what it
/// consents to in the files, since the annotation is applied whole.
pub fn consenting_accounts(sets: &[SetManifest], rotations: &[Manifest]) -> Vec<Value> {
    let samples = || sets.iter().map(|set| &set.sample);
    let declared =
        |sample: &Manifest| sample.account.as_ref().map(|it| it.consent.clone()).unwrap_or_default();
    let mut lists: BTreeMap<&ObjectKey, String> =
        samples().map(|sample| (&sample.spec.service_account, declared(sample))).collect();
    for manifest in samples().chain(rotations).filter(|manifest| manifest.hub.is_some()) {
        if let Some(list) = lists.get_mut(&manifest.spec.service_account)
            && let Some(longer) = consent::with(list, &manifest.names().consent())
        {
            *list = longer;
        }
    }
    lists.into_iter().map(|(key, list)| json!(consent::account(key, list))).collect()
}
