use std::fs;

use serde_json::json;
use testbed::{eventually, installation::helm_on, run};

use super::*;

#[test]
fn a_token_that_helm_brings_back_is_listed_first_and_stays_dead_once_it_is_out_of_the_release() {
    let lab = lab();
    let chart = lab.plane.file(&unique("chart"));
    fs::create_dir_all(chart.join("templates")).unwrap();
    fs::write(chart.join("Chart.yaml"), "apiVersion: v2\nname: ci\nversion: 1.0.0\n").unwrap();
    let template = chart.join("templates/token.yaml");
    fs::write(&template, manifest(&lab, "old", NAME, json!({})).to_string()).unwrap();
    let helm = |verb: &str| {
        let chart = Some(&chart).filter(|_| verb != "uninstall");
        run(helm_on(lab.plane).args([verb, "-n", &lab.namespace, "ci"]).args(chart), "").ok();
    };
    let filled_in = || eventually("the legacy token", || lab.value("old", "token"));
    helm("install");
    let token = filled_in();
    assert_eq!(listed(&lab, "old")["revived"], false);

    assert_says(lab.cli("legacy retire old", "").failed(2), "`helm uninstall` deletes the tombstone");
    let said = lab.cli(&format!("revoke --found-in - {AT_ONCE}"), &token).ok();
    assert_says(said, "`helm uninstall` deletes the tombstone");
    helm("uninstall");
    helm("install");
    assert!(filled_in() == token && lab.accepts(&token));

    issue(&lab, "another", NAME, used_on("2099-01-01"));
    let entries = parse(&lab.cli("legacy list -o json", "").ok());
    assert_eq!([&entries[0]["name"], &entries[0]["next"]], ["old", "retire"]);
    assert_eq!([&entries[0]["revived"], &entries[1]["revived"]], [true, false]);
    let table = lab.cli("legacy list", "").ok();
    assert_says(&table, ", revived");
    assert_says(&table, &format!("was retired at {}, and works again", text(&entries[0]["retiredAt"])));

    assert_says(lab.cli("legacy retire old --yes", "").ok(), "take the Secret out of the chart");
    fs::remove_file(&template).unwrap();
    helm("upgrade");
    helm("uninstall");
    assert!(is_tombstone(&lab, "old") && !lab.accepts(&token));
}
