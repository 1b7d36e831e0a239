//! The limits on the files that `rbac -f` and `preflight -f` read.

use std::fs;

use serde_json::Value;
use testbed::{Output, run};

use crate::lab::*;

const MIB: usize = 1 << 20;

fn rotation(name: &str) -> String {
    format!(
        "---\napiVersion: tokenrotor.dev/v1alpha1\nkind: TokenRotation\n\
         metadata: {{name: {name}, namespace: ci}}\nspec:\n  serviceAccountName: deployer\n"
    )
}

/// Runs a command, with no cluster, on one file for each text. The files are `0.yaml`, `1.yaml` and so on.
fn read_by(command: &str, texts: &[&str]) -> Output {
    let directory = tempfile::tempdir().unwrap();
    let mut program = binary();
    program.arg(command).env("KUBECONFIG", "/nonexistent").current_dir(&directory);
    for (index, text) in texts.iter().enumerate() {
        let name = format!("{index}.yaml");
        fs::write(directory.path().join(&name), text).unwrap();
        program.args(["-f", &name]);
    }
    run(&mut program, "")
}

#[track_caller]
fn assert_refused(texts: &[&str], expected: &str) {
    assert_says(read_by("rbac", texts).failed(1), expected);
}

/// A small document whose aliases expand to a list of 1,000 scalars, `copies` times.
fn alias_bomb(scalar: &str, copies: usize) -> String {
    let list = |item: &str, count| vec![item; count].join(",");
    format!("---\na: &a [{}]\nb: &b [{}]\nc: [{}]\n", list(scalar, 10), list("*a", 100), list("*b", copies))
}

#[test]
fn small_alias_bombs_are_counted_across_documents_and_files() {
    let file = alias_bomb("1", 50).repeat(20);
    assert_refused(
        &[&file, &file],
        "1.yaml: the input is over the limit of 2000000 YAML nodes, with aliases",
    );
}

#[test]
fn one_documents_aliases_are_limited_in_nodes_and_all_aliases_in_bytes() {
    assert_refused(&[&alias_bomb("1", 300)], "a document is over the limit of 250000 YAML nodes");
    let file = alias_bomb(&"x".repeat(1000), 9);
    assert_refused(&[&file, &file], "1.yaml: the input is over the limit of 16 MiB, with aliases expanded");
}

#[test]
fn aliases_count_even_where_a_merge_drops_what_they_add() {
    let merges = vec!["*a"; 1000].join(",");
    let document = format!("---\na: &a {{key: {}}}\nb: {{<<: [{merges}]}}\n", "x".repeat(1000));
    assert_refused(&[&document.repeat(20)], "over the limit of 16 MiB, with aliases expanded");
}

#[test]
fn a_document_too_large_to_hold_is_refused_by_both_commands() {
    for command in ["rbac", "preflight"] {
        let refusal = read_by(command, &[&"- {a: 1}\n".repeat(1_500_000)]).failed(1);
        assert_says(refusal, "0.yaml: line 83334: a document is over the limit of 250000 YAML nodes");
    }
}

#[test]
fn the_size_limit_is_for_all_files_together() {
    let first = rotation("deployer");
    let padding = |length: usize| format!("#{}", " ".repeat(length - first.len() - 1));
    assert_says(read_by("rbac", &[&first, &padding(16 * MIB)]).ok(), "tokenrotor:ci:deployer");
    assert_refused(
        &[&first, &padding(16 * MIB + 1)],
        "1.yaml: the input is over the limit of 16 MiB: pass less",
    );
}

#[test]
fn each_other_limit_is_named() {
    let targets: Vec<_> = (0..16).map(|index| format!("{{name: t{index}}}")).collect();
    let with_16_targets = format!("{}  secrets: [{}]\n", rotation("deployer"), targets.join(","));
    let under_60_anchors = format!("---\n{}{}{}\n", "&a [".repeat(60), "1,".repeat(6000), "]".repeat(60));
    let escaped_in_a_spec = format!(
        "{}  audiences: [&a \"{}\"{}]\n",
        rotation("deployer"),
        r"\0".repeat(1000),
        ",*a".repeat(1500)
    );
    let bare_rotations = format!("---\nitems: [&a {{kind: TokenRotation}}{}]\n", ",*a".repeat(30_000));
    for (half, limit) in [
        (escaped_in_a_spec, "16 MiB of TokenRotations and ServiceAccounts"),
        (bare_rotations.repeat(3), "16 MiB of TokenRotations and ServiceAccounts"),
        (with_16_targets.repeat(313), "10000 targets"),
    ] {
        assert_refused(&[&half, &half], &format!("1.yaml: the input is over the limit of {limit}"));
    }
    assert_refused(&[&format!("{}{}", "[".repeat(65), "]".repeat(65))], "the limit of 64 levels of nesting");
    assert_refused(&[&under_60_anchors], "a document is over the limit of 250000 YAML nodes");
}

#[test]
fn documents_are_told_apart_in_yaml_and_in_json() {
    let (first, last) = (rotation("first"), rotation("last"));
    let json = |yaml: &str| format!("{:#}", serde_saphyr::from_str::<Value>(yaml).unwrap());
    let expected = read_by("rbac", &[&first, &last]).ok();
    for text in [
        format!("# Both\n{first}---\n--- # Nothing\n{last}---"),
        format!("{first}{last}").replace('\n', "\r\n"),
        format!("%YAML 1.2\n{first}...\n%YAML 1.2\n{last}"),
        format!("text: |\n  ---\n---key: 1\n{first}{last}"),
        format!("{}{}\n{{}}\n", json(&first), json(&last)),
        format!("{}\n{last}", json(&first)),
    ] {
        assert_eq!(read_by("rbac", &[&text]).ok(), expected, "{text}");
    }
}

#[test]
fn an_error_in_a_later_document_names_its_line_in_the_file() {
    assert_refused(&[&format!("{}---\na: 1\nb: *absent\n", rotation("deployer"))], "line 9");
}

#[test]
fn rotations_are_found_in_a_render_with_thousands_of_objects_and_aliases() {
    let deployment = "---\n# Source: app/templates/deployment.yaml\nkind: Deployment\n\
                      metadata: {name: app, labels: &labels {app: app, tier: web}}\n\
                      spec:\n  selector: {matchLabels: *labels}\n  template: {metadata: {labels: {<<: *labels}}}\n";
    let render = [rotation("first"), deployment.repeat(3000), rotation("last")].concat();
    let objects: Vec<Value> = serde_saphyr::from_multiple(&read_by("rbac", &[&render]).ok()).unwrap();
    let roles = objects.iter().filter(|object| object["kind"] == "Role");
    let names: Vec<_> = roles.map(|role| text(&role["metadata"]["name"])).collect();
    assert_eq!(
        names,
        ["tokenrotor:ci:first", "tokenrotor-pods:ci:first", "tokenrotor:ci:last", "tokenrotor-pods:ci:last"]
    );
}

#[test]
fn an_empty_namespace_is_the_one_given_with_n() {
    let rbac = |namespace: &str| {
        let manifest = rotation("deployer").replace("namespace: ci", &format!("namespace: {namespace}"));
        run(binary().args(["rbac", "-n", "ci", "-f", "-"]).env("KUBECONFIG", "/nonexistent"), &manifest)
    };
    assert_eq!(rbac("\"\"").ok(), rbac("ci").ok());
    assert_says(rbac("other").failed(2), "other/deployer is not in the namespace given with -n");
    assert_says(rbac("[ci]").failed(1), "metadata.namespace: must");
}
