//! Reads ValidatingAdmissionPolicies and their bindings.

use k8s_openapi::api::admissionregistration::v1::ValidatingAdmissionPolicyBinding;
use serde::de::IgnoredAny;

use super::Cluster;
use crate::fault::Found;

const ROOT: &str = "/apis/admissionregistration.k8s.io/v1";

pub struct PolicyBinding {
    pub policy: String,
    pub actions: Vec<String>,
}

impl Cluster {
    pub async fn find_policy(&self, name: &str) -> Found<()> {
        Ok(self.get::<IgnoredAny>(format!("{ROOT}/validatingadmissionpolicies/{name}")).await?.map(drop))
    }

    pub async fn read_policy_binding(&self, name: &str) -> Found<PolicyBinding> {
        let binding: Option<ValidatingAdmissionPolicyBinding> =
            self.get(format!("{ROOT}/validatingadmissionpolicybindings/{name}")).await?;
        Ok(binding
            .map(|binding| binding.spec)
            .map(|spec| PolicyBinding { policy: spec.policy_name, actions: spec.validation_actions }))
    }
}
