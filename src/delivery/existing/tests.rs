use std::collections::BTreeSet;

use base64::{Engine, prelude::BASE64_STANDARD};
use chrono::DateTime;
use serde_json::{Value, json};

use super::*;
use crate::{
    api::names::ObjectKey,
    delivery::{
        Fallback, Owner,
        formats::IN_CLUSTER_URL,
        receipt::RECEIPT,
        target::{Delivery, Ownership, carried_tokens, release},
    },
};

const PROD: &str = "https://prod.example";
const DIRECT: &str = "https://10.0.0.1:6443";
const GATEWAY: &str = "https://gateway.example/prod";
const STAGING: &str = "https://staging.example";

fn token(number: u64) -> Token {
    let kubernetes = json!({"namespace": "ci", "serviceaccount": {"name": "deployer"}});
    Token::with_claims(&json!({"sub": "s", "jti": number.to_string(), "kubernetes.io": kubernetes}))
}

fn server(url: &str, ca: &str) -> Server {
    Server { url: url.into(), ca: Some(ca.into()), tls_name: None }
}

fn endpoints(ca: &str) -> Endpoints {
    let [public, direct, in_cluster] = [PROD, DIRECT, IN_CLUSTER_URL].map(|url| server(url, ca));
    Endpoints { public, direct, in_cluster, fallback: None }
}

fn target(format: Format) -> Target {
    Target { format, ..Target::new("prod-token") }
}

fn owner() -> Owner {
    Owner::new(ObjectKey::new("ci", "deployer"), "uid")
}

fn encoded(ca: &str) -> String {
    BASE64_STANDARD.encode(ca)
}

fn secret(data: &[(&str, &str)]) -> StoredSecret {
    let data = data.iter().map(|(key, value)| ((*key).to_owned(), Hidden::new(*value))).collect();
    StoredSecret { is_opaque: true, data, ..StoredSecret::default() }
}

fn annotated(mut secret: StoredSecret, key: &str, value: impl ToString) -> StoredSecret {
    secret.annotations.insert(key.into(), value.to_string());
    secret
}

fn argocds(url: &str, config: &Value) -> StoredSecret {
    let mut secret = secret(&[("server", url), ("config", &config.to_string()), ("project", "apps")]);
    secret.labels.insert("argocd.argoproj.io/secret-type".into(), "cluster".into());
    secret
}

/// Each context is a server and a user. Each user has a token of its name.
fn kubeconfig(contexts: &[(&str, &str)]) -> String {
    let servers = BTreeSet::from_iter(contexts.iter().map(|(server, _)| server));
    let users = BTreeSet::from_iter(contexts.iter().map(|(_, user)| user).filter(|user| !user.is_empty()));
    let cluster = |url| json!({"server": url, "certificate-authority-data": encoded("CA")});
    let context =
        |(url, user)| json!({"name": format!("{user}@{url}"), "context": {"cluster": url, "user": user}});
    json!({
        "clusters": Vec::from_iter(servers.iter().map(|url| json!({"name": url, "cluster": cluster(url)}))),
        "users": Vec::from_iter(users.iter().map(|user| json!({"name": user, "user": {"token": user}}))),
        "contexts": Vec::from_iter(contexts.iter().copied().map(context)),
    })
    .to_string()
}

fn value(secret: &StoredSecret, key: &str) -> Value {
    serde_saphyr::from_str(secret.text(key).unwrap()).unwrap()
}

#[track_caller]
fn deliver_as(
    ownership: Ownership,
    target: &Target,
    secret: StoredSecret,
    number: u64,
    endpoints: &Endpoints,
) -> StoredSecret {
    let delivery = Delivery {
        owner: &owner(),
        token: &token(number),
        revision: number.cast_signed(),
        expires_at: DateTime::UNIX_EPOCH,
        handover: number,
        endpoints,
        cluster: Some("prod"),
    };
    let patch = |secret: &StoredSecret| delivery.patch(target, ownership, Some(secret), DateTime::UNIX_EPOCH);
    let secret = patch(&secret).unwrap_or_default().applied_to(secret);
    assert_eq!(patch(&secret), None, "a second delivery changes nothing");
    assert_eq!(carried_tokens(&secret).first(), Some(&token(number)));
    secret
}

#[track_caller]
fn deliver(format: Format, secret: StoredSecret, number: u64, ca: &str) -> StoredSecret {
    deliver_as(Ownership::Consenting, &target(format), secret, number, &endpoints(ca))
}

fn released(ownership: Ownership, secret: StoredSecret) -> StoredSecret {
    let secret = release(&owner(), ownership, &secret).unwrap().applied_to(secret);
    assert_eq!(release(&owner(), ownership, &secret), None);
    secret
}

