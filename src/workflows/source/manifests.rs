//! What `tokenrotor rbac` prints for a source.

use serde_json::{Value, json};

use crate::{
    api::names::{ObjectKey, shorten},
    consent,
    hub::{
        HubAccount,
        source::{Grant, ValidSource, for_own_audiences, for_provisioned_hub},
    },
    rbac::{
        Principal, rights,
        roles::{self, SOURCE_PREFIX},
    },
    workflows::{Error, hubs::policy},
};

/// The operator's rights on the hub.
pub fn grants_at_home(source: &ValidSource, credential_namespace: &str, operator: &Principal) -> Vec<Value> {
    let name = shorten(&format!("{SOURCE_PREFIX}:{}", source.name), 253);
    roles::grants(&name, rights::for_source(&source.namespace, credential_namespace), operator)
}

/// All that a source would put on a remote, and the rights with which the hub joins by a token of its own account.
/// The granted ServiceAccounts are left to the caller, since other rotations may share them.
#[derive(Default)]
pub struct Bundle {
    /// In this order, the policy exists before the hub has a right.
    pub for_the_hub: Vec<Value>,
    /// Each granted ServiceAccount, with its consent.
    pub consents: Vec<(ObjectKey, String)>,
    pub for_the_grants: Vec<Value>,
}

impl Bundle {
    pub fn of(source: &ValidSource, credential_namespace: &str) -> Result<Self, Error> {
        // The hub records its ID itself when it joins, so the bundle also fits a hub that is rebuilt.
        let hub = HubAccount::new(Some(&source.hub), String::new());
        let credential = Grant::for_credential(&hub, credential_namespace);
        let mut account = consent::account(&hub.key, credential.consent(&hub));
        account.automount_service_account_token = Some(false);
        let of_a_grant =
            |grant: &Grant| grant.roles(&hub).into_iter().chain(grant.binding(&hub).map(|it| json!(it)));
        Ok(Self {
            for_the_hub: [
                vec![json!(HubAccount::namespace())],
                policy::objects()?,
                vec![json!(account)],
                hub.grant().to_vec(),
                credential.roles(&hub),
                for_own_audiences(&hub).to_vec(),
                for_provisioned_hub(&hub).to_vec(),
            ]
            .concat(),
            consents: source.grants.iter().map(|it| (it.service_account.clone(), it.consent(&hub))).collect(),
            for_the_grants: source.grants.iter().flat_map(of_a_grant).collect(),
        })
    }
}
