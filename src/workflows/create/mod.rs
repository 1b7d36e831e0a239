//! Makes a rotation, with the consent and the grants that it needs. The ServiceAccount itself is granted nothing.
//!
//! [`Create::prepare`] changes nothing, and every step of [`Create::run`] can be repeated.

mod argocd;
mod grant;
mod plan;
mod pod_grants;
mod request;
mod target;

use std::collections::BTreeMap;

use serde::de::IgnoredAny;
use serde_json::{Value, json};

pub use self::{
    argocd::cluster_secret_selector,
    request::{Grant, Request},
    target::legacy_secret_of,
};
use self::{
    plan::{ClusterFacts, Existing, Facts, Issuer, Plan},
    pod_grants::PodGrants,
    target::{Candidates, Choice, Takeover},
};
use super::{
    ClusterHandle, Error, clusters,
    neighbours::Neighbours,
    new_rotation::{Manifests, rotation_ref},
    session::Session,
    wait::{Readiness, Waiter},
    workloads,
};
use crate::{
    api::{
        Condition, Format, RemoteCluster, annotation,
        names::{self, ObjectKey},
    },
    cluster::{Cluster, ObjectRef, PublicEndpoint},
    consent,
    delivery::formats,
    hub,
    rotation::{Rotation, spec::remote::endpoints_of, state::refusals},
};

/// A plan, and the clusters to which it applies.
pub struct Create<'a> {
    pub home: ClusterHandle<'a>,
    /// The cluster that has the ServiceAccount, if the caller has access to it.
    issuer: Option<ClusterHandle<'a>>,
    session: &'a Session,
    request: &'a Request,
    plan: Plan,
    grant_at_home: Vec<Value>,
    pod_grants: PodGrants,
}

/// A rotation that is ready.
pub struct Created {
    pub rotation: Rotation,
    /// The cluster that has the rotation, as in `the hub https://k8s.example.com`.
    pub home: String,
    /// The Secret of the legacy token that the target held.
    pub replaced_legacy_token: Option<ObjectKey>,
    /// The Secrets of the legacy tokens that the target still holds, under other keys.
    pub legacy_tokens_in_use: Vec<ObjectKey>,
}

impl<'a> Create<'a> {
    pub async fn prepare(
        request: &'a Request,
        session: &'a Session,
        remote: Option<&'a Cluster>,
    ) -> Result<Self, Error> {
        let progress = &*session.progress;
        let (home, issuer, cluster) = match &request.remote {
            Some(name) => {
                let hub = ClusterHandle::hub(&session.cluster, progress);
                let remote = remote.map(|remote| ClusterHandle::remote(remote, progress));
                let facts = read_cluster(hub, remote, name, &request.key.namespace).await?;
                (hub, remote, Some(plan::usable_cluster(request, name, facts)?))
            }
            None => {
                plan::check_local(request, remote.is_some())?;
                (session.handle(), Some(session.handle()), None)
            }
        };
        let account = ObjectRef::core("ServiceAccount", &request.account);
        let facts = Facts {
            home: home.to_string(),
            issuer: match issuer {
                Some(issuer) => {
                    Some(Issuer { account: issuer.read(&account).await?, label: issuer.to_string() })
                }
                None => None,
            },
            existing: match session.read(&request.key).await? {
                Some(stored) => Existing::Rotation(Box::new(stored)),
                None => Existing::Secrets(Box::new(read_candidates(home, request, cluster.as_ref()).await?)),
            },
            cluster,
            now: home.cluster.now(),
        };
        let plan = plan::plan(request, facts)?;
        // If another rotation has the same name on the remote, the new grant there would replace that rotation's.
        if plan.target.is_some() {
            let new: Rotation =
                serde::Deserialize::deserialize(&plan.rotation.object).map_err(Error::failed)?;
            if let Some(cause) = Neighbours::default().why_without_slots(home.cluster, &new).await {
                return Err(Error::failed(cause));
            }
        }
        if let Some(target) = plan.target.as_ref().filter(|target| target.is_argocds) {
            progress
                .note(&format!("Argo CD has Secret {} for this server, so that is the target.", target.key));
        }
        let grant_at_home = plan.rotation.grant_at_home(home, &request.operator).await?;
        let pod_grants = PodGrants::lacking(home, &plan.rotation.manifest, &request.operator).await?;
        Ok(Self { home, issuer, session, request, plan, grant_at_home, pod_grants })
    }

