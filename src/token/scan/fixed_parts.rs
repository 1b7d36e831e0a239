//! The parts that all ServiceAccount tokens of a kind share, by which a piece of one is noticed.

use std::sync::LazyLock;

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use regex::bytes::Regex;

use super::pattern;

/// `{"alg"`, with which every token begins.
const START: &str = "eyJhbGci";
/// The same, encoded once more, for each of the three places that it can have in a group of bytes.
const ENCODED_STARTS: &str = "ZXlKaGJH|eUpoYkdj|SmhiR2Np";

/// Each has enough punctuation that it does not stand in a manifest, a path or an audit event.
const CLAIMS: [&str; 6] = [
    r#""sub":"system:s"#,
    r#"etes.io":{"na"#,
    r#"account":{"na"#,
    r#""iss":"kubernetes/"#,
    r#"count/secret.name""#,
    "count/service-acc",
];
/// Two fixed parts that are this close together count as parts of one token.
const TOKEN_BYTES: usize = 2048;

static STARTS: LazyLock<Regex> = LazyLock::new(|| pattern(&format!("{START}|{ENCODED_STARTS}")));
static PARTS: LazyLock<Regex> = LazyLock::new(|| pattern(&format!("{START}|{}", encoded_claims())));
static CLAIM: LazyLock<Regex> = LazyLock::new(|| pattern(&encoded_claims()));
static SIGNS: LazyLock<Regex> =
    LazyLock::new(|| pattern(&format!("eyJh|bGci|H4sI|{ENCODED_STARTS}|{}", encoded_claims())));

/// Whether a short text has the start of a token in it.
pub fn may_be_in(text: &str) -> bool {
    STARTS.is_match(text.as_bytes())
}

/// Where the first token begins, plain or in base64.
pub fn first_start(text: &[u8]) -> Option<usize> {
    STARTS.find(text).map(|found| found.start())
}

/// Whether a text, as it stands, has a fixed part of a token or the start of gzip in base64.
pub fn are_in(text: &[u8]) -> bool {
    SIGNS.is_match(text)
}

/// Whether a JWT has a claim that only a ServiceAccount's token has.
pub fn has_a_claim(jwt: &[u8]) -> bool {
    CLAIM.is_match(jwt)
}

/// Where each piece of a token is, in a text from which the whole tokens were taken.
pub fn broken_tokens(text: &[u8]) -> impl Iterator<Item = usize> {
    let mut last = None;
    PARTS.find_iter(text).filter_map(move |part| {
        let is_new =
            part.as_bytes() == START.as_bytes() || last.is_none_or(|at| part.start() > at + TOKEN_BYTES);
        is_new.then(|| *last.insert(part.start()))
    })
}

/// Each claim at each of its three alignments, without the characters that depend on its neighbours.
fn encoded_claims() -> String {
    let forms = CLAIMS.iter().flat_map(|claim| {
        (0..3).map(move |shift| {
            let shifted = " ".repeat(shift) + claim;
            BASE64_URL_SAFE_NO_PAD.encode(&shifted)[(shift * 4).div_ceil(3)..shifted.len() * 4 / 3].to_owned()
        })
    });
    forms.collect::<Vec<_>>().join("|")
}
