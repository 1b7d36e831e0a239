//! Waiting on conditions.

use std::{
    thread::sleep,
    time::{Duration, Instant},
};

/// Generous, since it only costs time when a test fails.
const PATIENCE: Duration = Duration::from_secs(180);
const POLL: Duration = Duration::from_millis(200);

/// The first value that `look` finds.
#[track_caller]
pub fn eventually<T>(what: &str, look: impl FnMut() -> Option<T>) -> T {
    within(PATIENCE, what, look)
}

#[track_caller]
pub fn within<T>(patience: Duration, what: &str, mut look: impl FnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + patience;
    loop {
        if let Some(value) = look() {
            return value;
        }
        assert!(Instant::now() < deadline, "waited {patience:?} in vain for {what}");
        sleep(POLL);
    }
}

/// Whether `holds` comes true, for a caller that has more to say than `eventually` if it does not.
pub fn patiently(mut holds: impl FnMut() -> bool) -> bool {
    let deadline = Instant::now() + PATIENCE;
    while Instant::now() < deadline {
        if holds() {
            return true;
        }
        sleep(POLL);
    }
    false
}

/// Repeats an assertion until `is_over`.
#[track_caller]
pub fn throughout(what: &str, mut is_over: impl FnMut() -> bool, mut assertion: impl FnMut()) {
    eventually(what, || {
        assertion();
        is_over().then_some(())
    });
}
