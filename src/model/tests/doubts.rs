//! Replies that say that a token in use is dead, rightly or not.

use serde_json::json;

use super::remote::{remote, renewal};
use crate::{
    api::{
        Condition,
        RequestKind::{Revoke, Rotate},
        RequestResult::{Done, Pending},
        Slot, Target,
    },
    model::{
        CallKind,
        Event::*,
        LEDGER, SLOT_A, TARGET,
        scenario::{Scenario, assert_contains},
        server::token,
    },
    rotation::{MintRequest, Reason},
    token::BoundObject,
};

/// It answers 401 to the account's tokens, on a cluster where the operator may not make TokenReviews.
fn put_up_gateway(scenario: &mut Scenario) -> &mut Scenario {
    scenario.server().quirks.edit(|quirks| (quirks.has_gateway, quirks.refuses_token_reviews) = (true, true));
    scenario
}

#[test]
fn a_gateways_401_kills_no_token_whether_or_not_a_slot_is_free() {
    let spec = json!({"remote": {"cluster": "prod"}, "gracePeriod": "1h"});
    for (mut scenario, alive) in
        [(Scenario::issued(spec.clone()), vec![1]), (Scenario::rotated(spec), vec![1, 2])]
    {
        put_up_gateway(&mut scenario).run(700);
        assert!(scenario.condition(Condition::READY).starts_with("False"));
        assert_eq!((scenario.history(), scenario.delivered()), (vec![], alive.last().copied()));

        assert!(scenario.heal().run(400).condition(Condition::READY).starts_with("True"));
        assert!(alive.iter().all(|token| scenario.accepted().contains(token)));
    }
}

#[test]
fn a_service_account_that_seems_to_be_gone_costs_no_token_however_long_that_lasts() {
    let mut scenario = Scenario::rotated(json!({"gracePeriod": "1h"}));
    let account = scenario.server().account.take();
    assert_contains(&scenario.run(600).condition(Condition::READY), "False ServiceAccountNotFound");
    scenario.server().account = account;
    assert_eq!((scenario.run(0).revisions(), scenario.accepted()), ((Some(2), Some(1)), vec![1, 2]));
}

#[test]
fn after_a_new_signing_key_a_token_is_replaced_at_once_even_if_both_slots_are_taken() {
    let mut scenario = Scenario::rotated(json!({"remote": {"cluster": "prod"}, "gracePeriod": "1h"}));
    scenario.server().quirks.edit(|quirks| quirks.refuses_token_reviews = true);
    scenario.server().replace_signing_key();
    assert_eq!(scenario.suffer(Crash).run(5).delivered(), Some(3));
    assert_eq!(scenario.run(12).history(), ["2 Rejected Revoked"]);
}

#[test]
fn a_rotation_is_not_ready_while_its_cluster_cannot_vouch_for_its_token() {
    let mut scenario = Scenario::issued(remote());
    scenario.change_remote(|remote| remote.outage = Some(Reason::Unauthorized)).run(0);
    assert_contains(&scenario.condition(Condition::READY), "Unknown Unauthorized");
}

#[test]
fn a_mended_credential_is_not_overwritten_with_the_dead_one() {
    let mut scenario = renewal();
    scenario.settle().take_writes();
    scenario.server().replace_signing_key();
    let account = BoundObject { name: "deployer".into(), uid: "account-1".into() };
    let request = MintRequest::new(scenario.rotation().spec.as_ref().unwrap(), None, None);
    let now = scenario.world.server.now;
    let first = token(99, &account, &request, [now, now + chrono::TimeDelta::hours(1)]);
    let dead = &scenario.world.server.tokens[scenario.delivered().unwrap() - 1].token;
    let (key, kubeconfig) = scenario.secret(TARGET).unwrap().data.first_key_value().unwrap();
    let (key, mended) =
        (key.clone(), String::from_utf8_lossy(kubeconfig.expose()).replace(dead.expose(), first.expose()));
    let before = scenario.put(TARGET, &key, &mended).minted();

    let writes = scenario.run(30).take_writes();
    assert_eq!(writes.iter().filter(|write| write.contains(TARGET)).count(), 1, "{writes:#?}");
    assert_eq!(scenario.delivered(), Some(before + 1));
}

#[test]
fn the_marker_of_the_hubs_credential_stays_while_the_credential_is_in_use() {
    let mut scenario = renewal();
    let in_use = scenario.settle().delivered().unwrap();
    // The wait for delivery ends at 90% of the new token's life.
    scenario.fail(CallKind::WriteTarget(TARGET), 403).ask(Rotate).run(22 * 3600);
    assert_eq!((scenario.revisions().1, scenario.delivered()), (None, Some(in_use)));
    assert!(scenario.accepted().contains(&in_use));
}

