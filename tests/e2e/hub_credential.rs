//! The hub's own credential: it is never locked out, it can be mended, and it can be taken from a thief.

use std::{
    sync::atomic::{AtomicBool, Ordering},
    thread,
    time::Duration,
};

use chrono::{SecondsFormat, TimeDelta};
use serde_json::{Value, json};
use testbed::{ControlPlane, eventually, path};

use crate::{fleet::*, lab::*, signer::Signer};

const LEDGER_OF_RENEWAL: &str = "cluster-prod-ledger";

/// Runs `step` ten times a second, for at most five minutes, while `main` runs.
fn meanwhile(mut step: impl FnMut() + Send, main: impl FnOnce()) {
    struct Stop<'a>(&'a AtomicBool);
    impl Drop for Stop<'_> {
        fn drop(&mut self) {
            self.0.store(true, Ordering::Relaxed);
        }
    }
    let is_over = AtomicBool::new(false);
    thread::scope(|scope| {
        scope.spawn(|| {
            for _ in (0..3000).take_while(|_| !is_over.load(Ordering::Relaxed)) {
                step();
                thread::sleep(Duration::from_millis(100));
            }
        });
        let _stop = Stop(&is_over);
        main();
    });
}

/// Makes the credential as it would be after the hub was down for 31 days. No server grants less than ten
/// minutes, so the token is signed again with earlier times.
fn expire_credential(hub: &Hub<'_>) {
    let (admin, age) = (&hub.plane.admin, TimeDelta::days(31));
    let mut claims = claims(&hub.credential());
    for field in ["iat", "nbf", "exp"] {
        claims[field] = json!(claims[field].as_i64().unwrap() - age.num_seconds());
    }
    let token = Signer::of(hub.remote).sign(&claims);
    let mut ledger: Value =
        serde_json::from_str(&admin.secret_value(SYSTEM, LEDGER_OF_RENEWAL, "ledger.json").unwrap()).unwrap();
    assert!(ledger["previous"].is_null());
    ledger["current"]["token"] = json!(token);
    for field in ["issuedAt", "expiresAt"] {
        let earlier = time(&ledger["current"][field]) - age;
        ledger["current"][field] = json!(earlier.to_rfc3339_opts(SecondsFormat::Secs, true));
    }
    for (name, data) in
        [(RENEWAL, json!({"token": token})), (LEDGER_OF_RENEWAL, json!({"ledger.json": ledger.to_string()}))]
    {
        admin.patch(&path("v1", SYSTEM, "secrets", name), &json!({"stringData": data})).ok();
    }
}

#[test]
fn the_hub_is_not_locked_out_by_rotations_kills_revoke_all_a_lost_secret_or_deleting_everything() {
    let plane = ControlPlane::start(&[]);
    let hub = Hub::install(&plane, &REMOTE, "steady");
    let mut operator = hub.start_operator();
    hub.add("").ok();
    hub.create("app", "--grace-period 0s").ok();
    let (renewal, app) = (hub.renewal(), hub.rotation("app"));
    renewal.change(json!({"gracePeriod": "0s"}));

    let mut credentials = vec![hub.credential()];
    let load = || _ = app.request("rotate");
    meanwhile(load, || {
        for revision in 2..=5 {
            // Every other kill meets a rotation that is under way, and the others one that is just done.
            renewal.request("rotate");
            if revision % 2 == 0 {
                renewal.ready_at(revision);
            }
            operator.0.signal("KILL");
            operator.0.wait();
            operator = hub.start_operator();
            renewal.ready_at(revision);
            credentials.push(hub.credential());
        }
    });
    assert!(app.ask("rotate", "Done")["current"]["revision"].as_i64() > Some(2));

    let (token, credential) = (hub.token("app"), credentials.pop().unwrap());
    let revoked = hub.cli("revoke -A --yes");
    assert_says(format!("{}{}", revoked.stdout, revoked.stderr), "tokenrotor-system/cluster-prod");
    revoked.ok();
    renewal.ask("revoke", "Refused");
    renewal.outcome(4, "Revoked");
    assert!(!hub.is_accepted(&token) && credentials.iter().all(|old| !hub.is_accepted(old)));
    assert!(hub.credential() == credential && hub.is_accepted(&credential));

    // A process that starts without the Secret has only the ledger.
    drop(operator);
    hub.plane.admin.delete(&path("v1", SYSTEM, "secrets", RENEWAL)).ok();
    let _operator = hub.start_operator();
    app.ask("rotate", "Done");
    eventually("the Secret to be back", || hub.plane.admin.secret_value(SYSTEM, RENEWAL, "token"));

    // In the worst order: each goes before those that need it.
    let token = hub.token("app");
    hub.plane.admin.delete(&path(GROUP, "", "remoteclusters", "prod")).ok();
    renewal.delete();
    app.ask("rotate", "Done");
    app.delete();
    eventually("the RemoteCluster to go", || hub.cluster().is_none().then_some(()));
    assert_eq!((app.get(), renewal.get(), hub.markers()), (None, None, Vec::new()));
    assert!(!hub.is_accepted(&token));
}

