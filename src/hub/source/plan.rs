//! The next step for one cluster of a source. Only [`Step::Forget`] ends a token, and only for a cluster that does
//! not answer.

use kube::ResourceExt;

use super::{
    facts::{Facts, Kubeconfig, SourceSecret},
    obstacle::{Obstacle, Reason},
    record::Record,
};
use crate::api::{
    RemoteCluster,
    names::{FORCE_REMOVAL, SOURCE_KIND, SOURCE_RECORD},
};

/// The reasons of a RemoteCluster's condition `Ready` which say that the hub has no working credential.
const LOCKED_OUT: &[&str] = &["Unauthorized", "CredentialMissing"];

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

/// For a RemoteCluster that the source made.
pub(super) struct Planner<'a> {
    pub facts: &'a Facts<'a>,
    pub cluster: &'a RemoteCluster,
    pub record: Record,
}

/// Where the kubeconfig leads.
pub(super) enum Lead<'a> {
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
    pub(super) fn has_another_kubeconfig(&self) -> bool {
        let SourceSecret::Selected { uid, kubeconfig, .. } = self.facts.secret else { return false };
        *uid != self.record.secret_uid
            || kubeconfig
                .as_ref()
                .is_ok_and(|it| !it.has_address_of(&self.cluster.spec) || self.has_a_new_ca(it))
    }

    pub(super) fn has_a_new_ca(&self, kubeconfig: &Kubeconfig) -> bool {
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
            true => is_silent || self.has_fault(LOCKED_OUT),
            false => is_silent && self.facts.is_long_away,
        }
    }

    pub(super) fn can_work_on_grants(&self, record: &Record, lead: &Lead<'_>) -> bool {
        let done = self.facts.done;
        let is_reached = is_an_administrators(lead) || self.cluster.is_ready() || done.join == Some(Ok(()));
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
            Lead::Nowhere(obstacle) if obstacle.reason == Reason::KubeconfigRefused && self.cluster.is_ready() => None,
            Lead::Nowhere(obstacle) => Some((*obstacle).clone()),
        };
        let of_the_join = match &done.join {
            Some(Ok(())) if self.is_locked_out() => {
                Some(Reason::JoinFailed.because("the hub has a new credential, but the cluster is not ready"))
            }
            None if self.record.is_joining && self.cluster.is_ready() => Some(Reason::JoinFailed.because(format!(
                "a join was cut short, and its first token may work for up to an hour: to end the join, put a working \
                 kubeconfig in Secret {secret}"
            ))),
            join => join.clone().and_then(Result::err),
        };
        of_the_join.or(of_the_kubeconfig).or(done.grants.as_ref().and_then(|(_, obstacle)| obstacle.clone()))
    }

    /// The status may be lost, or not be written yet.
    pub(super) fn cluster_id(&self) -> &str {
        self.cluster.recorded_id().unwrap_or(&self.record.cluster_id)
    }

    /// A deleted cluster loses its credential as the last step of its removal.
    pub(super) fn is_locked_out(&self) -> bool {
        self.has_fault(LOCKED_OUT) && self.cluster.metadata.deletion_timestamp.is_none()
    }

    fn has_fault(&self, reasons: &[&str]) -> bool {
        self.cluster.ready().is_some_and(|ready| reasons.contains(&&*ready.reason))
    }
}

pub(super) fn is_an_administrators(lead: &Lead<'_>) -> bool {
    matches!(lead, Lead::Here(Kubeconfig { is_the_hubs: false, .. }))
}
