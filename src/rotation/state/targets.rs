//! The targets as they were read, and how far the current token got with each.

use chrono::TimeDelta;

use super::{
    backoff::{Backoffs, Task},
    pods::{Content, PodGate, PodWait, PodWaits},
    refusals::{self, explain},
};
use crate::{
    api::{
        Target, TargetState,
        names::{self, ObjectKey},
    },
    delivery::{
        Endpoints, Owner, Server, StoredSecret, existing,
        target::{self, Ownership, Receipt},
    },
    evidence::Marker,
    fault::Found,
    rotation::{
        checks::confirmation::{Awaited, Confirmation, Nudges, PushSecret},
        ledger::{Check, Issued, Ledger, Outgoing},
        problem::{Problem, Reason, Warning, WarningReason},
        spec::Rotation,
    },
    token::Token,
};

/// Without `awaitPods`, the status does not show a restart that is yet to begin.
const RESTARTS_BEGIN_WITHIN: TimeDelta = TimeDelta::minutes(15);

#[derive(Clone, Debug, Eq, Hash, PartialEq)]
pub struct TargetView {
    pub key: ObjectKey,
    /// Absent if only the ledger or the status names it.
    pub spec: Option<Target>,
    pub found: Found,
    pub confirmation: Confirmation,
    pub(super) carried: Vec<Token>,
    server: Option<Server>,
}

#[derive(Debug, Eq, PartialEq)]
pub enum TargetProgress {
    /// It does not hold the current token yet: there is none, or its delivery is held back or was not tried.
    Pending,
    Failed(Problem),
    /// It holds the token, but that cannot reach its consumer.
    NotPassedOn(Problem),
    /// It holds the token, and its consumer has yet to confirm that.
    Awaiting(Awaited),
    /// It holds the token, and Pods from before that may still run.
    AwaitingPods,
    Delivered,
}

impl TargetView {
    pub fn new(key: ObjectKey, spec: Option<Target>, found: Found, push_secret: Found<PushSecret>) -> Self {
        let confirmation = Confirmation::new(&key, spec.as_ref(), push_secret);
        let mut view = Self { key, spec, found: Ok(None), confirmation, carried: Vec::new(), server: None };
        view.set(found);
        view
    }

    pub fn set(&mut self, found: Found) {
        self.found = found;
        self.carried = self.secret().map(target::carried_tokens).unwrap_or_default();
        self.server =
            self.spec.as_ref().zip(self.secret()).and_then(|(spec, it)| target::delivered_server(spec, it));
    }

    pub fn awaits_pods(&self) -> bool {
        self.spec.as_ref().is_some_and(|spec| spec.await_pods != Some(false))
    }

    pub fn secret(&self) -> Option<&StoredSecret> {
        self.found.as_ref().ok()?.as_ref()
    }

    pub fn version(&self) -> Option<String> {
        self.secret().map(|secret| secret.version.clone())
    }

