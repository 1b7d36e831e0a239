//! Logs that are read line by line.

use std::{
    io::{BufRead, ErrorKind, Read},
    path::PathBuf,
};

use super::{output, stream::Stream};
use crate::workflows::Error;

/// An audit event can hold an object of 1.5 MB twice. A longer line is not a log's, and is passed over.
const MAX_LINE_BYTES: u64 = 8 << 20;

/// The lines that could not be used.
#[derive(Debug, Default)]
pub struct Unreadable {
    pub count: u64,
    first: Option<String>,
}

/// Shows each line that is not blank to `take`, which says whether it could read it. A file that ends in the
/// middle, as a cut archive does, counts as far as it goes.
pub fn read(paths: &[PathBuf], mut take: impl FnMut(&[u8]) -> bool) -> Result<Unreadable, Error> {
    let (mut unreadable, mut line) = (Unreadable::default(), Vec::new());
    for path in paths {
        let mut stream = Stream::open(path)?;
        for number in 1.. {
            line.clear();
            let is_read = match stream.by_ref().take(MAX_LINE_BYTES).read_until(b'\n', &mut line) {
                Ok(0) => break,
                Ok(length) if length as u64 == MAX_LINE_BYTES && !line.ends_with(b"\n") => {
                    // The next read meets the same error, or the end.
                    _ = stream.skip_until(b'\n');
                    false
                }
                Ok(_) => line.trim_ascii().is_empty() || take(&line),
                Err(error) if number == 1 && error.kind() != ErrorKind::UnexpectedEof => {
                    return Err(stream.failure(&error));
                }
                Err(error) => {
                    unreadable.add(number, &stream);
                    let failure = stream.failure(&error);
                    drop(stream);
                    output::warn(&format!(
                        "{failure}; only its first {} are counted",
                        output::count(number - 1, "line")
                    ));
                    break;
                }
            };
            if !is_read {
                unreadable.add(number, &stream);
            }
        }
    }
    Ok(unreadable)
}

impl Unreadable {
    fn add(&mut self, number: usize, stream: &Stream) {
        self.count += 1;
        self.first.get_or_insert_with(|| format!("line {number} of {}", stream.name()));
    }

    pub fn warning(&self) -> Option<String> {
        let (first, count) = (self.first.as_ref()?, self.count);
        Some(match count {
            1 => format!("{first} is cut or unreadable, and was left out"),
            _ => format!("{count} lines are cut or unreadable, and were left out; the first is {first}"),
        })
    }
}
