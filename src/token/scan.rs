//! Finds the tokens in a text of any length, such as a build log.
//!
//! Colour codes and white space are taken out first, since either can stand in the middle of a token. A token
//! may then run on into the next word, so it ends where its algorithm's signature does.

use std::{
    collections::{HashMap, HashSet},
    io::{self, BufRead, Read},
    sync::LazyLock,
};

use base64::{
    Engine, alphabet,
    engine::{DecodePaddingMode, GeneralPurpose, GeneralPurposeConfig},
    prelude::BASE64_URL_SAFE_NO_PAD,
};
use regex::bytes::Regex;

use super::Token;

const CHUNK_BYTES: u64 = 1 << 20;
/// Each chunk is searched together with this much of the one before: twice the longest token.
const OVERLAP: usize = 32 << 10;
const MAX_HEADER: usize = 1024;
const MAX_SIGNATURE: usize = 683;

/// How a JSON object begins in base64, and so a token's header and its claims.
const OBJECT: &[u8] = b"eyJ";
/// The start of a token, encoded once more, for each of the three places that it can have in a group of bytes.
const ENCODED_STARTS: [&str; 3] = ["ZXlKaGJH", "eUpoYkdj", "SmhiR2Np"];

/// Colour codes, also inside a JSON string, and the line breaks there.
static NOISE: LazyLock<Regex> = LazyLock::new(|| pattern(r"(?:\x1b|\\u001[bB])\[[0-9;?]*[A-Za-z]|\\[rn]"));
static PLAIN_START: LazyLock<Regex> = LazyLock::new(|| pattern("eyJhbGci"));
static CLAIMS: LazyLock<Regex> = LazyLock::new(|| pattern(r"\.eyJ[A-Za-z0-9_-]+"));
static ENCODED_START: LazyLock<Regex> = LazyLock::new(|| pattern(&ENCODED_STARTS.join("|")));

const LENIENT_BASE64: GeneralPurpose = GeneralPurpose::new(
    &alphabet::STANDARD,
    GeneralPurposeConfig::new()
        .with_decode_allow_trailing_bits(true)
        .with_decode_padding_mode(DecodePaddingMode::Indifferent),
);

fn pattern(text: &str) -> Regex {
    Regex::new(text).expect("the patterns are constants, and the tests use each")
}

/// Whether a short text has the start of a token in it.
pub fn may_be_in(text: &str) -> bool {
    PLAIN_START.is_match(text.as_bytes()) || ENCODED_START.is_match(text.as_bytes())
}

#[derive(Debug, Default)]
pub struct Scan {
    /// Each ServiceAccount token once. Its signature may be damaged or forged.
    pub tokens: Vec<Token>,
    /// There is a JWT that is not a ServiceAccount's token.
    pub has_other_jwts: bool,
    /// Something begins like a token, and is cut or broken up.
    pub has_fragments: bool,
    /// Why the text was not read to its end.
    pub error: Option<io::Error>,
    /// With whether its signature has a length that its algorithm gives.
    seen: HashMap<Token, bool>,
}

/// Text whose white space was taken out.
#[derive(Default)]
struct Joined {
    text: Vec<u8>,
    /// Where that was, in order.
    breaks: Vec<usize>,
}

impl Scan {
    pub fn of(mut input: impl BufRead) -> Self {
        let (mut scan, mut joined, mut chunk) = (Self::default(), Joined::default(), Vec::new());
        loop {
            chunk.clear();
            let is_last = read_chunk(&mut input, &mut chunk).unwrap_or_else(|error| {
                scan.error = Some(error);
                true
            });
            joined.append(&chunk);
            scan.search(&joined, is_last);
            scan.search_base64(&joined, is_last);
            if is_last {
                return scan.without_cut_copies();
            }
            joined.keep_last(OVERLAP);
        }
    }

    /// Unless `is_complete`, the text goes on, and a token at its very end is left for the next search.
    fn search(&mut self, Joined { text, breaks }: &Joined, is_complete: bool) {
        let mut starts = HashSet::new();
        for claims in CLAIMS.find_iter(text).filter(|claims| text.get(claims.end()) == Some(&b'.')) {
            let Some((start, lengths)) = header_before(text, claims.start()) else { continue };
            starts.insert(start);
            let end = claims.end() + 1;
            let available =
                text[end..].iter().take(MAX_SIGNATURE + 1).take_while(|byte| is_base64url(byte)).count();
            if !is_complete && end + available == text.len() {
                continue;
            }
            let is_an_end =
                |length: &usize| *length == available || breaks.binary_search(&(end + length)).is_ok();
            let mut fitting = lengths.iter().copied().filter(|length| *length <= available);
            let length =
                fitting.clone().find(is_an_end).or(fitting.next_back()).or((0..=available).find(is_an_end));
            let length = length.unwrap_or_default();
            self.add(&text[start..end + length], lengths.contains(&length) && is_an_end(&length));
        }
        let settled = if is_complete { text.len() } else { text.len().saturating_sub(OVERLAP / 2) };
        self.has_fragments |=
            PLAIN_START.find_iter(&text[..settled]).any(|found| !starts.contains(&found.start()));
    }

