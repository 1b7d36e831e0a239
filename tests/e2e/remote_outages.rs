//! Remote clusters that are dead, slow, replaced or hostile.

use std::{
    collections::BTreeSet,
    io::Read,
    net::TcpListener,
    sync::{Arc, Mutex},
    thread::{self, sleep},
    time::{Duration, SystemTime},
};

use serde_json::{Value, json};
use testbed::{
    Action, Call, Proxy, Reply, cluster_id, eventually,
    hub::{HUB, Hub, REMOTE},
    scrape::Endpoints,
    throughout, within,
};

use crate::lab::*;

/// The paths that were called, each with its caller's token.
type Seen = Arc<Mutex<Vec<(String, String)>>>;

fn record(front: &Proxy, act: impl Fn(&Call) -> Action + Send + Sync + 'static) -> Seen {
    let seen = Seen::default();
    let calls = seen.clone();
    front.set_rule(move |call| {
        calls.lock().unwrap().push((call.path().to_owned(), call.bearer().unwrap_or_default().to_owned()));
        act(call)
    });
    seen
}

#[test]
fn clusters_that_refuse_hang_or_crawl_delay_nobody_and_their_revokes_land_when_they_return() {
    const HANGING: usize = 5;
    let hub = Hub::default();
    // That makes four workers for revocations, which is fewer than the clusters that hang.
    let (lab, operator) = (&hub.lab, hub.start_operator(&["--concurrency=2"]));
    let [refusing, hanging, crawling] = [(); 3].map(|()| hub.front());
    let behind = |url: &str| {
        let remote = hub.join(json!({"server": url}));
        (hub.apply(&remote, &remote.name, json!({})), remote)
    };
    let dead: Vec<_> =
        [&refusing].into_iter().chain([&hanging; HANGING]).map(|front| behind(&front.url)).collect();
    let ((slow, _), (healthy, healthy_cluster)) = (behind(&crawling.url), behind(&REMOTE.server.url));
    let local = lab.apply(json!({}));
    let all_dead = || dead.iter().map(|(rotation, _)| rotation);
    all_dead().chain([&slow, &healthy, &local]).for_each(|rotation| _ = rotation.ready_at(1));
    let token_of = |name: &str| lab.value(&format!("{name}-token"), "token").unwrap();
    let tokens: Vec<String> = dead.iter().map(|(_, remote)| token_of(&remote.name)).collect();
    let marker_of = |remote: &testbed::Remote| {
        let name = remote.marker_name((&lab.namespace, &remote.name), "a");
        Some(REMOTE.admin.get(&lab.path("secrets", &name))?["metadata"]["uid"].take())
    };
    let markers: Vec<_> = dead.iter().map(|(_, remote)| marker_of(remote)).collect();
    let healthy_marker = marker_of(&healthy_cluster);

    refusing.refuse_connections();
    let hung = record(&hanging, |_| Action::Hang);
    crawling.set_rule(|_| {
        sleep(Duration::from_secs(1));
        Action::Forward
    });
    all_dead().chain([&slow]).for_each(|rotation| _ = rotation.request("revoke"));
    eventually("a call to each to hang", || {
        let callers: BTreeSet<_> = hung.lock().unwrap().iter().map(|(_, caller)| caller.clone()).collect();
        (callers.len() == HANGING).then_some(())
    });
    healthy.request("revoke");
    local.ask("revoke", "Done");
    eventually("the marker to go", || (marker_of(&healthy_cluster) != healthy_marker).then_some(()));
    assert!(!operator.0.log().contains("no answer from"), "they waited for a call to reach its deadline");
    [&healthy, &local].into_iter().for_each(|rotation| _ = rotation.ready_at(2));

    let endpoints = Endpoints::of(lab, &operator);
    let pending = |name: &str| {
        format!("revocation_pending{{rotation_namespace=\"{}\",rotation=\"{name}\"}}", lab.namespace)
    };
    for ((rotation, remote), token) in dead.iter().zip(&tokens) {
        remote.await_reason(Some("Unreachable"));
        let status = rotation.until("the revoke to be pending", |status| {
            status["requests"]["revoke"]["result"] == "Pending"
                && says(&status["requests"]["revoke"], &remote.name)
        });
        assert_ne!(retired(&status, 1)["outcome"], "Revoked");
        assert!(hub.remote_accepts(token) && token_of(&remote.name) == *token);
        endpoints.await_value(&pending(&remote.name), 1.0);
        endpoints.await_value(&format!("remote_cluster_ready{{cluster=\"{}\"}}", remote.name), 0.0);
    }
    slow.until("the slow cluster's revoke", |status| status["requests"]["revoke"]["result"] == "Done");

    // Whatever is asked of their rotations now, the clusters get only their probes.
    let (_, remote) = &dead[1];
    let probes = record(&hanging, |_| Action::Hang);
    hub.apply(remote, "another", json!({})).ask("revoke", "Pending");
    assert!(probes.lock().unwrap().iter().all(|(path, _)| !path.contains(&lab.namespace)));

    refusing.listen();
    hanging.clear_rule();
    within(Duration::from_secs(15), "the markers to go", || {
        dead.iter().zip(&markers).all(|((_, remote), marker)| marker_of(remote) != *marker).then_some(())
    });
    for ((rotation, remote), token) in dead.iter().zip(&tokens) {
        rotation.outcome(1, "Revoked");
        assert!(!hub.remote_accepts(token));
        assert_eq!(endpoints.value(&pending(&remote.name)), None);
    }
}

