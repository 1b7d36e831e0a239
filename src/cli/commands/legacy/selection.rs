//! Which legacy tokens a command is about.

use crate::{
    api::Duration,
    cli::session,
    workflows::{
        Error,
        legacy::{
            selection::{Chosen, Filter, fetch_named},
            users::Search,
        },
        session::Session,
    },
};

#[derive(Debug, clap::Args)]
pub struct FilterArgs {
    /// The Secrets with these labels, such as team=payments
    #[arg(short = 'l', long, value_name = "SELECTOR", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    selector: Option<String>,

    /// The tokens that are known not to have been used for this long, such as 90d
    #[arg(long, value_name = "DURATION")]
    unused_for: Option<Duration>,

    /// The Secrets of every namespace
    #[arg(short = 'A', long)]
    all_namespaces: bool,
}

/// The tokens that a command changes. They must be given.
#[derive(Debug, clap::Args)]
#[command(group = clap::ArgGroup::new("which").args(["names", "selector", "unused_for", "all_namespaces", "all"]).required(true).multiple(true))]
pub struct Subjects {
    /// The token's Secret
    #[arg(value_name = "[NAMESPACE/]SECRET", value_parser = session::parse_secret_name, conflicts_with_all = ["selector", "unused_for", "all_namespaces"])]
    names: Vec<String>,

    #[command(flatten)]
    filter: FilterArgs,

    /// Every legacy token in the namespace
    #[arg(long, conflicts_with_all = ["names", "selector", "unused_for"])]
    all: bool,

    /// Do not ask first
    #[arg(short, long)]
    pub yes: bool,
}

#[derive(Debug, clap::Args)]
pub struct SearchArgs {
    /// Also look for copies of the tokens, as in a kubeconfig; this reads every Secret
    #[arg(long)]
    copies: bool,
}

impl FilterArgs {
    pub fn filter(&self) -> Filter {
        Filter {
            selector: self.selector.clone(),
            unused_for: self.unused_for,
            all_namespaces: self.all_namespaces,
        }
    }
}

impl SearchArgs {
    pub fn search(&self) -> Search {
        if self.copies { Search::WorkloadsAndCopies } else { Search::Workloads }
    }
}

impl Subjects {
    pub fn are_named(&self) -> bool {
        !self.names.is_empty()
    }

    pub fn filter(&self) -> Filter {
        self.filter.filter()
    }

    /// Fails if a named Secret is of another type.
    pub async fn fetch(&self, session: &Session) -> Result<Chosen, Error> {
        if !self.are_named() {
            return self.filter().fetch(session).await;
        }
        let mut keys: Vec<_> =
            self.names.iter().map(|name| session.checked_key(name)).collect::<Result<_, _>>()?;
        keys.sort();
        keys.dedup();
        fetch_named(session.handle(), keys).await
    }
}
