//! Decodes what looks like base64.

use std::ops::Range;

use base64::{
    Engine, alphabet,
    engine::{DecodePaddingMode, GeneralPurpose, GeneralPurposeConfig},
};

use super::alphabets::is_base64;

/// Enough for the shortest fixed part of a token, or for the signature of a packed file.
const MIN_DECODED: usize = 12;
const MIN_CAPITALS: usize = 5;
/// Bytes that were decoded at the wrong alignment seldom have this much text in a row.
const MIN_TEXT: usize = 16;

const LENIENT: GeneralPurpose = GeneralPurpose::new(
    &alphabet::STANDARD,
    GeneralPurposeConfig::new()
        .with_decode_allow_trailing_bits(true)
        .with_decode_padding_mode(DecodePaddingMode::Indifferent),
);

/// Each run of base64 with its position, once for each of its four alignments: in a joined text, other words and
/// other values run into it.
pub fn decoded(text: &[u8], range: Range<usize>) -> impl Iterator<Item = (usize, Vec<u8>)> {
    let mut next = range.start;
    let runs = text[range].split(|byte| !is_base64(byte)).map(move |run| {
        next += run.len() + 1;
        (next - run.len() - 1, run)
    });
    let is_worth_decoding = |(_, run): &(usize, &[u8])| {
        run.len() >= MIN_DECODED * 4 / 3
            && run.iter().filter(|byte| byte.is_ascii_uppercase()).count() >= MIN_CAPITALS
    };
    runs.filter(is_worth_decoding).flat_map(|(start, run)| {
        let standard: Vec<u8> = run.iter().map(in_standard_alphabet).collect();
        (0..4).map(move |shift| {
            let shifted = &standard[shift..];
            let whole_bytes = &shifted[..shifted.len() - usize::from(shifted.len() % 4 == 1)];
            (start + shift, LENIENT.decode(whole_bytes).unwrap_or_default())
        })
    })
}

/// Whether decoded bytes are worth a search.
pub fn has_text(bytes: &[u8]) -> bool {
    let is_text = |byte: &u8| byte.is_ascii_graphic() || byte.is_ascii_whitespace();
    bytes.split(|byte| !is_text(byte)).any(|text| text.len() >= MIN_TEXT)
}

fn in_standard_alphabet(byte: &u8) -> u8 {
    match byte {
        b'-' => b'+',
        b'_' => b'/',
        _ => *byte,
    }
}
