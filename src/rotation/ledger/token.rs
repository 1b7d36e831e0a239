//! What follows from the ledger's entry for one token.

use chrono::TimeDelta;

use super::schema::{Check, Issued, OpenProof, Retired};
use crate::{
    api::{Outcome, RetiredToken, TokenStatus, Verification},
    evidence::{Answer, Control, Credential, LEEWAY, Marker, Review, Slots},
    rotation::problem::{Problem, Reason},
    time::Time,
    token::Token,
};

impl Issued {
    /// A token of which only its entry in the status is known.
    pub fn without_token(named: &TokenStatus, marker: Option<Marker>) -> Self {
        let TokenStatus { revision, credential_id, issued_at, expires_at, .. } = named.clone();
        Self { revision, marker, credential_id, issued_at, expires_at, ..Self::default() }
    }

    pub fn lifetime(&self) -> TimeDelta {
        self.expires_at - self.issued_at
    }

    /// When it was issued, or else restored: a rollback gives it half of the life that it has left.
    pub fn current_since(&self) -> Time {
        self.restored_until.map_or(self.issued_at, |until| until - (self.expires_at - until))
    }

    pub fn credential(&self, control: Control) -> Option<Credential> {
        Some(Credential { token: self.token.clone()?, own_audience: self.own_audience, control })
    }

    /// Whether its marker is known to be deleted.
    pub fn has_lost_its_marker(&self, slots: &Slots) -> bool {
        self.marker.as_ref().is_some_and(|marker| slots.have_lost(marker))
    }

    /// Whether this is the token, which its marker tells even if its bytes were lost.
    pub fn is(&self, token: &Token) -> bool {
        match (&self.token, &self.marker) {
            (Some(own), _) => own == token,
            (None, Some(marker)) => marker.binds(token),
            (None, None) => false,
        }
    }

    pub fn status(&self, grace_ends_at: Option<Time>) -> TokenStatus {
        TokenStatus {
            revision: self.revision,
            slot: self.marker.as_ref().map(|marker| marker.slot),
            credential_id: self.credential_id.clone(),
            issued_at: self.issued_at,
            expires_at: self.expires_at,
            grace_ends_at,
            cause: None,
        }
    }

    /// Whether an entry of the status is about this token, whatever revision it gives.
    pub fn is_named_by(&self, named: &TokenStatus) -> bool {
        *named
            == TokenStatus {
                revision: named.revision,
                cause: named.cause.clone(),
                ..self.status(named.grace_ends_at)
            }
    }

    /// The token with the result of its check, or why it must not be delivered, in words that follow "it".
    pub fn checked(&self, review: &Review, verification: Verification) -> Result<Self, Problem> {
        let rejected = |cause: String| Err(Reason::TokenRejected.because(cause));
        let mut refusal = 403;
        for answer in review.answers() {
            match (answer, review.gateway()) {
                // Even if a TokenReview accepts it: consumers may be sent the same way.
                (Answer::Rejected, Some(gateway)) => {
                    return rejected(format!("did not get through: {gateway}"));
                }
                (Answer::Rejected, None) => return rejected("was rejected by the API server".to_owned()),
                (Answer::OtherUser(user), _) if review.identity().is_none() => {
                    return rejected(format!("authenticates as {user:?}"));
                }
                (Answer::Refused(status), _) => refusal = *status,
                (Answer::Accepted(_) | Answer::OtherUser(_) | Answer::Intercepted(_), _) => {}
            }
        }
        let check = match (review.identity(), verification) {
            (Some(_), _) => Check::Passed,
            (None, Verification::BestEffort) => Check::Skipped(refusal),
            (None, Verification::Required) => {
                return Err(Reason::ReviewRefused
                    .because(format!(
                        "cannot be checked, since the API server refused the review (HTTP {refusal}), and \
                         verification is Required"
                    ))
                    .with_hint("allow the operator to create tokenreviews"));
            }
        };
        Ok(Self { check, ..self.clone() })
    }
}

impl OpenProof {
    pub fn credential(&self, control: Control) -> Option<Credential> {
        Some(Credential { token: self.token.clone()?, own_audience: self.own_audience, control })
    }
}

impl Retired {
    /// The token as it was in use, with its bytes if its proof was still open.
    pub(super) fn into_issued(self, marker: Marker) -> Issued {
        let RetiredToken { revision, credential_id, issued_at, expires_at, .. } = self.record;
        let (token, own_audience) = self.proof.map_or((None, false), |open| (open.token, open.own_audience));
        let marker = Some(marker);
        Issued {
            revision,
            token,
            marker,
            credential_id,
            issued_at,
            expires_at,
            own_audience,
            ..Issued::default()
        }
    }

    /// For a token without a marker: when the API server stops accepting it.
    pub fn unrevocable_until(&self) -> Option<Time> {
        (self.record.outcome == Outcome::ValidUntilExpiry).then(|| self.record.expires_at + LEEWAY)
    }
}
