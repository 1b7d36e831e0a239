//! Tokens that died without being asked to, and markers that no token in use is bound to.

use super::save::LedgerWriter;
use crate::{
    api::Cause,
    evidence::{Control, Marker},
    rotation::{
        ledger::{Check, Issued, Ledger},
        schedule,
        spec::Rotation,
        state::{Reviews, State, TargetView, Task},
        step::Step,
    },
    time::Time,
};

/// Retires the tokens that are certain to be dead. A token that is only rejected is replaced first and gets
/// its grace period, unless its replacement needs the slot.
pub fn retire_dead_tokens(state: &State, ledger: &mut Ledger) {
    let is_slot_needed = state.slots.free().next().is_none() && state.can_mint();
    let cause_of_death = |issued: &Issued| {
        let doubt = state.doubt(issued).filter(|doubt| doubt.is_certain)?;
        Some(doubt.cause).filter(|cause| *cause != Cause::Rejected || is_slot_needed)
    };
    if let Some(cause) = ledger.previous.as_ref().and_then(|previous| cause_of_death(&previous.issued)) {
        ledger.retire_previous(Some(cause));
    } else if let Some(cause) = ledger.current.as_ref().and_then(cause_of_death) {
        ledger.retire_current(cause);
    }
}

/// Checks a token that was recovered from a target. At the periodic check, it also finds a token that died
/// of a cause that shows nowhere else, such as a new signing key.
pub fn probe_current(state: &State, now: Time) -> Option<Step> {
    let State { ledger, reviews, runtime, slots, .. } = state;
    let current =
        ledger.current.as_ref().filter(|it| now < it.expires_at && !it.has_lost_its_marker(slots))?;
    let revision = current.revision;
    // Whoever put another token in a target may know that ours is dead, as `cluster add` does.
    let is_unproven = current.check == Check::Unchecked
        || state.targets().not_backing_off().any(|target| target.has_an_unknown_token(ledger));
    let is_due = schedule::is_check_due(state) || (is_unproven && !runtime.doubts.was_rejected(current));
    let may_ask = !reviews.contains_key(&revision) && runtime.backoffs.allow(&Task::Probe(revision));
    let credential = current.credential(Control::SigningKeys).filter(|_| is_due && may_ask)?;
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
pub fn clear_stray_marker(state: &State, markers: &[Marker]) -> Option<Step> {
    let (State { rotation, ledger, stored, slots, .. }, backoffs) = (state, &state.runtime.backoffs);
    let stray =
        markers.iter().find(|marker| !ledger.uses(marker) && backoffs.allow(&Task::Revoke(marker.slot)))?;
    // A target that could not be read, or is not known for want of a spec, may carry its token.
    let may_be_in_use = rotation.spec.is_err() || state.target_views.iter().any(TargetView::is_unread);
    if may_be_in_use && !state.is_revoking() {
        None
    } else if stored.is_fenced {
        Some(match slots[stray.slot].note().and_then(|note| note.pending_version.clone()) {
            Some(version) => Step::ClearMarker { marker: stray.clone(), version },
            None => Step::DeleteMarker(stray.clone()),
        })
    } else {
        let writer = LedgerWriter::new(state);
        writer.can_write().then(|| writer.write(ledger.clone()))
    }
}
