//! The conditions: one function for each, which looks for the worst news first.

use chrono::SubsecRound;

use super::{MAX_MESSAGE, events, pods, warnings, windows};
use crate::{
    api::{
        Cause, Condition,
        ConditionStatus::{self, False, True, Unknown},
        Outcome, RetiredToken,
        names::shorten,
    },
    rotation::{
        checks::preflight::Preflight,
        ledger::{Check, Ledger, Outgoing},
        problem::{Problem, Reason, StateReason, Warning, WarningReason},
        schedule,
        spec::Rotation,
        state::{Backoffs, State, TargetProgress, TargetView, Targets, Task, problems},
    },
    time::{Time, stamp},
};

/// A condition without its type and times.
struct Verdict {
    status: ConditionStatus,
    reason: String,
    message: String,
}

fn verdict(status: ConditionStatus, reason: impl ToString, message: impl Into<String>) -> Verdict {
    Verdict { status, reason: reason.to_string(), message: message.into() }
}

fn caused_by(status: ConditionStatus, problem: &Problem) -> Verdict {
    verdict(status, problem.reason, problem.to_string())
}

pub fn all(state: &State, problems: &[Problem], now: Time) -> Vec<Condition> {
    let (State { rotation, ledger, runtime, .. }, targets) = (state, state.targets());
    let checks = state.preflight.as_ref();
    let mismatch = schedule::mismatch(rotation, ledger, checks);
    let doubt = state.doubt_of_current().map(|doubt| doubt.cause);
    let stalled = problems.iter().find(|problem| problem.reason.stalls());
    // Without a preflight, what depends on it stays as it was.
    let by_the_preflight = |kind, found: &dyn Fn(&Preflight) -> Option<Verdict>| match checks {
        _ if rotation.spec.is_err() || state.has_ended => None,
        Some(checks) => found(checks),
        None => rotation
            .status
            .condition(kind)
            .map(|before| verdict(before.status, &before.reason, &before.message)),
    };
    let verdicts = [
        (Condition::READY, Some(ready(state, mismatch.as_ref(), problems, now))),
        (
            Condition::RECONCILING,
            reconciling(rotation, ledger, doubt.as_ref().or(mismatch.as_ref()), problems)
                .filter(|_| stalled.is_none()),
        ),
        (Condition::STALLED, stalled.map(|problem| caused_by(True, problem))),
        (
            Condition::PREFLIGHT_PASSED,
            by_the_preflight(Condition::PREFLIGHT_PASSED, &|_| {
                Some(preflight_passed(problems::of_the_preflight(state)))
            }),
        ),
        (Condition::VERIFIED, verified(ledger, &runtime.backoffs)),
        (Condition::DELIVERED, delivered(targets).filter(|_| !state.has_ended)),
        (Condition::PREVIOUS_REVOKED, previous_revoked(targets, now)),
        (
            Condition::WARNING,
            by_the_preflight(Condition::WARNING, &|checks| warning(targets, checks, mismatch.is_some(), now)),
        ),
    ];
    let condition = |(kind, verdict): (&str, Option<Verdict>)| {
        let Verdict { status, reason, message } = verdict?;
        let unchanged = rotation.status.condition(kind).filter(|before| before.status == status);
        Some(Condition {
            kind: kind.to_owned(),
            status,
            reason,
            message: shorten(&message, MAX_MESSAGE),
            observed_generation: rotation.generation,
            last_transition_time: unchanged
                .map_or(now.trunc_subsecs(0), |before| before.last_transition_time),
        })
    };
    verdicts.into_iter().filter_map(condition).collect()
}

fn ready(state: &State, mismatch: Option<&Cause>, problems: &[Problem], now: Time) -> Verdict {
    let (State { rotation, ledger, .. }, targets) = (state, state.targets());
    // A problem says more than the state that it causes.
    let not_ready = |reason: StateReason, message: String| match problems.first() {
        Some(problem) => caused_by(False, problem),
        None => verdict(False, reason, message),
    };
    if rotation.is_deleted {
        return verdict(False, StateReason::Deleting, deleting(rotation, ledger, problems));
    }
    if let Some(end) = rotation.ends_at().filter(|_| state.has_ended) {
        return ended(end, state, problems, now);
    }
    if let Err(problem) = &rotation.spec {
        return caused_by(False, problem);
    }
    let Some(current) = &ledger.current else {
        if rotation.is_suspended() {
            return verdict(
                False,
                StateReason::Suspended,
                "there is no token, and none is minted while the rotation is suspended",
            );
        }
        return not_ready(StateReason::NoToken, "there is no token yet".to_owned());
    };
    let revision = current.revision;
    if current.expires_at <= now {
        return verdict(
            False,
            StateReason::Expired,
            format!("revision {revision} expired at {}", stamp(current.expires_at)),
        );
    }
    match state.doubt(current).map(|doubt| doubt.cause) {
        Some(Cause::MarkerDeleted) => {
            return not_ready(StateReason::NoToken, format!("the marker of revision {revision} was deleted"));
        }
        Some(Cause::Rejected) => {
            let wait = wait_for_slot(rotation, ledger);
            return not_ready(
                StateReason::Rejected,
                format!("revision {revision} is rejected and is to be replaced, {wait}"),
            );
        }
        Some(_) => {
            return not_ready(
                StateReason::NoToken,
                format!("the ServiceAccount of revision {revision} was deleted"),
            );
        }
        None => {}
    }
    if let Some(cause) = mismatch {
        let wait = wait_for_slot(rotation, ledger);
        return not_ready(
            StateReason::Outdated,
            format!("revision {revision} is to be replaced ({cause}), {wait}"),
        );
    }
    for target in targets.listed() {
        match targets.state(target) {
            TargetProgress::Failed(problem) => return caused_by(False, &problem),
            TargetProgress::Pending => {
                return not_ready(
                    StateReason::NotDelivered,
                    format!("Secret {} does not hold revision {revision}", target.key),
                );
            }
            _ => {}
        }
    }
    // Its tokens may have died there, and nothing can tell.
    if let Some(problem) = rotation.cut_off_by() {
        return caused_by(Unknown, &problem);
    }
    if state.runtime.doubts.was_rejected(current) {
        return verdict(
            Unknown,
            StateReason::Rejected,
            format!("revision {revision} was rejected once, and is asked about again"),
        );
    }
    verdict(True, StateReason::TokenDelivered, format!("every target holds revision {revision}"))
}

