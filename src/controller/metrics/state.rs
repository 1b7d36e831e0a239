//! The gauges that are read at each scrape. Nothing is kept between scrapes, so a rotation's series go
//! when it does.

use std::{
    collections::{HashMap, HashSet},
    fmt,
    ops::Range,
    sync::Arc,
};

use prometheus_client::{collector::Collector, encoding::DescriptorEncoder, metrics::MetricType};

use crate::{
    api::{
        ClusterSourceStatus, Condition, ConditionStatus, Outcome, TargetState, TokenRotationStatus,
        names::ObjectKey,
    },
    controller::{
        health::Health,
        remotes::{Observation, Remote, Remotes},
        sources::Sources,
        tracker::Tracker,
    },
    evidence::is_open,
    rotation::{Rotation, WarningReason, schedule::Schedule},
    time::Time,
};

struct RotationGauge {
    name: &'static str,
    help: &'static str,
    /// Without a value, the rotation has no such series.
    value: fn(&Rotation) -> Option<i64>,
}

const GAUGES: [RotationGauge; 15] = [
    RotationGauge {
        name: "token_issue_timestamp_seconds",
        help: "When the current token was minted.",
        value: |rotation| Some(rotation.status.current.as_ref()?.issued_at.timestamp()),
    },
    RotationGauge {
        name: "token_expiration_timestamp_seconds",
        help: "When the current token expires.",
        value: |rotation| Some(rotation.status.current.as_ref()?.expires_at.timestamp()),
    },
    RotationGauge {
        name: "next_rotation_timestamp_seconds",
        help: "When the current token is to be replaced.",
        value: |rotation| Some(rotation.status.next_rotation_at?.timestamp()),
    },
    RotationGauge {
        name: "rotation_end_timestamp_seconds",
        help: "When the rotation ends, or has ended.",
        value: |rotation| Some(rotation.status.ends_at?.timestamp()),
    },
    RotationGauge {
        name: "rotation_ready",
        help: "Whether every target holds a live token that matches the spec.",
        value: |rotation| Some(holds(rotation, Condition::READY).into()),
    },
    RotationGauge {
        name: "rotation_stalled",
        help: "Whether a person has to act.",
        value: |rotation| Some(holds(rotation, Condition::STALLED).into()),
    },
    RotationGauge {
        name: "rotation_suspended",
        help: "Whether minting is suspended.",
        value: |rotation| Some(rotation.is_suspended().into()),
    },
    RotationGauge {
        name: "tokens_still_accepted",
        help: "Retired tokens that the API server accepts although they should be dead.",
        value: |rotation| still_accepted(rotation).try_into().ok(),
    },
    RotationGauge {
        name: "targets_unconfirmed",
        help: "Targets that await an acknowledgement, a push or the restart of Pods.",
        value: |rotation| unconfirmed(&rotation.status).try_into().ok(),
    },
    RotationGauge {
        name: "targets_locked_out",
        help: "Unconfirmed targets whose consumer is left with a token that no longer works.",
        value: |Rotation { status, .. }| {
            if is_last_token_dead(status) { unconfirmed(status) } else { 0 }.try_into().ok()
        },
    },
    RotationGauge {
        name: "wait_start_timestamp_seconds",
        help: "When the newer of the two tokens was minted, while the previous one is kept for an unconfirmed target.",
        value: |rotation| Some(wait(&rotation.status)?.start.timestamp()),
    },
    RotationGauge {
        name: "wait_limit_timestamp_seconds",
        help: "When the previous token is retired even if a target is still unconfirmed.",
        value: |rotation| Some(wait(&rotation.status)?.end.timestamp()),
    },
    RotationGauge {
        name: "pods_need_restart",
        help: "Whether containers hold an old token and no rollout is replacing them.",
        value: |rotation| {
            Some(
                warns_of(&rotation.status, &[WarningReason::PodsNeedRestart, WarningReason::RolloutStuck])
                    .into(),
            )
        },
    },
    RotationGauge {
        name: "pods_not_checked",
        help: "Whether the operator may not list the Pods beside a target.",
        value: |rotation| Some(warns_of(&rotation.status, &[WarningReason::PodsNotChecked]).into()),
    },
    RotationGauge {
        name: "revocation_pending",
        help: "Present while a revoke, or the revocation at a rotation's end, is due and not carried out.",
        value: |rotation| {
            let is_requested =
                rotation.status.requests.revoke.as_ref().is_some_and(|revoke| revoke.is_pending());
            (is_requested || outlives_its_end(rotation)).then_some(1)
        },
    },
];

struct ClusterGauge {
    name: &'static str,
    help: &'static str,
    /// The status is that of the cluster's credential rotation.
    value: fn(&Observation, Option<&TokenRotationStatus>) -> Option<i64>,
}

