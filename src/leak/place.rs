//! Which of a rotation's tokens a found one claims to be.

use crate::{
    api::{Cause, RetiredToken, Slot, TokenStatus, names::ObjectKey},
    hub,
    rotation::Rotation,
    time::Time,
    token::{self, Token},
};

pub struct Place {
    pub rotation: Rotation,
    pub revision: i64,
    pub role: Role,
    /// The token is older than the TokenRotation, as after a restore from backup.
    pub is_inherited: bool,
}

#[derive(Debug, Eq, PartialEq)]
pub enum Role {
    Current { has_marker: bool },
    Previous { has_marker: bool },
    Retired(Box<RetiredToken>),
}

impl Place {
    /// `created_at` is when the TokenRotation was made.
    pub fn find(rotation: &Rotation, created_at: Option<Time>, token: &Token) -> Option<Self> {
        let (status, claims) = (&rotation.status, token.claims());
        let (id, expiry) = (claims.credential_id()?, token.expires_at()?);
        let is_it =
            |named: &&TokenStatus| named.credential_id.as_ref() == Some(&id) && named.expires_at == expiry;
        let current = status
            .current
            .iter()
            .find(is_it)
            .map(|it| (it.revision, Role::Current { has_marker: it.slot.is_some() }));
        let previous = status
            .previous
            .iter()
            .find(is_it)
            .map(|it| (it.revision, Role::Previous { has_marker: it.slot.is_some() }));
        let retired = status
            .history
            .iter()
            .find(|record| record.credential_id.as_ref() == Some(&id) && record.expires_at == expiry);
        let (revision, role) =
            current.or(previous).or(retired.map(|it| (it.revision, Role::Retired(Box::new(it.clone())))))?;

        let mut accounts = rotation.spec.iter().map(|spec| &spec.service_account);
        if accounts.any(|account| token::username(&account.namespace, &account.name) != claims.sub) {
            return None;
        }
        Some(Self {
            rotation: rotation.clone(),
            revision,
            role,
            is_inherited: token.issued_at() < created_at,
        })
    }

    /// Whether the rotation got the token from this cluster. `remote_id` is absent for the rotation's own cluster.
    pub fn is_issued_by(&self, remote_id: Option<&str>) -> bool {
        let has_moved = matches!(&self.role, Role::Retired(record) if record.cause == Cause::ClusterChanged);
        let recorded = self.rotation.status.cluster_id.as_deref();
        if self.rotation.is_remote() {
            remote_id.is_some_and(|id| hub::is_same_cluster(recorded, id)) && !has_moved
        } else {
            remote_id.is_none() && !self.is_inherited
        }
    }

    /// The name of the rotation's RemoteCluster.
    pub fn remote(&self) -> Option<&str> {
        self.rotation.named_remote().map(|remote| remote.cluster.as_str())
    }
}

/// The rotations that its marker's name may stand for: a local rotation, and a hub's.
pub fn named_by_marker(token: &Token) -> impl Iterator<Item = ObjectKey> {
    let local = marker_stem(token)
        .zip(token.claims().account())
        .map(|(name, (namespace, _))| ObjectKey::new(namespace, name));
    local.into_iter().chain(on_a_hub(token).map(|(_, key)| key))
}

fn marker_stem(token: &Token) -> Option<&str> {
    let marker = &token.claims().kubernetes.secret.as_ref()?.name;
    Slot::BOTH.into_iter().find_map(|slot| marker.strip_suffix(&format!("-slot-{slot}")))
}

/// The hub and the rotation that its marker's name stands for, unless that is a local rotation's with dots in it.
pub fn on_a_hub(token: &Token) -> Option<(&str, ObjectKey)> {
    let (hub, rest) = marker_stem(token)?.split_once('.')?;
    let (namespace, name) = rest.split_once('.')?;
    Some((hub, ObjectKey::new(namespace, name)))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_rotation_with_an_invalid_remote_is_not_taken_for_a_local_one() {
        let place = |spec| Place {
            rotation: serde_json::from_value(json!({"metadata": {}, "spec": spec})).unwrap(),
            revision: 1,
            role: Role::Current { has_marker: true },
            is_inherited: false,
        };
        assert!(place(json!({})).is_issued_by(None));
        assert!(!place(json!({"remote": {"cluster": "no name"}})).is_issued_by(None));
    }
}
