//! `inspect` and `revoke --found-in` read what people have, and say what they could not read.

use std::{fs, path::Path};

use serde_json::{Value, json};
use testbed::{Output, repository, run};

use crate::lab::*;

/// Runs a script in `directory`, as the admin.
fn shell(lab: &Lab, directory: &Path, script: &str) -> Output {
    let mut shell = lab.with_programs("bash", lab.plane.admin_kubeconfig());
    let output = run(shell.current_dir(directory).args(["-eo", "pipefail", "-c", script]), "");
    assert_no_token(&format!("{}{}", output.stdout, output.stderr));
    output
}

#[test]
fn tokens_are_found_in_directories_archives_and_kubectls_hex_dump() {
    let (lab, directory) = (Lab::new(), tempfile::tempdir().unwrap());
    let script = format!(
        "mint() {{ kubectl -n {} create token {NAME} \"$@\"; }}
        mkdir logs
        mint > logs/build.log
        mint | gzip > build.log.1.gz && tar czf logs/old.tar.gz build.log.1.gz
        {{ echo first; mint | gzip; mint; }} > joined.log
        mint -v=10 > /dev/null 2> verbose.log
        mint | base64 | fold -w 60 | sed 's/^/2026-10-01T09:00:00Z +/' |
            tokenrotor inspect logs joined.log - verbose.log -o json",
        lab.namespace
    );
    let output = shell(&lab, directory.path(), &script).ok();
    let documents = serde_json::Deserializer::from_str(&output).into_iter::<Value>();
    assert_eq!(documents.map(|it| it.unwrap()["accepted"].take()).collect::<Vec<_>>(), vec![json!(true); 6]);
}

#[test]
fn a_scan_is_clean_only_if_everything_was_read() {
    let (lab, directory) = (Lab::new(), tempfile::tempdir().unwrap());
    let shell = |script: &str| shell(&lab, directory.path(), script);
    let token = lab.admin.mint(&lab.namespace, NAME);
    fs::write(directory.path().join("token"), &token).unwrap();
    fs::write(directory.path().join("piece.log"), format!("one\ntwo {}\n", &token[100..])).unwrap();
    shell(r"echo [] > clean.json; seq 3 | gzip | head -c 22 > cut.gz; printf '7z\274\257\047\034' > a.7z")
        .ok();

    assert_eq!(shell("tokenrotor revoke --found-in clean.json --allow-none -o json").ok().trim(), "[]");
    for command in ["inspect", "revoke --found-in"] {
        let search = |words: &str| shell(&format!("tokenrotor {command} {words}"));
        assert_says(search("clean.json").failed(1), "clean.json is not a token, and holds none");
        search("clean.json --allow-none").ok();

        let output = search("clean.json cut.gz a.7z gone.log piece.log --allow-none").failed(1);
        for said in [
            "cannot read cut.gz from line 4: it is cut short",
            "cannot read a.7z: it is a 7z archive",
            "cannot read gone.log: No such file",
            "cannot read piece.log from line 2: it holds a token that is cut or broken up",
            "a token may be in 4 places that could not be read",
        ] {
            assert_says(&output, said);
        }
        assert!(!output.contains("holds none"), "{output}");

        let output = search("token a.7z").failed(1);
        assert_says(&output, "kubectl delete serviceaccount");
        assert_says(&output, "a token may be in 1 place");
    }
}

#[test]
fn the_gitleaks_rule_matches_a_whole_token_at_every_alignment() {
    let rules = fs::read_to_string(repository("examples/gitleaks.toml")).unwrap();
    let rule = regex::bytes::Regex::new(&format!("(?-u){}", rules.split("'''").nth(1).unwrap())).unwrap();
    let lab = Lab::new();
    for audience in ["a", "ab", "abc"] {
        let token = lab.kubectl(&["create", "token", NAME, "--audience", audience], "").ok();
        let line = format!("token: \"{}\"", token.trim());
        assert!(rule.find(line.as_bytes()).is_some_and(|it| it.as_bytes() == token.trim().as_bytes()));
    }
    assert!(!rule.is_match(b"eyJhbGciOiJub25lIn0.eyJzdWIiOiJhbGljZSJ9.c2ln"));
}
