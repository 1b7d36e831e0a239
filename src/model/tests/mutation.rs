//! Documents with one absurd value in them.

use proptest::{
    prelude::*,
    sample::{Index, select},
};
use serde_json::{Value, json};

pub fn absurd_value() -> impl Strategy<Value = Value> {
    let numbers =
        [0, 1, 2, -1, i64::MIN, i64::MAX, u32::MAX.into(), (1 << 53) - 1].map(|number| json!(number));
    let years = ["0001", "1969", "1970", "2029", "2031", "8999", "9099", "9999", "+262142"];
    let times = years.map(|year| json!(format!("{year}-12-31T23:59:59Z")));
    let others =
        [json!(null), json!(true), json!([]), json!({}), json!(""), json!("b"), json!("x".repeat(5000))];
    select([&numbers[..], &times, &others].concat())
}

/// Puts the value in one of the document's places, if possible in one that holds its like.
pub fn mutate(document: &mut Value, place: Index, value: Value) {
    let mut places = Vec::new();
    list_places(document, "", &mut places);
    let is_time = |value: &Value| value.as_str().is_some_and(|text| text.ends_with('Z'));
    let kind = |value: &Value| (value.is_number(), value.is_string(), is_time(value));
    if value.is_number() || value.is_string() {
        places.retain(|place| document.pointer(place).map(kind) == Some(kind(&value)));
    }
    *document.pointer_mut(place.get::<String>(&places)).unwrap() = value;
}

fn list_places(value: &Value, path: &str, places: &mut Vec<String>) {
    let fields = value.as_object().into_iter().flatten().map(|(key, value)| (key.clone(), value));
    let items =
        value.as_array().into_iter().flatten().enumerate().map(|(index, value)| (index.to_string(), value));
    for (key, value) in fields.chain(items) {
        let place = format!("{path}/{key}");
        list_places(value, &place, places);
        places.push(place);
    }
}
