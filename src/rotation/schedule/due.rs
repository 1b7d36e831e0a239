//! Whether a new token is due, and why.

use super::Schedule;
use crate::{
    api::{Cause, RequestKind},
    rotation::{
        ledger::Ledger,
        state::{Rotation, preflight::Preflight},
        time::Time,
    },
};

pub fn due(rotation: &Rotation, ledger: &Ledger, checks: Option<&Preflight>, now: Time) -> Option<Cause> {
    rotation.spec.as_ref().ok().filter(|spec| !spec.suspend)?;
    mismatch(rotation, ledger, checks)
        .or_else(|| ledger.is_pending(RequestKind::Rotate).then_some(Cause::RotateRequested))
        .or_else(|| {
            next_rotation_at(rotation, ledger).is_none_or(|time| time <= now).then_some(Cause::Scheduled)
        })
}

pub fn next_rotation_at(rotation: &Rotation, ledger: &Ledger) -> Option<Time> {
    let spec = rotation.spec.as_ref().ok().filter(|spec| !spec.suspend)?;
    Some(Schedule::of(ledger.current.as_ref()?, spec.rotate_every, &rotation.owner.uid).planned)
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
