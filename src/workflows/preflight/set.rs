//! Whether a set will work. Its rotations differ only in their cluster, so one of them stands for all.

use kube::ResourceExt;

use super::{
    Preflight,
    result::{Check, CheckResult, Section},
    rights,
};
use crate::{
    api::{RemoteCluster, names::SET_KIND},
    hub,
    rotation::{Manifest, SetManifest},
    text::{count, some_of},
    workflows::{Error, Grade, clusters},
};

impl Preflight<'_> {
    /// Also returns one of the set's rotations, to be checked like any other: the one for `remote`, or else the first.
    pub async fn set(&self, manifest: &SetManifest) -> Result<(Section, Option<Manifest>), Error> {
        let Self { session, operator, remote, credential_namespace, .. } = *self;
        let (home, set) = (&session.cluster, &manifest.set);
        let mut checks = vec![CheckResult::of_crd(SET_KIND, home.has_set_crd().await?)];
        checks.push(rights::check_for_set(home, manifest, operator).await?);

        let mut selected: Vec<RemoteCluster> = Vec::new();
        match clusters::list(session.handle()).await {
            Ok(all) => {
                selected.extend(
                    self.as_declared(all).filter(|cluster| set.selects(cluster, Some(credential_namespace))),
                );
                checks.push(selection(&selected, &set.key.namespace));
            }
            Err(error) => checks.push(CheckResult::failed(Check::Cluster, error)),
        }
        let mut rotations = Vec::new();
        for cluster in &selected {
            match manifest.rotation_for(cluster) {
                Ok(rotation) => rotations.push((cluster, rotation)),
                Err(problem) => {
                    let cause =
                        format!("the rotation for {} would be invalid: {problem}", cluster.name_any());
                    checks.push(CheckResult::new(Check::Names, Grade::Failed, cause));
                }
            }
        }
        let is_the_callers = |cluster: &RemoteCluster| {
            remote.is_some_and(|remote| hub::is_same_cluster(cluster.recorded_id(), &remote.id))
        };
        let chosen = rotations.into_iter().min_by_key(|(cluster, _)| !is_the_callers(cluster));
        Ok((
            Section { subject: format!("{SET_KIND} {}", set.key), checks },
            chosen.map(|(_, rotation)| rotation),
        ))
    }
}

fn selection(selected: &[RemoteCluster], namespace: &str) -> CheckResult {
    if selected.is_empty() {
        return CheckResult::new(Check::Cluster, Grade::Warning, hub::set::no_clusters(namespace));
    }
    let names = some_of(selected.iter().map(ResourceExt::name_any));
    CheckResult::new(
        Check::Cluster,
        Grade::Passed,
        format!("it selects {}: {names}", count(selected.len(), "cluster")),
    )
}
