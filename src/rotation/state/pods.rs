//! For each target: whether its Pods have followed it to the current token.
//!
//! A [`PodWait`] opens when a target gets another token or address, and closes with the first list that shows no
//! old Pod. The status says which waits had closed, so an operator that starts again lists no Pods for those.

use std::hash::{DefaultHasher, Hash, Hasher};

use chrono::TimeDelta;

use crate::{
    api::{Cause, names::ObjectKey},
    delivery::Server,
    rotation::{
        checks::pods::{Holding, Write},
        ledger::Ledger,
    },
    time::Time,
    workload::{Obstacle, WorkloadName},
};

/// A list, since most rotations have one target and every rotation keeps this.
#[derive(Clone, Debug, Default, Eq, Hash, PartialEq)]
pub struct PodWaits(Vec<Entry>);

#[derive(Clone, Debug, Eq, Hash, PartialEq)]
struct Entry {
    target: ObjectKey,
    content: Content,
    gate: PodGate,
}

/// What the operator has written to a target, as far as that matters to a Pod.
#[derive(Clone, Copy, Debug, Eq, Hash, PartialEq)]
pub struct Content {
    pub written_at: Time,
    token: TokenInUse,
    /// A hash of the address and the CA.
    server: u64,
    /// A token that another state of the hub has delivered, and that Pods may have in place of ours.
    adopted: Option<i64>,
}

#[derive(Clone, Copy, Debug, Eq, Hash, PartialEq)]
struct TokenInUse {
    revision: i64,
    /// Tells a token that a rollback has brought back from its first time as the current token.
    restored_until: Option<Time>,
}

#[derive(Clone, Debug, Eq, Hash, PartialEq)]
pub enum PodGate {
    Open(Box<PodWait>),
    Closed,
    /// The operator may not list Pods, and goes on.
    Unchecked,
}

#[derive(Clone, Debug, Eq, Hash, PartialEq)]
pub struct PodWait {
    pub write: Write,
    /// The token is the same, so the Pods have no grace period to fall back on.
    pub is_for_an_address: bool,
    /// When the last list began.
    pub listed_at: Option<Time>,
    /// Absent until a list has been asked for.
    pub next_list_at: Option<Time>,
    pub workloads: Vec<OldWorkload>,
}

/// A workload with Pods that took the target before the write.
#[derive(Clone, Debug, Eq, Hash, PartialEq)]
pub struct OldWorkload {
    pub name: WorkloadName,
    pub holding: Holding,
    pub restart: RestartState,
    /// It has not been read since the last list.
    pub is_to_be_read: bool,
}

#[derive(Clone, Debug, Eq, Hash, PartialEq)]
pub enum RestartState {
    Unread,
    /// It has not consented, or is of a kind that cannot be restarted.
    NoConsent,
    /// The operator may not read it, and so cannot see a consent.
    Unreadable,
    /// It is to be restarted now, if it is still this version.
    Due {
        version: String,
    },
    Deferred {
        until: Time,
    },
    Begun {
        at: Time,
        obstacle: Option<Obstacle>,
    },
    /// Its restart failed with this cause, and is tried again after the next list.
    Failed(String),
}

/// A workload that was restarted for the token of `revision`.
#[derive(Clone, Debug, Eq, Hash, PartialEq)]
pub struct Restarted {
    pub workload: String,
    pub revision: i64,
}

impl Content {
    pub fn of(ledger: &Ledger, server: Option<&Server>, written_at: Time) -> Option<Self> {
        let mut hasher = DefaultHasher::new();
        server.hash(&mut hasher);
        let adopted = ledger.previous.as_ref().filter(|previous| previous.cause == Cause::Adopted);
        let adopted = adopted.map(|previous| previous.issued.revision);
        Some(Self { written_at, token: token_in_use(ledger)?, server: hasher.finish(), adopted })
    }

    fn has_another_token_than(self, known: Self) -> bool {
        self.token != known.token || (self.adopted.is_some() && self.adopted != known.adopted)
    }
}

fn token_in_use(ledger: &Ledger) -> Option<TokenInUse> {
    ledger
        .current
        .as_ref()
        .map(|current| TokenInUse { revision: current.revision, restored_until: current.restored_until })
}