#[test]
fn in_argocds_config_only_the_credential_is_replaced() {
    let settings = json!({
        "proxyUrl": "https://proxy.example", "disableCompression": true, "future": {"setting": [1]},
        "tlsClientConfig": {"insecure": false, "caData": encoded("the gateway's"), "serverName": "gateway"},
    });
    let mut config = settings.clone();
    (config["tlsClientConfig"]["certData"], config["tlsClientConfig"]["keyData"]) =
        (json!("YQ=="), json!("Yg=="));
    (config["username"], config["awsAuthConfig"], config["bearertoken"]) =
        (json!("u"), json!({}), json!("t"));
    for url in [GATEWAY, "https://PROD.example:443/?team=a", DIRECT] {
        let found = annotated(argocds(url, &config), annotation::ACCEPT_SERVER, format!(" {GATEWAY}/\n"));
        let edit = plan(&target(Format::ArgoCD), &found, &endpoints("CA")).unwrap().unwrap();
        use OtherCredential::*;
        assert_eq!(edit.other_credentials(), [ClientCertificate, Password, Plugin]);

        let secret = deliver(Format::ArgoCD, deliver(Format::ArgoCD, found.clone(), 1, "CA"), 2, "new CA");
        let mut expected = settings.clone();
        expected["bearerToken"] = json!(token(2).expose());
        assert_eq!((value(&secret, "config"), secret.text("server")), (expected.clone(), Some(url)));

        let left = released(Ownership::Consenting, secret);
        expected["bearerToken"] = json!(WITHDRAWN);
        assert_eq!((&left.labels, &left.annotations), (&found.labels, &found.annotations));
        assert_eq!((value(&left, "config"), left.text("server"), left.data.len()), (expected, Some(url), 3));
    }
}

#[test]
fn a_ca_follows_the_clusters_only_while_it_is_the_clusters() {
    let ca_after = |url, tls: Value, change: fn(&mut Value)| {
        let found = argocds(url, &json!({"bearerToken": "t", "tlsClientConfig": tls}));
        let mut secret =
            deliver(Format::ArgoCD, annotated(found, annotation::ACCEPT_SERVER, GATEWAY), 1, "CA");
        let mut config = value(&secret, "config");
        change(&mut config);
        secret.data.insert("config".into(), Hidden::new(config.to_string()));
        let secret = deliver(Format::ArgoCD, deliver(Format::ArgoCD, secret, 1, "CA 2"), 1, "CA 3");
        formats::server_in(&target(Format::ArgoCD), &secret).unwrap().ca
    };
    for (url, tls, expected) in [
        (PROD, json!({"caData": encoded("CA\r\n")}), Some("CA 3")),
        (GATEWAY, json!({"caData": encoded("CA")}), Some("CA 3")),
        (PROD, json!({"caData": encoded("theirs")}), Some("theirs")),
        (PROD, json!({"insecure": true}), None),
        (GATEWAY, Value::Null, None),
    ] {
        assert_eq!(ca_after(url, tls.clone(), |_| ()).as_deref(), expected, "{url} {tls}");
    }
    let edited = ca_after(PROD, json!({"caData": encoded("CA")}), |config| {
        config["tlsClientConfig"]["caData"] = json!(encoded("theirs"));
    });
    assert_eq!(edited.as_deref(), Some("theirs"));
}

#[test]
fn a_kubeconfig_under_another_key_keeps_its_text_but_for_the_token() {
    let yaml = |token: &str| {
        format!(
            "\u{feff}# By hand.\r\nclusters:\r\n- name: c\r\n  cluster: {{server: '{PROD}/', proxy-url: 'socks5://p'}}\r\n\
             contexts:\r\n- name: mine\r\n  context: {{cluster: c, user: u, namespace: 'no'}}\r\n\
             users:\r\n- name: u\r\n  user:\r\n    token: {token} # rotated\r\n"
        )
    };
    let found = secret(&[("value.yaml", &yaml("legacy")), ("note", "clusters and contexts")]);
    let secret = deliver(Format::Flux, deliver(Format::Flux, found.clone(), 1, "CA"), 2, "CA");
    assert_eq!((secret.text("value.yaml"), secret.data.len()), (Some(&*yaml(token(2).expose())), 2));
    assert_eq!(released(Ownership::Consenting, secret).text("value.yaml"), Some(&*yaml(WITHDRAWN)));
}

