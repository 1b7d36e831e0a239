//! Whether an AdmissionReview stays within the caller's API group. Pure.

use kube::core::{GroupVersionKind, GroupVersionResource};
use serde::Deserialize;

use super::{Caller, error::Cause};

/// The fields of an AdmissionReview's request that are checked. A field that appears twice fails to
/// parse, so the handler cannot read another value than the one checked here.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct ReviewRequest {
    pub uid: String,
    kind: GroupVersionKind,
    resource: GroupVersionResource,
    sub_resource: Option<String>,
    object: Option<ObjectType>,
    old_object: Option<ObjectType>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ObjectType {
    api_version: String,
    kind: String,
}

impl ReviewRequest {
    pub fn from_review(body: &[u8]) -> Option<Self> {
        #[derive(Deserialize)]
        struct Review {
            request: ReviewRequest,
        }
        serde_json::from_slice(body).ok().map(|review: Review| review.request)
    }

    pub fn is_within_scope_of(&self, caller: &Caller) -> Result<(), Cause> {
        if caller.confined_to().is_none() {
            return Ok(());
        }
        caller.may_ask_about(&self.resource.group)?;
        // Handlers act on the kind and the objects, so those must be in the attested group too.
        self.kind_belongs_to_resource()?;
        self.object_is_of_kind("object", self.object.as_ref())?;
        self.object_is_of_kind("oldObject", self.old_object.as_ref())
    }

    fn kind_belongs_to_resource(&self) -> Result<(), Cause> {
        let (kind, resource) = (self.kind.group.as_str(), self.resource.group.as_str());
        if kind != resource && !self.is_cross_group_subresource() {
            return Err(Cause::KindOfOtherGroup { kind: kind.into(), resource: resource.into() });
        }
        Ok(())
    }

    /// The built-in subresources whose kind is in another group than their parent.
    fn is_cross_group_subresource(&self) -> bool {
        let parent = (self.resource.group.as_str(), self.resource.resource.as_str());
        let kind = (self.kind.group.as_str(), self.kind.kind.as_str());
        matches!(
            (parent, self.sub_resource.as_deref(), kind),
            (_, Some("scale"), ("autoscaling", "Scale"))
                | (("", "pods"), Some("eviction"), ("policy", "Eviction"))
                | (("", "serviceaccounts"), Some("token"), ("authentication.k8s.io", "TokenRequest"))
        )
    }

    fn object_is_of_kind(&self, field: &'static str, object: Option<&ObjectType>) -> Result<(), Cause> {
        let api_version = self.kind.api_version();
        match object {
            Some(object) if object.api_version != api_version || object.kind != self.kind.kind => {
                Err(Cause::ObjectOfOtherKind {
                    field,
                    found: format!("{} {}", object.api_version, object.kind).into(),
                    expected: format!("{api_version} {}", self.kind.kind).into(),
                })
            }
            _ => Ok(()),
        }
    }
}