#[test]
fn another_cluster_at_the_same_address_gives_no_proof_and_gets_no_write_until_it_is_accepted() {
    let hub = Hub::default();
    let (lab, _operator, front) = (&hub.lab, hub.start_operator(&["--check-interval=1s"]), hub.front());
    let remote = hub.join(json!({"server": front.url, "authCacheTTL": "0s"}));
    let rotation = hub.apply(&remote, NAME, json!({}));
    rotation.ready_at(1);
    let token = lab.token();

    // The other cluster takes the address in the middle of a reconcile, at the first probe of the proof.
    // A periodic check is the same call, so only one after the marker's deletion counts.
    let stage = Mutex::new((false, false));
    rotation.change(json!({"suspend": true}));
    rotation.until("the suspension", |_| true);
    front.set_rule(move |call| {
        let (was_deleted, has_moved) = &mut *stage.lock().unwrap();
        *was_deleted |= call.is("DELETE", "-slot-a");
        *has_moved |= *was_deleted && call.is("POST", "/selfsubjectreviews");
        if *has_moved { Action::fail(401, "Unauthorized") } else { Action::Forward }
    });
    rotation.ask("revoke", "Done");
    remote.await_reason(Some("Unauthorized"));

    // Here the hub's own cluster stands in for the other one, with a credential that it accepts.
    let mut other = remote.clone();
    other.admin = HUB.admin.clone();
    other.admit((&lab.namespace, NAME), (&lab.namespace, NAME));
    front.set_upstream(&HUB.server.anonymous);
    let calls = record(&front, |_| Action::Forward);
    remote.set_credential(&json!({"token": lab.operator_token}));
    let cluster = remote.await_reason(Some("ClusterChanged"));
    assert_eq!(cluster["clusterID"], cluster_id(&REMOTE.admin));
    assert_message(condition(&cluster, "Ready"), &cluster_id(&HUB.admin));
    rotation.change(json!({"suspend": false}));
    rotation.reports("Stalled", "ClusterChanged");
    assert_ne!(retired(&rotation.status(), 1)["outcome"], "Revoked");
    assert!(
        calls.lock().unwrap().iter().all(|(path, bearer)| !path.contains(&lab.namespace) && *bearer != token)
    );

    lab.admin.patch(&(remote.path() + "/status"), &json!({"status": {"clusterID": null}})).ok();
    assert_eq!(rotation.ready_at(2)["clusterID"], cluster_id(&HUB.admin));
    rotation.outcome(1, "Unconfirmed");
    assert!(lab.accepts(&lab.token()));
}

