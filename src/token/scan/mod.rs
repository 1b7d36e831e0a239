//! Finds the tokens in texts of any length, such as build logs.
//!
//! A text goes through these steps, each of which has a file:
//!
//! 1. [`passages`] passes quickly over what cannot hold a token.
//! 2. [`numbers`] turns hex dumps and lists of bytes back into text.
//! 3. [`joined`] takes out what may stand inside a token: white space, colour codes and the [`margins`] of lines.
//! 4. [`jwt`] takes the whole tokens from that. A [`fixed_parts`] match in the rest is a broken token.
//! 5. What looks like base64 in the rest is decoded and unpacked, and goes through the same steps.

mod alphabets;
mod fixed_parts;
mod joined;
mod jwt;
mod margins;
mod numbers;
mod passages;
mod runs;
#[cfg(test)]
mod tests;

use std::{
    cell::OnceCell,
    collections::{HashMap, HashSet},
    io::Read,
    ops::{ControlFlow, Range},
    rc::Rc,
};

use regex::bytes::Regex;

pub use self::fixed_parts::may_be_in;
use self::{joined::Joined, jwt::Jwt, passages::Passage};
use super::Token;
use crate::unpack::{self, Embedded, NotRead, Unread};

/// A Secret in a Helm release, as kubectl prints it, is under three layers.
const MAX_BASE64_LAYERS: usize = 6;
const BROKEN: &str = "it holds a token that is cut or broken up";

pub struct Scan {
    /// There is a JWT that is not a ServiceAccount's token.
    pub has_other_jwts: bool,
    /// The pieces of tokens that could not be put together, and the encoded data that could not be opened.
    pub not_read: NotRead,
    /// Each ServiceAccount token once, in the order of the texts.
    found: Vec<Found>,
    index: HashMap<Token, usize>,
    max_tokens: usize,
    embedded: Rc<Embedded>,
}

/// A token whose claims are whole. Its signature may be damaged or forged.
pub struct Found {
    pub token: Token,
    /// Its file and line, if its signature is too short for its algorithm.
    pub cut_at: Option<String>,
    /// Its signature has a length that its algorithm gives, and a word ends there.
    is_whole: bool,
}

/// Where some bytes come from.
#[derive(Clone, Copy)]
struct Origin<'a> {
    name: &'a str,
    /// From an offset in those bytes to the line in the file.
    line: &'a dyn Fn(usize) -> u64,
    base64_layers: usize,
}

impl Scan {
    pub fn new(max_tokens: usize) -> Self {
        Self {
            has_other_jwts: false,
            not_read: NotRead::default(),
            found: Vec::new(),
            index: HashMap::new(),
            max_tokens,
            embedded: Rc::default(),
        }
    }

    /// Adds one text. Breaks off once there are too many tokens.
    pub fn read(&mut self, name: &str, text: &mut dyn Read) -> ControlFlow<()> {
        passages::each(text, |passage| {
            let (first_line, line_ends) = (passage.first_line, OnceCell::new());
            let ends = || memchr::memchr_iter(b'\n', passage.bytes).collect::<Vec<_>>();
            let line = |at| first_line + line_ends.get_or_init(ends).partition_point(|end| *end < at) as u64;
            self.search(passage, Origin { name, line: &line, base64_layers: 0 })
        })
    }

    pub fn has_too_many(&self) -> bool {
        self.found.len() > self.max_tokens
    }

    /// A log often has a token once in full and once cut short or masked. Only the full one is returned.
    pub fn tokens(&self) -> Vec<&Found> {
        let signed =
            |found: &Found| found.token.expose().rsplit_once('.').map(|(signed, _)| signed.to_owned());
        let rank = |found: &Found| (found.cut_at.is_none(), found.is_whole);
        let best: HashSet<_> = self.found.iter().map(|found| (signed(found), rank(found))).collect();
        let has_a_better_copy = |found: &Found| {
            let mut better = [(true, false), (true, true)].into_iter().filter(|other| *other > rank(found));
            better.any(|other| best.contains(&(signed(found), other)))
        };
        self.found.iter().filter(|found| !has_a_better_copy(found)).collect()
    }

