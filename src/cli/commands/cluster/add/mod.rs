//! `tokenrotor cluster add` and `cluster adopt`. Every check comes before the first change, and every step can be repeated.

mod adoption;
mod check;
mod connect;

use k8s_openapi::api::core::v1::ServiceAccount;
use serde_json::Value;

use super::{
    CredentialNamespace,
    account::{self, HubAccount},
    address::Address,
    credential,
    markers::{self, CacheExpiry},
    policy,
};
use crate::{
    api::{
        Duration,
        names::{self, ObjectKey},
    },
    cli::{
        output::{self, Styled, Terminal, some_of},
        remote::RemoteAccess,
        session::{Globals, parse_cluster_name},
        setup::Export,
        wait::WaitArgs,
    },
    cluster::{Cluster, ObjectRef},
    rbac::Principal,
    rotation::grants,
    workflows::{ClusterHandle, Error, new_rotation::NewRotation},
};

#[derive(Debug, clap::Args)]
pub struct Args {
    /// First revoke the hub's credential and every token minted with it, as after a theft; also to accept
    /// another cluster under this name
    #[arg(long, conflicts_with = "part")]
    replace: bool,

    #[command(flatten)]
    export: Export,

    #[command(flatten)]
    join: JoinArgs,
}

#[derive(Debug, clap::Args)]
pub struct JoinArgs {
    /// The cluster's name on this hub
    #[arg(value_parser = parse_cluster_name)]
    name: String,

    /// A namespace whose rotations may use the cluster, or '*'; those allowed before stay
    #[arg(long = "allow-namespace", value_name = "NAME", value_delimiter = ',', value_parser = parse_allowed)]
    allowed_namespaces: Vec<String>,

    /// This hub's name on the remote [default: derived from the hub's ID]
    #[arg(long, value_name = "NAME", value_parser = account::parse_name)]
    hub: Option<String>,

    /// How long the remote's API servers remember that they accepted a token [default: 10s]
    #[arg(long, value_name = "DURATION")]
    auth_cache_ttl: Option<Duration>,

    #[command(flatten)]
    install: CredentialNamespace,

    /// The operator's ServiceAccount as NAMESPACE/NAME, or its user name [default: tokenrotor in its namespace]
    #[arg(long, value_name = "IDENTITY", value_parser = Principal::parse)]
    operator: Option<Principal>,

    #[command(flatten)]
    wait: WaitArgs,

    #[command(flatten)]
    remote: RemoteAccess,

    #[command(flatten)]
    address: Address,
}

fn parse_allowed(text: &str) -> Result<String, &'static str> {
    if text.trim() == "*" { Ok("*".to_owned()) } else { names::parse_namespace(text) }
}

/// What becomes of the tokens that a hub of this name has on the remote.
#[derive(Clone, Copy, Eq, PartialEq)]
enum Mode {
    /// They stay, and must be this hub's.
    Add,
    /// Like [`Self::Add`], but nothing is changed.
    Export,
    /// They are revoked.
    Replace,
    /// Each gets a grace period.
    Adopt,
}

/// What was found in both clusters, and what is to be there.
struct Join<'a> {
    args: &'a JoinArgs,
    mode: Mode,
    hub: ClusterHandle<'a>,
    remote: ClusterHandle<'a>,
    account: HubAccount,
    stored_account: Option<ServiceAccount>,
    /// The RemoteCluster to apply.
    cluster: Value,
    /// The RemoteCluster records the ID of another cluster.
    has_changed: bool,
    cache_ttl: Duration,
    secret: ObjectKey,
    feeding: NewRotation,
    is_feeding_stored: bool,
    grant_on_hub: Vec<Value>,
}

async fn connect_both(globals: &Globals, args: &JoinArgs) -> Result<(Cluster, Cluster), Error> {
    let Some(remote) = args.remote.connect(globals).await? else {
        return Err(Error::wrong_call("name the remote with --remote-context or --remote-kubeconfig"));
    };
    Ok((globals.connect().await?.cluster, remote))
}

pub async fn adopt(globals: &Globals, args: JoinArgs) -> Result<(), Error> {
    let (hub, remote) = connect_both(globals, &args).await?;
    let join = Join::check(
        &args,
        Mode::Adopt,
        ClusterHandle::hub(&hub, &Terminal),
        ClusterHandle::remote(&remote, &Terminal),
    )
    .await?;
    // The marks come first, since the feeding rotation may have no free slot without them.
    let strays = join.find_strays().await?;
    join.mark_adopted(&strays).await?;
    join.set_up().await?;
    join.await_adoption(&strays).await?;
    output::print(&(join.summary() + strays.without_rotation(&args.remote.connection(globals))))
}

