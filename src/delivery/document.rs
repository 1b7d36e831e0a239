//! A kubeconfig or Argo CD's `config` as it is stored. It is kept as a tree and not as a struct, so that a
//! setting that we do not know survives an edit.

use std::collections::BTreeMap;

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Map, Value};

use super::{Address, Hidden, Server, StoredSecret, argocd};
use crate::{
    api::{Format, names::shorten, rules::MAX_SERVER_LENGTH},
    json::items,
    url::ProxyUrl,
};

/// Anyone who can write a target decides what is parsed here, at each reconcile.
const MAX_BYTES: usize = 256 * 1024;
const MAX_NODES: usize = 16 * 1024;
const MAX_DEPTH: usize = 32;
const MAX_ENTRIES: usize = 256;
/// If a value occurs in the text more than once, this many occurrences are tried for its replacement.
const MAX_PLACES: usize = 8;

#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Kind {
    ArgoCD,
    Kubeconfig,
}

/// What a kind of document calls its settings.
struct Fields {
    token: &'static str,
    ca: &'static str,
    tls_name: &'static str,
    /// A client refuses a CA beside one of these.
    instead_of_ca: &'static [&'static str],
}

const ARGOCD: Fields =
    Fields { token: "bearerToken", ca: "caData", tls_name: "serverName", instead_of_ca: &["insecure"] };
const KUBECONFIG: Fields = Fields {
    token: "token",
    ca: "certificate-authority-data",
    tls_name: "tls-server-name",
    instead_of_ca: &["insecure-skip-tls-verify", "certificate-authority"],
};
const ARGOCD_TLS: &str = "tlsClientConfig";

/// A way to log in that a client would use in place of the token.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum OtherCredential {
    ClientCertificate,
    Password,
    Plugin,
    TokenFile,
}

impl OtherCredential {
    const ALL: [Self; 4] = [Self::ClientCertificate, Self::Password, Self::Plugin, Self::TokenFile];

    /// The settings that hold this credential, in both kinds of document.
    fn fields(self) -> &'static [&'static str] {
        match self {
            Self::ClientCertificate => &[
                "certData",
                "keyData",
                "client-certificate",
                "client-certificate-data",
                "client-key",
                "client-key-data",
            ],
            Self::Password => &["username", "password"],
            Self::Plugin => &["execProviderConfig", "awsAuthConfig", "exec", "auth-provider"],
            Self::TokenFile => &["tokenFile"],
        }
    }
}

/// Why a value cannot be edited. A parser's error is not kept, as it may quote a credential.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Flaw {
    NotAnObject,
    NotUtf8,
    NotYaml,
    TooLarge,
    RepeatedName,
}

/// A parsed document. It holds credentials, so it has no `Debug`.
pub struct Document {
    pub kind: Kind,
    text: String,
    tree: Value,
    /// The current context's connection comes first.
    pub connections: Vec<Connection>,
}

/// A server, and who logs in there. A kubeconfig has one for each context, and for each cluster without one.
#[derive(Clone)]
pub struct Connection {
    pub address: Address,
    /// The JSON pointer to the user's settings. Absent if the kubeconfig has no user for this cluster.
    pub user: Option<String>,
    /// The JSON pointer to the TLS settings.
    tls: String,
    url: String,
}

impl Kind {
    pub fn of(format: Format) -> Option<Self> {
        match format {
            Format::ArgoCD => Some(Self::ArgoCD),
            Format::Kubeconfig | Format::Flux | Format::JenkinsFile => Some(Self::Kubeconfig),
            Format::Token | Format::JenkinsText => None,
        }
    }

    fn fields(self) -> &'static Fields {
        match self {
            Self::ArgoCD => &ARGOCD,
            Self::Kubeconfig => &KUBECONFIG,
        }
    }
}

