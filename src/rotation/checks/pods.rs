//! Which Pods started before their target got its current token.
//!
//! No API field says which version of a Secret a container has, so this goes by times. The API server's have
//! whole seconds, and a tool such as Reloader makes new Pods within the very second of a write. So a Pod that
//! is dated close to the write counts as old only if the first list after the write has it. In every other
//! doubt, a container counts as holding the previous token.

use std::collections::{BTreeMap, BTreeSet};

use chrono::{SubsecRound, TimeDelta};

use crate::{
    time::Time,
    workload::{Pod, Start, Use, Via, WorkloadName},
};

/// How far our clock may be from the API server's, with the second that its times drop.
pub const CLOCK_TOLERANCE: TimeDelta = TimeDelta::seconds(3);
/// A write lands within this time, or not at all.
const LONGEST_WRITE: TimeDelta = TimeDelta::seconds(15);
/// A container starts within this time after the kubelet has read its environment.
const START_DELAY: TimeDelta = TimeDelta::seconds(2);
/// A kubelet reports a container's start within this time.
const STATUS_DELAY: TimeDelta = TimeDelta::seconds(10);
/// A kubelet rewrites a volume within this time. A container that starts earlier finds the old file.
const VOLUME_DELAY: TimeDelta = TimeDelta::minutes(2);

#[derive(Clone, Debug, Eq, Hash, PartialEq)]
pub enum PodList {
    /// The list is under way.
    Pending,
    /// The API server says that the operator may not list Pods.
    Forbidden,
    Found {
        began_at: Time,
        pods: Vec<Pod>,
    },
}

/// The write that gave a target its current token, or its current address.
#[derive(Clone, Debug, Eq, Hash, PartialEq)]
pub struct Write {
    pub at: Time,
    /// It had landed by then at the latest.
    landed_by: Time,
    created_the_target: bool,
    /// The UIDs of the Pods in the first list that are dated close to the write.
    seen_at_first: Option<BTreeSet<String>>,
}

/// When the target's last two tokens were issued. After a rollback, the current one is the older.
#[derive(Clone, Copy, Debug)]
pub struct Issues {
    pub current: Time,
    pub replaced: Option<Time>,
}

/// What the containers of a workload's old Pods have of the token. The worst comes last.
#[derive(Clone, Copy, Debug, Eq, Hash, Ord, PartialEq, PartialOrd)]
pub enum Holding {
    /// The current token, or a file that the kubelet keeps current.
    Nothing,
    /// A container is yet to start, and may still get the previous token.
    Undecided,
    /// Something other than the previous token, which is no reason to keep that.
    Outdated,
    Previous,
}

/// A target, as the Pods of its namespace know it.
pub struct Target<'a> {
    pub name: &'a str,
    pub token_keys: BTreeSet<&'a str>,
    pub issues: Issues,
}

impl Write {
    /// A write whose reply has just come.
    pub fn just_landed(created_the_target: bool, now: Time) -> Self {
        // A restart is dated in milliseconds.
        Self { at: now.trunc_subsecs(3), landed_by: now, created_the_target, seen_at_first: None }
    }

    /// A write that is known only from the target's receipt.
    pub fn sent_at(at: Time, now: Time) -> Self {
        let at = at.min(now);
        Self { at, landed_by: now.min(at + LONGEST_WRITE), created_the_target: false, seen_at_first: None }
    }

    pub fn landed_by(&self) -> Time {
        self.landed_by
    }

    pub fn clock_jumped(&mut self, jump: TimeDelta) {
        self.at += jump;
        self.landed_by += jump;
    }

    /// The workloads with Pods that took the target before this write, by a list that began at `listed_at`.
    pub fn old_workloads(
        &mut self,
        target: &Target<'_>,
        pods: &[Pod],
        listed_at: Time,
    ) -> BTreeMap<WorkloadName, Holding> {
        let close = self.at - CLOCK_TOLERANCE..=self.landed_by + CLOCK_TOLERANCE;
        let is_close = |pod: &&Pod| close.contains(&pod.created_at);
        let seen_at_first = pods.iter().filter(is_close).map(|pod| pod.uid.clone());
        self.seen_at_first.get_or_insert_with(|| seen_at_first.collect());

        let mut workloads = BTreeMap::new();
        for pod in pods.iter().filter(|pod| self.may_precede(pod)) {
            let uses = pod.uses.iter().filter(|it| it.secret == target.name);
            if let Some(holding) = uses.filter_map(|it| self.holding(target, it, listed_at)).max() {
                let worst = workloads.entry(pod.workload.clone()).or_insert(holding);
                *worst = holding.max(*worst);
            }
        }
        workloads
    }

    fn may_precede(&self, pod: &Pod) -> bool {
        let was_seen = self.seen_at_first.as_ref().is_some_and(|uids| uids.contains(&pod.uid));
        let is_of_a_later_restart =
            pod.restarted_at.is_some_and(|at| (self.at..=pod.created_at + CLOCK_TOLERANCE).contains(&at));
        (was_seen || pod.created_at < self.at - CLOCK_TOLERANCE) && !is_of_a_later_restart
    }