#[test]
fn of_several_clusters_only_this_ones_user_changes_and_no_token_stays_behind_when_it_moves() {
    let mut config: Value =
        kubeconfig(&[(STAGING, "a"), (PROD, "b"), (DIRECT, "b"), (GATEWAY, "c")]).parse().unwrap();
    config["users"][0]["user"]["token"] = json!(token(9).expose());
    config["users"][1]["user"] =
        json!({"client-certificate-data": "YQ==", "client-key-data": "Yg==", "as": "x"});
    let secret = deliver(Format::Kubeconfig, secret(&[("kubeconfig", &config.to_string())]), 1, "CA");
    config["users"][1]["user"] = json!({"token": token(1).expose(), "as": "x"});
    assert_eq!(value(&secret, "kubeconfig"), config);
    let sent_to = |secret: &StoredSecret| formats::server_in(&target(Format::Kubeconfig), secret);
    assert_eq!(sent_to(&secret), Some(server(DIRECT, "CA")));

    let moved = deliver(Format::Kubeconfig, annotated(secret, annotation::ACCEPT_SERVER, GATEWAY), 1, "CA");
    config["users"][1]["user"]["token"] = json!(WITHDRAWN);
    config["users"][2]["user"]["token"] = json!(token(1).expose());
    assert_eq!((value(&moved, "kubeconfig"), sent_to(&moved)), (config, Some(server(GATEWAY, "CA"))));

    let bare = deliver(Format::Token, moved, 2, "CA");
    assert_eq!(carried_tokens(&bare), [token(2), token(9)]);
}

#[test]
fn whatever_is_ambiguous_or_leads_elsewhere_gets_no_token() {
    use Obstacle::*;
    let unreadable = |flaw| Unreadable { key: "value".into(), flaw };
    let (prod, staging) = (Address::of(PROD), Address::of(STAGING));
    let good = kubeconfig(&[(PROD, "a")]);
    let level = |n| format!("a{n}: &a{n} [{}]\n", vec![format!("*a{}", n - 1); 9].join(","));
    let expanding = format!("a0: &a0 x\n{}", String::from_iter((1..12).map(level)));
    for (text, expected) in [
        (kubeconfig(&[(STAGING, "a")]), UnknownServer([staging.clone()].into())),
        (kubeconfig(&[(PROD, "a"), (DIRECT, "b")]), SeveralUsers(prod.clone())),
        (kubeconfig(&[(PROD, "a"), (STAGING, "a")]), SharedUser(staging.clone())),
        (kubeconfig(&[(PROD, "")]), NoUser(prod)),
        (kubeconfig(&[(PROD, "a"), (PROD, "a")]), unreadable(Flaw::RepeatedName)),
        (format!("{good}\n---\n{good}"), unreadable(Flaw::NotYaml)),
        ("clusters: [".into(), unreadable(Flaw::NotYaml)),
        ("- ".repeat(100_000), unreadable(Flaw::NotYaml)),
        (expanding, unreadable(Flaw::NotYaml)),
        (format!("{good}{}", " ".repeat(300_000)), unreadable(Flaw::TooLarge)),
    ] {
        assert_eq!(
            plan(&target(Format::Flux), &secret(&[("value", &text)]), &endpoints("CA")).err(),
            Some(expected)
        );
    }
    let obstacle = |format, secret| plan(&target(format), &secret, &endpoints("CA")).err();
    assert_eq!(
        obstacle(Format::Flux, secret(&[("a", &good), ("b", &good)])),
        Some(SeveralKeys(vec!["a".into(), "b".into()]))
    );
    assert_eq!(
        obstacle(Format::ArgoCD, secret(&[("server", STAGING)])),
        Some(UnknownServer([staging].into()))
    );

    let mut removed = deliver(Format::ArgoCD, argocds(PROD, &json!({"bearerToken": "t"})), 1, "CA");
    removed.labels.remove("argocd.argoproj.io/secret-type");
    assert_eq!(obstacle(Format::ArgoCD, removed), Some(Unregistered));
}

#[test]
fn a_placeholder_is_written_whole_and_follows_the_cluster_until_its_owner_edits_it() {
    let moved = Endpoints { public: server("https://moved.example", "CA 2"), ..endpoints("CA") };
    for placeholder in ["", "\n", "{}", "change me", "clusters: []"] {
        let secret = deliver(Format::Flux, secret(&[("value", placeholder)]), 1, "CA");
        let mut secret = deliver_as(Ownership::Consenting, &target(Format::Flux), secret, 1, &moved);
        assert_eq!(formats::server_in(&target(Format::Flux), &secret), Some(moved.public.clone()));

        let mut config = value(&secret, "value");
        config["clusters"][0]["cluster"]["proxy-url"] = json!("https://proxy.example");
        secret.data.insert("value".into(), Hidden::new(config.to_string()));
        let secret = deliver_as(Ownership::Consenting, &target(Format::Flux), secret, 2, &moved);
        config["users"][0]["user"]["token"] = json!(token(2).expose());
        assert_eq!(value(&secret, "value"), config);
    }
}

