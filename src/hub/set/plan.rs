//! What is to be done for one set. Only the deletion of the set or of a RemoteCluster deletes a rotation.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kube::{Resource, ResourceExt};

use super::{
    member::{LABELS, Member, Membership},
    spec::{Set, ValidSet},
    stages::{Place, Rollout},
    status::{Obstacle, Reason, Tally},
};
use crate::{
    api::{
        RemoteCluster, RotationTemplate, TokenRotation, TokenRotationSet, TokenRotationSetStatus,
        TokenRotationSpec,
        names::{self, ObjectKey, SET_FINALIZER, SET_KIND},
    },
    time::Time,
};

pub struct Facts<'a> {
    pub set: &'a Set,
    /// As they were listed, or why they cannot be.
    pub clusters: Result<&'a [Arc<RemoteCluster>], &'a Obstacle>,
    /// Every rotation in the set's namespace.
    pub rotations: &'a [Member<'a>],
    pub credential_namespace: &'a str,
    /// Why the last change failed, by cluster.
    pub failed: &'a BTreeMap<String, Obstacle>,
    /// Says why a rotation's spec is invalid.
    pub check: fn(&ObjectKey, &TokenRotationSpec) -> Result<(), String>,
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
    Create(Box<TokenRotation>),
    SetSpec {
        version: String,
        spec: Box<TokenRotationSpec>,
    },
    /// A label without a value is removed.
    SetLabels {
        version: String,
        labels: BTreeMap<&'static str, Option<String>>,
    },
    Delete {
        version: String,
    },
    /// Only if a read by name finds the RemoteCluster deleted, since a list can be wrong.
    DeleteWithItsCluster {
        version: String,
    },
}

pub fn plan(facts: &Facts<'_>) -> Plan {
    let set = facts.set;
    let own = facts.rotations.iter().filter_map(|&rotation| {
        let (cluster, membership) = rotation.cluster.zip(rotation.membership)?;
        // A copy under another name has the owner too.
        let is_own = membership.set_uid == set.uid && rotation.name == set.key.rotation_for(cluster).name;
        is_own.then_some((cluster, (rotation, membership)))
    });
    let planner = Planner { facts, own: own.collect(), tally: Tally::default(), changes: Vec::new() };
    if set.is_deleted { planner.take_down() } else { planner.keep_up() }
}

struct Planner<'a> {
    facts: &'a Facts<'a>,
    /// The rotations that the set made, by cluster.
    own: BTreeMap<&'a str, (Member<'a>, &'a Membership)>,
    tally: Tally,
    changes: Vec<Change>,
}

