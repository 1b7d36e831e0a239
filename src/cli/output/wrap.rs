//! Fits lines to a terminal. A line that fits stays as it is, and so does all output to a pipe or a file.

use std::os::fd::AsFd;

use textwrap::{
    Options, WordSeparator, WordSplitter,
    core::{Word, display_width},
};

use super::{
    marks::error_label,
    styled::{BEFORE_HINT, Styled},
};
use crate::workflows::Grade;

/// A table's last column is wrapped in place only if it has this much room.
const NARROWEST_COLUMN: usize = 20;
const PROGRAMS: [&str; 3] = ["kubectl ", "tokenrotor ", "helm "];

/// The width of the terminal, if the stream goes to one that knows it.
pub fn width(stream: impl AsFd) -> Option<usize> {
    terminal_size::terminal_size_of(stream).map(|(width, _)| width.0.into())
}

pub fn fit(text: &Styled, width: Option<usize>) -> String {
    let Some(width) = width else { return text.to_string().replace(BEFORE_HINT, ": ") };
    let fit_line = |line: &str| {
        // A prompt ends in a space.
        let (line, end) = line.split_at(line.trim_end().len());
        if display_width(line) <= width { line.to_owned() + end } else { wrap_line(line, width) + end }
    };
    text.to_string().split_inclusive('\n').map(fit_line).collect::<String>().replace(BEFORE_HINT, ": ")
}

fn wrap_line(line: &str, width: usize) -> String {
    let (lead, text) = split_lead(line, width);
    let margin = " ".repeat(display_width(lead));
    match text.split_once(BEFORE_HINT) {
        Some((cause, fix)) => {
            wrap(&format!("{lead}fix: "), fix, width) + "\n" + &wrap(&format!("{margin}why: "), cause, width)
        }
        None => wrap(lead, text, width),
    }
}

/// The lead is an indent with a mark, or a table's row up to its last cell.
fn split_lead(line: &str, width: usize) -> (&str, &str) {
    let text = line.trim_start();
    let marks = [error_label(), Grade::Failed.mark(), Grade::Warning.mark(), Grade::Passed.mark()];
    let marked = marks.iter().find_map(|mark| text.strip_prefix(&mark.to_string()));
    let last_cell = (text.rsplit_once("  ").map(|(_, cell)| cell)).filter(|cell| {
        !is_command(text) && display_width(&line[..line.len() - cell.len()]) + NARROWEST_COLUMN <= width
    });
    let text = marked.or(last_cell).unwrap_or(text);
    (&line[..line.len() - text.len()], text)
}

fn wrap(lead: &str, text: &str, width: usize) -> String {
    let margin = " ".repeat(display_width(lead));
    let options = Options::new(width)
        .initial_indent(lead)
        .subsequent_indent(&margin)
        .word_separator(WordSeparator::Custom(words))
        .word_splitter(WordSplitter::NoHyphenation)
        .break_words(false);
    textwrap::fill(text, options)
}

/// A command is one word, so that it can be copied. It is in backticks, or it ends the line.
fn words(line: &str) -> Box<dyn Iterator<Item = Word<'_>> + '_> {
    let (mut words, mut start, mut is_quoted) = (Vec::new(), 0, false);
    for (at, c) in line.char_indices() {
        if !is_quoted && c != ' ' && line[..at].ends_with(' ') {
            words.push(Word::from(&line[start..at]));
            start = at;
        }
        is_quoted ^= c == '`';
        let can_start_a_command =
            at == 0 || [": ", "; ", "or ", "run ", "  "].iter().any(|end| line[..at].ends_with(end));
        if at == start && can_start_a_command && is_command(&line[at..]) {
            break;
        }
    }
    words.push(Word::from(&line[start..]));
    Box::new(words.into_iter())
}

fn is_command(text: &str) -> bool {
    PROGRAMS.iter().any(|program| text.starts_with(program))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn shown(text: Styled, width: usize) -> String {
        anstream::adapter::strip_str(&fit(&text, Some(width))).to_string()
    }

    #[test]
    fn a_message_that_does_not_fit_has_its_fix_first() {
        let cause = "the API server does not accept your credentials (HTTP 401)";
        let error = Styled::line((error_label() + cause).with_hint(Some("log in again")));
        assert_eq!(shown(error.clone(), 80), format!("error: {cause}: log in again\n"));
        assert_eq!(
            shown(error, 50),
            "error: fix: log in again\n       why: the API server does not accept your\n            credentials (HTTP 401)\n"
        );
    }

    #[test]
    fn a_command_is_never_broken() {
        let command =
            "kubectl -n ci annotate --overwrite serviceaccount deployer tokenrotor.dev/rotations=deployer";
        assert_eq!(
            shown(
                Grade::Failed
                    .line_with_hint("ci/deployer: the account must consent", Some(command))
                    .indented(),
                50
            ),
            format!("  ✗ fix: {command}\n    why: ci/deployer: the account must consent\n")
        );
        assert_eq!(shown(Styled::line(command).indented(), 50), format!("  {command}\n"));
        assert_eq!(
            shown(Styled::line("It is done, and `tokenrotor status -A -l a=b` shows the rest."), 40),
            "It is done, and\n`tokenrotor status -A -l a=b` shows the\nrest.\n"
        );
    }

    #[test]
    fn the_servers_words_are_never_called_a_fix() {
        for message in ["the webhook denied it: run this script", "the webhook denied it\x1b[m: run this"] {
            assert!(!shown(Grade::Failed.line(message), 20).contains("fix:"), "{message}");
        }
    }

    #[test]
    fn a_last_cell_wraps_in_its_column_and_a_prompt_keeps_its_space() {
        let row = Styled::line("revoke  Done  both tokens were seen rejected by the server");
        assert_eq!(
            shown(row, 40),
            "revoke  Done  both tokens were seen\n              rejected by the server\n"
        );
        assert_eq!(
            shown("This would delete it. Go on? [y/N] ".into(), 21),
            "This would delete it.\nGo on? [y/N] "
        );
    }

    proptest! {
        #![proptest_config(crate::testing::seeded(512))]

        #[test]
        fn no_word_is_lost_or_broken(text in "(a|é日|`| |  |: |\\. |run |kubectl ){0,30}", width in 0..40_usize) {
            let shown = shown(Grade::Warning.line(&text), width);
            let letters = |text: &str| text.chars().filter(|c| "aé日`k".contains(*c)).count();
            prop_assert_eq!(letters(&shown), letters(&text));
            prop_assert_eq!(shown.matches("kubectl").count(), text.matches("kubectl").count());
        }
    }
}
