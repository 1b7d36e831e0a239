//! What a rotation's status means, and what speaks against it now.

mod sets;
mod survey;

use chrono::TimeDelta;

pub use self::{
    sets::list_sets,
    survey::{Survey, Trouble},
};
use super::{
    grade::Grade,
    legacy::LegacyTokens,
    stored_tokens,
    token_check::{self, Objection},
    workloads,
};
use crate::{
    api::{Condition, ConditionStatus, Outcome},
    cluster::Cluster,
    rotation::{Rotation, StateReason, Warning, WarningReason},
    time::{Time, relative},
};

/// What a running operator may take to report a rotation's end.
const TIME_TO_END: TimeDelta = TimeDelta::seconds(5);
pub const SPEC_NOT_SEEN: &str = "the operator has not seen this spec yet: is it running?";

/// What the caller sees now, with its own rights.
#[derive(Default)]
pub struct LiveCheck {
    objection: Option<Objection>,
    has_expired: bool,
    /// About workloads that need restarts, and about legacy tokens.
    warnings: Vec<String>,
}

impl LiveCheck {
    /// `issuer` is the cluster of the ServiceAccount, if the caller can reach it.
    pub async fn gather(home: &Cluster, issuer: Option<&Cluster>, rotation: &Rotation, now: Time) -> Self {
        let current = rotation.status.current.as_ref();
        let has_expired = current.is_some_and(|current| current.expires_at <= now);
        // The operator's own warning is the more exact one.
        let is_named = rotation
            .status
            .condition(Condition::WARNING)
            .is_some_and(|it| it.reason == WarningReason::PodsNeedRestart);
        let workloads =
            workloads::warnings(home, (!is_named && !rotation.reports_its_end()).then_some(rotation)).await;
        let mut warnings = Vec::from_iter(workloads.iter().map(ToString::to_string));
        let Some(issuer) = issuer else { return Self { objection: None, has_expired, warnings } };
        let objection = async {
            let named = current.filter(|_| !has_expired)?;
            let issued = stored_tokens::read_current(home, rotation).await.ok().flatten();
            token_check::challenge(issuer, rotation, named, issued.as_ref()).await
        };
        let account = rotation.spec.as_ref().ok().map(|spec| &spec.service_account);
        let (objection, legacy) = tokio::join!(objection, LegacyTokens::find(issuer, account));
        warnings.extend(account.and_then(|account| legacy.warning(account)));
        Self { objection, has_expired, warnings }
    }

    pub fn problems(&self) -> impl Iterator<Item = (Grade, &str)> {
        let objection = self.objection.iter().map(|objection| match objection {
            Objection::Dead(cause) => (Grade::Failed, cause.as_str()),
            Objection::ProbablyDead(doubt) | Objection::ProbablyAlive(doubt) => {
                (Grade::Warning, doubt.as_str())
            }
        });
        objection.chain(self.warnings.iter().map(|warning| (Grade::Warning, warning.as_str())))
    }

    /// Like [`readiness`], corrected by what was seen.
    pub fn readiness(&self, rotation: &Rotation) -> ConditionStatus {
        let published = readiness(rotation);
        match self.objection {
            _ if published != ConditionStatus::True => published,
            _ if self.has_expired => ConditionStatus::False,
            Some(Objection::Dead(_)) => ConditionStatus::False,
            Some(Objection::ProbablyDead(_)) => ConditionStatus::Unknown,
            Some(Objection::ProbablyAlive(_)) | None => published,
        }
    }
}

/// The condition Ready, if it is of the present spec.
pub fn readiness(rotation: &Rotation) -> ConditionStatus {
    let ready = rotation.status.condition(Condition::READY).filter(|_| rotation.is_observed());
    ready.map_or(ConditionStatus::Unknown, |ready| ready.status)
}

