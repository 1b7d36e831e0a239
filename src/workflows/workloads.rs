//! The workloads that use a Secret, as the caller's own rights show them, and which of them need a restart.

use std::collections::{BTreeMap, BTreeSet};

use futures::future::join_all;

use crate::{
    api::{Target, TargetState, names::ObjectKey},
    cluster::Cluster,
    delivery::formats::{main_key, takes_any_key},
    fault::Fault,
    rotation::{Rotation, Warning, WarningReason},
    text::some_of,
    workload::{Reference, Workload, WorkloadKind, WorkloadName, how_to_consent},
};

/// Those that use one Secret.
#[derive(Default)]
pub struct Workloads {
    /// Each has only its references to that Secret. What one of them controls is left out.
    pub found: Vec<(WorkloadKind, Workload)>,
    pub unlisted: Vec<(WorkloadKind, Fault)>,
}

/// What a new token in one target means for its workloads.
pub struct Restarts {
    /// Those that consent.
    pub automatic: Vec<WorkloadName>,
    /// About those that keep their token until someone restarts them.
    pub warning: Option<Warning>,
    /// Why there may be more.
    pub fault: Option<Fault>,
}

/// For each of `secrets`, in their order.
pub async fn using(cluster: &Cluster, secrets: &[&ObjectKey]) -> Vec<Workloads> {
    let namespaces: BTreeSet<&str> = secrets.iter().map(|secret| secret.namespace.as_str()).collect();
    let listings = join_all(WorkloadKind::ALL.map(|kind| cluster.list_workloads(kind, &namespaces))).await;
    let by_kind = || WorkloadKind::ALL.into_iter().zip(&listings);
    let mut by_secret: BTreeMap<ObjectKey, Vec<(WorkloadKind, &Workload)>> = BTreeMap::new();
    for (kind, listing) in by_kind() {
        for workload in &listing.items {
            let named: BTreeSet<_> = workload.references.iter().map(|reference| &reference.secret).collect();
            for name in named {
                by_secret.entry(workload.key.sibling(name)).or_default().push((kind, workload));
            }
        }
    }
    let workloads = |secret: &&ObjectKey| Workloads {
        found: outermost(by_secret.get(secret).map_or(&[], Vec::as_slice), &secret.name),
        unlisted: by_kind()
            .filter_map(|(kind, it)| Some((kind, it.unlisted.get(&secret.namespace)?.clone())))
            .collect(),
    };
    secrets.iter().map(workloads).collect()
}

/// A Pod stays in the list if its controller has moved on to another Secret, since the Pod has not.
fn outermost(workloads: &[(WorkloadKind, &Workload)], secret: &str) -> Vec<(WorkloadKind, Workload)> {
    let names: BTreeSet<_> =
        workloads.iter().map(|(kind, it)| WorkloadName::new(*kind, &it.key.name)).collect();
    let is_outermost =
        |workload: &Workload| workload.controller.as_ref().is_none_or(|it| !names.contains(it));
    let narrowed = |workload: &Workload| {
        let is_to_it = |reference: &&Reference| reference.secret == secret;
        Workload {
            references: workload.references.iter().filter(is_to_it).cloned().collect(),
            ..workload.clone()
        }
    };
    workloads.iter().filter(|(_, it)| is_outermost(it)).map(|(kind, it)| (*kind, narrowed(it))).collect()
}

/// For each of `targets`, in their order.
pub async fn restarts(cluster: &Cluster, targets: &[&(ObjectKey, Target)]) -> Vec<Restarts> {
    let found = using(cluster, &Vec::from_iter(targets.iter().map(|(key, _)| key))).await;
    targets.iter().zip(found).map(|((key, target), workloads)| Restarts::of(key, target, workloads)).collect()
}

/// Names the workloads of these rotations that only a restart gives a new token.
pub async fn warnings<'a>(
    cluster: &Cluster,
    rotations: impl IntoIterator<Item = &'a Rotation>,
) -> Vec<Warning> {
    let specs = rotations.into_iter().filter(|it| !it.status.feeds_hub).flat_map(|rotation| &rotation.spec);
    let targets = Vec::from_iter(specs.flat_map(|spec| &spec.targets));
    restarts(cluster, &targets).await.into_iter().filter_map(|restarts| restarts.warning).collect()
}

/// What a `finalize` does to the Pods of these rotations, as they were before it.
pub async fn cut_off_by_finalize(cluster: &Cluster, rotations: &[Rotation]) -> Vec<String> {
    let with_previous = || rotations.iter().filter(|rotation| rotation.status.previous.is_some());
    let targets = with_previous().flat_map(|rotation| &rotation.status.targets);
    let awaiting = targets.filter(|target| target.state == TargetState::AwaitingPods).map(|target| {
        let (namespace, name, pods) =
            (&target.namespace, &target.name, target.message.as_deref().unwrap_or_default());
        format!("finalize does not wait for the Pods of Secret {namespace}/{name}: {pods}")
    });
    awaiting.chain(warnings(cluster, with_previous()).await.iter().map(Warning::to_string)).collect()
}

