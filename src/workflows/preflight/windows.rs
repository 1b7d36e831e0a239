//! What a rotation's windows will lead to.

use chrono::{SubsecRound, TimeDelta};

use super::result::{Check, CheckResult};
use crate::{
    api::{Binding, Slot},
    evidence::Marker,
    rotation::{
        Manifest,
        ledger::Issued,
        report::windows::about_gap,
        schedule::{self, Change, Replacement},
    },
    time::{Time, stamp},
    workflows::Grade,
};

const SHOWN_CHANGES: usize = 3;

/// Without a test token, the server is taken to grant what it last did, or else what is asked for.
pub(super) fn check(manifest: &Manifest, granted: Option<TimeDelta>, now: Time) -> Option<CheckResult> {
    let Manifest { spec, status, .. } = manifest;
    let window = spec.windows.open_or_next(now)?.window;
    let granted = granted.unwrap_or(status.granted_lifetime.unwrap_or(spec.asked.lifetime).into());
    // A token that lasts until the end is never replaced, so the windows have no say.
    if spec.ends_at.is_some_and(|end| end <= now + granted) {
        return None;
    }
    let when = |time: Time| {
        let outside = if spec.windows.allow(time) { "" } else { ", outside the windows" };
        format!("{} ({}{outside})", window.local(time), stamp(time))
    };
    let describe = |Change { revision, replaced_at, revoked_at }| {
        let revocation = revoked_at.map(|time| format!("  and revoked on {}", when(time)));
        [format!("revision {revision} is replaced on {}", when(replaced_at))].into_iter().chain(revocation)
    };
    let result = match about_gap(spec, granted, now) {
        Some(warning) => CheckResult::warned(Check::Windows, Grade::Failed, warning),
        None => CheckResult::new(
            Check::Windows,
            Grade::Passed,
            "each rotation can wait for one; the next three come at about these times",
        ),
    };
    let changes = changes(manifest, granted, now.trunc_subsecs(0)).take(SHOWN_CHANGES);
    Some(CheckResult { details: changes.flat_map(describe).collect(), ..result })
}

/// From the current token on, or from one that is issued now.
fn changes(manifest: &Manifest, granted: TimeDelta, now: Time) -> impl Iterator<Item = Change> {
    let Manifest { spec, status, .. } = manifest;
    // A rotation that is not applied has no UID yet, so its jitter can only be a sample.
    let seed = manifest.uid.as_ref().unwrap_or(&manifest.key.name);
    let (revision, issued_at) =
        status.current.as_ref().map_or((1, now), |token| (token.revision, token.issued_at));
    let marker = (spec.binding == Binding::Marker).then(|| Marker::unidentified(Slot::A));
    let current =
        Issued { revision, marker, issued_at, expires_at: issued_at + granted, ..Issued::default() };
    let first = status.next_rotation_at.unwrap_or_else(|| Replacement::of(&current, spec, seed, now).at);
    schedule::forecast(spec, seed, current, first.max(now))
}
