//! The flags that say who the operator is, and where it keeps its credentials.
//!
//! Each of `--operator` and `--credential-namespace` can follow from the other. The commands that grant rights
//! start from the identity ([`OperatorIdentity`]), and those that join a cluster from the namespace ([`Install`]).

use crate::{
    api::names::{self, ObjectKey},
    rbac::Principal,
};

#[derive(Debug, clap::Args)]
pub struct OperatorIdentity {
    /// The operator's ServiceAccount as NAMESPACE/NAME, or its user name
    #[arg(long, value_name = "IDENTITY", default_value = "tokenrotor-system/tokenrotor", value_parser = Principal::parse)]
    pub operator: Principal,

    /// Who the operator is on a remote cluster, in the same form [default: tokenrotor-hubs/<hub>]
    #[arg(long, value_name = "IDENTITY", value_parser = Principal::parse)]
    pub remote_operator: Option<Principal>,

    /// For a ClusterSource: where the operator keeps its credentials [default: its ServiceAccount's namespace]
    #[arg(long, value_name = "NAME", value_parser = names::parse_namespace)]
    credential_namespace: Option<String>,
}

impl OperatorIdentity {
    pub fn credential_namespace(&self) -> &str {
        match (&self.credential_namespace, &self.operator) {
            (Some(namespace), _) | (None, Principal::ServiceAccount(ObjectKey { namespace, .. })) => {
                namespace
            }
            (None, Principal::User(_)) => names::OPERATOR_NAMESPACE,
        }
    }
}

/// Where the operator keeps its credentials for remote clusters.
#[derive(Debug, clap::Args)]
pub struct CredentialNamespace {
    /// The operator's namespace on the hub
    #[arg(long, value_name = "NAME", default_value = names::OPERATOR_NAMESPACE, value_parser = names::parse_namespace)]
    pub credential_namespace: String,
}

/// The operator that is to use a cluster.
#[derive(Debug, clap::Args)]
pub struct Install {
    #[command(flatten)]
    namespace: CredentialNamespace,

    /// The operator's ServiceAccount as NAMESPACE/NAME, or its user name [default: tokenrotor in its namespace]
    #[arg(long, value_name = "IDENTITY", value_parser = Principal::parse)]
    operator: Option<Principal>,
}

impl Install {
    pub fn credential_namespace(&self) -> String {
        self.namespace.credential_namespace.clone()
    }

    pub fn operator(&self) -> Principal {
        let usual = ObjectKey::new(self.credential_namespace(), "tokenrotor");
        self.operator.clone().unwrap_or(Principal::ServiceAccount(usual))
    }
}
