//! Everything that one pass knows about a rotation.

use std::{collections::BTreeMap, sync::Arc};

use chrono::TimeDelta;

use super::{
    Fault, Intent, Ledger, Memory, Notice, Problem, Reason, Rotation, TargetView, Time,
    evidence::{Review, SlotState, marker_uid},
    issue::Candidate,
    ledger::{Issued, Marker, Unreadable},
    memory::{Setback, Task},
    preflight::Preflight,
    recovery::Traces,
};
use crate::{
    api::{Slot, names::ObjectKey},
    delivery::{OwnerReference, StoredSecret},
};

/// A ledger that fails to load this often in a row is done without, so that it cannot hold up a `revoke`.
const LEDGER_READ_TRIES: u32 = 3;

#[derive(Clone, Copy, Debug, Eq, Hash, PartialEq)]
pub struct Settings {
    /// How long an API server remembers that it accepted a token.
    pub auth_cache_ttl: TimeDelta,
    pub check_interval: TimeDelta,
}

/// The result of reading one object.
pub type Found<T = StoredSecret> = Result<Option<T>, Fault>;

/// A rotation's Secrets, which must be read in the order of these fields.
///
/// Targets before the ledger: a write that rests on an outdated ledger then carries an outdated
/// resourceVersion too, and fails. Markers after it: one that the ledger names and that is not found
/// is then really gone.
#[derive(Clone, Debug, Eq, Hash, PartialEq)]
pub struct Sighting {
    pub targets: Vec<TargetView>,
    pub ledger: Found,
    pub markers: [Found; 2],
}

#[derive(Clone, Debug, Eq, Hash, PartialEq)]
pub enum LedgerSecret {
    Absent,
    Own {
        uid: String,
        version: String,
        owners: Vec<OwnerReference>,
        is_intact: bool,
    },
    /// It is ours, but is neither used nor overwritten.
    Refused {
        uid: String,
        version: String,
        problem: Problem,
    },
    Foreign,
    Unread(Fault),
}

#[derive(Clone, Debug, Eq, Hash, PartialEq)]
pub struct Observed {
    pub rotation: Arc<Rotation>,
    pub(super) settings: Settings,
    pub(super) started_at: Time,
    pub(super) targets: Vec<TargetView>,
    pub(super) ledger_secret: LedgerSecret,
    pub(super) ledger: Ledger,
    /// Whether `ledger` is what is stored.
    pub(super) is_saved: bool,
    pub(super) slots: [SlotState; 2],
    /// The ledger was written after the markers were seen, so a marker that it does not name can never
    /// be committed.
    pub(super) is_fenced: bool,
    /// A conditional write of the rotation has shown that this pass has its latest version.
    pub(super) is_confirmed: bool,
    pub(super) preflight: Option<Preflight>,
    pub(super) candidate: Option<Candidate>,
    /// This pass's probes of the tokens in use, by revision.
    pub(super) reviews: BTreeMap<i64, Review>,
    /// Warnings that are yet to be announced.
    pub(super) warnings: Vec<Notice>,
    pub(super) memory: Memory,
}

