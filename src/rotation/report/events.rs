//! What is worth an Event and a record in the operator's log.
//!
//! They come from comparing the ledger with what was announced, not from steps. So a write whose reply
//! was lost, or that was followed by a crash, is still announced by a later reconcile.

use super::{in_whole_seconds, warnings, windows};
use crate::{
    api::{
        Cause, Condition, Outcome, RequestKind, RequestResult, RequestStatus, RetiredToken, Slot,
        TokenRotationStatus, TokenStatus,
    },
    evidence,
    rotation::{
        ledger::{Check, Issued},
        problem::{Reason, StateReason, Warning, WarningReason},
        spec::{Act, RemoteRef, Rotation},
        state::{Announced, Restarted, State, problems},
    },
    time::stamp,
};

#[derive(Clone, Debug, Eq, PartialEq)]
pub enum RotationEvent {
    Issued {
        token: TokenStatus,
        check: Check,
    },
    RolledBack(TokenStatus),
    Retired(RetiredToken),
    Restarted {
        workload: String,
        revision: i64,
    },
    Warning(Warning),
    /// A condition that is new in the status, and needs attention.
    Condition(Condition),
}

fn warning(reason: WarningReason, message: impl Into<String>) -> RotationEvent {
    RotationEvent::Warning(Warning::new(reason, message))
}

impl RotationEvent {
    pub fn is_warning(&self) -> bool {
        match self {
            Self::Issued { .. } | Self::RolledBack(_) | Self::Restarted { .. } => false,
            Self::Retired(record) => matches!(record.outcome, Outcome::StillAccepted | Outcome::Unconfirmed),
            Self::Warning(_) | Self::Condition(_) => true,
        }
    }

    /// Whether a marker was found back, or found gone.
    pub fn hints_at_a_restore(&self) -> bool {
        match self {
            Self::Retired(record) => record.cause == Cause::MarkerDeleted,
            Self::Warning(warning) => warning.reason == WarningReason::TokenRevived,
            _ => false,
        }
    }

    pub fn reason(&self) -> String {
        match self {
            Self::Issued { .. } => "Issued".to_owned(),
            Self::RolledBack(_) => "RolledBack".to_owned(),
            Self::Retired(record) => record.outcome.to_string(),
            Self::Restarted { .. } => "Restarted".to_owned(),
            Self::Warning(warning) => warning.reason.to_string(),
            Self::Condition(condition) => condition.reason.clone(),
        }
    }

    pub fn message(&self) -> String {
        match self {
            Self::Issued { token, .. } => {
                format!("revision {} was issued, and expires at {}", token.revision, stamp(token.expires_at))
            }
            Self::RolledBack(token) => format!("revision {} is current again", token.revision),
            Self::Retired(record) => describe(record),
            Self::Restarted { workload, revision } => {
                format!("{workload} was restarted for revision {revision}")
            }
            Self::Warning(warning) => warning.to_string(),
            Self::Condition(condition) => condition.message.clone(),
        }
    }

    /// The problems and refusals that are new in a status.
    pub fn between(before: &TokenRotationStatus, after: &TokenRotationStatus) -> Vec<Self> {
        use WarningReason::{NoPublicAddress, NoWindowFits, PodsNeedRestart, RolloutStuck};
        let is_about_pods = |it: &Condition| it.reason == PodsNeedRestart || it.reason == RolloutStuck;
        let is_worth_an_event = |it: &&Condition| match it.kind.as_str() {
            Condition::STALLED | Condition::RECONCILING => it.reason != StateReason::WaitingForSlot,
            // The other warnings are announced with each token.
            Condition::WARNING => {
                it.reason == NoPublicAddress || it.reason == NoWindowFits || is_about_pods(it)
            }
            _ => false,
        };
        // The same Pods are news again when their token dies.
        let is_new = |now: &&Condition| {
            let then = before.condition(&now.kind);
            then.is_none_or(|then| {
                then.reason != now.reason || (is_about_pods(now) && then.message != now.message)
            })
        };
        let problems = after.conditions.iter().filter(is_worth_an_event).filter(is_new);
        let refusals = new_answers(before, after)
            .filter(|(_, request)| request.result == RequestResult::Refused)
            .map(|(kind, request)| {
                warning(WarningReason::RequestRefused, format!("{kind} was refused: {}", request.message))
            });
        problems.cloned().map(Self::Condition).chain(refusals).collect()
    }
}

