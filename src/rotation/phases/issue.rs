//! A new token, from its marker to the commit.
//!
//! A candidate lives only within one reconcile. Nobody else can commit it, so that reconcile may undo it
//! without a ledger write. After a crash, the next one finds a stray marker: see [`super::repair`].

use super::{deliver, preflight, save::LedgerWriter};
use crate::{
    api::{Binding, Cause, RequestKind, RequestResult, Slot},
    delivery::{SecretPatch, SecretRole},
    evidence::{Control, Marker, Note, Review, SlotState, Slots},
    rotation::{
        checks::preflight::Preflight,
        ledger::{Issued, Ledger},
        problem::{Problem, Reason},
        schedule,
        spec::Rotation,
        state::{Candidate, LedgerSecret, State, Task},
        step::{MintRequest, Step},
    },
    time::Time,
    token::{BoundObject, Token},
};

/// Why a new token is due.
fn due(state: &State, now: Time) -> Option<Cause> {
    doubt(state).or_else(|| schedule::due(&state.rotation, &state.ledger, state.checks(), now))
}

/// Why the current token may be dead. It is replaced like any other token, so it keeps working if it is alive.
fn doubt(state: &State) -> Option<Cause> {
    state.doubt_of_current().filter(|_| state.can_mint()).map(|doubt| doubt.cause)
}

/// The first step towards a new token, if one is due and nothing stands in its way.
pub fn begin(state: &State, now: Time) -> Option<Step> {
    due(state, now)?;
    let State { rotation, ledger, stored, slots, runtime, .. } = state;
    let (writer, targets, backoffs) = (LedgerWriter::new(state), state.targets(), &runtime.backoffs);
    let (spec, checks) = (rotation.spec.as_ref().ok()?, state.checks()?);
    let has_somewhere_to_go = targets.listed().any(|target| targets.ownership(target).is_ok());
    let is_allowed = backoffs.allow(&Task::Issue)
        && writer.can_write()
        && !ledger.is_pending(RequestKind::Revoke)
        && !ledger.is_pending(RequestKind::Rollback)
        && checks.allows_minting(rotation, spec)
        && slots_are_usable(state)
        && (has_somewhere_to_go || ledger.current.is_some());
    if !is_allowed {
        return None;
    }
    let first = match spec.binding {
        Binding::Marker => {
            let patch = match &rotation.owner.name_on_remote {
                None => SecretPatch::owned_by(&rotation.owner, SecretRole::Marker),
                Some(name) => {
                    SecretPatch::remote_marker(name, &spec.service_account.name, checks.account_uid()?)
                        .labelled_for(&rotation.owner)
                }
            };
            let last_revoke = ledger.published_request(RequestKind::Revoke);
            let patch = Note::for_new_marker(patch, rotation.is_remote(), last_revoke);
            Step::CreateMarker { slot: free_slot(slots, ledger)?, patch }
        }
        Binding::None | Binding::Webhook => mint(rotation, checks, None, now)?,
    };
    if !rotation.has_finalizer() {
        preflight::add_finalizer(rotation, backoffs)
    } else if stored.secret == LedgerSecret::Absent {
        // A commit always replaces a ledger and never creates one: a paused operator's create could succeed
        // just because someone has deleted the ledger that would have stopped it.
        Some(writer.write(ledger.clone()))
    } else if checks.is_account_cached {
        // A watch can lag, so no token is minted on a consent that was not just read.
        Some(Step::Preflight { spec: Box::new(spec.clone()), is_for_a_mint: true })
    } else {
        Some(first)
    }
}

/// If a token's marker seems to be gone, the new marker takes the same slot. The creation then fails if the old
/// marker is there after all, so no working token is replaced.
fn free_slot(slots: &Slots, ledger: &Ledger) -> Option<Slot> {
    let in_use = ledger.in_use().filter_map(|issued| Some(issued.marker.as_ref()?.slot));
    in_use.chain(Slot::BOTH).find(|&slot| slots[slot] == SlotState::Free)
}

/// If someone else's Secret takes a slot, a new token could not be rotated, so none is issued. The
/// exception is a replacement for consumers whose token has just died.
fn slots_are_usable(state: &State) -> bool {
    let State { ledger, slots, .. } = state;
    let is_replacement = doubt(state).is_some() || (ledger.current.is_none() && ledger.last_revision > 0);
    slots.iter().all(|(_, slot)| match slot {
        SlotState::Foreign | SlotState::Unclaimed { .. } => is_replacement,
        slot => !matches!(slot, SlotState::Unread(_)),
    })
}

/// The next step of an issue that has begun.
pub fn advance(state: &State, now: Time) -> Option<Step> {
    match state.candidate.as_ref()? {
        Candidate::Marked(marker) => mint(&state.rotation, state.checks()?, Some(marker), now),
        Candidate::Minted(issued) => issued.credential(Control::None).map(Step::Check),
        Candidate::Checked(issued) => Some(commit(state, issued, now)),
        Candidate::Abandoned(marker) => Some(Step::DeleteMarker(marker.clone())),
    }
}

