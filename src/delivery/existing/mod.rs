//! A consenting Secret in which its owner has written a kubeconfig, or Argo CD's `server` or `config`. Only
//! the credential there is replaced, and only if its server is known to be the token's cluster.

#[cfg(test)]
mod tests;

use std::collections::BTreeSet;

pub use super::document::{Flaw, OtherCredential};
use super::{
    Address, Endpoints, Hidden, Server, StoredSecret,
    document::{Connection, Document, Kind},
    formats,
    receipt::{Fingerprint, Placement, Receipt, Servers, WITHDRAWN},
};
use crate::{
    api::{Format, Target, annotation},
    token::Token,
};

/// Why no token is put in a Secret that consents.
#[derive(Clone, Debug, Eq, PartialEq)]
pub enum Obstacle {
    /// Argo CD has taken its label off, which is how it deletes a cluster whose Secret it did not make.
    Unregistered,
    Unreadable {
        key: String,
        flaw: Flaw,
    },
    SeveralKeys(Vec<String>),
    /// None of its servers is the cluster's, or confirmed.
    UnknownServer(BTreeSet<Address>),
    NoUser(Address),
    SeveralUsers(Address),
    /// The server's user also logs in at this other one.
    SharedUser(Address),
}

impl Obstacle {
    /// The server whose confirmation would remove it, if there is no other to choose.
    pub fn server_to_confirm(&self) -> Option<&Address> {
        match self {
            Self::UnknownServer(servers) if servers.len() == 1 => servers.first(),
            _ => None,
        }
    }
}

/// How a token is put in the owner's document.
pub struct Edit {
    pub key: String,
    document: Document,
    login: Connection,
    /// Those that have to change.
    cas: Vec<(Connection, Option<String>)>,
    servers: Servers,
    /// Only Argo CD's `server` is the owner's, and its `config` is all the operator's.
    pub(super) is_own_document: bool,
}

/// Nothing if the Secret has no such content of its owner's, and so gets the format's keys whole.
pub fn plan(target: &Target, secret: &StoredSecret, endpoints: &Endpoints) -> Result<Option<Edit>, Obstacle> {
    let Some(kind) = Kind::of(target.format) else { return Ok(None) };
    let last = Receipt::of(secret).unwrap_or_default();
    let key = find_key(target, secret, &last)?;
    let argocd_server = secret.text("server").filter(|_| kind == Kind::ArgoCD);
    if argocd_server.is_some() && last.covers(&key) && !formats::has_label(target.format, secret) {
        return Err(Obstacle::Unregistered);
    }
    let was_ours = last.keys.contains(&key);
    let stored = match Document::read(kind, secret, &key) {
        Err(_) if was_ours => None,
        read => read.map_err(|flaw| Obstacle::Unreadable { key: key.clone(), flaw })?,
    };
    let is_own_document = stored.as_ref().is_none_or(|it| was_ours && is_untouched(kind, it, &last));
    if is_own_document && (argocd_server.is_none() || last.keys.contains("server")) {
        return Ok(None);
    }

    let delivered = was_ours.then(|| formats::server_in(target, secret)).flatten();
    let default = endpoints.server_for(target.endpoint, delivered);
    let url = argocd_server.unwrap_or(&default.url);
    let document = match stored {
        Some(stored) if kind == Kind::Kubeconfig || argocd_server.is_some() => Ok(Some(stored)),
        Some(stored) => Document::of_argocd(stored.text().to_owned(), url),
        None => {
            let server = endpoints.at(&Address::of(url)).unwrap_or(&default);
            Document::of_argocd(formats::argocd_config(WITHDRAWN, server), url)
        }
    };
    let Ok(Some(document)) = document else {
        return Err(Obstacle::Unreadable { key, flaw: Flaw::NotAnObject });
    };

    let known = KnownServers {
        endpoints,
        default,
        confirmed: confirmed_server(secret),
        last: &last,
        was_ours,
        is_new: kind == Kind::ArgoCD && argocd_server.is_none(),
    };
    let (login, chosen) = known.choose(&document)?;
    let (mut cas, mut servers) = (Vec::new(), Servers::new());
    for connection in chosen {
        let stored = document.server(connection).ca;
        let followed =
            known.ca_for(connection, stored.as_deref()).filter(|_| document.takes_a_ca(connection));
        let fingerprint = followed.map(Fingerprint::of_ca);
        if let Some(ca) = followed.filter(|_| fingerprint != Some(Fingerprint::of_ca(stored.as_deref()))) {
            cas.push((connection.clone(), ca.map(str::to_owned)));
        }
        let noted = servers.entry(connection.address.clone()).or_default();
        *noted = noted.take().or(fingerprint);
    }
    Ok(Some(Edit { key, login: login.clone(), document, cas, servers, is_own_document }))
}

pub fn confirmed_server(secret: &StoredSecret) -> Option<Address> {
    secret.annotation(annotation::ACCEPT_SERVER).filter(|url| !url.is_empty()).map(Address::of)
}

impl Edit {
    /// Where the token will be sent.
    pub fn address(&self) -> &Address {
        &self.login.address
    }

    /// What is removed, since a client would use it in place of the token.
    pub fn other_credentials(&self) -> Vec<OtherCredential> {
        self.document.other_credentials(&self.login)
    }

    /// The token that is there now.
    pub fn replaced_token(&self) -> Option<Token> {
        Token::parse(self.document.token(&self.login)?).ok()
    }

    pub(super) fn apply(self, token: &Token) -> (Hidden, Placement) {
        let value = self.document.with(&self.login, token.expose(), &self.cas);
        (value, Placement { key: self.key, token: Fingerprint::of(token.expose()), servers: self.servers })
    }
}

