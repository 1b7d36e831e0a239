//! The plan, for each kind of Secret that Argo CD may have.

use serde_json::{Value, json};

use super::{
    account::Scope,
    plan::{Facts, ForeignManager, Reached, login_to_try, plan},
    result::Outcome,
};
use crate::{
    api::{
        annotation,
        names::{self, ObjectKey, REPLACED_LEGACY_TOKEN},
    },
    delivery::{Hidden, OwnerReference, StoredSecret},
    hub::{ReachedRemote, testing::cluster},
    rotation::Rotation,
    text::with_hint,
    token::Token,
    workflows::Error,
};

fn key(name: &str) -> ObjectKey {
    ObjectKey::new("argocd", name)
}

fn legacy() -> Value {
    let claims =
        json!({"sub": "system:serviceaccount:ops:argo", "kubernetes.io/serviceaccount/secret.name": "old"});
    json!({"bearerToken": Token::with_claims(&claims).expose()})
}

fn certificate() -> Value {
    json!({"tlsClientConfig": {"certData": "Q0E=", "keyData": "Q0E="}})
}

fn as_admin(id: &str, does_manager_suffice: Option<bool>) -> Result<Reached, Error> {
    Ok(Reached::AsAdmin {
        remote: ReachedRemote { label: "the remote".into(), id: id.into() },
        foreign_manager: does_manager_suffice.map(|has_rights| ForeignManager { has_rights }),
    })
}

fn rotation(name: &str, target: &str, ready: &str) -> Rotation {
    let ready = json!({
        "type": "Ready", "status": ready, "reason": "Unreachable", "message": "no route",
        "lastTransitionTime": "2030-01-01T00:00:00Z", "observedGeneration": 1,
    });
    let spec = json!({
        "serviceAccountName": "argo", "remote": {"cluster": "prod", "namespace": "ops"},
        "secrets": [{"name": target, "format": "ArgoCD"}],
    });
    let metadata = json!({"namespace": "argocd", "name": name, "uid": "uid", "generation": 1});
    let status = json!({"observedGeneration": 1, "conditions": [ready]});
    serde_json::from_str(&json!({"metadata": metadata, "spec": spec, "status": status}).to_string()).unwrap()
}

impl Facts {
    /// The Secrets `s0`, `s1` and so on, each given by its cluster's name in Argo CD, its server and its ID.
    fn of(clusters: &[(&str, &str, &str)]) -> Self {
        let mut facts = Self {
            secrets: Vec::new(),
            rotations: Vec::new(),
            clusters: Vec::new(),
            reached: Default::default(),
        };
        for (index, (name, server, id)) in clusters.iter().enumerate() {
            let data = [("name", *name), ("server", server), ("config", &legacy().to_string())];
            let data = data.into_iter().map(|(key, value)| (key.to_owned(), Hidden::new(value))).collect();
            let secret = key(&format!("s{index}"));
            facts.reached.insert(secret.clone(), as_admin(id, None));
            facts.secrets.push((secret, StoredSecret { is_opaque: true, data, ..StoredSecret::default() }));
        }
        facts
    }

    fn prod() -> Self {
        Self::of(&[("prod", "https://prod", "id")])
    }

    fn set(&mut self, key: &str, value: impl ToString) {
        self.secrets[0].1.data.insert(key.to_owned(), Hidden::new(value.to_string()));
    }

    fn annotate(&mut self, index: usize, key: &str, value: &str) {
        self.secrets[index].1.annotations.insert(key.to_owned(), value.to_owned());
    }

    /// The cluster and the rotation of each Secret, or else its outcome.
    fn names(&self) -> Vec<String> {
        let names = plan(self).into_iter().map(|(entry, takeover)| match takeover {
            Some(it) => format!("{} {}", it.cluster, it.rotation.name),
            None => format!("{:?}", entry.outcome),
        });
        names.collect()
    }
}

#[test]
fn any_name_in_argo_cd_gives_a_valid_one() {
    for (name, expected) in [
        ("prod\n", "prod"),
        ("kubernetes-admin@Prod.EU", "kubernetes-admin-prod-eu"),
        ("arn:aws:eks:eu-west-1:1:cluster/prod", "arn-aws-eks-eu-west-1-1-cluster-prod"),
        ("_gke_shop__prod_", "gke-shop-prod"),
        ("本番", "s0"),
        ("", "s0"),
    ] {
        assert_eq!(Facts::of(&[(name, "https://a", "id")]).names(), [format!("{expected} {expected}")]);
    }
    let long = "a".repeat(300);
    for name in [&long, "general-ledger", "ledger"] {
        for (_, takeover) in plan(&Facts::of(&[(name, "https://a", "a"), (name, "https://b", "b")])) {
            let cluster = takeover.unwrap().cluster;
            assert!(
                names::is_namespace(&cluster) && !names::is_reserved(&format!("cluster-{cluster}")),
                "{cluster}"
            );
        }
    }
}

