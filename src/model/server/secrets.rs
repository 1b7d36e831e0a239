//! The store of Secrets, with its conditional writes and its finalizers.

use chrono::TimeDelta;

use super::{
    Server, fault,
    tokens::{LEEWAY, marker_uid},
};
use crate::{
    api::names::ObjectKey,
    delivery::{SecretPatch, StoredSecret},
    fault::Fault,
    model::{Fence, is_slot, shared::Shared},
};

impl Server {
    pub fn secret(&self, key: &ObjectKey) -> Option<&Shared<StoredSecret>> {
        self.secrets.get(key)?.1.as_ref()
    }

    pub fn secrets(&self) -> impl Iterator<Item = (&ObjectKey, &StoredSecret)> {
        self.secrets.iter().filter_map(|(key, (_, secret))| Some((key, secret.as_deref()?)))
    }

    pub(super) fn write(
        &mut self,
        key: &ObjectKey,
        version: Option<String>,
        patch: &SecretPatch,
        fence: Option<Fence>,
    ) -> Result<StoredSecret, Fault> {
        if self.secret(key).map(|secret| &secret.version) != version.as_ref() && self.enforces(fence) {
            return Err(fault(409));
        }
        self.edit_secret(key, |secret| *secret = patch.applied_to(std::mem::take(secret)));
        Ok((**self.secret(key).unwrap()).clone())
    }

    /// Creates the Secret if need be. A write that changes nothing keeps the resourceVersion.
    pub fn edit_secret(&mut self, key: &ObjectKey, change: impl FnOnce(&mut StoredSecret)) {
        // Only a remote marker's age matters, and any other would make states differ for nothing.
        let created_at = if self.remote.is_some() && is_slot(key) { self.now } else { Default::default() };
        self.secrets.edit(|secrets| {
            let (version, stored) = secrets.entry(key.clone()).or_default();
            let blank = || StoredSecret {
                uid: format!("{key}#{version}"),
                created_at,
                is_opaque: true,
                ..Default::default()
            };
            let mut secret = stored.as_deref().cloned().unwrap_or_else(blank);
            change(&mut secret);
            if stored.as_deref() != Some(&secret) {
                *version += 1;
                secret.version = version.to_string();
                *stored = Some(Shared::new(secret));
            }
        });
    }

    pub(super) fn delete_if(
        &mut self,
        key: &ObjectKey,
        uid: &str,
        fence: Option<Fence>,
    ) -> Result<Option<StoredSecret>, Fault> {
        if self.secret(key).is_some_and(|secret| secret.uid != uid) && self.enforces(fence) {
            return Err(fault(409));
        }
        self.delete(key);
        Ok(self.secret(key).map(|secret| (**secret).clone()))
    }

    /// The annotation `finalizer` stands for someone's finalizer.
    pub fn delete(&mut self, key: &ObjectKey) {
        let Some(secret) = self.secret(key).cloned() else { return };
        let finalizer = secret.annotation("finalizer");
        match finalizer {
            Some(finalizer) => self.edit_secret(key, |secret| secret.held_by = Some(vec![finalizer.into()])),
            None => self.secrets.edit(|secrets| secrets.entry(key.clone()).or_default().1 = None),
        }
        let end = self.now + finalizer.map_or(TimeDelta::zero(), |_| LEEWAY);
        self.invalidate(end, |token| marker_uid(token) == Some(&secret.uid));
    }
}
