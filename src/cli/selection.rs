//! Which rotations a command is about.

use std::io::IsTerminal;

use super::{confirm::confirm, output, session};
use crate::{
    hub::{self, set::Set},
    workflows::{
        Error,
        session::{Listed, Session},
        status::list_sets,
    },
};

#[derive(Debug, clap::Args)]
pub struct Selection {
    /// The rotation, as NAME or NAMESPACE/NAME
    #[arg(value_parser = session::parse_name, conflicts_with_all = ["selector", "all_namespaces", "remote", "set"])]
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

    /// The rotations of this TokenRotationSet, as NAME or NAMESPACE/NAME
    #[arg(long, value_name = "NAME", value_parser = session::parse_set_name)]
    set: Option<String>,
}

/// What to ask the API server to list.
pub struct Scope {
    /// Absent for every namespace.
    pub namespace: Option<String>,
    pub selector: Option<String>,
}

impl Scope {
    /// A set that is named with its namespace is looked for only there, even with `all_namespaces`.
    pub fn new(
        session: &Session,
        set: Option<&str>,
        selector: Option<&str>,
        all_namespaces: bool,
    ) -> Result<Self, Error> {
        let key = set.map(|set| session.checked_key(set)).transpose()?;
        let namespace = key.as_ref().map_or(&session.namespace, |key| &key.namespace).clone();
        let names_its_namespace = set.is_some_and(|set| set.contains('/'));
        let labels =
            key.map(|key| hub::set::label_selector(&key.name)).into_iter().chain(selector.map(str::to_owned));
        Ok(Self {
            namespace: (names_its_namespace || !all_namespaces).then_some(namespace),
            selector: labels.reduce(|one, other| format!("{one},{other}")),
        })
    }
}

impl Selection {
    pub fn is_given(&self) -> bool {
        self.name.is_some() || self.all_namespaces || self.is_narrowed()
    }

    /// Whether it takes only some of the rotations that it lists.
    pub fn is_narrowed(&self) -> bool {
        self.selector.is_some() || self.remote.is_some() || self.set.is_some()
    }

    pub async fn fetch(&self, session: &Session) -> Result<Vec<Listed>, Error> {
        if let Some(name) = &self.name {
            return Ok(vec![session.get(name).await?]);
        }
        let Scope { namespace, selector } = self.scope(session)?;
        let mut listed = session.list(namespace.as_deref(), selector.as_deref()).await?;
        listed.retain(|Listed { rotation, .. }| {
            self.remote.is_none()
                || self.remote.as_ref() == rotation.named_remote().map(|remote| &remote.cluster)
        });
        Ok(listed)
    }

    /// The sets whose rotations are all selected.
    pub async fn fetch_sets(&self, session: &Session) -> Result<Vec<Set>, Error> {
        if self.name.is_some() || self.selector.is_some() || self.remote.is_some() {
            return Ok(Vec::new());
        }
        let named = self.set.as_deref().map(|set| session.checked_key(set)).transpose()?;
        let mut sets = list_sets(&session.cluster, self.scope(session)?.namespace.as_deref()).await?;
        sets.retain(|set| named.as_ref().is_none_or(|named| named.name == set.key.name));
        Ok(sets)
    }

    fn scope(&self, session: &Session) -> Result<Scope, Error> {
        Scope::new(session, self.set.as_deref(), self.selector.as_deref(), self.all_namespaces)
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
        let set = self.set.as_ref().map(|set| format!(" of the set {set}")).unwrap_or_default();
        let place = match self.scope(session) {
            Ok(Scope { namespace: Some(namespace), .. }) => format!("the namespace {namespace}"),
            _ => "any namespace".to_owned(),
        };
        format!("there are no rotations{set}{matching}{remote} in {place}")
    }
}

/// The rotations that a command changes. They must be given, and more than a name must be confirmed.
#[derive(Debug, clap::Args)]
#[command(group = clap::ArgGroup::new("which").args(["name", "selector", "all_namespaces", "remote", "set", "all"]).required(true).multiple(true))]
pub struct Subjects {
    #[command(flatten)]
    pub selection: Selection,

    /// Every rotation in the namespace
    #[arg(long, conflicts_with_all = ["name", "selector", "set"])]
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