/// The requests that a status is the first to answer.
pub fn new_answers<'a>(
    before: &'a TokenRotationStatus,
    after: &'a TokenRotationStatus,
) -> impl Iterator<Item = (RequestKind, &'a RequestStatus)> {
    RequestKind::ALL.into_iter().filter_map(|kind| {
        let request = after.requests.get(kind).filter(|request| !request.is_pending())?;
        let is_known = |known: &RequestStatus| known.id == request.id && known.result == request.result;
        (!before.requests.get(kind).is_some_and(is_known)).then_some((kind, request))
    })
}

/// The signatures that a status is the first to show, as answered requests. A change of the end counts even if
/// nobody has signed it.
pub fn new_acts(
    rotation: &Rotation,
    after: &TokenRotationStatus,
) -> impl Iterator<Item = (Act, RequestStatus)> {
    let before = &rotation.status;
    // `create --for` signs its rotation as it resumes it.
    let is_yet_to_begin = rotation.generation == 1 && rotation.is_suspended();
    let has_another_end = before.ends_at != after.ends_at && !is_yet_to_begin;
    Act::BOTH.into_iter().filter_map(move |act| {
        let signature = act
            .published(after)
            .filter(|now| act.published(before).is_none_or(|then| !then.says_the_same_as(now)));
        let (id, requester) = match signature {
            Some(signature) => (signature.id.clone(), Some(Box::new(signature.requester.clone()))),
            None if act == Act::Grant && has_another_end => {
                (format!("{}/{}", rotation.uid, rotation.generation), None)
            }
            None => return None,
        };
        let message = match (act, after.ends_at) {
            (Act::Grant, Some(end)) => format!("the access ends at {}", stamp(end)),
            (Act::Grant, None) => "the access has no end".to_owned(),
            (Act::Suspend, _) => "no token is minted".to_owned(),
        };
        let (result, cluster_id, earlier) = (RequestResult::Done, None, Vec::new());
        Some((act, RequestStatus { id, result, message, cluster_id, requester, earlier }))
    })
}

/// What has happened to the tokens since this was last called.
pub fn take_events(
    State { rotation, ledger, warnings, restarts, runtime, .. }: &mut State,
) -> Vec<RotationEvent> {
    let announced = &mut runtime.announced;
    let mut events: Vec<_> = warnings.drain(..).map(RotationEvent::Warning).collect();
    events.extend(
        restarts
            .drain(..)
            .map(|Restarted { workload, revision }| RotationEvent::Restarted { workload, revision }),
    );
    let retired = ledger.history().rev().filter(|record| is_news(record, announced));
    events.extend(retired.map(|record| RotationEvent::Retired(in_whole_seconds(record))));
    if let Some(current) =
        ledger.current.as_ref().filter(|current| announced.current != Some(current.revision))
    {
        let spec = rotation.spec.as_ref().ok();
        events.extend(introduce(current, rotation));
        let replaced = spec.zip(announced.current);
        let outside = replaced.and_then(|(spec, replaced)| windows::about_issue(spec, ledger, replaced));
        events.extend(outside.map(RotationEvent::Warning));
    }
    announced.current = ledger.current.as_ref().map(|current| current.revision);
    announced.outcomes = ledger.history().map(|record| (record.revision, record.outcome.clone())).collect();
    events
}

fn is_news(record: &RetiredToken, announced: &Announced) -> bool {
    match announced.outcomes.get(&record.revision) {
        _ if record.outcome == Outcome::Revoking => false,
        // Its expiry was announced with its retirement.
        Some(Outcome::ValidUntilExpiry) => false,
        Some(outcome) => *outcome != record.outcome,
        None => record.revision >= announced.floor,
    }
}

fn introduce(current: &Issued, rotation: &Rotation) -> Vec<RotationEvent> {
    let (token, check) = (current.status(None), current.check);
    let mut events = vec![match current.restored_until {
        Some(_) => RotationEvent::RolledBack(token),
        None => RotationEvent::Issued { token, check },
    }];
    if let Check::Skipped(status) = check {
        events.push(warning(WarningReason::VerificationSkipped, skipped(current.revision, status)));
    }
    let Some(spec) = rotation.spec.as_ref().ok().filter(|_| current.restored_until.is_none()) else {
        return events;
    };
    events.extend(warnings::about_token(rotation, current).into_iter().map(RotationEvent::Warning));
    if spec.asked.webhook.as_ref().is_some_and(|webhook| webhook.api_group == "*") {
        let message = "this token attests every API group, which is meant for kube-apiserver alone";
        events.push(warning(WarningReason::WildcardAttestation, message));
    }
    events
}

