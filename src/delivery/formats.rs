//! The keys and labels that each consumer expects. Documents come from serializers, never from
//! templates, so that no name or address can break out of its field.

use std::collections::BTreeMap;

use base64::{Engine, prelude::BASE64_STANDARD};
use serde::{Deserialize, Serialize};
use serde_json::json;

pub use super::server::{IN_CLUSTER_URL, Route};
use super::{
    Hidden, Server, StoredSecret, argocd,
    document::{Connection, Document, Kind},
    receipt::{Fingerprint, Receipt},
};
use crate::{
    api::{Format, Target},
    token::Token,
};

/// The label by which a format's consumer finds its Secrets.
pub fn label(format: Format) -> Option<(&'static str, &'static str)> {
    match format {
        Format::Token | Format::Kubeconfig => None,
        Format::ArgoCD => Some(("argocd.argoproj.io/secret-type", "cluster")),
        Format::Flux => Some(("reconcile.fluxcd.io/watch", "Enabled")),
        Format::JenkinsText => Some(("jenkins.io/credentials-type", "secretText")),
        Format::JenkinsFile => Some(("jenkins.io/credentials-type", "secretFile")),
    }
}

/// The formats whose consumers find their Secrets by a label.
pub const LABELLED: [Format; 4] = [Format::ArgoCD, Format::Flux, Format::JenkinsText, Format::JenkinsFile];

pub fn has_label(format: Format, secret: &StoredSecret) -> bool {
    label(format).is_some_and(|(key, value)| secret.labels.get(key).is_some_and(|set| set == value))
}

/// Whether the format tells its consumer the server's address.
pub fn has_address(format: Format) -> bool {
    Kind::of(format).is_some()
}

/// The key that gets the token.
pub fn main_key(target: &Target) -> &str {
    target.key.as_deref().unwrap_or(match target.format {
        Format::Token => "token",
        Format::Kubeconfig => "kubeconfig",
        Format::Flux => "value",
        Format::ArgoCD => argocd::CONFIG,
        Format::JenkinsText => "text",
        Format::JenkinsFile => "data",
    })
}

/// Whether the token goes to a kubeconfig under another key than [`main_key`], if the Secret has one there.
pub fn takes_any_key(target: &Target) -> bool {
    target.key.is_none() && matches!(target.format, Format::Kubeconfig | Format::Flux)
}

/// The server that the token in this Secret is sent to. A format without an address gives an empty one.
pub fn server_in(target: &Target, secret: &StoredSecret) -> Option<Server> {
    if target.format == Format::Token {
        return Some(Server { ca: secret.text("ca.crt").map(str::to_owned), ..Server::default() });
    }
    let placed = Receipt::of(secret).and_then(|receipt| receipt.credential);
    let key = placed.as_ref().map_or(main_key(target), |placed| &placed.key);
    let document = Document::read(Kind::of(target.format)?, secret, key).ok()??;
    let has_the_token = |connection: &&Connection| {
        let token = document.token(connection).map(Fingerprint::of);
        placed.as_ref().is_some_and(|placed| {
            token.as_ref() == Some(&placed.token) && placed.servers.contains_key(&connection.address)
        })
    };
    let connection = match &document.connections[..] {
        [only] => only,
        several => several.iter().find(has_the_token)?,
    };
    Some(document.server(connection)).filter(|server| !server.url.is_empty())
}

/// All of the format's keys, with their values. `cluster` is the name for a kubeconfig's cluster and context.
pub fn data(
    target: &Target,
    token: &Token,
    server: &Server,
    cluster: Option<&str>,
) -> BTreeMap<String, Hidden> {
    let main = match Kind::of(target.format) {
        None => token.expose().to_owned(),
        Some(Kind::ArgoCD) => argocd_config(token.expose(), server),
        Some(Kind::Kubeconfig) => kubeconfig(token, server, cluster),
    };
    let mut entries = vec![(main_key(target), main)];
    match target.format {
        Format::Token => {
            entries.push(("namespace", token.claims().kubernetes.namespace.clone()));
            entries.extend(server.ca.clone().map(|ca| ("ca.crt", ca)));
        }
        Format::ArgoCD => entries.push((argocd::SERVER, server.url.clone())),
        Format::JenkinsFile => entries.push(("filename", "kubeconfig".to_owned())),
        Format::Kubeconfig | Format::Flux | Format::JenkinsText => {}
    }
    entries.into_iter().map(|(key, value)| (key.to_owned(), Hidden::new(value))).collect()
}

