//! Kills one legacy token, as lastingly as the cluster allows. Every command that retires a token comes here.
//!
//! The token is disabled first, which no quota refuses. Then its Secret is deleted, and a tombstone takes the
//! name. A step that is refused does not stop the others, and the result says what remains.

use std::{collections::BTreeSet, time::Duration};

use backon::{ConstantBuilder, Retryable};
use chrono::SubsecRound;

use super::{Switch, replace};
use crate::{
    api::names::ObjectKey,
    cluster::{Cluster, ObjectRef},
    fault::Fault,
    legacy::{
        LegacyAccount, LegacySecret, Occupant, Platform, RANCHER_USERS_NAMESPACE, Remains, Retirement,
        Tombstone, caveats,
    },
    workflows::{Error, legacy::consult_account, prover::Prover},
};

/// The token is lost after this run, so one failed call must not cost the proof.
const RETRIES: ConstantBuilder = ConstantBuilder::new().with_delay(Duration::from_secs(1)).with_max_times(5);

/// A token that should be dead, and is not yet proven to be.
pub struct Killed {
    pub key: ObjectKey,
    pub retirement: Retirement,
    pub tombstone_uid: Option<String>,
    /// What can bring the token back, and what is left to do.
    pub warnings: Vec<String>,
}

impl From<Tombstone> for Killed {
    fn from(Tombstone { key, uid, retirement }: Tombstone) -> Self {
        Self { key, retirement, tombstone_uid: Some(uid), warnings: Vec::new() }
    }
}

pub async fn kill(prover: &Prover<'_>, secret: &LegacySecret) -> Result<Killed, Error> {
    let cluster = prover.cluster;
    let (disabled, secret) =
        tokio::join!(Switch::Disable.set(cluster, secret.clone()), with_its_account(cluster, secret));
    let secret = &secret;
    let mut killed = match secret.platform {
        Some(platform) => leave_to(platform, prover, secret).await?,
        None => bury(prover, secret, disabled.is_ok()).await?,
    };
    if let Some(token) = secret.token.as_ref().filter(|_| secret.account.is_valid()) {
        let account = ObjectRef::core("ServiceAccount", &secret.account);
        let record = LegacyAccount::retirement_patch(token, killed.retirement.retired_at);
        let fault = cluster.patch_object(&account, &record).await.err().filter(|it| !it.is_not_found());
        killed.warnings.extend(fault.map(|fault| {
            format!(
                "if it comes back, `legacy list` cannot tell, since {account} could not be annotated: {fault}"
            )
        }));
    }
    Ok(killed)
}

/// Makes a tombstone under a name that has no Secret.
pub async fn take_name(prover: &Prover<'_>, key: &ObjectKey) -> Result<Killed, Error> {
    let is_its_account = |account: &LegacyAccount| account.rancher_secret.as_ref() == Some(key);
    let accounts = prover.cluster.list_legacy_accounts(Some(&key.namespace), is_its_account).await;
    let accounts = match accounts {
        Err(fault) if !fault.is_forbidden() => {
            return Err(Error::from(fault)
                .context("cannot tell whether it was Rancher's, whose user a tombstone locks out"));
        }
        accounts => accounts.unwrap_or_default(),
    };
    if key.namespace == RANCHER_USERS_NAMESPACE || !accounts.is_empty() {
        let rancher = Platform::Rancher.if_retired();
        return Err(Error::failed(format!("it is gone, so there is no token to probe. {rancher}")));
    }
    replace::with_tombstone(prover, key, None).await.map(Killed::from).map_err(|cause| {
        Error::failed(format!("it has no tombstone, so its token may work, now or again: {cause}"))
            .with_hint("mend that, and run this again with its name")
    })
}

/// Only its ServiceAccount may show that a Secret is Rancher's. If that cannot be read, the token must still die.
async fn with_its_account(cluster: &Cluster, secret: &LegacySecret) -> LegacySecret {
    let consult = || async {
        let mut consulted = secret.clone();
        consult_account(cluster, &mut consulted).await.map(|_| consulted)
    };
    consult.retry(RETRIES).when(|fault| !fault.is_refusal()).await.unwrap_or_else(|_| secret.clone())
}

async fn bury(prover: &Prover<'_>, secret: &LegacySecret, is_disabled: bool) -> Result<Killed, Error> {
    // Such a tool would make the Secret again with a working token, but leaves the label on one that stays.
    if let Some(creator) = secret.creator.as_ref().filter(|it| it.reconciles && is_disabled)
        && let Some(fault) = replace::foreseen_refusal(prover.cluster, secret).await
    {
        let cause = format!("{} would make it again, and its tombstone is refused: {fault}", creator.tool);
        return Ok(without_tombstone(
            prover,
            secret,
            Remains::DisabledSecret,
            caveats::only_disabled(&cause),
        ));
    }
    let mut killed = match replace::with_tombstone(prover, &secret.key, Some(secret)).await {
        Ok(tombstone) => tombstone.into(),
        Err(cause) => settle(prover, secret, &cause).await?,
    };
    if killed.retirement.remains == Remains::Tombstone && secret.is_in_helm_release {
        killed.warnings.push(caveats::HELM.to_owned());
    }
    Ok(killed)
}

