//! A set gets what a grant names, for as long as the grant and the remote's owner say so.

use serde_json::json;
use testbed::{ControlPlane, cluster_api, eventually, path};

use super::*;

#[test]
fn grants_follow_the_source_and_what_the_remote_takes_away_is_not_put_back() {
    let plane = ControlPlane::start(&[]);
    let hub = Declared::apply(&plane, &REMOTE, "granter");
    let _operator = hub.start_operator_with(&EAGER);
    let kubeconfig = cluster_api::with_certificate(&REMOTE);
    hub.put("prod", &kubeconfig);
    let token = hub.working_token("prod", &REMOTE);
    let grant = |role: &str| {
        let grant = json!({"set": "granter/argocd", "serviceAccount": "granter-access/argocd-manager", "clusterRole": role});
        hub.source().change(json!({"grants": [grant]}));
    };
    let name = "tokenrotor-hub:granter:granter:argocd";
    let bound_role =
        || Some(REMOTE.admin.get(&path(RBAC, "", "clusterrolebindings", name))?["roleRef"]["name"].take());
    let consent =
        || REMOTE.admin.get(&hub.account_on_remote()).unwrap()["metadata"]["annotations"][CONSENT].take();
    let set_consent = |list: &str| {
        REMOTE
            .admin
            .patch(&hub.account_on_remote(), &json!({"metadata": {"annotations": {CONSENT: list}}}))
            .ok()
    };

    // The tenant's namespace is allowed, but no grant names this set.
    let template = json!({"serviceAccountName": "argocd-manager", "remote": {"namespace": "granter-access"}});
    let stranger = hub.tenant.apply_set("stranger", json!({"clusterSelector": {}, "template": template}));
    plane.kubectl(&["apply", "-f", "-"], &hub.cli("rbac --set stranger").ok()).ok();
    stranger.until("a stall", |status| condition(status, "Stalled").is_object());
    assert_eq!(
        (hub.tenant.secret("stranger-prod-token"), consent()),
        (None, json!("granter/granter/argocd"))
    );

    grant("cluster-admn");
    assert_message(&hub.await_failure("prod", "GrantNotApplied"), "has no ClusterRole cluster-admn");
    assert_eq!(bound_role().unwrap(), "cluster-admin");
    grant("cluster-admin");
    hub.await_ready(1);

    // Without the kubeconfig, the source says what it could not do.
    hub.delete_secret("prod");
    grant("view");
    assert_message(&hub.await_failure("prod", "GrantNotApplied"), "takes an administrator's kubeconfig");
    assert_eq!(bound_role().unwrap(), "cluster-admin");
    hub.put("prod", &kubeconfig);
    hub.await_ready(1);
    assert_eq!(bound_role().unwrap(), "view");

    set_consent("");
    hub.await_failure("prod", "ConsentWithdrawn");
    grant("edit");
    eventually("the new role", || bound_role().filter(|role| role == "edit"));
    assert_eq!(consent(), "");
    set_consent("granter/granter/argocd,other");
    hub.await_ready(1);

    // A hub that has lost its record learns from the remote what was applied.
    REMOTE.admin.delete(&path(RBAC, "", "clusterrolebindings", name)).ok();
    let (cluster, key) = (path(GROUP, "", "remoteclusters", "prod"), "tokenrotor.dev/applied");
    let record = || text(&hub.remote_cluster("prod").unwrap()["metadata"]["annotations"][key]).to_owned();
    plane
        .admin
        .patch(&cluster, &json!({"metadata": {"annotations": {key: record().replace("Applied", "Initial")}}}))
        .ok();
    eventually("the grant to be taken over", || record().contains("Applied").then_some(()));
    assert_eq!(bound_role(), None);
    grant("view");
    eventually("the new role", bound_role);

    hub.source().change(json!({"grants": []}));
    assert_message(&hub.await_failure("prod", "GrantNotRemoved"), "delete the set's rotation");
    let role = || REMOTE.admin.get(&path(RBAC, "granter-access", "roles", name));
    assert!(consent() == "other" && bound_role().is_none() && role().is_some() && hub.is_accepted(&token));
    hub.rotation("argocd-prod").delete();
    hub.rotation("argocd-prod").await_gone();
    hub.await_ready(1);
    assert!(role().is_none() && !hub.is_accepted(&token));

    // To delete the hub's rights or its account shuts it out, although it has an administrator's kubeconfig.
    REMOTE.admin.delete(&path(RBAC, "", "clusterrolebindings", "tokenrotor-hub:granter")).ok();
    assert_message(&hub.await_failure("prod", "ConsentWithdrawn"), "may no longer read kube-system");
    let account = path("v1", HUBS, "serviceaccounts", "granter");
    REMOTE.admin.delete(&account).ok();
    hub.source()
        .until("the account to be missed", |it| says(&it["failures"][0], "tokenrotor-hubs/granter is gone"));
    assert_eq!(REMOTE.admin.get(&account), None);
}
