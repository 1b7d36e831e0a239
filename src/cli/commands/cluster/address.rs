//! Where the hub and its consumers reach a remote. Of the administrator's kubeconfig, only the address and
//! the CA are ever used.

use std::path::PathBuf;

use serde_json::{Value, json};

use crate::{
    api::RemoteClusterSpec,
    cluster::{Cluster, read_ca},
    delivery::Server,
    url::is_plain_https,
    workflows::Error,
};

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Address")]
pub struct Address {
    /// Where the hub reaches the remote [default: as in your kubeconfig]
    #[arg(long, value_name = "URL", value_parser = https_url)]
    server: Option<String>,

    /// The CA for that address, in PEM; an empty file if it is publicly trusted [default: your kubeconfig's]
    #[arg(long, value_name = "FILE")]
    certificate_authority: Option<PathBuf>,

    /// The name in the server's certificate, if it is not that of the address
    #[arg(long, value_name = "NAME")]
    tls_server_name: Option<String>,

    /// The address for targets, if it is not the hub's; it is written to them as typed
    #[arg(long, value_name = "URL", value_parser = https_url)]
    public_server: Option<String>,

    /// The CA for targets, if it is not the hub's
    #[arg(long, value_name = "FILE", requires = "public_server")]
    public_certificate_authority: Option<PathBuf>,
}

fn https_url(text: &str) -> Result<String, &'static str> {
    let url = text.trim();
    is_plain_https(url)
        .then(|| url.to_owned())
        .ok_or("must be a URL such as https://k8s.example.com:6443, without a user or a query")
}

impl Address {
    /// The fields of a RemoteCluster's spec that say where it is. An address that `known` has stays, unless
    /// a flag changes it.
    pub async fn resolve(&self, remote: &Cluster, known: Option<&RemoteClusterSpec>) -> Result<Value, Error> {
        let own = remote.own_server().await?;
        let is_own = |known: &RemoteClusterSpec| known.server == own.url && !remote.skips_tls_verification();
        let mut server = match known.filter(|known| !is_own(known)) {
            Some(known) => Server {
                url: known.server.clone(),
                ca: known.certificate_authority.clone(),
                tls_name: known.tls_server_name.clone(),
            },
            None => {
                self.check_kubeconfig(remote, known.is_some())?;
                Server { tls_name: own.tls_name.or_else(|| known?.tls_server_name.clone()), ..own }
            }
        };
        if let Some(url) = self.server.as_ref().filter(|url| **url != server.url) {
            (server.url, server.tls_name) = (url.trim_end_matches('/').to_owned(), None);
        }
        if let Some(path) = &self.certificate_authority {
            server.ca = read_ca(path).await?;
        }
        let public = match (&self.public_server, &self.public_certificate_authority) {
            (Some(url), Some(path)) => json!({"server": url, "certificateAuthority": read_ca(path).await?}),
            (Some(url), None) => json!({"server": url, "certificateAuthority": server.ca}),
            (None, _) => json!(known.and_then(|known| known.public.as_ref())),
        };
        Ok(json!({
            "server": server.url,
            "certificateAuthority": server.ca,
            "tlsServerName": self.tls_server_name.clone().or(server.tls_name),
            "public": public,
        }))
    }

    fn check_kubeconfig(&self, remote: &Cluster, is_known: bool) -> Result<(), Error> {
        let refusal = if self.server.is_none() && https_url(&remote.url()).is_err() {
            "has no plain https address, and the hub sends its credential to no other: pass --server, and \
             --certificate-authority if needed"
        } else if self.server.is_none() && remote.uses_proxy() && !is_known {
            "goes through a proxy, which the hub does not use: pass --server with the address that the hub reaches"
        } else if self.certificate_authority.is_none() && remote.skips_tls_verification() {
            "has insecure-skip-tls-verify, and the hub always verifies the server: pass --certificate-authority"
        } else {
            return Ok(());
        };
        Err(Error::failed(format!("your kubeconfig for the remote {refusal}")))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_is_https_and_carries_no_credential() {
        assert_eq!(https_url(" https://a.example/k8s/c-1/\n").as_deref(), Ok("https://a.example/k8s/c-1/"));
        for text in
            ["a.example:6443", "http://a.example", "https://", "https://u:p@a.example", "https://a/?t=1"]
        {
            assert!(https_url(text).is_err(), "{text}");
        }
    }
}
