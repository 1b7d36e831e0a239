//! Which tokens are accepted, and the cause given for the rest.

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use jsonwebtoken::EncodingKey;

use super::{
    cluster::{ISSUER, message},
    *,
};
use crate::verify::policy::Policy;

async fn verify(token: &str) -> Result<Caller, Error> {
    connect(builder()).await.0.verify(token, "apps").await
}

/// A token of example/caller with no webhook binding or attestation, but these bindings.
fn token_bound_to(bindings: Value, change: impl FnOnce(&mut Value)) -> String {
    token_with(|claims| {
        claims["kubernetes.io"] = bindings;
        change(claims);
    })
}

fn marker_bound_token(change: impl FnOnce(&mut Value)) -> String {
    token_bound_to(json!({"secret": {"name": "marker", "uid": "1"}}), change)
}

#[tokio::test]
async fn rs256_es256_and_es384_tokens_prove_their_caller_without_a_network_call() {
    for key in [&RSA, &EC, &Key::generate("p384", Algorithm::ES384)] {
        let cluster = Cluster::publishing(&[key]);
        let verifier = builder().connect(cluster.client()).await.unwrap();
        cluster.state().calls.clear();

        let caller = verifier.verify(&key.sign(&claims("apps")), "apps").await.unwrap();

        assert_eq!(caller.username(), "system:serviceaccount:example:caller");
        assert_eq!(caller.credential_id(), Some("JTI=6b1f0c52-3d0e-4a47-9d55-0f2c8e7a1b90"));
        assert_eq!(caller.attested_group(), Some("apps"));
        assert_eq!(cluster.state().calls.len(), 0);
    }
}