/// Deletes what the platform made, so that it makes another token.
async fn leave_to(platform: Platform, prover: &Prover<'_>, secret: &LegacySecret) -> Result<Killed, Error> {
    let pull_secrets = match platform {
        Platform::OpenShift => delete_pull_secrets(prover, secret).await,
        Platform::Rancher => Ok(()),
    };
    let mut killed = match delete(prover, &secret.key, &secret.uid).await {
        Ok(()) => without_tombstone(prover, secret, Remains::Nothing, caveats::left_to(platform)),
        Err(fault) => settle(prover, secret, &format!("it could not be deleted: {fault}")).await?,
    };
    killed.warnings.extend(pull_secrets.err().map(|fault| {
        format!("delete its pull Secret yourself, or the account's Pods may fail to pull images: {fault}")
    }));
    Ok(killed)
}

async fn delete_pull_secrets(prover: &Prover<'_>, secret: &LegacySecret) -> Result<(), Fault> {
    let listing = prover.cluster.list_pull_secrets_in(&BTreeSet::from([&*secret.key.namespace])).await;
    for pull_secret in listing.items.iter().filter(|it| it.is_made_from(secret)) {
        delete(prover, &pull_secret.key, &pull_secret.uid).await?;
    }
    listing.unlisted.into_values().next().map_or(Ok(()), Err)
}

async fn delete(prover: &Prover<'_>, key: &ObjectKey, uid: &str) -> Result<(), Fault> {
    (|| prover.delete(key, uid)).retry(RETRIES).when(|fault| !fault.is_refusal()).await.map(drop)
}

/// After a step has failed for `cause`: looks what is under the name now, and disables a token that is there.
async fn settle(prover: &Prover<'_>, secret: &LegacySecret, cause: &str) -> Result<Killed, Error> {
    let cluster = prover.cluster;
    let may_work = |fault: Fault| {
        Error::failed(format!("its token may still work, since {cause}. Nor could it be disabled: {fault}"))
            .with_hint("mend that, and run this again with its name")
    };
    let (remains, warning) =
        match (|| cluster.read_occupant(&secret.key)).retry(RETRIES).await.map_err(may_work)? {
            Some(Occupant::Tombstone(tombstone)) => return Ok(tombstone.into()),
            Some(Occupant::Legacy(latest)) if !latest.is_deleted => {
                Switch::Disable.set(cluster, *latest).await.map_err(may_work)?;
                (Remains::DisabledSecret, caveats::only_disabled(cause))
            }
            _ => {
                let warning =
                    secret.platform.map_or_else(|| caveats::no_tombstone(secret, cause), caveats::left_to);
                (Remains::Nothing, warning)
            }
        };
    Ok(without_tombstone(prover, secret, remains, warning))
}

fn without_tombstone(
    prover: &Prover<'_>,
    secret: &LegacySecret,
    remains: Remains,
    warning: String,
) -> Killed {
    let begun = Retirement::begin(Some(secret.account.name.clone()), prover.cluster.now().trunc_subsecs(0));
    Killed {
        key: secret.key.clone(),
        retirement: Retirement { remains, ..begun },
        tombstone_uid: None,
        warnings: vec![warning],
    }
}

impl Killed {
    /// Fails if someone has undone the kill since. A token that has come back is disabled.
    pub async fn confirm(&self, cluster: &Cluster) -> Result<(), Error> {
        let occupant = (|| cluster.read_occupant(&self.key))
            .retry(RETRIES)
            .await
            .map_err(|fault| Error::failed(format!("cannot tell what is under its name now: {fault}")))?;
        let cause = match (occupant, self.tombstone_uid.as_ref()) {
            (Some(Occupant::Tombstone(latest)), Some(uid)) if latest.uid == *uid => return Ok(()),
            (Some(Occupant::Legacy(latest)), _) if !latest.is_deleted && !latest.is_disabled => {
                match Switch::Disable.set(cluster, *latest).await {
                    Ok(()) => "someone has brought its token back, which is now only disabled".to_owned(),
                    Err(fault) => format!("someone has brought its token back, and it works: {fault}"),
                }
            }
            (_, Some(_)) => "someone has removed its tombstone, so the token may work again".to_owned(),
            (_, None) => return Ok(()),
        };
        Err(Error::failed(cause)
            .with_hint("stop whatever makes this Secret, and run this again with its name"))
    }
}
