//! Whether a remote rotation may use its cluster, and whether the caller can look at that cluster.

use std::collections::BTreeMap;

use kube::ResourceExt;

use super::{
    Preflight,
    result::{Check, CheckResult, Section},
};
use crate::{
    api::{
        Condition, ConditionStatus, RemoteCluster,
        names::{OPERATOR_NAMESPACE, ObjectKey},
    },
    cluster::{Cluster, HubCredential, RemoteServer},
    hub,
    rbac::Principal,
    rotation::{Manifest, Reason, spec::remote::Link},
    workflows::{Error, Grade, clusters, remote, session::Session},
};

impl Preflight<'_> {
    /// Checks a RemoteCluster of the files.
    pub async fn remote_cluster(
        &self,
        name: &str,
        declared: Result<&RemoteCluster, &String>,
    ) -> Result<Section, Error> {
        let valid = declared.map_err(Clone::clone).and_then(|it| RemoteServer::new(&it.spec).map(|_| it));
        let checks = match valid {
            Err(cause) => vec![CheckResult::new(Check::Cluster, Grade::Failed, cause)],
            Ok(declared) => match self.read_cluster(name).await {
                Ok(cluster) => vec![check_reach(name, &cluster), self.check_credential(declared).await?],
                Err(error) => vec![CheckResult::failed(Check::Cluster, error)],
            },
        };
        Ok(Section { subject: format!("RemoteCluster {name}"), checks })
    }

    /// The stored RemoteClusters, once the files are applied.
    pub(super) fn as_declared(&self, stored: Vec<RemoteCluster>) -> impl Iterator<Item = RemoteCluster> {
        let mut all = BTreeMap::from_iter(stored.into_iter().map(|cluster| (cluster.name_any(), cluster)));
        for declared in self.declared_clusters.values().flatten() {
            let cluster = all.entry(declared.name_any()).or_insert_with(|| declared.clone());
            cluster.spec = declared.spec.clone();
            cluster.labels_mut().extend(declared.labels().clone());
        }
        all.into_values()
    }

    async fn read_cluster(&self, name: &str) -> Result<RemoteCluster, Error> {
        let Some(Ok(declared)) = self.declared_clusters.get(name) else {
            return remote::read_cluster(&self.session.cluster, name).await;
        };
        let stored = clusters::find(self.session.handle(), name).await?;
        Ok(RemoteCluster { spec: declared.spec.clone(), ..stored.unwrap_or_else(|| declared.clone()) })
    }

    async fn check_credential(&self, cluster: &RemoteCluster) -> Result<CheckResult, Error> {
        let key = ObjectKey::new(self.credential_namespace, &cluster.spec.credential_secret_name);
        let flaw = match self.session.cluster.read_secret(&key).await {
            Ok(secret) => secret.as_ref().ok_or("does not exist").and_then(HubCredential::read).err(),
            Err(fault) => return CheckResult::not_made(Check::Credential, fault),
        };
        Ok(match flaw {
            None => CheckResult::new(Check::Credential, Grade::Passed, format!("Secret {key} holds one")),
            Some(flaw) => {
                CheckResult::new(Check::Credential, Grade::Warning, format!("Secret {key} {flaw}")).with_hint(
                    format!("`tokenrotor cluster add {}` hands out the first token", cluster.name_any()),
                )
            }
        })
    }
}

/// Gives the manifest its hub. Returns the caller's remote too, if that is the rotation's.
pub async fn check<'a>(
    preflight: &Preflight<'a>,
    name: &str,
    manifest: &mut Manifest,
) -> (Vec<CheckResult>, Option<&'a Cluster>) {
    let Preflight { session, operator, remote, .. } = *preflight;
    let cluster = match preflight.read_cluster(name).await {
        Ok(cluster) => cluster,
        Err(error) => return (vec![CheckResult::failed(Check::Cluster, error)], None),
    };
    manifest.hub = Some(cluster.spec.hub.clone());
    let mut checks =
        vec![check_reach(name, &cluster), check_namespace(session, name, &cluster, manifest, operator).await];

    let unchecked = format!("the consent, the rights and a test token on {name} are not checked");
    checks.push(match remote.map(|remote| (remote, remote.must_be(name, cluster.recorded_id()))) {
        Some((remote, Ok(()))) => return (checks, Some(&remote.cluster)),
        Some(_) if cluster.uid().is_none() => CheckResult::new(Check::Remote, Grade::Warning, unchecked)
            .with_hint("apply the RemoteCluster first, so that the operator records which cluster it is"),
        Some((_, Err(error))) => CheckResult::failed(Check::Remote, error.context(unchecked)),
        None => CheckResult::new(Check::Remote, Grade::Warning, unchecked).with_hint("pass --remote-context"),
    });
    (checks, None)
}