    /// What a run applies. The consents that no manifest can give are reported as notes.
    pub fn export(&self) -> Manifests {
        let (Request { key, account, .. }, progress) = (self.request, self.home.progress);
        if self.issuer.is_none() {
            let (entry, list) = (&self.plan.consent_entry, annotation::ROTATIONS);
            progress.note(&format!("On the remote, add {entry} to {list} of ServiceAccount {account}."));
        }
        // As a manifest, this part of the Secret would make `kubectl apply` remove the rest.
        if let Some(Takeover { secret, needs_consent, server, .. }) = self.takeover()
            && (*needs_consent || server.is_some())
        {
            let command = refusals::consent_command(secret, needs_consent.then_some(key), server.as_ref());
            let check = server
                .as_ref()
                .map(|server| format!(", and confirm that {server} leads to the token's cluster"));
            progress.note(&format!(
                "Secret {secret} exists and must consent{}: {command}",
                check.unwrap_or_default()
            ));
        }
        self.warn();
        let consent =
            Vec::from_iter(self.plan.new_consent.clone().map(|list| json!(consent::account(account, list))));
        let at_home = [self.grant_at_home.clone(), self.pod_grants.objects(), vec![self.signed()]].concat();
        match self.request.remote {
            Some(_) => {
                Manifests { on_remote: [consent, self.plan.grant_on_remote.clone()].concat(), at_home }
            }
            None => Manifests { on_remote: Vec::new(), at_home: [consent, at_home].concat() },
        }
    }

    /// What the caller has to agree to before [`Self::run`], if anything. It completes "this would".
    pub fn question(&self) -> Option<String> {
        Some(self.takeover()?.action(self.request, &self.home.to_string()))
    }

    fn takeover(&self) -> Option<&Takeover> {
        self.plan.target.as_ref()?.takeover.as_ref()
    }

    /// Fails if admission would refuse the rotation, and warns of what taking its Secret over changes.
    pub async fn check(&self) -> Result<(), Error> {
        if self.plan.target.is_some() {
            let tried = self.home.cluster.try_object(&self.held_back()).await;
            tried.map_err(|fault| self.explain_refusal(fault))?;
        }
        self.warn();
        Ok(())
    }

    fn warn(&self) {
        for warning in self.plan.target.iter().flat_map(|target| target.warnings(&self.request.account)) {
            self.home.progress.warn(&warning);
        }
    }

    /// Call [`Self::check`] first. Returns once the rotation is ready.
    pub async fn run(&self, waiter: Waiter<'_>) -> Result<Created, Error> {
        let (home, plan) = (self.home, &self.plan);
        if let Some(issuer) = self.issuer {
            issuer
                .edit_consent(&self.request.account, |list| consent::with(list, &plan.consent_entry))
                .await?;
            issuer.apply_all(&plan.grant_on_remote).await?;
        }
        home.apply_all(&self.grant_at_home).await?;
        self.pod_grants.apply(home, &self.request.key).await;
        if plan.target.is_some() {
            self.annotate_target().await?;
            home.apply(&self.held_back()).await?;
        }
        self.grant(waiter).await?;
        let rotation = self.await_ready(waiter).await?;
        if let Some(warning) = rotation.status.condition(Condition::WARNING) {
            home.progress.warn(&warning.message);
        }
        self.advise_the_holder(&rotation);
        for warning in workloads::warnings(home.cluster, [&rotation]).await {
            home.progress.warn(&warning.to_string());
        }
        let replaced_legacy_token = plan.target.as_ref().and_then(Choice::legacy_secret);
        let legacy_tokens_in_use = plan.target.iter().flat_map(Choice::legacy_secrets_in_use).collect();
        Ok(Created { rotation, home: home.to_string(), replaced_legacy_token, legacy_tokens_in_use })
    }

