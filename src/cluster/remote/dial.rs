//! Opens a connection to a remote API server, directly or through its RemoteCluster's proxy. TLS is laid over
//! that connection, so a proxy never sees a credential.

use std::error::Error;

use http::Uri;
use hyper_util::{
    client::legacy::connect::{
        HttpConnector,
        proxy::{SocksV5, Tunnel},
    },
    rt::TokioIo,
};
use tokio::net::TcpStream;
use tower::{BoxError, ServiceExt, util::BoxCloneSyncService};

use crate::{
    cluster::errors::root_cause,
    url::{ProxyProtocol, ProxyUrl},
};

pub type Dialer = BoxCloneSyncService<Uri, TokioIo<TcpStream>, BoxError>;

pub fn dialer(proxy: Option<&ProxyUrl>) -> Dialer {
    let mut tcp = HttpConnector::new();
    tcp.enforce_http(false);
    tcp.set_nodelay(true);
    let Some(proxy) = proxy.cloned() else { return Dialer::new(tcp.map_err(BoxError::from)) };
    let uri = proxy.uri();
    match proxy.protocol {
        ProxyProtocol::Http => Dialer::new(Tunnel::new(uri, tcp).map_err(move |error| blame(&proxy, &error))),
        ProxyProtocol::Socks5 => {
            Dialer::new(SocksV5::new(uri, tcp).map_err(move |error| blame(&proxy, &error)))
        }
    }
}

/// Without the proxy's name, a refused connection would read as the API server's.
fn blame(proxy: &ProxyUrl, error: &(dyn Error + 'static)) -> BoxError {
    format!("the proxy {proxy} gives no connection: {}", root_cause(error)).into()
}
