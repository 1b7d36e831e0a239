//! Where a command's changes are reported.

use std::sync::Arc;

use super::output::{Output, Terminal};
use crate::workflows::Progress;

/// With `-o`, standard output holds only the document.
pub fn for_output(output: &Output) -> Arc<dyn Progress> {
    if output.encoding.is_some() { Arc::new(BesideDocument) } else { Arc::new(Terminal) }
}

struct BesideDocument;

impl Progress for BesideDocument {
    fn did(&self, cluster: &str, what: &str) {
        Terminal.note(&format!("on {cluster}: {what}"));
    }

    fn warn(&self, text: &str) {
        Terminal.warn(text);
    }

    fn note(&self, text: &str) {
        Terminal.note(text);
    }

    fn waiting(&self, what: Option<&str>) {
        Terminal.waiting(what);
    }
}
