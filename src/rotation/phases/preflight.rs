//! What comes before any change: the checks, and the rotation's finalizer.

use crate::{
    api::names::FINALIZER,
    rotation::{
        state::{Backoffs, Rotation, StoredLedger, Task, preflight::Preflight},
        step::Step,
    },
};

pub fn next(rotation: &Rotation, done: Option<&Preflight>, backoffs: &Backoffs) -> Option<Step> {
    let is_due = done.is_none() && !rotation.is_deleted && backoffs.allow(&Task::Preflight);
    let spec = rotation.spec.as_ref().ok().filter(|_| is_due)?;
    Some(Step::Preflight { spec: Box::new(spec.clone()), is_for_a_mint: false })
}

/// A rotation that has a ledger may have tokens, which its deletion must revoke.
pub fn restore_finalizer(rotation: &Rotation, stored: &StoredLedger, backoffs: &Backoffs) -> Option<Step> {
    add_finalizer(rotation, backoffs).filter(|_| stored.secret.is_intact())
}

pub fn add_finalizer(rotation: &Rotation, backoffs: &Backoffs) -> Option<Step> {
    (!rotation.has_finalizer() && backoffs.allow(&Task::Finalizer))
        .then(|| Step::SetFinalizers([rotation.finalizers.as_slice(), &[FINALIZER.to_owned()]].concat()))
}
