//! Whether a remote rotation may use its cluster, and whether the caller can look at that cluster.

use super::CheckResult;
use crate::{
    api::{Condition, ConditionStatus, RemoteCluster, names::OPERATOR_NAMESPACE},
    cli::output::Grade,
    cluster::Cluster,
    rotation::{Manifest, spec::remote::Link},
    workflows::remote::{self, CallersRemote},
};

/// Gives the manifest its hub. Returns the caller's remote too, if that is the rotation's.
pub async fn check<'a>(
    home: &Cluster,
    name: &str,
    manifest: &mut Manifest,
    remote: Option<&'a CallersRemote>,
) -> (Vec<CheckResult>, Option<&'a Cluster>) {
    let cluster = match remote::read_cluster(home, name).await {
        Ok(cluster) => cluster,
        Err(error) => return (vec![CheckResult::new("cluster", Grade::Failed, error.to_string())], None),
    };
    manifest.hub = Some(cluster.spec.hub.clone());
    let mut checks = vec![check_reach(name, &cluster), check_namespace(&cluster, &manifest.key.namespace)];

    let (grade, cause) = match remote.map(|remote| (remote, remote.must_be(name, cluster.recorded_id()))) {
        Some((remote, Ok(()))) => return (checks, Some(&remote.cluster)),
        Some((_, Err(error))) => (Grade::Failed, error.to_string()),
        None => (Grade::Warning, "pass --remote-context".to_owned()),
    };
    let message = format!("the consent, the rights and a trial token on {name} are not checked: {cause}");
    checks.push(CheckResult::new("remote", grade, message));
    (checks, None)
}

fn check_reach(name: &str, cluster: &RemoteCluster) -> CheckResult {
    let (grade, message) = match cluster.status.as_ref().and_then(|status| status.condition(Condition::READY))
    {
        Some(ready) if ready.status == ConditionStatus::True => {
            (Grade::Passed, format!("the operator reaches {name}"))
        }
        Some(ready) => (Grade::Failed, format!("the operator cannot use {name}: {}", ready.message)),
        None => (Grade::Warning, format!("the operator has not seen {name} yet: is it running?")),
    };
    CheckResult::new("cluster", grade, message)
}

fn check_namespace(cluster: &RemoteCluster, namespace: &str) -> CheckResult {
    let name = cluster.metadata.name.as_deref().unwrap_or_default();
    let problem = Link::new(cluster, OPERATOR_NAMESPACE, Ok(String::new()), 0).refusal(name, namespace);
    CheckResult::of("namespace", problem, format!("RemoteCluster {name} allows rotations in {namespace}"))
}
