//! The controller's reconcile as a state machine that stops before each call. It decides nothing itself.

use std::{cell::RefCell, collections::HashMap, sync::Arc};

use chrono::TimeDelta;

use super::{
    Call, Fence,
    server::Answer,
    shared::{Shared, fingerprint},
    start,
};
use crate::{
    api::{Slot, names::ObjectKey},
    controller::{
        cache::{ReadCache, WatchReport},
        reads::{Read, ReadResult, Reads},
    },
    evidence::Memory,
    fault::Fault,
    rotation::{
        Reply, Rotation, RotationEvent, RuntimeState, Settings, Stale, State, Step, apply_result, plan,
        report, schedule,
    },
    time::Time,
};

const SETTINGS: Settings = Settings {
    auth_cache_ttl: TimeDelta::seconds(10),
    check_interval: TimeDelta::minutes(10),
    checks_requesters: true,
    checks_signatures: true,
};

#[derive(Clone, Hash)]
pub struct Operator {
    pub next: Call,
    /// By the true time, like every time that the model passes in.
    pub wake_at: Time,
    /// How far its clock is ahead of the true time.
    pub clock_offset: TimeDelta,
    /// Its last reconcile did not get to its end.
    pub was_cut_short: bool,
    /// The Events that the last answer led to.
    pub events: Vec<String>,
    /// As in `--state-dir`, or as a standby has learned it.
    pub memory: Memory,
    runtime: Option<RuntimeState>,
    cache: ReadCache,
    phase: Phase,
    without: Option<Fence>,
}

#[derive(Clone, Hash)]
enum Phase {
    Idle,
    Reading(Box<Reading>),
    Acting(Box<State>),
}

#[derive(Clone, Hash)]
struct Reading {
    rotation: Arc<Rotation>,
    reads: Reads,
    /// Where the order of reads is taken out: those that are made before their turn, and their results.
    early: Vec<(Read, Option<ReadResult>)>,
}

thread_local! {
    /// The plan is pure, and a search asks it the same thing in many states.
    static RESUMED: RefCell<HashMap<u64, Shared<Operator>>> = RefCell::default();
}

/// Bounds the memory of a deep search.
const MAX_REMEMBERED: usize = 30_000;

impl Shared<Operator> {
    /// The operator once it has taken in the answer, and is about to make its next call.
    pub fn resumed(&self, answer: Answer, watches: WatchReport, now: Time) -> Self {
        RESUMED.with_borrow_mut(|known| {
            if known.len() == MAX_REMEMBERED {
                known.clear();
            }
            let entry = known.entry(fingerprint(&(self, &answer, self.is_idle().then_some(watches), now)));
            entry.or_insert_with(|| Self::new(Operator::clone(self).resume(answer, watches, now))).clone()
        })
    }
}

impl Operator {
    pub fn new(without: Option<Fence>) -> Self {
        Self {
            next: Call::GetRotation,
            wake_at: start(),
            clock_offset: TimeDelta::zero(),
            was_cut_short: false,
            events: Vec::new(),
            memory: Memory::default(),
            runtime: None,
            cache: ReadCache::default(),
            phase: Phase::Idle,
            without,
        }
    }

    pub fn is_idle(&self) -> bool {
        matches!(self.phase, Phase::Idle)
    }

    pub fn has_doubts(&self) -> bool {
        self.runtime.as_ref().is_some_and(RuntimeState::needs_fresh_reads)
    }

    pub fn has_run(&self) -> bool {
        self.runtime.is_some()
    }

    /// Whether the reconcile that is under way has its copy of this Secret.
    pub fn has_read(&self, key: &ObjectKey) -> bool {
        match &self.phase {
            Phase::Idle => false,
            Phase::Reading(reading) => {
                let is_early = |(read, result): &(Read, Option<_>)| {
                    *read == Read::Secret(key.clone()) && result.is_some()
                };
                reading.reads.has(key) || reading.early.iter().any(is_early)
            }
            Phase::Acting(_) => true,
        }
    }

    fn resume(mut self, answer: Answer, watches: WatchReport, now: Time) -> Self {
        let now = now + self.clock_offset;
        self.events.clear();
        self.was_cut_short = false;
        let call = std::mem::replace(&mut self.next, Call::GetRotation);
        match (std::mem::replace(&mut self.phase, Phase::Idle), call, answer) {
            (Phase::Idle, _, Answer::Rotation(Some(rotation))) => {
                self.begin(Arc::clone(&rotation), watches, now)
            }
            (Phase::Idle, _, _) => self.wake_at = Time::MAX_UTC,
            (Phase::Reading(mut reading), Call::Read(read), answer) => {
                let result = result_of(read.clone(), answer);
                match reading.early.iter_mut().find(|(early, result)| *early == read && result.is_none()) {
                    Some((_, early)) => *early = Some(result),
                    None => reading.reads.apply_result(result, &mut self.cache),
                }
                self.read_on(*reading, now);
            }
            (Phase::Acting(state), Call::Run { step, .. }, Answer::Reply(reply)) => {
                self.apply(*state, &step, Ok(*reply), now)
            }
            (Phase::Acting(state), Call::Run { step, .. }, Answer::Failed(fault)) => {
                self.apply(*state, &step, Err(fault), now)
            }
            (Phase::Acting(mut state), Call::WriteStatus { status, .. }, Answer::StatusWritten) => {
                Arc::make_mut(&mut state.rotation).status = *status;
                self.finish(*state, None, now);
            }
            (Phase::Acting(state), Call::WriteStatus { .. }, Answer::Failed(fault)) => {
                self.finish(*state, Some(now + TimeDelta::seconds((!fault.is_conflict()).into())), now);
            }
            _ => unreachable!("each call gets its own kind of answer"),
        }
        if self.is_idle() {
            self.wake_at -= self.clock_offset;
        }
        self
    }

