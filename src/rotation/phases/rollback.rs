//! The `rollback` request, which makes the previous token current again if it is alive.

use chrono::SubsecRound;

use crate::{
    api::{
        Cause,
        RequestKind::{Rollback, Rotate},
        RequestResult::{Done, Refused},
    },
    evidence::{Control, Slots, Verdict},
    rotation::{
        ledger::{Issued, Ledger},
        spec::Rotation,
        state::{Backoffs, Reviews, State, Task},
        step::Step,
    },
    time::{Time, stamp},
};

/// The token to probe for a pending rollback, unless its probes keep failing.
fn awaiting_probe<'a>(ledger: &'a Ledger, backoffs: &Backoffs) -> Option<&'a Issued> {
    let issued = &ledger.previous.as_ref().filter(|_| ledger.is_pending(Rollback))?.issued;
    backoffs.allow(&Task::Probe(issued.revision)).then_some(issued)
}

/// While this holds, the previous token is kept past its grace.
pub fn is_about_to_happen(ledger: &Ledger, backoffs: &Backoffs) -> bool {
    awaiting_probe(ledger, backoffs).is_some()
}

/// A server's cache can accept a token whose marker is gone, so the repair phase looks at the marker too.
pub fn probe(State { ledger, reviews, runtime, .. }: &State) -> Option<Step> {
    let issued =
        awaiting_probe(ledger, &runtime.backoffs).filter(|issued| !reviews.contains_key(&issued.revision))?;
    Some(Step::Probe { revision: issued.revision, credential: issued.credential(Control::SigningKeys)? })
}

/// If the previous token's marker seems to be gone, the request stays pending until that is certain or proves wrong.
pub fn serve(rotation: &Rotation, reviews: &Reviews, slots: &Slots, ledger: &mut Ledger, now: Time) {
    let may_be_dead = ledger.previous.as_ref().is_some_and(|it| it.issued.has_lost_its_marker(slots));
    if !ledger.is_pending(Rollback) || may_be_dead {
        return;
    }
    let issued = match restorable(rotation, reviews, ledger, now) {
        Ok(Some(issued)) => issued,
        Ok(None) => return,
        Err(cause) => return ledger.answer(Rollback, Refused, format!("{cause}; nothing was changed")),
    };
    let until = (now + (issued.expires_at - now) / 2).trunc_subsecs(0);
    let message = format!("revision {} is current again, until {}", issued.revision, stamp(until));
    // Record the restored token as matching today's spec. Otherwise the spec change that replaced it would
    // replace it again.
    let asked = rotation.spec.as_ref().ok().map(|spec| spec.asked.clone());
    ledger.previous = None;
    ledger.hand_over(Issued { asked, restored_until: Some(until), ..issued }, Cause::RolledBack);
    ledger.answer(Rollback, Done, message);
    ledger.answer(Rotate, Refused, "cancelled by a rollback");
}

/// The previous token once its probe is in, or why it cannot come back.
fn restorable(
    rotation: &Rotation,
    reviews: &Reviews,
    ledger: &Ledger,
    now: Time,
) -> Result<Option<Issued>, String> {
    let spec = rotation.spec.as_ref().map_err(|problem| format!("the spec is invalid ({problem})"))?;
    let issued = &ledger.previous.as_ref().ok_or("there is no previous token that is still alive")?.issued;
    let refuse = |cause: &str| Err(format!("the previous token, revision {}, {cause}", issued.revision));
    match reviews.get(&issued.revision) {
        _ if issued.expires_at <= now => refuse("has expired"),
        _ if issued.token.is_none() => refuse("was lost with the ledger"),
        None => Ok(None),
        Some(review) if review.verdict() == Verdict::Rejected => refuse("is rejected by the API server"),
        Some(review) => issued
            .checked(review, spec.verification)
            .map(Some)
            .or_else(|problem| refuse(&problem.to_string())),
    }
}