#[test]
fn each_cluster_gets_one_name_and_each_secret_a_rotation_of_its_own() {
    let facts = Facts::of(&[
        ("prod", "https://a", "a"),
        ("Prod", "https://b", "abc"),
        ("team", "https://A:443/?team=1", "a"),
        ("team", "https://a?team=2", "a"),
        ("far", "https://gateway", "a"),
    ]);
    let fourth = format!("prod {}", super::naming::distinguished("team", "s3"));
    assert_eq!(facts.names(), ["prod prod", "prod-ba7816bf prod-ba7816bf", "prod team", &fourth, "Failed"]);
}

#[test]
fn what_the_hub_has_is_used_if_it_is_for_this_cluster_and_is_otherwise_left_alone() {
    type Change = fn(&mut Facts);
    let table: [(&str, &str, Change); 6] = [
        ("https://stored.example?a", "east east", |it| it.clusters.push(cluster("east", Some("abc")))),
        ("https://stored.example", "east east", |it| it.clusters.push(cluster("east", None))),
        ("https://prod", "prod-ba7816bf prod-ba7816bf", |it| {
            it.clusters.push(cluster("prod", Some("other")))
        }),
        ("https://prod", "prod-ba7816bf prod-ba7816bf", |it| it.clusters.push(cluster("prod", None))),
        ("https://prod", "prod earlier", |it| it.annotate(0, annotation::ACCEPT_FROM, "argocd/earlier")),
        ("https://stored.example", "east prod", |it| {
            it.clusters.push(cluster("east", Some("abc")));
            it.rotations.push(rotation("east", "other", "True"));
        }),
    ];
    for (server, expected, change) in table {
        let mut facts = Facts::of(&[("prod", server, "abc")]);
        change(&mut facts);
        assert_eq!(facts.names(), [expected]);
    }
    let mut facts = Facts::of(&[("team", "https://a?team", "a"), ("prod", "https://a", "a")]);
    facts.annotate(1, annotation::ACCEPT_FROM, "argocd/team");
    assert!(facts.names()[0].starts_with("team team-") && facts.names()[1] == "team team");
}

#[test]
fn an_address_names_a_known_cluster_only_behind_the_same_proxy() {
    for (proxy, id, expected) in [
        ("http://near:1", "abc", "east east"),
        ("http://far:1", "other", "prod prod"),
        ("http://far:1", "abc", "Failed"),
        ("", "abc", "Failed"),
    ] {
        let (mut facts, mut config) = (Facts::of(&[("prod", "https://stored.example", id)]), legacy());
        config["proxyUrl"] = json!(proxy);
        facts.set("config", config);
        facts.clusters.push(cluster("east", Some("abc")));
        facts.clusters[0].spec.proxy_url = Some("http://near:1".into());
        assert_eq!(facts.names(), [expected], "{proxy} {id}");
    }
}

