//! What is shown to a person. A string gets into [`Styled`] only through [`plain`], so text from the
//! cluster, a file or a token cannot start a line, break a table or steer the terminal.

use std::{fmt, io::Write, ops::Add};

use anstyle::{AnsiColor, Style};

use crate::text::plain;

pub const GOOD: Style = AnsiColor::Green.on_default();
pub const WARN: Style = AnsiColor::Yellow.on_default();
pub const BAD: Style = AnsiColor::Red.on_default().bold();
pub const BOLD: Style = Style::new().bold();
pub const DIM: Style = Style::new().dimmed();

/// Stands between a cause and its hint. Its escape code shows nothing, and [`Styled`] lets no text from
/// outside contain one.
pub(super) const BEFORE_HINT: &str = "\x1b[m: ";

/// Text whose line breaks and escape codes are all our own.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Styled(String);

impl Styled {
    pub fn new(style: Style, text: impl fmt::Display) -> Self {
        Self(format!("{style}{}{style:#}", plain(&text.to_string())))
    }

    /// Adds `: hint`, and remembers where the hint starts.
    pub fn with_hint(self, hint: Option<&str>) -> Self {
        match hint {
            Some(hint) => Self(self.0 + BEFORE_HINT) + hint,
            None => self,
        }
    }

    /// The text and a line break.
    pub fn line(text: impl Into<Self>) -> Self {
        Self(text.into().0 + "\n")
    }

    pub(super) fn columns(rows: impl IntoIterator<Item = Vec<Self>>) -> Self {
        let mut table = tabwriter::TabWriter::new(Vec::new()).ansi(true).minwidth(0).padding(2);
        for row in rows {
            let cells: Vec<String> = row.into_iter().map(|cell| cell.0).collect();
            _ = writeln!(table, "{}", cells.join("\t"));
        }
        let text = table.into_inner().unwrap_or_default();
        String::from_utf8_lossy(&text).lines().map(|line| Self(format!("{}\n", line.trim_end()))).collect()
    }

    pub fn indented(&self) -> Self {
        self.0.lines().map(|line| Self(format!("  {line}\n"))).collect()
    }

    /// The width of the longest line.
    pub(super) fn width(&self) -> usize {
        self.0.lines().map(textwrap::core::display_width).max().unwrap_or_default()
    }

    pub(super) fn is_title(&self) -> bool {
        self.0.starts_with(&BOLD.to_string())
    }

    pub(super) fn lines(&self) -> impl Iterator<Item = Self> {
        self.0.split_inclusive('\n').map(|line| Self(line.to_owned()))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// As a pipe gets it.
    #[cfg(test)]
    pub fn unstyled(&self) -> String {
        anstream::adapter::strip_str(&self.0).to_string()
    }
}

/// A table's first row.
pub fn header<'a>(titles: impl IntoIterator<Item = &'a str>) -> Vec<Styled> {
    titles.into_iter().map(|title| Styled::new(BOLD, title)).collect()
}

/// A table's cell, with a dash for no value.
pub fn cell(value: Option<impl fmt::Display>) -> Styled {
    value.map_or("-".into(), |value| value.to_string().into())
}

impl<T: AsRef<str>> From<T> for Styled {
    fn from(text: T) -> Self {
        Self(plain(text.as_ref()))
    }
}

impl<T: Into<Self>> Add<T> for Styled {
    type Output = Self;

    fn add(self, more: T) -> Self {
        Self(self.0 + &more.into().0)
    }
}

impl FromIterator<Self> for Styled {
    fn from_iter<I: IntoIterator<Item = Self>>(parts: I) -> Self {
        Self(parts.into_iter().map(|part| part.0).collect())
    }
}

impl fmt::Display for Styled {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cell_cannot_add_a_row_or_a_column() {
        let table =
            Styled::columns([vec!["a\tb\nc".into(), "1".into()], vec!["\u{202e}".into(), "2".into()]]);
        assert_eq!(table.to_string(), "a b c   1\n\\u202e  2\n");
    }
}
