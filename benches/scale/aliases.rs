//! Makes one API server look like many clusters, for objects that have the same names in each.
//!
//! The cluster `cluster0042` is at the path `/cluster0042`. On the way there, [`WORD`] becomes `cluster0042` in the
//! path, the body and the claims of each token, and on the way back it becomes [`WORD`] again. So a hub and a namespace
//! with that word in their names are each cluster's own. Each cluster also gets an ID of its own. Nothing else is
//! faked: the API server authenticates, authorizes, admits and answers every call.

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use http::{Request, Response, header};
use http_body_util::BodyExt;
use hyper::{body::Incoming, server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use testbed::{ControlPlane, RUNTIME, cluster_id};
use tokio::net::TcpListener;
use tower::BoxError;

/// As long as a cluster's name, so that no length changes.
pub const WORD: &str = "everyremote";

pub fn name(cluster: usize) -> String {
    format!("cluster{cluster:04}")
}

/// The cluster that a path names.
pub fn cluster_in(path: &str) -> Option<usize> {
    path.rsplit_once("cluster")?.1.get(..4)?.parse().ok()
}

/// Serves on loopback until the process ends, and returns the URL.
pub fn serve(plane: &ControlPlane) -> String {
    let (client, id) = (plane.server.anonymous.client.clone(), cluster_id(&plane.admin));
    let service = service_fn(move |request| forward(client.clone(), id.clone(), request));
    let tls = testbed::acceptor(&plane.authority);
    let listener = RUNTIME.block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
    let url = format!("https://{}", listener.local_addr().unwrap());
    RUNTIME.spawn(async move {
        loop {
            let (stream, _) = listener.accept().await.expect("a connection; is `ulimit -n` too low?");
            _ = stream.set_nodelay(true);
            let (handshake, service) = (tls.accept(stream), service.clone());
            tokio::spawn(async move {
                let connection =
                    http1::Builder::new().serve_connection(TokioIo::new(handshake.await?), service);
                Ok::<_, BoxError>(connection.await?)
            });
        }
    });
    url
}

async fn forward(
    client: kube::Client,
    id: String,
    request: Request<Incoming>,
) -> Result<Response<String>, BoxError> {
    let (mut head, body) = request.into_parts();
    let uri = head.uri.to_string();
    let (name, path) = uri[1..].split_at_checked(WORD.len()).ok_or("the path names no cluster")?;
    head.uri = path.replace(WORD, name).parse()?;
    head.headers.remove(header::HOST);
    if let Some(value) = head.headers.get_mut(header::AUTHORIZATION) {
        *value = translate(value.to_str()?, WORD, name).parse()?;
    }
    let body = translate(str::from_utf8(&body.collect().await?.to_bytes())?, WORD, name);
    let (mut head, body) =
        client.send(Request::from_parts(head, body.into_bytes().into())).await?.into_parts();
    head.headers.remove(header::TRANSFER_ENCODING);
    let body = translate(str::from_utf8(&body.collect().await?.to_bytes())?, name, WORD);
    Ok(Response::from_parts(head, body.replace(&id, &format!("{name}{}", &id[name.len()..]))))
}

/// A token's claims are the part between its dots. Its signature holds again once it is translated back.
fn translate(text: &str, from: &str, to: &str) -> String {
    let part = |part: &str| {
        let claims = part
            .starts_with("eyJ")
            .then(|| String::from_utf8(BASE64_URL_SAFE_NO_PAD.decode(part).ok()?).ok());
        claims
            .flatten()
            .map_or_else(|| part.replace(from, to), |it| BASE64_URL_SAFE_NO_PAD.encode(it.replace(from, to)))
    };
    Vec::from_iter(text.split('.').map(part)).join(".")
}
