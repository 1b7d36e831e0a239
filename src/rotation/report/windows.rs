//! Why something happens outside the windows.

use chrono::TimeDelta;

use crate::{
    api::{Cause, Duration},
    rotation::{
        ledger::{Issued, Ledger},
        problem::{Warning, WarningReason},
        schedule,
        spec::{Rotation, ValidSpec},
    },
    time::{Time, stamp},
};

/// A token's time of issue is by the server's clock, and is read a moment after the operator has decided.
const ISSUE_LEEWAY: TimeDelta = TimeDelta::seconds(5);

pub(super) fn about_next_rotation(rotation: &Rotation, ledger: &Ledger, now: Time) -> Option<Warning> {
    let next = schedule::next_replacement(rotation, ledger, now).filter(|next| next.lacks_window)?;
    let current = ledger.current.as_ref()?;
    let message = format!(
        "revision {} is replaced at {}, outside the windows, since none is left before it has used 90% of its life",
        current.revision,
        stamp(next.at),
    );
    let hint = "add a window, or raise spec.lifetime to what `tokenrotor preflight` names";
    Some(Warning::new(WarningReason::NoWindowFits, message).with_hint(hint))
}

pub(super) fn about_revocation(spec: &ValidSpec, ledger: &Ledger) -> Option<Warning> {
    let (previous, end) = running_grace(spec, ledger)?;
    (!spec.windows.allow(end) && !ledger.was_extended_to(end)).then(|| {
        let (revision, (cause, hint)) = (previous.revision, why_it_ends(previous, end));
        let message = format!(
            "revision {revision} stops working at {}, outside the windows, since {cause}",
            stamp(end)
        );
        Warning { hint: hint.map(str::to_owned), ..Warning::new(WarningReason::NoWindowFits, message) }
    })
}

/// Windows move each rotation by another amount, so only the published end shows what is left for grace.
pub(super) fn about_grace(spec: &ValidSpec, ledger: &Ledger) -> Option<Warning> {
    let ((previous, end), wanted) = (running_grace(spec, ledger)?, spec.grace_period?);
    let granted = Duration::saturating_from(end - ledger.current.as_ref()?.current_since() + ISSUE_LEEWAY);
    (granted < wanted).then(|| {
        let (revision, end) = (previous.revision, stamp(end));
        let message = format!("revision {revision} works only until {end}, not for {wanted}");
        Warning::new(WarningReason::GraceShortened, message).with_hint("raise spec.lifetime, or add a window")
    })
}

/// For the Event of a new token. After an outage there was no status that could have warned of it.
pub(super) fn about_issue(spec: &ValidSpec, ledger: &Ledger, replaced: i64) -> Option<Warning> {
    let current = ledger.current.as_ref()?;
    let opening = spec.windows.open_or_next(current.issued_at - ISSUE_LEEWAY)?;
    let in_grace = ledger.previous.iter().map(|previous| (previous.issued.revision, &previous.cause));
    let mut causes = in_grace.chain(ledger.history().map(|record| (record.revision, &record.cause)));
    let was_scheduled = causes.any(|cause| cause == (replaced, &Cause::Scheduled));
    (was_scheduled && current.issued_at + ISSUE_LEEWAY < opening.start).then(|| {
        let message = format!(
            "revision {} was issued outside the windows, since revision {replaced} could not wait until {}",
            current.revision,
            stamp(opening.start),
        );
        Warning::new(WarningReason::NoWindowFits, message)
    })
}

/// Whether tokens with the lifetime that is `granted` can always wait for a window. It searches a year of
/// windows, which is for a command and too much for each reconcile.
pub fn about_gap(spec: &ValidSpec, granted: TimeDelta, now: Time) -> Option<Warning> {
    let (from, until) = schedule::unbridged_gap(&spec.windows, granted, now)?;
    // The gap, and 5% to spread the load in, as 90% of a life.
    let least = (until - from) * 7 / 6;
    let unit = if least < TimeDelta::hours(6) { 60 } else { 3600 };
    let enough = TimeDelta::seconds((least.num_seconds() + unit - 1) / unit * unit);
    let [gap, granted, enough] = [until - from, granted, enough].map(Duration::saturating_from);
    let fix = match granted < spec.asked.lifetime || spec.asked.webhook.is_some() {
        true => format!("a lifetime of {enough} would do, but the server grants no more, so add a window"),
        false => format!("raise spec.lifetime to {enough}, or add a window"),
    };
    let message = format!(
        "the longest gap between windows is {gap}, from {}, and a token of {granted} cannot bridge it, \
         so it is replaced outside them",
        stamp(from),
    );
    Some(Warning::new(WarningReason::NoWindowFits, message).with_hint(fix))
}

/// The previous token and its end, if windows have a say in that.
fn running_grace<'a>(spec: &ValidSpec, ledger: &'a Ledger) -> Option<(&'a Issued, Time)> {
    let previous = ledger.previous.as_ref().filter(|_| !spec.windows.is_empty())?;
    let end = previous.grace_ends_at.filter(|&end| spec.ends_at.is_none_or(|last| end < last))?;
    previous.issued.marker.as_ref().and(Some((&previous.issued, end)))
}

/// The cause, and a hint.
fn why_it_ends(previous: &Issued, end: Time) -> (&'static str, Option<&'static str>) {
    match end < previous.expires_at {
        true => ("the next token needs its slot", None),
        false => ("it expires then", Some("lower spec.rotateEvery, or raise spec.lifetime")),
    }
}
