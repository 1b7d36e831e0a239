//! Where a cluster's API server is.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::api::{Endpoint, names::shorten, rules::MAX_SERVER_LENGTH};

pub const IN_CLUSTER_URL: &str = "https://kubernetes.default.svc";

/// How to reach the API server.
#[derive(Clone, Debug, Default, Eq, Hash, PartialEq)]
pub struct Server {
    pub url: String,
    /// In PEM. Absent if the server's certificate is publicly trusted.
    pub ca: Option<String>,
    /// The name in the certificate, if it is not the URL's.
    pub tls_name: Option<String>,
    /// A RemoteCluster's proxy, without a user or a password.
    pub proxy_url: Option<String>,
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
    /// The server that the operator itself uses.
    pub direct: Server,
    /// Present if `cluster-info` was needed for `public`, and could not be used.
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

    /// The cluster's server at this address, if it has one there.
    pub fn at(&self, address: &Address) -> Option<&Server> {
        let servers = [&self.public, &self.in_cluster, &self.direct];
        servers.into_iter().find(|server| Address::of(&server.url) == *address)
    }

    /// Whether the public address and CA are not known for now.
    pub fn is_in_doubt(&self) -> bool {
        self.fallback.as_ref().is_some_and(|fallback| fallback.unreadable.is_some())
    }
}

/// Where a URL leads, however it is spelt. It has no user, query or fragment: those choose no server, and
/// may hold a credential.
#[derive(Clone, Debug, Deserialize, Eq, Ord, PartialEq, PartialOrd, Serialize)]
pub struct Address(String);

impl Address {
    pub fn of(url: &str) -> Self {
        let url = url.trim().split(['?', '#']).next().unwrap_or_default();
        let is_scheme = |(scheme, _): &(&str, &str)| scheme.bytes().all(|byte| byte.is_ascii_alphabetic());
        let (scheme, rest) = url.split_once("://").filter(is_scheme).unwrap_or(("https", url));
        let (authority, path) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
        let host = authority.rsplit('@').next().unwrap_or_default();
        let origin = format!("{scheme}://{host}").to_ascii_lowercase();
        let origin = origin.strip_suffix(":443").filter(|it| it.starts_with("https:")).unwrap_or(&origin);
        Self(shorten(&format!("{origin}{}", path.trim_end_matches('/')), MAX_SERVER_LENGTH))
    }

    pub fn is_in_cluster(&self) -> bool {
        self.0 == IN_CLUSTER_URL
    }

    /// Whether it leads a Pod to the cluster that the Pod runs in, by any name of the Service `kubernetes`.
    pub fn is_the_kubernetes_service(&self) -> bool {
        let rest = self.0.trim_end_matches('.').strip_prefix("https://kubernetes");
        matches!(rest, Some("" | ".default" | ".default.svc" | ".default.svc.cluster.local"))
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&crate::text::plain(&self.0))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spellings_of_one_address_are_alike_and_lookalikes_are_not() {
        let address = Address::of("https://k8s.example");
        for url in [
            "HTTPS://K8s.example/",
            "https://k8s.example:443\n",
            "k8s.example",
            "https://k8s.example?team=a",
            "https://user:secret@k8s.example/#a",
        ] {
            assert_eq!(Address::of(url), address, "{url}");
        }
        for url in [
            "http://k8s.example",
            "https://k8s.example:6443",
            "https://k8s.example/clusters/staging",
            "https://k8s.example@other.example",
            "https://other.example/@k8s.example",
            "https://other.example?@k8s.example",
            "other.example/https://k8s.example",
        ] {
            assert_ne!(Address::of(url), address, "{url}");
        }
    }
}
