//! Finds the Secrets that Pods take.

use std::collections::BTreeSet;

use k8s_openapi::api::core::v1::{Container, Pod, PodSpec, Volume};
use serde::{Deserialize, Serialize};

use super::{
    Cluster,
    lists::{Listing, Query},
};
use crate::api::names::ObjectKey;

/// One way in which a Pod takes a Secret of its namespace.
#[derive(Clone, Debug, Eq, Ord, PartialEq, PartialOrd)]
pub struct SecretUse {
    pub secret: ObjectKey,
    pub via: Via,
    pub pod: String,
}

#[derive(Clone, Copy, Debug, Eq, Ord, PartialEq, PartialOrd, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Via {
    Mount,
    Projection,
    SubPath,
    Env,
    EnvFrom,
}

/// A Pod, cut down as soon as it is parsed, since a cluster may have very many.
#[derive(Deserialize)]
#[serde(from = "Pod")]
struct Uses(BTreeSet<SecretUse>);

impl Cluster {
    /// Pods that have ended are left out.
    pub async fn list_secret_uses(&self, namespaces: &BTreeSet<&str>) -> Listing<SecretUse> {
        let fields = Some("status.phase!=Succeeded,status.phase!=Failed");
        let query = Query { root: "/api/v1", resource: "pods", labels: None, fields };
        self.list_in(query, namespaces).await.flat_map(|Uses(uses)| uses)
    }
}

impl From<Pod> for Uses {
    fn from(Pod { metadata, spec, .. }: Pod) -> Self {
        let pod = ObjectKey::new(metadata.namespace.unwrap_or_default(), metadata.name.unwrap_or_default());
        let PodSpec { containers, init_containers, ephemeral_containers, volumes, .. } =
            spec.unwrap_or_default();
        let ephemeral = ephemeral_containers.into_iter().flatten().map(|container| Container {
            env: container.env,
            env_from: container.env_from,
            volume_mounts: container.volume_mounts,
            ..Container::default()
        });
        let volumes = volumes.unwrap_or_default();
        let mut uses = BTreeSet::new();
        for container in containers.into_iter().chain(init_containers.into_iter().flatten()).chain(ephemeral)
        {
            uses.extend(taken_by(&container, &volumes).map(|(secret, via)| SecretUse {
                secret: pod.sibling(secret),
                via,
                pod: pod.name.clone(),
            }));
        }
        Self(uses)
    }
}

fn taken_by<'a>(container: &'a Container, volumes: &'a [Volume]) -> impl Iterator<Item = (&'a String, Via)> {
    let variables = container.env.iter().flatten();
    let env = variables.filter_map(|variable| {
        Some((&variable.value_from.as_ref()?.secret_key_ref.as_ref()?.name, Via::Env))
    });
    let sources = container.env_from.iter().flatten();
    let env_from = sources.filter_map(|source| Some((&source.secret_ref.as_ref()?.name, Via::EnvFrom)));
    let mounted = container.volume_mounts.iter().flatten().flat_map(|mount| {
        let has_sub_path = mount.sub_path.iter().chain(&mount.sub_path_expr).any(|path| !path.is_empty());
        let secrets = volumes.iter().filter(|volume| volume.name == mount.name).flat_map(secrets_in);
        secrets.map(move |(secret, via)| (secret, if has_sub_path { Via::SubPath } else { via }))
    });
    env.chain(env_from).chain(mounted)
}

fn secrets_in(volume: &Volume) -> impl Iterator<Item = (&String, Via)> {
    let whole = volume.secret.iter().filter_map(|secret| Some((secret.secret_name.as_ref()?, Via::Mount)));
    let sources = volume.projected.iter().filter_map(|projected| projected.sources.as_ref()).flatten();
    whole.chain(sources.filter_map(|source| Some((&source.secret.as_ref()?.name, Via::Projection))))
}
