//! Disables and enables legacy tokens: a way to find a token's last users that can be taken back.

use futures::{StreamExt, stream};

use super::result::SecretResult;
use crate::{
    cluster::{Cluster, ObjectRef},
    fault::Fault,
    legacy::{LegacySecret, Occupant, caveats},
    text::some_of,
    time::stamp,
    workflows::{
        CONCURRENCY, ClusterHandle, Error,
        legacy::{
            concerns::{self, Item},
            consult_account,
            selection::Chosen,
        },
    },
};

/// How often a change is tried while others, such as the API server noting a use, change the same Secret.
const ATTEMPTS: usize = 8;

#[derive(Clone, Copy, Eq, PartialEq)]
pub enum Switch {
    Disable,
    Enable,
}

pub struct SwitchPlan {
    switch: Switch,
    secrets: Vec<LegacySecret>,
    /// One for each token that changes.
    pub items: Vec<Item>,
    /// One of the tokens is a platform's or was retired, so naming it is not consent enough.
    pub is_risky: bool,
    /// For the named tokens that are as they should be.
    pub unchanged: Vec<SecretResult>,
}

impl SwitchPlan {
    pub async fn apply(&self, cluster: &Cluster) -> Vec<SecretResult> {
        let verb = self.switch.verb();
        let changes = stream::iter(&self.secrets).map(async |secret @ LegacySecret { key, .. }| {
            let outcome = match self.switch.set(cluster, secret.clone()).await {
                Ok(()) => Ok(format!("{verb}d the token of Secret {key}")),
                Err(fault) => Err(Error::from(fault).context(format!("cannot {verb} Secret {key}"))),
            };
            let is_due =
                self.switch == Switch::Enable && outcome.is_ok() && secret.is_due_for_cleaning(cluster.now());
            let warnings = Vec::from_iter(is_due.then(|| caveats::CLEANER.to_owned()));
            SecretResult { warnings, ..SecretResult::new(cluster, key, outcome) }
        });
        changes.buffered(CONCURRENCY).collect().await
    }
}

impl Switch {
    pub fn verb(self) -> &'static str {
        if self == Self::Disable { "disable" } else { "enable" }
    }

    pub async fn plan(
        self,
        handle: ClusterHandle<'_>,
        mut chosen: Chosen,
        are_named: bool,
    ) -> Result<SwitchPlan, Error> {
        chosen.must_exist(handle)?;
        let already = |LegacySecret { key, .. }| {
            SecretResult::new(
                handle.cluster,
                &key,
                Ok(format!("the token of Secret {key} is already {}d", self.verb())),
            )
        };
        let unchanged = chosen.secrets.extract_if(.., |secret| self.holds_for(secret));
        let unchanged = unchanged.filter(|_| are_named).map(already).collect();
        let mut items = if self == Self::Disable {
            concerns::spare(handle, are_named, &mut chosen.secrets).await?;
            concerns::items(handle, &chosen).await
        } else {
            items_to_enable(handle, are_named, &mut chosen.secrets).await
        };
        let risks = Vec::from_iter(chosen.secrets.iter().map(|secret| self.risk(secret)));
        let is_risky = risks.iter().any(Option::is_some);
        for (item, risk) in items.iter_mut().zip(risks) {
            item.concerns.extend(risk);
        }
        Ok(SwitchPlan { switch: self, secrets: chosen.secrets, items, is_risky, unchanged })
    }

    fn risk(self, secret: &LegacySecret) -> Option<String> {
        match self {
            Self::Disable => {
                secret.platform.map(|it| format!("{}. `legacy retire` has it replaced", it.if_disabled()))
            }
            Self::Enable => secret
                .retired_at()
                .map(|time| format!("it was retired at {}, perhaps for a leak", stamp(time))),
        }
    }

    fn holds_for(self, secret: &LegacySecret) -> bool {
        secret.is_disabled == (self == Self::Disable)
    }

    pub(super) async fn set(self, cluster: &Cluster, mut secret: LegacySecret) -> Result<(), Fault> {
        let (object, mut attempts) = (ObjectRef::core("Secret", &secret.key), 1..ATTEMPTS);
        while !self.holds_for(&secret) {
            let patch = match self {
                Self::Disable => secret.disabling_patch(cluster.now().date_naive()),
                Self::Enable => secret.enabling_patch(),
            };
            let conflict = match cluster.patch_object(&object, &patch).await {
                Err(fault) if fault.is_conflict() && attempts.next().is_some() => fault,
                result => return result,
            };
            match cluster.read_occupant(&secret.key).await? {
                Some(Occupant::Legacy(latest)) if latest.uid == secret.uid => secret = *latest,
                _ => return Err(conflict),
            }
        }
        Ok(())
    }
}

/// Takes out the tokens that a retirement has left disabled, unless they were asked for by name.
async fn items_to_enable(
    handle: ClusterHandle<'_>,
    are_named: bool,
    secrets: &mut Vec<LegacySecret>,
) -> Vec<Item> {
    let reads = stream::iter(secrets.iter_mut()).map(|secret| consult_account(handle.cluster, secret));
    reads.buffer_unordered(CONCURRENCY).count().await;
    let unknown = some_of(secrets.iter().filter(|it| it.is_revived().is_none()).map(|it| &it.key));
    if !unknown.is_empty() {
        handle.progress.warn(&format!(
            "a token may have been retired, perhaps for a leak: its ServiceAccount could not be read for {unknown}"
        ));
    }
    for LegacySecret { key, .. } in secrets.extract_if(.., |it| !are_named && it.retired_at().is_some()) {
        handle.progress.warn(&format!("skipped Secret {key}, whose token was retired: name it to enable it"));
    }
    let item = |LegacySecret { key, account, .. }: &LegacySecret| Item {
        key: key.clone(),
        state: format!("the token of {}", account.name),
        concerns: Vec::new(),
        limit: None,
    };
    secrets.iter().map(item).collect()
}