#[tokio::test]
async fn another_audience_is_refused_even_if_it_differs_by_a_slash() {
    let token = token_with(|claims| claims["aud"] = json!([format!("{AUDIENCE}/")]));
    assert_unauthenticated(verify(&token).await, &format!(r#"audience is "{AUDIENCE}/", not "{AUDIENCE}""#));
}

#[tokio::test]
async fn another_issuer_is_refused() {
    let token = token_with(|claims| claims["iss"] = json!("https://other.example"));
    assert_unauthenticated(verify(&token).await, &format!(r#"is "https://other.example", not "{ISSUER}""#));
}

#[tokio::test]
async fn another_webhook_is_refused_even_with_the_right_audience_and_every_group() {
    let mut claims = claims("*");
    claims["kubernetes.io"]["validatingwebhookconfiguration"]["name"] = json!("other");
    assert_unauthenticated(
        verify(&EC.sign(&claims)).await,
        r#"bound to ValidatingWebhookConfiguration "other", not ValidatingWebhookConfiguration "policy""#,
    );
}

#[tokio::test]
async fn a_mutating_configuration_is_not_the_validating_one_of_the_same_name() {
    let token = token_with(|claims| {
        let bound = &mut claims["kubernetes.io"];
        bound["mutatingwebhookconfiguration"] = bound["validatingwebhookconfiguration"].take();
    });
    assert_unauthenticated(verify(&token).await, r#"bound to MutatingWebhookConfiguration "policy", not"#);

    let (mutating, _) = connect(Verifier::builder(AUDIENCE, Webhook::mutating(WEBHOOK))).await;
    mutating.verify(&token, "apps").await.unwrap();
}

#[tokio::test]
async fn another_group_is_forbidden_unless_the_token_attests_every_group() {
    let (verifier, _) = connect(builder()).await;
    for group in ["batch", "", "*", "apps.example.com"] {
        let result = verifier.verify(&EC.sign(&claims("apps")), group).await;
        assert_fails(result, ErrorKind::Forbidden, &format!(r#"attests API group "apps", not "{group}""#));
        verifier.verify(&EC.sign(&claims("*")), group).await.unwrap();
    }
}

#[tokio::test]
async fn a_token_must_attest_exactly_one_group() {
    let key = "admissionReviewAPIGroups";
    for attestations in [json!({}), json!({key: []}), json!({key: ["apps", "*"]}), json!({"other": ["apps"]})]
    {
        let token = token_with(|claims| claims["kubernetes.io"]["attestations"] = attestations);
        assert_unauthenticated(verify(&token).await, "does not attest exactly one API group");
    }
}

#[tokio::test]
async fn another_key_is_refused_whatever_id_it_claims() {
    for (id, algorithm, cause) in [
        ("stranger", Algorithm::ES256, "names no signing key that this cluster publishes"),
        (EC.id, Algorithm::ES256, "signature does not match"),
        (RSA.id, Algorithm::RS256, "signature does not match"),
        (RSA.id, Algorithm::ES256, "signature does not match"),
    ] {
        assert_unauthenticated(verify(&Key::generate(id, algorithm).sign(&claims("apps"))).await, cause);
    }
}

#[tokio::test]
async fn a_key_that_the_token_brings_along_is_ignored() {
    let stranger = Key::generate(EC.id, Algorithm::ES256);
    let header = json!({"alg": "ES256", "kid": EC.id, "jwk": stranger.jwk(), "jku": "/elsewhere"});
    let token = stranger.sign_with_header(&header, &claims("apps"));
    assert_unauthenticated(verify(&token).await, "signature does not match");
}

#[tokio::test]
async fn alg_none_is_refused() {
    let token = message(&json!({"alg": "none", "kid": RSA.id}), &claims("apps")) + ".";
    assert_unauthenticated(verify(&token).await, "algorithm is not RS256, ES256 or ES384");
}

#[tokio::test]
async fn hs256_keyed_with_the_public_key_is_refused() {
    let message = message(&json!({"alg": "HS256", "kid": RSA.id}), &claims("apps"));
    for public in [RSA.pair.public_key_pem().as_bytes(), RSA.pair.public_key_raw()] {
        let secret = EncodingKey::from_secret(public).unwrap();
        let signature = jsonwebtoken::crypto::sign(message.as_bytes(), &secret, Algorithm::HS256).unwrap();
        assert_unauthenticated(verify(&format!("{message}.{signature}")).await, "algorithm is not RS256");
    }
}

#[tokio::test]
async fn a_token_outside_its_lifetime_is_refused() {
    let now = chrono::Utc::now().timestamp();
    for (claim, value, cause) in [
        ("exp", json!(now - 120), "the token expired"),
        ("exp", json!(null), "the token has no expiry"),
        ("nbf", json!(now + 600), "the token is not valid for another"),
    ] {
        assert_unauthenticated(verify(&token_with(|claims| claims[claim] = value)).await, cause);
    }
}

#[test]
fn clocks_may_differ_by_a_minute_and_no_more() {
    let policy = Policy {
        audience: AUDIENCE.into(),
        webhook: Webhook::validating(WEBHOOK),
        marker_bound_users: vec![],
    };
    let mut claims = claims("apps");
    (claims["nbf"], claims["exp"]) = (json!(1000), json!(1600));
    let judge = |now| policy.judge(serde_json::from_value(claims.clone()).unwrap(), ISSUER, now);

    assert!(judge(939).unwrap_err().to_string().contains("not valid for another 61 s"));
    assert!(judge(940).is_ok());
    assert!(judge(1660).is_ok());
    assert_eq!(judge(1661).unwrap_err().to_string(), "the token expired 61 s ago");
}

#[tokio::test]
async fn plain_and_pod_bound_tokens_are_refused_even_from_a_pinned_service_account() {
    for builder in [builder(), builder().allow_marker_bound("example", "caller")] {
        let (verifier, _) = connect(builder).await;
        for bindings in [json!({}), json!({"pod": {"name": "web", "uid": "1"}})] {
            let result = verifier.verify(&token_bound_to(bindings, |_| ()), "apps").await;
            assert_unauthenticated(result, "not bound to a webhook configuration");
        }
    }
}

#[tokio::test]
async fn a_marker_bound_token_is_refused_unless_its_service_account_is_pinned() {
    let pinned = |namespace, name| builder().allow_marker_bound(namespace, name);
    for builder in [builder(), pinned("example", "other"), pinned("other", "caller")] {
        assert_unauthenticated(
            connect(builder).await.0.verify(&marker_bound_token(|_| ()), "apps").await,
            r#"marker-bound tokens of "system:serviceaccount:example:caller" are not allowed"#,
        );
    }
}

#[tokio::test]
async fn a_pinned_marker_bound_token_covers_every_group_but_needs_the_audience() {
    let (verifier, _) = connect(builder().allow_marker_bound("example", "caller")).await;
    for group in ["", "apps"] {
        assert_eq!(verifier.verify(&marker_bound_token(|_| ()), group).await.unwrap().attested_group(), None);
    }
    let for_api_server = marker_bound_token(|claims| claims["aud"] = json!([ISSUER]));
    assert_unauthenticated(verifier.verify(&for_api_server, "").await, "the token's audience is");
}

#[tokio::test]
async fn the_opt_in_does_not_widen_a_webhook_bound_token() {
    let (verifier, _) = connect(builder().allow_marker_bound("example", "caller")).await;
    let token = EC.sign(&claims("apps"));
    verifier.verify(&token, "apps").await.unwrap();
    assert_fails(verifier.verify(&token, "batch").await, ErrorKind::Forbidden, "attests API group");
}

#[tokio::test]
async fn an_oversized_token_is_refused_though_it_is_signed() {
    let token = token_with(|claims| claims["padding"] = json!("x".repeat(16 * 1024)));
    assert_unauthenticated(verify(&token).await, "longer than 16384 bytes");
}

#[tokio::test]
async fn a_malformed_token_is_refused_without_being_quoted() {
    let bad_header = BASE64_URL_SAFE_NO_PAD.encode(r#""private""#) + ".e30.e30";
    let bad_claims = token_with(|claims| claims["exp"] = json!("private"));
    let critical = json!({"alg": "ES256", "kid": EC.id, "crit": ["private"]});
    for token in ["", "private", &bad_header, &bad_claims, &EC.sign_with_header(&critical, &claims("apps"))] {
        let error = verify(token).await.unwrap_err();
        assert_eq!(error.to_string(), "the token is not a well-formed JWT with a ServiceAccount's claims");
        assert!(!format!("{error:?}").contains("private"));
    }
}

#[tokio::test]
async fn a_claim_in_a_message_is_escaped_and_cut_short() {
    let token = token_with(|claims| claims["aud"] = json!([format!("\n\u{1b}[2Jx{}", "é".repeat(2000))]));
    let message = verify(&token).await.unwrap_err().to_string();
    assert!(message.starts_with(r#"the token's audience is "\n\u{1b}[2Jxé"#), "{message}");
    assert!(message.len() < 400, "{message}");
}
