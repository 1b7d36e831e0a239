//! The verifier's behaviour, through its public API.

mod any_input;
mod cluster;
mod key_changes;
mod requests;
mod token_review;
mod tokens;

use std::{convert::Infallible, sync::LazyLock};

use bytes::Bytes;
use cluster::{AUDIENCE, Cluster, Key, WEBHOOK, claims};
use http::{Request, Response};
use http_body_util::{BodyExt, Full};
use jsonwebtoken::Algorithm;
use serde_json::{Value, json};
use tower::{Layer, ServiceExt};

use super::{Builder, Caller, Error, ErrorKind, Verifier, VerifyLayer, Webhook};

static RSA: LazyLock<Key> = LazyLock::new(|| Key::generate("rsa", Algorithm::RS256));
static EC: LazyLock<Key> = LazyLock::new(|| Key::generate("ec", Algorithm::ES256));

/// What the handler behind the layer answers in [`send`].
const HANDLED: &str = "handled";

fn builder() -> Builder {
    Verifier::builder(AUDIENCE, Webhook::validating(WEBHOOK))
}

/// A verifier of a cluster that publishes [`RSA`] and [`EC`].
async fn connect(builder: Builder) -> (Verifier, Cluster) {
    let cluster = Cluster::publishing(&[&RSA, &EC]);
    let verifier = builder.connect(cluster.client()).await.unwrap();
    cluster.state().calls.clear();
    (verifier, cluster)
}

/// A token for `apps`, signed after a change to its claims.
fn token_with(change: impl FnOnce(&mut Value)) -> String {
    let mut claims = claims("apps");
    change(&mut claims);
    EC.sign(&claims)
}

/// The AdmissionReview of an update to a Deployment, after a change to its request.
fn review_with(change: impl FnOnce(&mut Value)) -> String {
    let object = json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": "web"}});
    let mut request = json!({
        "uid": "review-1",
        "kind": {"group": "apps", "version": "v1", "kind": "Deployment"},
        "resource": {"group": "apps", "version": "v1", "resource": "deployments"},
        "name": "web",
        "operation": "UPDATE",
        "userInfo": {"username": "alice"},
        "object": object,
        "oldObject": object,
    });
    change(&mut request);
    json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "request": request}).to_string()
}

fn request<B>(token: &str, body: B) -> Request<B> {
    Request::post("/validate").header("authorization", format!("Bearer {token}")).body(body).unwrap()
}

async fn send(layer: VerifyLayer, request: Request<impl Into<Bytes>>) -> Response<String> {
    let handler = tower::service_fn(|_| async { Ok::<_, Infallible>(Response::new(Full::from(HANDLED))) });
    let request = request.map(|body| Full::new(body.into()));
    let (head, body): (_, Full<Bytes>) = layer.layer(handler).oneshot(request).await.unwrap().into_parts();
    Response::from_parts(head, String::from_utf8(body.collect().await.unwrap().to_bytes().into()).unwrap())
}

#[track_caller]
fn assert_fails<T: std::fmt::Debug>(result: Result<T, Error>, kind: ErrorKind, cause: &str) {
    let error = result.unwrap_err();
    assert!(error.to_string().contains(cause), "{error}\ndoes not say: {cause}");
    assert_eq!(error.kind(), kind);
}

#[track_caller]
fn assert_unauthenticated(result: Result<Caller, Error>, cause: &str) {
    assert_fails(result, ErrorKind::Unauthenticated, cause);
}
