//! The credential itself.

use std::{
    fmt,
    hash::{Hash, Hasher},
    sync::Arc,
};

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use chrono::{DateTime, Utc};
use secrecy::{ExposeSecret, SecretString};
use serde::{Deserialize, Deserializer, de::Error};

use super::Claims;

/// Eight times the size of a usual token, and more than 16 audiences of full length need.
const MAX_LENGTH: usize = 16 * 1024;

/// A ServiceAccount token. It has no `Display` and no `Serialize`: [`Token::expose`] is the only
/// way to its bytes.
#[derive(Clone)]
pub struct Token(Arc<Parsed>);

struct Parsed {
    text: SecretString,
    claims: Claims,
}

/// Why a text is not a token. It never quotes the text.
#[derive(Debug, Eq, PartialEq, thiserror::Error)]
pub enum NotAToken {
    #[error("it is longer than {MAX_LENGTH} bytes")]
    TooLong,
    #[error("it is not three base64url parts joined by dots")]
    Shape,
    #[error("its claims are not those of a ServiceAccount token")]
    Claims,
}

impl Token {
    /// Reads the claims. The signature is the API server's to judge.
    pub fn parse(text: &str) -> Result<Self, NotAToken> {
        if text.len() > MAX_LENGTH {
            return Err(NotAToken::TooLong);
        }
        let parts: Vec<&str> = text.split('.').collect();
        let ([_, payload, _], true) = (parts.as_slice(), text.bytes().all(is_jwt_byte)) else {
            return Err(NotAToken::Shape);
        };
        let json = BASE64_URL_SAFE_NO_PAD.decode(payload).map_err(|_| NotAToken::Shape)?;
        let claims = serde_json::from_slice(&json).map_err(|_| NotAToken::Claims)?;
        Ok(Self(Arc::new(Parsed { text: text.into(), claims })))
    }

    /// Every token in a document, whatever its format.
    pub fn find_all(document: &[u8]) -> impl Iterator<Item = Self> {
        document
            .split(|&byte| !is_jwt_byte(byte))
            .filter_map(|word| Self::parse(str::from_utf8(word).ok()?).ok())
    }

    pub fn expose(&self) -> &str {
        self.0.text.expose_secret()
    }

    pub fn claims(&self) -> &Claims {
        &self.0.claims
    }

    pub fn issued_at(&self) -> Option<DateTime<Utc>> {
        time(self.claims().iat?)
    }

    pub fn expires_at(&self) -> Option<DateTime<Utc>> {
        time(self.claims().exp?)
    }
}

/// Only times that RFC 3339 can write, which leaves room for any arithmetic on them.
fn time(seconds: i64) -> Option<DateTime<Utc>> {
    const YEAR_9000: i64 = 221_845_392_000;
    DateTime::from_timestamp(seconds, 0).filter(|_| (0..YEAR_9000).contains(&seconds))
}

fn is_jwt_byte(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || matches!(byte, b'-' | b'_' | b'.')
}

impl fmt::Debug for Token {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Token(..)")
    }
}

impl PartialEq for Token {
    fn eq(&self, other: &Self) -> bool {
        self.expose() == other.expose()
    }
}

impl Eq for Token {}

impl Hash for Token {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.expose().hash(state);
    }
}

impl<'de> Deserialize<'de> for Token {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Self::parse(SecretString::deserialize(deserializer)?.expose_secret()).map_err(D::Error::custom)
    }
}

#[cfg(test)]
impl Token {
    /// An unsigned token with these claims.
    pub fn with_claims(claims: &serde_json::Value) -> Self {
        let payload = BASE64_URL_SAFE_NO_PAD.encode(claims.to_string());
        Self::parse(&format!("eyJhbGciOiJub25lIn0.{payload}.c2lnbmF0dXJl")).unwrap()
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::json;

    use super::*;

    #[test]
    fn debug_output_holds_no_token_bytes() {
        assert_eq!(format!("{:?}", Token::with_claims(&json!({"sub": "a"}))), "Token(..)");
    }

    #[test]
    fn a_token_is_found_in_yaml_and_json() {
        let token = Token::with_claims(&json!({"sub": "a"}));
        for document in ["server: a.b.c\ntoken: {}\n", r#"{"bearerToken":"{}"}"#, "{}"] {
            let document = document.replace("{}", token.expose());
            let found: Vec<_> = Token::find_all(document.as_bytes()).collect();
            assert_eq!(found, std::slice::from_ref(&token));
        }
    }

    #[test]
    fn a_refusal_names_its_cause() {
        assert_eq!(Token::parse(""), Err(NotAToken::Shape));
        assert_eq!(Token::parse("a.e30.c\n"), Err(NotAToken::Shape));
        assert_eq!(Token::parse("a.e30.c"), Err(NotAToken::Claims));
        assert_eq!(Token::parse(&"a".repeat(MAX_LENGTH + 1)), Err(NotAToken::TooLong));
    }

    proptest! {
        #![proptest_config(crate::testing::seeded(512))]

        #[test]
        fn any_text_is_refused_or_kept_whole(text in "[a-zA-Z0-9_.-]{0,40}|\\PC*") {
            prop_assert!(Token::parse(&text).map_or(true, |token| token.expose() == text));
        }

        #[test]
        fn an_expiry_is_absent_or_can_be_written_and_added_to(exp in prop_oneof![any::<i64>(), 0..1_i64 << 39]) {
            if let Some(time) = Token::with_claims(&json!({"sub": "a", "exp": exp})).expires_at() {
                let later = time + chrono::TimeDelta::days(36_500);
                prop_assert!(DateTime::parse_from_rfc3339(&later.to_rfc3339()).is_ok());
            }
        }
    }
}
