//! What is to be done for one set. Only the deletion of the set or of a RemoteCluster deletes a rotation.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use super::{
    anchor::Anchor,
    draft::{Check, Digest, Digests, Draft, Template},
    member::{self, LABELS, Member, Membership},
    spec::Set,
    stages::{Place, Rollout},
    status::{Obstacle, Reason, Tally},
};
use crate::{
    api::{
        RemoteCluster, TokenRotationSetStatus,
        names::{ObjectKey, SET_FINALIZER},
    },
    time::Time,
};

pub struct Facts<'a> {
    pub set: &'a Set,
    /// Unless the set is deleted, this is `Owned`, or the reason why the anchor cannot be made.
    pub anchor: Result<Anchor, &'a Obstacle>,
    /// As they were listed, or why they cannot be.
    pub clusters: Result<&'a [Arc<RemoteCluster>], &'a Obstacle>,
    /// Every rotation in the set's namespace.
    pub rotations: &'a [Member<'a>],
    pub credential_namespace: &'a str,
    /// Why the last change failed, by cluster.
    pub failed: &'a BTreeMap<String, Obstacle>,
    pub check: Check,
    pub now: Time,
}

/// To be carried out in this order. The status must be stored before any change, since it has the stages' templates.
#[derive(Debug)]
pub struct Plan {
    /// Absent if the finalizers are as they should be.
    pub finalizers: Option<Vec<String>>,
    /// Absent once a deleted set is let go.
    pub status: Option<TokenRotationSetStatus>,
    pub changes: Vec<Change>,
    /// When a stage's wait ends.
    pub due_at: Option<Time>,
}

#[derive(Debug)]
pub struct Change {
    pub cluster: String,
    pub rotation: ObjectKey,
    pub action: Action,
}

/// Each `version` is that of the rotation that was judged, and a condition of the write.
#[derive(Debug)]
pub enum Action {
    Create(Draft),
    SetSpec {
        version: String,
        draft: Draft,
        suspend: bool,
    },
    /// A label without a value is removed.
    SetLabels {
        version: String,
        labels: BTreeMap<&'static str, Option<String>>,
    },
    Delete {
        version: String,
    },
}

pub fn plan(facts: &Facts<'_>, digests: &mut Digests) -> Plan {
    let own = facts.rotations.iter().filter_map(|&rotation| {
        let (cluster, membership) = rotation.cluster.zip(rotation.membership)?;
        (membership.set == facts.set.key.name).then_some((cluster, (rotation, membership)))
    });
    digests.begin_plan();
    let planner =
        Planner { facts, digests, own: own.collect(), tally: Tally::default(), changes: Vec::new() };
    if facts.set.is_deleted { planner.take_down() } else { planner.keep_up() }
}

struct Planner<'a> {
    facts: &'a Facts<'a>,
    digests: &'a mut Digests,
    /// The rotations that a set of this name made, by cluster.
    own: BTreeMap<&'a str, (Member<'a>, &'a Membership)>,
    tally: Tally,
    changes: Vec<Change>,
}

impl<'a> Planner<'a> {
    fn take_down(mut self) -> Plan {
        let Facts { set, anchor, now, .. } = *self.facts;
        let others: Vec<_> = set.finalizers.iter().filter(|it| *it != SET_FINALIZER).cloned().collect();
        let is_held = others != set.finalizers;
        let leaves_its_rotations = set.orphans_its_rotations
            || anchor == Ok(Anchor::Released)
            // No operator has served this set, as after a restore. So it had no anchor that could tell.
            || (anchor == Ok(Anchor::Missing) && set.status.served_uid.as_ref() != Some(&set.uid));
        if !is_held || leaves_its_rotations || self.own.is_empty() {
            return Plan {
                finalizers: is_held.then_some(others),
                status: None,
                changes: Vec::new(),
                due_at: None,
            };
        }
        for (cluster, (rotation, _)) in std::mem::take(&mut self.own) {
            self.tally.remaining += 1;
            match anchor {
                _ if rotation.is_deleted => self.tally.note_problem_of(cluster, &rotation),
                Ok(_) => _ = self.change(cluster, Action::Delete { version: rotation.version.to_owned() }),
                Err(obstacle) => self.tally.obstacle = Some(obstacle.clone()),
            }
        }
        let status = Some(self.tally.into_status(set, now));
        Plan { finalizers: None, status, changes: self.changes, due_at: None }
    }

