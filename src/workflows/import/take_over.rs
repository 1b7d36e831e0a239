//! Imports one Secret: what `cluster add` and `create` do, with the Secret's own login.

use std::collections::BTreeMap;

use serde_json::json;

use super::{Context, gather::log_in, hand_made, plan::Takeover, unless_interrupted};
use crate::{
    api::{
        Format,
        names::{ObjectKey, REPLACED_LEGACY_TOKEN},
    },
    cluster::ObjectRef,
    delivery::{StoredSecret, login::StoredLogin},
    hub::{
        address::Overrides,
        join::{self, Mode},
    },
    rbac::Principal,
    text::some_of,
    url::ProxyUrl,
    workflows::{
        ClusterHandle, Error,
        create::{self, Create},
        join::Join,
        legacy::LegacyTokens,
    },
};

impl Context<'_> {
    /// Returns warnings.
    pub(super) async fn take_over(
        self,
        secret: &ObjectKey,
        takeover: &Takeover,
        interruption: impl Future<Output = ()> + Clone,
    ) -> Result<Vec<String>, Error> {
        let cluster = log_in(&takeover.login).await?;
        let remote = ClusterHandle::remote(&cluster, self.hub.progress);
        let proxy = takeover.login.server.proxy_url.as_deref().map(|url| ProxyUrl::parse(url).ok());
        let request = join::Request {
            name: takeover.cluster.clone(),
            mode: Mode::Add,
            hub_name: self.request.hub_name.clone(),
            allowed_namespaces: vec![secret.namespace.clone()],
            auth_cache_ttl: None,
            credential_namespace: self.request.credential_namespace.clone(),
            secret_labels: BTreeMap::new(),
            address: Overrides { proxy, ..Overrides::default() },
        };
        let holder = unless_interrupted(interruption.clone(), hand_made::admit(self.hub, &request)).await?;
        if holder.is_none() {
            let prepared = Join::prepare(&request, &self.request.operator, self.hub, remote, self.waiter);
            unless_interrupted(interruption.clone(), prepared).await?.run(interruption.clone()).await?;
        }
        unless_interrupted(interruption, self.create(secret, takeover, remote, holder)).await
    }

    /// `holder` is who the hub is on the remote, unless that is its usual account.
    async fn create(
        self,
        secret: &ObjectKey,
        takeover: &Takeover,
        remote: ClusterHandle<'_>,
        holder: Option<Principal>,
    ) -> Result<Vec<String>, Error> {
        let Takeover { account, legacy_token, .. } = takeover;
        if let Some(scope) = &takeover.new_account {
            remote.apply_all(&scope.objects()).await?;
        }
        // Once the token is replaced, only this annotation tells a later run which legacy token to retire.
        let stored = self.read_unchanged(secret, &takeover.login).await?;
        self.record_legacy_token(secret, &stored, legacy_token.as_ref()).await?;

        let request = create::Request {
            remote: Some(takeover.cluster.clone()),
            secret: Some(secret.name.clone()),
            format: Some(Format::ArgoCD),
            remote_operator: holder,
            ..create::Request::new(takeover.rotation.clone(), account.clone(), self.request.operator.clone())
        };
        let create = Create::prepare(&request, self.session, Some(remote.cluster)).await?;
        // Check again, since `create` confirms whatever server it has found in the Secret, and asks nobody.
        self.read_unchanged(secret, &takeover.login).await?;
        create.check().await?;
        create.run(self.waiter).await?;

        let found = LegacyTokens::find(remote.cluster, [account]).await;
        let all =
            Vec::from_iter(found.of(account).unwrap_or_default().iter().map(|name| account.sibling(name)));
        let others = Vec::from_iter(all.iter().filter(|key| Some(*key) != legacy_token.as_ref()));
        Ok(Vec::from_iter((!others.is_empty()).then(|| {
            format!(
                "ServiceAccount {account} on {} has legacy tokens that Secret {secret} did not use, and that stay: {}",
                takeover.cluster,
                some_of(others)
            )
        })))
    }

    async fn read_unchanged(self, key: &ObjectKey, login: &StoredLogin) -> Result<StoredSecret, Error> {
        let stored = self.hub.read_secret(key).await?;
        stored.filter(|stored| StoredLogin::of_argocd(stored).as_ref() == Ok(login)).ok_or_else(|| {
            Error::failed("its server or its credential has changed since the plan")
                .with_hint("run this again")
        })
    }

    pub(super) async fn record_legacy_token(
        self,
        key: &ObjectKey,
        stored: &StoredSecret,
        legacy_token: Option<&ObjectKey>,
    ) -> Result<(), Error> {
        let (secret, value) = (ObjectRef::core("Secret", key), legacy_token.map(ObjectKey::to_string));
        if stored.annotation(REPLACED_LEGACY_TOKEN) == value.as_deref() {
            return Ok(());
        }
        let patch = json!({"metadata": {"resourceVersion": stored.version, "annotations": {REPLACED_LEGACY_TOKEN: value}}});
        self.hub
            .cluster
            .patch_object(&secret, &patch)
            .await
            .map_err(self.hub.cannot(format!("annotate {secret}")))
    }
}
