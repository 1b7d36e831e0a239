//! Every call of a real cycle, broken in turn.
//!
//! Each scenario first runs undisturbed, to count its calls. Then it runs once for each call, in rotations
//! of their own, side by side. The faults take turns; with `ALL_FAULTS` set, each call gets each of its faults.
//! A case whose fault never strikes fails.

use std::{
    collections::BTreeSet,
    sync::{Arc, Mutex, mpsc},
    thread,
    time::{Duration, SystemTime},
};

use serde_json::{Value, json};
use testbed::{
    Action, Call, Proxy, Remote, Reply, eventually,
    hub::{Hub, REMOTE},
    lab::*,
};

#[derive(Clone, Copy, Debug, PartialEq)]
enum Scenario {
    FirstIssue,
    /// With no grace, so that it runs on to the revocation and the proof.
    Rotation,
    /// The same on a remote cluster, whose clock is ahead while the hub's is behind. Either can fail.
    RemoteRotation,
    Rollback,
    Revoke,
    Deletion,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Fault {
    Fail,
    LoseReply,
    /// The call lands, and the operator dies before it hears so.
    Kill,
    Throttle,
    Hang,
    /// These four are a gateway's answer in the API server's place.
    HtmlNotFound,
    HtmlForbidden,
    Unauthorized,
    OtherJson,
}

const WRONG_REPLIES: [Fault; 4] =
    [Fault::HtmlNotFound, Fault::HtmlForbidden, Fault::Unauthorized, Fault::OtherJson];

/// The how-manieth call of this method and path to break. Unlike a place among all calls, that stays the same
/// when calls are made side by side.
type Strike = (String, usize, Fault);

/// What the proxy has seen of one case.
#[derive(Default)]
struct Record {
    is_armed: bool,
    calls: Vec<String>,
    minted: Vec<String>,
    broken: Option<Strike>,
    violations: Vec<String>,
}

/// Calls that all rotations share, or whose number depends on timing, are not part of a cycle.
fn is_part_of_the_cycle(call: &Call) -> bool {
    let is_list = call.query().contains("watch=") || call.query().contains("limit=");
    let is_shared = ["accessreviews", "cluster-info", "admissionpolic", "remoteclusters"]
        .iter()
        .any(|part| call.path().contains(part));
    !is_list && !is_shared
}

/// Without the names that differ between cases.
fn name_of(call: &Call, namespace: &str, remote: Option<&str>) -> String {
    let path = call.path().replace(namespace, "NAMESPACE");
    format!("{} {}", call.method(), remote.map_or(path.clone(), |remote| path.replace(remote, "HUB")))
}

const SKEW: Duration = Duration::from_secs(600);

struct Case {
    lab: Lab<'static>,
    scenario: Scenario,
    strike: Option<Strike>,
    proxy: Proxy,
    /// With the proxy in front of it.
    remote: Option<(Remote, Proxy)>,
    record: Arc<Mutex<Record>>,
    operator: Operator,
    /// The proxy asks for the operator's death, and waits to hear of it.
    executions: mpsc::Receiver<mpsc::Sender<()>>,
}

impl Case {
    fn start(scenario: Scenario, strike: Option<Strike>) -> Self {
        let (lab, proxy, remote) = if scenario == Scenario::RemoteRotation {
            let hub = Hub::default();
            let front = hub.front();
            front.set_date(|_| Some(SystemTime::now() + SKEW));
            hub.proxy.set_date(|_| Some(SystemTime::now() - SKEW));
            let remote = hub.join(json!({"server": front.url}));
            (hub.lab, hub.proxy, Some((remote, front)))
        } else {
            let lab = Lab::new();
            let proxy = Proxy::start(&lab.plane.server.anonymous);
            (lab, proxy, None)
        };
        let (record, admin) = (Arc::<Mutex<Record>>::default(), lab.admin);
        let (executioner, executions) = mpsc::channel();
        let (seen, namespace) = (record.clone(), lab.namespace.clone());
        let planned = strike.clone();
        let remote_name = remote.as_ref().map(|(remote, _)| remote.name.clone());
        let may_kill_a_delivered_token = matches!(scenario, Scenario::Revoke | Scenario::Deletion);
        let rule = move |call: &Call| {
            if !is_part_of_the_cycle(call) {
                return Action::Forward;
            }
            let fault = {
                let mut seen = seen.lock().unwrap();
                let name = name_of(call, &namespace, remote_name.as_deref());
                let earlier = seen.calls.iter().filter(|earlier| **earlier == name).count();
                let strike = strike
                    .as_ref()
                    .filter(|(chosen, nth, _)| seen.is_armed && (chosen, *nth) == (&name, earlier));
                seen.broken = seen.broken.take().or(strike.cloned());
                if seen.is_armed {
                    seen.calls.push(name);
                }
                strike.map(|(.., fault)| *fault)
            };
            match fault {
                Some(Fault::Fail) => return Action::fail(500, "injected"),
                Some(Fault::Throttle) => return Action::fail(429, "injected"),
                Some(Fault::Hang) => return Action::Hang,
                Some(Fault::HtmlNotFound) => return Action::Html(404),
                Some(Fault::HtmlForbidden) => return Action::Html(403),
                Some(Fault::Unauthorized) => return Action::fail(401, "injected"),
                Some(Fault::OtherJson) => {
                    return Action::Answer(Reply { status: 200, body: json!({"message": "maintenance"}) });
                }
                Some(Fault::LoseReply | Fault::Kill) | None => {}
            }
            if call.method() == "DELETE" && !may_kill_a_delivered_token {
                let delivered = admin.secret_value(&namespace, TARGET, "token").unwrap_or_default();
                if claims(&delivered)["kubernetes.io"]["secret"]["uid"] == call.body()["preconditions"]["uid"]
                {
                    seen.lock()
                        .unwrap()
                        .violations
                        .push(format!("{} was deleted while the target had its token", call.path()));
                }
            }
            let reply = call.forward();
            seen.lock().unwrap().minted.extend(reply.body["status"]["token"].as_str().map(str::to_owned));
            if fault == Some(Fault::Kill) {
                let (done, is_dead) = mpsc::channel();
                _ = executioner.send(done).map(|()| is_dead.recv());
            }
            if fault.is_some() { Action::Disconnect } else { Action::Answer(reply) }
        };
        remote.iter().for_each(|(_, front)| front.set_rule(rule.clone()));
        proxy.set_rule(rule);
        Self {
            operator: Self::start_operator(&lab, &proxy),
            lab,
            scenario,
            strike: planned,
            proxy,
            remote,
            record,
            executions,
        }
    }

