//! No input panics the verifier, and none that it should refuse gets through.

use proptest::{prelude::*, sample::Index};

use super::{cluster::message, *};

fn with_verifier<T>(test: impl AsyncFnOnce(Verifier) -> T) -> T {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
    runtime.block_on(async { test(connect(builder()).await.0).await })
}

fn verify(token: &str) -> Result<Caller, Error> {
    with_verifier(async |verifier| verifier.verify(token, "apps").await)
}

fn ask(attested: &str, body: impl Into<Bytes>) -> Response<String> {
    let request = request(&EC.sign(&claims(attested)), body);
    with_verifier(async |verifier| send(verifier.layer(), request).await)
}

fn any_json() -> impl Strategy<Value = Value> {
    let leaf = prop_oneof![
        Just(Value::Null),
        any::<bool>().prop_map(Value::from),
        any::<f64>().prop_map(Value::from),
        prop_oneof![any::<i64>(), Just(i64::MIN), Just(i64::MAX)].prop_map(Value::from),
        ".{0,12}".prop_map(Value::from),
    ];
    leaf.prop_recursive(2, 8, 3, |inner| {
        prop_oneof![
            prop::collection::vec(inner.clone(), 0..3).prop_map(Value::from),
            prop::collection::btree_map("name|group|kind|.", inner, 0..3).prop_map(|map| json!(map)),
        ]
    })
}

proptest! {
    #![proptest_config(crate::testing::seeded(256))]

    #[test]
    fn any_text_is_refused(text in r"[\w-]{0,30}\.[\w-]{0,30}\.[\w-]{0,30}|.*") {
        prop_assert_eq!(verify(&text).unwrap_err().kind(), ErrorKind::Unauthenticated);
    }

    #[test]
    fn any_header_with_a_made_up_signature_is_refused(
        field in "alg|kid|typ|crit|jwk|jku|x5c|b64|zip",
        value in any_json(),
        rsa: bool,
        signature in "[A-Za-z0-9_-]{0,400}",
    ) {
        let key = if rsa { &RSA } else { &EC };
        let mut header = json!({"alg": key.algorithm, "kid": key.id});
        header[field] = value;
        let token = format!("{}.{signature}", message(&header, &claims("apps")));
        prop_assert_eq!(verify(&token).unwrap_err().kind(), ErrorKind::Unauthenticated);
    }

    #[test]
    fn a_token_with_one_character_changed_is_refused(place: Index, character in "[A-Za-z0-9_.=é-]") {
        let token = RSA.sign(&claims("apps"));
        let (mut changed, place) = (token.clone(), place.index(token.len()));
        changed.replace_range(place..=place, &character);
        prop_assert_eq!(verify(&changed).is_ok(), changed == token);
    }

    #[test]
    fn a_signed_token_with_a_checked_claim_replaced_is_refused(
        claim in "/iss|/aud|/aud/0|/kubernetes\\.io(/attestations|/validatingwebhookconfiguration(/name)?)?",
        value in any_json(),
    ) {
        let token = token_with(|claims| *claims.pointer_mut(&claim).unwrap() = value);
        prop_assert_eq!(verify(&token).unwrap_err().kind(), ErrorKind::Unauthenticated);
    }

    #[test]
    fn extreme_times_do_not_overflow(
        nbf in prop_oneof![Just(i64::MIN), Just(i64::MAX), any::<i64>()],
        exp in prop_oneof![Just(i64::MIN), Just(i64::MAX), any::<i64>()],
    ) {
        let now = chrono::Utc::now().timestamp();
        let token = token_with(|claims| (claims["nbf"], claims["exp"]) = (json!(nbf), json!(exp)));
        prop_assert_eq!(verify(&token).is_ok(), nbf < now && now < exp);
    }

    #[test]
    fn any_bytes_as_a_body_get_400(body: Vec<u8>) {
        prop_assert_eq!(ask("*", body).status(), 400);
    }

    #[test]
    fn no_change_to_one_field_carries_a_review_past_a_token_for_another_group(
        field in "/uid|/(kind|resource)(/group|/version)?|/(object|oldObject)(/apiVersion|/kind)?",
        value in prop_oneof![any_json(), Just(json!("batch"))],
    ) {
        let answer = ask("batch", review_with(|request| *request.pointer_mut(&field).unwrap() = value));
        prop_assert!(answer.status() == 400 || answer.body().contains(r#""allowed":false"#), "{answer:?}");
    }
}
