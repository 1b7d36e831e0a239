//! The server address and CA that go into targets. They come from the operator's configuration and
//! the cluster's own `cluster-info`, never from a rotation.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use base64::{Engine, prelude::BASE64_STANDARD};
use k8s_openapi::api::core::v1::ConfigMap;
use kube::config::Kubeconfig;
use tokio::{sync::Mutex, time::Instant};

use super::{Cluster, config_files::certificates_in};
use crate::{
    delivery::{Endpoints, Fallback, Server, formats::IN_CLUSTER_URL},
    fault::Fault,
    url::is_plain_https,
};

const LONGEST_REUSE: Duration = Duration::from_secs(60);

#[derive(Clone, Debug, Default, clap::Args)]
pub struct PublicEndpoint {
    /// The API server's address for consumers outside the cluster [default: that in
    /// kube-public/cluster-info, else the one in use]
    #[arg(long, value_name = "URL", value_parser = https_url)]
    pub public_server: Option<String>,

    /// The CA for that address, in PEM; an empty file if it is publicly trusted [default: that in
    /// kube-public/cluster-info, else the one in use]
    #[arg(long, value_name = "FILE")]
    pub public_ca_file: Option<PathBuf>,
}

fn https_url(text: &str) -> Result<String, &'static str> {
    let url = text.trim().trim_end_matches('/');
    is_plain_https(url).then(|| url.to_owned()).ok_or("must be a URL such as https://k8s.example.com:6443")
}

impl PublicEndpoint {
    /// A mistyped path should stop the start, not the first delivery.
    pub async fn check_files(&self) -> Result<(), Fault> {
        match &self.public_ca_file {
            Some(path) => read_ca(path).await.map(drop),
            None => Ok(()),
        }
    }

    pub async fn resolve(&self, cluster: &Cluster) -> Result<Endpoints, Fault> {
        let own = cluster.own_server().await?;
        let is_complete = self.public_server.is_some() && self.public_ca_file.is_some();
        let mut fallback = None;
        let mut public = own.clone();
        if !is_complete {
            match cluster.published_server().await? {
                Ok(Some(published)) => public = published,
                published => {
                    let (has_own_url, has_own_ca) =
                        (self.public_server.is_none(), self.public_ca_file.is_none());
                    fallback = Some(Fallback { has_own_url, has_own_ca, unreadable: published.err() });
                }
            }
        }
        if let Some(url) = &self.public_server {
            (public.url, public.tls_name) = (url.clone(), None);
        }
        if let Some(path) = &self.public_ca_file {
            public.ca = read_ca(path).await?;
        }
        Ok(Endpoints {
            public,
            fallback,
            in_cluster: Server { url: IN_CLUSTER_URL.to_owned(), ca: own.ca.clone(), ..Server::default() },
            direct: own,
        })
    }
}

/// Resolves the endpoints anew from time to time, so that a changed CA reaches the targets.
pub struct EndpointSource {
    public: PublicEndpoint,
    reuse: Duration,
    last: Mutex<Option<(Arc<Endpoints>, Instant)>>,
}

impl EndpointSource {
    pub fn new(public: PublicEndpoint, check_interval: Duration) -> Self {
        Self { public, reuse: check_interval.min(LONGEST_REUSE), last: Mutex::default() }
    }

    pub async fn get(&self, cluster: &Cluster) -> Result<Arc<Endpoints>, Fault> {
        let mut last = self.last.lock().await;
        let endpoints = match last.as_ref() {
            Some((endpoints, at)) if at.elapsed() < self.reuse => return Ok(endpoints.clone()),
            Some((endpoints, _)) => {
                self.public.resolve(cluster).await.map(Arc::new).unwrap_or_else(|fault| {
                    tracing::warn!(%fault, "keeping the last known server address and CA");
                    endpoints.clone()
                })
            }
            None => Arc::new(self.public.resolve(cluster).await?),
        };
        *last = Some((endpoints.clone(), Instant::now()));
        Ok(endpoints)
    }
}

