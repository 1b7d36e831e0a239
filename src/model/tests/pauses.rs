//! An operator that wakes after another has taken over. The witness fails these tests, too.

use serde_json::json;

use crate::{
    api::RequestKind::*,
    model::{CallKind, Event::*, LEDGER, TARGET, scenario::Scenario},
};

#[test]
fn an_outdated_status_and_a_lost_ledger_do_not_replay_a_revoke() {
    let mut scenario = Scenario::issued(json!({}));
    scenario.ask(Revoke).run_to(CallKind::Read(TARGET)).suffer(TakeOver).run(0).suffer(Switch);
    assert_eq!(scenario.suffer(Delete(LEDGER)).run(15).accepted(), [2, 3]);
}

#[test]
fn an_outdated_spec_does_not_take_a_new_target_for_a_dropped_one() {
    let mut scenario = Scenario::issued(json!({}));
    scenario
        .ask(Finalize)
        .run_to(CallKind::Read(TARGET))
        .suffer(TakeOver)
        .suffer(ChangeTargets)
        .run(0)
        .take_writes();
    assert!(!scenario.suffer(Switch).settle().take_writes().contains(&"delete Secret ci/second".to_owned()));
}

#[test]
fn a_ledger_rebuilt_from_outdated_targets_does_not_revoke_the_delivered_token() {
    let mut scenario = Scenario::issued(json!({}));
    scenario.ask(Rotate).run_to(CallKind::Read(LEDGER)).suffer(TakeOver).run_to(CallKind::WriteStatus);
    assert!(scenario.suffer(Delete(LEDGER)).suffer(Switch).run(15).accepted().contains(&2));
}

#[test]
fn a_revoke_that_a_later_one_replaced_does_not_kill_the_replacement() {
    let mut scenario = Scenario::issued(json!({}));
    scenario.ask(Revoke).run_to(CallKind::Read(TARGET)).suffer(TakeOver).ask(Revoke).run(0);
    assert_eq!(scenario.suffer(Switch).settle().accepted(), [2]);
}
