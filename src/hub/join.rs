//! The plan for joining a cluster: what is to be on the hub and on the remote, or why that cannot work.

use std::collections::{BTreeMap, BTreeSet};

use k8s_openapi::api::core::v1::ServiceAccount;
use kube::ResourceExt;
use serde::Deserialize;

use super::{
    account::HubAccount,
    address::{CallersRoute, Overrides},
    identity::is_same_cluster,
    refusal::{Purpose, Refusal},
    remote::ReachedRemote,
    source::Grant,
};
use crate::{
    api::{
        Duration, Remote, RemoteCluster, RemoteClusterSpec, Target, TokenRotationSpec,
        names::{self, HUB_CREDENTIAL, HUB_ID, HUBS_NAMESPACE, ObjectKey},
    },
    consent,
    delivery::StoredSecret,
};

const DAY: u32 = 24 * 3600;
/// The lifetime of the hub's credential. Long, so that the hub can be down for weeks without being locked out.
const LIFETIME: Duration = Duration::from_secs(30 * DAY);

/// What becomes of the tokens that a hub of this name has on the remote.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Mode {
    /// They stay, and must be this hub's.
    Add,
    /// They are revoked.
    Replace,
    /// Each gets a grace period.
    Adopt,
}

#[derive(Clone, Debug)]
pub struct Request {
    /// The cluster's name on the hub.
    pub name: String,
    pub mode: Mode,
    /// The hub's name on the remote.
    pub hub_name: Option<String>,
    /// These are added to the namespaces that are allowed already.
    pub allowed_namespaces: Vec<String>,
    pub auth_cache_ttl: Option<Duration>,
    pub credential_namespace: String,
    /// These are added to the credential rotation's `secretLabels`.
    pub secret_labels: BTreeMap<String, String>,
    pub address: Overrides,
}

impl Request {
    pub fn credential_rotation(&self) -> ObjectKey {
        names::credential_rotation(&self.credential_namespace, &self.name)
    }

    /// The Secret with the hub's credential.
    pub fn secret(&self, stored: Option<&RemoteCluster>) -> ObjectKey {
        let credential_rotation = self.credential_rotation();
        credential_rotation
            .sibling(stored.map_or(&credential_rotation.name, |stored| &stored.spec.credential_secret_name))
    }
}

/// What both clusters hold.
pub struct Facts {
    /// As in `the hub https://k8s.example.com`.
    pub hub: String,
    pub stored: Option<RemoteCluster>,
    pub other_clusters: Vec<RemoteCluster>,
    pub has_credential_namespace: bool,
    pub stored_secret: Option<StoredSecret>,
    pub stored_rotation: Option<StoredSpec>,

    pub remote: ReachedRemote,
    pub route: CallersRoute,
    pub account: HubAccount,
    pub stored_account: Option<ServiceAccount>,
    /// The names of the hubs that have an account on the remote. Only an adoption needs them.
    pub hubs: Vec<String>,
    pub has_admission_policies: bool,
    pub is_for_a_source: bool,
}

/// Part of the spec of the rotation that has the credential rotation's name. The rest may be invalid.
#[derive(Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct StoredSpec {
    service_account_name: String,
    remote: Option<Remote>,
    #[serde(default)]
    suspend: bool,
    #[serde(default)]
    secret_labels: BTreeMap<String, String>,
}

#[derive(Debug)]
pub struct Plan {
    pub name: String,
    pub mode: Mode,
    pub account: HubAccount,
    pub service_account: ServiceAccount,
    pub is_account_stored: bool,
    /// The account has it, or is about to be made with it.
    pub is_hub_id_recorded: bool,
    pub cluster: RemoteCluster,
    /// The RemoteCluster records the ID of another cluster.
    pub has_changed: bool,
    pub secret: ObjectKey,
    pub credential_rotation: ObjectKey,
    pub rotation_spec: TokenRotationSpec,
    pub is_rotation_stored: bool,
    /// The stored credential rotation lacks some of its `secretLabels`.
    pub has_new_labels: bool,
}

