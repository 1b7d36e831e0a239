//! A text without the white space, colour codes and margins that may interrupt a token.

use std::{ops::Range, sync::LazyLock};

use regex::bytes::Regex;

use super::{alphabets::is_token_byte, margins, pattern};

/// Colour codes, also inside a JSON string, and the line breaks there and in a URL.
static NOISE: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r"(?:\x1b|\\+(?:u001[bB]|x1[bB]|033|e)|\^\[)\[[0-9;?]*[A-Za-z]|\\+[rnt]|%0[AaDd]|\xc2\xa0|\xe2\x80\x8b",
    )
});
/// How a URL and some writers of JSON spell the signs of base64.
static ESCAPE: LazyLock<Regex> = LazyLock::new(|| pattern(r"(?:%|\\+u00)2[BbEeFf]"));

pub struct Joined {
    pub text: Vec<u8>,
    words: Vec<Word>,
    source_length: usize,
}

/// Where a word begins: its position in the joined text, and its offset in the source.
/// A passage is far shorter than 4 GiB.
struct Word {
    position: u32,
    offset: u32,
}

impl Joined {
    pub fn of(source: &[u8]) -> Self {
        let source = without_noise(source);
        let (mut text, mut words) = (Vec::with_capacity(source.len()), Vec::new());
        for line in margins::contents(&source) {
            let mut offset = line.start;
            // A mail quotes a line with `>`, and a shell continues one with `\`.
            for word in source[line].split(|byte| matches!(byte, b' ' | b'\t' | b'>' | b'\\')) {
                if !word.is_empty() {
                    words.push(Word { position: text.len() as u32, offset: offset as u32 });
                    text.extend_from_slice(word);
                }
                offset += word.len() + 1;
            }
        }
        Self { text, words, source_length: source.len() }
    }

    /// Whether a word of the source began at this position.
    pub fn is_break(&self, position: usize) -> bool {
        self.words.binary_search_by_key(&position, |word| word.position as usize).is_ok()
    }

    /// From a position in the joined text to the offset in the source.
    pub fn offset_of(&self, position: usize) -> usize {
        match self.words[..self.words.partition_point(|word| word.position as usize <= position)].last() {
            Some(word) if position < self.text.len() => {
                word.offset as usize + position - word.position as usize
            }
            _ => self.source_length,
        }
    }

    /// The position of the first byte that was kept at or after an offset in the source.
    pub fn position_of(&self, offset: usize) -> usize {
        let (before, after) =
            self.words.split_at(self.words.partition_point(|word| word.offset as usize <= offset));
        let next = after.first().map_or(self.text.len(), |word| word.position as usize);
        before.last().map_or(0, |word| next.min(word.position as usize + offset - word.offset as usize))
    }

    /// The last position that no token and no base64 lies across.
    pub fn last_gap_in(&self, range: Range<usize>) -> Option<usize> {
        range.rev().find(|at| !is_token_byte(&self.text[*at]))
    }

    pub fn blank(&mut self, range: Range<usize>) {
        self.text[range].fill(b' ');
    }
}

/// Every byte keeps its offset.
fn without_noise(source: &[u8]) -> Vec<u8> {
    let mut text = source.to_vec();
    NOISE.find_iter(source).for_each(|noise| text[noise.range()].fill(b' '));
    for escape in ESCAPE.find_iter(source) {
        text[escape.range()].fill(b' ');
        text[escape.start()] = match source[escape.end() - 1].to_ascii_uppercase() {
            b'B' => b'+',
            b'E' => b'.',
            _ => b'/',
        };
    }
    text
}
