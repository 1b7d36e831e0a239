//! Where the hub and its consumers reach a remote. Of the administrator's kubeconfig, only the address, the CA
//! and the TLS server name are ever used: its proxy may be one that only the administrator reaches, or have a password.

use super::refusal::Refusal;
use crate::{
    api::{PublicServer, RemoteClusterSpec},
    delivery::Server,
    url::{ProxyUrl, is_plain_https},
};

/// What the caller asks for. A CA of `Some(None)` asks for the public roots, and such a proxy for none.
#[derive(Clone, Debug, Default)]
pub struct Overrides {
    pub server: Option<String>,
    pub ca: Option<Option<String>>,
    pub tls_name: Option<String>,
    pub proxy: Option<Option<ProxyUrl>>,
    pub public_server: Option<String>,
    pub public_ca: Option<Option<String>>,
}

/// How the caller's own kubeconfig reaches the remote.
#[derive(Clone, Debug, Default)]
pub struct CallersRoute {
    pub server: Server,
    pub uses_proxy: bool,
    pub skips_tls_verification: bool,
}

impl Overrides {
    /// The addresses for the hub and for targets. An address that `known` has stays, unless it is overridden.
    pub(super) fn resolve(
        &self,
        route: &CallersRoute,
        known: Option<&RemoteClusterSpec>,
    ) -> Result<(Server, Option<PublicServer>), Refusal> {
        let own = route.server.clone();
        let mut server = match known.filter(|known| known.server != own.url || route.skips_tls_verification) {
            Some(known) => Server {
                url: known.server.clone(),
                ca: known.certificate_authority.clone(),
                tls_name: known.tls_server_name.clone(),
                proxy_url: None,
            },
            None if self.server.is_none() && !is_plain_https(&own.url) => return Err(Refusal::NotHttps),
            None if self.server.is_none() && self.proxy.is_none() && route.uses_proxy && known.is_none() => {
                return Err(Refusal::Proxied);
            }
            None if self.ca.is_none() && route.skips_tls_verification => return Err(Refusal::Unverified),
            None => Server { tls_name: own.tls_name.or_else(|| known?.tls_server_name.clone()), ..own },
        };
        if let Some(url) = self.server.as_ref().filter(|url| **url != server.url) {
            (server.url, server.tls_name) = (url.trim_end_matches('/').to_owned(), None);
        }
        server.ca = self.ca.clone().unwrap_or(server.ca);
        server.tls_name = self.tls_name.clone().or(server.tls_name);
        let public = self.public_server.as_ref().map(|url| PublicServer {
            server: url.clone(),
            certificate_authority: self.public_ca.as_ref().unwrap_or(&server.ca).clone(),
        });
        Ok((server, public.or_else(|| known?.public.clone())))
    }

    pub(super) fn proxy_url(&self, known: Option<&RemoteClusterSpec>) -> Option<String> {
        match &self.proxy {
            Some(given) => given.as_ref().map(ProxyUrl::to_string),
            None => known?.proxy_url.clone(),
        }
    }
}
