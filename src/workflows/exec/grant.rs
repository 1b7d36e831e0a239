//! One marker and its token, from the creation to the proof.

use std::{
    hash::{BuildHasher, RandomState},
    time::Duration,
};

use backon::Retryable;
use chrono::TimeDelta;
use tokio::time::timeout;

use super::{Request, signals::Signals};
use crate::{
    api::{self, names::ObjectKey},
    cluster::ObjectRef,
    delivery::StoredSecret,
    evidence::{Control, Credential, ExecMarker},
    fault::Fault,
    rotation::MintRequest,
    time::{Time, stamp},
    token::{BoundObject, Token},
    workflows::{
        Error,
        progress::Waiting,
        prover::{Loss, Prover},
        session::Session,
        wait::EVERY_SECOND,
    },
};

/// How long the look for a control may delay the marker's deletion.
const CONTROL_TIMEOUT: Duration = Duration::from_secs(2);

pub struct Grant<'a> {
    session: &'a Session,
    request: &'a Request,
    prover: &'a Prover<'a>,
    key: ObjectKey,
    marker: StoredSecret,
}

impl<'a> Grant<'a> {
    /// The marker has its expiry from the start, so that it is cleared after a `kill -9` at any point.
    pub async fn create(
        session: &'a Session,
        request: &'a Request,
        prover: &'a Prover<'a>,
    ) -> Result<Self, Error> {
        let key = ExecMarker::key(&request.account, RandomState::new().hash_one(std::process::id()));
        let expires_at = Some(prover.now() + TimeDelta::from(request.lifetime));
        let patch = ExecMarker { requester: request.requester.clone(), expires_at }.patch();
        match session.cluster.create_secret(&key, &patch).await {
            Ok(marker) => Ok(Self { session, request, prover, key, marker }),
            Err(fault) => {
                // The reply may have been lost. No token is bound to the marker, and nobody else knows its name.
                if !fault.is_refusal() && !fault.is_conflict() {
                    _ = session.cluster.delete_object(&ObjectRef::core("Secret", &key)).await;
                }
                Err(session.handle().cannot(format!("create Secret {key}"))(fault))
            }
        }
    }

    /// Mints the token, and fails unless it signs in as the ServiceAccount over the caller's route.
    pub async fn mint(&self) -> Result<Token, Error> {
        let (cluster, account) = (&self.session.cluster, &self.request.account);
        let request = MintRequest {
            service_account: account.clone(),
            audiences: Vec::new(),
            lifetime: self.request.lifetime,
            marker: Some(BoundObject { name: self.key.name.clone(), uid: self.marker.uid.clone() }),
            webhook: None,
        };
        let credential =
            Credential::new(cluster.mint(&request).await.map_err(|fault| request.explain(&fault))?);
        let review =
            cluster.check(&credential).await.map_err(self.session.handle().cannot("check the new token"))?;
        if !review.is_control() {
            let cause = review.gateway().unwrap_or_else(|| "the new token is rejected".to_owned());
            return Err(Error::failed(format!("the command would not run as {account}: {cause}"))
                .with_hint("use a context that reaches the API server itself"));
        }
        Ok(credential.token)
    }

    /// Says what the server has granted.
    pub async fn announce(&self, token: &Token) {
        let Request { account, lifetime, requester, .. } = self.request;
        let (cluster, progress) = (self.session.handle(), &self.session.progress);
        let granted = token.expires_at().zip(token.issued_at()).map(|(expires, issued)| expires - issued);
        if let Some(granted) = granted.map(api::Duration::saturating_from).filter(|it| it < lifetime) {
            progress.warn(&format!("{cluster} grants only {granted}, and not the {lifetime} of --for"));
            // Without the right to patch it, a marker that is left over is only cleared later.
            let patch = ExecMarker { requester: requester.clone(), expires_at: token.expires_at() }.patch();
            _ = cluster.cluster.write_secret(&self.key, Some(&self.marker.version), &patch).await;
        }
        let until = token.expires_at().map(|time| format!(", until {} at the latest", stamp(time)));
        progress.note(&format!("Running as {account} on {cluster}{}.", until.unwrap_or_default()));
    }

    /// For a token that no command has seen, which needs no proof.
    pub async fn discard(self) {
        if let Err(fault) = self.delete().await {
            self.session.progress.warn(&format!(
                "Secret {} is left, though its token was shown to nobody ({fault}): {}",
                self.key,
                self.command_to_delete()
            ));
        }
    }

