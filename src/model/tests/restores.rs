//! A hub or a remote that goes back in time.

use serde_json::json;

use super::remote::{remote, renewal};
use crate::{
    api::{
        Condition,
        RequestKind::{self, Finalize, Inspect, Revoke, Rotate},
        RequestResult::{Done, Refused},
        Slot,
        names::{ADOPTED_AT, HUB_ROTATION},
    },
    model::{
        CallKind,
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
    let mut scenario = renewal();
    scenario.change_remote(|remote| remote.outage = Some(Reason::Unauthorized));
    assert!(!scenario.suffer(DeleteRotation).run(600).is_gone());
    assert!(
        scenario.change_remote(|remote| remote.outage = None).run(12).is_gone()
            && scenario.accepted().is_empty()
    );
}

#[test]
fn a_forced_removal_ends_though_a_marker_can_be_read_and_not_deleted() {
    let mut scenario = Scenario::issued(remote());
    scenario
        .change_remote(|remote| remote.is_removal_forced = true)
        .fail(CallKind::DeleteMarker(Slot::A), 403);
    assert!(scenario.suffer(DeleteRotation).run(0).is_gone());
    assert_eq!(scenario.events.iter().filter(|event| event.contains("Unconfirmed")).count(), 1);
}

/// The hub is lost just after it has issued revision 2 on schedule, and comes back so many minutes later.
fn restored_when_overdue(minutes: i64) -> Scenario {
    let mut scenario = Scenario::issued(remote());
    scenario.suffer(Backup).suffer(Wait(16 * 3600)).run(0);
    assert_eq!(scenario.revisions(), (Some(2), Some(1)));
    scenario.suffer(Restore(Etcd::Hub)).suffer(Crash).suffer(Wait(minutes * 60)).run(0);
    scenario
}

#[test]
fn an_adopted_token_gets_its_grace_though_our_own_is_overdue_or_near_its_end() {
    for (minutes, accepted) in [(0, [1, 2]), (335, [2, 3])] {
        let mut scenario = restored_when_overdue(minutes);
        assert!(scenario.world.adopt());
        assert_eq!(scenario.run(30).accepted(), accepted);
    }
}

#[test]
fn a_hub_that_comes_back_late_gives_up_its_own_token_and_not_the_one_in_use() {
    for hours in [7, 9] {
        assert_eq!(restored_when_overdue(hours * 60).run(30).accepted(), [2, 3]);
    }
}

/// The rotation comes from Git with one request on it, and nothing else is left of the hub.
fn rebuild_with(scenario: &mut Scenario, kind: RequestKind, id: String) {
    scenario.server().edit_rotation(|rotation| {
        (rotation.status, rotation.requests) = (Default::default(), [(kind, id)].into())
    });
    scenario.suffer(Delete(LEDGER)).suffer(Delete(TARGET)).world.running = Process::new(None);
}

#[test]
fn a_rebuilt_hub_serves_no_old_revoke_again() {
    for (is_sealed, message) in [(true, "is older than"), (false, "may be older than")] {
        let mut scenario = Scenario::issued(remote());
        let old_id = scenario.ask(Revoke).settle().rotation().requests[&Revoke].clone();
        scenario.ask(Revoke).settle();
        if !is_sealed {
            let marker = scenario.world.server.key(SLOT_A);
            scenario.server().edit_secret(&marker, |it| it.annotations.retain(|key, _| key == HUB_ROTATION));
        }
        rebuild_with(&mut scenario, Revoke, old_id);
        scenario.run(30).assert_answer(Revoke, Refused, message);
        assert!(scenario.accepted().contains(&3));
        assert!(!scenario.ask(Revoke).run(30).accepted().contains(&3));
    }
}

#[test]
fn an_old_finalize_does_not_end_an_adopted_token() {
    let mut scenario = Scenario::issued(remote());
    rebuild_with(&mut scenario, Finalize, "old".to_owned());
    scenario.change_remote(|remote| remote.outage = Some(Reason::Unreachable)).run(5);
    let marker = scenario.world.server.key(SLOT_A);
    scenario.server().edit_secret(&marker, |it| _ = it.annotations.insert(ADOPTED_AT.into(), "now".into()));
    scenario.change_remote(|remote| remote.outage = None);
    scenario.run(30).assert_answer(Finalize, Refused, "before the token was adopted");
    assert_eq!(scenario.accepted(), [1, 2]);
}

#[test]
fn a_revoke_that_cannot_see_the_markers_does_not_vouch_for_an_unknown_token() {
    let mut scenario = restored_after(2);
    scenario
        .run(30)
        .server()
        .quirks
        .edit(|quirks| quirks.denied.push("get secrets ci/ops.ci.deployer-slot-a"));
    for slot in ["ops.ci.deployer-slot-a", "ops.ci.deployer-slot-b"] {
        scenario.fail(CallKind::Read(slot), 403);
    }
    scenario.ask(Revoke).run(60);
    assert!(scenario.status().requests.revoke.as_ref().unwrap().is_pending());
    scenario.heal().run(400).assert_answer(Revoke, Done, "the markers are deleted");
}

#[test]
fn a_revived_marker_that_cannot_be_deleted_is_announced_once() {
    let mut scenario = Scenario::issued(remote());
    scenario.suffer(Backup).run(5).ask(Revoke).settle();
    scenario.suffer(Restore(Etcd::Remote)).fail(CallKind::DeleteMarker(Slot::A), 500).ask(Inspect).run(120);
    assert_eq!(scenario.events.iter().filter(|event| event.contains("TokenRevived")).count(), 1);
}
