//! Which of a rotation's tokens a found one claims to be.

use crate::{
    api::{Cause, RequestKind, RetiredToken, Slot, TokenStatus, names::ObjectKey},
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
        let claims = token.claims();
        let mut accounts = rotation.spec.iter().map(|spec| &spec.service_account);
        let place = Self::search(rotation, created_at, &claims.credential_id()?, Some(token.expires_at()?))?;
        if accounts.any(|account| token::username(&account.namespace, &account.name) != claims.sub) {
            return None;
        }
        Some(Self { is_inherited: token.issued_at() < created_at, ..place })
    }

    /// For a token that is not at hand.
    pub fn of_id(rotation: &Rotation, created_at: Option<Time>, id: &str) -> Option<Self> {
        Self::search(rotation, created_at, id, None)
    }

    fn search(rotation: &Rotation, created_at: Option<Time>, id: &str, expiry: Option<Time>) -> Option<Self> {
        let status = &rotation.status;
        let is_it = |its_id: &Option<String>, expires_at: Time| {
            its_id.as_deref() == Some(id) && expiry.is_none_or(|expiry| expiry == expires_at)
        };
        let in_use = |token: &Option<TokenStatus>, role: fn(bool) -> Role| {
            let token = token.as_ref().filter(|it| is_it(&it.credential_id, it.expires_at))?;
            Some((token.revision, token.issued_at, role(token.slot.is_some())))
        };
        let retired = || {
            let record = status.history.iter().find(|it| is_it(&it.credential_id, it.expires_at))?;
            Some((record.revision, record.issued_at, Role::Retired(Box::new(record.clone()))))
        };
        let (revision, issued_at, role) = in_use(&status.current, |has_marker| Role::Current { has_marker })
            .or_else(|| in_use(&status.previous, |has_marker| Role::Previous { has_marker }))
            .or_else(retired)?;
        Some(Self { rotation: rotation.clone(), revision, role, is_inherited: Some(issued_at) < created_at })
    }

    /// What kills the rotation's previous token. A rollback that is still open would go before a `finalize`, and
    /// swap the two tokens.
    pub fn request_for_previous(&self) -> RequestKind {
        if self.rotation.awaits(RequestKind::Rollback) { RequestKind::Revoke } else { RequestKind::Finalize }
    }

    /// `home` names the cluster of the rotation.
    pub fn in_words(&self, home: &str) -> String {
        let Self { rotation, revision, role, .. } = self;
        let role = match role {
            Role::Current { .. } => ", the current token,",
            Role::Previous { .. } => ", the previous token,",
            Role::Retired(_) => "",
        };
        let remote = self.remote().map(|cluster| format!(", for the cluster {cluster}")).unwrap_or_default();
        format!("revision {revision}{role} of rotation {} on {home}{remote}", rotation.key())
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
