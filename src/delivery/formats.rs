//! The keys and labels that each consumer expects. Documents come from serializers, never from
//! templates, so that no name or address can break out of its field.

use std::collections::BTreeMap;

use base64::{Engine, prelude::BASE64_STANDARD};
use serde::Deserialize;
use serde_json::json;

use super::{Hidden, StoredSecret};
use crate::{
    api::{Endpoint, Format, Target},
    json::without_nulls,
    token::Token,
};

pub const IN_CLUSTER_URL: &str = "https://kubernetes.default.svc";

/// How to reach the API server.
#[derive(Clone, Debug, Default, Eq, Hash, PartialEq)]
pub struct Server {
    pub url: String,
    /// In PEM. Absent if the server's certificate is publicly trusted.
    pub ca: Option<String>,
    /// The name in the certificate, if it is not the URL's.
    pub tls_name: Option<String>,
}

/// How a person's kubeconfig gets to the server. No target is given this.
#[derive(Clone, Debug, Default)]
pub struct Route {
    /// Without a user or a password.
    pub proxy_url: Option<String>,
    pub needs_proxy_login: bool,
    pub skips_tls_verification: bool,
}

#[derive(Clone, Debug, Default, Eq, Hash, PartialEq)]
pub struct Endpoints {
    pub public: Server,
    pub in_cluster: Server,
    /// Present if `cluster-info` was needed for `public`, and did not serve.
    pub fallback: Option<Fallback>,
}

/// Which parts of the public endpoint are merely those that the operator uses.
#[derive(Clone, Debug, Eq, Hash, PartialEq)]
pub struct Fallback {
    pub has_own_url: bool,
    pub has_own_ca: bool,
    /// Why `cluster-info` could not be used. Absent if it does not exist.
    pub unreadable: Option<String>,
}

impl Endpoints {
    /// The server for a target that was last given `delivered`. While `cluster-info` cannot be read, a
    /// target keeps what it got from there.
    pub fn server_for(&self, endpoint: Endpoint, delivered: Option<Server>) -> Server {
        let mut server = match endpoint {
            Endpoint::Public => self.public.clone(),
            Endpoint::InCluster => return self.in_cluster.clone(),
        };
        let is_from_cluster_info = |delivered: &Server| {
            let is_own = self.fallback.as_ref().is_some_and(|fallback| fallback.has_own_url)
                && delivered.url == self.public.url;
            !is_own && delivered.url != self.in_cluster.url
        };
        if let Some(Fallback { has_own_url, has_own_ca, unreadable: Some(_) }) = self.fallback
            && let Some(delivered) = delivered.filter(is_from_cluster_info)
        {
            if has_own_url {
                (server.url, server.tls_name) = (delivered.url, delivered.tls_name);
            }
            if has_own_ca {
                server.ca = delivered.ca;
            }
        }
        server
    }
}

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

/// A key that the format needs, but whose value is the Secret owner's to choose.
pub fn suggestion(target: &Target) -> Option<(&'static str, Hidden)> {
    (target.format == Format::ArgoCD).then(|| ("name", Hidden::new(target.name.as_str())))
}

/// Whether the format tells its consumer the server's address.
pub fn has_address(format: Format) -> bool {
    !matches!(format, Format::Token | Format::JenkinsText)
}

pub fn main_key(target: &Target) -> &str {
    target.key.as_deref().unwrap_or(match target.format {
        Format::Token => "token",
        Format::Kubeconfig => "kubeconfig",
        Format::Flux => "value",
        Format::ArgoCD => "config",
        Format::JenkinsText => "text",
        Format::JenkinsFile => "data",
    })
}

/// The server that [`data`] wrote into this Secret. A format without an address gives an empty one.
pub fn server_in(target: &Target, secret: &StoredSecret) -> Option<Server> {
    let text = |key: &str| str::from_utf8(secret.data.get(key)?.expose()).ok();
    let server = |url: &str, ca: Option<String>, tls_name| {
        let ca = ca.and_then(|ca| String::from_utf8(BASE64_STANDARD.decode(ca).ok()?).ok());
        Some(Server { url: url.to_owned(), ca, tls_name })
    };
    let kubeconfig = |default_key| {
        let config: StoredKubeconfig =
            serde_json::from_str(text(target.key.as_deref().unwrap_or(default_key))?).ok()?;
        let [NamedCluster { cluster }] = config.clusters;
        server(&cluster.server, cluster.certificate_authority_data, cluster.tls_server_name)
    };
    match target.format {
        Format::Token => Some(Server { ca: text("ca.crt").map(str::to_owned), ..Server::default() }),
        Format::Kubeconfig => kubeconfig("kubeconfig"),
        Format::Flux => kubeconfig("value"),
        Format::JenkinsFile => kubeconfig("data"),
        Format::ArgoCD => {
            let StoredArgoCDConfig { tls_client_config: tls } = serde_json::from_str(text("config")?).ok()?;
            server(text("server")?, tls.ca_data, tls.server_name)
        }
        Format::JenkinsText => None,
    }
}

