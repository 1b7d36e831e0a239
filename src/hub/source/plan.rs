//! The next step for one cluster of a source. Only [`Step::Forget`] ends a token, and only for a cluster that does
//! not answer.

use std::collections::BTreeMap;

use kube::ResourceExt;

use super::{
    obstacle::{Obstacle, Reason},
    record::{Entry, GrantState, Record},
    spec::ValidSource,
};
use crate::{
    api::{
        ConditionStatus, RemoteCluster, RemoteClusterSpec,
        names::{self, FORCE_REMOVAL, SECRET_GONE, SOURCE_KIND, SOURCE_LABEL, SOURCE_RECORD},
    },
    delivery::{Address, Server},
};

pub struct Facts<'a> {
    pub source: &'a ValidSource,
    pub name: &'a str,
    pub cluster: Option<&'a RemoteCluster>,
    pub secret: &'a SourceSecret,
    pub done: &'a Done,
    /// This operator has found the cluster out of reach for long enough that it is no hiccup.
    pub is_long_away: bool,
}

/// The cluster's Secret, as a read by name found it.
pub enum SourceSecret {
    Selected {
        uid: String,
        labels: BTreeMap<String, String>,
        kubeconfig: Result<Kubeconfig, Obstacle>,
    },
    /// It exists, but is no longer the source's.
    Unselected,
    Gone,
    Unread(Obstacle),
}

/// All that a decision knows of a kubeconfig.
pub struct Kubeconfig {
    pub server: Server,
    /// Its token is of the hub's own account, which can set nothing up.
    pub is_the_hubs: bool,
}

impl SourceSecret {
    pub fn kubeconfig(&self) -> Option<&Kubeconfig> {
        let Self::Selected { kubeconfig, .. } = self else { return None };
        kubeconfig.as_ref().ok()
    }

    /// Why it gives no kubeconfig, although it should.
    pub fn obstacle(&self) -> Option<&Obstacle> {
        match self {
            Self::Selected { kubeconfig: Err(obstacle), .. } | Self::Unread(obstacle) => Some(obstacle),
            _ => None,
        }
    }
}

impl Kubeconfig {
    fn ca_hash(&self) -> String {
        format!("{:016x}", names::stable_hash(self.server.ca.as_deref().unwrap_or_default()))
    }

    /// A proxy may choose the server by its TLS name, so that name is part of the address.
    pub fn has_address_of(&self, spec: &RemoteClusterSpec) -> bool {
        Address::of(&self.server.url) == Address::of(&spec.server)
            && self.server.tls_name == spec.tls_server_name
    }
}

/// The results of the steps so far.
#[derive(Default)]
pub struct Done {
    /// The ID of the cluster that the kubeconfig leads to.
    pub id: Option<Result<String, Obstacle>>,
    pub join: Option<Result<(), Obstacle>>,
    /// The grants as they now are, and what stopped one.
    pub grants: Option<(Vec<Entry>, Option<Obstacle>)>,
}

#[derive(Debug)]
pub enum Step {
    /// Ask the kubeconfig's cluster for its ID.
    Identify,
    /// Give the hub a credential. A cluster without a RemoteCluster is set up first.
    Join { id: String },
    /// Work on the grants that are not applied. Without an administrator's kubeconfig, they can only be looked at.
    Grant { record: Record, as_administrator: bool },
    /// Store the labels, the annotations and the spec of this RemoteCluster.
    Update(Box<RemoteCluster>),
    /// Remove the RemoteCluster as `cluster remove --force` does.
    Forget(Forgetting),
    /// Nothing is to be done until something changes, or until an obstacle may have passed.
    Stop(Option<Obstacle>),
}

#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Forgetting {
    /// `forgetAfter` has passed.
    Destroyed,
    /// Its Secret was made again, for another cluster.
    Replaced,
}

pub fn next(facts: &Facts<'_>) -> Step {
    let Facts { source, name, .. } = *facts;
    match facts.cluster {
        None => first_join(facts).unwrap_or_else(|obstacle| Step::Stop(Some(obstacle))),
        Some(cluster) if source.made(cluster) => match Record::of(cluster) {
            Some(record) => Planner { facts, cluster, record }.next(),
            None => Step::Stop(Some(Reason::NameTaken.because(format!(
                "RemoteCluster {name} has lost its annotation {SOURCE_RECORD}, so it is left as it is: put that back, \
                 or remove the cluster"
            )))),
        },
        Some(_) => Step::Stop(matches!(facts.secret, SourceSecret::Selected { .. }).then(|| {
            Reason::NameTaken.because(format!(
                "RemoteCluster {name} exists, and {SOURCE_KIND} {} did not make it: leave Secret {} out of the \
                 source, or remove that cluster",
                source.name,
                source.secret_of(name),
            ))
        })),
    }
}

