//! The rotation that the caller asks for.

use std::collections::BTreeMap;

use chrono::{SubsecRound, TimeDelta};

use crate::{
    api::{
        Duration, Format, Remote, Requester, Target, TokenRotationSpec, Window, names::ObjectKey,
        rules::MIN_LIFETIME,
    },
    rbac::Principal,
    time::Time,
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
    pub grant: Option<Grant>,
    pub operator: Principal,
    /// Who the operator is on the remote, if it is not the hub's account.
    pub remote_operator: Option<Principal>,
    /// The flags by which the caller reaches the remote, for a command in a hint.
    pub remote_flags: Option<String>,
}

/// Who gives the access, and for how long.
#[derive(Debug)]
pub struct Grant {
    pub giver: Requester,
    pub from: Time,
    pub period: Option<Duration>,
}

impl Request {
    /// A local rotation with every default.
    pub fn new(key: ObjectKey, account: ObjectKey, operator: Principal) -> Self {
        Self {
            key,
            account,
            remote: None,
            secret: None,
            format: None,
            secret_key: None,
            secret_labels: BTreeMap::new(),
            await_ack: false,
            lifetime: None,
            rotate_every: None,
            grace_period: None,
            windows: Vec::new(),
            grant: None,
            operator,
            remote_operator: None,
            remote_flags: None,
        }
    }

    pub(super) fn period(&self) -> Option<Duration> {
        self.grant.as_ref()?.period
    }

    pub(super) fn ends_at(&self) -> Option<Time> {
        Some(self.grant.as_ref()?.from.trunc_subsecs(0) + TimeDelta::from(self.period()?))
    }

    pub(super) fn spec(&self, target: Target) -> TokenRotationSpec {
        let namespace = Some(self.account.namespace.clone());
        // One token serves for the whole period, unless the caller asks for a schedule.
        let whole_period = self.period().filter(|_| self.rotate_every.is_none());
        TokenRotationSpec {
            remote: self.remote.clone().map(|cluster| Remote { cluster, namespace, name: None }),
            lifetime: self.lifetime.or(whole_period.map(|period| period.max(MIN_LIFETIME))),
            ends_at: self.ends_at(),
            rotate_every: self.rotate_every,
            grace_period: self.grace_period,
            windows: self.windows.clone(),
            secrets: Some(vec![target]),
            secret_labels: self.secret_labels.clone(),
            ..TokenRotationSpec::new(&self.account.name)
        }
    }
}