pub async fn run(globals: &Globals, Args { replace, export, join: args }: Args) -> Result<(), Error> {
    let (hub, remote) = connect_both(globals, &args).await?;
    let mode = match export.part {
        Some(_) => Mode::Export,
        None if replace => Mode::Replace,
        None => Mode::Add,
    };
    let join = Join::check(
        &args,
        mode,
        ClusterHandle::hub(&hub, &Terminal),
        ClusterHandle::remote(&remote, &Terminal),
    )
    .await?;
    if let Some(part) = export.part {
        let on_remote = [join.identity().to_vec(), policy::objects()?, join.grants_on_remote()].concat();
        let on_hub = [&join.grant_on_hub[..], &[join.cluster.clone(), join.feeding.object.clone()]].concat();
        output::note(
            "These hold no token. Once they are applied, run this without --export to hand out the first.",
        );
        return part.print(&on_remote, &on_hub);
    }
    let revoked = if replace { Some(join.revoke_all().await?) } else { None };
    if replace && !join.has_changed {
        // The hub's account is deleted by now, so nothing may keep the command from making it again.
        for error in join.request_new_tokens().await {
            output::warn(&format!("{error}; the operator finds the deleted markers at its next check"));
        }
    }
    join.set_up().await?;
    if let Some(cache) = revoked {
        // A signal no longer ends the process by itself, once it has been listened for.
        tokio::select! {
            () = cache.wait("the revoked tokens") => {}
            () = interruption() => return Err(Error::failed("interrupted: the hub has joined, but the revoked tokens may still be cached")),
        }
    }
    output::print(&join.summary())?;
    if mode == Mode::Add && join.stored_account.is_some() {
        join.warn_of_strays(&args.remote.connection(globals)).await;
    }
    Ok(())
}

impl Join<'_> {
    fn identity(&self) -> [Value; 2] {
        let stored = self.stored_account.as_ref().filter(|_| self.mode != Mode::Replace);
        [HubAccount::namespace(), self.account.object(self.feeding.key(), stored)]
    }

    fn grants_on_remote(&self) -> Vec<Value> {
        [self.account.grant().to_vec(), grants::on_remote(&self.feeding.manifest)].concat()
    }

    /// RBAC binds by name and a stolen token is cached, so the thief can mint until the cache has dropped it.
    /// Only then is the list of markers final, and only after that may the name be used again.
    async fn revoke_all(&self) -> Result<CacheExpiry, Error> {
        let (remote, account) = (self.remote, &self.account);
        // A list that fails after the account is gone would leave the hub out, and the thief's tokens alive.
        markers::list(remote, account).await?;
        remote.delete(&account.object_ref()).await?;
        let is_held = account.read(remote).await?.is_some();
        CacheExpiry::from_now(self.cache_ttl, is_held).wait("the old credential").await;
        let is_any_marker_held = markers::delete_all(remote, account).await?.is_any_held;
        if let Some(held) = account.read(remote).await? {
            return Err(Error::failed(format!(
                "{} on {remote} is still there, held by [{}]: remove its finalizers, and run this again",
                account.object_ref(),
                some_of(held.metadata.finalizers.unwrap_or_default())
            )));
        }
        Ok(CacheExpiry::from_now(self.cache_ttl, is_any_marker_held))
    }

    async fn set_up(&self) -> Result<(), Error> {
        let (hub, remote) = (self.hub, self.remote);
        remote.apply_all(&self.identity()).await?;
        policy::install(remote, self.args.wait).await?;
        remote.apply_all(&self.grants_on_remote()).await?;
        hub.apply_all(&self.grant_on_hub).await?;

        let joined = tokio::select! {
            joined = self.connect() => joined,
            () = interruption() => Err(Error::failed("interrupted")),
        };
        let deleted =
            remote.delete(&ObjectRef::core("Secret", &credential::first_marker(&self.account))).await;
        if let (Err(_), Err(error)) = (&joined, &deleted) {
            output::warn(&error.to_string());
        }
        joined.map_err(|error| Error::failed(format!("{error}; it is safe to run this again"))).and(deleted)
    }

    fn summary(&self) -> Styled {
        let name = &self.args.name;
        let mut lines = vec![format!(
            "Cluster {name} is ready. The hub is {} there, and TokenRotation {} renews its credential.",
            self.account.object_ref(),
            self.feeding.key()
        )];
        if self.has_changed {
            lines.push(
                "The tokens of the earlier cluster were not revoked. For each rotation of this cluster, run \
                        `tokenrotor create` again, which makes its consent and its grant here."
                    .to_owned(),
            );
        } else if self.mode == Mode::Adopt {
            lines.push(format!(
                "Each adopted token works until its rotation's grace period ends, which \
                 `tokenrotor status -A --remote {name}` shows. Nobody has it to probe with, so it ends as Unconfirmed."
            ));
        } else if self.mode == Mode::Replace {
            lines.push(format!(
                "The old account and all its markers are deleted, which revokes every token that was minted with \
                 the old credential, unless a warning above names a Secret that stays. What those tokens did or \
                 created stays too. `tokenrotor status -A` shows the rotations of {name} getting new ones."
            ));
        } else {
            let namespace = match self.cluster["spec"]["namespaces"][0].as_str() {
                Some("*") => "NAMESPACE",
                Some(namespace) => namespace,
                None => {
                    lines.push("Only rotations in the operator's namespace may use it: --allow-namespace adds others.".to_owned());
                    &self.secret.namespace
                }
            };
            lines.push("To rotate a token there:".to_owned());
            lines.push(format!(
                "  tokenrotor create {name} -n {namespace} --remote {name} {} --service-account NAMESPACE/NAME \
                 --format Kubeconfig",
                self.args.remote.as_typed()
            ));
        }
        lines.iter().map(Styled::line).collect()
    }
}

/// Ctrl-C or SIGTERM.
async fn interruption() {
    use tokio::signal::unix::{SignalKind, signal};
    match (signal(SignalKind::interrupt()), signal(SignalKind::terminate())) {
        (Ok(mut interrupt), Ok(mut terminate)) => tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
        },
        _ => std::future::pending().await,
    }
}
