//! What a spec will lead to, if every token is delivered at once and nobody makes a request.

use std::iter;

use chrono::TimeDelta;

use super::{Grace, Replacement, usable_life};
use crate::{
    rotation::{
        ledger::Issued,
        spec::{ValidSpec, Windows},
    },
    time::Time,
};

/// How far ahead gaps are looked for: every month, and both changes of the clocks.
const HORIZON: TimeDelta = TimeDelta::days(400);

/// What happens to one token.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub struct Change {
    pub revision: i64,
    pub replaced_at: Time,
    /// Absent if it has no marker.
    pub revoked_at: Option<Time>,
}

/// The changes from `current` on, which is replaced at `first`. Later tokens have the same lifetime.
pub fn forecast(
    spec: &ValidSpec,
    rotation_uid: &str,
    current: Issued,
    first: Time,
) -> impl Iterator<Item = Change> {
    let mut next = (current, first);
    iter::from_fn(move || {
        let (previous, replaced_at) = next.clone();
        if spec.ends_at.is_some_and(|end| end <= previous.expires_at) {
            return None;
        }
        let current = Issued {
            revision: previous.revision.saturating_add(1),
            marker: previous.marker.clone(),
            issued_at: replaced_at,
            expires_at: replaced_at + previous.lifetime(),
            ..Issued::default()
        };
        let then = Replacement::of(&current, spec, rotation_uid, replaced_at).at;
        let grace = Grace {
            spec,
            previous: &previous,
            current: &current,
            next_rotation_at: Some(then),
            rotation_uid,
        };
        let end = grace.end(replaced_at);
        let revoked_at = previous.marker.is_some().then(|| grace.put_off(end).unwrap_or(end));
        next = (current, then);
        Some(Change { revision: previous.revision, replaced_at, revoked_at })
    })
}

/// The longest time between two windows, if a token with this lifetime cannot last through it.
pub fn unbridged_gap(windows: &Windows, lifetime: TimeDelta, now: Time) -> Option<(Time, Time)> {
    // A token is issued at least a second before one window ends, and replaced inside the next.
    let (mut longest, mut found) = (usable_life(lifetime) - TimeDelta::seconds(2), None);
    let first = windows.open_or_next(now)?;
    let mut end = first.end;
    while end < first.end + HORIZON {
        // Skip ahead by the longest gap so far, so that a window in each minute costs no search for each.
        let later = windows.open_or_last(end + longest.max(TimeDelta::minutes(1)))?.end;
        if later > end {
            end = later;
        } else {
            let next = windows.after(end)?;
            (longest, found) = (next.start - end, Some((end, next.start)));
            end = next.end;
        }
    }
    found
}