#[test]
fn an_unreadable_cluster_info_changes_nothing_and_stops_nothing() {
    let config = json!({"bearerToken": "t", "tlsClientConfig": {"caData": encoded("CA")}});
    let secret = deliver(Format::ArgoCD, argocds(PROD, &config), 1, "CA");
    let fallback = Some(Fallback { has_own_url: true, has_own_ca: true, unreadable: Some("403".into()) });
    let blind = Endpoints { public: server(DIRECT, "own"), fallback, ..endpoints("own") };
    let secret = deliver_as(Ownership::Consenting, &target(Format::ArgoCD), secret, 2, &blind);
    let sent_to = |secret: &StoredSecret| formats::server_in(&target(Format::ArgoCD), secret);
    assert_eq!(sent_to(&secret), Some(server(PROD, "CA")));
    assert_eq!(sent_to(&deliver(Format::ArgoCD, secret, 2, "CA 2")), Some(server(PROD, "CA 2")));
}

#[test]
fn a_new_target_is_named_after_its_cluster_and_an_earlier_one_keeps_its_names_and_bytes() {
    for ownership in [Ownership::Own, Ownership::Consenting] {
        let deliver = |format, secret, ca| deliver_as(ownership, &target(format), secret, 1, &endpoints(ca));
        assert_eq!(deliver(Format::ArgoCD, secret(&[]), "CA").text("name"), Some("prod"));
        assert_eq!(value(&deliver(Format::Flux, secret(&[]), "CA"), "value")["current-context"], "prod");

        for (format, keys) in [
            (Format::Flux, json!(["value"])),
            (Format::ArgoCD, json!(["config", "name", "server"])),
            (Format::ArgoCD, json!(["config", "name"])),
        ] {
            let written = |ca| {
                let mut data = formats::data(&target(format), &token(1), &server(PROD, ca), None);
                data.extend((format == Format::ArgoCD).then(|| ("name".into(), Hidden::new("prod-token"))));
                data
            };
            let earlier = StoredSecret { data: written("CA"), ..argocds(PROD, &Value::Null) };
            let earlier = annotated(earlier, RECEIPT, json!({"handover": 1, "keys": keys}));
            let upgraded = deliver(format, earlier.clone(), "CA");
            assert_eq!(upgraded.data, earlier.data, "{keys}");
            for secret in [earlier, upgraded] {
                assert_eq!(deliver(format, secret, "CA 2").data, written("CA 2"), "{keys}");
            }
        }
    }
}

#[test]
fn letting_go_of_an_in_cluster_target_leaves_argocd_a_token_that_is_rejected() {
    let target = Target { endpoint: crate::api::Endpoint::InCluster, ..target(Format::ArgoCD) };
    for (ownership, found) in [
        (Ownership::Own, secret(&[])),
        (Ownership::Consenting, secret(&[])),
        (Ownership::Consenting, secret(&[("server", IN_CLUSTER_URL)])),
        (Ownership::Consenting, argocds(IN_CLUSTER_URL, &json!({"bearerToken": "legacy"}))),
    ] {
        let left = released(ownership, deliver_as(ownership, &target, found, 1, &endpoints("CA")));
        assert_eq!(value(&left, "config")["bearerToken"], WITHDRAWN);
        assert_eq!(left.text("server"), Some(IN_CLUSTER_URL));
        assert!(formats::has_label(Format::ArgoCD, &left) && left.owners.is_empty());
    }
}

#[test]
fn a_new_ca_or_token_takes_the_acknowledgement_away() {
    for (format, found) in [
        (Format::Token, secret(&[])),
        (Format::Kubeconfig, secret(&[])),
        (Format::Flux, secret(&[("value.yaml", &kubeconfig(&[(STAGING, "a"), (PROD, "b")]))])),
    ] {
        let secret = annotated(deliver(format, found, 1, "CA"), annotation::ACKNOWLEDGED, 1);
        for (revision, ca) in [(2, "CA"), (1, "CA 2")] {
            let written = deliver(format, secret.clone(), revision, ca);
            assert_eq!(written.annotation(annotation::ACKNOWLEDGED), None, "{format} {ca}");
        }
    }
}

