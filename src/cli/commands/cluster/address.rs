//! The flags that say where the hub and its consumers reach a remote.

use std::path::PathBuf;

use futures::future::OptionFuture;

use crate::{
    cluster::read_ca,
    hub::address::Overrides,
    url::{ProxyUrl, is_plain_https},
    workflows::Error,
};

#[derive(Debug, Default, PartialEq, clap::Args)]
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

    /// The HTTP or SOCKS proxy through which the hub reaches the remote, or `none`; this command itself
    /// connects as your kubeconfig says
    // Not parsed by clap, whose error would quote a password.
    #[arg(long, value_name = "URL")]
    proxy_url: Option<String>,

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

fn proxy(text: &str) -> Result<Option<ProxyUrl>, Error> {
    if text.trim().is_empty() || text.trim().eq_ignore_ascii_case("none") {
        return Ok(None);
    }
    ProxyUrl::parse(text).map(Some).map_err(|rule| {
        let error = Error::wrong_call(format!("--proxy-url {rule}"));
        match text.contains('@') {
            true => error
                .with_hint("a RemoteCluster holds no secret, so have the proxy admit the hub by its address"),
            false => error,
        }
    })
}

impl Address {
    pub async fn read(&self) -> Result<Overrides, Error> {
        let [ca, public_ca] = [&self.certificate_authority, &self.public_certificate_authority]
            .map(|path| OptionFuture::from(path.as_deref().map(read_ca)));
        Ok(Overrides {
            server: self.server.clone(),
            ca: ca.await.transpose()?,
            tls_name: self.tls_server_name.clone(),
            proxy: self.proxy_url.as_deref().map(proxy).transpose()?,
            public_server: self.public_server.clone(),
            public_ca: public_ca.await.transpose()?,
        })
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
