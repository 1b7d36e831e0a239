//! What comes before and after the creation of a rotation for a legacy token's account: its name, and the
//! change that each user of the token needs. No workload is changed, and the legacy token keeps working.

use std::collections::BTreeSet;

use serde::Serialize;
use serde_json::{Value, json};

use super::{
    consult_account,
    selection::fetch_named,
    users::{Search, User, Users},
};
use crate::{
    api::{
        Condition, Format,
        names::{self, ObjectKey},
    },
    json::{PatchOperation, serialize_sorted},
    legacy::{LegacySecret, Platform},
    rotation::{Rotation, ValidSpec},
    text::some_of,
    workflows::{ClusterHandle, Error, session::Session},
    workload::{Workload, WorkloadKind, WorkloadName},
};

/// What is left to do once the rotation is ready.
pub struct Migration {
    pub secret: ObjectKey,
    pub account: ObjectKey,
    pub rotation: ObjectKey,
    /// The target that can stand in for the legacy Secret, if there is one.
    pub target: Option<String>,
    pub users: Users,
    pub platform: Option<Platform>,
}

/// How a workload moves to the target.
#[derive(Debug, PartialEq, Serialize)]
#[serde(tag = "action", rename_all = "camelCase")]
pub enum Change<'a> {
    NoTarget,
    EditController {
        kind: &'a str,
        name: &'a str,
    },
    /// Its Pod's spec is immutable. The fields are JSON pointers.
    Recreate {
        fields: Vec<&'a str>,
    },
    /// A JSON patch.
    Patch {
        patch: Value,
    },
}

/// Fails unless the Secret holds a legacy token, and names a valid ServiceAccount.
pub async fn read_secret(issuer: ClusterHandle<'_>, key: &ObjectKey) -> Result<LegacySecret, Error> {
    let mut chosen = fetch_named(issuer, vec![key.clone()]).await?;
    chosen.must_exist(issuer)?;
    let secret = chosen.secrets.pop().filter(|secret| secret.account.is_valid());
    let mut secret =
        secret.ok_or_else(|| Error::failed(format!("Secret {key} names no valid ServiceAccount")))?;
    // `create` reports an account that cannot be read.
    _ = consult_account(issuer.cluster, &mut secret).await;
    Ok(secret)
}

/// The name of a rotation that the account has, and that writes the `chosen` target if there is one. Otherwise the
/// first name whose default target is free too: the legacy Secret itself often has the name of that target.
pub async fn rotation_name(
    session: &Session,
    account: &ObjectKey,
    remote: Option<&str>,
    chosen: Option<&ObjectKey>,
) -> Result<String, Error> {
    let rotations = session.list(Some(&session.namespace), None).await?;
    let is_the_accounts = |rotation: &Rotation| {
        !rotation.is_deleted
            && rotation.spec.as_ref().is_ok_and(|spec| {
                spec.service_account == *account
                    && spec.cluster.as_deref() == remote
                    && !spec.has_own_audience()
                    && chosen.is_none_or(|chosen| writes(spec, chosen))
            })
    };
    let rotations = || rotations.iter().map(|listed| &listed.rotation);
    let is_stalled = |rotation: &&Rotation| rotation.status.condition(Condition::STALLED).is_some();
    if let Some(rotation) = rotations().filter(|rotation| is_the_accounts(rotation)).min_by_key(is_stalled) {
        session.progress.note(&format!(
            "TokenRotation {} has this account already; --name makes another.",
            rotation.key()
        ));
        return Ok(rotation.key().name.clone());
    }

    let stem = remote.map_or(account.name.clone(), |cluster| format!("{cluster}-{}", account.name));
    let suffixes =
        [String::new(), "-rotated".to_owned()].into_iter().chain((2..10).map(|it| format!("-rotated-{it}")));
    let handle = session.handle();
    for key in suffixes.map(|suffix| session.key(&names::with_suffix(&stem, &suffix))) {
        let target = key.default_target();
        let read = session
            .cluster
            .read_secret(&target)
            .await
            .map_err(handle.cannot(format!("read Secret {target}")));
        if rotations().all(|rotation| *rotation.key() != key) && (chosen.is_some() || read?.is_none()) {
            return Ok(key.name);
        }
    }
    Err(Error::failed(format!("every name like {stem} is taken")).with_hint("pass --name"))
}

fn writes(spec: &ValidSpec, target: &ObjectKey) -> bool {
    spec.targets.iter().any(|(key, _)| key == target)
}