    pub async fn revoke(self, token: &Token, signals: &mut Signals) -> Result<(), Error> {
        let (progress, account) = (&*self.session.progress, &self.request.account);
        let id = token.claims().credential_id().map(|id| format!(" {id}")).unwrap_or_default();
        let subject = format!("token{id} of {account}");
        let _waiting = Waiting::start(progress, "revoking the token");

        let is_accepted = if self.request.awaits_proof { self.is_accepted(token).await } else { None };
        let has_leeway = self.delete_patiently(signals).await.map_err(|cause| {
            let until = token.expires_at().map(|time| format!(" until {}", stamp(time))).unwrap_or_default();
            Error::failed(format!("the {subject} may work{until}, since its marker was not deleted: {cause}"))
                .with_hint(format!("to kill it, run `{}`", self.command_to_delete()))
        })?;
        if has_leeway {
            progress.warn(&format!(
                "a finalizer keeps Secret {}, so the token works for another minute",
                self.key
            ));
        }
        let loss = Loss {
            at: Some(self.prover.now()),
            has_leeway,
            may_be_cached_anew: self.request.awaits_proof && is_accepted.is_none(),
            ..Loss::default()
        };
        if !self.request.awaits_proof {
            let wait = api::Duration::saturating_from(self.prover.time_to_outwait(loss));
            progress.note(&format!("The {subject} has lost its marker, and should be dead within {wait}."));
            return Ok(());
        }

        progress.waiting(Some("waiting for the proof that the token is dead"));
        let proof =
            signals.unless_stopped_twice(progress, self.prove(token, loss, is_accepted == Some(true)));
        let rejected_at = proof.await.flatten().map_err(|cause| {
            Error::failed(format!("the marker of the {subject} is deleted, but there is no proof: {cause}"))
                .with_hint(format!(
                    "if the marker is still there, `{}` kills the token",
                    self.command_to_delete()
                ))
        })?;
        progress.note(&format!("The {subject} is dead: it was rejected at {}.", stamp(rejected_at)));
        Ok(())
    }

    /// The check at the mint is too old to be the proof's control. Absent if no answer came.
    async fn is_accepted(&self, token: &Token) -> Option<bool> {
        let credential = Credential::new(token.clone());
        Some(timeout(CONTROL_TIMEOUT, self.session.cluster.probe(&credential)).await.ok()?.ok()?.is_control())
    }

    async fn prove(&self, token: &Token, loss: Loss, was_accepted: bool) -> Result<Time, String> {
        let control =
            if was_accepted || self.accepts_another().await { Control::Seen } else { Control::Caller };
        let credential = Credential { control, ..Credential::new(token.clone()) };
        self.prover.prove(loss, Some(&credential)).await.rejection()
    }

    /// A token that has expired or was revoked meanwhile is no control, so a second one stands in.
    async fn accepts_another(&self) -> bool {
        let Ok(spare) = Self::create(self.session, self.request, self.prover).await else { return false };
        let is_accepted = spare.mint().await.is_ok();
        spare.discard().await;
        is_accepted
    }

    /// Like [`Self::delete`], but retries a fault that may pass. No signal cancels the first try.
    async fn delete_patiently(&self, signals: &mut Signals) -> Result<bool, String> {
        let may_pass = |fault: &Fault| !fault.is_refusal() && fault.status != Some(401);
        let fault = match self.delete().await {
            Err(fault) if may_pass(&fault) => fault,
            deleted => return deleted.map_err(|fault| Error::from(fault).to_string()),
        };
        let progress = &*self.session.progress;
        progress.warn(&format!("cannot delete Secret {} yet: {fault}", self.key));
        let retries = timeout(self.prover.timeout(), (|| self.delete()).retry(EVERY_SECOND).when(may_pass));
        let deleted = signals.unless_stopped_twice(progress, retries).await?.unwrap_or(Err(fault));
        deleted.map_err(|fault| Error::from(fault).to_string())
    }

    /// Returns whether finalizers keep the marker.
    async fn delete(&self) -> Result<bool, Fault> {
        Ok(self.prover.delete(&self.key, &self.marker.uid).await?.is_some())
    }

    fn command_to_delete(&self) -> String {
        let ObjectKey { namespace, name } = &self.key;
        format!("kubectl delete secret {name} -n {namespace}{}", self.request.flags)
    }
}
