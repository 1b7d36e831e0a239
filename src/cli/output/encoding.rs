//! JSON and YAML for programs. These reach terminals too, so a character that could steer one is
//! written as an escape, which a parser reads back as the same character.

use serde::{Serialize, Serializer};
use serde_json::Value;
use serde_saphyr::DoubleQuoted;

use super::{
    stdio::{self, print, print_document},
    styled::Styled,
};
use crate::{text::plain, workflows::Error};

#[derive(Debug, clap::Args)]
pub struct Output {
    /// Print for programs, not for people
    #[arg(short = 'o', long = "output", value_name = "FORMAT")]
    pub encoding: Option<Encoding>,
}

impl Output {
    /// With `-o`, sends progress and all other text for people to standard error from now on.
    pub fn reserve_stdout(&self) {
        if self.encoding.is_some() {
            stdio::reserve_stdout();
        }
    }

    pub fn print(&self, value: &impl Serialize, for_people: impl FnOnce() -> Styled) -> Result<(), Error> {
        match self.encoding {
            Some(encoding) => print_document(&encoding.encode(value)?),
            None => print(&for_people()),
        }
    }
}

/// Several objects, as `kubectl get` prints them.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct List<T> {
    api_version: &'static str,
    items: T,
    kind: &'static str,
}

impl<T> List<T> {
    pub fn of(items: T) -> Self {
        Self { api_version: "v1", items, kind: "List" }
    }
}

/// A sequence whose items a function yields while they are written, so that they are never all in memory.
pub struct Lazy<F>(pub F);

impl<F: Fn() -> I, I: IntoIterator<Item: Serialize>> Serialize for Lazy<F> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(self.0())
    }
}

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
pub enum Encoding {
    Json,
    Yaml,
}

impl Encoding {
    /// For [`print_document`], which writes the escapes.
    pub fn encode(self, value: &impl Serialize) -> Result<String, Error> {
        match self {
            Self::Json => serde_json::to_string_pretty(value).map_err(Error::failed),
            Self::Yaml => {
                let value = serde_json::to_value(value).map_err(Error::failed)?;
                serde_saphyr::to_string(&Yaml(&value)).map_err(Error::failed)
            }
        }
    }
}

/// YAML reads an escape only between double quotes, so each value that needs one is quoted. The library
/// cannot be told to quote a key, so there the escape is read back as text.
struct Yaml<'a>(&'a Value);

impl Serialize for Yaml<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self.0 {
            Value::String(text) if plain(text) != *text => DoubleQuoted(text).serialize(serializer),
            Value::Array(items) => serializer.collect_seq(items.iter().map(Yaml)),
            Value::Object(fields) => {
                serializer.collect_map(fields.iter().map(|(name, value)| (name, Yaml(value))))
            }
            other => other.serialize(serializer),
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::json;

    use super::{super::stdio::document, *};

    proptest! {
        #![proptest_config(crate::testing::seeded(512))]

        #[test]
        fn any_text_is_read_back_whole_and_printed_without_control_characters(
            text in "[a :#'\"\\\\\n\r\t\u{1b}\u{7f}\u{85}\u{9b}\u{2028}\u{202e}\u{2066}é]{0,12}",
        ) {
            let value = json!({"list": [text], &text: 1});
            let [json, yaml] = [Encoding::Json, Encoding::Yaml]
                .map(|encoding| document(&encoding.encode(&value).unwrap()).to_string());
            prop_assert_eq!(&serde_json::from_str::<Value>(&json).unwrap(), &value);
            prop_assert_eq!(&serde_saphyr::from_str::<Value>(&yaml).unwrap()["list"], &value["list"]);
            prop_assert!((json + &yaml).split('\n').all(|line| plain(line) == line));
        }
    }
}
