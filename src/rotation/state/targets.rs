//! The targets as they were read, and how far the current token got with each.

use super::{
    backoff::{Backoffs, Task},
    refusals::{self, explain},
};
use crate::{
    api::{
        Target,
        names::{self, ObjectKey},
    },
    delivery::{
        Endpoints, Owner, StoredSecret, existing,
        target::{self, Ownership, Receipt},
    },
    evidence::{Marker, marker_uid},
    fault::Found,
    rotation::problem::WarningReason,
    rotation::{
        checks::confirmation::{Awaited, Confirmation, Nudges, PushSecret},
        ledger::{Check, Issued, Ledger, Outgoing},
        problem::{Problem, Reason, Warning},
        spec::Rotation,
    },
    token::Token,
};

#[derive(Clone, Debug, Eq, Hash, PartialEq)]
pub struct TargetView {
    pub key: ObjectKey,
    /// Absent if only the ledger or the status names it.
    pub spec: Option<Target>,
    pub found: Found,
    pub confirmation: Confirmation,
    pub(super) carried: Vec<Token>,
}

#[derive(Debug, Eq, PartialEq)]
pub enum TargetProgress {
    /// There is no token to deliver, or it was not tried yet.
    Pending,
    Failed(Problem),
    /// It holds the token, but that cannot reach its consumer.
    NotPassedOn(Problem),
    /// It holds the token, and its consumer has yet to confirm that.
    Awaiting(Awaited),
    Delivered,
}

impl TargetView {
    pub fn new(key: ObjectKey, spec: Option<Target>, found: Found, push_secret: Found<PushSecret>) -> Self {
        let confirmation = Confirmation::new(&key, spec.as_ref(), push_secret);
        let mut view = Self { key, spec, found: Ok(None), confirmation, carried: Vec::new() };
        view.set(found);
        view
    }

    pub fn set(&mut self, found: Found) {
        self.found = found;
        self.carried = self.secret().map(target::carried_tokens).unwrap_or_default();
    }

    pub fn secret(&self) -> Option<&StoredSecret> {
        self.found.as_ref().ok()?.as_ref()
    }

    pub fn version(&self) -> Option<String> {
        self.secret().map(|secret| secret.version.clone())
    }

    /// Whether a passing fault hides it.
    pub fn is_unread(&self) -> bool {
        self.found.as_ref().is_err_and(|fault| !fault.is_refusal())
    }

    /// Whether the Secret may be changed at all, whatever it holds.
    pub fn consent(&self, owner: &Owner) -> Result<Ownership, Problem> {
        let secret = self.found.as_ref().map_err(|fault| Problem::unread(&self.key, fault))?;
        target::ownership(owner, &self.key, secret.as_ref())
            .map_err(|refusal| explain(&refusal, &self.key, owner))
    }

    /// On what terms it is given a token, or why it is not. Its content is judged only if `endpoints` are known.
    pub fn ownership(
        &self,
        owner: &Owner,
        ledger: &Ledger,
        endpoints: Option<&Endpoints>,
    ) -> Result<Ownership, Problem> {
        let obstacle = || existing::plan(self.spec.as_ref()?, self.secret()?, endpoints?).err();
        match (self.consent(owner), self.secret()) {
            (Ok(_), None) if ledger.consenting.contains(&self.key) => {
                Err(refusals::deleted(&self.key, owner))
            }
            (Ok(Ownership::Consenting), _) => {
                obstacle().map_or(Ok(Ownership::Consenting), |it| Err(refusals::in_the_way(&it, &self.key)))
            }
            (Err(problem), Some(secret))
                if problem.reason == Reason::TargetNoConsent
                    && target::has_no_marks(secret)
                    && !self.carried.is_empty()
                    && !self.has_a_strange_token(ledger) =>
            {
                let held = ledger.in_use().find(|issued| self.carries(issued)).map(|issued| issued.revision);
                Err(refusals::lost_annotations(&self.key, owner, held, obstacle().as_ref()))
            }
            (consent, _) => consent,
        }
    }

    pub fn carries(&self, issued: &Issued) -> bool {
        self.carried.iter().any(|token| issued.is(token))
    }

    /// The token in it that is bound to this marker.
    pub fn token_of(&self, marker: &Marker) -> Option<&Token> {
        self.carried.iter().find(|token| marker_uid(token) == Some(&marker.uid))
    }

    /// Whether someone has put a token in it that the ledger does not know.
    pub fn has_a_strange_token(&self, ledger: &Ledger) -> bool {
        let is_known = |token: &Token| {
            ledger.in_use().any(|issued| issued.is(token))
                || ledger.history().any(|record| record.credential_id == token.claims().credential_id())
        };
        !self.carried.is_empty() && !self.carried.iter().any(is_known)
    }

