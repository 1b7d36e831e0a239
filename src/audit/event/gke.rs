//! An entry of Google's Cloud Audit Logs. It has an event's annotations as its labels, and no credential ID.

use serde::Deserialize;

use super::{Annotations, Event, ObjectRef, Status, Text, User};
use crate::{audit::reader::Object, time::Time};

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Entry<'a> {
    #[serde(borrow)]
    insert_id: Text<'a>,
    /// Joins the two entries of a long request.
    operation: Option<Operation<'a>>,
    timestamp: Time,
    labels: Option<Annotations<'a>>,
    proto_payload: Payload<'a>,
}

#[derive(Deserialize)]
struct Operation<'a> {
    #[serde(borrow)]
    id: Text<'a>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Payload<'a> {
    #[serde(borrow)]
    service_name: Option<Text<'a>>,
    /// Such as `io.k8s.core.v1.pods.exec.create`, or `io.k8s.get` for a path that is no resource.
    method_name: Text<'a>,
    /// Such as `core/v1/namespaces/ci/pods/web/exec`.
    #[serde(default)]
    resource_name: Text<'a>,
    #[serde(default)]
    authentication_info: Principal<'a>,
    #[serde(default)]
    request_metadata: Caller<'a>,
    /// With a code of gRPC, where 0 is success.
    status: Option<Status>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Principal<'a> {
    #[serde(borrow)]
    principal_email: Text<'a>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Caller<'a> {
    #[serde(borrow)]
    caller_ip: Option<Text<'a>>,
    caller_supplied_user_agent: Option<Text<'a>>,
}

pub fn read(object: &str, take: impl FnOnce(&Event<'_>)) -> Object {
    let Ok(entry) = serde_json::from_str::<Entry<'_>>(object) else { return Object::Envelope };
    let call = entry.proto_payload;
    if call.service_name.is_some_and(|service| &*service != "k8s.io") {
        return Object::OtherEntry;
    }
    let (subject, verb) = call.method_name.rsplit_once('.').unwrap_or_default();
    let has_failed = call.status.is_some_and(|status| status.code != 0);
    take(&Event {
        audit_id: entry.operation.map_or(entry.insert_id, |operation| operation.id),
        verb: verb.into(),
        user: Some(User {
            username: call.authentication_info.principal_email,
            uid: Text::default(),
            extra: None,
        }),
        impersonated_user: None,
        source_ips: call.request_metadata.caller_ip.map(|address| vec![address]),
        user_agent: call.request_metadata.caller_supplied_user_agent,
        object_ref: object_ref(&call.resource_name).filter(|_| subject != "io.k8s"),
        response_status: Some(Status { code: if has_failed { 400 } else { 200 } }),
        request_received_timestamp: entry.timestamp,
        stage_timestamp: None,
        annotations: entry.labels,
    });
    Object::Record
}

fn object_ref(resource_name: &str) -> Option<ObjectRef<'_>> {
    let parts: Vec<&str> = resource_name.split('/').collect();
    let [group, _version, path @ ..] = &parts[..] else { return None };
    let (namespace, path) = match path {
        ["namespaces", _, "status" | "finalize"] => ("", path),
        ["namespaces", namespace, inside @ ..] if !inside.is_empty() => (*namespace, inside),
        _ => ("", path),
    };
    let part = |index: usize| path.get(index).copied().unwrap_or_default().into();
    Some(ObjectRef {
        api_group: if *group == "core" { "" } else { *group }.into(),
        namespace: namespace.into(),
        resource: part(0),
        name: part(1),
        subresource: part(2),
    })
}
