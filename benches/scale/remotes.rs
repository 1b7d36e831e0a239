//! A fleet of remote clusters: many names for two real API servers, each behind a round trip of 100 ms.

use std::{
    thread::sleep,
    time::{Duration, Instant},
};

use chrono::Utc;
use serde_json::{Value, json};
use testbed::{Api, ControlPlane, Identity, cluster_id, path, within};

use crate::{
    Bench,
    audit::{Audit, Call},
    baselines,
    fleet::{API, CONCURRENCY, Fleet, Member, is_true, side_by_side},
    percentile,
    relay::Relay,
    report::Target::{AtLeast, AtMost},
    scaled, since,
};

const SERVERS: usize = 2;
const PER_CLUSTER: usize = 4;
const ROUND_TRIP: Duration = Duration::from_millis(100);
const HUBS: &str = "tokenrotor-hubs";
const CREDENTIALS: &str = "tokenrotor-system";
/// On the hub, for all rotations.
const NAMESPACE: &str = "argocd";
const RBAC: &str = "rbac.authorization.k8s.io/v1";

struct Server {
    plane: ControlPlane,
    healthy: Relay,
    hanging: Relay,
    refusing: Relay,
}

/// A twentieth of the clusters refuse connections from the start, and as many hang from the revocations on.
#[derive(Clone, Copy, PartialEq)]
enum Fate {
    Healthy,
    Hangs,
    Refuses,
}

struct Remotes {
    servers: [Server; SERVERS],
    clusters: usize,
}

impl Bench<'_> {
    pub fn remotes(&mut self) {
        let remotes = Remotes::join(&self.fleet, scaled(500).max(4));
        let floor = remotes.bare_rate(&self.fleet);
        let operator = self.fleet.start_operator(&[]).await_watches();
        let reachable = remotes.rotations(|fate| fate != Fate::Refuses);
        within(Duration::from_secs(120), "every cluster's status", || {
            let clusters = self.fleet.admin().get(&path(API, "", "remoteclusters", "")).unwrap();
            let ready = clusters["items"].as_array()?.iter().filter(|cluster| is_true(cluster, "Ready"));
            (ready.count() * PER_CLUSTER == reachable.len()).then_some(())
        });

        operator.0.signal("STOP");
        each(remotes.clusters * PER_CLUSTER, |index| create_rotation(&self.fleet, index));
        let started_at = Utc::now();
        operator.0.signal("CONT");
        let (_, ended_at) = self.audit.until(reachable.len(), |call| call.is("patch", "-token"));
        let rate = reachable.len() as f64 / since(started_at, ended_at);
        self.report.add(
            &format!("First tokens on {} remote clusters, share of the floor", remotes.clusters),
            rate / floor,
            AtLeast(0.3),
            format!("{rate:.0}/s; the floor {floor:.0}/s, {CONCURRENCY} at a time; {SERVERS} API servers behind all names"),
        );

        self.revoke_beside_dead_clusters(&remotes);
        self.fleet_at_rest(&remotes);
        operator.scrape();
        let measure = format!("Peak memory with {} remote clusters, MiB", remotes.clusters);
        self.report.add(
            &measure,
            operator.mebibytes("VmHWM"),
            AtMost(200.0),
            format!("{PER_CLUSTER} rotations each"),
        );
    }

    fn revoke_beside_dead_clusters(&mut self, remotes: &Remotes) {
        let mut audits = remotes.servers.each_ref().map(|server| Audit::follow(&server.plane));
        remotes.servers.iter().for_each(|server| server.hanging.hang());
        let dead = remotes.rotations(|fate| fate != Fate::Healthy);
        each(dead.len(), |index| _ = self.fleet.request(&member(dead[index]), "revoke"));

        let healthy = remotes.rotations(|fate| fate == Fate::Healthy).into_iter().step_by(PER_CLUSTER);
        let ask = |index| {
            let asked_at = self.fleet.request(&member(index), "revoke");
            sleep(Duration::from_millis(200));
            (index, asked_at)
        };
        let asked: Vec<_> = healthy.take(scaled(100)).map(ask).collect();
        let mut deletions = Vec::new();
        within(Duration::from_secs(120), "the markers to go", || {
            deletions.extend(audits.iter_mut().flat_map(Audit::news).filter(Call::is_marker_deletion));
            (deletions.len() >= asked.len()).then_some(())
        });
        let wait = |(index, asked_at): &(usize, _)| {
            let deletion = deletions.iter().find(|call| call.is("delete", &marker(*index, "a"))).unwrap();
            since(*asked_at, deletion.answered_at)
        };
        let waits: Vec<f64> = asked.iter().map(wait).collect();
        let detail = format!(
            "median {:.2} s of {}; {} revokes wait for dead clusters",
            percentile(&waits, 50),
            waits.len(),
            dead.len()
        );
        self.report.add(
            "revoke on a healthy cluster, 99th percentile, s",
            percentile(&waits, 99),
            AtMost(2.0),
            detail,
        );

        let read = |index| self.fleet.admin().get(&member(index).rotation()).unwrap();
        within(Duration::from_secs(120), "every proof, and every dead cluster's report", || {
            let is_pending =
                |&index: &usize| read(index)["status"]["requests"]["revoke"]["result"] == "Pending";
            let is_proven = |(index, _): &(usize, _)| is_true(&read(*index), "PreviousRevoked");
            (asked.iter().rev().all(is_proven) && dead.iter().all(is_pending)).then_some(())
        });
    }

    fn fleet_at_rest(&mut self, remotes: &Remotes) {
        let mut audits = remotes.servers.each_ref().map(|server| Audit::follow(&server.plane));
        let mut writes = || {
            let calls: Vec<Call> = audits.iter_mut().chain([&mut self.audit]).flat_map(Audit::news).collect();
            calls.into_iter().filter(Call::is_write).collect::<Vec<_>>()
        };
        within(Duration::from_secs(120), "the last Events", || {
            writes();
            sleep(Duration::from_secs(2));
            writes().is_empty().then_some(())
        });
        let seconds = scaled(40);
        let open = |_| {
            sleep(Duration::from_secs(1));
            remotes.servers.iter().map(|server| server.healthy.open_connections()).sum::<usize>() as f64
        };
        // The first half still has those of the revocations.
        let open: Vec<f64> = (0..seconds).map(open).collect();
        let healthy = (remotes.rotations(|fate| fate == Fate::Healthy).len() / PER_CLUSTER) as f64;
        let most = percentile(&open[seconds / 2..], 100);
        let writes = writes();
        let paths: Vec<&str> = writes.iter().map(Call::path).take(10).collect();
        let detail = format!("in {seconds} s {}", paths.join(" "));
        self.report.add(
            "Writes at rest, on the hub and the remotes",
            writes.len() as f64,
            AtMost(0.0),
            detail,
        );
        let detail = format!("at most {most} to {healthy} clusters");
        self.report.add("Connections at rest, per healthy cluster", most / healthy, AtMost(4.0), detail);
    }
}

