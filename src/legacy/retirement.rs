//! What a proof leaves on a tombstone, and how that reads.

use chrono::SubsecRound;

use super::{Remains, Retirement};
use crate::api::{Outcome, RetiredToken};

/// What a retirement without a token to probe says of its proof.
pub const TOKEN_LOST: &str = "the token is not at hand to be probed";

impl Retirement {
    pub fn take_proof(&mut self, RetiredToken { outcome, evidence, .. }: RetiredToken) {
        (self.outcome, self.probes) = (outcome, evidence.probes);
        self.last_accepted_at = evidence.last_accepted_at.map(|time| time.trunc_subsecs(0));
        self.rejected_at = evidence.rejected_at.map(|time| time.trunc_subsecs(0));
    }

    /// Whether the run that began it has not recorded an outcome.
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
    use crate::time::Time;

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