    fn search_base64(&mut self, Joined { text, .. }: &Joined, is_complete: bool) {
        // Joined lines can put values that are not aligned with each other in one run.
        let mut decoded_until = [0; 4];
        for found in ENCODED_START.find_iter(text).map(|found| found.start()) {
            if found < decoded_until[found % 4] {
                continue;
            }
            // The token may begin in the group before.
            let earlier = found.checked_sub(4).filter(|&start| text[start..found].iter().all(is_base64));
            let start = earlier.unwrap_or(found);
            let length = text[start..].iter().take_while(|byte| is_base64(byte)).count();
            decoded_until[found % 4] = start + length;
            let whole_bytes = length - usize::from(length % 4 == 1);
            let mut decoded = Joined::default();
            decoded.append(&LENIENT_BASE64.decode(&text[start..start + whole_bytes]).unwrap_or_default());
            self.search(&decoded, is_complete || start + length < text.len());
        }
    }

    fn add(&mut self, text: &[u8], is_whole: bool) {
        let token = str::from_utf8(text).ok().and_then(|text| Token::parse(text).ok());
        match token.filter(|token| token.claims().account().is_some()) {
            Some(token) if self.seen.insert(token.clone(), is_whole).is_none() => self.tokens.push(token),
            Some(_) => {}
            None => self.has_other_jwts = true,
        }
    }

    /// A log often has a token once in full and once cut short.
    fn without_cut_copies(mut self) -> Self {
        let mut sorted: Vec<&Token> = self.seen.keys().collect();
        sorted.sort_by_key(|token| token.expose());
        let cut = sorted.windows(2).filter(|pair| pair[1].expose().starts_with(pair[0].expose()));
        let cut: HashSet<&Token> = cut.map(|pair| pair[0]).filter(|token| !self.seen[token]).collect();
        self.tokens.retain(|token| !cut.contains(token));
        self
    }
}

impl Joined {
    fn append(&mut self, chunk: &[u8]) {
        // A mail quotes a line with `>`.
        for word in
            NOISE.replace_all(chunk, &b""[..]).split(|&byte| byte.is_ascii_whitespace() || byte == b'>')
        {
            self.text.extend(word);
            if self.breaks.last() != Some(&self.text.len()) {
                self.breaks.push(self.text.len());
            }
        }
    }

    fn keep_last(&mut self, length: usize) {
        let dropped = self.text.len().saturating_sub(length);
        self.text.drain(..dropped);
        self.breaks = self.breaks.iter().filter_map(|at| at.checked_sub(dropped)).collect();
    }
}

/// Returns whether it is the last.
fn read_chunk(input: &mut impl BufRead, chunk: &mut Vec<u8>) -> io::Result<bool> {
    input.by_ref().take(CHUNK_BYTES).read_to_end(chunk)?;
    // On to the line's end, so as not to cut a colour code in two.
    input.by_ref().take(CHUNK_BYTES).read_until(b'\n', chunk)?;
    Ok(input.fill_buf()?.is_empty())
}

/// Where the header that ends at `end` begins, and the lengths that its signature can have.
fn header_before(text: &[u8], end: usize) -> Option<(usize, &'static [usize])> {
    #[derive(serde::Deserialize)]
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
            // For keys of 2048, 3072 and 4096 bits.
            "RS256" => &[342, 512, MAX_SIGNATURE],
            _ => &[],
        };
        Some((start, lengths))
    })
}

fn is_base64url(byte: &u8) -> bool {
    byte.is_ascii_alphanumeric() || b"-_".contains(byte)
}

fn is_base64(byte: &u8) -> bool {
    byte.is_ascii_alphanumeric() || b"+/".contains(byte)
}

#[cfg(test)]
mod tests {
    use base64::prelude::BASE64_STANDARD;
    use proptest::prelude::*;
    use serde_json::json;

    use super::*;

