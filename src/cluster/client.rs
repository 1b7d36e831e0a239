//! Calls to the API server, each with a deadline.
//!
//! kube's typed client is not used for them: it logs a reply that it cannot parse, and many of these
//! replies hold a token. It also repeats a POST after a 503, which would mint twice.

use std::{error::Error, sync::Arc, time::Duration};

use bytes::Bytes;
use http::{HeaderValue, Method, Request, Response, StatusCode, header};
use http_body_util::BodyExt;
use kube::{Client, Config, config::AuthInfo, core::Status};
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::{clock::ServerClock, kubeconfig};
use crate::{
    api::names::{ObjectKey, shorten},
    delivery::formats::Route,
    rotation::{Fault, Found},
    text,
    token::Token,
};

pub(super) const DEADLINE: Duration = Duration::from_secs(10);
pub(super) const USER_AGENT: &str = concat!("tokenrotor/", env!("CARGO_PKG_VERSION"));
const MAX_FAULT_LENGTH: usize = 700;

pub(super) fn with_our_settings(mut config: Config) -> Config {
    config.default_retry = false;
    config.headers = vec![(header::USER_AGENT, HeaderValue::from_static(USER_AGENT))];
    config
}

pub(super) fn without_credentials(mut config: Config) -> Config {
    config.auth_info = AuthInfo::default();
    config
}

/// Told the method and the HTTP status of every call.
type Observer = dyn Fn(&Method, Option<u16>) + Send + Sync;

#[derive(Clone)]
pub struct Cluster {
    own: Client,
    /// Has no credentials. A client certificate would beat the bearer token that is being reviewed.
    anonymous: Client,
    pub(super) config: Arc<Config>,
    /// Present if a kubeconfig led here.
    pub route: Option<Route>,
    pub(super) server_clock: Arc<ServerClock>,
    observer: Arc<Observer>,
}

/// One request.
pub struct Call<'a> {
    cluster: &'a Cluster,
    method: Method,
    path: String,
    body: Option<(&'static str, Bytes)>,
    bearer: Option<&'a Token>,
}

impl Cluster {
    /// `config` only describes the server: the clients hold the connections.
    pub(super) fn new(config: Config, own: Client, anonymous: Client) -> Self {
        Self {
            own,
            anonymous,
            config: Arc::new(without_credentials(config)),
            route: None,
            server_clock: Arc::default(),
            observer: Arc::new(|_, _| ()),
        }
    }

    pub(super) fn reached_by(self, route: Route) -> Self {
        Self { route: Some(route), ..self }
    }

    /// The same server and clock, as someone else.
    pub(super) fn with_own_client(&self, own: Client) -> Self {
        Self { own, ..self.clone() }
    }

    /// Present if the process talks to the cluster with its Pod's identity.
    pub fn pod_namespace(&self) -> Option<&str> {
        let ca_file = self.config.root_cert_file.as_ref()?;
        ca_file.starts_with("/var/run/secrets/kubernetes.io").then_some(&self.config.default_namespace)
    }

    pub fn observed_by(self, observer: impl Fn(&Method, Option<u16>) + Send + Sync + 'static) -> Self {
        Self { observer: Arc::new(observer), ..self }
    }

    /// For watches, which carry no token.
    pub fn kube_client(&self) -> Client {
        self.own.clone()
    }

    pub fn call(&self, method: Method, path: impl Into<String>) -> Call<'_> {
        Call { cluster: self, method, path: path.into(), body: None, bearer: None }
    }

    pub async fn get<T: DeserializeOwned>(&self, path: impl Into<String>) -> Found<T> {
        match self.call(Method::GET, path).send().await {
            Err(fault) if fault.is_not_found() => Ok(None),
            result => result.map(Some),
        }
    }

    pub fn post(&self, path: impl Into<String>, body: &Value) -> Call<'_> {
        self.call(Method::POST, path).body("application/json", body)
    }

    pub fn merge_patch(&self, path: impl Into<String>, body: &Value) -> Call<'_> {
        self.call(Method::PATCH, path).body("application/merge-patch+json", body)
    }
}