    /// Whoever can edit `cluster-info` chooses where consumers send their tokens, so a change is announced.
    pub fn address_change(&self, written: &StoredSecret) -> Option<Warning> {
        let server = |secret| target::delivered_server(self.spec.as_ref()?, secret);
        let (before, after) = (server(self.secret()?)?, server(written)?);
        let change = match () {
            () if before == after || self.carried.is_empty() => return None,
            () if before.url == after.url => "another CA or TLS name".to_owned(),
            () => format!("the address {:?}, in place of {:?}", after.url, names::shorten(&before.url, 256)),
        };
        Some(Warning::new(WarningReason::AddressChanged, format!("Secret {} was given {change}", self.key)))
    }

    pub(super) fn writable_secret(&self, owner: &Owner) -> Option<&StoredSecret> {
        self.secret().filter(|secret| target::ownership(owner, &self.key, Some(secret)).is_ok())
    }
}

/// The targets, with what it takes to judge them.
#[derive(Clone, Copy)]
pub struct Targets<'a> {
    pub all: &'a [TargetView],
    pub rotation: &'a Rotation,
    pub ledger: &'a Ledger,
    /// Absent until the preflight has run.
    pub(super) endpoints: Option<&'a Endpoints>,
    pub(super) backoffs: &'a Backoffs,
    pub(super) nudges: &'a Nudges,
}

impl<'a> Targets<'a> {
    /// Those in the spec.
    pub fn listed(self) -> impl Iterator<Item = &'a TargetView> {
        self.all.iter().filter(|target| target.spec.is_some())
    }

    pub fn not_backing_off(self) -> impl Iterator<Item = &'a TargetView> {
        self.all.iter().filter(move |target| self.backoffs.allow(&Task::Target(target.key.clone())))
    }

    pub fn ownership(self, target: &TargetView) -> Result<Ownership, Problem> {
        target.ownership(&self.rotation.owner, self.ledger, self.endpoints)
    }

    pub fn state(self, target: &TargetView) -> TargetProgress {
        if let Err(problem) = self.ownership(target) {
            return TargetProgress::Failed(problem);
        }
        if let Some(backoff) = self.backoffs.get(&Task::Target(target.key.clone())) {
            return TargetProgress::Failed(backoff.problem.clone());
        }
        let (Some(current), Some(secret), Some(receipt)) =
            (&self.ledger.current, target.secret(), self.receipt(target))
        else {
            return TargetProgress::Pending;
        };
        let failed_nudge = self.backoffs.get(&Task::Nudge(target.key.clone()));
        match target.confirmation.awaited(secret, current.revision, receipt.written_at, self.nudges) {
            Err(problem) => TargetProgress::NotPassedOn(problem),
            Ok(awaited) => match failed_nudge {
                Some(backoff) => TargetProgress::NotPassedOn(backoff.problem.clone()),
                None => awaited.map_or(TargetProgress::Delivered, TargetProgress::Awaiting),
            },
        }
    }

    /// The targets for which the previous token is kept.
    pub fn holding_back(self, previous: &Outgoing) -> impl Iterator<Item = &'a TargetView> {
        self.all.iter().filter(move |target| {
            self.may_carry(target, &previous.issued)
                || (previous.grace_ends_at.is_none() && self.is_unconfirmed(target))
        })
    }

    /// The receipt of a target that holds the current token, from its latest handover.
    fn receipt(self, target: &TargetView) -> Option<Receipt> {
        let current = self.ledger.current.as_ref()?;
        Receipt::of(target.secret()?)
            .filter(|receipt| receipt.handover == self.ledger.handover && target.carries(current))
    }

    /// Whether the target may still hand out the previous token, which must then not be revoked.
    fn may_carry(self, target: &TargetView, previous: &Issued) -> bool {
        if target.spec.is_none() && self.rotation.spec.is_ok() {
            return false;
        }
        if target.found.is_err() {
            return true;
        }
        if let Err(problem) = self.ownership(target) {
            return refusals::is_an_accident(&problem) && target.carries(previous);
        }
        if self.receipt(target).is_some() {
            return false;
        }
        // A paused operator can still write the previous token here, until our own write has landed or was
        // refused.
        let is_deliverable =
            self.ledger.current.as_ref().is_some_and(|current| current.check != Check::Unchecked);
        let was_refused =
            self.backoffs.get(&Task::Target(target.key.clone())).is_some_and(|backoff| backoff.is_refusal);
        target.carries(previous) || (target.spec.is_some() && is_deliverable && !was_refused)
    }

    fn is_unconfirmed(self, target: &TargetView) -> bool {
        target.confirmation.is_wanted()
            && self.ownership(target).is_ok()
            && self.state(target) != TargetProgress::Delivered
    }
}
