//! The checks in their order, and how they are configured.

use std::{fmt, sync::Arc, time::Duration};

use chrono::Utc;
use jsonwebtoken::crypto::CryptoProvider;

use super::{
    Caller, Error, Webhook, api_server::ApiServer, error::Cause, key_cache::KeyCache, keys::Unverified,
    policy::Policy,
};
use crate::token::username;

/// A fetch of the keys and a TokenReview both fit in a webhook's default `timeoutSeconds` of 10.
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(3);
/// Half the life of a webhook-bound token.
const DEFAULT_MAX_KEY_AGE: Duration = Duration::from_secs(300);

/// Verifies the tokens sent to one webhook endpoint. Clones share the cached keys.
#[derive(Clone)]
pub struct Verifier(Arc<Inner>);

struct Inner {
    policy: Policy,
    keys: KeyCache,
    reviewer: Option<ApiServer>,
}

impl Verifier {
    /// Starts a verifier for tokens with this audience that are bound to this webhook configuration.
    ///
    /// The audience is the webhook's `clientConfig.url`, or `https://<name>.<namespace>.svc:<port><path>`
    /// for a Service. It is compared exactly: write the port even if it is 443, and `/` for no path.
    pub fn builder(audience: impl Into<String>, webhook: Webhook) -> Builder {
        Builder {
            policy: Policy { audience: audience.into(), webhook, marker_bound_users: Vec::new() },
            token_review: false,
            timeout: DEFAULT_TIMEOUT,
            max_key_age: DEFAULT_MAX_KEY_AGE,
        }
    }

    /// Checks that the token is valid for this webhook and covers `api_group`. The core group is `""`.
    ///
    /// In a webhook, prefer [`layer`](Self::layer), which also checks that the objects under review
    /// are of the group that the request claims.
    pub async fn verify(&self, token: &str, api_group: &str) -> Result<Caller, Error> {
        let caller = self.authenticate(token).await.map_err(Error)?;
        caller.may_ask_about(api_group).map_err(Error)?;
        Ok(caller)
    }

    pub(super) async fn authenticate(&self, token: &str) -> Result<Caller, Cause> {
        let Inner { policy, keys, reviewer } = &*self.0;
        let unverified = Unverified::parse(token)?;
        let keys = keys.keys_for(&unverified).await?;
        let claims = keys.check_signature(&unverified)?;
        let caller = policy.judge(claims, &keys.issuer, Utc::now().timestamp())?;
        // Last, so that a caller without a signed token cannot cause a call to the API server.
        if let Some(reviewer) = reviewer
            && !reviewer.accepts(token, &policy.audience).await?
        {
            return Err(Cause::RejectedByReview);
        }
        Ok(caller)
    }
}

impl fmt::Debug for Verifier {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Verifier").field("policy", &self.0.policy).finish_non_exhaustive()
    }
}

/// The options of a [`Verifier`].
#[derive(Clone, Debug)]
#[must_use]
pub struct Builder {
    policy: Policy,
    token_review: bool,
    timeout: Duration,
    max_key_age: Duration,
}

impl Builder {
    /// Also accepts this ServiceAccount's Secret-bound tokens with the webhook's audience, for every
    /// API group. This is for clusters that cannot bind a token to a webhook configuration.
    ///
    /// Whoever may request tokens for the ServiceAccount can then call the webhook. Call this once for each
    /// ServiceAccount.
    pub fn allow_marker_bound(mut self, namespace: &str, service_account: &str) -> Self {
        self.policy.marker_bound_users.push(username(namespace, service_account));
        self
    }

    /// Whether to confirm each token with a TokenReview. Off by default.
    ///
    /// Only a review sees that a token has been revoked. It needs `create` on `tokenreviews`, costs a
    /// call for each request, and fails while the API server is down.
    pub fn token_review(mut self, enabled: bool) -> Self {
        self.token_review = enabled;
        self
    }

    /// The deadline for each call to the API server. The default is 3 seconds.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.timeout = timeout;
        self
    }

    /// The age at which the keys are fetched again, which is how long a withdrawn key goes on working.
    /// The default is 5 minutes. Fetches are at least 5 seconds apart, whatever this says.
    pub fn max_key_age(mut self, age: Duration) -> Self {
        self.max_key_age = age;
        self
    }

    /// Fetches the issuer and the signing keys from the client's API server, and fails if it cannot.
    pub async fn connect(self, client: kube::Client) -> Result<Verifier, Error> {
        // Without a provider, jsonwebtoken would panic at the first token.
        CryptoProvider::try_get_default().ok_or(Error(Cause::NoCryptoProvider))?;
        let server = ApiServer { client, timeout: self.timeout };
        let keys = KeyCache::fill(server.clone(), self.max_key_age).await.map_err(Error)?;
        let reviewer = self.token_review.then_some(server);
        Ok(Verifier(Arc::new(Inner { policy: self.policy, keys, reviewer })))
    }
}
