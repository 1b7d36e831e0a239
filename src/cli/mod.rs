//! The command line. Each command is in [`commands`]; the modules beside it are what they share.

mod account;
mod commands;
mod confirm;
mod credential_id;
mod declared;
mod export;
mod filenames;
mod files;
mod followed;
mod found_in;
mod help;
mod logs;
mod operator;
mod output;
mod pasted;
mod remote;
mod request;
mod requester;
mod results;
mod retired;
#[cfg(test)]
mod samples;
mod selection;
mod session;
mod wait;

use std::{path::Path, process::ExitCode};

use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};

use self::{
    commands::{
        ack, cluster, create, extend, history, inspect, manifests, preflight, rbac, revoke, status, suspend,
        sync, token, usage, verify,
    },
    session::Globals,
};
use crate::{
    api::RequestKind,
    controller,
    workflows::{Error, ErrorKind},
};

/// Rotates ServiceAccount tokens, revokes the old ones and records the proof
#[derive(Parser)]
#[command(
    version,
    max_term_width = 100,
    after_help = "\
Examples:
  tokenrotor legacy list -A            the tokens that never expire
  tokenrotor status -A                 every rotation at a glance
  tokenrotor revoke --found-in ci.log  a token has leaked
  tokenrotor preflight -f ci.yaml      will this work?

Exit status: 0 done; 1 refused, failed or timed out; 2 a wrong call."
)]
struct Cli {
    #[command(subcommand)]
    command: Command,

    #[command(flatten)]
    globals: Globals,
}

#[derive(Subcommand)]
enum Command {
    /// Create a rotation with its consent and grants, and wait for it
    #[command(after_help = "\
Examples:
  tokenrotor create deployer -n ci --service-account deployer --format Kubeconfig
  tokenrotor create bob -n contractors --service-account bob --for 3d --reason OPS-12
  tokenrotor create prod -n argocd --remote prod --remote-context prod \\
      --service-account ci/argocd-manager --format ArgoCD")]
    Create(create::Args),

    /// Add, list and remove the clusters whose tokens this one rotates
    #[command(
        subcommand,
        after_help = "Examples:\n  tokenrotor cluster add prod --remote-context prod --allow-namespace argocd"
    )]
    Cluster(cluster::Command),

    /// Find tokens that never expire, move their users, and retire them
    #[command(subcommand, after_help = "Examples:\n  tokenrotor legacy list -A")]
    Legacy(commands::legacy::Command),

    /// Show rotations, or one in detail
    #[command(after_help = "Examples:\n  tokenrotor status -A\n  tokenrotor status -n ci deployer")]
    Status(status::Args),

    /// Kill a rotation's tokens now, for a leak, and issue a new one
    #[command(after_help = "\
Examples:
  tokenrotor revoke --found-in build.log --reason 'printed by job 4711'
  tokenrotor revoke --credential-id JTI=7f3c0c1e-5b1a-4c55-9d0e-2a6f0b9e4d21
  tokenrotor revoke -n ci deployer
  tokenrotor revoke -A -l team=payments --yes
  tokenrotor revoke -n ci deployer --direct     when the operator is down")]
    Revoke(revoke::Args),

    /// Issue a new token now; the old one gets its grace period
    #[command(
        after_help = "Examples:\n  tokenrotor rotate -n ci deployer\n  tokenrotor rotate -n ci --all --no-wait"
    )]
    Rotate(request::RequestArgs),

    /// End the previous token's grace period now, with the proof
    #[command(after_help = "Examples:\n  tokenrotor finalize -n ci deployer")]
    Finalize(request::RequestArgs),

    /// Keep the previous token alive for longer
    #[command(after_help = "\