    fn keep_up(mut self) -> Plan {
        let Facts { set, clusters, now, .. } = *self.facts;
        let rollout = match clusters.map_err(Clone::clone).and_then(|clusters| self.serve(clusters)) {
            Ok(rollout) => Some(rollout),
            Err(obstacle) => {
                let TokenRotationSetStatus { clusters, ready, orphaned, .. } = set.status;
                (self.tally.clusters, self.tally.ready, self.tally.orphaned) = (clusters, ready, orphaned);
                self.tally.obstacle = Some(obstacle);
                None
            }
        };
        let hold = rollout.as_ref().and_then(|rollout| rollout.hold.as_ref());
        self.tally.hold = hold.map(|hold| hold.cause.clone());
        let due_at = hold.and_then(|hold| hold.until);
        let mut status = self.tally.into_status(set, now);
        status.served_uid = Some(set.uid.clone());
        if let Some(Rollout { stages, templates, .. }) = rollout {
            (status.stages, status.templates) = (stages, templates);
        }
        let is_held = set.finalizers.iter().any(|finalizer| finalizer == SET_FINALIZER);
        let finalizers = (!is_held).then(|| [&set.finalizers[..], &[SET_FINALIZER.to_owned()]].concat());
        Plan { finalizers, status: Some(status), changes: self.changes, due_at }
    }