    /// Absent if the container takes the target after this write.
    fn holding(&self, target: &Target<'_>, usage: &Use, listed_at: Time) -> Option<Holding> {
        let delay = if matches!(usage.via, Via::Env | Via::EnvFrom) {
            CLOCK_TOLERANCE + START_DELAY
        } else {
            VOLUME_DELAY
        };
        let old_until = self.landed_by + delay;
        let is_old = match usage.start {
            // A container that waited for the Secret starts right after its creation. Within that very second, it
            // counts as old only if the rotation had an earlier token.
            start if self.created_the_target => start.is_some_and(|start| match target.issues.replaced {
                Some(_) => start.earliest <= self.at,
                None => start.earliest < self.at.trunc_subsecs(0),
            }),
            Some(start) => start.earliest <= old_until,
            None => listed_at <= old_until + STATUS_DELAY,
        };
        let keeps_a_token = usage.via.is_fixed_at_start()
            && usage.key.as_deref().is_none_or(|key| target.token_keys.contains(key));
        is_old.then(|| match usage.start {
            Some(start) if keeps_a_token && !start.has_ended => target.issues.held_since(start),
            None if keeps_a_token => Holding::Undecided,
            _ => Holding::Nothing,
        })
    }
}

impl Issues {
    fn held_since(self, start: Start) -> Holding {
        match self.replaced {
            Some(replaced) if replaced <= start.latest + CLOCK_TOLERANCE => Holding::Previous,
            Some(_) if self.current <= start.earliest => Holding::Nothing,
            _ => Holding::Outdated,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::{Holding::*, Via::*, *};
    use crate::workload::WorkloadKind;

    /// The write is at second 1000, and the token that it replaces was issued at second 500.
    const REPLACED: Issues = Issues { current: at(1000), replaced: Some(at(500)) };

    const fn at(second: i64) -> Time {
        Time::from_timestamp(second, 0).unwrap()
    }

    fn pod(created: i64, started: Option<i64>, via: Via) -> Pod {
        let start =
            started.map(|second| Start { earliest: at(second), latest: at(second), has_ended: false });
        Pod {
            uid: format!("{created}"),
            workload: WorkloadName::new(WorkloadKind::Deployment, "web"),
            created_at: at(created),
            restarted_at: None,
            uses: vec![Use { secret: "t".into(), key: None, via, start }],
        }
    }

    fn judge(write: &mut Write, issues: Issues, pods: &[Pod], listed: i64) -> Option<Holding> {
        let target = Target { name: "t", token_keys: ["token"].into(), issues };
        write.old_workloads(&target, pods, at(listed)).into_values().next()
    }

    #[test]
    fn a_container_holds_what_its_target_had_when_it_started() {
        let rolled_back = Issues { current: at(100), ..REPLACED };
        for (pod, issues, listed, expected) in [
            (pod(600, Some(601), Env), REPLACED, 1000, Some(Previous)),
            (pod(600, Some(601), Mount), REPLACED, 1000, Some(Nothing)),
            (pod(200, Some(201), EnvFrom), REPLACED, 1000, Some(Outdated)),
            (pod(1010, Some(1011), SubPath), REPLACED, 1020, None),
            // The container was started again within its Pod.
            (pod(600, Some(1030), Env), REPLACED, 1040, None),
            (pod(600, Some(1030), SubPath), REPLACED, 1040, Some(Previous)),
            (pod(600, Some(1130), SubPath), REPLACED, 1140, None),
            (pod(600, None, Env), REPLACED, 1001, Some(Undecided)),
            (pod(600, None, Env), REPLACED, 1020, None),
            (pod(200, Some(201), Env), rolled_back, 1000, Some(Nothing)),
            (pod(50, Some(51), Env), rolled_back, 1000, Some(Outdated)),
            (pod(600, Some(601), Env), rolled_back, 1000, Some(Previous)),
        ] {
            let found =
                judge(&mut Write::just_landed(false, at(1000)), issues, std::slice::from_ref(&pod), listed);
            assert_eq!(found, expected, "{pod:?} {issues:?}");
        }
    }

    #[test]
    fn a_container_that_waited_for_the_secret_to_exist_is_not_old() {
        let judged = |started| {
            judge(&mut Write::just_landed(true, at(1000)), REPLACED, &[pod(600, started, SubPath)], 1002)
        };
        assert_eq!([None, Some(1001), Some(601)].map(judged), [None, None, Some(Previous)]);
    }

    #[test]
    fn another_key_and_a_container_that_has_ended_hold_no_token() {
        let [mut other_key, mut ended] = [(); 2].map(|()| pod(600, Some(601), Env));
        other_key.uses[0].key = Some("namespace".into());
        ended.uses[0].start.as_mut().unwrap().has_ended = true;
        assert_eq!(
            judge(&mut Write::just_landed(false, at(1000)), REPLACED, &[other_key, ended], 1000),
            Some(Nothing)
        );
    }

    #[test]
    fn a_pod_from_the_second_of_the_write_is_old_only_if_the_first_list_has_it() {
        let (older, newer) =
            (pod(1000, Some(1000), Env), Pod { uid: "newer".into(), ..pod(1000, Some(1000), Env) });
        let write = &mut Write::just_landed(false, at(1000));
        assert_eq!(judge(write, REPLACED, std::slice::from_ref(&older), 1000), Some(Previous));
        assert_eq!(judge(write, REPLACED, &[older, newer.clone()], 1001), Some(Previous));
        assert_eq!(judge(write, REPLACED, &[newer], 1002), None);
    }

    #[test]
    fn after_a_crash_only_our_own_restart_vouches_for_a_pod_that_is_close_to_the_write() {
        let judged = |restarted: Option<i64>| {
            let pod = Pod { restarted_at: restarted.map(at), ..pod(1005, Some(1006), Env) };
            judge(&mut Write::sent_at(at(1000), at(2000)), REPLACED, &[pod], 2000)
        };
        assert_eq!(
            [None, Some(900), Some(1004), Some(1900)].map(judged),
            [Some(Previous), Some(Previous), None, Some(Previous)]
        );
    }
}
