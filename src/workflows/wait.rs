//! Waiting for the operator to act on what a command has set up.

use std::time::Duration;

use backon::ConstantBuilder;
use tokio::time::{Instant, sleep};

use super::{
    error::{Error, ErrorKind},
    progress::{Progress, Waiting},
};
use crate::{
    api::{self, Condition, ConditionStatus},
    rotation::Rotation,
};

/// For a read and a write of an object that others may change in between.
pub const AFTER_CONFLICTS: ConstantBuilder =
    ConstantBuilder::new().with_delay(Duration::ZERO).with_max_times(7);

/// For work that goes on until it succeeds, or its caller stops waiting.
pub const EVERY_SECOND: ConstantBuilder =
    ConstantBuilder::new().with_delay(Duration::from_secs(1)).without_max_times();

const POLL: Duration = Duration::from_millis(200);
/// A new grant or consent reaches the operator within this time. An obstacle that lasts longer is real.
const SETTLING: Duration = Duration::from_secs(10);
const NO_OPERATOR: &str = "the operator has not seen it yet: is it running?";

pub enum Readiness {
    Done,
    Waiting(String),
    /// Waiting will probably not help.
    Stuck(String),
}

impl Readiness {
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
        let what = format!("TokenRotation {}", rotation.key());
        Self::of_conditions(&what, &rotation.status.conditions, rotation.is_observed())
    }

    pub fn stuck_if(self, is_stuck: bool) -> Self {
        match self {
            Self::Waiting(obstacle) if is_stuck => Self::Stuck(obstacle),
            other => other,
        }
    }
}

#[derive(Clone, Copy)]
pub struct Waiter<'a> {
    pub timeout: api::Duration,
    pub progress: &'a dyn Progress,
}

impl Waiter<'_> {
    /// Looks until it is done. A failed look is repeated, since the API server may come back.
    // With `AsyncFnMut`, the compiler cannot tell that the caller's future is `Send`.
    pub async fn until<F>(self, mut look: impl FnMut() -> F) -> Result<(), Error>
    where
        F: Future<Output = Result<Readiness, Error>>,
    {
        let (started_at, _end) = (Instant::now(), Waiting::unreported(self.progress));
        let (mut stuck_since, mut has_warned) = (None, false);
        loop {
            let asked_at = Instant::now();
            let (obstacle, is_stuck) = match look().await {
                Ok(Readiness::Done) => return Ok(()),
                Ok(Readiness::Waiting(obstacle)) => (Error::failed(obstacle), false),
                Ok(Readiness::Stuck(obstacle)) => (Error::failed(obstacle), true),
                Err(error) => (error, false),
            };
            stuck_since = is_stuck.then(|| stuck_since.unwrap_or(asked_at));
            if stuck_since.is_some_and(|since| since.elapsed() >= SETTLING) {
                return Err(obstacle);
            }
            if started_at.elapsed().as_secs() >= self.timeout.as_secs().into() {
                return Err(Error { kind: ErrorKind::Failed, ..obstacle }
                    .context(format!("gave up after {}", self.timeout)));
            }
            let obstacle = obstacle.to_string();
            if !has_warned && !is_stuck && started_at.elapsed() >= 2 * SETTLING {
                self.progress.warn(&obstacle);
                has_warned = true;
            }
            self.progress.waiting(Some(&obstacle));
            sleep(POLL.max(asked_at.elapsed())).await;
        }
    }
}
