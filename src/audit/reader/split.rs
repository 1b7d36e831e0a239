//! Cuts text into JSON values that fit in memory.
//!
//! An object that parses goes to the search whole. An array, and an object that is too large or damaged, is opened
//! instead, and its parts go there one by one. So a huge document streams, and a cut one counts as far as it goes.

use memchr::{memchr, memchr_iter, memchr2};
use serde::de::IgnoredAny;

use super::{
    Flaw, Log, MAX_VALUE_BYTES, Object, Text,
    search::{MAX_DEPTH, Place, Search, says_partial},
};

pub struct Splitter<'a, 'b, L> {
    search: &'a mut Search<'b, L>,
    /// The string whose content is being split, unless the input itself is.
    string: Option<Place>,
    cursor: Cursor,
    open: Open,
    skipping: Option<Skipping>,
    /// Where the present line or document began, and what the search had accounted for by then.
    started: Option<(u64, u64)>,
    /// The last line that was offered to the log in one piece.
    offered_line: u64,
}

struct Cursor {
    line: u64,
    last_byte: u8,
    /// The last byte that is not white space, and its line.
    last_mark: (u8, u64),
}

/// The values that were opened, and have yet to be closed.
#[derive(Default)]
struct Open {
    depth: usize,
    /// How many bytes are left until their JSON stops being valid, if it is known to.
    damage_in: Option<usize>,
    /// The depth of the value that has turned out to be a record. Nothing inside it counts as another record.
    record_depth: Option<usize>,
}

/// What is passed over up to its end, which may lie beyond the window.
#[derive(Clone, Copy)]
enum Skipping {
    Line,
    String,
}

impl<'a, 'b, L: Log> Splitter<'a, 'b, L> {
    pub fn of_input(search: &'a mut Search<'b, L>) -> Self {
        let cursor = Cursor { line: 1, last_byte: b'\n', last_mark: (b'\n', 0) };
        Self {
            search,
            string: None,
            cursor,
            open: Open::default(),
            skipping: None,
            started: None,
            offered_line: 0,
        }
    }

    pub fn split_string(search: &'a mut Search<'b, L>, mut text: &[u8], place: Place) {
        let mut splitter = Self { string: Some(place), ..Self::of_input(search) };
        while !text.is_empty() {
            text = &text[splitter.step(text)..];
        }
        splitter.finish();
    }

    /// Deals with the start of `ahead`, and returns how many bytes that took.
    pub fn step(&mut self, ahead: &[u8]) -> usize {
        let used = match (self.skipping, ahead.len() - ahead.trim_ascii_start().len()) {
            (Some(skipping), _) => self.skip(skipping, ahead),
            (None, 0) if self.open.depth == 0 => self.in_text(ahead),
            (None, 0) => self.in_json(ahead),
            (None, blanks) => {
                if self.open.depth == 0 && ahead[..blanks].contains(&b'\n') {
                    self.end_line();
                }
                blanks
            }
        };
        self.cursor.advance(&ahead[..used]);
        self.open.damage_in = self.open.damage_in.map(|left| left.saturating_sub(used));
        used
    }

    /// Returns the number of the last line.
    pub fn finish(mut self) -> u64 {
        let last_line = self.cursor.last_mark.1.max(1);
        if self.open.depth > 0 && self.open.damage_in.is_none() {
            self.lose_at(last_line, Flaw::Damaged);
        }
        self.end_line();
        last_line
    }

    fn in_text(&mut self, ahead: &[u8]) -> usize {
        self.started.get_or_insert((self.cursor.line, self.search.accounted));
        match ahead[0] {
            b'{' if matches!(ahead[1..].trim_ascii_start(), [] | [b'"', ..]) => {
                self.whole_line(ahead).unwrap_or_else(|| self.object(ahead))
            }
            b'[' if opens_array(ahead) => self.open_one(),
            b'"' if self.cursor.is_at_line_start()
                && let Ok(string) = first_value(ahead)
                && matches!(ahead[string.len()..], [] | [b'\r' | b'\n' | b',', ..]) =>
            {
                self.item(string)
            }
            _ => self.text(&ahead[..memchr2(b'{', b'\n', &ahead[1..]).map_or(ahead.len(), |at| at + 1)]),
        }
    }

