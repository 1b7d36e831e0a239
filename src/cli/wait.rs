//! Waiting for the operator to act on what a command has set up.

use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::{Error, output::Spinner};
use crate::{
    api::{self, Condition, ConditionStatus},
    rotation::Rotation,
};

const POLL: Duration = Duration::from_millis(200);
/// A new grant or consent reaches the operator within this time. An obstacle that lasts longer is real.
const SETTLING: Duration = Duration::from_secs(10);
const NO_OPERATOR: &str = "the operator has not seen it yet: is it running?";

#[derive(Clone, Copy, Debug, clap::Args)]
pub struct Patience {
    /// How long to wait for the operator
    #[arg(long, value_name = "DURATION", default_value = "2m")]
    timeout: api::Duration,
}

pub enum Progress {
    Done,
    Waiting(String),
    /// Waiting will probably not help.
    Stuck(String),
}

impl Progress {
    /// By the condition Ready, if the status is of the present generation.
    pub fn of_conditions(what: &str, conditions: &[Condition], is_up_to_date: bool) -> Self {
        match conditions.iter().find(|condition| is_up_to_date && condition.kind == Condition::READY) {
            Some(ready) if ready.status == ConditionStatus::True => Self::Done,
            Some(ready) => {
                Self::Waiting(format!("{what} is not ready ({}): {}", ready.reason, ready.message))
            }
            None => Self::Waiting(format!("{what}: {NO_OPERATOR}")),
        }
    }

    pub fn of_rotation(rotation: &Rotation) -> Self {
        let is_up_to_date = rotation.status.observed_generation == Some(rotation.generation);
        let what = format!("TokenRotation {}", rotation.key());
        Self::of_conditions(&what, &rotation.status.conditions, is_up_to_date)
    }

    pub fn stuck_if(self, is_stuck: bool) -> Self {
        match self {
            Self::Waiting(obstacle) if is_stuck => Self::Stuck(obstacle),
            progress => progress,
        }
    }
}

impl Patience {
    pub fn deadline(self) -> Instant {
        Instant::now() + Duration::from_secs(self.timeout.as_secs().into())
    }

    /// Looks until it is done. A failed look is repeated, since the API server may come back.
    pub async fn until(self, mut look: impl AsyncFnMut() -> Result<Progress, Error>) -> Result<(), Error> {
        let (started_at, spinner) = (Instant::now(), Spinner::start());
        let (mut stuck_since, mut has_warned) = (None, false);
        loop {
            let asked_at = Instant::now();
            let (obstacle, is_stuck) = match look().await {
                Ok(Progress::Done) => return Ok(()),
                Ok(Progress::Waiting(obstacle)) => (obstacle, false),
                Ok(Progress::Stuck(obstacle)) => (obstacle, true),
                Err(error) => (error.to_string(), false),
            };
            stuck_since = is_stuck.then(|| stuck_since.unwrap_or(asked_at));
            if stuck_since.is_some_and(|since| since.elapsed() >= SETTLING) {
                return Err(Error::Failed(obstacle));
            }
            if started_at.elapsed().as_secs() >= self.timeout.as_secs().into() {
                return Err(Error::failed(format!("gave up after {}: {obstacle}", self.timeout)));
            }
            if !has_warned && !is_stuck && started_at.elapsed() >= 2 * SETTLING {
                spinner.warn(&obstacle);
                has_warned = true;
            }
            spinner.show(obstacle);
            sleep(POLL.max(asked_at.elapsed())).await;
        }
    }
}