impl Remotes {
    fn join(fleet: &Fleet, clusters: usize) -> Self {
        let this = Self { servers: [(); SERVERS].map(|()| Server::start()), clusters };
        let hub_id = cluster_id(fleet.admin());
        [CREDENTIALS, NAMESPACE]
            .into_iter()
            .for_each(|name| create(fleet.admin(), "v1", "Namespace", "", name, json!({})));
        each(clusters, |cluster| {
            let (server, name) = (&this.servers[cluster % SERVERS], format!("c{cluster}"));
            let token = server.admit(cluster, &hub_id);
            create(
                fleet.admin(),
                "v1",
                "Secret",
                CREDENTIALS,
                &name,
                json!({"stringData": {"token": token}}),
            );
            let relay = match this.fate(cluster) {
                Fate::Healthy => &server.healthy,
                Fate::Hangs => &server.hanging,
                Fate::Refuses => &server.refusing,
            };
            let spec = json!({
                "server": relay.url,
                "certificateAuthority": server.plane.authority.pem(),
                "credentialSecretName": name,
                "hub": name,
                "namespaces": [NAMESPACE],
            });
            create(fleet.admin(), API, "RemoteCluster", "", &name, json!({"spec": spec}));
        });
        this
    }

    fn fate(&self, cluster: usize) -> Fate {
        match cluster / (self.clusters / 20).max(1) {
            0 => Fate::Refuses,
            1 => Fate::Hangs,
            _ => Fate::Healthy,
        }
    }

    fn rotations(&self, is_chosen: impl Fn(Fate) -> bool) -> Vec<usize> {
        (0..self.clusters * PER_CLUSTER).filter(|index| is_chosen(self.fate(index / PER_CLUSTER))).collect()
    }

    /// First tokens each second by the five bare calls, of which three go to a remote.
    fn bare_rate(&self, fleet: &Fleet) -> f64 {
        let (Server { plane, healthy, .. }, total) = (&self.servers[0], scaled(300));
        let kubeconfig = plane.write_kubeconfig("bare", &healthy.url, Identity::Anonymous);
        let anonymous = Api::from_kubeconfig(&std::fs::read_to_string(kubeconfig).unwrap());
        create(&plane.admin, "v1", "ServiceAccount", HUBS, "bare", json!({}));
        plane.make_admin(HUBS, "bare");
        let remote = anonymous.bearer(&plane.admin.mint(HUBS, "bare"));
        let account = Member { namespace: HUBS.to_owned(), name: "bare".to_owned() };
        baselines::prepare(fleet, "bare", total);
        let started_at = Instant::now();
        side_by_side("bare", 0..total, |member| {
            baselines::deliver(fleet, member, &baselines::issue(&remote, &anonymous, &account, &member.name));
        });
        let rate = total as f64 / started_at.elapsed().as_secs_f64();
        side_by_side("bare", 0..total, |member| _ = fleet.admin().delete(&member.rotation()).ok());
        rate
    }
}

