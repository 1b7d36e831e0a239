//! Which legacy tokens a workflow is about.

use chrono::NaiveDate;

use crate::{
    api::{
        Duration,
        names::{LEGACY_TOKEN_TYPE, ObjectKey},
    },
    fault::Fault,
    legacy::{LastUse, LegacySecret, Occupant, Tombstone},
    text::count,
    workflows::{
        ClusterHandle, Error,
        session::{Session, wrong_selector},
    },
};

pub struct Filter {
    pub selector: Option<String>,
    pub unused_for: Option<Duration>,
    pub all_namespaces: bool,
}

#[derive(Default)]
pub struct Chosen {
    pub secrets: Vec<LegacySecret>,
    pub tombstones: Vec<Tombstone>,
    /// Names that were given, and under which there is no Secret.
    pub absent: Vec<ObjectKey>,
    /// When the API server began to record uses, if the caller may know.
    pub tracked_since: Option<NaiveDate>,
}

impl Filter {
    pub fn namespace<'a>(&self, session: &'a Session) -> Option<&'a str> {
        (!self.all_namespaces).then_some(&session.namespace)
    }

    /// `in the namespace ci`, with whatever narrows the choice.
    pub fn describe(&self, session: &Session) -> String {
        self.describe_in(Some(&session.namespace))
    }

    /// Without a namespace, for each context's own.
    pub fn describe_in(&self, namespace: Option<&str>) -> String {
        let labels = self.selector.iter().map(|selector| format!("matching {selector} "));
        let unused = self.unused_for.iter().map(|span| format!("known to be unused for {span} "));
        let place = match namespace {
            _ if self.all_namespaces => "any namespace".to_owned(),
            Some(name) => format!("the namespace {name}"),
            None => "each context's namespace".to_owned(),
        };
        labels.chain(unused).collect::<String>() + "in " + &place
    }

    pub async fn fetch(&self, session: &Session) -> Result<Chosen, Error> {
        let cluster = &session.cluster;
        let progress = |so_far| session.progress.waiting(Some(&format!("listing legacy tokens: {so_far}")));
        let (listed, tracking) = tokio::join!(
            cluster.list_legacy_secrets(self.namespace(session), self.selector.as_deref(), progress),
            cluster.read_tracking_start(),
        );
        session.progress.waiting(None);
        let mut secrets = listed.map_err(|fault: Fault| match fault.status {
            Some(400) => wrong_selector(&fault),
            _ => session.handle().cannot("list Secrets")(fault),
        })?;
        if let Some(namespace) = self.namespace(session).filter(|_| secrets.is_empty()) {
            session.require_namespace(namespace).await?;
        }
        secrets.retain(|secret| !secret.is_deleted);
        let (tracked_since, now) =
            (tracking.ok().flatten(), cluster.clock(std::time::Duration::ZERO).await.now());
        if let Some(span) = self.unused_for {
            let unknown = secrets.iter().filter(|secret| secret.last_use(tracked_since) == LastUse::Unknown);
            if let unknown @ 1.. = unknown.count() {
                session.progress.warn(&format!("left out {}: {UNKNOWN_USE}", count(unknown, "token")));
            }
            secrets.retain(|secret| secret.last_use(tracked_since).is_longer_ago(span.into(), now));
        }
        Ok(Chosen { secrets, tracked_since, ..Chosen::default() })
    }
}

pub const UNKNOWN_USE: &str = "the Secret holds only a copy of a token, or no use is recorded and it is unknown since \
                               when uses are, which the ConfigMap \
                               kube-system/kube-apiserver-legacy-service-account-token-tracking says";

pub async fn fetch_named(handle: ClusterHandle<'_>, keys: Vec<ObjectKey>) -> Result<Chosen, Error> {
    let tracked_since = handle.cluster.read_tracking_start().await.ok().flatten();
    let mut chosen = Chosen { tracked_since, ..Chosen::default() };
    for key in keys {
        match handle.cluster.read_occupant(&key).await.map_err(handle.cannot(format!("read Secret {key}")))? {
            Some(Occupant::Legacy(secret)) => chosen.secrets.push(*secret),
            Some(Occupant::Tombstone(tombstone)) => chosen.tombstones.push(tombstone),
            None => chosen.absent.push(key),
            Some(Occupant::Other(kind)) => {
                let cause = format!("Secret {key} on {handle} is of type {kind}, not {LEGACY_TOKEN_TYPE}");
                return Err(Error::failed(format!("{cause}, so nothing was done")).with_hint(
                    "if it holds a copy of a legacy token, `tokenrotor legacy list -A --copies` shows of which",
                ));
            }
        }
    }
    handle.cluster.clock(std::time::Duration::ZERO).await;
    Ok(chosen)
}

impl Chosen {
    /// For the commands that need the token's Secret to be there.
    pub fn must_exist(&self, handle: ClusterHandle<'_>) -> Result<(), Error> {
        match (self.absent.first(), self.tombstones.first()) {
            (Some(key), _) => Err(Error::failed(format!("there is no Secret {key} on {handle}"))
                .with_hint("`tokenrotor legacy list -A` lists them")),
            (_, Some(Tombstone { key, .. })) => {
                Err(Error::failed(format!("the legacy token of Secret {key} on {handle} is retired")))
            }
            (None, None) => Ok(()),
        }
    }
}
