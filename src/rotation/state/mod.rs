//! What one reconcile knows: the rotation with its valid spec, what was read, and what the process
//! remembers.

mod backoff;
mod doubts;
mod pods;
pub mod problems;
mod proofs;
mod reads;
pub mod refusals;
mod replay;
mod runtime;
mod stored_ledger;
mod targets;

use std::{collections::BTreeMap, sync::Arc};

use chrono::TimeDelta;

use self::runtime::UnsavedLedger;
pub use self::{
    backoff::{Backoffs, Task},
    doubts::Doubt,
    pods::{OldWorkload, PodGate, PodWait, RestartState, Restarted},
    proofs::Proofs,
    reads::SecretReads,
    runtime::{Announced, RuntimeState},
    stored_ledger::{LedgerSecret, StoredLedger},
    targets::{TargetProgress, TargetView, Targets},
};
use super::{
    checks::{pods::Write, preflight::Preflight},
    ledger::{Issued, LastLedger, Ledger, RecoverySources},
    problem::Warning,
    spec::{Act, Rotation},
};
use crate::{
    api::{RequestKind, Signature},
    evidence::{Marker, Memory, Note, Review, SlotState, Slots, marker_uid},
    fault::Fault,
    time::Time,
};

/// After this many failed reads of the ledger in a row, a `revoke` or a rotation's end goes on without it.
const LEDGER_READ_TRIES: u32 = 3;

#[derive(Clone, Copy, Debug, Eq, Hash, PartialEq)]
pub struct Settings {
    /// How long an API server remembers that it accepted a token.
    pub auth_cache_ttl: TimeDelta,
    pub check_interval: TimeDelta,
    /// The admission policy that checks requesters was in force when it was last looked at.
    pub checks_requesters: bool,
    /// That policy covers signatures too, which an earlier release's does not.
    pub checks_signatures: bool,
}

/// This reconcile's probes, by revision.
pub type Reviews = BTreeMap<i64, Review>;

/// A new token on its way to the ledger.
#[derive(Clone, Debug, Eq, Hash, PartialEq)]
pub enum Candidate {
    Marked(Marker),
    Minted(Issued),
    Checked(Issued),
    /// It failed before the commit. Deleting its marker kills any token that was minted.
    Abandoned(Marker),
}

impl Candidate {
    fn marker(&self) -> Option<&Marker> {
        match self {
            Self::Marked(marker) | Self::Abandoned(marker) => Some(marker),
            Self::Minted(issued) | Self::Checked(issued) => issued.marker.as_ref(),
        }
    }
}

#[derive(Clone, Debug, Eq, Hash, PartialEq)]
pub struct State {
    pub rotation: Arc<Rotation>,
    pub(super) settings: Settings,
    pub(super) started_at: Time,
    /// As of the last reply, so that all phases of one plan agree on it.
    pub(super) has_ended: bool,
    pub(super) target_views: Vec<TargetView>,
    /// The ledger to work with, which is ahead of the stored one until it is written.
    pub(super) ledger: Ledger,
    pub(super) stored: StoredLedger,
    pub(super) slots: Slots,
    pub(super) preflight: Option<Preflight>,
    /// Whether the API server itself has said that the operator lacks its rights on the markers. Absent until
    /// it is asked, which happens only after a refusal: a gateway can send one too.
    pub(super) lacks_rights: Option<bool>,
    pub(super) candidate: Option<Candidate>,
    pub(super) reviews: Reviews,
    /// The warnings that are yet to be announced.
    pub(super) warnings: Vec<Warning>,
    /// The restarts that are yet to be announced.
    pub(super) restarts: Vec<Restarted>,
    pub(super) workload_calls: u32,
    pub(super) runtime: RuntimeState,
}