/// `root` is `/api/v1` or `/apis/<group>/<version>`.
pub fn path(root: &str, resource: &str, ObjectKey { namespace, name }: &ObjectKey) -> String {
    format!("{root}/namespaces/{namespace}/{resource}/{name}")
}

impl<'a> Call<'a> {
    pub fn body(self, content_type: &'static str, body: &Value) -> Self {
        Self { body: Some((content_type, body.to_string().into())), ..self }
    }

    /// Sends it with this token, and nothing of the operator's own identity.
    pub fn bearer(self, token: &'a Token) -> Self {
        Self { bearer: Some(token), ..self }
    }

    pub async fn send<T: DeserializeOwned>(self) -> Result<T, Fault> {
        let deadline = tokio::time::Instant::now() + DEADLINE;
        let response = loop {
            let late = |_| Fault::unanswered(format!("no answer from {} in {DEADLINE:?}", self.server()));
            let result = tokio::time::timeout_at(deadline, self.exchange()).await.map_err(late).flatten();
            let status = result.as_ref().ok().map(|response| response.status().as_u16());
            (self.cluster.observer)(&self.method, status);
            tracing::trace!(method = %self.method, path = self.path, status, "call");
            // A 429 was not carried out, so any call may be repeated. The wait also idles this worker,
            // which is what the server asks for.
            match result.as_ref().ok().and_then(retry_after).map(|wait| tokio::time::Instant::now() + wait) {
                Some(retry_at) if retry_at < deadline => tokio::time::sleep_until(retry_at).await,
                _ => break result?,
            }
        };
        if !response.status().is_success() {
            return Err(refusal(&self.path, &response));
        }
        serde_json::from_slice(response.body())
            .map_err(|_| Fault::unanswered(format!("{} sent a reply that cannot be read", self.server())))
    }

    async fn exchange(&self) -> Result<Response<Bytes>, Fault> {
        let unreachable = |error: &(dyn Error + 'static)| {
            let way_out = kubeconfig::way_out(error).filter(|_| self.cluster.route.is_some());
            let way_out = way_out.map(|advice| format!("; {advice}")).unwrap_or_default();
            let cause = root_cause(error);
            Fault::unanswered(printable(&format!("cannot reach {}: {cause}{way_out}", self.server())))
        };
        let request = self.request().map_err(|error| unreachable(&error))?;
        let client = if self.bearer.is_some() { &self.cluster.anonymous } else { &self.cluster.own };
        let sent_at = std::time::Instant::now();
        let (head, body) = client.send(request).await.map_err(|error| unreachable(&error))?.into_parts();
        self.cluster.server_clock.see(&head.headers, sent_at);
        let body = body.collect().await.map_err(|error| unreachable(&error))?.to_bytes();
        Ok(Response::from_parts(head, body))
    }

    fn request(&self) -> Result<Request<kube::client::Body>, http::Error> {
        let mut request = Request::builder()
            .method(&self.method)
            .uri(&self.path)
            .header(header::ACCEPT, "application/json");
        if let Some(token) = self.bearer {
            let mut value = HeaderValue::try_from(format!("Bearer {}", token.expose()))?;
            value.set_sensitive(true);
            request = request.header(header::AUTHORIZATION, value);
        }
        match &self.body {
            Some((content_type, body)) => {
                request.header(header::CONTENT_TYPE, *content_type).body(body.clone().into())
            }
            None => request.body(kube::client::Body::empty()),
        }
    }

    fn server(&self) -> String {
        format!("the API server at {}", self.cluster.url())
    }
}

