//! Tokens that the real API server accepts, but would not mint.

use jsonwebtoken::{Algorithm, EncodingKey, Header};
use serde_json::{Value, json};
use testbed::{Action, ControlPlane, Proxy};

use crate::lab::{claims, text};

pub struct Signer {
    key: EncodingKey,
    key_id: String,
}

impl Signer {
    pub fn of(plane: &ControlPlane) -> Self {
        let key = pem::parse(std::fs::read(plane.file("signing.key")).unwrap()).unwrap();
        let key_id = text(&plane.admin.get("/openid/v1/jwks").unwrap()["keys"][0]["kid"]).to_owned();
        Self { key: EncodingKey::from_ec_der(key.contents()), key_id }
    }

    pub fn sign(&self, claims: &Value) -> String {
        let header = Header { kid: Some(self.key_id.clone()), typ: None, ..Header::new(Algorithm::ES256) };
        jsonwebtoken::encode(&header, claims, &self.key).unwrap()
    }
}

/// Cuts each token that is minted from now on, since the server's least lifetime is ten minutes.
pub fn grant_only(seconds: i64, plane: &ControlPlane, proxy: &Proxy) {
    let signer = Signer::of(plane);
    proxy.set_rule(move |call| {
        if !call.is("POST", "/token") {
            return Action::Forward;
        }
        let mut reply = call.forward();
        let mut claims = claims(text(&reply.body["status"]["token"]));
        claims["exp"] = json!(claims["iat"].as_i64().unwrap() + seconds);
        reply.body["status"]["token"] = json!(signer.sign(&claims));
        Action::Answer(reply)
    });
}
