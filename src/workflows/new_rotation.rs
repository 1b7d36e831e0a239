//! A rotation that a command is about to create, with the grants that go with it.

use futures::future::try_join_all;
use kube::core::{DynamicObject, ObjectMeta, TypeMeta};
use serde_json::{Map, Value, json};

use super::{error::Error, handle::ClusterHandle};
use crate::{
    api::{Target, TokenRotationSpec, names::ObjectKey},
    cluster::{API_VERSION, ObjectRef},
    json::without_nulls,
    rbac::Principal,
    rotation::{Manifest, ValidSpec, grants},
};

const KIND: &str = "TokenRotation";

pub struct NewRotation {
    pub object: Value,
    pub manifest: Manifest,
}

/// What a workflow would apply, for a caller who applies it another way.
pub struct Manifests {
    pub on_remote: Vec<Value>,
    pub at_home: Vec<Value>,
}

pub fn rotation_ref(key: &ObjectKey) -> ObjectRef {
    ObjectRef::new(API_VERSION, KIND, Some(&key.namespace), &key.name)
}

impl NewRotation {
    /// `hub` is this cluster's name on the remote, for a remote rotation. Null fields of `spec` are left out.
    pub fn new(key: ObjectKey, spec: Value, hub: Option<&str>) -> Result<Self, Error> {
        let spec = without_nulls(spec);
        let object = json!(DynamicObject {
            types: Some(TypeMeta { api_version: API_VERSION.to_owned(), kind: KIND.to_owned() }),
            metadata: ObjectMeta {
                namespace: Some(key.namespace.clone()),
                name: Some(key.name.clone()),
                ..ObjectMeta::default()
            },
            data: Map::from_iter([("spec".to_owned(), spec.clone())]).into(),
        });
        let spec = ValidSpec::read(&key, spec)?;
        Ok(Self {
            object,
            manifest: Manifest {
                key,
                uid: None,
                spec,
                account: None,
                hub: hub.map(str::to_owned),
                status: Default::default(),
            },
        })
    }

    /// Fields at their defaults are left out, so that an exported manifest does not undo a later `suspend`.
    pub fn of_spec(key: ObjectKey, spec: &TokenRotationSpec, hub: Option<&str>) -> Result<Self, Error> {
        let drop_defaults = |value: &mut Value, defaults: Value| {
            value.as_object_mut().into_iter().for_each(|all| all.retain(|name, it| defaults[name] != *it));
        };
        let mut spec = json!(spec);
        drop_defaults(&mut spec, json!(TokenRotationSpec::new("")));
        for target in spec.get_mut("secrets").and_then(Value::as_array_mut).into_iter().flatten() {
            drop_defaults(target, json!(Target::default()));
        }
        Self::new(key, spec, hub)
    }

    pub fn key(&self) -> &ObjectKey {
        &self.manifest.key
    }

    /// The required part of what `tokenrotor rbac` prints, unless the operator has those rights already.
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
            return Ok(grants::required_at_home(&self.manifest, operator));
        }
        if answers.contains(&None) {
            home.progress.warn(&format!(
                "you may not review the rights of the operator {operator}, so it is granted none"
            ));
        }
        Ok(Vec::new())
    }
}
