//! The way to a remote cluster's API server. A credential goes only to the address and CA that the
//! RemoteCluster names: no kubeconfig is read, no other proxy is used and no redirect is followed.

mod credential;
mod dial;
mod identity;
mod transport;

use std::sync::Arc;

use parking_lot::Mutex;
use tokio::time::timeout;
use tower::ServiceExt;

pub use credential::HubCredential;
pub(super) use transport::{MAX_IDLE_CONNECTIONS, Transport};

use self::transport::Address;
use super::{Cluster, Issuer, client::DEADLINE, sender::Sender};
use crate::{api::RemoteClusterSpec, fault::Fault, url::ProxyUrl};

pub struct RemoteServer {
    /// Each call uses the credential that is current at that moment, so a reconcile goes on working when the
    /// credential that it began with is revoked.
    pub issuer: Issuer,
    anonymous: Transport,
    proxy: Option<ProxyUrl>,
    in_use: Arc<Mutex<Option<Login>>>,
}

/// A credential, ready for use.
#[derive(Clone)]
pub struct Login {
    pub credential: HubCredential,
    transport: Transport,
}

impl RemoteServer {
    /// It has no credential yet. An error names the field that is wrong.
    pub fn new(spec: &RemoteClusterSpec) -> Result<Self, String> {
        let address = Address::new(
            &spec.server,
            spec.certificate_authority.as_deref(),
            spec.tls_server_name.as_deref(),
        )?;
        let proxy = spec.proxy_url.as_deref().map(ProxyUrl::parse).transpose();
        let proxy = proxy.map_err(|rule| format!("spec.proxyURL {rule}"))?;
        let address = address.through(proxy.clone());
        let uri = address.uri();
        let anonymous = Transport::anonymous(address).map_err(|error| error.to_string())?;
        let in_use = Arc::<Mutex<Option<Login>>>::default();
        let (login, nobody) = (in_use.clone(), anonymous.clone());
        let own = Sender::Remote(Arc::new(move || {
            login.lock().as_ref().map_or(&nobody, |login| &login.transport).clone()
        }));
        let cluster = Cluster::new(kube::Config::new(uri), own, anonymous.clone());
        Ok(Self { issuer: Issuer::new(cluster), anonymous, proxy, in_use })
    }

    /// Whether it is behind a proxy that takes no connection.
    pub async fn is_proxy_down(&self) -> bool {
        let Some(proxy) = &self.proxy else { return false };
        !matches!(timeout(DEADLINE, dial::dialer(None).oneshot(proxy.uri())).await, Ok(Ok(_)))
    }

    pub fn in_use(&self) -> Option<Login> {
        self.in_use.lock().clone()
    }

    pub fn login(&self, credential: HubCredential) -> Result<Login, Fault> {
        if let Some(login) = self.in_use().filter(|login| login.credential == credential) {
            return Ok(login);
        }
        let transport =
            self.anonymous.with(&credential).map_err(|error| Fault::unanswered(error.to_string()))?;
        Ok(Login { credential, transport })
    }

    /// The cluster as this login sees it, to try a credential before the reconciles get it.
    pub fn trying(&self, login: &Login) -> Cluster {
        self.issuer.cluster.with_own_client(login.transport.clone())
    }

    /// Puts `login` to use, unless someone has replaced `before` meanwhile: that one is newer.
    pub fn replace(&self, before: Option<&Login>, login: Login) {
        let mut in_use = self.in_use.lock();
        if in_use.as_ref().map(|login| &login.credential) == before.map(|login| &login.credential) {
            *in_use = Some(login);
        }
    }

    pub fn put_to_use(&self, login: Login) {
        *self.in_use.lock() = Some(login);
    }
}