    fn text(&mut self, text: &[u8]) -> usize {
        match L::judge(text) {
            Text::Prefix if text.contains(&0) || str::from_utf8(text).is_err() => self.lose(Flaw::NotText),
            Text::Prefix => {}
            Text::OtherLine => {
                self.search.accounted += 1;
                self.skipping = Some(Skipping::Line);
            }
            Text::Unreadable(flaw) => self.give_up_line(flaw),
        }
        text.len()
    }

    /// Most logs have one record on each line. Such a line is parsed once, with no search for the value's end.
    fn whole_line(&mut self, ahead: &[u8]) -> Option<usize> {
        if std::mem::replace(&mut self.offered_line, self.cursor.line) == self.cursor.line {
            return None;
        }
        let line = ahead[..memchr(b'\n', ahead).unwrap_or(ahead.len())].trim_ascii_end();
        let line =
            str::from_utf8(line).ok().filter(|line| line.ends_with('}') && line.len() < MAX_VALUE_BYTES)?;
        matches!(self.search.offer(line), Object::Record | Object::OtherEntry).then_some(line.len())
    }

    fn in_json(&mut self, ahead: &[u8]) -> usize {
        let Open { damage_in, record_depth, .. } = self.open;
        // A line that was cut after a colon seems to go on with the record of the next line.
        let follows_a_cut = damage_in.is_some() && self.cursor.last_byte == b'\n';
        match ahead[0] {
            _ if damage_in == Some(0) => self.leave_json(),
            b'{' if record_depth.is_none() || follows_a_cut => self.object(ahead),
            b'{' | b'[' => self.open_one(),
            b'}' | b']' => {
                self.open.record_depth = record_depth.filter(|depth| *depth < self.open.depth);
                self.open.depth -= 1;
                if self.open.depth == 0 {
                    self.open = Open::default();
                }
                1
            }
            b',' | b':' => 1,
            b'"' => self.string(ahead),
            _ => first_value(ahead).map_or_else(|_| self.leave_json(), <[u8]>::len),
        }
    }

    fn object(&mut self, ahead: &[u8]) -> usize {
        let error = match first_value(ahead) {
            Ok(object) => return self.item(object),
            Err(error) => error,
        };
        if self.open.depth >= MAX_DEPTH {
            let parsed = self.open.damage_in.unwrap_or(ahead.len()).min(ahead.len());
            self.give_up_line(Flaw::TooDeep);
            return parsed;
        }
        if self.open.damage_in.is_none() && !is_too_large(ahead, &error) {
            let valid = valid_part(ahead, &error);
            let is_indented = matches!(ahead[1..], [b'\r' | b'\n', ..]);
            let lines = if is_indented { memchr_iter(b'\n', valid.trim_ascii_end()).count() } else { 0 };
            self.lose_at(self.cursor.line + lines as u64, Flaw::Damaged);
            self.open.damage_in = Some(valid.len());
        }
        self.open_one()
    }

    fn string(&mut self, ahead: &[u8]) -> usize {
        let string = match first_value(ahead) {
            Ok(string) => string,
            Err(error) if is_too_large(ahead, &error) => {
                self.lose(Flaw::TooLarge);
                self.skipping = Some(Skipping::String);
                return 1;
            }
            Err(_) => {
                self.give_up_line(Flaw::Damaged);
                return 1;
            }
        };
        let is_damaged = self.open.damage_in.is_some();
        match ahead[string.len()..].trim_ascii_start() {
            _ if self.open.record_depth.is_some() => {}
            [b':', value @ ..] if L::is_mentioned_in(&ahead[..ahead.len() - value.len()]) => {
                self.open.record_depth = Some(self.open.depth);
                if !is_damaged {
                    self.lose(Flaw::TooLarge);
                }
            }
            [b':', value @ ..] if says_partial(string, value.trim_ascii_start()) => {
                self.lose(Flaw::PartialExport)
            }
            [b':', ..] => {}
            // The field that would show the object to be a line with a tenant's words may have been cut off.
            _ if is_damaged && self.cursor.last_mark.0 == b':' => {}
            _ => _ = self.item(string),
        }
        string.len()
    }

