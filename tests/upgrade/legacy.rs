//! Legacy tokens, signed here since the envtest archives lack the controller that issues them.

use jsonwebtoken::{Algorithm, EncodingKey, Header};
use serde_json::json;

use crate::lab::*;

/// The name of the token's Secret, and later of its tombstone.
pub const LEGACY: &str = "long-lived";

/// A token of the lab's ServiceAccount, in a Secret with the marks of Helm.
pub fn issue_legacy_token(lab: &Lab<'_>) -> String {
    let uid = lab.admin.get(&lab.path("serviceaccounts", NAME)).unwrap()["metadata"]["uid"].take();
    let claims = json!({
        "iss": "kubernetes/serviceaccount",
        "sub": lab.username(),
        "kubernetes.io/serviceaccount/namespace": lab.namespace,
        "kubernetes.io/serviceaccount/secret.name": LEGACY,
        "kubernetes.io/serviceaccount/service-account.name": NAME,
        "kubernetes.io/serviceaccount/service-account.uid": uid,
    });
    let key = pem::parse(std::fs::read(lab.plane.file("signing.key")).unwrap()).unwrap();
    let key = EncodingKey::from_ec_der(key.contents());
    let token = jsonwebtoken::encode(&Header::new(Algorithm::ES256), &claims, &key).unwrap();

    let annotations = json!({
        "kubernetes.io/service-account.name": NAME,
        "kubernetes.io/service-account.uid": uid,
        "meta.helm.sh/release-name": "ci",
    });
    let secret = json!({
        "type": "kubernetes.io/service-account-token",
        "metadata": {"annotations": annotations, "labels": {"app.kubernetes.io/managed-by": "Helm"}},
        "stringData": {"token": token},
    });
    lab.create("v1", "Secret", LEGACY, secret);
    token
}