pub fn plan(request: &Request, facts: &Facts) -> Result<Plan, Refusal> {
    let (stored, account) = (facts.stored.as_ref(), &facts.account);
    let (credential_rotation, secret) = (request.credential_rotation(), request.secret(stored));
    let name_on_remote = has_fixed_name(facts, &credential_rotation).then_some(HUB_CREDENTIAL);
    let stored_labels = facts.stored_rotation.iter().flat_map(|stored| stored.secret_labels.clone());
    let rotation_spec = TokenRotationSpec {
        secret_labels: stored_labels.chain(request.secret_labels.clone()).collect(),
        ..rotation_spec(&request.name, account, &secret, name_on_remote)
    };
    check_cluster(request, facts)?;
    check_account(request, facts)?;
    check_prerequisites(request, facts)?;
    check_names(facts, &credential_rotation, &rotation_spec, &secret)?;

    let known = stored.map(|stored| &stored.spec);
    // An address at which the operator has never met this cluster may be the mistake that is being corrected.
    let was_reached = is_same_cluster(stored.and_then(RemoteCluster::recorded_id), &facts.remote.id);
    let proven = known.filter(|_| was_reached);
    let (server, public) = request.address.resolve(&facts.route, proven)?;
    let namespaces: BTreeSet<_> =
        known.iter().flat_map(|spec| &spec.namespaces).chain(&request.allowed_namespaces).collect();
    let spec = RemoteClusterSpec {
        certificate_authority: server.ca,
        tls_server_name: server.tls_name,
        proxy_url: request.address.proxy_url(proven),
        public,
        namespaces: namespaces.into_iter().cloned().collect(),
        auth_cache_ttl: request.auth_cache_ttl.or(known.and_then(|spec| spec.auth_cache_ttl)),
        ..RemoteClusterSpec::new(server.url, &secret.name, account.name())
    };
    let kept_account = facts.stored_account.as_ref().filter(|_| request.mode != Mode::Replace);
    Ok(Plan {
        name: request.name.clone(),
        mode: request.mode,
        account: account.clone(),
        service_account: account.object(
            &credential_rotation.sibling(name_on_remote.unwrap_or(&credential_rotation.name)),
            kept_account,
        ),
        is_account_stored: facts.stored_account.is_some(),
        is_hub_id_recorded: facts.stored_account.iter().all(|it| it.annotations().contains_key(HUB_ID)),
        cluster: RemoteCluster::new(&request.name, spec),
        has_changed: facts.remote.must_be(stored, Purpose::Join).is_err(),
        secret,
        credential_rotation,
        has_new_labels: facts
            .stored_rotation
            .as_ref()
            .is_some_and(|stored| stored.secret_labels != rotation_spec.secret_labels),
        rotation_spec,
        is_rotation_stored: facts.stored_rotation.is_some(),
    })
}

/// A source gives the credential rotation the same name on every remote. A later `cluster add` keeps that name,
/// and so the markers, also if this hub has lost the rotation.
fn has_fixed_name(facts: &Facts, credential_rotation: &ObjectKey) -> bool {
    let entry = Grant::for_credential(&facts.account, &credential_rotation.namespace).consent(&facts.account);
    match &facts.stored_rotation {
        Some(stored) => stored.remote.iter().any(|remote| remote.name.as_deref() == Some(HUB_CREDENTIAL)),
        None => {
            facts.is_for_a_source
                || facts.stored_account.iter().any(|it| consent::covers(consent::of(it), &entry))
        }
    }
}

/// The operator replaces its token sooner where the remote grants less than three days.
fn rotation_spec(
    cluster: &str,
    account: &HubAccount,
    secret: &ObjectKey,
    name: Option<&str>,
) -> TokenRotationSpec {
    TokenRotationSpec {
        remote: Some(Remote {
            cluster: cluster.to_owned(),
            namespace: Some(HUBS_NAMESPACE.to_owned()),
            name: name.map(str::to_owned),
        }),
        lifetime: Some(LIFETIME),
        rotate_every: Some(Duration::from_secs(DAY)),
        secrets: Some(vec![Target { name: secret.name.clone(), ..Target::default() }]),
        ..TokenRotationSpec::new(account.name())
    }
}

fn check_cluster(request: &Request, facts: &Facts) -> Result<(), Refusal> {
    let (name, stored) = (request.name.clone(), facts.stored.as_ref());
    if request.mode != Mode::Add && stored.is_some_and(|stored| stored.metadata.deletion_timestamp.is_some())
    {
        return Err(Refusal::BeingDeleted { name });
    }
    if request.hub_name.as_ref().is_some_and(|given| given != facts.account.name()) {
        return Err(Refusal::HubRenamed { name, hub_name: facts.account.name().to_owned() });
    }
    if request.mode == Mode::Replace { Ok(()) } else { facts.remote.must_be(stored, Purpose::Join) }
}

