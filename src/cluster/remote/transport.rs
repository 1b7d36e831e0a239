//! The connections to one remote API server. They are built from a RemoteCluster alone: kube's own
//! client has no bound on idle connections, and cannot change its credential.

use std::{
    sync::{Arc, LazyLock},
    time::Duration,
};

use http::{HeaderValue, Request, Response, Uri, header};
use http_body_util::{BodyExt, LengthLimitError, Limited};
use hyper_rustls::{FixedServerNameResolver, HttpsConnector, HttpsConnectorBuilder};
use hyper_timeout::TimeoutConnector;
use hyper_util::{
    client::legacy,
    rt::{TokioExecutor, TokioTimer},
};
use kube::client::Body;
use rustls::{
    ClientConfig, RootCertStore,
    client::Resumption,
    crypto::aws_lc_rs,
    pki_types::{CertificateDer, ServerName, pem::PemObject},
    sign::SingleCertAndKey,
};
use tower::BoxError;

use super::{
    HubCredential,
    dial::{Dialer, dialer},
};
use crate::{
    cluster::{client::DEADLINE, settings::USER_AGENT},
    url::{ProxyUrl, is_plain_https},
};

/// Twice what an object's annotations may take. Nothing that is read on a remote cluster has data.
const MAX_REPLY: usize = 512 * 1024;
const MAX_HEADERS: usize = 32 * 1024;
pub(in crate::cluster) const MAX_IDLE_CONNECTIONS: usize = 4;
/// Short, since a connection takes about 35 KiB, and a large fleet's would be most of the operator's memory. It
/// outlasts the pause between two checks of a failing cluster.
const IDLE_TIMEOUT: Duration = Duration::from_secs(4);

static PUBLIC_ROOTS: LazyLock<Arc<RootCertStore>> =
    LazyLock::new(|| Arc::new(RootCertStore { roots: webpki_roots::TLS_SERVER_ROOTS.to_vec() }));

type Pool = legacy::Client<TimeoutConnector<HttpsConnector<Dialer>>, Body>;

/// A server, and how to recognize it.
pub struct Address {
    /// Without a final slash.
    url: String,
    roots: Arc<RootCertStore>,
    tls_name: Option<ServerName<'static>>,
    proxy: Option<ProxyUrl>,
}

/// Sends requests to one address, as one identity.
#[derive(Clone)]
pub struct Transport {
    address: Arc<Address>,
    pool: Pool,
    authorization: Option<HeaderValue>,
}

impl Address {
    /// An error names the RemoteCluster's field.
    pub fn new(server: &str, ca: Option<&str>, tls_name: Option<&str>) -> Result<Self, &'static str> {
        let url = server.trim().trim_end_matches('/');
        if !is_plain_https(url) {
            return Err(
                "spec.server must be a URL such as https://k8s.example.com:6443, with no user or query",
            );
        }
        let roots = match ca.filter(|ca| !ca.trim().is_empty()) {
            Some(pem) => {
                roots(pem).ok_or("spec.certificateAuthority must be certificates in PEM, not in base64")?
            }
            None => PUBLIC_ROOTS.clone(),
        };
        let tls_name = tls_name.map(str::trim).filter(|name| !name.is_empty());
        let tls_name = tls_name.map(|name| ServerName::try_from(name.to_owned())).transpose();
        let tls_name = tls_name.map_err(|_| "spec.tlsServerName must be a DNS name or an IP address")?;
        Ok(Self { url: url.to_owned(), roots, tls_name, proxy: None })
    }

    pub fn through(self, proxy: Option<ProxyUrl>) -> Self {
        Self { proxy, ..self }
    }

    pub fn uri(&self) -> Uri {
        self.url.parse().unwrap_or_default()
    }

    fn pool(&self, certificate: Option<SingleCertAndKey>) -> Result<Pool, rustls::Error> {
        let tls = ClientConfig::builder_with_provider(aws_lc_rs::default_provider().into())
            .with_safe_default_protocol_versions()?
            .with_root_certificates(self.roots.clone());
        let mut tls = match certificate {
            Some(certificate) => tls.with_client_cert_resolver(Arc::new(certificate)),
            None => tls.with_no_client_auth(),
        };
        // Its cache would take 14 KiB for each cluster, and with TLS 1.3 saves no round trip.
        tls.resumption = Resumption::disabled();
        let mut https = HttpsConnectorBuilder::new().with_tls_config(tls).https_only();
        if let Some(name) = &self.tls_name {
            https = https.with_server_name_resolver(FixedServerNameResolver::new(name.clone()));
        }
        let tcp = dialer(self.proxy.as_ref());
        // A handshake can outlive the call that began it, and with it that call's deadline.
        let mut connector = TimeoutConnector::new(https.enable_http1().wrap_connector(tcp));
        connector.set_connect_timeout(Some(2 * DEADLINE));
        Ok(legacy::Client::builder(TokioExecutor::new())
            .pool_timer(TokioTimer::new())
            .pool_idle_timeout(IDLE_TIMEOUT)
            .pool_max_idle_per_host(MAX_IDLE_CONNECTIONS)
            .http1_max_buf_size(MAX_HEADERS)
            .build(connector))
    }
}