fn commit(state: &State, issued: &Issued, now: Time) -> Step {
    let (mut ledger, slots) = (state.ledger.clone(), &state.slots);
    // The new marker's creation has shown that an old one in the same slot was really gone.
    let had_its_slot = |old: &Issued| {
        old.marker.as_ref().is_some_and(|it| slots.have_lost(it) && slots[it.slot] != SlotState::Free)
    };
    if ledger.previous.as_ref().is_some_and(|previous| had_its_slot(&previous.issued)) {
        ledger.retire_previous(Some(Cause::MarkerDeleted));
    }
    if ledger.current.as_ref().is_some_and(had_its_slot) {
        ledger.retire_current(Cause::MarkerDeleted);
    }
    ledger.hand_over(issued.clone(), due(state, now).unwrap_or(Cause::Scheduled));
    ledger.answer(
        RequestKind::Rotate,
        RequestResult::Done,
        format!("revision {} was issued", issued.revision),
    );
    deliver::track_targets(state.targets(), &mut ledger);
    LedgerWriter::new(state).write(ledger)
}

fn mint(rotation: &Rotation, checks: &Preflight, marker: Option<&Marker>, now: Time) -> Option<Step> {
    let (names, spec) = (rotation.names()?, rotation.spec.as_ref().ok()?);
    let marker = match marker {
        Some(marker) => {
            Some(BoundObject { name: names.marker(marker.slot).name, uid: marker.known_uid()?.to_owned() })
        }
        None => None,
    };
    let request = MintRequest::new(spec, marker, checks.webhook_binding().cloned());
    Some(Step::Mint(MintRequest { lifetime: spec.lifetime_at(now), ..request }))
}

/// Compares a new token's claims with what was asked for: a server that does not know a field, or an
/// admission webhook, can hand out a token that would never die.
pub fn accept_token(
    rotation: &Rotation,
    checks: Option<&Preflight>,
    request: &MintRequest,
    token: Token,
    revision: i64,
    now: Time,
) -> Result<Issued, Problem> {
    let spec = rotation.spec.as_ref().map_err(Clone::clone)?;
    let flaw = |flaw: &str| {
        Reason::TokenRejected
            .because(format!("the new token of ServiceAccount {} {flaw}", request.service_account))
    };
    let expected = rotation.expected_tokens().ok_or_else(|| flaw("comes from an unknown cluster"))?;
    let claims = token.claims();
    let is_bound = claims.kubernetes.secret == request.marker
        && request.webhook.as_ref().is_none_or(|webhook| webhook.is_in(claims));
    if !is_bound || expected.marker_of(&token).is_err() {
        return Err(flaw("lacks the subject, binding or attestation that was asked for"));
    }
    if claims.kubernetes.serviceaccount.as_ref().map(|bound| &bound.uid)
        != checks.and_then(Preflight::account_uid)
    {
        return Err(flaw("is for a newer ServiceAccount than the one that consented"));
    }
    if !request.audiences.iter().all(|audience| claims.aud.contains(audience)) {
        return Err(flaw("lacks an audience that was asked for"));
    }
    if token.expires_at().is_some_and(|expiry| expiry <= now) {
        return Err(flaw("has expired already, by the Date header of the API server's replies"));
    }
    let issued = expected.record(revision, token).ok_or_else(|| flaw("has no expiry"))?;
    let is_cut_to_the_end =
        request.lifetime < spec.asked.lifetime && issued.lifetime() >= request.lifetime.into();
    let was_the_last = rotation.ends_by(issued.expires_at);
    Ok(Issued { asked: Some(spec.asked.clone()), is_cut_to_the_end, was_the_last, ..issued })
}

/// The new token with the result of its check, or why it must not be delivered.
pub fn accept_review(
    rotation: &Rotation,
    checks: Option<&Preflight>,
    issued: &Issued,
    review: &Review,
) -> Result<Issued, Problem> {
    let spec = rotation.spec.as_ref().map_err(Clone::clone)?;
    let webhook = checks.and_then(Preflight::webhook_binding);
    let result = match webhook
        .zip(review.identity())
        .and_then(|(webhook, identity)| webhook.unconfirmed_by(identity))
    {
        Some(key) => Err(Reason::TokenRejected.because(format!("has no matching {key} in its TokenReview"))),
        None => issued.checked(review, spec.verification),
    };
    result.map_err(|problem| {
        let account = &spec.service_account;
        Problem {
            cause: format!(
                "the new token of ServiceAccount {account} was not delivered: it {}",
                problem.cause
            ),
            ..problem
        }
    })
}
