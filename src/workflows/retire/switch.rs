//! Disables and enables legacy tokens: a way to find a token's last users that can be taken back.

use futures::{StreamExt, stream};

use super::result::SecretResult;
use crate::{
    cluster::{Cluster, ObjectRef},
    fault::Fault,
    legacy::{LegacySecret, Occupant},
    workflows::{
        CONCURRENCY, ClusterHandle, Error,
        legacy::{
            concerns::{self, Item},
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
            SecretResult::new(cluster, key, outcome)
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
        let items = if self == Self::Disable {
            concerns::spare(handle, are_named, &mut chosen.secrets).await?;
            concerns::items(handle, &chosen).await
        } else {
            let item = |LegacySecret { key, account, .. }: &LegacySecret| Item {
                key: key.clone(),
                state: format!("the token of {}", account.name),
                concerns: Vec::new(),
            };
            chosen.secrets.iter().map(item).collect()
        };
        Ok(SwitchPlan { switch: self, secrets: chosen.secrets, items, unchanged })
    }

    fn holds_for(self, secret: &LegacySecret) -> bool {
        secret.is_disabled == (self == Self::Disable)
    }

    async fn set(self, cluster: &Cluster, mut secret: LegacySecret) -> Result<(), Fault> {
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
