//! Fits lines to a terminal. A line that fits stays as it is, and so does all output to a pipe or a file.

use std::os::fd::AsFd;

use textwrap::{
    Options, WordSeparator, WordSplitter,
    core::{Word, display_width},
};

use super::{Grade, Styled, error_label};

/// A table's last column is wrapped in place only if it has this much room.
const NARROWEST_COLUMN: usize = 20;
const PROGRAMS: [&str; 3] = ["kubectl ", "tokenrotor ", "helm "];
/// A message is a cause, and then a clause that starts with one of these words or with a command.
const ADVICE: &str = "add allow apply ask change check choose correct create decode delete find finish give have if \
    install leave log lower make mend move pass pick pipe put raise remove restart resume revoke run save see set \
    shorten sign split stop take turn upgrade use wait write";

/// The width of the terminal, if the stream goes to one that knows it.
pub fn width(stream: impl AsFd) -> Option<usize> {
    terminal_size::terminal_size_of(stream).map(|(width, _)| width.0.into())
}

pub fn fit(text: &Styled, width: Option<usize>) -> String {
    let Some(width) = width else { return text.to_string() };
    let fit_line = |line: &str| {
        // A prompt ends in a space.
        let (line, end) = line.split_at(line.trim_end().len());
        if display_width(line) <= width { line.to_owned() + end } else { wrap_line(line, width) + end }
    };
    text.to_string().split_inclusive('\n').map(fit_line).collect()
}

fn wrap_line(line: &str, width: usize) -> String {
    let (lead, text, is_trouble) = split_lead(line, width);
    let margin = " ".repeat(display_width(lead));
    match split_fix(text).filter(|_| is_trouble) {
        Some((cause, fix)) => {
            wrap(&format!("{lead}fix: "), fix, width) + "\n" + &wrap(&format!("{margin}why: "), cause, width)
        }
        None => wrap(lead, text, width),
    }
}

/// The lead is an indent with a mark, or a table's row up to its last cell.
fn split_lead(line: &str, width: usize) -> (&str, &str, bool) {
    let text = line.trim_start();
    let marks = [
        (error_label(), true),
        (Grade::Failed.mark(), true),
        (Grade::Warning.mark(), true),
        (Grade::Passed.mark(), false),
    ];
    let marked = marks
        .iter()
        .find_map(|(mark, is_trouble)| Some((text.strip_prefix(&mark.to_string())?, *is_trouble)));
    let last_cell = (text.rsplit_once("  ").map(|(_, cell)| cell)).filter(|cell| {
        !is_command(text) && display_width(&line[..line.len() - cell.len()]) + NARROWEST_COLUMN <= width
    });
    let (text, is_trouble) = marked.unwrap_or((last_cell.unwrap_or(text), false));
    (&line[..line.len() - text.len()], text, is_trouble)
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

/// The cause and the fix, if the message has both in that order.
fn split_fix(message: &str) -> Option<(&str, &str)> {
    let is_advice = |clause: &str| {
        let first_word = clause.split(' ').next().unwrap_or_default();
        is_command(clause.trim_start_matches('`'))
            || ADVICE.split(' ').any(|verb| verb.eq_ignore_ascii_case(first_word))
    };
    let gaps = message.match_indices([':', ';', '.']).filter(|(at, _)| message[at + 1..].starts_with(' '));
    let (cause, fix) =
        gaps.map(|(at, _)| (&message[..at], &message[at + 2..])).find(|(_, fix)| is_advice(fix))?;
    // Others' words are not our advice. They are in quotes, or end in the server's status.
    let is_ours =
        ['`', '"'].iter().all(|&quote| cause.matches(quote).count() % 2 == 0) && !fix.contains("(HTTP ");
    // Several messages are joined by semicolons, and the later ones are no part of the first one's fix.
    (is_ours && !is_advice(message) && fix.split("; ").all(is_advice)).then_some((cause, fix))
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
        let message = "the API server does not accept your credentials (HTTP 401): log in again";
        let error = Styled::line(error_label() + message);
        assert_eq!(shown(error.clone(), 80), format!("error: {message}\n"));
        assert_eq!(
            shown(error, 50),
            "error: fix: log in again\n       why: the API server does not accept your\n            credentials (HTTP 401)\n"
        );
    }

    #[test]
    fn a_command_is_never_broken() {
        let command =
            "kubectl -n ci annotate --overwrite serviceaccount deployer tokenrotor.dev/rotations=deployer";
        let message = format!("ci/deployer: the account must consent: {command}");
        assert_eq!(
            shown(Grade::Failed.line(&message).indented(), 50),
            format!("  ✗ fix: {command}\n    why: ci/deployer: the account must consent\n")
        );
        assert_eq!(shown(Styled::line(command).indented(), 50), format!("  {command}\n"));
        assert_eq!(
            shown(Styled::line("It is done, and `tokenrotor status -A -l a=b` shows the rest."), 40),
            "It is done, and\n`tokenrotor status -A -l a=b` shows the\nrest.\n"
        );
    }

    #[test]
    fn a_condition_stays_with_its_fix_and_the_servers_words_are_never_called_a_fix() {
        assert_eq!(split_fix("it is gone. If so: run this"), Some(("it is gone", "If so: run this")));
        assert_eq!(split_fix("if it is gone: run this"), None);
        assert_eq!(split_fix("the webhook denied it: run this script (HTTP 403)"), None);
        assert_eq!(split_fix("it is failing with \"push: set secret failed\""), None);
        assert_eq!(split_fix("a is taken: choose another; b is taken: choose another"), None);
        assert_eq!(split_fix("revision 3: revoked; nothing is left"), None);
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
