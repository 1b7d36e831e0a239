//! The progress line.

use std::time::Duration;

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

use super::styled::Styled;

/// A progress line, which is shown only on a terminal and is cleared when it is dropped.
pub struct Spinner(pub(super) ProgressBar);

impl Spinner {
    pub fn start() -> Self {
        let style = ProgressStyle::with_template("{spinner} {wide_msg}");
        let bar =
            ProgressBar::new_spinner().with_style(style.unwrap_or_else(|_| ProgressStyle::default_spinner()));
        bar.enable_steady_tick(Duration::from_millis(100));
        Self(bar.with_finish(ProgressFinish::AndClear))
    }

    pub fn show(&self, text: impl Into<Styled>) {
        self.0.set_message(text.into().to_string());
    }
}
