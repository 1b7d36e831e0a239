//! One RemoteCluster at one address: its latest copy, the way to it, and what its monitor last saw.

use std::{sync::Arc, time::Instant};

use parking_lot::Mutex;
use tokio::sync::{Notify, SetOnce};

use super::object::{ClusterObject, Received};
use crate::{
    api::{RemoteCluster, names::FORMER_ACCOUNTS},
    cluster::{HubCredential, RemoteServer},
    delivery::StoredSecret,
    hub::forget::{Finding, Witness},
    rotation::{Problem, Reason},
    time::Time,
};

pub struct Remote {
    pub name: String,
    pub server: Result<RemoteServer, Problem>,
    is_flawed: bool,
    state: Mutex<State>,
    pub(super) rechecks: Notify,
    /// The RemoteCluster is gone, or has another address.
    pub(super) ended: SetOnce<()>,
}

struct State {
    object: ClusterObject,
    observation: Option<Observation>,
    last_check: Witness,
    /// Since when this operator has found it out of reach.
    away_since: Option<Instant>,
    is_restore_suspected: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Observation {
    /// Why the cluster cannot be used.
    pub problem: Option<Problem>,
    /// When the hub loses its way in, unless the credential is renewed first.
    pub locked_out_at: Option<Time>,
}

impl Remote {
    pub(super) fn new(Received { object, flaw }: Received) -> Self {
        let (name, is_flawed) = (object.name().to_owned(), flaw.is_some());
        let server = match (flaw, object.spec()) {
            (None, Some(spec)) => RemoteServer::new(spec),
            (flaw, _) => Err(flaw.unwrap_or_else(|| "its spec cannot be read".to_owned())),
        };
        Self {
            server: server
                .map_err(|cause| Reason::InvalidSpec.because(format!("RemoteCluster {name}: {cause}"))),
            name,
            is_flawed,
            state: Mutex::new(State {
                object,
                observation: None,
                last_check: None,
                away_since: None,
                is_restore_suspected: false,
            }),
            rechecks: Notify::new(),
            ended: SetOnce::new(),
        }
    }

    pub fn object(&self) -> ClusterObject {
        self.state.lock().object.clone()
    }

    /// The way to the cluster and the copy to go by, or why the cluster cannot be called.
    pub(super) fn usable(&self) -> Result<(&RemoteServer, Arc<RemoteCluster>), Problem> {
        let server = self.server.as_ref().map_err(Clone::clone)?;
        let unread =
            || Reason::InvalidSpec.because(format!("the spec of RemoteCluster {} cannot be read", self.name));
        Ok((server, self.object().whole().cloned().ok_or_else(unread)?))
    }

    pub(super) fn last_check(&self) -> Witness {
        self.state.lock().last_check
    }

    pub(super) fn checked(&self, finding: Finding, started_at: Instant) {
        self.state.lock().last_check = Some((finding, started_at));
    }

    pub fn away_since(&self) -> Option<Instant> {
        self.state.lock().away_since
    }

    pub fn observation(&self) -> Option<Observation> {
        self.state.lock().observation.clone()
    }

    pub fn recheck(&self) {
        self.rechecks.notify_one();
    }

    /// Whether the connections, the clock and the credential in use also serve this copy.
    pub(super) fn serves(&self, Received { object, flaw }: &Received) -> bool {
        fn way(object: &ClusterObject) -> impl PartialEq {
            let way = object.spec().map(|spec| {
                let address =
                    (&spec.server, &spec.certificate_authority, &spec.tls_server_name, &spec.proxy_url);
                (address, &spec.credential_secret_name, &spec.hub)
            });
            (&object.metadata().uid, way)
        }
        let known = self.object();
        way(&known) == way(object)
            && self.is_flawed == flaw.is_some()
            && (!self.is_flawed || known.metadata().generation == object.metadata().generation)
    }

