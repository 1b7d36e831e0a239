//! Each target's state, and the steps that deliver to it or let it go.

use super::{
    Found, Notice, Observed, Problem, Reason, Step, Time,
    ledger::{Check, Issued},
    memory::Task,
    observed::{LedgerSecret, unread},
};
use crate::{
    api::{
        Target, annotation,
        names::{self, ObjectKey},
    },
    delivery::{
        Owner, StoredSecret,
        push::{NUDGE, Progress, PushSecret},
        target::{self, Delivery, Receipt, Refusal, Standing},
    },
    token::Token,
};

/// For one write of a target. More would mean that something takes the annotation off again.
const MAX_NUDGES: u32 = 3;

/// A target as it was read.
#[derive(Clone, Debug, Eq, Hash, PartialEq)]
pub struct TargetView {
    pub key: ObjectKey,
    /// Absent if only the ledger or the status names it.
    pub(super) spec: Option<Target>,
    pub(super) found: Found,
    pub(super) carried: Vec<Token>,
    pub(super) push_secret: Found<PushSecret>,
}

/// How far the current token got with a target.
#[derive(Debug, Eq, PartialEq)]
pub enum TargetState {
    /// There is no token to deliver, or it was not tried yet.
    Pending,
    Failed(Problem),
    /// It holds the token, but its PushSecret cannot pass it on.
    PushFailed(Problem),
    AwaitingPush,
    AwaitingAck,
    Delivered,
}

impl TargetView {
    pub fn new(key: ObjectKey, spec: Option<Target>, found: Found, push_secret: Found<PushSecret>) -> Self {
        let mut view = Self { key, spec, found: Ok(None), carried: Vec::new(), push_secret };
        view.set(found);
        view
    }

    pub(super) fn set(&mut self, found: Found) {
        self.found = found;
        self.carried = self.secret().map(target::carried_tokens).unwrap_or_default();
    }

    pub(super) fn secret(&self) -> Option<&StoredSecret> {
        self.found.as_ref().ok()?.as_ref()
    }

    pub(super) fn version(&self) -> Option<String> {
        self.secret().map(|secret| secret.version.clone())
    }

    pub fn standing(&self, owner: &Owner) -> Result<Standing, Problem> {
        let secret = self.found.as_ref().map_err(|fault| unread(&self.key, fault))?;
        target::standing(owner, &self.key, secret.as_ref())
            .map_err(|refusal| explain(&refusal, &self.key, owner))
    }

    pub(super) fn writable_secret(&self, owner: &Owner) -> Option<&StoredSecret> {
        self.secret().filter(|secret| target::standing(owner, &self.key, Some(secret)).is_ok())
    }

    /// Whoever can edit `cluster-info` chooses where consumers send their tokens, so a change is announced.
    pub(super) fn address_change(&self, written: &StoredSecret) -> Option<Notice> {
        let server = |secret| target::delivered_server(self.spec.as_ref()?, secret);
        let (before, after) = (server(self.secret()?)?, server(written)?);
        let change = match () {
            () if before == after || self.carried.is_empty() => return None,
            () if before.url == after.url => "another CA or TLS name".to_owned(),
            () => format!("the address {:?}, in place of {:?}", after.url, names::shorten(&before.url, 256)),
        };
        Some(Notice::warning("AddressChanged", format!("Secret {} was given {change}", self.key)))
    }

    pub(super) fn carries(&self, issued: &Issued) -> bool {
        self.carried.iter().any(|token| issued.is(token))
    }

    fn is_acknowledged(&self, revision: i64) -> bool {
        let acknowledged =
            self.secret().and_then(|secret| target::annotated_revision(secret, annotation::ACKNOWLEDGED));
        self.spec.as_ref().is_none_or(|spec| !spec.await_ack) || acknowledged == Some(revision)
    }

    fn push_secret_name(&self) -> Option<&str> {
        Some(&self.spec.as_ref()?.push_secret.as_ref()?.name)
    }

