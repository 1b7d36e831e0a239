//! What a revocation leaves behind: consumers that still hold a dead token, and access that the proof
//! does not cover.

use std::collections::{BTreeMap, BTreeSet};

use futures::future::OptionFuture;

use super::result::{Detail, Pod, RotationResult};
use crate::{
    api::{Condition, TargetState, TargetStatus, names::ObjectKey},
    cluster::Cluster,
    fault::Fault,
    hub,
    rotation::{Rotation, ValidSpec},
    text::some_of,
    workflows::{legacy::LegacyTokens, remote::CallersRemote},
    workload::{Restart, Via, Workload, WorkloadKind},
};

pub const OPEN_WATCHES: &str = "watches and exec sessions that were opened with a revoked token go on: \
                                to end them, restart the API servers or cut their clients off at the network";

/// Adds what still needs attention to the result of each rotation whose tokens were revoked. It lists Pods and Secrets
/// by namespace, not by rotation. Call it after the deletions, so that it does not delay them.
pub async fn add_follow_up(
    cluster: &Cluster,
    remote: Option<&CallersRemote>,
    revoked: Vec<(&Rotation, &mut RotationResult)>,
) {
    let rotations = || revoked.iter().map(|(rotation, _)| *rotation);
    let targets: Vec<ObjectKey> = rotations().flat_map(targets_of).collect();
    let namespaces = targets.iter().map(|target| target.namespace.as_str()).collect();
    let is_reached = |rotation: &Rotation| {
        rotation.is_remote()
            && remote.is_some_and(|it| hub::is_same_cluster(rotation.status.cluster_id.as_deref(), &it.id))
    };
    let accounts = |are_remote| {
        let chosen = rotations().filter(move |it| if are_remote { is_reached(it) } else { !it.is_remote() });
        chosen.flat_map(|rotation| &rotation.spec).map(|spec| &spec.service_account)
    };
    let (pods, legacy, remote_legacy) = tokio::join!(
        cluster.list_workloads(WorkloadKind::Pod, &namespaces),
        LegacyTokens::find(cluster, accounts(false)),
        OptionFuture::from(remote.map(|remote| LegacyTokens::find(&remote.cluster, accounts(true)))),
    );
    let pods = Pods::new(pods.items, pods.unlisted);

    for (rotation, result) in revoked {
        let dead: Vec<i64> = result.proof.iter().map(|record| record.revision).collect();
        result.details.extend(on_targets(rotation, &dead));
        result.follow_up.targets.clone_from(&rotation.status.targets);
        pods.add_to(result, rotation, &dead);
        let legacy = if rotation.is_remote() {
            remote_legacy.as_ref().filter(|_| is_reached(rotation))
        } else {
            Some(&legacy)
        };
        let Ok(ValidSpec { service_account: account, .. }) = &rotation.spec else { continue };
        let unchecked =
            |cause: &str| format!("ServiceAccount {account} was not checked for legacy tokens: {cause}");
        let warning = match legacy.map(|legacy| (legacy, legacy.of(account))) {
            Some((legacy, Ok(secrets))) => {
                result.follow_up.legacy_tokens = Some(secrets.to_vec());
                legacy.warning(account)
            }
            Some((_, Err(fault))) if fault.is_forbidden() => {
                Some(unchecked("you may not list Secrets there"))
            }
            Some((_, Err(fault))) => Some(unchecked(&fault.message)),
            None => Some(unchecked("pass --remote-context for its cluster")),
        };
        result.details.extend(warning.map(Detail::Warning));
    }
}

/// By the spec, or by the status if the spec does not parse.
fn targets_of(rotation: &Rotation) -> Vec<ObjectKey> {
    match &rotation.spec {
        Ok(spec) => spec.targets.iter().map(|(key, _)| key.clone()).collect(),
        Err(_) => rotation.status.targets.iter().map(key_of).filter(ObjectKey::is_valid).collect(),
    }
}

fn key_of(target: &TargetStatus) -> ObjectKey {
    ObjectKey::new(&target.namespace, &target.name)
}

/// Which targets have a working token, and whose consumers have not taken it. A status that the operator
/// has not written since the revocation still names the `dead` revisions as in use.
fn on_targets(rotation: &Rotation, dead: &[i64]) -> Vec<Detail> {
    let status = &rotation.status;
    let Some(current) = status.current.as_ref().filter(|current| !dead.contains(&current.revision)) else {
        let cause = match (&status.current, status.condition(Condition::READY)) {
            (None, Some(ready)) => &ready.message,
            _ => "the operator issues a new one when it next runs",
        };
        let summary = Detail::Warning(format!("no target has a working token: {cause}"));
        return [summary].into_iter().chain(on_coming_confirmations(rotation)).collect();
    };
    let revision = current.revision;
    let holds_it = |target: &TargetStatus| target.revision == Some(revision);
    let is_everywhere = !status.targets.is_empty() && status.targets.iter().all(holds_it);
    let details = status.targets.iter().filter_map(|target| {
        let (secret, cause) = (key_of(target), target.message.as_deref().unwrap_or("it is not written yet"));
        let holds = format!("Secret {secret} holds revision {revision}");
        let locked_out = || Detail::Warning(format!("{holds}, but its consumer may be locked out: {cause}"));
        Some(match target.state {
            _ if !holds_it(target) => {
                Detail::Warning(format!("Secret {secret} has no working token: {cause}"))
            }
            TargetState::AwaitingAck | TargetState::AwaitingPush => locked_out(),
            // A target that awaits Pods shows that state even if it also awaits an acknowledgement or a push.
            TargetState::AwaitingPods if wants_confirmation(rotation, &secret) => locked_out(),
            TargetState::Failed => Detail::Warning(format!("{holds}, which works, but {cause}")),
            _ if is_everywhere => return None,
            _ => Detail::Fact(holds),
        })
    });
    let summary = is_everywhere.then(|| Detail::Fact(format!("every target holds revision {revision}")));
    let pods = status
        .targets
        .iter()
        .filter(|it| it.state == TargetState::AwaitingPods && !wants_confirmation(rotation, &key_of(it)));
    let pods = pods.filter_map(|target| {
        Some(Detail::Fact(format!("Secret {}: {}", key_of(target), target.message.as_ref()?)))
    });
    summary.into_iter().chain(details).chain(pods).collect()
}

