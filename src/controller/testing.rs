//! The rotation `ci/deployer` and its Secrets, for unit tests.

use chrono::TimeDelta;
use serde_json::{Value, json};

use super::cache::ReadCache;
use crate::{
    api::{
        annotation,
        names::{FINALIZER, ObjectKey, ROLE_LABEL},
    },
    delivery::StoredSecret,
    rotation::Rotation,
    time::Time,
};

pub const CHECK_INTERVAL: TimeDelta = TimeDelta::minutes(10);

pub fn key(name: &str) -> ObjectKey {
    ObjectKey::new("ci", name)
}

pub fn rotation() -> Rotation {
    rotation_with(json!({}))
}

/// These fields replace those of the usual metadata.
pub fn rotation_with(fields: Value) -> Rotation {
    let mut metadata = json!({
        "namespace": "ci", "name": "deployer", "uid": "u", "resourceVersion": "10", "finalizers": [FINALIZER],
    });
    metadata.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
    serde_json::from_value(json!({"metadata": metadata, "spec": {"serviceAccountName": "deployer"}})).unwrap()
}

pub fn own_secret(version: &str) -> StoredSecret {
    StoredSecret {
        version: version.to_owned(),
        labels: [(ROLE_LABEL.to_owned(), String::new())].into(),
        annotations: [(annotation::ROTATION.to_owned(), "ci/deployer".to_owned())].into(),
        ..StoredSecret::default()
    }
}

/// Holds the target, the ledger and one marker at version 1, and knows that the other slot is free.
pub fn warm_cache() -> ReadCache {
    let mut cache = ReadCache::default();
    for name in ["token", "ledger", "slot-a", "slot-b"] {
        let found = Ok((name != "slot-b").then(|| own_secret("1")));
        cache.store(&key("deployer"), &key(&format!("deployer-{name}")), &found, Time::default());
    }
    cache
}
