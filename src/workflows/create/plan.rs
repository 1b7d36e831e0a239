//! What `create` is to apply, or why it refuses. Pure.

use k8s_openapi::api::core::v1::ServiceAccount;
use serde_json::{Value, json};

use super::{
    request::Request,
    target::{Candidates, Choice},
};
use crate::{
    api::{
        Format, RemoteCluster,
        names::{ObjectKey, RotationNames},
    },
    consent,
    hub::{self, Purpose, ReachedRemote, Refusal},
    rotation::grants,
    workflows::{Error, new_rotation::NewRotation, session::Listed},
};

/// What decides whether a remote rotation may use its cluster.
pub struct ClusterFacts {
    pub hub: String,
    pub stored: Option<RemoteCluster>,
    /// The rotation's namespace has the cluster's credential rotation, and so is the operator's own.
    pub is_credential_namespace: bool,
    pub remote: Option<ReachedRemote>,
}

pub struct Facts {
    /// The cluster that gets the rotation, as in `the hub https://k8s.example.com`.
    pub home: String,
    pub cluster: Option<RemoteCluster>,
    /// Absent if the caller has no access to the remote, whose administrator does that part.
    pub issuer: Option<Issuer>,
    pub existing: Existing,
}

/// The cluster that has the ServiceAccount.
pub struct Issuer {
    pub label: String,
    pub account: Option<ServiceAccount>,
}

pub enum Existing {
    Rotation(Box<Listed>),
    /// There is no rotation yet, and these Secrets could become its target.
    Secrets(Box<Candidates>),
}

pub struct Plan {
    pub rotation: NewRotation,
    /// Absent if the rotation exists.
    pub target: Option<Choice>,
    /// The rotation's entry in the ServiceAccount's consent.
    pub consent_entry: String,
    /// The whole list, if the ServiceAccount is known to lack that entry.
    pub new_consent: Option<String>,
    pub grant_on_remote: Vec<Value>,
}

pub fn check_local(request: &Request, has_remote_access: bool) -> Result<(), Error> {
    if has_remote_access {
        return Err(Error::wrong_call("pass --remote too, with the cluster's name on this hub"));
    }
    if request.account.namespace != request.key.namespace {
        let hint = format!("pass -n {}, or --remote", request.account.namespace);
        return Err(
            Error::wrong_call("a local rotation is in its ServiceAccount's namespace").with_hint(hint)
        );
    }
    Ok(())
}

/// The RemoteCluster, if the rotation's namespace may use it and the caller's remote is that cluster.
pub fn usable_cluster(request: &Request, name: &str, facts: ClusterFacts) -> Result<RemoteCluster, Error> {
    let namespace = &*request.key.namespace;
    let access = request.remote_flags.as_deref().unwrap_or("--remote-context CONTEXT");
    let add = format!("tokenrotor cluster add {name} {access} --allow-namespace {namespace}");
    let Some(cluster) = facts.stored else {
        return Err(
            Error::from(Refusal::NoSuchCluster { hub: facts.hub, name: name.to_owned() }).with_hint(add)
        );
    };
    if !hub::may_use(&cluster.spec.namespaces, facts.is_credential_namespace.then_some(namespace), namespace)
    {
        let cause = format!("rotations in the namespace {namespace} may not use the cluster {name}");
        return Err(Error::failed(cause).with_hint(add));
    }
    if let Some(remote) = facts.remote {
        remote.must_be(Some(&cluster), Purpose::Use)?;
    }
    Ok(cluster)
}

