//! The record of a legacy token's retirement and of its proof, and how that record is described.

use chrono::SubsecRound;
use serde::{Deserialize, Serialize};

use crate::{
    api::{Outcome, RetiredToken},
    time::Time,
};

/// Why a retirement has no proof, if its token is no longer known.
pub const TOKEN_LOST: &str = "the token is not at hand to be probed";

/// What is known of a retired token.
#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Retirement {
    /// Absent if the Secret was gone already.
    pub service_account: Option<String>,
    pub outcome: Outcome,
    #[serde(default)]
    pub remains: Remains,
    /// When the tombstone was made, or else when the Secret was deleted or disabled.
    pub retired_at: Time,
    pub last_accepted_at: Option<Time>,
    pub rejected_at: Option<Time>,
    pub probes: Option<i32>,
}

/// What a retirement leaves under the Secret's name.
#[derive(Clone, Copy, Debug, Default, Deserialize, Eq, PartialEq, Serialize)]
pub enum Remains {
    #[default]
    Tombstone,
    Nothing,
    DisabledSecret,
}

impl Retirement {
    pub fn begin(service_account: Option<String>, now: Time) -> Self {
        Self {
            service_account,
            outcome: Outcome::Revoking,
            remains: Remains::Tombstone,
            retired_at: now,
            last_accepted_at: None,
            rejected_at: None,
            probes: None,
        }
    }

    pub fn is_proven(&self) -> bool {
        self.outcome == Outcome::Revoked && self.rejected_at.is_some()
    }

    pub fn take_proof(&mut self, RetiredToken { outcome, evidence, .. }: RetiredToken) {
        (self.outcome, self.probes) = (outcome, evidence.probes);
        self.last_accepted_at = evidence.last_accepted_at.map(|time| time.trunc_subsecs(0));
        self.rejected_at = evidence.rejected_at.map(|time| time.trunc_subsecs(0));
    }

    /// Whether the run that began the retirement has not recorded an outcome.
    pub fn is_unfinished(&self) -> bool {
        self.outcome == Outcome::Revoking
    }

    /// The token is kept only in memory, so no later run can bring the proof.
    pub fn finish(&mut self) {
        if self.is_unfinished() {
            self.outcome = Outcome::Unconfirmed;
        }
    }

    /// `obstacle` is why the token was not judged.
    pub fn describe(&self, obstacle: Option<&str>) -> String {
        let outcome = &self.outcome;
        let (proven, done) = match self.remains {
            Remains::Tombstone => ("its token is retired, and the proof is in", "its tombstone stands"),
            Remains::Nothing => ("its token is dead, and the proof is in", "it is deleted"),
            Remains::DisabledSecret => {
                ("its token was seen rejected, but is only disabled", "it is disabled")
            }
        };
        let was_accepted = *outcome == Outcome::StillAccepted && self.last_accepted_at.is_some();
        match () {
            () if self.is_proven() => proven.to_owned(),
            () if was_accepted && self.remains == Remains::DisabledSecret => {
                format!("{outcome}: {done}, but the token still worked, as it does on an old API server")
            }
            () if was_accepted => format!(
                "{outcome}: {done}, but the token still worked. An API server with \
                 --service-account-lookup=false never looks at the Secret: only a new signing key ends the token there"
            ),
            () => format!(
                "{outcome}: {done}, but there is no proof, since {}",
                obstacle.unwrap_or("the token was not seen rejected in time")
            ),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_rejection_is_called_a_proof() {
        let (begun, time) = (Retirement::begin(None, Time::default()), Some(Time::default()));
        for (outcome, last_accepted_at, rejected_at, says) in [
            (Outcome::Revoked, None, time, "the proof is in"),
            (Outcome::Revoked, None, None, "there is no proof"),
            (
                Outcome::StillAccepted,
                time,
                None,
                "StillAccepted: its tombstone stands, but the token still worked",
            ),
            (Outcome::Revoking, time, None, "Unconfirmed: its tombstone stands, but there is no proof"),
        ] {
            let mut retirement = Retirement { outcome, last_accepted_at, rejected_at, ..begun.clone() };
            retirement.finish();
            assert!(retirement.describe(None).contains(says), "{retirement:?}");
        }
    }
}