impl Restarts {
    fn of(key: &ObjectKey, target: &Target, Workloads { found, unlisted }: Workloads) -> Self {
        let (mut automatic, mut manual, mut ways) = (Vec::new(), BTreeSet::new(), BTreeSet::new());
        let keeps_the_token = |it: &&Reference| {
            it.keeps(main_key(target)) || (takes_any_key(target) && it.via.is_fixed_at_start())
        };
        // Each run of a CronJob starts with the token of its time.
        for (kind, workload) in found.into_iter().filter(|(kind, _)| *kind != WorkloadKind::CronJob) {
            let name = WorkloadName::new(kind, &workload.key.name);
            if workload.consents && name.restartable_kind().is_some() {
                automatic.push(name);
                continue;
            }
            for reference in workload.references.iter().filter(keeps_the_token) {
                ways.insert(reference.via);
                manual.insert(workload.controller.clone().unwrap_or_else(|| name.clone()));
            }
        }
        let warning = (!manual.is_empty()).then(|| {
            let fate = match target.await_pods {
                Some(false) => "so they lose it when its grace period ends",
                _ => "and the operator keeps that token alive for them as long as it can",
            };
            let cause = format!(
                "the Pods of {} take Secret {key} by {}: they keep their token until they are restarted, {fate}",
                some_of(&manual),
                some_of(ways),
            );
            let hint = how_to_consent(&key.namespace, &manual).map_or_else(
                || "mount the Secret as a whole, or restart them after each rotation".to_owned(),
                |command| format!("have the operator restart them at each rotation: {command}"),
            );
            Warning::new(WarningReason::PodsNeedRestart, cause).with_hint(hint)
        });
        Self { automatic, warning, fault: unlisted.into_iter().next().map(|(_, fault)| fault) }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    #[test]
    fn only_a_workload_that_keeps_the_token_and_does_not_consent_is_warned_of() {
        let by_env =
            |key| json!({"name": "c", "env": [{"valueFrom": {"secretKeyRef": {"name": "t", "key": key}}}]});
        let mounted = json!({"name": "c", "volumeMounts": [{"name": "v"}]});
        let workload = |kind, name: &str, consent: Value, container: &Value| {
            let metadata = json!({"name": name, "annotations": {"tokenrotor.dev/restart": consent}});
            let volumes = json!([{"name": "v", "secret": {"secretName": "t"}}]);
            (
                kind,
                Workload::from(
                    json!({"metadata": metadata, "spec": {"containers": [container], "volumes": volumes}}),
                ),
            )
        };
        let found = vec![
            workload(WorkloadKind::Deployment, "web", json!(null), &by_env("token")),
            workload(WorkloadKind::Deployment, "ca-only", json!(null), &by_env("ca.crt")),
            workload(WorkloadKind::Deployment, "mounts", json!(null), &mounted),
            workload(WorkloadKind::DaemonSet, "agent", json!("true"), &mounted),
            workload(WorkloadKind::StatefulSet, "db", json!("yes"), &by_env("token")),
            workload(WorkloadKind::CronJob, "nightly", json!(null), &by_env("token")),
            workload(WorkloadKind::Pod, "once", json!("true"), &by_env("token")),
        ];
        let restarts = Restarts::of(
            &ObjectKey::new("ci", "t"),
            &Target::new("t"),
            Workloads { found, unlisted: Vec::new() },
        );
        assert_eq!(some_of(restarts.automatic), "DaemonSet agent");
        insta::assert_snapshot!(restarts.warning.unwrap());
    }

    #[test]
    fn a_kubeconfig_may_be_under_any_key_unless_the_target_names_one() {
        let env = json!([{"valueFrom": {"secretKeyRef": {"name": "t", "key": "value.yaml"}}}]);
        let web = json!({"metadata": {"name": "web"}, "spec": {"containers": [{"name": "c", "env": env}]}});
        for (key, is_warned) in [(None, true), (Some("value.yaml"), true), (Some("value"), false)] {
            let target =
                Target { format: crate::api::Format::Flux, key: key.map(str::to_owned), ..Target::new("t") };
            let found = vec![(WorkloadKind::Deployment, Workload::from(web.clone()))];
            let workloads = Workloads { found, unlisted: Vec::new() };
            let restarts = Restarts::of(&ObjectKey::new("ci", "t"), &target, workloads);
            assert_eq!(restarts.warning.is_some(), is_warned, "{key:?}");
        }
    }
}
