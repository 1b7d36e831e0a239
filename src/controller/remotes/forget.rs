//! Ends the deletion of a RemoteCluster whose cluster is gone for good. [`Absence`] decides when.
//!
//! The operator that keeps the RemoteCluster marks it as `cluster remove --force` does. Each operator then
//! deletes the rotations that it serves, so a restart in between loses nothing.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use futures::future::join_all;

use super::{Remote, object::ClusterObject};
use crate::{
    api::{self, names::SECRET_GONE},
    controller::Context,
    hub::forget::{Absence, Finding},
    rotation::Reason,
};

/// In how many steps the count is saved. A restart loses at most one.
const SAVES: u32 = 24;

/// `reason` is why the cluster cannot be used.
pub fn finding(reason: Option<Reason>) -> Finding {
    match reason {
        None
        | Some(Reason::Unauthorized | Reason::Throttled | Reason::ClusterChanged | Reason::HubChanged) => {
            Finding::Answered
        }
        Some(Reason::Unreachable) => Finding::Unreachable,
        Some(Reason::Untrusted) => Finding::Untrusted,
        Some(_) => Finding::NotAsked,
    }
}

/// The count for one cluster.
pub struct Countdown(Absence);

/// What to write to the RemoteCluster.
#[derive(Debug, Eq, PartialEq)]
pub enum Write {
    UnreachableFor(Option<api::Duration>),
    Forgotten,
}

impl Countdown {
    /// A count from before a change of the spec may be that of another address.
    pub fn resume(object: &ClusterObject) -> Self {
        let status = object.status().filter(|it| it.observed_generation == object.metadata().generation);
        Self(Absence::resumed(
            status.and_then(|it| it.unreachable_for).map(api::Duration::to_std).unwrap_or_default(),
        ))
    }

    /// Takes in the cluster's latest check.
    pub async fn advance(&mut self, context: &Context, remote: &Remote) -> Option<Write> {
        let (object, (finding, _)) = (remote.object(), remote.last_check()?);
        self.0 = match forget_after(&object) {
            Some(_) => {
                let finding =
                    if finding == Finding::Unreachable { look_closer(remote).await } else { finding };
                let all = context.remotes.all();
                let others = all.iter().filter(|other| other.name != remote.name);
                self.0.after(finding, others.map(|other| other.last_check()), Instant::now())
            }
            None => Absence::default(),
        };
        self.write(&object)
    }

    fn write(&self, object: &ClusterObject) -> Option<Write> {
        let limit = forget_after(object);
        if object.is_forgotten() {
            return None;
        } else if object.is_deleted() && limit.is_some_and(|limit| self.0.has_lasted(limit)) {
            return Some(Write::Forgotten);
        }
        let saved = object
            .status()
            .and_then(|status| status.unreachable_for)
            .map(api::Duration::to_std)
            .unwrap_or_default();
        let limit = limit.unwrap_or_default();
        let (counted, step) = (self.0.counted().min(limit), (limit / SAVES).max(Duration::from_secs(1)));
        let seconds = u32::try_from(counted.as_secs()).unwrap_or(u32::MAX);
        (counted < saved || counted > saved && counted >= limit.min(saved + step))
            .then(|| Write::UnreachableFor((seconds > 0).then_some(api::Duration::from_secs(seconds))))
    }
}

/// A cluster is also `Unreachable` while its API server answers with errors, or while its proxy is down. Neither
/// says that the cluster is gone.
async fn look_closer(remote: &Remote) -> Finding {
    let Ok(server) = &remote.server else { return Finding::NotAsked };
    match tokio::join!(server.issuer.cluster.id(), server.is_proxy_down()) {
        (_, true) => Finding::NotAsked,
        (Err(fault), false) if fault.status.is_none_or(|status| (300..400).contains(&status)) => {
            Finding::Unreachable
        }
        _ => Finding::Answered,
    }
}

/// Time counts only for a RemoteCluster that has been deleted, or whose source has found its Secret gone. The
/// source deletes the second kind, once a read has shown that the Secret is still gone.
fn forget_after(object: &ClusterObject) -> Option<Duration> {
    let counts = object.is_deleted() || object.annotation(SECRET_GONE).is_some();
    object.spec()?.forget_after.filter(|_| counts).map(api::Duration::to_std)
}

/// Deletes this operator's rotations of a forgotten cluster. The credential rotation waits for the others by
/// itself. Returns whether none is left to delete.
pub async fn delete_rotations(context: &Context, remote: &Remote) -> bool {
    let Context { home, remotes, tracker, .. } = context;
    if !remote.object().is_forgotten() {
        return true;
    }
    let (needs_it, rotations) = (remotes.is_needed_by(&remote.name), tracker.rotations_of(&remote.name));
    let remaining = rotations.iter().filter(|rotation| !rotation.is_deleted && needs_it(rotation));
    let delete = |rotation| remotes.at_home(home.cluster.delete_rotation_by_uid(rotation));
    let deletions = join_all(remaining.map(Arc::as_ref).map(delete)).await;
    let fault = deletions.into_iter().filter_map(Result::err).find(|fault| !fault.is_not_found());
    if let Some(fault) = &fault {
        tracing::warn!(cluster = remote.name, %fault, "cannot delete a rotation of a forgotten cluster");
    }
    fault.is_none()
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::{super::object::Received, *};

    fn write_after(finding: Finding, seconds: u64, change: fn(&mut Value)) -> Option<Write> {
        let mut object = json!({
            "metadata": {"name": "prod", "generation": 2, "deletionTimestamp": "2030-01-01T00:00:00Z"},
            "spec": {"server": "https://a", "credentialSecretName": "c", "hub": "ops", "forgetAfter": "4m"},
            "status": {"observedGeneration": 2, "unreachableFor": "200s"},
        });
        change(&mut object);
        let (object, start) = (Received::try_from(object).unwrap().object, Instant::now());
        let check =
            |absence: Absence, at| absence.after(finding, [].into_iter(), start + Duration::from_secs(at));
        Countdown([0, seconds].into_iter().fold(Countdown::resume(&object).0, check)).write(&object)
    }

    #[test]
    fn the_count_is_saved_in_steps_and_ends_only_a_cluster_that_is_deleted() {
        use Finding::{Answered, Unreachable};
        let saved = |seconds| Some(Write::UnreachableFor(Some(api::Duration::from_secs(seconds))));
        assert_eq!(write_after(Unreachable, 9, |_| ()), None);
        assert_eq!(write_after(Unreachable, 10, |_| ()), saved(210));
        assert_eq!(write_after(Unreachable, 40, |_| ()), Some(Write::Forgotten));
        assert_eq!(write_after(Answered, 40, |_| ()), Some(Write::UnreachableFor(None)));
        assert_eq!(write_after(Unreachable, 40, |it| it["metadata"]["generation"] = json!(3)), saved(40));
        assert_ne!(
            write_after(Unreachable, 40, |it| it["metadata"]["deletionTimestamp"] = Value::Null),
            Some(Write::Forgotten)
        );
        let of_a_source = |it: &mut Value| {
            it["metadata"]["deletionTimestamp"] = Value::Null;
            it["metadata"]["annotations"] = json!({SECRET_GONE: "true"});
        };
        assert_eq!(write_after(Unreachable, 45, of_a_source), saved(240));
    }
}
