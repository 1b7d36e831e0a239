//! The operator's note on a target: which delivery it holds, and which entries are not its owner's.

use std::collections::{BTreeMap, BTreeSet};

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};

use super::{Address, Hidden, SecretPatch, StoredSecret};
use crate::{api::names::stable_hash, token::Token};

pub const RECEIPT: &str = "tokenrotor.dev/receipt";

/// Stands where a token was taken out. The API server rejects it, while a client with no token at all may
/// fall back on its Pod's own ServiceAccount, as Argo CD does.
pub const WITHDRAWN: &str = "withdrawn-by-tokenrotor";

#[derive(Debug, Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Receipt {
    pub handover: u64,
    /// When the data or the handover last changed.
    pub written_at: DateTime<Utc>,
    /// The keys whose whole value is the operator's.
    pub(super) keys: BTreeSet<String>,
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub(super) labels: BTreeSet<String>,
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub(super) annotations: BTreeSet<String>,
    /// Present in a consenting Secret whose format has an address.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) credential: Option<Placement>,
    /// For `sync`, where a remote rotation's target has a CA and no key for the address.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub address: Option<RemoteAddress>,
}

#[derive(Debug, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct RemoteAddress {
    pub url: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tls_name: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub proxy_url: Option<String>,
}

/// Where in a kubeconfig or in Argo CD's `config` a token was put.
#[derive(Debug, Deserialize, Serialize)]
pub struct Placement {
    pub key: String,
    pub token: Fingerprint,
    pub servers: Servers,
}

/// The servers that a token is sent to, each with its CA if that follows the cluster's.
pub type Servers = BTreeMap<Address, Option<Fingerprint>>;

/// Recognises a token or a CA, whatever its line breaks, and tells nothing of it.
#[derive(Clone, Debug, Deserialize, Eq, PartialEq, Serialize)]
pub struct Fingerprint(String);

impl Fingerprint {
    pub fn of(text: &str) -> Self {
        Self(format!("{:016x}", stable_hash(&text.split_whitespace().collect::<String>())))
    }

    pub fn of_ca(ca: Option<&str>) -> Self {
        Self::of(ca.unwrap_or_default())
    }
}

impl Receipt {
    pub fn of(secret: &StoredSecret) -> Option<Self> {
        serde_json::from_str(secret.annotation(RECEIPT)?).ok()
    }

    /// Whether the operator wrote this key, or put a token in it.
    pub(super) fn covers(&self, key: &str) -> bool {
        self.keys.contains(key) || self.credential.as_ref().is_some_and(|placed| placed.key == key)
    }

    /// Removes the entries that are the operator's alone.
    pub(super) fn removal(&self) -> SecretPatch {
        fn removing<V>(keys: &BTreeSet<String>) -> BTreeMap<String, Option<V>> {
            keys.iter().map(|key| (key.clone(), None)).collect()
        }
        SecretPatch {
            data: removing(&self.keys),
            labels: removing(&self.labels),
            annotations: removing(&self.annotations),
            ..SecretPatch::default()
        }
    }

    /// The token that was put in a kubeconfig or in Argo CD's `config`, if it is still there.
    pub(super) fn placed_token(&self, secret: &StoredSecret) -> Option<Token> {
        let placed = self.credential.as_ref()?;
        let mut tokens = Token::find_all(secret.data.get(&placed.key)?.expose());
        tokens.find(|token| Fingerprint::of(token.expose()) == placed.token)
    }

    /// The key that holds the placed token, and its value with [`WITHDRAWN`] in the token's place.
    pub(super) fn withdrawal(&self, secret: &StoredSecret) -> Option<(String, Hidden)> {
        let (key, token) = (&self.credential.as_ref()?.key, self.placed_token(secret)?);
        let text = String::from_utf8_lossy(secret.data.get(key)?.expose());
        Some((key.clone(), Hidden::new(text.replace(token.expose(), WITHDRAWN))))
    }
}
