//! What comes before any change: the checks, and the rotation's finalizer.

use crate::rotation::{
    spec::Rotation,
    state::{Backoffs, State, Task},
    step::Step,
};

/// A rotation that has ended or is deleted mints nothing, and so runs no preflight.
pub fn next(State { rotation, preflight, has_ended, runtime, .. }: &State) -> Option<Step> {
    let is_due =
        preflight.is_none() && !has_ended && !rotation.is_deleted && runtime.backoffs.allow(&Task::Preflight);
    let spec = rotation.spec.as_ref().ok().filter(|_| is_due)?;
    Some(Step::Preflight { spec: Box::new(spec.clone()), is_for_a_mint: false })
}

/// A rotation that has a ledger may have tokens, which its deletion must revoke.
pub fn restore_finalizer(State { rotation, stored, runtime, .. }: &State) -> Option<Step> {
    add_finalizer(rotation, &runtime.backoffs)
        .filter(|_| stored.secret.is_intact() && rotation.why_it_has_no_slots().is_none())
}

pub fn add_finalizer(rotation: &Rotation, backoffs: &Backoffs) -> Option<Step> {
    let with_ours = rotation.finalizers_of_others().chain([rotation.finalizer().to_owned()]);
    (!rotation.has_finalizer() && !rotation.is_deleted && backoffs.allow(&Task::Finalizer))
        .then(|| Step::SetFinalizers(with_ours.collect()))
}
