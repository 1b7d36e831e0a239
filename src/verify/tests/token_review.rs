//! The mode that asks the API server about each token.

use std::time::Duration;

use super::*;

async fn reviewing(status: Value) -> (Verifier, Cluster) {
    let (verifier, cluster) = connect(builder().token_review(true)).await;
    cluster.state().review_status = status;
    (verifier, cluster)
}

fn accepted() -> Value {
    json!({"authenticated": true, "audiences": [AUDIENCE]})
}

#[tokio::test]
async fn a_revoked_token_is_refused_at_its_next_use() {
    let (verifier, cluster) = reviewing(accepted()).await;
    let token = EC.sign(&claims("apps"));
    verifier.verify(&token, "apps").await.unwrap();
    assert!(cluster.state().calls[0].1["spec"] == json!({"token": token, "audiences": [AUDIENCE]}));

    cluster.state().review_status = json!({"user": {}, "error": "token has been invalidated"});
    assert_unauthenticated(verifier.verify(&token, "apps").await, "TokenReview rejects the token");
}

#[tokio::test]
async fn a_review_must_both_authenticate_and_confirm_the_audience() {
    for status in [
        json!({"authenticated": true}),
        json!({"authenticated": true, "audiences": ["other"]}),
        json!({"audiences": [AUDIENCE]}),
    ] {
        let result = reviewing(status).await.0.verify(&EC.sign(&claims("apps")), "apps").await;
        assert_unauthenticated(result, "TokenReview rejects the token");
    }
}

#[tokio::test]
async fn a_token_that_fails_the_local_checks_is_not_sent_for_review() {
    let (verifier, cluster) = reviewing(accepted()).await;
    let token = token_with(|claims| claims["aud"] = json!(["other"]));
    assert_unauthenticated(verifier.verify(&token, "apps").await, "the token's audience is");
    assert_eq!(cluster.state().calls.len(), 0);
}

#[tokio::test(start_paused = true)]
async fn a_failed_review_accepts_nobody_and_does_not_repeat_the_echoed_token() {
    let token = EC.sign(&claims("apps"));
    for (status, failure, delay, cause) in [
        (accepted(), Some(403), 0, "tokenreviews failed: it answered 403 Forbidden"),
        (accepted(), None, 60, "tokenreviews failed: no answer within 3s"),
        (json!({"authenticated": token}), None, 0, "tokenreviews failed: the reply is not the expected JSON"),
    ] {
        let (verifier, cluster) = reviewing(status).await;
        cluster.state().failure = failure;
        cluster.state().delay = Duration::from_secs(delay);

        let result = verifier.verify(&token, "apps").await;
        assert!(!format!("{result:?}").contains(&token[..20]));
        assert_fails(result, ErrorKind::Unavailable, cause);
        assert_eq!(send(verifier.layer(), request(&token, review_with(|_| ()))).await.status(), 503);
    }
}
