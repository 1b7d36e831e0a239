//! When a token is replaced, given its [`Schedule`] and the windows.
//!
//! ```text
//! issued        earliest        last    expires
//!   ├───────────────┼─────────────┼────────┤
//!       ▒▒▒▒             ▒▒▒▒                    the first window from `earliest`
//!       ▒▒▒▒                         ▒▒▒▒        else the last one before
//! ```

use chrono::{SubsecRound, TimeDelta};

use super::{Schedule, seed, spread, usable_life};
use crate::{
    rotation::{
        ledger::Issued,
        spec::{Opening, ValidSpec},
    },
    time::Time,
};

#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub struct Replacement {
    pub at: Time,
    /// No window fits, so the token is replaced as if there were none.
    pub lacks_window: bool,
}

impl Replacement {
    /// `now` matters only if the token's window has ended, and it is still current.
    pub fn of(issued: &Issued, spec: &ValidSpec, rotation_uid: &str, now: Time) -> Self {
        let schedule = Schedule::of(issued, spec.interval_for(issued.lifetime()), rotation_uid);
        if spec.windows.is_empty() {
            return Self { at: schedule.planned, lacks_window: false };
        }
        let search = Search { issued, spec, schedule, seed: seed(issued, rotation_uid) };
        let at = match search.on_time().or_else(|| search.early()) {
            Some((missed, opening)) if opening.end <= now => search.late(missed, now),
            found => found.map(|(at, _)| at),
        };
        Self { at: at.unwrap_or(schedule.planned), lacks_window: at.is_none() }
    }
}

struct Search<'a> {
    issued: &'a Issued,
    spec: &'a ValidSpec,
    schedule: Schedule,
    seed: String,
}

impl<'a> Search<'a> {
    /// The token's own time if a window is open then, or else a time in the first window from its earliest.
    fn on_time(&self) -> Option<(Time, Opening<'a>)> {
        let (Schedule { earliest, planned, last }, windows) = (self.schedule, &self.spec.windows);
        if let Some(opening) = windows.open_or_next(planned).filter(|opening| opening.start <= planned) {
            return Some((planned, opening));
        }
        let opening = windows.open_or_next(earliest).filter(|opening| opening.start < last)?;
        Some((self.soon_in(opening, earliest), opening))
    }

    /// A time in the last window before the token's own.
    ///
    /// That may be the window in which it was issued. It is then replaced only if the next token can last
    /// until the next window. Otherwise each new token would be replaced at once, to no end.
    fn early(&self) -> Option<(Time, Opening<'a>)> {
        let (Schedule { earliest, .. }, windows) = (self.schedule, &self.spec.windows);
        let (opening, next) = (windows.open_or_last(earliest)?, windows.after(earliest)?);
        let lasts_from =
            (next.start - usable_life(self.issued.lifetime())).trunc_subsecs(0) + TimeDelta::seconds(1);
        let can_last = lasts_from < opening.end;
        let is_later = opening.start > self.issued.current_since();
        // A person has just chosen the token that a rollback restored.
        if !is_later && (!can_last || self.issued.restored_until.is_some()) {
            return None;
        }
        let from = if can_last { opening.start.max(lasts_from) } else { opening.start };
        // Past the middle, so that the next token has time to spare when its window opens.
        let room = self.room(from, opening.end);
        Some((from + TimeDelta::seconds(room.num_seconds() / 2) + spread(&self.seed, room / 4), opening))
    }

    /// A time in the window that is open or comes next, for a token that was not replaced at `missed`.
    fn late(&self, missed: Time, now: Time) -> Option<Time> {
        let is_in_time = |opening: &Opening<'_>| opening.start < self.schedule.last || opening.start <= now;
        let opening = self.spec.windows.open_or_next(now).filter(is_in_time)?;
        Some(self.soon_in(opening, missed))
    }

    /// In the first half of what is left of a window, so that someone is still there afterwards. Spread
    /// over one interval, the load is as even as it is without windows.
    fn soon_in(&self, opening: Opening<'_>, not_before: Time) -> Time {
        let last = self.schedule.last.trunc_subsecs(0);
        let from = opening.start.max(not_before).min(last);
        let interval =
            super::interval(self.issued.lifetime(), self.spec.interval_for(self.issued.lifetime()));
        from + spread(&self.seed, interval.min(self.room(from, opening.end.min(last)) / 2))
    }

    /// How long after `from` a token can be replaced. If it can, that leaves time for its grace period.
    fn room(&self, from: Time, end: Time) -> TimeDelta {
        let (all, grace) = (end - from, self.spec.grace());
        if grace < all { all - grace } else { all }
    }
}
