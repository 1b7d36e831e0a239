//! The changes that need no answer from the operator: suspending, resuming and acknowledging.

use futures::{StreamExt, stream};
use serde_json::json;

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
    let (cluster, suspend) = (&session.cluster, requester.is_some());
    let results = stream::iter(listed).map(async |Listed { rotation, .. }| {
        let annotations = match requester {
            Some(requester) => signature(Act::Suspend, Act::Suspend.id(rotation), requester),
            None => json!({Act::Suspend.annotation(): null}),
        };
        let patch = json!({"metadata": {"annotations": annotations}, "spec": {"suspend": suspend}});
        let key = rotation.key();
        match (cluster.patch_rotation(key, &patch).await, &rotation.status.current) {
            (Err(fault), _) => RotationResult::new(key, RequestState::Failed, Error::from(fault).to_string()),
            (Ok(()), Some(current)) if suspend && !rotation.ends_by(current.expires_at) => {
                suspended(key, current, cluster.now())
            }
            (Ok(()), _) => {
                RotationResult::new(key, RequestState::Done, if suspend { "suspended" } else { "resumed" })
            }
        }
    });
    results.buffered(CONCURRENCY).map(|result| result.on(cluster)).collect().await
}

fn suspended(
    key: &ObjectKey,
    TokenStatus { revision, expires_at, .. }: &TokenStatus,
    now: Time,
) -> RotationResult {
    let warning = match *expires_at > now {
        true => format!(
            "resume it in time: its token expires {}, and nothing replaces it while suspended. For a change \
             freeze, set spec.windows instead",
            relative(*expires_at, now)
        ),
        false => "its token has expired, and nothing replaces it until you resume".to_owned(),
    };
    let message = format!("suspended; revision {revision} expires at {}", stamp(*expires_at));
    RotationResult {
        details: vec![Detail::Warning(warning)],
        ..RotationResult::new(key, RequestState::Done, message)
    }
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
