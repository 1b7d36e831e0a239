//! Calls to the API server, each with a deadline.
//!
//! kube's typed client is not used for them: it logs a reply that it cannot parse, and many of these
//! replies hold a token. It also repeats a POST after a 503, which would mint twice.

use std::{error::Error, sync::Arc, time::Duration};

use backon::{ConstantBuilder, Retryable};
use bytes::Bytes;
use http::{HeaderValue, Method, Request, Response, StatusCode, header};
use http_body_util::BodyExt;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{APIGroupList, APIResourceList};
use kube::{
    Client, Config,
    api::{DeleteParams, Preconditions},
    client::Body,
};
use serde::{
    Serialize,
    de::{DeserializeOwned, IgnoredAny},
};
use serde_json::Value;
use tokio::time::{Instant, sleep_until, timeout_at};
use tower::BoxError;

use super::{
    clock::ServerClock,
    errors::{certificate_error, printable, root_cause},
    kubeconfig,
    reply::{self, RequestInfo},
    sender::Sender,
    settings::without_credentials,
    throttle::{self, Reach, Throttle},
};
use crate::{
    api::names::ObjectKey,
    delivery::formats::Route,
    fault::{Fault, FaultKind, Found},
    token::Token,
};

pub(super) const DEADLINE: Duration = Duration::from_secs(10);
/// Told the method and the HTTP status of every call.
type Observer = dyn Fn(&Method, Option<u16>) + Send + Sync;

#[derive(Clone)]
pub struct Cluster {
    own: Sender,
    /// Has no credentials. A client certificate would beat the bearer token that is being reviewed.
    anonymous: Sender,
    pub(super) config: Arc<Config>,
    /// Present if a kubeconfig led here.
    pub route: Option<Route>,
    pub(super) server_clock: Arc<ServerClock>,
    throttle: Arc<Throttle>,
    observer: Arc<Observer>,
}

/// One request, ready to be sent.
pub struct Call<'a> {
    cluster: &'a Cluster,
    method: Method,
    path: String,
    body: Option<(&'static str, serde_json::Result<Bytes>)>,
    bearer: Option<&'a Token>,
    accept: HeaderValue,
    time_limit: Duration,
}

impl Cluster {
    /// `config` only describes the server: the clients hold the connections.
    pub(super) fn new(config: Config, own: impl Into<Sender>, anonymous: impl Into<Sender>) -> Self {
        Self {
            own: own.into(),
            anonymous: anonymous.into(),
            config: Arc::new(without_credentials(config)),
            route: None,
            server_clock: Arc::default(),
            throttle: Arc::default(),
            observer: Arc::new(|_, _| ()),
        }
    }

    pub(super) fn reached_by(self, route: Route) -> Self {
        Self { route: Some(route), ..self }
    }

    /// The same server and clock, as someone else.
    pub(super) fn with_own_client(&self, own: impl Into<Sender>) -> Self {
        Self { own: own.into(), ..self.clone() }
    }

    /// The same server and clock, with no credentials.
    pub fn anonymously(&self) -> Self {
        self.with_own_client(self.anonymous.clone())
    }

    /// Present if the process talks to the cluster with its Pod's identity.
    pub fn pod_namespace(&self) -> Option<&str> {
        let ca_file = self.config.root_cert_file.as_ref()?;
        ca_file.starts_with("/var/run/secrets/kubernetes.io").then_some(&self.config.default_namespace)
    }

    pub fn observed_by(self, observer: impl Fn(&Method, Option<u16>) + Send + Sync + 'static) -> Self {
        Self { observer: Arc::new(observer), ..self }
    }

    /// kube's own client, for the webhook verifier and for the context's namespace. Its calls bypass this
    /// file's deadline and its checks of the reply.
    pub fn kube_client(&self) -> Client {
        self.own.client()
    }

