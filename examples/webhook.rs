//! An HTTPS admission webhook that answers only callers with a valid token, and refuses objects
//! without an `owner` label. It serves `POST /validate`.
//!
//! ```sh
//! cargo run --example webhook -- --tls-cert tls.crt --tls-key tls.key \
//!     --audience https://127.0.0.1:8443/validate --validating-webhook require-owner
//! ```

use std::{net::SocketAddr, path::PathBuf, process::ExitCode, sync::Arc, time::Duration};

use axum::{Extension, Json, Router, extract::DefaultBodyLimit, http::StatusCode, routing::post};
use clap::Parser;
use hyper::server::conn::http1;
use hyper_util::{
    rt::{TokioIo, TokioTimer},
    service::TowerToHyperService,
};
use kube::{
    ResourceExt,
    core::{
        DynamicObject,
        admission::{AdmissionRequest, AdmissionResponse, AdmissionReview},
    },
};
use tokenrotor::verify::{Caller, Verifier, Webhook};
use tokio::net::{TcpListener, TcpStream};
use tokio_rustls::{
    TlsAcceptor,
    rustls::{
        ServerConfig,
        crypto::aws_lc_rs,
        pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
    },
};
use tower::BoxError;

const REQUIRED_LABEL: &str = "owner";
/// Without it, a client that sends nothing could hold a connection open for ever.
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
/// `accept` fails at once, again and again, while the process is out of file descriptors.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

/// Refuses objects without an `owner` label. The cluster is KUBECONFIG's, or the one it runs in.
#[derive(Parser)]
pub struct Options {
    /// Where to listen; port 0 takes a free one
    #[arg(long, value_name = "ADDRESS", default_value = "127.0.0.1:8443")]
    listen: SocketAddr,
    /// The server's certificate chain, in PEM
    #[arg(long, value_name = "FILE")]
    tls_cert: PathBuf,
    /// The server's private key, in PEM
    #[arg(long, value_name = "FILE")]
    tls_key: PathBuf,
    /// The audience that tokens must have
    #[arg(long)]
    audience: String,
    /// The ValidatingWebhookConfiguration that tokens must be bound to
    #[arg(long, value_name = "NAME")]
    validating_webhook: String,
    /// Also accept this ServiceAccount's marker-bound tokens
    #[arg(long, value_name = "NAMESPACE/NAME", value_parser = namespace_and_name)]
    allow_marker_bound: Option<(String, String)>,
    /// Confirm each token with a TokenReview, which sees revocation
    #[arg(long)]
    token_review: bool,
}

fn namespace_and_name(text: &str) -> Result<(String, String), &'static str> {
    match text.split('/').collect::<Vec<_>>()[..] {
        [namespace, name] if !namespace.is_empty() && !name.is_empty() => Ok((namespace.into(), name.into())),
        _ => Err("expected NAMESPACE/NAME"),
    }
}

#[tokio::main]
async fn main() -> ExitCode {
    // The level is fixed because kube's client can log credentials at DEBUG.
    tracing_subscriber::fmt()
        .with_max_level(tracing::Level::INFO)
        .with_ansi(false)
        .with_writer(std::io::stderr)
        .init();
    let Err(error) = run(Options::parse()).await else { return ExitCode::SUCCESS };
    eprintln!("error: {error}");
    ExitCode::FAILURE
}

async fn run(options: Options) -> Result<(), BoxError> {
    let server = Server::bind(options, kube::Client::try_default().await?).await?;
    println!("listening on https://{}", server.address()?);
    tokio::select! {
        () = server.serve() => Ok(()),
        interrupted = tokio::signal::ctrl_c() => Ok(interrupted?),
    }
}

/// The webhook, bound to its address.
pub struct Server {
    listener: TcpListener,
    tls: TlsAcceptor,
    app: Router,
}

impl Server {
    /// Loads the certificate, fetches the cluster's keys and takes the address.
    pub async fn bind(options: Options, client: kube::Client) -> Result<Self, BoxError> {
        let tls = tls_acceptor(&options)?;
        let mut builder =
            Verifier::builder(options.audience, Webhook::validating(options.validating_webhook))
                .token_review(options.token_review);
        if let Some((namespace, name)) = &options.allow_marker_bound {
            builder = builder.allow_marker_bound(namespace, name);
        }
        let verifier = builder.connect(client).await?;
        let app = Router::new()
            .route("/validate", post(validate))
            .route_layer(verifier.layer())
            // The verifier limits the body. axum's own limit is lower than what the API server may send.
            .route_layer(DefaultBodyLimit::disable());
        let listener = TcpListener::bind(options.listen)
            .await
            .map_err(|error| format!("cannot listen on {}: {error}", options.listen))?;
        Ok(Self { listener, tls, app })
    }

    /// The address, with the port that was chosen for port 0.
    pub fn address(&self) -> std::io::Result<SocketAddr> {
        self.listener.local_addr()
    }

    /// Accepts connections until it is dropped.
    pub async fn serve(self) {
        loop {
            match self.listener.accept().await {
                Ok((stream, peer)) => {
                    let connection = serve_connection(stream, self.tls.clone(), self.app.clone());
                    tokio::spawn(async move {
                        if let Err(error) = connection.await {
                            tracing::info!(%peer, %error, "a connection ended");
                        }
                    });
                }
                Err(error) => {
                    tracing::warn!(%error, "cannot accept a connection");
                    tokio::time::sleep(ACCEPT_PAUSE).await;
                }
            }
        }
    }
}

fn tls_acceptor(Options { tls_cert, tls_key, .. }: &Options) -> Result<TlsAcceptor, BoxError> {
    let chain = CertificateDer::pem_file_iter(tls_cert)
        .and_then(Iterator::collect)
        .map_err(|error| format!("cannot read certificates from {}: {error}", tls_cert.display()))?;
    let key = PrivateKeyDer::from_pem_file(tls_key)
        .map_err(|error| format!("cannot read a private key from {}: {error}", tls_key.display()))?;
    let config = ServerConfig::builder_with_provider(aws_lc_rs::default_provider().into())
        .with_safe_default_protocol_versions()?
        .with_no_client_auth()
        .with_single_cert(chain, key)?;
    Ok(Arc::new(config).into())
}

async fn serve_connection(stream: TcpStream, tls: TlsAcceptor, app: Router) -> Result<(), BoxError> {
    let stream = tokio::time::timeout(HANDSHAKE_TIMEOUT, tls.accept(stream)).await??;
    // Given a timer, hyper also limits the wait for each request's headers.
    let connection = http1::Builder::new()
        .timer(TokioTimer::new())
        .serve_connection(TokioIo::new(stream), TowerToHyperService::new(app));
    Ok(connection.await?)
}

async fn validate(
    Extension(caller): Extension<Caller>,
    Json(review): Json<AdmissionReview<DynamicObject>>,
) -> Result<Json<AdmissionReview<DynamicObject>>, StatusCode> {
    let request: AdmissionRequest<_> = review.try_into().map_err(|_| StatusCode::BAD_REQUEST)?;
    let response = decide(&request);
    tracing::info!(
        caller = caller.username(),
        credential_id = caller.credential_id(),
        allowed = response.allowed,
        "answered a review"
    );
    Ok(Json(response.into_review()))
}

fn decide(request: &AdmissionRequest<DynamicObject>) -> AdmissionResponse {
    let response = AdmissionResponse::from(request);
    match &request.object {
        Some(object) if !object.labels().contains_key(REQUIRED_LABEL) => response
            .deny(format!("{} {:?} needs the label {REQUIRED_LABEL:?}", request.kind.kind, request.name)),
        _ => response,
    }
}
