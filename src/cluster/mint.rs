//! Mints tokens.

use k8s_openapi::api::authentication::v1::{BoundObjectReference, TokenRequest, TokenRequestSpec};
use serde::Deserialize;

use super::{Cluster, client::path};
use crate::{
    fault::Fault,
    rotation::MintRequest,
    token::{API_GROUPS_ATTESTATION, Token},
};

/// Not a [`TokenRequest`], whose `Debug` would print the token.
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
        // Without strict validation, a server drops the fields that it does not know and mints anyway.
        let path =
            path("/api/v1", "serviceaccounts", &request.service_account) + "/token?fieldValidation=Strict";
        let body = TokenRequest { spec: Some(spec(request)), ..TokenRequest::default() };
        Ok(self.post(path, &body).send::<Reply>().await?.status.token)
    }
}

fn spec(MintRequest { audiences, lifetime, marker, webhook, .. }: &MintRequest) -> TokenRequestSpec {
    let reference = |api_version: &str, kind: &str, name: &str, uid: &str| {
        let [api_version, kind, name, uid] = [api_version, kind, name, uid].map(|text| Some(text.to_owned()));
        BoundObjectReference { api_version, kind, name, uid }
    };
    let to_marker = marker.as_ref().map(|marker| reference("v1", "Secret", &marker.name, &marker.uid));
    let to_webhook = webhook.as_ref().map(|binding| {
        let (webhook, uid) = (&binding.webhook, &binding.uid);
        reference("admissionregistration.k8s.io/v1", &webhook.kind.to_string(), &webhook.name, uid)
    });
    TokenRequestSpec {
        audiences: Some(audiences.clone()),
        expiration_seconds: Some(lifetime.as_secs().into()),
        bound_object_ref: to_webhook.or(to_marker),
        // Absent for any other token, since a server that lacks the field refuses even an empty one.
        attestations: webhook.as_ref().map(|binding| {
            [(API_GROUPS_ATTESTATION.to_owned(), vec![binding.webhook.api_group.clone()])].into()
        }),
    }
}
