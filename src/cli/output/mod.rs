//! Results go to standard output, and everything else to standard error. Only [`Styled`] text can be
//! printed. anstream removes its styles where there is no terminal, and [`wrap`] fits it to one.

mod encoding;
mod styled;
mod table;
mod terminal;
mod wrap;

use std::{
    io::{self, BufWriter, ErrorKind, Write},
    time::Duration,
};

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use serde::Serialize;

pub use self::{
    encoding::Encoding,
    styled::{BAD, BOLD, DIM, GOOD, Styled, WARN, cell, header},
    terminal::Terminal,
};
pub use crate::text::{count, some_of};
use crate::{time::Time, workflows::Error};

#[derive(Debug, clap::Args)]
pub struct Output {
    /// Print for programs, not for people
    #[arg(short = 'o', long = "output", value_name = "FORMAT")]
    pub encoding: Option<Encoding>,
}

impl Output {
    pub fn print(&self, value: &impl Serialize, for_people: impl FnOnce() -> Styled) -> Result<(), Error> {
        match self.encoding {
            Some(encoding) => print_document(&encoding.encode(value)?),
            None => print(&for_people()),
        }
    }
}

/// Prints JSON, YAML or a script, whose line breaks are its own.
pub fn print_document(text: &str) -> Result<(), Error> {
    written(write!(io::stdout(), "{}", document(text)))
}

fn document(text: &str) -> Styled {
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

pub fn print(text: &Styled) -> Result<(), Error> {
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

pub fn error_label() -> Styled {
    Styled::new(BAD, "error:") + " "
}

/// How one thing turned out.
#[derive(Clone, Copy, Debug, Eq, Ord, PartialEq, PartialOrd, Serialize)]
pub enum Grade {
    Passed,
    Warning,
    Failed,
}

impl Grade {
    pub fn line(self, text: &str) -> Styled {
        self.line_with_hint(text, None)
    }

    /// Like [`Self::line`]. If the line does not fit the terminal, the hint comes first.
    pub fn line_with_hint(self, cause: &str, hint: Option<&str>) -> Styled {
        Styled::line((self.mark() + cause).with_hint(hint))
    }

    fn mark(self) -> Styled {
        let (style, mark) = match self {
            Self::Passed => (GOOD, '✔'),
            Self::Warning => (WARN, '!'),
            Self::Failed => (BAD, '✗'),
        };
        Styled::new(style, mark) + " "
    }
}

/// `in 7h59m` or `12s ago`.
pub fn relative(time: Time, now: Time) -> String {
    let seconds = (time - now).num_seconds().unsigned_abs();
    let precision = match seconds {
        0..600 => 1,
        600..172_800 => 60,
        _ => 3600,
    };
    let span =
        crate::api::Duration::from_secs((seconds - seconds % precision).try_into().unwrap_or(u32::MAX));
    if time > now { format!("in {span}") } else { format!("{span} ago") }
}

/// A progress line, which is shown only on a terminal and is cleared when it is dropped.
pub struct Spinner(ProgressBar);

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

    /// Writes a warning above the progress line.
    pub fn warn(&self, text: &str) {
        self.0.suspend(|| warn(text));
    }
}