    /// Whether a transient fault hides it.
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
            (Ok(Ownership::Own), Some(secret)) => {
                let obstacle = self.spec.as_ref().and_then(|spec| existing::obstacle_in_own(spec, secret));
                obstacle.map_or(Ok(Ownership::Own), |it| Err(refusals::in_the_way(&it, &self.key)))
            }
            (Err(problem), Some(secret))
                if problem.reason == Reason::TargetNoConsent
                    && target::has_no_marks(secret)
                    && !self.carried.is_empty()
                    && !self.has_an_unknown_token(ledger) =>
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
        self.carried.iter().find(|token| marker.binds(token))
    }

    /// Whether someone has put a token in it that the ledger does not know.
    pub fn has_an_unknown_token(&self, ledger: &Ledger) -> bool {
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
        if before == after || self.carried.is_empty() {
            return None;
        }
        let change = if before.url == after.url {
            "another CA or TLS name".to_owned()
        } else {
            format!("the address {:?}, in place of {:?}", after.url, names::shorten(&before.url, 256))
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
    pub(super) pods: &'a PodWaits,
}

impl<'a> Targets<'a> {
    /// The targets in the spec.
    pub fn listed(self) -> impl Iterator<Item = &'a TargetView> {
        self.all.iter().filter(|target| target.spec.is_some())
    }

    pub fn not_backing_off(self) -> impl Iterator<Item = &'a TargetView> {
        self.all.iter().filter(move |target| self.backoffs.allow(&Task::Target(target.key.clone())))
    }

    pub fn ownership(self, target: &TargetView) -> Result<Ownership, Problem> {
        target.ownership(&self.rotation.owner, self.ledger, self.endpoints)
    }

    /// Pods come before the other gates, so that any other state in the status says that they have followed.
    pub fn state(self, target: &TargetView) -> TargetProgress {
        match self.confirmation(target) {
            TargetProgress::Awaiting(_) | TargetProgress::Delivered
                if self.awaited_pods(target).is_some() =>
            {
                TargetProgress::AwaitingPods
            }
            progress => progress,
        }
    }

    /// The target's state, apart from its Pods.
    pub fn confirmation(self, target: &TargetView) -> TargetProgress {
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

    /// Absent until the target has been seen with the current token.
    pub fn pod_gate(self, target: &TargetView) -> Option<&'a PodGate> {
        self.pods.gate(&target.key, self.ledger)
    }

    pub fn pod_waits(self) -> impl Iterator<Item = (&'a TargetView, &'a PodWait)> {
        self.listed().filter_map(move |target| Some((target, self.pod_wait(target)?)))
    }

    pub fn awaited_pods(self, target: &TargetView) -> Option<&'a PodWait> {
        self.pod_wait(target).filter(|_| target.awaits_pods())
    }

    fn pod_wait(self, target: &TargetView) -> Option<&'a PodWait> {
        self.content(target).and(self.pod_gate(target)?.wait())
    }

    /// What a target holds for its Pods. Absent for the hub's credential, which only the operator reads, and
    /// for a deleted rotation, which leaves nothing for a Pod to follow.
    pub(super) fn content(self, target: &TargetView) -> Option<Content> {
        let Self { rotation, ledger, .. } = self;
        target
            .writable_secret(&rotation.owner)
            .filter(|_| !rotation.renews_credential() && !rotation.is_deleted)?;
        Content::of(ledger, target.server.as_ref(), self.receipt(target)?.written_at)
    }

    /// Whether the status says that the target's Pods have followed it to the current token. The status can be
    /// behind, so it is not believed while the previous token's grace or a restart may depend on it.
    pub(super) fn had_no_old_pods(self, target: &TargetView, written_ago: TimeDelta) -> bool {
        use TargetState::{AwaitingAck, AwaitingPush, Delivered};
        let Self { rotation, ledger, .. } = self;
        let revision = ledger.current.as_ref().map(|current| current.revision);
        let mut published = rotation.status.targets.iter();
        let is_in_grace = ledger.previous.as_ref().map(|previous| previous.grace_ends_at.is_some());
        let may_be_believed = match target.awaits_pods() {
            true => is_in_grace != Some(false),
            false => is_in_grace.is_none() && written_ago > RESTARTS_BEGIN_WITHIN,
        };
        may_be_believed
            && published.any(|it| {
                (&it.namespace, &it.name, it.revision) == (&target.key.namespace, &target.key.name, revision)
                    && matches!(it.state, Delivered | AwaitingAck | AwaitingPush)
            })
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

    /// Whether one of the three gates is open: the acknowledgement, the push or the Pods.
    fn is_unconfirmed(self, target: &TargetView) -> bool {
        let progress = self.confirmation(target);
        // After the ledger's loss, a target that has the current token is written again before its Pods are listed.
        let has_unknown_pods = progress == TargetProgress::Pending
            && target.awaits_pods()
            && self.ledger.current.as_ref().is_some_and(|current| target.carries(current));
        let awaits_a_confirmation = target.confirmation.is_wanted()
            && self.ownership(target).is_ok()
            && progress != TargetProgress::Delivered;
        // Pods keep their token even if the target has since been deleted, or has withdrawn its consent.
        let wait = self.pod_gate(target).and_then(PodGate::wait).filter(|_| target.awaits_pods());
        has_unknown_pods || awaits_a_confirmation || wait.is_some_and(PodWait::needs_the_previous_token)
    }
}
