//! Text on its way from a file, or to a terminal, a log or a shell.

use std::{
    fmt::Write,
    io::{self, Read},
};

/// Turns UTF-16 with a byte order mark, which Windows PowerShell's `>` writes, into UTF-8.
pub fn read_as_utf8(file: impl Read, at_most: usize) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    encoding_rs_io::DecodeReaderBytes::new(file).take(at_most as u64).read_to_end(&mut bytes)?;
    Ok(bytes)
}

/// Makes a text unable to start a new line, steer a terminal or reorder what is shown around it.
/// Line breaks and tabs become spaces, and other such characters a visible escape that JSON and YAML
/// read back as the character.
pub fn plain(text: &str) -> String {
    let mut plain = String::with_capacity(text.len());
    for c in text.chars() {
        match c {
            '\n' | '\r' | '\t' => plain.push(' '),
            c if is_control(c) => _ = write!(plain, "\\u{:04x}", u32::from(c)),
            c => plain.push(c),
        }
    }
    plain
}

/// Quotes a text, if need be, so that a shell reads it as one word.
pub fn shell_word(text: &str) -> String {
    shlex::try_quote(&plain(text)).unwrap_or_default().into_owned()
}

/// Control characters, line and paragraph separators, and the marks that change the direction of text.
fn is_control(c: char) -> bool {
    c.is_control()
        || matches!(c, '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// `1 token` or `2 tokens`.
pub fn count(number: impl std::fmt::Display, noun: &str) -> String {
    let number = number.to_string();
    format!("{number} {noun}{}", if number == "1" { "" } else { "s" })
}

/// `a, b, c, d, e and 4 more`.
pub fn some_of(items: impl IntoIterator<Item = impl ToString>) -> String {
    const SHOWN: usize = 5;
    let mut items = items.into_iter();
    let shown: Vec<String> = items.by_ref().take(SHOWN).map(|item| item.to_string()).collect();
    match items.count() {
        0 => shown.join(", "),
        more => format!("{} and {more} more", shown.join(", ")),
    }
}

/// `cause: hint`, as a message stands in a status, a log or a pipe.
pub fn with_hint(cause: &str, hint: Option<&str>) -> String {
    hint.map_or_else(|| cause.to_owned(), |hint| format!("{cause}: {hint}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn line_breaks_escapes_and_direction_marks_become_visible_text() {
        assert_eq!(plain("a\r\nb\tc"), "a  b c");
        assert_eq!(plain("\u{1b}[2J \u{9b}2J \u{202e}txt \u{2028}"), r"\u001b[2J \u009b2J \u202etxt \u2028");
        assert_eq!(plain("Zoë 日本 ✔"), "Zoë 日本 ✔");
    }
}
