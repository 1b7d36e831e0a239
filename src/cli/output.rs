//! Results go to standard output, and everything else to standard error. Styles are written freely:
//! anstream takes them out wherever there is no terminal.

use std::{
    fmt::Display,
    io::{ErrorKind, Write},
    time::Duration,
};

use anstyle::{AnsiColor, Style};
use indicatif::ProgressBar;
use serde::Serialize;

use super::Error;
use crate::rotation::Time;

pub const GOOD: Style = AnsiColor::Green.on_default();
pub const WARN: Style = AnsiColor::Yellow.on_default();
pub const BAD: Style = AnsiColor::Red.on_default().bold();
pub const BOLD: Style = Style::new().bold();
pub const DIM: Style = Style::new().dimmed();

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
pub enum Encoding {
    Json,
    Yaml,
}

#[derive(Debug, clap::Args)]
pub struct Output {
    /// Print for programs, not for people
    #[arg(short = 'o', long = "output", value_name = "FORMAT")]
    pub encoding: Option<Encoding>,
}

impl Output {
    pub fn print(&self, value: &impl Serialize, for_people: impl FnOnce() -> String) -> Result<(), Error> {
        match self.encoding {
            Some(encoding) => print(encoding.encode(value)?),
            None => print(for_people()),
        }
    }
}

impl Encoding {
    pub fn encode(self, value: &impl Serialize) -> Result<String, Error> {
        match self {
            Self::Json => serde_json::to_string_pretty(value).map(|json| json + "\n").map_err(Error::failed),
            Self::Yaml => serde_saphyr::to_string(value).map_err(Error::failed),
        }
    }
}

pub fn print(text: impl Display) -> Result<(), Error> {
    match write!(anstream::stdout(), "{text}") {
        // The reader, such as `head`, has seen enough.
        Err(error) if error.kind() != ErrorKind::BrokenPipe => {
            Err(Error::failed(format!("cannot write the output: {error}")))
        }
        _ => Ok(()),
    }
}

pub fn note(text: impl Display) {
    _ = writeln!(anstream::stderr(), "{text}");
}

/// Text from the cluster or a file, made unable to steer the terminal or break a table.
pub fn plain(text: &str) -> String {
    text.replace(char::is_control, " ")
}

/// How one thing turned out.
#[derive(Clone, Copy, Debug, Eq, Ord, PartialEq, PartialOrd, Serialize)]
pub enum Grade {
    Passed,
    Warning,
    Failed,
}

impl Grade {
    pub fn line(self, text: &str) -> String {
        let (style, mark) = match self {
            Self::Passed => (GOOD, '✔'),
            Self::Warning => (WARN, '!'),
            Self::Failed => (BAD, '✗'),
        };
        format!("{style}{mark}{style:#} {}\n", plain(text))
    }
}

/// Aligns rows whose cells are separated by tabs.
pub fn table(rows: impl IntoIterator<Item = String>) -> String {
    let mut table = tabwriter::TabWriter::new(Vec::new()).ansi(true).minwidth(0).padding(2);
    for row in rows {
        _ = writeln!(table, "{row}");
    }
    let text = table.into_inner().unwrap_or_default();
    String::from_utf8_lossy(&text).lines().map(|line| line.trim_end().to_owned() + "\n").collect()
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

/// A progress line, which indicatif shows only on a terminal.
pub fn spinner() -> ProgressBar {
    let style = indicatif::ProgressStyle::with_template("{spinner} {wide_msg}");
    let spinner = ProgressBar::new_spinner()
        .with_style(style.unwrap_or_else(|_| indicatif::ProgressStyle::default_spinner()));
    spinner.enable_steady_tick(Duration::from_millis(100));
    spinner.with_finish(indicatif::ProgressFinish::AndClear)
}
