//! Which of Argo CD's cluster Secrets are imported and under which names, and why the others are not. Pure.

use std::collections::{BTreeMap, BTreeSet};

use kube::ResourceExt;

use super::{
    account::{self, Scope},
    naming,
    result::{Entry, Outcome, Replaced},
};
use crate::{
    api::{
        RemoteCluster, annotation,
        names::{self, ObjectKey, REPLACED_LEGACY_TOKEN},
    },
    delivery::{
        Address, Server, StoredSecret,
        existing::OtherCredential,
        login::{NoLogin, StoredCredential, StoredLogin},
    },
    hub::{Purpose, ReachedRemote, is_same_cluster},
    legacy::Creator,
    rotation::{Rotation, spec::remote::endpoints_of, state::refusals},
    workflows::{Error, create, wait::Readiness},
};

pub struct Facts {
    pub secrets: Vec<(ObjectKey, StoredSecret)>,
    /// The rotations in the Secrets' namespace.
    pub rotations: Vec<Rotation>,
    pub clusters: Vec<RemoteCluster>,
    /// For each Secret that has a [`login_to_try`].
    pub reached: BTreeMap<ObjectKey, Result<Reached, Error>>,
}

/// What a Secret's own login has shown of its cluster.
#[derive(Clone)]
pub enum Reached {
    /// With less than every right.
    AsTenant,
    AsAdmin {
        remote: ReachedRemote,
        /// Looked for only if the login is no ServiceAccount's.
        foreign_manager: Option<ForeignManager>,
    },
}

/// An [`account::manager`] that no import has made.
#[derive(Clone, Copy)]
pub struct ForeignManager {
    /// It has the rights that Argo CD needs.
    pub has_rights: bool,
}

/// What a run does for one Secret.
pub struct Takeover {
    pub login: StoredLogin,
    pub cluster: String,
    pub rotation: ObjectKey,
    pub account: ObjectKey,
    /// Present if the account is to be made, with these rights.
    pub new_account: Option<Scope>,
    pub legacy_token: Option<ObjectKey>,
}

/// Why a Secret has no takeover.
enum Obstacle {
    NothingStored(NoLogin),
    Refused(Error),
}

impl From<Error> for Obstacle {
    fn from(error: Error) -> Self {
        Self::Refused(error)
    }
}

/// One entry for each Secret, in their order. Those that are `Planned` have a takeover.
pub fn plan(facts: &Facts) -> Vec<(Entry, Option<Takeover>)> {
    let existing = facts.rotations.iter().map(|rotation| rotation.key().clone());
    let mut planner = Planner { facts, joined: Vec::new(), rotations: existing.collect() };
    facts.secrets.iter().map(|(key, secret)| planner.plan(key, secret)).collect()
}

/// The Secret's login, unless it is unusable or a rotation already has the Secret.
pub fn login_to_try(key: &ObjectKey, secret: &StoredSecret, rotations: &[Rotation]) -> Option<StoredLogin> {
    usable_login(key, secret).ok().filter(|_| rotation_of(key, rotations).is_none())
}

fn rotation_of<'a>(key: &ObjectKey, rotations: &'a [Rotation]) -> Option<&'a Rotation> {
    rotations.iter().find(|rotation| {
        rotation.spec.as_ref().is_ok_and(|spec| spec.targets.iter().any(|(target, _)| target == key))
    })
}

fn usable_login(key: &ObjectKey, secret: &StoredSecret) -> Result<StoredLogin, Obstacle> {
    let is_in_cluster = secret.text("server").is_some_and(|url| Address::of(url).is_the_kubernetes_service());
    let (cause, hint) = match StoredLogin::of_argocd(secret) {
        Err(why @ (NoLogin::NoCredential | NoLogin::Plugin)) => return Err(Obstacle::NothingStored(why)),
        _ if is_in_cluster => (
            "is for the hub itself".to_owned(),
            "give it a local rotation, with `tokenrotor create --format ArgoCD`".to_owned(),
        ),
        Err(why @ NoLogin::Unverified) => {
            (why.to_string(), "put the CA in tlsClientConfig.caData, and remove insecure".to_owned())
        }
        Err(why @ (NoLogin::UnusableProxy | NoLogin::OtherCredential)) => {
            (why.to_string(), by_hand(key, &naming::of(key, secret)))
        }
        Err(why) => (why.to_string(), "mend its server and config".to_owned()),
        Ok(_) if secret.is_immutable || !secret.is_opaque => (
            "is immutable, or not of type Opaque".to_owned(),
            "make it again as an ordinary Secret".to_owned(),
        ),
        Ok(login) => return Ok(login),
    };
    Err(Error::failed(format!("Secret {key} {cause}")).with_hint(hint).into())
}

