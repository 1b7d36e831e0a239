//! A rotation whose ServiceAccount is in another cluster.

use serde_json::{Value, json};

use crate::{
    api::{
        Condition,
        RequestKind::{Revoke, Rotate},
        RequestResult::{Done, Pending, Refused},
        Slot,
        names::REMOTE_FINALIZER,
    },
    model::{
        CallKind,
        Event::*,
        LEDGER, TARGET,
        remote::OtherCluster,
        scenario::{Scenario, assert_contains},
    },
    rotation::Reason,
};

const MARKER_A: &str = "ops.ci.deployer-slot-a";

pub(super) fn remote() -> Value {
    json!({"remote": {"cluster": "prod"}, "secrets": [{"name": TARGET, "format": "Kubeconfig"}]})
}

impl Scenario {
    pub(super) fn change_remote(&mut self, change: impl FnOnce(&mut OtherCluster)) -> &mut Self {
        change(self.server().remote.as_mut().expect("a remote rotation"));
        self
    }

    pub(super) fn is_gone(&self) -> bool {
        self.world.server.rotation.is_none()
    }
}

pub(super) fn renewal() -> Scenario {
    let mut scenario = Scenario::new(remote());
    scenario.change_remote(|remote| remote.is_renewed_by_the_rotation = true).run(0).ask(Rotate).run(0);
    scenario
}

#[test]
fn the_markers_are_the_accounts_and_the_ledger_and_finalizer_are_of_their_own_kind() {
    let scenario = Scenario::issued(remote());
    assert_eq!(scenario.secret_names(), [LEDGER, TARGET, MARKER_A]);
    let owners = &scenario.secret(MARKER_A).unwrap().owners;
    assert_eq!(
        json!(owners),
        json!([{"apiVersion": "v1", "kind": "ServiceAccount", "name": "deployer", "uid": "account-1"}])
    );
    assert_eq!(scenario.rotation().finalizers, [REMOTE_FINALIZER]);
    let ledger = scenario.ledger_json();
    assert_eq!(
        (&ledger["format"], &ledger["origin"]),
        (&json!(2), &json!({"clusterID": "cluster-0", "hub": "ops"}))
    );
    let kubeconfig = scenario.secret(TARGET).unwrap().data["kubeconfig"].expose();
    assert_contains(str::from_utf8(kubeconfig).unwrap(), "https://prod.example.com");
}

#[test]
fn a_closed_lock_stops_mints_and_never_a_revocation() {
    let locks: [(fn(&mut Scenario), &str); 2] = [
        (
            |scenario| _ = scenario.change_remote(|remote| remote.is_closed_to_the_namespace = true),
            "NamespaceNotAllowed: RemoteCluster prod does not allow rotations in the namespace ci",
        ),
        (
            |scenario| {
                scenario.server().account.as_mut().unwrap().consent = "*,deployer,eu/ci/deployer".into()
            },
            "'tokenrotor.dev/rotations=*,deployer,eu/ci/deployer,ops/ci/deployer'",
        ),
    ];
    for (close, message) in locks {
        let mut scenario = Scenario::issued(remote());
        close(&mut scenario);
        scenario.ask(Revoke).run(30);
        assert_contains(&scenario.condition(Condition::STALLED), message);
        assert_eq!(
            (scenario.minted(), scenario.history()),
            (1, vec!["1 RevokeRequested Revoked".to_owned()])
        );
    }
}

#[test]
fn a_revoke_stays_pending_through_an_outage_and_is_served_when_it_ends() {
    let mut scenario = Scenario::rotated(remote());
    scenario.suffer(RemoteDown).ask(Revoke).run(3600).assert_answer(Revoke, Pending, "prod is Unreachable");
    assert_eq!((scenario.delivered(), scenario.accepted()), (Some(2), vec![1, 2]));
    assert!(scenario.take_calls().iter().all(|call| call.starts_with("write the")));

    scenario.change_remote(|remote| remote.outage = None).run(0).assert_answer(Revoke, Done, "deleted");
    assert_eq!(scenario.run(12).accepted(), [3]);
    assert_eq!(scenario.status().requests.revoke.as_ref().unwrap().cluster_id.as_deref(), Some("cluster-0"));
}

#[test]
fn a_ledger_that_is_lost_in_an_outage_is_rebuilt_only_once_the_markers_can_be_read() {
    let mut scenario = Scenario::rotated(remote());
    scenario.suffer(RemoteDown).suffer(Delete(LEDGER)).run(10);
    assert!(scenario.secret(LEDGER).is_none());
    assert_eq!(scenario.revisions(), (Some(2), Some(1)));
    scenario.settle();
}