    fn token(name: &str, algorithm: &str, signature_length: usize) -> String {
        let parts = [
            json!({"alg": algorithm, "kid": "a"}),
            json!({"sub": format!("system:serviceaccount:ci:{name}")}),
        ];
        let [header, claims] = parts.map(|part| BASE64_URL_SAFE_NO_PAD.encode(part.to_string()));
        format!("{header}.{claims}.{}", &"Sig_-9z".repeat(100)[..signature_length])
    }

    fn found(text: impl AsRef<[u8]>) -> Vec<String> {
        Scan::of(text.as_ref()).tokens.iter().map(|token| token.expose().to_owned()).collect()
    }

    fn wrapped(text: &str, width: usize, line_break: &str) -> String {
        let lines: Vec<_> = text.as_bytes().chunks(width).map(String::from_utf8_lossy).collect();
        lines.join(line_break)
    }

    #[test]
    fn a_token_is_found_whole_however_a_log_has_it() {
        for token in [token("a", "ES256", 86), token("a", "RS256", 342), token("a", "RS256", 683)] {
            let encoded =
                |prefix: &str, suffix: &str| BASE64_STANDARD.encode(format!("{prefix}{token}{suffix}"));
            let hashes = format!("{}\n", "0f".repeat(32)).repeat(4);
            for (case, text) in [
                token.clone(),
                format!("Bearer {token}.\r\nnext line"),
                format!("\x1b[1;32m{}\x1b[0m\x1b[K{}\x1b[0m", &token[..50], &token[50..]),
                format!(r#"{{"log":"\u001b[32m{token}\n{token}\n"}}"#),
                format!("https://example.com/?auth=Bearer%20{token}&next=1"),
                format!("TOKEN_{token}_backup"),
                wrapped(&token, 60, " "),
                wrapped(&token, 60, r"\u001b[0m"),
                format!("eyJ\n{token}\n{hashes}"),
                format!("> {}\r\n> thanks", wrapped(&token, 5, "\r\n> ")),
                format!("  token: {}\nkind: Secret", encoded("", "")),
                format!("{}\nnext", encoded("a", "")),
                wrapped(&encoded("token: ", "\nuser: b"), 76, "\n"),
                format!("{}\nodd\n{}", &encoded("", "")[..40], encoded("ab", "\"")),
                format!("{}***\n{token}", &token[..token.len() - 20]),
            ]
            .into_iter()
            .enumerate()
            {
                assert!(found(text) == [token.clone()], "case {case}, with {} bytes", token.len());
            }
        }
    }

    #[test]
    fn tokens_on_adjacent_lines_stay_apart_and_other_jwts_are_noted() {
        let tokens = [token("a", "RS256", 342), token("b", "ES256", 86), token("c", "none", 7)];
        assert!(found(tokens.join("\n") + "\nthe end") == tokens);

        let other = Token::with_claims(&json!({"sub": "alice"}));
        let scan = Scan::of(other.expose().as_bytes());
        assert!(scan.tokens.is_empty() && scan.has_other_jwts);
    }

    #[test]
    fn what_cannot_be_put_together_is_noted_and_does_not_hide_a_whole_token() {
        let token = token("a", "RS256", 342);
        assert!(!Scan::of(token.as_bytes()).has_fragments);
        let scan = Scan::of(format!("{}\n{token}", wrapped(&token, 40, "\n09:00:00Z ")).as_bytes());
        assert!(scan.has_fragments && scan.tokens.len() == 1);
        assert!(found(format!("{token}, {token}{}", "a".repeat(200))).contains(&token));
    }

    #[test]
    fn a_token_is_found_once_wherever_a_chunk_ends() {
        let token = token("a", "RS256", 683);
        for text in [token.clone(), BASE64_STANDARD.encode(&token)] {
            for before_the_end in [1, 60, 500, text.len()] {
                let filler = "=".repeat(2 * CHUNK_BYTES as usize - before_the_end);
                assert!(found(format!("{filler}{text} and more")) == [token.clone()], "{before_the_end}");
            }
        }
    }

    proptest! {
        #![proptest_config(crate::testing::seeded(512))]

        #[test]
        fn no_text_around_a_token_hides_it(
            before in "(eyJ|ZXlKaGJH|SmhiR2Np|[.a=\n \x1bé]){0,12}",
            after in "(eyJ|ZXlKaGJH|[.a=\n é]){0,12}",
        ) {
            let token = token("a", "ES256", 86);
            let text = format!("{before}{token}{after}");
            prop_assert!(found(text).contains(&token));
        }
    }
}
