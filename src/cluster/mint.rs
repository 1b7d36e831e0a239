//! Mints tokens.

use serde::Deserialize;
use serde_json::json;

use super::{Cluster, client::path};
use crate::{
    fault::Fault,
    rotation::MintRequest,
    token::{API_GROUPS_ATTESTATION, Token},
};

#[derive(Deserialize)]
struct Reply {
    status: Minted,
}

#[derive(Deserialize)]
struct Minted {
    token: Token,
}

impl Cluster {
    pub async fn mint(&self, request: &MintRequest) -> Result<Token, Fault> {
        let mut spec =
            json!({"audiences": request.audiences, "expirationSeconds": request.lifetime.as_secs()});
        if let Some(marker) = &request.marker {
            spec["boundObjectRef"] =
                json!({"apiVersion": "v1", "kind": "Secret", "name": marker.name, "uid": marker.uid});
        }
        if let Some(binding) = &request.webhook {
            spec["boundObjectRef"] = json!({
                "apiVersion": "admissionregistration.k8s.io/v1",
                "kind": binding.webhook.kind,
                "name": binding.webhook.name,
                "uid": binding.uid,
            });
            spec["attestations"] = json!({API_GROUPS_ATTESTATION: [binding.webhook.api_group]});
        }
        // Without strict validation, a server drops the fields that it does not know and mints anyway.
        let path =
            path("/api/v1", "serviceaccounts", &request.service_account) + "/token?fieldValidation=Strict";
        let body = json!({"apiVersion": "authentication.k8s.io/v1", "kind": "TokenRequest", "spec": spec});
        Ok(self.post(path, &body).send::<Reply>().await?.status.token)
    }
}
