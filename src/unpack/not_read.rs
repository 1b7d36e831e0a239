//! What could not be read.

use std::{fmt, io};

/// How many faults are kept with their names. The others are only counted.
const MAX_NAMED: usize = 100;

#[derive(Debug, Default)]
pub struct NotRead {
    pub count: u64,
    /// The first of them.
    pub first: Vec<Unread>,
}

/// A file or an archive's member that was not read, or not to its end.
#[derive(Debug)]
pub struct Unread {
    pub name: String,
    /// The line at which reading stopped, if it began.
    pub line: Option<u64>,
    pub cause: String,
}

impl NotRead {
    pub fn add(&mut self, unread: Unread) {
        self.count += 1;
        if self.first.len() < MAX_NAMED {
            self.first.push(unread);
        }
    }
}

impl Unread {
    pub(super) fn after(error: &io::Error, name: &str, line: Option<u64>) -> Self {
        let cause = match error.kind() {
            // Each library has its own words for this.
            io::ErrorKind::UnexpectedEof => "it is cut short".to_owned(),
            _ => error.to_string(),
        };
        Self { name: name.to_owned(), line, cause }
    }
}

impl fmt::Display for Unread {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let Self { name, line, cause } = self;
        match line {
            Some(line) => write!(formatter, "cannot read {name} from line {line}: {cause}"),
            None => write!(formatter, "cannot read {name}: {cause}"),
        }
    }
}