#[test]
fn no_rejection_counts_while_a_held_markers_token_still_works() {
    let mut scenario = Scenario::issued(json!({}));
    scenario.annotate(SLOT_A, "finalizer", "example.com/x").suffer(Suspend).ask(Revoke).run(1);
    assert_eq!(put_up_gateway(&mut scenario).run(60).history(), ["1 RevokeRequested Revoking"]);
    assert_eq!(
        (scenario.run(15).history(), scenario.accepted()),
        (vec!["1 RevokeRequested Revoked".into()], vec![])
    );
}

#[test]
fn no_target_gets_the_token_once_consent_is_withdrawn() {
    let mut scenario = Scenario::issued(json!({}));
    scenario.suffer(WithdrawConsent).suffer(Delete(TARGET));
    scenario.server().edit_spec(|spec| spec.secrets = Some(vec![Target::new(TARGET), Target::new("second")]));
    assert_eq!((scenario.run(60).delivered(), scenario.token_in("second")), (None, None));
    assert_eq!(scenario.settle().token_in("second"), Some(1));
}

#[test]
fn nothing_is_delivered_before_its_marker_is_sealed() {
    let mut scenario = Scenario::issued(remote());
    assert_eq!(scenario.fail(CallKind::SealMarker, 500).ask(Rotate).run(300).delivered(), Some(1));
    assert_contains(&scenario.condition(Condition::READY), "cannot seal the marker");
    assert_eq!(scenario.heal().settle().accepted(), [2]);
}

#[test]
fn a_revoke_that_was_put_back_is_not_served_again_after_the_ledger_is_lost() {
    for loses_the_ledger_first in [false, true] {
        let mut scenario = Scenario::issued(json!({}));
        for id in ["A", "B"] {
            scenario.world.request(Revoke, id);
            scenario.world.notify();
            scenario.settle();
        }
        if loses_the_ledger_first {
            scenario.suffer(Delete(LEDGER)).run(0);
        }
        scenario.world.request(Revoke, "A");
        scenario.suffer(Crash).run(0).suffer(Delete(LEDGER)).run(30);
        assert!(scenario.accepted().contains(&3), "{:?}", scenario.history());
    }
}

#[test]
fn a_revoke_whose_answer_was_lost_with_the_ledger_does_not_kill_its_replacement() {
    let mut scenario = Scenario::issued(json!({}));
    scenario.ask(Revoke).run_to(CallKind::WriteStatus).suffer(Delete(LEDGER)).suffer(Crash).run(30);
    scenario.assert_answer(Revoke, Done, "the markers are deleted");
    assert!(scenario.accepted().contains(&2) && !scenario.accepted().contains(&1));
}

#[test]
fn a_revoke_on_a_remote_that_hides_the_markers_is_done_only_if_the_token_is_seen_dead() {
    const SLOTS: [&str; 2] = ["ops.ci.deployer-slot-a", "ops.ci.deployer-slot-b"];
    let mut scenario = Scenario::issued(remote());
    scenario.server().quirks.edit(|quirks| quirks.denied.push("get secrets ci/ops.ci.deployer-slot-a"));
    scenario.fail(CallKind::Read(SLOTS[0]), 403).fail(CallKind::Read(SLOTS[1]), 403).suffer(Suspend);
    scenario.ask(Revoke).run(60).assert_answer(Revoke, Pending, "may not");
    assert_eq!(scenario.history(), ["1 RevokeRequested StillAccepted"]);

    let marker = scenario
        .rotation()
        .linked(scenario.world.server.remote.as_ref().unwrap().link())
        .marker(Slot::A)
        .unwrap();
    scenario.server().delete(&marker);
    scenario.run(60).assert_answer(Revoke, Done, "probably deleted");
    assert_eq!(scenario.history(), ["1 RevokeRequested Revoked"]);
    assert!(scenario.suffer(DeleteRotation).run(0).is_gone());
}

#[test]
fn the_hubs_credential_is_renewed_after_a_third_of_what_is_granted_and_warns_of_no_cap() {
    let mut scenario = renewal();
    scenario.server().quirks.edit(|quirks| quirks.longest_lifetime = Some(chrono::TimeDelta::hours(12)));
    let status = scenario.settle().ask(Rotate).settle().status().clone();
    let interval = status.next_rotation_at.unwrap() - status.current.unwrap().issued_at;
    assert!((228..=240).contains(&interval.num_minutes()), "{interval}");
    assert_eq!(scenario.condition(Condition::WARNING), "absent");
}