    fn begin(&mut self, rotation: Arc<Rotation>, watches: WatchReport, now: Time) {
        self.cache.begin(&rotation, watches, self.runtime.is_none(), SETTINGS.check_interval, now);
        let targets =
            rotation.spec.iter().flat_map(|spec| &spec.targets).map(|(key, _)| Read::Secret(key.clone()));
        let markers =
            Slot::BOTH.into_iter().filter_map(|slot| Some(Read::Marker(slot, rotation.marker(slot)?)));
        let early: Vec<Read> = match self.without {
            Some(Fence::TargetsBeforeLedger) => {
                [Read::Secret(rotation.key().ledger())].into_iter().chain(markers).collect()
            }
            Some(Fence::LedgerBeforeMarkers) => targets.chain(markers).collect(),
            _ => Vec::new(),
        };
        let early = early.into_iter().map(|read| (read, None)).collect();
        let reads = Reads::new(rotation.clone(), &mut self.cache);
        self.read_on(Reading { rotation, reads, early }, now);
    }

    fn read_on(&mut self, mut reading: Reading, now: Time) {
        let unread = reading.early.iter().find(|(_, result)| result.is_none()).map(|(read, _)| read);
        if let Some(read) = unread.or(reading.reads.due().first()).cloned() {
            if let Some((_, Some(result))) = reading.early.iter().find(|(early, _)| *early == read) {
                reading.reads.apply_result(result.clone(), &mut self.cache);
                return self.read_on(reading, now);
            }
            (self.next, self.phase) = (Call::Read(read), Phase::Reading(Box::new(reading)));
            return;
        }
        let runtime = self.runtime.get_or_insert_with(|| RuntimeState::new(&reading.rotation, now));
        runtime.follow_clock(self.clock_offset);
        match State::new(
            reading.rotation,
            reading.reads.finish(&mut self.cache, now),
            runtime,
            &self.memory,
            SETTINGS,
            now,
        ) {
            Ok(state) => {
                self.runtime = None;
                self.act(state, now);
            }
            Err(_) => {
                self.cache.clear();
                (self.wake_at, self.was_cut_short) = (now + TimeDelta::seconds(1), true);
            }
        }
    }

    fn apply(&mut self, mut state: State, step: &Step, result: Result<Reply, Fault>, now: Time) {
        self.cache.apply_result(&state.rotation, &result, now);
        match apply_result(&mut state, step, result, now) {
            Ok(()) => self.act(state, now),
            Err(Stale) => self.finish(state, Some(now), now),
        }
    }

    fn act(&mut self, mut state: State, now: Time) {
        self.announce(report::take_events(&mut state));
        self.memory.learn(state.memory(), now);
        let rotation = state.rotation.clone();
        self.next = match plan(&state, now).map(|step| self.weakened(step, &rotation)) {
            Some(Step::KeepLedger(ledger)) => {
                return self.apply(
                    state,
                    &Step::KeepLedger(ledger.clone()),
                    Ok(Reply::LedgerKept(ledger)),
                    now,
                );
            }
            Some(step) => {
                Call::Run { rotation, step: Box::new(step), cached_account: self.cache.account().cloned() }
            }
            None if rotation.is_released() => {
                self.announce(report::on_deletion(&state));
                return self.finish(state, None, now);
            }
            None => match report::status(&state, now) {
                status if status == rotation.status => return self.finish(state, None, now),
                status => Call::WriteStatus { version: rotation.version.clone(), status: Box::new(status) },
            },
        };
        self.phase = Phase::Acting(Box::new(state));
    }

    fn announce(&mut self, events: impl IntoIterator<Item = RotationEvent>) {
        self.events
            .extend(events.into_iter().map(|event| format!("{}: {}", event.reason(), event.message())));
    }

    fn weakened(&self, mut step: Step, rotation: &Rotation) -> Step {
        if let (Step::WriteLedger { ledger, patch, .. }, Some(fence)) = (&mut step, self.without) {
            match fence {
                Fence::WriteCounter => ledger.writes = 0,
                Fence::Handover => ledger.handover = 0,
                _ => {}
            }
            patch.data = ledger.patch(&rotation.owner, &[]).data;
        }
        step
    }

    fn finish(&mut self, state: State, retry_at: Option<Time>, now: Time) {
        let rotation = state.rotation.clone();
        let (runtime, due_at) = schedule::next_reconcile(state, now);
        if retry_at.is_some() || runtime.needs_fresh_reads() {
            self.cache.clear();
        } else {
            self.cache.end(&rotation);
        }
        self.was_cut_short = retry_at.is_some();
        (self.runtime, self.wake_at) = (Some(runtime), retry_at.unwrap_or(due_at));
    }
}

fn result_of(read: Read, answer: Answer) -> ReadResult {
    match (read, answer) {
        (Read::Secret(key), Answer::Secret(secret)) => {
            ReadResult::Secret(key, Ok(secret.as_deref().cloned()))
        }
        (Read::Secret(key), Answer::Failed(fault)) => ReadResult::Secret(key, Err(fault)),
        (Read::Marker(slot, _), Answer::Secret(secret)) => {
            ReadResult::Marker(slot, Ok(secret.as_deref().cloned()))
        }
        (Read::Marker(slot, _), Answer::Failed(fault)) => ReadResult::Marker(slot, Err(fault)),
        (Read::PushSecret(key), Answer::PushSecret(push)) => ReadResult::PushSecret(key, Ok(push)),
        (Read::PushSecret(key), Answer::Failed(fault)) => ReadResult::PushSecret(key, Err(fault)),
        _ => unreachable!("a read is answered with what it asked for"),
    }
}
