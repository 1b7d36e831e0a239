//! The cluster's signing keys, and the check of a token's signature against them. Pure.

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use jsonwebtoken::{
    Algorithm, DecodingKey, Validation,
    errors::ErrorKind as JwtError,
    jwk::{AlgorithmParameters, EllipticCurve, Jwk},
};
use serde::Deserialize;

use super::error::Cause;
use crate::token::Claims;

/// Many times the size of a usual token. It bounds the work that an unauthenticated caller can cause.
const MAX_TOKEN_LENGTH: usize = 16 * 1024;

/// A token of which only the header has been read. It has no `Debug`, so that it cannot be logged.
pub(super) struct Unverified<'a> {
    text: &'a str,
    key_id: String,
}

impl<'a> Unverified<'a> {
    pub fn parse(text: &'a str) -> Result<Self, Cause> {
        /// Unlike jsonwebtoken's, this header can hold `none`, so that the refusal can name its cause.
        #[derive(Deserialize)]
        struct Header {
            alg: String,
            kid: Option<String>,
        }

        if text.len() > MAX_TOKEN_LENGTH {
            return Err(Cause::TokenTooLong { limit: MAX_TOKEN_LENGTH });
        }
        let (header, _) = text.split_once('.').ok_or(Cause::Malformed)?;
        let header = BASE64_URL_SAFE_NO_PAD.decode(header).map_err(|_| Cause::Malformed)?;
        let header: Header = serde_json::from_slice(&header).map_err(|_| Cause::Malformed)?;
        if !matches!(header.alg.as_str(), "RS256" | "ES256" | "ES384") {
            return Err(Cause::UnsupportedAlgorithm);
        }
        Ok(Self { text, key_id: header.kid.ok_or(Cause::UnknownKey)? })
    }
}

/// The issuer and the signing keys, from one fetch.
pub(super) struct KeySet {
    pub issuer: String,
    keys: Vec<Key>,
}

impl KeySet {
    /// Leaves out the keys that it cannot use, so that a new type of key does not disable the rest.
    pub fn new(issuer: String, jwks: Vec<serde_json::Value>) -> Self {
        Self { issuer, keys: jwks.into_iter().filter_map(Key::from_jwk).collect() }
    }

    pub fn is_empty(&self) -> bool {
        self.keys.is_empty()
    }

    pub fn has_key_for(&self, token: &Unverified) -> bool {
        self.key_for(token).is_some()
    }

    /// Checks the signature and returns the claims, which can be read in no other way.
    pub fn check_signature(&self, token: &Unverified) -> Result<Claims, Cause> {
        let key = self.key_for(token).ok_or(Cause::UnknownKey)?;
        match jsonwebtoken::decode(token.text, &key.public, &key.validation) {
            Ok(signed) => Ok(signed.claims),
            // The library's own messages can quote the token.
            Err(error) => Err(match error.kind() {
                JwtError::InvalidSignature | JwtError::InvalidAlgorithm => Cause::BadSignature,
                _ => Cause::Malformed,
            }),
        }
    }

    fn key_for(&self, token: &Unverified) -> Option<&Key> {
        self.keys.iter().find(|key| key.id == token.key_id)
    }
}

struct Key {
    id: String,
    public: DecodingKey,
    validation: Validation,
}

impl Key {
    fn from_jwk(jwk: serde_json::Value) -> Option<Self> {
        let jwk: Jwk = serde_json::from_value(jwk).ok()?;
        // The key decides the algorithm, as in kube-apiserver, so a token cannot choose a weaker one.
        let algorithm = match &jwk.algorithm {
            AlgorithmParameters::RSA(_) => Algorithm::RS256,
            AlgorithmParameters::EllipticCurve(key) if key.curve == EllipticCurve::P256 => Algorithm::ES256,
            AlgorithmParameters::EllipticCurve(key) if key.curve == EllipticCurve::P384 => Algorithm::ES384,
            _ => return None,
        };
        let public = DecodingKey::from_jwk(&jwk).ok()?;
        Some(Self { id: jwk.common.key_id?, public, validation: signature_only(algorithm) })
    }
}

/// Checks only the signature. `policy` checks the claims, since it takes the time as an argument and names
/// the claim that fails.
fn signature_only(algorithm: Algorithm) -> Validation {
    let mut validation = Validation::new(algorithm);
    validation.required_spec_claims.clear();
    validation.validate_exp = false;
    validation.validate_aud = false;
    validation
}
