//! What joining and leaving a cluster both take and print.

use std::collections::BTreeMap;

use crate::{
    api::names::{self, ObjectKey},
    cli::output::Styled,
    rbac::Principal,
};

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

/// The introduction and the commands that delete these markers, or nothing if there is no marker.
pub fn commands_to_delete(introduction: &str, markers: &[ObjectKey], flags: &str) -> Styled {
    let mut by_namespace: BTreeMap<&str, Vec<&str>> = BTreeMap::new();
    for key in markers.iter().filter(|key| key.is_valid()) {
        by_namespace.entry(&key.namespace).or_default().push(&key.name);
    }
    let commands = by_namespace.iter().map(|(namespace, names)| {
        Styled::line(format!(
            "  kubectl -n {namespace} delete secret --ignore-not-found {}{flags}",
            names.join(" ")
        ))
    });
    if markers.is_empty() {
        Styled::default()
    } else {
        Styled::line(introduction) + commands.collect::<Styled>()
    }
}
