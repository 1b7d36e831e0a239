//! `tokenrotor cluster remove`. Each thing goes before what its deletion needs: the rotations, the one that
//! feeds the credential, the RemoteCluster, and last the hub's account on the remote.

mod proof;

use futures::future::OptionFuture;
use serde_json::{Value, json};

use self::proof::Tokens;
use super::{
    CredentialNamespace,
    account::{self, HubAccount},
    cluster_ref, markers, policy,
};
use crate::{
    api::{
        Condition, RemoteCluster,
        names::{self, FORCE_REMOVAL, ObjectKey},
    },
    cli::{
        output::{self, Styled, Terminal, some_of},
        remote::RemoteAccess,
        session::{Globals, parse_cluster_name},
        setup::confirm,
        wait::WaitArgs,
    },
    cluster::ObjectRef,
    rbac::Principal,
    rotation::{grants, spec::remote::DEFAULT_AUTH_CACHE_TTL},
    workflows::{
        ClusterHandle, Error,
        new_rotation::{NewRotation, rotation_ref},
        session::{Listed, Session},
        wait::Readiness,
    },
};

#[derive(Debug, clap::Args)]
pub struct Args {
    /// The cluster's name on this hub
    #[arg(value_parser = parse_cluster_name)]
    name: String,

    /// Do not wait until the tokens are revoked, for a cluster that the hub cannot use any more
    #[arg(long)]
    force: bool,

    /// This hub's name on the remote, if the RemoteCluster is gone already [default: derived from the hub's ID]
    #[arg(long, value_name = "NAME", value_parser = account::parse_name)]
    hub: Option<String>,

    /// Do not ask first
    #[arg(short, long)]
    yes: bool,

    #[command(flatten)]
    install: CredentialNamespace,

    #[command(flatten)]
    wait: WaitArgs,

    #[command(flatten)]
    remote: RemoteAccess,
}

pub async fn run(globals: &Globals, args: Args) -> Result<(), Error> {
    let (session, remote) = (globals.connect().await?, args.remote.connect(globals).await?);
    let (name, hub, remote) = (
        &args.name,
        ClusterHandle::hub(&session.cluster, &Terminal),
        remote.as_ref().map(|remote| ClusterHandle::remote(remote, &Terminal)),
    );
    let stored = super::find(hub, name).await?;
    let hub_name = stored.as_ref().map(|stored| &*stored.spec.hub).or(args.hub.as_deref());
    let account = HubAccount::new(hub_name, hub.id().await?);
    let to_clean = match remote {
        Some(remote) => is_ours(hub, remote, name, stored.as_ref(), &account).await?.then_some(remote),
        None => None,
    };
    let has_account = match to_clean {
        Some(remote) => account.read(remote).await?.is_some(),
        None => false,
    };
    if stored.is_none() && !has_account {
        return Err(Error::failed(format!(
            "{hub} has no cluster {name}: `tokenrotor cluster list` lists them"
        )));
    }

    let rotations = if stored.is_some() { rotations_of(&session, name).await? } else { Vec::new() };
    if let Some(stored) = &stored
        && let Some(feeding) = rotations.iter().find(|listed| is_feeding(&args, listed))
        && let Some(other) = super::sharing_credential(hub, stored).await?
    {
        return Err(Error::failed(format!(
            "the cluster {other} uses the credential that TokenRotation {} of {name} renews, and would be locked \
             out: remove {other} first, or give it a credential of its own",
            feeding.rotation.key()
        )));
    }
    let on_hub = match rotations.len() {
        0 => format!("remove the cluster {name} from {hub}"),
        count => format!(
            "remove the cluster {name} from {hub}, with its {count} rotation{} ({}) and their tokens",
            if count == 1 { "" } else { "s" },
            some_of(rotations.iter().map(|listed| listed.rotation.key()))
        ),
    };
    let on_remote = to_clean.map(|remote| format!(", and delete {} on {remote}", account.object_ref()));
    confirm(&(on_hub + &on_remote.unwrap_or_default()), args.yes)?;

    let mut tokens =
        Tokens::read(&session.cluster, &rotations, stored.as_ref().and_then(RemoteCluster::recorded_id))
            .await;
    if let Some(stored) = &stored {
        if args.force {
            let patch = json!({"metadata": {"annotations": {FORCE_REMOVAL: "true"}}});
            hub.cluster
                .patch_object(&cluster_ref(name), &patch)
                .await
                .map_err(hub.cannot("force the removal"))?;
            output::print(&marker_commands(&rotations, &account))?;
        }
        tokens.follow(&session.cluster, remove_from_hub(&session, &args, stored, rotations)).await?;
    }
    match to_clean {
        // The account goes last, so that a run which fails halfway can be repeated.
        Some(remote) => {
            account.delete_grants(remote).await?;
            account.delete_consents(remote).await?;
            let deleted = markers::delete_all(remote, &account).await?;
            remote.delete(&account.object_ref()).await?;
            policy::delete_if_unused(remote).await?;
            let cache_ttl = stored.as_ref().and_then(|stored| stored.spec.auth_cache_ttl);
            tokens
                .prove(remote.cluster, deleted, cache_ttl.unwrap_or(DEFAULT_AUTH_CACHE_TTL), args.wait)
                .await;
        }
        None if remote.is_some() => {}
        None => output::warn(&format!(
            "the hub's account, grants and consents are still on the remote: tokenrotor cluster remove {name} \
             --hub {} --remote-context CONTEXT",
            account.name()
        )),
    }
    output::print(&Styled::line(format!("Cluster {name} is removed from {hub}.")))?;
    let are_all_dead = tokens.warn_of_the_unproven();
    Error::unless(are_all_dead || args.force)
}

