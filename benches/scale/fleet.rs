//! A fleet from one ClusterSource and three sets: 1,000 clusters, of which 100 are dead.
//!
//! The clusters are [`aliases`] of two real API servers, each with connections of its own and a round trip of 100 ms.
//! The first tenth of the Secrets comes alone, and then the rest at once: the two times give the growth. The bare
//! calls take the same way, and also open a connection to each cluster.

use std::{
    ops::Range,
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    thread::{scope, sleep},
    time::{Duration, Instant},
};

use chrono::{DateTime, Utc};
use serde_json::{Value, json};
use testbed::{
    Api, Identity,
    fleet::{API, Fleet, MeasuredOperator, Member, in_threads, is_true},
    path, repository, within,
};

use crate::{
    Bench,
    aliases::{self, WORD, cluster_in, name},
    audit::{Audit, Call},
    baselines,
    distant::{
        CREDENTIALS, Fate, HUBS, SERVERS, Server, bind, create, each, grant, right_to_the_id,
        rights_to_rotate,
    },
    percentile,
    report::Target::{AtLeast, AtMost},
    scaled, since,
};

/// Each is in the namespace of its name, and has a ServiceAccount of its name in each cluster.
const SETS: [&str; 3] = ["argocd", "flux", "prometheus"];
/// How many clusters the operator joins at once.
const JOINS: usize = 24;
/// On the hub.
const KUBECONFIGS: &str = "clusters";
/// The first of the clusters that only the bare calls join.
const BARE: usize = 9000;

struct Clusters {
    servers: [Server; SERVERS],
    /// An administrator's token for each server.
    admins: [String; SERVERS],
}

/// One `revoke` of a rotation of the last set.
struct Asked {
    cluster: usize,
    at: DateTime<Utc>,
}

impl Bench<'_> {
    pub fn declared_fleet(&mut self) {
        let total = scaled(1000);
        let (clusters, few) = (Clusters::start(), (total / 10).max(2));
        let floor = clusters.bare_rate(&self.fleet, scaled(96).max(JOINS));
        declare(&self.fleet);
        let operator = self.start_operator(&[]);
        let mut audits = clusters.audits();

        let first = self.join(&operator, &clusters, 0..few);
        self.await_last_write(&mut audits);
        let (pace, has_joined) = (
            Duration::from_secs_f64(first * 9.0 / 100.0).min(Duration::from_secs(2)),
            AtomicBool::new(false),
        );
        let hub = self.fleet.admin().clone();
        let (rest, asked) = scope(|scope| {
            let asking = scope.spawn(|| revoke_one_by_one(&hub, 0..few, pace, &has_joined));
            let seconds = self.join(&operator, &clusters, few..total);
            has_joined.store(true, Relaxed);
            (seconds, asking.join().unwrap())
        });
        let [first_rate, rest_rate, rate] = [(0..few, first), (few..total, rest), (0..total, first + rest)]
            .map(|(range, seconds)| joining(range).count() as f64 / seconds);
        self.report.add(
            &format!("From {total} kubeconfigs to every first token, share of the floor"),
            rate / floor,
            AtLeast(0.4),
            format!(
                "{:.0} s, {rate:.1} clusters/s; the floor {floor:.1}/s, {JOINS} at a time; {SERVERS} API servers behind all names",
                first + rest
            ),
        );
        self.report.add(
            &format!("Time per cluster, the next {} against the first {few}", total - few),
            first_rate / rest_rate,
            AtMost(1.0),
            format!("{rest_rate:.1} against {first_rate:.1} clusters/s"),
        );
        self.add_waits(&asked, &mut audits);
        let joined = operator.mebibytes("VmHWM");

        self.await_last_write(&mut audits);
        self.rest("Writes of a fleet at rest, on the hub and the remotes", &clusters.servers);
        self.revoke_set(&clusters, total);
        let sizes = SETS.map(|set| read_set(&self.fleet, set)["status"].to_string().len() as f64 / 1024.0);
        self.report.add(
            "The largest status of a set, KiB",
            percentile(&sizes, 100),
            AtMost(8.0),
            "with its failures",
        );
        operator.scrape();
        self.report.add(
            &format!("Peak memory with {total} clusters and {} sets, MiB", SETS.len()),
            operator.mebibytes("VmHWM"),
            AtMost(200.0),
            format!("{joined:.0} once all had joined"),
        );
    }

    /// Returns the seconds until the last first token. The operator is paused while the Secrets are made.
    fn join(&mut self, operator: &MeasuredOperator, clusters: &Clusters, range: Range<usize>) -> f64 {
        each(range.len(), |index| clusters.provision(range.start + index));
        operator.0.signal("STOP");
        each(range.len(), |index| {
            let cluster = range.start + index;
            let secret = json!({"stringData": {"value": clusters.kubeconfig(cluster)}});
            create(
                self.fleet.admin(),
                "v1",
                "Secret",
                KUBECONFIGS,
                &format!("{}-kubeconfig", name(cluster)),
                secret,
            );
        });
        let started_at = Utc::now();
        operator.0.signal("CONT");
        let is_first_token = |call: &Call| {
            call.is("patch", "-token")
                && cluster_in(call.path()).is_some_and(|cluster| range.contains(&cluster))
        };
        since(started_at, self.audit.until(joining(range.clone()).count() * SETS.len(), is_first_token).1)
    }

    fn add_waits(&mut self, asked: &[Asked], audits: &mut [Audit]) {
        let deletions = await_deletions(audits, SETS[2], asked.len());
        let wait = |Asked { cluster, at }: &Asked| {
            let is_its = |call: &&Call| cluster_in(call.path()) == Some(*cluster);
            since(*at, deletions.iter().find(is_its).unwrap().answered_at)
        };
        let waits = Vec::from_iter(asked.iter().map(wait));
        let detail = format!("median {:.2} s of {}", percentile(&waits, 50), waits.len());
        self.report.add(
            "One revoke while the fleet joins, 99th percentile, s",
            percentile(&waits, 99),
            AtMost(2.0),
            detail,
        );
    }

    /// The clusters that hang do so just before the command, so the operator has yet to find that out.
    fn revoke_set(&mut self, clusters: &Clusters, total: usize) {
        let (set, healthy) = (SETS[0], Vec::from_iter(healthy(0..total)));
        let bare_seconds = clusters.bare_deletes(&healthy);
        let mut audits = clusters.audits();
        clusters.servers.iter().for_each(|server| server.hanging.hang());
        let started_at = Utc::now();
        let _command = self
            .fleet
            .start_binary(&self.fleet.plane.server.url, &["revoke", "-n", set, "--set", set, "--yes"]);
        let deletions = await_deletions(&mut audits, set, healthy.len());
        let seconds = since(started_at, deletions.iter().map(|call| call.answered_at).max().unwrap());
        self.report.add(
            &format!("revoke --set on {total} clusters, times the bare deletes"),
            seconds / bare_seconds,
            AtMost(4.0),
            format!(
                "{seconds:.1} s against {bare_seconds:.1} s, to the last deletion on the {} that answer",
                healthy.len()
            ),
        );
        let has_proof = |&cluster: &usize| {
            let rotation = self.fleet.admin().get(&rotation_path(set, cluster)).unwrap();
            is_true(&rotation, "PreviousRevoked") && rotation["status"]["current"]["revision"] == 2
        };
        let mut waiting = healthy.iter().peekable();
        within(Duration::from_secs(600), "every replacement and proof", || {
            while waiting.next_if(|cluster| has_proof(cluster)).is_some() {}
            waiting.peek().is_none().then_some(())
        });
    }
}

