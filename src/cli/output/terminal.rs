//! Shows a workflow's progress to a person.

use parking_lot::Mutex;

use super::{spinner::Spinner, stdio};
use crate::workflows::{Grade, Progress};

/// A process has one terminal, and so one progress line.
static SPINNER: Mutex<Option<Spinner>> = Mutex::new(None);

/// Changes go to standard output, and the rest to standard error.
pub struct Terminal;

impl Progress for Terminal {
    fn did(&self, cluster: &str, what: &str) {
        above_spinner(|| _ = stdio::print(&Grade::Passed.line(&format!("on {cluster}: {what}"))));
    }

    fn warn(&self, text: &str) {
        above_spinner(|| stdio::warn(text));
    }

    fn note(&self, text: &str) {
        above_spinner(|| stdio::note(text));
    }

    fn waiting(&self, what: Option<&str>) {
        match what {
            Some(what) => SPINNER.lock().get_or_insert_with(Spinner::start).show(what),
            None => *SPINNER.lock() = None,
        }
    }
}

fn above_spinner(write: impl FnOnce()) {
    match &*SPINNER.lock() {
        Some(spinner) => spinner.0.suspend(write),
        None => write(),
    }
}
