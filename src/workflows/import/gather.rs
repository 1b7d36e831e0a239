//! Reads Argo CD's cluster Secrets, and looks at each cluster with the login that its Secret holds.

use futures::{StreamExt, stream};
use k8s_openapi::api::core::v1::ServiceAccount;

use super::{
    Context,
    account::{self, Scope},
    plan::{Facts, ForeignManager, Reached, login_to_try},
};
use crate::{
    cluster::{Cluster, ObjectRef, Subject},
    delivery::{StoredSecret, login::StoredLogin},
    workflows::{
        CONCURRENCY, ClusterHandle, Error, clusters, create, progress::Waiting, session::wrong_selector,
    },
};

impl Context<'_> {
    pub(super) async fn gather(self) -> Result<Facts, Error> {
        let (hub, namespace, selector) =
            (self.hub, &*self.session.namespace, self.request.selector.as_deref());
        let listed = self.session.list(Some(namespace), None).await?;
        let rotations = Vec::from_iter(listed.into_iter().map(|listed| listed.rotation));
        let clusters = clusters::list(hub).await?;

        let selector = selector.map(str::trim).filter(|selector| !selector.is_empty());
        let label = create::cluster_secret_selector();
        let labels = Vec::from_iter([label.as_str()].into_iter().chain(selector)).join(",");
        let secrets = hub.cluster.list_secrets(Some(namespace), Some(&labels), |_| true).await;
        let secrets = secrets.map_err(|fault| match fault.status {
            Some(400) => wrong_selector(&fault),
            _ => hub.cannot("list Argo CD's cluster Secrets")(fault),
        })?;
        if secrets.is_empty() {
            let cause = format!("no Secret in the namespace {namespace} on {hub} matches {labels}");
            let hint =
                if selector.is_some() { "check -n and -l" } else { "name Argo CD's namespace with -n" };
            return Err(Error::failed(cause).with_hint(hint));
        }

        let _waiting = Waiting::start(hub.progress, "looking at each cluster");
        let logins =
            secrets.iter().filter_map(|(key, it)| Some((key, it, login_to_try(key, it, &rotations)?)));
        let looks = stream::iter(logins)
            .map(async |(key, secret, login)| (key.clone(), self.reach(secret, &login).await));
        let reached = looks.buffer_unordered(CONCURRENCY).collect().await;
        Ok(Facts { secrets, rotations, clusters, reached })
    }

    async fn reach(self, secret: &StoredSecret, login: &StoredLogin) -> Result<Reached, Error> {
        let cluster = log_in(login).await?;
        let remote = ClusterHandle::remote(&cluster, self.hub.progress);
        if !has_rights(remote, &Subject::Caller, &Scope::Cluster).await? {
            return Ok(Reached::AsTenant);
        }
        let mut foreign_manager = None;
        if let Some(scope) = Scope::of(secret).filter(|_| login.token().is_none()) {
            let manager = account::manager();
            let stored: Option<ServiceAccount> =
                remote.read(&ObjectRef::core("ServiceAccount", &manager)).await?;
            if stored.is_some_and(|stored| !account::is_imported(&stored)) {
                let has_rights = has_rights(remote, &Subject::service_account(&manager), &scope).await?;
                foreign_manager = Some(ForeignManager { has_rights });
            }
        }
        Ok(Reached::AsAdmin { remote: clusters::identify(remote).await?, foreign_manager })
    }
}

pub(super) async fn log_in(login: &StoredLogin) -> Result<Cluster, Error> {
    Cluster::logged_in(login).await.map_err(|cause| Error::failed(cause).context("its login cannot be used"))
}

async fn has_rights(remote: ClusterHandle<'_>, subject: &Subject, scope: &Scope) -> Result<bool, Error> {
    for right in scope.rights() {
        let answer = remote.cluster.may(subject, &right).await.map_err(|fault| match fault.status {
            Some(401) => Error::failed(format!("{remote} does not accept its credential (HTTP 401)"))
                .with_hint("register the cluster again with `argocd cluster add --upsert`"),
            _ => Error::from(fault),
        })?;
        if answer != Some(true) {
            return Ok(false);
        }
    }
    Ok(true)
}
