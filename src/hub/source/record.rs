//! What a source has applied for one cluster, kept as JSON in an annotation of the RemoteCluster.
//!
//! Each change on the remote is recorded before it is made, so a restart leaves nothing behind there. A grant that
//! is recorded as applied is not applied again, so what the remote's owner takes away stays away.

use std::collections::BTreeSet;

use kube::ResourceExt;
use serde::{Deserialize, Serialize};

use super::grant::Grant;
use crate::{
    api::{
        Duration, RemoteCluster,
        names::{self, ObjectKey, SOURCE_RECORD},
    },
    consent,
};

#[derive(Clone, Debug, Deserialize, Eq, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Record {
    /// The cluster that the rest is about.
    #[serde(rename = "clusterID")]
    pub cluster_id: String,
    /// The last Secret whose kubeconfig was seen to lead to that cluster.
    pub secret: ObjectKey,
    #[serde(rename = "secretUID")]
    pub secret_uid: String,
    /// The hub joined with a token of its own account, so it has made nothing on the remote.
    #[serde(rename = "provisioned")]
    pub is_provisioned: bool,
    /// A first token may exist.
    #[serde(rename = "joining")]
    pub is_joining: bool,
    /// The keys of the labels that the source has set.
    pub labels: BTreeSet<String>,
    /// What the source last set. Someone else's value stays until the source's own changes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub forget_after: Option<Duration>,
    /// A hash of the CA that the source last set, for the same purpose.
    #[serde(rename = "certificateAuthority")]
    pub ca: String,
    pub grants: Vec<Entry>,
}

#[derive(Clone, Debug, Deserialize, Eq, PartialEq, Serialize)]
pub struct Entry {
    #[serde(flatten)]
    pub grant: Grant,
    pub state: GrantState,
}

/// What is left to do for a grant on the remote.
#[derive(Clone, Copy, Debug, Deserialize, Eq, PartialEq, Serialize)]
pub enum GrantState {
    /// It was declared when the cluster joined. An earlier hub may have applied it.
    Initial,
    /// It was declared later.
    Added,
    /// The hub has the consent and its rights. The ClusterRoleBinding may differ from the grant.
    Binding,
    Applied,
    /// It is no longer declared, so its consent and its ClusterRoleBinding are to go.
    Removing,
    /// The hub keeps its rights while a marker is left, or it could not revoke that marker's token.
    Removed,
}

impl GrantState {
    /// What is left of an initial grant, by the `receipts` on the remote. What an earlier hub has applied is not
    /// applied again, since the cluster's owner may have taken it away.
    pub fn inherited(grant: &Grant, receipts: &str) -> Self {
        match consent::entries(receipts).into_iter().find(|it| it.starts_with(&grant.receipt_of_any_role())) {
            Some(receipt) if receipt == grant.receipt() => Self::Applied,
            Some(_) => Self::Binding,
            None => Self::Added,
        }
    }

    pub fn is_declared(self) -> bool {
        !matches!(self, Self::Removing | Self::Removed)
    }

    pub(super) fn lets_the_set_in(self) -> bool {
        matches!(self, Self::Binding | Self::Applied)
    }
}

impl Record {
    /// Nothing if it is absent or damaged. Its names go into the paths of calls, so they are checked.
    pub fn of(cluster: &RemoteCluster) -> Option<Self> {
        let record: Self = serde_json::from_str(cluster.annotations().get(SOURCE_RECORD)?).ok()?;
        let grants =
            record.grants.iter().flat_map(|Entry { grant, .. }| [&grant.set, &grant.service_account]);
        let mut roles = record.grants.iter().flat_map(|entry| &entry.grant.cluster_role);
        let is_valid = grants.chain([&record.secret]).all(ObjectKey::is_valid)
            && roles.all(|it| names::is_role_name(it));
        is_valid.then_some(record)
    }

    /// The ID of a RemoteCluster's cluster, also if its status is lost or not written yet.
    pub fn id_of(cluster: &RemoteCluster) -> Option<String> {
        cluster.recorded_id().map(str::to_owned).or_else(|| Some(Self::of(cluster)?.cluster_id))
    }

    pub(super) fn store_in(&self, cluster: &mut RemoteCluster) {
        let json = serde_json::to_string(self).unwrap_or_default();
        cluster.annotations_mut().insert(SOURCE_RECORD.to_owned(), json);
    }

    /// Forgets what was applied, for a cluster that has yet to get these grants.
    pub(super) fn start_over(&mut self, declared: &[Grant]) {
        let initial = |grant: &Grant| Entry { grant: grant.clone(), state: GrantState::Initial };
        self.grants = declared.iter().map(initial).collect();
    }

    /// Notes what is to be done to get from the recorded grants to the declared ones. Removals come first, since a
    /// new grant may take over the names of an old one.
    pub(super) fn declare(&mut self, declared: &[Grant]) {
        use GrantState::*;
        let is_same =
            |one: &Grant, other: &Grant| one.set == other.set && one.service_account == other.service_account;
        let kept = declared.iter().map(|grant| {
            let state = match self.grants.iter().find(|entry| is_same(&entry.grant, grant)) {
                None | Some(Entry { state: Removing | Removed, .. }) => Added,
                Some(Entry { state: Applied, grant: before }) if before != grant => Binding,
                Some(Entry { state, .. }) => *state,
            };
            Entry { grant: grant.clone(), state }
        });
        let dropped = self.grants.iter().filter(|entry| !declared.iter().any(|it| is_same(&entry.grant, it)));
        let dropped = dropped.map(|Entry { grant, state }| Entry {
            grant: grant.clone(),
            state: if *state == Removed { Removed } else { Removing },
        });
        self.grants = dropped.chain(kept).collect();
    }

    /// The receipts on the remote, once the record's grants have become `after`.
    pub fn receipts(&self, before: &str, after: &[Entry]) -> String {
        let is_half_done = |grant: &Grant| {
            after.iter().any(|it| {
                it.grant == *grant && matches!(it.state, GrantState::Binding | GrantState::Removing)
            })
        };
        let settled =
            Vec::from_iter(self.grants.iter().map(|it| &it.grant).filter(|grant| !is_half_done(grant)));
        let mut kept = consent::entries(before);
        kept.retain(|receipt| !settled.iter().any(|grant| receipt.starts_with(&grant.receipt_of_any_role())));
        let applied = after.iter().filter(|it| it.state == GrantState::Applied).map(|it| it.grant.receipt());
        Vec::from_iter(kept.into_iter().map(str::to_owned).chain(applied)).join(",")
    }

    pub(super) fn has_open_grants(&self) -> bool {
        self.grants.iter().any(|entry| entry.state != GrantState::Applied)
    }

    /// Whether the cluster has exactly these grants.
    pub(super) fn is_settled(&self, declared: &[Grant]) -> bool {
        !self.has_open_grants() && self.grants.iter().map(|it| &it.grant).eq(declared)
    }

    /// The namespaces of the sets whose grant is in such a state.
    pub(super) fn namespaces(&self, has_state: fn(GrantState) -> bool) -> BTreeSet<String> {
        let entries = self.grants.iter().filter(|entry| has_state(entry.state));
        entries.map(|entry| entry.grant.set.namespace.clone()).collect()
    }
}
