//! What a marker says of itself, for an operator whose ledger does not name it.
//!
//! A remote marker outlives a restore of its hub, and a copy of the hub sees it too. So it is created as
//! *pending*, and *sealed* between its token's commit and the first delivery. A pending marker's token is in no
//! target, and anyone may clear it. A sealed one may carry a token that consumers use.

use serde_json::json;

use crate::{
    api::{RequestResult, RequestStatus, TokenStatus, names::ADOPTED_AT},
    delivery::{SecretPatch, StoredSecret},
    time::Time,
};

const PENDING: &str = "tokenrotor.dev/pending";
/// The token's entry in the status, as JSON.
const ISSUED: &str = "tokenrotor.dev/issued";
/// The last `revoke` before the marker was made, if it was carried out.
const AFTER_REVOKE: &str = "tokenrotor.dev/after-revoke";
/// The ids of all `revoke` requests that the ledger remembered then, as JSON.
const SEEN_REVOKES: &str = "tokenrotor.dev/seen-revokes";
/// A token is minted within this many seconds of its marker's creation.
const MINTED_WITHIN_SECONDS: i64 = 30;

#[derive(Clone, Debug, Default, Eq, Hash, PartialEq)]
pub struct Note {
    pub created_at: Time,
    /// The marker's resourceVersion, while it is pending. The seal and the clearing both depend on that, so
    /// only one of them can happen.
    pub pending_version: Option<String>,
    /// The token that is bound to it, if the seal says.
    pub token: Option<TokenStatus>,
    pub is_adopted: bool,
    pub after_revoke: Option<String>,
    pub seen_revokes: Vec<String>,
}

impl Note {
    pub fn of(marker: &StoredSecret) -> Self {
        Self {
            created_at: marker.created_at,
            pending_version: marker.annotation(PENDING).map(|_| marker.version.clone()),
            token: marker.annotation(ISSUED).and_then(|json| serde_json::from_str(json).ok()),
            is_adopted: marker.annotation(ADOPTED_AT).is_some(),
            after_revoke: marker.annotations.get(AFTER_REVOKE).cloned(),
            seen_revokes: marker
                .annotation(SEEN_REVOKES)
                .and_then(|json| serde_json::from_str(json).ok())
                .unwrap_or_default(),
        }
    }

    /// Adds what a new marker says to the patch that creates it.
    pub fn for_new_marker(
        mut patch: SecretPatch,
        is_remote: bool,
        last_revoke: Option<RequestStatus>,
    ) -> SecretPatch {
        let mut note = |key: &str, value| patch.annotations.insert(key.to_owned(), Some(value));
        if is_remote {
            note(PENDING, "true".to_owned());
        }
        if let Some(RequestStatus { id, result, earlier, .. }) = last_revoke {
            note(SEEN_REVOKES, json!(Vec::from_iter([&id].into_iter().chain(&earlier))).to_string());
            if result == RequestResult::Done {
                note(AFTER_REVOKE, id);
            }
        }
        patch
    }

    pub fn seal(token: &TokenStatus) -> SecretPatch {
        let annotations = [(PENDING.to_owned(), None), (ISSUED.to_owned(), Some(json!(token).to_string()))];
        SecretPatch { annotations: annotations.into(), ..SecretPatch::default() }
    }

    /// For a marker without a seal: whether it was made just before a token with this time of issue.
    pub fn was_made_for(&self, issued_at: Time) -> bool {
        (0..=MINTED_WITHIN_SECONDS).contains(&(issued_at - self.created_at).num_seconds())
    }

    /// Whether the seal names another token than this one.
    pub fn contradicts(&self, named: &TokenStatus) -> bool {
        self.token.as_ref().is_some_and(|sealed| sealed.credential_id != named.credential_id)
    }
}
