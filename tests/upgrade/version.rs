//! The two versions under test, and how their interfaces are compared.

use std::{
    collections::BTreeSet,
    path::{Path, PathBuf},
    process::Command,
};

use serde_json::Value;
use testbed::{ControlPlane, Output, repository, run};

use crate::{
    installation::IMAGE,
    lab::{self, Lab, assert_no_token},
};

#[derive(Clone, Copy, Debug)]
pub enum Version {
    Released,
    Today,
}

impl Version {
    pub fn binary(self) -> Command {
        match self {
            Self::Released => Command::new(released("tokenrotor")),
            Self::Today => lab::binary(),
        }
    }

    /// Its command line as the admin, in the lab's namespace. `words` are separated by spaces.
    #[track_caller]
    pub fn cli(self, lab: &Lab<'_>, words: &str, stdin: &str) -> Output {
        let mut command = self.binary();
        command.env("KUBECONFIG", lab.plane.admin_kubeconfig());
        // A name such as `ci/deployer` carries its own namespace.
        if !words.split(' ').nth(1).is_some_and(|name| name.contains('/')) {
            command.args(["-n", &lab.namespace]);
        }
        let output = run(command.args(words.split(' ')), stdin);
        assert_no_token(&output.stderr);
        if !words.starts_with("token ") {
            assert_no_token(&output.stdout);
        }
        output
    }

    /// A file of its repository.
    pub fn file(self, path: &str) -> PathBuf {
        match self {
            Self::Released => released("source").join(path),
            Self::Today => repository(path),
        }
    }

    /// The directory of rustdoc's pages for its library.
    pub fn rustdoc(self) -> PathBuf {
        match self {
            Self::Released => released("doc"),
            Self::Today => Path::new(env!("CARGO_TARGET_TMPDIR")).with_file_name("doc").join("tokenrotor"),
        }
    }

    pub fn manifests(self, profile: &str) -> String {
        run(self.binary().args(["manifests", "--image", IMAGE, "--profile", profile]), "").ok()
    }

    pub fn apply_manifests(self, plane: &ControlPlane, profile: &str) {
        plane.kubectl(&["apply", "-f", "-"], &self.manifests(profile)).ok();
    }
}

fn released(name: &str) -> PathBuf {
    Path::new(&std::env::var_os("TOKENROTOR_RELEASED").expect("run these tests by make test-upgrade"))
        .join(name)
}

/// One line for each part of an interface.
pub type Parts = BTreeSet<String>;

/// Fails unless today's version has every part of the release. `examples` must be among the release's
/// parts, which shows that `parts_of` finds parts of each kind.
#[track_caller]
pub fn assert_nothing_is_gone(parts_of: impl Fn(Version) -> Parts, examples: &[&str]) {
    let (released, today) = (parts_of(Version::Released), parts_of(Version::Today));
    for example in examples {
        assert!(released.contains(*example), "{example:?} was not found in the release: {released:#?}");
    }
    let gone: Vec<_> = released.difference(&today).collect();
    assert!(gone.is_empty(), "these were released, and are gone: {gone:#?}");
}

/// The path of every key, such as `<prefix>.targets[].name`.
pub fn key_paths(prefix: &str, value: &Value) -> Parts {
    let with_inner = |(key, inner): (&String, &Value)| {
        let path = format!("{prefix}.{key}");
        // The keys of an object's metadata are the API server's.
        let inner = if key == "metadata" { Parts::new() } else { key_paths(&path, inner) };
        inner.into_iter().chain([path])
    };
    match value {
        Value::Object(fields) => fields.iter().flat_map(with_inner).collect(),
        Value::Array(items) => {
            items.iter().flat_map(|item| key_paths(&format!("{prefix}[]"), item)).collect()
        }
        _ => Parts::new(),
    }
}
