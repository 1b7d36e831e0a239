//! Whether a source will work. Its kubeconfigs are read, and none is used.

use futures::{StreamExt, stream};
use kube::ResourceExt;

use super::{
    Preflight,
    result::{Check, CheckResult, Section},
    rights,
};
use crate::{
    api::{RemoteCluster, names::SOURCE_KIND},
    hub::source::{Grant, ValidSource},
    rotation::SetManifest,
    text::{count, some_of},
    workflows::{CONCURRENCY, Error, Grade, clusters, sets, source},
};

impl Preflight<'_> {
    /// `sets` are those in the files.
    pub async fn source(&self, source: &ValidSource, sets: &[SetManifest]) -> Result<Section, Error> {
        let home = &self.session.cluster;
        let mut checks = vec![CheckResult::of_crd(SOURCE_KIND, home.has_source_crd().await?)];
        checks.push(rights::check_for_source(home, source, self.credential_namespace, self.operator).await?);
        checks.push(self.kubeconfigs(source).await);
        for grant in &source.grants {
            let check = match sets.iter().find(|it| it.set.key == grant.set) {
                Some(set) => compare(grant, set),
                None => match sets::read(home, &grant.set).await {
                    Ok(set) => compare(grant, &set),
                    Err(error) => {
                        CheckResult { grade: Grade::Warning, ..CheckResult::failed(Check::Grant, error) }
                    }
                },
            };
            checks.push(check);
        }
        Ok(Section { subject: format!("{SOURCE_KIND} {}", source.name), checks })
    }

    async fn kubeconfigs(&self, source: &ValidSource) -> CheckResult {
        let hub = self.session.handle();
        let names = match source::secrets_of(hub, source).await {
            Ok(names) if !names.is_empty() => names,
            Ok(_) => return CheckResult::new(Check::Kubeconfigs, Grade::Warning, source.no_secrets()),
            Err(error) => return CheckResult::failed(Check::Kubeconfigs, error),
        };
        let stored: Vec<RemoteCluster> = clusters::list(hub).await.unwrap_or_default();
        let taken = stored
            .iter()
            .filter(|it| !source.made(it))
            .map(ResourceExt::name_any)
            .filter(|it| names.contains(it));
        let mut details: Vec<String> = taken
            .map(|name| format!("RemoteCluster {name} exists, and this source did not make it"))
            .collect();
        let flaws =
            stream::iter(&names).map(|name| source::flaw_of(hub.cluster, source, name)).buffered(CONCURRENCY);
        details.extend(flaws.collect::<Vec<_>>().await.into_iter().flatten());
        let selected = format!("it selects {}", count(names.len(), "cluster"));
        match details.len() {
            0 => CheckResult::new(
                Check::Kubeconfigs,
                Grade::Passed,
                format!("{selected}: {}", some_of(&names)),
            ),
            _ => CheckResult {
                details,
                ..CheckResult::new(
                    Check::Kubeconfigs,
                    Grade::Failed,
                    format!("{selected}, and not all can join"),
                )
            },
        }
    }
}

fn compare(Grant { set: key, service_account: granted, .. }: &Grant, set: &SetManifest) -> CheckResult {
    let asked = &set.sample.spec.service_account;
    if asked == granted {
        return CheckResult::new(
            Check::Grant,
            Grade::Passed,
            format!("the set {key} gets ServiceAccount {granted}"),
        );
    }
    let cause = format!("the set {key} asks for ServiceAccount {asked}, and its grant names {granted}");
    CheckResult::new(Check::Grant, Grade::Failed, cause).with_hint("make the two agree")
}
