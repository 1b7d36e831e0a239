//! Whether the consumer behind a target has the current token: by its acknowledgement, or by the push of
//! an External Secrets PushSecret.
//!
//! A PushSecret does not watch its source, but it pushes when its own annotations change. So the operator
//! nudges it with an annotation that records its `syncedResourceVersion`, and waits for a later one. That
//! push may have begun before the target was written, and carried the previous token. So the operator nudges
//! again: a PushSecret makes one push at a time, and the second began after the first had ended.
//! `refreshTime` is by another Pod's clock, and is not used.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::{
    api::{Target, TargetState, annotation, names::ObjectKey},
    delivery::{
        StoredSecret,
        target::{annotated_revision, push_secret_of},
    },
    fault::Found,
    rotation::problem::{Problem, Reason},
    time::Time,
};

pub const NUDGE: &str = "tokenrotor.dev/nudge";
/// For one write of a target. More would mean that something takes the annotation off again.
const MAX_NUDGES: u32 = 3;

/// What a target asks for before the previous token's grace period may start.
#[derive(Clone, Debug, Eq, Hash, PartialEq)]
pub struct Confirmation {
    target: ObjectKey,
    wants_ack: bool,
    push_secret: Option<(ObjectKey, Found<PushSecret>)>,
}

/// What a confirmation still lacks.
#[derive(Debug, Eq, PartialEq)]
pub enum Awaited {
    Nudge { push_secret: ObjectKey, version: String, nudge: Nudge },
    Push,
    Ack,
}

#[derive(Clone, Debug, Default, Eq, Hash, PartialEq)]
pub struct PushSecret {
    pub version: String,
    /// The name of the Secret that it selects.
    pub source: Option<String>,
    /// `updatePolicy: IfNotExists`, which reports Ready without writing.
    pub never_updates: bool,
    /// The ClusterPushSecret that made it, and that resets its annotations.
    pub made_by: Option<String>,
    pub nudge: Option<Nudge>,
    pub synced_version: Option<String>,
    pub readiness: Readiness,
}

#[derive(Clone, Debug, Default, Eq, Hash, PartialEq)]
pub enum Readiness {
    #[default]
    Unknown,
    Ready,
    Failing(String),
}

/// The value of the annotation [`NUDGE`].
#[derive(Clone, Debug, Deserialize, Eq, Hash, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Nudge {
    pub revision: i64,
    pub written_at: Time,
    pub synced_before: Option<String>,
    /// A push has ended since the target was written.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_second: bool,
}

/// For each target, how often its PushSecret was nudged for the last write.
#[derive(Clone, Debug, Default, Eq, Hash, PartialEq)]
pub struct Nudges(BTreeMap<ObjectKey, NudgeCount>);

#[derive(Clone, Debug, Eq, Hash, PartialEq)]
struct NudgeCount {
    written_at: Time,
    count: u32,
}

impl Confirmation {
    pub fn new(target: &ObjectKey, spec: Option<&Target>, push_secret: Found<PushSecret>) -> Self {
        Self {
            target: target.clone(),
            wants_ack: spec.is_some_and(|spec| spec.await_ack),
            push_secret: spec.and_then(|spec| push_secret_of(target, spec)).map(|key| (key, push_secret)),
        }
    }

    pub fn is_wanted(&self) -> bool {
        self.wants_ack || self.push_secret.is_some()
    }

    /// What is missing for the token of `revision`, which was written to `secret` at `written_at`.
    pub fn awaited(
        &self,
        secret: &StoredSecret,
        revision: i64,
        written_at: Time,
        nudges: &Nudges,
    ) -> Result<Option<Awaited>, Problem> {
        if let Some((key, push)) = self.usable_push_secret()? {
            let nudge = push
                .nudge
                .as_ref()
                .filter(|nudge| (nudge.revision, nudge.written_at) == (revision, written_at));
            let nudge_now = |is_second| {
                let nudge =
                    Nudge { revision, written_at, synced_before: push.synced_version.clone(), is_second };
                Ok(Some(Awaited::Nudge { push_secret: key.clone(), version: push.version.clone(), nudge }))
            };
            match (nudge, &push.readiness) {
                (None, _) if nudges.for_write(&self.target, written_at) >= MAX_NUDGES => {
                    let cause = format!("keeps losing the annotation {NUDGE}");
                    let problem = self.problem(Reason::PushSecretUnusable, key, &cause);
                    return Err(problem.with_hint("have whatever manages it leave that alone"));
                }
                (None, _) => return nudge_now(false),
                (Some(_), Readiness::Failing(cause)) => {
                    return Err(self.problem(
                        Reason::PushSecretFailing,
                        key,
                        &format!("is failing with \"{}\"", cause.replace('"', "'")),
                    ));
                }
                (Some(nudge), Readiness::Ready) if push.synced_version != nudge.synced_before => {
                    if !nudge.is_second {
                        return nudge_now(true);
                    }
                }
                (Some(_), Readiness::Ready | Readiness::Unknown) => return Ok(Some(Awaited::Push)),
            }
        }
        let is_acknowledged = annotated_revision(secret, annotation::ACKNOWLEDGED) == Some(revision);
        Ok((self.wants_ack && !is_acknowledged).then_some(Awaited::Ack))
    }