#[test]
fn a_remote_that_redirects_or_sends_huge_or_wrong_replies_gets_nothing_and_its_text_stays_short() {
    let hub = Hub::default();
    let (lab, mut operator) = (&hub.lab, hub.start_operator(&["--check-interval=1s"]));
    let (front, elsewhere) = (hub.front(), hub.front());
    let remote = hub.join(json!({"server": front.url}));
    let rotation = hub.apply(&remote, NAME, json!({}));
    rotation.ready_at(1);
    let (token, credential) = (lab.token(), lab.value(&remote.credential_name(), "token").unwrap());
    let lured = record(&elsewhere, |_| Action::Forward);
    let answer = |body: Value| Action::Answer(Reply { status: 200, body });
    let long = || "\u{1b}[2J long ".repeat(10_000);
    front.set_date(|_| Some(SystemTime::UNIX_EPOCH + Duration::from_secs(250_000_000_000)));

    let url = elsewhere.url.clone();
    type Rule = Box<dyn Fn(&Call) -> Action + Send + Sync>;
    let cases: [(&str, Rule); 5] = [
        ("no redirect is followed", Box::new(move |call| Action::Redirect(format!("{url}{}", call.path())))),
        ("larger than 512 KiB", Box::new(move |_| answer(json!({"filler": "x".repeat(2 << 20)})))),
        ("does not hold what was asked for", Box::new(move |_| answer(json!("<html>Please log in</html>")))),
        (
            "no valid UID",
            Box::new(move |_| {
                answer(json!({"kind": "Namespace", "metadata": {"name": "kube-system", "uid": long()}}))
            }),
        ),
        ("[2J long", Box::new(move |_| Action::fail(500, &long()))),
    ];
    let assert_short = |status: &Value| {
        assert!(status.to_string().len() < 16 * 1024 && !status.to_string().contains("\"\\u001b"))
    };
    for (expected, act) in cases {
        let calls = record(&front, act);
        assert_short(&eventually(expected, || {
            Some(remote.await_reason(Some("Unreachable")))
                .filter(|status| says(condition(status, "Ready"), expected))
        }));
        assert_short(&rotation.until(expected, |status| status.to_string().contains(expected)));
        assert!(calls.lock().unwrap().iter().all(|(_, bearer)| [&credential, &token].contains(&bearer)));
    }
    assert_eq!(lured.lock().unwrap().len(), 0);

    // It answers the probes, and hands out a token for someone else.
    let foreign = remote.mint_credential();
    front.set_rule(move |call| match call.path() {
        "/version" => answer(json!({"gitVersion": long()})),
        _ if call.is("POST", "/token") => {
            answer(json!({"kind": "TokenRequest", "status": {"token": foreign}}))
        }
        _ => Action::Forward,
    });
    assert!(text(&remote.await_reason(None)["version"]).len() <= 64);
    rotation.request("rotate");
    rotation.until("the token to be refused", |status| status.to_string().contains("lacks the subject"));
    assert!(lab.token() == token);
    operator.0.assert_running();
}

#[test]
fn a_remote_that_closes_each_connection_is_reported_once_however_it_does_that() {
    const CONNECTIONS: usize = 24;
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let server = format!("https://{}", listener.local_addr().unwrap());
    // Closing with unread data resets the connection, and closing after a read ends it.
    let closer = thread::spawn(move || {
        for (index, stream) in listener.incoming().take(CONNECTIONS).enumerate() {
            let (mut stream, mut buffer) = (stream.unwrap(), [0; 8192]);
            _ = if index / 6 % 2 == 0 { stream.peek(&mut buffer) } else { stream.read(&mut buffer) };
        }
        listener
    });
    let hub = Hub::default();
    let _operator = hub.start_operator(&["--check-interval=1s"]);
    let remote = hub.join(json!({"server": server}));
    let first = remote.await_reason(Some("Unreachable"));
    assert_message(condition(&first, "Ready"), "the connection was closed");
    throughout(
        "more probes",
        || closer.is_finished(),
        || assert_eq!(remote.await_reason(Some("Unreachable")), first),
    );
}