fn first_join(Facts { secret, done, .. }: &Facts<'_>) -> Result<Step, Obstacle> {
    if secret.kubeconfig().is_none() {
        return Ok(Step::Stop(secret.obstacle().cloned()));
    }
    Ok(match (done.id.clone().transpose()?, done.join.clone().transpose()?) {
        (None, _) => Step::Identify,
        (Some(id), None) => Step::Join { id },
        (Some(_), Some(())) => Step::Stop(None),
    })
}

/// The RemoteCluster for a cluster that is about to join. It allows a set's namespace only once the set's grant is
/// applied, so that no rotation begins by stalling.
pub fn new_cluster(
    source: &ValidSource,
    name: &str,
    secret: &SourceSecret,
    id: &str,
    spec: RemoteClusterSpec,
) -> Option<RemoteCluster> {
    let SourceSecret::Selected { uid, labels, kubeconfig: Ok(kubeconfig) } = secret else { return None };
    let mut labels = source.labels(labels);
    let mut record = Record {
        cluster_id: id.to_owned(),
        secret: source.secret_of(name),
        secret_uid: uid.clone(),
        is_provisioned: kubeconfig.is_the_hubs,
        is_joining: true,
        labels: labels.keys().cloned().collect(),
        forget_after: source.forget_after,
        ca: kubeconfig.ca_hash(),
        grants: Vec::new(),
    };
    record.start_over(&source.grants);
    labels.insert(SOURCE_LABEL.to_owned(), names::label_value(&source.name));
    let mut cluster =
        RemoteCluster::new(name, RemoteClusterSpec { forget_after: source.forget_after, ..spec });
    cluster.metadata.labels = Some(labels);
    record.store_in(&mut cluster);
    Some(cluster)
}

/// For a RemoteCluster that the source made.
struct Planner<'a> {
    facts: &'a Facts<'a>,
    cluster: &'a RemoteCluster,
    record: Record,
}