impl Document {
    /// Nothing if the key is absent, or holds only a placeholder.
    pub fn read(kind: Kind, secret: &StoredSecret, key: &str) -> Result<Option<Self>, Flaw> {
        let Some(value) = secret.data.get(key) else { return Ok(None) };
        if value.expose().len() > MAX_BYTES {
            return Err(Flaw::TooLarge);
        }
        let text = String::from_utf8(value.expose().to_vec()).map_err(|_| Flaw::NotUtf8)?;
        match kind {
            Kind::ArgoCD => Self::of_argocd(text, secret.text(argocd::SERVER).unwrap_or_default()),
            Kind::Kubeconfig => Self::of_kubeconfig(text),
        }
    }

    pub fn of_argocd(text: String, url: &str) -> Result<Option<Self>, Flaw> {
        let tree = match parse(Kind::ArgoCD, &text) {
            _ if text.trim().is_empty() => return Ok(None),
            Some(Value::Object(fields)) if fields.is_empty() => return Ok(None),
            Some(tree) if tree.is_object() => tree,
            _ => return Err(Flaw::NotAnObject),
        };
        let mut names = tree.as_object().into_iter().flat_map(Map::keys);
        let tls =
            names.rfind(|name| name.eq_ignore_ascii_case(ARGOCD_TLS)).map_or(ARGOCD_TLS, String::as_str);
        let connection = Connection::new(url, Some(String::new()), format!("/{tls}"));
        Ok(Some(Self { kind: Kind::ArgoCD, text, tree, connections: vec![connection] }))
    }

    fn of_kubeconfig(text: String) -> Result<Option<Self>, Flaw> {
        let tree = parse(Kind::Kubeconfig, &text).ok_or(Flaw::NotYaml)?;
        let (clusters, users) = (index(&tree, "clusters")?, index(&tree, "users")?);
        let mut contexts = Vec::from_iter(index(&tree, "contexts")?);
        contexts.sort_by_key(|(name, _)| tree["current-context"] != *name);
        let connect = |cluster: usize, user: Option<&usize>| {
            let url = tree["clusters"][cluster]["cluster"]["server"].as_str()?;
            let user = user.map(|user| format!("/users/{user}/user"));
            Some(Connection::new(url, user, format!("/clusters/{cluster}/cluster")))
        };
        let (mut connections, mut unused) = (Vec::new(), clusters.clone());
        for (_, position) in contexts {
            let named = |field| tree["contexts"][position]["context"][field].as_str().unwrap_or_default();
            unused.remove(named("cluster"));
            let cluster = clusters.get(named("cluster"));
            connections.extend(cluster.and_then(|&cluster| connect(cluster, users.get(named("user")))));
        }
        connections.extend(unused.into_values().filter_map(|cluster| connect(cluster, None)));
        Ok((!connections.is_empty()).then_some(Self { kind: Kind::Kubeconfig, text, tree, connections }))
    }

    pub fn text(&self) -> &str {
        &self.text
    }

    pub fn current_context(&self) -> Option<&str> {
        self.tree["current-context"].as_str()
    }

    /// The connection of a kubeconfig's current context. With no current context, its only connection.
    pub fn current_connection(&self) -> Option<&Connection> {
        let first = self.connections.first()?;
        let Some(current) = self.current_context().filter(|name| !name.is_empty()) else {
            return (self.connections.len() == 1).then_some(first);
        };
        let context = items(&self.tree["contexts"]).find(|context| context["name"] == current)?;
        let cluster = self.tree.pointer(first.tls.strip_suffix("/cluster")?)?;
        (cluster["name"] == context["context"]["cluster"]).then_some(first)
    }

