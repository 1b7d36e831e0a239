//! The rotation that the caller asks for.

use std::collections::BTreeMap;

use crate::{
    api::{Duration, Format, Remote, Target, TokenRotationSpec, Window, names::ObjectKey},
    rbac::Principal,
};

#[derive(Debug)]
pub struct Request {
    pub key: ObjectKey,
    pub account: ObjectKey,
    /// The RemoteCluster that has the account.
    pub remote: Option<String>,
    pub secret: Option<String>,
    pub format: Option<Format>,
    /// The key of the Secret that gets the token.
    pub secret_key: Option<String>,
    pub secret_labels: BTreeMap<String, String>,
    pub await_ack: bool,
    pub lifetime: Option<Duration>,
    pub rotate_every: Option<Duration>,
    pub grace_period: Option<Duration>,
    pub windows: Vec<Window>,
    pub operator: Principal,
    /// Who the operator is on the remote, if it is not the hub's account.
    pub remote_operator: Option<Principal>,
    /// The flags by which the caller reaches the remote, for a command in a hint.
    pub remote_flags: Option<String>,
}

impl Request {
    pub(super) fn spec(&self, target: Target) -> TokenRotationSpec {
        let namespace = Some(self.account.namespace.clone());
        TokenRotationSpec {
            remote: self.remote.clone().map(|cluster| Remote { cluster, namespace, name: None }),
            lifetime: self.lifetime,
            rotate_every: self.rotate_every,
            grace_period: self.grace_period,
            windows: self.windows.clone(),
            secrets: Some(vec![target]),
            secret_labels: self.secret_labels.clone(),
            ..TokenRotationSpec::new(&self.account.name)
        }
    }
}