impl Clusters {
    fn start() -> Self {
        let servers = [(); SERVERS].map(|()| Server::start(aliases::serve));
        Self { admins: servers.each_ref().map(|server| server.new_admin("provisioner")), servers }
    }

    fn server(&self, cluster: usize) -> &Server {
        &self.servers[cluster % SERVERS]
    }

    /// From now on.
    fn audits(&self) -> [Audit; SERVERS] {
        self.servers.each_ref().map(|server| {
            let mut audit = Audit::follow(&server.plane);
            audit.news();
            audit
        })
    }

    /// Makes the namespace of the cluster's ServiceAccounts, which the hub knows as [`WORD`].
    fn provision(&self, cluster: usize) {
        create(&self.server(cluster).plane.admin, "v1", "Namespace", "", &name(cluster), json!({}));
    }

    fn kubeconfig(&self, cluster: usize) -> String {
        let server = self.server(cluster);
        let url = format!("{}/{}", server.url(Fate::of(cluster)), name(cluster));
        server.kubeconfig(&url, Identity::Token(&self.admins[cluster % SERVERS]))
    }

    /// A client without credentials and the administrator's, which share one new connection.
    fn connect(&self, cluster: usize) -> (Api, Api) {
        let server = self.server(cluster);
        let url = format!("{}/{}", server.healthy.url, name(cluster));
        let anonymous = Api::from_kubeconfig(&server.kubeconfig(&url, Identity::Anonymous));
        (anonymous.bearer(&self.admins[cluster % SERVERS]), anonymous)
    }

