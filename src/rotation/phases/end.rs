//! The end of a rotation: its tokens die as by a `revoke`, its targets are let go, and it stays as the record.

use super::deliver;
use crate::{
    api::{RequestKind, RequestResult},
    rotation::{
        ledger::Ledger,
        spec::Act,
        state::{State, Task},
        step::Step,
    },
};

/// The rotation comes from a cache, which may not show yet that its end was moved. This write changes nothing, and
/// is a conflict in that case. Any other failure does not put the end off.
pub fn confirm(state: &State) -> Option<Step> {
    let State { rotation, ledger, stored, runtime, .. } = state;
    let is_due = is_due(state) && !stored.is_rotation_confirmed && runtime.backoffs.allow(&Task::Finalizer);
    (is_due && (ledger.has_tokens_in_use() || release_target(state).is_some()))
        .then(|| Step::SetFinalizers(rotation.finalizers.clone()))
}

/// The tokens are retired even if the ledger cannot be written.
pub fn retire_tokens(state: &State, ledger: &mut Ledger) {
    if is_due(state) {
        ledger.retire_at_the_end(state.signature(Act::Grant).as_ref().map(|signature| &signature.requester));
        let why = "the rotation has ended: move spec.endsAt, which issues a new token";
        ledger.answer(RequestKind::Rotate, RequestResult::Refused, why);
    }
}

/// Until the ledger is stored, a target may have the only copy of a token that awaits its proof.
pub fn release_target(state: &State) -> Option<Step> {
    let State { rotation, ledger, stored, .. } = state;
    let is_needed = !stored.is_up_to_date && ledger.has_open_proofs();
    if !is_due(state) || ledger.has_tokens_in_use() || is_needed {
        return None;
    }
    state.targets().not_backing_off().find_map(|target| deliver::release(target, &rotation.owner))
}

/// Without its RemoteCluster, a rotation's ledger cannot be written and its markers have no names.
fn is_due(State { has_ended, rotation, .. }: &State) -> bool {
    *has_ended && !rotation.is_deleted && !rotation.is_issuer_unavailable()
}
