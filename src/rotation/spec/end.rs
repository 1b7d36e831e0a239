//! When a rotation ends.

use chrono::{SubsecRound, TimeDelta};
use serde::Deserialize;

use super::{rotation::Rotation, valid::ValidSpec};
use crate::{
    api::{Condition, Duration, rules::MIN_LIFETIME},
    rotation::problem::{Problem, Reason, StateReason},
    time::{Time, stamp},
};

/// A token that was asked to last until the end can fall short of it by the error of the operator's clock. The API
/// server accepts an expired token for longer than this. The alert TokenrotorTokenExpiring has the same figure.
const CLOCK_ERROR: TimeDelta = TimeDelta::seconds(5);

/// Reads `endsAt` alone, so that a flaw in another field cannot keep access alive.
pub(super) fn parse(spec: &str) -> Option<Time> {
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct End {
        ends_at: Time,
    }
    serde_json::from_str(spec).ok().map(|End { ends_at }| ends_at.trunc_subsecs(0))
}

impl ValidSpec {
    /// What to ask for at `now`: no more than is left until the end, as far as the server's minimum allows.
    pub fn lifetime_at(&self, now: Time) -> Duration {
        let left = self.ends_at.map(|end| Duration::saturating_from(end - now.trunc_subsecs(0)));
        left.map_or(self.asked.lifetime, |left| left.max(MIN_LIFETIME).min(self.asked.lifetime))
    }
}

impl Rotation {
    /// The hub's own credential never ends, since the hub could then revoke nothing on that cluster. Only the status
    /// tells of that credential while the RemoteCluster is not known.
    pub fn ends_at(&self) -> Option<Time> {
        self.asked_end.filter(|_| !self.renews_credential() && !self.status.feeds_hub)
    }

    /// This problem is only reported. If it stopped the rotation, the hub would be locked out after all.
    pub fn why_it_cannot_end(&self) -> Option<Problem> {
        self.asked_end.filter(|_| self.renews_credential()).map(|_| {
            Reason::InvalidSpec
                .because("spec.endsAt is ignored, since this token is the hub's own credential")
                .with_hint("remove the field; `tokenrotor cluster remove` ends the hub's access")
        })
    }

    /// Whether a token with this expiry needs no successor.
    pub fn ends_by(&self, expiry: Time) -> bool {
        self.ends_at().is_some_and(|end| end <= expiry + CLOCK_ERROR)
    }

    /// Whether a token with this expiry still works after the end, unless it is revoked.
    pub fn ends_before(&self, expiry: Time) -> bool {
        self.ends_at().is_some_and(|end| end < expiry - CLOCK_ERROR)
    }

    /// An end that the status has reported stays, even if the clock goes back.
    pub fn has_ended(&self, now: Time) -> bool {
        self.ends_at().is_some_and(|end| end <= now) || self.reports_its_end()
    }

    /// Whether the status says that the present `endsAt` has come.
    pub fn reports_its_end(&self) -> bool {
        self.reports(StateReason::Ending) || self.is_over()
    }

    /// Whether the status says that it has ended, and that none of its tokens works.
    pub fn is_over(&self) -> bool {
        self.reports(StateReason::Ended)
    }

    /// Why it has no token to hand out, in words that follow its name.
    pub fn why_it_is_closed(&self, now: Time) -> Option<String> {
        Some(format!("ended at {}", stamp(self.ends_at().filter(|_| self.has_ended(now))?)))
    }

    fn reports(&self, reason: StateReason) -> bool {
        self.ends_at().is_some_and(|end| self.status.ends_at == Some(end))
            && self.status.condition(Condition::READY).is_some_and(|ready| ready.reason == reason)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn an_end_is_read_in_each_form_that_the_schema_allows_whatever_else_is_wrong() {
        for text in [
            "2030-01-31T17:00:00Z",
            "2030-01-31t17:00:00z",
            "2030-01-31T17:00:00.999999999Z",
            "2030-01-31T18:00:00+01:00",
            "2030-01-31 09:00:00-08:00",
        ] {
            let end = parse(&json!({"endsAt": text, "lifetime": "soon"}).to_string());
            assert_eq!(end.map(stamp).as_deref(), Some("2030-01-31T17:00:00Z"), "{text}");
        }
    }
}
