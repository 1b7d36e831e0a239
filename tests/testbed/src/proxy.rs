//! Stands between the real binary and the real API server, so that tests can break calls without any
//! hook in the product.

use std::{
    future::poll_fn,
    io,
    sync::{
        Arc, Mutex, RwLock,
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
    net::TcpListener,
    task::{JoinHandle, JoinSet},
};

use crate::{Api, RUNTIME, Reply, eventually};

type Rule = Arc<dyn Fn(&Call) -> Action + Send + Sync>;
type Dating = Arc<dyn Fn(&Call) -> Option<SystemTime> + Send + Sync>;

/// Speaks plain HTTP on loopback, and passes the caller's bearer token on.
pub struct Proxy {
    pub url: String,
    rule: Arc<RwLock<Rule>>,
    dating: Arc<RwLock<Dating>>,
    connections: Arc<Mutex<JoinSet<hyper::Result<()>>>>,
    /// How often the open connections were silenced.
    silences: Arc<AtomicU32>,
    server: JoinHandle<()>,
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
    /// Close the connection without an answer.
    Disconnect,
    /// Never answer.
    Hang,
}

impl Action {
    /// A failure as the API server words it.
    pub fn fail(status: u16, message: &str) -> Self {
        let body = json!({"apiVersion": "v1", "kind": "Status", "status": "Failure", "code": status, "message": message});
        Self::Answer(Reply { status, body })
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
    /// `upstream` must have no credentials of its own.
    pub fn start(upstream: &Api) -> Self {
        let listener = RUNTIME.block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let rule: Arc<RwLock<Rule>> = Arc::new(RwLock::new(Arc::new(|_| Action::Forward)));
        let dating: Arc<RwLock<Dating>> = Arc::new(RwLock::new(Arc::new(|_| None)));
        let (upstream, shared_rule, shared_dating) = (upstream.clone(), rule.clone(), dating.clone());
        let connections = Arc::<Mutex<JoinSet<_>>>::default();
        let silences = Arc::<AtomicU32>::default();
        let (open, shared_silences) = (connections.clone(), silences.clone());
        let server = RUNTIME.spawn(async move {
            while let Ok((stream, _)) = listener.accept().await {
                _ = stream.set_nodelay(true);
                let (upstream, rule, dating) = (upstream.clone(), shared_rule.clone(), shared_dating.clone());
                let service = service_fn(move |request| {
                    serve(
                        request,
                        upstream.clone(),
                        rule.read().unwrap().clone(),
                        dating.read().unwrap().clone(),
                    )
                });
                let mut connection =
                    Box::pin(http1::Builder::new().serve_connection(TokioIo::new(stream), service));
                let (silences, at_start) = (shared_silences.clone(), shared_silences.load(SeqCst));
                open.lock().unwrap().spawn(poll_fn(move |context| {
                    let is_silenced = silences.load(SeqCst) > at_start;
                    if is_silenced { Poll::Pending } else { connection.as_mut().poll(context) }
                }));
            }
        });
        Self { url, rule, dating, connections, silences, server }
    }

    /// Decides every call from now on. The rule may block.
    pub fn set_rule(&self, rule: impl Fn(&Call) -> Action + Send + Sync + 'static) {
        *self.rule.write().unwrap() = Arc::new(rule);
    }

    /// Chooses the `Date` header of each reply from now on. With `None` it stays true.
    pub fn set_date(&self, date: impl Fn(&Call) -> Option<SystemTime> + Send + Sync + 'static) {
        *self.dating.write().unwrap() = Arc::new(date);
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
        self.connections.lock().unwrap().abort_all();
    }

    /// The open connections, watches among them, stay open and carry nothing more. New ones work.
    pub fn silence_connections(&self) {
        self.silences.fetch_add(1, SeqCst);
    }

    pub fn clear_rule(&self) {
        self.set_rule(|_| Action::Forward);
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.server.abort();
    }
}

async fn serve(
    request: Request<Incoming>,
    upstream: Api,
    rule: Rule,
    dating: Dating,
) -> io::Result<Response<Body>> {
    let (head, body) = request.into_parts();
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
        Action::Answer(Reply { status, body }) => {
            let mut response =
                Response::builder().status(status).header(header::CONTENT_TYPE, "application/json");
            if status == 429 {
                response = response.header(header::RETRY_AFTER, "1");
            }
            response.body(body.to_string().into_bytes().into()).map_err(io::Error::other)
        }
        Action::Hang => std::future::pending().await,
    }
}
