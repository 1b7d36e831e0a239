//! The plan for leaving a cluster: what is deleted in which order, and whether the remote is cleaned.

use std::fmt;

use k8s_openapi::api::core::v1::ServiceAccount;

use super::{
    account::HubAccount,
    refusal::{Purpose, Refusal},
    remote::ReachedRemote,
};
use crate::api::{
    RemoteCluster,
    names::{self, ObjectKey},
};

#[derive(Clone, Debug)]
pub struct Request {
    /// The cluster's name on the hub.
    pub name: String,
    /// The hub's name on the remote, for when the RemoteCluster is gone already.
    pub hub_name: Option<String>,
    pub credential_namespace: String,
    /// The rotations go without proof.
    pub force: bool,
}

impl Request {
    /// The credential rotation that a join makes.
    pub fn credential_rotation(&self) -> ObjectKey {
        names::credential_rotation(&self.credential_namespace, &self.name)
    }
}

pub struct Facts {
    /// As in `the hub https://k8s.example.com`.
    pub hub: String,
    pub stored: Option<RemoteCluster>,
    pub other_clusters: Vec<RemoteCluster>,
    pub rotations: Vec<RotationFacts>,
    pub account: HubAccount,
    /// Absent if the caller has no access to the remote.
    pub remote: Option<ReachedRemote>,
    pub stored_account: Option<ServiceAccount>,
}

/// A rotation that names the cluster.
pub struct RotationFacts {
    pub key: ObjectKey,
    pub feeds_hub: bool,
}

#[derive(Debug, Eq, PartialEq)]
pub struct Plan {
    /// These go first, since their revocation needs the credential.
    pub consumers: Vec<ObjectKey>,
    pub credential_rotations: Vec<ObjectKey>,
    pub on_remote: OnRemote,
}

/// What becomes of the hub's account, grants, consents and markers on the remote.
#[derive(Debug, Eq, PartialEq)]
pub enum OnRemote {
    Delete { cluster_id: String },
    KeepFor(OtherUser),
    NoAccess,
}

/// Who else uses the hub's account.
#[derive(Debug, Eq, PartialEq)]
pub enum OtherUser {
    Hub { id: String },
    Cluster { name: String },
}

impl fmt::Display for OtherUser {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Hub { id } => write!(f, "another hub, with the ID {id}"),
            Self::Cluster { name } => write!(f, "the cluster {name}"),
        }
    }
}

pub fn plan(request: &Request, facts: &Facts) -> Result<Plan, Refusal> {
    let (name, on_remote) = (request.name.clone(), on_remote(facts)?);
    let has_account = matches!(on_remote, OnRemote::Delete { .. }) && facts.stored_account.is_some();
    if facts.stored.is_none() && !has_account {
        return Err(Refusal::NoSuchCluster { hub: facts.hub.clone(), name });
    }
    let mut plan = Plan { consumers: Vec::new(), credential_rotations: Vec::new(), on_remote };
    for RotationFacts { key, feeds_hub } in &facts.rotations {
        let renews_credential = *feeds_hub || *key == request.credential_rotation();
        if renews_credential { &mut plan.credential_rotations } else { &mut plan.consumers }
            .push(key.clone());
    }
    match plan.credential_rotations.first().cloned().zip(sharing_credential(facts)) {
        Some((rotation, other)) => Err(Refusal::CredentialShared { name, other: other.to_owned(), rotation }),
        None => Ok(plan),
    }
}

fn on_remote(facts: &Facts) -> Result<OnRemote, Refusal> {
    let Some(remote) = &facts.remote else { return Ok(OnRemote::NoAccess) };
    remote.must_be(facts.stored.as_ref(), Purpose::Leave)?;
    if let Some(id) = facts.stored_account.as_ref().and_then(|stored| facts.account.other_hub(stored)) {
        return Ok(OnRemote::KeepFor(OtherUser::Hub { id: id.to_owned() }));
    }
    Ok(match facts.account.user_among(&facts.other_clusters, &remote.id).or(sharing_credential(facts)) {
        Some(name) => OnRemote::KeepFor(OtherUser::Cluster { name: name.to_owned() }),
        None => OnRemote::Delete { cluster_id: remote.id.clone() },
    })
}

