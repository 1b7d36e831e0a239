//! The `revoke` request, and the deletion of a retired token's marker.

use crate::{
    api::{
        Binding, Cause,
        RequestKind::Revoke,
        RequestResult::{Done, Refused},
        Slot,
        names::RotationNames,
    },
    evidence::{Marker, SlotState, Slots},
    rbac::rights,
    rotation::{
        ledger::Ledger,
        spec::remote::ARE_ELSEWHERE,
        state::{State, Task},
        step::Step,
    },
    time::{Time, stamp},
};

/// Retires both tokens, and answers once no marker is left. Nothing is minted while the request is
/// pending, so it cannot kill the replacement.
pub fn serve(state: &State, ledger: &mut Ledger, now: Time) {
    let State { rotation, slots, .. } = state;
    if let Some(problem) = rotation.why_it_has_no_slots()
        && ledger.is_pending(Revoke)
        && !ledger.has_tokens_in_use()
        && ledger.unrevoked_until().is_none()
    {
        return ledger.answer(Revoke, Refused, format!("it has no token: {}", problem.cause));
    }
    // Without its RemoteCluster, there is no telling whether its token is the hub's credential.
    let Some(names) = rotation.names().filter(|_| ledger.is_pending(Revoke)) else { return };
    if let Some(refusal) = rotation.why_not_to_revoke() {
        return ledger.answer(Revoke, Refused, refusal);
    }
    let has_no_markers = match &rotation.spec {
        Ok(spec) => spec.binding != Binding::Marker,
        Err(_) => ledger.in_use().any(|issued| issued.marker.is_none()),
    };
    if has_no_markers {
        return ledger.answer(Revoke, Refused, why_it_cannot(ledger));
    }
    ledger.retire_all(Cause::RevokeRequested);
    if state.is_blind()
        && ledger.has_every_revision()
        && ledger.unrevoked_until().is_none_or(|time| time <= now)
    {
        let message = format!(
            "every token is dead, and the markers cannot be looked at: the namespace {} on the remote is probably deleted",
            names.namespace
        );
        return ledger.answer(Revoke, Done, message);
    }
    if !slots.are_cleared() {
        return;
    }
    let last_cluster_change = ledger.history().position(|record| record.cause == Cause::ClusterChanged);
    match last_cluster_change {
        None => ledger.answer(Revoke, Done, what_was_done(names, slots)),
        Some(0) => ledger.answer(Revoke, Refused, format!("the tokens {ARE_ELSEWHERE}")),
        Some(_) => ledger.answer(
            Revoke,
            Done,
            format!("{}; earlier tokens {ARE_ELSEWHERE}", what_was_done(names, slots)),
        ),
    }
}

fn what_was_done(names: RotationNames<'_>, slots: &Slots) -> String {
    let exceptions = slots.iter().map(|(slot, state)| match (names.marker(slot), state) {
        (key, SlotState::Held { .. }) => {
            format!(", but a finalizer holds {key}, and its token works for up to 70 s more")
        }
        (key, SlotState::Foreign) => format!("; Secret {key} is no marker, and was left alone"),
        _ => String::new(),
    });
    format!("the markers are deleted{}", exceptions.collect::<String>())
}

/// The answer for a rotation without markers.
pub fn why_it_cannot(ledger: &Ledger) -> String {
    match ledger.in_use().map(|issued| issued.expires_at).chain(ledger.unrevocable_until()).max() {
        Some(last) => format!(
            "tokens without markers cannot be revoked, and stay valid until {}: \
             to end them now, delete the ServiceAccount and create it again",
            stamp(last)
        ),
        None => "this rotation uses no markers, and has no valid token".to_owned(),
    }
}

pub fn delete_marker(state: &State, markers: &[Marker]) -> Option<Step> {
    let (State { rotation, ledger, stored, .. }, backoffs) = (state, &state.runtime.backoffs);
    // A `revoke` deletes every marker once a ledger write has fenced other operators. If the ledger is lost
    // it does not wait: either marker may have the leaked token, and no commit can succeed without a
    // ledger.
    let all_must_go =
        rotation.is_deleted || (state.is_revoking() && (stored.is_fenced || !stored.secret.is_intact()));
    let is_due = |marker: &&Marker| {
        (all_must_go || ledger.is_marked_for_deletion(marker)) && backoffs.allow(&Task::Revoke(marker.slot))
    };
    markers.iter().find(is_due).cloned().map(Step::DeleteMarker)
}

/// If a marker's read or deletion was refused, asks whether the operator still has that right. The answer
/// tells a grant that is gone from a refusal by a gateway or an admission webhook.
pub fn ask_about_refusal(state: &State) -> Option<Step> {
    let (State { rotation, ledger, slots, .. }, backoffs) = (state, &state.runtime.backoffs);
    let has_work = ledger.is_pending(Revoke)
        || ledger.open_proofs().any(|(it, _)| it.evidence.marker_deleted_at.is_none());
    let matters = rotation.is_deleted || (rotation.is_remote() && has_work);
    if !matters || state.lacks_rights.is_some() || !backoffs.allow(&Task::AskRight) {
        return None;
    }
    Slot::BOTH.into_iter().find_map(|slot| {
        let verb = match (&slots[slot], backoffs.get(&Task::Revoke(slot))) {
            (SlotState::Unread(fault), _) if fault.is_forbidden() => "get",
            (_, Some(backoff)) if backoff.is_refusal => "delete",
            _ => return None,
        };
        Some(Step::AskRight(rights::on_secret(verb, rotation.marker(slot)?)))
    })
}
