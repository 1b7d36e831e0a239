//! Which Secret a new rotation writes to, and what its owner has to agree to first. Pure.

use kube::ResourceExt;

use super::{argocd, request::Request};
use crate::{
    api::{Endpoint, RemoteCluster, Target, annotation, names::ObjectKey},
    delivery::{
        Address, Endpoints, Owner, StoredSecret,
        existing::{self, Edit, OtherCredential},
        formats,
        target::{MAX_CARRIED, Ownership, Refusal, ownership},
    },
    rotation::{spec::remote::endpoints_of, state::refusals},
    token::{self, Token},
    workflows::Error,
};

#[derive(Default)]
pub struct Candidates {
    /// The Secret at [`named`].
    pub named: Option<StoredSecret>,
    /// Argo CD's cluster Secrets. The one for this cluster is taken in place of a new Secret.
    pub of_argocd: Vec<(ObjectKey, StoredSecret)>,
    /// The addresses of the token's cluster. For a local rotation they are a guess, since the operator's flags are
    /// not known.
    pub endpoints: Endpoints,
    /// The hub's other clusters, as far as the caller may list them.
    pub other_clusters: Vec<RemoteCluster>,
}

/// The target that the caller names, or the default.
pub fn named(Request { key, secret, .. }: &Request) -> ObjectKey {
    secret.as_ref().map_or_else(|| key.default_target(), |name| key.sibling(name))
}

pub struct Choice {
    pub key: ObjectKey,
    /// It was found among Argo CD's Secrets, and not by its name.
    pub is_argocds: bool,
    /// Its entry in `spec.secrets`.
    pub target: Target,
    /// Present if the Secret exists, and someone has to agree to what is done to it.
    pub takeover: Option<Takeover>,
    /// The tokens in the Secret that the rotation's first one replaces.
    replaced: Vec<Token>,
    /// The tokens in the Secret's other keys, and further copies of a replaced one, each with its key.
    kept: Vec<(String, Token)>,
}

pub struct Takeover {
    pub secret: ObjectKey,
    /// The Secret's resourceVersion when it was checked.
    pub version: String,
    pub needs_consent: bool,
    /// The server in the Secret that is to be confirmed as the token's cluster.
    pub server: Option<Address>,
    pub removed: Vec<OtherCredential>,
}

impl Takeover {
    /// Completes "this would". `home` is the cluster of the Secret.
    pub fn action(&self, request: &Request, home: &str) -> String {
        let replace = format!("let the rotation replace the credential in Secret {} on {home}", self.secret);
        let Some(server) = &self.server else { return replace };
        let cluster =
            request.remote.as_ref().map_or("this cluster".to_owned(), |it| format!("the cluster {it}"));
        format!("{replace}, and confirm that its server {server} leads to {cluster}, whose tokens go there")
    }
}

impl Choice {
    pub fn make(request: &Request, mut candidates: Candidates, home: &str) -> Result<Self, Error> {
        let of_argocd = std::mem::take(&mut candidates.of_argocd);
        let found = request.remote.as_ref().map(|name| argocd::find(of_argocd, name, &candidates.endpoints));
        let found = found.transpose()?.flatten();
        let is_argocds = found.is_some();
        let (key, stored) =
            found.map_or((named(request), candidates.named.take()), |(key, it)| (key, Some(it)));
        let target = Target {
            format: request.format.unwrap_or_default(),
            key: request.secret_key.clone(),
            await_ack: request.await_ack,
            ..Target::new(&key.name)
        };
        let mut choice =
            Self { key, is_argocds, target, takeover: None, replaced: Vec::new(), kept: Vec::new() };
        if let Some(stored) = stored {
            choice.take_over(request, &stored, &candidates, home)?;
        }
        Ok(choice)
    }

    fn take_over(
        &mut self,
        request: &Request,
        stored: &StoredSecret,
        candidates: &Candidates,
        home: &str,
    ) -> Result<(), Error> {
        let key = self.key.clone();
        let unusable = |cause: &str| {
            Err(Error::failed(format!("Secret {key} on {home} {cause}")).with_hint("pass another --secret"))
        };
        let ownership = ownership(&Owner::unapplied(request.key.clone()), &key, Some(stored));
        let needs_consent = match &ownership {
            Ok(_) => false,
            Err(Refusal::NoConsent | Refusal::Elsewhere) => true,
            Err(Refusal::NotOpaque) => return unusable("is not of type Opaque"),
            Err(Refusal::LegacyToken) => return unusable("holds a legacy token, and is never written"),
            Err(Refusal::Tombstone) => return unusable("keeps a retired legacy token dead, and must stay"),
            Err(Refusal::TakenBy(other)) => return unusable(&format!("belongs to the rotation {other}")),
        };
        if stored.is_immutable {
            return unusable("is immutable");
        }
        let is_local = request.remote.is_none();
        let (edit, unconfirmed) = match ownership {
            Ok(Ownership::Own) => (None, None),
            _ => self.plan_edit(stored, &candidates.endpoints)?,
        };
        let address = edit.as_ref().map(|edit| edit.address().clone());
        let is_strange = |address: &Address| candidates.endpoints.at(address).is_none();
        // A confirmation in a Secret that does not consent may have been given for another rotation's cluster.
        // And the operator may know its own cluster by other addresses than the caller does.
        let is_in_doubt =
            |it: &Address| needs_consent && (is_strange(it) || (is_local && !it.is_in_cluster()));
        let server = unconfirmed.or(address.clone().filter(is_in_doubt));
        if let Some(server) = server.as_ref().filter(|server| is_strange(server)) {
            let is_there = |it: &&RemoteCluster| endpoints_of(&it.spec).at(server).is_some();
            if let Some(other) = candidates.other_clusters.iter().find(is_there).map(ResourceExt::name_any) {
                let cause = format!("Secret {key} on {home} is for the cluster {other}, at {server}");
                return Err(
                    Error::failed(cause).with_hint(format!("pass --remote {other}, or another --secret"))
                );
            }
            if !is_local && server.is_the_kubernetes_service() {
                return unusable(&format!("is for the hub itself, at {server}"));
            }
        }
        let address = address.or_else(|| Some(Address::of(&formats::server_in(&self.target, stored)?.url)));
        if is_local && address.as_ref().is_some_and(Address::is_in_cluster) {
            self.target.endpoint = Endpoint::InCluster;
        }
        self.sort_tokens(stored, edit.as_ref());
        let removed = edit.map(|edit| edit.other_credentials()).unwrap_or_default();
        if needs_consent || server.is_some() || !removed.is_empty() {
            let version = stored.version.clone();
            self.takeover = Some(Takeover { secret: key, version, needs_consent, server, removed });
        }
        Ok(())
    }

