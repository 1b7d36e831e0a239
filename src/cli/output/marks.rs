//! The marks that start a line.

use super::styled::{BAD, GOOD, Styled, WARN};
use crate::workflows::Grade;

pub fn error_label() -> Styled {
    Styled::new(BAD, "error:") + " "
}

impl Grade {
    pub fn line(self, text: &str) -> Styled {
        self.line_with_hint(text, None)
    }

    /// Like [`Self::line`]. If the line does not fit the terminal, the hint comes first.
    pub fn line_with_hint(self, cause: &str, hint: Option<&str>) -> Styled {
        Styled::line((self.mark() + cause).with_hint(hint))
    }

    pub(super) fn mark(self) -> Styled {
        let (style, mark) = match self {
            Self::Passed => (GOOD, '✔'),
            Self::Warning => (WARN, '!'),
            Self::Failed => (BAD, '✗'),
        };
        Styled::new(style, mark) + " "
    }
}
