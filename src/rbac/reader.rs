//! The least rights of a reader, which follows a rotation's token with `tokenrotor sync`.
//!
//! A reader never gets `watch`, since an open watch outlives the revocation of the reader's token.

use serde_json::Value;

use super::{
    principal::Principal,
    rights::{Right, on_secret},
    roles::{grant, role_name},
};
use crate::api::names::{ObjectKey, shorten, stable_hash};

/// No request has this verb. The admission policy limits the `patch` of whoever has it to the acknowledgement.
const ACKNOWLEDGE: &str = "acknowledge";

/// A role and its binding in the rotation's namespace, and in the target's if that is another.
pub fn to_follow(
    reader: &Principal,
    rotation: &ObjectKey,
    target: &ObjectKey,
    awaits_ack: bool,
) -> Vec<Value> {
    let verbs: &[_] = if awaits_ack { &["get", "patch", ACKNOWLEDGE] } else { &["get"] };
    let mut rights = vec![on_rotations("get", Some(&rotation.namespace), Some(&rotation.name))];
    rights.extend(verbs.iter().map(|verb| on_secret(verb, target.clone())));
    let name = role_name(&prefix(reader), rotation);
    (rights.chunk_by(|one, next| one.namespace == next.namespace))
        .flat_map(|rights| grant(&name, rights[0].namespace.as_deref(), rights, reader))
        .collect()
}

/// What a selector needs. RBAC cannot limit a list by labels, and a rotation holds no token.
pub fn to_select(reader: &Principal, namespace: Option<&str>) -> [Value; 2] {
    grant(&shorten(&prefix(reader), 253), namespace, &[on_rotations("list", namespace, None)], reader)
}

fn on_rotations(verb: &'static str, namespace: Option<&str>, name: Option<&str>) -> Right {
    let (namespace, name) = (namespace.map(str::to_owned), name.map(str::to_owned));
    Right { namespace, group: "tokenrotor.dev", resource: "tokenrotations", name, verb }
}

/// Each reader has its own roles. A user's name is hashed, since it may have characters that a role's may not.
fn prefix(reader: &Principal) -> String {
    match reader {
        Principal::ServiceAccount(ObjectKey { namespace, name }) => {
            format!("tokenrotor-reader:{namespace}:{name}")
        }
        Principal::User(name) => format!("tokenrotor-reader:user.{:016x}", stable_hash(name)),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_reader_gets_by_name_and_patches_only_a_target_that_awaits_it() {
        let (reader, rotation) = (Principal::parse("ci/fetcher").unwrap(), ObjectKey::new("ci", "r"));
        let get_rotation = json!({
            "apiGroups": ["tokenrotor.dev"], "resources": ["tokenrotations"], "resourceNames": ["r"], "verbs": ["get"],
        });
        let on_target = |verbs| json!({"apiGroups": [""], "resources": ["secrets"], "resourceNames": ["t"], "verbs": verbs});

        let near = to_follow(&reader, &rotation, &ObjectKey::new("ci", "t"), false);
        assert_eq!(
            near[0]["metadata"],
            json!({"namespace": "ci", "name": "tokenrotor-reader:ci:fetcher:ci:r"})
        );
        assert_eq!((near.len(), &near[0]["rules"]), (2, &json!([on_target(json!(["get"])), get_rotation])));

        let far = to_follow(&reader, &rotation, &ObjectKey::new("cd", "t"), true);
        assert_eq!(
            (&far[0]["rules"], &far[2]["metadata"]["namespace"]),
            (&json!([get_rotation]), &json!("cd"))
        );
        assert_eq!(far[2]["rules"], json!([on_target(json!(["acknowledge", "get", "patch"]))]));
    }
}