impl<'a> Planner<'a> {
    fn take_down(mut self) -> Plan {
        let Facts { set, now, .. } = *self.facts;
        // After `--cascade=orphan`, the garbage collector takes the owner off the rotations before it takes this off.
        let keeps_its_rotations = set.finalizers.iter().any(|finalizer| finalizer == "orphan");
        if keeps_its_rotations || self.own.is_empty() {
            let others: Vec<_> = set.finalizers.iter().filter(|it| *it != SET_FINALIZER).cloned().collect();
            let finalizers = (others != set.finalizers).then_some(others);
            return Plan { finalizers, status: None, changes: Vec::new(), due_at: None };
        }
        for (cluster, (rotation, _)) in std::mem::take(&mut self.own) {
            self.tally.remaining += 1;
            match rotation.is_deleted {
                true => self.tally.note_problem_of(cluster, &rotation),
                false => _ = self.change(cluster, Action::Delete { version: rotation.version.to_owned() }),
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
        if let Some(Rollout { stages, templates, .. }) = rollout {
            (status.stages, status.templates) = (stages, templates);
        }
        let is_held = set.finalizers.iter().any(|finalizer| finalizer == SET_FINALIZER);
        let finalizers = (!is_held).then(|| [&set.finalizers[..], &[SET_FINALIZER.to_owned()]].concat());
        Plan { finalizers, status: Some(status), changes: self.changes, due_at }
    }

    fn serve(&mut self, listed: &'a [Arc<RemoteCluster>]) -> Result<Rollout, Obstacle> {
        let Facts { set, credential_namespace, now, .. } = *self.facts;
        let standing = listed.iter().filter(|cluster| cluster.metadata.deletion_timestamp.is_none());
        let clusters: BTreeMap<&str, &RemoteCluster> =
            standing.filter_map(|cluster| Some((cluster.metadata.name.as_deref()?, &**cluster))).collect();
        let mut sees_every_cluster = true;
        for (cluster, (rotation, _)) in self.own.clone() {
            if !clusters.contains_key(cluster) && !rotation.is_deleted {
                sees_every_cluster = false;
                self.change(cluster, Action::DeleteWithItsCluster { version: rotation.version.to_owned() });
            }
        }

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
        let rollout = Rollout::new(spec, &set.status, &places, sees_every_cluster, now);
        let templates = rollout.parsed_templates();
        let names: BTreeSet<&str> = self.facts.rotations.iter().map(|it| it.name).collect();
        for place in &places {
            let is_taken = names.contains(&*set.key.rotation_for(place.name).name);
            let is_failure_noted = match self.action(spec, place, templates[place.stage].as_ref(), is_taken) {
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

    /// `template` is that of the cluster's stage, unless it was lost. `is_taken` is about the rotation's name.
    fn action(
        &self,
        set: &ValidSet,
        place: &Place<'_>,
        template: Option<&RotationTemplate>,
        is_taken: bool,
    ) -> Result<Option<Action>, Obstacle> {
        let key = set.key.rotation_for(place.name);
        let labels = [
            Some(names::label_value(&set.key.name)),
            Some(names::label_value(place.name)),
            (!place.is_selected).then(|| "true".to_owned()),
        ];
        let render = |template| set.render(template, place.name, place.cluster.labels());
        let Some((rotation, membership)) = place.rotation else {
            if is_taken {
                return Err(Reason::NameTaken.because(format!(
                    "TokenRotation {key} exists, and this set did not make it: delete it, which revokes its tokens"
                )));
            }
            let spec = self.checked(&key, render(template.unwrap_or(&set.template)), place.cluster)?;
            return Ok(Some(Action::Create(Box::new(self.new_rotation(key, spec, labels)))));
        };
        let version = rotation.version.to_owned();
        // One that was deleted by hand is made again once its tokens are revoked.
        if rotation.is_deleted {
            return Ok(None);
        }
        if membership.labels != labels {
            return Ok(Some(Action::SetLabels { version, labels: LABELS.into_iter().zip(labels).collect() }));
        }
        let wanted = template.filter(|_| place.is_selected).map(render);
        let Some(spec) = wanted.filter(|spec| !membership.has(spec)) else { return Ok(None) };
        let spec = TokenRotationSpec { suspend: membership.is_suspended, ..spec };
        Ok(Some(Action::SetSpec { version, spec: Box::new(self.checked(&key, spec, place.cluster)?) }))
    }

    /// A rotation with an invalid spec would stop rotating, so it keeps the spec that it has.
    fn checked(
        &self,
        key: &ObjectKey,
        spec: TokenRotationSpec,
        cluster: &RemoteCluster,
    ) -> Result<TokenRotationSpec, Obstacle> {
        let Facts { check, credential_namespace, .. } = *self.facts;
        if serde_json::to_vec(&spec).is_ok_and(|json| json.len() > super::spec::MAX_SPEC) {
            return Err(Reason::InvalidSpec.because("the template gives a rotation of over 64 KiB as JSON"));
        }
        check(key, &spec).map_err(|cause| {
            Reason::InvalidSpec.because(format!("the template gives an invalid rotation: {cause}"))
        })?;
        let (name, credential) = (cluster.name_any(), &cluster.spec.credential_secret_name);
        let mut targets = spec.secrets.iter().flatten();
        if key.namespace == credential_namespace
            && (key.name == names::credential_rotation(&name) || targets.any(|it| it.name == *credential))
        {
            return Err(Reason::NameTaken.because(format!(
                "TokenRotation {key} would take the place of the hub's own credential for {name}: give the set and \
                 its targets other names"
            )));
        }
        Ok(spec)
    }

    fn new_rotation(
        &self,
        key: ObjectKey,
        spec: TokenRotationSpec,
        labels: [Option<String>; 3],
    ) -> TokenRotation {
        let set = self.facts.set;
        let mut rotation = TokenRotation::new(&key.name, spec);
        let labels = LABELS.into_iter().zip(labels).filter_map(|(key, value)| Some((key.to_owned(), value?)));
        rotation.metadata.labels = Some(labels.collect());
        rotation.metadata.namespace = Some(key.namespace);
        rotation.metadata.owner_references = Some(vec![OwnerReference {
            api_version: TokenRotationSet::api_version(&()).into_owned(),
            kind: SET_KIND.to_owned(),
            name: set.key.name.clone(),
            uid: set.uid.clone(),
            controller: Some(true),
            block_owner_deletion: None,
        }]);
        rotation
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
