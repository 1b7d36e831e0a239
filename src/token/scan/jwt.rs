//! Where each JWT begins and ends in a joined text.
//!
//! A token may run on into the next word there, so it ends where its algorithm's signature does.

use std::{ops::Range, sync::LazyLock};

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use regex::bytes::Regex;
use serde::Deserialize;

use super::{alphabets::is_base64url, fixed_parts, joined::Joined, pattern};

const MAX_HEADER: usize = 1024;
const MAX_SIGNATURE: usize = 1366;
/// How a JSON object begins in base64, and so a token's header and its claims.
const OBJECT: &[u8] = b"eyJ";

static CLAIMS: LazyLock<Regex> = LazyLock::new(|| pattern(r"\.eyJ[A-Za-z0-9_-]+"));

pub struct Jwt {
    pub range: Range<usize>,
    /// Its signature has a length that its algorithm gives, and a word ends there.
    pub is_whole: bool,
    /// Its signature has none of those lengths.
    pub is_cut: bool,
}

/// The JWTs that begin in `range`.
pub fn find_all(joined: &Joined, range: Range<usize>) -> Vec<Jwt> {
    let text = &joined.text;
    let read = |claims: regex::bytes::Match| {
        let (start, lengths) =
            header_before(text, claims.start()).filter(|(start, _)| range.contains(start))?;
        let signature = claims.end() + 1;
        let is_wrapped = (start + 1..signature).any(|at| joined.is_break(at));
        let (length, is_an_end) = signature_length(joined, signature, lengths, is_wrapped);
        Some(Jwt {
            range: start..signature + length,
            is_whole: lengths.contains(&length) && is_an_end,
            is_cut: !lengths.contains(&length) && !lengths.is_empty(),
        })
    };
    CLAIMS.find_iter(text).filter(|claims| text.get(claims.end()) == Some(&b'.')).filter_map(read).collect()
}

/// Where the header that ends at `end` begins, and the lengths that its signature can have.
fn header_before(text: &[u8], end: usize) -> Option<(usize, &'static [usize])> {
    #[derive(Deserialize)]
    struct Header {
        alg: String,
    }
    let length = text[..end].iter().rev().take(MAX_HEADER).take_while(|byte| is_base64url(byte)).count();
    (end - length..end).filter(|&start| text[start..].starts_with(OBJECT)).find_map(|start| {
        let json = BASE64_URL_SAFE_NO_PAD.decode(&text[start..end]).ok()?;
        let lengths: &[usize] = match serde_json::from_slice::<Header>(&json).ok()?.alg.as_str() {
            "ES256" => &[86],
            "ES384" => &[128],
            "ES512" => &[176],
            // For keys of 2048, 3072, 4096 and 8192 bits.
            "RS256" => &[342, 512, 683, MAX_SIGNATURE],
            _ => &[],
        };
        Some((start, lengths))
    })
}

/// The length of the signature at `start`, and whether a word ends there.
fn signature_length(joined: &Joined, start: usize, lengths: &[usize], is_wrapped: bool) -> (usize, bool) {
    let rest = &joined.text[start..];
    let rest = &rest[..rest.iter().take(MAX_SIGNATURE + 1).take_while(|byte| is_base64url(byte)).count()];
    let rest = &rest[..fixed_parts::first_start(rest).unwrap_or(rest.len())];
    let is_an_end = |length: &usize| *length == rest.len() || joined.is_break(start + length);

    // A line of a long signature may end just where a shorter one would. So take the longest that is all random.
    let is_plausible = |(index, length): &(usize, &usize)| {
        **length <= rest.len() && (*index == 0 || looks_random(&rest[lengths[index - 1]..**length]))
    };
    let plausible: Vec<usize> =
        lengths.iter().enumerate().take_while(is_plausible).map(|(_, it)| *it).collect();
    if let Some(length) = plausible.iter().copied().rfind(is_an_end) {
        return (length, true);
    }
    // Either a word is glued to the token's end, or the token is cut and other words follow.
    let first_word = (1..=rest.len()).find(is_an_end).unwrap_or_default();
    let glued = plausible.iter().rfind(|length| is_wrapped || **length < first_word);
    glued.map_or((first_word, true), |length| (*length, false))
}

/// Two fifths of random base64 are capitals, and as many are small letters. Words and hashes are far from that.
fn looks_random(text: &[u8]) -> bool {
    [u8::is_ascii_uppercase, u8::is_ascii_lowercase]
        .iter()
        .all(|is_of_case| text.iter().filter(|byte| is_of_case(byte)).count() > text.len() / 5)
}