/// What is left undone when a deleted rotation is let go.
pub fn on_deletion(state: &State) -> Option<RotationEvent> {
    let may_be_alive = |record: &&RetiredToken| match record.outcome {
        Outcome::Unconfirmed => {
            record.evidence.marker_deleted_at.is_none() && record.cause != Cause::ClusterChanged
        }
        _ => evidence::is_open(record) || record.outcome == Outcome::ValidUntilExpiry,
    };
    // With its own marker deleted, the hub is meant to be locked out.
    if state.rotation.renews_credential() && !state.ledger.history().any(|record| may_be_alive(&record)) {
        return None;
    }
    let problems = problems::all(state).into_iter().filter(|problem| problem.reason != Reason::InvalidSpec);
    let tokens = state.ledger.history().filter(may_be_alive).map(describe);
    let left: Vec<String> =
        tokens.chain(problems.map(|problem| problem.to_string())).chain(how_to_revoke(state)).collect();
    (!left.is_empty()).then(|| warning(WarningReason::DeletedWithoutProof, left.join("; ")))
}

/// The record of each token that a status leaves without an outcome.
pub fn abandoned(status: &TokenRotationStatus) -> impl Iterator<Item = RetiredToken> {
    let in_use = status.in_use().map(|token| unproven(token, Cause::RotationDeleted));
    let open = status.history.iter().filter(|record| record.outcome == Outcome::Revoking);
    in_use.chain(open.map(|record| RetiredToken { outcome: Outcome::Unconfirmed, ..record.clone() }))
}

/// The record of a token of which nothing was seen after its retirement.
pub fn unproven(token: &TokenStatus, cause: Cause) -> RetiredToken {
    let TokenStatus { revision, slot, credential_id, issued_at, expires_at, .. } = token.clone();
    let outcome = if slot.is_some() { Outcome::Unconfirmed } else { Outcome::ValidUntilExpiry };
    let (marker_uid, evidence, requester) = Default::default();
    RetiredToken {
        revision,
        credential_id,
        marker_uid,
        issued_at,
        expires_at,
        cause,
        outcome,
        evidence,
        requester,
    }
}

fn how_to_revoke(State { rotation, slots, .. }: &State) -> Option<String> {
    let RemoteRef { cluster, namespace, .. } = rotation.named_remote().filter(|_| !slots.are_cleared())?;
    let (a, b) = (rotation.marker(Slot::A)?.name, rotation.marker(Slot::B)?.name);
    Some(format!(
        "to revoke its tokens, run on {cluster}: kubectl -n {namespace} delete secret --ignore-not-found {a} {b}"
    ))
}

/// A retired token's outcome, in words.
pub fn describe(record: &RetiredToken) -> String {
    let RetiredToken { revision, evidence, .. } = record;
    let at = |time: Option<_>| time.map_or("an unknown time".to_owned(), stamp);
    let deleted = match evidence.marker_deleted_at {
        Some(time) => format!("its marker was deleted at {}", stamp(time)),
        None => "its marker was not seen deleted".to_owned(),
    };
    match &record.outcome {
        Outcome::Revoking if evidence.marker_deleted_at.is_none() => {
            format!("the marker of revision {revision} is to be deleted")
        }
        Outcome::Revoking => format!("revision {revision} awaits its proof; {deleted}"),
        Outcome::Revoked => {
            format!("revision {revision} was rejected at {}; {deleted}", at(evidence.rejected_at))
        }
        Outcome::StillAccepted => {
            format!(
                "revision {revision} was still accepted at {}, although {deleted}",
                at(evidence.last_accepted_at)
            )
        }
        Outcome::Unconfirmed => format!("revision {revision} could not be probed; {deleted}"),
        Outcome::ValidUntilExpiry => {
            format!("revision {revision} has no marker, and stays valid until {}", stamp(record.expires_at))
        }
        Outcome::Expired => format!("revision {revision} expired at {}", stamp(record.expires_at)),
        Outcome::Other(outcome) => format!("revision {revision} is {outcome}"),
    }
}

pub fn skipped(revision: i64, status: u16) -> String {
    format!(
        "revision {revision} was not checked, since the API server refused the review (HTTP {status}): \
         allow the operator to create tokenreviews"
    )
}
