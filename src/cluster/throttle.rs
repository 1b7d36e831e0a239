//! Keeps to the `Retry-After` of a 429 that was too long for its own call to wait out.

use std::{collections::BTreeMap, time::Duration};

use http::{HeaderMap, header};
use parking_lot::{Mutex, MutexGuard};
use tokio::time::Instant;

/// A `revoke` may be waiting, so no reply holds calls back for longer.
const LONGEST: Duration = Duration::from_secs(300);

/// The calls that one 429 holds back.
#[derive(Clone, Debug, Eq, Ord, PartialEq, PartialOrd)]
pub(super) enum Reach {
    Server,
    /// Only the same call again. A tenant's admission webhook can answer a write with 429, and must not
    /// hold back anyone else's.
    Call(String),
}

#[derive(Default)]
pub(super) struct Throttle(Mutex<BTreeMap<Reach, Instant>>);

/// When the server wants the next try.
pub(super) fn retry_at(headers: &HeaderMap) -> Instant {
    let seconds = headers.get(header::RETRY_AFTER).and_then(|value| value.to_str().ok()?.trim().parse().ok());
    Instant::now() + Duration::from_secs(seconds.unwrap_or(1).max(1)).min(LONGEST)
}

impl Throttle {
    pub fn hold(&self, reach: Reach, until: Instant) {
        let mut holds = self.holds();
        holds.retain(|_, until| Instant::now() < *until);
        holds.insert(reach, until);
    }

    /// The end of the longest hold among those that apply.
    pub fn held_until(&self, applies: impl Fn(&Reach) -> bool) -> Option<Instant> {
        let holds = self.holds();
        let running = holds.iter().filter(|(reach, until)| Instant::now() < **until && applies(reach));
        running.map(|(_, until)| *until).max()
    }

    fn holds(&self) -> MutexGuard<'_, BTreeMap<Reach, Instant>> {
        self.0.lock()
    }
}