#[derive(Deserialize)]
struct StoredKubeconfig {
    clusters: [NamedCluster; 1],
}

#[derive(Deserialize)]
struct NamedCluster {
    cluster: StoredCluster,
}

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
struct StoredCluster {
    server: String,
    certificate_authority_data: Option<String>,
    tls_server_name: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct StoredArgoCDConfig {
    tls_client_config: StoredArgoCDTls,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct StoredArgoCDTls {
    ca_data: Option<String>,
    server_name: Option<String>,
}

pub fn data(target: &Target, token: &Token, server: &Server) -> BTreeMap<String, Hidden> {
    let main_key = |default| target.key.as_deref().unwrap_or(default);
    let bare_token = || token.expose().to_owned();
    let entries = match target.format {
        Format::Token => {
            let namespace = token.claims().kubernetes.namespace.clone();
            let mut entries = vec![(main_key("token"), bare_token()), ("namespace", namespace)];
            entries.extend(server.ca.clone().map(|ca| ("ca.crt", ca)));
            entries
        }
        Format::Kubeconfig => vec![(main_key("kubeconfig"), kubeconfig(token, server))],
        Format::Flux => vec![(main_key("value"), kubeconfig(token, server))],
        Format::ArgoCD => vec![("server", server.url.clone()), ("config", argocd_config(token, server))],
        Format::JenkinsText => vec![("text", bare_token())],
        Format::JenkinsFile => {
            vec![("filename", "kubeconfig".to_owned()), ("data", kubeconfig(token, server))]
        }
    };
    entries.into_iter().map(|(key, value)| (key.to_owned(), Hidden::new(value))).collect()
}

fn kubeconfig(token: &Token, server: &Server) -> String {
    kubeconfig_by(token, server, &Route::default())
}

/// Self-contained, because Flux drops references to files. It is written as JSON, which every
/// kubeconfig reader takes for YAML, and in which no YAML dialect reads a namespace `no` or `1e3`
/// as anything but text.
pub fn kubeconfig_by(token: &Token, server: &Server, route: &Route) -> String {
    let claims = &token.claims().kubernetes;
    let user = claims.serviceaccount.as_ref().map_or("default", |account| &account.name);
    // Named after the server, so that kubeconfigs of several clusters can be merged.
    let cluster = server.url.trim_start_matches("https://");
    let context = format!("{}/{user}@{cluster}", claims.namespace);
    // kubectl refuses a cluster that has both.
    let is_insecure = route.skips_tls_verification && server.ca.is_none();
    let config = json!({
        "apiVersion": "v1",
        "kind": "Config",
        "current-context": context,
        "contexts": [{
            "name": context,
            "context": {"cluster": cluster, "user": context, "namespace": claims.namespace},
        }],
        "clusters": [{
            "name": cluster,
            "cluster": without_nulls(json!({
                "server": server.url,
                "certificate-authority-data": encoded_ca(server),
                "tls-server-name": server.tls_name,
                "proxy-url": route.proxy_url,
                "insecure-skip-tls-verify": is_insecure.then_some(true),
            })),
        }],
        "users": [{"name": context, "user": {"token": token.expose()}}],
    });
    format!("{config:#}\n")
}

fn argocd_config(token: &Token, server: &Server) -> String {
    let tls = json!({"insecure": false, "caData": encoded_ca(server), "serverName": server.tls_name});
    json!({"bearerToken": token.expose(), "tlsClientConfig": without_nulls(tls)}).to_string()
}

fn encoded_ca(server: &Server) -> Option<String> {
    server.ca.as_ref().map(|ca| BASE64_STANDARD.encode(ca))
}

#[cfg(test)]
mod tests {
    use serde_json::Value;

    use super::*;

    fn token() -> Token {
        let kubernetes = json!({"namespace": "no", "serviceaccount": {"name": "1e3"}});
        Token::with_claims(&json!({"sub": "s", "kubernetes.io": kubernetes}))
    }

    fn server() -> Server {
        Server { url: "https://k8s.example".into(), ca: Some("PEM".into()), tls_name: None }
    }

    fn keys(format: Format, key: Option<&str>, server: &Server) -> Vec<String> {
        let target = Target { format, key: key.map(String::from), ..Target::new("t") };
        let data = data(&target, &token(), server);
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
        assert!(!kubeconfig(&token(), &server).contains("certificate-authority"));
        assert!(argocd_config(&token(), &server).contains(r#""tlsClientConfig":{"insecure":false}"#));
    }

    #[test]
    fn text_stays_text_in_a_kubeconfig() {
        let url = "https://k8s.example\"\nusers: [{user: {exec: {command: evil}}}]";
        let text = kubeconfig(&token(), &Server { url: url.into(), ..server() });
        let config: Value = serde_saphyr::from_str(&text).unwrap();
        assert_eq!(config["clusters"][0]["cluster"]["server"], url);
        assert_eq!(config["contexts"][0]["context"]["namespace"], "no");
        assert_eq!(config["users"][0]["user"], json!({"token": token().expose()}));
    }
}