fn check_account(request: &Request, facts: &Facts) -> Result<(), Refusal> {
    let (account, remote) = (facts.account.key.clone(), facts.remote.label.clone());
    let other_hub = facts.stored_account.as_ref().map(|stored| facts.account.other_hub(stored));
    match (request.mode, other_hub) {
        _ if facts.stored_account.as_ref().is_some_and(HubAccount::is_the_platforms) => {
            Err(Refusal::PlatformAccount { account, remote })
        }
        (Mode::Add, Some(Some(id))) => Err(Refusal::OtherHub { account, remote, id: id.to_owned() }),
        (Mode::Adopt, None) if facts.hubs.is_empty() || facts.stored.is_some() => {
            Err(Refusal::NothingToAdopt { account, remote })
        }
        (Mode::Adopt, None) => Err(Refusal::HubUnnamed { account, remote, hubs: facts.hubs.clone() }),
        _ => match facts.account.user_among(&facts.other_clusters, &facts.remote.id) {
            Some(other) => Err(Refusal::AlreadyAdded { remote, other: other.to_owned() }),
            None => Ok(()),
        },
    }
}

fn check_prerequisites(request: &Request, facts: &Facts) -> Result<(), Refusal> {
    if !facts.has_credential_namespace {
        let namespace = request.credential_namespace.clone();
        return Err(Refusal::NoCredentialNamespace { hub: facts.hub.clone(), namespace });
    }
    if !facts.has_admission_policies {
        return Err(Refusal::NoAdmissionPolicies { remote: facts.remote.label.clone() });
    }
    Ok(())
}

