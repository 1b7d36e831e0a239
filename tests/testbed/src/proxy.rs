//! Stands between the real binary and the real API server, so that tests can break calls without any
//! hook in the product.

use std::{
    future::poll_fn,
    io,
    pin::pin,
    sync::{
        Arc, Mutex, RwLock, RwLockWriteGuard,
        atomic::{AtomicU32, Ordering::SeqCst},
        mpsc,
    },
    task::Poll,
    time::SystemTime,
};

use bytes::Bytes;
use http::{Request, Response, header};
use http_body_util::BodyExt;
use hyper::{body::Incoming, server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use kube::client::Body;
use serde_json::{Value, json};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::TcpListener,
    task::{JoinHandle, JoinSet},
};
use tokio_rustls::TlsAcceptor;

use crate::{Api, Authority, RUNTIME, Reply, control_plane::Port, eventually, https::acceptor};

type Rule = Arc<dyn Fn(&Call) -> Action + Send + Sync>;
type Dating = Arc<dyn Fn(&Call) -> Option<SystemTime> + Send + Sync>;

/// Listens on loopback, and passes the caller's bearer token on.
pub struct Proxy {
    pub url: String,
    shared: Arc<Shared>,
    port: Port,
    server: Mutex<Option<JoinHandle<()>>>,
}

struct Shared {
    tls: RwLock<Option<TlsAcceptor>>,
    route: RwLock<Route>,
    connections: Mutex<JoinSet<io::Result<()>>>,
    /// How often the open connections were silenced.
    silences: AtomicU32,
}

/// What becomes of a call.
#[derive(Clone)]
struct Route {
    upstream: Api,
    rule: Rule,
    dating: Dating,
    /// The path under which the API is served.
    prefix: String,
    /// A selector that is added to lists and watches of RemoteClusters.
    cluster_selector: Option<String>,
}

/// A request that is on its way.
pub struct Call {
    head: http::request::Parts,
    bytes: Bytes,
    upstream: Api,
}

pub enum Action {
    Forward,
    Answer(Reply),
    /// Fail with a `Status` about the object that was asked for, as the API server does.
    Fail(u16, String),
    /// Answer with a gateway's own page.
    Html(u16),
    /// Answer 429, with this `Retry-After`.
    Throttle(u32),
    /// Send the caller to this URL.
    Redirect(String),
    /// Close the connection without an answer.
    Disconnect,
    /// Never answer.
    Hang,
}

impl Action {
    /// A failure as the API server words it.
    pub fn fail(status: u16, message: &str) -> Self {
        Self::Fail(status, message.to_owned())
    }
}

impl Call {
    pub fn method(&self) -> &str {
        self.head.method.as_str()
    }

    pub fn path(&self) -> &str {
        self.head.uri.path()
    }

    pub fn query(&self) -> &str {
        self.head.uri.query().unwrap_or_default()
    }

    pub fn bearer(&self) -> Option<&str> {
        self.head.headers.get(header::AUTHORIZATION)?.to_str().ok()?.strip_prefix("Bearer ")
    }

    /// The form in which the caller wants the reply.
    pub fn accept(&self) -> Option<&str> {
        self.head.headers.get(header::ACCEPT)?.to_str().ok()
    }

    pub fn is(&self, method: &str, path_end: &str) -> bool {
        self.method() == method && self.path().ends_with(path_end)
    }

    pub fn body(&self) -> Value {
        serde_json::from_slice(&self.bytes).unwrap_or_default()
    }

    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.bytes).into_owned()
    }

    /// Lets the call land now, whatever the caller is told afterwards.
    pub fn forward(&self) -> Reply {
        self.upstream.send(self.request(self.bytes.to_vec()))
    }

    /// The same call by the same caller, with another body.
    pub fn forward_with(&self, body: &Value) -> Reply {
        self.upstream.send(self.request(body.to_string().into_bytes()))
    }

    fn request<B>(&self, body: B) -> Request<B> {
        let mut request = Request::from_parts(self.head.clone(), body);
        for name in [header::HOST, header::CONTENT_LENGTH] {
            request.headers_mut().remove(name);
        }
        request
    }
}

impl Proxy {
    /// Speaks plain HTTP. `upstream` must have no credentials of its own.
    pub fn start(upstream: &Api) -> Self {
        Self::new(upstream, None)
    }

