//! How `hack/control-plane.sh` gets a control plane where there is no conda, against a local archive.

use std::{fs, os::unix::fs::PermissionsExt, path::Path, process::Command};

use sha2::{Digest, Sha512};
use tempfile::TempDir;
use testbed::{Output, repository, run};

/// A copy of the script, beside an archive for each platform and checksums of `summed`, or of the archive.
fn mirror(summed: Option<&str>) -> TempDir {
    let root = tempfile::tempdir().unwrap();
    let at = |path: &str| root.path().join(path);
    for directory in ["controller-tools/envtest", "envtest-v1.34.1", "bin"] {
        fs::create_dir_all(at(directory)).unwrap();
    }
    for program in ["etcd", "kube-apiserver", "kubectl"] {
        let file = at("controller-tools/envtest").join(program);
        fs::write(&file, program).unwrap();
        fs::set_permissions(file, fs::Permissions::from_mode(0o755)).unwrap();
    }
    run(Command::new("tar").current_dir(&root).args(["-czf", "archive", "controller-tools"]), "").ok();
    let digest = Sha512::digest(summed.map_or_else(|| fs::read(at("archive")).unwrap(), Vec::from));
    let sum: String = digest.iter().map(|byte| format!("{byte:02x}")).collect();
    let sums = ["linux-amd64", "linux-arm64", "darwin-amd64", "darwin-arm64"].map(|platform| {
        let name = format!("envtest-v1.34.1-{platform}.tar.gz");
        fs::copy(at("archive"), at("envtest-v1.34.1").join(&name)).unwrap();
        format!("{sum}  {name}\n")
    });
    fs::write(at("envtest.sha512"), sums.concat()).unwrap();
    fs::copy(repository("hack/control-plane.sh"), at("control-plane.sh")).unwrap();

    // A PATH with all that the script needs, and no conda.
    let link = r#"for tool; do ln -s "$(command -v "$tool")" bin/ || true; done"#;
    let tools = "bash curl grep gzip mkdir mktemp mv rm sed sha512sum shasum tar tr uname".split(' ');
    run(Command::new("sh").current_dir(&root).args(["-c", link, "sh"]).args(tools), "").ok();
    root
}

fn fetch(root: &Path, variables: &[(&str, &str)]) -> Output {
    let mut script = Command::new(root.join("bin/bash"));
    script.arg(root.join("control-plane.sh")).env_clear().env("PATH", root.join("bin")).env("HOME", root);
    run(script.env("ENVTEST_URL", format!("file://{}", root.display())).envs(variables.iter().copied()), "")
}

#[test]
fn the_archive_is_unpacked_once_and_then_served_from_the_cache() {
    let root = mirror(None);
    let directory = fetch(root.path(), &[]).ok();
    assert_eq!(
        fs::read_to_string(Path::new(directory.trim()).join("kube-apiserver")).unwrap(),
        "kube-apiserver"
    );
    fs::remove_dir_all(root.path().join("envtest-v1.34.1")).unwrap();
    assert_eq!(fetch(root.path(), &[]).ok(), directory);
}

#[test]
fn an_archive_with_another_checksum_is_refused_and_not_cached() {
    let root = mirror(Some("something else"));
    assert!(fetch(root.path(), &[]).failed(1).contains("does not have its pinned checksum"));
    assert_eq!(fs::read_dir(root.path().join(".cache/tokenrotor")).unwrap().count(), 0);
}

#[test]
fn a_version_without_a_pinned_archive_is_an_error() {
    let output = fetch(mirror(None).path(), &[("KUBERNETES_VERSION", "1.99.0")]);
    assert!(output.failed(1).contains("no envtest archive of Kubernetes 1.99.0"));
}

#[test]
fn kubebuilder_assets_come_first_and_must_be_complete() {
    let root = mirror(None);
    let assets = root.path().join("controller-tools/envtest");
    let variables = [("KUBEBUILDER_ASSETS", assets.to_str().unwrap())];
    assert_eq!(fetch(root.path(), &variables).ok().trim(), variables[0].1);
    fs::remove_file(assets.join("etcd")).unwrap();
    assert!(fetch(root.path(), &variables).failed(1).contains("there is no etcd"));
}
