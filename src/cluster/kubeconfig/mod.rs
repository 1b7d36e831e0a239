//! Connects as kubectl would. kube has the types, TLS, proxies and OIDC; this module has what kube's loader
//! and login lack. `tests/e2e/kubeconfigs` gives the same inputs to kubectl and to us.

mod kuberc;
mod login;
mod plugin;
mod proxy;

use std::{collections::HashSet, env, fs::File, path::Path};

use http::Uri;
use kube::{
    Config,
    config::{self, ExecAuthCluster},
};
use serde::de::DeserializeOwned;
use serde_json::Value;
use tower::BoxError;

pub use self::login::{hint_for, log_in};
use super::{
    config_files::{MAX_BYTES, certificates_in, parse_documents},
    settings::with_our_settings,
};
use crate::{delivery::formats::Route, text};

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
            proxy::choose(cluster.proxy_url.as_deref(), &config.cluster_url, |name| env::var(name).ok())?;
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

#[cfg(test)]
mod tests {
    use super::*;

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
