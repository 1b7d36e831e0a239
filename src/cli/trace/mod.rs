//! From a token that was found to its cluster, its rotation, and what would kill it.
//!
//! Two clusters can have the same names, so a token is placed only by its credential ID and by UIDs. It is sent
//! to no cluster before one of those has shown the cluster to be its own.

mod advice;
mod binding;
mod place;
mod standing;

use std::path::Path;

use futures::{StreamExt, stream};

use self::standing::Facts;
pub use self::{
    advice::claimed,
    binding::{Binding, Presence},
    place::{Place, Role},
    standing::Standing,
};
use super::{
    output::{self, Terminal},
    remote::RemoteAccess,
    session::Globals,
    stream::Stream,
};
use crate::{
    api::{Cause, RetiredToken},
    cluster::{Cluster, Connection},
    evidence::{Credential, LEEWAY, Review, Verdict},
    hub,
    rotation::Rotation,
    time::Time,
    token::{Scan, Token},
    workflows::{
        CONCURRENCY, ClusterHandle, Error,
        remote::CallersRemote,
        session::{Listed, Session},
        stored_tokens,
    },
};

pub struct Finds {
    pub tokens: Vec<Token>,
    /// False if the text may hold more, which the user has been told.
    pub are_all: bool,
}

/// The tokens in a file. It is an error if there are none.
pub fn find_tokens(path: &Path) -> Result<Finds, Error> {
    if path == "-" && std::io::IsTerminal::is_terminal(&std::io::stdin()) {
        output::note("Paste the text, then press Enter and Ctrl-D.");
    }
    let mut stream = Stream::open(path)?;
    let Scan { tokens, has_other_jwts, has_fragments, error, .. } = Scan::of(&mut stream);
    let name = stream.name().to_owned();
    let doubt = error.map(|error| stream.failure(&error).to_string()).or(has_fragments.then(|| {
        format!("{name} holds a token that is cut or broken up, which cannot be traced: put it together, and run this again")
    }));
    drop(stream);
    if tokens.is_empty() {
        return Err(Error::failed(doubt.unwrap_or(match has_other_jwts {
            true => format!("{name} holds a JWT, but not a ServiceAccount's token"),
            false => format!(
                "{name} is not a token, and holds none: a token is three base64url parts joined by dots, and begins with eyJ"
            ),
        })));
    }
    if has_other_jwts {
        output::warn(&format!(
            "{name} also holds a JWT that is not a ServiceAccount's token, which is passed over"
        ));
    }
    doubt.iter().for_each(|doubt| output::warn(doubt));
    Ok(Finds { tokens, are_all: doubt.is_none() })
}

/// The clusters that the caller has named.
pub struct Tracer {
    pub session: Session,
    home_connection: Connection,
    remote: Option<(CallersRemote, Connection)>,
}

/// A cluster that a token came from.
#[derive(Clone, Copy)]
pub struct Issuer<'a> {
    pub handle: ClusterHandle<'a>,
    connection: &'a Connection,
}

pub struct Trace<'a> {
    pub token: &'a Token,
    pub standing: Standing,
    pub place: Option<Place>,
    /// Absent if none of the caller's clusters is known to be the token's own.
    pub issuer: Option<Issuer<'a>>,
    /// What is left of the object that it is bound to.
    pub binding: Presence,
    /// What is left of its ServiceAccount.
    pub account_presence: Presence,
    /// Absent if it was not sent.
    pub probe: Option<Probe>,
    home: Issuer<'a>,
}

pub struct Probe {
    pub review: Review,
    /// As it was sent last.
    pub credential: Credential,
}

impl Tracer {
    pub async fn connect(globals: &Globals, access: &RemoteAccess) -> Result<Self, Error> {
        let (session, remote) = (globals.connect().await?, access.identify(globals).await?);
        Ok(Self {
            session,
            home_connection: globals.connection.clone(),
            remote: remote.zip(access.connection(globals)),
        })
    }

    pub async fn trace<'a>(&'a self, tokens: &'a [Token]) -> Vec<Trace<'a>> {
        let rotations = place::candidates(&self.session, tokens).await;
        stream::iter(tokens)
            .map(|token| self.trace_one(token, &rotations))
            .buffered(CONCURRENCY)
            .collect()
            .await
    }