impl State {
    /// Fails, to be tried again soon, if a transient fault hides the ledger, or a marker that is needed to
    /// rebuild it.
    pub fn new(
        rotation: Arc<Rotation>,
        mut reads: SecretReads,
        runtime: &mut RuntimeState,
        memory: &Memory,
        mut settings: Settings,
        now: Time,
    ) -> Result<Self, Fault> {
        settings.auth_cache_ttl = rotation.link().map_or(settings.auth_cache_ttl, |link| link.auth_cache_ttl);
        let origin = rotation.origin();
        let is_cut_off = origin.is_err();
        if let Err(problem) = &origin {
            reads.markers = std::array::from_fn(|_| Err(Fault::unanswered(problem.to_string())));
        }
        runtime.begin(&rotation, &reads.targets, now);
        let mut warnings = Vec::new();
        let (secret, stored) = LedgerSecret::open(&rotation, &reads.ledger, &mut warnings);
        // The admission policy does not check the requests that a rotation is created with. So requesters
        // count as verified only once this object has a ledger, which by then has recorded those first
        // requests.
        settings.checks_requesters &=
            stored.as_ref().is_some_and(|ledger| ledger.rotation_uid == rotation.uid);
        wait_out_transient_faults(&rotation, &reads, stored.is_none() && !is_cut_off, runtime, now)?;
        let SecretReads { targets, markers, .. } = reads;
        let mut runtime = runtime.clone();

        // Once the rotation is deleted nothing more is stored, and the garbage collector may take the ledger.
        let unsaved =
            runtime.unsaved.take().filter(|it| rotation.is_deleted || it.stored_version == secret.version());
        let known = unsaved.map(|unsaved| *unsaved.ledger).or_else(|| stored.clone());
        let mut slots = Slots::new(markers, &rotation.owner, |uid| {
            memory.has_revoked(uid) || is_known_marker(uid, known.as_ref(), &runtime.last_ledger, &targets)
        });
        let names_a_marker = known.iter().flat_map(Ledger::markers).any(|marker| !slots.have_lost(marker));
        let was_lost = known.is_none();
        let is_provisional = is_cut_off && was_lost;
        let mut ledger = recovery_sources(&rotation, &targets, &slots).complete(known);
        if let Ok(Some(origin)) = origin {
            ledger.move_to(origin, &slots);
        }
        runtime.last_ledger.continue_counting(&mut ledger);
        let sealed = slots.iter().filter_map(|(_, slot)| Some(slot.note()?.token.as_ref()?.revision));
        ledger.skip_revisions(sealed.chain([memory.last_revision(&rotation.uid)]));
        // A local marker that the ledger does not name is cleared anyway, and says nothing of its token.
        let describe = |ledger: &Ledger, marker, note: &Note| {
            rotation.is_remote().then(|| ledger.describe(marker, note, rotation.lifetime(), now))
        };
        warnings.extend(ledger.retire_revived(&slots, memory, describe));
        classify_unknown(&rotation, &ledger, &mut slots);
        // If the ledger names one of the markers, its own log of requests is believed, and not the markers' notes.
        if !names_a_marker {
            replay::answer_old_revoke(&rotation, &slots, was_lost, &mut ledger);
        }
        runtime.proofs.track(&ledger, &slots, false, settings.auth_cache_ttl, now);
        let mut state = Self {
            has_ended: rotation.has_ended(now),
            rotation,
            settings,
            started_at: now,
            target_views: targets,
            stored: StoredLedger::new(secret, stored.as_ref() == Some(&ledger), is_provisional),
            ledger,
            slots,
            preflight: None,
            lacks_rights: None,
            candidate: None,
            reviews: Reviews::new(),
            warnings,
            restarts: Vec::new(),
            workload_calls: 0,
            runtime,
        };
        state.follow_targets(|written_at| Write::sent_at(written_at, now), now);
        Ok(state)
    }

    /// The markers that are not yet deleted. If every token is to die, unclaimed ones count too.
    pub fn markers(&self) -> Vec<Marker> {
        let all_must_go = self.rotation.is_deleted || self.is_revoking();
        let markers = self
            .slots
            .iter()
            .filter_map(|(slot, state)| if all_must_go { state.to_revoke(slot) } else { state.marker(slot) });
        markers.collect()
    }

    pub fn memory(&self) -> Memory {
        self.ledger.memory()
    }

    /// This reconcile's preflight. Once the rotation has ended there is none, so nothing is minted.
    pub(super) fn checks(&self) -> Option<&Preflight> {
        self.preflight.as_ref().filter(|_| !self.has_ended)
    }

    /// Whether the spec and the preflight allow a new token.
    pub(super) fn can_mint(&self) -> bool {
        let (Ok(spec), Some(checks)) = (&self.rotation.spec, self.checks()) else { return false };
        !spec.suspend && checks.allows_minting(&self.rotation, spec)
    }

    /// Why a token in use may be dead.
    pub(super) fn doubt(&self, issued: &Issued) -> Option<Doubt> {
        self.runtime.doubts.about(issued, &self.slots, self.preflight.as_ref(), self.started_at)
    }

    pub(super) fn doubt_of_current(&self) -> Option<Doubt> {
        self.doubt(self.ledger.current.as_ref()?)
    }

    /// Whether the markers are on a remote that no longer lets the hub see them, as when their namespace is gone.
    pub(super) fn is_blind(&self) -> bool {
        self.rotation.is_remote()
            && self.lacks_rights == Some(true)
            && self
                .slots
                .iter()
                .all(|(_, slot)| matches!(slot, SlotState::Unread(fault) if fault.is_forbidden()))
    }

    /// Brings the slots and the proofs in line with a ledger that has changed.
    pub(super) fn follow_ledger(&mut self, now: Time) {
        classify_unknown(&self.rotation, &self.ledger, &mut self.slots);
        let (is_blind, cache_ttl) = (self.is_blind(), self.settings.auth_cache_ttl);
        self.runtime.proofs.track(&self.ledger, &self.slots, is_blind, cache_ttl, now);
    }

    /// If the end comes in the middle of a reconcile, a token that is on its way is given up.
    pub(super) fn follow_time(&mut self, now: Time) {
        if !self.has_ended && self.rotation.has_ended(now) {
            (self.has_ended, self.stored.is_rotation_confirmed) = (true, false);
            self.abandon_candidate();
        }
    }

    /// Gives up the new token. If it has a marker, the next step deletes that marker.
    pub(super) fn abandon_candidate(&mut self) {
        self.candidate =
            self.candidate.as_ref().and_then(Candidate::marker).cloned().map(Candidate::Abandoned);
    }

