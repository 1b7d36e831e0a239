//! Opens files, directories and standard input, and undoes compression and archives, in constant memory.
//!
//! A format is known by its bytes and never by its name, also where `cat` has put it behind other data.
//! Whatever cannot be read is recorded here, so that no caller can take it for absent.

mod archives;
mod compression;
mod files;
mod format;
mod input;
mod limits;
mod not_read;
#[cfg(test)]
pub mod tests;

use std::{
    io::{self, BufRead, BufReader, Read},
    ops::ControlFlow,
    path::PathBuf,
};

use encoding_rs_io::DecodeReaderBytesBuilder;

use self::{
    compression::Decompressed,
    format::Format,
    input::{BUFFER_BYTES, Input, Text},
    limits::{Budget, Depth},
};
pub use self::{
    files::name,
    format::find_start,
    limits::Limits,
    not_read::{NotRead, Unread},
};

/// Shows `visit` each text in `paths` with its name, such as `logs.zip!build.log`, until it breaks off.
/// The path `-` is standard input. A terminal shows a progress line meanwhile, so `visit` must not print.
///
/// Reading a text never fails: a fault ends the text, and is in the result. UTF-16 with a byte order mark, as
/// Windows PowerShell's `>` writes it, becomes UTF-8. Other bytes pass as they are, valid UTF-8 or not.
pub fn read(
    paths: &[PathBuf],
    limits: Limits,
    mut visit: impl FnMut(&str, &mut dyn BufRead) -> ControlFlow<()>,
) -> NotRead {
    read_bytes(paths, limits, |name, bytes| {
        let text = DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(bytes);
        visit(name, &mut BufReader::with_capacity(BUFFER_BYTES, text))
    })
}

/// As [`read`], but each text keeps its encoding.
pub fn read_bytes(
    paths: &[PathBuf],
    limits: Limits,
    mut visit: impl FnMut(&str, &mut dyn Read) -> ControlFlow<()>,
) -> NotRead {
    let mut not_read = NotRead::default();
    for file in paths.iter().flat_map(|path| files::under(path)) {
        let budget = Budget::new(limits);
        let mut unpacker = Unpacker { budget: &budget, visit: &mut visit, not_read: &mut not_read };
        match file.map(|path| unpacker.file(&path)) {
            Ok(Err(Stop::Asked)) => break,
            Ok(_) => {}
            Err(unread) => not_read.add(unread),
        }
    }
    not_read
}

/// Unpacks what a reader has found inside its texts, such as gzip in base64. All of it shares one limit.
pub struct Embedded(Budget);

impl Default for Embedded {
    fn default() -> Self {
        Self(Budget::new(Limits { ratio: 0, ..Limits::DEFAULT }))
    }
}

impl Embedded {
    /// As [`read_bytes`], with names that begin at the first member's.
    pub fn read(
        &self,
        mut bytes: &[u8],
        mut visit: impl FnMut(&str, &mut dyn Read) -> ControlFlow<()>,
    ) -> NotRead {
        let mut not_read = NotRead::default();
        let mut unpacker = Unpacker { budget: &self.0, visit: &mut visit, not_read: &mut not_read };
        _ = unpacker.stream("", &mut bytes, Depth::EMBEDDED);
        not_read
    }
}

/// Takes one file apart.
struct Unpacker<'a> {
    budget: &'a Budget,
    visit: &'a mut dyn FnMut(&str, &mut dyn Read) -> ControlFlow<()>,
    not_read: &'a mut NotRead,
}

/// Why a stream was not read to its end.
enum Stop {
    /// The fault is recorded. An archive's other members may still be read.
    Fault,
    /// The visitor broke off.
    Asked,
}

impl Unpacker<'_> {
    /// Reads each part of a stream. It has several parts if files were joined with `cat`.
    fn stream(&mut self, name: &str, source: &mut dyn Read, depth: Depth) -> Result<(), Stop> {
        let mut input = Input::new(source);
        let mut has_text = self.part(name, &mut input, depth)?.is_none();
        for number in 2u64.. {
            if !input.has_more_than_padding().map_err(|error| self.fault(name, None, &error))? {
                break;
            }
            let position = input.position();
            match self.part(&format!("{name}, part {number}"), &mut input, depth) {
                Ok(format) => has_text |= format.is_none(),
                // A program or a core dump may have a signature among its data, and more text behind it.
                Err(Stop::Fault)
                    if has_text
                        && !self.budget.is_exceeded()
                        && input.peek().is_ok_and(|rest| !rest.is_empty()) =>
                {
                    input.consume(usize::from(input.position() == position));
                }
                Err(stop) => return Err(stop),
            }
        }
        Ok(())
    }

    /// Returns the part's format.
    fn part(&mut self, name: &str, input: &mut Input, depth: Depth) -> Result<Option<Format>, Stop> {
        let start = self.budget.spend_on_part().and_then(|()| input.peek());
        let Some(format) = Format::of(start.map_err(|error| self.fault(name, None, &error))?) else {
            return self.text(name, input).map(|()| None);
        };
        let inner = self.budget.enter(format, depth).map_err(|error| self.fault(name, None, &error))?;
        let result = match format {
            Format::Compressed(compression) => {
                let bytes = Decompressed::new(compression, input, depth.window_bytes());
                let bytes = bytes.map_err(|error| self.fault(name, None, &error))?;
                self.stream(name, &mut self.budget.spent_by(bytes), inner)
            }
            Format::Tar => self.tar(name, input, inner),
            Format::Zip => self.zip_stream(name, input, inner),
            Format::Unsupported(kind) => {
                let cause = format!("it is {kind}, which tokenrotor does not open");
                Err(self.fault(name, None, &io::Error::other(cause)))
            }
        };
        result.map(|()| Some(format))
    }

    fn text(&mut self, name: &str, input: &mut Input) -> Result<(), Stop> {
        let mut text = Text::new(input);
        if (self.visit)(name, &mut text).is_break() {
            return Err(Stop::Asked);
        }
        text.finish().map_err(|(line, error)| self.fault(name, Some(line), &error))
    }

    fn fault(&mut self, name: &str, line: Option<u64>, error: &io::Error) -> Stop {
        self.not_read.add(Unread::after(error, name, line));
        Stop::Fault
    }
}
