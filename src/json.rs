//! JSON as the API server reads it.

use serde::{Serialize, Serializer, de::DeserializeOwned, ser::Error};
use serde_json::Value;

use crate::api::names::shorten;

/// One step of a JSON patch.
#[derive(Serialize)]
#[serde(tag = "op", rename_all = "lowercase")]
pub enum PatchOperation<'a, T> {
    Add { path: &'a str, value: T },
    Replace { path: &'a str, value: T },
    Test { path: &'a str, value: T },
}

/// Writes the keys in alphabetical order at any depth, as kubectl does.
pub fn serialize_sorted<S: Serializer>(value: impl Serialize, serializer: S) -> Result<S::Ok, S::Error> {
    serde_json::to_value(value).map_err(S::Error::custom)?.serialize(serializer)
}

/// Parses the value of the field `place`. An error names the field inside it that is wrong.
pub fn parse_field<T: DeserializeOwned>(place: &str, value: &Value) -> Result<T, String> {
    serde_path_to_error::deserialize(value).map_err(|error| {
        let field = format!("{place}.{}", error.path());
        format!("{}: {}", field.trim_end_matches('.'), shorten(&error.inner().to_string(), 320))
    })
}

/// Leaves out each field that is null, at any depth.
pub fn without_nulls(value: Value) -> Value {
    match value {
        Value::Object(fields) => {
            let set = fields.into_iter().filter(|(_, value)| !value.is_null());
            set.map(|(name, value)| (name, without_nulls(value))).collect()
        }
        Value::Array(items) => items.into_iter().map(without_nulls).collect(),
        other => other,
    }
}

/// The items of a list. Any other value has none.
pub fn items(list: &Value) -> std::slice::Iter<'_, Value> {
    list.as_array().map_or(&[][..], Vec::as_slice).iter()
}

/// The API server leaves out a string that is empty.
pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}
