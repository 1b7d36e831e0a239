//! What `create` is to apply, or why it refuses. Pure.

use chrono::TimeDelta;
use k8s_openapi::api::core::v1::ServiceAccount;
use serde_json::{Value, json};

use super::{
    request::Request,
    target::{Candidates, Choice},
};
use crate::{
    api::{
        Format, RemoteCluster, Target,
        names::{ObjectKey, RotationNames},
    },
    consent,
    delivery::formats,
    hub::{self, Purpose, ReachedRemote, Refusal},
    rotation::{grants, spec::Act},
    time::Time,
    workflows::{Error, new_rotation::NewRotation, session::Listed},
};

/// A period counts from the start of the command, and the rotation is created only after the caller has agreed. So
/// a stored period may differ by this much from the one that was asked for.
const TIME_TO_CREATE: TimeDelta = TimeDelta::minutes(2);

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
    pub now: Time,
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
    let names = hub_name
        .map_or(RotationNames::local(key), |hub| RotationNames::remote(key, hub, &account.namespace, None));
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
            check_same(&stored, request, facts.now)?;
            (NewRotation::new(key.clone(), stored.object["spec"].clone(), hub_name), None)
        }
        Existing::Secrets(candidates) => {
            let choice = Choice::make(request, *candidates, &facts.home)?;
            (NewRotation::of_spec(key.clone(), &request.spec(choice.target.clone()), hub_name), Some(choice))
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
fn check_same(Listed { rotation, object }: &Listed, asked: &Request, now: Time) -> Result<(), Error> {
    let (key, spec) = (rotation.key(), rotation.spec.clone()?);
    if rotation.is_deleted {
        return Err(
            Error::failed(format!("TokenRotation {key} is being deleted")).with_hint("wait until it is gone")
        );
    }
    if let Some(cause) = rotation.why_it_is_closed(now) {
        let delete = format!("kubectl -n {} delete tokenrotation {}", key.namespace, key.name);
        return Err(Error::failed(format!("TokenRotation {key} {cause}, and stays as the record"))
            .with_hint(format!("choose another name, or {delete}")));
    }
    // With ArgoCD, the Secret that Argo CD had may have been taken in place of the one that was named.
    let secret = asked.secret.as_ref().filter(|_| asked.format != Some(Format::ArgoCD));
    let is_meant = |target: &&Target| {
        secret.is_none_or(|name| *name == target.name)
            && asked.format.is_none_or(|format| format == target.format)
    };
    let meant = || spec.targets.iter().map(|(_, target)| target).filter(is_meant);
    let has_key = |key: &String| meant().any(|target| formats::main_key(target) == key);
    let has_label = |(key, value)| spec.secret_labels.get(key) == Some(value);
    let period = spec.ends_at.zip(rotation.created_at).map(|(end, start)| end - start);
    let has_period = |asked: TimeDelta| period.is_some_and(|period| (period - asked).abs() <= TIME_TO_CREATE);
    let reason = asked.grant.as_ref().and_then(|grant| grant.giver.reason.as_ref());
    let signed = rotation.signatures.get(&Act::Grant).map(|signature| signature.requester.reason.as_ref());
    let agreements = [
        ("--for", asked.period().map(TimeDelta::from).is_none_or(has_period)),
        ("--reason", reason.is_none() || signed.is_none_or(|signed| signed == reason)),
        ("--remote", spec.cluster == asked.remote),
        ("--service-account", spec.service_account == asked.account),
        ("--secret or --format", meant().next().is_some()),
        ("--key", asked.secret_key.as_ref().is_none_or(has_key)),
        ("--await-ack", !asked.await_ack || meant().any(|target| target.await_ack)),
        ("--label", asked.secret_labels.iter().all(has_label)),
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
        delivery::{Endpoints, Hidden, Server, StoredSecret},
        hub::testing::cluster,
        rbac::Principal,
        token::Token,
        workflows::create::Grant,
    };

    fn request_for(period: &str) -> Request {
        let grant = Grant { giver: Default::default(), from: Time::UNIX_EPOCH, period: period.parse().ok() };
        Request { grant: Some(grant), ..request() }
    }

    fn request() -> Request {
        Request::new(
            ObjectKey::new("ci", "app"),
            ObjectKey::new("ci", "deployer"),
            Principal::User("operator".into()),
        )
    }

    fn plan_with(request: &Request, existing: Existing) -> Result<Plan, Error> {
        let issuer = Issuer { label: "the cluster".into(), account: Some(ServiceAccount::default()) };
        plan(
            request,
            Facts {
                home: "the cluster".into(),
                cluster: None,
                issuer: Some(issuer),
                existing,
                now: Time::UNIX_EPOCH,
            },
        )
    }

    fn secrets(named: Option<StoredSecret>) -> Existing {
        Existing::Secrets(Box::new(Candidates { named, ..Candidates::default() }))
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
    fn a_period_sets_the_end_and_one_token_lasts_for_it_unless_a_schedule_is_asked_for() {
        let hour = "1h".parse().ok();
        for (request, end, lifetime) in [
            (request_for("3d"), "1970-01-04T00:00:00Z", Some("3d")),
            (request_for("90s"), "1970-01-01T00:01:30Z", Some("10m")),
            (Request { lifetime: hour, ..request_for("3d") }, "1970-01-04T00:00:00Z", Some("1h")),
            (Request { rotate_every: hour, ..request_for("3d") }, "1970-01-04T00:00:00Z", None),
        ] {
            let spec = &plan_with(&request, secrets(None)).unwrap().rotation.object["spec"];
            assert_eq!((spec["endsAt"].as_str(), spec["lifetime"].as_str()), (Some(end), lifetime));
        }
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
            ("has a key config that is not a JSON object", |it| {
                it.data.insert("config".into(), Hidden::new("bearerToken: t"));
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
    fn the_server_of_a_secret_is_confirmed_unless_it_is_known_to_be_this_cluster_or_another() {
        let question_after = |confirmed: &str, remote: Option<&str>, url: &str| {
            let annotations = [(annotation::ACCEPT_SERVER.to_owned(), confirmed.to_owned())].into();
            let request =
                Request { remote: remote.map(str::to_owned), format: Some(Format::ArgoCD), ..request() };
            let data = [("server".to_owned(), Hidden::new(url))].into();
            let mut other = cluster("staging", None);
            other.spec.server = "https://staging.example".into();
            let at = |url: &str| Server { url: url.into(), ..Server::default() };
            let public = at("https://prod.example");
            let in_cluster = if remote.is_some() { public.clone() } else { at(formats::IN_CLUSTER_URL) };
            let candidates = Candidates {
                named: Some(StoredSecret { is_opaque: true, data, annotations, ..StoredSecret::default() }),
                endpoints: Endpoints { public, in_cluster, ..Endpoints::default() },
                other_clusters: vec![other],
                ..Candidates::default()
            };
            Choice::make(&request, candidates, "the hub")
                .map(|it| it.takeover.unwrap().action(&request, "the hub"))
        };
        let question = |remote, url| question_after("", remote, url);
        for (remote, url, ending) in [
            (Some("prod"), "https://prod.example/?a=b", "in Secret ci/app-token on the hub"),
            (
                Some("prod"),
                "https://u:p@gw?t=1",
                "server https://gw leads to the cluster prod, whose tokens go there",
            ),
            (None, formats::IN_CLUSTER_URL, "in Secret ci/app-token on the hub"),
            (
                None,
                "https://prod.example",
                "https://prod.example leads to this cluster, whose tokens go there",
            ),
        ] {
            let question = question(remote, url).unwrap();
            assert!(question.ends_with(ending), "{question}");
        }
        for (remote, url, expected) in [
            (Some("prod"), "https://staging.example", "is for the cluster staging"),
            (None, "https://staging.example", "pass --remote staging"),
            (Some("prod"), formats::IN_CLUSTER_URL, "is for the hub itself"),
            (Some("prod"), "https://kubernetes.default.svc.cluster.local:443", "is for the hub itself"),
            (Some("prod"), "https://kubernetes.default", "is for the hub itself"),
        ] {
            assert_refused(question(remote, url), expected);
            assert_refused(question_after(url, remote, url), expected);
        }
        let again = question_after("https://gw", Some("prod"), "https://gw").unwrap();
        assert!(again.contains("confirm that its server https://gw leads"), "{again}");
    }

    #[test]
    fn a_legacy_token_under_another_key_is_named_and_is_not_yet_to_be_retired() {
        let claims = json!({
            "sub": "system:serviceaccount:ci:deployer", "kubernetes.io/serviceaccount/secret.name": "old",
        });
        let token = Hidden::new(Token::with_claims(&claims).expose());
        let stored =
            StoredSecret { is_opaque: true, data: [("jwt".into(), token)].into(), ..Default::default() };
        let choice = |key: Option<&str>| {
            let request = Request { secret_key: key.map(str::to_owned), ..request() };
            plan_with(&request, secrets(Some(stored.clone()))).unwrap().target.unwrap()
        };
        let (missed, found, old) = (choice(None), choice(Some("jwt")), ObjectKey::new("ci", "old"));
        assert!(
            missed.warnings(&request().account)[0].starts_with("the key jwt of Secret ci/app-token holds")
        );
        assert_eq!((missed.legacy_secret(), missed.legacy_secrets_in_use()), (None, vec![old.clone()]));
        assert_eq!((found.legacy_secret(), found.warnings(&request().account)), (Some(old.clone()), vec![]));

        let jwt = stored.text("jwt").unwrap();
        let shared = json!({
            "clusters": [{"name": "c", "cluster": {"server": "https://gw"}}],
            "contexts": [{"name": "c", "context": {"cluster": "c", "user": "a"}}],
            "users": [{"name": "a", "user": {"token": jwt}}, {"name": "b", "user": {"token": jwt}}],
        });
        let data = [("value".into(), Hidden::new(shared.to_string()))].into();
        let request = Request { format: Some(Format::Flux), ..request() };
        let stored = StoredSecret { data, ..stored.clone() };
        let shared = plan_with(&request, secrets(Some(stored))).unwrap().target.unwrap();
        assert_eq!((shared.legacy_secret(), shared.legacy_secrets_in_use()), (None, vec![old]));
    }

    #[test]
    fn secret_labels_are_valid_and_neither_the_operators_nor_a_formats() {
        for (key, value, expected) in [
            ("a b", "c", "must be a key such as team"),
            ("team", "a b", "the value must be at most 63"),
            ("tokenrotor.dev/role", "x", "are the operator's own"),
            ("argocd.argoproj.io/secret-type", "cluster", "is only for targets"),
        ] {
            let request = Request { secret_labels: [(key.into(), value.into())].into(), ..request() };
            assert_refused(plan_with(&request, secrets(None)), expected);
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
            ("--key", Request { secret_key: Some("jwt".into()), ..request() }),
            ("--for", request_for("3d")),
            ("--await-ack", Request { await_ack: true, ..request() }),
            ("--label", Request { secret_labels: [("team".into(), "ci".into())].into(), ..request() }),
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
