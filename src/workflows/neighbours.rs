//! Whether another rotation has a remote rotation's name on its cluster, for a command that acts without the operator.

use std::collections::BTreeMap;

use crate::{
    cluster::{API_VERSION, Cluster},
    rotation::Rotation,
};

/// The rotations of each namespace that was asked about.
#[derive(Default)]
pub struct Neighbours(BTreeMap<String, Vec<Rotation>>);

impl Neighbours {
    /// If the caller may not list rotations, only the rotation's status and the markers' annotation can tell.
    pub async fn why_without_slots(&mut self, home: &Cluster, rotation: &Rotation) -> Option<String> {
        if let Some(reported) = rotation.reported_without_slots() {
            return Some(reported.to_owned());
        }
        let cluster = &rotation.named_remote().filter(|_| !rotation.has_had_tokens())?.cluster;
        let namespace = &rotation.key().namespace;
        if !self.0.contains_key(namespace) {
            let listed = home.list_objects(API_VERSION, "TokenRotation", Some(namespace)).await;
            self.0.insert(namespace.clone(), listed.unwrap_or_default());
        }
        let there =
            self.0[namespace].iter().filter(|it| it.named_remote().is_some_and(|it| it.cluster == *cluster));
        rotation.outranked_among(there, |_| false).map(|problem| problem.to_string())
    }
}
