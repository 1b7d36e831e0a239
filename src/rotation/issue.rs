//! A new token, from its marker to the commit.
//!
//! A candidate lives only within one pass. Nobody else can commit it, so its own pass may undo it
//! without a ledger write; after a crash, the next pass finds a stray marker and fences first.

use super::{
    Fault, Intent, Observed, Problem, Reason, Step, Time,
    evidence::{Answer, Review, SlotState},
    ledger::{self, Check, Issued, Marker},
    memory::Task,
    observed::LedgerSecret,
    webhook::WebhookBinding,
};
use crate::{
    api::{Binding, Cause, Duration, RequestKind, RequestResult, Slot, Verification, names::ObjectKey},
    token::{BoundObject, Token},
};

#[derive(Clone, Debug, Eq, Hash, PartialEq)]
pub enum Candidate {
    Marked(Marker),
    Minted(Issued),
    Checked(Issued),
    /// It failed before the commit. Deleting its marker kills any token that was minted.
    Abandoned(Marker),
}

impl Candidate {
    pub fn marker(&self) -> Option<&Marker> {
        match self {
            Self::Marked(marker) | Self::Abandoned(marker) => Some(marker),
            Self::Minted(issued) | Self::Checked(issued) => issued.marker.as_ref(),
        }
    }
}

#[derive(Clone, Debug, Eq, Hash, PartialEq)]
pub struct MintRequest {
    pub service_account: ObjectKey,
    pub audiences: Vec<String>,
    pub lifetime: Duration,
    pub marker: Option<BoundObject>,
    pub webhook: Option<WebhookBinding>,
}

impl MintRequest {
    pub fn new(intent: &Intent, marker: Option<BoundObject>, webhook: Option<WebhookBinding>) -> Self {
        let derived = webhook.iter().map(|webhook| &webhook.audience);
        Self {
            service_account: intent.service_account.clone(),
            audiences: intent.asked.audiences.iter().chain(derived).cloned().collect(),
            lifetime: intent.asked.lifetime,
            marker,
            webhook,
        }
    }

    pub fn explain(&self, fault: &Fault) -> Problem {
        let account = &self.service_account;
        self.webhook.as_ref().and_then(|webhook| webhook.explain(fault, account)).unwrap_or_else(|| {
            Reason::MintFailed.because(format!("cannot mint a token for ServiceAccount {account}: {fault}"))
        })
    }
}

impl Observed {
    pub(super) fn begin_issue(&self, now: Time) -> Option<Step> {
        let intent = self.intent()?;
        if self.due(now).is_none() || !self.may_issue(intent) {
            return None;
        }
        let free_slot = Slot::BOTH.into_iter().find(|&slot| self.slots[slot as usize] == SlotState::Free);
        let first = match intent.binding {
            Binding::Marker => Step::CreateMarker(free_slot?),
            Binding::None | Binding::Webhook => self.mint(None)?,
        };
        if !self.rotation.has_finalizer() {
            return self.add_finalizer();
        }
        // A commit always replaces a ledger and never creates one: a create could succeed for a paused
        // operator just because someone has deleted the ledger that fenced it.
        Some(if self.ledger_secret == LedgerSecret::Absent {
            self.record(self.ledger.clone())
        } else {
            first
        })
    }

    fn may_issue(&self, intent: &Intent) -> bool {
        let has_somewhere_to_go =
            self.listed_targets().any(|target| target.standing(&self.rotation.owner).is_ok());
        // With one slot taken by someone else, a token could never be rotated. But consumers that have just
        // lost theirs get another.
        let is_replacement = self.ledger.current.is_none() && self.ledger.last_revision > 0;
        let is_in_the_way = |slot: &SlotState| match slot {
            SlotState::Foreign | SlotState::Unclaimed { .. } => !is_replacement,
            slot => matches!(slot, SlotState::Unread(_)),
        };
        self.may_try(&Task::Issue)
            && self.can_record()
            && !self.ledger.is_pending(RequestKind::Revoke)
            && !self.ledger.is_pending(RequestKind::Rollback)
            && self.preflight.as_ref().is_some_and(|preflight| preflight.allows_minting(self.key(), intent))
            && !self.slots.iter().any(is_in_the_way)
            && (has_somewhere_to_go || self.ledger.current.is_some())
    }

    pub(super) fn continue_issue(&self, now: Time) -> Option<Step> {
        match self.candidate.as_ref()? {
            Candidate::Marked(marker) => self.mint(Some(marker)),
            Candidate::Minted(issued) => issued.credential().map(Step::Check),
            Candidate::Checked(issued) => Some(self.commit(issued.clone(), now)),
            Candidate::Abandoned(marker) => Some(Step::DeleteMarker(marker.clone())),
        }
    }