fn roots(pem: &str) -> Option<Arc<RootCertStore>> {
    let mut roots = RootCertStore::empty();
    for certificate in CertificateDer::pem_slice_iter(pem.trim_start_matches('\u{feff}').trim().as_bytes()) {
        roots.add(certificate.ok()?).ok()?;
    }
    (!roots.is_empty()).then(|| Arc::new(roots))
}

impl Transport {
    pub fn anonymous(address: Address) -> Result<Self, rustls::Error> {
        Ok(Self { pool: address.pool(None)?, address: Arc::new(address), authorization: None })
    }

    /// For an anonymous transport. A token shares its connections, and a certificate needs its own.
    pub fn with(&self, credential: &HubCredential) -> Result<Self, rustls::Error> {
        Ok(match credential {
            HubCredential::Bearer { header, .. } => {
                Self { authorization: Some(header.clone()), ..self.clone() }
            }
            HubCredential::Certificate(pair) => {
                Self { pool: self.address.pool(Some(pair.clone().into()))?, ..self.clone() }
            }
        })
    }

    /// Reads the whole reply. Nothing on a remote cluster is watched.
    pub async fn send(self, mut request: Request<Body>) -> Result<Response<Body>, BoxError> {
        *request.uri_mut() = format!("{}{}", self.address.url, request.uri()).parse()?;
        request.headers_mut().insert(header::USER_AGENT, HeaderValue::from_static(USER_AGENT));
        request.headers_mut().extend(self.authorization.map(|value| (header::AUTHORIZATION, value)));
        let (head, body) = self.pool.request(request).await?.into_parts();
        let body = Limited::new(body, MAX_REPLY).collect().await.map_err(explain)?;
        Ok(Response::from_parts(head, body.to_bytes().into()))
    }
}

fn explain(error: BoxError) -> BoxError {
    if error.is::<LengthLimitError>() {
        format!("its reply is larger than {} KiB", MAX_REPLY / 1024).into()
    } else {
        error
    }
}

#[cfg(test)]
mod tests {
    use base64::{Engine, prelude::BASE64_STANDARD};

    use super::*;

    #[test]
    fn an_address_is_https_with_at_most_a_path_and_a_refusal_names_the_field() {
        let url = |server| Address::new(server, None, None).map(|address| address.url);
        assert_eq!(url(" https://[::1]:6443/k8s/c-1/\n"), Ok("https://[::1]:6443/k8s/c-1".to_owned()));
        for server in
            ["", "http://a", "a:6443", "https://:1", "https://u:p@a", "https://a/?b", "https://a/#b"]
        {
            assert!(url(server).is_err_and(|error| error.starts_with("spec.server")), "{server}");
        }
        let refusal = |ca, name| Address::new("https://a", ca, name).err().unwrap_or_default();
        let encoded = BASE64_STANDARD.encode(testbed::Authority::new("ca").pem());
        assert!(refusal(Some(&encoded), None).starts_with("spec.certificateAuthority"));
        assert!(refusal(None, Some("a b")).starts_with("spec.tlsServerName"));
    }

    #[test]
    fn a_named_ca_is_trusted_alone_and_without_one_the_public_roots_are() {
        let count = |ca| Address::new("https://a", ca, None).unwrap().roots.len();
        let saved = format!("\u{feff}{}", testbed::Authority::new("ca").pem()).replace('\n', "\r\n");
        assert_eq!(count(Some(&saved)), 1);
        assert!(count(None) > 100 && count(Some("\n")) == count(None));
    }
}
