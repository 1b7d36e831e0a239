//! A consenting Secret in which its owner has written a kubeconfig, or Argo CD's `server` or `config`. Only
//! the credential there is replaced, and only if its server is known to be the token's cluster.

mod obstacle;
mod servers;
#[cfg(test)]
mod tests;

pub use self::obstacle::Obstacle;
use self::servers::{KnownServers, WantedCa};
pub use super::document::{Flaw, OtherCredential};
use super::{
    Address, Endpoints, Hidden, Server, StoredSecret,
    argocd::{self, CONFIG, SERVER},
    document::{Connection, Document, Kind},
    formats,
    receipt::{Fingerprint, Placement, Receipt, Servers, WITHDRAWN},
};
use crate::{
    api::{Format, Target, annotation},
    token::Token,
};

/// How a token is put in the owner's document.
pub struct Edit {
    pub key: String,
    document: Document,
    login: Connection,
    /// The connections whose CA has to change, each with its new CA.
    cas: Vec<(Connection, Option<String>)>,
    servers: Servers,
    /// Only Argo CD's `server` is the owner's, and its `config` is all the operator's.
    pub(super) is_own_document: bool,
}

/// Plans the edit of the owner's document. `None` if the Secret has no such document or server, and so gets the
/// format's keys whole.
pub fn plan(target: &Target, secret: &StoredSecret, endpoints: &Endpoints) -> Result<Option<Edit>, Obstacle> {
    let last = Receipt::of(secret).unwrap_or_default();
    if let Some(obstacle) = obstacle_in_own(target, secret).or_else(|| other_format(target, secret, &last)) {
        return Err(obstacle);
    }
    let Some(kind) = Kind::of(target.format) else { return Ok(None) };
    let key = find_key(target, secret, &last)?;
    let argocd_server = secret.text(SERVER).filter(|_| kind == Kind::ArgoCD);
    if argocd_server.is_some() && last.covers(&key) && !formats::has_label(target.format, secret) {
        return Err(Obstacle::Unregistered);
    }
    let was_ours = last.keys.contains(&key);
    let stored = match Document::read(kind, secret, &key) {
        Err(_) if was_ours => None,
        read => read.map_err(|flaw| Obstacle::Unreadable { key: key.clone(), flaw })?,
    };
    let is_own_document = stored.as_ref().is_none_or(|it| was_ours && is_untouched(kind, it, &last));
    if is_own_document && (argocd_server.is_none() || last.keys.contains(SERVER)) {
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
        let noted = servers.entry(connection.address.clone()).or_default();
        if let WantedCa::Following(ca) = known.ca_for(connection, stored.as_deref())
            && document.takes_a_ca(connection)
        {
            let fingerprint = Fingerprint::of_ca(ca);
            if fingerprint != Fingerprint::of_ca(stored.as_deref()) {
                cas.push((connection.clone(), ca.map(str::to_owned)));
            }
            noted.get_or_insert(fingerprint);
        }
    }
    Ok(Some(Edit { key, login: login.clone(), document, cas, servers, is_own_document }))
}

/// The only obstacle that also applies to a Secret that the operator owns.
pub fn obstacle_in_own(target: &Target, secret: &StoredSecret) -> Option<Obstacle> {
    argocd::would_overwrite(target, secret)
        .then(|| Obstacle::OtherFormat { key: formats::main_key(target).to_owned(), format: Format::ArgoCD })
}

/// The obstacle if the target's key holds a document of the owner's that the target's format cannot edit, and
/// would write over.
fn other_format(target: &Target, secret: &StoredSecret, last: &Receipt) -> Option<Obstacle> {
    let key = Some(formats::main_key(target)).filter(|key| !last.keys.contains(*key))?;
    let holds = |kind| matches!(Document::read(kind, secret, key), Ok(Some(_)));
    let is_argocd_config = key == CONFIG && secret.text(SERVER).is_some();
    let format = match Kind::of(target.format) {
        None | Some(Kind::ArgoCD) if holds(Kind::Kubeconfig) => Format::Kubeconfig,
        None | Some(Kind::Kubeconfig)
            if is_argocd_config && holds(Kind::ArgoCD) && !holds(Kind::Kubeconfig) =>
        {
            Format::ArgoCD
        }
        _ => return None,
    };
    Some(Obstacle::OtherFormat { key: key.to_owned(), format })
}

/// Whether the Secret has a server of its owner's, so that no address is written to it.
pub fn keeps_its_server(target: &Target, secret: &StoredSecret, endpoints: &Endpoints) -> bool {
    (target.format != Format::ArgoCD || secret.text(SERVER).is_some())
        && !matches!(plan(target, secret, endpoints), Ok(None))
}

fn confirmed_server(secret: &StoredSecret) -> Option<Address> {
    secret.annotation(annotation::ACCEPT_SERVER).filter(|url| !url.is_empty()).map(Address::of)
}

impl Edit {
    /// Where the token will be sent.
    pub fn address(&self) -> &Address {
        &self.login.address
    }

    /// The credentials that the edit removes, since a client would use them in place of the token.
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

/// The receipt's entry for a document that is written whole. It shows later whether the owner has changed the
/// document.
pub(super) fn whole(target: &Target, token: &Token, server: &Server) -> Option<Placement> {
    Kind::of(target.format).map(|_| Placement {
        key: formats::main_key(target).to_owned(),
        token: Fingerprint::of(token.expose()),
        servers: following(server),
    })
}

/// One server, whose CA follows the cluster's.
fn following(server: &Server) -> Servers {
    [(Address::of(&server.url), Some(Fingerprint::of_ca(server.ca.as_deref())))].into()
}

/// The key that the target names, the format's own, or else the one that holds a kubeconfig.
fn find_key(target: &Target, secret: &StoredSecret, last: &Receipt) -> Result<String, Obstacle> {
    let (main, read) = (formats::main_key(target), |key: &str| Document::read(Kind::Kubeconfig, secret, key));
    if !formats::takes_any_key(target) || last.keys.contains(main) || !matches!(read(main), Ok(None)) {
        return Ok(main.to_owned());
    }
    let is_theirs = |key: &&String| secret.data.contains_key(*key) && !last.keys.contains(*key);
    if let Some(key) = last.credential.as_ref().map(|placed| &placed.key).filter(is_theirs) {
        return Ok(key.clone());
    }
    let holds_one = |key: &&String| {
        // Without its zeros, a kubeconfig that PowerShell saved as UTF-16 is found too.
        let text = String::from_utf8_lossy(secret.data[*key].expose()).replace('\0', "");
        text.contains("clusters") && text.contains("contexts") && !matches!(read(key), Ok(None))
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
