//! Taking in requests. Each enters the ledger as pending, and is answered in the same write that carries
//! it out, so that a crash can neither lose it nor repeat it.

use crate::{
    api::{RequestKind, RequestResult},
    rotation::{ledger::Ledger, spec::Rotation, state::Settings},
};

pub fn enter(rotation: &Rotation, settings: &Settings, ledger: &mut Ledger) {
    for (&kind, id) in &rotation.requests {
        let mut requester = rotation.requesters.get(&kind).cloned();
        requester.iter_mut().for_each(|requester| requester.verified &= settings.checks_requesters);
        ledger.enter_request(kind, id, requester);
    }
    if rotation.is_suspended() {
        ledger.answer(
            RequestKind::Rotate,
            RequestResult::Refused,
            "the rotation is suspended: resume it, then ask again",
        );
    }
}
