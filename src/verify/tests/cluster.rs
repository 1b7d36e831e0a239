//! An in-process API server with signing keys, for the tests and the benchmark.

use std::{
    convert::Infallible,
    sync::{Arc, Mutex, MutexGuard},
    time::Duration,
};

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use http::{Request, Response};
use jsonwebtoken::{Algorithm, DecodingKey, EncodingKey, jwk::Jwk};
use kube::client::Body;
use rcgen::{KeyPair, SigningKey};
use serde_json::{Value, json};

pub const ISSUER: &str = "https://kubernetes.default.svc";
pub const AUDIENCE: &str = "https://policy.example.svc:443/validate";
pub const WEBHOOK: &str = "policy";

/// The claims of a fresh token that is bound to [`WEBHOOK`] and attests this group.
pub fn claims(group: &str) -> Value {
    let now = chrono::Utc::now().timestamp();
    json!({
        "iss": ISSUER,
        "sub": "system:serviceaccount:example:caller",
        "aud": [AUDIENCE],
        "iat": now,
        "nbf": now,
        "exp": now + 600,
        "jti": "6b1f0c52-3d0e-4a47-9d55-0f2c8e7a1b90",
        "kubernetes.io": {
            "namespace": "example",
            "serviceaccount": {"name": "caller", "uid": "0a4e7c1d-92b3-4f68-8c17-5d3e9b2a6f01"},
            "validatingwebhookconfiguration": {"name": WEBHOOK, "uid": "c7d2a9e4-1b58-4c03-a6f9-8e0b4d7c3a25"},
            "attestations": {"admissionReviewAPIGroups": [group]},
        },
    })
}

/// What a JWT's signature covers.
pub fn message(header: &Value, claims: &Value) -> String {
    [header, claims].map(|part| BASE64_URL_SAFE_NO_PAD.encode(part.to_string())).join(".")
}

pub struct Key {
    pub id: &'static str,
    pub algorithm: Algorithm,
    pub pair: KeyPair,
}

impl Key {
    pub fn generate(id: &'static str, algorithm: Algorithm) -> Self {
        let pair = KeyPair::generate_for(match algorithm {
            Algorithm::RS256 => &rcgen::PKCS_RSA_SHA256,
            Algorithm::ES256 => &rcgen::PKCS_ECDSA_P256_SHA256,
            Algorithm::ES384 => &rcgen::PKCS_ECDSA_P384_SHA384,
            other => panic!("no test key for {other:?}"),
        });
        Self { id, algorithm, pair: pair.unwrap() }
    }

    pub fn public(&self) -> DecodingKey {
        match self.algorithm {
            Algorithm::RS256 => DecodingKey::from_rsa_der(self.pair.public_key_raw()),
            _ => DecodingKey::from_ec_der(self.pair.public_key_raw()),
        }
    }

    pub fn jwk(&self) -> Value {
        let mut jwk = json!(Jwk::from_decoding_key(&self.public(), Some(self.algorithm)).unwrap());
        jwk["kid"] = json!(self.id);
        jwk["use"] = json!("sig");
        jwk
    }

    pub fn sign(&self, claims: &Value) -> String {
        self.sign_with_header(&json!({"alg": self.algorithm, "kid": self.id}), claims)
    }

    pub fn sign_with_header(&self, header: &Value, claims: &Value) -> String {
        let message = message(header, claims);
        // jsonwebtoken cannot read rcgen's RSA keys, and rcgen's ECDSA signatures are not a JWT's.
        let signature = if self.algorithm == Algorithm::RS256 {
            BASE64_URL_SAFE_NO_PAD.encode(self.pair.sign(message.as_bytes()).unwrap())
        } else {
            let key = EncodingKey::from_ec_der(self.pair.serialized_der());
            jsonwebtoken::crypto::sign(message.as_bytes(), &key, self.algorithm).unwrap()
        };
        format!("{message}.{signature}")
    }
}

#[derive(Clone, Default)]
pub struct Cluster(Arc<Mutex<State>>);

#[derive(Default)]
pub struct State {
    pub jwks: Vec<Value>,
    /// The status that every reply gets instead of 200.
    pub failure: Option<u16>,
    pub delay: Duration,
    pub review_status: Value,
    /// The path and body of each request so far.
    pub calls: Vec<(String, Value)>,
}

impl Cluster {
    pub fn publishing(keys: &[&Key]) -> Self {
        let cluster = Self::default();
        cluster.publish(keys);
        cluster
    }

    pub fn publish(&self, keys: &[&Key]) {
        self.state().jwks = keys.iter().map(|key| key.jwk()).collect();
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap()
    }

    pub fn client(&self) -> kube::Client {
        let cluster = self.clone();
        kube::Client::new(tower::service_fn(move |request| cluster.clone().serve(request)), "default")
    }

    async fn serve(self, request: Request<Body>) -> Result<Response<Body>, Infallible> {
        let path = request.uri().to_string();
        let body = request.into_body().collect_bytes().await.unwrap();
        let body: Value = serde_json::from_slice(&body).unwrap_or_default();
        self.state().calls.push((path.clone(), body.clone()));
        let delay = self.state().delay;
        if !delay.is_zero() {
            tokio::time::sleep(delay).await;
        }
        let state = self.state();
        let reply = match path.as_str() {
            "/.well-known/openid-configuration" => json!({"issuer": ISSUER, "jwks_uri": "/elsewhere"}),
            "/openid/v1/jwks" => json!({"keys": state.jwks}),
            "/apis/authentication.k8s.io/v1/tokenreviews" => {
                json!({"spec": body["spec"], "status": state.review_status})
            }
            other => panic!("the verifier called {other}"),
        };
        let status = state.failure.unwrap_or(200);
        Ok(Response::builder().status(status).body(reply.to_string().into_bytes().into()).unwrap())
    }
}
