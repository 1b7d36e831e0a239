//! The image and the installed crate rotate a token. Each needs a long build, so each has a make target.

use std::{fs, os::unix::fs::PermissionsExt, path::Path, process::Command};

use serde_json::{Value, json};
use testbed::{Process, repository, run};

use crate::{installation::*, lab::*};

const MAX_IMAGE_BYTES: u64 = 30_000_000;

#[test]
#[ignore = "run by `make test-cargo-install`"]
fn cargo_installs_a_working_binary_from_git() {
    assert_installs(&["--git", &format!("file://{}", repository("").display()), "tokenrotor"]);
}

#[test]
#[ignore = "run by `make test-cargo-install`"]
fn cargo_installs_a_working_binary_from_the_package() {
    run(cargo().args(["package", "--locked", "--no-verify"]).current_dir(repository("")), "").ok();
    let name = concat!("tokenrotor-", env!("CARGO_PKG_VERSION"));
    let unpacked = tempfile::tempdir().unwrap();
    let archive = target_directory().join(format!("package/{name}.crate"));
    run(Command::new("tar").arg("-xzf").arg(archive).current_dir(&unpacked), "").ok();
    assert_installs(&["--path", unpacked.path().join(name).to_str().unwrap()]);
}

/// The container gets what a kubelet would give it, and no kubeconfig.
#[test]
#[ignore = "run by `make test-image`"]
fn the_image_is_small_runs_as_non_root_and_rotates_with_a_pods_identity() {
    let image = std::env::var("IMAGE").expect("IMAGE names an image in buildah's storage");
    let details: Value = serde_json::from_str(&buildah(&["inspect", "--type", "image", &image])).unwrap();
    let manifest: Value = serde_json::from_str(text(&details["Manifest"])).unwrap();
    let size: u64 = items(&manifest["layers"]).iter().map(|layer| layer["size"].as_u64().unwrap()).sum();
    assert!((1..MAX_IMAGE_BYTES).contains(&size), "the image has {size} bytes");
    let config = &details["OCIv1"]["config"];
    assert_eq!(config["User"], "65532:65532", "runAsNonRoot can check only a number");

    let installation = Installation::kustomized("default");
    let plane = &installation.plane;
    let identity = plane.file("serviceaccount");
    fs::create_dir(&identity).unwrap();
    fs::set_permissions(&identity, fs::Permissions::from_mode(0o755)).unwrap();
    for (name, content) in [
        ("token", installation.operator_token()),
        ("ca.crt", plane.authority.pem()),
        ("namespace", NAMESPACE.into()),
    ] {
        fs::write(identity.join(name), content).unwrap();
    }
    // An `emptyDir` is open to every user.
    let state = plane.file("state");
    fs::create_dir(&state).unwrap();
    fs::set_permissions(&state, fs::Permissions::from_mode(0o777)).unwrap();
    let mount_path = text(&installation.container()["volumeMounts"][0]["mountPath"]).to_owned();
    let name = buildah(&["from", "--pull-never", &image]).trim().to_owned();
    let port = plane.server.url.rsplit(':').next().unwrap();
    let mut command = Command::new("buildah");
    command
        .args([
            "run",
            "--isolation=chroot",
            "--network=host",
            "--cap-drop=all",
            "--env=KUBERNETES_SERVICE_HOST=127.0.0.1",
        ])
        .arg(format!("--env=KUBERNETES_SERVICE_PORT={port}"))
        .arg(format!("--volume={}:/var/run/secrets/kubernetes.io/serviceaccount:ro", identity.display()))
        .arg(format!("--volume={}:{mount_path}", state.display()))
        .args([&name, "--"])
        .args(items(&config["Entrypoint"]).iter().map(text))
        .args(installation.arguments());
    let operator = Operator(Process::start(&mut command, &plane.file("container.log")));
    let _container = Container { name, operator };
    assert_rotates(&installation);
}

struct Container {
    name: String,
    operator: Operator,
}

impl Drop for Container {
    fn drop(&mut self) {
        // Killing buildah would leave the operator running; it passes this signal on.
        if self.operator.0.exit_status().is_none() {
            self.operator.0.signal("TERM");
            self.operator.0.wait();
        }
        run(Command::new("buildah").args(["rm", &self.name]), "");
    }
}

fn buildah(arguments: &[&str]) -> String {
    run(Command::new("buildah").args(arguments), "").ok()
}

fn target_directory() -> &'static Path {
    Path::new(env!("CARGO_TARGET_TMPDIR")).parent().unwrap()
}

fn cargo() -> Command {
    let mut command = Command::new(env!("CARGO"));
    command.env("CARGO_TARGET_DIR", target_directory());
    command
}

/// A debug build in our own target directory, which has the dependencies already.
fn assert_installs(source: &[&str]) {
    let root = tempfile::tempdir().unwrap();
    let mut install = cargo();
    run(install.args(["install", "--locked", "--debug", "--root", "."]).args(source).current_dir(&root), "")
        .ok();
    let installed = || {
        let mut command = Command::new(root.path().join("bin/tokenrotor"));
        command.current_dir(&root);
        command
    };
    let installation = Installation::printed_by(installed());
    let _operator = installation.start_operator_from(installed());
    assert_rotates(&installation);
}

fn assert_rotates(installation: &Installation) {
    let lab = installation.lab();
    // It is always open, and needs the zone data: the image has no files of those.
    let window = json!({"cron": "0 0 * * *", "duration": "25h", "timeZone": "Asia/Kathmandu"});
    let rotation = lab.apply(json!({"gracePeriod": "0s", "windows": [window]}));
    rotation.ready_at(1);
    let first = lab.token();
    rotation.request("rotate");
    rotation.outcome(1, "Revoked");
    assert!(!lab.accepts(&first) && lab.accepts(&lab.token()));
}
