//! What the snapshots of several commands show.

use serde_json::json;

use crate::{rotation::Rotation, time::Time};

pub const CREDENTIAL_ID: &str = "JTI=7f3c0c1e-5b1a-4c55-9d0e-2a6f0b9e4d21";

pub fn now() -> Time {
    "2030-01-02T08:30:00Z".parse().unwrap()
}

/// A ready rotation in `ci`: revision 3 is current, 2 is in its grace period, and 1 is proven dead.
pub fn rotation(name: &str) -> Rotation {
    let condition = |kind, status, reason| json!({"type": kind, "status": status, "reason": reason, "message": "", "lastTransitionTime": now()});
    let status = json!({
        "observedGeneration": 1,
        "conditions": [condition("Ready", "True", "Ready"), condition("PreviousRevoked", "False", "InGrace")],
        "grantedLifetime": "24h",
        "nextRotationAt": "2030-01-03T00:00:00Z",
        "current": {
            "revision": 3, "slot": "a", "credentialID": CREDENTIAL_ID,
            "issuedAt": "2030-01-02T08:00:00Z", "expiresAt": "2030-01-03T08:00:00Z",
        },
        "previous": {
            "revision": 2, "slot": "b", "graceEndsAt": "2030-01-02T09:00:00Z",
            "issuedAt": "2030-01-01T16:00:00Z", "expiresAt": "2030-01-02T16:00:00Z",
        },
        "targets": [{"namespace": "ci", "name": format!("{name}-token"), "revision": 3, "state": "Delivered"}],
        "history": [{
            "revision": 1, "credentialID": "JTI=0b9e4d21-5b1a-4c55-9d0e-2a6f7f3c0c1e",
            "issuedAt": "2030-01-01T00:00:00Z", "expiresAt": "2030-01-02T00:00:00Z",
            "cause": "Scheduled", "outcome": "Revoked", "probes": 3,
            "markerDeletedAt": "2030-01-01T17:00:00Z", "rejectedAt": "2030-01-01T17:00:11Z",
        }],
    });
    let metadata =
        json!({"namespace": "ci", "name": name, "uid": "u", "resourceVersion": "1", "generation": 1});
    let object = json!({"metadata": metadata, "spec": {"serviceAccountName": name}, "status": status});
    serde_json::from_str(&object.to_string()).unwrap()
}
