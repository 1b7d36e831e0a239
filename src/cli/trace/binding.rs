//! The objects that a token dies with, and whether a cluster has them.

use kube::core::PartialObjectMeta;
use serde::Serialize;

use crate::{
    api::names::{self, ObjectKey},
    cluster::ObjectRef,
    fault::Found,
    legacy::{LegacySecret, Occupant, Tombstone},
    token::Token,
    workflows::{ClusterHandle, Error},
};

#[derive(Clone, Copy, Debug, Serialize)]
pub struct Binding<'a> {
    pub kind: &'static str,
    pub name: &'a str,
    /// Empty for a legacy token.
    #[serde(skip)]
    pub uid: &'a str,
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

impl<'a> Binding<'a> {
    pub fn of(token: &'a Token) -> Option<Self> {
        let (claims, bound) = (token.claims(), &token.claims().kubernetes);
        // A Pod's token names its Node too, but does not die with it.
        let objects = [
            ("Secret", &bound.secret),
            ("Pod", &bound.pod),
            ("Node", &bound.node),
            ("ValidatingWebhookConfiguration", &bound.validatingwebhookconfiguration),
            ("MutatingWebhookConfiguration", &bound.mutatingwebhookconfiguration),
        ];
        let legacy = claims.legacy_secret.as_ref().map(|name| Self { kind: "Secret", name, uid: "" });
        legacy.or(objects
            .into_iter()
            .find_map(|(kind, object)| object.as_ref().map(|it| Self { kind, name: &it.name, uid: &it.uid })))
    }

    /// `namespace` is that of the ServiceAccount.
    pub fn object(self, namespace: &str) -> ObjectRef {
        match self.kind {
            "Secret" | "Pod" => ObjectRef::new("v1", self.kind, Some(namespace), self.name),
            "Node" => ObjectRef::new("v1", self.kind, None, self.name),
            _ => ObjectRef::new("admissionregistration.k8s.io/v1", self.kind, None, self.name),
        }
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

    fn of(found: Option<PartialObjectMeta>, uid: &str) -> Self {
        match found.map(|object| object.metadata).filter(|metadata| metadata.uid.as_deref() == Some(uid)) {
            Some(metadata) if metadata.deletion_timestamp.is_some() => Self::Held,
            Some(_) => Self::Stands,
            None => Self::Gone,
        }
    }

    fn of_legacy(found: Option<Occupant>) -> Self {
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
    account(token).is_valid() && Binding::of(token).is_none_or(|binding| names::is_name(binding.name))
}

/// The token's ServiceAccount, and the object that it is bound to.
pub async fn look_up(handle: ClusterHandle<'_>, token: &Token) -> Result<(Presence, Presence), Error> {
    let (claims, key) = (token.claims(), account(token));
    let uid = claims
        .kubernetes
        .serviceaccount
        .as_ref()
        .map(|account| &account.uid)
        .or(claims.legacy_account_uid.as_ref());
    let read = async |object: ObjectRef, uid: &str| {
        presence(handle, &object, handle.cluster.read_object(&object).await, |found| Presence::of(found, uid))
    };
    let account = read(ObjectRef::core("ServiceAccount", &key), uid.map_or("", String::as_str)).await?;
    let binding = match Binding::of(token) {
        None => Presence::NotNamed,
        Some(binding) if claims.legacy_secret.is_some() => {
            let found = handle.cluster.read_occupant(&key.sibling(binding.name)).await;
            presence(handle, &binding.object(&key.namespace), found, Presence::of_legacy)?
        }
        Some(binding) => read(binding.object(&key.namespace), binding.uid).await?,
    };
    Ok((account, binding))
}

fn presence<T>(
    handle: ClusterHandle<'_>,
    object: &ObjectRef,
    found: Found<T>,
    judge: impl FnOnce(Option<T>) -> Presence,
) -> Result<Presence, Error> {
    match found {
        Ok(found) => Ok(judge(found)),
        Err(fault) if fault.is_forbidden() => Ok(Presence::Unknown),
        Err(fault) => Err(handle.cannot(format!("read {object}"))(fault)),
    }
}