    fn start_operator(lab: &Lab, proxy: &Proxy) -> Operator {
        let operator = lab.start_operator_at(
            &proxy.url,
            &[
                "--public-server",
                &lab.plane.server.url,
                "--check-interval=24h",
                "--credential-namespace",
                &lab.namespace,
            ],
        );
        operator.await_watches();
        operator
    }

    /// Restarts the operator when the proxy asks, until the rotation passes.
    fn until(&mut self, what: &str, passes: impl Fn(Option<&Value>) -> bool) {
        let mut rotation = None;
        let is_reached = testbed::patiently(|| {
            if let Ok(done) = self.executions.try_recv() {
                self.operator.0.signal("KILL");
                self.operator.0.wait();
                drop(done);
                self.operator = Self::start_operator(&self.lab, &self.proxy);
            }
            rotation = self.lab.rotation(NAME).get();
            passes(rotation.as_ref().map(|rotation| &rotation["status"]))
        });
        assert!(
            is_reached,
            "waited in vain for {what} after breaking {:?}: {:#}",
            self.strike,
            json!(rotation)
        );
    }

    fn until_settled_at(&mut self, revision: i64, previous: Option<&str>) {
        self.until("the rotation to settle", |status| {
            status.is_some_and(|status| {
                status["current"]["revision"] == revision
                    && condition(status, "Ready")["status"] == "True"
                    && condition(status, "Reconciling").is_null()
                    && condition(status, "PreviousRevoked")["reason"] == json!(previous)
            })
        });
    }

