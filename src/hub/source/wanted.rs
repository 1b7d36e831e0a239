//! What a source's RemoteCluster should look like.

use std::collections::BTreeMap;

use kube::ResourceExt;

use super::{
    facts::{Facts, SourceSecret},
    plan::{Lead, Planner, is_an_administrators},
    record::{GrantState, Record},
    spec::ValidSource,
};
use crate::api::{
    RemoteCluster, RemoteClusterSpec,
    names::{self, SECRET_GONE, SOURCE_LABEL},
};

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

impl<'a> Planner<'a> {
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
    pub(super) fn wanted(&self, lead: &Lead<'_>) -> (RemoteCluster, Record) {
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
}
