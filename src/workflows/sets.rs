//! Reads a TokenRotationSet for a command, and finds the clusters that it is about.

use std::collections::BTreeSet;

use super::{clusters, error::Error, remote::CallersRemote, session::Session};
use crate::{
    api::{
        RemoteCluster,
        names::{ObjectKey, SET_KIND},
    },
    cluster::{Cluster, INSTALL_CRDS, missing_crd},
    hub,
    rotation::SetManifest,
    text::some_of,
};

pub const GIVE_THE_HUB: &str = "give the hub's name on the remote with --hub";

pub async fn get(session: &Session, name: &str) -> Result<SetManifest, Error> {
    read(&session.cluster, &session.checked_key(name)?).await
}

pub async fn read(home: &Cluster, key: &ObjectKey) -> Result<SetManifest, Error> {
    let invalid = |cause| Error::failed(format!("{SET_KIND} {key}: {cause}"));
    match home.read_set(key).await? {
        Some(set) => set.spec.and_then(SetManifest::new).map_err(invalid),
        None if home.has_set_crd().await? => Err(Error::failed(format!("there is no {SET_KIND} {key}"))
            .with_hint("`kubectl get tokenrotationsets -A` lists them")),
        None => Err(Error::failed(missing_crd(SET_KIND)).with_hint(INSTALL_CRDS)),
    }
}

/// Gives each set the hub's name on the clusters that it selects, or on `remote`. A set that selects none yet
/// goes by all of the hub's clusters.
pub async fn name_the_hub(
    session: &Session,
    remote: Option<&CallersRemote>,
    sets: &mut [SetManifest],
) -> Result<(), Error> {
    let mut all: Vec<RemoteCluster> = clusters::list(session.handle()).await?;
    all.retain(|cluster| remote.is_none_or(|it| hub::is_same_cluster(cluster.recorded_id(), &it.id)));
    for SetManifest { set, sample } in sets {
        let selects_any = all.iter().any(|cluster| set.selects(cluster, None));
        let chosen = all.iter().filter(|cluster| !selects_any || set.selects(cluster, None));
        sample.hub = Some(only_hub(chosen.map(|cluster| &*cluster.spec.hub))?);
    }
    Ok(())
}

/// The hub's name, if the RemoteClusters agree on it.
pub fn only_hub<'a>(names: impl Iterator<Item = &'a str>) -> Result<String, Error> {
    let names: BTreeSet<&str> = names.collect();
    let cause = match names.first() {
        Some(&name) if names.len() == 1 => return Ok(name.to_owned()),
        Some(_) => format!("the RemoteClusters have several names for the hub: {}", some_of(names)),
        None => "no RemoteCluster tells the hub's name on the remote".to_owned(),
    };
    Err(Error::wrong_call(cause).with_hint(GIVE_THE_HUB))
}