    /// Clusters each second, by only the calls that set each up and give the hub and each set a checked token.
    fn bare_rate(&self, fleet: &Fleet, total: usize) -> f64 {
        let policies = std::fs::read_to_string(repository("config/remote/policy.yaml")).unwrap();
        let policies: Vec<Value> = serde_saphyr::from_multiple(&policies).unwrap();
        let accounts = Vec::from_iter([(HUBS, WORD)].into_iter().chain(SETS.map(|set| (WORD, set))));
        let hub = json!({"kind": "ServiceAccount", "namespace": HUBS, "name": WORD});
        baselines::prepare(fleet, "bare", total * accounts.len());
        each(total, |index| self.provision(BARE + index));
        let started_at = Instant::now();
        in_threads(JOINS, 0..total, |index| {
            let (admin, anonymous) = self.connect(BARE + index);
            admin.get("/api/v1/namespaces/kube-system").unwrap();
            for (policy, resource) in
                policies.iter().zip(["validatingadmissionpolicies", "validatingadmissionpolicybindings"])
            {
                let path = path("admissionregistration.k8s.io/v1", "", resource, HUBS) + "?fieldManager=bare";
                let applied = admin.call("PATCH", &path, "application/apply-patch+yaml", policy);
                // The aliases of one server race to create it.
                assert!(matches!(applied.status, 200 | 201 | 409), "{}", applied.body);
            }
            grant(&admin, "", WORD, &right_to_the_id(), &hub);
            for (position, &(namespace, name)) in accounts.iter().enumerate() {
                let role = format!("{WORD}.{name}");
                create(&admin, "v1", "ServiceAccount", namespace, name, json!({}));
                grant(&admin, namespace, &role, &rights_to_rotate(name, &[format!("{role}-marker")]), &hub);
                if namespace != HUBS {
                    let account = json!({"kind": "ServiceAccount", "namespace": namespace, "name": name});
                    bind(&admin, "", &role, &json!({"kind": "ClusterRole", "name": "view"}), &account);
                }
                let account = Member { namespace: namespace.to_owned(), name: name.to_owned() };
                let token = baselines::issue(&admin, &anonymous, &account, &role);
                baselines::deliver(fleet, &Member::new("bare", index * accounts.len() + position), &token);
            }
        });
        let rate = total as f64 / started_at.elapsed().as_secs_f64();
        each(total * accounts.len(), |index| {
            _ = fleet.admin().delete(&Member::new("bare", index).rotation()).ok()
        });
        rate
    }

    /// The seconds to delete one empty Secret in each of these clusters.
    fn bare_deletes(&self, clusters: &[usize]) -> f64 {
        each(clusters.len(), |index| {
            let cluster = clusters[index];
            create(&self.server(cluster).plane.admin, "v1", "Secret", &name(cluster), "bare", json!({}));
        });
        let started_at = Instant::now();
        each(clusters.len(), |index| {
            _ = self.connect(clusters[index]).0.delete(&path("v1", WORD, "secrets", "bare")).ok()
        });
        started_at.elapsed().as_secs_f64()
    }
}

fn declare(fleet: &Fleet) {
    for namespace in [CREDENTIALS, KUBECONFIGS].into_iter().chain(SETS) {
        create(fleet.admin(), "v1", "Namespace", "", namespace, json!({}));
    }
    let labels = json!({"fleet": "main"});
    let grants = SETS.map(|set| json!({"set": format!("{set}/{set}"), "serviceAccount": format!("{WORD}/{set}"), "clusterRole": "view"}));
    let source =
        json!({"hub": WORD, "secrets": {"namespace": KUBECONFIGS}, "labels": labels, "grants": grants});
    create(fleet.admin(), API, "ClusterSource", "", "main", json!({"spec": source}));
    for (set, format) in SETS.into_iter().zip(["ArgoCD", "Kubeconfig", "Token"]) {
        let target = json!({"name": "{cluster}-token", "format": format});
        let template = json!({"serviceAccountName": set, "remote": {"namespace": WORD}, "secrets": [target]});
        let spec = json!({"clusterSelector": {"matchLabels": labels}, "template": template});
        create(fleet.admin(), API, "TokenRotationSet", set, set, json!({"spec": spec}));
    }
}

/// Once for each cluster, until all have joined.
fn revoke_one_by_one(
    hub: &Api,
    clusters: Range<usize>,
    pace: Duration,
    has_joined: &AtomicBool,
) -> Vec<Asked> {
    let ask = |cluster| {
        sleep(pace);
        let at = Utc::now();
        let request = json!({"metadata": {"annotations": {"tokenrotor.dev/revoke": at.to_rfc3339()}}});
        hub.patch(&rotation_path(SETS[2], cluster), &request).ok();
        Asked { cluster, at }
    };
    joining(clusters).take_while(|_| !has_joined.load(Relaxed)).map(ask).collect()
}

/// The next deletions of a set's markers.
fn await_deletions(audits: &mut [Audit], set: &str, count: usize) -> Vec<Call> {
    let (mut deletions, marker) = (Vec::new(), format!(".{set}.{set}-slot-a"));
    within(Duration::from_secs(600), "the markers to go", || {
        deletions.extend(audits.iter_mut().flat_map(Audit::news).filter(|call| call.is("delete", &marker)));
        (deletions.len() >= count).then_some(())
    });
    deletions
}

fn joining(clusters: Range<usize>) -> impl Iterator<Item = usize> {
    clusters.filter(|&cluster| Fate::of(cluster) != Fate::Refuses)
}

fn healthy(clusters: Range<usize>) -> impl Iterator<Item = usize> {
    clusters.filter(|&cluster| Fate::of(cluster) == Fate::Healthy)
}

fn rotation_path(set: &str, cluster: usize) -> String {
    path(API, set, "tokenrotations", &format!("{set}-{}", name(cluster)))
}

fn read_set(fleet: &Fleet, set: &str) -> Value {
    fleet.admin().get(&path(API, set, "tokenrotationsets", set)).unwrap()
}
