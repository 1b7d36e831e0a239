//! Retires the legacy tokens that Argo CD's Secrets held. It logs in with the Secrets' new tokens, which shows that
//! the new tokens work.

use std::collections::BTreeMap;

use chrono::TimeDelta;
use futures::{StreamExt, future::join_all, stream};

use super::{Context, Entry, gather::log_in, unless_interrupted};
use crate::{
    api::{
        Duration, RemoteCluster,
        names::{self, ObjectKey},
    },
    cluster::Cluster,
    delivery::{login::StoredLogin, target::Receipt},
    legacy::recent_use,
    text::some_of,
    workflows::{
        CONCURRENCY, ClusterHandle, Error,
        legacy::{
            selection::fetch_named,
            users::{Users, add_copies},
        },
        progress::Waiting,
        prover::{ProofLimits, Prover},
        remote::{CallersRemote, read_cluster},
        request::RequestState,
        retire::{Plan, SecretResult},
    },
};

/// One legacy token, which several Secrets may have held.
#[derive(Eq, Ord, PartialEq, PartialOrd)]
struct LegacyToken {
    cluster: String,
    key: ObjectKey,
}

struct Prepared {
    remote: Cluster,
    joined: RemoteCluster,
    plan: Plan,
}

impl Context<'_> {
    pub(super) async fn retire(
        self,
        entries: &mut [Entry],
        delay: Duration,
        interruption: impl Future<Output = ()>,
    ) {
        let mut holders: BTreeMap<LegacyToken, Vec<&mut Entry>> = BTreeMap::new();
        for entry in entries {
            if let Some((cluster, key)) = entry.cluster.clone().zip(entry.to_retire().cloned()) {
                holders.entry(LegacyToken { cluster, key }).or_default().push(entry);
            }
        }
        let secrets =
            holders.iter().map(|(token, entries)| (token, entries.iter().map(|it| &it.secret).collect()));
        let secrets: Vec<(_, Vec<_>)> = secrets.collect();
        let preparations = unless_interrupted(interruption, async {
            self.await_argocd(secrets.iter().flat_map(|(_, secrets)| secrets).copied(), delay).await;
            let each = stream::iter(&secrets).map(|(token, secrets)| self.prepare_retirement(token, secrets));
            let mut prepared: Vec<_> = each.buffered(CONCURRENCY).collect().await;
            self.refuse_if_copied(&mut prepared).await;
            Ok(prepared)
        });
        let prepared = match preparations.await {
            Ok(prepared) => prepared,
            Err(error) => secrets.iter().map(|_| Err(error.clone())).collect(),
        };
        // The retirements are not interrupted: once a token's Secret is deleted, only this run has the token to probe.
        let results = stream::iter(prepared).map(|prepared| self.apply(prepared)).buffered(CONCURRENCY);
        for ((token, entries), result) in holders.into_iter().zip(results.collect::<Vec<_>>().await) {
            for entry in entries {
                let result = result.clone().unwrap_or_else(|error| SecretResult {
                    secret: token.key.clone(),
                    server: entry.server.as_ref().map(ToString::to_string).unwrap_or_default(),
                    result: RequestState::Failed,
                    message: error.context("it was not retired").to_string(),
                    warnings: Vec::new(),
                    retirement: None,
                });
                if result.is_done() {
                    self.forget(&entry.secret)
                        .await
                        .unwrap_or_else(|error| entry.warnings.push(error.to_string()));
                }
                entry.retirement = Some(result);
            }
        }
    }

    /// Waits until each Secret has had its new token for `delay`. Nothing shows which token Argo CD is using, and a
    /// sync that is under way keeps the token that it began with.
    async fn await_argocd(self, secrets: impl Iterator<Item = &ObjectKey>, delay: Duration) {
        let (hub, delay) = (self.hub, TimeDelta::from(delay));
        let remaining = async |key| {
            let receipt = hub.read_secret(key).await.ok().flatten().as_ref().and_then(Receipt::of);
            receipt.map_or(delay, |receipt| {
                delay - (hub.cluster.now() - receipt.written_at).max(TimeDelta::zero())
            })
        };
        let remaining: Vec<_> = stream::iter(secrets).map(remaining).buffered(CONCURRENCY).collect().await;
        if let Some(longest) = remaining.into_iter().max().and_then(|longest| longest.to_std().ok()) {
            let what = format!("waiting {} s for Argo CD to take the new tokens", longest.as_secs());
            let _waiting = Waiting::start(hub.progress, &what);
            tokio::time::sleep(longest).await;
        }
    }

    async fn prepare_retirement(
        self,
        token: &LegacyToken,
        secrets: &[&ObjectKey],
    ) -> Result<Prepared, Error> {
        let joined = read_cluster(self.hub.cluster, &token.cluster).await?;
        let logins =
            join_all(secrets.iter().map(|secret| self.log_in_with_new_token(secret, token, &joined))).await;
        let remote = logins.into_iter().collect::<Result<Vec<_>, _>>()?.pop();
        let remote = remote.ok_or_else(|| Error::failed("no Secret held it"))?;
        let handle = ClusterHandle::remote(&remote, self.hub.progress);
        let mut chosen = fetch_named(handle, vec![token.key.clone()]).await?;
        for secret in &mut chosen.secrets {
            secret.creator.take_if(|creator| creator.is_argocd_cluster_add());
        }
        let plan = Plan::for_named(handle, chosen).await?;
        if let Some((secret, item)) = plan.chosen.secrets.first().zip(plan.items.first()) {
            // A recent use is no concern, since Argo CD and this command have only just used the token.
            let own_use = recent_use(secret, secret.last_use(plan.chosen.tracked_since), remote.now());
            if let Some(concern) = item.concerns.iter().find(|concern| Some(*concern) != own_use.as_ref()) {
                return Err(Error::failed(concern).with_hint(by_hand(&token.key)));
            }
        }
        Ok(Prepared { remote, joined, plan })
    }

    async fn log_in_with_new_token(
        self,
        secret: &ObjectKey,
        token: &LegacyToken,
        joined: &RemoteCluster,
    ) -> Result<Cluster, Error> {
        let is_a_rotations = |login: &StoredLogin| {
            let marker = login.token().and_then(|token| token.claims().kubernetes.secret.clone());
            marker.is_some_and(|marker| names::is_reserved(&marker.name))
        };
        let login =
            self.hub.read_secret(secret).await?.and_then(|stored| StoredLogin::of_argocd(&stored).ok());
        let login = login.filter(is_a_rotations).ok_or_else(|| {
            Error::failed(format!("Secret {secret} does not hold its rotation's token"))
                .with_hint("stop whatever else writes that Secret, and run this again")
        })?;
        let remote = CallersRemote::identify(log_in(&login).await?).await?;
        remote.must_be(&token.cluster, joined.recorded_id())?;
        Ok(remote.cluster)
    }

    /// Fails each retirement whose token a Secret on the hub still holds. The hub's Secrets are read once for all.
    async fn refuse_if_copied(self, prepared: &mut [Result<Prepared, Error>]) {
        let live = prepared
            .iter_mut()
            .filter_map(|it| Some((it.as_ref().ok()?.plan.chosen.secrets.first()?.clone(), it)));
        let (secrets, prepared): (Vec<_>, Vec<_>) = live.unzip();
        if secrets.is_empty() {
            return;
        }
        let mut users = Vec::from_iter(secrets.iter().map(|_| Users::default()));
        add_copies(self.hub.cluster, &secrets, &mut users, self.hub.progress).await;
        self.hub.progress.waiting(None);
        for ((secret, users), prepared) in secrets.iter().zip(users).zip(prepared) {
            if !users.copies.is_empty() {
                let cause = format!("the hub still has it in Secret {}", some_of(&users.copies));
                *prepared = Err(Error::failed(cause).with_hint("import or delete that, and run this again"));
            } else if let Some(doubt) = users.doubt() {
                *prepared = Err(Error::failed(doubt).context("on the hub").with_hint(by_hand(&secret.key)));
            }
        }
    }

    async fn apply(self, prepared: Result<Prepared, Error>) -> Result<SecretResult, Error> {
        let Prepared { remote, joined, plan } = prepared?;
        let limits = ProofLimits { cache_ttl: None, timeout: self.waiter.timeout };
        let prover = Prover::joined(&remote, [&joined], limits).await;
        plan.apply(&prover, self.hub.progress).await.pop().ok_or_else(|| Error::failed("it was not found"))
    }

    async fn forget(self, secret: &ObjectKey) -> Result<(), Error> {
        match self.hub.read_secret(secret).await? {
            Some(stored) => self.record_legacy_token(secret, &stored, None).await,
            None => Ok(()),
        }
    }
}

fn by_hand(key: &ObjectKey) -> String {
    format!("once nothing needs it, run `tokenrotor legacy retire {key}` on its cluster")
}