Examples:
  tokenrotor extend -n ci deployer --by 2h
  tokenrotor extend -n ci deployer --until 2030-01-31T17:00:00+01:00")]
    Extend(extend::Args),

    /// Deliver the previous token again, if it is still alive
    #[command(after_help = "Examples:\n  tokenrotor rollback -n ci deployer")]
    Rollback(request::RequestArgs),

    /// Stop minting; grace, revocation and proof go on
    #[command(after_help = "Examples:\n  tokenrotor suspend -n ci deployer")]
    Suspend(suspend::SuspendArgs),

    /// Start minting again
    #[command(after_help = "Examples:\n  tokenrotor resume -n ci deployer")]
    Resume(suspend::Args),

    /// Confirm that a consumer uses its new token, so that grace starts
    #[command(after_help = "Examples:\n  tokenrotor ack -n ci deployer --revision 8")]
    Ack(ack::Args),

    /// Show the evidence for each rotation's last ten retired tokens
    #[command(after_help = "Examples:\n  tokenrotor history -n ci deployer\n  tokenrotor history -A --wide")]
    History(history::Args),

    /// Show who used each token, from the API server's audit log
    #[command(after_help = "\
Examples:
  tokenrotor usage -n ci deployer --audit-log audit.log audit-*.log.gz
  tokenrotor usage --credential-id JTI=7f3c0c1e-5b1a-4c55-9d0e-2a6f0b9e4d21 --audit-log audit.log")]
    Usage(usage::Args),

    /// List a period's tokens and proofs, from the operator's log
    #[command(after_help = "\
Examples:
  tokenrotor report --log operator-*.log.gz --since 2026-10-01 --until 2026-12-31 -o csv > q4.csv
  kubectl -n tokenrotor-system logs -l app.kubernetes.io/name=tokenrotor --tail=-1 |
      tokenrotor report --log -")]
    Report(commands::report::Args),

    /// Check that a rotation will work, before or after it is applied
    #[command(
        after_help = "Examples:\n  tokenrotor preflight -f rotation.yaml\n  tokenrotor preflight -n ci deployer"
    )]
    Preflight(preflight::Args),

    /// Print the least rights that the operator or a reader needs
    #[command(after_help = "\
Examples:
  tokenrotor rbac -f rotation.yaml | kubectl apply -f -
  tokenrotor rbac --reader ci/fetcher ci/jenkins | kubectl apply -f -
  tokenrotor rbac --stale | kubectl delete -f -")]
    Rbac(rbac::Args),

    /// Print the current token; no other command ever prints one
    #[command(after_help = "\
Examples:
  tokenrotor token -n ci deployer | glab variable update KUBE_TOKEN --masked
  tokenrotor token -n ci deployer -o kubeconfig --output-file deployer.kubeconfig")]
    Token(token::Args),

    /// Keep a file or a program supplied with the current token
    #[command(after_help = "\
Examples:
  tokenrotor sync ci/jenkins --to /var/lib/jenkins/kubeconfig --format Kubeconfig
  tokenrotor sync -n ci -l consumer=runner --to fleet.kubeconfig --format Kubeconfig
  tokenrotor sync ci/gitlab --once --exec 'glab variable update KUBE_TOKEN --masked'
  tokenrotor sync ci/jenkins --to token --kubeconfig fetcher.kubeconfig --renew ci/fetcher")]
    Sync(sync::Args),

    /// Run a command as a ServiceAccount, and then kill its token
    #[command(after_help = "\
Examples:
  tokenrotor exec --service-account ci/deployer -- helm upgrade shop ./chart
  tokenrotor exec --service-account ci/viewer --for 4h --reason OPS-12 -- bash

Exit status: the command's, or 1 if it succeeded and its token is not proven dead.")]
    Exec(commands::exec::Args),

    /// Say whose a token is, whether it works, and what would kill it
    #[command(
        after_help = "Examples:\n  tokenrotor inspect build.log logs.zip artifacts/\n  pbpaste | tokenrotor inspect --offline"
    )]
    Inspect(inspect::Args),

    /// Judge the token on standard input as an admission webhook would
    #[command(after_help = "\
Examples:
  tokenrotor verify --audience https://hook.policy.svc:443/ \\
      --validating-webhook policy --api-group apps < token")]
    Verify(verify::Args),

    /// Print the manifests that install the operator
    #[command(after_help = "\
