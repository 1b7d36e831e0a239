//! One of our objects as the API server sends it. Its parts are read one by one, so that an object whose spec does
//! not parse can still be reported and deleted.

use std::collections::BTreeMap;

use serde::{
    Deserialize,
    de::{DeserializeOwned, IgnoredAny},
};
use serde_json::{Value, value::RawValue};

use crate::{json::parse_field, time::Time};

/// The parts that are kept. The rest is skipped while parsing, since a parsed tree of small values takes
/// a hundred times their size.
#[derive(Deserialize)]
pub struct Stored {
    pub metadata: Metadata,
    pub spec: Option<Box<RawValue>>,
    pub status: Option<Box<RawValue>>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Metadata {
    pub namespace: String,
    pub name: String,
    pub uid: String,
    pub resource_version: String,
    pub generation: i64,
    pub creation_timestamp: Option<Time>,
    pub labels: Option<BTreeMap<String, String>>,
    pub deletion_timestamp: Option<IgnoredAny>,
    pub finalizers: Option<Vec<String>>,
    pub annotations: Option<BTreeMap<String, String>>,
}

impl Stored {
    /// The spec as JSON, which is `null` if the object has no spec.
    pub fn spec_json(&self) -> &str {
        self.spec.as_deref().map_or("null", RawValue::get)
    }

    /// A status that is absent or does not parse counts as empty, since the operator writes it again.
    pub fn status_or_default<T: DeserializeOwned + Default>(&self) -> T {
        self.status.as_ref().and_then(|status| serde_json::from_str(status.get()).ok()).unwrap_or_default()
    }
}

impl Metadata {
    /// Whether it is being deleted with `--cascade=orphan`. The garbage collector takes this mark off at once.
    pub fn orphans_its_dependents(&self) -> bool {
        self.finalizers.iter().flatten().any(|finalizer| finalizer == "orphan")
    }
}

/// An error names the field.
pub fn parse_spec<T: DeserializeOwned>(json: &str) -> Result<T, String> {
    // By way of a value, so that an error names no column.
    let spec: Value = serde_json::from_str(json).map_err(|error| format!("spec: {error}"))?;
    parse_field("spec", &spec)
}
