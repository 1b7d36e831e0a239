//! `cluster adopt` for the clusters of the sources, with the kubeconfigs in their Secrets.
//!
//! The command only does what a source never does by itself: it marks the unknown markers as adopted, records this
//! hub's ID on the remote, and accepts a new address. The operator then joins as always, so the two never mint
//! first tokens side by side.

use std::collections::{BTreeMap, BTreeSet};

use futures::{StreamExt, stream};
use kube::ResourceExt;
use serde::{Serialize, de::IgnoredAny};
use serde_json::json;

use super::secret::{self, secrets_of};
use crate::{
    api::{
        RemoteCluster,
        names::{self, ADOPTED_AT, ObjectKey, SOURCE_KIND},
    },
    cluster::{API_VERSION, ObjectRef},
    hub::{
        HubAccount,
        source::{Grant, Kubeconfig, Record, Source, ValidSource},
    },
    rotation::Rotation,
    text::some_of,
    workflows::{
        CONCURRENCY, ClusterHandle, Error,
        clusters::{self, cluster_ref},
        hubs::markers,
        join::{Slots, Strays},
        new_rotation::rotation_ref,
        requester,
        wait::{Readiness, Waiter},
    },
};

/// What became of one cluster.
#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Adopted {
    pub cluster: String,
    pub source: String,
    /// Why the cluster is not back.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
    pub rotations_with_unknown_markers: Vec<ObjectKey>,
    /// No operator will ever delete these.
    pub markers_without_rotation: Vec<ObjectKey>,
}

pub struct Adoption<'a> {
    hub: ClusterHandle<'a>,
    waiter: Waiter<'a>,
    credential_namespace: &'a str,
    hub_id: String,
    sources: Vec<ValidSource>,
    /// Each cluster's name, with the position of its source.
    clusters: BTreeMap<String, usize>,
    stored: BTreeMap<String, RemoteCluster>,
    rotations: Vec<Rotation>,
}

impl<'a> Adoption<'a> {
    /// For the cluster `only`, or else for all. Changes nothing.
    pub async fn prepare(
        only: Option<&str>,
        credential_namespace: &'a str,
        hub: ClusterHandle<'a>,
        waiter: Waiter<'a>,
    ) -> Result<Self, Error> {
        let valid = |Source { name, spec, .. }| {
            spec.map_err(|cause| Error::failed(format!("{SOURCE_KIND} {name}: {cause}")))
        };
        let sources: Vec<ValidSource> =
            secret::list(hub).await?.into_iter().map(valid).collect::<Result<_, _>>()?;
        let stored: Vec<RemoteCluster> = clusters::list(hub).await?;
        let stored = BTreeMap::from_iter(stored.into_iter().map(|cluster| (cluster.name_any(), cluster)));
        let mut clusters = BTreeMap::new();
        for (position, source) in sources.iter().enumerate() {
            for name in secrets_of(hub, source).await? {
                if only.is_none_or(|only| only == name) && stored.get(&name).is_none_or(|it| source.made(it))
                {
                    clusters.entry(name).or_insert(position);
                }
            }
        }
        if clusters.is_empty() {
            let what =
                only.map_or("a cluster's kubeconfig".to_owned(), |name| format!("the kubeconfig of {name}"));
            return Err(Error::wrong_call(format!("no {SOURCE_KIND} on {hub} has a Secret with {what}"))
                .with_hint("name the remote with --remote-context or --remote-kubeconfig"));
        }
        let (hub_id, rotations) = (hub.id().await?, hub.list(API_VERSION, "TokenRotation", None).await?);
        Ok(Self { hub, waiter, credential_namespace, hub_id, sources, clusters, stored, rotations })
    }

    /// The RemoteClusters that this adoption leaves out, since no source has a kubeconfig for them.
    pub fn left_out(&self) -> Vec<&str> {
        self.stored.keys().filter(|name| !self.clusters.contains_key(*name)).map(String::as_str).collect()
    }