    /// Returns the calls that the scenario made.
    fn run(mut self) -> Vec<String> {
        let scenario = self.scenario;
        let is_rotation = matches!(scenario, Scenario::Rotation | Scenario::RemoteRotation);
        let key = (self.lab.namespace.as_str(), NAME);
        let mut spec = self.remote.as_ref().map_or(json!({}), |(remote, _)| remote.admit(key, key));
        spec["gracePeriod"] = json!(if is_rotation { "0s" } else { "1h" });
        self.record.lock().unwrap().is_armed = scenario == Scenario::FirstIssue;
        self.lab.apply(spec);
        self.until_settled_at(1, None);
        if scenario != Scenario::FirstIssue && !is_rotation {
            self.lab.rotation(NAME).request("rotate");
            self.until_settled_at(2, Some("InGrace"));
        }
        self.record.lock().unwrap().is_armed = true;
        let (request, revision, previous) = match scenario {
            Scenario::FirstIssue => (None, 1, None),
            Scenario::Rotation | Scenario::RemoteRotation => (Some("rotate"), 2, Some("Revoked")),
            Scenario::Rollback => (Some("rollback"), 1, Some("InGrace")),
            // Revision 4 would mean that the replacement was killed.
            Scenario::Revoke => (Some("revoke"), 3, Some("Revoked")),
            Scenario::Deletion => (None, 0, None),
        };
        if let Some(kind) = request {
            self.lab.rotation(NAME).request(kind);
        }
        if scenario == Scenario::Rollback {
            // A previous token that got a 401 is not brought back, and the person asks again.
            self.until("the answer", |status| {
                status.is_some_and(|it| {
                    it["requests"]["rollback"]["result"].as_str().is_some_and(|it| it != "Pending")
                })
            });
            if self.lab.rotation(NAME).status()["requests"]["rollback"]["result"] == "Refused" {
                assert!(matches!(self.record.lock().unwrap().broken, Some((.., Fault::Unauthorized))));
                self.lab.rotation(NAME).request("rollback");
            }
        }
        if scenario == Scenario::Deletion {
            self.lab.rotation(NAME).delete();
            self.until("the rotation to go", |status| status.is_none());
        } else {
            self.until_settled_at(revision, previous);
        }
        // An Event's call can come after the status that it is about.
        let (record, must_strike) = (self.record.clone(), self.strike.is_some());
        self.until("the fault to strike", |_| !must_strike || record.lock().unwrap().broken.is_some());
        let calls = {
            let mut record = self.record.lock().unwrap();
            record.is_armed = false;
            record.calls.clone()
        };
        if scenario != Scenario::Deletion {
            self.assert_silence(revision, previous);
        }
        self.assert_promises();
        calls
    }

    /// A touch of the ServiceAccount, or of the RemoteCluster, makes the operator look at everything again.
    fn assert_silence(&mut self, revision: i64, previous: Option<&str>) {
        let look_again = |case: &mut Self| {
            let (before, touch) =
                (case.operator.reconciles(), json!({"metadata": {"annotations": {"touch": unique("t")}}}));
            let account = case.lab.path("serviceaccounts", NAME);
            case.lab
                .admin
                .patch(&case.remote.as_ref().map_or(account, |(remote, _)| remote.path()), &touch)
                .ok();
            eventually("another reconcile", || (case.operator.reconciles() > before).then_some(()));
        };
        self.until_settled_at(revision, previous);
        look_again(self);
        look_again(self);
        let state = |lab: &Lab| {
            (lab.rotation(NAME).get(), lab.admin.get(&lab.path("secrets", "")).unwrap()["items"].take())
        };
        let before = state(&self.lab);
        look_again(self);
        look_again(self);
        assert!(
            state(&self.lab) == before,
            "it still writes after breaking {:?}",
            self.record.lock().unwrap().broken
        );
    }

    /// The rotation's, on both clusters. A remote marker is named as a local one would be.
    fn secret_names(&self) -> BTreeSet<String> {
        let mut names = BTreeSet::from_iter(self.lab.secret_names());
        if let Some((remote, _)) = &self.remote {
            names.remove(&remote.credential_name());
            let list = remote.admin.get(&self.lab.path("secrets", "")).unwrap();
            let prefix = format!("{}.{}.", remote.name, self.lab.namespace);
            names.extend(
                items(&list["items"])
                    .iter()
                    .map(|secret| text(&secret["metadata"]["name"]).replace(&prefix, "")),
            );
        }
        names
    }

