//! `make demo-fleet`: the demo's cluster becomes a hub, and two objects give Argo CD a token of a second cluster.

use std::process::Command;

use serde_json::Value;
use testbed::{ControlPlane, cluster_api, eventually, path, repository};

use crate::{Demo, binary, text};

const EXAMPLE: &str = "examples/fleet.yaml";

struct Fleet<'a> {
    demo: &'a Demo,
    remote: ControlPlane,
}

pub fn tell_the_story(demo: &Demo) {
    for namespace in ["tokenrotor-system", "argocd", cluster_api::NAMESPACE] {
        demo.plane.kubectl(&["create", "namespace", namespace], "").ok();
    }
    let manifest = std::fs::read_to_string(repository(EXAMPLE)).unwrap();
    println!("\n$ cat {EXAMPLE}\n{manifest}\n$ kubectl apply -f {EXAMPLE}");
    print!("{}", demo.plane.kubectl(&["apply", "-f", "-"], &manifest).ok());

    let fleet = Fleet { demo, remote: ControlPlane::without_crd(&[]) };
    demo.say("a second cluster, prod, is up, with nothing of tokenrotor");
    let secret = cluster_api::kubeconfig_secret("prod", &cluster_api::with_certificate(&fleet.remote));
    demo.plane.admin.create(&secret).ok();
    demo.say("its kubeconfig appears in the Secret clusters/prod-kubeconfig, as Cluster API writes it");
    let first = fleet.delivered_token(1);
    fleet.expect(&[(1, &first, 200)]);

    fleet.tokenrotor("rotate -n argocd --set argocd --yes");
    let second = fleet.delivered_token(2);
    fleet.expect(&[(1, &first, 200), (2, &second, 200)]);

    fleet.tokenrotor("revoke -n argocd --set argocd --yes");
    let third = fleet.delivered_token(3);
    fleet.expect(&[(1, &first, 401), (2, &second, 401), (3, &third, 200)]);

    fleet.tokenrotor("cluster list");
}

impl Fleet<'_> {
    fn tokenrotor(&self, words: &str) {
        println!("\n$ tokenrotor {words}");
        let kubeconfig = self.demo.plane.admin_kubeconfig();
        let status = Command::new(binary()).env("KUBECONFIG", kubeconfig).args(words.split(' ')).status();
        assert!(status.unwrap().success(), "the command failed");
    }

    fn delivered_token(&self, revision: u32) -> String {
        let (hub, secret) = (&self.demo.plane.admin, path("v1", "argocd", "secrets", "cluster-prod"));
        eventually("the delivery", || {
            let delivered = text(&hub.get(&secret)?["metadata"]["annotations"]["tokenrotor.dev/revision"]);
            (delivered == revision.to_string()).then_some(())
        });
        self.demo.say(format!("revision {revision} is in Argo CD's Secret argocd/cluster-prod, on the hub"));
        let config: Value = hub.secret_value("argocd", "cluster-prod", "config").unwrap().parse().unwrap();
        text(&config["bearerToken"])
    }

    fn expect(&self, answers: &[(u32, &str, u16)]) {
        crate::expect(&self.remote, "prod's /api", answers);
    }
}
