//! Asking for a confirmation. An acknowledgement only has to be awaited, but a PushSecret needs a nudge.

use crate::{
    rotation::{
        checks::confirmation::Awaited,
        state::{State, TargetProgress},
        step::Step,
    },
    time::Time,
};

pub fn nudge(state: &State, now: Time) -> Option<Step> {
    state.ledger.deliverable(&state.slots, now)?;
    let targets = state.targets();
    targets.listed().find_map(|target| match targets.confirmation(target) {
        TargetProgress::Awaiting(Awaited::Nudge { push_secret, version, nudge }) => {
            Some(Step::Nudge { target: target.key.clone(), push_secret, version, nudge })
        }
        _ => None,
    })
}
