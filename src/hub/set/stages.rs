//! Which template each stage has. Only the newest template moves on: it may be the fix for the one before.

use std::{collections::BTreeMap, sync::Arc};

use chrono::{SubsecRound, TimeDelta};

use super::{
    draft::Template,
    member::{Member, Membership},
    spec::ValidSet,
};
use crate::{
    api::{
        Condition, ConditionStatus, RemoteCluster, StageStatus, TokenRotationSetStatus,
        names::{shorten, stable_hash},
    },
    time::{Time, stamp},
};

/// A cluster that the set selects, or for which it has a rotation.
pub(super) struct Place<'a> {
    pub name: &'a str,
    pub cluster: &'a Arc<RemoteCluster>,
    pub stage: usize,
    pub is_selected: bool,
    pub rotation: Option<(Member<'a>, &'a Membership)>,
}

pub(super) struct Rollout {
    pub stages: Vec<StageStatus>,
    /// As JSON, by their hashes.
    pub templates: BTreeMap<String, String>,
    /// Why some stage lacks the newest template.
    pub hold: Option<Hold>,
}

#[derive(Debug)]
pub(super) struct Hold {
    pub cause: String,
    /// When the wait ends, if only that is left.
    pub until: Option<Time>,
}

impl Rollout {
    /// Unless `sees_every_cluster`, a stage that looks empty may not be, so no later stage gets the template.
    /// `has_the_template` tells whether a cluster's rotation has the newest.
    pub fn new(
        set: &ValidSet,
        before: &TokenRotationSetStatus,
        places: &[Place<'_>],
        sees_every_cluster: bool,
        mut has_the_template: impl FnMut(&Place<'_>) -> bool,
        now: Time,
    ) -> Self {
        let json = serde_json::to_string(&set.template).unwrap_or_default();
        let newest = format!("{:016x}", stable_hash(&json));
        let is_newest = |stage: &StageStatus| stage.template.as_ref() == Some(&newest);

        let (mut stages, mut hold) = (Vec::new(), None);
        for (index, spec) in set.stages.iter().enumerate() {
            let members: Vec<&Place<'_>> = places.iter().filter(|place| place.stage == index).collect();
            let selector = spec.selector.as_ref().map(|selector| shorten(&selector.to_string(), 63));
            let mut stage = remembered(before, selector);
            // If the status has no template for the stage, as in a new set, go by the stage's rotations.
            let mut has_it_already = || {
                stage.template.is_none()
                    && sees_every_cluster
                    && members.iter().all(|place| place.rotation.is_none() || has_the_template(place))
            };
            if !is_newest(&stage) && (hold.is_none() || has_it_already()) {
                stage = StageStatus {
                    selector: stage.selector,
                    template: Some(newest.clone()),
                    ..StageStatus::default()
                };
            }
            if is_newest(&stage) && spec.selector.is_some() {
                let reached_at = *stage.reached_at.get_or_insert(now.trunc_subsecs(0));
                let cause = match sees_every_cluster {
                    true => why_it_holds(&members, &mut has_the_template, reached_at),
                    false => Some("not every RemoteCluster is listed".to_owned()),
                };
                let own = advance_wait(&mut stage, &members, cause, spec.wait, now);
                let name = format!("stage {} ({})", index + 1, stage.selector.as_deref().unwrap_or_default());
                hold = hold
                    .or(own.map(|it| Hold { cause: format!("{name} has not passed: {}", it.cause), ..it }));
            }
            stages.push(stage);
        }

        if stages.iter().all(is_newest) {
            stages.iter_mut().for_each(|stage| (stage.reached_at, stage.waiting_since) = (None, None));
            hold = None;
        }
        let mut templates = before.templates.clone();
        templates.insert(newest, json);
        templates.retain(|hash, _| stages.iter().any(|stage| stage.template.as_ref() == Some(hash)));
        Self { stages, templates, hold }
    }

    /// Each stage's template. A template is absent if it was lost with the status.
    pub fn parsed_templates(&self, set: &ValidSet) -> Vec<Option<Arc<Template>>> {
        let parse = |stage: &StageStatus| {
            let json = self.templates.get(stage.template.as_ref()?)?;
            Some(Template::new(set, serde_json::from_str(json).ok()?))
        };
        self.stages.iter().map(parse).collect()
    }
}

/// A stage is known by its selector. A new one starts with the template of the last, which is the oldest.
fn remembered(before: &TokenRotationSetStatus, selector: Option<String>) -> StageStatus {
    before.stages.iter().find(|stage| stage.selector == selector).cloned().unwrap_or_else(|| StageStatus {
        selector,
        template: before.stages.last().and_then(|last| last.template.clone()),
        ..StageStatus::default()
    })
}

/// Starts or resets the wait of a stage that has the newest template, and returns what keeps that stage from
/// passing. `cause` is present if one of its rotations has not taken the template.
fn advance_wait(
    stage: &mut StageStatus,
    members: &[&Place<'_>],
    cause: Option<String>,
    wait: TimeDelta,
    now: Time,
) -> Option<Hold> {
    if members.is_empty() || members.iter().any(|place| !place.is_skipped() && place.is_stalled()) {
        stage.waiting_since = None;
    } else if cause.is_none() {
        stage.waiting_since.get_or_insert(now.trunc_subsecs(0));
    }
    // Any other cause leaves the wait running, so that the gates of a scheduled rotation do not restart it.
    if let Some(cause) = cause {
        return Some(Hold { cause, until: None });
    }
    let end = stage.waiting_since? + wait;
    (now < end).then(|| Hold { cause: format!("its wait ends at {}", stamp(end)), until: Some(end) })
}

fn why_it_holds(
    members: &[&Place<'_>],
    mut has_the_template: impl FnMut(&Place<'_>) -> bool,
    since: Time,
) -> Option<String> {
    let mut judged = members.iter().filter(|place| !place.is_skipped()).peekable();
    if judged.peek().is_none() && !members.is_empty() {
        return Some("each of its rotations is suspended or orphaned, or its cluster is away".to_owned());
    }
    judged.find_map(|place| match &place.rotation {
        None => Some(format!("cluster {} has no rotation", place.name)),
        Some((rotation, _)) if !has_the_template(place) => {
            Some(format!("rotation {} does not have the template", rotation.name))
        }
        Some((rotation, _)) => Some(format!("rotation {} {}", rotation.name, rotation.why_it_holds(since)?)),
    })
}

impl Place<'_> {
    fn is_skipped(&self) -> bool {
        let ready = self.cluster.status.as_ref().and_then(|status| status.condition(Condition::READY));
        !self.is_selected
            || ready.is_none_or(|ready| ready.status != ConditionStatus::True)
            || self.rotation.is_some_and(|(_, membership)| membership.is_suspended)
    }

    fn is_stalled(&self) -> bool {
        self.rotation.is_some_and(|(rotation, _)| rotation.stalled().is_some())
    }
}