const CLUSTER_GAUGES: [ClusterGauge; 3] = [
    ClusterGauge {
        name: "remote_cluster_ready",
        help: "Whether the remote cluster answers, is the recorded one, and accepts the hub's credential.",
        value: |seen, _| Some(seen.problem.is_none().into()),
    },
    ClusterGauge {
        name: "remote_cluster_credential_expiration_timestamp_seconds",
        help: "When the hub is locked out of the remote cluster, unless its credential is renewed first.",
        value: |seen, _| Some(seen.locked_out_at?.timestamp()),
    },
    ClusterGauge {
        name: "remote_cluster_credential_next_rotation_timestamp_seconds",
        help: "When the credential rotation is to replace the credential that the hub uses.",
        value: |seen, credential_rotation| {
            let is_in_use = credential_rotation?.current.as_ref()?.expires_at == seen.locked_out_at?;
            Some(credential_rotation?.next_rotation_at.filter(|_| is_in_use)?.timestamp())
        },
    },
];

struct SourceGauge {
    name: &'static str,
    help: &'static str,
    value: fn(&ClusterSourceStatus) -> i64,
}

const SOURCE_GAUGES: [SourceGauge; 2] = [
    SourceGauge {
        name: "source_clusters_not_ready",
        help: "Clusters of the source that have not joined, are out of reach, or lack a grant.",
        value: |status| status.clusters - status.ready,
    },
    SourceGauge {
        name: "source_stalled",
        help: "Whether a person has to act for the source or for one of its clusters.",
        value: |status| status.condition(Condition::STALLED).is_some().into(),
    },
];

pub struct State {
    pub tracker: Arc<Tracker>,
    pub remotes: Arc<Remotes>,
    pub sources: Arc<Sources>,
    pub health: Arc<Health>,
    /// Empty without an election.
    pub lease: String,
}

impl Collector for State {
    fn encode(&self, mut encoder: DescriptorEncoder<'_>) -> fmt::Result {
        encoder
            .encode_descriptor("leader", "Whether this replica does the work.", None, MetricType::Gauge)?
            .encode_family(&[("lease", &self.lease)])?
            .encode_gauge(&i64::from(self.health.is_leader()))?;
        let help = "Time since this replica last saw that it could follow the rotations.";
        encoder
            .encode_descriptor("watch_staleness_seconds", help, None, MetricType::Gauge)?
            .encode_gauge(&self.health.staleness().as_secs_f64())?;

        let rotations = self.tracker.snapshot();
        for RotationGauge { name, help, value } in GAUGES {
            let mut gauge = encoder.encode_descriptor(name, help, None, MetricType::Gauge)?;
            for (key, value) in
                rotations.iter().filter_map(|rotation| Some((rotation.key(), value(rotation)?)))
            {
                gauge.encode_family(&labels_of(key))?.encode_gauge(&value)?;
            }
        }
        // In a series of their own, so that no other series is broken when a rotation's set changes.
        let help = "Always 1. It has the rotation's remote cluster and its set as labels.";
        let mut gauge = encoder.encode_descriptor("rotation_info", help, None, MetricType::Gauge)?;
        for rotation in &rotations {
            let [namespace, name] = labels_of(rotation.key());
            // To Prometheus, an empty label is no label.
            let cluster = ("cluster", rotation.named_remote().map_or("", |remote| &remote.cluster));
            let set = ("set", rotation.set.as_deref().unwrap_or_default());
            gauge.encode_family(&[namespace, name, cluster, set])?.encode_gauge(&1_i64)?;
        }
        let remotes = self.remotes.all();
        let is_down = |remote: &&Arc<Remote>| remote.observation().is_some_and(|seen| seen.problem.is_some());
        let down: HashSet<&String> = remotes.iter().filter(is_down).map(|remote| &remote.name).collect();
        let help = "Present while the rotation's remote cluster is not ready.";
        let mut gauge = encoder.encode_descriptor("rotation_cut_off", help, None, MetricType::Gauge)?;
        for rotation in
            rotations.iter().filter(|it| it.named_remote().is_some_and(|it| down.contains(&it.cluster)))
        {
            gauge.encode_family(&labels_of(rotation.key()))?.encode_gauge(&1_i64)?;
        }

        let credential_rotations: HashMap<&String, &TokenRotationStatus> = rotations
            .iter()
            .filter(|rotation| rotation.status.feeds_hub)
            .filter_map(|rotation| Some((&rotation.named_remote()?.cluster, &rotation.status)))
            .collect();
        for ClusterGauge { name, help, value } in CLUSTER_GAUGES {
            let mut gauge = encoder.encode_descriptor(name, help, None, MetricType::Gauge)?;
            for remote in &remotes {
                let credential_rotation = credential_rotations.get(&remote.name).copied();
                if let Some(value) = remote.observation().and_then(|seen| value(&seen, credential_rotation)) {
                    gauge.encode_family(&[("cluster", &remote.name)])?.encode_gauge(&value)?;
                }
            }
        }
        for SourceGauge { name, help, value } in SOURCE_GAUGES {
            let mut gauge = encoder.encode_descriptor(name, help, None, MetricType::Gauge)?;
            for source in self.sources.all() {
                gauge.encode_family(&[("source", &source.name)])?.encode_gauge(&value(&source.status))?;
            }
        }
        Ok(())
    }
}

impl fmt::Debug for State {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("State").finish_non_exhaustive()
    }
}

