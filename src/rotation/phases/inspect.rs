//! The `inspect` request. A record of a revocation says nothing of a restore since, so a command that cannot
//! reach a remote asks the operator to look at the slots now.

use crate::{
    api::{
        RequestKind::Inspect,
        RequestResult::{Done, Refused},
    },
    evidence::{SlotState, Slots},
    rotation::{ledger::Ledger, spec::Rotation},
};

/// The request stays pending while a slot cannot be read, or has a marker that is about to be deleted.
pub fn serve(rotation: &Rotation, slots: &Slots, ledger: &mut Ledger) {
    let Some(names) = rotation.names() else { return };
    for (slot, state) in slots.iter() {
        match state {
            SlotState::Free | SlotState::Foreign => {}
            SlotState::Marked { .. } if state.marker(slot).is_some_and(|marker| ledger.uses(&marker)) => {}
            SlotState::Marked { .. } | SlotState::Unread(_) => return,
            SlotState::Held { uid, .. } => {
                if ledger.open_proofs().any(|(_, open)| open.marker.has_uid(uid)) {
                    return;
                }
            }
            SlotState::Unknown { .. } | SlotState::Unclaimed { .. } => {
                let message =
                    format!("the ledger does not know which token is bound to {}", names.marker(slot));
                return ledger.answer(Inspect, Refused, message);
            }
        }
    }
    ledger.answer(Inspect, Done, "no retired token has a marker");
}
