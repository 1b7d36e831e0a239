//! Which Secret a new rotation writes to, and whether that Secret has yet to consent. Pure.

use super::{argocd, request::Request};
use crate::{
    api::{Endpoint, Format, RemoteCluster, Target, names::ObjectKey},
    delivery::{
        Owner, StoredSecret,
        target::{Refusal, carried_tokens, ownership},
    },
    token,
    workflows::Error,
};

pub struct Candidates {
    /// The Secret at [`named`].
    pub named: Option<StoredSecret>,
    /// Argo CD's cluster Secrets. The one for this cluster is taken in place of a new Secret.
    pub of_argocd: Vec<(ObjectKey, StoredSecret)>,
}

/// The target that the caller names, or the default.
pub fn named(Request { key, secret, .. }: &Request) -> ObjectKey {
    secret.as_ref().map_or_else(|| key.default_target(), |name| key.sibling(name))
}

pub struct Choice {
    pub key: ObjectKey,
    /// It was found among Argo CD's Secrets, and not by its name.
    pub is_argocds: bool,
    format: Format,
    endpoint: Endpoint,
    stored: Option<StoredSecret>,
    needs_consent: bool,
}

impl Choice {
    pub fn make(
        request: &Request,
        candidates: Candidates,
        home: &str,
        cluster: Option<&RemoteCluster>,
    ) -> Result<Self, Error> {
        let found = cluster.map(|cluster| argocd::find(candidates.of_argocd, cluster)).transpose()?.flatten();
        let (format, is_argocds) = (request.format.unwrap_or_default(), found.is_some());
        let (key, stored) = found.map_or((named(request), candidates.named), |(key, it)| (key, Some(it)));

        let about =
            |error: Error| Error { cause: format!("Secret {key} on {home} {}", error.cause), ..error };
        let unusable = |cause: &str| about(Error::failed(cause).with_hint("pass another --secret"));
        let needs_consent = match ownership(&Owner::new(request.key.clone(), ""), &key, stored.as_ref()) {
            Ok(_) => false,
            Err(Refusal::NoConsent | Refusal::Elsewhere) => true,
            Err(Refusal::NotOpaque) => return Err(unusable("is not of type Opaque")),
            Err(Refusal::LegacyToken) => return Err(unusable("holds a legacy token, and is never written")),
            Err(Refusal::Tombstone) => {
                return Err(unusable("keeps a retired legacy token dead, and must stay"));
            }
            Err(Refusal::TakenBy(other)) => {
                return Err(unusable(&format!("belongs to the rotation {other}")));
            }
        };
        let endpoint = match &stored {
            Some(stored) if stored.is_immutable => return Err(unusable("is immutable")),
            Some(stored) if format == Format::ArgoCD => {
                argocd::check(stored, cluster, needs_consent).map_err(about)?
            }
            _ => Endpoint::Public,
        };
        Ok(Self { key, is_argocds, format, endpoint, stored, needs_consent })
    }

    /// Its entry in `spec.secrets`.
    pub fn target(&self) -> Target {
        Target {
            name: self.key.name.clone(),
            format: self.format,
            endpoint: self.endpoint,
            ..Target::default()
        }
    }

    /// The Secret, if it exists and has not consented.
    pub fn lacking_consent(&self) -> Option<&StoredSecret> {
        self.stored.as_ref().filter(|_| self.needs_consent)
    }

    /// Whose token a Secret without consent holds, if that is not this account.
    pub fn other_user(&self, account: &ObjectKey) -> Option<String> {
        let user = token::username(&account.namespace, &account.name);
        carried_tokens(self.lacking_consent()?)
            .iter()
            .map(|it| it.claims().sub.clone())
            .find(|sub| *sub != user)
    }

    /// Where the token that the Secret held is kept by its own cluster, if it is a legacy one.
    pub fn legacy_secret(&self) -> Option<ObjectKey> {
        carried_tokens(self.stored.as_ref()?).iter().find_map(|token| {
            let (namespace, _) = token.claims().account()?;
            // People paste it into a shell, and anyone who can edit the Secret can write such claims.
            Some(ObjectKey::new(namespace, token.claims().legacy_secret.as_ref()?))
                .filter(ObjectKey::is_valid)
        })
    }
}