    /// Goes on past a cluster that fails, and can be repeated.
    pub async fn run(&self) -> Result<Vec<Adopted>, Error> {
        let all = || stream::iter(&self.clusters).map(|(name, &position)| (name, &self.sources[position]));
        let marked: Vec<_> =
            all().map(|(name, source)| self.make_way(source, name)).buffered(CONCURRENCY).collect().await;
        for position in BTreeSet::from_iter(self.clusters.values()) {
            self.wake(&ObjectRef::new(API_VERSION, SOURCE_KIND, None, &self.sources[*position].name)).await?;
        }
        let finish = async |((name, source), strays): ((&String, &ValidSource), Result<Strays, Error>)| {
            let strays = async { self.await_return(source, name, strays?).await }.await;
            Adopted {
                cluster: name.clone(),
                source: source.name.clone(),
                rotations_with_unknown_markers: strays.iter().flat_map(Strays::rotations).collect(),
                markers_without_rotation: strays.iter().flat_map(Strays::without_rotation).collect(),
                error: strays.err().map(|error| error.to_string()),
            }
        };
        Ok(all().zip(stream::iter(marked)).map(finish).buffered(CONCURRENCY).collect().await)
    }

    /// The hub's ID is recorded last, since the operator may join from then on.
    async fn make_way(&self, source: &ValidSource, name: &str) -> Result<Strays, Error> {
        let (account, stored) =
            (HubAccount::new(Some(&source.hub), self.hub_id.clone()), self.stored.get(name));
        let (secret, client) = secret::read(self.hub.cluster, source, name, None).await;
        let Some((kubeconfig, client)) = secret.kubeconfig().zip(client) else {
            return Err(Error::failed(
                secret.obstacle().map_or("its Secret went meanwhile", |it| &it.message),
            ));
        };
        let remote = ClusterHandle::remote(&client, self.hub.progress);
        let id = secret::identify(&client, &source.secret_of(name))
            .await
            .map_err(|it| Error::failed(it.message))?;
        if let Some(recorded) = stored.and_then(Record::id_of).filter(|recorded| *recorded != id) {
            return Err(Error::failed(format!(
                "{remote} has the ID {id}, and the cluster that joined has {recorded}"
            )));
        }
        let Some(stored_account) = account.read(remote).await? else { return Ok(Strays::default()) };

        let slots = self.slots(source, &account, name);
        let found = match kubeconfig.is_the_hubs {
            true => markers::read_each(remote, &account, slots.keys()).await?,
            false => markers::list(remote, &account).await?.markers,
        };
        let strays = Strays::among(found, &slots, &account, self.hub).await?;
        strays.mark_adopted(remote).await?;
        if account.other_hub(&stored_account).is_some() {
            account.record_hub_id(remote).await?;
        }
        if let Some(stored) = stored {
            self.accept_address(stored, kubeconfig).await?;
            self.wake(&cluster_ref(name)).await?;
        }
        Ok(strays)
    }

    /// The slots of the cluster's rotations, and of the rotations that the source and its sets are yet to make.
    fn slots(&self, source: &ValidSource, account: &HubAccount, name: &str) -> Slots {
        let credential_rotation = names::credential_rotation(self.credential_namespace, name);
        let credential = Grant::for_credential(account, self.credential_namespace);
        let coming = source
            .grants
            .iter()
            .map(|grant| (grant, grant.set.rotation_for(name)))
            .chain([(&credential, credential_rotation)]);
        let mut slots: Slots = coming
            .flat_map(|(grant, rotation)| grant.markers(account).map(|it| (it, rotation.clone())))
            .collect();
        let own = self.rotations.iter().filter(|it| it.named_remote().is_some_and(|it| it.cluster == name));
        slots.extend(own.flat_map(|rotation| markers::slots_of(account, rotation)));
        slots
    }