impl PodWaits {
    /// Absent until the target has been seen with the ledger's current token.
    pub fn gate(&self, target: &ObjectKey, ledger: &Ledger) -> Option<&PodGate> {
        let entry = self.0.iter().find(|entry| entry.target == *target)?;
        (Some(entry.content.token) == token_in_use(ledger)).then_some(&entry.gate)
    }

    pub fn gates_mut(&mut self) -> impl Iterator<Item = (&ObjectKey, &mut PodGate)> {
        self.0.iter_mut().map(|entry| (&entry.target, &mut entry.gate))
    }

    pub fn open_mut(&mut self) -> impl Iterator<Item = (&ObjectKey, &mut PodWait)> {
        self.gates_mut().filter_map(|(key, gate)| match gate {
            PodGate::Open(wait) => Some((key, &mut **wait)),
            _ => None,
        })
    }

    /// Opens a wait if the target's content is new. Someone else's edit is not, and neither is its repair.
    /// `was_closed` speaks for a target that this process has not seen.
    pub fn see(&mut self, target: &ObjectKey, content: Content, was_closed: bool, write: Write) {
        let open = |is_for_an_address| {
            let wait = PodWait {
                write,
                is_for_an_address,
                listed_at: None,
                next_list_at: None,
                workloads: Vec::new(),
            };
            PodGate::Open(Box::new(wait))
        };
        let Some(Entry { content: known, gate, .. }) = self.0.iter_mut().find(|it| it.target == *target)
        else {
            let gate = if was_closed { PodGate::Closed } else { open(false) };
            self.0.reserve_exact(1);
            return self.0.push(Entry { target: target.clone(), content, gate });
        };
        if content.has_another_token_than(*known) {
            (*known, *gate) = (content, open(false));
        } else if content.written_at != known.written_at {
            if content.server != known.server {
                *gate = open(true);
            }
            *known = content;
        }
    }

    pub fn keep(&mut self, is_kept: impl Fn(&ObjectKey) -> bool) {
        self.0.retain(|entry| is_kept(&entry.target));
    }

    pub(super) fn clock_jumped(&mut self, jump: TimeDelta) {
        for (_, wait) in self.open_mut() {
            wait.write.clock_jumped(jump);
            wait.listed_at.iter_mut().chain(&mut wait.next_list_at).for_each(|time| *time += jump);
        }
    }
}

impl PodGate {
    pub fn wait(&self) -> Option<&PodWait> {
        if let Self::Open(wait) = self { Some(wait) } else { None }
    }
}

impl PodWait {
    /// The next list must be newer than the write, and than the last list.
    pub fn wants_a_list_from(&self) -> Time {
        self.listed_at.map_or(self.write.landed_by(), |at| at + TimeDelta::milliseconds(1))
    }

    /// Whether a reconcile has left workloads for the next one.
    pub fn has_calls_left(&self) -> bool {
        self.workloads.iter().any(|it| it.is_to_be_read || matches!(it.restart, RestartState::Due { .. }))
    }

    /// The workloads that are waited for.
    pub fn awaited(&self) -> impl Iterator<Item = &OldWorkload> {
        self.workloads.iter().filter(|it| it.is_to_be_restarted() || it.holding != Holding::Nothing)
    }

    /// Whether the previous token must stay for these Pods.
    pub fn needs_the_previous_token(&self) -> bool {
        let needs_it = |it: &OldWorkload| {
            it.is_to_be_restarted() || matches!(it.holding, Holding::Undecided | Holding::Previous)
        };
        self.listed_at.is_none() || self.workloads.iter().any(needs_it)
    }

    /// Whether nothing is left to do. Without `awaits_pods`, that is once each restart has begun.
    pub fn is_over(&self, awaits_pods: bool) -> bool {
        let needs_no_call =
            |it: &OldWorkload| !it.is_to_be_restarted() || matches!(it.restart, RestartState::Begun { .. });
        self.listed_at.is_some() && self.awaited().all(|it| !awaits_pods && needs_no_call(it))
    }
}

impl OldWorkload {
    /// Whether it has consented, or may have.
    pub fn is_to_be_restarted(&self) -> bool {
        !matches!(self.restart, RestartState::NoConsent | RestartState::Unreadable)
    }
}