    /// The first setting of a kubeconfig that runs a program, reads a file, or changes who talks to whom.
    pub fn unusable_setting(&self, connection: &Connection) -> Option<&'static str> {
        const OF_USER: [&str; 8] = [
            "exec",
            "auth-provider",
            "tokenFile",
            "client-certificate",
            "client-key",
            "username",
            "password",
            "as",
        ];
        const OF_CLUSTER: [&str; 3] = ["certificate-authority", "proxy-url", "insecure-skip-tls-verify"];
        let of_user = connection.user.iter().flat_map(|at| OF_USER.map(|name| (at, name)));
        let mut all = of_user.chain(OF_CLUSTER.map(|name| (&connection.tls, name)));
        all.find(|(at, name)| self.setting(at, name).is_some()).map(|(_, name)| name)
    }

    pub fn server(&self, connection: &Connection) -> Server {
        let setting = |name| self.setting(&connection.tls, name).and_then(Value::as_str);
        let decode = |ca: &str| {
            decode_base64(ca).map_or_else(|| ca.to_owned(), |pem| String::from_utf8_lossy(&pem).into_owned())
        };
        let Fields { ca, tls_name, .. } = self.kind.fields();
        Server {
            url: connection.url.clone(),
            ca: setting(ca).map(decode),
            tls_name: setting(tls_name).map(str::to_owned),
            proxy_url: self.proxy(connection).and_then(Value::as_str).and_then(ProxyUrl::for_targets),
        }
    }

    pub fn takes_a_ca(&self, connection: &Connection) -> bool {
        self.kind.fields().instead_of_ca.iter().all(|name| self.setting(&connection.tls, name).is_none())
    }

    pub fn token(&self, connection: &Connection) -> Option<&str> {
        self.setting(connection.user.as_ref()?, self.kind.fields().token)?.as_str()
    }

    /// The certificate and its key in base64, each if it is written inline.
    pub fn client_certificate(&self, connection: &Connection) -> [Option<&str>; 2] {
        let names = match self.kind {
            Kind::ArgoCD => ["certData", "keyData"],
            Kind::Kubeconfig => ["client-certificate-data", "client-key-data"],
        };
        names.map(|name| self.login_objects(connection).find_map(|at| self.setting(at, name)?.as_str()))
    }

    pub fn has_proxy(&self, connection: &Connection) -> bool {
        self.proxy(connection).is_some()
    }

    pub fn other_credentials(&self, connection: &Connection) -> Vec<OtherCredential> {
        let is_set = |name: &&str| self.login_objects(connection).any(|at| self.setting(at, name).is_some());
        OtherCredential::ALL.into_iter().filter(|other| other.fields().iter().any(is_set)).collect()
    }

    /// The document with `token` as the only credential of `login`, and with these CAs.
    pub fn with(&self, login: &Connection, token: &str, cas: &[(Connection, Option<String>)]) -> Hidden {
        let (fields, mut tree, mut text) = (self.kind.fields(), self.tree.clone(), self.text.clone());
        for at in self.login_objects(login) {
            let others = OtherCredential::ALL.into_iter().flat_map(OtherCredential::fields);
            for name in others.filter(|name| self.setting(at, name).is_some()) {
                set(&mut tree, at, name, None);
            }
        }
        let new_token = login.user.iter().map(|user| (user, fields.token, Some(token.to_owned())));
        let encode = |ca: &Option<String>| ca.as_ref().map(|ca| BASE64_STANDARD.encode(ca));
        let new_cas = cas.iter().map(|(connection, ca)| (&connection.tls, fields.ca, encode(ca)));
        for (at, name, new) in new_token.chain(new_cas) {
            let old = self.setting(at, name).and_then(Value::as_str);
            set(&mut tree, at, name, new.clone());
            if let Some((old, new)) = old.zip(new).filter(|(old, new)| old != new) {
                // A comment or another user may have the same text.
                let replaced_at = |(start, _): (usize, &str)| {
                    [&text[..start], new.as_str(), &text[start + old.len()..]].concat()
                };
                let mut texts = text.match_indices(old).take(MAX_PLACES).map(replaced_at);
                let found = texts.find(|it| parse(self.kind, it).as_ref() == Some(&tree));
                text = found.unwrap_or(text);
            }
        }
        // Where replacing text gives the same tree, the owner's comments and layout stay too.
        Hidden::new(match self.kind {
            kind if parse(kind, &text).as_ref() == Some(&tree) => text,
            Kind::ArgoCD => tree.to_string(),
            Kind::Kubeconfig => format!("{tree:#}\n"),
        })
    }

    fn proxy(&self, connection: &Connection) -> Option<&Value> {
        match self.kind {
            Kind::ArgoCD => self.setting("", "proxyUrl"),
            Kind::Kubeconfig => self.setting(&connection.tls, "proxy-url"),
        }
    }

    /// The pointers to the objects that may hold a credential. Argo CD keeps a client certificate among its TLS
    /// settings.
    fn login_objects<'a>(&self, connection: &'a Connection) -> impl Iterator<Item = &'a String> {
        connection.user.iter().chain((self.kind == Kind::ArgoCD).then_some(&connection.tls))
    }

    /// Absent if it is empty or false. Case is ignored, as Argo CD's JSON parser does.
    fn setting(&self, at: &str, name: &str) -> Option<&Value> {
        let mut settings = self.tree.pointer(at)?.as_object()?.iter();
        let is_set = |value: &Value| !(value.is_null() || *value == false || *value == "");
        settings.find(|(key, value)| key.eq_ignore_ascii_case(name) && is_set(value)).map(|(_, value)| value)
    }
}

