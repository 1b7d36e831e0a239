//! The text of a kubeconfig, a kuberc and a CA.

use serde_json::Value;
use serde_saphyr::{DuplicateKeyPolicy, NonFiniteFloatPolicy};
use tower::BoxError;

pub(super) const MAX_BYTES: usize = 16 << 20;

pub(super) fn parse_documents(bytes: &[u8]) -> Result<Vec<Value>, BoxError> {
    if bytes.len() > MAX_BYTES {
        return Err(format!("it is over the limit of {} MiB", MAX_BYTES >> 20).into());
    }
    let options = serde_saphyr::options! {
        // The lines around an error hold credentials.
        with_snippet: false,
        duplicate_keys: DuplicateKeyPolicy::LastWins,
        non_finite_float_policy: NonFiniteFloatPolicy::AsString,
        budget: serde_saphyr::budget! { enforce_alias_anchor_ratio: false },
    };
    Ok(serde_saphyr::from_bytes_multiple_with_options::<Value, _>(bytes, options)?)
}

/// The certificates of a PEM text, each in DER.
pub(super) fn certificates_in(text: &[u8]) -> Result<Vec<Vec<u8>>, pem::PemError> {
    let blocks = pem::parse_many(text)?.into_iter();
    Ok(blocks.filter(|block| block.tag() == "CERTIFICATE").map(pem::Pem::into_contents).collect())
}
