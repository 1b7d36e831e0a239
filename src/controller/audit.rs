//! One record in the operator's log for each issue, retirement and request, which outlives the history in
//! the status. The target and the field names are part of the interface.

use std::fmt::Display;

use crate::{
    api::{RequestStatus, names::ObjectKey},
    audit::TARGET,
    rotation::{Rotation, RotationEvent, ledger::Check, report},
    time::stamp,
};

pub fn log(rotation: &Rotation, event: &RotationEvent) {
    let service_account = rotation.spec.as_ref().ok().map(|spec| &spec.service_account);
    let cluster = rotation.named_remote().map(|remote| remote.cluster.as_str());
    log_for(rotation.key(), cluster, service_account, event);
}

/// For a rotation that has gone without the operator, as when someone removed its finalizer.
pub fn log_abandoned(rotation: &Rotation) {
    report::abandoned(&rotation.status).for_each(|record| log(rotation, &RotationEvent::Retired(record)));
}

pub fn log_for(
    key: &ObjectKey,
    cluster: Option<&str>,
    service_account: Option<&ObjectKey>,
    event: &RotationEvent,
) {
    macro_rules! record {
        ($event:literal, $token:ident, $($fields:tt)*) => {
            tracing::info!(
                target: TARGET,
                event = $event,
                namespace = key.namespace,
                rotation = key.name,
                cluster,
                service_account = service_account.map(|account| &account.name),
                service_account_namespace = service_account.map(|account| &account.namespace),
                revision = $token.revision,
                credential_id = $token.credential_id,
                issued_at = stamp($token.issued_at),
                expires_at = stamp($token.expires_at),
                $($fields)*
                "{}",
                event.message(),
            )
        };
    }
    match event {
        RotationEvent::Issued { token, check } => {
            let check = match check {
                Check::Passed => "Passed",
                Check::Skipped(_) => "Skipped",
                Check::Unchecked => "Recovered",
            };
            record!("issued", token, check,);
        }
        RotationEvent::RolledBack(token) => record!("rolled_back", token,),
        RotationEvent::Retired(token) => record!(
            "retired",
            token,
            cause = token.cause.to_string(),
            outcome = token.outcome.to_string(),
            marker_deleted_at = token.evidence.marker_deleted_at.map(stamp),
            last_accepted_at = token.evidence.last_accepted_at.map(stamp),
            rejected_at = token.evidence.rejected_at.map(stamp),
            probes = token.evidence.probes,
            requested_by = token.requester.as_ref().and_then(|requester| requester.user.as_deref()),
            reason = token.requester.as_ref().and_then(|requester| requester.reason.as_deref()),
            requester_verified = token.requester.as_ref().map(|requester| requester.verified),
        ),
        RotationEvent::Restarted { .. } => {
            tracing::info!(namespace = key.namespace, rotation = key.name, "{}", event.message());
        }
        RotationEvent::Warning(_) | RotationEvent::Condition(_) => {
            tracing::warn!(
                namespace = key.namespace,
                rotation = key.name,
                reason = event.reason(),
                "{}",
                event.message()
            );
        }
    }
}

/// For a request that was just answered, or a change of the spec that is recorded like one.
pub fn log_request(rotation: &Rotation, kind: impl Display, request: &RequestStatus) {
    let (key, requester) = (rotation.key(), request.requester.as_deref());
    tracing::info!(
        target: TARGET,
        event = "request",
        namespace = key.namespace,
        rotation = key.name,
        cluster = rotation.named_remote().map(|remote| remote.cluster.as_str()),
        request = kind.to_string(),
        id = request.id,
        result = request.result.to_string(),
        requested_by = requester.and_then(|requester| requester.user.as_deref()),
        reason = requester.and_then(|requester| requester.reason.as_deref()),
        requester_verified = requester.map(|requester| requester.verified),
        "{kind}: {}",
        request.message,
    );
}