impl Observed {
    /// Fails, to be tried again soon, if a passing fault hides the ledger, or a marker that is needed to
    /// rebuild it.
    pub fn new(
        rotation: Arc<Rotation>,
        sighting: Sighting,
        memory: &mut Memory,
        settings: Settings,
        now: Time,
    ) -> Result<Self, Fault> {
        memory.begin_pass(&rotation);
        let (ledger_secret, stored) = open_ledger(&rotation, &sighting.ledger);
        let markers = sighting.markers.iter().filter(|_| stored.is_none());
        let reads = markers.chain([&sighting.ledger]);
        match reads.filter_map(|found| found.as_ref().err()).find(|fault| !fault.is_refusal()) {
            Some(fault) => {
                memory.failed_ledger_reads = memory.failed_ledger_reads.saturating_add(1);
                // A `revoke` that did without the ledger has left its proofs in memory.
                let cannot_wait = rotation.is_urgent() || memory.unsaved.is_some();
                if memory.failed_ledger_reads < LEDGER_READ_TRIES || !cannot_wait {
                    return Err(fault.clone());
                }
            }
            None => memory.failed_ledger_reads = 0,
        }
        let mut memory = memory.clone();
        for target in &sighting.targets {
            let setback = memory.setbacks.get_mut(&Task::Target(target.key.clone()));
            if let Some(setback) = setback.filter(|setback| setback.version != target.version()) {
                setback.retry_at = now;
            }
        }

        // Once the rotation is deleted nothing more is stored, and the garbage collector may take the ledger.
        let unsaved =
            memory.unsaved.take().filter(|(base, _)| rotation.is_deleted || *base == ledger_secret.version());
        let mut known = unsaved.map(|(_, ledger)| *ledger).or_else(|| stored.clone());
        let is_known = |uid: &str| {
            let named = known.iter().flat_map(Ledger::markers).chain(&memory.last_ledger.markers);
            let carried = sighting.targets.iter().flat_map(|target| &target.carried).filter_map(marker_uid);
            named.map(|marker| marker.uid.as_str()).chain(carried).any(|known| known == uid)
        };
        let slots = sighting.markers.map(|found| SlotState::new(found, &rotation.owner, is_known));
        let revived = known.iter_mut().flat_map(|ledger| memory.last_ledger.retire_revived(ledger, &slots));
        let warnings = revived.map(Notice::revived).collect();
        let traces = Traces { rotation: &rotation, targets: &sighting.targets, slots: &slots };
        let mut ledger = traces.complete(known);
        memory.last_ledger.continue_counting(&mut ledger);
        let mut observed = Self {
            rotation,
            settings,
            started_at: now,
            targets: sighting.targets,
            ledger_secret,
            is_saved: stored.as_ref() == Some(&ledger),
            ledger,
            slots,
            is_fenced: false,
            is_confirmed: false,
            preflight: None,
            candidate: None,
            reviews: BTreeMap::new(),
            warnings,
            memory,
        };
        observed.track_proofs(now);
        Ok(observed)
    }

    pub fn has_markers(&self) -> bool {
        self.markers().next().is_some()
    }

    /// Has the plan run the preflight again.
    pub fn forget_preflight(&mut self) {
        self.preflight = None;
    }

    pub(super) fn key(&self) -> &ObjectKey {
        self.rotation.key()
    }

    pub(super) fn intent(&self) -> Option<&Intent> {
        self.rotation.intent.as_ref().ok()
    }

    /// The markers that exist and are not yet deleted.
    pub(super) fn markers(&self) -> impl Iterator<Item = Marker> {
        let must_die = self.rotation.is_deleted || self.is_revoking();
        let marker = if must_die { SlotState::to_revoke } else { SlotState::marker };
        Slot::BOTH.into_iter().filter_map(move |slot| marker(&self.slots[slot as usize], slot))
    }

    /// Whether the token's marker is known to be deleted.
    pub(super) fn has_lost_its_marker(&self, issued: &Issued) -> bool {
        issued.marker.as_ref().is_some_and(|marker| self.slots[marker.slot as usize].has_lost(marker))
    }

    /// The failure that a task is backing off from. Measured from the start of the pass, so that a
    /// pass tries each task once and ends.
    pub(super) fn setback(&self, task: &Task) -> Option<&Setback> {
        self.memory.setbacks.get(task).filter(|setback| setback.retry_at > self.started_at)
    }

    pub(super) fn may_try(&self, task: &Task) -> bool {
        self.setback(task).is_none()
    }

    pub(super) fn can_record(&self) -> bool {
        matches!(self.ledger_secret, LedgerSecret::Absent | LedgerSecret::Own { .. })
            && self.may_try(&Task::Ledger)
            && !self.rotation.is_deleted
            && (self.may_try(&Task::Finalizer) || !self.may_be_behind())
    }

    /// The rotation comes from a cache, and is read first. An outdated copy does harm if the ledger has
    /// seen a later spec or request, or if it is lost and only the status tells what was answered.
    pub(super) fn may_be_behind(&self) -> bool {
        let was_refused = self.setback(&Task::Finalizer).is_some_and(|setback| setback.is_refusal);
        let is_in_doubt = self.ledger.generation > self.rotation.generation
            || self.may_hold_a_replaced_request()
            || !self.ledger_secret.is_intact();
        is_in_doubt && !self.is_confirmed && !was_refused
    }