#[test]
fn adding_again_mends_an_expired_credential_and_no_consumer_notices() {
    let plane = ControlPlane::start(&[]);
    let hub = Hub::install(&plane, &REMOTE, "expired");
    let operator = hub.start_operator();
    hub.add("").ok();
    hub.create("app", "").ok();
    let target = || hub.plane.admin.get(&path("v1", "expired", "secrets", "app-token"));
    let (before, token) = (target(), hub.token("app"));

    drop(operator);
    expire_credential(&hub);
    let _operator = hub.start_operator();
    hub.await_cluster("Unauthorized");
    assert_says(hub.cli("cluster list").ok(), "tokenrotor cluster add");

    meanwhile(|| assert!(hub.is_accepted(&token)), || _ = hub.add("").ok());
    assert!(hub.is_accepted(&hub.credential()));
    assert!(!names(&hub.markers()).contains(&"expired.first-token"));
    assert_eq!(hub.rotation("app").ready_at(1)["history"], Value::Null);
    assert!(target() == before);
    hub.cli("rotate app").ok();
}

#[test]
fn replace_kills_every_token_that_a_thief_minted_also_while_it_ran() {
    let plane = ControlPlane::start(&[]);
    let hub = Hub::install(&plane, &REMOTE, "robbed");
    let _operator = hub.start_operator();
    hub.add("").ok();
    hub.create("app", "").ok();
    let stolen = hub.credential();
    let (thief, mut loot) = (hub.on_remote(&stolen), vec![stolen.clone(), hub.token("app")]);
    let account = path("v1", HUBS, "serviceaccounts", "robbed");
    let old_uid = REMOTE.admin.get(&account).unwrap()["metadata"]["uid"].take();

    // The thief uses the free slots too, with markers that have no label and that no ledger names.
    let mut minted_from_the_cache = 0;
    let steal = || {
        let is_deleted =
            REMOTE.admin.get(&account).is_none_or(|account| account["metadata"]["uid"] != old_uid);
        for (namespace, account, rotation) in
            [("robbed", NAME, "robbed.app"), (HUBS, "robbed", "tokenrotor-system.cluster-prod")]
        {
            for marker in ["a", "b"].map(|slot| format!("robbed.{rotation}-slot-{slot}")) {
                apply_secret(&thief, namespace, &marker, &json!({}));
                if let Some(token) =
                    mint_bound(&thief, namespace, account, Some(&marker)).body["status"]["token"].as_str()
                {
                    minted_from_the_cache += usize::from(is_deleted);
                    // Its use puts it in the server's cache.
                    hub.on_remote(token).knock();
                    loot.push(token.to_owned());
                }
            }
        }
    };
    meanwhile(steal, || assert_says(hub.add("--replace").ok(), "What those tokens did or created stays"));

    assert!(minted_from_the_cache > 0, "the thief minted after the account was deleted");
    assert_eq!(loot.iter().filter(|token| hub.is_accepted(token)).count(), 0, "of {}", loot.len());
    assert!(hub.is_accepted(&hub.credential()));
    eventually("the consumer's new token", || hub.is_accepted(&hub.token("app")).then_some(()));
    hub.rotation("app").outcome(1, "Revoked");
}