fn is_feeding(args: &Args, Listed { rotation, .. }: &Listed) -> bool {
    let usual = ObjectKey::new(&args.install.credential_namespace, names::feeding_rotation(&args.name));
    *rotation.key() == usual || rotation.status.feeds_hub
}

/// Whether what the account has on this remote is this RemoteCluster's alone.
async fn is_ours(
    hub: ClusterHandle<'_>,
    remote: ClusterHandle<'_>,
    name: &str,
    stored: Option<&RemoteCluster>,
    account: &HubAccount,
) -> Result<bool, Error> {
    let id = remote.id().await?;
    if let Some(recorded) = stored.and_then(RemoteCluster::recorded_id).filter(|recorded| *recorded != id) {
        return Err(Error::failed(format!(
            "{remote} is not the cluster that was added as {name}: its ID is {id}, and {recorded} is recorded. \
             Check --remote-context; if that cluster is gone, leave it out and pass --force"
        )));
    }
    let user = match account.read(remote).await?.as_ref().and_then(|stored| account.other_hub(stored)) {
        Some(other) => Some(format!("another hub, with the ID {other}")),
        None => {
            let sharing = OptionFuture::from(stored.map(|stored| super::sharing_credential(hub, stored)));
            let other = super::other_user(hub, name, account.name(), &id).await?;
            other.or(sharing.await.transpose()?.flatten()).map(|other| format!("the cluster {other}"))
        }
    };
    if let Some(user) = &user {
        output::warn(&format!(
            "{} on {remote} is used by {user}, so nothing there is deleted",
            account.object_ref()
        ));
    }
    Ok(user.is_none())
}

async fn rotations_of(session: &Session, cluster: &str) -> Result<Vec<Listed>, Error> {
    let mut listed = session.list(None, None).await?;
    listed.retain(|listed| listed.object["spec"]["remote"]["cluster"] == cluster);
    Ok(listed)
}

async fn remove_from_hub(
    session: &Session,
    args: &Args,
    stored: &RemoteCluster,
    rotations: Vec<Listed>,
) -> Result<(), Error> {
    let (name, hub) = (&args.name, ClusterHandle::hub(&session.cluster, &Terminal));
    let feeding = ObjectKey::new(&args.install.credential_namespace, names::feeding_rotation(name));
    let (last, first): (Vec<_>, Vec<_>) = rotations.iter().partition(|listed| is_feeding(args, listed));
    for batch in [first, last] {
        for listed in &batch {
            hub.delete(&rotation_ref(listed.rotation.key())).await?;
        }
        // Once the operator has let a rotation go, someone else's finalizer holds no token.
        let is_in_batch = |Listed { rotation, .. }: &Listed| {
            !rotation.is_released() && batch.iter().any(|listed| listed.rotation.owner == rotation.owner)
        };
        let are_gone = async || {
            Ok(rotations_of(session, name)
                .await?
                .into_iter()
                .find(is_in_batch)
                .map_or(Readiness::Done, obstacle))
        };
        args.wait.waiter().until(are_gone).await.map_err(|error| match args.force {
            true => error,
            false => Error::failed(format!(
                "{error}. Run this again to go on, or with --force to give up the proof"
            )),
        })?;
        for listed in batch {
            delete_grant(hub, listed, &stored.spec.hub).await?;
        }
    }

    // The operator deletes the credential with its rotation, but a failed `cluster add` may have made none.
    let secret = feeding.sibling(&stored.spec.credential_secret_name);
    let credential =
        hub.cluster.read_secret(&secret).await.map_err(hub.cannot(format!("read Secret {secret}")))?;
    if credential.is_some_and(|credential| credential.creator() == Some(feeding)) {
        hub.delete(&ObjectRef::core("Secret", &secret)).await?;
    }
    let cluster = cluster_ref(name);
    hub.delete(&cluster).await?;
    let is_gone = async || match hub.read::<Value>(&cluster).await? {
        Some(_) => Ok(Readiness::Waiting(format!(
            "{cluster} is held: does a new rotation name it, and is the operator running?"
        ))),
        None => Ok(Readiness::Done),
    };
    args.wait.waiter().until(is_gone).await
}

fn obstacle(Listed { rotation, .. }: Listed) -> Readiness {
    let cause = [Condition::STALLED, Condition::RECONCILING]
        .into_iter()
        .find_map(|kind| rotation.status.condition(kind))
        .map_or("the operator has not yet proven its tokens dead", |condition| &condition.message);
    Readiness::Waiting(format!("TokenRotation {} is still there: {cause}", rotation.key()))
}

/// Deletes the roles that `create`, `cluster add` or `rbac` made for a rotation on the hub.
async fn delete_grant(hub: ClusterHandle<'_>, listed: &Listed, hub_name: &str) -> Result<(), Error> {
    let Ok(new_rotation) =
        NewRotation::new(listed.rotation.key().clone(), listed.object["spec"].clone(), Some(hub_name))
    else {
        return Ok(());
    };
    // Their names do not depend on whom they are for.
    for object in grants::at_home(&new_rotation.manifest, &Principal::User(String::new())) {
        hub.delete(&ObjectRef::of(&object)).await?;
    }
    Ok(())
}

/// What revokes the tokens that a forced removal leaves alive.
fn marker_commands(rotations: &[Listed], account: &HubAccount) -> Styled {
    let commands =
        markers::commands_to_delete(rotations.iter().flat_map(|it| account.markers_of(&it.rotation)), "");
    if commands.is_empty() {
        return commands;
    }
    Styled::line("A forced removal proves no token dead. To revoke them, run this against the remote:")
        + commands
}
