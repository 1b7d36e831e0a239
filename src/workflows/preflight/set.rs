//! Whether a set will work. Its rotations differ only in their cluster, so one of them stands for all.

use kube::ResourceExt;

use super::{
    Preflight,
    result::{Check, CheckResult, Section},
    rights,
};
use crate::{
    api::{RemoteCluster, names::SET_KIND},
    cluster::{INSTALL_CRDS, missing_crd},
    hub,
    rotation::{Manifest, SetManifest},
    text::{count, some_of},
    workflows::{Error, Grade, clusters},
};

/// Also returns the rotation to check: the one for `remote`, or else the first.
pub async fn check(
    preflight: &Preflight<'_>,
    manifest: &SetManifest,
) -> Result<(Section, Option<Manifest>), Error> {
    let Preflight { session, operator, remote, credential_namespace, .. } = *preflight;
    let (home, set) = (&session.cluster, &manifest.set);
    let mut checks = vec![match home.has_set_crd().await? {
        true => CheckResult::new(Check::Crd, Grade::Passed, "installed"),
        false => CheckResult::new(Check::Crd, Grade::Failed, missing_crd(SET_KIND)).with_hint(INSTALL_CRDS),
    }];
    checks.push(rights::check_for_set(home, manifest, operator).await?);

    let mut selected: Vec<RemoteCluster> = Vec::new();
    match clusters::list(session.handle()).await {
        Ok(all) => {
            selected.extend(
                preflight.as_declared(all).filter(|cluster| set.selects(cluster, Some(credential_namespace))),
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
                let cause = format!("the rotation for {} would be invalid: {problem}", cluster.name_any());
                checks.push(CheckResult::new(Check::Names, Grade::Failed, cause));
            }
        }
    }
    let is_the_callers = |cluster: &RemoteCluster| {
        remote.is_some_and(|remote| hub::is_same_cluster(cluster.recorded_id(), &remote.id))
    };
    let chosen = rotations.into_iter().min_by_key(|(cluster, _)| !is_the_callers(cluster));
    Ok((Section { subject: format!("{SET_KIND} {}", set.key), checks }, chosen.map(|(_, rotation)| rotation)))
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