/// The hint for a cluster that takes a person's own kubeconfig.
fn by_hand(ObjectKey { namespace, name: secret }: &ObjectKey, cluster: &str) -> String {
    format!(
        "with an administrator's kubeconfig, run `tokenrotor cluster add {cluster} --remote-context CONTEXT \
         --allow-namespace {namespace}`, and then `tokenrotor create NAME -n {namespace} --remote {cluster} \
         --remote-context CONTEXT --service-account NAMESPACE/NAME --format ArgoCD --secret {secret}`"
    )
}

/// The rotation that the Secret consents to.
fn accepted(secret: &StoredSecret) -> Option<ObjectKey> {
    ObjectKey::parse(secret.annotation(annotation::ACCEPT_FROM)?)
}

/// Remembers the names that it has given out.
struct Planner<'a> {
    facts: &'a Facts,
    joined: Vec<Joined>,
    rotations: BTreeSet<ObjectKey>,
}

/// A cluster that an earlier Secret of this plan joins.
struct Joined {
    name: String,
    id: String,
    server: Server,
}

impl Planner<'_> {
    fn plan(&mut self, key: &ObjectKey, secret: &StoredSecret) -> (Entry, Option<Takeover>) {
        let mut entry = Entry::new(key.clone(), secret.text("server").map(Address::of));
        if let Some(rotation) = rotation_of(key, &self.facts.rotations) {
            describe_rotating(&mut entry, secret, rotation).unwrap_or_else(|error| entry.fail(error));
            return (entry, None);
        }
        let planned = usable_login(key, secret).and_then(|login| Ok(self.take_over(key, secret, login)?));
        match &planned {
            Ok(takeover) => describe_takeover(&mut entry, secret, takeover),
            Err(Obstacle::NothingStored(why)) => {
                (entry.outcome, entry.message) = (Outcome::Skipped, Some(format!("Secret {key} {why}")));
            }
            Err(Obstacle::Refused(error)) => entry.fail(error.clone()),
        }
        (entry, planned.ok())
    }

    fn take_over(
        &mut self,
        key: &ObjectKey,
        secret: &StoredSecret,
        login: StoredLogin,
    ) -> Result<Takeover, Error> {
        let reached = self.facts.reached.get(key).cloned();
        let reached = reached.unwrap_or_else(|| Err(Error::failed("its cluster was not tried")));
        let reached = reached.map_err(|error| error.context(format!("Secret {key}")))?;
        let name = naming::of(key, secret);
        let Reached::AsAdmin { remote, foreign_manager } = reached else {
            let cause =
                format!("the credential in Secret {key} is no administrator's, and cannot join its cluster");
            return Err(Error::failed(cause).with_hint(by_hand(key, &name)));
        };
        let cluster = self.cluster_name(key, &name, &login, &remote)?;
        let token = login.token();
        let own = token.as_ref().and_then(|token| token.claims().account());
        let (account, new_account) = match own.map(|(namespace, name)| ObjectKey::new(namespace, name)) {
            Some(own) if own.is_valid() => (own, None),
            _ => (account::manager(), new_account(key, secret, foreign_manager, &cluster)?),
        };
        let rotation = self.rotation_key(key, secret, &cluster, &name)?;
        self.rotations.insert(rotation.clone());
        self.joined.push(Joined { name: cluster.clone(), id: remote.id, server: login.server.clone() });
        let legacy_token = token.as_ref().and_then(create::legacy_secret_of);
        Ok(Takeover { login, cluster, rotation, account, new_account, legacy_token })
    }

    /// A cluster that already has a name keeps it. Its address and its proxy must match as well as its ID,
    /// since any server can repeat an ID, and behind two proxies one address may be two clusters.
    fn cluster_name(
        &self,
        key: &ObjectKey,
        name: &str,
        login: &StoredLogin,
        remote: &ReachedRemote,
    ) -> Result<String, Error> {
        let (stored, planned) = (&self.facts.clusters, &self.joined);
        let has_id = |it: &&RemoteCluster| is_same_cluster(it.recorded_id(), &remote.id);
        let is_here = |other: &Server| {
            Address::of(&other.url) == login.address() && other.proxy_url == login.server.proxy_url
        };
        let here = || {
            stored.iter().filter(|it| {
                let endpoints = endpoints_of(&it.spec);
                is_here(&endpoints.direct) || is_here(&endpoints.public)
            })
        };
        if let Some(known) = here().find(has_id).or_else(|| here().next()) {
            remote.must_be(Some(known), Purpose::Join)?;
            return Ok(known.name_any());
        }
        let twin = planned.iter().find(|it| it.id == remote.id);
        if let Some(twin) = twin.filter(|twin| is_here(&twin.server)) {
            return Ok(twin.name.clone());
        }
        if let Some(other) =
            stored.iter().find(has_id).map(ResourceExt::name_any).or(twin.map(|it| it.name.clone()))
        {
            let cause = format!(
                "Secret {key} has another address or proxy than the cluster {other}, and the same ID"
            );
            return Err(
                Error::failed(cause).with_hint(format!("if it is that cluster, {}", by_hand(key, &other)))
            );
        }
        let is_taken = names::is_reserved(&names::credential_rotation_name(name))
            || stored.iter().any(|it| it.name_any() == name)
            || planned.iter().any(|it| it.name == name);
        Ok(if is_taken { naming::distinguished(name, &remote.id) } else { name.to_owned() })
    }

    fn rotation_key(
        &self,
        key: &ObjectKey,
        secret: &StoredSecret,
        cluster: &str,
        name: &str,
    ) -> Result<ObjectKey, Error> {
        let is_new = |rotation: &ObjectKey| !self.rotations.contains(rotation);
        match secret.creator().filter(|it| it.namespace == key.namespace).or_else(|| accepted(secret)) {
            // An earlier run got as far as the consent.
            Some(rotation)
                if rotation.is_valid() && rotation.namespace == key.namespace && is_new(&rotation) =>
            {
                Ok(rotation)
            }
            Some(rotation) => {
                Err(Error::failed(format!("Secret {key} is meant for the rotation {rotation}"))
                    .with_hint(format!("to import it, remove its annotation {}", annotation::ACCEPT_FROM)))
            }
            None => {
                let is_promised = |it: &ObjectKey| {
                    self.facts.secrets.iter().any(|(_, other)| accepted(other).as_ref() == Some(it))
                };
                let free = [cluster, name]
                    .map(|it| key.sibling(it))
                    .into_iter()
                    .find(|it| is_new(it) && !is_promised(it));
                Ok(free.unwrap_or_else(|| key.sibling(naming::distinguished(name, &key.name))))
            }
        }
    }
}

