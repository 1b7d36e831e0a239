//! Tokens that died without being asked to, and markers that no token in use is bound to.

use super::save::LedgerWriter;
use crate::{
    api::Cause,
    rotation::{
        evidence::{Marker, Review, Slots, Verdict},
        ledger::{Check, Issued, Ledger},
        state::{Reviews, Rotation, RuntimeState, TargetView, Targets, Task, preflight::Preflight},
        step::Step,
        time::Time,
    },
};

pub fn retire_dead_tokens(slots: &Slots, checks: Option<&Preflight>, reviews: &Reviews, ledger: &mut Ledger) {
    if let Some(cause) =
        ledger.previous.as_ref().and_then(|previous| cause_of_death(&previous.issued, slots, checks))
    {
        ledger.retire_previous(Some(cause));
    }
    let Some(current) = &ledger.current else { return };
    let is_rejected = reviews.get(&current.revision).map(Review::verdict) == Some(Verdict::Rejected);
    if let Some(cause) = cause_of_death(current, slots, checks).or(is_rejected.then_some(Cause::Rejected)) {
        ledger.retire_current(cause);
    }
}

fn cause_of_death(issued: &Issued, slots: &Slots, checks: Option<&Preflight>) -> Option<Cause> {
    if issued.has_lost_its_marker(slots) {
        return Some(Cause::MarkerDeleted);
    }
    let account = checks?.account.as_ref().ok()?;
    let bound_to = issued.token.as_ref()?.claims().kubernetes.serviceaccount.as_ref()?;
    account.as_ref().is_none_or(|account| account.uid != bound_to.uid).then_some(Cause::ServiceAccountDeleted)
}

/// Checks a token that was recovered from a target. At the periodic check, it also finds a token that died
/// of a cause that shows nowhere else, such as a new signing key.
pub fn probe_current(
    ledger: &Ledger,
    reviews: &Reviews,
    runtime: &RuntimeState,
    is_check_due: bool,
    now: Time,
) -> Option<Step> {
    let current = ledger.current.as_ref().filter(|current| now < current.expires_at)?;
    let revision = current.revision;
    let is_unchecked = current.check == Check::Unchecked && runtime.check.rejected_once.is_none();
    let is_due = (is_unchecked || is_check_due) && !reviews.contains_key(&revision);
    let credential =
        current.credential().filter(|_| is_due && runtime.backoffs.allow(&Task::Probe(revision)))?;
    Some(Step::Probe { revision, credential })
}

/// Enters the check of a recovered token, which makes it deliverable.
pub fn enter_check(rotation: &Rotation, reviews: &Reviews, ledger: &mut Ledger) {
    if let Some(current) = ledger.current.as_mut().filter(|current| current.check == Check::Unchecked)
        && let (Some(review), Ok(spec)) = (reviews.get(&current.revision), &rotation.spec)
        && let Ok(checked) = current.checked(review, spec.verification)
    {
        *current = checked;
    }
}

/// A marker that the ledger does not name is left over from a crash, or belongs to a paused operator. So
/// the ledger is written first, which makes that operator's commit fail.
pub fn clear_stray_marker(
    writer: &LedgerWriter<'_>,
    markers: &[Marker],
    targets: Targets<'_>,
    is_revoking: bool,
) -> Option<Step> {
    let &LedgerWriter { rotation, ledger, stored, backoffs } = writer;
    let stray =
        markers.iter().find(|marker| !ledger.uses(marker) && backoffs.allow(&Task::Revoke(marker.slot)))?;
    // A target that could not be read, or is not known for want of a spec, may carry its token.
    let may_be_in_use = rotation.spec.is_err() || targets.all.iter().any(TargetView::is_unread);
    if may_be_in_use && !is_revoking {
        None
    } else if stored.is_fenced {
        Some(Step::DeleteMarker(stray.clone()))
    } else {
        writer.can_write().then(|| writer.write(ledger.clone()))
    }
}