/// The reason is `Ended` only once no token can work.
fn ended(end: Time, State { ledger, settings, .. }: &State, problems: &[Problem], now: Time) -> Verdict {
    let ended = format!("the rotation ended at {}", stamp(end));
    let Some(until) = ledger.may_work_until(settings.auth_cache_ttl).filter(|&until| now < until) else {
        return verdict(
            False,
            StateReason::Ended,
            format!("{ended}, and any token that it had is revoked or has expired"),
        );
    };
    let cause = match problems.first() {
        Some(problem) => problem.to_string(),
        None if ledger.unrevocable_until().is_some() => "it has no marker".to_owned(),
        None => "it is not proven dead".to_owned(),
    };
    verdict(
        False,
        StateReason::Ending,
        format!("{ended}, but a token may work until {}: {cause}", stamp(until)),
    )
}

fn deleting(rotation: &Rotation, ledger: &Ledger, problems: &[Problem]) -> String {
    let (Some(problem), Some(until)) = (problems.first(), ledger.unrevoked_until()) else {
        return "the tokens are being revoked".to_owned();
    };
    let wait = format!(
        "the deletion waits until the tokens are revoked, or have expired at {}: {problem}",
        stamp(until)
    );
    match rotation.named_remote() {
        Some(remote) => format!(
            "{wait}. If the cluster is gone for good, run `tokenrotor cluster remove {} --force`",
            remote.cluster
        ),
        None => wait,
    }
}

fn reconciling(
    rotation: &Rotation,
    ledger: &Ledger,
    mismatch: Option<&Cause>,
    problems: &[Problem],
) -> Option<Verdict> {
    if let Some(problem) = problems.first() {
        return Some(caused_by(True, problem));
    }
    if let Some(remote) = rotation.named_remote().filter(|_| rotation.is_deletion_deferred()) {
        let message = format!(
            "it is deleted, and goes on until no other rotation names {} and no other cluster uses its credential",
            remote.cluster
        );
        return Some(verdict(True, StateReason::DeletionDeferred, message));
    }
    let cause = mismatch.filter(|_| !rotation.is_suspended())?;
    Some(verdict(
        True,
        StateReason::WaitingForSlot,
        format!("a new token is due ({cause}), {}", wait_for_slot(rotation, ledger)),
    ))
}

pub fn wait_for_slot(rotation: &Rotation, ledger: &Ledger) -> String {
    match &ledger.previous {
        _ if rotation.is_suspended() => "but the rotation is suspended".to_owned(),
        Some(previous) if previous.issued.marker.is_some() => {
            let until = stamp(schedule::end_of_previous(previous, ledger.current.as_ref()));
            format!("but both slots are taken until {until}: `tokenrotor finalize` frees one now")
        }
        _ => "and is next in line".to_owned(),
    }
}

fn preflight_passed(problem: Option<Problem>) -> Verdict {
    match problem {
        Some(problem) => caused_by(False, &problem),
        None => verdict(
            True,
            StateReason::Passed,
            "the ServiceAccount consents, and the operator has the rights that it needs",
        ),
    }
}

fn verified(ledger: &Ledger, backoffs: &Backoffs) -> Option<Verdict> {
    let failure = backoffs.get(&Task::Issue).map(|backoff| &backoff.problem);
    if let Some(problem) =
        failure.filter(|problem| matches!(problem.reason, Reason::TokenRejected | Reason::ReviewRefused))
    {
        return Some(caused_by(False, problem));
    }
    let current = ledger.current.as_ref()?;
    let revision = current.revision;
    Some(match current.check {
        Check::Passed => {
            verdict(True, StateReason::Accepted, format!("the API server accepted revision {revision}"))
        }
        Check::Skipped(status) => verdict(Unknown, StateReason::Skipped, events::skipped(revision, status)),
        Check::Unchecked => verdict(
            Unknown,
            StateReason::Recovered,
            format!("the check of revision {revision} was lost with the ledger"),
        ),
    })
}

