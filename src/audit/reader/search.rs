//! Looks for records inside a whole JSON value.

use std::fmt;

use memchr::{memchr_iter, memmem};
use serde::{
    Deserializer,
    de::{MapAccess, SeqAccess, Visitor},
};
use serde_json::value::RawValue;

use super::{
    Flaw, Log, Object, Reading,
    split::{Splitter, first_value},
};

/// The deepest nesting of objects, arrays and strings. Loki's answer with Docker's lines in it has ten levels.
pub const MAX_DEPTH: usize = 32;

pub struct Search<'a, L> {
    log: &'a mut L,
    pub reading: Reading,
    /// Grows with each thing that was read or counted as unread, and so shows whether a value gave anything.
    pub accounted: u64,
}

/// Where a value begins.
#[derive(Clone, Copy)]
pub struct Place {
    pub line: u64,
    pub depth: usize,
    /// Inside a string or a cell, a line break is not one of the file's.
    pub is_quoted: bool,
}

impl<'a, L: Log> Search<'a, L> {
    pub fn new(log: &'a mut L) -> Self {
        Self { log, reading: Reading::default(), accounted: 0 }
    }

    pub fn lose(&mut self, line: u64, flaw: Flaw) {
        self.accounted += 1;
        self.reading.unread.add(line, flaw);
    }

    /// Offers an object to the log, counts it if the log takes it, and returns the verdict.
    pub fn offer(&mut self, object: &str) -> Object {
        let taken = self.log.take(object);
        match taken {
            Object::Record => self.reading.records += 1,
            Object::OtherEntry => self.reading.other_entries += 1,
            Object::Unreadable(_) | Object::Envelope => return taken,
        }
        self.accounted += 1;
        taken
    }

    /// A value on its own or in an array. If it has the log's marks, it must give a record. The fields of an object
    /// need not, since a shipper may repeat parts of a record beside it.
    pub fn item(&mut self, json: &str, place: Place) {
        if L::is_mentioned_in(json.as_bytes()) {
            let before = self.accounted;
            self.look_into(json, place);
            if self.accounted == before {
                self.lose(place.line, Flaw::UnknownFields);
            }
        }
    }

    fn look_into(&mut self, json: &str, place: Place) {
        match json.as_bytes().first() {
            _ if place.depth > MAX_DEPTH => self.lose(place.line, Flaw::TooDeep),
            Some(b'"') => match serde_json::from_str::<String>(json) {
                Ok(text) => Splitter::split_string(self, text.as_bytes(), place),
                Err(_) => self.lose(place.line, Flaw::Damaged),
            },
            Some(b'{') => match self.offer(json) {
                Object::Envelope => self.look_into_parts(json, place),
                Object::Unreadable(flaw) => self.lose(place.line, flaw),
                Object::Record | Object::OtherEntry => {}
            },
            _ => self.look_into_parts(json, place),
        }
    }

    fn look_into_parts(&mut self, json: &str, whole: Place) {
        let (mut place, mut counted) = (Place { depth: whole.depth + 1, ..whole }, 0);
        let parts = Parts(|key: Option<&str>, part: &str| {
            if !place.is_quoted {
                let start = part.as_ptr().addr() - json.as_ptr().addr();
                place.line += memchr_iter(b'\n', &json.as_bytes()[counted..start]).count() as u64;
                counted = start;
            }
            match key {
                None => self.item(part, place),
                Some(key) if says_partial(key.as_bytes(), part.as_bytes()) => {
                    self.lose(place.line, Flaw::PartialExport)
                }
                Some(_) if L::is_mentioned_in(part.as_bytes()) => self.look_into(part, place),
                Some(_) => {}
            }
        });
        if serde_json::Deserializer::from_str(json).deserialize_any(parts).is_err() {
            self.lose(whole.line, Flaw::Damaged);
        }
    }
}

/// Whether a field of an envelope says that the query has more results: Azure's error, or the token for the next
/// page of AWS or Google. The key has its quotes, and the value may go on past its end.
pub fn says_partial(key: &[u8], value: &[u8]) -> bool {
    let value = || first_value(value).unwrap_or_default();
    match key {
        br#""error""# => memmem::find(value(), br#""PartialError""#).is_some(),
        br#""nextToken""# | br#""NextToken""# | br#""nextPageToken""# => {
            !matches!(value(), b"null" | br#""""#)
        }
        _ => false,
    }
}

/// Shows the text of each field of an object with its key, or of each item of an array.
struct Parts<F>(F);

impl<'de, F: FnMut(Option<&str>, &str)> Visitor<'de> for Parts<F> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object or an array")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut fields: A) -> Result<(), A::Error> {
        while let Some((key, value)) = fields.next_entry::<&RawValue, &RawValue>()? {
            self.0(Some(key.get()), value.get());
        }
        Ok(())
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut items: A) -> Result<(), A::Error> {
        while let Some(item) = items.next_element::<&RawValue>()? {
            self.0(None, item.get());
        }
        Ok(())
    }
}