fn check_reach(name: &str, cluster: &RemoteCluster) -> CheckResult {
    let (grade, message) = match cluster.status.as_ref().and_then(|status| status.condition(Condition::READY))
    {
        Some(ready) if ready.status == ConditionStatus::True => {
            (Grade::Passed, format!("the operator reaches {name}"))
        }
        Some(ready) => (Grade::Failed, format!("the operator cannot use {name}: {}", ready.message)),
        None if cluster.uid().is_none() => {
            (Grade::Warning, format!("RemoteCluster {name} is not applied yet"))
        }
        None => (Grade::Warning, format!("the operator has not seen {name} yet: is it running?")),
    };
    CheckResult::new(Check::Cluster, grade, message)
}

async fn check_namespace(
    session: &Session,
    name: &str,
    cluster: &RemoteCluster,
    manifest: &Manifest,
    operator: &Principal,
) -> CheckResult {
    let namespace = &manifest.key.namespace;
    let mut problem = None;
    if !hub::may_use(&cluster.spec.namespaces, None, namespace) {
        let signs = CredentialSigns::gather(session, name, cluster, manifest).await;
        let id = cluster.recorded_id().map(str::to_owned);
        let reach = id.ok_or_else(|| Reason::Unreachable.because("the operator has yet to reach it"));
        problem = Link::new(cluster, signs.namespace(namespace, operator), reach, 0).refusal(name, namespace);
    }
    CheckResult::of(
        Check::Namespace,
        problem,
        format!("RemoteCluster {name} allows rotations in {namespace}"),
    )
}

/// What shows where the operator keeps its credentials, since a command cannot read the operator's flags.
struct CredentialSigns {
    /// The namespace of the rotation that renews the hub's credential for this cluster.
    renewed_in: Option<String>,
    /// The operator serves the rotation, and its namespace may hold the credential's Secret.
    is_served_beside_it: bool,
}

impl CredentialSigns {
    async fn gather(session: &Session, name: &str, cluster: &RemoteCluster, manifest: &Manifest) -> Self {
        let listed = match session.list(None, None).await {
            Ok(listed) => listed,
            Err(_) => session.list(Some(&manifest.key.namespace), None).await.unwrap_or_default(),
        };
        let renewing = listed.iter().map(|listed| &listed.rotation).find(|rotation| {
            rotation.status.feeds_hub
                && rotation.spec.as_ref().is_ok_and(|spec| spec.cluster.as_deref() == Some(name))
        });
        let is_ready = manifest
            .status
            .condition(Condition::READY)
            .is_some_and(|ready| ready.status == ConditionStatus::True);
        let secret = ObjectKey::new(&manifest.key.namespace, &cluster.spec.credential_secret_name);
        Self {
            renewed_in: renewing.map(|rotation| rotation.key().namespace.clone()),
            is_served_beside_it: is_ready && !matches!(session.cluster.read_secret(&secret).await, Ok(None)),
        }
    }

    /// Without a sign, the operator is taken to keep its credentials in its own namespace.
    fn namespace<'a>(&'a self, of_rotation: &'a str, operator: &'a Principal) -> &'a str {
        match (&self.renewed_in, operator) {
            (Some(namespace), _) => namespace,
            _ if self.is_served_beside_it => of_rotation,
            (None, Principal::ServiceAccount(key)) => &key.namespace,
            (None, Principal::User(_)) => OPERATOR_NAMESPACE,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_credential_is_where_the_cluster_shows_it_and_else_beside_the_operator() {
        for (renewed_in, is_served_beside_it, operator, expected) in [
            (Some("vault"), true, "ops/tokenrotor", "vault"),
            (None, true, "ops/tokenrotor", "ci"),
            (None, false, "ops/tokenrotor", "ops"),
            (None, false, "someone", OPERATOR_NAMESPACE),
        ] {
            let signs = CredentialSigns { renewed_in: renewed_in.map(str::to_owned), is_served_beside_it };
            assert_eq!(signs.namespace("ci", &Principal::parse(operator).unwrap()), expected);
        }
    }
}
