//! The objects that a token dies with, and whether a cluster has them.

use std::fmt;

use kube::core::ObjectMeta;
use serde::Serialize;

use crate::{
    api::names::{self, ObjectKey},
    legacy::{LegacySecret, Occupant, Tombstone},
    token::Token,
};

/// The object that a token's claims bind it to.
#[derive(Clone, Copy, Debug)]
pub struct BoundTo<'a> {
    pub kind: BoundKind,
    pub name: &'a str,
    /// A legacy token names none.
    pub uid: Option<&'a str>,
}

#[derive(Clone, Copy, Debug, Eq, PartialEq, Serialize)]
pub enum BoundKind {
    Secret,
    Pod,
    Node,
    ValidatingWebhookConfiguration,
    MutatingWebhookConfiguration,
}

/// What a cluster has of an object that a token names.
#[derive(Debug)]
pub enum Presence {
    /// It has the UID in the token.
    Stands,
    /// It is deleted, or another has its name.
    Gone,
    /// It is deleted and a finalizer keeps it, so the token may work for another minute.
    Held,
    Legacy(Box<LegacySecret>),
    Tombstone(Tombstone),
    /// The caller may not read it.
    Unknown,
    /// The token is bound to nothing.
    NotNamed,
}

impl<'a> BoundTo<'a> {
    pub fn of(token: &'a Token) -> Option<Self> {
        let (claims, bound) = (token.claims(), &token.claims().kubernetes);
        // A Pod's token names its Node too, but does not die with it.
        let objects = [
            (BoundKind::Secret, &bound.secret),
            (BoundKind::Pod, &bound.pod),
            (BoundKind::Node, &bound.node),
            (BoundKind::ValidatingWebhookConfiguration, &bound.validatingwebhookconfiguration),
            (BoundKind::MutatingWebhookConfiguration, &bound.mutatingwebhookconfiguration),
        ];
        let legacy =
            claims.legacy_secret.as_ref().map(|name| Self { kind: BoundKind::Secret, name, uid: None });
        legacy.or(objects.into_iter().find_map(|(kind, object)| {
            object.as_ref().map(|it| Self { kind, name: &it.name, uid: Some(&it.uid) })
        }))
    }
}

impl BoundKind {
    /// Such an object is in the namespace of the token's ServiceAccount.
    pub fn is_namespaced(self) -> bool {
        matches!(self, Self::Secret | Self::Pod)
    }

    pub fn api_version(self) -> &'static str {
        match self {
            Self::Secret | Self::Pod | Self::Node => "v1",
            Self::ValidatingWebhookConfiguration | Self::MutatingWebhookConfiguration => {
                "admissionregistration.k8s.io/v1"
            }
        }
    }
}

impl fmt::Display for BoundKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

impl Presence {
    pub fn stands(&self) -> bool {
        matches!(self, Self::Stands)
    }

    pub fn is_gone(&self) -> bool {
        matches!(self, Self::Gone | Self::Held | Self::Tombstone(_))
    }

    /// For a legacy token's Secret: whether it has these very bytes.
    pub fn holds(&self, token: &Token) -> Option<bool> {
        if let Self::Legacy(secret) = self { Some(secret.token.as_ref()? == token) } else { None }
    }

    /// `uid` is the one in the token.
    pub fn of(found: Option<ObjectMeta>, uid: Option<&str>) -> Self {
        match found.filter(|metadata| uid.is_some() && metadata.uid.as_deref() == uid) {
            Some(metadata) if metadata.deletion_timestamp.is_some() => Self::Held,
            Some(_) => Self::Stands,
            None => Self::Gone,
        }
    }

    pub fn of_legacy(found: Option<Occupant>) -> Self {
        match found {
            Some(Occupant::Legacy(secret)) if !secret.is_deleted => Self::Legacy(secret),
            Some(Occupant::Tombstone(tombstone)) => Self::Tombstone(tombstone),
            _ => Self::Gone,
        }
    }
}

pub fn account(token: &Token) -> ObjectKey {
    let (namespace, name) = token.claims().account().unwrap_or_default();
    ObjectKey::new(namespace, name)
}

/// Claims can be forged, and these names go into the paths of calls and into commands.
pub fn has_valid_names(token: &Token) -> bool {
    account(token).is_valid() && BoundTo::of(token).is_none_or(|bound| names::is_name(bound.name))
}

pub fn account_uid(token: &Token) -> Option<&str> {
    let claims = token.claims();
    let bound = claims.kubernetes.serviceaccount.as_ref().map(|account| account.uid.as_str());
    bound.or(claims.legacy_account_uid.as_deref())
}
