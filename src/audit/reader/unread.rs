//! What was not read, and where it is.

use std::fmt;

use serde::Serialize;

use super::MAX_VALUE_BYTES;

/// All lines are counted, and this many are named.
const NAMED_LINES: usize = 20;

/// Why a line was not read. It displays as the end of a sentence about the line.
#[derive(Clone, Debug, PartialEq)]
pub enum Flaw {
    Damaged,
    NotText,
    TooLarge,
    TooDeep,
    UnknownFields,
    UnclearTime,
    TextFormat,
    PartialExport,
    Interrupted(String),
}

/// Some lines of one input.
#[derive(Debug)]
pub struct Lines<T> {
    pub count: u64,
    /// The first ones, by their numbers.
    pub named: Vec<(u64, T)>,
    last: u64,
}

/// The lines of all inputs that were not read.
#[derive(Debug, Default, Serialize)]
pub struct Unread {
    #[serde(rename = "unreadableLines")]
    pub count: u64,
    #[serde(rename = "unreadable")]
    named: Vec<UnreadLine>,
}

#[derive(Debug, Serialize)]
struct UnreadLine {
    file: String,
    /// Absent if the fault is not in a line, as with a damaged archive.
    line: Option<u64>,
    message: String,
}

impl<T> Default for Lines<T> {
    fn default() -> Self {
        Self { count: 0, named: Vec::new(), last: 0 }
    }
}

impl<T: PartialEq> Lines<T> {
    /// A line counts once, and is named with each of its causes.
    pub fn add(&mut self, line: u64, cause: T) {
        self.count += u64::from(std::mem::replace(&mut self.last, line) != line);
        let entry = (line, cause);
        if self.named.len() < NAMED_LINES && !self.named.contains(&entry) {
            self.named.push(entry);
        }
    }
}

impl Unread {
    pub fn add(&mut self, file: &str, lines: &Lines<Flaw>) {
        self.count += lines.count;
        for (line, flaw) in &lines.named {
            self.name(file, Some(*line), format!("line {line} of {file} {flaw}"));
        }
    }

    /// Says where a line is that was counted.
    pub fn name(&mut self, file: &str, line: Option<u64>, message: String) {
        if self.named.len() < NAMED_LINES {
            self.named.push(UnreadLine { file: file.to_owned(), line, message });
        }
    }

    pub fn warnings(&self) -> impl Iterator<Item = String> {
        let named = self.named.iter().map(|it| it.message.clone());
        let has_more = self.count > self.named.len() as u64;
        named.chain(has_more.then(|| format!("in all, {} lines were not read", self.count)))
    }
}

impl fmt::Display for Flaw {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Damaged => "is cut or unreadable",
            Self::NotText => "has bytes that are not text",
            Self::TooLarge => return write!(f, "has a record of over {} MiB", MAX_VALUE_BYTES >> 20),
            Self::TooDeep => "is nested too deeply",
            Self::UnknownFields => "has a record whose fields are missing, renamed or of another type",
            Self::UnclearTime => {
                "has a time that is not like 2026-10-01T09:00:00Z: export the times in ISO 8601"
            }
            Self::TextFormat => "is in the text format: run the operator with --log-format=json",
            Self::PartialExport => {
                "says that the export is not complete: export shorter periods, each to a file"
            }
            Self::Interrupted(error) => return write!(f, "is the last that could be read: {error}"),
        })
    }
}
