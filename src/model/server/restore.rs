//! Restores of etcd. A remote's markers share the hub's store, and are told apart by their names.

use super::{Server, start};
use crate::{api::names::ObjectKey, model::is_slot, rotation::Rotation};

/// Whose etcd is restored.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Etcd {
    /// That of the rotation. For a local rotation, it has the markers too.
    Hub,
    Remote,
}

impl Server {
    /// Only the versions do not go back, since they also make the UIDs unique.
    pub fn restore(&mut self, backup: &Self, etcd: Etcd) {
        let has_the_markers = etcd == Etcd::Remote || self.remote.is_none();
        let is_in_it = |key: &&ObjectKey| if is_slot(key) { has_the_markers } else { etcd == Etcd::Hub };
        let keys: Vec<ObjectKey> = self.secrets.keys().filter(is_in_it).cloned().collect();
        for key in &keys {
            match backup.secret(key) {
                Some(saved) => self.edit_secret(key, |secret| *secret = (**saved).clone()),
                None => self.delete(key),
            }
        }
        if etcd == Etcd::Hub {
            self.spec = backup.spec.clone();
            self.edit_rotation(|rotation| {
                *rotation = Rotation {
                    version: rotation.version.clone(),
                    ..Rotation::clone(backup.rotation.as_ref().unwrap())
                }
            });
        }
        let now = self.now;
        self.tokens.edit(|tokens| {
            for (id, minted) in tokens.iter_mut().enumerate().filter(|_| has_the_markers) {
                minted.valid_until = backup.tokens.get(id).map_or(now, |saved| saved.valid_until);
                minted.cached_until = [start(); 2];
            }
        });
    }

    /// Takes over what another hub has done on the remote.
    pub fn take_remote_from(&mut self, other: &Self) {
        self.tokens = other.tokens.clone();
        let markers = other.secrets.iter().filter(|(key, _)| is_slot(key));
        self.secrets
            .edit(|secrets| secrets.extend(markers.map(|(key, stored)| (key.clone(), stored.clone()))));
    }
}
