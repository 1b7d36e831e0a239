//! The command. It shares our process group and our terminal, so Ctrl-C, Ctrl-Z and a shell's job control reach it
//! as if we were not there.

use std::{
    env,
    ffi::{OsStr, OsString},
    io,
    path::Path,
    process::{Child, Command, ExitStatus},
};

use rustix::{
    process::{
        Pid, Signal, WaitId, WaitIdOptions, getpgid, getpgrp, getpid, kill_process, kill_process_group,
        waitid,
    },
    termios::{tcgetpgrp, tcsetpgrp},
};

use super::signals::Signals;

/// Where Terraform and Ansible look for a kubeconfig. If one is set, it gets the private kubeconfig's path.
const KUBECONFIG_ALIASES: [&str; 4] =
    ["KUBE_CONFIG", "KUBE_CONFIG_PATH", "KUBE_CONFIG_PATHS", "K8S_AUTH_KUBECONFIG"];
/// Prefixes of the variables that make a client ignore the kubeconfig's server, context or credential.
const OVERRIDES: [&str; 12] = [
    // client-go, in a Pod
    "KUBERNETES_SERVICE_",
    "KUBERNETES_MASTER",
    // Helm
    "HELM_KUBE",
    // Ansible
    "K8S_AUTH_",
    // Terraform
    "KUBE_CLIENT_",
    "KUBE_CLUSTER_CA_",
    "KUBE_CTX",
    "KUBE_HOST",
    "KUBE_INSECURE",
    "KUBE_PASSWORD",
    "KUBE_TOKEN",
    "KUBE_USER",
];

pub struct Process(Child);

impl Process {
    pub fn start(program: &OsStr, arguments: &[OsString], kubeconfig: &Path) -> io::Result<Self> {
        let mut command = Command::new(program);
        for (name, _) in env::vars_os() {
            if KUBECONFIG_ALIASES.iter().any(|alias| name == *alias) {
                command.env(name, kubeconfig);
            } else if OVERRIDES.iter().any(|start| name.as_encoded_bytes().starts_with(start.as_bytes())) {
                command.env_remove(name);
            }
        }
        command.args(arguments).env("KUBECONFIG", kubeconfig).spawn().map(Self)
    }

    /// Passes signals on until the command has ended. Nothing else reaps it, so no other process can get its ID.
    pub async fn wait(mut self, signals: &mut Signals) -> io::Result<ExitStatus> {
        let id = Pid::from_child(&self.0);
        loop {
            if let Some(status) = self.0.try_wait()? {
                return Ok(status);
            }
            let origin = signals.next().await;
            // `timeout`, for one, leaves the process group to which the terminal sends its signals.
            let came_to_both = origin.process.is_none() && getpgid(Some(id)) == Ok(getpgrp());
            match Signal::from_named_raw(origin.signal) {
                Some(Signal::CHILD) => _ = follow_into_suspension(id),
                // A second Ctrl-C makes many programs abort.
                Some(Signal::INT | Signal::QUIT) if came_to_both => {}
                Some(signal) => _ = kill_process(id, signal),
                None => {}
            }
        }
    }
}

/// An interactive shell takes the terminal for a process group of its own. When that shell suspends itself, the
/// caller's shell takes the terminal back only if we stop too.
fn follow_into_suspension(shell: Pid) -> io::Result<()> {
    let terminal = io::stdin();
    if tcgetpgrp(&terminal)? == shell
        && waitid(WaitId::Pid(shell), WaitIdOptions::STOPPED | WaitIdOptions::NOHANG)?.is_some()
    {
        kill_process(getpid(), Signal::STOP)?;
        _ = tcsetpgrp(&terminal, shell);
        kill_process_group(shell, Signal::CONT)?;
    }
    Ok(())
}