    fn assert_promises(&self) {
        let (lab, record) = (&self.lab, self.record.lock().unwrap());
        let context = format!("after breaking {:?}", record.broken);
        assert_eq!(record.violations, [""; 0], "{context}");

        let status = lab.rotation(NAME).get().map_or(Value::Null, |mut rotation| rotation["status"].take());
        let in_use: Vec<&Value> = ["current", "previous"]
            .iter()
            .map(|role| &status[role])
            .filter(|token| token.is_object())
            .collect();
        let mut expected: BTreeSet<_> =
            in_use.iter().map(|token| format!("deployer-slot-{}", text(&token["slot"]))).collect();
        expected.extend([LEDGER, TARGET].map(String::from).into_iter().filter(|_| !status.is_null()));
        assert_eq!(self.secret_names(), expected, "{context}");
        if self.remote.is_some() {
            let deleted_at = SystemTime::from(time(&retired(&status, 1)["markerDeletedAt"]));
            assert!(deleted_at > SystemTime::now(), "it did not go by the remote's clock {context}");
        }
        let issuer = if self.remote.is_some() { &*REMOTE } else { lab.plane };
        let accepts = |token| match issuer.server.anonymous.bearer(token).knock() {
            200 => true,
            401 => false,
            status => panic!("the API server answered {status}"),
        };

        let id = |token: &str| json!(format!("JTI={}", text(&claims(token)["jti"])));
        assert!(status.is_null() || id(&lab.token()) == status["current"]["credentialID"], "{context}");
        for token in &record.minted {
            if in_use.iter().any(|used| used["credentialID"] == id(token)) {
                assert!(accepts(token), "a token in use is dead {context}");
            } else if status.is_null()
                || items(&status["history"]).iter().any(|entry| entry["credentialID"] == id(token))
            {
                assert!(!accepts(token), "a retired token is alive {context}");
            } else {
                // It was undone, and its own check may have put it in the server's cache.
                eventually("an undone token to die", || (!accepts(token)).then_some(()));
            }
        }
    }
}

/// How many cases run at once. They mostly wait for a proof.
const SIDE_BY_SIDE: usize = 14;

fn break_every_call(scenario: Scenario) {
    let calls = Case::start(scenario, None).run();
    assert!(calls.len() >= 8, "{calls:#?}");
    let tries_all = std::env::var_os("ALL_FAULTS").is_some();
    // A read has no effect that could land, and a 429 or a hang is handled below the planner, alike for all calls.
    let faults_of = |(index, call): (usize, &String)| {
        let nth = calls[..index].iter().filter(|earlier| *earlier == call).count();
        let is_remote = scenario == Scenario::RemoteRotation;
        let faults: &[Fault] = match (call.starts_with("GET"), index % 5) {
            // Each reconcile repeats the same reads of the remote, and how many there are depends on timing.
            (true, _) if is_remote && nth > 0 => return Vec::new(),
            // The local scenarios try a lost reply and a kill on every write, so here they take turns.
            (true, _) if is_remote => &[Fault::Fail],
            (false, _) if is_remote && index % 2 == 0 => &[Fault::Fail, Fault::LoseReply],
            (false, _) if is_remote => &[Fault::Fail, Fault::Kill],
            (true, _) => &[Fault::Fail, Fault::Kill],
            (false, 0) => &[Fault::Fail, Fault::LoseReply, Fault::Kill, Fault::Hang],
            (false, 1) => &[Fault::Fail, Fault::LoseReply, Fault::Kill, Fault::Throttle],
            (false, _) => &[Fault::Fail, Fault::LoseReply, Fault::Kill],
        };
        let tried =
            |faults: &[Fault]| if tries_all { faults.to_vec() } else { vec![faults[index % faults.len()]] };
        [tried(faults), tried(&WRONG_REPLIES)]
            .concat()
            .into_iter()
            .map(|fault| (call.clone(), nth, fault))
            .collect()
    };
    let cases: Vec<Strike> = calls.iter().enumerate().flat_map(faults_of).collect();
    let waiting = Mutex::new(cases.clone());
    thread::scope(|scope| {
        for _ in 0..SIDE_BY_SIDE {
            scope.spawn(|| {
                for strike in std::iter::from_fn(|| waiting.lock().unwrap().pop()) {
                    Case::start(scenario, Some(strike)).run();
                }
            });
        }
    });
    println!("{scenario:?}: {} calls, {} cases", calls.len(), cases.len());
}

#[test]
#[ignore = "run by `make test-faults`"]
fn a_first_issue_survives_a_fault_at_every_call() {
    break_every_call(Scenario::FirstIssue);
}

#[test]
fn a_rotation_survives_a_fault_at_every_call() {
    break_every_call(Scenario::Rotation);
}

#[test]
#[ignore = "run by `make test-faults`"]
fn a_rollback_survives_a_fault_at_every_call() {
    break_every_call(Scenario::Rollback);
}

#[test]
fn a_revoke_survives_a_fault_at_every_call_and_never_kills_the_replacement() {
    break_every_call(Scenario::Revoke);
}

#[test]
#[ignore = "run by `make test-faults`"]
fn a_deletion_survives_a_fault_at_every_call() {
    break_every_call(Scenario::Deletion);
}

#[test]
#[ignore = "run by `make test-faults`"]
fn a_remote_rotation_survives_a_fault_at_every_call_to_either_server_while_their_clocks_differ() {
    break_every_call(Scenario::RemoteRotation);
}
