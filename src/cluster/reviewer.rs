//! Asks the API server what it makes of a token. [`Review`] chooses the questions and judges the answers.

use std::time::Duration;

use backon::{ExponentialBuilder, Retryable};
use http::Method;
use jsonwebtoken::jwk::JwkSet;
use k8s_openapi::api::authentication::v1::{SelfSubjectReview, TokenReview, TokenReviewSpec};
use serde::Deserialize;
use tokio::time::Instant;

use super::{Cluster, client::Call};
use crate::{
    evidence::{Answer, Control, Credential, Identity, Question, Review},
    fault::Fault,
    token::Token,
};

/// Slot names are reused, so a server whose cache still has the old marker rejects a good token for a
/// moment: up to 2 s with a lagging etcd.
const NEW_TOKEN_TIMEOUT: Duration = Duration::from_secs(5);
/// Its five pauses add up to [`NEW_TOKEN_TIMEOUT`].
const NEW_TOKEN_BACKOFF: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_millis(50))
    .with_factor(3.0)
    .with_max_delay(Duration::from_secs(3))
    .with_max_times(5);
const ROOT: &str = "/apis/authentication.k8s.io/v1";

#[derive(Deserialize)]
struct Reply {
    status: Status,
}

#[derive(Deserialize)]
struct Status {
    #[serde(default)]
    authenticated: bool,
    #[serde(default, alias = "userInfo")]
    user: Identity,
}

impl Cluster {
    /// Who a new token is.
    pub async fn check(&self, credential: &Credential) -> Result<Review, Fault> {
        let give_up_at = Instant::now() + NEW_TOKEN_TIMEOUT;
        // Only a rejection is tried again. The last one is the result.
        let attempt = || async {
            match self.complete(Review::check(credential), credential).await {
                Ok(review) if review.answers().any(|answer| *answer == Answer::Rejected) => Err(review),
                outcome => Ok(outcome),
            }
        };
        attempt.retry(NEW_TOKEN_BACKOFF).when(|_| Instant::now() < give_up_at).await.unwrap_or_else(Ok)
    }

    /// Whether a token is accepted.
    pub async fn probe(&self, credential: &Credential) -> Result<Review, Fault> {
        self.complete(Review::probe(credential), credential).await
    }

    async fn complete(&self, mut review: Review, credential: &Credential) -> Result<Review, Fault> {
        while let Some(question) = review.next_question() {
            let reply = match question {
                Question::Direct => self.self_review(&credential.token).await.map(Some),
                Question::TokenReview => self.token_review(credential).await,
                Question::Control => {
                    review.take_control(self.bears_out(credential).await?);
                    continue;
                }
            };
            review.take(question, Answer::new(question, &credential.token, reply)?)?;
        }
        Ok(review)
    }

    /// Whether the control shows that the token's 401 came from the API server.
    async fn bears_out(&self, Credential { token, control, .. }: &Credential) -> Result<bool, Fault> {
        let unless_refused = |reply: Result<bool, Fault>| match reply {
            Err(fault) if fault.is_refusal() => Ok(false),
            reply => reply,
        };
        match control {
            Control::None => Ok(false),
            Control::Seen => Ok(true),
            Control::Token(live) => {
                match Answer::new(Question::Direct, live, self.self_review(live).await.map(Some))? {
                    Answer::Rejected => Err(Fault::intercepted(401, "HTTP 401 for a live token too")),
                    Answer::Intercepted(fault) => Err(fault),
                    answer => Ok(matches!(answer, Answer::Accepted(_))),
                }
            }
            Control::Caller => unless_refused(
                self.caller().await.map(|it| it.username.starts_with("system:serviceaccount:")),
            ),
            Control::SigningKeys => {
                let keys = self.call(Method::GET, "/openid/v1/jwks").accepting_any().send::<JwkSet>().await;
                let id = jsonwebtoken::decode_header(token.expose()).ok().and_then(|header| header.kid);
                unless_refused(
                    keys.map(|set| !set.keys.is_empty() && id.is_some_and(|id| set.find(&id).is_none())),
                )
            }
        }
    }

    /// Who the server takes this process for.
    pub async fn caller(&self) -> Result<Identity, Fault> {
        Ok(self.who_am_i().send::<Reply>().await?.status.user)
    }

    async fn self_review(&self, token: &Token) -> Result<Identity, Fault> {
        Ok(self.who_am_i().bearer(token).send::<Reply>().await?.status.user)
    }

    fn who_am_i(&self) -> Call<'_> {
        self.post(format!("{ROOT}/selfsubjectreviews"), &SelfSubjectReview::default())
    }

    async fn token_review(
        &self,
        Credential { token, own_audience, .. }: &Credential,
    ) -> Result<Option<Identity>, Fault> {
        // The type's `Debug` would print the token, so the review lives only until it is encoded.
        let call = {
            let audiences = own_audience.then(|| token.claims().aud.clone());
            let spec = TokenReviewSpec { token: token.expose().to_owned(), audiences };
            self.post(format!("{ROOT}/tokenreviews"), &TokenReview { spec, ..TokenReview::default() })
        };
        let Reply { status } = call.send().await?;
        Ok(status.authenticated.then_some(status.user))
    }
}
