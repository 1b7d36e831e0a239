//! Connects as kubectl would. kube has the types, TLS, proxies and OIDC; this file has what its loader
//! and its login lack. `tests/e2e/kubeconfigs` gives the same inputs to kubectl and to us.

use std::{
    collections::HashSet,
    env,
    error::Error,
    fs::{self, File},
    io::{self, ErrorKind, IsTerminal},
    net::IpAddr,
    path::Path,
    process::{Command, Stdio},
    sync::Arc,
};

use base64::{Engine, prelude::BASE64_STANDARD};
use chrono::{TimeDelta, Utc};
use http::{Request, Uri, uri::Authority};
use hyper_util::client::proxy::matcher::Matcher;
use kube::{
    Client, Config,
    client::{AuthError, Body},
    config::{self, AuthProviderConfig, ExecAuthCluster, ExecConfig, ExecInteractiveMode},
};
use rustls::CertificateError;
use secrecy::ExposeSecret;
use serde::{Serialize, de::DeserializeOwned};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use tokio::sync::Mutex;
use tower::BoxError;

use super::{
    config_files::{MAX_BYTES, certificates_in, parse_documents},
    errors::{causes, certificate_error},
    kuberc,
    settings::with_our_settings,
};
use crate::{delivery::formats::Route, text, time::Time};

/// Tells a tokenrotor that an exec plugin has started which plugins are waiting for it, by their digests.
const RUNNING_PLUGINS: &str = "TOKENROTOR_RUNNING_PLUGINS";

/// The documents of all files, in their order. The first that has a name or a current context wins.
#[derive(Default)]
pub struct Kubeconfig(Vec<Value>);

impl Kubeconfig {
    pub fn add(&mut self, path: &Path) -> Result<(), BoxError> {
        let bytes = text::read_as_utf8(File::open(path)?, MAX_BYTES + 1)?;
        let documents = parse_documents(&bytes)?;
        if !documents.iter().all(Value::is_object) {
            return Err("it is not a kubeconfig: decode it, if it is in base64".into());
        }
        self.0.extend(documents.into_iter().map(|document| tidy(document, path.parent().unwrap_or(path))));
        Ok(())
    }

    pub fn current_context(&self) -> Option<&str> {
        self.0.iter().find_map(|document| document["current-context"].as_str())
    }

    /// Every context's name, the current one first.
    pub fn contexts(&self) -> Vec<&str> {
        let mut seen = HashSet::new();
        let mut names = Vec::from_iter(self.entries("context").filter_map(|entry| entry["name"].as_str()));
        names.retain(|name| seen.insert(*name));
        names.sort_by_key(|name| Some(*name) != self.current_context());
        names
    }

    /// The settings of a context's cluster, and the context's namespace.
    pub fn destination(&self, context: &str) -> Option<(&Value, &str)> {
        let context = &self.entries("context").find(|entry| entry["name"] == context)?["context"];
        let cluster = self.entries("cluster").find(|entry| entry["name"] == context["cluster"])?;
        Some((&cluster["cluster"], context["namespace"].as_str().unwrap_or("default")))
    }

    /// Reads only this context's entries, so a fault in another does no harm.
    pub fn load(&self, context: &str) -> Result<Option<(Config, Route)>, BoxError> {
        let Some(context) = self.entry::<config::Context>("context", context)? else { return Ok(None) };
        let cluster: config::Cluster = (self.entry("cluster", &context.cluster)?)
            .ok_or_else(|| format!("its cluster {:?} is in no kubeconfig", context.cluster))?;
        let server = ExecAuthCluster::try_from(&cluster)?;
        let url = server_url(server.server.as_deref().unwrap_or_default())
            .ok_or("its server is not a URL: write it like https://k8s.example.com:6443")?;
        let ca = certificates_in(server.certificate_authority_data.as_deref().unwrap_or_default())?;
        let mut config = with_our_settings(Config::new(url));
        config.default_namespace = context.namespace.unwrap_or(config.default_namespace);
        config.root_cert = Some(ca).filter(|ca| !ca.is_empty());
        config.accept_invalid_certs = cluster.insecure_skip_tls_verify.unwrap_or_default();
        config.tls_server_name = cluster.tls_server_name;
        config.proxy_url =
            proxy(cluster.proxy_url.as_deref(), &config.cluster_url, |name| env::var(name).ok())?;
        config.auth_info = self.entry("user", &context.user.unwrap_or_default())?.unwrap_or_default();
        if config.root_cert.is_none() && server.certificate_authority_data.iter().any(|ca| !ca.is_empty()) {
            return Err("its certificate-authority has no PEM certificate".into());
        }
        if let Some(plugin) = config.auth_info.exec.as_mut().filter(|plugin| plugin.provide_cluster_info) {
            plugin.cluster = Some(server);
        }
        let named_proxy = cluster.proxy_url.as_ref().and(config.proxy_url.as_ref());
        let route = Route {
            proxy_url: named_proxy.and_then(without_login).map(|url| url.trim_end_matches('/').to_owned()),
            needs_proxy_login: cluster.proxy_url.is_some_and(|url| url.contains('@')),
            skips_tls_verification: config.accept_invalid_certs,
        };
        Ok(Some((config, route)))
    }

