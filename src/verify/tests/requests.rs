//! What the layer passes on, and how it answers the rest.

use kube::core::{DynamicObject, admission::AdmissionReview};

use super::*;

async fn ask(attested: &str, body: impl Into<Bytes>) -> Response<String> {
    send(connect(builder()).await.0.layer(), request(&EC.sign(&claims(attested)), body)).await
}

#[track_caller]
fn assert_denied(answer: &Response<String>, cause: &str) {
    assert_eq!(answer.status(), 200);
    let review: AdmissionReview<DynamicObject> = serde_json::from_str(answer.body()).unwrap();
    assert_eq!(review.types.api_version, "admission.k8s.io/v1");
    let response = review.response.unwrap();
    assert_eq!((response.uid.as_str(), response.allowed, response.result.code), ("review-1", false, 403));
    assert!(response.result.message.contains(cause), "{}", response.result.message);
}

fn subresource_review((group, resource): (&str, &str), subresource: &str, kind: (&str, &str)) -> String {
    review_with(|request| {
        request["resource"] = json!({"group": group, "version": "v1", "resource": resource});
        request["subResource"] = json!(subresource);
        request["kind"] = json!({"group": kind.0, "version": "v1", "kind": kind.1});
        request["object"] = json!({"apiVersion": format!("{}/v1", kind.0), "kind": kind.1});
        request["oldObject"] = json!(null);
    })
}

#[tokio::test]
async fn a_request_without_exactly_one_bearer_token_gets_401() {
    let (verifier, _) = connect(builder()).await;
    let token = EC.sign(&claims("apps"));
    let (bearer, lower_case, basic) =
        (format!("Bearer {token}"), format!("bearer {token}"), format!("Basic {token}"));
    for (headers, status) in [
        (vec![], 401),
        (vec!["Bearer "], 401),
        (vec![&token], 401),
        (vec![&basic], 401),
        (vec![&bearer, &bearer], 401),
        (vec![&bearer], 200),
        (vec![&lower_case], 200),
    ] {
        let request = headers.iter().fold(Request::post("/"), |r, &value| r.header("authorization", value));
        let answer = send(verifier.layer(), request.body(review_with(|_| ())).unwrap()).await;
        assert_eq!(answer.status(), status);
        assert_eq!(answer.body() == HANDLED, status == 200);
    }
}

#[tokio::test]
async fn a_stranger_is_not_told_the_cause() {
    let token = token_with(|claims| claims["aud"] = json!(["other"]));
    let answer = send(connect(builder()).await.0.layer(), request(&token, review_with(|_| ()))).await;
    assert_eq!(answer.status(), 401);
    assert_eq!(answer.headers()["www-authenticate"], "Bearer");
    assert_eq!(answer.body(), "a valid bearer token is required; see the webhook's log\n");
}

