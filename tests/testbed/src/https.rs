//! A JSON server that an API server can call as a webhook.

use std::{io, sync::Arc};

use http::{Request, Response, header};
use http_body_util::BodyExt;
use hyper::{body::Incoming, server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use serde_json::Value;
use tokio::net::TcpListener;
use tokio_rustls::{
    TlsAcceptor,
    rustls::{
        ServerConfig,
        crypto::aws_lc_rs,
        pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
    },
};

use crate::{Authority, RUNTIME};

/// Serves on loopback until the process ends, and returns the URL. `answer` may block, and gets
/// null for a body that is not JSON.
pub fn serve_https(
    authority: &Authority,
    answer: impl Fn(Value) -> Value + Clone + Send + Sync + 'static,
) -> String {
    let tls = acceptor(authority);
    let listener = RUNTIME.block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
    let url = format!("https://{}", listener.local_addr().unwrap());
    let service = service_fn(move |request: Request<Incoming>| {
        let answer = answer.clone();
        async move {
            let body = request.collect().await.map_err(io::Error::other)?.to_bytes();
            let review = serde_json::from_slice(&body).unwrap_or_default();
            let reply = tokio::task::spawn_blocking(move || answer(review)).await?.to_string();
            Response::builder()
                .header(header::CONTENT_TYPE, "application/json")
                .body(reply)
                .map_err(io::Error::other)
        }
    });
    RUNTIME.spawn(async move {
        while let Ok((stream, _)) = listener.accept().await {
            let (handshake, service) = (tls.accept(stream), service.clone());
            tokio::spawn(async move {
                http1::Builder::new()
                    .serve_connection(TokioIo::new(handshake.await?), service)
                    .await
                    .map_err(io::Error::other)
            });
        }
    });
    url
}

/// For a server on loopback.
pub fn acceptor(authority: &Authority) -> TlsAcceptor {
    let identity = authority.issue("server");
    let chain = vec![CertificateDer::from_pem_slice(identity.certificate.as_bytes()).unwrap()];
    let key = PrivateKeyDer::from_pem_slice(identity.key.as_bytes()).unwrap();
    TlsAcceptor::from(Arc::new(
        ServerConfig::builder_with_provider(aws_lc_rs::default_provider().into())
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_no_client_auth()
            .with_single_cert(chain, key)
            .unwrap(),
    ))
}
