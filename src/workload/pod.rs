//! A Pod, with the time at which each of its containers took a Secret.

use std::collections::BTreeMap;

use chrono::TimeDelta;
use serde::Deserialize;
use serde_json::Value;

use super::{
    name::{WorkloadKind, WorkloadName},
    references::{Via, references},
    rollout::Restart,
};
use crate::{
    json::{items, text},
    time::{Time, parse_stamp},
};

#[derive(Clone, Debug, Deserialize, Eq, Hash, PartialEq)]
#[serde(from = "Value")]
pub struct Pod {
    pub uid: String,
    /// Its controller, or the Pod itself if it has none.
    pub workload: WorkloadName,
    /// In whole seconds, by the API server's clock.
    pub created_at: Time,
    /// The operator's last restart of the workload before the Pod was made.
    pub restarted_at: Option<Time>,
    pub uses: Vec<Use>,
}

/// One container's use of one Secret.
#[derive(Clone, Debug, Eq, Hash, PartialEq)]
pub struct Use {
    pub secret: String,
    /// Absent if it may be any of the Secret's keys.
    pub key: Option<String>,
    pub via: Via,
    /// Absent while the container waits for its first start, or for its next one.
    pub start: Option<Start>,
}

/// A container's last start. The kubelet dates it by the node's clock, so only its bounds are known.
#[derive(Clone, Copy, Debug, Eq, Hash, PartialEq)]
pub struct Start {
    pub earliest: Time,
    pub latest: Time,
    /// It has ended for good, as an init container does.
    pub has_ended: bool,
}

impl From<Value> for Pod {
    fn from(pod: Value) -> Self {
        let metadata = &pod["metadata"];
        let created_at = time(&metadata["creationTimestamp"]).unwrap_or_default();
        let starts = starts(&pod, created_at);
        let uses = references(&pod).into_iter().filter_map(|reference| {
            let start = starts.get(reference.container?.as_str()).copied();
            Some(Use { secret: reference.secret, key: reference.key, via: reference.via, start })
        });
        Self {
            uid: text(&metadata["uid"]).to_owned(),
            workload: WorkloadName::controller_of(&pod)
                .unwrap_or_else(|| WorkloadName::new(WorkloadKind::Pod, text(&metadata["name"]))),
            created_at,
            restarted_at: Restart::time_in(metadata),
            uses: uses.collect(),
        }
    }
}

impl Pod {
    /// The Pod with its times converted to a clock that is ahead of the API server's by `lead`.
    pub fn shifted(mut self, lead: TimeDelta) -> Self {
        let starts = self.uses.iter_mut().flat_map(|it| &mut it.start);
        let times = starts.flat_map(|start| [&mut start.earliest, &mut start.latest]);
        for time in times.chain([&mut self.created_at]).chain(&mut self.restarted_at) {
            *time += lead;
        }
        self
    }
}

/// The last start of each container, by the container's name.
fn starts(pod: &Value, created_at: Time) -> BTreeMap<&str, Start> {
    let status = &pod["status"];
    let scheduled =
        items(&status["conditions"]).find(|it| it["type"] == "PodScheduled" && it["status"] == "True");
    let scheduled_at =
        scheduled.and_then(|it| time(&it["lastTransitionTime"])).unwrap_or(created_at).max(created_at);
    // The node's clock may be wrong, but it measures the time since the node took the Pod correctly, and the node
    // took the Pod after it was scheduled.
    let taken_at = time(&status["startTime"]).unwrap_or(scheduled_at);
    let start = |container: &Value, starts_again: bool| {
        let (running, terminated) = (&container["state"]["running"], &container["state"]["terminated"]);
        let has_ended = terminated.is_object() && !starts_again;
        let state = Some(if has_ended { terminated } else { running }).filter(|state| state.is_object())?;
        let dated = time(&state["startedAt"]).unwrap_or(taken_at);
        let earliest = scheduled_at + (dated - taken_at).max(TimeDelta::zero());
        Some(Start { earliest, latest: earliest.max(dated), has_ended })
    };
    let lists = [
        ("containerStatuses", pod["spec"]["restartPolicy"] == "Always"),
        ("initContainerStatuses", false),
        ("ephemeralContainerStatuses", false),
    ];
    let containers =
        lists.into_iter().flat_map(|(list, again)| items(&status[list]).map(move |it| (it, again)));
    containers.filter_map(|(it, starts_again)| Some((text(&it["name"]), start(it, starts_again)?))).collect()
}

fn time(value: &Value) -> Option<Time> {
    parse_stamp(value.as_str()?)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::time::stamp;

    fn at(second: i64) -> Time {
        Time::from_timestamp(1_800_000_000 + second, 0).unwrap()
    }

    fn start_of(list: &str, state: Value, taken: i64) -> Option<(i64, i64, bool)> {
        let pod = Pod::from(json!({
            "metadata": {"creationTimestamp": stamp(at(0))},
            "spec": {
                "restartPolicy": "Always",
                "containers": [{"name": "app", "envFrom": [{"secretRef": {"name": "t"}}]}],
            },
            "status": {"startTime": stamp(at(taken)), list: [{"name": "app", "state": state}]},
        }));
        let second = |time: Time| (time - at(0)).num_seconds();
        pod.uses[0].start.map(|start| (second(start.earliest), second(start.latest), start.has_ended))
    }

    #[test]
    fn a_wrong_clock_on_the_node_moves_no_start_to_the_wrong_side() {
        let running = |second| json!({"running": {"startedAt": stamp(at(second))}});
        assert_eq!(start_of("containerStatuses", running(5), 0), Some((5, 5, false)));
        assert_eq!(start_of("containerStatuses", running(605), 600), Some((5, 605, false)));
        assert_eq!(start_of("containerStatuses", running(-595), -600), Some((5, 5, false)));
    }

    #[test]
    fn a_pod_that_waited_for_a_node_is_dated_from_its_scheduling() {
        let status = json!({
            "conditions": [{"type": "PodScheduled", "status": "True", "lastTransitionTime": stamp(at(200))}],
            "startTime": stamp(at(200)),
            "containerStatuses": [{"name": "app", "state": {"running": {"startedAt": stamp(at(205))}}}],
        });
        assert_eq!(starts(&json!({"status": status}), at(0))["app"].earliest, at(205));
    }

    #[test]
    fn a_container_that_is_to_start_again_has_not_ended() {
        let terminated = json!({"terminated": {"startedAt": stamp(at(5))}});
        assert_eq!(start_of("containerStatuses", json!({"waiting": {}}), 0), None);
        assert_eq!(start_of("containerStatuses", terminated.clone(), 0), None);
        assert_eq!(start_of("initContainerStatuses", terminated, 0), Some((5, 5, true)));
    }
}