#[tokio::test]
async fn a_review_of_another_group_is_denied() {
    assert_denied(&ask("batch", review_with(|_| ())).await, r#"attests API group "batch", not "apps""#);
}

#[tokio::test]
async fn the_group_is_that_of_resource_and_not_of_request_resource() {
    let converted = review_with(|request| {
        request["requestResource"] =
            json!({"group": "extensions", "version": "v1", "resource": "deployments"});
    });
    assert_eq!(ask("apps", converted.clone()).await.body(), HANDLED);
    assert_denied(&ask("extensions", converted).await, r#"attests API group "extensions", not "apps""#);
}

#[tokio::test]
async fn an_object_of_another_group_than_its_request_claims_is_denied() {
    for field in ["object", "oldObject"] {
        for (object, found) in [
            (json!({"apiVersion": "v1", "kind": "Secret"}), "v1 Secret"),
            (json!({"apiVersion": "example.com/v1", "kind": "Deployment"}), "example.com/v1 Deployment"),
            (json!({"apiVersion": "apps/v1", "kind": "Secret"}), "apps/v1 Secret"),
            (json!({"data": {}}), " "),
        ] {
            assert_denied(
                &ask("apps", review_with(|request| request[field] = object)).await,
                &format!(r#"request's {field} is "{found}", but its kind is "apps/v1 Deployment""#),
            );
        }
    }
}

#[tokio::test]
async fn the_built_in_subresources_may_have_a_kind_of_another_group() {
    for (parent, subresource, kind) in [
        (("apps", "deployments"), "scale", ("autoscaling", "Scale")),
        (("", "pods"), "eviction", ("policy", "Eviction")),
        (("", "serviceaccounts"), "token", ("authentication.k8s.io", "TokenRequest")),
    ] {
        assert_eq!(ask(parent.0, subresource_review(parent, subresource, kind)).await.body(), HANDLED);
    }
}

#[tokio::test]
async fn any_other_kind_of_another_group_is_denied() {
    for (resource, subresource, kind) in [
        ("deployments", "", ("batch", "Job")),
        ("deployments", "scale", ("autoscaling", "HorizontalPodAutoscaler")),
        ("deployments", "status", ("autoscaling", "Scale")),
        ("pods", "eviction", ("policy", "Eviction")),
    ] {
        assert_denied(
            &ask("apps", subresource_review(("apps", resource), subresource, kind)).await,
            &format!(r#"kind is in API group "{}", but its resource is in "apps""#, kind.0),
        );
    }
}

#[tokio::test]
async fn a_token_for_every_group_may_send_any_kind() {
    let review = subresource_review(("example.com", "widgets"), "paint", ("other.example.com", "Colour"));
    assert_eq!(ask("*", review).await.body(), HANDLED);
}

#[tokio::test]
async fn a_body_that_is_no_review_or_says_two_things_gets_400() {
    let review = review_with(|_| ());
    let two_objects = review.replace(r#""oldObject":"#, r#""object":"#);
    let two_kinds = review.replace(r#""metadata":"#, r#""kind":"Secret","metadata":"#);
    for body in [String::new(), "{}".into(), review.repeat(2), two_objects, two_kinds] {
        let answer = ask("apps", body).await;
        assert_eq!(answer.status(), 400);
        assert_eq!(answer.body(), "the body is not an AdmissionReview with a request\n");
    }
}

#[tokio::test]
async fn a_body_above_the_limit_gets_413() {
    let (verifier, _) = connect(builder()).await;
    let (token, review) = (EC.sign(&claims("apps")), review_with(|_| ()));
    let padded = |length: usize| request(&token, review.clone() + &" ".repeat(length - review.len()));
    for (layer, limit) in [(verifier.layer(), 7 * 1024 * 1024), (verifier.layer().body_limit(1000), 1000)] {
        assert_eq!(send(layer.clone(), padded(limit)).await.body(), HANDLED);

        let answer = send(layer, padded(limit + 1)).await;
        assert_eq!(answer.status(), 413);
        assert_eq!(*answer.body(), format!("the body is larger than {limit} bytes\n"));
    }
}

#[tokio::test]
async fn an_update_of_the_largest_object_that_the_api_server_takes_is_passed_on() {
    let review = review_with(|request| {
        for field in ["object", "oldObject"] {
            request[field]["spec"] = json!("x".repeat(3 * 1024 * 1024));
        }
    });
    assert_eq!(ask("apps", review).await.body(), HANDLED);
}

#[cfg(feature = "operator")]
mod with_axum {
    use axum::{Extension, Json, Router, body::Body, routing::post};
    use http::HeaderMap;

    use super::*;

    async fn app() -> Router {
        let handler = async |Extension(caller): Extension<Caller>,
                             headers: HeaderMap,
                             Json(review): Json<AdmissionReview<DynamicObject>>| {
            assert!(!headers.contains_key("authorization"));
            format!("{} asks about {}", caller.username(), review.request.unwrap().name)
        };
        Router::new().route("/validate", post(handler)).route_layer(connect(builder()).await.0.layer())
    }

    fn stalled_body() -> Body {
        Body::from_stream(futures::stream::pending::<Result<Bytes, Infallible>>())
    }

    #[tokio::test]
    async fn the_handler_gets_the_caller_and_the_review_but_not_the_token() {
        let mut request = request(&RSA.sign(&claims("apps")), Body::from(review_with(|_| ())));
        request.headers_mut().insert("content-type", "application/json".parse().unwrap());
        let body = app().await.oneshot(request).await.unwrap().into_body().collect().await.unwrap();
        assert_eq!(body.to_bytes(), "system:serviceaccount:example:caller asks about web");
    }

    #[tokio::test(start_paused = true)]
    async fn a_bad_token_is_refused_without_waiting_for_the_body() {
        assert_eq!(app().await.oneshot(request("bad", stalled_body())).await.unwrap().status(), 401);
    }

    #[tokio::test(start_paused = true)]
    async fn a_body_that_never_arrives_gets_408() {
        let request = request(&EC.sign(&claims("apps")), stalled_body());
        assert_eq!(app().await.oneshot(request).await.unwrap().status(), 408);
    }
}
