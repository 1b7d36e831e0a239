//! The policy in kubectl's kuberc file on which exec plugins may run.

use std::{
    env,
    fs::File,
    io::ErrorKind,
    path::{Component, Path, PathBuf},
};

use serde::Deserialize;
use serde_json::Value;

use crate::{
    cluster::config_files::{MAX_BYTES, parse_documents},
    text,
};

#[derive(Debug, PartialEq)]
enum Policy {
    AllowAll,
    DenyAll,
    Allowlist(Vec<String>),
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Preference {
    credential_plugin_policy: Option<String>,
    credential_plugin_allowlist: Option<Vec<Entry>>,
}

#[derive(Deserialize)]
struct Entry {
    command: Option<String>,
    /// What kubectl 1.35 calls the command.
    name: Option<String>,
}

/// The program to start for a plugin's command, or nothing if it is allowed but not installed. An error
/// continues a sentence about the plugin.
pub fn allowed_program(command: &str) -> Result<Option<PathBuf>, String> {
    let Some((file, is_named)) = locate() else { return Ok(Some(command.into())) };
    let shown = file.display();
    let policy = read(&file, is_named)
        .map_err(|cause| format!("is not run, since the kuberc {shown} cannot be used: {cause}"))?;
    match policy {
        Policy::AllowAll => Ok(Some(command.into())),
        Policy::DenyAll => Err(format!(
            "is forbidden by credentialPluginPolicy DenyAll in {shown}: change that, or log in another way"
        )),
        Policy::Allowlist(entries) => {
            // The path that is checked is the one that runs, whatever PATH the kubeconfig gives the plugin.
            let program = match command.contains('/') {
                true => std::path::absolute(command).ok().map(|path| normalize(&path)),
                false => find_in_path(command),
            };
            let allows = |entry: &String| match entry.contains('/') {
                true => program.as_deref() == Some(Path::new(entry)),
                false => entry == command || (program.is_some() && find_in_path(entry) == program),
            };
            if entries.iter().any(allows) {
                return Ok(program);
            }
            Err(format!("is not in the credentialPluginAllowlist of {shown}: add it there, if you trust it"))
        }
    }
}

/// The file, and whether KUBERC names it.
fn locate() -> Option<(PathBuf, bool)> {
    if env::var("KUBECTL_KUBERC").is_ok_and(|gate| gate.eq_ignore_ascii_case("false")) {
        return None;
    }
    match env::var_os("KUBERC").filter(|path| !path.is_empty()) {
        Some(path) => (path != "off").then(|| (path.into(), true)),
        None => Some((env::home_dir()?.join(".kube/kuberc"), false)),
    }
}

/// kubectl only warns about a default file that it cannot parse. We refuse, since kubectl's parser may find a
/// policy where ours fails.
fn read(file: &Path, is_named: bool) -> Result<Policy, String> {
    use ErrorKind::{NotADirectory, NotFound, PermissionDenied};
    let bytes = match File::open(file).and_then(|file| text::read_as_utf8(file, MAX_BYTES + 1)) {
        Err(error) if !is_named && matches!(error.kind(), NotFound | NotADirectory | PermissionDenied) => {
            return Ok(Policy::AllowAll);
        }
        bytes => bytes.map_err(|error| error.to_string())?,
    };
    policy_in(&parse_documents(&bytes).map_err(|error| error.to_string())?, is_named)
}

/// The first Preference in a known version counts, and v1alpha1 has no policy.
fn policy_in(documents: &[Value], is_named: bool) -> Result<Policy, String> {
    for document in documents.iter().filter(|document| document["kind"] == "Preference") {
        match document["apiVersion"].as_str() {
            Some("kubectl.config.k8s.io/v1alpha1") => return Ok(Policy::AllowAll),
            Some("kubectl.config.k8s.io/v1beta1") => {
                let preference: Preference = serde_path_to_error::deserialize(document)
                    .map_err(|error| format!("it has a wrong value at {}", error.path()))?;
                return preference.policy();
            }
            _ => {}
        }
    }
    if is_named && !documents.is_empty() {
        return Err("it has no Preference of kubectl.config.k8s.io/v1beta1".to_owned());
    }
    Ok(Policy::AllowAll)
}

impl Preference {
    fn policy(self) -> Result<Policy, String> {
        match (self.credential_plugin_policy.as_deref().unwrap_or_default(), self.credential_plugin_allowlist)
        {
            ("" | "AllowAll", None) => Ok(Policy::AllowAll),
            ("DenyAll", None) => Ok(Policy::DenyAll),
            ("Allowlist", Some(entries)) if !entries.is_empty() => {
                entries.into_iter().map(Entry::command).collect::<Result<_, _>>().map(Policy::Allowlist)
            }
            ("Allowlist", _) => {
                Err("its credentialPluginAllowlist is missing or empty: list a plugin".to_owned())
            }
            ("" | "AllowAll" | "DenyAll", Some(_)) => {
                Err("it has a credentialPluginAllowlist: set credentialPluginPolicy to Allowlist".to_owned())
            }
            (other, _) => {
                Err(format!("credentialPluginPolicy {other:?} must be AllowAll, DenyAll or Allowlist"))
            }
        }
    }
}

impl Entry {
    fn command(self) -> Result<String, String> {
        let command = match [self.command, self.name].map(|text| text.filter(|text| !text.is_empty())) {
            [Some(command), None] | [None, Some(command)] => command,
            [Some(command), Some(name)] if command == name => command,
            _ => {
                return Err(
                    "each entry of credentialPluginAllowlist must have one command or name".to_owned()
                );
            }
        };
        let normal = normalize(command.as_ref());
        if normal.as_os_str() != command.as_str() {
            return Err(format!("write {command:?} in credentialPluginAllowlist as {normal:?}"));
        }
        Ok(command)
    }
}

/// Like Go's `filepath.Clean`, this follows no link.
fn normalize(path: &Path) -> PathBuf {
    let mut normal = PathBuf::new();
    for component in path.components() {
        match component {
            Component::CurDir => {}
            Component::ParentDir if normal.file_name().is_some() || normal.has_root() => _ = normal.pop(),
            other => normal.push(other),
        }
    }
    normal
}

/// As in Go, a program in a relative directory of PATH does not count.
fn find_in_path(name: &str) -> Option<PathBuf> {
    let directories = env::var_os("PATH")?;
    let mut candidates = env::split_paths(&directories).map(|directory| normalize(&directory.join(name)));
    candidates.find(|path| is_executable(path)).filter(|path| path.is_absolute())
}

#[cfg(unix)]
fn is_executable(path: &Path) -> bool {
    use std::os::unix::fs::PermissionsExt;
    path.metadata().is_ok_and(|file| file.is_file() && file.permissions().mode() & 0o111 != 0)
}

#[cfg(not(unix))]
fn is_executable(path: &Path) -> bool {
    path.is_file()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn preference(version: &str, fields: &str) -> String {
        format!("---\napiVersion: kubectl.config.k8s.io/{version}\nkind: Preference\n{fields}\n")
    }

    fn policy(text: &str) -> Result<Policy, String> {
        policy_in(&parse_documents(text.as_bytes()).unwrap(), true)
    }

    #[test]
    fn the_first_preference_in_a_known_version_counts() {
        let deny = |version| preference(version, "credentialPluginPolicy: DenyAll");
        assert_eq!(policy(&(preference("v9", "") + &deny("v1beta1"))), Ok(Policy::DenyAll));
        assert_eq!(policy(&(preference("v1beta1", "") + &deny("v1beta1"))), Ok(Policy::AllowAll));
        assert_eq!(policy(&deny("v1alpha1")), Ok(Policy::AllowAll));
        assert_eq!(policy(""), Ok(Policy::AllowAll));
        assert!(policy(&deny("v9")).unwrap_err().contains("no Preference"));
    }

    #[test]
    fn a_policy_with_a_mistake_is_refused_and_the_mistake_is_named() {
        for (name, allowlist, flaw) in [
            ("denyall", "null", "must be AllowAll, DenyAll or Allowlist"),
            ("null", "[{name: a}]", "set credentialPluginPolicy to Allowlist"),
            ("DenyAll", "[]", "set credentialPluginPolicy to Allowlist"),
            ("Allowlist", "null", "missing or empty"),
            ("Allowlist", "[]", "missing or empty"),
            ("Allowlist", "[a]", "a wrong value at credentialPluginAllowlist[0]"),
            ("Allowlist", "[{}]", "must have one command or name"),
            ("Allowlist", "[{name: a, command: b}]", "must have one command or name"),
            ("Allowlist", "[{name: /a/./b//../c}]", r#"as "/a/c""#),
        ] {
            let fields = format!("credentialPluginPolicy: {name}\ncredentialPluginAllowlist: {allowlist}");
            let refusal = policy(&preference("v1beta1", &fields)).unwrap_err();
            assert!(refusal.contains(flaw), "{refusal}");
        }
    }
}
