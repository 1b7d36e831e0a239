//! `make demo-fleet`: the demo's cluster becomes a hub, and rotates a token of a second cluster.

use std::{ffi::OsString, process::Command};

use serde_json::Value;
use testbed::{ControlPlane, admin_of_both, eventually, path};

use crate::{Demo, binary, text};

struct Fleet<'a> {
    demo: &'a Demo,
    remote: ControlPlane,
    kubeconfig: OsString,
}

pub fn tell_the_story(demo: &Demo) {
    let remote = ControlPlane::without_crd(&[]);
    demo.plane.make_admin("tokenrotor-system", "tokenrotor");
    for namespace in ["tokenrotor-system", "argocd"] {
        demo.plane.kubectl(&["create", "namespace", namespace], "").ok();
    }
    remote.kubectl(&["create", "namespace", "ci"], "").ok();
    remote.kubectl(&["-n", "ci", "create", "serviceaccount", "argocd-manager"], "").ok();
    demo.say(
        "a second cluster, prod, is up, with the ServiceAccount argocd-manager and nothing of tokenrotor",
    );
    let fleet = Fleet { demo, kubeconfig: admin_of_both(&demo.plane, &remote, "prod"), remote };

    fleet.tokenrotor("cluster add prod --remote-context prod --allow-namespace argocd");
    fleet.tokenrotor(
        "create prod -n argocd --remote prod --remote-context prod \
         --service-account ci/argocd-manager --secret cluster-prod --format ArgoCD",
    );
    let first = fleet.delivered_token(1);
    fleet.expect(&[(1, &first, 200)]);

    fleet.tokenrotor("rotate prod -n argocd");
    let second = fleet.delivered_token(2);
    fleet.expect(&[(1, &first, 200), (2, &second, 200)]);

    fleet.tokenrotor("revoke prod -n argocd");
    let third = fleet.delivered_token(3);
    fleet.expect(&[(1, &first, 401), (2, &second, 401), (3, &third, 200)]);

    fleet.tokenrotor("cluster list");
}

impl Fleet<'_> {
    fn tokenrotor(&self, words: &str) {
        println!("\n$ tokenrotor {words}");
        let status =
            Command::new(binary()).env("KUBECONFIG", &self.kubeconfig).args(words.split(' ')).status();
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