impl Migration {
    /// `chosen` is the target that the caller has asked for.
    pub async fn find(
        issuer: ClusterHandle<'_>,
        secret: LegacySecret,
        rotation: &Rotation,
        chosen: Option<&ObjectKey>,
        search: Search,
    ) -> Self {
        let spec = rotation.spec.as_ref().ok();
        if let Some((spec, chosen)) = spec.zip(chosen).filter(|(spec, chosen)| !writes(spec, chosen)) {
            let targets = some_of(spec.targets.iter().map(|(key, _)| key));
            issuer
                .progress
                .warn(&format!("Secret {chosen} is not written: the rotation's target is {targets}"));
        }
        let users = search.run(issuer.cluster, std::slice::from_ref(&secret), issuer.progress).await;
        Self {
            target: spec.and_then(|spec| stand_in(&secret.key, spec, chosen)),
            rotation: rotation.key().clone(),
            users: users.into_iter().next().unwrap_or_default(),
            platform: secret.platform,
            secret: secret.key,
            account: secret.account,
        }
    }

    pub fn change<'a>(&self, kind: WorkloadKind, workload: &'a Workload) -> Change<'a> {
        let fields =
            BTreeSet::from_iter(workload.references.iter().map(|it| (it.field.as_str(), it.secret.as_str())));
        match (self.target.as_deref(), kind, &workload.controller) {
            (None, ..) => Change::NoTarget,
            (Some(_), _, Some(WorkloadName { kind, name })) => Change::EditController { kind, name },
            (Some(_), WorkloadKind::Pod | WorkloadKind::Job, None) => {
                Change::Recreate { fields: fields.iter().map(|(field, _)| *field).collect() }
            }
            (Some(target), ..) => {
                // The test keeps the patch from hitting another entry if the list has changed meanwhile.
                let operations = fields.iter().flat_map(|&(path, old)| {
                    [
                        PatchOperation::Test { path, value: old },
                        PatchOperation::Replace { path, value: target },
                    ]
                });
                Change::Patch { patch: json!(Vec::from_iter(operations)) }
            }
        }
    }
}

/// A [`Migration`] as `-o json` prints it.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct MigrationOutput<'a> {
    namespace: &'a str,
    name: &'a str,
    service_account: &'a str,
    rotation: &'a ObjectKey,
    target: Option<&'a str>,
    used_by: Option<Vec<UserToMove<'a>>>,
    used_by_unknown: &'a [String],
}

#[derive(Serialize)]
struct UserToMove<'a> {
    #[serde(flatten)]
    user: User<'a>,
    /// Absent for a Secret.
    #[serde(skip_serializing_if = "Option::is_none")]
    change: Option<Change<'a>>,
}

impl Serialize for Migration {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let Self { secret, account, rotation, target, users, .. } = self;
        // The workloads come before the Secrets.
        let mut changes = users.workloads.iter().map(|(kind, workload)| self.change(*kind, workload));
        let with_change = |user| UserToMove { user, change: changes.next() };
        let output = MigrationOutput {
            namespace: &secret.namespace,
            name: &secret.name,
            service_account: &account.name,
            rotation,
            target: target.as_deref(),
            used_by: users.each().map(|each| each.into_iter().map(with_change).collect()),
            used_by_unknown: &users.unknown,
        };
        serialize_sorted(output, serializer)
    }
}

/// Only this kind of target has the keys of a legacy Secret, within reach of the same Pods.
fn stand_in(secret: &ObjectKey, spec: &ValidSpec, chosen: Option<&ObjectKey>) -> Option<String> {
    let fitting = spec.targets.iter().filter(|(key, target)| {
        key.namespace == secret.namespace && target.format == Format::Token && target.key.is_none()
    });
    let (key, _) = fitting.min_by_key(|(key, _)| Some(key) != chosen)?;
    (spec.cluster.is_none() && !spec.has_own_audience()).then(|| key.name.clone())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_plain_local_target_in_the_same_namespace_stands_in() {
        let key = ObjectKey::new("ci", "deployer");
        for (mut spec, expected) in [
            (json!({}), Some("deployer-token")),
            (
                json!({"secrets": [{"name": "config", "format": "Kubeconfig"}, {"name": "plain"}]}),
                Some("plain"),
            ),
            (json!({"secrets": [{"name": "far", "namespace": "cd"}]}), None),
            (json!({"audiences": ["vault"]}), None),
            (json!({"remote": {"cluster": "prod"}}), None),
        ] {
            spec["serviceAccountName"] = json!("deployer");
            let valid = ValidSpec::read(&key, spec.clone()).unwrap();
            assert_eq!(stand_in(&key.sibling("old"), &valid, None).as_deref(), expected, "{spec}");
        }
    }

    #[test]
    fn the_target_that_was_asked_for_stands_in_before_the_others() {
        let key = ObjectKey::new("ci", "deployer");
        let spec = json!({"serviceAccountName": "deployer", "secrets": [{"name": "a"}, {"name": "b"}]});
        let (valid, chosen) = (ValidSpec::read(&key, spec).unwrap(), key.sibling("b"));
        assert_eq!(stand_in(&key.sibling("old"), &valid, Some(&chosen)).as_deref(), Some("b"));
    }
}