/// Where the kubeconfig leads.
enum Lead<'a> {
    /// There is no Secret to ask, or nobody has asked yet.
    Unknown,
    /// To the recorded cluster, at its address.
    Here(&'a Kubeconfig),
    /// To the recorded cluster, by that cluster's word, at another address.
    Moved(&'a Kubeconfig),
    Elsewhere(&'a Kubeconfig),
    Nowhere(&'a Obstacle),
}

impl<'a> Planner<'a> {
    fn next(&self) -> Step {
        let (done, lead) = (self.facts.done, self.lead());
        let is_deleted = self.cluster.metadata.deletion_timestamp.is_some();
        if is_deleted && self.cluster.annotations().contains_key(FORCE_REMOVAL) {
            return Step::Stop(None);
        }
        if let Some(cause) = self.cause_to_forget(&lead) {
            return Step::Forget(cause);
        }
        let (wanted, record) = self.wanted(&lead);
        if wanted != *self.cluster {
            return Step::Update(Box::new(wanted));
        }
        if done.id.is_none() && self.needs_the_kubeconfig() {
            return Step::Identify;
        }
        if !is_deleted && matches!(lead, Lead::Here(_)) && record.is_joining && done.join.is_none() {
            return Step::Join { id: record.cluster_id };
        }
        if !is_deleted && self.can_work_on_grants(&record, &lead) {
            return Step::Grant { record, as_administrator: is_an_administrators(&lead) };
        }
        Step::Stop(self.obstacle(&lead))
    }

    fn lead(&self) -> Lead<'a> {
        let Some(kubeconfig) = self.facts.secret.kubeconfig() else {
            return self.facts.secret.obstacle().map_or(Lead::Unknown, Lead::Nowhere);
        };
        match &self.facts.done.id {
            None => Lead::Unknown,
            Some(Err(obstacle)) => Lead::Nowhere(obstacle),
            Some(Ok(id)) if id != self.cluster_id() => Lead::Elsewhere(kubeconfig),
            Some(Ok(_)) if kubeconfig.has_address_of(&self.cluster.spec) => Lead::Here(kubeconfig),
            Some(Ok(_)) => Lead::Moved(kubeconfig),
        }
    }

    /// The kubeconfig is used only for a change or a repair.
    fn needs_the_kubeconfig(&self) -> bool {
        let has_work = self.record.is_joining || self.record.has_open_grants() || self.is_locked_out();
        self.facts.secret.kubeconfig().is_some()
            && (has_work || self.has_fault(&["ClusterChanged"]) || self.has_another_kubeconfig())
    }

    /// Whether the Secret may lead elsewhere than it did.
    fn has_another_kubeconfig(&self) -> bool {
        let SourceSecret::Selected { uid, kubeconfig, .. } = self.facts.secret else { return false };
        *uid != self.record.secret_uid
            || kubeconfig
                .as_ref()
                .is_ok_and(|it| !it.has_address_of(&self.cluster.spec) || self.has_a_new_ca(it))
    }

    fn has_a_new_ca(&self, kubeconfig: &Kubeconfig) -> bool {
        kubeconfig.ca_hash() != self.record.ca
            || self.has_fault(&["Untrusted"])
                && kubeconfig.server.ca != self.cluster.spec.certificate_authority
    }

    fn cause_to_forget(&self, lead: &Lead<'_>) -> Option<Forgetting> {
        match (self.facts.secret, lead) {
            (SourceSecret::Gone, _) => {
                let (limit, counted) =
                    (self.facts.source.forget_after?, self.cluster.status.as_ref()?.unreachable_for?);
                (self.has_fault(&["Unreachable"]) && counted >= limit).then_some(Forgetting::Destroyed)
            }
            (SourceSecret::Selected { uid, .. }, Lead::Elsewhere(kubeconfig)) => {
                let has_its_name = self.facts.source.secret_of(self.facts.name) == self.record.secret;
                let was_made_again = has_its_name && *uid != self.record.secret_uid;
                (was_made_again && self.no_longer_answers(kubeconfig)).then_some(Forgetting::Replaced)
            }
            _ => None,
        }
    }

    /// `other` leads to another cluster. If it has this cluster's address, it shows who answers there now.
    fn no_longer_answers(&self, other: &Kubeconfig) -> bool {
        let is_silent = self.has_fault(&["Unreachable", "Untrusted", "ClusterChanged"]);
        match other.has_address_of(&self.cluster.spec) {
            true => is_silent || self.has_fault(&["Unauthorized", "CredentialMissing"]),
            false => is_silent && self.facts.is_long_away,
        }
    }

    /// The record as it should be stored now, but for what [`Self::wanted`] adds.
    fn progress(&self, lead: &Lead<'_>) -> Record {
        let Facts { source, name, secret, done, .. } = *self.facts;
        let mut record = self.record.clone();
        // `cluster add --replace` has accepted another cluster.
        if record.cluster_id != self.cluster_id() {
            record.cluster_id = self.cluster_id().to_owned();
            record.start_over(&source.grants);
        }
        if let Some((grants, _)) = &done.grants {
            record.grants.clone_from(grants);
        }
        record.declare(&source.grants);
        if let (Lead::Here(_), SourceSecret::Selected { uid, .. }) = (lead, secret) {
            (record.secret, record.secret_uid) = (source.secret_of(name), uid.clone());
            record.is_joining |= self.is_locked_out() && done.join.is_none();
            record.is_provisioned &= !(is_an_administrators(lead) && record.has_open_grants());
        }
        // One write then ends the join and lets the sets in.
        if done.join == Some(Ok(())) && !self.can_work_on_grants(&record, lead) {
            record.is_joining = false;
        }
        record
    }

    /// The RemoteCluster as it should be stored now, and its record. What someone else has added stays.
    fn wanted(&self, lead: &Lead<'_>) -> (RemoteCluster, Record) {
        let (source, mut cluster, mut record) =
            (self.facts.source, self.cluster.clone(), self.progress(lead));
        let labels = source.labels(self.labels_to_copy(lead).unwrap_or(self.cluster.labels()));
        cluster.labels_mut().retain(|key, _| !record.labels.contains(key));
        record.labels = labels.keys().cloned().collect();
        cluster.labels_mut().extend(labels);

        let [before, declared] = [&self.record, &record].map(|it| it.namespaces(GrantState::is_declared));
        let namespaces = &mut cluster.spec.namespaces;
        namespaces.retain(|namespace| declared.contains(namespace) || !before.contains(namespace));
        let mut missing = record.namespaces(GrantState::lets_the_set_in);
        missing.retain(|namespace| !namespaces.contains(namespace));
        namespaces.extend(missing);

        if let Lead::Here(kubeconfig) = lead
            && self.has_a_new_ca(kubeconfig)
        {
            (cluster.spec.certificate_authority, record.ca) =
                (kubeconfig.server.ca.clone(), kubeconfig.ca_hash());
        }
        if record.forget_after != source.forget_after {
            (cluster.spec.forget_after, record.forget_after) = (source.forget_after, source.forget_after);
        }
        match self.facts.secret {
            SourceSecret::Gone => {
                _ = cluster.annotations_mut().insert(SECRET_GONE.to_owned(), "true".to_owned())
            }
            SourceSecret::Unread(_) => {}
            _ => _ = cluster.annotations_mut().remove(SECRET_GONE),
        }
        record.store_in(&mut cluster);
        (cluster, record)
    }

    /// A Secret that may stand for another cluster must not move this one to another stage.
    fn labels_to_copy(&self, lead: &Lead<'_>) -> Option<&'a BTreeMap<String, String>> {
        let SourceSecret::Selected { labels, .. } = self.facts.secret else { return None };
        let is_this_clusters = match lead {
            Lead::Elsewhere(_) => false,
            Lead::Here(_) => true,
            _ => !self.has_another_kubeconfig(),
        };
        is_this_clusters.then_some(labels)
    }

    fn can_work_on_grants(&self, record: &Record, lead: &Lead<'_>) -> bool {
        let done = self.facts.done;
        let is_reached = is_an_administrators(lead) || self.is_ready() || done.join == Some(Ok(()));
        record.has_open_grants() && done.grants.is_none() && is_reached && !matches!(done.join, Some(Err(_)))
    }

    fn obstacle(&self, lead: &Lead<'_>) -> Option<Obstacle> {
        let Facts { source, name, done, .. } = *self.facts;
        let (secret, known) = (source.secret_of(name), &self.cluster.spec.server);
        let of_the_kubeconfig = match lead {
            Lead::Unknown | Lead::Here(_) => None,
            Lead::Moved(Kubeconfig { server, .. }) => Some(Reason::AddressChanged.because(format!(
                "Secret {secret} has the address {}, and the hub stays with {known}: if the cluster has moved, run \
                 `tokenrotor cluster adopt {name}`",
                server.url,
            ))),
            Lead::Elsewhere(_) => Some(Reason::ClusterChanged.because(format!(
                "Secret {secret} leads to another cluster than the one that joined: the new cluster takes the name if \
                 the Secret was deleted and made again, once the old one no longer answers"
            ))),
            // A short-lived kubeconfig is enough to join, so it is no fault that one has expired since.
            Lead::Nowhere(obstacle) if obstacle.reason == Reason::KubeconfigRefused && self.is_ready() => None,
            Lead::Nowhere(obstacle) => Some((*obstacle).clone()),
        };
        let of_the_join = match &done.join {
            Some(Ok(())) if self.is_locked_out() => {
                Some(Reason::JoinFailed.because("the hub has a new credential, but the cluster is not ready"))
            }
            None if self.record.is_joining && self.is_ready() => Some(Reason::JoinFailed.because(format!(
                "a join was cut short, and its first token may work for up to an hour: to end the join, put a working \
                 kubeconfig in Secret {secret}"
            ))),
            join => join.clone().and_then(Result::err),
        };
        of_the_join.or(of_the_kubeconfig).or(done.grants.as_ref().and_then(|(_, obstacle)| obstacle.clone()))
    }

    /// The status may be lost, or not be written yet.
    fn cluster_id(&self) -> &str {
        self.cluster.recorded_id().unwrap_or(&self.record.cluster_id)
    }

    fn is_ready(&self) -> bool {
        self.cluster.ready().is_some_and(|ready| ready.status == ConditionStatus::True)
    }

    /// A deleted cluster loses its credential as the last step of its removal.
    fn is_locked_out(&self) -> bool {
        self.has_fault(&["Unauthorized", "CredentialMissing"])
            && self.cluster.metadata.deletion_timestamp.is_none()
    }

    fn has_fault(&self, reasons: &[&str]) -> bool {
        self.cluster.ready().is_some_and(|ready| reasons.contains(&&*ready.reason))
    }
}

fn is_an_administrators(lead: &Lead<'_>) -> bool {
    matches!(lead, Lead::Here(Kubeconfig { is_the_hubs: false, .. }))
}