    fn entries(&self, kind: &str) -> impl Iterator<Item = &Value> + use<'_> {
        let list = format!("{kind}s");
        self.0.iter().filter_map(move |document| document[&list].as_array()).flatten()
    }

    fn entry<T: DeserializeOwned>(&self, kind: &str, name: &str) -> Result<Option<T>, String> {
        let entry = self.entries(kind).find(|entry| entry["name"].as_str().unwrap_or_default() == name);
        // The error itself quotes the value, which may be a credential.
        (entry.and_then(|entry| entry.get(kind)).map(serde_path_to_error::deserialize).transpose())
            .map_err(|error| format!("{kind} {name:?} has a wrong or missing value at {}", error.path()))
    }
}

/// Puts a document into the form that kube's types take. To client-go, an empty value is no value.
fn tidy(value: Value, directory: &Path) -> Value {
    let resolve = |path: &str| Value::from(directory.join(path).to_string_lossy());
    let field = |(name, value): (String, Value)| {
        let value = match (name.as_str(), value) {
            // An exec plugin gets its extension as it is written.
            ("extensions", Value::Array(all)) => {
                all.into_iter().filter(|one| one.get("extension").is_some()).collect()
            }
            // No field is a number, but a name may look like one.
            (_, Value::Number(number)) => number.to_string().into(),
            (_, value) if value.is_null() || value == "" => return None,
            (
                "certificate-authority" | "client-certificate" | "client-key" | "tokenFile",
                Value::String(path),
            ) => resolve(&path),
            ("command", Value::String(path)) if path.contains('/') => resolve(&path),
            // `base64` breaks its lines.
            (name, Value::String(data)) if name.ends_with("-data") => data.replace(['\r', '\n'], "").into(),
            (_, value) => tidy(value, directory),
        };
        Some((name, value))
    };
    match value {
        Value::Object(fields) => fields.into_iter().filter_map(field).collect(),
        Value::Array(items) => items.into_iter().map(|item| tidy(item, directory)).collect(),
        other => other,
    }
}

fn server_url(text: &str) -> Option<Uri> {
    let url =
        text.trim().parse().ok().filter(|url: &Uri| matches!(url.scheme_str(), Some("http" | "https")))?;
    without_login(&url)?.parse().ok()
}

/// Leaves out a query too, since the address is printed and delivered.
fn without_login(url: &Uri) -> Option<String> {
    let address =
        url.authority().filter(|address| !address.host().is_empty())?.as_str().rsplit('@').next()?;
    Some(format!("{}://{address}{}", url.scheme()?, url.path()))
}

/// Chooses as Go does. `variable` reads the environment. An error does not quote the URL, which may have
/// a password.
fn proxy(
    named: Option<&str>,
    server: &Uri,
    variable: impl Fn(&str) -> Option<String>,
) -> Result<Option<Uri>, String> {
    let variable = |name: &str| {
        [name, &name.to_lowercase()].into_iter().filter_map(&variable).find(|value| !value.trim().is_empty())
    };
    let name = if server.scheme_str() == Some("https") { "HTTPS_PROXY" } else { "HTTP_PROXY" };
    let (source, text) = match (named, variable(name)) {
        (Some(url), _) => ("proxy-url", url.to_owned()),
        (None, Some(url)) if !is_exempt(server, &variable("NO_PROXY").unwrap_or_default()) => (name, url),
        _ => return Ok(None),
    };
    let url =
        if text.contains("://") { text.trim().parse() } else { format!("http://{}", text.trim()).parse() };
    match url.as_ref().map(|url: &Uri| (url.scheme_str(), url.port_u16())) {
        Ok((Some("socks5" | "socks5h"), _)) if text.contains('@') => Err(format!(
            "{source} has a SOCKS login, which we cannot send: use an HTTP proxy, or a tunnel such as `ssh -D`"
        )),
        Ok((Some("socks5" | "socks5h"), None)) => {
            Err(format!("{source} has no port: add one, such as :1080"))
        }
        Ok((Some("http" | "https" | "socks5" | "socks5h"), _)) => Ok(url.ok()),
        _ => Err(format!("{source} is not a proxy's URL: write it with http://, https:// or socks5://")),
    }
}

