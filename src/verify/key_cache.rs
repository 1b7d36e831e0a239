//! Keeps the signing keys fresh, and limits how often a caller can make the verifier fetch them.

use std::{sync::Arc, time::Duration};

use tokio::{
    sync::{Mutex, OwnedMutexGuard, watch},
    task::JoinHandle,
    time::Instant,
};

use super::{
    api_server::ApiServer,
    error::{CallFailed, Cause},
    keys::{KeySet, Unverified},
};

/// The pause after each fetch, since anyone can send a token with an unknown key id. It is also the
/// longest that a newly published key is refused.
pub(super) const FETCH_PAUSE: Duration = Duration::from_secs(5);

pub(super) struct KeyCache {
    server: ApiServer,
    max_age: Duration,
    cached: watch::Sender<Cached>,
    /// When the last fetch ended. It is locked during a fetch, so there is one at a time.
    last_attempt: Arc<Mutex<Instant>>,
}

#[derive(Clone)]
struct Cached {
    keys: Arc<KeySet>,
    fetched_at: Instant,
    /// Why the last fetch failed, if it did.
    outage: Option<CallFailed>,
}

impl Cached {
    fn fresh(keys: KeySet) -> Self {
        Self { keys: Arc::new(keys), fetched_at: Instant::now(), outage: None }
    }
}

impl KeyCache {
    pub async fn fill(server: ApiServer, max_age: Duration) -> Result<Self, Cause> {
        let keys = server.keys().await?;
        if keys.is_empty() {
            return Err(Cause::NoUsableKey);
        }
        let cached = watch::Sender::new(Cached::fresh(keys));
        Ok(Self { server, max_age, cached, last_attempt: Arc::new(Mutex::new(Instant::now())) })
    }

    /// The keys to judge this token by, fetched again first if they are old or lack its key.
    pub async fn keys_for(&self, token: &Unverified<'_>) -> Result<Arc<KeySet>, Cause> {
        let cached = self.cached.borrow().clone();
        if cached.keys.has_key_for(token) {
            if cached.fetched_at.elapsed() < self.max_age {
                return Ok(cached.keys);
            }
            if cached.outage.is_some() {
                // The last fetch failed, so retry in the background and do not delay this request.
                if let Ok(turn) = self.last_attempt.clone().try_lock_owned() {
                    self.fetch_if_due(turn);
                }
                return Ok(cached.keys);
            }
        }

        let turn = self.last_attempt.clone().lock_owned().await;
        if let Some(fetch) = self.fetch_if_due(turn)
            && let Err(error) = fetch.await
        {
            tracing::error!(%error, "the fetch of the signing keys was cut short");
        }
        let cached = self.cached.borrow().clone();
        match cached.outage {
            Some(failure) if !cached.keys.has_key_for(token) => Err(Cause::KeysOutOfReach(failure)),
            _ => Ok(cached.keys),
        }
    }

    /// The fetch is a task of its own. Otherwise a caller could cancel each fetch by disconnecting,
    /// and so keep a withdrawn key in the cache.
    fn fetch_if_due(&self, mut last_attempt: OwnedMutexGuard<Instant>) -> Option<JoinHandle<()>> {
        if last_attempt.elapsed() < FETCH_PAUSE {
            return None;
        }
        let (server, cached) = (self.server.clone(), self.cached.clone());
        Some(tokio::spawn(async move {
            match server.keys().await {
                Ok(keys) => cached.send_modify(|cached| *cached = Cached::fresh(keys)),
                Err(error) => {
                    tracing::warn!(%error, "keeping the cached signing keys");
                    cached.send_modify(|cached| cached.outage = Some(error));
                }
            }
            *last_attempt = Instant::now();
        }))
    }
}
