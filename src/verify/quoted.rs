//! Text from outside, escaped and cut short so that it can neither forge nor flood a log.

use std::fmt;

#[derive(Clone, Debug)]
pub(super) struct Quoted(String);

impl<T: AsRef<str>> From<T> for Quoted {
    fn from(text: T) -> Self {
        /// Long enough for any DNS name.
        const MAX_BYTES: usize = 256;
        let text = text.as_ref();
        let (kept, rest) = text.split_at(text.floor_char_boundary(MAX_BYTES));
        Self(format!("{kept:?}{}", if rest.is_empty() { "" } else { "..." }))
    }
}

impl fmt::Display for Quoted {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}
