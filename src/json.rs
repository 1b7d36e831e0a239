//! JSON as the API server reads it.

use serde_json::Value;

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