/// Prometheus gives `namespace` to the operator's own Pod.
fn labels_of(key: &ObjectKey) -> [(&'static str, &str); 2] {
    [("rotation_namespace", &key.namespace), ("rotation", &key.name)]
}

fn holds(rotation: &Rotation, kind: &str) -> bool {
    rotation.status.condition(kind).is_some_and(|condition| condition.status == ConditionStatus::True)
}

/// Whether the rotation has ended, and a marker still keeps a token alive that does not expire with it.
fn outlives_its_end(rotation: &Rotation) -> bool {
    let status = &rotation.status;
    let in_use = status.in_use().map(|token| token.expires_at);
    let unrevoked = status.history.iter().filter(|it| is_open(it) && it.evidence.marker_deleted_at.is_none());
    let mut expiries = in_use.chain(unrevoked.map(|record| record.expires_at));
    rotation.reports_its_end() && !rotation.is_over() && expiries.any(|expiry| rotation.ends_before(expiry))
}

fn warns_of(status: &TokenRotationStatus, reasons: &[WarningReason]) -> bool {
    status
        .condition(Condition::WARNING)
        .is_some_and(|warning| reasons.iter().any(|reason| warning.reason == *reason))
}

fn unconfirmed(status: &TokenRotationStatus) -> usize {
    use TargetState::{AwaitingAck, AwaitingPods, AwaitingPush};
    status
        .targets
        .iter()
        .filter(|target| matches!(target.state, AwaitingAck | AwaitingPush | AwaitingPods))
        .count()
}

/// The time for which the previous token can be kept, while a target is unconfirmed. After a rollback the
/// previous token is the newer one, and the real limit may be later: only the ledger has that.
fn wait(status: &TokenRotationStatus) -> Option<Range<Time>> {
    let (current, previous) = (status.current.as_ref()?, status.previous.as_ref()?);
    let last = Schedule::new(current.issued_at, current.expires_at - current.issued_at, None, "").last;
    (unconfirmed(status) > 0)
        .then(|| current.issued_at.max(previous.issued_at)..last.min(previous.expires_at))
}

/// Whether the token before the current one was revoked or has expired. The first has none before it.
fn is_last_token_dead(status: &TokenRotationStatus) -> bool {
    let last = status.history.first().filter(|_| status.previous.is_none());
    last.is_some_and(|last| match last.outcome {
        Outcome::Revoked | Outcome::Expired => true,
        Outcome::StillAccepted | Outcome::ValidUntilExpiry => false,
        _ => last.evidence.marker_deleted_at.is_some(),
    })
}

/// The condition also knows of a token that newer ones have pushed out of the history.
fn still_accepted(Rotation { status, .. }: &Rotation) -> usize {
    let in_history = status.history.iter().filter(|token| token.outcome == Outcome::StillAccepted).count();
    let reason = status.condition(Condition::PREVIOUS_REVOKED).map(|condition| &condition.reason);
    in_history.max(reason.is_some_and(|reason| *reason == Outcome::StillAccepted.to_string()).into())
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    #[test]
    fn a_consumer_is_not_locked_out_while_its_token_may_work() {
        let time = "2026-01-01T00:00:00Z";
        for (outcome, marker_deleted_at, is_dead) in [
            ("Revoked", Some(time), true),
            ("Expired", None, true),
            ("Revoking", Some(time), true),
            ("Unconfirmed", Some(time), true),
            ("Revoking", None, false),
            ("Unconfirmed", None, false),
            ("StillAccepted", Some(time), false),
            ("ValidUntilExpiry", None, false),
        ] {
            let last = json!({
                "revision": 1, "issuedAt": time, "expiresAt": time, "cause": "Scheduled",
                "outcome": outcome, "markerDeletedAt": marker_deleted_at,
            });
            let status = from_value(json!({"history": [last]})).unwrap();
            assert_eq!(is_last_token_dead(&status), is_dead, "{last}");
        }
        assert!(!is_last_token_dead(&TokenRotationStatus::default()));
    }

    #[test]
    fn a_wait_lasts_until_the_previous_token_expires_or_the_current_one_must_be_replaced() {
        let at = |seconds| Time::from_timestamp(seconds, 0).unwrap();
        let token = |(from, to)| json!({"revision": 1, "issuedAt": at(from), "expiresAt": at(to)});
        for (state, previous, current, expected) in [
            ("AwaitingPods", Some((0, 900)), (600, 1500), Some(600..900)),
            ("AwaitingAck", Some((0, 1000)), (10, 1010), Some(10..910)),
            ("AwaitingPush", Some((600, 1600)), (0, 1000), Some(600..900)),
            ("Delivered", Some((0, 900)), (600, 1500), None),
            ("AwaitingPods", None, (600, 1500), None),
        ] {
            let targets = [json!({"name": "a", "namespace": "ci", "state": state})];
            let status =
                json!({"previous": previous.map(token), "current": token(current), "targets": targets});
            let wait = wait(&from_value(status.clone()).unwrap());
            assert_eq!(wait, expected.map(|seconds| at(seconds.start)..at(seconds.end)), "{status}");
        }
    }
}
