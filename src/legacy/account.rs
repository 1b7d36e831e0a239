//! What a ServiceAccount says of its legacy tokens.
//!
//! A retired token can come back only while its account exists. So the account keeps the record of the
//! retirement, which then outlasts a tombstone that a tool deletes.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::ServiceAccount;
use kube::ResourceExt;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::platform::RANCHER_SECRET_REF;
use crate::{
    api::names::ObjectKey,
    time::{Time, parse_stamp, stamp},
    token::Token,
};

/// The start of an annotation's key, which ends in a digest of a retired token. The value is the time.
const RETIRED: &str = "tokenrotor.dev/retired-";

#[derive(Clone, Debug, serde::Deserialize)]
#[serde(from = "ServiceAccount")]
pub struct LegacyAccount {
    pub key: ObjectKey,
    pub uid: Option<String>,
    pub is_deleted: bool,
    /// Kubernetes treats a Secret as generated if its account lists it.
    pub(super) listed_secrets: Vec<String>,
    /// The Secret from which Rancher takes this account's token.
    pub rancher_secret: Option<ObjectKey>,
    retirements: BTreeMap<String, Time>,
}

impl From<ServiceAccount> for LegacyAccount {
    fn from(account: ServiceAccount) -> Self {
        let annotations = account.annotations();
        let retirements = annotations.iter().filter(|(key, _)| key.starts_with(RETIRED));
        Self {
            key: ObjectKey::new(account.namespace().unwrap_or_default(), account.name_any()),
            uid: account.uid(),
            is_deleted: account.metadata.deletion_timestamp.is_some(),
            listed_secrets: account.secrets.iter().flatten().filter_map(|it| it.name.clone()).collect(),
            rancher_secret: annotations.get(RANCHER_SECRET_REF).and_then(|text| ObjectKey::parse(text)),
            retirements: retirements
                .filter_map(|(key, time)| Some((key.clone(), parse_stamp(time)?)))
                .collect(),
        }
    }
}

impl LegacyAccount {
    pub(super) fn retired_at(&self, token: &Token) -> Option<Time> {
        self.retirements.get(&record_key(token)).copied()
    }

    /// Each token has its own key, so retirements that run side by side do not overwrite each other.
    pub fn retirement_patch(token: &Token, now: Time) -> Value {
        json!({"metadata": {"annotations": {record_key(token): stamp(now)}}})
    }
}

/// The key is made from the token, not from its Secret's name: with a new account or signing key, that name gets
/// another token.
fn record_key(token: &Token) -> String {
    let digest = Sha256::digest(token.expose()).iter().take(16).fold(0, |sum, &it| sum << 8 | u128::from(it));
    format!("{RETIRED}{digest:032x}")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_account_remembers_only_the_very_token_that_was_retired() {
        let [retired, other] = ["1", "2"].map(|uid| {
            Token::with_claims(&json!({
                "sub": "system:serviceaccount:ci:deployer",
                "kubernetes.io/serviceaccount/secret.name": "old",
                "kubernetes.io/serviceaccount/service-account.uid": uid,
            }))
        });
        let now = "2030-01-01T08:00:00Z".parse().unwrap();
        let account: LegacyAccount =
            serde_json::from_value(LegacyAccount::retirement_patch(&retired, now)).unwrap();
        assert_eq!([&retired, &other].map(|token| account.retired_at(token)), [Some(now), None]);
    }
}
