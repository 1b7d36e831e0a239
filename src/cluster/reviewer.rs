//! Asks the API server what it makes of a token.

use std::time::Duration;

use serde::Deserialize;
use serde_json::json;
use tokio::time::{Instant, sleep};

use super::Cluster;
use crate::{
    rotation::{Credential, Fault, Identity, Verdict},
    token::Token,
};

/// Slot names are reused, so a server whose cache still has the old marker rejects a good token for a
/// moment: up to 2 s with a lagging etcd.
const NEW_TOKEN_PATIENCE: Duration = Duration::from_secs(5);

#[derive(Deserialize)]
struct Review {
    status: ReviewStatus,
}

#[derive(Deserialize)]
struct ReviewStatus {
    #[serde(default)]
    authenticated: bool,
    #[serde(default, alias = "userInfo")]
    user: Identity,
}

impl Cluster {
    /// Who a new token is.
    pub async fn check(&self, credential: &Credential) -> Result<Verdict, Fault> {
        let give_up_at = Instant::now() + NEW_TOKEN_PATIENCE;
        let mut pause = Duration::from_millis(50);
        loop {
            let verdict = match self.review(credential).await? {
                Verdict::Unjudged(_) if !credential.own_audience => self.token_review(credential).await?,
                verdict => verdict,
            };
            if verdict != Verdict::Rejected || Instant::now() >= give_up_at {
                return Ok(verdict);
            }
            sleep(pause.min(give_up_at - Instant::now())).await;
            pause *= 3;
        }
    }

    /// Whether a token is accepted.
    pub async fn probe(&self, credential: &Credential) -> Result<Verdict, Fault> {
        Ok(match self.review(credential).await? {
            // The server got as far as asking what the token may do, so it knows whose it is.
            Verdict::Unjudged(_) if !credential.own_audience => Verdict::Accepted(None),
            verdict => verdict,
        })
    }

    async fn review(&self, credential: &Credential) -> Result<Verdict, Fault> {
        if credential.own_audience {
            self.token_review(credential).await
        } else {
            self.self_review(&credential.token).await
        }
    }

    async fn self_review(&self, token: &Token) -> Result<Verdict, Fault> {
        let body = json!({"apiVersion": "authentication.k8s.io/v1", "kind": "SelfSubjectReview"});
        let review = self.post("/apis/authentication.k8s.io/v1/selfsubjectreviews", &body).bearer(token);
        match review.send::<Review>().await {
            Ok(review) => Ok(Verdict::Accepted(Some(review.status.user))),
            Err(fault) if fault.status == Some(401) => Ok(Verdict::Rejected),
            Err(fault) => unjudged(fault),
        }
    }

    /// Here a 401 is about the caller's own credentials, and says nothing of the token.
    async fn token_review(&self, Credential { token, own_audience }: &Credential) -> Result<Verdict, Fault> {
        let audiences = own_audience.then_some(&token.claims().aud);
        let spec = json!({"token": token.expose(), "audiences": audiences});
        let body = json!({"apiVersion": "authentication.k8s.io/v1", "kind": "TokenReview", "spec": spec});
        match self.post("/apis/authentication.k8s.io/v1/tokenreviews", &body).send::<Review>().await {
            Ok(Review { status }) if status.authenticated => Ok(Verdict::Accepted(Some(status.user))),
            Ok(_) => Ok(Verdict::Rejected),
            Err(fault) => unjudged(fault),
        }
    }
}

/// Only a refusal lets a check be skipped. A server that is failing will answer later.
fn unjudged(fault: Fault) -> Result<Verdict, Fault> {
    match fault.status {
        Some(status @ (403 | 404)) => Ok(Verdict::Unjudged(status)),
        _ => Err(fault),
    }
}
