//! From a token that was found to its cluster and its rotation: gathers what [`crate::leak`] judges.
//!
//! A token is sent to no cluster before its credential ID or a UID has shown the cluster to be its own.

use std::{collections::BTreeSet, time::Duration};

use futures::{StreamExt, stream};
use kube::core::PartialObjectMeta;

use super::{
    CONCURRENCY,
    error::Error,
    handle::ClusterHandle,
    remote::CallersRemote,
    session::{Listed, Session},
    stored_tokens,
};
use crate::{
    api::names::ObjectKey,
    cluster::{Cluster, Connection, ObjectRef},
    evidence::{Credential, ExecMarker, Verdict},
    fault::Found,
    leak::{self, BoundTo, ClusterRef, Facts, FoundToken, Place, Presence, Probe, Role, Side, TokenClass},
    rotation::Rotation,
    token::Token,
};

/// The clusters that the caller has named, each with the flags that named it.
pub struct Clusters {
    pub session: Session,
    pub connection: Connection,
    pub remote: Option<(CallersRemote, Connection)>,
}

impl Clusters {
    pub async fn identify(&self, tokens: &[Token]) -> Vec<FoundToken> {
        let rotations = candidates(&self.session, tokens).await;
        stream::iter(tokens)
            .map(|token| self.identify_one(token, &rotations))
            .buffered(CONCURRENCY)
            .collect()
            .await
    }

    /// Like [`Self::identify`], but fails if a call does. `sends_all` also sends a legacy token, and a lone token
    /// whose cluster is unknown.
    pub async fn inspect(&self, tokens: &[Token], sends_all: bool) -> Result<Vec<FoundToken>, Error> {
        let mut all = self.identify(tokens).await;
        for found in &mut all {
            if let TokenClass::Failed { cause, hint } = &found.class {
                return Err(Error { hint: hint.clone(), ..Error::failed(cause) });
            }
            // Among several, the user may not have meant one that is from elsewhere.
            let may_be_sent = found.issuer.is_some() || found.place.is_none() && tokens.len() == 1;
            if sends_all && may_be_sent && found.probe.is_none() {
                found.probe = Some(probe(self.cluster_of(found), &found.token).await?);
            }
        }
        Ok(all)
    }

    /// The token's own cluster, or else the home cluster.
    pub fn cluster_of(&self, found: &FoundToken) -> &Cluster {
        match (&self.remote, found.cluster().side) {
            (Some((remote, _)), Side::Remote) => &remote.cluster,
            _ => &self.session.cluster,
        }
    }

    async fn identify_one(&self, token: &Token, rotations: &[Listed]) -> FoundToken {
        let mut found = FoundToken {
            token: token.clone(),
            class: TokenClass::Forged,
            place: rotations.iter().find_map(|listed| place(listed, token)),
            home: describe(Side::Home, self.session.handle(), &self.connection),
            issuer: None,
            binding: Presence::Unknown,
            account_presence: Presence::Unknown,
            probe: None,
            seen_at: self.session.cluster.now(),
        };
        if leak::has_valid_names(token) {
            let class = self.examine(&mut found).await;
            found.class =
                class.unwrap_or_else(|Error { cause, hint, .. }| TokenClass::Failed { cause, hint });
        }
        found
    }

    async fn examine(&self, found: &mut FoundToken) -> Result<TokenClass, Error> {
        found.account_presence = self.find_issuer(found).await?;
        let (token, cluster) = (&found.token, self.cluster_of(found));
        let is_stored = match &found.place {
            Some(place) if !matches!(place.role, Role::Retired(_)) => {
                is_stored(&self.session.cluster, &place.rotation, token).await
            }
            _ => found.binding.holds(token),
        };
        // The API server would record a use of a legacy token that its Secret still holds.
        let may_count_as_use = token.claims().legacy_secret.is_some() && !found.binding.is_gone();
        if found.issuer.is_some() && !may_count_as_use {
            match probe(cluster, token).await {
                Ok(probe) => found.probe = Some(probe),
                // A probe that fails must not keep a token that is known to be ours from being revoked.
                Err(error) if is_stored != Some(true) => return Err(error),
                Err(_) => {}
            }
        }
        found.seen_at = cluster.clock(Duration::ZERO).await.now();
        let class = TokenClass::of(&Facts {
            role: found.place.as_ref().map(|place| &place.role),
            feeds_hub: found.place.as_ref().is_some_and(|place| place.rotation.status.feeds_hub),
            has_issuer: found.issuer.is_some(),
            account: &found.account_presence,
            binding: &found.binding,
            is_stored,
            verdict: found.verdict(),
            has_expired: token.expires_at().is_some_and(|expiry| expiry <= found.seen_at),
        });
        Ok(match class {
            TokenClass::Unmanaged if found.binding.stands() => {
                exec_marker(cluster, token).await?.map_or(class, |marker| TokenClass::Exec(marker.requester))
            }
            class => class,
        })
    }

