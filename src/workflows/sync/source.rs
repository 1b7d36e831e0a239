//! The calls of a reader: it reads rotations and their targets, and acknowledges.

use futures::{StreamExt, stream};
use serde_json::Value;

use super::result::Outcome;
use crate::{
    api::{Target, names::ObjectKey},
    cluster::Cluster,
    fault::Fault,
    rbac::{Principal, reader},
    rotation::Rotation,
    sync::{
        Fetched,
        fetched::{acknowledgement, candidates},
    },
    workflows::{CONCURRENCY, Error, session::Session},
};

/// The rotations to follow.
pub enum Followed {
    Named(Vec<ObjectKey>),
    /// Without a namespace, in all of them.
    Matching {
        selector: String,
        namespace: Option<String>,
    },
}

/// A rotation that is followed, and what reading it gave.
pub(super) type Member<T> = (ObjectKey, Result<T, Error>);

impl Followed {
    /// The rotation, if exactly one is named.
    pub fn only(&self) -> Option<&ObjectKey> {
        match self {
            Self::Named(keys) if keys.len() == 1 => keys.first(),
            _ => None,
        }
    }

    /// A selector never takes in `own`, the reader's own credential. It fails if it matches nothing, which
    /// is more likely a typing error or a hub that is being rebuilt than a wish for an empty file. It leaves out
    /// the rotations that have ended, unless all have.
    pub(super) async fn select(
        &self,
        session: &Session,
        own: Option<&ObjectKey>,
    ) -> Result<Vec<Member<Rotation>>, Error> {
        let (selector, namespace) = match self {
            Self::Matching { selector, namespace } => (selector, namespace.as_deref()),
            Self::Named(keys) => {
                let reads =
                    stream::iter(keys).map(async |key| (key.clone(), read_rotation(session, key).await));
                return Ok(reads.buffered(CONCURRENCY).collect().await);
            }
        };
        let rotations = session.list(namespace, Some(selector)).await?.into_iter().map(|it| it.rotation);
        let (ended, running): (Vec<_>, Vec<_>) =
            rotations.filter(|it| Some(it.key()) != own).partition(Rotation::reports_its_end);
        let chosen = if running.is_empty() { ended } else { running };
        let members: Vec<_> = chosen.into_iter().map(|it| (it.key().clone(), Ok(it))).collect();
        if members.is_empty() {
            let place = namespace.unwrap_or("any namespace");
            return Err(Error::failed(format!("no rotation in {place} matches {selector}")));
        }
        Ok(members)
    }

    /// The roles and bindings that let `reader` follow the rotations that there are now.
    pub async fn grants(
        &self,
        session: &Session,
        reader: &Principal,
        secrets: &[String],
    ) -> Result<Vec<Value>, Error> {
        let mut objects = Vec::new();
        if let Self::Matching { namespace, .. } = self {
            objects.extend(reader::to_select(reader, namespace.as_deref()));
        }
        for (key, rotation) in self.select(session, None).await? {
            let spec = rotation.and_then(|it| Ok(it.spec?)).map_err(|error| error.context(&key))?;
            match candidates(&spec, secrets)[..] {
                [(secret, target)] => {
                    objects.extend(reader::to_follow(reader, &key, secret, target.await_ack))
                }
                ref several => return Err(unclear(several.iter().copied()).context(&key)),
            }
        }
        Ok(objects)
    }
}

pub(super) async fn read_rotation(session: &Session, key: &ObjectKey) -> Result<Rotation, Error> {
    let object = session.cluster.read_rotation(key).await.map_err(explain)?.ok_or_else(|| {
        Error::failed("there is no such rotation").with_hint("`tokenrotor status -A` lists them")
    })?;
    serde_json::from_value(object).map_err(Error::failed)
}

/// Of several targets, it takes the only one that the caller may read. So a reader goes on working when its
/// rotation gets a target for someone else.
pub(super) async fn fetch(
    cluster: &Cluster,
    rotation: &Rotation,
    secrets: &[String],
) -> Result<Fetched, Error> {
    if let Some(cause) = rotation.why_it_is_closed(cluster.now()) {
        return Err(Error::failed(format!("the rotation {cause}")));
    }
    let spec = rotation.spec.as_ref().map_err(Clone::clone)?;
    let (targets, mut readable) = (candidates(spec, secrets), Vec::new());
    for (index, &target) in targets.iter().enumerate() {
        let is_last_chance = readable.is_empty() && index + 1 == targets.len();
        match cluster.read_secret(&target.0).await {
            Err(fault) if fault.is_forbidden() && !is_last_chance => {}
            secret => readable.push((target, secret.map_err(explain)?)),
        }
    }
    let [(target, secret)] = readable.as_slice() else {
        return Err(unclear(readable.iter().map(|(target, _)| *target)));
    };
    let unusable = |cause: &dyn std::fmt::Display| {
        Error::failed(format!("Secret {} {cause}", target.0))
            .with_hint(format!("see `tokenrotor status {}`", rotation.key()))
    };
    let secret = secret.as_ref().ok_or_else(|| unusable(&"does not exist"))?;
    let now = cluster.clock(std::time::Duration::ZERO).await.now();
    let fetched =
        Fetched::from_target(rotation, spec, target, secret, now).map_err(|cause| unusable(&cause))?;
    Ok(fetched.for_reader_at(&cluster.own_server().await?, cluster.route.as_ref()))
}

/// For a command that must run again for an acknowledged token. If it fails, a later process has to try too.
pub(super) async fn withdraw_acknowledgement(cluster: &Cluster, fetched: &mut Fetched) {
    // A failure must not keep the token from the consumer.
    if fetched.is_acknowledged()
        && let Ok(secret) =
            cluster.write_secret(&fetched.target, Some(&fetched.version), &acknowledgement(None)).await
    {
        (fetched.version, fetched.acknowledged) = (secret.version, None);
    }
}

/// Ends a delivery. The write fails if the target has changed at all since it was read.
pub(super) async fn acknowledge(
    cluster: &Cluster,
    fetched: &Fetched,
    has_changed: bool,
) -> Result<Outcome, Error> {
    let Fetched { target, version, revision, .. } = fetched;
    if !fetched.needs_ack() {
        return Ok(Outcome::done(fetched, has_changed));
    }
    match cluster.write_secret(target, Some(version), &acknowledgement(Some(*revision))).await {
        Ok(_) => Ok(Outcome::done(fetched, true)),
        Err(fault) if fault.is_conflict() => Ok(Outcome::Superseded),
        Err(fault) => {
            Err(explain(fault).context(format!("revision {revision} is delivered, but not acknowledged")))
        }
    }
}

fn unclear<'a>(targets: impl Iterator<Item = &'a (ObjectKey, Target)>) -> Error {
    let names: Vec<_> = targets.map(|(key, _)| key.to_string()).collect();
    Error::wrong_call("it has several targets")
        .with_hint(format!("pass --secret with one of {}", names.join(", ")))
}

fn explain(fault: Fault) -> Error {
    match fault.status {
        Some(401) => Error::from(fault)
            .with_hint("replace the token in the kubeconfig, if it was revoked or has expired"),
        Some(403) => Error::from(fault).with_hint("apply what `tokenrotor rbac --reader` prints"),
        _ => fault.into(),
    }
}