/// Copies a hub's objects as a restore into another cluster does: with new UIDs, and without a status.
fn restore(from: &ControlPlane, to: &ControlPlane) {
    let kinds = [
        ("v1", "Secret"),
        (RBAC, "Role"),
        (RBAC, "RoleBinding"),
        (GROUP, "RemoteCluster"),
        (GROUP, "TokenRotation"),
    ];
    for (version, kind) in kinds {
        for mut object in list(&from.admin, version, "", &format!("{}s", kind.to_lowercase())) {
            (object["apiVersion"], object["kind"]) = (json!(version), json!(kind));
            for field in ["uid", "resourceVersion", "managedFields", "ownerReferences"] {
                object["metadata"].as_object_mut().unwrap().remove(field);
            }
            let reply = to.admin.create(&object);
            if reply.status != 409 {
                reply.ok();
            }
        }
    }
}

#[test]
fn a_restored_clone_changes_nothing_on_the_remote_until_it_replaces_the_hub() {
    let planes = [(); 2].map(|()| ControlPlane::start(&[]));
    let [hub, clone] = planes.each_ref().map(|plane| Hub::install(plane, &REMOTE, "cloned"));
    let operator = hub.start_operator();
    hub.add("").ok();
    hub.create("app", "").ok();
    drop(operator);
    restore(hub.plane, clone.plane);
    let writes = || {
        let calls = REMOTE.server.calls_by("system:serviceaccount:tokenrotor-hubs:cloned");
        calls
            .iter()
            .filter(|call| call["verb"] != "get" && !text(&call["requestURI"]).contains("reviews?"))
            .count()
    };
    let (before, token) = ((hub.markers(), writes()), hub.token("app"));

    let _operator = clone.start_operator();
    assert_message(&clone.await_cluster("HubChanged"), "tokenrotor cluster adopt prod");
    clone.renewal().ask("rotate", "Pending");
    clone.rotation("app").ask("revoke", "Pending");
    assert_says(clone.add("").failed(1), "belongs to another hub");
    assert_says(clone.cli_on_both("rbac --stale --on-remote").failed(1), "no RemoteCluster that has reached");
    assert_eq!((hub.markers(), writes()), before);
    assert!(hub.is_accepted(&token));

    clone.add("--replace").ok();
    assert!(!hub.is_accepted(&token) && !hub.is_accepted(&hub.credential()));
    eventually("the clone's own token", || clone.is_accepted(&clone.token("app")).then_some(()));

    // The first hub is now the stranger, and its removal leaves the remote alone.
    let _operator = hub.start_operator();
    let before = clone.markers();
    assert_says(hub.cli_on_both("rbac --stale --on-remote").failed(1), "belongs to another hub");
    assert_says(hub.cli_on_both("cluster remove prod --force --yes").stderr, "so nothing there is deleted");
    assert_eq!((hub.cluster(), clone.markers()), (None, before));
}

#[test]
fn a_rebuilt_cluster_is_accepted_only_with_replace_and_proves_nothing_about_the_old_tokens() {
    let (plane, rebuilt) = (ControlPlane::start(&[]), ControlPlane::without_crd(&[]));
    let mut hub = Hub::install(&plane, &REMOTE, "rebuilt");
    let _operator = hub.start_operator();
    hub.add("").ok();
    hub.create("app", "").ok();

    hub.remote = &rebuilt;
    rebuilt.kubectl(&["create", "namespace", "rebuilt"], "").ok();
    rebuilt.kubectl(&["-n", "rebuilt", "create", "serviceaccount", NAME], "").ok();
    assert_says(hub.add("").failed(1), "tokenrotor cluster add prod --replace");
    plane.kubectl(&["annotate", "remotecluster", "prod", "tokenrotor.dev/force-removal=true"], "").ok();
    assert_says(hub.add("--replace").ok(), "The tokens of the earlier cluster were not revoked");
    assert!(hub.cluster().unwrap()["metadata"]["annotations"]["tokenrotor.dev/force-removal"].is_null());
    hub.rotation("app").outcome(1, "Unconfirmed");
    let revoked = hub.cli_on_both("revoke app --direct");
    assert_says(&revoked.stdout, "the tokens came from another cluster");
    revoked.failed(1);

    hub.create("app", "").ok();
    assert!(hub.is_accepted(&hub.token("app")) && hub.is_accepted(&hub.credential()));
}
