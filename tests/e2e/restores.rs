//! A restore of etcd brings revoked tokens back, on a hub or on a remote. They are revoked again, with a record.

use std::{fs, path::Path};

use serde_json::json;
use testbed::{ControlPlane, eventually, scrape::Endpoints};

use crate::{fleet::*, lab::*};

/// With the shipped Deployment's arguments, and a directory in place of its volume.
fn start_replica(lab: &Lab, state: &Path) -> Operator {
    let deployment = include_str!("../../config/base/deployment.yaml");
    let shipped = deployment.lines().filter_map(|line| line.trim().strip_prefix("- --"));
    let flags =
        shipped.map(|flag| format!("--{}", flag.replace("/var/lib/tokenrotor", state.to_str().unwrap())));
    let own = ["--listen=127.0.0.1:0".to_owned(), format!("--lease-namespace={}", lab.namespace)];
    let flags: Vec<String> = flags.chain(own).collect();
    lab.start_operator_at(&lab.plane.server.url, &Vec::from_iter(flags.iter().map(String::as_str)))
}

fn has_said(operator: &Operator, message: &str) -> Option<()> {
    operator.records().iter().any(|record| record["message"] == message).then_some(())
}

#[test]
fn a_revoked_token_is_revoked_again_by_the_restarted_leader_and_by_a_standby() {
    let plane = ControlPlane::start(&[]);
    let labs = [(); 2].map(|()| Lab::without_rights(&plane));
    let states = [(); 3].map(|()| tempfile::tempdir().unwrap());
    labs.iter().for_each(Lab::grant_everything);
    let mut log = String::new();
    let tokens = labs.each_ref().map(|lab| {
        let operator = lab.start_operator();
        lab.apply(json!({})).ready_at(1);
        eventually("its record", || operator.audit_records().pop());
        log += &operator.0.log();
        lab.token()
    });
    plane.snapshot();

    let mut leaders = [0, 1].map(|index| start_replica(&labs[index], states[index].path()));
    leaders.iter().for_each(|leader| eventually("the election", || has_said(leader, "leading")));
    let standby = start_replica(&labs[1], states[2].path());
    for lab in &labs {
        lab.cli("revoke deployer", "").ok();
    }
    let uid = text(&claims(&tokens[1])["kubernetes.io"]["secret"]["uid"]).to_owned();
    let kept = || fs::read_to_string(states[2].path().join("revoked-markers.jsonl")).unwrap();
    eventually("the standby to know", || kept().contains(&uid).then_some(()));
    assert_no_token(&kept());

    plane.server.stop();
    for leader in &mut leaders {
        assert_eq!(leader.0.wait().code(), Some(1), "it exits for want of its Lease");
    }
    plane.restore();
    let restarted = start_replica(&labs[0], states[0].path());
    for (lab, token) in labs.iter().zip(&tokens) {
        let status = lab.rotation(NAME).outcome(1, "Revoked");
        assert_eq!(retired(&lab.rotation(NAME).status(), 1)["cause"], "Revived", "{status}");
        lab.rotation(NAME).ready_at(3);
        assert!(!lab.accepts(token) && lab.accepts(&lab.token()));
    }

    for operator in [&restarted, &standby] {
        eventually("its record", || operator.audit_records().into_iter().find(|it| it["cause"] == "Revived"));
    }
    log.extend(leaders.iter().chain([&restarted, &standby]).map(|operator| operator.0.log()));
    let report: serde_json::Value = labs[0].cli("report --log - -o json", log).ok().parse().unwrap();
    assert_eq!((&report["summary"]["inUse"], &report["gaps"]), (&json!(1), &json!([])), "{report}");
}

#[test]
fn a_record_does_not_pass_for_a_proof_after_a_restore_of_the_remote() {
    let (plane, remote) = (ControlPlane::start(&[]), ControlPlane::without_crd(&[]));
    let hub = Hub::install(&plane, &remote, "ops");
    let operator = hub.start_operator();
    hub.add("").ok();
    hub.create("app", "").ok();
    let token = hub.token("app");
    let found_in = format!("revoke --yes --found-in {}", hub.write_file(&token).display());
    remote.snapshot();
    hub.cli("revoke app").ok();
    assert_says(hub.cli(&format!("{found_in} --dry-run")).failed(1), "its record may be outdated");
    assert_says(hub.cli(&found_in).ok(), "1 of 1 token proven dead");

    operator.0.signal("STOP");
    remote.restore();
    assert!(hub.is_accepted(&token), "the restore brings the token back");
    assert_says(hub.cli(&format!("{found_in} --timeout 2s")).failed(1), "0 of 1 token proven dead");

    operator.0.signal("CONT");
    assert_says(hub.cli(&found_in).failed(1), "a restore of etcd brought it back");
    assert_says(hub.cli_on_both(&found_in).ok(), "1 of 1 token proven dead");
    assert!(!hub.is_accepted(&token) && hub.is_accepted(&hub.token("app")));
    assert!(
        operator.audit_records().iter().any(|record| record["cause"] == "Revived" && record["revision"] == 1)
    );
}

#[test]
fn the_probe_of_a_remote_notices_a_restore_also_for_a_rotation_that_is_gone() {
    let (plane, remote) = (ControlPlane::start(&[]), ControlPlane::without_crd(&[]));
    let hub = Hub::install(&plane, &remote, "ops");
    // No rotation is looked at by itself, and the cluster is probed once a minute.
    let operator = hub.start_operator_with(&["--check-interval=24h"]);
    hub.add("").ok();
    let tokens = ["kept", "deleted"].map(|name| {
        hub.create(name, "").ok();
        hub.token(name)
    });
    operator.0.signal("STOP");
    remote.snapshot();
    operator.0.signal("CONT");
    hub.rotation("deleted").delete();
    hub.cli("revoke kept").ok();
    hub.rotation("deleted").await_gone();

    operator.0.signal("STOP");
    remote.restore();
    assert!(tokens.iter().all(|token| hub.is_accepted(token)));
    operator.0.signal("CONT");
    eventually("both to be revoked again", || {
        tokens.iter().all(|token| !hub.is_accepted(token)).then_some(())
    });
    for name in ["kept", "deleted"] {
        let is_its_record =
            |record: &serde_json::Value| record["rotation"] == name && record["cause"] == "Revived";
        eventually("its record", || operator.audit_records().into_iter().find(is_its_record));
    }
}

#[test]
fn cluster_add_mends_a_remote_with_a_new_signing_key_and_its_consumers_get_new_tokens() {
    let (plane, mut remote) = (ControlPlane::start(&[]), ControlPlane::without_crd(&[]));
    let operator = {
        let hub = Hub::install(&plane, &remote, "ops");
        let operator = hub.start_operator();
        hub.add("").ok();
        hub.create("app", "").ok();
        // With both slots taken, a replacement needs a dead token's.
        hub.cli("rotate app").ok();
        hub.cli("rotate -n tokenrotor-system cluster-prod").ok();
        operator
    };
    remote.replace_signing_key();
    let hub = Hub::of(&plane, &remote, "ops");
    hub.await_cluster("Unauthorized");
    hub.rotation("app")
        .until("it not to be vouched for", |status| condition(status, "Ready")["status"] == "Unknown");
    assert_says(
        Endpoints::of(&hub.tenant, &operator).metrics(),
        r#"tokenrotor_rotation_cut_off{rotation_namespace="ops",rotation="app"} 1"#,
    );

    hub.add("").ok();
    hub.rotation("app").ready_at(3);
    assert!(hub.is_accepted(&hub.token("app")) && hub.is_accepted(&hub.credential()));
}