/// Refuses if the credential rotation's name or its Secret is someone else's.
fn check_names(
    facts: &Facts,
    credential_rotation: &ObjectKey,
    spec: &TokenRotationSpec,
    secret: &ObjectKey,
) -> Result<(), Refusal> {
    let (hub, rotation, secret) = (facts.hub.clone(), credential_rotation.clone(), secret.clone());
    if names::is_reserved(&secret.name) {
        return Err(Refusal::ReservedSecret { secret });
    }
    if facts
        .stored_secret
        .as_ref()
        .is_some_and(|stored| stored.creator().as_ref() != Some(credential_rotation))
    {
        return Err(Refusal::SecretTaken { secret, hub });
    }
    match &facts.stored_rotation {
        Some(it) if it.remote != spec.remote || it.service_account_name != spec.service_account_name => {
            Err(Refusal::RotationTaken { rotation, hub })
        }
        Some(it) if it.suspend => Err(Refusal::Suspended { rotation }),
        _ => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;

    use super::{Mode::*, *};
    use crate::{
        consent,
        delivery::Server,
        hub::testing::{account_of, cluster, message},
    };

    type Change = fn(&mut Request, &mut Facts);

    /// For a cluster that this hub has joined before.
    fn plan_after(mode: Mode, change: Change) -> Result<Plan, Refusal> {
        let mut request = Request {
            name: "prod".into(),
            mode,
            hub_name: None,
            allowed_namespaces: Vec::new(),
            auth_cache_ttl: None,
            credential_namespace: "system".into(),
            secret_labels: BTreeMap::new(),
            address: Overrides::default(),
        };
        let server = Server { url: "https://own.example".into(), ..Server::default() };
        let mut facts = Facts {
            hub: "the hub".into(),
            stored: Some(cluster("prod", Some("remote-id"))),
            other_clusters: vec![cluster("staging", Some("staging-id")), cluster("new", None)],
            has_credential_namespace: true,
            stored_secret: None,
            stored_rotation: None,
            remote: ReachedRemote { label: "the remote".into(), id: "remote-id".into() },
            route: CallersRoute { server, ..CallersRoute::default() },
            account: HubAccount::new(Some("ops"), "hub-id".into()),
            stored_account: Some(account_of("hub-id")),
            hubs: vec!["east".into()],
            has_admission_policies: true,
            is_for_a_source: false,
        };
        change(&mut request, &mut facts);
        plan(&request, &facts)
    }

    fn credential_rotation(cluster: &str, suspend: bool) -> Option<StoredSpec> {
        let remote = Remote { cluster: cluster.into(), namespace: Some(HUBS_NAMESPACE.into()), name: None };
        Some(StoredSpec {
            service_account_name: "ops".into(),
            remote: Some(remote),
            suspend,
            secret_labels: BTreeMap::new(),
        })
    }

    #[test]
    fn each_obstacle_is_refused_in_the_modes_that_cannot_mend_it() {
        const ALL: &[Mode] = &[Add, Replace, Adopt];
        let table: [(&[Mode], &str, Change); 17] = [
            (ALL, "is one that the cluster puts in every namespace", |_, f| {
                let mut builder = ServiceAccount::default();
                builder.metadata.name = Some("builder".into());
                f.stored_account = Some(builder);
            }),
            (&[Replace, Adopt], "is being deleted: finish that", |_, f| {
                f.stored.as_mut().unwrap().metadata.deletion_timestamp = Some(Time(Default::default()));
            }),
            (ALL, "this hub is called ops on prod", |r, _| r.hub_name = Some("east".into())),
            (&[Add, Adopt], "`tokenrotor cluster add prod --replace`", |_, f| f.remote.id = "new-id".into()),
            (&[Add], "another hub, with the ID east-id", |_, f| {
                f.stored_account = Some(account_of("east-id"))
            }),
            (&[Adopt], "nothing to adopt", |_, f| f.stored_account = None),
            (&[Adopt], "this one replaces: east", |_, f| (f.stored, f.stored_account) = (None, None)),
            (ALL, "already added as twin", |_, f| f.other_clusters.push(cluster("twin", Some("remote-id")))),
            (ALL, "the hub has no namespace system", |_, f| f.has_credential_namespace = false),
            (ALL, "needs Kubernetes 1.30", |_, f| f.has_admission_policies = false),
            (ALL, "would be in Secret system/cluster-a-ledger", |r, f| {
                (r.name, f.stored) = ("a-ledger".into(), None)
            }),
            (ALL, "was not made by this command", |_, f| f.stored_secret = Some(StoredSecret::default())),
            (ALL, "is for something else", |_, f| f.stored_rotation = credential_rotation("staging", false)),
            (ALL, "tokenrotor resume -n system cluster-prod", |_, f| {
                f.stored_rotation = credential_rotation("prod", true)
            }),
            (ALL, "no plain https address", |_, f| {
                (f.stored, f.route.server.url) = (None, "http://a".into())
            }),
            (ALL, "goes through a proxy", |_, f| (f.stored, f.route.uses_proxy) = (None, true)),
            (ALL, "insecure-skip-tls-verify", |_, f| {
                (f.stored, f.route.skips_tls_verification) = (None, true)
            }),
        ];
        for (modes, expected, change) in table {
            for mode in ALL {
                let said = plan_after(*mode, change).err().as_ref().map(message);
                assert_eq!(said.is_some(), modes.contains(mode), "{mode:?}, {expected}: {said:?}");
                assert!(said.as_ref().is_none_or(|said| said.contains(expected)), "{expected}: {said:?}");
            }
        }
    }

    #[test]
    fn a_stored_address_stays_only_if_the_operator_has_met_this_cluster_there() {
        let server = |mode, change| plan_after(mode, change).unwrap().cluster.spec.server;
        assert_eq!(server(Add, |_, f| f.route.uses_proxy = true), "https://stored.example");
        assert_eq!(server(Add, |_, f| f.stored = Some(cluster("prod", None))), "https://own.example");
        assert_eq!(server(Replace, |_, f| f.remote.id = "new-id".into()), "https://own.example");
        assert_eq!(server(Add, |r, _| r.address.server = Some("https://flag/".into())), "https://flag");
    }

    #[test]
    fn the_proxy_is_the_flags_or_the_stored_one_and_never_the_kubeconfigs() {
        fn store_one(_: &mut Request, facts: &mut Facts) {
            facts.stored.as_mut().unwrap().spec.proxy_url = Some("http://stored:1".into());
        }
        let table: [(Option<&str>, Change); 5] = [
            (None, |_, f| f.route.uses_proxy = true),
            (None, |r, f| (f.stored, f.route.uses_proxy, r.address.proxy) = (None, true, Some(None))),
            (Some("http://stored:1"), store_one),
            (None, |r, f| {
                store_one(r, f);
                r.address.proxy = Some(None);
            }),
            (Some("socks5://flag:1"), |r, f| {
                (f.stored, f.route.uses_proxy) = (None, true);
                r.address.proxy = Some(crate::url::ProxyUrl::parse("socks5h://flag:1").ok());
            }),
        ];
        for (expected, change) in table {
            assert_eq!(plan_after(Add, change).unwrap().cluster.spec.proxy_url.as_deref(), expected);
        }
    }

    #[test]
    fn allowed_namespaces_are_added_to_those_that_are_stored() {
        let plan = plan_after(Add, |r, f| {
            r.allowed_namespaces = vec!["ci".into(), "argocd".into()];
            f.stored.as_mut().unwrap().spec.namespaces = vec!["ci".into(), "flux".into()];
        });
        assert_eq!(plan.unwrap().cluster.spec.namespaces, ["argocd", "ci", "flux"]);
    }

    #[test]
    fn a_replaced_account_keeps_no_earlier_consent() {
        let consent = |mode| consent::of(&plan_after(mode, |_, _| ()).unwrap().service_account).to_owned();
        assert_eq!(consent(Add), "ops/system/earlier,ops/system/cluster-prod");
        assert_eq!(consent(Replace), "ops/system/cluster-prod");
    }
}
