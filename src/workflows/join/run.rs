//! Applies the plan.

use std::pin::pin;

use serde::Serialize;
use serde_json::json;

use super::{adoption::Strays, prepare::Join};
use crate::{
    api::names::ObjectKey,
    cluster::ObjectRef,
    hub::join::Mode,
    text::some_of,
    workflows::{
        Error,
        hubs::{markers, policy},
        progress::Waiting,
        prover::{Loss, ProofLimits, Prover},
    },
};

/// A cluster that the operator reaches with a credential of its own.
#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Joined {
    pub cluster: String,
    pub outcome: JoinOutcome,
    pub server: String,
    pub namespaces: Vec<String>,
    pub hub_account: ObjectKey,
    pub credential_rotation: ObjectKey,
    /// The rotations that have a marker which their ledger did not make. An adoption has taken those in.
    pub rotations_with_unknown_markers: Vec<ObjectKey>,
    /// No operator will ever delete these.
    pub markers_without_rotation: Vec<ObjectKey>,
}

#[derive(Clone, Copy, Debug, Eq, PartialEq, Serialize)]
pub enum JoinOutcome {
    Added,
    Adopted,
    /// The earlier credential and its tokens are revoked.
    Replaced,
    /// The name now stands for another cluster. The tokens of the earlier cluster are not revoked.
    ClusterChanged,
}

impl Join<'_> {
    /// `interruption` is first polled when a first token may come to exist. If it completes, the run revokes
    /// that token and fails. Dropping the run instead leaves the token alive for up to an hour.
    pub async fn run(&self, interruption: impl Future<Output = ()>) -> Result<Joined, Error> {
        let (plan, mut interruption) = (&self.plan, pin!(interruption));
        let admitted = self.hub.cluster.try_object(&json!(plan.cluster)).await;
        admitted.map_err(self.hub.cannot(format!("apply RemoteCluster {}", plan.name)))?;

        let (outcome, strays) = match plan.mode {
            Mode::Add => {
                self.set_up(interruption).await?;
                (JoinOutcome::Added, self.strays_of_an_earlier_join().await)
            }
            Mode::Adopt => {
                // The marks come first, since the credential rotation may have no free slot without them.
                let strays = self.find_strays().await?;
                strays.mark_adopted(self.remote).await?;
                self.set_up(interruption).await?;
                strays.await_adoption(self.hub, self.waiter).await?;
                (JoinOutcome::Adopted, strays)
            }
            Mode::Replace => {
                let limits =
                    ProofLimits { cache_ttl: plan.cluster.spec.auth_cache_ttl, timeout: self.waiter.timeout };
                let prover = Prover::joined(self.remote.cluster, Some(&plan.cluster), limits).await;
                let loss = self.revoke_all(&prover).await?;
                if !plan.has_changed {
                    self.request_new_tokens().await;
                }
                self.set_up(interruption.as_mut()).await?;
                tokio::select! {
                    () = self.outwait(&prover, loss, "the revoked tokens") => {}
                    () = interruption => return Err(Error::failed(
                        "interrupted: the hub has joined, but the revoked tokens may still be cached",
                    )),
                }
                let outcome =
                    if plan.has_changed { JoinOutcome::ClusterChanged } else { JoinOutcome::Replaced };
                (outcome, Strays::default())
            }
        };
        Ok(Joined {
            cluster: plan.name.clone(),
            outcome,
            server: plan.cluster.spec.server.clone(),
            namespaces: plan.cluster.spec.namespaces.clone(),
            hub_account: plan.account.key.clone(),
            credential_rotation: plan.credential_rotation.clone(),
            rotations_with_unknown_markers: strays.rotations(),
            markers_without_rotation: strays.without_rotation(),
        })
    }

    /// RBAC binds by name and a stolen token is cached, so the thief can mint until the cache has dropped it.
    /// Only then is the list of markers final, and only after that may the name be used again.
    async fn revoke_all(&self, prover: &Prover<'_>) -> Result<Loss, Error> {
        let (remote, account) = (self.remote, &self.plan.account);
        let lost_now = |has_leeway| Loss { at: Some(prover.now()), has_leeway, ..Loss::default() };
        // Try the list first. If it failed only once the account is gone, the hub would be shut out and the thief's
        // tokens would stay alive.
        markers::list(remote, account).await?;
        remote.delete(&account.object_ref()).await?;
        let is_held = account.read(remote).await?.is_some();
        self.outwait(prover, lost_now(is_held), "the old credential").await;
        let is_any_marker_held = markers::delete_all(remote, account).await?.is_any_held;
        if let Some(held) = account.read(remote).await? {
            let finalizers = some_of(held.metadata.finalizers.unwrap_or_default());
            let cause =
                format!("{} on {remote} is still there, held by [{finalizers}]", account.object_ref());
            return Err(Error::failed(cause).with_hint("remove its finalizers, and run this again"));
        }
        Ok(lost_now(is_any_marker_held))
    }

    async fn outwait(&self, prover: &Prover<'_>, loss: Loss, tokens: &str) {
        let seconds = prover.time_to_outwait(loss.clone()).num_seconds();
        let what = format!("waiting {seconds} s for the remote's API servers to forget {tokens}");
        let _waiting = Waiting::start(self.remote.progress, &what);
        prover.outwait(loss).await;
    }

    async fn set_up(&self, interruption: impl Future<Output = ()>) -> Result<(), Error> {
        let (hub, remote) = (self.hub, self.remote);
        remote.apply_all(&self.identity()).await?;
        policy::install(remote, self.waiter).await?;
        remote.apply_all(&self.grants_on_remote()).await?;
        hub.apply_all(&self.grant_on_hub).await?;

        let joined = tokio::select! {
            joined = self.connect() => joined,
            () = interruption => Err(Error::failed("interrupted")),
        };
        let deleted = remote.delete(&ObjectRef::core("Secret", &self.plan.account.first_marker())).await;
        if let (Err(_), Err(error)) = (&joined, &deleted) {
            remote.progress.warn(&error.to_string());
        }
        let advise = |error: Error| match error.hint {
            Some(_) => error,
            None => error.with_hint("it is safe to run this again"),
        };
        joined.map_err(advise).and(deleted)
    }
}
