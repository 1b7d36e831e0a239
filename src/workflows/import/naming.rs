//! Object names for what Argo CD calls by any text, such as `admin@prod` or an ARN. Pure.

use crate::{
    api::names::{self, ObjectKey},
    delivery::StoredSecret,
};

/// With [`distinguished`]'s suffix, a name still fits in a label's value.
const MAX_LENGTH: usize = 54;

/// From the cluster's name in Argo CD, or else from the Secret's own.
pub fn of(key: &ObjectKey, secret: &StoredSecret) -> String {
    let words = |text: &str| {
        let words = text.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty());
        Vec::from_iter(words).join("-").to_ascii_lowercase()
    };
    let name = secret.text("name").map(words).filter(|name| !name.is_empty());
    names::shorten(&name.unwrap_or_else(|| words(&key.name)), MAX_LENGTH)
}

/// For a name that is taken. The same `identity` gives the same name in every run.
pub fn distinguished(name: &str, identity: &str) -> String {
    format!("{name}-{:08x}", names::stable_hash(identity) >> 32)
}
