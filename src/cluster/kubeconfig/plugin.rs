//! Runs an exec plugin.

use std::{
    env,
    io::{self, ErrorKind, IsTerminal},
    process::{Command, Stdio},
};

use base64::{Engine, prelude::BASE64_STANDARD};
use kube::config::{ExecAuthCluster, ExecConfig, ExecInteractiveMode};
use serde::Serialize;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::kuberc;

/// The variable with the digests of the plugins that are running. If a plugin starts tokenrotor, that process
/// finds a loop by it.
const RUNNING_PLUGINS: &str = "TOKENROTOR_RUNNING_PLUGINS";

/// What a plugin is asked for.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct ExecCredential<'a> {
    api_version: Option<&'a str>,
    kind: &'static str,
    spec: ExecCredentialSpec<'a>,
}

#[derive(Serialize)]
struct ExecCredentialSpec<'a> {
    cluster: Option<&'a ExecAuthCluster>,
    interactive: bool,
}

/// Returns the status of the plugin's ExecCredential. No error quotes it.
pub fn run(plugin: &ExecConfig) -> Result<Value, String> {
    let command = plugin.command.as_deref().ok_or("the exec plugin has no command")?;
    let failure = |what: &str| format!("the exec plugin {command} {what}");
    let not_found = || match plugin.install_hint.as_deref() {
        Some(hint) => failure(&format!("was not found: install it. {}", hint.trim())),
        None => failure("was not found: install it"),
    };
    let program =
        kuberc::allowed_program(command).map_err(|refusal| failure(&refusal))?.ok_or_else(not_found)?;
    // A pipe on standard input is meant for us.
    let is_interactive =
        io::stdin().is_terminal() && plugin.interactive_mode != Some(ExecInteractiveMode::Never);
    if !is_interactive && plugin.interactive_mode == Some(ExecInteractiveMode::Always) {
        return Err(failure("has interactiveMode Always: run this with a terminal as standard input"));
    }
    let request = ExecCredential {
        api_version: plugin.api_version.as_deref(),
        kind: "ExecCredential",
        spec: ExecCredentialSpec { cluster: plugin.cluster.as_ref(), interactive: is_interactive },
    };
    let variables: Vec<_> = (plugin.env.iter().flatten())
        .filter_map(|variable| {
            Some((variable.get("name")?, variable.get("value").map_or("", String::as_str)))
        })
        .collect();
    // A digest, since the arguments may hold a secret. Another plugin is no loop, even if it is tokenrotor.
    let invocation = json!((command, &plugin.args, &variables, &plugin.cluster));
    let digest = BASE64_STANDARD.encode(Sha256::digest(invocation.to_string()));
    let running = env::var(RUNNING_PLUGINS).unwrap_or_default();
    if running.split(' ').any(|other| other == digest) {
        return Err(failure(
            "runs tokenrotor, which would run that plugin again to log in, without end: in the plugin's args, \
             pass --context or --kubeconfig for a user who logs in another way",
        ));
    }
    let output = Command::new(program)
        .args(plugin.args.iter().flatten())
        .envs(variables)
        .env(RUNNING_PLUGINS, format!("{running} {digest}").trim_start())
        .env("KUBERNETES_EXEC_INFO", json!(request).to_string())
        .stdin(if is_interactive { Stdio::inherit() } else { Stdio::null() })
        .stderr(Stdio::inherit())
        .output()
        .map_err(|error| match error.kind() {
            ErrorKind::NotFound => not_found(),
            _ => failure(&format!("cannot be run: {error}")),
        })?;
    if !output.status.success() {
        return Err(failure(&format!("failed ({})", output.status)));
    }
    let credential = serde_saphyr::from_slice::<Value>(&output.stdout).unwrap_or_default();
    Some(credential["status"].clone())
        .filter(|status| status["token"].is_string() || status["clientCertificateData"].is_string())
        .ok_or_else(|| failure("printed no ExecCredential with a token or a certificate"))
}