    /// Whether it has ended, and has no token left to revoke or to prove dead.
    pub(super) fn is_finished(&self) -> bool {
        let Self { rotation, ledger, .. } = self;
        self.has_ended
            && !rotation.is_deleted
            && !ledger.is_pending(RequestKind::Revoke)
            && !ledger.has_tokens_in_use()
            && !ledger.has_open_proofs()
    }

    pub(super) fn signature(&self, act: Act) -> Option<Box<Signature>> {
        self.rotation.signature(act, self.settings.checks_signatures)
    }

    /// Begins to wait for the Pods of each target whose token or address is new. `write` gets its receipt's time.
    pub(super) fn follow_targets(&mut self, write: impl Fn(Time) -> Write, now: Time) {
        let targets = self.targets();
        let delivered = targets.listed().filter_map(|target| {
            let content = targets.content(target)?;
            Some((target.key.clone(), content, targets.had_no_old_pods(target, now - content.written_at)))
        });
        for (key, content, was_closed) in Vec::from_iter(delivered) {
            self.runtime.pods.see(&key, content, was_closed, write(content.written_at));
        }
        self.runtime.pods.keep(|key| self.target_views.iter().any(|target| target.key == *key));
    }

    /// Whether every token is to die, because of a `revoke` or of the rotation's end.
    pub(super) fn is_revoking(&self) -> bool {
        let (ledger, revoke) = (&self.ledger, RequestKind::Revoke);
        let is_new = self.rotation.requests.get(&revoke).is_some_and(|id| !ledger.has_seen(revoke, id));
        (is_new || ledger.is_pending(revoke) || self.has_ended) && !self.rotation.renews_credential()
    }

    pub(super) fn targets(&self) -> Targets<'_> {
        let Self { rotation, ledger, runtime: RuntimeState { backoffs, nudges, pods, .. }, .. } = self;
        let endpoints = self.preflight.as_ref().map(|checks| &*checks.endpoints);
        Targets { all: &self.target_views, rotation, ledger, endpoints, backoffs, nudges, pods }
    }

    pub(super) fn into_runtime(self) -> RuntimeState {
        let Self { mut runtime, ledger, stored, .. } = self;
        runtime.backoffs.forget_ended();
        if !stored.is_provisional {
            runtime.last_ledger = LastLedger::of(&ledger);
            runtime.unsaved = (!stored.is_up_to_date)
                .then(|| UnsavedLedger { stored_version: stored.secret.version(), ledger: Box::new(ledger) });
        }
        runtime
    }
}

/// Whether a ledger, or a token in a target, names a marker with this UID.
fn is_known_marker(uid: &str, ledger: Option<&Ledger>, last: &LastLedger, targets: &[TargetView]) -> bool {
    let named = ledger.into_iter().flat_map(Ledger::markers).chain(&last.markers);
    let carried = targets.iter().flat_map(|target| &target.carried).filter_map(marker_uid);
    let retired =
        ledger.into_iter().flat_map(Ledger::history).filter_map(|record| record.marker_uid.as_deref());
    named.filter_map(Marker::known_uid).chain(carried).chain(retired).any(|known| known == uid)
}

/// A local marker is in the same etcd as its ledger, so it is never from a later state than that.
fn classify_unknown(rotation: &Rotation, ledger: &Ledger, slots: &mut Slots) {
    if rotation.is_remote() {
        slots.classify_unknown(|marker| ledger.markers().any(|named| named == marker));
    }
}

fn wait_out_transient_faults(
    rotation: &Rotation,
    reads: &SecretReads,
    needs_markers: bool,
    runtime: &mut RuntimeState,
    now: Time,
) -> Result<(), Fault> {
    let needed = reads.markers.iter().filter(|_| needs_markers).chain([&reads.ledger]);
    let Some(fault) = needed.filter_map(|found| found.as_ref().err()).find(|fault| !fault.is_refusal())
    else {
        runtime.failed_ledger_reads = 0;
        return Ok(());
    };
    runtime.failed_ledger_reads = runtime.failed_ledger_reads.saturating_add(1);
    let is_ending = rotation.has_ended(now) && !rotation.is_over();
    // A `revoke` that did without the ledger has left its proofs in memory.
    let cannot_wait = rotation.is_urgent() || is_ending || runtime.unsaved.is_some();
    if cannot_wait && runtime.failed_ledger_reads >= LEDGER_READ_TRIES { Ok(()) } else { Err(fault.clone()) }
}

fn recovery_sources<'a>(
    rotation: &'a Rotation,
    targets: &'a [TargetView],
    slots: &'a Slots,
) -> RecoverySources<'a> {
    RecoverySources {
        rotation_uid: &rotation.uid,
        status: &rotation.status,
        is_remote: rotation.is_remote(),
        hub: rotation.link().map(|link| link.hub.as_str()),
        expected: rotation.expected_tokens(),
        targets: targets
            .iter()
            .filter_map(|target| Some((target.writable_secret(&rotation.owner)?, &*target.carried)))
            .collect(),
        slots,
    }
}
