//! Writes to standard output and standard error.

use std::{
    io::{self, BufWriter, ErrorKind, Write},
    sync::atomic::{AtomicBool, Ordering},
};

use super::{styled::Styled, wrap};
use crate::workflows::{Error, Grade};

/// Whether a program reads standard output. A process has one, so this holds for all that it prints.
static IS_RESERVED: AtomicBool = AtomicBool::new(false);

pub(super) fn reserve_stdout() {
    IS_RESERVED.store(true, Ordering::Relaxed);
}

/// Prints JSON, YAML or a script, whose line breaks are its own.
pub fn print_document(text: &str) -> Result<(), Error> {
    written(write!(io::stdout(), "{}", document(text)))
}

pub(super) fn document(text: &str) -> Styled {
    text.lines().map(Styled::line).collect()
}

/// Like [`print_document`], for one that is too long to be held in memory.
pub fn print_stream(write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> Result<(), Error> {
    let mut lines = PlainLines { out: BufWriter::new(io::stdout().lock()), line: Vec::new() };
    written(write(&mut lines).and_then(|()| lines.finish()))
}

struct PlainLines<W> {
    out: W,
    line: Vec<u8>,
}

impl<W: Write> PlainLines<W> {
    fn finish(mut self) -> io::Result<()> {
        if !self.line.is_empty() {
            self.write_all(b"\n")?;
        }
        self.flush()
    }
}

impl<W: Write> Write for PlainLines<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        for part in bytes.split_inclusive(|&byte| byte == b'\n') {
            self.line.extend(part);
            if let Some(line) = self.line.strip_suffix(b"\n") {
                write!(self.out, "{}", Styled::line(String::from_utf8_lossy(line)))?;
                self.line.clear();
            }
        }
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.out.flush()
    }
}

/// Prints for people: to standard error, if standard output is reserved for a document.
pub fn print(text: &Styled) -> Result<(), Error> {
    if IS_RESERVED.load(Ordering::Relaxed) {
        prompt(text.clone());
        return Ok(());
    }
    written(write!(anstream::stdout(), "{}", wrap::fit(text, wrap::width(io::stdout()))))
}

fn written(result: io::Result<()>) -> Result<(), Error> {
    match result {
        // A broken pipe means that the reader, such as `head`, has seen enough.
        Err(error) if error.kind() != ErrorKind::BrokenPipe => {
            Err(Error::failed(format!("cannot write the output: {error}")))
        }
        _ => Ok(()),
    }
}

/// Writes a line to standard error.
pub fn note(text: impl Into<Styled>) {
    prompt(Styled::line(text));
}

pub fn warn(text: &str) {
    prompt(Grade::Warning.line(text));
}

/// Writes to standard error, and adds no line break.
pub fn prompt(text: impl Into<Styled>) {
    _ = write!(anstream::stderr(), "{}", wrap::fit(&text.into(), wrap::width(io::stderr())));
}