    fn serve(&mut self, listed: &'a [Arc<RemoteCluster>]) -> Result<Rollout, Obstacle> {
        let Facts { set, anchor, credential_namespace, now, .. } = *self.facts;
        let mut clusters: BTreeMap<&str, &Arc<RemoteCluster>> =
            listed.iter().filter_map(|cluster| Some((cluster.metadata.name.as_deref()?, cluster))).collect();
        let sees_every_cluster = self.follow_deletions(&clusters);
        clusters.retain(|_, cluster| cluster.metadata.deletion_timestamp.is_none());

        let spec = set.spec.as_ref().map_err(|cause| Reason::InvalidSpec.because(cause))?;
        let places = clusters.into_iter().filter_map(|(name, cluster)| {
            let is_selected = spec.selects(cluster, Some(credential_namespace));
            let rotation = self.own.get(name).copied();
            let is_orphan = rotation.is_some_and(|(rotation, _)| !rotation.is_deleted);
            (is_selected || is_orphan).then(|| Place {
                name,
                cluster,
                stage: spec.stage_of(cluster),
                is_selected,
                rotation,
            })
        });
        let places: Vec<Place<'a>> = places.collect();
        if !places.is_empty() {
            anchor.map_err(Clone::clone)?;
        }
        let newest = Template::new(spec, spec.template.clone());
        let has_the_template = |place: &Place<'_>| {
            place
                .rotation
                .is_some_and(|(_, it)| it.has(self.digest(&Draft::new(&newest, place.cluster)).hash))
        };
        let rollout = Rollout::new(spec, &set.status, &places, sees_every_cluster, has_the_template, now);
        let templates = rollout.parsed_templates(spec);
        let names: BTreeSet<&str> = self.facts.rotations.iter().map(|it| it.name).collect();
        for place in &places {
            let template = templates[place.stage].as_ref();
            let action = match place.rotation {
                None => self.create(place, template.unwrap_or(&newest), &names).map(Some),
                Some((rotation, membership)) => self.put_back(place, rotation, membership, template),
            };
            let is_failure_noted = match action {
                Ok(None) => false,
                Ok(Some(action)) => self.change(place.name, action),
                Err(obstacle) => {
                    self.tally.note_obstacle(place.name, &obstacle);
                    true
                }
            };
            let rotation = place.rotation.map(|(rotation, _)| rotation);
            if let Some(rotation) = rotation.filter(|_| place.is_selected && !is_failure_noted) {
                self.tally.note_problem_of(place.name, &rotation);
            }
            self.tally.clusters += i64::from(place.is_selected);
            self.tally.ready += i64::from(place.is_selected && rotation.is_some_and(|it| it.is_ready()));
            self.tally.orphaned += i64::from(!place.is_selected);
        }
        Ok(rollout)
    }

    /// A deleted RemoteCluster is listed until its rotations are gone. One that is not listed may be yet to come, as
    /// during a restore, so its rotation stays. Returns whether each rotation's cluster is listed.
    fn follow_deletions(&mut self, clusters: &BTreeMap<&str, &Arc<RemoteCluster>>) -> bool {
        let mut sees_every_cluster = true;
        for (name, (rotation, _)) in self.own.clone().into_iter().filter(|(_, (it, _))| !it.is_deleted) {
            match clusters.get(name) {
                Some(cluster) if cluster.metadata.deletion_timestamp.is_none() => {}
                Some(_) => _ = self.change(name, Action::Delete { version: rotation.version.to_owned() }),
                None => {
                    sees_every_cluster = false;
                    let message = format!(
                        "its RemoteCluster is not listed: add the cluster again, or delete TokenRotation {}",
                        self.facts.set.key.rotation_for(name)
                    );
                    self.tally.note_obstacle(name, &Reason::RemoteClusterNotFound.because(message));
                }
            }
        }
        sees_every_cluster
    }

    /// `taken` has the names of all rotations.
    fn create(
        &mut self,
        place: &Place<'_>,
        template: &Arc<Template>,
        taken: &BTreeSet<&str>,
    ) -> Result<Action, Obstacle> {
        let key = self.facts.set.key.rotation_for(place.name);
        if taken.contains(&*key.name) {
            return Err(Reason::NameTaken.because(format!(
                "TokenRotation {key} exists, and this set did not make it: delete it, which revokes its tokens"
            )));
        }
        let draft = Draft::new(template, place.cluster);
        self.digest(&draft).verdict.clone().map(|()| Action::Create(draft))
    }

    /// `template` is that of the cluster's stage, unless it was lost.
    fn put_back(
        &mut self,
        place: &Place<'_>,
        rotation: Member<'_>,
        membership: &Membership,
        template: Option<&Arc<Template>>,
    ) -> Result<Option<Action>, Obstacle> {
        // A rotation that was deleted by hand is made again once its tokens are revoked.
        if rotation.is_deleted {
            return Ok(None);
        }
        let version = rotation.version.to_owned();
        let labels = member::labels(&self.facts.set.key, place.name, place.is_selected);
        if membership.labels != labels {
            return Ok(Some(Action::SetLabels { version, labels: LABELS.into_iter().zip(labels).collect() }));
        }
        let Some(template) = template.filter(|_| place.is_selected) else { return Ok(None) };
        let draft = Draft::new(template, place.cluster);
        let Digest { hash, verdict } = self.digest(&draft);
        if membership.has(*hash) {
            return Ok(None);
        }
        verdict.clone().map(|()| Some(Action::SetSpec { version, draft, suspend: membership.is_suspended }))
    }

    fn digest(&mut self, draft: &Draft) -> &Digest {
        self.digests.of(draft, self.facts.check, self.facts.credential_namespace)
    }

    /// Returns whether the cluster's last change failed.
    fn change(&mut self, cluster: &str, action: Action) -> bool {
        let failure = self.facts.failed.get(cluster);
        failure.inspect(|obstacle| self.tally.note_obstacle(cluster, obstacle));
        self.tally.has_changes |= matches!(action, Action::Create(_) | Action::SetSpec { .. });
        let rotation = self.facts.set.key.rotation_for(cluster);
        self.changes.push(Change { cluster: cluster.to_owned(), rotation, action });
        failure.is_some()
    }
}