    /// Settles the key that is written, and sorts the Secret's tokens into those replaced and those kept.
    fn sort_tokens(&mut self, stored: &StoredSecret, edit: Option<&Edit>) {
        let written = edit.map_or(formats::main_key(&self.target), |edit| &edit.key).to_owned();
        if written != formats::main_key(&self.target) {
            self.target.key = Some(written.clone());
        }
        let tokens = stored.data.iter().flat_map(|(key, value)| {
            Token::find_all(value.expose()).take(MAX_CARRIED).map(|token| (key.clone(), token))
        });
        let (overwritten, kept): (Vec<_>, _) = tokens.partition(|(key, _)| *key == written);
        self.kept = kept;
        match edit {
            Some(edit) => {
                self.replaced = Vec::from_iter(edit.replaced_token());
                // Another user of the kubeconfig may have the same token, and keeps it.
                let copies = overwritten.into_iter().filter(|(_, token)| self.replaced.contains(token));
                self.kept.extend(copies.skip(1));
            }
            None => self.replaced = overwritten.into_iter().map(|(_, token)| token).collect(),
        }
    }

    /// What the operator would do to the Secret, and the server that has to be confirmed for that.
    fn plan_edit(
        &self,
        stored: &StoredSecret,
        endpoints: &Endpoints,
    ) -> Result<(Option<Edit>, Option<Address>), Error> {
        let mut planned = existing::plan(&self.target, stored, endpoints);
        let server = planned.as_ref().err().and_then(|obstacle| obstacle.server_to_confirm()).cloned();
        if let Some(server) = &server {
            let mut confirmed = stored.clone();
            confirmed.annotations.insert(annotation::ACCEPT_SERVER.to_owned(), server.to_string());
            planned = existing::plan(&self.target, &confirmed, endpoints);
        }
        Ok((planned.map_err(|obstacle| refusals::in_the_way(&obstacle, &self.key))?, server))
    }

    /// What the caller should know before agreeing.
    pub fn warnings(&self, account: &ObjectKey) -> Vec<String> {
        let (Some(takeover), key) = (&self.takeover, &self.key) else { return Vec::new() };
        let user = token::username(&account.namespace, &account.name);
        let mut warnings = Vec::from_iter(takeover.removed.iter().map(|it| refusals::removal_of(*it, key)));
        warnings.extend(self.replaced.iter().map(|it| &it.claims().sub).find(|sub| **sub != user).map(
            |other| {
                format!(
                    "Secret {key} holds a token of {other}, whose rights may differ from those of {account}"
                )
            },
        ));
        let elsewhere = self.kept.iter().find(|(entry, _)| entry != formats::main_key(&self.target));
        warnings.extend(elsewhere.map(|(entry, _)| {
            format!(
                "the key {entry} of Secret {key} holds a token that the rotation does not replace: \
                 if it should, pass another --format or --key"
            )
        }));
        warnings
    }

    /// If the target loses its last copy of a legacy token: that token's own Secret, in the cluster that issued it.
    pub fn legacy_secret(&self) -> Option<ObjectKey> {
        let gone = self.replaced.iter().filter(|token| self.kept.iter().all(|(_, kept)| kept != *token));
        gone.filter_map(legacy_secret_of).next()
    }

    /// The same for each legacy token that the target keeps.
    pub fn legacy_secrets_in_use(&self) -> Vec<ObjectKey> {
        self.kept.iter().filter_map(|(_, token)| legacy_secret_of(token)).collect()
    }
}

pub fn legacy_secret_of(token: &Token) -> Option<ObjectKey> {
    let (namespace, _) = token.claims().account()?;
    // The name must be valid, since people paste it into a shell and whoever can edit the target can forge claims.
    Some(ObjectKey::new(namespace, token.claims().legacy_secret.as_ref()?)).filter(ObjectKey::is_valid)
}
