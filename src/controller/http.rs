//! `/healthz`, `/readyz` and `/metrics`. Anyone in the cluster may connect, so every connection is limited
//! in time and size, which `axum::serve` has no options for.

use std::{collections::VecDeque, io, net::SocketAddr, sync::Arc, time::Duration};

use axum::{
    Router,
    extract::State,
    http::{StatusCode, header},
    response::{IntoResponse, Response},
    routing::get,
    serve::Listener,
};
use bytes::Bytes;
use hyper::server::conn::http1;
use hyper_util::{
    rt::{TokioIo, TokioTimer},
    service::TowerToHyperService,
};
use prometheus_client::encoding::prometheus_text;
use tokio::{
    net::TcpListener,
    sync::{Semaphore, SemaphorePermit},
    task::AbortHandle,
    time::timeout,
};

use super::Context;

/// Past this, the oldest is closed. To refuse the newest would fail the kubelet's probes.
const MAX_CONNECTIONS: usize = 128;
const MAX_HEADER_SIZE: usize = 16 * 1024;
const HEADER_TIME: Duration = Duration::from_secs(5);
/// For a caller that does not read its reply.
const CONNECTION_TIME: Duration = Duration::from_secs(30);

/// Ten thousand rotations make megabytes of text, so only a few replies exist at a time.
static SCRAPES: Semaphore = Semaphore::const_new(3);

#[derive(Debug, thiserror::Error)]
#[error("cannot listen on {address}: {cause}; choose another address with --listen")]
pub struct ListenError {
    address: SocketAddr,
    cause: io::Error,
}

pub async fn bind(address: SocketAddr) -> Result<TcpListener, ListenError> {
    let failed = |cause| ListenError { address, cause };
    let listener = TcpListener::bind(address).await.map_err(failed)?;
    let address = listener.local_addr().map_err(failed)?;
    tracing::info!(%address, "listening");
    Ok(listener)
}

pub async fn serve(mut listener: TcpListener, context: Arc<Context>) {
    let routes = Router::new()
        // A task that dies ends the process, so an answer is all the proof of life that there is.
        .route("/healthz", get(async || "ok\n"))
        .route("/readyz", get(readiness))
        .route("/metrics", get(metrics))
        .with_state(context);
    let mut server = http1::Builder::new();
    server
        .timer(TokioTimer::new())
        .header_read_timeout(HEADER_TIME)
        .max_buf_size(MAX_HEADER_SIZE)
        .keep_alive(false);
    let mut connections = VecDeque::<AbortHandle>::new();
    loop {
        let (stream, _) = Listener::accept(&mut listener).await;
        connections.retain(|connection| !connection.is_finished());
        if connections.len() == MAX_CONNECTIONS {
            connections.pop_front().inspect(AbortHandle::abort);
        }
        let connection =
            server.serve_connection(TokioIo::new(stream), TowerToHyperService::new(routes.clone()));
        connections.push_back(tokio::spawn(timeout(CONNECTION_TIME, connection)).abort_handle());
    }
}

async fn readiness(State(context): State<Arc<Context>>) -> (StatusCode, String) {
    match context.health.readiness() {
        Ok(doing) => (StatusCode::OK, format!("{doing}\n")),
        Err(cause) => (StatusCode::SERVICE_UNAVAILABLE, format!("{cause}\n")),
    }
}

/// A reply, which holds its permit until it is sent.
struct Scrape {
    text: String,
    _permit: Option<SemaphorePermit<'static>>,
}

impl AsRef<[u8]> for Scrape {
    fn as_ref(&self) -> &[u8] {
        self.text.as_bytes()
    }
}

async fn metrics(State(context): State<Arc<Context>>) -> Response {
    let permit = SCRAPES.acquire().await.ok();
    let encode =
        move || context.metrics.encode().map(|text| Bytes::from_owner(Scrape { text, _permit: permit }));
    match tokio::task::spawn_blocking(encode).await {
        Ok(Ok(text)) => ([(header::CONTENT_TYPE, prometheus_text::CONTENT_TYPE)], text).into_response(),
        _ => StatusCode::INTERNAL_SERVER_ERROR.into_response(),
    }
}
