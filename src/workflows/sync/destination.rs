//! `--to`: puts the fetched tokens into the file.

use super::{
    file::PrivateFile,
    source::{Followed, Member},
};
use crate::{
    api::names::ObjectKey,
    sync::{Content, Entry, Fetched, Kubeconfig},
    workflows::Error,
};

#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum FileFormat {
    Token,
    Kubeconfig,
}

pub struct Destination {
    pub file: PrivateFile,
    pub format: FileFormat,
}

/// The rotations whose part of the file has changed.
#[derive(Default)]
pub(super) struct Changes {
    pub written: Vec<ObjectKey>,
    pub removed: Vec<ObjectKey>,
}

impl Destination {
    /// If a member could not be read, the file keeps its old entry. If a member cannot be written, it gets the error.
    pub(super) fn write(&self, followed: &Followed, members: &mut [Member<Fetched>]) -> Changes {
        let written = self.file.content().and_then(|held| {
            let (content, changes) = match self.format {
                FileFormat::Token => token_file(&held, members),
                FileFormat::Kubeconfig => kubeconfig_file(held, followed, members),
            };
            content.map_or(Ok(Changes::default()), |content| self.file.replace(&content).map(|()| changes))
        });
        written.unwrap_or_else(|error| {
            for (_, fetched) in members.iter_mut().filter(|(_, fetched)| fetched.is_ok()) {
                *fetched = Err(error.clone());
            }
            Changes::default()
        })
    }
}

fn token_file(held: &Content, members: &[Member<Fetched>]) -> (Option<Content>, Changes) {
    let [(rotation, Ok(fetched))] = members else { return Default::default() };
    let content = Content::Token(fetched.token.clone());
    let written = Vec::from_iter((content != *held).then(|| rotation.clone()));
    (Some(content), Changes { written, ..Changes::default() })
}

fn kubeconfig_file(
    held: Content,
    followed: &Followed,
    members: &mut [Member<Fetched>],
) -> (Option<Content>, Changes) {
    let mut config = if let Content::Kubeconfig(config) = held { config } else { Kubeconfig::default() };
    let selected: Vec<_> = members.iter().map(|(rotation, _)| rotation.clone()).collect();
    let mut changes = Changes { removed: config.keep_only(&selected), ..Changes::default() };
    for (rotation, member) in &mut *members {
        let Ok(Fetched { token, server, route, cluster, target, .. }) = member else { continue };
        let Some(server) = server else {
            *member = Err(Error::failed(format!("Secret {target} does not hold the remote's address"))
                .with_hint("give that target the format Kubeconfig"));
            continue;
        };
        if config.set(rotation, cluster.as_deref(), Entry::new(token, server, route)) {
            changes.written.push(rotation.clone());
        }
    }
    // Of a fleet, none is made current: a command without --context would go to any cluster.
    if let Some(rotation) = followed.only() {
        config.make_current(rotation);
    }
    let has_any = members.iter().any(|(_, member)| member.is_ok());
    (has_any.then_some(Content::Kubeconfig(config)), changes)
}