impl Server {
    fn start() -> Self {
        let plane = ControlPlane::without_crd(&[]);
        create(&plane.admin, "v1", "Namespace", "", HUBS, json!({}));
        let rules = json!([
            {"apiGroups": [""], "resources": ["namespaces"], "resourceNames": ["kube-system"], "verbs": ["get"]},
        ]);
        let everyone = json!({"kind": "Group", "name": format!("system:serviceaccounts:{HUBS}")});
        grant(&plane.admin, "", rules, &everyone);
        grant(
            &plane.admin,
            HUBS,
            json!([{"apiGroups": [""], "resources": ["serviceaccounts"], "verbs": ["get"]}]),
            &everyone,
        );
        let [healthy, hanging, refusing] = [(); 3].map(|()| Relay::start(&plane.server.url, ROUND_TRIP));
        refusing.reset_connections();
        Self { plane, healthy, hanging, refusing }
    }

    /// Gives one of its names a namespace, and the hub its rights there by name. Returns the hub's credential.
    fn admit(&self, cluster: usize, hub_id: &str) -> String {
        let (admin, name) = (&self.plane.admin, &format!("c{cluster}"));
        let rotations = || cluster * PER_CLUSTER..(cluster + 1) * PER_CLUSTER;
        let consent: Vec<_> = rotations().map(|index| format!("{name}/{NAMESPACE}/r{index}")).collect();
        let markers: Vec<_> =
            rotations().flat_map(|index| ["a", "b"].map(|slot| marker(index, slot))).collect();
        let annotated = |key: &str, value: &str| json!({"metadata": {"annotations": {key: value}}});
        create(admin, "v1", "Namespace", "", name, json!({}));
        create(admin, "v1", "ServiceAccount", HUBS, name, annotated("tokenrotor.dev/hub-id", hub_id));
        create(
            admin,
            "v1",
            "ServiceAccount",
            name,
            "app",
            annotated("tokenrotor.dev/rotations", &consent.join(",")),
        );
        let rules = json!([
            {"apiGroups": [""], "resources": ["serviceaccounts"], "resourceNames": ["app"], "verbs": ["get"]},
            {"apiGroups": [""], "resources": ["serviceaccounts/token"], "resourceNames": ["app"], "verbs": ["create"]},
            {"apiGroups": [""], "resources": ["secrets"], "resourceNames": markers, "verbs": ["get", "create", "patch", "delete"]},
        ]);
        grant(admin, name, rules, &json!({"kind": "ServiceAccount", "namespace": HUBS, "name": name}));
        admin.mint(HUBS, name)
    }
}

fn member(index: usize) -> Member {
    Member { namespace: NAMESPACE.to_owned(), name: format!("r{index}") }
}

fn marker(index: usize, slot: &str) -> String {
    format!("c{}.{NAMESPACE}.r{index}-slot-{slot}", index / PER_CLUSTER)
}

fn create_rotation(fleet: &Fleet, index: usize) {
    let cluster = format!("c{}", index / PER_CLUSTER);
    let spec = json!({"serviceAccountName": "app", "remote": {"cluster": cluster, "namespace": cluster}});
    create(fleet.admin(), API, "TokenRotation", NAMESPACE, &member(index).name, json!({"spec": spec}));
}

fn each(count: usize, work: impl Fn(usize) + Sync) {
    side_by_side("", 0..count, |member| work(member.name[1..].parse().unwrap()));
}

fn create(admin: &Api, api_version: &str, kind: &str, namespace: &str, name: &str, mut rest: Value) {
    (rest["apiVersion"], rest["kind"]) = (json!(api_version), json!(kind));
    (rest["metadata"]["namespace"], rest["metadata"]["name"]) = (json!(namespace), json!(name));
    admin.create(&rest).ok();
}

fn grant(admin: &Api, namespace: &str, rules: Value, subject: &Value) {
    let kind = if namespace.is_empty() { "ClusterRole" } else { "Role" };
    create(admin, RBAC, kind, namespace, "hub", json!({"rules": rules}));
    let binding = json!({"roleRef": {"kind": kind, "name": "hub"}, "subjects": [subject]});
    create(admin, RBAC, &format!("{kind}Binding"), namespace, "hub", binding);
}