pub fn plan(request: &Request, facts: Facts) -> Result<Plan, Error> {
    let (key, account, cluster) = (&request.key, &request.account, facts.cluster.as_ref());
    let hub_name = cluster.map(|cluster| &*cluster.spec.hub);
    let names =
        hub_name.map_or(RotationNames::local(key), |hub| RotationNames::remote(key, hub, &account.namespace));
    let consent_entry = names.consent();
    let new_consent = match facts.issuer {
        Some(Issuer { account: Some(stored), .. }) => consent::with(consent::of(&stored), &consent_entry),
        Some(Issuer { label, account: None }) => {
            let ObjectKey { namespace, name } = account;
            return Err(Error::failed(format!("ServiceAccount {account} does not exist on {label}"))
                .with_hint(format!("kubectl -n {namespace} create serviceaccount {name}")));
        }
        None => None,
    };
    let (rotation, target) = match facts.existing {
        Existing::Rotation(stored) => {
            check_same(&stored, request)?;
            (NewRotation::new(key.clone(), stored.object["spec"].clone(), hub_name), None)
        }
        Existing::Secrets(candidates) => {
            let choice = Choice::make(request, *candidates, &facts.home, cluster)?;
            (NewRotation::of_spec(key.clone(), &request.spec(choice.target()), hub_name), Some(choice))
        }
    };
    let rotation = rotation.map_err(|error| Error { hint: error.hint, ..Error::wrong_call(error.cause) })?;
    let grant_on_remote = match &request.remote_operator {
        Some(operator) => grants::on_remote_for(&rotation.manifest, operator),
        None => grants::on_remote(&rotation.manifest),
    };
    Ok(Plan { rotation, target, consent_entry, new_consent, grant_on_remote })
}

