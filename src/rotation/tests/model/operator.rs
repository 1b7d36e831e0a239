//! The controller's pass as a state machine that stops before each call. It decides nothing itself.

use std::{
    cell::RefCell,
    collections::{BTreeMap, HashMap},
    fmt,
    sync::Arc,
};

use chrono::TimeDelta;

use super::{
    Fence,
    server::Answer,
    shared::{Shared, fingerprint},
    start,
};
use crate::{
    api::{Slot, TokenRotationStatus, names::ObjectKey},
    delivery::{SecretPatch, push::PushSecret},
    rotation::{
        Found, Memory, Observed, Reply, Rotation, Settings, Sighting, Stale, Step, TargetView, Time, plan,
        summarize,
    },
};

const SETTINGS: Settings =
    Settings { auth_cache_ttl: TimeDelta::seconds(10), check_interval: TimeDelta::minutes(10) };

#[derive(Clone, Hash)]
pub enum Call {
    GetRotation,
    Get(ObjectKey),
    GetPushSecret,
    /// `ledger` is the body of a [`Step::Record`].
    Perform {
        rotation: Arc<Rotation>,
        step: Box<Step>,
        ledger: Option<SecretPatch>,
    },
    WriteStatus {
        version: String,
        status: Box<TokenRotationStatus>,
    },
}

impl Call {
    pub fn step(&self) -> Option<&Step> {
        match self {
            Self::Perform { step, .. } => Some(step),
            _ => None,
        }
    }

    pub fn is_write(&self) -> bool {
        let is_question =
            |step: &Step| matches!(step, Step::Preflight(_) | Step::Check(_) | Step::Probe { .. });
        matches!(self, Self::WriteStatus { .. }) || self.step().is_some_and(|step| !is_question(step))
    }
}

impl fmt::Display for Call {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::GetRotation => write!(f, "read the rotation"),
            Self::Get(key) => write!(f, "read Secret {key}"),
            Self::GetPushSecret => write!(f, "read the PushSecret"),
            Self::Perform { step, .. } => step.fmt(f),
            Self::WriteStatus { .. } => write!(f, "write the status"),
        }
    }
}

#[derive(Clone, Hash)]
pub struct Operator {
    pub next: Call,
    /// By the true time, like every time that the model passes in.
    pub wake_at: Time,
    /// How far its clock is ahead of the true time.
    pub clock_offset: TimeDelta,
    /// Its last pass did not get to its end.
    pub was_cut_short: bool,
    /// The notices that the last answer led to.
    pub notices: Vec<String>,
    memory: Option<Memory>,
    phase: Phase,
    without: Option<Fence>,
}

#[derive(Clone, Hash)]
enum Phase {
    Idle,
    Reading(Box<Reading>),
    Acting(Box<Observed>),
}

#[derive(Clone, Hash)]
struct Reading {
    rotation: Arc<Rotation>,
    to_read: Vec<ObjectKey>,
    former: Vec<ObjectKey>,
    secrets: BTreeMap<ObjectKey, Found>,
    push_secret: Option<Found<PushSecret>>,
}

thread_local! {
    /// The planner is pure, and a search asks it the same thing in many states.
    static RESUMED: RefCell<HashMap<u64, Shared<Operator>>> = RefCell::default();
}

/// Bounds the memory of a deep search.
const MAX_REMEMBERED: usize = 30_000;