    pub fn call(&self, method: Method, path: impl Into<String>) -> Call<'_> {
        let accept = HeaderValue::from_static("application/json");
        Call {
            cluster: self,
            method,
            path: path.into(),
            body: None,
            bearer: None,
            accept,
            time_limit: DEADLINE,
        }
    }

    /// A list or a watch that kube has built.
    pub(super) fn request(&self, request: Result<Request<Vec<u8>>, impl Error>) -> Result<Call<'_>, Fault> {
        let request = request.map_err(|error| Fault::unanswered(error.to_string()))?;
        let mut call = self.call(Method::GET, request.uri().to_string());
        request.headers().get(header::ACCEPT).inspect(|accept| call.accept.clone_from(accept));
        Ok(call)
    }

    /// Nothing if the API server says that there is no such object.
    pub async fn get<T: DeserializeOwned>(&self, path: impl Into<String>) -> Found<T> {
        match self.call(Method::GET, path).send().await {
            Err(fault) if fault.is_not_found() => Ok(None),
            result => result.map(Some),
        }
    }

    pub fn post(&self, path: impl Into<String>, body: &impl Serialize) -> Call<'_> {
        self.call(Method::POST, path).body("application/json", body)
    }

    pub fn merge_patch(&self, path: impl Into<String>, body: &Value) -> Call<'_> {
        self.call(Method::PATCH, path).body("application/merge-patch+json", body)
    }

    pub(super) fn json_patch(&self, path: impl Into<String>, operations: &impl Serialize) -> Call<'_> {
        self.call(Method::PATCH, path).body("application/json-patch+json", operations)
    }

    /// The call fails with a conflict unless the object has the UID and the resourceVersion that are given.
    pub(super) fn delete_if(&self, path: String, uid: Option<&str>, version: Option<&str>) -> Call<'_> {
        let [uid, resource_version] = [uid, version].map(|text| text.map(str::to_owned));
        let options = DeleteParams::default().preconditions(Preconditions { uid, resource_version });
        self.call(Method::DELETE, path).body("application/json", &options)
    }

    /// Whether the API server's own discovery lists the resource.
    pub(super) async fn serves(&self, group_version: &str, resource: &str) -> Result<bool, Fault> {
        let not_discovery = || Fault::intercepted(200, "a reply that lists no API");
        let APIGroupList { groups } = self.call(Method::GET, "/apis").send().await?;
        if groups.is_empty() {
            return Err(not_discovery());
        }
        if !groups.iter().flat_map(|group| &group.versions).any(|it| it.group_version == group_version) {
            return Ok(false);
        }
        let served: APIResourceList = self.call(Method::GET, format!("/apis/{group_version}")).send().await?;
        if served.group_version != group_version {
            return Err(not_discovery());
        }
        Ok(served.resources.iter().any(|served| served.name == resource))
    }
}

/// `root` is `/api/v1` or `/apis/<group>/<version>`.
pub fn path(root: &str, resource: &str, ObjectKey { namespace, name }: &ObjectKey) -> String {
    format!("{root}/namespaces/{namespace}/{resource}/{name}")
}

impl<'a> Call<'a> {
    pub fn body(self, content_type: &'static str, body: &impl Serialize) -> Self {
        Self { body: Some((content_type, serde_json::to_vec(body).map(Bytes::from))), ..self }
    }

    /// Sends it with this token, and nothing of the operator's own identity.
    pub fn bearer(self, token: &'a Token) -> Self {
        Self { bearer: Some(token), ..self }
    }

    /// For JSON that is served under another media type.
    pub(super) fn accepting_any(self) -> Self {
        Self { accept: HeaderValue::from_static("*/*"), ..self }
    }

    pub(super) fn within(self, time_limit: Duration) -> Self {
        Self { time_limit, ..self }
    }

    pub async fn send<T: DeserializeOwned>(self) -> Result<T, Fault> {
        let deadline = Instant::now() + self.time_limit;
        let whole = async {
            let (head, body) = self.start(deadline).await?.into_parts();
            Ok((head.status, self.collect(body).await?))
        };
        let (status, body) = self.by(deadline, whole).await?;
        if !RequestInfo::of(&self.path).is_answered_by(&self.method, &body) {
            return Err(reply::not_what_was_asked_for(status));
        }
        serde_json::from_slice(&body)
            .map_err(|_| Fault::unanswered(format!("{} sent a reply that cannot be read", self.server())))
    }

    /// Like [`Self::send`], for a caller that needs nothing from the reply.
    pub(super) async fn execute(self) -> Result<(), Fault> {
        self.send::<IgnoredAny>().await.map(drop)
    }

    /// Gives the body of a successful reply to `read`, which checks it. The deadline covers both.
    pub(super) async fn read_with<T, F: Future<Output = Result<T, Fault>>>(
        self,
        read: impl FnOnce(Body) -> F,
    ) -> Result<T, Fault> {
        let deadline = Instant::now() + self.time_limit;
        self.by(deadline, async { read(self.start(deadline).await?.into_body()).await }).await
    }

    /// The body of a successful reply, for a caller that checks it as it arrives.
    pub(super) async fn stream(self) -> Result<Body, Fault> {
        let deadline = Instant::now() + self.time_limit;
        Ok(self.by(deadline, self.start(deadline)).await?.into_body())
    }

    async fn by<T>(
        &self,
        deadline: Instant,
        work: impl Future<Output = Result<T, Fault>>,
    ) -> Result<T, Fault> {
        timeout_at(deadline, work).await.unwrap_or_else(|_| {
            self.observe(None);
            Err(Fault::unanswered(format!("no answer from {} in {:?}", self.server(), self.time_limit)))
        })
    }

    /// A successful reply. A 429 was not carried out, so any call is repeated after one. The wait also
    /// idles this worker, which is what the server asks for.
    async fn start(&self, deadline: Instant) -> Result<Response<Body>, Fault> {
        let throttle = &self.cluster.throttle;
        let busy = || {
            Fault::answered(429, format!("{} is busy, and asks for fewer calls (HTTP 429)", self.server()))
        };
        match throttle.held_until(|reach| self.is_within(reach)) {
            Some(time) if time < deadline => sleep_until(time).await,
            Some(_) => return Err(busy()),
            None => {}
        }
        let as_the_server_asks =
            |&retry_at: &Instant, _| (retry_at < deadline).then(|| retry_at.duration_since(Instant::now()));
        let retries = ConstantBuilder::new().without_max_times();
        match (|| self.exchange_unless_busy()).retry(retries).adjust(as_the_server_asks).await {
            Ok(Ok(response)) if response.status().is_success() => Ok(response),
            Ok(response) => Err(self.fault(response?).await),
            Err(retry_at) => {
                throttle.hold(self.reach(), retry_at);
                Err(busy())
            }
        }
    }

