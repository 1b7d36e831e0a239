//! Asking for a confirmation. An acknowledgement only has to be awaited, but a PushSecret needs a nudge.

use crate::{
    evidence::Slots,
    rotation::{
        checks::confirmation::Awaited,
        state::{TargetProgress, Targets},
        step::Step,
    },
    time::Time,
};

pub fn nudge(targets: Targets<'_>, slots: &Slots, now: Time) -> Option<Step> {
    targets.ledger.deliverable(slots, now)?;
    targets.listed().find_map(|target| match targets.confirmation(target) {
        TargetProgress::Awaiting(Awaited::Nudge { push_secret, version, nudge }) => {
            Some(Step::Nudge { target: target.key.clone(), push_secret, version, nudge })
        }
        _ => None,
    })
}
