//! The hub's credential for a remote: the rotation that feeds it, and the first token, which lets the
//! operator mint its own.

use serde_json::json;

use super::account::HubAccount;
use crate::{
    api::{
        Duration, annotation,
        names::{self, ObjectKey},
    },
    delivery::{Hidden, SecretPatch, SecretRole, StoredSecret},
    evidence::{Credential, Verdict},
    rotation::MintRequest,
    token::{BoundObject, Token},
    workflows::{ClusterHandle, Error, new_rotation::NewRotation},
};

const KEY: &str = "token";
const DAY: u32 = 24 * 3600;
/// Long, so that the hub can be down for weeks without being locked out.
const LIFETIME: Duration = Duration::from_secs(30 * DAY);
/// Bounds the first token's life if the command is killed before it deletes the marker.
const FIRST_LIFETIME: Duration = Duration::from_secs(3600);

/// The operator replaces its token sooner where the remote grants less than three days.
pub fn feeding_rotation(
    cluster: &str,
    account: &HubAccount,
    secret: &ObjectKey,
) -> Result<NewRotation, Error> {
    let spec = json!({
        "serviceAccountName": account.name(),
        "remote": {"cluster": cluster, "namespace": account.key.namespace},
        "lifetime": LIFETIME,
        "rotateEvery": Duration::from_secs(DAY),
        "secrets": [{"name": secret.name}],
    });
    NewRotation::new(secret.sibling(names::feeding_rotation(cluster)), spec, Some(account.name()))
}

pub fn token_in(secret: &StoredSecret) -> Option<Token> {
    Token::parse(str::from_utf8(secret.data.get(KEY)?.expose()).ok()?).ok()
}

/// Whether this is a token of the feeding rotation that the remote accepts, and not only from its cache.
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

/// The Secret that the first token is bound to. Both slots may be in use, and they are the operator's.
pub fn first_marker(account: &HubAccount) -> ObjectKey {
    account.key.sibling(format!("{}.first-token", account.name()))
}

/// Mints a token that dies with [`first_marker`].
pub async fn mint(remote: ClusterHandle<'_>, account: &HubAccount) -> Result<Token, Error> {
    let key = first_marker(account);
    let marker = json!({"apiVersion": "v1", "kind": "Secret", "metadata": key, "immutable": true});
    let uid = remote.apply(&marker).await?["metadata"]["uid"].as_str().unwrap_or_default().to_owned();
    let request = MintRequest {
        service_account: account.key.clone(),
        audiences: Vec::new(),
        lifetime: FIRST_LIFETIME,
        marker: Some(BoundObject { name: key.name, uid }),
        webhook: None,
    };
    remote.cluster.mint(&request).await.map_err(remote.cannot("mint the hub's first token"))
}

/// Puts the first token in the credential Secret, which it marks as the feeding rotation's own.
pub async fn store(
    hub: ClusterHandle<'_>,
    key: &ObjectKey,
    feeding: &ObjectKey,
    token: &Token,
) -> Result<(), Error> {
    let mut patch = SecretPatch::for_role(SecretRole::Target);
    patch.annotations.insert(annotation::ROTATION.to_owned(), Some(feeding.to_string()));
    patch.data.insert(KEY.to_owned(), Some(Hidden::new(token.expose())));
    let write = async || {
        let version = hub.cluster.read_secret(key).await?.map(|secret| secret.version);
        hub.cluster.write_secret(key, version.as_deref(), &patch).await
    };
    // The operator may be repairing the same Secret.
    let written = match write().await {
        Err(fault) if fault.is_conflict() => write().await,
        written => written,
    };
    written.map_err(hub.cannot(format!("write Secret {key}")))?;
    hub.did(format!("put a first token in Secret {key}"));
    Ok(())
}