/// The note for a document that is written whole, by which a later change of its owner's is recognised.
pub(super) fn whole(target: &Target, token: &Token, server: &Server) -> Option<Placement> {
    Kind::of(target.format).map(|_| Placement {
        key: formats::main_key(target).to_owned(),
        token: Fingerprint::of(token.expose()),
        servers: following(server),
    })
}

fn following(server: &Server) -> Servers {
    [(Address::of(&server.url), Some(Fingerprint::of_ca(server.ca.as_deref())))].into()
}

/// The key that the target names, the format's own, or else the one that holds a kubeconfig.
fn find_key(target: &Target, secret: &StoredSecret, last: &Receipt) -> Result<String, Obstacle> {
    let (main, read) = (formats::main_key(target), |key: &str| Document::read(Kind::Kubeconfig, secret, key));
    let is_open = target.key.is_none() && matches!(target.format, Format::Kubeconfig | Format::Flux);
    if !is_open || last.keys.contains(main) || !matches!(read(main), Ok(None)) {
        return Ok(main.to_owned());
    }
    let is_theirs = |key: &&String| secret.data.contains_key(*key) && !last.keys.contains(*key);
    if let Some(key) = last.credential.as_ref().map(|placed| &placed.key).filter(is_theirs) {
        return Ok(key.clone());
    }
    let holds_one = |key: &&String| {
        secret.text(key).is_some_and(|text| text.contains("clusters") && text.contains("contexts"))
            && !matches!(read(key), Ok(None))
    };
    match &secret.data.keys().filter(is_theirs).filter(holds_one).cloned().collect::<Vec<_>>()[..] {
        [] => Ok(main.to_owned()),
        [key] => Ok(key.clone()),
        keys => Err(Obstacle::SeveralKeys(keys.to_vec())),
    }
}

/// Whether a document that the operator wrote whole is still as it was written.
fn is_untouched(kind: Kind, document: &Document, last: &Receipt) -> bool {
    let [connection] = &document.connections[..] else { return false };
    let (server, token) = (document.server(connection), document.token(connection).unwrap_or_default());
    let rendered = match kind {
        Kind::ArgoCD => Some(formats::argocd_config(token, &server)),
        Kind::Kubeconfig => Token::parse(token)
            .ok()
            .map(|token| formats::kubeconfig(&token, &server, formats::cluster_name_in(document))),
    };
    rendered.as_deref() == Some(document.text())
        && last.credential.as_ref().is_none_or(|placed| placed.servers == following(&server))
}

/// The servers that lead to the token's cluster.
struct KnownServers<'a> {
    endpoints: &'a Endpoints,
    /// The one that a Secret of the operator's own would get.
    default: Server,
    confirmed: Option<Address>,
    last: &'a Receipt,
    /// The operator has written the document whole before.
    was_ours: bool,
    /// The Secret has no server yet, and gets the default.
    is_new: bool,
}

impl KnownServers<'_> {
    /// The connections that get the token, and the first of them. They all have one user.
    fn choose<'d>(&self, document: &'d Document) -> Result<(&'d Connection, Vec<&'d Connection>), Obstacle> {
        let all = || document.connections.iter();
        let is_confirmed = |it: &&Connection| self.confirmed.as_ref() == Some(&it.address);
        let is_known = |it: &&Connection| is_confirmed(it) || self.is_the_clusters(&it.address);
        let mut chosen = Vec::from_iter(all().filter(is_confirmed));
        if chosen.is_empty() {
            chosen.extend(all().filter(is_known));
        }
        let Some(first) = chosen.first() else {
            return Err(Obstacle::UnknownServer(all().map(|it| it.address.clone()).collect()));
        };
        let Some(login) = chosen.iter().find(|it| it.user.is_some()) else {
            return Err(Obstacle::NoUser(first.address.clone()));
        };
        if chosen.iter().any(|it| it.user.is_some() && it.user != login.user) {
            return Err(Obstacle::SeveralUsers(login.address.clone()));
        }
        let of_that_user = Vec::from_iter(all().filter(|it| it.user == login.user));
        match of_that_user.iter().find(|it| !is_known(it)) {
            Some(other) => Err(Obstacle::SharedUser(other.address.clone())),
            None => Ok((login, of_that_user)),
        }
    }

    /// While the public address cannot be read, one that has had a token before is taken for it.
    fn is_the_clusters(&self, address: &Address) -> bool {
        let has_had_a_token = match &self.last.credential {
            Some(placed) => placed.servers.contains_key(address),
            None => self.was_ours,
        };
        self.endpoints.at(address).is_some() || (self.endpoints.is_in_doubt() && has_had_a_token)
    }

    /// The CA that a connection is to have, or nothing if the one that it has is its owner's choice.
    fn ca_for<'s>(&'s self, connection: &Connection, stored: Option<&'s str>) -> Option<Option<&'s str>> {
        let (address, fingerprint) = (&connection.address, Fingerprint::of_ca(stored));
        let server = self.endpoints.at(address);
        // A gateway that has no CA is publicly trusted, whatever the cluster is.
        if server.is_none() && stored.is_none() {
            return None;
        }
        let wanted = server.unwrap_or(&self.default).ca.as_deref();
        let was_following = match &self.last.credential {
            Some(placed) => placed.servers.get(address).is_some_and(|ca| ca.as_ref() == Some(&fingerprint)),
            None => self.was_ours || (self.is_new && stored.is_none()),
        };
        if was_following && self.endpoints.is_in_doubt() && !address.is_in_cluster() {
            return Some(stored);
        }
        (was_following || fingerprint == Fingerprint::of_ca(wanted)).then_some(wanted)
    }
}