impl Connection {
    fn new(url: &str, user: Option<String>, tls: String) -> Self {
        let url = shorten(url, MAX_SERVER_LENGTH);
        Self { address: Address::of(&url), user, tls, url }
    }
}

/// Decodes a CA, a certificate or a key, which may be wrapped over several lines.
pub fn decode_base64(text: &str) -> Option<Vec<u8>> {
    BASE64_STANDARD.decode(text.split_whitespace().collect::<String>()).ok()
}

fn parse(kind: Kind, text: &str) -> Option<Value> {
    let options = serde_saphyr::options! {
        with_snippet: false,
        budget: serde_saphyr::budget! {
            max_nodes: MAX_NODES,
            max_depth: MAX_DEPTH,
            max_total_scalar_bytes: MAX_BYTES,
            enforce_alias_anchor_ratio: false,
        },
    };
    match (serde_json::from_str(text), kind) {
        (Err(_), Kind::Kubeconfig) if text.trim().is_empty() => Some(Value::Null),
        (Err(_), Kind::Kubeconfig) => serde_saphyr::from_str_with_options(text, options).ok(),
        (parsed, _) => parsed.ok(),
    }
}

/// The positions in one of a kubeconfig's lists, by name.
fn index<'a>(tree: &'a Value, list: &str) -> Result<BTreeMap<&'a str, usize>, Flaw> {
    let entries = tree[list].as_array().map_or(&[][..], Vec::as_slice);
    let mut positions = BTreeMap::new();
    for (position, entry) in entries.iter().enumerate().filter(|(_, entry)| entry.is_object()) {
        if position >= MAX_ENTRIES {
            return Err(Flaw::TooLarge);
        }
        if positions.insert(entry["name"].as_str().unwrap_or_default(), position).is_some() {
            return Err(Flaw::RepeatedName);
        }
    }
    Ok(positions)
}

/// Sets or removes a field of the object at the pointer `at`, and makes that object if it is missing.
fn set(tree: &mut Value, at: &str, name: &str, value: Option<String>) {
    if !tree.pointer(at).is_some_and(Value::is_object)
        && let Some((parent, field)) = at.rsplit_once('/')
        && let Some(parent) = tree.pointer_mut(parent).and_then(Value::as_object_mut)
    {
        parent.insert(field.to_owned(), Map::new().into());
    }
    if let Some(object) = tree.pointer_mut(at).and_then(Value::as_object_mut) {
        object.retain(|key, _| !key.eq_ignore_ascii_case(name));
        object.extend(value.map(|value| (name.to_owned(), value.into())));
    }
}