    /// Speaks HTTPS, as a remote cluster must.
    pub fn start_https(upstream: &Api, authority: &Authority) -> Self {
        Self::new(upstream, Some(acceptor(authority)))
    }

    fn new(upstream: &Api, tls: Option<TlsAcceptor>) -> Self {
        let port = Port::reserve();
        let url = format!("{}://127.0.0.1:{}", if tls.is_some() { "https" } else { "http" }, port.number);
        let route = RwLock::new(Route {
            upstream: upstream.clone(),
            rule: Arc::new(|_| Action::Forward),
            dating: Arc::new(|_| None),
            prefix: String::new(),
            cluster_selector: None,
        });
        let shared =
            Shared { tls: tls.into(), route, connections: Mutex::default(), silences: AtomicU32::new(0) };
        let proxy = Self { url, shared: Arc::new(shared), port, server: Mutex::default() };
        proxy.listen();
        proxy
    }

    /// Accepts connections again after [`Self::refuse_connections`].
    pub fn listen(&self) {
        // A child that is just starting may still hold a copy of the last listener.
        let bind = || RUNTIME.block_on(TcpListener::bind(("127.0.0.1", self.port.number))).ok();
        let listener = crate::eventually("the proxy's port to be free", bind);
        let shared = self.shared.clone();
        *self.server.lock().unwrap() = Some(RUNTIME.spawn(async move {
            while let Ok((stream, _)) = listener.accept().await {
                _ = stream.set_nodelay(true);
                let (connections, shared) = (&shared.connections, shared.clone());
                connections.lock().unwrap().spawn(async move {
                    let tls = shared.tls.read().unwrap().clone();
                    match tls {
                        Some(tls) => serve_connection(tls.accept(stream).await?, &shared).await,
                        None => serve_connection(stream, &shared).await,
                    }
                });
            }
        }));
    }

    /// Closes the port, and breaks every open connection.
    pub fn refuse_connections(&self) {
        if let Some(server) = self.server.lock().unwrap().take() {
            server.abort();
            _ = RUNTIME.block_on(server);
        }
        self.cut_connections();
    }

    /// Decides every call from now on. The rule may block.
    pub fn set_rule(&self, rule: impl Fn(&Call) -> Action + Send + Sync + 'static) {
        self.route().rule = Arc::new(rule);
    }

    /// Chooses the `Date` header of each reply from now on. With `None` it stays true.
    pub fn set_date(&self, date: impl Fn(&Call) -> Option<SystemTime> + Send + Sync + 'static) {
        self.route().dating = Arc::new(date);
    }

    /// Puts another cluster behind the same address.
    pub fn set_upstream(&self, upstream: &Api) {
        self.route().upstream = upstream.clone();
    }

    /// Shows a certificate from another CA from now on, and breaks every open connection.
    pub fn set_authority(&self, authority: &Authority) {
        *self.shared.tls.write().unwrap() = Some(acceptor(authority));
        self.cut_connections();
    }

    /// Serves the API under this path, and nothing elsewhere. Rules see a call's path without it.
    pub fn set_prefix(&self, prefix: &str) {
        self.route().prefix = prefix.to_owned();
    }

    /// Hides the RemoteClusters of other tests from an operator. `selector` is a query parameter, such
    /// as `fieldSelector=metadata.name=prod`.
    pub fn show_only_clusters(&self, selector: &str) {
        self.route().cluster_selector = Some(selector.to_owned());
    }

    fn route(&self) -> RwLockWriteGuard<'_, Route> {
        self.shared.route.write().unwrap()
    }

    /// Lets the chosen calls land, and returns once `provoke` has caused one. Their replies wait until
    /// the sender is dropped.
    #[must_use]
    pub fn hold_replies<F, T>(&self, is_chosen: F, provoke: impl FnOnce() -> T) -> (mpsc::Sender<()>, T)
    where
        F: Fn(&Call) -> bool + Send + Sync + 'static,
    {
        let ((landed, has_landed), (hold, is_released)) = (mpsc::channel(), mpsc::channel());
        let is_released = Mutex::new(is_released);
        self.set_rule(move |call| {
            if !is_chosen(call) {
                return Action::Forward;
            }
            let reply = call.forward();
            _ = landed.send(());
            _ = is_released.lock().unwrap().recv();
            Action::Answer(reply)
        });
        let provoked = provoke();
        eventually("the call to land", || has_landed.try_recv().ok());
        (hold, provoked)
    }

    /// Breaks every open connection, watches among them.
    pub fn cut_connections(&self) {
        self.shared.connections.lock().unwrap().abort_all();
    }

    /// The open connections, watches among them, stay open and carry nothing more. New ones work.
    pub fn silence_connections(&self) {
        self.shared.silences.fetch_add(1, SeqCst);
    }

    pub fn clear_rule(&self) {
        self.set_rule(|_| Action::Forward);
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.server.lock().unwrap().iter().for_each(JoinHandle::abort);
    }
}