/// How a closed connection shows is a race. It gets one wording, or each status that quotes it would be
/// written again and again.
pub(super) fn root_cause(error: &(dyn Error + 'static)) -> String {
    use std::io::ErrorKind::{BrokenPipe, ConnectionAborted, ConnectionReset, UnexpectedEof};
    let io_error = error.downcast_ref::<std::io::Error>();
    match (io_error.map(std::io::Error::kind), io_error.and_then(std::io::Error::get_ref), error.source()) {
        (Some(BrokenPipe | ConnectionAborted | ConnectionReset | UnexpectedEof), ..) => {
            "the connection was closed".to_owned()
        }
        (_, Some(inner), _) => root_cause(inner),
        (.., Some(source)) => root_cause(source),
        _ => error.to_string(),
    }
}

fn retry_after(response: &Response<Bytes>) -> Option<Duration> {
    let asked = response
        .headers()
        .get(header::RETRY_AFTER)
        .and_then(|value| value.to_str().ok()?.parse::<u32>().ok());
    (response.status() == StatusCode::TOO_MANY_REQUESTS)
        .then(|| Duration::from_secs(asked.unwrap_or(1).max(1).into()))
}

fn refusal(path: &str, response: &Response<Bytes>) -> Fault {
    let (code, status) = (response.status(), serde_json::from_slice::<Status>(response.body()));
    // A gateway that has lost its route answers 404 too, and that must not count as a deleted marker.
    let is_the_servers = status.as_ref().is_ok_and(|status| status.reason == "NotFound");
    if code == StatusCode::NOT_FOUND && path.contains("/secrets/") && !is_the_servers {
        return Fault::unanswered("HTTP 404 from something other than the API server, such as a gateway");
    }
    let message = match status {
        Ok(status) if !status.message.is_empty() => {
            format!("{} (HTTP {})", printable(&status.message), code.as_u16())
        }
        _ => format!("HTTP {code}"),
    };
    Fault { status: Some(code.as_u16()), message }
}

/// Makes text from the cluster safe for a message; all such text goes through here. The server, or an
/// admission webhook, may quote a token that it was sent, so whatever looks like base64 is left out.
pub fn printable(text: &str) -> String {
    let is_base64 = |c: char| c.is_ascii_alphanumeric() || "+/-_=".contains(c);
    let pieces = text.split_inclusive(|c| !is_base64(c)).map(|piece| {
        let run = piece.trim_end_matches(|c| !is_base64(c));
        let is_encoded =
            run.len() >= 40 && run.matches(|c: char| c.is_ascii_uppercase()).count() * 6 > run.len();
        if is_encoded { piece.replacen(run, "[withheld]", 1) } else { piece.to_owned() }
    });
    shorten(&text::plain(&pieces.collect::<String>()), MAX_FAULT_LENGTH)
}

#[cfg(test)]
mod tests {
    use base64::{Engine, prelude::BASE64_STANDARD};

    use super::*;

    #[test]
    fn a_quoted_token_is_withheld_and_long_names_are_not() {
        let token = Token::with_claims(&serde_json::json!({"sub": "system:serviceaccount:ci:deployer"}));
        let payload = token.expose().split('.').nth(1).unwrap();
        for quoted in [payload.to_owned(), BASE64_STANDARD.encode(token.expose())] {
            assert_eq!(printable(&format!("denied: \"{quoted}\"\n")), "denied: \"[withheld]\" ");
        }
        let plain = format!(
            "secrets \"{}\": gate APIServerWebhookAuthenticationToken, Kind=ValidatingWebhookConfiguration",
            "a".repeat(253)
        );
        assert_eq!(printable(&plain), plain);
    }

    #[test]
    fn only_the_api_servers_own_404_says_that_a_secret_is_gone() {
        let is_gone = |body: &'static str| {
            let response = Response::builder().status(404).body(Bytes::from(body)).unwrap();
            refusal("/api/v1/namespaces/ci/secrets/deployer-slot-a", &response).is_not_found()
        };
        assert!(is_gone(r#"{"kind": "Status", "status": "Failure", "reason": "NotFound", "code": 404}"#));
        assert!(!is_gone("404 page not found") && !is_gone(r#"{"message": "no Route matched"}"#));
    }
}
