//! The verifier's three calls to the API server.
//!
//! Replies are parsed here: kube's typed calls log a body that they cannot parse, and a TokenReview's
//! body holds the token.

use std::{error::Error, time::Duration};

use http::{Method, Request, header};
use http_body_util::{BodyExt, Limited};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::{Value, json};

use super::{
    error::{CallFailed, Failure},
    keys::KeySet,
};

const DISCOVERY: &str = "/.well-known/openid-configuration";
/// A fixed path, since the discovery document's `jwks_uri` may name a host that must not get our credentials.
const JWKS: &str = "/openid/v1/jwks";
const TOKEN_REVIEWS: &str = "/apis/authentication.k8s.io/v1/tokenreviews";

/// Room for a thousand keys.
const MAX_REPLY_BYTES: usize = 1024 * 1024;

#[derive(Clone)]
pub(super) struct ApiServer {
    pub client: kube::Client,
    pub timeout: Duration,
}

/// Not k8s-openapi's type, whose fields depend on the Kubernetes version that the crate's user picks.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct TokenReview<'a> {
    api_version: &'static str,
    kind: &'static str,
    spec: TokenReviewSpec<'a>,
}

#[derive(Serialize)]
struct TokenReviewSpec<'a> {
    token: &'a str,
    audiences: [&'a str; 1],
}

impl ApiServer {
    pub async fn keys(&self) -> Result<KeySet, CallFailed> {
        #[derive(Deserialize)]
        struct Discovery {
            issuer: String,
        }
        #[derive(Deserialize)]
        struct Jwks {
            keys: Vec<Value>,
        }

        let (Discovery { issuer }, Jwks { keys }) = futures::try_join!(
            self.call(Method::GET, DISCOVERY, Vec::new()),
            self.call(Method::GET, JWKS, Vec::new()),
        )?;
        Ok(KeySet::new(issuer, keys))
    }

    /// Whether a TokenReview accepts the token for this audience.
    pub async fn accepts(&self, token: &str, audience: &str) -> Result<bool, CallFailed> {
        #[derive(Deserialize)]
        struct Review {
            status: Status,
        }
        #[derive(Default, Deserialize)]
        #[serde(default)]
        struct Status {
            authenticated: bool,
            audiences: Vec<String>,
        }

        let spec = TokenReviewSpec { token, audiences: [audience] };
        let review = TokenReview { api_version: "authentication.k8s.io/v1", kind: "TokenReview", spec };
        let Review { status } =
            self.call(Method::POST, TOKEN_REVIEWS, json!(review).to_string().into()).await?;
        // An authenticator that ignores audiences says `authenticated` without naming ours.
        Ok(status.authenticated && status.audiences.iter().any(|accepted| accepted == audience))
    }

    async fn call<T: DeserializeOwned>(
        &self,
        method: Method,
        path: &'static str,
        body: Vec<u8>,
    ) -> Result<T, CallFailed> {
        tokio::time::timeout(self.timeout, self.exchange(method, path, body))
            .await
            .unwrap_or(Err(Failure::Timeout(self.timeout)))
            .map_err(|failure| CallFailed { path, failure })
    }

    async fn exchange<T: DeserializeOwned>(
        &self,
        method: Method,
        path: &str,
        body: Vec<u8>,
    ) -> Result<T, Failure> {
        let request = Request::builder()
            .method(method)
            .uri(path)
            .header(header::CONTENT_TYPE, "application/json")
            .body(body.into())
            .map_err(|error| transport(&error))?;
        let reply = self.client.send(request).await.map_err(|error| transport(&error))?;
        if !reply.status().is_success() {
            return Err(Failure::Status(reply.status()));
        }
        let body = Limited::new(reply.into_body(), MAX_REPLY_BYTES).collect().await;
        let body = body.map_err(|error| transport(&*error))?.to_bytes();
        serde_json::from_slice(&body).map_err(|_| Failure::Unreadable)
    }
}

/// Keeps the innermost error, which names the cause: "connection refused", not "client error".
fn transport(mut error: &dyn Error) -> Failure {
    while let Some(source) = error.source() {
        error = source;
    }
    Failure::Transport(error.to_string().into())
}
