//! Why a cluster cannot be joined, used or left.

use crate::{
    api::{names::ObjectKey, rules},
    text::some_of,
};

/// Displays as the cause. `hub` and `remote` name a cluster, as in `the hub https://k8s.example.com`.
#[derive(Clone, Debug, Eq, PartialEq, thiserror::Error)]
pub enum Refusal {
    #[error("{hub} has no cluster {name}")]
    NoSuchCluster { hub: String, name: String },
    #[error("RemoteCluster {name} is being deleted")]
    BeingDeleted { name: String },
    #[error("ClusterSource {source_name} would join {name} again")]
    Declared { name: String, source_name: String, secret: ObjectKey },
    #[error("this hub is called {hub_name} on {name}, which cannot be changed")]
    HubRenamed { name: String, hub_name: String },
    #[error(
        "{remote} is not the cluster that was added as {name}: its ID is {id}, and {recorded} is recorded"
    )]
    OtherCluster { remote: String, name: String, id: String, recorded: String, purpose: Purpose },
    #[error("ServiceAccount {account} on {remote} belongs to another hub, with the ID {id}")]
    OtherHub { account: ObjectKey, remote: String, id: String },
    #[error("{remote} has no ServiceAccount {account}, so there is nothing to adopt")]
    NothingToAdopt { account: ObjectKey, remote: String },
    #[error("{remote} has no ServiceAccount {account}")]
    HubUnnamed { account: ObjectKey, remote: String, hubs: Vec<String> },
    #[error("ServiceAccount {account} on {remote} is one that the cluster puts in every namespace")]
    PlatformAccount { account: ObjectKey, remote: String },
    #[error(
        "{server} refuses a valid token of the hub's ServiceAccount, with {reply}: that address leads to a gateway, \
         such as Rancher's or Teleport's, or to another cluster"
    )]
    Gateway { server: String, reply: String },
    #[error("{remote} is already added as {other}")]
    AlreadyAdded { remote: String, other: String },
    #[error("{hub} has no namespace {namespace}")]
    NoCredentialNamespace { hub: String, namespace: String },
    #[error("{remote} has no ValidatingAdmissionPolicy: it needs Kubernetes 1.30 or newer")]
    NoAdmissionPolicies { remote: String },
    #[error("the credential would be in Secret {secret}, but {}", rules::message::RESERVED_NAME)]
    ReservedSecret { secret: ObjectKey },
    #[error("Secret {secret} on {hub} was not made by this command")]
    SecretTaken { secret: ObjectKey, hub: String },
    #[error("TokenRotation {rotation} on {hub} is for something else")]
    RotationTaken { rotation: ObjectKey, hub: String },
    #[error("TokenRotation {rotation} is suspended")]
    Suspended { rotation: ObjectKey },
    #[error(
        "your kubeconfig for the remote has no plain https address, and the hub sends its credential to no other"
    )]
    NotHttps,
    #[error("your kubeconfig for the remote goes through a proxy, and the hub may need another or none")]
    Proxied,
    #[error(
        "your kubeconfig for the remote has insecure-skip-tls-verify, and the hub always verifies the server"
    )]
    Unverified,
    #[error(
        "the cluster {other} uses the credential that TokenRotation {rotation} of {name} renews, and would be \
         locked out"
    )]
    CredentialShared { name: String, other: String, rotation: ObjectKey },
}

/// What the caller wants with a cluster.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Purpose {
    Join,
    Use,
    Leave,
}

impl Refusal {
    /// What to do next.
    pub fn hint(&self) -> Option<String> {
        Some(match self {
            Self::NoAdmissionPolicies { .. } | Self::ReservedSecret { .. } => return None,
            Self::NoSuchCluster { .. } => "`tokenrotor cluster list` lists them".into(),
            Self::BeingDeleted { name } => format!("finish that with `tokenrotor cluster remove {name}`"),
            Self::Declared { secret, .. } => format!("first delete Secret {secret}, or have the source's selector leave it out"),
            Self::HubRenamed { .. } => "leave out --hub, or remove the cluster first".into(),
            Self::OtherCluster { purpose: Purpose::Join, name, .. } => format!(
                "check --remote-context, or if the cluster was rebuilt, run `tokenrotor cluster add {name} --replace`"
            ),
            Self::OtherCluster { purpose: Purpose::Use, .. } => "check --remote-context".into(),
            Self::OtherCluster { purpose: Purpose::Leave, .. } => {
                "check --remote-context; if that cluster is gone, leave it out and pass --force".into()
            }
            Self::OtherHub { .. } => "if this hub was rebuilt and takes its place, run `tokenrotor cluster adopt` \
                with the same arguments. If both are to use the cluster, choose another name with --hub. To revoke \
                that hub's tokens, pass --replace"
                .into(),
            Self::NothingToAdopt { .. } => "run `tokenrotor cluster add`".into(),
            Self::HubUnnamed { hubs, .. } => {
                format!("say with --hub which of its hubs this one replaces: {}", some_of(hubs))
            }
            Self::AlreadyAdded { .. } => "use that name, or another --hub".into(),
            Self::NoCredentialNamespace { .. } => "install the operator, or pass --credential-namespace".into(),
            Self::SecretTaken { .. } => "if the credential comes from elsewhere, edit the RemoteCluster with \
                kubectl; otherwise delete that Secret"
                .into(),
            Self::RotationTaken { .. } => "delete it, or give the cluster another name".into(),
            Self::Suspended { rotation } => format!("tokenrotor resume -n {} {}", rotation.namespace, rotation.name),
            Self::NotHttps => "pass --server, and --certificate-authority if needed".into(),
            Self::Proxied => "pass --proxy-url with the hub's proxy or `none`, or --server with another address".into(),
            Self::PlatformAccount { .. } => "choose another name with --hub".into(),
            Self::Gateway { .. } => "pass --server with the API server's own address, and --certificate-authority if \
                needed, or have the gateway let ServiceAccount tokens through"
                .into(),
            Self::Unverified => "pass --certificate-authority".into(),
            Self::CredentialShared { other, .. } => {
                format!("remove {other} first, or give it a credential of its own")
            }
        })
    }
}
