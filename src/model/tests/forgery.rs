//! A ledger, a status or a target that someone has forged. It grants nothing, and breaks nothing for good.

use chrono::TimeDelta;
use proptest::{
    prelude::*,
    sample::{Index, select},
};
use serde_json::json;

use super::mutation::{absurd_value, mutate};
use crate::{
    api::{
        RequestKind::*,
        annotation::{ACKNOWLEDGED, REVISION},
    },
    model::{Event, LEDGER, SLOT_A, TARGET, key, scenario::Scenario, start, token},
    rotation::MintRequest,
    token::{BoundObject, Token},
};

/// A token that no server minted, with the live marker of slot a.
fn forged_token(scenario: &Scenario, account: &str) -> Token {
    let marker = BoundObject { name: SLOT_A.into(), uid: scenario.secret(SLOT_A).unwrap().uid.clone() };
    let request = MintRequest::new(scenario.rotation().spec.as_ref().unwrap(), Some(marker), None);
    let account = BoundObject { name: account.into(), uid: "account-1".into() };
    token(99, &account, &request, [start(), start() + TimeDelta::hours(1)])
}

#[test]
fn another_identitys_token_in_the_ledger_is_never_delivered() {
    let mut scenario = Scenario::issued(json!({}));
    let forged = forged_token(&scenario, "admin");
    scenario.edit_ledger(|ledger| ledger["current"]["token"] = json!(forged.expose()));
    while scenario.step() {
        assert!(scenario.delivered().is_some());
    }
    assert_eq!(scenario.history(), ["1 Recovered Revoked"]);
}

#[test]
fn targets_that_a_forged_ledger_names_are_not_touched() {
    let names = ["cd/far", "ci/near", "ci/deployer-slot-a", "ci/deployer-ledger", "cd/absent"];
    let mut scenario = Scenario::issued(json!({}));
    scenario.annotate(names[0], "owner", "someone").annotate(names[1], "owner", "someone");
    scenario.edit_ledger(|ledger| ledger["targets"] = json!(names.map(key)));
    assert_eq!(scenario.settle().take_writes(), ["write the ledger"]);
}

#[test]
fn a_forged_token_in_a_target_is_not_passed_on_after_the_ledger_is_lost() {
    let mut scenario = Scenario::issued(json!({}));
    let forged = forged_token(&scenario, "deployer");
    scenario.put(TARGET, "token", forged.expose()).suffer(Event::Delete(LEDGER)).suffer(Event::ChangeTargets);
    while scenario.step() {
        assert!(scenario.secret("second").is_none() || scenario.token_in("second").is_some());
    }
    assert_eq!(scenario.token_in("second"), Some(2));
}

/// With a current token, a previous one, an open proof and answered requests.
fn busy() -> Scenario {
    let mut scenario = Scenario::rotated(json!({"lifetime": "10m"}));
    scenario.ask(Finalize).ask(Rotate).run(0);
    scenario
}

#[test]
fn a_forged_revision_leaves_room_for_later_ones_to_be_acknowledged() {
    let mut scenario = Scenario::issued(json!({"secrets": [{"name": TARGET, "awaitAck": true}]}));
    scenario.annotate(TARGET, ACKNOWLEDGED, &u32::MAX.to_string()).suffer(Event::Delete(LEDGER)).run(0);
    let revision = scenario.revisions().0.unwrap().to_string();
    assert_eq!(scenario.annotate(TARGET, ACKNOWLEDGED, &revision).run(0).grace_end(), Some(60));
}

proptest! {
    #![proptest_config(crate::testing::seeded(96))]

    /// The scenario reads back each ledger that is written.
    #[test]
    fn a_ledger_rebuilt_from_an_absurd_status_and_target_can_be_read(
        changes in prop::collection::vec((any::<Index>(), absurd_value()), 1..6),
        annotation in select(&[REVISION, ACKNOWLEDGED, "tokenrotor.dev/receipt"][..]),
        value in absurd_value(),
    ) {
        let mut scenario = busy();
        for (place, value) in changes {
            let mut status = json!(scenario.status());
            status.as_object_mut().unwrap().remove("conditions");
            mutate(&mut status, place, value);
            if let Ok(status) = serde_json::from_value(status) {
                scenario.server().edit_rotation(|rotation| rotation.status = status);
            }
        }
        scenario.annotate(TARGET, annotation, &value.to_string()).suffer(Event::Delete(LEDGER)).ask(Revoke).run(15);
        prop_assert_eq!((scenario.delivered(), scenario.accepted()), (Some(4), vec![4]));
    }
}

const FAR_FUTURE: &str = "8999-01-01T00:00:00Z";

#[test]
fn forged_times_in_the_ledger_cannot_stop_the_rotation() {
    for (token, field) in
        [("current", "restoredUntil"), ("current", "expiresAt"), ("previous", "graceEndsAt")]
    {
        let mut scenario = busy();
        scenario.edit_ledger(|ledger| ledger[token][field] = json!(FAR_FUTURE)).run(600);
        assert!(scenario.delivered() > Some(3), "{field}");
    }
}

#[test]
fn forged_times_in_the_ledger_cannot_hold_up_a_deletion() {
    let mut scenario = busy();
    scenario.edit_ledger(|ledger| ledger["retired"][0]["record"]["markerDeletedAt"] = json!(FAR_FUTURE));
    scenario.server().edit_rotation(|rotation| rotation.is_deleted = true);
    assert!(scenario.run(30).world.server.rotation.is_none());
}
