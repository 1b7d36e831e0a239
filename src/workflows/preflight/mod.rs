//! Whether a rotation will work: the checks that the operator makes, a test mint, and what a thief could do.

mod containment;
mod mint;
mod objects;
mod pods;
mod remote;
mod result;
mod rights;
mod set;
mod source;
mod windows;

use std::collections::BTreeMap;

use serde_json::Value;

pub use self::result::{Check, CheckResult, Section};
use super::{error::Error, grade::Grade, remote::CallersRemote, session::Session};
use crate::{api::RemoteCluster, cluster::Cluster, rbac::Principal, rotation::Manifest};

const OLDEST_MINOR_VERSION: u32 = 30;

/// Who the operator is, and how the caller reaches a remote rotation's cluster.
pub struct Preflight<'a> {
    pub session: &'a Session,
    pub operator: &'a Principal,
    /// Absent if it is the account that `cluster add` made.
    pub remote_operator: Option<&'a Principal>,
    pub remote: Option<&'a CallersRemote>,
    pub credential_namespace: &'a str,
    /// The RemoteClusters in the files. Each is judged as it will be once it is applied.
    pub declared_clusters: &'a BTreeMap<String, Result<RemoteCluster, String>>,
}

impl Preflight<'_> {
    /// Do not cancel this: the test mint would leave its marker.
    pub async fn rotation(&self, mut manifest: Manifest) -> Result<Section, Error> {
        let (home, operator) = (&self.session.cluster, self.operator);
        manifest.spec.feeds_hub = manifest.feeds_hub();
        let checks = match manifest.spec.cluster.clone() {
            None => check_all(home, &manifest, operator, Some((home, operator))).await?,
            Some(name) => {
                let (mut checks, issuer) = remote::check(self, &name, &mut manifest).await;
                let on_remote = self.remote_operator.cloned().or_else(|| manifest.hub_account());
                checks.extend(check_all(home, &manifest, operator, issuer.zip(on_remote.as_ref())).await?);
                checks
            }
        };
        Ok(Section { subject: manifest.key.to_string(), checks })
    }
}

pub async fn cluster(cluster: &Cluster) -> Result<Section, Error> {
    let info: Value = cluster.get("/version").await?.unwrap_or_default();
    let version = info["gitVersion"].as_str().unwrap_or("of an unknown version");
    let minor = info["minor"].as_str().and_then(|minor| minor.trim_end_matches('+').parse::<u32>().ok());
    let version = match minor {
        Some(OLDEST_MINOR_VERSION..) => {
            CheckResult::new(Check::Version, Grade::Passed, format!("Kubernetes {version}"))
        }
        _ => CheckResult::new(Check::Version, Grade::Failed, format!("Kubernetes {version} is too old"))
            .with_hint(format!("upgrade to 1.{OLDEST_MINOR_VERSION} or newer")),
    };
    let crd = CheckResult::of_crd("TokenRotation", cluster.has_crd().await?);
    Ok(Section { subject: cluster.url(), checks: vec![version, crd] })
}

/// `issuer` is the cluster of the ServiceAccount, and the operator's identity there.
async fn check_all(
    home: &Cluster,
    manifest: &Manifest,
    operator: &Principal,
    issuer: Option<(&Cluster, &Principal)>,
) -> Result<Vec<CheckResult>, Error> {
    let (spec, account) = (&manifest.spec, &manifest.spec.service_account);
    let mut checks = vec![rights::check_at_home(home, manifest, operator).await?];
    checks.extend(objects::names(home, issuer.map(|(issuer, _)| issuer), manifest).await);
    for (target, wanted) in &spec.targets {
        checks.push(objects::target(home, manifest, target, wanted).await?);
    }
    checks.extend(pods::check(home, manifest).await?);
    let Some((cluster, operator)) = issuer else {
        checks.extend(windows::check(manifest, None, home.now()));
        return Ok(checks);
    };

    let stored = cluster.read_account(account).await;
    let is_yet_to_be_applied = stored == Ok(None);
    checks.insert(0, objects::consent(manifest, stored)?);
    checks.extend(match spec.cluster {
        Some(_) => Some(rights::check_on_remote(cluster, manifest, operator).await?),
        None => objects::address(cluster, manifest).await?,
    });
    let minted = if is_yet_to_be_applied {
        let message = format!("not checked, since ServiceAccount {account} does not exist yet");
        CheckResult::new(Check::Token, Grade::Warning, message).into()
    } else {
        mint::run(cluster, manifest, operator).await?
    };
    checks.extend(mint::lifetime(spec, minted.granted, cluster.now()));
    checks.extend(windows::check(manifest, minted.granted, cluster.now()));
    checks.push(minted.result);
    checks.push(containment::check(cluster, manifest, operator).await?);
    checks.push(objects::legacy_tokens(cluster, account).await?);
    Ok(checks)
}
