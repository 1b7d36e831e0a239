//! The hub's credential for a remote, and the first token, which lets the operator mint its own.

use std::collections::BTreeMap;

use backon::Retryable;
use k8s_openapi::api::core::v1::Secret;
use kube::core::ObjectMeta;
use serde_json::json;

use crate::{
    api::{
        Duration, annotation,
        names::{self, ObjectKey},
    },
    delivery::{Hidden, Owner, SecretPatch, SecretRole, StoredSecret},
    evidence::{Credential, Verdict},
    fault::Fault,
    hub::HubAccount,
    rotation::MintRequest,
    token::{BoundObject, Token},
    workflows::{ClusterHandle, Error, wait::AFTER_CONFLICTS},
};

const KEY: &str = "token";
/// Bounds the first token's life if the command is killed before it deletes the marker.
const FIRST_LIFETIME: Duration = Duration::from_secs(3600);

pub fn token_in(secret: &StoredSecret) -> Option<Token> {
    Token::parse(str::from_utf8(secret.data.get(KEY)?.expose()).ok()?).ok()
}

/// Whether this is a token of the credential rotation that the remote accepts, and not only from its cache.
pub async fn works(remote: ClusterHandle<'_>, account: &HubAccount, token: Token) -> Result<bool, Error> {
    let claims = &token.claims().kubernetes;
    let Some((issued_to, marker)) = claims.serviceaccount.as_ref().zip(claims.secret.as_ref()) else {
        return Ok(false);
    };
    let account_uid = account.read(remote).await?.and_then(|account| account.metadata.uid);
    if account_uid.as_ref() != Some(&issued_to.uid)
        || !names::is_name(&marker.name)
        || !names::is_reserved(&marker.name)
        || token.expires_at().is_none_or(|expiry| expiry <= remote.cluster.now())
    {
        return Ok(false);
    }
    let stored = remote.cluster.read_secret(&account.key.sibling(&marker.name)).await;
    let stored = stored.map_err(remote.cannot("read the credential's marker"))?;
    if !stored.is_some_and(|stored| stored.uid == marker.uid && stored.held_by.is_none()) {
        return Ok(false);
    }
    let review = remote.cluster.probe(&Credential::new(token)).await;
    Ok(review.map_err(remote.cannot("review the hub's credential"))?.verdict() == Verdict::Accepted)
}

/// Mints a token that dies with [`HubAccount::first_marker`].
pub async fn mint(
    remote: ClusterHandle<'_>,
    account: &HubAccount,
    labels: &BTreeMap<String, String>,
) -> Result<Token, Error> {
    let key = account.first_marker();
    let (namespace, name) = (Some(key.namespace.clone()), Some(key.name.clone()));
    let metadata = ObjectMeta { namespace, name, labels: Some(labels.clone()), ..ObjectMeta::default() };
    let marker =
        remote.apply(&json!(Secret { metadata, immutable: Some(true), ..Secret::default() })).await?;
    let Some(uid) = marker["metadata"]["uid"].as_str().map(str::to_owned) else {
        return Err(Error::failed(format!("{remote} gave Secret {key} no UID")));
    };
    let request = MintRequest {
        service_account: account.key.clone(),
        audiences: Vec::new(),
        lifetime: FIRST_LIFETIME,
        marker: Some(BoundObject { name: key.name, uid }),
        webhook: None,
    };
    remote.cluster.mint(&request).await.map_err(remote.cannot("mint the hub's first token"))
}

/// Puts the first token in the credential Secret, which it marks as the credential rotation's own.
pub async fn store(
    hub: ClusterHandle<'_>,
    key: &ObjectKey,
    credential_rotation: &Owner,
    token: &Token,
) -> Result<(), Error> {
    let mut patch = SecretPatch::for_role(SecretRole::Target).labelled_for(credential_rotation);
    patch.annotations.insert(annotation::ROTATION.to_owned(), Some(credential_rotation.key.to_string()));
    patch.data.insert(KEY.to_owned(), Some(Hidden::new(token.expose())));
    let write = || async {
        let version = hub.cluster.read_secret(key).await?.map(|secret| secret.version);
        hub.cluster.write_secret(key, version.as_deref(), &patch).await
    };
    // The operator may be repairing the same Secret.
    let written = write.retry(AFTER_CONFLICTS).when(Fault::is_conflict).await;
    written.map_err(hub.cannot(format!("write Secret {key}")))?;
    hub.did(format!("put a first token in Secret {key}"));
    Ok(())
}
