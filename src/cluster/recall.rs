//! What the last pass over a rotation read and wrote, so that the next need not read it again.
//!
//! It is one snapshot, kept or forgotten as a whole. To act on an old snapshot is what a paused
//! operator does, and the same fences make it safe. The controller drops it whenever a watch reports
//! a change by someone else, or is not running.

use crate::{
    api::names::{ObjectKey, ROLE_LABEL},
    delivery::StoredSecret,
    rotation::{Found, preflight::Account},
};

#[derive(Debug, Default)]
pub struct Recall {
    /// A list, since a rotation has few Secrets and there are many rotations.
    secrets: Vec<(ObjectKey, Option<StoredSecret>)>,
    /// The ledger's version in this snapshot, which stays when its content is let go.
    pub(super) ledger_version: Option<String>,
    pub(super) account: Option<Account>,
}

impl Recall {
    /// Takes these Secrets to be absent. If one is not, its create-only write says so.
    pub fn of_absent(keys: impl IntoIterator<Item = ObjectKey>) -> Self {
        Self { secrets: keys.into_iter().map(|key| (key, None)).collect(), ..Self::default() }
    }

    pub(super) fn secret(&self, key: &ObjectKey) -> Option<Option<StoredSecret>> {
        self.secrets.iter().find(|(known, _)| known == key).map(|(_, secret)| secret.clone())
    }

    /// Keeps only what the watch would report a change of, which takes its label.
    pub(super) fn keep(&mut self, key: &ObjectKey, found: &Found) {
        self.forget(key);
        if let Ok(secret) = found
            && secret.as_ref().is_none_or(|secret| secret.labels.contains_key(ROLE_LABEL))
        {
            self.secrets.reserve_exact(1);
            self.secrets.push((key.clone(), secret.clone()));
        }
    }

    pub fn has_account(&self) -> bool {
        self.account.is_some()
    }

    pub fn forget_account(&mut self) {
        self.account = None;
    }

    pub fn forget(&mut self, key: &ObjectKey) {
        self.secrets.retain(|(known, _)| known != key);
    }

    pub fn retain(&mut self, is_kept: impl Fn(&ObjectKey, Option<&StoredSecret>) -> bool) {
        self.secrets.retain(|(key, secret)| is_kept(key, secret.as_ref()));
    }
}