/// Another RemoteCluster that uses this one's credential.
fn sharing_credential(facts: &Facts) -> Option<&str> {
    let secret = &facts.stored.as_ref()?.spec.credential_secret_name;
    let other = facts.other_clusters.iter().find(|other| other.spec.credential_secret_name == *secret)?;
    other.metadata.name.as_deref()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::hub::testing::{account_of, cluster, message};

    type Change = fn(&mut Facts);

    fn plan_after(change: Change) -> Result<Plan, Refusal> {
        let request = Request {
            name: "prod".into(),
            hub_name: None,
            credential_namespace: "system".into(),
            force: false,
        };
        let rotations = [("system/cluster-prod", false), ("ci/app", false), ("system/by-hand", true)];
        let mut facts = Facts {
            hub: "the hub".into(),
            stored: Some(cluster("prod", Some("remote-id"))),
            other_clusters: vec![cluster("staging", Some("staging-id"))],
            rotations: rotations
                .map(|(key, feeds_hub)| RotationFacts { key: ObjectKey::parse(key).unwrap(), feeds_hub })
                .into(),
            account: HubAccount::new(Some("ops"), "hub-id".into()),
            remote: Some(ReachedRemote { label: "the remote".into(), id: "remote-id".into() }),
            stored_account: Some(account_of("hub-id")),
        };
        change(&mut facts);
        plan(&request, &facts)
    }

    fn share_credential(facts: &mut Facts) {
        facts.other_clusters[0].spec.credential_secret_name = "cluster-prod".into();
    }

    #[test]
    fn the_rotations_that_renew_the_credential_go_last() {
        let plan = plan_after(|_| ()).unwrap();
        assert_eq!(plan.consumers, [ObjectKey::new("ci", "app")]);
        assert_eq!(
            plan.credential_rotations,
            ["cluster-prod", "by-hand"].map(|name| ObjectKey::new("system", name))
        );
    }

    #[test]
    fn a_wrong_or_unknown_cluster_and_a_shared_credential_are_refused() {
        let table: [(&str, Change); 5] = [
            ("leave it out and pass --force", |f| f.stored = Some(cluster("prod", Some("old-id")))),
            ("the hub has no cluster prod", |f| (f.stored, f.remote) = (None, None)),
            ("the hub has no cluster prod", |f| (f.stored, f.stored_account) = (None, None)),
            ("the hub has no cluster prod", |f| {
                (f.stored, f.stored_account) = (None, Some(account_of("east")))
            }),
            ("remove staging first", share_credential),
        ];
        for (expected, change) in table {
            let said = message(&plan_after(change).unwrap_err());
            assert!(said.contains(expected), "{expected}: {said}");
        }
    }

    #[test]
    fn the_remote_is_cleaned_only_if_nobody_else_uses_the_account() {
        let delete = || OnRemote::Delete { cluster_id: "remote-id".into() };
        let keep_for = |name: &str| OnRemote::KeepFor(OtherUser::Cluster { name: name.into() });
        let table: [(OnRemote, Change); 7] = [
            (delete(), |_| ()),
            (delete(), |f| f.stored = None),
            (delete(), |f| f.stored = Some(cluster("prod", None))),
            (OnRemote::NoAccess, |f| f.remote = None),
            (OnRemote::KeepFor(OtherUser::Hub { id: "east".into() }), |f| {
                f.stored_account = Some(account_of("east"));
            }),
            (keep_for("twin"), |f| f.other_clusters.push(cluster("twin", Some("remote-id")))),
            (keep_for("staging"), |f| {
                f.rotations.clear();
                share_credential(f);
            }),
        ];
        for (expected, change) in table {
            assert_eq!(plan_after(change).unwrap().on_remote, expected);
        }
    }
}