    fn item(&mut self, json: &[u8]) -> usize {
        let place = match self.string {
            Some(string) => Place { depth: string.depth + 1, is_quoted: true, ..string },
            None => Place { line: self.cursor.line, depth: 0, is_quoted: false },
        };
        match str::from_utf8(json) {
            Ok(json) => self.search.item(json, place),
            Err(_) => self.search.item(&String::from_utf8_lossy(json), place),
        }
        json.len()
    }

    fn open_one(&mut self) -> usize {
        self.open.depth += 1;
        1
    }

    /// At a byte that is not JSON. If a line begins with it, the line before was cut, and this one may be whole.
    fn leave_json(&mut self) -> usize {
        if !self.cursor.is_at_line_start() {
            self.give_up_line(Flaw::Damaged);
        } else if std::mem::take(&mut self.open).damage_in.is_none() {
            self.lose_at(self.cursor.last_mark.1, Flaw::Damaged);
        }
        0
    }

    fn give_up_line(&mut self, flaw: Flaw) {
        self.lose(flaw);
        (self.open, self.skipping) = (Open::default(), Some(Skipping::Line));
    }

    fn skip(&mut self, skipping: Skipping, ahead: &[u8]) -> usize {
        let end = match skipping {
            Skipping::Line => memchr(b'\n', ahead),
            Skipping::String if ahead[0] == b'\\' => return ahead.len().min(2),
            Skipping::String => match memchr2(b'"', b'\\', ahead) {
                Some(at) if ahead[at] == b'\\' => return at,
                quote => quote.map(|at| at + 1),
            },
        };
        self.skipping = self.skipping.filter(|_| end.is_none());
        end.unwrap_or(ahead.len())
    }

    fn end_line(&mut self) {
        if let Some((line, accounted)) = self.started.take()
            && accounted == self.search.accounted
            && self.string.is_none()
        {
            self.search.reading.foreign.add(line, ());
        }
    }

    fn lose(&mut self, flaw: Flaw) {
        self.lose_at(self.cursor.line, flaw);
    }

    fn lose_at(&mut self, line: u64, flaw: Flaw) {
        self.search.lose(self.string.map_or(line, |string| string.line), flaw);
    }
}

impl Cursor {
    fn advance(&mut self, used: &[u8]) {
        let marked = used.trim_ascii_end();
        self.line += memchr_iter(b'\n', marked).count() as u64;
        self.last_mark = marked.last().map_or(self.last_mark, |mark| (*mark, self.line));
        self.line += used[marked.len()..].iter().filter(|byte| **byte == b'\n').count() as u64;
        self.last_byte = used.last().copied().unwrap_or(self.last_byte);
    }

    fn is_at_line_start(&self) -> bool {
        self.last_mark.1 < self.line
    }
}

/// The text of the JSON value that `ahead` begins with.
pub fn first_value(ahead: &[u8]) -> serde_json::Result<&[u8]> {
    let mut values = serde_json::Deserializer::from_slice(ahead).into_iter::<IgnoredAny>();
    values.next().transpose()?;
    Ok(&ahead[..values.byte_offset()])
}

/// Tells an array from a prefix such as `[pod/tokenrotor-5d/operator]`.
fn opens_array(ahead: &[u8]) -> bool {
    let first = ahead.iter().find(|byte| **byte != b'[' && !byte.is_ascii_whitespace());
    matches!(first, None | Some(b'{' | b'"' | b']'))
}

fn is_too_large(ahead: &[u8], error: &serde_json::Error) -> bool {
    error.is_eof() && ahead.len() == MAX_VALUE_BYTES
}

/// What stands before the byte that the parser refused.
fn valid_part<'a>(ahead: &'a [u8], error: &serde_json::Error) -> &'a [u8] {
    if error.is_eof() {
        return ahead;
    }
    let line_end = error.line().checked_sub(2).and_then(|earlier| memchr_iter(b'\n', ahead).nth(earlier));
    let end = line_end.map_or(0, |at| at + 1) + error.column();
    &ahead[..end.saturating_sub(1).min(ahead.len())]
}