#[test]
fn another_cluster_at_the_address_gives_no_proof_even_without_a_ledger() {
    for loses_its_ledger in [false, true] {
        let mut scenario = Scenario::rotated(remote());
        if loses_its_ledger {
            scenario.suffer(Delete(LEDGER));
        }
        scenario.ask(Revoke).suffer(SwapCluster).run(60).assert_answer(Revoke, Refused, "another cluster");
        let mut history = scenario.history();
        history.sort();
        assert_eq!(history, ["1 ClusterChanged Unconfirmed", "2 ClusterChanged Unconfirmed"]);
        assert!(scenario.status().history.iter().all(|record| record.evidence.marker_deleted_at.is_none()));
        assert_eq!(scenario.delivered(), Some(3));
        scenario.ask(Revoke).run(0).assert_answer(Revoke, Done, "from another cluster");
    }
}

#[test]
fn a_deletion_waits_until_the_tokens_are_revoked_or_have_expired() {
    for outage in [Reason::Unreachable, Reason::Unauthorized, Reason::ClusterChanged] {
        let mut scenario = Scenario::issued(json!({"remote": {"cluster": "prod"}, "lifetime": "1h"}));
        scenario.change_remote(|remote| remote.outage = Some(outage)).suffer(DeleteRotation).run(600);
        assert_contains(&scenario.condition(Condition::READY), "tokenrotor cluster remove prod --force");
        // As in a foreground deletion.
        scenario.suffer(Delete(LEDGER)).suffer(Crash).run(3000);
        assert!(!scenario.is_gone() && scenario.run(70).is_gone(), "{outage}");
    }
    let mut scenario = Scenario::issued(remote());
    scenario.fail(CallKind::DeleteMarker(Slot::A), 403).suffer(DeleteRotation).run(600);
    assert!(!scenario.is_gone() && scenario.heal().run(600).is_gone());
    assert_eq!((scenario.accepted(), scenario.secret_names()), (vec![], vec![]));
}

#[test]
fn a_forced_removal_lets_go_and_says_how_to_revoke() {
    let mut scenario = Scenario::issued(remote());
    scenario.suffer(RemoteDown).suffer(DeleteRotation).run(60);
    assert!(scenario.change_remote(|remote| remote.is_removal_forced = true).run(0).is_gone());
    let event = scenario.events.last().unwrap();
    assert!(event.starts_with("DeletedWithoutProof"), "{event}");
    assert_contains(
        event,
        "run on prod: kubectl -n ci delete secret --ignore-not-found ops.ci.deployer-slot-a",
    );
}

#[test]
fn the_hubs_credential_is_not_revoked_and_its_secrets_have_no_owner() {
    let mut scenario = renewal();
    assert!([LEDGER, TARGET].iter().all(|name| scenario.secret(name).unwrap().owners.is_empty()));
    scenario.suffer(Delete(LEDGER)).ask(Revoke).run(15).assert_answer(
        Revoke,
        Refused,
        "cluster add prod --replace",
    );
    assert!(scenario.status().feeds_hub && scenario.accepted().contains(&2));

    scenario.suffer(ChangeAudience).run(120);
    assert_contains(&scenario.condition(Condition::STALLED), "InvalidSpec: spec.audiences");
}

#[test]
fn the_hubs_credential_outlives_the_other_rotations_and_its_own_marker_goes_last() {
    let mut scenario = renewal();
    scenario
        .change_remote(|remote| remote.other_rotations = 1)
        .suffer(DeleteRotation)
        .run(120)
        .ask(Rotate)
        .run(0);
    assert_contains(&scenario.condition(Condition::RECONCILING), "DeletionDeferred");
    assert_eq!(
        (scenario.revisions(), scenario.status().current.as_ref().unwrap().slot),
        ((Some(3), Some(2)), Some(Slot::A))
    );

    scenario.take_writes();
    assert!(scenario.change_remote(|remote| remote.other_rotations = 0).run(12).is_gone());
    assert_eq!(scenario.take_writes()[..2], ["delete the marker in slot b", "delete the marker in slot a"]);
    assert_eq!(scenario.accepted(), [0; 0]);
    assert!(scenario.events.last().unwrap().starts_with("Unconfirmed") && scenario.secret_names().is_empty());
}

#[test]
fn the_status_keeps_naming_the_hubs_credential_while_its_remote_cluster_is_not_known() {
    let mut scenario = renewal();
    scenario.change_remote(|remote| remote.is_missing = true).run(600);
    assert_contains(&scenario.condition(Condition::STALLED), "RemoteClusterNotFound");
    assert!(scenario.status().feeds_hub);
}

#[test]
fn a_remote_target_without_a_key_for_the_address_has_it_in_its_receipt() {
    let scenario = Scenario::issued(json!({"remote": {"cluster": "prod"}}));
    let receipt = crate::delivery::target::Receipt::of(scenario.secret(TARGET).unwrap()).unwrap();
    assert_eq!(
        receipt.address.unwrap().url,
        scenario.world.server.remote.as_ref().unwrap().link().endpoints.public.url
    );
}
