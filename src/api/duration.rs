//! Durations as people type them. The schema's rule in [`super::rules`] accepts the same grammar.

use std::{borrow::Cow, fmt, str::FromStr};

use chrono::TimeDelta;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};

const DAY: u64 = 24 * 3600;

/// Each unit, largest first, with its seconds.
const UNITS: [(char, u64); 4] = [('d', DAY), ('h', 3600), ('m', 60), ('s', 1)];

/// A length of time in whole seconds, written like `90m`, `1h30m`, `1.5h`, `24h0m0s` or `7d`.
#[derive(Clone, Copy, Debug, Deserialize, Eq, Hash, Ord, PartialEq, PartialOrd, Serialize)]
#[serde(try_from = "String", into = "String")]
pub struct Duration(u32);

/// A text that is not a [`Duration`].
#[derive(Debug, Eq, PartialEq, thiserror::Error)]
#[error("must be a duration such as 90m, 1h30m, 1.5h or 7d, with units from d, h, m, s in that order")]
#[non_exhaustive]
pub struct ParseDurationError;

impl Duration {
    /// This many seconds.
    pub const fn from_secs(seconds: u32) -> Self {
        Self(seconds)
    }

    /// The length in seconds.
    pub const fn as_secs(self) -> u32 {
        self.0
    }
}

#[cfg(feature = "operator")]
impl Duration {
    pub(crate) fn to_std(self) -> std::time::Duration {
        std::time::Duration::from_secs(self.0.into())
    }

    pub(crate) fn saturating_from(time: TimeDelta) -> Self {
        Self(time.num_seconds().max(0).try_into().unwrap_or(u32::MAX))
    }
}

impl From<Duration> for TimeDelta {
    fn from(duration: Duration) -> Self {
        Self::seconds(duration.0.into())
    }
}

impl FromStr for Duration {
    type Err = ParseDurationError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let mut rest = text.trim();
        if rest.is_empty() {
            return Err(ParseDurationError);
        }
        let mut millis = 0_u64;
        for (unit, seconds) in UNITS {
            if let Some((number, after)) = rest.split_once(unit) {
                let part = thousandths(number).ok_or(ParseDurationError)?;
                millis = millis.saturating_add(part.saturating_mul(seconds));
                rest = after.trim_start();
            }
        }
        match (rest, u32::try_from(millis / 1000)) {
            ("", Ok(seconds)) => Ok(Self(seconds)),
            _ => Err(ParseDurationError),
        }
    }
}

/// `1.5` is 1500. Integers only, so that `1.1h` is exactly 3960 s.
fn thousandths(number: &str) -> Option<u64> {
    let (whole, fraction) = number.split_once('.').unwrap_or((number, "0"));
    let is_digits = |text: &str| !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit());
    if !is_digits(whole) || !is_digits(fraction) || fraction.len() > 3 {
        return None;
    }
    format!("{whole}{fraction:0<3}").parse().ok()
}

impl fmt::Display for Duration {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut rest = u64::from(self.0);
        if rest == 0 {
            return f.write_str("0s");
        }
        // People write 24h and 36h, but 7d.
        let first_unit = usize::from(rest < 2 * DAY);
        for (unit, seconds) in UNITS.into_iter().skip(first_unit) {
            if rest >= seconds {
                write!(f, "{}{unit}", rest / seconds)?;
                rest %= seconds;
            }
        }
        Ok(())
    }
}

impl TryFrom<String> for Duration {
    type Error = ParseDurationError;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        text.parse()
    }
}

impl From<Duration> for String {
    fn from(duration: Duration) -> Self {
        duration.to_string()
    }
}

impl JsonSchema for Duration {
    fn inline_schema() -> bool {
        true
    }

    fn schema_name() -> Cow<'static, str> {
        "Duration".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({"type": "string", "maxLength": 32})
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn durations_read_as_people_type_them() {
        for (text, seconds) in [
            ("90m", 5400),
            ("1h30m", 5400),
            ("1h 30m", 5400),
            (" 1.5h\n", 5400),
            ("1.1h", 3960),
            ("24h0m0s", 86_400),
            ("7d", 604_800),
            ("0.5d12h", 86_400),
            ("0s", 0),
        ] {
            assert_eq!(text.parse(), Ok(Duration(seconds)), "{text}");
        }
    }

    #[test]
    fn other_texts_are_refused() {
        for text in
            ["", "10", "h", "-1h", "+1h", "1w", "1M", "500ms", "30m1h", "1h1h", "1,5h", "1.h", "99999d"]
        {
            assert_eq!(text.parse::<Duration>(), Err(ParseDurationError), "{text}");
        }
    }

    #[test]
    fn durations_print_as_people_write_them() {
        for text in ["0s", "10m", "1h30m", "24h", "36h1s", "7d", "2d12h"] {
            assert_eq!(text.parse::<Duration>().unwrap().to_string(), text);
        }
    }

    proptest! {
        #![proptest_config(crate::testing::seeded(1024))]

        #[test]
        fn a_printed_duration_reads_back(seconds: u32) {
            prop_assert_eq!(Duration(seconds).to_string().parse(), Ok(Duration(seconds)));
        }

        #[test]
        fn any_text_is_refused_or_has_a_printed_form(text in "([0-9]{0,22}\\.?[0-9]?[dhms ]){0,4}|\\PC*") {
            if let Ok(duration) = text.parse::<Duration>() {
                prop_assert_eq!(duration.to_string().parse(), Ok(duration));
            }
        }
    }
}
