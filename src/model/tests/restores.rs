//! A hub or a remote that goes back in time.

use serde_json::json;

use super::remote::{feeding, remote};
use crate::{
    api::{
        Condition,
        RequestKind::{Inspect, Revoke, Rotate},
        RequestResult::{Done, Refused},
    },
    model::{
        Event::*,
        LEDGER, SLOT_A, TARGET,
        scenario::{Scenario, assert_contains},
        server::Etcd,
        world::Process,
    },
    rotation::Reason,
};

/// The hub goes back to revision 1, after it has issued so many more. The last has just been delivered.
fn restored_after(rotations: usize) -> Scenario {
    let mut scenario = Scenario::issued(remote());
    scenario.suffer(Backup);
    for _ in 0..rotations {
        scenario.settle().ask(Rotate).run(0);
    }
    scenario.suffer(Restore(Etcd::Hub)).suffer(Crash).run(5);
    scenario
}

#[test]
fn a_restored_hub_leaves_a_newer_token_alone_and_says_so() {
    let mut scenario = restored_after(1);
    assert_contains(&scenario.run(3600).condition(Condition::STALLED), "UnknownMarker");
    assert_contains(&scenario.condition(Condition::STALLED), "tokenrotor cluster adopt prod");
    assert_eq!(scenario.accepted(), [1, 2]);
    scenario.ask(Inspect).run(0).assert_answer(Inspect, Refused, "does not know which token");
}

#[test]
fn adoption_frees_the_older_token_and_gives_the_newer_its_grace_after_the_replacement() {
    let mut scenario = restored_after(2);
    assert_eq!((scenario.revisions(), scenario.accepted()), ((None, None), vec![2, 3]));

    assert!(scenario.world.adopt());
    scenario.server();
    assert_eq!((scenario.run(30).revisions(), scenario.accepted()), ((Some(4), Some(3)), vec![3, 4]));
    assert_eq!(
        scenario.settle().history(),
        ["3 Adopted Unconfirmed", "2 Adopted Unconfirmed", "1 MarkerDeleted Revoked"]
    );
    assert_eq!(scenario.status().history[0].credential_id.as_deref(), Some("JTI=2"));
}

#[test]
fn an_unknown_marker_gives_way_when_our_own_token_nears_its_expiry() {
    let mut scenario = restored_after(1);
    assert_eq!(scenario.suffer(Wait(21 * 3600)).run(0).accepted(), [1, 2]);
    assert_eq!(scenario.run(2200).history(), ["2 UnknownMarker Unconfirmed"]);
    assert_eq!(scenario.revisions(), (Some(3), Some(1)));
}

#[test]
fn an_unknown_marker_goes_when_its_token_has_expired() {
    let mut scenario = restored_after(2);
    assert_eq!(scenario.suffer(Wait(23 * 3600)).run(0).delivered(), Some(1));
    assert_contains(&scenario.run(3700).history().concat(), "2 UnknownMarker Expired");
    assert!(scenario.condition(Condition::READY).starts_with("True"));
}

#[test]
fn a_revoke_and_a_deletion_end_an_unknown_token_with_a_record() {
    let mut scenario = restored_after(1);
    scenario.ask(Revoke).run(15).assert_answer(Revoke, Done, "the markers are deleted");
    assert_eq!(scenario.history(), ["1 RevokeRequested Revoked", "2 RevokeRequested Unconfirmed"]);

    let mut scenario = restored_after(1);
    assert!(scenario.suffer(DeleteRotation).run(15).is_gone() && scenario.accepted().is_empty());
    assert_contains(&scenario.events.concat(), "Unconfirmed: revision 2");
}

#[test]
fn a_token_that_a_restore_of_the_remote_revives_is_revoked_again_with_a_record() {
    for forgets_the_uid in [false, true] {
        let mut scenario = Scenario::issued(remote());
        if forgets_the_uid {
            let marker = scenario.world.server.key(SLOT_A);
            scenario
                .server()
                .edit_secret(&marker, |marker| _ = marker.annotations.remove("tokenrotor.dev/issued"));
        }
        scenario.suffer(Backup).run(5).ask(Revoke).settle();
        if forgets_the_uid {
            scenario.edit_ledger(|ledger| {
                _ = ledger["retired"][0]["record"].as_object_mut().unwrap().remove("markerUID")
            });
            scenario.world.running = Process::new(None);
        }
        scenario.suffer(Restore(Etcd::Remote)).ask(Inspect).run(15).assert_answer(
            Inspect,
            Done,
            "no retired token",
        );
        assert_contains(&scenario.events.concat(), "TokenRevived: revision 1");
        assert_contains(&scenario.history().concat(), "1 Revived Unconfirmed");
        assert_eq!(scenario.accepted(), [3]);
    }
}

#[test]
fn a_restore_that_ends_the_operator_revives_no_token_and_repeats_no_revision() {
    let mut scenario = Scenario::issued(json!({}));
    scenario.suffer(Backup).ask(Revoke).settle().suffer(Restore(Etcd::Hub)).suffer(Crash).settle();
    assert_eq!(
        (scenario.history(), scenario.revisions()),
        (vec!["1 Revived Revoked".into()], (Some(3), None))
    );
}

#[test]
fn a_rebuilt_hub_touches_nothing_until_it_adopts() {
    let mut scenario = Scenario::rotated(remote());
    scenario.server().edit_rotation(|rotation| (rotation.status, rotation.requests) = Default::default());
    scenario.suffer(Delete(LEDGER)).suffer(Delete(TARGET)).world.running = Process::new(None);
    assert_eq!(scenario.run(3600).accepted(), [1, 2]);
    assert_eq!(scenario.settle().history(), ["2 Adopted Unconfirmed", "1 Adopted Unconfirmed"]);
}

#[test]
fn a_forced_removal_leaves_a_record_of_each_token_that_it_gives_up() {
    let mut scenario = Scenario::rotated(remote());
    scenario.change_remote(|remote| {
        (remote.outage, remote.is_removal_forced) = (Some(Reason::Unreachable), true)
    });
    assert!(scenario.suffer(DeleteRotation).run(0).is_gone());
    for revision in [1, 2] {
        let record =
            format!("Unconfirmed: revision {revision} could not be probed; its marker was not seen deleted");
        assert_contains(&scenario.events.concat(), &record);
    }
}

#[test]
fn a_refusal_of_the_hubs_credential_does_not_pass_for_the_deletion_of_its_marker() {
    let mut scenario = feeding();
    scenario.change_remote(|remote| remote.outage = Some(Reason::Unauthorized));
    assert!(!scenario.suffer(DeleteRotation).run(600).is_gone());
    assert!(
        scenario.change_remote(|remote| remote.outage = None).run(12).is_gone()
            && scenario.accepted().is_empty()
    );
}