    fn home(&self) -> Issuer<'_> {
        Issuer { handle: self.session.handle(), connection: &self.home_connection }
    }

    async fn trace_one<'a>(&'a self, token: &'a Token, rotations: &[Listed]) -> Trace<'a> {
        let home = self.home();
        let mut trace = Trace {
            token,
            standing: Standing::Forged,
            place: rotations.iter().find_map(|listed| Place::find(listed, token)),
            issuer: None,
            binding: Presence::Unknown,
            account_presence: Presence::Unknown,
            probe: None,
            home,
        };
        if binding::has_valid_names(token) {
            let standing = self.examine(&mut trace).await;
            trace.standing = standing.unwrap_or_else(|error| Standing::Failed(error.to_string()));
        }
        trace
    }

    async fn examine<'a>(&'a self, trace: &mut Trace<'a>) -> Result<Standing, Error> {
        let (token, home) = (trace.token, &self.session.cluster);
        trace.account_presence = self.find_issuer(trace).await?;
        let is_stored = match &trace.place {
            Some(place) if !matches!(place.role, Role::Retired(_)) => {
                is_stored(home, &place.rotation, token).await
            }
            _ => trace.binding.holds(token),
        };
        // The API server would record a use of a legacy token that its Secret still holds.
        let may_count_as_use = token.claims().legacy_secret.is_some() && !trace.binding.is_gone();
        if let Some(issuer) = trace.issuer.filter(|_| !may_count_as_use) {
            match Probe::send(issuer.handle.cluster, token).await {
                Ok(probe) => trace.probe = Some(probe),
                // A probe that fails must not keep a token that is known to be ours from being revoked.
                Err(error) if is_stored != Some(true) => return Err(error),
                Err(_) => {}
            }
        }
        let now = trace
            .issuer
            .map_or(home, |issuer| issuer.handle.cluster)
            .clock(std::time::Duration::ZERO)
            .await
            .now();
        Ok(Standing::of(&Facts {
            role: trace.place.as_ref().map(|place| &place.role),
            feeds_hub: trace.place.as_ref().is_some_and(|place| place.rotation.status.feeds_hub),
            has_issuer: trace.issuer.is_some(),
            account: &trace.account_presence,
            binding: &trace.binding,
            is_stored,
            verdict: trace.probe.as_ref().map(|probe| probe.review.verdict()),
            has_expired: token.expires_at().is_some_and(|expiry| expiry <= now),
        }))
    }

    /// Returns what is left of its ServiceAccount there or, if there is no issuer, at home.
    async fn find_issuer<'a>(&'a self, trace: &mut Trace<'a>) -> Result<Presence, Error> {
        let remote = self.remote.iter().map(|(remote, connection)| {
            (
                Issuer { handle: ClusterHandle::remote(&remote.cluster, &Terminal), connection },
                Some(&remote.id),
            )
        });
        let mut at_home = None;
        for (issuer, id) in [(self.home(), None)].into_iter().chain(remote) {
            let (account, binding) = binding::look_up(issuer.handle, trace.token).await?;
            let has_its_uid =
                account.stands() || binding.stands() || binding.holds(trace.token) == Some(true);
            if has_its_uid || trace.place.as_ref().is_some_and(|place| is_issued_by(place, id)) {
                (trace.issuer, trace.binding) = (Some(issuer), binding);
                return Ok(account);
            }
            at_home.get_or_insert(account);
        }
        // A backup of another cluster, restored here, brings that cluster's credential IDs along.
        trace.place.take_if(|place| !place.rotation.is_remote());
        Ok(at_home.unwrap_or(Presence::Unknown))
    }
}

/// `remote_id` is absent for the home cluster.
fn is_issued_by(place: &Place, remote_id: Option<&String>) -> bool {
    let has_moved = matches!(&place.role, Role::Retired(record) if record.cause == Cause::ClusterChanged);
    match place.rotation.named_remote() {
        None => remote_id.is_none() && !place.is_inherited,
        Some(_) => {
            remote_id.is_some_and(|id| hub::is_same_cluster(place.rotation.status.cluster_id.as_deref(), id))
                && !has_moved
        }
    }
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

impl Trace<'_> {
    /// The operator's record, if the token is retired.
    pub fn record(&self) -> Option<&RetiredToken> {
        match &self.place.as_ref()?.role {
            Role::Retired(record) => Some(record),
            _ => None,
        }
    }

    /// By the clock of its own cluster, if that is at hand.
    pub fn now(&self) -> Time {
        self.issuer.unwrap_or(self.home).handle.cluster.now()
    }

    pub fn verdict(&self) -> Option<Verdict> {
        self.probe.as_ref().map(|probe| probe.review.verdict())
    }

    /// Whether it was just seen rejected, or seen to have lost an object that it needs.
    pub fn was_seen_dead(&self) -> bool {
        let has_lost_an_object = [&self.binding, &self.account_presence].iter().any(|it| it.is_gone());
        self.verdict() == Some(Verdict::Rejected) || (self.issuer.is_some() && has_lost_an_object)
    }

    /// Whether the API server may still accept it although it has ended, so that no 401 can be believed yet.
    pub fn may_be_in_leeway(&self, now: Time) -> bool {
        let presences = [&self.binding, &self.account_presence];
        let has_just_expired =
            self.token.expires_at().is_some_and(|expiry| (expiry..expiry + LEEWAY).contains(&now));
        !presences.iter().any(|it| matches!(it, Presence::Gone))
            && (has_just_expired || presences.iter().any(|it| matches!(it, Presence::Held)))
    }
}

impl Probe {
    /// A token that was found may be dead, and no other is at hand as a control.
    pub async fn send(cluster: &Cluster, token: &Token) -> Result<Self, Error> {
        let send = async |own_audience| {
            let credential = Credential { own_audience, ..Credential::new(token.clone()) };
            Ok::<_, Error>(Self { review: cluster.probe(&credential).await?, credential })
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
}
