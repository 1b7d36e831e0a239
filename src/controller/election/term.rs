//! The time for which this replica may work.

use std::{future::poll_fn, pin::pin, sync::Arc, task::Poll};

use parking_lot::Mutex;
use tokio::time::Instant;

use super::rules::{self, TERM};

#[derive(Clone)]
pub struct Term {
    ends_at: Arc<Mutex<Instant>>,
}

impl Term {
    pub(super) fn new(claim_sent_at: Instant) -> Self {
        Self { ends_at: Arc::new(Mutex::new(claim_sent_at + TERM)) }
    }

    pub(super) fn ends_at(&self) -> Instant {
        *self.ends_at.lock()
    }

    pub(super) fn is_over(&self) -> bool {
        let ends_at = self.ends_at.lock();
        *ends_at <= Instant::now()
    }

    pub(super) fn extend(&self, renewal_sent_at: Instant) {
        let mut ends_at = self.ends_at.lock();
        *ends_at = rules::extended(*ends_at, renewal_sent_at, Instant::now());
    }

    pub fn end(&self) {
        *self.ends_at.lock() = Instant::now();
    }

    /// Runs `work` until the term is over, and then freezes it wherever it is.
    ///
    /// A timer would not do: when a paused process wakes, its workers can run before any timer fires.
    pub async fn confine<T>(&self, work: impl Future<Output = T>) -> T {
        let mut work = pin!(work);
        poll_fn(|context| if self.is_over() { Poll::Pending } else { work.as_mut().poll(context) }).await
    }
}

#[cfg(test)]
mod tests {
    use futures::{FutureExt, channel::oneshot};

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn work_that_is_woken_after_the_term_takes_no_further_step() {
        for (pause, expected) in [(TERM / 2, Some(Ok("reply"))), (TERM, None)] {
            let (term, (sender, reply)) = (Term::new(Instant::now()), oneshot::channel());
            let mut work = pin!(term.confine(reply));
            assert_eq!(work.as_mut().now_or_never(), None);
            tokio::time::advance(pause).await;
            sender.send("reply").unwrap();
            assert_eq!(work.now_or_never(), expected);
        }
    }
}