impl Cluster {
    pub fn url(&self) -> String {
        self.config.cluster_url.to_string().trim_end_matches('/').to_owned()
    }

    /// Whether the kubeconfig says `insecure-skip-tls-verify`.
    pub fn skips_tls_verification(&self) -> bool {
        self.config.accept_invalid_certs
    }

    pub fn uses_proxy(&self) -> bool {
        self.config.proxy_url.is_some()
    }

    /// The server as this process reaches it.
    pub async fn own_server(&self) -> Result<Server, Fault> {
        let ca = match &self.config.root_cert_file {
            Some(path) => read_ca(path).await?,
            None => to_pem(self.config.root_cert.iter().flatten().cloned()),
        };
        Ok(Server { url: self.url(), ca, tls_name: self.config.tls_server_name.clone(), proxy_url: None })
    }

    /// The server in `cluster-info` if that exists, or why it is of no use.
    async fn published_server(&self) -> Result<Result<Option<Server>, String>, Fault> {
        // A transient fault must not count as absence, or the targets would flap between two addresses.
        let info: Option<ConfigMap> =
            match self.get("/api/v1/namespaces/kube-public/configmaps/cluster-info").await {
                Err(fault) if fault.is_forbidden() => return Ok(Err(fault.message)),
                result => result?,
            };
        let server = |info: ConfigMap| {
            let cluster = Kubeconfig::from_yaml(info.data?.get("kubeconfig")?)
                .ok()?
                .clusters
                .into_iter()
                .next()?
                .cluster?;
            let pem = BASE64_STANDARD.decode(cluster.certificate_authority_data.unwrap_or_default()).ok()?;
            Some(Server {
                url: https_url(&cluster.server?).ok()?,
                ca: certificates(&pem).ok()?,
                tls_name: cluster.tls_server_name,
                proxy_url: None,
            })
        };
        Ok(info
            .map(|info| {
                server(info).ok_or_else(|| "its kubeconfig has no https server with a valid CA".to_owned())
            })
            .transpose())
    }
}

pub async fn read_ca(path: &Path) -> Result<Option<String>, Fault> {
    let unusable =
        |cause: String| Fault::unanswered(format!("cannot use the CA file {}: {cause}", path.display()));
    let text = tokio::fs::read(path).await.map_err(|error| unusable(error.to_string()))?;
    certificates(&text).map_err(|cause| unusable(cause.to_owned()))
}

/// Only the certificates, so that a private key in the same file is never handed out.
fn certificates(text: &[u8]) -> Result<Option<String>, &'static str> {
    let ca = to_pem(certificates_in(text).map_err(|_| "it is not valid PEM")?.into_iter());
    if ca.is_none() && !text.trim_ascii().is_empty() { Err("it holds no PEM certificate") } else { Ok(ca) }
}

fn to_pem(certificates: impl Iterator<Item = Vec<u8>>) -> Option<String> {
    let config = pem::EncodeConfig::new().set_line_ending(pem::LineEnding::LF);
    let pem: String =
        certificates.map(|der| pem::encode_config(&pem::Pem::new("CERTIFICATE", der), config)).collect();
    (!pem.is_empty()).then_some(pem)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_ca_file_gives_its_certificates_and_nothing_else() {
        let certificate = "-----BEGIN CERTIFICATE-----\nAQID\n-----END CERTIFICATE-----\n";
        let key = "-----BEGIN PRIVATE KEY-----\nBAUG\n-----END PRIVATE KEY-----\n";
        let saved = format!("\u{feff}# our CA\n{key}{certificate}").replace('\n', "\r\n");
        assert_eq!(certificates(saved.as_bytes()), Ok(Some(certificate.to_owned())));
        assert_eq!(certificates(b"\n"), Ok(None));
        assert_eq!(certificates(key.as_bytes()), Err("it holds no PEM certificate"));
    }
}
