//! For each target: whether its Pods have followed it to the current token.
//!
//! A [`PodWait`] opens when a target gets another token or address, and closes with the first list that shows no
//! old Pod. The status says which waits had closed, so an operator that starts again lists no Pods for those.

use std::hash::{DefaultHasher, Hash, Hasher};

use chrono::TimeDelta;

use crate::{
    api::names::ObjectKey,
    delivery::Server,
    rotation::{
        checks::pods::{Holding, Write},
        ledger::Issued,
    },
    time::Time,
    workload::{Obstacle, WorkloadName},
};

/// A list, since most rotations have one target and every rotation keeps this.
#[derive(Clone, Debug, Default, Eq, Hash, PartialEq)]
pub struct PodWaits(Vec<(ObjectKey, Content, PodGate)>);

/// Tells apart the tokens and addresses that a target has held. A repair of the target does not change it.
#[derive(Clone, Copy, Debug, Eq, Hash, PartialEq)]
pub struct Content(u64);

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
    /// A call for it failed, with this cause, and is made again after the next list.
    Failed(String),
}

impl Content {
    pub fn of(current: &Issued, server: Option<&Server>) -> Self {
        let mut hasher = DefaultHasher::new();
        (current.revision, current.restored_until, server).hash(&mut hasher);
        Self(hasher.finish())
    }
}

impl PodWaits {
    pub fn gate(&self, target: &ObjectKey) -> Option<&PodGate> {
        self.0.iter().find(|(key, ..)| key == target).map(|(.., gate)| gate)
    }

    pub fn wait(&self, target: &ObjectKey) -> Option<&PodWait> {
        self.open().find(|(key, _)| *key == target).map(|(_, wait)| wait)
    }

    pub fn open(&self) -> impl Iterator<Item = (&ObjectKey, &PodWait)> {
        self.0.iter().filter_map(|(key, _, gate)| match gate {
            PodGate::Open(wait) => Some((key, &**wait)),
            _ => None,
        })
    }

    pub fn gates_mut(&mut self) -> impl Iterator<Item = (&ObjectKey, &mut PodGate)> {
        self.0.iter_mut().map(|(key, _, gate)| (&*key, gate))
    }

    pub fn open_mut(&mut self) -> impl Iterator<Item = (&ObjectKey, &mut PodWait)> {
        self.gates_mut().filter_map(|(key, gate)| match gate {
            PodGate::Open(wait) => Some((key, &mut **wait)),
            _ => None,
        })
    }

    /// Opens a wait if the target's content is new. `was_closed` speaks for a target that this process has not seen.
    pub fn see(&mut self, target: &ObjectKey, content: Content, was_closed: bool, write: Write) {
        let open = || {
            PodGate::Open(Box::new(PodWait {
                write,
                listed_at: None,
                next_list_at: None,
                workloads: Vec::new(),
            }))
        };
        match self.0.iter_mut().find(|(key, ..)| key == target) {
            Some((_, known, _)) if *known == content => {}
            Some((_, known, gate)) => (*known, *gate) = (content, open()),
            None => {
                self.0.reserve_exact(1);
                self.0.push((target.clone(), content, if was_closed { PodGate::Closed } else { open() }));
            }
        }
    }

    pub fn keep(&mut self, is_kept: impl Fn(&ObjectKey) -> bool) {
        self.0.retain(|(key, ..)| is_kept(key));
    }

    pub(super) fn clock_jumped(&mut self, jump: TimeDelta) {
        for (_, wait) in self.open_mut() {
            wait.write.clock_jumped(jump);
            wait.listed_at.iter_mut().chain(&mut wait.next_list_at).for_each(|time| *time += jump);
        }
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
        let lacks_a_restart =
            |it: &OldWorkload| it.is_to_be_restarted() && !matches!(it.restart, RestartState::Begun { .. });
        self.listed_at.is_some() && !self.awaited().any(|it| awaits_pods || lacks_a_restart(it))
    }
}

impl OldWorkload {
    /// Whether it has consented, or may have.
    pub fn is_to_be_restarted(&self) -> bool {
        !matches!(self.restart, RestartState::NoConsent | RestartState::Unreadable)
    }
}
