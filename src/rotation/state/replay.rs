//! Keeps an old `revoke` from being served twice. It can come back from Git or a backup, while the ledger that
//! remembered it is lost.

use crate::{
    api::{
        RequestKind::Revoke,
        RequestResult::{Done, Refused},
    },
    evidence::{Note, Slots},
    rotation::{ledger::Ledger, spec::Rotation},
};

/// Answers a `revoke` that is older than every marker, or that may be.
pub fn answer_old_revoke(rotation: &Rotation, slots: &Slots, is_ledger_new: bool, ledger: &mut Ledger) {
    let unseen = rotation.requests.get(&Revoke).filter(|id| !ledger.has_seen(Revoke, id));
    let pending = ledger.request(Revoke).filter(|last| last.is_pending()).map(|last| &last.id);
    let Some(id) = unseen.or(pending).cloned() else { return };

    let all_say = |is_so: &dyn Fn(&Note) -> bool| {
        let mut occupied = slots.iter().map(|(_, slot)| slot).filter(|slot| !slot.is_cleared());
        !slots.are_cleared() && occupied.all(|slot| slot.note().is_some_and(is_so))
    };
    let (result, message) = if all_say(&|note| note.after_revoke.as_ref() == Some(&id)) {
        (Done, "the markers are deleted")
    } else if all_say(&|note| note.seen_revokes.contains(&id)) {
        (Refused, "this request is older than the tokens in use: to revoke them, ask again with a new id")
    } else if is_ledger_new && slots.unknown().any(|(_, note)| note.token.is_none()) {
        // A marker without a seal has no list of requests either.
        (Refused, "this request may be older than the tokens in use: to revoke them, ask again with a new id")
    } else {
        return;
    };
    ledger.enter_request(Revoke, &id, None);
    ledger.answer(Revoke, result, message);
}