/// A rotation that exists is not changed, so it must agree with all that is asked for.
fn check_same(Listed { rotation, object }: &Listed, asked: &Request) -> Result<(), Error> {
    let (key, spec) = (rotation.key(), rotation.spec.clone()?);
    if rotation.is_deleted {
        return Err(
            Error::failed(format!("TokenRotation {key} is being deleted")).with_hint("wait until it is gone")
        );
    }
    // With ArgoCD, the Secret that Argo CD had may have been taken in place of the one that was named.
    let secret = asked.secret.as_ref().filter(|_| asked.format != Some(Format::ArgoCD));
    let has_target = spec.targets.iter().any(|(_, target)| {
        secret.is_none_or(|name| *name == target.name)
            && asked.format.is_none_or(|format| format == target.format)
    });
    let agreements = [
        ("--remote", spec.cluster == asked.remote),
        ("--service-account", spec.service_account == asked.account),
        ("--secret or --format", has_target),
        ("--lifetime", asked.lifetime.is_none_or(|lifetime| lifetime == spec.asked.lifetime)),
        ("--rotate-every", asked.rotate_every.is_none() || asked.rotate_every == spec.rotate_every),
        ("--grace-period", asked.grace_period.is_none_or(|grace| spec.grace() == grace.into())),
        ("--window", asked.windows.is_empty() || object["spec"]["windows"] == json!(asked.windows)),
    ];
    let Some((flag, _)) = agreements.iter().find(|(_, agrees)| !agrees) else { return Ok(()) };
    let hint =
        format!("choose another name, or kubectl -n {} edit tokenrotation {}", key.namespace, key.name);
    Err(Error::failed(format!("TokenRotation {key} exists, and differs in {flag}")).with_hint(hint))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        api::{Window, annotation},
        delivery::{Hidden, StoredSecret},
        hub::testing::cluster,
        rbac::Principal,
    };

    fn request() -> Request {
        Request {
            key: ObjectKey::new("ci", "app"),
            account: ObjectKey::new("ci", "deployer"),
            remote: None,
            secret: None,
            format: None,
            lifetime: None,
            rotate_every: None,
            grace_period: None,
            windows: Vec::new(),
            operator: Principal::User("operator".into()),
            remote_operator: None,
            remote_flags: None,
        }
    }

    fn plan_with(request: &Request, existing: Existing) -> Result<Plan, Error> {
        let issuer = Issuer { label: "the cluster".into(), account: Some(ServiceAccount::default()) };
        plan(request, Facts { home: "the cluster".into(), cluster: None, issuer: Some(issuer), existing })
    }

    fn secrets(named: Option<StoredSecret>) -> Existing {
        Existing::Secrets(Box::new(Candidates { named, of_argocd: Vec::new() }))
    }

    #[track_caller]
    fn assert_refused<T>(result: Result<T, Error>, expected: &str) {
        let said = result.err().map(|error| error.to_string());
        assert!(said.as_ref().is_some_and(|said| said.contains(expected)), "{expected}: {said:?}");
    }

    #[test]
    fn a_new_rotation_has_only_the_fields_that_were_asked_for() {
        let plan = plan_with(&Request { format: Some(Format::Flux), ..request() }, secrets(None)).unwrap();
        let spec =
            json!({"serviceAccountName": "deployer", "secrets": [{"name": "app-token", "format": "Flux"}]});
        assert_eq!((&plan.rotation.object["spec"], plan.new_consent.as_deref()), (&spec, Some("app")));
    }

    #[test]
    fn a_secret_that_cannot_be_taken_over_is_refused() {
        type Change = fn(&mut StoredSecret);
        let table: [(&str, Change); 5] = [
            ("is not of type Opaque: pass another --secret", |it| it.is_opaque = false),
            ("holds a legacy token", |it| (it.is_opaque, it.is_legacy_token) = (false, true)),
            ("is immutable", |it| it.is_immutable = true),
            ("belongs to the rotation ci/other", |it| {
                it.annotations.insert(annotation::ROTATION.into(), "ci/other".into());
            }),
            ("has proxyUrl in its config", |it| {
                it.data.insert("config".into(), Hidden::new(r#"{"proxyUrl": "https://p"}"#));
            }),
        ];
        for (expected, change) in table {
            let mut secret = StoredSecret { is_opaque: true, ..StoredSecret::default() };
            change(&mut secret);
            let request = Request { format: Some(Format::ArgoCD), ..request() };
            assert_refused(plan_with(&request, secrets(Some(secret))), expected);
        }
    }

    #[test]
    fn a_rotation_that_exists_must_agree_with_each_flag() {
        let stored = || {
            let mut object = plan_with(&request(), secrets(None)).unwrap().rotation.object;
            (object["metadata"]["uid"], object["metadata"]["generation"]) = (json!("uid"), json!(1));
            let rotation = serde_json::from_value(object.clone()).unwrap();
            Existing::Rotation(Box::new(Listed { rotation, object }))
        };
        assert!(plan_with(&request(), stored()).unwrap().target.is_none());
        let time = "5h".parse().unwrap();
        for (flag, request) in [
            ("--remote", Request { remote: Some("prod".into()), ..request() }),
            ("--service-account", Request { account: ObjectKey::new("ci", "other"), ..request() }),
            ("--secret or --format", Request { secret: Some("other".into()), ..request() }),
            ("--lifetime", Request { lifetime: Some(time), ..request() }),
            ("--rotate-every", Request { rotate_every: Some(time), ..request() }),
            ("--grace-period", Request { grace_period: Some(time), ..request() }),
            ("--window", Request { windows: vec![Window::new("@daily", time)], ..request() }),
        ] {
            assert_refused(plan_with(&request, stored()), &format!("differs in {flag}: choose another name"));
        }
    }

    #[test]
    fn a_cluster_is_used_only_if_it_is_added_allowed_and_the_one_that_the_caller_reaches() {
        let usable = |stored, is_credential_namespace, id: &str| {
            let remote = Some(ReachedRemote { label: "the remote".into(), id: id.into() });
            let facts = ClusterFacts { hub: "the hub".into(), stored, is_credential_namespace, remote };
            usable_cluster(&request(), "prod", facts)
        };
        let prod = || Some(cluster("prod", Some("id")));
        assert!(usable(prod(), true, "id").is_ok());
        assert_refused(usable(None, true, "id"), "has no cluster prod: tokenrotor cluster add prod");
        assert_refused(usable(prod(), false, "id"), "--remote-context CONTEXT --allow-namespace ci");
        assert_refused(usable(prod(), true, "other"), "is not the cluster that was added as prod");
    }
}