async fn serve_connection(stream: impl AsyncRead + AsyncWrite + Unpin, shared: &Shared) -> io::Result<()> {
    let at_start = shared.silences.load(SeqCst);
    let service = service_fn(|request| serve(request, shared.route.read().unwrap().clone()));
    let mut connection = pin!(http1::Builder::new().serve_connection(TokioIo::new(stream), service));
    let served = poll_fn(|context| {
        let is_silenced = shared.silences.load(SeqCst) > at_start;
        if is_silenced { Poll::Pending } else { connection.as_mut().poll(context) }
    });
    served.await.map_err(io::Error::other)
}

async fn serve(request: Request<Incoming>, route: Route) -> io::Result<Response<Body>> {
    let Route { upstream, rule, dating, prefix, cluster_selector } = route;
    let (mut head, body) = request.into_parts();
    let Some(mut target) = head.uri.to_string().strip_prefix(&prefix).map(str::to_owned) else {
        return Response::builder().status(404).body(Body::empty()).map_err(io::Error::other);
    };
    if let Some(selector) = cluster_selector.filter(|_| target.contains("/remoteclusters?")) {
        target = format!("{target}&{selector}");
    }
    head.uri = target.parse().map_err(io::Error::other)?;
    let call = Call { head, bytes: body.collect().await.map_err(io::Error::other)?.to_bytes(), upstream };
    let (action, call) = tokio::task::spawn_blocking(move || (rule(&call), call)).await?;
    let mut response = carry_out(action, &call).await?;
    if let Some(date) = dating(&call) {
        response.headers_mut().insert(header::DATE, httpdate::fmt_http_date(date).parse().unwrap());
    }
    Ok(response)
}

async fn carry_out(action: Action, call: &Call) -> io::Result<Response<Body>> {
    match action {
        Action::Forward => {
            call.upstream.client.send(call.request(call.bytes.clone().into())).await.map_err(io::Error::other)
        }
        Action::Answer(Reply { status: 0, .. }) | Action::Disconnect => {
            Err(io::ErrorKind::ConnectionReset.into())
        }
        Action::Answer(reply) => json_response(reply, 1),
        Action::Fail(code, message) => json_response(failure(call, code, &message), 1),
        Action::Throttle(seconds) => json_response(failure(call, 429, "Too many requests"), seconds),
        Action::Html(status) => {
            let page = format!("<html><body><h1>{status}</h1></body></html>").into_bytes();
            let response = Response::builder().status(status).header(header::CONTENT_TYPE, "text/html");
            response.body(page.into()).map_err(io::Error::other)
        }
        Action::Redirect(url) => {
            let response = Response::builder().status(307).header(header::LOCATION, url);
            response.body(Body::empty()).map_err(io::Error::other)
        }
        Action::Hang => std::future::pending().await,
    }
}

fn failure(call: &Call, code: u16, message: &str) -> Reply {
    let reason = match code {
        401 => "Unauthorized",
        403 => "Forbidden",
        404 => "NotFound",
        409 => "Conflict",
        _ => "",
    };
    let details = json!({"name": call.path().trim_end_matches("/status").rsplit('/').next()});
    let body = json!({
        "apiVersion": "v1", "kind": "Status", "status": "Failure",
        "code": code, "reason": reason, "message": message, "details": details,
    });
    Reply { status: code, body }
}

fn json_response(Reply { status, body }: Reply, retry_after: u32) -> io::Result<Response<Body>> {
    let mut response = Response::builder().status(status).header(header::CONTENT_TYPE, "application/json");
    if status == 429 {
        response = response.header(header::RETRY_AFTER, retry_after);
    }
    response.body(body.to_string().into_bytes().into()).map_err(io::Error::other)
}
