//! What a rotation's status means, and what speaks against it now.

mod sets;
mod survey;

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
    rotation::{Rotation, StateReason, WarningReason},
    time::{Time, relative},
};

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
        let workloads = workloads::warnings(home, (!is_named).then_some(rotation)).await;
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
    let is_up_to_date = rotation.status.observed_generation == Some(rotation.generation);
    let status =
        rotation.status.condition(Condition::READY).filter(|_| is_up_to_date).map(|ready| ready.status);
    status.unwrap_or(ConditionStatus::Unknown)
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
    if status.observed_generation != Some(rotation.generation) {
        problems.push((Grade::Warning, "the operator has not seen this spec yet: is it running?".to_owned()));
    }
    for condition in &status.conditions {
        let reason = &condition.reason;
        let grade = match (condition.kind.as_str(), condition.status) {
            (Condition::WARNING, ConditionStatus::True) => Grade::Warning,
            _ if *reason == StateReason::NoToken || *reason == StateReason::Expired => continue,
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

/// By the limits of the alert TokenrotorTokenExpiring. A status stays Ready while the operator is down.
fn is_running_out(Rotation { status, .. }: &Rotation, now: Time) -> bool {
    status.current.as_ref().is_some_and(|current| {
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
    readiness(rotation) != ConditionStatus::True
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
        if rotation.is_suspended() {
            events
                .push((current.expires_at, format!("revision {} expires, unless resumed", current.revision)));
        }
    }
    events.sort();
    events
}

/// The oldest revision in the history, if there were retired ones before it.
pub fn oldest_if_cut(Rotation { status, .. }: &Rotation) -> Option<i64> {
    let oldest = status.history.iter().map(|record| record.revision).min()?;
    let older_in_use = status.current.iter().chain(&status.previous).filter(|token| token.revision < oldest);
    (oldest > 1 + older_in_use.count() as i64).then_some(oldest)
}
