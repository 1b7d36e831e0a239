//! Whether a new token is due, and why.

use super::{Replacement, delivery_limit};
use crate::{
    api::{Cause, RequestKind},
    rotation::{checks::preflight::Preflight, ledger::Ledger, spec::Rotation},
    time::Time,
};

pub fn due(rotation: &Rotation, ledger: &Ledger, checks: Option<&Preflight>, now: Time) -> Option<Cause> {
    rotation.spec.as_ref().ok().filter(|spec| !spec.suspend)?;
    mismatch(rotation, ledger, checks)
        .or_else(|| ledger.is_pending(RequestKind::Rotate).then_some(Cause::RotateRequested))
        .or_else(|| {
            let is_time = next_rotation_at(rotation, ledger, now).is_some_and(|time| time <= now);
            (is_time || ledger.current.is_none()).then_some(Cause::Scheduled)
        })
}

/// It depends on `now` only once a window was missed.
pub fn next_rotation_at(rotation: &Rotation, ledger: &Ledger, now: Time) -> Option<Time> {
    next_replacement(rotation, ledger, now).map(|replacement| replacement.at)
}

/// A published grace period is kept, so the next token waits for that slot.
pub fn next_replacement(rotation: &Rotation, ledger: &Ledger, now: Time) -> Option<Replacement> {
    let spec = rotation.spec.as_ref().ok().filter(|spec| !spec.suspend)?;
    let current = ledger.current.as_ref().filter(|current| !rotation.ends_by(current.expires_at))?;
    let in_slot = ledger.previous.as_ref().filter(|previous| previous.issued.marker.is_some());
    let slot_is_free_at = in_slot.and_then(|previous| {
        Some(previous.grace_ends_at?.min(delivery_limit(&previous.issued, Some(current))))
    });
    let not_before = slot_is_free_at.unwrap_or(Time::MIN_UTC);
    let replacement = Replacement::of(current, spec, &rotation.uid, now.max(not_before));
    Some(Replacement { at: replacement.at.max(not_before), ..replacement })
}

/// Why the current token is not what the spec asks for.
pub fn mismatch(rotation: &Rotation, ledger: &Ledger, checks: Option<&Preflight>) -> Option<Cause> {
    let (current, spec) = (ledger.current.as_ref()?, rotation.spec.as_ref().ok()?);
    match (&current.asked, checks.and_then(Preflight::webhook_binding), &current.token) {
        (None, ..) => Some(Cause::Recovered),
        (Some(asked), ..) if *asked != spec.asked => Some(Cause::SpecChanged),
        (_, Some(binding), Some(token))
            if current.restored_until.is_none() && !binding.is_in(token.claims()) =>
        {
            Some(Cause::WebhookChanged)
        }
        _ => None,
    }
}
