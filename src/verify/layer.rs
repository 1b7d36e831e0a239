//! The tower layer: takes the token and the review from a request, and answers the ones it refuses.

use std::{
    task::{Context, Poll},
    time::Duration,
};

use bytes::Bytes;
use futures::future::BoxFuture;
use http::{HeaderMap, HeaderValue, Request, Response, StatusCode, header};
use http_body::Body;
use http_body_util::{BodyExt, LengthLimitError, Limited};
use kube::core::{Status, admission::AdmissionResponse};
use serde_json::json;
use tower::{BoxError, Layer, Service};

use super::{ErrorKind, Verifier, admission::ReviewRequest, error::Cause};

/// The review of an update holds two objects, each up to kube-apiserver's limit of 3 MiB. With 1 MiB for
/// the rest, this is also controller-runtime's limit.
const DEFAULT_BODY_LIMIT: usize = 7 * 1024 * 1024;
/// The largest `timeoutSeconds` of a webhook: after it, nobody is waiting for the answer.
const BODY_TIMEOUT: Duration = Duration::from_secs(30);

/// Wraps an admission handler in [`Verify`]. It comes from [`Verifier::layer`].
#[derive(Clone, Debug)]
#[must_use]
pub struct VerifyLayer {
    verifier: Verifier,
    body_limit: usize,
}

impl Verifier {
    /// A tower layer that passes on only the AdmissionReviews that their bearer token covers.
    pub fn layer(&self) -> VerifyLayer {
        VerifyLayer { verifier: self.clone(), body_limit: DEFAULT_BODY_LIMIT }
    }
}

impl VerifyLayer {
    /// The size in bytes above which a body gets 413. The default is 7 MiB.
    pub fn body_limit(mut self, bytes: usize) -> Self {
        self.body_limit = bytes;
        self
    }

    async fn screen<B>(&self, request: Request<B>) -> Result<Request<B>, Refusal>
    where
        B: Body<Error: Into<BoxError>> + From<Bytes>,
    {
        let (mut head, body) = request.into_parts();
        let token = bearer_token(&head.headers).ok_or(Refusal::Token(Cause::NoToken))?;
        // Before the body, so that an unauthenticated caller cannot make us buffer or parse one.
        let caller = self.verifier.authenticate(token).await.map_err(Refusal::Token)?;
        let body = read(body, self.body_limit).await?;
        let review = ReviewRequest::from_review(&body).ok_or(Refusal::NotAReview)?;
        review.is_within_scope_of(&caller).map_err(|cause| Refusal::Denied { uid: review.uid, cause })?;
        // Removed, so that the handler cannot log the token.
        head.headers.remove(header::AUTHORIZATION);
        head.extensions.insert(caller);
        Ok(Request::from_parts(head, body.into()))
    }
}

impl<S> Layer<S> for VerifyLayer {
    type Service = Verify<S>;

    fn layer(&self, inner: S) -> Verify<S> {
        Verify { layer: self.clone(), inner }
    }
}

/// Calls the inner service only with AdmissionReviews that their bearer token covers. These have a
/// [`Caller`](super::Caller) in their extensions and no `Authorization` header.
///
/// | Request | Answer |
/// |---|---|
/// | no valid token | 401, without reading the body |
/// | the API server is needed and does not answer | 503 |
/// | a body that is too large, too slow, or no AdmissionReview | 413, 408, 400 |
/// | a review outside the attested group | 200 with `allowed: false` |
#[derive(Clone, Debug)]
pub struct Verify<S> {
    layer: VerifyLayer,
    inner: S,
}

