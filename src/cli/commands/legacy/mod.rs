//! `tokenrotor legacy`: from the list of tokens that never expire to the proof that one is dead. All of it is
//! done with the caller's rights, and needs no operator except to migrate.

mod disable;
mod list;
mod migrate;
mod plan;
pub(super) mod retire;
mod selection;

use crate::{
    cli::session::Globals,
    workflows::{Error, retire::Switch},
};

#[derive(Debug, clap::Subcommand)]
pub enum Command {
    /// Show each legacy token's rights, last use and users, and what to do next; it changes nothing
    #[command(
        after_help = "Examples:\n  tokenrotor legacy list -A\n  tokenrotor legacy list -A --all-contexts\n  tokenrotor legacy list -n ci --copies -o json"
    )]
    List(list::Args),

    /// Create a rotation for a legacy token's account, and print the change that each workload needs
    #[command(after_help = "\
Examples:
  tokenrotor legacy migrate -n ci deployer-token
  tokenrotor legacy migrate kube-system/argocd-manager-long-lived-token -n argocd \\
      --remote prod --remote-context prod --format ArgoCD")]
    Migrate(Box<migrate::Args>),

    /// Have the API server refuse a token until it is enabled again, to see who misses it
    #[command(after_help = "\
Examples:
  tokenrotor legacy disable -n ci deployer-token
  tokenrotor legacy disable -A --unused-for 90d")]
    Disable(disable::Args),

    /// Let a disabled token work again
    #[command(after_help = "Examples:\n  tokenrotor legacy enable -n ci deployer-token")]
    Enable(disable::Args),

    /// Kill a token, keep its Secret from being made again, and prove it dead
    #[command(after_help = "\
Examples:
  tokenrotor legacy retire -n ci deployer-token
  tokenrotor legacy retire -A --unused-for 90d --yes -o json > retired.json")]
    Retire(retire::Args),
}

pub async fn run(globals: &Globals, command: Command) -> Result<(), Error> {
    match command {
        Command::List(args) => list::run(globals, args).await,
        Command::Migrate(args) => migrate::run(globals, *args).await,
        Command::Disable(args) => disable::run(globals, Switch::Disable, args).await,
        Command::Enable(args) => disable::run(globals, Switch::Enable, args).await,
        Command::Retire(args) => retire::run(globals, args).await,
    }
}
