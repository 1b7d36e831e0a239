//! What the last pass over a rotation read and wrote, so that the next need not read it again.
//!
//! It is one snapshot, kept or forgotten as a whole. To act on an old snapshot is what a paused
//! operator does, and the same fences make it safe. The controller drops it whenever a watch reports
//! a change by someone else, or is not running.

use std::mem::take;

use crate::{
    api::names::{ObjectKey, ROLE_LABEL},
    delivery::{Hidden, StoredSecret},
    rotation::{Found, preflight::Account},
};

#[derive(Debug, Default)]
pub struct Recall {
    /// A list, since a rotation has few Secrets and there are many rotations.
    secrets: Vec<(ObjectKey, Option<Box<Packed>>)>,
    /// The ledger's version in this snapshot, which stays when its content is let go.
    pub(super) ledger_version: Option<String>,
    pub(super) account: Option<Account>,
}

/// A Secret with its maps as lists. A map's smallest node has room for eleven entries, which would be
/// a fifth of the operator's memory.
#[derive(Debug)]
struct Packed {
    rest: StoredSecret,
    labels: Box<[(String, String)]>,
    annotations: Box<[(String, String)]>,
    data: Box<[(String, Hidden)]>,
}

impl Packed {
    fn new(mut rest: StoredSecret) -> Box<Self> {
        Box::new(Self {
            labels: take(&mut rest.labels).into_iter().collect(),
            annotations: take(&mut rest.annotations).into_iter().collect(),
            data: take(&mut rest.data).into_iter().collect(),
            rest,
        })
    }

    fn unpacked(&self) -> StoredSecret {
        StoredSecret {
            labels: self.labels.iter().cloned().collect(),
            annotations: self.annotations.iter().cloned().collect(),
            data: self.data.iter().cloned().collect(),
            ..self.rest.clone()
        }
    }
}

impl Recall {
    /// Takes these Secrets to be absent. If one is not, its create-only write says so.
    pub fn of_absent(keys: impl IntoIterator<Item = ObjectKey>) -> Self {
        Self { secrets: keys.into_iter().map(|key| (key, None)).collect(), ..Self::default() }
    }

    pub(super) fn secret(&self, key: &ObjectKey) -> Option<Option<StoredSecret>> {
        self.secrets
            .iter()
            .find(|(known, _)| known == key)
            .map(|(_, secret)| secret.as_deref().map(Packed::unpacked))
    }

    /// Keeps only what the watch would report a change of, which takes its label.
    pub(super) fn keep(&mut self, key: &ObjectKey, found: &Found) {
        self.forget(key);
        if let Ok(secret) = found
            && secret.as_ref().is_none_or(|secret| secret.labels.contains_key(ROLE_LABEL))
        {
            self.secrets.push((key.clone(), secret.clone().map(Packed::new)));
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
        self.secrets.retain(|(key, secret)| is_kept(key, secret.as_deref().map(Packed::unpacked).as_ref()));
    }
}