fn delivered(targets: Targets<'_>) -> Option<Verdict> {
    targets.rotation.spec.as_ref().ok().filter(|_| !targets.rotation.is_deleted)?;
    let states: Vec<_> = targets.listed().map(|target| targets.state(target)).collect();
    let failures = states.iter().filter_map(|state| match state {
        TargetProgress::Failed(problem) | TargetProgress::NotPassedOn(problem) => Some(problem),
        _ => None,
    });
    let failures: Vec<&Problem> = failures.collect();
    Some(match (failures.first(), &targets.ledger.current) {
        (Some(first), _) => {
            let messages: Vec<String> = failures.iter().map(ToString::to_string).collect();
            verdict(False, first.reason, messages.join("; "))
        }
        (None, Some(current)) if !states.contains(&TargetProgress::Pending) => {
            verdict(True, StateReason::Delivered, format!("every target holds revision {}", current.revision))
        }
        (None, Some(current)) => verdict(
            False,
            StateReason::NotDelivered,
            format!("some target does not hold revision {} yet", current.revision),
        ),
        (None, None) => verdict(False, StateReason::NoToken, "there is no token to deliver"),
    })
}

/// The worst state among the tokens that were replaced.
fn previous_revoked(targets: Targets<'_>, now: Time) -> Option<Verdict> {
    let ledger = targets.ledger;
    let with_outcome = |outcome: Outcome| ledger.history().find(move |record| record.outcome == outcome);
    let reporting =
        |status, record: &RetiredToken| verdict(status, &record.outcome, events::describe(record));
    if let Some(record) = with_outcome(Outcome::StillAccepted) {
        return Some(reporting(False, record));
    }
    let unbound =
        ledger.previous.iter().map(|previous| &previous.issued).filter(|issued| issued.marker.is_none());
    if let Some(last) = unbound.map(|issued| issued.expires_at).chain(ledger.unrevocable_until()).max() {
        let message = format!("replaced tokens have no marker, and stay valid until {}", stamp(last));
        return Some(verdict(False, Outcome::ValidUntilExpiry, message));
    }
    if let Some(previous) = &ledger.previous {
        return Some(outgoing(previous, targets, now));
    }
    let record = with_outcome(Outcome::Revoking).or_else(|| ledger.history().next())?;
    let status = match record.outcome {
        Outcome::Revoked | Outcome::Expired => True,
        Outcome::Revoking => False,
        _ => Unknown,
    };
    Some(reporting(status, record))
}

fn outgoing(previous: &Outgoing, targets: Targets<'_>, now: Time) -> Verdict {
    let revision = previous.issued.revision;
    let name = |target: &TargetView| match targets.state(target) {
        TargetProgress::AwaitingPods => format!("the Pods of Secret {}", target.key),
        _ => format!("Secret {}", target.key),
    };
    let awaited: Vec<String> = targets.holding_back(previous).map(name).collect();
    match previous.grace_ends_at {
        Some(end) if now < end || awaited.is_empty() => {
            verdict(False, StateReason::InGrace, format!("revision {revision} works until {}", stamp(end)))
        }
        _ => {
            let awaited = if awaited.is_empty() { "a new token".to_owned() } else { awaited.join(", ") };
            let limit = stamp(schedule::delivery_limit(&previous.issued, targets.ledger.current.as_ref()));
            let message =
                format!("revision {revision} is kept while waiting for {awaited}, at most until {limit}");
            verdict(False, StateReason::AwaitingDelivery, message)
        }
    }
}

fn warning(targets: Targets<'_>, checks: &Preflight, is_outdated: bool, now: Time) -> Option<Verdict> {
    let Targets { rotation, ledger, .. } = targets;
    let spec = rotation.spec.as_ref().ok()?;
    // A token that was minted for an earlier spec says nothing of what the server grants for this one.
    let current = ledger.current.iter().filter(|current| current.restored_until.is_none() && !is_outdated);
    let timing = current.flat_map(|current| warnings::about_token(rotation, current));
    let mut all = pods::warnings(targets, now);
    all.extend(warnings::about_address(spec, &checks.endpoints, |key| {
        targets.all.iter().find(|it| it.key == *key)?.secret().filter(|it| !rotation.owner.owns(it))
    }));
    all.extend(windows::about_next_rotation(rotation, ledger, now).filter(|_| !is_outdated));
    all.extend(windows::about_revocation(spec, ledger));
    all.extend(timing);
    if all.iter().all(|warning| warning.reason != WarningReason::GraceShortened) {
        all.extend(windows::about_grace(spec, ledger));
    }
    all.extend(pods::not_checked_in_grace(targets));
    let messages: Vec<String> = all.iter().map(ToString::to_string).collect();
    Some(verdict(True, all.first()?.reason, messages.join(Warning::SEPARATOR)))
}
