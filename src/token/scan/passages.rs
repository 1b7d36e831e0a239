//! Picks the parts of a text that may hold a token. Most of a log is looked at only here, so this must be fast.

use std::{io::Read, ops::ControlFlow};

use memchr::{memchr, memchr_iter};

use super::{fixed_parts, numbers};

/// Twice the longest token, so a token lies in a suspect block and its two neighbours.
const BLOCK_BYTES: usize = 32 << 10;
/// A passage that grows longer is searched in steps. Half of this holds the largest Secret, in base64.
pub const MAX_BYTES: usize = 4 << 20;
/// How far apart the letters that give base64 away may be.
const SAMPLE_BYTES: usize = 1024;

pub struct Passage<'a> {
    pub bytes: &'a [u8],
    /// The search is for what begins in this range. The bytes around it are context.
    pub start: usize,
    pub end: usize,
    pub first_line: u64,
}

impl<'a> Passage<'a> {
    pub fn whole(bytes: &'a [u8]) -> Self {
        Self { bytes, start: 0, end: bytes.len(), first_line: 1 }
    }
}

/// Shows each passage to `search`, which returns the offset up to which it has dealt with it.
/// The text ends at an error, which its reader must record.
pub fn each(
    text: &mut dyn Read,
    mut search: impl FnMut(&Passage) -> ControlFlow<(), usize>,
) -> ControlFlow<()> {
    let (mut bytes, mut start, mut first_line) = (Vec::new(), 0, 1);
    // While a passage is open: how many blocks have followed its last suspect one.
    let mut quiet_blocks = None;
    loop {
        let block = bytes.len();
        let is_last = !append_block(text, &mut bytes);
        // A sample may lie across the start of the block.
        quiet_blocks = match is_suspect(&bytes[block.saturating_sub(SAMPLE_BYTES)..]) {
            true => Some(0),
            false => quiet_blocks.map(|count| count + 1),
        };
        let passage = |bytes, end| Passage { bytes, start, end, first_line };
        let done = match quiet_blocks {
            None if is_last => return ControlFlow::Continue(()),
            Some(_) if is_last => return search(&passage(&bytes, bytes.len())).map_continue(drop),
            None => block,
            Some(2..) => {
                quiet_blocks = None;
                search(&passage(&bytes[..block], block))?;
                block
            }
            Some(_) if bytes.len() >= MAX_BYTES => search(&passage(&bytes, bytes.len() - BLOCK_BYTES))?,
            Some(_) => continue,
        };
        // An open passage keeps some lines before its start, which show what their margins are.
        let dropped = if quiet_blocks.is_some() { done.saturating_sub(BLOCK_BYTES) } else { done };
        first_line += memchr_iter(b'\n', &bytes[..dropped]).count() as u64;
        bytes.drain(..dropped);
        start = done - dropped;
    }
}

/// Returns whether the text may go on. Zeros are left out, which makes ASCII of UTF-16.
fn append_block(text: &mut dyn Read, bytes: &mut Vec<u8>) -> bool {
    let (start, mut end) = (bytes.len(), bytes.len());
    while end < start + BLOCK_BYTES {
        bytes.resize(end + BLOCK_BYTES, 0);
        let Ok(length @ 1..) = text.read(&mut bytes[end..]) else {
            bytes.truncate(end);
            return false;
        };
        let read = end..end + length;
        end = memchr(0, &bytes[read.clone()]).map_or(read.end, |zero| read.start + zero);
        let first_zero = end;
        for at in first_zero..read.end {
            bytes[end] = bytes[at];
            end += usize::from(bytes[at] != 0);
        }
    }
    bytes.truncate(end);
    true
}

fn is_suspect(block: &[u8]) -> bool {
    looks_like_base64(block) || fixed_parts::are_in(block) || numbers::may_spell_a_token(block)
}

/// These capitals are rare in logs. A token is full of them, in any layer of base64 and however it is wrapped.
fn looks_like_base64(mut rest: &[u8]) -> bool {
    while let Some(at) = memchr(b'J', rest) {
        rest = &rest[at..];
        let sample = &rest[..rest.len().min(SAMPLE_BYTES)];
        if b"XYWZ".iter().all(|letter| memchr(*letter, sample).is_some()) {
            return true;
        }
        rest = &rest[sample.len().div_ceil(4)..];
    }
    false
}
