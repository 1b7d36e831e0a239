//! Which Secret a new rotation writes to, and that Secret's consent if it exists.

use serde_json::{Value, json};

use super::argocd;
use crate::{
    api::{Endpoint, Format, RemoteCluster, annotation, names::ObjectKey},
    cli::{output, setup::confirm},
    cluster::ObjectRef,
    delivery::{
        Owner, StoredSecret,
        target::{Refusal, carried_tokens, ownership},
    },
    token,
    workflows::{ClusterHandle, Error},
};

pub struct Choice {
    rotation: ObjectKey,
    key: ObjectKey,
    format: Format,
    endpoint: Endpoint,
    stored: Option<StoredSecret>,
    needs_consent: bool,
}

impl Choice {
    /// `name` is what the user gave. Argo CD's own Secret for the cluster is taken in place of a new one.
    pub async fn make(
        home: ClusterHandle<'_>,
        rotation: &ObjectKey,
        name: Option<&str>,
        format: Format,
        cluster: Option<&RemoteCluster>,
    ) -> Result<Self, Error> {
        let mut key = name.map_or_else(|| rotation.default_target(), |name| rotation.sibling(name));
        let mut stored =
            home.cluster.read_secret(&key).await.map_err(home.cannot(format!("read Secret {key}")))?;
        if let (Format::ArgoCD, None, Some(cluster)) = (format, &stored, cluster)
            && let Some(found) = argocd::find(home, &key.namespace, cluster).await?
        {
            home.progress
                .note(&format!("Argo CD has Secret {} for this server, so that is the target.", found.0));
            (key, stored) = (found.0, Some(found.1));
        }

        let refuse = |cause: String| Error::failed(format!("Secret {key} on {home} {cause}"));
        let owner = Owner::new(rotation.clone(), "");
        let needs_consent = match ownership(&owner, &key, stored.as_ref()) {
            Ok(_) => false,
            Err(Refusal::NoConsent | Refusal::Elsewhere) => true,
            Err(Refusal::NotOpaque) => {
                return Err(refuse("is not of type Opaque: pass another --secret".to_owned()));
            }
            Err(Refusal::LegacyToken) => {
                return Err(refuse(
                    "holds a legacy token, and is never written: pass another --secret".to_owned(),
                ));
            }
            Err(Refusal::Tombstone) => {
                return Err(refuse(
                    "keeps a retired legacy token dead, and must stay: pass another --secret".to_owned(),
                ));
            }
            Err(Refusal::TakenBy(other)) => return Err(refuse(format!("belongs to the rotation {other}"))),
        };
        let endpoint = match &stored {
            Some(stored) if stored.is_immutable => {
                return Err(refuse("is immutable: pass another --secret".to_owned()));
            }
            Some(stored) if format == Format::ArgoCD => {
                argocd::check(stored, cluster, needs_consent).map_err(refuse)?
            }
            _ => Endpoint::Public,
        };
        Ok(Self { rotation: rotation.clone(), key, format, endpoint, stored, needs_consent })
    }

    /// Its entry in `spec.secrets`.
    pub fn target(&self) -> Value {
        let mut target = json!({"name": self.key.name, "format": self.format});
        if self.endpoint != Endpoint::default() {
            target["endpoint"] = json!(self.endpoint);
        }
        target
    }

    pub fn confirm(
        &self,
        home: ClusterHandle<'_>,
        account: &ObjectKey,
        is_confirmed: bool,
    ) -> Result<(), Error> {
        let Some(stored) = self.stored.as_ref().filter(|_| self.needs_consent) else { return Ok(()) };
        let user = token::username(&account.namespace, &account.name);
        if let Some(other) = carried_tokens(stored).iter().find(|token| token.claims().sub != user) {
            output::warn(&format!(
                "Secret {} holds a token of {}, whose rights may differ from those of {account}",
                self.key,
                other.claims().sub
            ));
        }
        confirm(
            &format!("let the rotation replace the credential in Secret {} on {home}", self.key),
            is_confirmed,
        )
    }

    /// Fails if the Secret has changed since it was checked.
    pub async fn consent(&self, home: ClusterHandle<'_>) -> Result<(), Error> {
        let Some(stored) = self.stored.as_ref().filter(|_| self.needs_consent) else { return Ok(()) };
        let annotations = json!({annotation::ACCEPT_FROM: self.rotation.to_string()});
        let patch = json!({"metadata": {"resourceVersion": stored.version, "annotations": annotations}});
        let secret = ObjectRef::core("Secret", &self.key);
        home.cluster
            .patch_object(&secret, &patch)
            .await
            .map_err(home.cannot(format!("annotate {secret}")))?;
        home.did(format!("{secret} now accepts the rotation {}", self.rotation));
        Ok(())
    }

    /// For an export. As a manifest, this part of the Secret would make `kubectl apply` remove the rest.
    pub fn note_missing_consent(&self) {
        if self.needs_consent {
            let ObjectKey { namespace, name } = &self.key;
            output::note(format!(
                "Secret {} exists and must consent: kubectl -n {namespace} annotate secret {name} {}={}",
                self.key,
                annotation::ACCEPT_FROM,
                self.rotation
            ));
        }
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