    /// What is wrong with the ledger's Secret and the slots.
    pub(super) fn storage_problems(&self) -> impl Iterator<Item = Problem> {
        let taken = |key: ObjectKey| {
            Reason::SecretNameTaken.because(format!(
                "Secret {key} exists and is not this rotation's: remove it, or give the rotation another name"
            ))
        };
        let ledger = match &self.ledger_secret {
            LedgerSecret::Absent | LedgerSecret::Own { .. } => None,
            LedgerSecret::Refused { problem, .. } => Some(problem.clone()),
            LedgerSecret::Foreign => Some(taken(self.key().ledger())),
            LedgerSecret::Unread(fault) => Some(unread(&self.key().ledger(), fault)),
        };
        let slots = Slot::BOTH.into_iter().filter_map(move |slot| match &self.slots[slot as usize] {
            SlotState::Free | SlotState::Marked { .. } => None,
            SlotState::Held { finalizers, .. } => Some(Reason::MarkerHeld.because(format!(
                "the marker {} was deleted but is held by the finalizer {}, so its slot cannot be used: \
                 have the finalizer's owner remove it",
                self.key().marker(slot),
                finalizers.join(", "),
            ))),
            SlotState::Unclaimed { .. } => Some(Reason::SecretNameTaken.because(format!(
                "Secret {} looks like a marker, but nothing ties it to this rotation: \
                 delete it, or `tokenrotor revoke`, which kills any token that is bound to it",
                self.key().marker(slot),
            ))),
            SlotState::Foreign => Some(taken(self.key().marker(slot))),
            SlotState::Unread(fault) => Some(unread(&self.key().marker(slot), fault)),
        });
        ledger.into_iter().chain(slots)
    }
}

pub(super) fn unread(secret: &ObjectKey, fault: &Fault) -> Problem {
    let reason = if fault.is_forbidden() { Reason::MissingPermission } else { Reason::ApiError };
    reason.because(format!("cannot read Secret {secret}: {fault}"))
}

fn open_ledger(rotation: &Rotation, found: &Found) -> (LedgerSecret, Option<Ledger>) {
    let secret = match found {
        Ok(Some(secret)) if secret.is_opaque && rotation.owner.owns(secret) => secret,
        Ok(Some(_)) => return (LedgerSecret::Foreign, None),
        Ok(None) => return (LedgerSecret::Absent, None),
        Err(fault) => return (LedgerSecret::Unread(fault.clone()), None),
    };
    let read = Ledger::read(secret);
    let (uid, version) = (secret.uid.clone(), secret.version.clone());
    let key = rotation.key().ledger();
    let problem = match &read {
        Err(Unreadable::Newer(format)) => Some(Reason::LedgerTooNew.because(format!(
            "the ledger {key} has format {format}, from a newer release: upgrade the operator"
        ))),
        Err(Unreadable::TooLarge(limit)) => Some(Reason::LedgerTooLarge.because(format!(
            "the ledger {key} has {limit}, which the operator did not write: delete that Secret, and it is rebuilt"
        ))),
        Ok(_) | Err(Unreadable::Ruined) => None,
    };
    if let Some(problem) = problem {
        return (LedgerSecret::Refused { uid, version, problem }, None);
    }
    let is_ours = |ledger: &Ledger| {
        rotation.intent.as_ref().ok().is_none_or(|intent| ledger.holds_only_tokens_of(rotation.key(), intent))
    };
    let ledger = read.ok().filter(is_ours);
    (LedgerSecret::Own { uid, version, owners: secret.owners.clone(), is_intact: ledger.is_some() }, ledger)
}

impl LedgerSecret {
    pub fn version(&self) -> Option<String> {
        match self {
            Self::Own { version, .. } | Self::Refused { version, .. } => Some(version.clone()),
            Self::Absent | Self::Foreign | Self::Unread(_) => None,
        }
    }

    pub fn owners(&self) -> Vec<OwnerReference> {
        match self {
            Self::Own { owners, .. } => owners.clone(),
            _ => Vec::new(),
        }
    }

    pub fn is_intact(&self) -> bool {
        matches!(self, Self::Own { is_intact: true, .. })
    }
}
