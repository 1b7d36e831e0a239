//! Connects with a login that a Secret holds. The configuration is built from that login alone, so no plugin,
//! file or proxy of the caller's comes into it.

use base64::{Engine, prelude::BASE64_STANDARD};
use kube::Config;
use tower::BoxError;

use super::{
    Cluster,
    config_files::certificates_in,
    errors::printable,
    kubeconfig,
    settings::{anonymous_client, with_our_settings},
};
use crate::delivery::login::{StoredCredential, StoredLogin};

impl Cluster {
    /// Makes no call. The error says what is wrong with the login.
    pub async fn logged_in(login: &StoredLogin) -> Result<Self, String> {
        connect(login).await.map_err(|cause| printable(&cause.to_string()))
    }
}

async fn connect(StoredLogin { server, credential }: &StoredLogin) -> Result<Cluster, BoxError> {
    let mut config = with_our_settings(Config::new(server.url.parse()?));
    if let Some(ca) = &server.ca {
        let certificates = certificates_in(ca.as_bytes()).ok().filter(|found| !found.is_empty());
        config.root_cert = Some(certificates.ok_or("its CA has no PEM certificate")?);
    }
    config.tls_server_name.clone_from(&server.tls_name);
    config.proxy_url = server.proxy_url.as_deref().map(str::parse).transpose()?;
    let user = &mut config.auth_info;
    match credential {
        StoredCredential::Token(token) => user.token = Some(str::from_utf8(token.expose())?.into()),
        StoredCredential::Certificate { chain, key } => {
            user.client_certificate_data = Some(BASE64_STANDARD.encode(chain.expose()));
            user.client_key_data = Some(BASE64_STANDARD.encode(key.expose()).into());
        }
    }
    let own = kubeconfig::log_in(config.clone()).await?;
    Ok(Cluster::new(config.clone(), own, anonymous_client(config)?))
}