/// Someone else's account gets no more rights, since others may hold its tokens.
fn new_account(
    key: &ObjectKey,
    secret: &StoredSecret,
    foreign_manager: Option<ForeignManager>,
    cluster: &str,
) -> Result<Option<Scope>, Error> {
    let scope = Scope::of(secret).ok_or_else(|| {
        Error::failed(format!("Secret {key} has an entry in namespaces that is no namespace's name"))
            .with_hint("separate the names with commas")
    })?;
    match foreign_manager {
        None => Ok(Some(scope)),
        Some(ForeignManager { has_rights: true }) => Ok(None),
        Some(ForeignManager { has_rights: false }) => Err(Error::failed(format!(
            "Secret {key} needs {scope}, which ServiceAccount {} on {cluster} lacks",
            account::manager()
        ))
        .with_hint(format!("grant it that, or to choose another account, {}", by_hand(key, cluster)))),
    }
}

fn describe_rotating(entry: &mut Entry, secret: &StoredSecret, rotation: &Rotation) -> Result<(), Error> {
    (entry.outcome, entry.rotation) = (Outcome::Rotating, Some(rotation.key().clone()));
    if let Ok(spec) = &rotation.spec {
        (entry.cluster, entry.service_account) = (spec.cluster.clone(), Some(spec.service_account.clone()));
    }
    let recorded = secret.annotation(REPLACED_LEGACY_TOKEN).and_then(ObjectKey::parse);
    entry.legacy_token = recorded.filter(|legacy| legacy.is_valid() && entry.cluster.is_some());
    match Readiness::of_rotation(rotation) {
        _ if rotation.is_deleted => {
            Err(Error::failed(format!("TokenRotation {} is being deleted", rotation.key())))
        }
        Readiness::Done => Ok(()),
        Readiness::Waiting(obstacle) | Readiness::Stuck(obstacle) => Err(Error::failed(obstacle)),
    }
}

fn describe_takeover(entry: &mut Entry, secret: &StoredSecret, takeover: &Takeover) {
    let (key, Takeover { cluster, rotation, account, legacy_token, .. }) = (&entry.secret, takeover);
    let (replaced, warning) = match (&takeover.login.credential, legacy_token) {
        (StoredCredential::Certificate { .. }, _) => {
            (Replaced::ClientCertificate, Some(refusals::removal_of(OtherCredential::ClientCertificate, key)))
        }
        (_, Some(_)) => (Replaced::LegacyToken, None),
        (_, None) => (
            Replaced::OtherToken,
            Some(format!("the token in Secret {key} is no legacy token, and is not revoked")),
        ),
    };
    let rights = takeover.new_account.as_ref().map(|scope| {
        format!("Secret {key} holds no ServiceAccount's token, so {cluster} gets ServiceAccount {account}, with {scope}")
    });
    let by_mark = Creator::by_mark(|key| secret.annotations.get(key).or_else(|| secret.labels.get(key)));
    let maker = by_mark
        .map(|it| it.tool)
        .or_else(|| secret.owners.first().map(|it| format!("{} {}", it.kind, it.name)));
    let maker =
        maker.map(|maker| format!("{maker} made Secret {key}, and may write the old credential back"));
    entry.warnings = [warning, rights, maker].into_iter().flatten().collect();
    (entry.cluster, entry.rotation) = (Some(cluster.clone()), Some(rotation.clone()));
    (entry.service_account, entry.replaces) = (Some(account.clone()), Some(replaced));
    entry.legacy_token.clone_from(legacy_token);
}
