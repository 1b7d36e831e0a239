//! A rotation that a command is about to create, with the grants that go with it.

use futures::future::try_join_all;
use serde_json::{Value, json};

use super::{error::Error, handle::ClusterHandle};
use crate::{
    api::names::ObjectKey,
    cluster::{API_VERSION, ObjectRef},
    json::without_nulls,
    rbac::Principal,
    rotation::{Manifest, ValidSpec, grants},
};

pub struct NewRotation {
    pub object: Value,
    pub manifest: Manifest,
}

pub fn rotation_ref(key: &ObjectKey) -> ObjectRef {
    ObjectRef::new(API_VERSION, "TokenRotation", Some(&key.namespace), &key.name)
}

impl NewRotation {
    /// `hub` is this cluster's name on the remote, for a remote rotation. Null fields of `spec` are left out.
    pub fn new(key: ObjectKey, spec: Value, hub: Option<&str>) -> Result<Self, Error> {
        let spec = without_nulls(spec);
        let object =
            json!({"apiVersion": API_VERSION, "kind": "TokenRotation", "metadata": key, "spec": spec});
        let spec = ValidSpec::read(&key, spec)?;
        Ok(Self {
            object,
            manifest: Manifest {
                key,
                uid: String::new(),
                spec,
                account: None,
                hub: hub.map(str::to_owned),
                status: Default::default(),
            },
        })
    }

    pub fn key(&self) -> &ObjectKey {
        &self.manifest.key
    }

    /// What `tokenrotor rbac` prints, unless the operator has those rights already.
    pub async fn grant_at_home(
        &self,
        home: ClusterHandle<'_>,
        operator: &Principal,
    ) -> Result<Vec<Value>, Error> {
        let (needs, subject) = (self.manifest.needs_at_home(), operator.subject());
        let reviews =
            needs.iter().map(|(right, _)| home.cluster.review_access(&subject, right, &self.key().namespace));
        let answers = try_join_all(reviews).await.map_err(home.cannot("review the operator's rights"))?;
        if answers.contains(&Some(false)) {
            return Ok(grants::at_home(&self.manifest, operator));
        }
        if answers.contains(&None) {
            home.progress.warn(&format!(
                "you may not review the rights of the operator {operator}, so it is granted none"
            ));
        }
        Ok(Vec::new())
    }
}
