//! Bytes that are written as numbers: the hex dumps of client-go and `xxd`, and lists such as Go prints.

use std::{borrow::Cow, ops::Range, sync::LazyLock};

use regex::bytes::Regex;

use super::pattern;
use crate::unpack;

/// Two adjacent parts of a token's start, since a row may end inside one. Then the same in base64, at each of its three
/// alignments, and gzip in base64.
const STARTS: [&[u8; 3]; 9] = [b"eyJ", b"hbG", b"ZXl", b"KaG", b"5Sm", b"hiR", b"eUp", b"oYk", b"H4s"];
/// The start of gzip in a list. In plain hex, a hash would have it too often.
const GZIP: &str = r"31(?:,\s*| )139(?:,\s*| )8\b|x1f(?:,\s*0|\\)x8b(?:,\s*0|\\)x0?8\b";

static SIGNS: LazyLock<Regex> = LazyLock::new(|| {
    let forms = STARTS.iter().flat_map(|[a, b, c]| {
        [
            format!("{a:x}{b:x}{c:x}"),
            format!("{a:X}{b:X}{c:X}"),
            format!("{a:x} {b:x} {c:x}"),
            format!(r"x{a:x},\s*0x{b:x},\s*0x{c:x}"),
            format!(r"{a:x}\\x{b:x}\\x{c:x}"),
            format!("{a} {b} {c}"),
            format!(r"{a},\s*{b},\s*{c}"),
        ]
    });
    // The offset of a dump's second row, whatever the dump holds.
    pattern(&format!("00000010  |00000010: |{GZIP}|{}", forms.collect::<Vec<_>>().join("|")))
});

/// An offset, up to 16 bytes, and the same bytes as text. A quoted dump has `\n` between its rows.
static ROW: LazyLock<Regex> = LazyLock::new(|| {
    let hexdump = r"  ((?:[0-9a-f]{2}  ?){1,16}) *\|(?:\\[^\n]|[^\n]){1,16}\|";
    let xxd = r": ((?:[0-9a-f]{2,4} ){1,8}) (?:[^\n]{0,56}(?m:$)|(?:\\[^\n]|[^\n]){16})";
    pattern(&format!("[0-9a-f]{{7}}0(?:{hexdump}|{xxd})"))
});
static DECIMALS: LazyLock<Regex> = LazyLock::new(|| pattern(r"(?:\d{1,3}(?:,\s*|\s+)){16,}\d{1,3}"));
static HEX_LIST: LazyLock<Regex> = LazyLock::new(|| pattern(r"(?:(?:0x|\\x)[0-9a-fA-F]{1,2},?\s*){16,}"));
static HEX: LazyLock<Regex> = LazyLock::new(|| pattern(r"(?:\b|x)(?:[0-9a-fA-F]{2}\s*){16,}"));
static DECIMAL_BYTE: LazyLock<Regex> = LazyLock::new(|| pattern(r"\d+"));
static HEX_BYTE: LazyLock<Regex> = LazyLock::new(|| pattern("x[0-9a-fA-F]{1,2}|[0-9a-fA-F]{2}"));

pub struct Transcript<'a> {
    /// Each line keeps its offset and its length.
    pub text: Cow<'a, [u8]>,
    /// Where the numbers spell a packed file, which a text cannot hold.
    pub packed: Vec<usize>,
}

pub fn may_spell_a_token(text: &[u8]) -> bool {
    SIGNS.is_match(text)
}

/// Puts the bytes in the place of their numbers.
pub fn transcribe(source: &[u8]) -> Transcript<'_> {
    let mut transcript = Transcript { text: source.into(), packed: Vec::new() };
    let mut dumped = Vec::new();
    for row in ROW.captures_iter(source) {
        let Some(numbers) = row.get(1).or(row.get(2)) else { continue };
        let bytes = parse(source, numbers.range(), &HEX_BYTE, 16);
        transcript.replace(row.get_match().range(), &bytes);
        dumped.extend(bytes);
    }
    transcript.note_packed(&dumped);
    if !may_spell_a_token(source) {
        return transcript;
    }
    for (list, number, radix) in
        [(&HEX_LIST, &HEX_BYTE, 16), (&DECIMALS, &DECIMAL_BYTE, 10), (&HEX, &HEX_BYTE, 16)]
    {
        // Other numbers, such as a hash or the zeros in base64, must stay as they are.
        let lists = list.find_iter(&transcript.text).filter(|list| may_spell_a_token(list.as_bytes()));
        for range in lists.map(|list| list.range()).collect::<Vec<_>>() {
            let bytes = parse(&transcript.text, range.clone(), number, radix);
            transcript.replace(range, &bytes);
            transcript.note_packed(&bytes);
        }
    }
    transcript
}

/// Each byte with the offset of its number.
fn parse(text: &[u8], range: Range<usize>, number: &Regex, radix: u32) -> Vec<(usize, u8)> {
    let value = |digits| u8::from_str_radix(str::from_utf8(digits).ok()?.trim_start_matches('x'), radix).ok();
    let numbers = number.find_iter(&text[range.clone()]);
    numbers.map(|it| (range.start + it.start(), value(it.as_bytes()).unwrap_or(u8::MAX))).collect()
}

impl Transcript<'_> {
    /// Each line's bytes go to its start, and spaces fill the rest.
    fn replace(&mut self, range: Range<usize>, bytes: &[(usize, u8)]) {
        let (mut bytes, mut end) = (bytes.iter().peekable(), range.start);
        for line in self.text.to_mut()[range].split_mut(|byte| *byte == b'\n') {
            end += line.len() + 1;
            line.fill_with(|| match bytes.next_if(|(offset, _)| *offset < end) {
                Some((_, byte)) if !byte.is_ascii_whitespace() => *byte,
                _ => b' ',
            });
        }
    }

    fn note_packed(&mut self, bytes: &[(usize, u8)]) {
        let values: Vec<u8> = bytes.iter().map(|(_, byte)| *byte).collect();
        self.packed.extend(unpack::find_start(&values).map(|at| bytes[at].0));
    }
}
