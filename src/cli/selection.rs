//! Which rotations a command is about.

use std::io::IsTerminal;

use super::{output, session, setup::confirm};
use crate::workflows::{
    Error,
    session::{Listed, Session},
};

#[derive(Debug, clap::Args)]
pub struct Selection {
    /// The rotation, as NAME or NAMESPACE/NAME
    #[arg(value_parser = session::parse_name, conflicts_with_all = ["selector", "all_namespaces", "remote"])]
    pub name: Option<String>,

    /// The rotations with these labels, such as team=payments
    #[arg(short = 'l', long, value_name = "SELECTOR", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    pub selector: Option<String>,

    /// The rotations of every namespace
    #[arg(short = 'A', long)]
    pub all_namespaces: bool,

    /// The rotations for this RemoteCluster
    #[arg(long, value_name = "CLUSTER", value_parser = session::parse_cluster_name)]
    remote: Option<String>,
}

impl Selection {
    pub fn is_given(&self) -> bool {
        self.name.is_some() || self.selector.is_some() || self.all_namespaces || self.remote.is_some()
    }

    pub async fn fetch(&self, session: &Session) -> Result<Vec<Listed>, Error> {
        if let Some(name) = &self.name {
            return Ok(vec![session.get(name).await?]);
        }
        let namespace = (!self.all_namespaces).then_some(session.namespace.as_str());
        let mut listed = session.list(namespace, self.selector.as_deref()).await?;
        listed.retain(|Listed { rotation, .. }| {
            self.remote.is_none()
                || self.remote.as_ref() == rotation.named_remote().map(|remote| &remote.cluster)
        });
        Ok(listed)
    }

    /// Like [`Self::fetch`], but it is no error if the named rotation is gone.
    pub async fn fetch_remaining(&self, session: &Session) -> Result<Vec<Listed>, Error> {
        match &self.name {
            Some(name) => Ok(Vec::from_iter(session.find(name).await?)),
            None => self.fetch(session).await,
        }
    }

    pub fn nothing_found(&self, session: &Session) -> String {
        let matching =
            self.selector.as_ref().map(|selector| format!(" matching {selector}")).unwrap_or_default();
        let remote = self.remote.as_ref().map(|cluster| format!(" for {cluster}")).unwrap_or_default();
        let place = if self.all_namespaces {
            "any namespace"
        } else {
            &format!("the namespace {}", session.namespace)
        };
        format!("there are no rotations{matching}{remote} in {place}")
    }
}

/// The rotations that a command changes. They must be given, and more than a name must be confirmed.
#[derive(Debug, clap::Args)]
#[command(group = clap::ArgGroup::new("which").args(["name", "selector", "all_namespaces", "remote", "all"]).required(true).multiple(true))]
pub struct Subjects {
    #[command(flatten)]
    pub selection: Selection,

    /// Every rotation in the namespace
    #[arg(long, conflicts_with_all = ["name", "selector"])]
    all: bool,

    /// Do not ask before acting on many
    #[arg(short, long)]
    pub yes: bool,
}

impl Subjects {
    pub async fn confirmed(
        &self,
        session: &Session,
        verb: impl std::fmt::Display,
    ) -> Result<Vec<Listed>, Error> {
        self.confirm(session, verb, self.selection.fetch(session).await?)
    }

    /// Like [`Self::confirmed`], but passes over the hub's own credentials unless one is named.
    pub async fn to_revoke(&self, session: &Session) -> Result<Vec<Listed>, Error> {
        let mut listed = self.selection.fetch(session).await?;
        let is_spared =
            |listed: &mut Listed| self.selection.name.is_none() && listed.rotation.status.feeds_hub;
        for Listed { rotation, .. } in listed.extract_if(.., is_spared) {
            let cause = rotation.named_remote().map(|remote| remote.why_its_credential_is_spared());
            output::warn(&format!("skipped {}: {}", rotation.key(), cause.unwrap_or_default()));
        }
        self.confirm(session, "revoke", listed)
    }

    fn confirm(
        &self,
        session: &Session,
        verb: impl std::fmt::Display,
        listed: Vec<Listed>,
    ) -> Result<Vec<Listed>, Error> {
        const SHOWN: usize = 20;
        let count = listed.len();
        if count == 0 {
            return Err(Error::failed(self.selection.nothing_found(session)));
        }
        if self.selection.name.is_some() || self.yes {
            return Ok(listed);
        }
        if std::io::stdin().is_terminal() {
            listed.iter().take(SHOWN).for_each(|listed| output::note(format!("  {}", listed.rotation.key())));
            if count > SHOWN {
                output::note(format!("  and {} more", count - SHOWN));
            }
        }
        confirm(&format!("{verb} {} on {}", output::count(count, "rotation"), session.handle()), false)?;
        Ok(listed)
    }
}
