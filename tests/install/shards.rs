//! The chart's shards, each run as its Deployment describes it.

use serde_json::json;
use testbed::{eventually, path};

use crate::{installation::*, lab::*};

#[test]
fn each_shard_holds_its_own_lease_and_serves_its_own_namespaces() {
    let shards =
        json!([{"name": "a", "namespaces": ["ci"]}, {"name": "b", "namespaces": ["shop", "search"]}]);
    let values = json!({"image": IMAGE, "shards": shards, "extraArgs": ["--log-format=text"]});
    let mut installation = Installation::from_values(NAMESPACE, &values);
    let mut operators = Vec::new();
    for (deployment, served) in [("tokenrotor-a", "ci,tokenrotor-system"), ("tokenrotor-b", "shop,search")] {
        installation.deployment = deployment;
        assert!(installation.arguments().contains(&format!("--namespace={served}")));
        operators.push(installation.start_operator());
        let lease = path("coordination.k8s.io/v1", NAMESPACE, "leases", deployment);
        eventually("the shard's Lease", || installation.plane.admin.get(&lease));
    }

    for (namespace, operator) in ["ci", "shop"].into_iter().zip(&operators) {
        installation.plane.kubectl(&["create", "namespace", namespace], "").ok();
        let lab = Lab { namespace: namespace.to_owned(), ..installation.lab() };
        lab.create_account();
        lab.apply(json!({})).ready_at(1);
        let served = format!("namespace=\"{namespace}\"");
        eventually("its record, as text", || operator.0.log().contains(&served).then_some(()));
        assert_eq!(operator.records().len(), 0, "extraArgs overrides the chart's --log-format=json");
    }
    assert!(!operators[0].0.log().contains("shop"));
}
