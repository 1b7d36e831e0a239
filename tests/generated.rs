//! Files that are generated from the source must match it. `make generate` writes them again.

use kube::CustomResourceExt;
use tokenrotor::api::TokenRotation;

fn assert_generated(file: &str, content: &str) {
    let path = testbed::repository(file);
    if std::env::var_os("UPDATE_GENERATED").is_some() {
        std::fs::write(&path, content).unwrap();
    }
    assert!(std::fs::read_to_string(&path).unwrap() == content, "{file} is out of date: run `make generate`");
}

#[test]
fn the_committed_crd_is_that_of_the_types() {
    let yaml = serde_saphyr::to_string(&TokenRotation::crd()).unwrap();
    assert_generated(
        "crds/tokenrotations.yaml",
        &format!("# Generated from src/api by `make generate`.\n{yaml}"),
    );
}
