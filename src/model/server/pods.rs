//! One Deployment that uses the target, with its controller and its kubelet.

use chrono::{SubsecRound, TimeDelta};

use super::{Server, fault};
use crate::{
    fault::Fault,
    model::{TARGET, key},
    rotation::{PodReply, PodStep, checks::pods::PodList},
    time::Time,
    workload::{Obstacle, Pod, Rollout, Start, Use, Via, WorkloadKind, WorkloadName},
};

#[derive(Clone, Hash)]
pub struct Deployment {
    pub rollout: Rollout,
    via: Via,
    /// Each with the token that the target had at its start.
    pub pods: Vec<(Pod, Option<usize>)>,
    pub restarts: u32,
    started: u32,
}

impl Server {
    pub fn deploy(&mut self, via: Via, consents: bool) {
        let rollout = Rollout { consents, secrets: [TARGET.to_owned()].into(), ..Rollout::default() };
        self.deployment = Some(Deployment { rollout, via, pods: Vec::new(), restarts: 0, started: 0 });
        self.start_pod(None);
    }

    /// Starts a Pod from the template of this restart. No Pod starts without its Secret.
    pub fn start_pod(&mut self, restarted_at: Option<Time>) -> bool {
        let (token, now) = (self.carried_by(&key(TARGET)), self.now.trunc_subsecs(0));
        let Some(deployment) = self.deployment.as_mut().filter(|_| token.is_some()) else { return false };
        deployment.started += 1;
        let start = Some(Start { earliest: now, latest: now, has_ended: false });
        let pod = Pod {
            uid: deployment.started.to_string(),
            workload: WorkloadName::new(WorkloadKind::Deployment, "web"),
            created_at: now,
            restarted_at,
            uses: vec![Use { secret: TARGET.to_owned(), key: None, via: deployment.via, start }],
        };
        deployment.pods.push((pod, token));
        true
    }

    /// The oldest Pod is lost, and its ReplicaSet makes another.
    pub fn replace_pod(&mut self) {
        let restarted_at = self.deployment.as_ref().and_then(|it| it.pods[0].0.restarted_at);
        if self.start_pod(restarted_at) {
            self.deployment.iter_mut().for_each(|it| _ = it.pods.remove(0));
        }
    }

    pub fn is_rolling(&self) -> bool {
        self.deployment.as_ref().is_some_and(|Deployment { rollout, pods, .. }| {
            rollout.obstacle.is_none() && pods.iter().any(|(pod, _)| pod.restarted_at != rollout.restarted_at)
        })
    }

    /// Starts the new Pod of a rollout, or ends its old ones. Returns whether it did either.
    pub fn roll_on(&mut self) -> bool {
        let is_rolling = self.is_rolling();
        let Some(Deployment { rollout, pods, .. }) = self.deployment.as_mut().filter(|_| is_rolling) else {
            return false;
        };
        let template = rollout.restarted_at;
        if pods.iter().all(|(pod, _)| pod.restarted_at != template) {
            return self.start_pod(template);
        }
        pods.retain(|(pod, _)| pod.restarted_at == template);
        true
    }

    pub fn obstruct_rollout(&mut self, obstacle: Option<Obstacle>) {
        self.deployment.iter_mut().for_each(|it| it.rollout.obstacle = obstacle);
    }

    /// The tokens that running containers cannot exchange.
    pub fn held_by_pods(&self) -> impl Iterator<Item = usize> {
        let deployment = self.deployment.iter().filter(|it| it.via.is_fixed_at_start());
        deployment.flat_map(|it| &it.pods).filter_map(|(_, token)| *token)
    }

    pub(super) fn run_pod_step(&mut self, step: PodStep) -> Result<PodReply, Fault> {
        match step {
            PodStep::List { .. } if self.quirks.denied.contains(&"list pods") => {
                return Ok(PodReply::Listed(PodList::Forbidden));
            }
            PodStep::List { .. } if self.quirks.has_slow_pod_lists => {
                return Ok(PodReply::Listed(PodList::Pending));
            }
            PodStep::List { .. } => {
                let pods =
                    self.deployment.iter().flat_map(|it| &it.pods).map(|(pod, _)| pod.clone()).collect();
                return Ok(PodReply::Listed(PodList::Found { began_at: self.now, pods }));
            }
            PodStep::Read { .. } => {}
            PodStep::Restart { version, restart, .. } => {
                let deployment = self.deployment.as_mut().ok_or(fault(404))?;
                if deployment.rollout.version != version {
                    return Err(fault(409));
                }
                deployment.restarts += 1;
                (deployment.rollout.version, deployment.rollout.restarted_at) =
                    (deployment.restarts.to_string(), Some(restart.at));
                // Calls take no time here, but no write that follows a restart shares its millisecond.
                self.now += TimeDelta::milliseconds(1);
            }
        }
        Ok(PodReply::Read {
            rollout: self.deployment.as_ref().map(|it| it.rollout.clone()),
            last_delivery_at: None,
        })
    }
}