    async fn accept_address(&self, stored: &RemoteCluster, kubeconfig: &Kubeconfig) -> Result<(), Error> {
        if kubeconfig.has_address_of(&stored.spec) {
            return Ok(());
        }
        let (object, server) = (cluster_ref(&stored.name_any()), &kubeconfig.server);
        let spec = json!({"server": server.url, "certificateAuthority": server.ca, "tlsServerName": server.tls_name});
        let patch = json!({"metadata": {"uid": stored.metadata.uid}, "spec": spec});
        let patched = self.hub.cluster.patch_object(&object, &patch).await;
        patched.map_err(self.hub.cannot(format!("change the address of {object}")))?;
        self.hub.did(format!("moved {object} from {} to {}", stored.spec.server, server.url));
        Ok(())
    }

    /// Has the operator look at a source's clusters, or at a cluster's rotations.
    async fn wake(&self, object: &ObjectRef) -> Result<(), Error> {
        let patch =
            json!({"metadata": {"annotations": {ADOPTED_AT: requester::request_id(self.hub.cluster)}}});
        self.hub
            .cluster
            .patch_object(object, &patch)
            .await
            .map_err(self.hub.cannot(format!("annotate {object}")))
    }

    /// Waits until the cluster has joined, and each rotation has taken its tokens in.
    async fn await_return(
        &self,
        source: &ValidSource,
        name: &str,
        mut strays: Strays,
    ) -> Result<Strays, Error> {
        self.waiter.until(|| self.readiness(source, name)).await?;
        let cluster = clusters::find(self.hub, name).await?;
        for rotation in strays.rotations() {
            let object = &rotation_ref(&rotation);
            let exists = || async { Ok::<_, Error>(self.hub.read::<IgnoredAny>(object).await?.is_some()) };
            if self.is_made_by_a_set(source, cluster.as_ref(), &rotation).await? {
                let waiting = || Readiness::Waiting(format!("its set has not made {object}"));
                self.waiter
                    .until(|| async { Ok(if exists().await? { Readiness::Done } else { waiting() }) })
                    .await?;
            } else if !exists().await? {
                strays.orphan(&rotation);
            }
        }
        strays.await_adoption(self.hub, self.waiter).await?;
        Ok(strays)
    }

    async fn is_made_by_a_set(
        &self,
        source: &ValidSource,
        cluster: Option<&RemoteCluster>,
        rotation: &ObjectKey,
    ) -> Result<bool, Error> {
        let Some(cluster) = cluster else { return Ok(false) };
        let mut sets = source.grants.iter().map(|grant| &grant.set);
        let Some(set) = sets.find(|set| set.rotation_for(&cluster.name_any()) == *rotation) else {
            return Ok(false);
        };
        let set =
            self.hub.cluster.read_set(set).await.map_err(self.hub.cannot(format!("read the set {set}")))?;
        Ok(set
            .and_then(|set| set.spec.ok())
            .is_some_and(|set| set.selects(cluster, Some(self.credential_namespace))))
    }

    async fn readiness(&self, source: &ValidSource, name: &str) -> Result<Readiness, Error> {
        let cluster: Option<RemoteCluster> = self.hub.read(&cluster_ref(name)).await?;
        let has_joined = |cluster: &RemoteCluster| {
            cluster.is_ready() && Record::of(cluster).is_some_and(|record| !record.is_joining)
        };
        if cluster.as_ref().is_some_and(has_joined) {
            return Ok(Readiness::Done);
        }
        let object = ObjectRef::new(API_VERSION, SOURCE_KIND, None, &source.name);
        let failures = self.hub.read::<Source>(&object).await?.into_iter().flat_map(|it| it.status.failures);
        let causes = some_of(failures.filter(|it| it.cluster == name).map(|it| format!(": {}", it.message)));
        Ok(Readiness::Waiting(format!("the operator has not joined {name}{causes}")))
    }
}
