//! What a program has put around each line, such as a timestamp, a Pod's name or a diff's sign.
//!
//! There are too many kinds to list. So a margin is what a line shares with its neighbour, apart from digits.

use std::{ops::Range, sync::LazyLock};

use regex::bytes::Regex;

use super::{alphabets::is_token_byte, pattern};

/// The longest margin. It is too short to hide a token.
const MAX_BYTES: usize = 200;

/// GitLab adds the stream to its timestamp, and a `+` where it has broken a line.
static TIMESTAMP: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"\A\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(?:\.\d+)?Z (?:[0-9a-f]{2}[OE][ +])?"));

/// The range of each line that is not blank, without its margins.
pub fn contents(text: &[u8]) -> impl Iterator<Item = Range<usize>> {
    let mut lines = lines(text).peekable();
    let (mut second_last, mut last, mut is_in_diff): (&[u8], &[u8], bool) = (&[], &[], false);
    std::iter::from_fn(move || {
        let Range { start, end } = lines.next()?;
        let (line, next) = (&text[start..end], lines.peek().map_or(&[][..], |next| &text[next.clone()]));
        let left = shared_margin(line.iter(), last.iter());
        // Two tokens begin alike, and a colour code may stand inside that part of each.
        let left = memchr::memmem::find(&line[..left], b"eyJ").filter(|_| left < line.len()).unwrap_or(left);
        // Both signs are also letters of base64, so lines in the middle of a block of it may share one by chance.
        let begins_a_diff =
            || second_last.len() != last.len() && (shares_sign(line, next) || line.len() < last.len());
        is_in_diff = matches!(line.get(left), Some(b'+' | b'-'))
            && shares_sign(line, last)
            && (is_in_diff || begins_a_diff());
        let left = left + usize::from(is_in_diff);
        let right = shared_margin(line.iter().rev(), next.iter().rev());
        (second_last, last) = (last, line);
        // Of lines that say the same, the first keeps its end, since the others lose their start.
        let overlaps = || left.max(shared_margin(line.iter(), next.iter())) + right >= line.len();
        Some(start + left..if right > 0 && !overlaps() { end - right } else { end })
    })
}

/// Each line that is not blank, without its timestamp.
fn lines(text: &[u8]) -> impl Iterator<Item = Range<usize>> {
    let mut next = 0;
    let lines = memchr::memchr2_iter(b'\n', b'\r', text).chain([text.len()]).map(move |end| {
        let start = std::mem::replace(&mut next, end + 1);
        let line = text[start..end].trim_ascii_end();
        let timestamp =
            line.get(10).filter(|byte| **byte == b'T').and_then(|_| TIMESTAMP.find(&text[start..end]));
        start + timestamp.map_or(0, |found| found.end())..start + line.len()
    });
    lines.filter(|line| !line.is_empty())
}

/// How many of a line's first bytes the other line has too, if any number equals any other.
/// The margin ends with a byte that cannot be part of a token.
fn shared_margin<'a>(line: impl Iterator<Item = &'a u8>, other: impl Iterator<Item = &'a u8>) -> usize {
    let shape = |byte: &u8| if byte.is_ascii_digit() { b'0' } else { *byte };
    let (mut other, mut margin, mut previous) = (other.map(shape), 0, 0);
    for (index, byte) in line.take(MAX_BYTES).map(shape).enumerate() {
        // A number, and the spaces that pad it, may be longer in one line.
        let is_repeated = |byte: &u8| *byte == previous && matches!(byte, b'0' | b' ');
        if !is_repeated(&byte) && other.find(|byte| !is_repeated(byte)) != Some(byte) {
            break;
        }
        if !is_token_byte(&byte) {
            margin = index + 1;
        }
        previous = byte;
    }
    margin
}

/// Whether two lines have the same byte behind their margins.
fn shares_sign(line: &[u8], other: &[u8]) -> bool {
    line.get(shared_margin(line.iter(), other.iter())) == other.get(shared_margin(other.iter(), line.iter()))
}