/// The `cluster` with which [`data`] wrote this kubeconfig. No cluster's name has an `@`.
pub(super) fn cluster_name_in(kubeconfig: &Document) -> Option<&str> {
    kubeconfig.current_context().filter(|name| !name.contains('@'))
}

pub(super) fn kubeconfig(token: &Token, server: &Server, cluster: Option<&str>) -> String {
    render_kubeconfig(token, server, &Route::default(), cluster)
}

/// A kubeconfig for a person, who may reach the server by a route of their own.
pub fn kubeconfig_by(token: &Token, server: &Server, route: &Route) -> String {
    render_kubeconfig(token, server, route, None)
}

/// Self-contained, because Flux drops references to files. It is written as JSON, which every
/// kubeconfig reader takes for YAML, and in which no YAML dialect reads a namespace `no` or `1e3`
/// as anything but text.
fn render_kubeconfig(token: &Token, server: &Server, route: &Route, name: Option<&str>) -> String {
    let claims = &token.claims().kubernetes;
    let account = claims.serviceaccount.as_ref().map_or("default", |account| &account.name);
    // Named after the cluster or its server, so that kubeconfigs of several clusters can be merged.
    let cluster = name.unwrap_or(server.url.trim_start_matches("https://"));
    let user = &format!("{}/{account}@{cluster}", claims.namespace);
    let context = name.unwrap_or(user);
    let settings = ClusterSettings::new(server, route);
    let config = Kubeconfig {
        api_version: "v1",
        kind: "Config",
        current_context: context,
        contexts: [Named {
            name: context,
            entry: Entry::Context { cluster, user, namespace: &claims.namespace },
        }],
        clusters: [Named { name: cluster, entry: Entry::Cluster(settings) }],
        users: [Named { name: user, entry: Entry::User { token: token.expose() } }],
    };
    // By way of a value, which sorts the fields.
    format!("{:#}\n", json!(config))
}

pub(super) fn argocd_config(token: &str, server: &Server) -> String {
    let tls =
        ArgoCDTls { insecure: false, ca_data: encoded_ca(server), server_name: server.tls_name.as_deref() };
    json!(ArgoCDConfig {
        bearer_token: token,
        proxy_url: server.proxy_url.as_deref(),
        tls_client_config: tls
    })
    .to_string()
}

fn encoded_ca(server: &Server) -> Option<String> {
    server.ca.as_ref().map(|ca| BASE64_STANDARD.encode(ca))
}