    /// After a 429, it fails with the time at which the server wants the next try.
    async fn exchange_unless_busy(&self) -> Result<Result<Response<Body>, Fault>, Instant> {
        let response = self.exchange().await;
        self.observe(response.as_ref().ok().map(|response| response.status().as_u16()));
        match response {
            Ok(response) if response.status() == StatusCode::TOO_MANY_REQUESTS => {
                Err(throttle::retry_at(response.headers()))
            }
            response => Ok(response),
        }
    }

    async fn fault(&self, response: Response<Body>) -> Fault {
        let (request, (head, body)) = (RequestInfo::of(&self.path), response.into_parts());
        let fault = match self.collect(body).await {
            Ok(body) => request.fault(&self.method, head.status, &body),
            Err(fault) => return fault,
        };
        // For a resource that it does not serve, the API server's own 404 looks like a gateway's.
        if let (FaultKind::Intercepted(404), Some(group_version), Some(resource)) =
            (fault.kind, request.group_version, request.resource)
            && Box::pin(self.cluster.serves(group_version, resource)).await == Ok(false)
        {
            return Fault::answered(404, format!("{} does not serve {resource} (HTTP 404)", self.server()));
        }
        fault
    }

    /// What a 429 for this call holds back. No admission webhook judges the read of one object.
    fn reach(&self) -> Reach {
        if self.method == Method::GET && RequestInfo::of(&self.path).name.is_some() {
            return Reach::Server;
        }
        let path = self.path.split('?').next().unwrap_or_default();
        Reach::Call(format!("{} {path} {}", self.method, self.bearer.map_or("", |token| &token.claims().sub)))
    }

    /// The Lease is renewed during any hold on the server, or one 429 would end the leader.
    fn is_within(&self, reach: &Reach) -> bool {
        match reach {
            Reach::Server => RequestInfo::of(&self.path).resource != Some("leases"),
            Reach::Call(_) => *reach == self.reach(),
        }
    }

    fn observe(&self, status: Option<u16>) {
        if !self.is_watch() {
            (self.cluster.observer)(&self.method, status);
        }
        tracing::trace!(method = %self.method, path = self.path, status, "call");
    }

    fn is_watch(&self) -> bool {
        self.path.split(['?', '&']).any(|parameter| parameter == "watch=true")
    }

    async fn exchange(&self) -> Result<Response<Body>, Fault> {
        let request = self.request().map_err(|error| self.unreachable(&*error))?;
        let client = if self.bearer.is_some() { &self.cluster.anonymous } else { &self.cluster.own };
        let sent_at = std::time::Instant::now();
        let response = client.send(request).await.map_err(|error| self.unreachable(&*error))?;
        self.cluster.server_clock.see(response.headers(), sent_at);
        Ok(response)
    }

    async fn collect(&self, body: Body) -> Result<Bytes, Fault> {
        Ok(body.collect().await.map_err(|error| self.unreachable(&error))?.to_bytes())
    }

    fn unreachable(&self, error: &(dyn Error + 'static)) -> Fault {
        let hint = kubeconfig::hint_for(error).filter(|_| self.cluster.route.is_some());
        let hint = hint.map(|hint| format!("; {hint}")).unwrap_or_default();
        let message = printable(&format!("cannot reach {}: {}{hint}", self.server(), root_cause(error)));
        let kind = certificate_error(error).map_or(FaultKind::Unanswered, |_| FaultKind::Untrusted);
        Fault { status: None, kind, message }
    }

    fn request(&self) -> Result<Request<Body>, BoxError> {
        // Without a timeout, a busy server queues a call past our deadline, and so looks unreachable.
        let uri = match self.path.contains('?') {
            _ if self.is_watch() => self.path.clone(),
            true => format!("{}&timeout={}s", self.path, self.time_limit.as_secs()),
            false => format!("{}?timeout={}s", self.path, self.time_limit.as_secs()),
        };
        let mut request =
            Request::builder().method(&self.method).uri(uri).header(header::ACCEPT, &self.accept);
        if let Some(token) = self.bearer {
            let mut value = HeaderValue::try_from(format!("Bearer {}", token.expose()))?;
            value.set_sensitive(true);
            request = request.header(header::AUTHORIZATION, value);
        }
        Ok(match &self.body {
            Some((content_type, Ok(body))) => {
                request.header(header::CONTENT_TYPE, *content_type).body(body.clone().into())?
            }
            Some((_, Err(error))) => return Err(format!("the request cannot be encoded: {error}").into()),
            None => request.body(Body::empty())?,
        })
    }

    fn server(&self) -> String {
        format!("the API server at {}", self.cluster.url())
    }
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
}
