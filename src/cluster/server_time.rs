//! Asking a cluster for the time.

use std::time::{Duration, Instant};

use http::Method;
use serde::de::IgnoredAny;

use super::{
    Cluster,
    clock::{Clock, LEAST_REPLIES},
};
use crate::time::Time;

const POLL: Duration = Duration::from_millis(250);

impl Cluster {
    /// The time for a message or a label. To measure a wait, keep one [`Self::clock`].
    pub fn now(&self) -> Time {
        self.last_clock().now()
    }

    /// The clock as it is, without a call.
    pub fn last_clock(&self) -> Clock {
        self.server_clock.last()
    }

    /// The clock, once it has been compared with the server's. If the first reply disagrees with it, this
    /// waits to see whether the replies stay off for `steady_for`.
    pub async fn clock(&self, steady_for: Duration) -> Clock {
        let give_up_at = Instant::now() + 2 * steady_for + LEAST_REPLIES * POLL;
        let mut pause = Duration::ZERO;
        loop {
            if let Some(clock) = self.server_clock.settled(steady_for, give_up_at) {
                return clock;
            }
            tokio::time::sleep(std::mem::replace(&mut pause, POLL.min(steady_for))).await;
            let reply = self.call(Method::GET, "/version").send::<IgnoredAny>().await;
            if reply.is_err_and(|fault| fault.reply_status().is_none()) {
                return self.last_clock();
            }
        }
    }
}