    /// The target's PushSecret, if it has one, or why that cannot serve.
    pub fn usable_push_secret(&self) -> Result<Option<(&ObjectKey, &PushSecret)>, Problem> {
        let Some((key, found)) = &self.push_secret else { return Ok(None) };
        let unusable = |cause: &str| self.problem(Reason::PushSecretUnusable, key, cause);
        let problem = match found {
            Ok(Some(push)) if push.source.as_ref() != Some(&self.target.name) => {
                unusable("does not select it")
                    .with_hint(format!("set spec.selector.secret.name to {}", self.target.name))
            }
            Ok(Some(PushSecret { made_by: Some(parent), .. })) => unusable(&format!(
                "belongs to the ClusterPushSecret {parent}, which would undo the annotation that makes it \
                 push"
            ))
            .with_hint("give the target a PushSecret of its own"),
            Ok(Some(PushSecret { never_updates: true, .. })) => {
                unusable("has updatePolicy IfNotExists and would never push a new token")
                    .with_hint("set it to Replace")
            }
            Ok(Some(push)) => return Ok(Some((key, push))),
            Ok(None) => unusable("does not exist")
                .with_hint("create it, with External Secrets installed, or remove pushSecret from the spec"),
            Err(fault) => {
                return Err(self.problem(Reason::of_unread(fault), key, &format!("cannot be read: {fault}")));
            }
        };
        Err(problem)
    }

    /// Takes the PushSecret as a nudge left it. The nudge counts even if a webhook took it off at once.
    pub fn nudged(&mut self, push_secret: PushSecret, nudge: Nudge) {
        if let Some((_, found)) = &mut self.push_secret {
            *found = Ok(Some(PushSecret { nudge: Some(nudge), ..push_secret }));
        }
    }

    fn problem(&self, reason: Reason, push_secret: &ObjectKey, cause: &str) -> Problem {
        reason.because(format!("the PushSecret {push_secret} of Secret {} {cause}", self.target))
    }
}

impl Awaited {
    /// The target's state and message in the status.
    pub fn describe(&self, rotation: &ObjectKey, revision: i64) -> (TargetState, String) {
        let ObjectKey { namespace, name } = rotation;
        match self {
            Self::Nudge { .. } | Self::Push => {
                (TargetState::AwaitingPush, format!("its PushSecret has not pushed revision {revision}"))
            }
            Self::Ack => (
                TargetState::AwaitingAck,
                format!(
                    "its consumer has not confirmed revision {revision}: tokenrotor ack -n {namespace} {name} --revision {revision}"
                ),
            ),
        }
    }
}

impl Nudges {
    pub fn count(&mut self, target: &ObjectKey, nudge: &Nudge) {
        let count = self.for_write(target, nudge.written_at) + u32::from(!nudge.is_second);
        self.0.insert(target.clone(), NudgeCount { written_at: nudge.written_at, count });
    }

    fn for_write(&self, target: &ObjectKey, written_at: Time) -> u32 {
        self.0.get(target).filter(|it| it.written_at == written_at).map_or(0, |it| it.count)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::api::PushSecretRef;

    #[test]
    fn only_a_ready_sync_after_the_second_nudge_for_this_write_is_a_push() {
        let at = |millis| Time::from_timestamp_millis(millis).unwrap();
        let nudge =
            Nudge { revision: 2, written_at: at(10_500), synced_before: Some("old".into()), is_second: true };
        let spec = Target { push_secret: Some(PushSecretRef::new("github")), ..Target::new("t") };
        for (synced, readiness, expected) in [
            ("new", Readiness::Ready, Ok(None)),
            ("old", Readiness::Ready, Ok(Some(Awaited::Push))),
            ("new", Readiness::Unknown, Ok(Some(Awaited::Push))),
            ("new", Readiness::Failing("403".into()), Err(Reason::PushSecretFailing)),
        ] {
            let (source, nudge, synced_version) =
                (Some("t".into()), Some(nudge.clone()), Some(synced.into()));
            let push = PushSecret { source, nudge, synced_version, readiness, ..PushSecret::default() };
            let confirmation = Confirmation::new(&ObjectKey::new("ci", "t"), Some(&spec), Ok(Some(push)));
            let awaited = |written_at| {
                confirmation.awaited(&StoredSecret::default(), 2, at(written_at), &Nudges::default())
            };
            assert_eq!(awaited(10_500).map_err(|problem| problem.reason), expected, "{confirmation:?}");
            assert!(matches!(awaited(12_000), Ok(Some(Awaited::Nudge { .. }))), "a later write");
        }
    }
}