#[test]
fn another_format_leaves_an_in_cluster_argocd_a_token_that_is_rejected() {
    let argocd = Target { endpoint: crate::api::Endpoint::InCluster, ..target(Format::ArgoCD) };
    for (ownership, found) in [
        (Ownership::Own, secret(&[])),
        (Ownership::Consenting, secret(&[])),
        (Ownership::Consenting, secret(&[("server", IN_CLUSTER_URL)])),
        (Ownership::Consenting, argocds(IN_CLUSTER_URL, &json!({"bearerToken": "legacy"}))),
    ] {
        let deliver = |target: &Target, secret| deliver_as(ownership, target, secret, 1, &endpoints("CA"));
        let delivered = deliver(&argocd, found);
        let over_it = Target { key: Some("config".into()), ..target(Format::Kubeconfig) };
        assert!(obstacle_in_own(&over_it, &delivered).is_some());
        assert!(plan(&over_it, &delivered, &endpoints("CA")).is_err());
        for format in [Format::Token, Format::Flux] {
            let switched = deliver(&target(format), delivered.clone());
            let left = released(ownership, switched.clone());
            assert!(carried_tokens(&left).is_empty() && !formats::has_label(Format::Flux, &left));
            for secret in [&switched, &left] {
                assert!(argocd::restrains_argocd(secret), "{ownership:?} {format}");
                assert_eq!(value(secret, "config")["bearerToken"], WITHDRAWN);
            }
            assert_eq!(deliver(&argocd, switched).data, delivered.data);
        }
    }
}

#[test]
fn no_format_writes_over_its_owners_document_of_another() {
    let flux = secret(&[("config", &kubeconfig(&[(PROD, "a")]))]);
    let argocd = argocds(PROD, &json!({"bearerToken": "t"}));
    for (asked, secret, format) in [
        (Format::Token, &flux, Format::Kubeconfig),
        (Format::ArgoCD, &flux, Format::Kubeconfig),
        (Format::Token, &argocd, Format::ArgoCD),
        (Format::Kubeconfig, &argocd, Format::ArgoCD),
    ] {
        let target = Target { key: Some("config".into()), ..target(asked) };
        let expected = Obstacle::OtherFormat { key: "config".into(), format };
        assert_eq!(plan(&target, secret, &endpoints("CA")).err(), Some(expected), "{asked}");
    }
}

#[test]
fn a_kubeconfig_in_utf_16_is_named_and_gets_no_second_key() {
    let text = format!("\u{feff}{}", kubeconfig(&[(PROD, "a")]));
    let bytes = Vec::from_iter(text.encode_utf16().flat_map(u16::to_le_bytes));
    let found = StoredSecret { data: [("value.yaml".into(), Hidden::new(bytes))].into(), ..secret(&[]) };
    let expected = Obstacle::Unreadable { key: "value.yaml".into(), flaw: Flaw::NotUtf8 };
    assert_eq!(plan(&target(Format::Flux), &found, &endpoints("CA")).err(), Some(expected));
}

#[test]
fn a_token_that_stands_twice_or_behind_an_anchor_changes_for_this_clusters_user_only() {
    let yaml = |theirs: &str, ours: &str| {
        format!(
            "# Replace the placeholder.\nclusters:\n- {{name: p, cluster: {{server: '{PROD}'}}}}\n\
             contexts:\n- {{name: p, context: {{cluster: p, user: p}}}}\n\
             users:\n- name: s\n  user: {theirs}\n- name: p\n  user: {ours}\n"
        )
    };
    let deliver = |text: String| deliver(Format::Flux, secret(&[("value", &text)]), 1, "CA");
    let (plain, new) = ("{token: placeholder}", format!("{{token: {}}}", token(1).expose()));
    assert_eq!(deliver(yaml(plain, plain)).text("value"), Some(&*yaml(plain, &new)));
    for (theirs, ours) in [
        ("{token: &t placeholder}", "{token: *t}"),
        ("&u {token: placeholder}", "*u"),
        ("&u {token: placeholder}", "{<<: *u, tokenFile: /t, username: u, password: p}"),
    ] {
        let users = value(&deliver(yaml(theirs, ours)), "value")["users"].take();
        let expected = [json!({"token": "placeholder"}), json!({"token": token(1).expose()})];
        assert_eq!([&users[0]["user"], &users[1]["user"]], expected.each_ref(), "{ours}");
    }
}

#[test]
fn a_client_certificate_is_removed_in_whatever_case_argocd_would_read_it() {
    let found = argocds(PROD, &json!({"TLSClientConfig": {"CertData": "YQ==", "serverName": "k8s"}}));
    let expected = json!({"bearerToken": token(1).expose(), "TLSClientConfig": {"serverName": "k8s"}});
    assert_eq!(value(&deliver(Format::ArgoCD, found, 1, "CA"), "config"), expected);
}
