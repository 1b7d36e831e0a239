//! A Deployment, StatefulSet or DaemonSet, as far as its restart goes.

use std::{collections::BTreeSet, fmt};

use chrono::{Datelike, SecondsFormat};
use serde::Deserialize;
use serde_json::Value;

use super::{
    name::WorkloadName,
    references::{consents, references},
};
use crate::{
    api::{annotation, names::ObjectKey},
    json::{items, text},
    time::Time,
};

#[derive(Clone, Debug, Default, Deserialize, Eq, Hash, PartialEq)]
#[serde(from = "Value")]
pub struct Rollout {
    pub version: String,
    pub consents: bool,
    /// The Secrets that its Pod template names.
    pub secrets: BTreeSet<String>,
    /// When the operator last restarted it.
    pub restarted_at: Option<Time>,
    pub obstacle: Option<Obstacle>,
}

/// Why a changed Pod template does not replace every Pod.
#[derive(Clone, Copy, Debug, Eq, Hash, PartialEq)]
pub enum Obstacle {
    Paused,
    OnDelete,
    Partitioned,
    DeadlineExceeded,
}

/// The value of [`annotation::RESTARTED_FOR`]. It begins with the time, so that one restart counts for every
/// target that was written before it, whichever rotation wrote that.
#[derive(Clone, Debug, Eq, Hash, PartialEq)]
pub struct Restart {
    pub at: Time,
    pub rotation: ObjectKey,
    pub revision: i64,
}

impl From<Value> for Rollout {
    fn from(object: Value) -> Self {
        Self {
            version: text(&object["metadata"]["resourceVersion"]).to_owned(),
            consents: consents(&object),
            secrets: references(&object).into_iter().map(|reference| reference.secret).collect(),
            restarted_at: Restart::time_in(&object["spec"]["template"]["metadata"]),
            obstacle: obstacle(&object),
        }
    }
}

fn obstacle(object: &Value) -> Option<Obstacle> {
    let (spec, status) = (&object["spec"], &object["status"]);
    let has_failed = status["observedGeneration"] == object["metadata"]["generation"]
        && items(&status["conditions"]).any(|condition| condition["reason"] == "ProgressDeadlineExceeded");
    let strategy = &spec["updateStrategy"];
    [
        (Obstacle::Paused, spec["paused"] == true),
        (Obstacle::OnDelete, strategy["type"] == "OnDelete"),
        (
            Obstacle::Partitioned,
            strategy["rollingUpdate"]["partition"].as_u64().is_some_and(|ordinal| ordinal > 0),
        ),
        (Obstacle::DeadlineExceeded, has_failed),
    ]
    .into_iter()
    .find_map(|(obstacle, applies)| applies.then_some(obstacle))
}

impl Restart {
    /// The restart that made a Pod with this `metadata`.
    pub(super) fn of(metadata: &Value) -> Option<Self> {
        let value = metadata["annotations"][annotation::RESTARTED_FOR].as_str()?;
        let (rotation, revision) = value.split_once(' ')?.1.split_once(" revision ")?;
        Some(Self {
            at: Self::time_in(metadata)?,
            rotation: ObjectKey::parse(rotation)?,
            revision: revision.parse().ok()?,
        })
    }

    /// `metadata` is that of a Pod or of a Pod template.
    pub(super) fn time_in(metadata: &Value) -> Option<Time> {
        let value = metadata["annotations"][annotation::RESTARTED_FOR].as_str()?;
        value.split(' ').next()?.parse::<Time>().ok().filter(|time| (1970..9000).contains(&time.year()))
    }
}

impl fmt::Display for Restart {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let at = self.at.to_rfc3339_opts(SecondsFormat::Millis, true);
        write!(f, "{at} {} revision {}", self.rotation, self.revision)
    }
}

/// The command by which these workloads consent to restarts. Nothing if none of them can be restarted.
pub fn how_to_consent<'a>(
    namespace: &str,
    workloads: impl IntoIterator<Item = &'a WorkloadName>,
) -> Option<String> {
    const MOST_NAMED: usize = 5;
    let restartable = workloads.into_iter().filter(|workload| workload.restartable_kind().is_some());
    let names: Vec<_> =
        restartable.map(|it| format!("{}/{}", it.kind.to_lowercase(), it.name)).take(MOST_NAMED).collect();
    (!names.is_empty()).then(|| {
        format!(
            "kubectl -n {namespace} annotate --overwrite {} {}=true",
            names.join(" "),
            annotation::RESTART
        )
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn each_way_to_stop_a_rollout_is_an_obstacle() {
        let failed = |generation| json!({"observedGeneration": generation, "conditions": [{"reason": "ProgressDeadlineExceeded"}]});
        let partition = |number| json!({"updateStrategy": {"rollingUpdate": {"partition": number}}});
        for (spec, status, expected) in [
            (json!({"paused": true}), json!({}), Some(Obstacle::Paused)),
            (json!({"updateStrategy": {"type": "OnDelete"}}), json!({}), Some(Obstacle::OnDelete)),
            (partition(2), json!({}), Some(Obstacle::Partitioned)),
            (partition(0), json!({}), None),
            (json!({}), failed(2), Some(Obstacle::DeadlineExceeded)),
            (json!({}), failed(1), None),
        ] {
            let object = json!({"metadata": {"generation": 2}, "spec": spec, "status": status});
            assert_eq!(obstacle(&object), expected, "{object}");
        }
    }

    #[test]
    fn the_time_of_a_restart_is_read_back_to_the_millisecond() {
        let at = Time::from_timestamp_millis(1_800_000_000_123).unwrap();
        let value = Restart { at, rotation: ObjectKey::new("ci", "deployer"), revision: 8 }.to_string();
        assert_eq!(value, "2027-01-15T08:00:00.123Z ci/deployer revision 8");
        let time_in =
            |value: &str| Restart::time_in(&json!({"annotations": {annotation::RESTARTED_FOR: value}}));
        assert_eq!([&value, "yesterday", "+262142-12-31T23:59:59Z"].map(time_in), [Some(at), None, None]);
    }
}
