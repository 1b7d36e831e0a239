//! Which tokens a retirement ends, and what speaks against each.

use futures::{StreamExt, stream};

use super::replace::foreseen_refusal;
use crate::{
    api::names::ObjectKey,
    cluster::{Cluster, Subject},
    leak::RetireCheck,
    legacy::{Creator, LegacySecret, caveats},
    rbac::rights::Right,
    workflows::{
        CONCURRENCY, ClusterHandle, Error,
        legacy::{
            concerns::{self, Item},
            selection::Chosen,
        },
    },
};

/// How many accounts are tried in search of a control.
pub const CONTROL_TRIES: usize = 3;

pub struct Plan {
    pub chosen: Chosen,
    /// One for each token, and for each name that only gets a tombstone.
    pub items: Vec<Item>,
}

impl Plan {
    /// For tokens that were asked for by name. It fails if one of them must be left alone.
    pub async fn for_named(handle: ClusterHandle<'_>, mut chosen: Chosen) -> Result<Self, Error> {
        concerns::spare(handle, true, &mut chosen.secrets).await?;
        Ok(Self { items: items(handle, &chosen).await, chosen })
    }

    /// For tokens that were selected in a namespace, or in all. It skips those that must be left alone.
    pub async fn for_selected(
        handle: ClusterHandle<'_>,
        mut chosen: Chosen,
        namespace: Option<&str>,
    ) -> Result<Self, Error> {
        concerns::spare(handle, false, &mut chosen.secrets).await?;
        // A selector no longer matches what an interrupted run has replaced.
        chosen.tombstones =
            handle.cluster.list_tombstones(namespace).await.map_err(handle.cannot("list Secrets"))?;
        chosen.tombstones.retain(|tombstone| tombstone.retirement.is_unfinished());
        Ok(Self { items: items(handle, &chosen).await, chosen })
    }

    pub fn has_concerns(&self) -> bool {
        self.items.iter().any(|item| item.warnings().next().is_some())
    }
}

pub async fn check_one(handle: ClusterHandle<'_>, secret: &LegacySecret) -> RetireCheck {
    let tracked_since = handle.cluster.read_tracking_start().await.ok().flatten();
    let chosen = Chosen { secrets: vec![secret.clone()], tracked_since, ..Chosen::default() };
    let plan = Plan::for_named(handle, chosen).await.map_err(|error| error.to_string())?;
    Ok(plan.items.iter().flat_map(Item::warnings).cloned().collect())
}

pub async fn may_review(cluster: &Cluster) -> bool {
    may_create(cluster, "authentication.k8s.io", "tokenreviews", None).await
}

async fn items(handle: ClusterHandle<'_>, chosen: &Chosen) -> Vec<Item> {
    let (cluster, mut items) = (handle.cluster, concerns::items(handle, chosen).await);
    let mut can_be_proven = may_review(cluster).await;
    for secret in chosen.secrets.iter().take(CONTROL_TRIES) {
        can_be_proven =
            can_be_proven || may_create(cluster, "", "serviceaccounts/token", Some(&secret.account)).await;
    }
    let limits = stream::iter(&chosen.secrets).map(|secret| limit(cluster, secret)).buffered(CONCURRENCY);
    let limits: Vec<_> = limits.collect().await;
    for ((item, secret), limit) in items.iter_mut().zip(&chosen.secrets).zip(limits) {
        item.limit = limit;
        let concerns = &mut item.concerns;
        concerns.extend(secret.creator.as_ref().map(|Creator { tool, sign, .. }| match secret.platform {
            Some(platform) => format!("{tool} made it, going by {sign}. {}", platform.if_retired()),
            None => format!(
                "{tool} made it, going by {sign}. Remove it there first, without letting it be pruned: \
                 {tool} will fail to make it again, or if it replaces Secrets by force, bring the token back"
            ),
        }));
        if !can_be_proven {
            concerns.push(
                "there will be no proof, since you may create neither TokenReviews nor tokens".to_owned(),
            );
        }
    }
    let advice = "if it was a legacy token's, a tombstone keeps that from coming back; else check the name";
    items.extend(chosen.absent.iter().map(|key| Item {
        key: key.clone(),
        state: "there is none".to_owned(),
        concerns: vec![advice.to_owned()],
        limit: None,
    }));
    items
}

/// Why the token may not stay dead.
async fn limit(cluster: &Cluster, secret: &LegacySecret) -> Option<String> {
    if secret.platform.is_some() {
        return None;
    }
    match foreseen_refusal(cluster, secret).await {
        Some(fault) => {
            Some(format!("it can be killed, but may come back, since its tombstone is refused: {fault}"))
        }
        None => secret.is_in_helm_release.then(|| caveats::HELM.to_owned()),
    }
}

async fn may_create(
    cluster: &Cluster,
    group: &'static str,
    resource: &'static str,
    key: Option<&ObjectKey>,
) -> bool {
    let (namespace, name) = key.map(|key| (key.namespace.clone(), key.name.clone())).unzip();
    let right = Right { namespace, group, resource, name, verb: "create" };
    cluster.may(&Subject::Caller, &right).await == Ok(Some(true))
}
