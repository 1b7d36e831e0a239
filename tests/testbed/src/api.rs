//! A blocking JSON client.

use std::time::Duration;

use base64::{Engine, prelude::BASE64_STANDARD};
use http::{Request, header};
use http_body_util::BodyExt;
use kube::{Client, Config, config::Kubeconfig};
use serde_json::{Value, json};

use crate::RUNTIME;

#[derive(Clone)]
pub struct Api {
    pub client: Client,
    bearer: Option<String>,
}

pub struct Reply {
    /// 0 if no answer came.
    pub status: u16,
    pub body: Value,
}

impl Reply {
    #[track_caller]
    pub fn ok(self) -> Value {
        assert!((200..300).contains(&self.status), "HTTP {}: {}", self.status, self.body["message"]);
        self.body
    }
}

/// The path of a collection, or with a name of one object. An empty namespace is the whole cluster.
pub fn path(api_version: &str, namespace: &str, resource: &str, name: &str) -> String {
    let root = if api_version == "v1" { "/api" } else { "/apis" };
    let scope = if namespace.is_empty() { String::new() } else { format!("/namespaces/{namespace}") };
    format!("{root}/{api_version}{scope}/{resource}/{name}").trim_end_matches('/').to_owned()
}

impl Api {
    pub fn from_kubeconfig(kubeconfig: &str) -> Self {
        let kubeconfig = Kubeconfig::from_yaml(kubeconfig).unwrap();
        let client = RUNTIME.block_on(async {
            let mut config = Config::from_custom_kubeconfig(kubeconfig, &Default::default()).await.unwrap();
            config.default_retry = false;
            Client::try_from(config).unwrap()
        });
        Self { client, bearer: None }
    }

    /// For a client that has no credentials of its own.
    pub fn bearer(&self, token: &str) -> Self {
        Self { client: self.client.clone(), bearer: Some(format!("Bearer {token}")) }
    }

    pub fn call(&self, method: &str, path: &str, content_type: &str, body: &Value) -> Reply {
        let mut request =
            Request::builder().method(method).uri(path).header(header::CONTENT_TYPE, content_type);
        if let Some(bearer) = &self.bearer {
            request = request.header(header::AUTHORIZATION, bearer);
        }
        let body = if body.is_null() { Vec::new() } else { body.to_string().into_bytes() };
        self.send(request.body(body).unwrap())
    }

    pub(crate) fn send(&self, request: Request<Vec<u8>>) -> Reply {
        let exchange = async {
            let response = self.client.send(request.map(Into::into)).await?;
            let status = response.status().as_u16();
            let bytes = response.into_body().collect().await?.to_bytes();
            let body =
                serde_json::from_slice(&bytes).unwrap_or_else(|_| String::from_utf8_lossy(&bytes).into());
            Ok::<_, kube::Error>(Reply { status, body })
        };
        let reply = RUNTIME.block_on(async { tokio::time::timeout(Duration::from_secs(60), exchange).await });
        reply
            .expect("an answer within a minute")
            .unwrap_or_else(|error| Reply { status: 0, body: json!({"message": error.to_string()}) })
    }

    #[track_caller]
    pub fn get(&self, path: &str) -> Option<Value> {
        Some(self.call("GET", path, "application/json", &Value::Null))
            .filter(|reply| reply.status != 404)
            .map(Reply::ok)
    }

    pub fn post(&self, path: &str, body: &Value) -> Reply {
        self.call("POST", path, "application/json", body)
    }

    /// Creates an object, which names its own kind and namespace.
    pub fn create(&self, object: &Value) -> Reply {
        let kind = object["kind"].as_str().unwrap().to_lowercase();
        let resource = kind.strip_suffix('y').map_or(format!("{kind}s"), |stem| format!("{stem}ies"));
        let namespace = object["metadata"]["namespace"].as_str().unwrap_or_default();
        self.post(&path(object["apiVersion"].as_str().unwrap(), namespace, &resource, ""), object)
    }

    pub fn patch(&self, path: &str, patch: &Value) -> Reply {
        self.call("PATCH", path, "application/merge-patch+json", patch)
    }

    pub fn delete(&self, path: &str) -> Reply {
        self.call("DELETE", path, "application/json", &Value::Null)
    }

    /// The HTTP status of a request that any authenticated user may make.
    pub fn knock(&self) -> u16 {
        self.call("GET", "/api", "application/json", &Value::Null).status
    }

    /// A plain token, made without the product.
    pub fn mint(&self, namespace: &str, service_account: &str) -> String {
        let path = path("v1", namespace, "serviceaccounts", service_account) + "/token";
        let reply = self.post(&path, &json!({"spec": {"expirationSeconds": 24 * 3600}})).ok();
        reply["status"]["token"].as_str().unwrap().to_owned()
    }

    pub fn secret_value(&self, namespace: &str, name: &str, key: &str) -> Option<String> {
        let secret = self.get(&path("v1", namespace, "secrets", name))?;
        Some(String::from_utf8(BASE64_STANDARD.decode(secret["data"][key].as_str()?).unwrap()).unwrap())
    }
}
