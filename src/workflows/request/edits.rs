//! The changes that need no answer from the operator: suspending, resuming and acknowledging.

use futures::{StreamExt, stream};
use serde_json::{Value, json};

use super::result::{Detail, RequestState, RotationResult};
use crate::{
    api::{Requester, TokenStatus, annotation, names::ObjectKey},
    cluster::Cluster,
    delivery::target::annotated_revision,
    rotation::{Rotation, spec::Act},
    sync::fetched::acknowledgement,
    time::{Time, relative, stamp},
    workflows::{
        CONCURRENCY, Error,
        requester::signature,
        session::{Listed, Session},
    },
};

/// Suspends in the name of `requester`, or resumes if there is none.
pub async fn set_suspended(
    session: &Session,
    listed: &[Listed],
    requester: Option<&Requester>,
) -> Vec<RotationResult> {
    let cluster = &session.cluster;
    let results = stream::iter(listed).map(async |Listed { rotation, .. }| {
        let key = rotation.key();
        match cluster.patch_rotation(key, &suspension_patch(rotation, requester)).await {
            Err(fault) => RotationResult::new(key, RequestState::Failed, Error::from(fault).to_string()),
            Ok(()) if requester.is_some() => suspended(rotation, cluster.now()),
            Ok(()) => RotationResult::new(key, RequestState::Done, "resumed"),
        }
    });
    results.buffered(CONCURRENCY).map(|result| result.on(cluster)).collect().await
}

/// If the rotation is suspended already, the patch is not signed, so that the record keeps who suspended it. The
/// spec is still set, since someone may have resumed the rotation after it was read.
fn suspension_patch(rotation: &Rotation, requester: Option<&Requester>) -> Value {
    let annotations = match requester {
        Some(_) if rotation.is_suspended() => return json!({"spec": {"suspend": true}}),
        Some(requester) => signature(Act::Suspend, Act::Suspend.id(rotation), requester),
        None => json!({Act::Suspend.annotation(): null}),
    };
    json!({"metadata": {"annotations": annotations}, "spec": {"suspend": requester.is_some()}})
}

/// `rotation` is as it was before the patch.
fn suspended(rotation: &Rotation, now: Time) -> RotationResult {
    let mut result = RotationResult::new(rotation.key(), RequestState::Done, "suspended");
    if rotation.is_suspended() {
        let fact = "it was suspended already, so no new name or reason is recorded";
        result.details.push(Detail::Fact(fact.to_owned()));
    }
    let expiring = rotation.status.current.as_ref().filter(|current| !rotation.ends_by(current.expires_at));
    if let Some(&TokenStatus { revision, expires_at, .. }) = expiring {
        result.message = format!("suspended; revision {revision} expires at {}", stamp(expires_at));
        result.details.push(Detail::Warning(match expires_at > now {
            true => format!(
                "resume it in time: its token expires {}, and nothing replaces it while suspended. For a change \
                 freeze, set spec.windows instead",
                relative(expires_at, now)
            ),
            false => "its token has expired, and nothing replaces it until you resume".to_owned(),
        }));
    }
    result
}

/// Records on a target that its consumer uses this revision. `secret` says which target, if several wait.
pub async fn acknowledge(
    cluster: &Cluster,
    rotation: &Rotation,
    secret: Option<&str>,
    revision: i64,
) -> Result<RotationResult, Error> {
    let spec = rotation.spec.clone()?;
    let waiting: Vec<_> =
        spec.targets.iter().filter(|(_, target)| target.await_ack).map(|(key, _)| key).collect();
    let key = choose_target(rotation.key(), &waiting, secret)?;
    let stored = cluster.read_secret(key).await?;
    let stored = stored.ok_or_else(|| Error::failed(format!("Secret {key} does not exist")))?;
    match annotated_revision(&stored, annotation::REVISION) {
        Some(held) if held == revision => {}
        Some(held) => {
            return Err(Error::failed(format!("Secret {key} holds revision {held}, not {revision}"))
                .with_hint("pick that one up first"));
        }
        None => return Err(Error::failed(format!("Secret {key} holds no token yet"))),
    }
    cluster.write_secret(key, Some(&stored.version), &acknowledgement(Some(revision))).await?;
    let message = format!("revision {revision} is acknowledged on Secret {key}");
    Ok(RotationResult::new(rotation.key(), RequestState::Done, message).on(cluster))
}

/// Exactly one target is annotated, since one consumer cannot acknowledge for another.
fn choose_target<'a>(
    rotation: &ObjectKey,
    waiting: &[&'a ObjectKey],
    secret: Option<&str>,
) -> Result<&'a ObjectKey, Error> {
    let is_chosen =
        |key: &&ObjectKey| secret.is_none_or(|chosen| chosen == key.name || chosen == key.to_string());
    match waiting.iter().copied().filter(is_chosen).collect::<Vec<_>>()[..] {
        [key] => Ok(key),
        _ if waiting.is_empty() => Err(Error::failed(format!("no target of {rotation} has awaitAck"))),
        _ => {
            let names: Vec<String> = waiting.iter().map(ToString::to_string).collect();
            Err(Error::wrong_call("it is not clear which target is meant")
                .with_hint(format!("pass --secret with one of {}", names.join(", "))))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_second_suspend_keeps_the_name_of_who_suspended_first() {
        let patch = |is_suspended: bool, requester| {
            let rotation = json!({
                "metadata": {"namespace": "ci", "name": "r", "uid": "u", "generation": 4},
                "spec": {"serviceAccountName": "r", "suspend": is_suspended},
            });
            suspension_patch(&serde_json::from_value(rotation).unwrap(), requester)
        };
        let bob = Requester { user: Some("bob".to_owned()), ..Requester::default() };
        let with = |all: Value, on: bool| json!({"metadata": {"annotations": all}, "spec": {"suspend": on}});
        assert_eq!(patch(false, Some(&bob)), with(signature(Act::Suspend, "u/4".to_owned(), &bob), true));
        assert_eq!(patch(true, Some(&bob)), json!({"spec": {"suspend": true}}));
        assert_eq!(patch(true, None), with(json!({Act::Suspend.annotation(): null}), false));
    }

    #[test]
    fn an_acknowledgement_goes_to_exactly_one_target() {
        let [rotation, here, there] =
            [("ci", "r"), ("ci", "t"), ("cd", "t")].map(|(namespace, name)| ObjectKey::new(namespace, name));
        assert_eq!(choose_target(&rotation, &[&here], None), Ok(&here));
        assert_eq!(choose_target(&rotation, &[&here, &there], Some("cd/t")), Ok(&there));
        for secret in [None, Some("t"), Some("other")] {
            let refusal = choose_target(&rotation, &[&here, &there], secret).unwrap_err();
            assert_eq!(refusal.hint.as_deref(), Some("pass --secret with one of ci/t, cd/t"));
        }
        assert_eq!(choose_target(&rotation, &[], None).unwrap_err().cause, "no target of ci/r has awaitAck");
    }
}
