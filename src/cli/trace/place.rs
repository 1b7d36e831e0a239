//! Which of a rotation's tokens a found one claims to be.

use std::collections::BTreeSet;

use futures::{StreamExt, stream};

use crate::{
    api::{RetiredToken, Slot, TokenStatus, names::ObjectKey},
    rotation::Rotation,
    time::Time,
    token::{self, Token},
    workflows::{
        CONCURRENCY,
        session::{Listed, Session},
    },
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
    pub fn find(Listed { rotation, object }: &Listed, token: &Token) -> Option<Self> {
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
        let created_at =
            object["metadata"]["creationTimestamp"].as_str().and_then(|text| text.parse::<Time>().ok());
        Some(Self {
            rotation: rotation.clone(),
            revision,
            role,
            is_inherited: token.issued_at() < created_at,
        })
    }
}

/// The rotations that the tokens may be from, as far as the caller may read them. A marker's name mostly says
/// which, and spares a list of them all.
pub async fn candidates(session: &Session, tokens: &[Token]) -> Vec<Listed> {
    let named: BTreeSet<ObjectKey> =
        tokens.iter().flat_map(named_by_marker).filter(ObjectKey::is_valid).collect();
    let reads = stream::iter(&named).map(|key| session.read(key)).buffered(CONCURRENCY);
    let mut rotations: Vec<Listed> = reads.filter_map(async |read| read.ok().flatten()).collect().await;
    let is_unplaced = |token: &Token| {
        let claims = token.claims();
        claims.jti.is_some()
            && claims.kubernetes.pod.is_none()
            && rotations.iter().all(|listed| Place::find(listed, token).is_none())
    };
    if tokens.iter().any(is_unplaced) {
        rotations.extend(session.list(None, None).await.unwrap_or_default());
    }
    rotations
}

/// As a local rotation's marker, and as a hub's.
fn named_by_marker(token: &Token) -> impl Iterator<Item = ObjectKey> {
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