    /// The target's PushSecret, if it has one, or why that cannot serve.
    pub fn usable_push_secret(&self) -> Result<Option<&PushSecret>, Problem> {
        let Some(name) = self.push_secret_name() else { return Ok(None) };
        let problem = |reason: Reason, cause: &str| {
            Err(reason.because(format!(
                "the PushSecret {} of Secret {} {cause}",
                self.key.sibling(name),
                self.key
            )))
        };
        match &self.push_secret {
            Ok(Some(push)) => match push.flaw(&self.key.name) {
                None => Ok(Some(push)),
                Some(flaw) => problem(Reason::PushSecretUnusable, &flaw),
            },
            Ok(None) => problem(
                Reason::PushSecretUnusable,
                "does not exist: create it, with External Secrets installed, or remove pushSecret from the spec",
            ),
            Err(fault) if fault.is_forbidden() => {
                problem(Reason::MissingPermission, &format!("cannot be read: {fault}"))
            }
            Err(fault) => problem(Reason::ApiError, &format!("cannot be read: {fault}")),
        }
    }
}

pub fn explain(refusal: &Refusal, key: &ObjectKey, owner: &Owner) -> Problem {
    let ObjectKey { namespace, name } = key;
    let consent = format!(
        "kubectl -n {namespace} annotate --overwrite secret {name} {}={}",
        annotation::ACCEPT_FROM,
        owner.key
    );
    match refusal {
        Refusal::Elsewhere => Reason::TargetNoConsent.because(format!(
            "Secret {key} does not exist or has not consented to be written. It is in another namespace, so its \
             owner must create it and consent: {consent}"
        )),
        Refusal::NoConsent => Reason::TargetNoConsent
            .because(format!("Secret {key} exists and has not consented to be written: {consent}")),
        Refusal::NotOpaque => Reason::TargetConflict
            .because(format!("Secret {key} is not of type Opaque and is never written: choose another name")),
        Refusal::TakenBy(other) => Reason::TargetConflict
            .because(format!("Secret {key} belongs to the rotation {other}: choose another name")),
    }
}

impl Observed {
    /// The targets in the spec.
    pub(super) fn listed_targets(&self) -> impl Iterator<Item = &TargetView> {
        self.targets.iter().filter(|target| target.spec.is_some())
    }

    /// The current token, if it is checked and alive.
    fn deliverable(&self, now: Time) -> Option<&Issued> {
        self.ledger.current.as_ref().filter(|current| {
            current.check != Check::Unchecked
                && now < current.expires_at
                && !self.has_lost_its_marker(current)
        })
    }

    /// The receipt of a target that holds the current handover.
    fn receipt(&self, target: &TargetView) -> Option<Receipt> {
        let current = self.ledger.current.as_ref()?;
        Receipt::of(target.secret()?)
            .filter(|receipt| receipt.handover == self.ledger.handover && target.carries(current))
    }

    pub(super) fn target_state(&self, target: &TargetView) -> TargetState {
        if let Err(problem) = target.standing(&self.rotation.owner) {
            return TargetState::Failed(problem);
        }
        if let Some(setback) = self.setback(&Task::Target(target.key.clone())) {
            return TargetState::Failed(setback.problem.clone());
        }
        let (Some(current), Some(receipt)) = (&self.ledger.current, self.receipt(target)) else {
            return TargetState::Pending;
        };
        let progress = match (target.usable_push_secret(), self.setback(&Task::Nudge(target.key.clone()))) {
            (Err(problem), _) => return TargetState::PushFailed(problem),
            (_, Some(setback)) => return TargetState::PushFailed(setback.problem.clone()),
            (Ok(push), None) => push.map(|push| push.progress(current.revision, receipt.written_at)),
        };
        match progress {
            Some(Progress::Failing(cause)) => {
                TargetState::PushFailed(Reason::PushSecretFailing.because(format!(
                    "the PushSecret {} of Secret {} is failing: {cause}",
                    target.key.sibling(target.push_secret_name().unwrap_or_default()),
                    target.key,
                )))
            }
            Some(Progress::NeedsNudge(_)) if self.was_nudged_in_vain(target) => {
                TargetState::PushFailed(Reason::PushSecretUnusable.because(format!(
                    "the PushSecret {} of Secret {} keeps losing the annotation {NUDGE}: have whatever manages it leave that alone",
                    target.key.sibling(target.push_secret_name().unwrap_or_default()),
                    target.key,
                )))
            }
            Some(Progress::NeedsNudge(_) | Progress::Pushing) => TargetState::AwaitingPush,
            _ if !target.is_acknowledged(current.revision) => TargetState::AwaitingAck,
            _ => TargetState::Delivered,
        }
    }