/// What is wrong, the worst first. The operator's messages carry their own fixes.
pub fn problems(rotation: &Rotation, now: Time) -> Vec<(Grade, String)> {
    let status = &rotation.status;
    let mut problems: Vec<(Grade, String)> = Vec::new();
    // If the operator is down, the status says Ready even after the token has expired.
    if let Some(current) = status.current.as_ref().filter(|current| current.expires_at <= now) {
        problems.push((
            Grade::Failed,
            format!("revision {} expired {}", current.revision, relative(current.expires_at, now)),
        ));
    }
    if !rotation.is_observed() {
        problems.push((Grade::Warning, SPEC_NOT_SEEN.to_owned()));
    }
    problems.extend(missed_end(rotation, now).map(|message| (Grade::Failed, message)));
    for condition in &status.conditions {
        let reason = &condition.reason;
        let grade = match (condition.kind.as_str(), condition.status) {
            (Condition::WARNING, ConditionStatus::True) => {
                let warnings = condition.message.split(Warning::SEPARATOR);
                problems.extend(warnings.map(|warning| (Grade::Warning, warning.to_owned())));
                continue;
            }
            _ if *reason == StateReason::NoToken || *reason == StateReason::Expired => continue,
            _ if *reason == StateReason::Ended => continue,
            _ if *reason == StateReason::Ending => Grade::Warning,
            (kind, _) if kind == Condition::STALLED || *reason == Outcome::StillAccepted.to_string() => {
                Grade::Failed
            }
            (Condition::RECONCILING, _) | (_, ConditionStatus::Unknown) => Grade::Warning,
            _ if *reason == StateReason::AwaitingDelivery => Grade::Warning,
            (Condition::PREVIOUS_REVOKED, _) | (_, ConditionStatus::True) => continue,
            (_, ConditionStatus::False) => Grade::Failed,
        };
        if problems.iter().all(|(_, said)| *said != condition.message) {
            problems.push((grade, condition.message.clone()));
        }
    }
    if let Some(current) =
        status.current.as_ref().filter(|_| problems.is_empty() && is_running_out(rotation, now))
    {
        let cause =
            if rotation.is_suspended() { "the rotation is suspended" } else { "is the operator running?" };
        let (revision, expiry) = (current.revision, relative(current.expires_at, now));
        problems.push((
            Grade::Warning,
            format!("revision {revision} expires {expiry} and was not replaced: {cause}"),
        ));
    }
    problems.sort_by_key(|(grade, _)| std::cmp::Reverse(*grade));
    problems
}

/// An end that the operator does not know of, or has not carried out.
fn missed_end(rotation: &Rotation, now: Time) -> Option<String> {
    let (status, end) = (&rotation.status, rotation.ends_at().filter(|_| !rotation.is_deleted)?);
    if status.ends_at.is_none() && rotation.is_observed() {
        return Some(
            "the operator does not know spec.endsAt, so the rotation never ends: upgrade it".to_owned(),
        );
    }
    (end + TIME_TO_END < now && !rotation.reports_its_end() && status.current.is_some()).then(|| {
        format!(
            "it should have ended {}: is the operator running? `tokenrotor revoke --direct` works without it",
            relative(end, now)
        )
    })
}

/// By the limits of the alert TokenrotorTokenExpiring. A status stays Ready while the operator is down.
fn is_running_out(rotation: &Rotation, now: Time) -> bool {
    let status = &rotation.status;
    status.current.as_ref().filter(|current| !rotation.ends_by(current.expires_at)).is_some_and(|current| {
        let left = current.expires_at - now;
        left < (current.expires_at - current.issued_at) / 20
            || status.next_rotation_at.is_some_and(|due_at| left < now - due_at)
    })
}

/// Whether `--check` fails. A warning that asks nothing of anyone passes, and so does a wait for a consumer.
pub fn needs_a_person(rotation: &Rotation, now: Time) -> bool {
    let are_pods_stuck = rotation.status.condition(Condition::WARNING).is_some_and(|warning| {
        warning.reason == WarningReason::PodsNeedRestart || warning.reason == WarningReason::RolloutStuck
    });
    let is_as_asked = match rotation.reports_its_end() {
        true => rotation.is_over() || rotation.status.condition(Condition::RECONCILING).is_none(),
        false => readiness(rotation) == ConditionStatus::True,
    };
    !is_as_asked
        || are_pods_stuck
        || is_running_out(rotation, now)
        || problems(rotation, now).iter().any(|(grade, _)| *grade == Grade::Failed)
}

/// What happens next, the earliest first.
pub fn upcoming(rotation: &Rotation) -> Vec<(Time, String)> {
    let status = &rotation.status;
    let mut events = Vec::new();
    if let Some(previous) = &status.previous {
        let fate = if previous.slot.is_some() { "is revoked" } else { "is retired" };
        events
            .extend(previous.grace_ends_at.map(|at| (at, format!("revision {} {fate}", previous.revision))));
    }
    if let Some(current) = &status.current {
        events.extend(
            status.next_rotation_at.map(|at| (at, format!("revision {} is replaced", current.revision))),
        );
        if rotation.is_suspended() && !rotation.ends_by(current.expires_at) {
            events
                .push((current.expires_at, format!("revision {} expires, unless resumed", current.revision)));
        }
    }
    let end = rotation.ends_at().filter(|_| !rotation.reports_its_end());
    events.extend(end.map(|at| (at, "the rotation ends".to_owned())));
    events.sort();
    events
}

/// The oldest revision in the history, if there were retired ones before it.
pub fn oldest_if_cut(Rotation { status, .. }: &Rotation) -> Option<i64> {
    let oldest = status.history.iter().map(|record| record.revision).min()?;
    let older_in_use = status.in_use().filter(|token| token.revision < oldest);
    (oldest > 1 + older_in_use.count() as i64).then_some(oldest)
}
