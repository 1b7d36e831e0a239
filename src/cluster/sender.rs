//! What carries a request to an API server, as one identity.

use std::sync::Arc;

use http::{Request, Response};
use kube::{Client, client::Body};
use tower::BoxError;

use super::remote::Transport;

#[derive(Clone)]
pub(super) enum Sender {
    Kube(Client),
    /// Gives the transport of the moment. A [`Client`] around it would cost each cluster a task and a queue.
    Remote(Arc<dyn Fn() -> Transport + Send + Sync>),
}

impl Sender {
    pub async fn send(&self, request: Request<Body>) -> Result<Response<Body>, BoxError> {
        // Boxed, since every future that makes a call would otherwise have room for one.
        match self {
            Self::Kube(client) => Ok(Box::pin(client.send(request)).await?),
            Self::Remote(transport) => Box::pin(transport().send(request)).await,
        }
    }

    pub fn client(&self) -> Client {
        match self.clone() {
            Self::Kube(client) => client,
            Self::Remote(transport) => Client::new(tower::service_fn(move |it| transport().send(it)), ""),
        }
    }
}

impl From<Client> for Sender {
    fn from(client: Client) -> Self {
        Self::Kube(client)
    }
}

impl From<Transport> for Sender {
    fn from(transport: Transport) -> Self {
        Self::Remote(Arc::new(move || transport.clone()))
    }
}
