//! One look at a remote cluster: finds a credential that it accepts, and puts that to use.

use std::time::Duration;

use super::{
    Remote,
    contact::{explain, identify},
};
use crate::{
    api::{RemoteCluster, names::ObjectKey},
    cluster::{HubCredential, RemoteServer},
    controller::Context,
    delivery::StoredSecret,
    rotation::{Ledger, Problem, Reason},
    time::Time,
};

/// How long a new cluster's clock must be off from ours, before it is believed.
const CLOCK_STEADY_FOR: Duration = Duration::from_secs(5);

#[derive(Clone, Debug, PartialEq)]
pub struct ClusterHealth {
    pub reach: Result<Answer, Problem>,
    pub credential_expires_at: Option<Time>,
    /// A local rotation fills the Secret, and needs no credential for that.
    pub is_renewed_at_home: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Answer {
    pub id: String,
    pub version: Option<String>,
}

impl ClusterHealth {
    pub fn problem(&self) -> Option<&Problem> {
        self.reach.as_ref().err()
    }

    pub fn reason(&self) -> Option<Reason> {
        self.problem().map(|problem| problem.reason)
    }

    fn failed(problem: Problem) -> Self {
        Self { reach: Err(problem), credential_expires_at: None, is_renewed_at_home: false }
    }
}

pub async fn check(context: &Context, remote: &Remote) -> ClusterHealth {
    let (server, object) = match remote.usable() {
        Ok(usable) => usable,
        Err(problem) => return ClusterHealth::failed(problem),
    };
    let object = &object;
    let secret = ObjectKey::new(&context.remotes.credential_namespace, &object.spec.credential_secret_name);
    let credential_rotation = context.remotes.credential_rotation(&remote.name);
    Check { context, remote, name: &remote.name, object, server, secret, credential_rotation }.run().await
}

/// One call, and none at home, for a cluster that did not answer last time. Nothing if it answers now.
pub async fn knock(remote: &Remote) -> Option<Problem> {
    let fault = remote.server.as_ref().ok()?.issuer.cluster.id().await.err()?;
    Some(explain(&remote.name, &fault)).filter(|problem| problem.reason != Reason::Unauthorized)
}

struct Check<'a> {
    context: &'a Context,
    remote: &'a Remote,
    name: &'a str,
    object: &'a RemoteCluster,
    server: &'a RemoteServer,
    secret: ObjectKey,
    credential_rotation: ObjectKey,
}

impl Check<'_> {
    async fn run(self) -> ClusterHealth {
        let Context { home, remotes, .. } = self.context;
        let before = self.server.in_use();
        let stored = remotes.at_home(home.cluster.read_secret(&self.secret)).await;
        let creator = stored.iter().flatten().find_map(StoredSecret::creator);
        let is_renewed_at_home = creator
            .and_then(|key| self.context.tracker.get(&key))
            .is_some_and(|rotation| !rotation.is_remote());
        let credential = match (stored, &before) {
            (Ok(Some(secret)), _) => HubCredential::read(&secret).map_err(str::to_owned),
            (Ok(None), _) => Err("does not exist".to_owned()),
            (Err(fault), Some(login)) if !fault.is_refusal() => Ok(login.credential.clone()),
            (Err(fault), _) => Err(format!("cannot be read: {fault}")),
        };

        let credential = credential.and_then(|credential| match self.remote.may_be_shown(&credential) {
            true => Ok(credential),
            false => Err("is from the cluster that had this name before".to_owned()),
        });
        let try_out = async |credential: HubCredential| {
            let credential_expires_at = credential.expires_at();
            let reach = async {
                let login = self.server.login(credential).map_err(|fault| explain(self.name, &fault))?;
                let cluster = self.server.trying(&login);
                let id = identify(self.context, self.object, &cluster).await?;
                self.server.replace(before.as_ref(), login);
                cluster.clock(CLOCK_STEADY_FOR).await;
                Ok(Answer { id, version: cluster.version().await.ok() })
            };
            ClusterHealth { reach: reach.await, credential_expires_at, is_renewed_at_home }
        };
        let health = match credential.clone() {
            Ok(credential) => try_out(credential).await,
            Err(cause) => {
                let (secret, name) = (&self.secret, &self.name);
                let cause = format!("Secret {secret}, the hub's credential for cluster {name}, {cause}");
                let hint =
                    "run `tokenrotor cluster add`, or `cluster adopt` if this hub was restored or rebuilt";
                ClusterHealth::failed(Reason::CredentialMissing.because(cause).with_hint(hint))
            }
        };
        if matches!(health.reason(), Some(Reason::CredentialMissing | Reason::Unauthorized))
            && let Some(spare) = self.read_ledger().await.filter(|spare| credential.as_ref() != Ok(spare))
        {
            return try_out(spare).await;
        }
        health
    }

    /// The credential rotation's current token, if it is meant for the credential Secret. Whoever writes a
    /// RemoteCluster may read that Secret, but perhaps no ledger.
    async fn read_ledger(&self) -> Option<HubCredential> {
        let Context { home, remotes, .. } = self.context;
        let secret =
            remotes.at_home(home.cluster.read_secret(&self.credential_rotation.ledger())).await.ok()??;
        let ledger = Ledger::read(&secret).ok().filter(|ledger| ledger.targets.contains(&self.secret))?;
        HubCredential::bearer(ledger.current?.token?.expose().as_bytes())
            .filter(|it| self.remote.may_be_shown(it))
    }
}