/// The matcher follows curl, so Go's ports and wildcards are put into its terms.
fn is_exempt(server: &Uri, no_proxy: &str) -> bool {
    let host = server.host().unwrap_or_default().trim_matches(['[', ']']);
    let port = server.port_u16().unwrap_or(if server.scheme_str() == Some("https") { 443 } else { 80 });
    let entries = no_proxy.split(',').map(str::trim).filter_map(|entry| {
        let entry = match entry.parse::<Authority>().ok().and_then(|address| address.port_u16()) {
            Some(named) if named != port => return None,
            Some(_) => entry.rsplit_once(':')?.0.trim_matches(['[', ']']),
            None => entry,
        };
        match entry.trim_start_matches('*') {
            "" if entry == "*" => Some(host),
            // A leading dot stands for subdomains only.
            domain if domain.starts_with('.') => {
                Some(domain).filter(|_| !domain[1..].eq_ignore_ascii_case(host))
            }
            _ => Some(entry),
        }
    });
    let matcher = Matcher::builder().all("http://proxy").no(entries.collect::<Vec<_>>().join(",")).build();
    let is_loopback = host == "localhost" || host.parse().is_ok_and(|ip: IpAddr| ip.is_loopback());
    is_loopback || matcher.intercept(server).is_none()
}

struct Login {
    client: Client,
    expires_at: Option<Time>,
}

/// A client that logs in again when its credential expires.
pub async fn log_in(config: Config) -> Result<Client, BoxError> {
    let login = log_in_once(config.clone()).await?;
    if login.expires_at.is_none() {
        return Ok(login.client);
    }
    let namespace = config.default_namespace.clone();
    let (config, login) = (Arc::new(config), Arc::new(Mutex::new(login)));
    let send = move |request: Request<Body>| {
        // A task of its own, so that a prompt outlasts the deadline of the call that began it.
        let client = tokio::spawn(current_client(config.clone(), login.clone()));
        async move { Ok::<_, BoxError>(client.await??.send(request).await?) }
    };
    Ok(Client::new(tower::service_fn(send), namespace))
}

async fn current_client(config: Arc<Config>, login: Arc<Mutex<Login>>) -> Result<Client, BoxError> {
    let mut login = login.lock().await;
    if login.expires_at.is_some_and(|expires_at| expires_at <= Utc::now()) {
        match log_in_once(Config::clone(&config)).await {
            Ok(renewed) => *login = renewed,
            // The file may be half written.
            Err(_) if config.auth_info.token_file.is_some() => {}
            Err(cause) => return Err(cause),
        }
    }
    Ok(login.client.clone())
}

/// Resolves the credential before kube gets it, since kube does not trim a token file, panics on a token that
/// is no valid header, and runs a plugin three times.
async fn log_in_once(mut config: Config) -> Result<Login, BoxError> {
    let (user, mut expires_at) = (&mut config.auth_info, None);
    if let Some(path) = user.token_file.take() {
        match read_token(&path) {
            Ok(token) => user.token = Some(token.into()),
            Err(_) if user.token.is_some() => {}
            Err(error) => return Err(format!("cannot read the tokenFile {path}: {error}").into()),
        }
        expires_at = Some(Utc::now() + TimeDelta::minutes(1));
    }
    let has_certificate = user.client_certificate.is_some() || user.client_certificate_data.is_some();
    let has_credential = user.token.is_some() || user.username.is_some() || has_certificate;
    if let Some(plugin) = user.exec.take().filter(|_| !has_credential) {
        let status = tokio::task::spawn_blocking(move || run(&plugin)).await??;
        let field = |name: &str| status[name].as_str().filter(|text| !text.is_empty());
        user.token = field("token").map(Into::into);
        user.client_certificate_data = field("clientCertificateData").map(|pem| BASE64_STANDARD.encode(pem));
        user.client_key_data = field("clientKeyData").map(|pem| BASE64_STANDARD.encode(pem).into());
        // One that has expired already serves for a moment, or each call would prompt.
        let expiry = field("expirationTimestamp").and_then(|at| at.parse::<Time>().ok());
        expires_at = expiry.map(|at| at.max(Utc::now() + TimeDelta::seconds(10)));
    }
    if user.token.as_ref().is_some_and(|token| token.expose_secret().contains(|c| !matches!(c, ' '..='~'))) {
        return Err("the token has a line break, or another character that no token has: remove that".into());
    }
    if let Some(provider) = &mut user.auth_provider {
        complete_oidc(provider)?;
    }
    match Client::try_from(config) {
        Ok(client) => Ok(Login { client, expires_at }),
        Err(error) if webpki_error(&error) == Some(&webpki::Error::UnsupportedCertVersion) => {
            Err(V1_CERTIFICATE.into())
        }
        Err(error) => Err(error.into()),
    }
}

