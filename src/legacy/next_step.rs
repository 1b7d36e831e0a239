//! What to do next with a legacy token.

use chrono::TimeDelta;
use serde::Serialize;

use super::{LastUse, LegacySecret, Platform};
use crate::time::Time;

/// A token that was used within this time probably has a user who will miss it.
const LATELY: TimeDelta = TimeDelta::days(30);

#[derive(Clone, Copy, Debug, Eq, Ord, PartialEq, PartialOrd, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum NextStep {
    Enable,
    Migrate,
    Switch,
    Disable,
    Retire,
    /// Retire it, so that its platform makes a better credential.
    Replace,
    /// Its platform would only make another legacy token.
    Keep,
}

impl NextStep {
    /// `is_named` says whether a workload names the Secret, or another Secret holds its token.
    pub fn of(
        secret: &LegacySecret,
        last_use: LastUse,
        is_named: bool,
        has_rotation: bool,
        now: Time,
    ) -> Self {
        let was_used_lately = matches!(last_use, LastUse::On(_)) && !last_use.is_longer_ago(LATELY, now);
        match () {
            () if secret.retired_at().is_some() => Self::Retire,
            () if secret.platform == Some(Platform::Rancher) && !secret.is_disabled => Self::Keep,
            () if secret.platform.is_some() => Self::Replace,
            () if secret.was_tried && secret.is_disabled => Self::Enable,
            () if is_named && has_rotation => Self::Switch,
            () if is_named => Self::Migrate,
            () if secret.is_disabled => Self::Retire,
            () if was_used_lately && !has_rotation => Self::Migrate,
            () => Self::Disable,
        }
    }
}

/// The sign, if there is one, that someone may still use the token.
pub fn recent_use(secret: &LegacySecret, last_use: LastUse, now: Time) -> Option<String> {
    match last_use {
        LastUse::On(day) if secret.was_tried => {
            Some(format!("someone tried it on {day}, while it was disabled"))
        }
        LastUse::On(day) if !last_use.is_longer_ago(LATELY, now) => {
            Some(format!("it was used lately, on {day}"))
        }
        LastUse::NotSince(day) if !last_use.is_longer_ago(LATELY, now) => {
            Some(format!("a use before {day} would not be known"))
        }
        LastUse::Unknown => Some("its last use is unknown".to_owned()),
        LastUse::On(_) | LastUse::NotSince(_) => None,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::{NextStep::*, *};

    #[test]
    fn a_token_is_disabled_only_once_its_users_have_somewhere_to_go() {
        let now: Time = "2030-06-30T12:00:00Z".parse().unwrap();
        let [lately, long_ago] = ["2030-06-29", "2029-01-01"].map(|day| LastUse::On(day.parse().unwrap()));
        for (is_disabled, was_tried, last_use, is_named, has_rotation, expected) in [
            (false, false, long_ago, true, false, Migrate),
            (false, false, lately, false, false, Migrate),
            (false, false, lately, true, true, Switch),
            (false, false, lately, false, true, Disable),
            (false, false, long_ago, false, false, Disable),
            (false, false, LastUse::Unknown, false, false, Disable),
            (true, true, lately, true, true, Enable),
            (true, false, long_ago, true, false, Migrate),
            (true, false, long_ago, false, false, Retire),
        ] {
            let mut secret: LegacySecret = serde_json::from_value(json!({"metadata": {}})).unwrap();
            (secret.is_disabled, secret.was_tried) = (is_disabled, was_tried);
            assert_eq!(NextStep::of(&secret, last_use, is_named, has_rotation, now), expected);
        }
    }
}
