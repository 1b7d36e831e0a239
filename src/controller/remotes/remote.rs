//! One RemoteCluster at one address: its latest copy, the way to it, and what its monitor last saw.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use kube::ResourceExt;
use serde::Deserialize;
use serde_json::Value;
use tokio::sync::{Notify, SetOnce};

use crate::{
    api::{
        RemoteCluster, RemoteClusterSpec,
        names::{FORMER_ACCOUNTS, is_name, shorten},
    },
    cluster::{HubCredential, RemoteServer},
    delivery::StoredSecret,
    rotation::{Problem, Reason},
    time::Time,
};

pub struct Remote {
    pub name: String,
    pub server: Result<RemoteServer, Problem>,
    /// Absent if the spec is so broken that it does not name the hub.
    pub(super) hub: Option<String>,
    state: Mutex<State>,
    pub(super) rechecks: Notify,
    /// The RemoteCluster is gone, or has another address.
    pub(super) ended: SetOnce<()>,
}

struct State {
    object: Arc<RemoteCluster>,
    observation: Option<Observation>,
    is_restore_suspected: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Observation {
    /// Why the cluster cannot be used.
    pub problem: Option<Problem>,
    /// When the hub loses its way in, unless the credential is renewed first.
    pub locked_out_at: Option<Time>,
}

/// A RemoteCluster as the server sent it.
#[derive(Deserialize)]
#[serde(try_from = "Value")]
pub(super) struct Received {
    /// With a stand-in for a spec that does not parse, so that the object can still be reported on.
    pub object: RemoteCluster,
    hub: Option<String>,
    unparsed: Option<String>,
}

impl TryFrom<Value> for Received {
    type Error = serde_json::Error;

    fn try_from(mut json: Value) -> Result<Self, Self::Error> {
        if let Some(metadata) = json.get_mut("metadata").and_then(Value::as_object_mut) {
            metadata.remove("managedFields");
        }
        let hub = json["spec"]["hub"].as_str().filter(|hub| is_name(hub)).map(str::to_owned);
        let error = match serde_path_to_error::deserialize(&json) {
            Ok(object) => return Ok(Self { object, hub, unparsed: None }),
            Err(error) => format!("{}: {}", error.path(), shorten(&error.inner().to_string(), 320)),
        };
        let object = RemoteCluster {
            metadata: Deserialize::deserialize(&json["metadata"])?,
            spec: stand_in(hub.as_deref()),
            status: Deserialize::deserialize(&json["status"]).ok(),
        };
        Ok(Self { object, hub, unparsed: Some(error) })
    }
}

impl Remote {
    pub(super) fn new(Received { object, hub, unparsed }: Received) -> Self {
        let name = object.name_any();
        let server = unparsed.map_or_else(|| RemoteServer::new(&object.spec), Err);
        Self {
            server: server
                .map_err(|cause| Reason::InvalidSpec.because(format!("RemoteCluster {name}: {cause}"))),
            name,
            hub,
            state: Mutex::new(State {
                object: Arc::new(object),
                observation: None,
                is_restore_suspected: false,
            }),
            rechecks: Notify::new(),
            ended: SetOnce::new(),
        }
    }

    pub fn object(&self) -> Arc<RemoteCluster> {
        self.state().object.clone()
    }

    pub fn observation(&self) -> Option<Observation> {
        self.state().observation.clone()
    }

    pub fn recheck(&self) {
        self.rechecks.notify_one();
    }

    /// Whether the connections, the clock and the credential in use also serve this copy.
    pub(super) fn serves(&self, Received { object, hub, unparsed }: &Received) -> bool {
        fn way(RemoteCluster { metadata, spec, .. }: &RemoteCluster) -> impl PartialEq {
            let address = (&spec.server, &spec.certificate_authority, &spec.tls_server_name);
            (&metadata.uid, address, &spec.credential_secret_name)
        }
        let known = self.object();
        way(&known) == way(object)
            && self.hub == *hub
            && (unparsed.is_none() || known.metadata.generation == object.metadata.generation)
    }

    /// Takes a copy unless a later one is known. A list is always taken, since a restore of etcd takes
    /// versions back. Returns whether more has changed than the monitor's own report.
    pub(super) fn update(&self, object: RemoteCluster, is_listed: bool) -> bool {
        fn asked(cluster: &RemoteCluster) -> impl PartialEq {
            let metadata = &cluster.metadata;
            let is_deleted = metadata.deletion_timestamp.is_some();
            (metadata.generation, is_deleted, &metadata.annotations, cluster.recorded_id())
        }
        let version = |cluster: &RemoteCluster| cluster.resource_version()?.parse::<u64>().ok();
        let known = &mut self.state().object;
        if !is_listed && version(known) > version(&object) {
            return false;
        }
        let is_news = asked(known) != asked(&object);
        *known = Arc::new(object);
        is_news
    }

    /// Returns whether the reach has changed.
    pub(super) fn observe(&self, observation: Option<Observation>) -> bool {
        let known = &mut self.state().observation;
        let is_news =
            known.as_ref().map(|seen| &seen.problem) != observation.as_ref().map(|seen| &seen.problem);
        *known = observation;
        is_news
    }

    /// A credential from a cluster that the RemoteCluster named before may still work there.
    pub(super) fn may_be_shown(&self, credential: &HubCredential) -> bool {
        let object = self.object();
        let former = object.annotations().get(FORMER_ACCOUNTS).into_iter().flat_map(|uids| uids.split(','));
        !former.into_iter().any(|uid| Some(uid) == credential.account_uid())
    }

    /// A rotation has found a marker back or gone, so the next check has the others looked at too.
    pub fn suspect_restore(&self) {
        self.state().is_restore_suspected = true;
    }

    pub(super) fn take_suspicion(&self) -> bool {
        std::mem::take(&mut self.state().is_restore_suspected)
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

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// For a spec that cannot be read. It names no address and no credential, so nothing is called.
fn stand_in(hub: Option<&str>) -> RemoteClusterSpec {
    RemoteClusterSpec::new("", "", hub.unwrap_or_default())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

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
        assert_eq!((remote.object().spec.hub.as_str(), remote.object().recorded_id()), ("ops", Some("id")));
        assert!(!remote.serves(&received(2, &json!({}))));
    }

    #[tokio::test]
    async fn a_spec_may_be_too_broken_to_name_the_hub() {
        for (hub, expected) in [(json!("ops"), Some("ops")), (json!(7), None), (json!(""), None)] {
            let remote = Remote::new(received(1, &json!({"authCacheTTL": "soon", "hub": hub})));
            assert_eq!(remote.hub.as_deref(), expected);
        }
    }

    #[tokio::test]
    async fn a_credential_in_use_is_not_taken_along_to_another_address() {
        let remote = Remote::new(received(1, &json!({})));
        assert!(remote.serves(&received(2, &json!({"namespaces": ["ci"], "authCacheTTL": "1m"}))));
        for field in ["server", "certificateAuthority", "tlsServerName", "credentialSecretName"] {
            assert!(!remote.serves(&received(2, &json!({field: "other"}))), "{field}");
        }
    }
}