const V1_CERTIFICATE: &str = "the client certificate is X.509 v1, which rustls does not read: use a token, or \
    have its key signed again as v3, which `openssl x509 -req` does with -extfile";

fn read_token(path: &str) -> io::Result<String> {
    let token = fs::read_to_string(path)?.trim_start_matches('\u{feff}').trim().to_owned();
    if token.is_empty() { Err(io::Error::other("it is empty")) } else { Ok(token) }
}

/// kube needs two settings that client-go does without.
fn complete_oidc(AuthProviderConfig { name, config, .. }: &mut AuthProviderConfig) -> Result<(), String> {
    /// Its claims are `{"exp":0}`.
    const EXPIRED: &str = "e30.eyJleHAiOjB9.";
    if name != "oidc" {
        return Err(format!("kubectl has no auth-provider {name} any more: use your cloud's exec plugin"));
    }
    config.entry("id-token".to_owned()).or_insert_with(|| EXPIRED.to_owned());
    config.entry("client-secret".to_owned()).or_default();
    if let Some(issuer) = config.get_mut("idp-issuer-url") {
        issuer.truncate(issuer.trim_end_matches('/').len());
    }
    Ok(())
}

/// What a plugin is asked for.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct ExecCredential<'a> {
    api_version: Option<&'a str>,
    kind: &'static str,
    spec: ExecCredentialSpec<'a>,
}

#[derive(Serialize)]
struct ExecCredentialSpec<'a> {
    cluster: Option<&'a ExecAuthCluster>,
    interactive: bool,
}

/// Returns the status of the plugin's ExecCredential. No error quotes it.
fn run(plugin: &ExecConfig) -> Result<Value, String> {
    let command = plugin.command.as_deref().ok_or("the exec plugin has no command")?;
    let failure = |what: &str| format!("the exec plugin {command} {what}");
    let not_found = || match plugin.install_hint.as_deref() {
        Some(hint) => failure(&format!("was not found: install it. {}", hint.trim())),
        None => failure("was not found: install it"),
    };
    let program =
        kuberc::allowed_program(command).map_err(|refusal| failure(&refusal))?.ok_or_else(not_found)?;
    // A pipe on standard input is meant for us.
    let is_interactive =
        io::stdin().is_terminal() && plugin.interactive_mode != Some(ExecInteractiveMode::Never);
    if !is_interactive && plugin.interactive_mode == Some(ExecInteractiveMode::Always) {
        return Err(failure("has interactiveMode Always: run this with a terminal as standard input"));
    }
    let request = ExecCredential {
        api_version: plugin.api_version.as_deref(),
        kind: "ExecCredential",
        spec: ExecCredentialSpec { cluster: plugin.cluster.as_ref(), interactive: is_interactive },
    };
    let variables: Vec<_> = (plugin.env.iter().flatten())
        .filter_map(|variable| {
            Some((variable.get("name")?, variable.get("value").map_or("", String::as_str)))
        })
        .collect();
    // A digest, since the arguments may hold a secret. Another plugin is no loop, even if it is tokenrotor.
    let invocation = json!((command, &plugin.args, &variables, &plugin.cluster));
    let digest = BASE64_STANDARD.encode(Sha256::digest(invocation.to_string()));
    let running = env::var(RUNNING_PLUGINS).unwrap_or_default();
    if running.split(' ').any(|other| other == digest) {
        return Err(failure(
            "runs tokenrotor, which would run that plugin again to log in, without end: in the plugin's args, \
             pass --context or --kubeconfig for a user who logs in another way",
        ));
    }
    let output = Command::new(program)
        .args(plugin.args.iter().flatten())
        .envs(variables)
        .env(RUNNING_PLUGINS, format!("{running} {digest}").trim_start())
        .env("KUBERNETES_EXEC_INFO", json!(request).to_string())
        .stdin(if is_interactive { Stdio::inherit() } else { Stdio::null() })
        .stderr(Stdio::inherit())
        .output()
        .map_err(|error| match error.kind() {
            ErrorKind::NotFound => not_found(),
            _ => failure(&format!("cannot be run: {error}")),
        })?;
    if !output.status.success() {
        return Err(failure(&format!("failed ({})", output.status)));
    }
    let credential = serde_saphyr::from_slice::<Value>(&output.stdout).unwrap_or_default();
    Some(credential["status"].clone())
        .filter(|status| status["token"].is_string() || status["clientCertificateData"].is_string())
        .ok_or_else(|| failure("printed no ExecCredential with a token or a certificate"))
}

