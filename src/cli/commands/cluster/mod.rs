//! `tokenrotor cluster`: the remote clusters of this hub.

mod add;
mod address;
mod adopt;
mod import;
mod list;
mod remove;
mod shared;

use crate::{cli::session::Globals, workflows::Error};

#[derive(Debug, clap::Subcommand)]
pub enum Command {
    /// Let this hub rotate the tokens of another cluster, or mend its credential
    #[command(after_help = "\
Examples:
  tokenrotor cluster add prod --remote-context prod --allow-namespace argocd
  tokenrotor cluster add prod --remote-context prod --replace     the hub's credential was stolen")]
    Add(Box<add::Args>),

    /// Take a cluster over after this hub was restored or rebuilt, and cut off no consumer
    #[command(after_help = "\
Examples:
  tokenrotor cluster adopt --all                                  the clusters of the ClusterSources
  tokenrotor cluster adopt prod --remote-context prod
  tokenrotor cluster adopt prod --remote-context prod --hub ops   the RemoteCluster is lost too")]
    Adopt(Box<adopt::Args>),

    /// Join each cluster that Argo CD stores a credential for, and give it a rotating token
    #[command(after_help = "\
Examples:
  tokenrotor cluster import -n argocd --dry-run
  tokenrotor cluster import -n argocd -l env=staging
  tokenrotor cluster import -n argocd --retire                    also end the legacy tokens")]
    Import(import::Args),

    /// Show the remote clusters, and whether the operator reaches them
    #[command(
        after_help = "Examples:\n  tokenrotor cluster list\n  tokenrotor cluster list --check\n  tokenrotor cluster list -o json"
    )]
    List(list::Args),

    /// Delete a cluster's rotations, and then all that this hub has there
    #[command(after_help = "\
Examples:
  tokenrotor cluster remove prod --remote-context prod
  tokenrotor cluster remove prod --force                          the cluster is gone for good")]
    Remove(remove::Args),
}

pub async fn run(globals: &Globals, command: Command) -> Result<(), Error> {
    match command {
        Command::Add(args) => add::run(globals, *args).await,
        Command::Adopt(args) => adopt::run(globals, *args).await,
        Command::Import(args) => import::run(globals, args).await,
        Command::List(args) => list::run(globals, args).await,
        Command::Remove(args) => remove::run(globals, args).await,
    }
}