Examples:
  tokenrotor manifests --image registry.example.com/tokenrotor:0.2.0 | kubectl apply -f -
  tokenrotor manifests --image localhost/tokenrotor:dev --profile least-privilege > install.yaml
  tokenrotor manifests --crds | kubectl apply -f -")]
    Manifests(manifests::Args),

    /// Run the operator
    // The last of a repeated flag counts, so that the chart's `extraArgs` can override its own.
    #[command(
        args_override_self = true,
        after_help = "Examples:\n  tokenrotor run --namespace ci --log-format json"
    )]
    Run(controller::Options),

    /// Print a shell's completion script
    #[command(after_help = "Examples:\n  source <(tokenrotor completions bash)")]
    Completions { shell: clap_complete::Shell },
}

/// The `tokenrotor` binary.
#[tokio::main]
pub async fn main() -> ExitCode {
    // This comes before parsing, since an error of clap would print the argument.
    if std::env::args_os().any(|argument| crate::token::may_be_in(&argument.to_string_lossy())) {
        let hint = "give it on standard input to `inspect` or `revoke --found-in -`";
        return fail(Error::wrong_call("an argument holds a token").with_hint(hint));
    }
    let matches = help::grouped(Cli::command()).bin_name(name_as_typed()).get_matches();
    let Cli { command, globals } = Cli::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
    command.run(&globals).await.map_or_else(fail, |()| ExitCode::SUCCESS)
}

fn fail(Error { kind, cause, hint }: Error) -> ExitCode {
    if kind != ErrorKind::Reported {
        output::note((output::error_label() + cause).with_hint(hint.as_deref()));
    }
    ExitCode::from(if kind == ErrorKind::WrongCall { 2 } else { 1 })
}

fn name_as_typed() -> &'static str {
    let is_plugin =
        std::env::args_os().next().is_some_and(|path| Path::new(&path).ends_with("kubectl-tokenrotor"));
    if is_plugin { "kubectl tokenrotor" } else { "tokenrotor" }
}

impl Command {
    async fn run(self, globals: &Globals) -> Result<(), Error> {
        match self {
            Self::Create(args) => create::run(globals, args).await,
            Self::Cluster(command) => cluster::run(globals, command).await,
            Self::Legacy(command) => commands::legacy::run(globals, command).await,
            Self::Status(args) => status::run(globals, args).await,
            Self::Revoke(args) => revoke::run(globals, args).await,
            Self::Rotate(args) => commands::request::run(globals, RequestKind::Rotate, args).await,
            Self::Finalize(args) => commands::request::run(globals, RequestKind::Finalize, args).await,
            Self::Extend(args) => extend::run(globals, args).await,
            Self::Rollback(args) => commands::request::run(globals, RequestKind::Rollback, args).await,
            Self::Suspend(args) => suspend::suspend(globals, args).await,
            Self::Resume(args) => suspend::resume(globals, args).await,
            Self::Ack(args) => ack::run(globals, args).await,
            Self::History(args) => history::run(globals, args).await,
            Self::Usage(args) => usage::run(globals, args).await,
            Self::Report(args) => commands::report::run(globals, args),
            Self::Preflight(args) => preflight::run(globals, args).await,
            Self::Rbac(args) => rbac::run(globals, args).await,
            Self::Token(args) => token::run(globals, args).await,
            Self::Sync(args) => sync::run(globals, args).await,
            Self::Exec(args) => commands::exec::run(globals, args).await,
            Self::Inspect(args) => inspect::run(globals, args).await,
            Self::Verify(args) => verify::run(globals, args).await,
            Self::Manifests(args) => manifests::run(args),
            Self::Run(options) => Error::unless(controller::run(&globals.connection, options).await.is_ok()),
            Self::Completions { shell } => {
                let mut script = Vec::new();
                clap_complete::generate(shell, &mut Cli::command(), "tokenrotor", &mut script);
                output::print_document(&String::from_utf8_lossy(&script))
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_command_is_well_formed_and_has_an_example() {
        Cli::command().debug_assert();
        for command in Cli::command().get_subcommands() {
            let help = command.get_after_help().map(ToString::to_string).unwrap_or_default();
            assert!(help.contains(&format!("tokenrotor {}", command.get_name())), "{command}");
        }
    }
}