impl<S, B, R> Service<Request<B>> for Verify<S>
where
    S: Service<Request<B>, Response = Response<R>, Future: Send> + Clone + Send + 'static,
    B: Body<Data: Send, Error: Into<BoxError>> + From<Bytes> + Send + 'static,
    R: From<Bytes>,
{
    type Response = Response<R>;
    type Error = S::Error;
    type Future = BoxFuture<'static, Result<Response<R>, S::Error>>;

    fn poll_ready(&mut self, context: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        self.inner.poll_ready(context)
    }

    fn call(&mut self, request: Request<B>) -> Self::Future {
        // Only the instance that `poll_ready` was called on is ready, so call that one and keep the clone.
        let clone = self.clone();
        let Self { layer, mut inner } = std::mem::replace(self, clone);
        Box::pin(async move {
            match layer.screen(request).await {
                Ok(request) => inner.call(request).await,
                Err(refusal) => {
                    tracing::warn!(cause = %refusal, "refused an admission request");
                    Ok(refusal.answer().map(R::from))
                }
            }
        })
    }
}

fn bearer_token(headers: &HeaderMap) -> Option<&str> {
    let mut values = headers.get_all(header::AUTHORIZATION).iter();
    let (Some(value), None) = (values.next(), values.next()) else { return None };
    let (scheme, token) = value.to_str().ok()?.split_once(' ')?;
    scheme.eq_ignore_ascii_case("Bearer").then(|| token.trim())
}

async fn read(body: impl Body<Error: Into<BoxError>>, limit: usize) -> Result<Bytes, Refusal> {
    match tokio::time::timeout(BODY_TIMEOUT, Limited::new(body, limit).collect()).await {
        Ok(Ok(body)) => Ok(body.to_bytes()),
        Ok(Err(error)) if error.is::<LengthLimitError>() => Err(Refusal::BodyTooLarge { limit }),
        Ok(Err(_)) => Err(Refusal::NotAReview),
        Err(_) => Err(Refusal::BodyTooSlow),
    }
}

#[derive(Debug, thiserror::Error)]
enum Refusal {
    #[error(transparent)]
    Token(Cause),
    #[error("the body is larger than {limit} bytes")]
    BodyTooLarge { limit: usize },
    #[error("the body did not arrive within {BODY_TIMEOUT:?}")]
    BodyTooSlow,
    #[error("the body is not an AdmissionReview with a request")]
    NotAReview,
    #[error("{cause}")]
    Denied { uid: String, cause: Cause },
}

impl Refusal {
    /// Only a caller with a valid token is told the cause: it would tell an attacker what to try next.
    fn answer(&self) -> Response<Bytes> {
        match self {
            Self::Token(cause) if cause.kind() == ErrorKind::Unavailable => text(
                StatusCode::SERVICE_UNAVAILABLE,
                "the token cannot be verified now; see the webhook's log",
            ),
            Self::Token(_) => {
                let mut answer =
                    text(StatusCode::UNAUTHORIZED, "a valid bearer token is required; see the webhook's log");
                answer.headers_mut().insert(header::WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
                answer
            }
            Self::BodyTooLarge { .. } => text(StatusCode::PAYLOAD_TOO_LARGE, &self.to_string()),
            Self::BodyTooSlow => text(StatusCode::REQUEST_TIMEOUT, &self.to_string()),
            Self::NotAReview => text(StatusCode::BAD_REQUEST, &self.to_string()),
            Self::Denied { uid, cause } => denial(uid, cause),
        }
    }
}

/// Unlike an HTTP error, a denial holds under `failurePolicy: Ignore`.
fn denial(uid: &str, cause: &Cause) -> Response<Bytes> {
    let mut denial = AdmissionResponse::invalid("");
    denial.uid = uid.to_owned();
    denial.result = Status::failure(&cause.to_string(), "Forbidden").with_code(403);
    response(StatusCode::OK, "application/json", json!(denial.into_review()).to_string())
}

fn text(status: StatusCode, message: &str) -> Response<Bytes> {
    response(status, "text/plain; charset=utf-8", format!("{message}\n"))
}

fn response(status: StatusCode, content_type: &'static str, body: String) -> Response<Bytes> {
    let mut response = Response::new(body.into());
    *response.status_mut() = status;
    response.headers_mut().insert(header::CONTENT_TYPE, HeaderValue::from_static(content_type));
    response
}