    /// Returns how many of the passage's bytes are dealt with.
    fn search(&mut self, passage: &Passage, origin: Origin) -> ControlFlow<(), usize> {
        let transcript = numbers::transcribe(passage.bytes);
        for &at in transcript.packed.iter().filter(|at| (passage.start..passage.end).contains(at)) {
            self.note(origin, at, "it holds compressed data that is written as numbers");
        }
        let mut joined = Joined::of(&transcript.text);
        let (start, end) = (joined.position_of(passage.start), joined.position_of(passage.end));
        let (jwts, mut settled) = (jwt::find_all(&joined, start..end), start);
        // A JWT that is cut may overlap the next, so all are taken before any is blanked.
        for jwt in &jwts {
            self.add(&joined, jwt, origin)?;
        }
        for jwt in jwts {
            settled = settled.max(jwt.range.end);
            joined.blank(jwt.range);
        }
        // Leave what may go on in the next passage to that passage.
        let end = match passage.end < passage.bytes.len() {
            true => joined.last_gap_in(start.midpoint(end)..end).unwrap_or(end).max(settled),
            false => end,
        };
        for at in fixed_parts::broken_tokens(&joined.text[start..end]) {
            self.note(origin, joined.offset_of(start + at), BROKEN);
        }
        self.search_base64(&joined, start..end, origin)?;
        ControlFlow::Continue(joined.offset_of(end))
    }

    fn search_base64(&mut self, joined: &Joined, range: Range<usize>, origin: Origin) -> ControlFlow<()> {
        for (start, mut bytes) in runs::decoded(&joined.text, range) {
            let packed = unpack::find_start(&bytes).map(|at| (at, bytes.split_off(at)));
            // Without its zeros, UTF-16 reads as ASCII.
            bytes.retain(|byte| *byte != 0);
            let has_text = runs::has_text(&bytes);
            if !has_text && packed.is_none() {
                continue;
            }
            if origin.base64_layers == MAX_BASE64_LAYERS {
                let cause =
                    format!("it has more than {MAX_BASE64_LAYERS} layers of base64, which is the limit");
                self.note(origin, joined.offset_of(start), &cause);
                continue;
            }
            let line = |at: usize| (origin.line)(joined.offset_of(start + at * 4 / 3));
            let inner = Origin { line: &line, base64_layers: origin.base64_layers + 1, ..origin };
            if has_text {
                self.search(&Passage::whole(&bytes), inner)?;
            }
            if let Some((at, packed)) = packed {
                self.search_packed(&packed, Origin { line: &|_| line(at), ..inner })?;
            }
        }
        ControlFlow::Continue(())
    }

    fn search_packed(&mut self, packed: &[u8], origin: Origin) -> ControlFlow<()> {
        let embedded = self.embedded.clone();
        let not_read = embedded.read(packed, |_, text| passages::each(text, |it| self.search(it, origin)));
        if let Some(Unread { cause, .. }) = not_read.first.first() {
            self.note(origin, 0, &format!("it holds packed data in base64, and {cause}"));
        }
        self.break_if_too_many()
    }

    fn add(&mut self, joined: &Joined, jwt: &Jwt, origin: Origin) -> ControlFlow<()> {
        let (text, at) = (&joined.text[jwt.range.clone()], joined.offset_of(jwt.range.start));
        let token = str::from_utf8(text).ok().and_then(|text| Token::parse(text).ok());
        let Some(token) = token.filter(|token| token.claims().account().is_some()) else {
            // A word that has come into a token's claims may leave it the shape of a JWT.
            match fixed_parts::has_a_claim(text) {
                true => self.note(origin, at, BROKEN),
                false => self.has_other_jwts = true,
            }
            return ControlFlow::Continue(());
        };
        let place = || format!("line {} of {}", (origin.line)(at), origin.name);
        let index = *self.index.entry(token.clone()).or_insert(self.found.len());
        match self.found.get_mut(index) {
            Some(found) => found.is_whole |= jwt.is_whole,
            None => self.found.push(Found { token, cut_at: jwt.is_cut.then(place), is_whole: jwt.is_whole }),
        }
        self.break_if_too_many()
    }

    fn break_if_too_many(&self) -> ControlFlow<()> {
        if self.has_too_many() { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
    }

    fn note(&mut self, origin: Origin, at: usize, cause: &str) {
        let unread =
            Unread { name: origin.name.to_owned(), line: Some((origin.line)(at)), cause: cause.to_owned() };
        self.not_read.add(unread);
    }
}

fn pattern(text: &str) -> Regex {
    Regex::new(&format!("(?-u){text}")).expect("the patterns are constants, and the tests use each")
}
