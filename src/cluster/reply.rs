//! Whether a reply is the API server's answer about the object that was asked for. A gateway on the way
//! answers with the same HTTP statuses, and its 404 must not count as a deleted marker. Every reply passes
//! through here, and one that is not the API server's becomes a [`Fault`] without a status.

use http::{Method, StatusCode};
use kube::core::{ApiResource, GroupVersionKind, Status};
use serde::Deserialize;

use super::errors::printable;
use crate::fault::Fault;

/// What a call is about, read from its path as the API server reads it.
#[derive(Debug, Default)]
pub(super) struct RequestInfo<'a> {
    /// `<group>/<version>`, which the core group does not have.
    pub group_version: Option<&'a str>,
    namespace: Option<&'a str>,
    /// Absent for a path such as `/version`.
    pub resource: Option<&'a str>,
    pub name: Option<&'a str>,
    subresource: Option<&'a str>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Header {
    kind: String,
    metadata: Metadata,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Metadata {
    name: String,
    uid: String,
}

/// The name of a kind's resource.
pub(super) fn resource_of(kind: &str) -> String {
    ApiResource::from_gvk(&GroupVersionKind::gvk("", "", kind)).plural
}

pub(super) fn is_list_of(resource: &str, kind: &str) -> bool {
    kind.strip_suffix("List")
        .is_some_and(|kind| kind == "PartialObjectMetadata" || resource_of(kind) == resource)
}

/// The fault for a successful reply that is about something else.
pub(super) fn not_what_was_asked_for(code: StatusCode) -> Fault {
    Fault::intercepted(code.as_u16(), "a reply that does not hold what was asked for")
}

impl<'a> RequestInfo<'a> {
    pub fn of(path: &'a str) -> Self {
        let path = path.split_once('?').map_or(path, |(path, _)| path);
        let in_a_group = || {
            let path = path.strip_prefix("/apis/")?;
            let (end, _) = path.match_indices('/').nth(1)?;
            Some((Some(&path[..end]), &path[end + 1..]))
        };
        let Some((group_version, rest)) =
            path.strip_prefix("/api/v1/").map(|rest| (None, rest)).or_else(in_a_group)
        else {
            return Self::default();
        };
        let (namespace, rest) = match rest.strip_prefix("namespaces/").and_then(|rest| rest.split_once('/')) {
            Some((namespace, rest)) => (Some(namespace), rest),
            None => (None, rest),
        };
        let mut parts = rest.split('/');
        Self {
            group_version,
            namespace,
            resource: parts.next(),
            name: parts.next(),
            subresource: parts.next(),
        }
    }

    /// Whether a successful reply holds what was asked for. Outside the resources, the caller's type decides.
    pub fn is_answered_by(&self, method: &Method, body: &[u8]) -> bool {
        let Some(resource) = self.resource else { return true };
        let Ok(Header { kind, metadata }) = serde_json::from_slice(body) else { return false };
        match (self.name, self.subresource) {
            (None, _) if method == Method::GET => is_list_of(resource, &kind),
            (None, _) => resource_of(&kind) == resource,
            (Some(name), _) if method == Method::DELETE && kind == "Status" => {
                status_in(body).is_some_and(|status| status.is_success() && names(&status, name))
            }
            (Some(_), Some("token")) => kind == "TokenRequest",
            (Some(name), _) => {
                resource_of(&kind) == resource && metadata.name == name && !metadata.uid.is_empty()
            }
        }
    }

    /// The fault that an unsuccessful reply stands for.
    pub fn fault(&self, method: &Method, code: StatusCode, body: &[u8]) -> Fault {
        let status = status_in(body);
        let message = match status.as_ref().filter(|status| !status.message.is_empty()) {
            Some(status) => format!("{} (HTTP {})", printable(&status.message), code.as_u16()),
            None => format!("HTTP {code}"),
        };
        let fault = Fault::answered(code.as_u16(), message);
        // No conclusion is drawn from any other fault, so it does not matter who sent it.
        let is_conclusive = fault.is_refusal() || fault.is_conflict();
        if !is_conclusive || status.is_some_and(|status| self.is_refused_by(method, code, &status)) {
            return fault;
        }
        Fault::intercepted(code.as_u16(), &fault.message)
    }