    /// Fails if the Secret has changed since it was checked.
    async fn annotate_target(&self) -> Result<(), Error> {
        let Some(Takeover { secret, version, server, .. }) = self.takeover() else { return Ok(()) };
        let (home, rotation, secret) = (self.home, &self.request.key, ObjectRef::core("Secret", secret));
        let mut annotations = BTreeMap::from([(annotation::ACCEPT_FROM, rotation.to_string())]);
        annotations.extend(server.as_ref().map(|server| (annotation::ACCEPT_SERVER, server.to_string())));
        let patch = json!({"metadata": {"resourceVersion": version, "annotations": annotations}});
        home.cluster
            .patch_object(&secret, &patch)
            .await
            .map_err(home.cannot(format!("annotate {secret}")))?;
        let there = server.as_ref().map(|server| format!(", for the server {server}")).unwrap_or_default();
        home.did(format!("{secret} now accepts the rotation {rotation}{there}"));
        Ok(())
    }

    async fn await_ready(&self, waiter: Waiter<'_>) -> Result<Rotation, Error> {
        let name = &self.request.key.to_string();
        // An existing rotation may be stalled from before, and is then reconciled only once a minute. So only a new
        // rotation's Stalled ends the wait.
        let is_new = self.plan.target.is_some();
        let readiness = move || async move {
            let rotation = self.session.get(name).await?.rotation;
            let is_stalled = rotation.status.condition(Condition::STALLED).is_some();
            Ok(Readiness::of_rotation(&rotation).stuck_if((is_new && is_stalled) || rotation.is_over()))
        };
        let waited = waiter.until(readiness).await;
        waited.map_err(|error| error.add_hint("the rotation stays, and goes on once that is mended"))?;
        Ok(self.session.get(name).await?.rotation)
    }
}

async fn read_cluster(
    hub: ClusterHandle<'_>,
    remote: Option<ClusterHandle<'_>>,
    name: &str,
    namespace: &str,
) -> Result<ClusterFacts, Error> {
    let stored = clusters::find(hub, name).await?;
    let needs_entry = |cluster: &RemoteCluster| !hub::may_use(&cluster.spec.namespaces, None, namespace);
    let credential_rotation = rotation_ref(&names::credential_rotation(namespace, name));
    Ok(ClusterFacts {
        hub: hub.to_string(),
        is_credential_namespace: stored.as_ref().is_some_and(needs_entry)
            && hub.read::<IgnoredAny>(&credential_rotation).await?.is_some(),
        // The caller may lack the right to read the ID, which is of use only if one is recorded.
        remote: match remote.filter(|_| stored.as_ref().and_then(RemoteCluster::recorded_id).is_some()) {
            Some(remote) => Some(clusters::identify_for_setup(remote, stored.as_slice()).await?),
            None => None,
        },
        stored,
    })
}

async fn read_candidates(
    home: ClusterHandle<'_>,
    request: &Request,
    cluster: Option<&RemoteCluster>,
) -> Result<Candidates, Error> {
    let named = home.read_secret(&target::named(request)).await?;
    let endpoints = cluster.map(|cluster| endpoints_of(&cluster.spec)).unwrap_or_default();
    let mut candidates = Candidates { named, endpoints, ..Candidates::default() };
    if candidates.named.is_some() && request.format.is_some_and(formats::has_address) {
        // This list only guards against a slip, so a caller who may not read it goes on without.
        candidates.other_clusters = clusters::list(home).await.unwrap_or_default();
        if cluster.is_none() {
            let resolved = PublicEndpoint::default().resolve(home.cluster).await;
            candidates.endpoints = resolved.map_err(home.cannot("find the cluster's address"))?;
        }
    } else if candidates.named.is_none() && request.format == Some(Format::ArgoCD) && cluster.is_some() {
        let selector = cluster_secret_selector();
        let listed = home.cluster.list_secrets(Some(&request.key.namespace), Some(&selector), |_| true).await;
        candidates.of_argocd = listed.map_err(home.cannot("list Argo CD's cluster Secrets"))?;
    }
    Ok(candidates)
}