/// A hint for a call that failed where kubectl's might have succeeded.
pub fn way_out(error: &(dyn Error + 'static)) -> Option<&'static str> {
    if causes(error).any(|cause| matches!(cause.downcast_ref(), Some(AuthError::Oidc(_)))) {
        return Some(
            "your OIDC id-token could not be refreshed: run `kubectl auth whoami`, which saves a new one",
        );
    }
    let has_wrong_ca = certificate_error(error) == Some(&CertificateError::UnknownIssuer)
        || webpki_error(error) == Some(&webpki::Error::CaUsedAsEndEntity);
    has_wrong_ca.then_some(
        "set the kubeconfig's certificate-authority to the CA that signed the server's certificate, and not \
         to that certificate itself",
    )
}

/// A flaw of a certificate for which rustls has no variant of its own.
fn webpki_error<'a>(error: &'a (dyn Error + 'static)) -> Option<&'a webpki::Error> {
    match certificate_error(error)? {
        CertificateError::Other(other) => other.0.downcast_ref(),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn chosen(named: Option<&str>, server: &str, variables: &[(&str, &str)]) -> Option<String> {
        let variable =
            |name: &str| variables.iter().find(|(key, _)| *key == name).map(|(_, value)| value.to_string());
        proxy(named, &server.parse().unwrap(), variable).unwrap().map(|url| url.to_string())
    }

    #[test]
    fn no_proxy_is_read_as_go_reads_it() {
        for (server, no_proxy, is_direct) in [
            ("api.k8s.example:6443", "other.example,,", false),
            ("api.k8s.example:6443", " a b , K8S.example ,", true),
            ("api.k8s.example:6443", "8s.example", false),
            ("api.k8s.example:6443", "*.k8s.example:6443", true),
            ("api.k8s.example:6443", "api.k8s.example:443", false),
            ("api.k8s.example", "api.k8s.example:443", true),
            ("k8s.example", ".k8s.example,*.k8s.example", false),
            ("192.0.2.1:6443", "192.0.2.0/24", true),
            ("192.0.2.1:6443", "192.0.2.10,192.0.2.*", false),
            ("192.0.2.1:6443", "a,*", true),
            ("[2001:db8::1]:6443", "[2001:db8::1]:6443", true),
            ("[::1]:6443", "", true),
            ("localhost", "", true),
        ] {
            let variables = [("HTTPS_PROXY", "proxy:3128"), ("no_proxy", no_proxy)];
            let proxy = chosen(None, &format!("https://{server}"), &variables);
            assert_eq!(proxy.as_deref(), (!is_direct).then_some("http://proxy:3128/"), "{server} {no_proxy}");
        }
    }

    #[test]
    fn proxy_url_comes_first_and_then_the_variable_for_the_servers_scheme() {
        let variables =
            [("HTTPS_PROXY", ""), ("https_proxy", "a:1"), ("HTTP_PROXY", "b:1"), ("NO_PROXY", "near")];
        assert_eq!(chosen(None, "https://far", &variables).unwrap(), "http://a:1/");
        assert_eq!(chosen(None, "http://far", &variables).unwrap(), "http://b:1/");
        assert_eq!(chosen(Some("socks5://c:1"), "https://near", &variables).unwrap(), "socks5://c:1/");
    }

    #[test]
    fn a_server_is_a_url_and_keeps_no_password() {
        assert_eq!(
            server_url(" HTTPS://u:p@[::1]:6443/k8s/c-1?a=b\n").unwrap(),
            "https://[::1]:6443/k8s/c-1"
        );
        for text in ["", "127.0.0.1:6443", "k8s.example", "/api", "https://", "https://:1", "ftp://a", "*"] {
            assert_eq!(server_url(text), None, "{text}");
        }
    }
}
