//! Finds a log's records in whatever a server, a shipper or an export has put around them.
//!
//! One rule covers nearly all of these: the input is text with JSON values in it, and a record may stand at any
//! depth of a value, as an object or inside a string. `split` cuts the input into values, and `search` looks into
//! each. The rows of a CSV file become values in `table`. Whatever may hold a record and gives none is counted.

mod search;
mod split;
mod table;
#[cfg(test)]
mod tests;
mod unread;
mod window;

use std::io::Read;

pub use self::unread::{Flaw, Lines, Unread};
use self::{search::Search, split::Splitter, window::Window};

/// An audit event can hold an object of 1.5 MB twice. A larger value is read part by part, unless it is a record.
const MAX_VALUE_BYTES: usize = 8 << 20;

/// A kind of log, and the place where its records go.
pub trait Log {
    /// Whether the text has a mark of this log, under any number of escapes. Text without one is not parsed.
    fn is_mentioned_in(text: &[u8]) -> bool;

    /// Takes the object if it is a record. The text may turn out not to be JSON.
    fn take(&mut self, object: &str) -> Object;

    /// What to make of text that stands outside any JSON value.
    fn judge(text: &[u8]) -> Text {
        if Self::is_mentioned_in(text) { Text::Unreadable(Flaw::Damaged) } else { Text::Prefix }
    }
}

/// What a JSON object is to a log. Only an envelope is searched further, since the other kinds can hold anyone's
/// words.
#[derive(Debug, PartialEq)]
pub enum Object {
    Record,
    /// It is an entry of this log, about something else.
    OtherEntry,
    Unreadable(Flaw),
    Envelope,
}

/// What text outside any JSON value is to a log.
#[derive(Debug, PartialEq)]
pub enum Text {
    /// A record may follow on the line.
    Prefix,
    /// The rest of the line holds no record, whatever it looks like.
    OtherLine,
    Unreadable(Flaw),
}

/// What one input gave.
#[derive(Debug, Default)]
pub struct Reading {
    pub records: u64,
    pub other_entries: u64,
    /// The lines that may hold records, and could not be read.
    pub unread: Lines<Flaw>,
    /// The lines that were read, and are not of this log.
    pub foreign: Lines<()>,
}

/// Reads to the end of the input or to its first error, in constant memory.
pub fn read(input: impl Read, log: &mut impl Log) -> Reading {
    let (mut window, mut search) = (Window::new(input), Search::new(log));
    let last_line = match table::delimiter(window.ahead()) {
        Some(delimiter) => table::read(&mut window, delimiter, &mut search),
        None => {
            let mut splitter = Splitter::of_input(&mut search);
            while let ahead @ [_, ..] = window.ahead() {
                let used = splitter.step(ahead);
                window.advance(used);
            }
            splitter.finish()
        }
    };
    if let Some(error) = window.error {
        search.lose(last_line, Flaw::Interrupted(error.to_string()));
    }
    search.reading
}
