//! Keeps an old `revoke` from being served twice. It can come back from Git or a backup, while the ledger that
//! remembered it is lost.

use super::Rotation;
use crate::{
    api::{RequestKind::Revoke, RequestResult},
    rotation::{evidence::Slots, ledger::Ledger},
};

/// Answers a `revoke` that is older than every marker, or that may be.
pub fn answer_old_revoke(rotation: &Rotation, slots: &Slots, is_ledger_new: bool, ledger: &mut Ledger) {
    let unseen = rotation.requests.get(&Revoke).filter(|id| !ledger.has_seen(Revoke, id));
    let pending = ledger.request(Revoke).filter(|last| last.is_pending()).map(|last| &last.id);
    let Some(id) = unseen.or(pending).cloned() else { return };

    let mut standing = slots.iter().map(|(_, slot)| slot).filter(|slot| !slot.is_cleared());
    let was_served = !slots.are_cleared()
        && standing.all(|slot| slot.note().is_some_and(|note| note.after_revokes.contains(&id)));
    // A marker without a seal has no list of requests either.
    let may_be_old = is_ledger_new && slots.unknown().any(|(_, note)| note.token.is_none());
    let (result, message) = match (was_served, may_be_old) {
        (true, _) => (RequestResult::Done, "the markers are deleted"),
        (false, true) => (
            RequestResult::Refused,
            "this hub has no record of the rotation, so the request may be an old one that came back with its \
             manifest: to revoke the tokens, ask again with a new id",
        ),
        (false, false) => return,
    };
    ledger.enter_request(Revoke, &id, None);
    ledger.answer(Revoke, result, message);
}
