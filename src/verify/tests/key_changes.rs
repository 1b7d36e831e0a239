//! Key rotation, outages and the pace of fetches, on a paused clock.

use std::time::Duration;

use futures::{FutureExt, future::join_all};
use tokio::time::{Instant, advance, timeout};

use super::*;
use crate::verify::key_cache::FETCH_PAUSE;

const MAX_AGE: Duration = Duration::from_secs(300);
const UNKNOWN_KEY: &str = "names no signing key that this cluster publishes";

fn fetches(cluster: &Cluster) -> usize {
    cluster.state().calls.iter().filter(|(path, _)| path == "/openid/v1/jwks").count()
}

async fn verify_signed_by(verifier: &Verifier, key: &Key) -> Result<Caller, Error> {
    verifier.verify(&key.sign(&claims("apps")), "apps").await
}

#[tokio::test(start_paused = true)]
async fn tokens_of_the_old_and_the_new_key_are_accepted_across_a_rotation() {
    let (verifier, cluster) = connect(builder()).await;
    let new = Key::generate("new", Algorithm::ES256);
    cluster.publish(&[&RSA, &new]);
    cluster.state().delay = Duration::from_secs(1);
    advance(FETCH_PAUSE).await;

    for result in join_all([&new, &new, &new, &RSA].map(|key| verify_signed_by(&verifier, key))).await {
        result.unwrap();
    }
    assert_eq!(fetches(&cluster), 1);
}

#[tokio::test(start_paused = true)]
async fn a_withdrawn_key_stops_working_at_the_maximum_age() {
    let minute = Duration::from_secs(60);
    for (builder, max_age) in [(builder(), MAX_AGE), (builder().max_key_age(minute), minute)] {
        let (verifier, cluster) = connect(builder).await;
        cluster.publish(&[]);

        advance(max_age - Duration::from_secs(1)).await;
        verify_signed_by(&verifier, &EC).await.unwrap();
        advance(Duration::from_secs(1)).await;
        assert_unauthenticated(verify_signed_by(&verifier, &EC).await, UNKNOWN_KEY);
    }
}

#[tokio::test(start_paused = true)]
async fn a_caller_who_hangs_up_cannot_keep_a_withdrawn_key_cached() {
    let (verifier, cluster) = connect(builder()).await;
    cluster.publish(&[&RSA]);
    advance(MAX_AGE).await;

    assert!(verify_signed_by(&verifier, &EC).now_or_never().is_none());

    assert_unauthenticated(verify_signed_by(&verifier, &EC).await, UNKNOWN_KEY);
    assert_eq!(fetches(&cluster), 1);
}

#[tokio::test(start_paused = true)]
async fn a_flood_of_unknown_key_ids_causes_one_fetch_per_pause() {
    for failure in [None, Some(500)] {
        let (verifier, cluster) = connect(builder()).await;
        cluster.state().failure = failure;
        for step in 0..30 {
            advance(FETCH_PAUSE / 10).await;
            let header = |n| json!({"alg": "ES256", "kid": format!("{step}-{n}")});
            let tokens: Vec<_> = (0..10).map(|n| EC.sign_with_header(&header(n), &claims("apps"))).collect();
            let results = join_all(tokens.iter().map(|token| verifier.verify(token, "apps"))).await;
            assert!(results.iter().all(Result::is_err));
        }
        assert_eq!(cluster.state().calls.iter().filter(|(path, _)| path.contains("well-known")).count(), 3);
        assert!(fetches(&cluster) <= 3);
    }
}

#[tokio::test(start_paused = true)]
async fn cached_keys_are_kept_through_an_outage_and_replaced_after_it() {
    let (verifier, cluster) = connect(builder()).await;
    cluster.publish(&[&RSA]);
    cluster.state().failure = Some(503);
    for _ in 0..3 {
        advance(MAX_AGE * 100).await;
        verify_signed_by(&verifier, &EC).await.unwrap();
    }

    cluster.state().failure = None;
    let refusal = timeout(FETCH_PAUSE * 2, async {
        let mut polls = tokio::time::interval(Duration::from_secs(1));
        while verify_signed_by(&verifier, &EC).await.is_ok() {
            polls.tick().await;
        }
        verify_signed_by(&verifier, &EC).await
    });
    assert_unauthenticated(refusal.await.unwrap(), UNKNOWN_KEY);
}

#[tokio::test(start_paused = true)]
async fn a_silent_server_delays_only_the_callers_that_find_it_out() {
    let (verifier, cluster) = connect(builder()).await;
    cluster.state().delay = Duration::from_secs(3600);
    for expected_delay in [3, 0, 0] {
        advance(MAX_AGE).await;
        let start = Instant::now();
        verify_signed_by(&verifier, &EC).await.unwrap();
        assert_eq!(start.elapsed().as_secs(), expected_delay);
    }
}

#[tokio::test(start_paused = true)]
async fn an_unknown_key_cannot_be_judged_during_an_outage() {
    let (verifier, cluster) = connect(builder()).await;
    cluster.state().failure = Some(503);
    advance(FETCH_PAUSE).await;

    let result = verify_signed_by(&verifier, &Key::generate("new", Algorithm::ES256)).await;
    assert_fails(result, ErrorKind::Unavailable, "signing key is not cached, and the call to the API server");
}

#[tokio::test(start_paused = true)]
async fn connecting_fails_with_the_cause_if_there_are_no_keys_to_be_had() {
    let cluster = Cluster::publishing(&[]);
    let connect = || builder().timeout(Duration::from_secs(7)).connect(cluster.client());
    assert_fails(connect().await, ErrorKind::Unavailable, "publishes no RS256, ES256 or ES384 signing key");

    cluster.state().jwks = vec![json!("x".repeat(1024 * 1024))];
    assert_fails(connect().await, ErrorKind::Unavailable, r#"jwks failed: "length limit exceeded""#);

    cluster.state().failure = Some(403);
    assert_fails(connect().await, ErrorKind::Unavailable, "failed: it answered 403 Forbidden");

    cluster.state().delay = Duration::from_secs(8);
    assert_fails(connect().await, ErrorKind::Unavailable, "failed: no answer within 7s");
}

#[tokio::test]
async fn unusable_keys_do_not_disable_the_others() {
    let cluster = Cluster::default();
    let symmetric = json!({"kty": "oct", "kid": RSA.id, "k": "c2VjcmV0"});
    cluster.state().jwks = vec![json!({"kty": "future"}), json!(7), symmetric, EC.jwk()];
    let verifier = builder().connect(cluster.client()).await.unwrap();

    verify_signed_by(&verifier, &EC).await.unwrap();
    assert_unauthenticated(verify_signed_by(&verifier, &RSA).await, UNKNOWN_KEY);
}
