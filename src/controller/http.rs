//! `/healthz`, `/readyz` and `/metrics`.

use std::{io, net::SocketAddr, sync::Arc};

use axum::{
    Router,
    extract::State,
    http::{StatusCode, header},
    response::{IntoResponse, Response},
    routing::get,
};
use prometheus_client::encoding::prometheus_text;
use tokio::{net::TcpListener, sync::Mutex};

use super::Operator;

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

pub async fn serve(listener: TcpListener, operator: Arc<Operator>) {
    let routes = Router::new()
        // A task that dies ends the process, so an answer is all the proof of life that there is.
        .route("/healthz", get(async || "ok\n"))
        .route("/readyz", get(readiness))
        .route("/metrics", get(metrics))
        .with_state(operator);
    if let Err(error) = axum::serve(listener, routes).await {
        tracing::error!(%error, "cannot serve HTTP");
    }
}

async fn readiness(State(operator): State<Arc<Operator>>) -> (StatusCode, String) {
    match operator.health.readiness() {
        Ok(role) => (StatusCode::OK, format!("{role}\n")),
        Err(cause) => (StatusCode::SERVICE_UNAVAILABLE, format!("{cause}\n")),
    }
}

/// Ten thousand rotations make megabytes of text. It is written off the workers' threads, and for one
/// caller at a time.
async fn metrics(State(operator): State<Arc<Operator>>) -> Response {
    static TURN: Mutex<()> = Mutex::const_new(());
    let turn = TURN.lock().await;
    let encode = move || {
        let _turn = turn;
        operator.metrics.encode()
    };
    match tokio::task::spawn_blocking(encode).await {
        Ok(Ok(text)) => ([(header::CONTENT_TYPE, prometheus_text::CONTENT_TYPE)], text).into_response(),
        _ => StatusCode::INTERNAL_SERVER_ERROR.into_response(),
    }
}
