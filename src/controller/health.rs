//! Whether this replica leads, and whether it is ready.

use std::{
    collections::BTreeSet,
    sync::{Mutex, MutexGuard, PoisonError},
};

#[derive(Clone, Copy, Eq, PartialEq)]
pub enum Role {
    /// It has not reached the Lease, so it could not take over.
    Undecided,
    Standby,
    /// It holds the Lease, or there is no election.
    Leader,
}

pub struct Health(Mutex<State>);

struct State {
    role: Role,
    /// The namespaces whose rotations are not listed yet, where `None` is all of them.
    unlisted: BTreeSet<Option<String>>,
}

impl Health {
    pub fn new(scopes: BTreeSet<Option<String>>) -> Self {
        Self(Mutex::new(State { role: Role::Undecided, unlisted: scopes }))
    }

    pub fn set_role(&self, role: Role) {
        self.state().role = role;
    }

    pub fn listed(&self, scope: &Option<String>) {
        self.state().unlisted.remove(scope);
    }

    pub fn is_leader(&self) -> bool {
        self.state().role == Role::Leader
    }

    /// What it does, or why it is not ready.
    pub fn readiness(&self) -> Result<&'static str, String> {
        let state = self.state();
        match (state.role, state.unlisted.first()) {
            (Role::Undecided, _) => Err("cannot read or claim the Lease".to_owned()),
            // A rollout waits for the new replica to be ready before it stops the leader.
            (Role::Standby, _) => Ok("standing by"),
            (Role::Leader, None) => Ok("leading"),
            (Role::Leader, Some(None)) => Err("has not listed the rotations".to_owned()),
            (Role::Leader, Some(Some(namespace))) => {
                Err(format!("has not listed the rotations in {namespace}"))
            }
        }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
