//! Lists, reads and restarts workloads.

use std::collections::BTreeSet;

use serde_json::json;

use super::{Cluster, Collection, client, lists::Listing, watch::Query};
use crate::{
    api::{annotation, names::ObjectKey},
    fault::{Fault, Found},
    workload::{Pod, Restart, Rollout, Workload, WorkloadKind},
};

impl Cluster {
    /// Those that name a Secret and have not ended.
    pub async fn list_workloads(&self, kind: WorkloadKind, namespaces: &BTreeSet<&str>) -> Listing<Workload> {
        let listing = self.list_in(query(kind), namespaces).await;
        listing.flat_map(|workload: Workload| (!workload.references.is_empty()).then_some(workload))
    }

    /// Hands over each Pod that has not ended.
    pub(super) async fn list_pods(&self, namespace: &str, take: impl FnMut(Pod) + Send) -> Result<(), Fault> {
        self.list_each(&Collection::matching(query(WorkloadKind::Pod), Some(namespace)), take).await.map(drop)
    }

    pub(super) async fn read_rollout(&self, kind: WorkloadKind, key: &ObjectKey) -> Found<Rollout> {
        self.get(path(kind, key)).await
    }

    /// Fails if the workload is no longer `version`, and so may have been restarted meanwhile.
    pub(super) async fn restart(
        &self,
        kind: WorkloadKind,
        key: &ObjectKey,
        version: &str,
        restart: &Restart,
    ) -> Result<Rollout, Fault> {
        let template = json!({"metadata": {"annotations": {annotation::RESTARTED_FOR: restart.to_string()}}});
        let patch = json!({"metadata": {"resourceVersion": version}, "spec": {"template": template}});
        self.merge_patch(path(kind, key), &patch).send().await
    }
}

fn query(kind: WorkloadKind) -> Query<'static> {
    let (root, resource) = match kind {
        WorkloadKind::Deployment => ("/apis/apps/v1", "deployments"),
        WorkloadKind::StatefulSet => ("/apis/apps/v1", "statefulsets"),
        WorkloadKind::DaemonSet => ("/apis/apps/v1", "daemonsets"),
        WorkloadKind::CronJob => ("/apis/batch/v1", "cronjobs"),
        WorkloadKind::Job => ("/apis/batch/v1", "jobs"),
        WorkloadKind::Pod => ("/api/v1", "pods"),
    };
    let fields = (kind == WorkloadKind::Pod).then_some("status.phase!=Succeeded,status.phase!=Failed");
    Query { root, resource, labels: None, fields }
}

fn path(kind: WorkloadKind, key: &ObjectKey) -> String {
    let Query { root, resource, .. } = query(kind);
    client::path(root, resource, key)
}