    /// Sets the token's issuer and binding. Returns what is left of its ServiceAccount at the issuer or, if there is
    /// no issuer, at home.
    async fn find_issuer(&self, found: &mut FoundToken) -> Result<Presence, Error> {
        let home = (Side::Home, self.session.handle(), &self.connection, None);
        let remote = self.remote.iter().map(|(remote, connection)| {
            let handle = ClusterHandle::remote(&remote.cluster, &*self.session.progress);
            (Side::Remote, handle, connection, Some(remote.id.as_str()))
        });
        let mut at_home = None;
        for (side, handle, connection, id) in [home].into_iter().chain(remote) {
            let (account, binding) = look_up(handle, &found.token).await?;
            let has_its_uid =
                account.stands() || binding.stands() || binding.holds(&found.token) == Some(true);
            if has_its_uid || found.place.as_ref().is_some_and(|place| place.is_issued_by(id)) {
                (found.issuer, found.binding) = (Some(describe(side, handle, connection)), binding);
                return Ok(account);
            }
            at_home.get_or_insert(account);
        }
        // A backup of another cluster, restored here, brings that cluster's credential IDs along.
        found.place.take_if(|place| !place.rotation.is_remote());
        Ok(at_home.unwrap_or(Presence::Unknown))
    }
}

fn describe(side: Side, handle: ClusterHandle<'_>, connection: &Connection) -> ClusterRef {
    let (flags, remote_flags) = (connection.as_flags(""), connection.as_flags("remote-"));
    ClusterRef { side, name: handle.to_string(), url: handle.cluster.url(), flags, remote_flags }
}

fn place(listed: &Listed, token: &Token) -> Option<Place> {
    Place::find(&listed.rotation, listed.created_at(), token)
}

/// The rotations that the tokens may be from, as far as the caller may read them. A marker's name mostly says
/// which, and spares a list of them all.
async fn candidates(session: &Session, tokens: &[Token]) -> Vec<Listed> {
    let named: BTreeSet<ObjectKey> =
        tokens.iter().flat_map(leak::named_by_marker).filter(ObjectKey::is_valid).collect();
    let reads = stream::iter(&named).map(|key| session.read(key)).buffered(CONCURRENCY);
    let mut rotations: Vec<Listed> = reads.filter_map(async |read| read.ok().flatten()).collect().await;
    let is_unplaced = |token: &Token| {
        let claims = token.claims();
        claims.jti.is_some()
            && claims.kubernetes.pod.is_none()
            && rotations.iter().all(|listed| place(listed, token).is_none())
    };
    if tokens.iter().any(is_unplaced) {
        match session.list(None, None).await {
            Ok(all) => rotations.extend(all),
            // With `spec.remote.name`, a marker's name tells only the rotation's namespace.
            Err(_) => {
                for namespace in BTreeSet::from_iter(named.iter().map(|key| &key.namespace)) {
                    rotations.extend(session.list(Some(namespace), None).await.unwrap_or_default());
                }
            }
        }
    }
    rotations
}

/// What the cluster has of the token's ServiceAccount, and of the object that the token is bound to.
async fn look_up(handle: ClusterHandle<'_>, token: &Token) -> Result<(Presence, Presence), Error> {
    let key = leak::account(token);
    let read = async |object: ObjectRef, uid: Option<&str>| {
        let found: Found<PartialObjectMeta> = handle.cluster.read_object(&object).await;
        presence(handle, &object, found, |found| Presence::of(found.map(|it| it.metadata), uid))
    };
    let account = read(ObjectRef::core("ServiceAccount", &key), leak::account_uid(token)).await?;
    let Some(BoundTo { kind, name, uid }) = BoundTo::of(token) else {
        return Ok((account, Presence::NotNamed));
    };
    let namespace = kind.is_namespaced().then_some(key.namespace.as_str());
    let object = ObjectRef::new(kind.api_version(), &kind.to_string(), namespace, name);
    let binding = match uid {
        Some(_) => read(object, uid).await?,
        None => presence(
            handle,
            &object,
            handle.cluster.read_occupant(&key.sibling(name)).await,
            Presence::of_legacy,
        )?,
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

/// The Secret that the token is bound to, if `exec` made it.
async fn exec_marker(cluster: &Cluster, token: &Token) -> Result<Option<ExecMarker>, Error> {
    let bound = token.claims().kubernetes.secret.as_ref();
    let Some(bound) = bound.filter(|it| ExecMarker::could_be_named(&it.name)) else { return Ok(None) };
    let secret = cluster.read_secret(&leak::account(token).sibling(&bound.name)).await?;
    Ok(secret.filter(|it| it.uid == bound.uid).and_then(|it| ExecMarker::read(&bound.name, &it)))
}

/// Nothing if the caller may not read the rotation's tokens.
async fn is_stored(home: &Cluster, rotation: &Rotation, token: &Token) -> Option<bool> {
    let stored = match stored_tokens::read_ledger(home, rotation).await {
        Some(ledger) => ledger.in_use().cloned().collect(),
        None => stored_tokens::read_targets(home, rotation).await.ok()?,
    };
    let mut tokens = stored.iter().filter_map(|issued| issued.token.as_ref());
    tokens.find(|stored| stored.claims().jti == token.claims().jti).map(|stored| stored == token)
}

/// A token that was found may be dead, and no other is at hand as a control.
async fn probe(cluster: &Cluster, token: &Token) -> Result<Probe, Error> {
    let send = async |own_audience| {
        let credential = Credential { own_audience, ..Credential::new(token.clone()) };
        Ok::<_, Error>(Probe { review: cluster.probe(&credential).await?, credential })
    };
    let for_the_server = send(false).await?;
    // By default the API server's audience is the issuer.
    let claims = token.claims();
    let may_have_own_audience = !claims.aud.is_empty() && !claims.aud.contains(&claims.iss);
    match for_the_server.review.verdict() {
        Verdict::Rejected | Verdict::Unjudged if may_have_own_audience => send(true).await,
        _ => Ok(for_the_server),
    }
}
