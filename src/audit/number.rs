//! Numbers as a log store gives them back: `7` may have become `7.0` or `"7"`.

use serde::{Deserialize, Deserializer, de::Error};
use serde_json::Value;

pub fn whole<'de, D: Deserializer<'de>, T: TryFrom<i64>>(deserializer: D) -> Result<T, D::Error> {
    let value = Value::deserialize(deserializer)?;
    let number =
        value.as_f64().or_else(|| value.as_str()?.parse().ok()).filter(|number| number.fract() == 0.0);
    number
        .and_then(|number| T::try_from(number as i64).ok())
        .ok_or_else(|| D::Error::custom("not a whole number"))
}

pub fn optional<'de, D: Deserializer<'de>, T: TryFrom<i64>>(deserializer: D) -> Result<Option<T>, D::Error> {
    Option::<Value>::deserialize(deserializer)?.map(whole).transpose().map_err(D::Error::custom)
}