impl Shared<Operator> {
    /// The operator once it has taken in the answer, and is about to make its next call.
    pub fn resumed(&self, answer: Answer, now: Time) -> Self {
        RESUMED.with_borrow_mut(|known| {
            if known.len() == MAX_REMEMBERED {
                known.clear();
            }
            let entry = known.entry(fingerprint(&(self, &answer, now)));
            entry.or_insert_with(|| Self::new(Operator::clone(self).resume(answer, now))).clone()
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
            notices: Vec::new(),
            memory: None,
            phase: Phase::Idle,
            without,
        }
    }

    pub fn is_idle(&self) -> bool {
        matches!(self.phase, Phase::Idle)
    }

    pub fn has_run(&self) -> bool {
        self.memory.is_some()
    }

    /// Whether the pass that is under way has looked at this Secret.
    pub fn has_read(&self, key: &ObjectKey) -> bool {
        match &self.phase {
            Phase::Idle => false,
            Phase::Reading(reading) => reading.secrets.contains_key(key),
            Phase::Acting(_) => true,
        }
    }

    fn resume(mut self, answer: Answer, now: Time) -> Self {
        let now = now + self.clock_offset;
        self.notices.clear();
        self.was_cut_short = false;
        let call = std::mem::replace(&mut self.next, Call::GetRotation);
        match (std::mem::replace(&mut self.phase, Phase::Idle), answer) {
            (Phase::Idle, Answer::Rotation(Some(rotation))) => {
                self.read_on(self.reading(Arc::clone(&rotation)), now)
            }
            (Phase::Idle, Answer::Rotation(None)) => self.wake_at = Time::MAX_UTC,
            (Phase::Idle, _) => self.wake_at = now,
            (Phase::Reading(mut reading), answer) => {
                reading.take(&call, answer);
                self.read_on(*reading, now);
            }
            (Phase::Acting(observed), Answer::Reply(reply)) => self.take(*observed, call, Ok(*reply), now),
            (Phase::Acting(observed), Answer::Failed(fault)) => self.take(*observed, call, Err(fault), now),
            (Phase::Acting(_), _) => unreachable!("a pass reads only at its start"),
        }
        if self.is_idle() {
            self.wake_at -= self.clock_offset;
        }
        self
    }

    fn reading(&self, rotation: Arc<Rotation>) -> Reading {
        let targets =
            rotation.intent.iter().flat_map(|intent| &intent.targets).map(|(key, _)| key.clone()).collect();
        let ledger = vec![rotation.key().ledger()];
        let markers = Slot::BOTH.map(|slot| rotation.key().marker(slot)).to_vec();
        let to_read = match self.without {
            Some(Fence::TargetsBeforeLedger) => [ledger, markers, targets],
            Some(Fence::LedgerBeforeMarkers) => [targets, markers, ledger],
            _ => [targets, ledger, markers],
        };
        Reading {
            rotation,
            to_read: to_read.concat(),
            former: Vec::new(),
            secrets: BTreeMap::new(),
            push_secret: None,
        }
    }

    fn read_on(&mut self, reading: Reading, now: Time) {
        if let Some(call) = reading.next() {
            return (self.next, self.phase) = (call, Phase::Reading(Box::new(reading)));
        }
        let memory = self.memory.get_or_insert_with(|| Memory::new(&reading.rotation, now));
        memory.follow_clock(self.clock_offset);
        match Observed::new(reading.rotation.clone(), reading.sighting(), memory, SETTINGS, now) {
            Ok(observed) => {
                self.memory = None;
                self.act(observed, now);
            }
            Err(_) => (self.wake_at, self.was_cut_short) = (now + TimeDelta::seconds(1), true),
        }
    }

    fn take(
        &mut self,
        mut observed: Observed,
        call: Call,
        result: Result<Reply, crate::rotation::Fault>,
        now: Time,
    ) {
        let retry_at = match (call, result) {
            (Call::Perform { step, .. }, result) => match observed.fold(*step, result, now) {
                Ok(()) => return self.act(observed, now),
                Err(Stale) => Some(now),
            },
            (_, Ok(_)) => None,
            (_, Err(fault)) if fault.is_conflict() => Some(now),
            (_, Err(_)) => Some(now + TimeDelta::seconds(1)),
        };
        self.finish(observed, retry_at, now);
    }

    fn act(&mut self, mut observed: Observed, now: Time) {
        let notices = observed.take_notices();
        self.notices
            .extend(notices.iter().map(|notice| format!("{}: {}", notice.reason(), notice.message())));
        let rotation = observed.rotation.clone();
        self.next = match plan(&observed, now).map(|step| self.weakened(step)) {
            Some(step @ Step::Note(_)) => {
                observed.fold(step, Ok(Reply::Noted), now).unwrap();
                return self.act(observed, now);
            }
            Some(step) => {
                let ledger = match &step {
                    Step::Record { ledger, owners, .. } => Some(ledger.patch(&rotation.owner, owners)),
                    _ => None,
                };
                Call::Perform { rotation, step: Box::new(step), ledger }
            }
            None if rotation.is_deleted && !rotation.has_finalizer() => {
                self.notices.extend(
                    observed
                        .parting_notice()
                        .map(|notice| format!("{}: {}", notice.reason(), notice.message())),
                );
                return self.finish(observed, None, now);
            }
            None => match summarize(&observed, now) {
                status if status == rotation.status => return self.finish(observed, None, now),
                status => Call::WriteStatus { version: rotation.version.clone(), status: Box::new(status) },
            },
        };
        self.phase = Phase::Acting(Box::new(observed));
    }

    fn weakened(&self, mut step: Step) -> Step {
        match (&mut step, self.without) {
            (Step::Record { ledger, .. }, Some(Fence::WriteCounter)) => ledger.writes = 0,
            (Step::Record { ledger, .. }, Some(Fence::Handover)) => ledger.handover = 0,
            _ => {}
        }
        step
    }

    fn finish(&mut self, observed: Observed, retry_at: Option<Time>, now: Time) {
        let (memory, due_at) = observed.finish(now);
        self.was_cut_short = retry_at.is_some();
        (self.memory, self.wake_at) = (Some(memory), retry_at.unwrap_or(due_at));
    }
}

impl Reading {
    fn next(&self) -> Option<Call> {
        let mut listed = self.rotation.intent.iter().flat_map(|intent| &intent.targets);
        if self.push_secret.is_none() && listed.any(|(_, target)| target.push_secret.is_some()) {
            return Some(Call::GetPushSecret);
        }
        let mut keys = self.to_read.iter().chain(&self.former);
        keys.find(|key| !self.secrets.contains_key(key)).cloned().map(Call::Get)
    }

    fn take(&mut self, call: &Call, answer: Answer) {
        let (key, found) = match (call, answer) {
            (Call::Get(key), Answer::Secret(secret)) => (key, Ok(secret.as_deref().cloned())),
            (Call::Get(key), Answer::Failed(fault)) => (key, Err(fault)),
            (_, Answer::PushSecret(push)) => return self.push_secret = Some(Ok(push)),
            (_, Answer::Failed(fault)) => return self.push_secret = Some(Err(fault)),
            _ => unreachable!("a read is answered with what it asked for"),
        };
        if *key == self.rotation.key().ledger() {
            self.former = self.rotation.former_targets(&found).into_iter().collect();
        }
        self.secrets.insert(key.clone(), found);
    }

    fn sighting(&self) -> Sighting {
        let listed = self.rotation.intent.iter().flat_map(|intent| &intent.targets);
        let targets = listed
            .map(|(key, spec)| (key, Some(spec.clone())))
            .chain(self.former.iter().map(|key| (key, None)));
        let view = |(key, spec): (&ObjectKey, _)| {
            TargetView::new(
                key.clone(),
                spec,
                self.secrets[key].clone(),
                self.push_secret.clone().unwrap_or(Ok(None)),
            )
        };
        let key = self.rotation.key();
        Sighting {
            targets: targets.map(view).collect(),
            ledger: self.secrets[&key.ledger()].clone(),
            markers: Slot::BOTH.map(|slot| self.secrets[&key.marker(slot)].clone()),
        }
    }
}