    fn mint(&self, marker: Option<&Marker>) -> Option<Step> {
        let marker = marker
            .map(|marker| BoundObject { name: self.key().marker(marker.slot).name, uid: marker.uid.clone() });
        let webhook = self.preflight.as_ref()?.webhook_binding().cloned();
        Some(Step::Mint(MintRequest::new(self.intent()?, marker, webhook)))
    }

    fn commit(&self, issued: Issued, now: Time) -> Step {
        let mut ledger = self.ledger.clone();
        ledger.answer(
            RequestKind::Rotate,
            RequestResult::Done,
            format!("revision {} was issued", issued.revision),
        );
        ledger.hand_over(issued, self.due(now).unwrap_or(Cause::Scheduled));
        self.track_targets(&mut ledger);
        self.record(ledger)
    }

    /// Holds a new token's claims against what was asked for: a server that does not know a field, or
    /// an admission webhook, can hand out a token that would never die.
    pub(super) fn accept_minted(
        &self,
        request: &MintRequest,
        token: Token,
        now: Time,
    ) -> Result<Issued, Problem> {
        let intent = self.rotation.intent.as_ref().map_err(Clone::clone)?;
        let flaw = |flaw: &str| {
            Reason::TokenRejected
                .because(format!("the new token of ServiceAccount {} {flaw}", request.service_account))
        };
        let claims = token.claims();
        let is_bound = claims.kubernetes.secret == request.marker
            && request.webhook.as_ref().is_none_or(|webhook| webhook.is_in(claims));
        let marker = ledger::marker_of(&token, self.key(), intent).ok().filter(|_| is_bound);
        let marker =
            marker.ok_or_else(|| flaw("lacks the subject, binding or attestation that was asked for"))?;

        let consenting =
            self.preflight.as_ref().and_then(|preflight| preflight.account.as_ref().ok()?.as_ref());
        if claims.kubernetes.serviceaccount.as_ref().map(|bound| &bound.uid)
            != consenting.map(|account| &account.uid)
        {
            return Err(flaw("is for a newer ServiceAccount than the one that consented"));
        }
        if !request.audiences.iter().all(|audience| claims.aud.contains(audience)) {
            return Err(flaw("lacks an audience that was asked for"));
        }
        if token.expires_at().is_some_and(|expiry| expiry <= now) {
            return Err(flaw("has expired already, by the Date header of the API server's replies"));
        }
        let issued = Issued::new(self.ledger.last_revision + 1, token, marker, intent);
        Ok(Issued { asked: Some(intent.asked.clone()), ..issued.ok_or_else(|| flaw("has no expiry"))? })
    }

    pub(super) fn accept_review(&self, issued: &Issued, review: &Review) -> Result<Issued, Problem> {
        let intent = self.rotation.intent.as_ref().map_err(Clone::clone)?;
        let webhook = self.preflight.as_ref().and_then(|preflight| preflight.webhook_binding());
        let unconfirmed =
            webhook.zip(review.identity()).and_then(|(webhook, identity)| webhook.unconfirmed_by(identity));
        let result = match unconfirmed {
            Some(key) => {
                Err(Reason::TokenRejected.because(format!("has no matching {key} in its TokenReview")))
            }
            None => checked(issued, review, intent.verification),
        };
        result.map_err(|Problem { reason, message }| {
            reason.because(format!(
                "the new token of ServiceAccount {} was not delivered: it {message}",
                intent.service_account
            ))
        })
    }
}

/// The token with the result of its check, or why it must not be delivered, in words that follow "it".
pub(super) fn checked(
    issued: &Issued,
    review: &Review,
    verification: Verification,
) -> Result<Issued, Problem> {
    let rejected = |cause: String| Err(Reason::TokenRejected.because(cause));
    let mut refusal = 403;
    for answer in review.answers() {
        match (answer, review.gateway()) {
            // Even if a TokenReview accepts it: consumers may be sent the same way.
            (Answer::Rejected, Some(gateway)) => return rejected(format!("did not get through: {gateway}")),
            (Answer::Rejected, None) => return rejected("was rejected by the API server".to_owned()),
            (Answer::OtherUser(user), _) if review.identity().is_none() => {
                return rejected(format!("authenticates as {user:?}"));
            }
            (Answer::Refused(status), _) => refusal = *status,
            (Answer::Accepted(_) | Answer::OtherUser(_), _) => {}
        }
    }
    let check = match (review.identity(), verification) {
        (Some(_), _) => Check::Passed,
        (None, Verification::BestEffort) => Check::Skipped(refusal),
        (None, Verification::Required) => {
            return Err(Reason::ReviewRefused.because(format!(
                "cannot be checked, since the API server refused the review (HTTP {refusal}), and verification is \
                 Required: allow the operator to create tokenreviews"
            )));
        }
    };
    Ok(Issued { check, lacks_control: !issued.own_audience && !review.is_control(), ..issued.clone() })
}