#[test]
fn a_secret_that_is_not_imported_says_why_and_its_credential_is_tried_only_if_it_could_be() {
    use Outcome::{Failed, Skipped};
    type Change = fn(&mut Facts);
    let table: [(Outcome, bool, &str, Change); 14] = [
        (Skipped, false, "logs in by a plugin", |it| it.set("config", json!({"awsAuthConfig": {}}))),
        (Skipped, false, "Secret argocd/s0 stores no credential", |it| {
            it.set("server", "https://kubernetes.default.svc");
            it.set("config", json!({"tlsClientConfig": {"insecure": false}}));
        }),
        (Failed, false, "is for the hub itself", |it| it.set("server", "https://kubernetes.default:443")),
        (Failed, false, "and remove insecure", |it| {
            it.set("config", json!({"bearerToken": "t", "tlsClientConfig": {"insecure": true}}));
        }),
        (Failed, false, "has a proxyUrl with a login", |it| {
            it.set("config", json!({"bearerToken": "t", "proxyUrl": "http://u:p@proxy"}));
        }),
        (Failed, false, "is immutable", |it| it.secrets[0].1.is_immutable = true),
        (Failed, false, "argocd/prod is not ready (Unreachable)", |it| {
            it.rotations.push(rotation("prod", "s0", "False"))
        }),
        (Failed, true, "Secret argocd/s0: no route", |it| {
            _ = it.reached.insert(key("s0"), Err(Error::failed("no route")))
        }),
        (Failed, true, "cannot join its cluster: with an", |it| {
            _ = it.reached.insert(key("s0"), Ok(Reached::AsTenant))
        }),
        (Failed, true, "another address or proxy than the cluster east", |it| {
            it.clusters.push(cluster("east", Some("id")))
        }),
        (Failed, true, "`tokenrotor cluster add east --replace`", |it| {
            it.set("server", "https://stored.example");
            it.clusters.push(cluster("east", Some("before")));
        }),
        (Failed, true, "is meant for the rotation ci/app", |it| {
            it.annotate(0, annotation::ACCEPT_FROM, "ci/app")
        }),
        (Failed, true, "which ServiceAccount kube-system/argocd-manager on prod lacks", |it| {
            it.set("config", certificate());
            it.reached.insert(key("s0"), as_admin("id", Some(false)));
        }),
        (Failed, true, "is no namespace's name", |it| {
            it.set("config", certificate());
            it.set("namespaces", "shop ../web");
        }),
    ];
    for (outcome, is_tried, expected, change) in table {
        let mut facts = Facts::prod();
        change(&mut facts);
        let (entry, takeover) = plan(&facts).remove(0);
        let said = with_hint(entry.message.as_deref().unwrap_or_default(), entry.hint.as_deref());
        assert!(
            said.contains(expected) && entry.outcome == outcome && takeover.is_none(),
            "{expected}: {said}"
        );
        assert_eq!(
            login_to_try(&key("s0"), &facts.secrets[0].1, &facts.rotations).is_some(),
            is_tried,
            "{expected}"
        );
    }
}

#[test]
fn a_token_keeps_its_account_and_any_other_credential_gets_one_with_the_rights_that_argo_cd_needs() {
    const MANAGER: &str = "kube-system/argocd-manager";
    let limited = Some(Scope::Namespaces(vec!["shop".into(), "web".into()]));
    for (config, namespaces, cluster_resources, suffices, account, scope) in [
        (legacy(), "shop", "", None, "ops/argo", None),
        (certificate(), "", "", None, MANAGER, Some(Scope::Cluster)),
        (certificate(), "shop, web,\n", "false", None, MANAGER, limited),
        (certificate(), "shop", "true", None, MANAGER, Some(Scope::Cluster)),
        (certificate(), "", "", Some(true), MANAGER, None),
        (json!({"bearerToken": "static"}), "", "", None, MANAGER, Some(Scope::Cluster)),
    ] {
        let mut facts = Facts::prod();
        facts.set("config", &config);
        facts.set("namespaces", namespaces);
        facts.set("clusterResources", cluster_resources);
        facts.reached.insert(key("s0"), as_admin("id", suffices));
        let (entry, takeover) = plan(&facts).remove(0);
        let says = |text| entry.warnings.iter().any(|warning| warning.contains(text));
        assert_eq!(says("gets ServiceAccount"), scope.is_some());
        assert_eq!(says("It stays valid"), config == certificate());
        assert_eq!(entry.to_retire(), (config == legacy()).then_some(&ObjectKey::new("ops", "old")));
        assert_eq!(
            takeover.map(|it| (it.account.to_string(), it.new_account)),
            Some((account.to_owned(), scope))
        );
    }
}

#[test]
fn a_tool_that_may_write_the_secret_again_is_named() {
    let mut facts = Facts::prod();
    let owner = OwnerReference { kind: "ExternalSecret".into(), name: "prod".into(), ..Default::default() };
    facts.secrets[0].1.owners.push(owner);
    assert!(plan(&facts)[0].0.warnings[0].starts_with("ExternalSecret prod made Secret argocd/s0"));
    facts.annotate(0, "meta.helm.sh/release-name", "clusters");
    assert!(plan(&facts)[0].0.warnings[0].starts_with("Helm made Secret argocd/s0"));
}

#[test]
fn a_secret_that_rotates_is_left_alone_and_its_legacy_token_is_to_be_retired_only_while_it_is_ready() {
    for (ready, outcome, to_retire) in
        [("True", Outcome::Rotating, Some(ObjectKey::new("ops", "old"))), ("False", Outcome::Failed, None)]
    {
        let mut facts = Facts::prod();
        facts.rotations.push(rotation("any", "s0", ready));
        facts.annotate(0, REPLACED_LEGACY_TOKEN, "ops/old");
        let (entry, takeover) = plan(&facts).remove(0);
        assert_eq!(
            (entry.outcome, entry.to_retire(), takeover.is_none()),
            (outcome, to_retire.as_ref(), true)
        );
    }
}
