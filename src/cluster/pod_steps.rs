//! Carries out the steps about Pods and their workloads, which are all in the operator's own cluster.

use chrono::TimeDelta;

use super::{home::Home, pod_lists::Request};
use crate::{
    api::names::ObjectKey,
    fault::Fault,
    rotation::{PodReply, PodStep, checks::pods::PodList},
    workload::{Restart, Rollout},
};

impl Home {
    /// A remote rotation goes by the remote's clock, which is ahead of the home cluster's by `lead`.
    pub(super) async fn run_pod_step(&self, step: PodStep, lead: TimeDelta) -> Result<PodReply, Fault> {
        let Self { cluster, pod_lists, .. } = self;
        let shifted =
            |rollout: Rollout| Rollout { restarted_at: rollout.restarted_at.map(|at| at + lead), ..rollout };
        Ok(match step {
            PodStep::List { namespace, mut secrets, not_before, is_urgent } => {
                secrets.values_mut().for_each(|delivered_at| *delivered_at -= lead);
                let request = Request { secrets, not_before: not_before - lead, is_urgent };
                PodReply::Listed(match pod_lists.get(cluster, &namespace, request).await? {
                    PodList::Found { began_at, pods } => PodList::Found {
                        began_at: began_at + lead,
                        pods: pods.into_iter().map(|pod| pod.shifted(lead)).collect(),
                    },
                    other => other,
                })
            }
            PodStep::Read { namespace, workload } => {
                let rollout = match workload.restartable_kind() {
                    Some(kind) => {
                        cluster.read_rollout(kind, &ObjectKey::new(&namespace, &workload.name)).await?
                    }
                    None => None,
                };
                let last_delivery_at =
                    rollout.as_ref().and_then(|it| pod_lists.last_delivery(&namespace, &it.secrets));
                PodReply::Read {
                    rollout: rollout.map(shifted),
                    last_delivery_at: last_delivery_at.map(|at| at + lead),
                }
            }
            PodStep::Restart { namespace, workload, version, restart } => {
                let kind =
                    workload.restartable_kind().ok_or_else(|| Fault::unanswered("it cannot be restarted"))?;
                let (key, restart) =
                    (ObjectKey::new(namespace, &workload.name), Restart { at: restart.at - lead, ..restart });
                let rollout = cluster.restart(kind, &key, &version, &restart).await?;
                PodReply::Read { rollout: Some(shifted(rollout)), last_delivery_at: None }
            }
        })
    }
}