    fn was_nudged_in_vain(&self, target: &TargetView) -> bool {
        let last = self.memory.nudges.get(&target.key).zip(self.receipt(target));
        last.is_some_and(|((write, count), receipt)| *write == receipt.written_at && *count >= MAX_NUDGES)
    }

    /// Whether the target may still hand out the previous token, which must then not be revoked.
    pub(super) fn may_carry(&self, target: &TargetView, previous: &Issued) -> bool {
        if target.spec.is_none() && self.intent().is_some() {
            return false;
        }
        if target.found.is_err() {
            return true;
        }
        if target.standing(&self.rotation.owner).is_err() || self.receipt(target).is_some() {
            return false;
        }
        // Until our own write has landed or was refused, a paused operator's write of that token can land.
        let is_deliverable =
            self.ledger.current.as_ref().is_some_and(|current| current.check != Check::Unchecked);
        let was_refused =
            self.setback(&Task::Target(target.key.clone())).is_some_and(|setback| setback.is_refusal);
        target.carries(previous) || (target.spec.is_some() && is_deliverable && !was_refused)
    }

    /// Whether the consumer behind the target has yet to confirm the current token.
    pub(super) fn awaits_confirmation(&self, target: &TargetView) -> bool {
        let wants_it = target.spec.as_ref().is_some_and(|spec| spec.await_ack || spec.push_secret.is_some());
        wants_it
            && target.standing(&self.rotation.owner).is_ok()
            && self.target_state(target) != TargetState::Delivered
    }

    pub(super) fn deliver(&self, now: Time) -> Option<Step> {
        let current = self.deliverable(now)?;
        let delivery = Delivery {
            owner: &self.rotation.owner,
            token: current.token.as_ref()?,
            revision: current.revision,
            expires_at: current.expires_at,
            handover: self.ledger.handover,
            endpoints: &self.preflight.as_ref()?.endpoints,
        };
        let entered = self.targets.iter().filter(|target| self.ledger.targets.contains(&target.key));
        entered.filter(|target| self.may_try(&Task::Target(target.key.clone()))).find_map(|target| {
            let standing = target.standing(delivery.owner).ok()?;
            let patch = delivery.patch(target.spec.as_ref()?, standing, target.secret(), now)?;
            Some(Step::WriteTarget { key: target.key.clone(), version: target.version(), patch })
        })
    }

    pub(super) fn nudge(&self, now: Time) -> Option<Step> {
        let revision = self.deliverable(now)?.revision;
        self.listed_targets().filter(|target| self.may_try(&Task::Nudge(target.key.clone()))).find_map(
            |target| {
                let push = target.usable_push_secret().ok()?.filter(|_| !self.was_nudged_in_vain(target))?;
                target.writable_secret(&self.rotation.owner)?;
                let Progress::NeedsNudge(nudge) = push.progress(revision, self.receipt(target)?.written_at)
                else {
                    return None;
                };
                let push_secret = target.push_secret_name()?.to_owned();
                Some(Step::Nudge {
                    target: target.key.clone(),
                    push_secret,
                    version: push.version.clone(),
                    nudge,
                })
            },
        )
    }

    /// Lets go of the targets that were dropped from the spec, or of all when the rotation is deleted.
    pub(super) fn release(&self) -> Option<Step> {
        let knows_spec = self.intent().is_some()
            && matches!(self.ledger_secret, LedgerSecret::Own { .. })
            && !self.may_be_behind();
        self.targets
            .iter()
            .filter(|target| self.rotation.is_deleted || (knows_spec && target.spec.is_none()))
            .filter(|target| self.may_try(&Task::Target(target.key.clone())))
            .find_map(|target| self.release_of(target))
    }

    pub(super) fn release_of(&self, target: &TargetView) -> Option<Step> {
        let (key, secret) = (target.key.clone(), target.secret()?);
        match target.standing(&self.rotation.owner).ok()? {
            // A forged ledger could name a marker as a target.
            _ if crate::api::names::is_reserved(&key.name) => None,
            Standing::Own if secret.held_by.is_some() => None,
            Standing::Own => Some(Step::DeleteTarget { key, uid: secret.uid.clone() }),
            Standing::Consenting => {
                Some(Step::WriteTarget { key, version: target.version(), patch: target::release(secret)? })
            }
        }
    }
}