    fn is_refused_by(&self, method: &Method, code: StatusCode, status: &Status) -> bool {
        let is_about_it = || {
            // A write also fails for want of its namespace, and a mint for want of its marker.
            method == Method::POST
                || self.name.is_some_and(|name| names(status, name))
                || (method != Method::GET && self.namespace.is_some_and(|name| names(status, name)))
        };
        status.code == code.as_u16()
            && match code {
                // An admission webhook chooses its own reason, and judges only writes.
                StatusCode::FORBIDDEN => status.reason == "Forbidden" || method != Method::GET,
                StatusCode::NOT_FOUND => status.reason == "NotFound" && is_about_it(),
                StatusCode::CONFLICT => ["Conflict", "AlreadyExists"].contains(&status.reason.as_str()),
                _ => true,
            }
    }
}

fn status_in(body: &[u8]) -> Option<Status> {
    serde_json::from_slice::<Header>(body).ok().filter(|header| header.kind == "Status")?;
    serde_json::from_slice(body).ok()
}

fn names(status: &Status, name: &str) -> bool {
    status.details.as_ref().is_some_and(|details| details.name == name)
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    const ACCOUNT: &str = "/api/v1/namespaces/ci/serviceaccounts/deployer";

    fn object(kind: &str, name: &str) -> Value {
        json!({"kind": kind, "metadata": {"name": name, "uid": "u"}})
    }

    fn failure(code: u16, reason: &str, name: &str) -> Value {
        json!({"kind": "Status", "status": "Failure", "code": code, "reason": reason, "details": {"name": name}})
    }

    #[test]
    fn a_success_must_hold_the_kind_and_the_name_that_were_asked_for() {
        let deleted = json!({"kind": "Status", "status": "Success", "details": {"name": "deployer"}});
        let reviews = "/apis/authentication.k8s.io/v1/tokenreviews";
        let token = format!("{ACCOUNT}/token?fieldValidation=Strict");
        for (method, path, right) in [
            (Method::GET, ACCOUNT, object("ServiceAccount", "deployer")),
            (Method::DELETE, ACCOUNT, deleted),
            (Method::GET, "/api/v1/namespaces/deployer", object("Namespace", "deployer")),
            (Method::GET, "/api/v1/namespaces/ci/secrets?limit=1", json!({"kind": "SecretList"})),
            (Method::PATCH, "/apis/a.dev/v1/policies/deployer/status", object("Policy", "deployer")),
            (Method::POST, reviews, json!({"kind": "TokenReview"})),
            (Method::POST, &token, json!({"kind": "TokenRequest"})),
        ] {
            let counts =
                |body: &Value| RequestInfo::of(path).is_answered_by(&method, body.to_string().as_bytes());
            assert!(counts(&right), "{method} {path}");
            for wrong in [
                json!({"message": "maintenance"}),
                json!({"status": {}}),
                json!({"kind": "Status", "status": "Success"}),
                json!({"kind": "ServiceAccount", "metadata": {"name": "deployer"}}),
                json!("<html>"),
                object("ServiceAccount", "another"),
                object("ConfigMap", "deployer"),
            ] {
                assert!(!counts(&wrong), "{method} {path}: {wrong}");
            }
        }
    }

    #[test]
    fn a_refusal_must_be_a_status_with_its_reason_about_that_object() {
        let status = |method: Method, code, body: &Value| {
            let code = StatusCode::from_u16(code).unwrap();
            RequestInfo::of(ACCOUNT).fault(&method, code, body.to_string().as_bytes()).status
        };
        for (code, reason) in [(403, "Forbidden"), (404, "NotFound"), (409, "Conflict"), (422, "Invalid")] {
            assert_eq!(status(Method::GET, code, &failure(code, reason, "deployer")), Some(code));
            for wrong in
                [json!("<html>"), json!({"code": code, "reason": reason}), failure(500, reason, "deployer")]
            {
                assert_eq!(status(Method::GET, code, &wrong), None, "{code}: {wrong}");
            }
        }
        assert_eq!(status(Method::GET, 404, &failure(404, "NotFound", "c-m-cluster")), None);
        assert_eq!(status(Method::PATCH, 404, &failure(404, "NotFound", "ci")), Some(404));
        assert_eq!(status(Method::GET, 403, &failure(403, "", "")), None);
        assert_eq!(status(Method::PATCH, 403, &failure(403, "", "")), Some(403));
    }
}