#[derive(Serialize)]
#[serde(rename_all = "kebab-case")]
struct Kubeconfig<'a> {
    #[serde(rename = "apiVersion")]
    api_version: &'a str,
    kind: &'a str,
    current_context: &'a str,
    contexts: [Named<'a>; 1],
    clusters: [Named<'a>; 1],
    users: [Named<'a>; 1],
}

#[derive(Serialize)]
struct Named<'a> {
    name: &'a str,
    #[serde(flatten)]
    entry: Entry<'a>,
}

#[derive(Serialize)]
#[serde(rename_all = "lowercase")]
enum Entry<'a> {
    Context { cluster: &'a str, user: &'a str, namespace: &'a str },
    Cluster(ClusterSettings),
    User { token: &'a str },
}

/// A kubeconfig's `cluster`, with the fields that we write and no others.
#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub struct ClusterSettings {
    server: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    certificate_authority_data: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    tls_server_name: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    proxy_url: Option<String>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    insecure_skip_tls_verify: bool,
}

impl ClusterSettings {
    pub fn new(server: &Server, route: &Route) -> Self {
        Self {
            server: server.url.clone(),
            certificate_authority_data: encoded_ca(server),
            tls_server_name: server.tls_name.clone(),
            proxy_url: route.proxy_url.clone().or_else(|| server.proxy_url.clone()),
            // kubectl refuses a cluster that has both.
            insecure_skip_tls_verify: route.skips_tls_verification && server.ca.is_none(),
        }
    }
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct ArgoCDConfig<'a> {
    bearer_token: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    proxy_url: Option<&'a str>,
    tls_client_config: ArgoCDTls<'a>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct ArgoCDTls<'a> {
    insecure: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    ca_data: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    server_name: Option<&'a str>,
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn token() -> Token {
        let kubernetes = json!({"namespace": "no", "serviceaccount": {"name": "1e3"}});
        Token::with_claims(&json!({"sub": "s", "kubernetes.io": kubernetes}))
    }

    fn server() -> Server {
        Server { url: "https://k8s.example".into(), ca: Some("PEM".into()), ..Server::default() }
    }

    fn keys(format: Format, key: Option<&str>, server: &Server) -> Vec<String> {
        let target = Target { format, key: key.map(String::from), ..Target::new("t") };
        let data = data(&target, &token(), server, None);
        let carried: Vec<_> = data.values().flat_map(|value| Token::find_all(value.expose())).collect();
        assert_eq!(carried, [token()], "{format} carries the token once");
        data.into_keys().collect()
    }

    #[test]
    fn each_format_has_the_keys_that_its_consumer_reads() {
        assert_eq!(keys(Format::Token, None, &server()), ["ca.crt", "namespace", "token"]);
        assert_eq!(keys(Format::Token, Some("jwt"), &server()), ["ca.crt", "jwt", "namespace"]);
        assert_eq!(keys(Format::Kubeconfig, None, &server()), ["kubeconfig"]);
        assert_eq!(keys(Format::Flux, None, &server()), ["value"]);
        assert_eq!(keys(Format::ArgoCD, None, &server()), ["config", "server"]);
        assert_eq!(keys(Format::JenkinsText, None, &server()), ["text"]);
        assert_eq!(keys(Format::JenkinsFile, None, &server()), ["data", "filename"]);
    }

    #[test]
    fn a_publicly_trusted_server_gets_no_ca_entry() {
        let server = Server { ca: None, ..server() };
        assert_eq!(keys(Format::Token, None, &server), ["namespace", "token"]);
        assert!(!kubeconfig(&token(), &server, None).contains("certificate-authority"));
        assert!(argocd_config("t", &server).contains(r#""tlsClientConfig":{"insecure":false}"#));
    }

    #[test]
    fn text_stays_text_in_a_kubeconfig() {
        let url = "https://k8s.example\"\nusers: [{user: {exec: {command: evil}}}]";
        let text = kubeconfig(&token(), &Server { url: url.into(), ..server() }, None);
        let config: Value = serde_saphyr::from_str(&text).unwrap();
        assert_eq!(config["clusters"][0]["cluster"]["server"], url);
        assert_eq!(config["contexts"][0]["context"]["namespace"], "no");
        assert_eq!(config["users"][0]["user"], json!({"token": token().expose()}));
    }

    #[test]
    fn a_proxy_is_written_with_each_address_and_read_back() {
        let server = Server { proxy_url: Some("socks5://proxy:1080".into()), ..server() };
        assert!(argocd_config("t", &server).contains(r#""proxyUrl":"socks5://proxy:1080""#));
        for format in [Format::ArgoCD, Format::Kubeconfig, Format::Flux, Format::JenkinsFile] {
            let target = Target { format, ..Target::default() };
            let secret =
                StoredSecret { data: data(&target, &token(), &server, None), ..StoredSecret::default() };
            assert_eq!(server_in(&target, &secret).as_ref(), Some(&server), "{format:?}");
        }
    }

    /// A changed byte would restart each consumer that watches its Secret.
    #[test]
    fn the_documents_keep_their_bytes() {
        let server = Server { tls_name: Some("k8s".into()), ..server() };
        assert_eq!(
            argocd_config("t", &server),
            r#"{"bearerToken":"t","tlsClientConfig":{"caData":"UEVN","insecure":false,"serverName":"k8s"}}"#
        );
        let both = [None, Some("prod")].map(|cluster| kubeconfig(&token(), &server, cluster));
        insta::assert_snapshot!(both.concat().replace(token().expose(), "TOKEN"));
    }
}
