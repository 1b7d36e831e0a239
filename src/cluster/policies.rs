//! Reads ValidatingAdmissionPolicies and their bindings.

use k8s_openapi::api::admissionregistration::v1::{
    ValidatingAdmissionPolicy, ValidatingAdmissionPolicyBinding,
};

use super::Cluster;
use crate::fault::Found;

const ROOT: &str = "/apis/admissionregistration.k8s.io/v1";

pub struct PolicyBinding {
    pub policy: String,
    pub actions: Vec<String>,
}

impl Cluster {
    /// The expression of each of the policy's variables.
    pub async fn read_policy_variables(&self, name: &str) -> Found<Vec<String>> {
        let policy: Option<ValidatingAdmissionPolicy> =
            self.get(format!("{ROOT}/validatingadmissionpolicies/{name}")).await?;
        let variables = policy.map(|policy| policy.spec.and_then(|spec| spec.variables).unwrap_or_default());
        Ok(variables.map(|all| all.into_iter().map(|variable| variable.expression).collect()))
    }

    pub async fn read_policy_binding(&self, name: &str) -> Found<PolicyBinding> {
        let binding: Option<ValidatingAdmissionPolicyBinding> =
            self.get(format!("{ROOT}/validatingadmissionpolicybindings/{name}")).await?;
        Ok(binding
            .map(|binding| binding.spec)
            .map(|spec| PolicyBinding { policy: spec.policy_name, actions: spec.validation_actions }))
    }
}