    /// Takes a copy unless a later one is known. A list is always taken, since a restore of etcd takes
    /// versions back. Returns whether more has changed than the monitor's own report.
    pub(super) fn update(&self, object: ClusterObject, is_listed: bool) -> bool {
        fn asked(cluster: &ClusterObject) -> impl PartialEq {
            let metadata = cluster.metadata();
            (metadata.generation, cluster.is_deleted(), &metadata.annotations, cluster.recorded_id())
        }
        let version =
            |cluster: &ClusterObject| cluster.metadata().resource_version.as_ref()?.parse::<u64>().ok();
        let known = &mut self.state.lock().object;
        if !is_listed && version(known) > version(&object) {
            return false;
        }
        let is_news = asked(known) != asked(&object);
        *known = object;
        is_news
    }

    /// Returns whether the reach has changed.
    pub(super) fn observe(&self, observation: Option<Observation>) -> bool {
        let State { observation: known, away_since, .. } = &mut *self.state.lock();
        let is_away = observation.as_ref().is_some_and(|seen| seen.problem.is_some());
        *away_since = is_away.then(|| away_since.unwrap_or_else(Instant::now));
        let is_news =
            known.as_ref().map(|seen| &seen.problem) != observation.as_ref().map(|seen| &seen.problem);
        *known = observation;
        is_news
    }

    /// Whether the credential may be sent to this cluster. A credential from a cluster that the RemoteCluster
    /// named before must not be, since it may still work there.
    pub(super) fn may_be_shown(&self, credential: &HubCredential) -> bool {
        let object = self.object();
        let mut former = object.annotation(FORMER_ACCOUNTS).into_iter().flat_map(|uids| uids.split(','));
        !former.any(|uid| Some(uid) == credential.account_uid())
    }

    /// A rotation has found a marker back or gone, so the next check has the others looked at too.
    pub fn suspect_restore(&self) {
        self.state.lock().is_restore_suspected = true;
    }

    pub(super) fn take_suspicion(&self) -> bool {
        std::mem::take(&mut self.state.lock().is_restore_suspected)
    }

    pub(super) fn use_credential(&self, secret: &StoredSecret) {
        if let Ok(server) = &self.server
            && let Ok(credential) = HubCredential::read(secret)
            && self.may_be_shown(&credential)
            && let Ok(login) = server.login(credential)
        {
            server.put_to_use(login);
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn received(generation: i64, changed: &Value) -> Received {
        let mut spec =
            json!({"server": "https://prod.example.com", "credentialSecretName": "c", "hub": "ops"});
        spec.as_object_mut().unwrap().extend(changed.as_object().unwrap().clone());
        let metadata = json!({"name": "prod", "uid": "u", "generation": generation});
        json!({"metadata": metadata, "spec": spec, "status": {"clusterID": "id"}}).try_into().unwrap()
    }

    #[tokio::test]
    async fn a_spec_that_does_not_parse_is_named_by_its_field_and_keeps_the_hub_and_the_recorded_id() {
        let remote = Remote::new(received(1, &json!({"authCacheTTL": "soon"})));
        let problem = remote.server.as_ref().err().unwrap();
        assert_eq!(problem.reason, Reason::InvalidSpec);
        assert!(problem.to_string().starts_with("RemoteCluster prod: spec.authCacheTTL: "), "{problem}");
        let object = remote.object();
        assert_eq!((object.spec().unwrap().hub.as_str(), object.recorded_id()), ("ops", Some("id")));
        assert!(!remote.serves(&received(2, &json!({}))));
    }

    #[tokio::test]
    async fn a_spec_may_be_too_broken_to_name_the_hub() {
        for (hub, expected) in [(json!("ops"), Some("ops")), (json!(7), None), (json!(""), None)] {
            let remote = Remote::new(received(1, &json!({"authCacheTTL": "soon", "hub": hub})));
            let object = remote.object();
            assert_eq!((object.spec().map(|spec| &*spec.hub), object.recorded_id()), (expected, Some("id")));
            assert!(remote.usable().is_err());
        }
    }

    #[tokio::test]
    async fn a_credential_in_use_is_not_taken_along_to_another_address() {
        let remote = Remote::new(received(1, &json!({})));
        assert!(remote.serves(&received(2, &json!({"namespaces": ["ci"], "authCacheTTL": "1m"}))));
        for field in ["server", "certificateAuthority", "tlsServerName", "proxyURL", "credentialSecretName"] {
            assert!(!remote.serves(&received(2, &json!({field: "other"}))), "{field}");
        }
    }
}