fn wants_confirmation(rotation: &Rotation, secret: &ObjectKey) -> bool {
    let mut targets = rotation.spec.iter().flat_map(|spec| &spec.targets);
    targets.any(|(key, target)| key == secret && (target.await_ack || target.push_secret.is_some()))
}

/// The consumers that a new token in their target will not reach by itself.
fn on_coming_confirmations(rotation: &Rotation) -> impl Iterator<Item = Detail> {
    rotation.spec.iter().flat_map(|spec| &spec.targets).filter_map(|(secret, target)| {
        let awaited = match &target.push_secret {
            Some(push) => format!("the PushSecret {} has pushed the new token", push.name),
            None if target.await_ack => "it has taken the new token, which it must acknowledge".to_owned(),
            None => return None,
        };
        Some(Detail::Warning(format!("the consumer of Secret {secret} is locked out until {awaited}")))
    })
}

struct Pods {
    /// By the Secret that they take, and how.
    by_secret: BTreeMap<ObjectKey, BTreeMap<Via, BTreeSet<String>>>,
    /// The operator's restart that made a Pod, by the Pod's key.
    restarts: BTreeMap<ObjectKey, Box<Restart>>,
    unlisted: BTreeMap<String, Fault>,
}

impl Pods {
    fn new(pods: Vec<Workload>, unlisted: BTreeMap<String, Fault>) -> Self {
        let mut by_secret: BTreeMap<_, BTreeMap<_, BTreeSet<_>>> = BTreeMap::new();
        let mut restarts = BTreeMap::new();
        for Workload { key, references, restart, .. } in pods {
            for taken in references.into_iter().filter(|reference| reference.container.is_some()) {
                let ways = by_secret.entry(key.sibling(taken.secret)).or_default();
                ways.entry(taken.via).or_default().insert(key.name.clone());
            }
            restarts.extend(restart.map(|restart| (key, restart)));
        }
        Self { by_secret, restarts, unlisted }
    }

    /// Whether the operator made the Pod to give it the token that is now current. If the Pod takes several of
    /// the targets, one of them may have got that token only after the restart.
    fn is_restarted(&self, pod: &ObjectKey, rotation: &Rotation, dead: &[i64]) -> bool {
        let is_taken = |target: &ObjectKey| {
            let mut ways = self.by_secret.get(target).into_iter().flat_map(BTreeMap::values);
            target.namespace == pod.namespace && ways.any(|pods| pods.contains(&pod.name))
        };
        self.restarts.get(pod).zip(rotation.status.current.as_ref()).is_some_and(|(restart, current)| {
            (&restart.rotation, restart.revision) == (rotation.key(), current.revision)
                && current.issued_at <= restart.at
                && !dead.contains(&current.revision)
                && targets_of(rotation).into_iter().filter(is_taken).count() == 1
        })
    }

    fn add_to(
        &self,
        RotationResult { details, follow_up, .. }: &mut RotationResult,
        rotation: &Rotation,
        dead: &[i64],
    ) {
        for target in targets_of(rotation) {
            if let Some(fault) = self.unlisted.get(&target.namespace)
                && follow_up.pods_unknown_in.insert(target.namespace.clone())
            {
                let cause = if fault.is_forbidden() { "you may not list Pods there" } else { &fault.message };
                details.push(Detail::Warning(format!(
                    "it is unknown which Pods in {} hold a revoked token: {cause}",
                    target.namespace
                )));
            }
            for (&via, pods) in self.by_secret.get(&target).into_iter().flatten() {
                let is_old = |name: &&String| !self.is_restarted(&target.sibling(*name), rotation, dead);
                let pods = Vec::from_iter(pods.iter().filter(is_old));
                if pods.is_empty() {
                    continue;
                }
                let refresh = how_it_refreshes(via);
                let noun = if pods.len() == 1 { "Pod" } else { "Pods" };
                details.push(Detail::Warning(format!(
                    "Secret {target} is taken by {via} in {noun} {}: {refresh}",
                    some_of(&pods)
                )));
                let pod = |name| Pod { key: target.sibling(name), secret: target.name.clone(), via };
                follow_up.pods.extend(pods.into_iter().map(pod));
            }
        }
    }
}

/// What gives the new token to a Pod that takes its Secret in this way.
pub fn how_it_refreshes(via: Via) -> &'static str {
    match via.is_fixed_at_start() {
        true => "only a restart refreshes it",
        false => {
            "the kubelet refreshes the file within about two minutes, and the program must read it again"
        }
    }
}
