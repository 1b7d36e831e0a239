//! A fleet of remote clusters: many names for two real API servers, each behind a round trip of 100 ms.

use std::{
    thread::sleep,
    time::{Duration, Instant},
};

use chrono::Utc;
use serde_json::json;
use testbed::{
    Api, Identity, cluster_id,
    fleet::{API, CONCURRENCY, Fleet, Member, is_true, side_by_side},
    path, within,
};

use crate::{
    Bench,
    audit::{Audit, Call},
    baselines,
    distant::{
        CREDENTIALS, Fate, HUBS, SERVERS, Server, create, each, grant, right_to_the_id, rights_to_rotate,
    },
    percentile,
    report::Target::{AtLeast, AtMost},
    scaled, since,
};

const PER_CLUSTER: usize = 4;
/// On the hub, for all rotations.
const NAMESPACE: &str = "argocd";

struct Remotes {
    servers: [Server; SERVERS],
    clusters: usize,
}

impl Bench<'_> {
    pub fn remotes(&mut self) {
        let remotes = Remotes::join(&self.fleet, scaled(500).max(5));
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
        let open = self.rest("Writes at rest, on the hub and the remotes", &remotes.servers);
        let healthy = (remotes.rotations(|fate| fate == Fate::Healthy).len() / PER_CLUSTER) as f64;
        // The first half still has those of the revocations.
        let most = percentile(&open[open.len() / 2..], 100);
        let detail = format!("at most {most} to {healthy} clusters");
        self.report.add("Connections at rest, per healthy cluster", most / healthy, AtMost(4.0), detail);
    }
}

impl Remotes {
    fn join(fleet: &Fleet, clusters: usize) -> Self {
        let this = Self { servers: [(); SERVERS].map(|()| start_server()), clusters };
        let hub_id = cluster_id(fleet.admin());
        [CREDENTIALS, NAMESPACE]
            .into_iter()
            .for_each(|name| create(fleet.admin(), "v1", "Namespace", "", name, json!({})));
        each(clusters, |cluster| {
            let (server, name) = (&this.servers[cluster % SERVERS], format!("c{cluster}"));
            let token = admit(&server.plane.admin, cluster, &hub_id);
            create(
                fleet.admin(),
                "v1",
                "Secret",
                CREDENTIALS,
                &name,
                json!({"stringData": {"token": token}}),
            );
            let spec = json!({
                "server": server.url(Fate::of(cluster)),
                "certificateAuthority": server.plane.authority.pem(),
                "credentialSecretName": name,
                "hub": name,
                "namespaces": [NAMESPACE],
            });
            create(fleet.admin(), API, "RemoteCluster", "", &name, json!({"spec": spec}));
        });
        this
    }

    fn rotations(&self, is_chosen: impl Fn(Fate) -> bool) -> Vec<usize> {
        (0..self.clusters * PER_CLUSTER).filter(|index| is_chosen(Fate::of(index / PER_CLUSTER))).collect()
    }

    /// First tokens each second by the five bare calls, of which three go to a remote.
    fn bare_rate(&self, fleet: &Fleet) -> f64 {
        let (server, total) = (&self.servers[0], scaled(300));
        let anonymous = Api::from_kubeconfig(&server.kubeconfig(&server.healthy.url, Identity::Anonymous));
        let remote = anonymous.bearer(&server.new_admin("bare"));
        let account = Member { namespace: "kube-system".to_owned(), name: "bare".to_owned() };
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

fn start_server() -> Server {
    let server = Server::start(|plane| plane.server.url.clone());
    let everyone = json!({"kind": "Group", "name": format!("system:serviceaccounts:{HUBS}")});
    let accounts = json!([{"apiGroups": [""], "resources": ["serviceaccounts"], "verbs": ["get"]}]);
    grant(&server.plane.admin, "", "hub", &right_to_the_id(), &everyone);
    grant(&server.plane.admin, HUBS, "hub", &accounts, &everyone);
    server
}

/// Gives one of a server's names a namespace, and the hub its rights there by name. Returns the hub's credential.
fn admit(admin: &Api, cluster: usize, hub_id: &str) -> String {
    let name = &format!("c{cluster}");
    let rotations = || cluster * PER_CLUSTER..(cluster + 1) * PER_CLUSTER;
    let consent: Vec<_> = rotations().map(|index| format!("{name}/{NAMESPACE}/r{index}")).collect();
    let markers: Vec<_> = rotations().flat_map(|index| ["a", "b"].map(|slot| marker(index, slot))).collect();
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
    let hub = json!({"kind": "ServiceAccount", "namespace": HUBS, "name": name});
    grant(admin, name, "hub", &rights_to_rotate("app", &markers), &hub);
    admin.mint(HUBS, name)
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
