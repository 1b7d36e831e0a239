//! `tokenrotor rbac`

use std::collections::BTreeSet;

use serde::Serialize;

use crate::{
    cli::{
        followed::FollowedArgs,
        output::{self, Encoding},
        remote::RemoteAccess,
        session::{self, Globals},
        source::{Declared, OperatorIdentity, Source},
    },
    hub::parse_hub_name,
    rbac::Principal,
    rotation::{consenting_accounts, grants},
    workflows::{self, Error},
};

#[derive(Debug, clap::Args)]
#[command(
    mut_arg("selector", |arg| arg.group("source").requires("reader")),
    mut_arg("set", |arg| arg.group("source")),
    mut_arg("secrets", |arg| arg.requires("reader")),
)]
pub struct Args {
    #[command(flatten)]
    source: Source,

    /// With --reader, more rotations
    #[arg(value_name = "MORE", value_parser = session::parse_name, requires = "reader")]
    more_names: Vec<String>,

    /// Print the rights with which this ServiceAccount, as NAMESPACE/NAME, or this user can run `sync`
    #[arg(long, value_name = "IDENTITY", value_parser = Principal::parse)]
    #[arg(conflicts_with_all = ["files", "stale", "on_remote", "operator", "remote_operator"])]
    reader: Option<Principal>,

    #[command(flatten)]
    followed: FollowedArgs,

    /// Print the grants in the cluster whose rotation or set is gone, for `kubectl delete -f -`; with -n, only
    /// those in that namespace
    #[arg(long, group = "source")]
    stale: bool,

    #[command(flatten)]
    identity: OperatorIdentity,

    /// Print the part for a remote rotation's cluster, in place of the part for this one
    #[arg(long)]
    on_remote: bool,

    /// The hub's name on the remote [default: that in the RemoteClusters, from the files or the hub]
    #[arg(long, value_name = "NAME", requires = "on_remote", conflicts_with = "stale", value_parser = parse_hub_name)]
    hub: Option<String>,

    #[command(flatten)]
    access: RemoteAccess,

    /// The format of the manifests
    #[arg(short, long, value_name = "FORMAT", default_value = "yaml")]
    output: Encoding,
}

pub async fn run(globals: &Globals, args: Args) -> Result<(), Error> {
    let Args {
        source,
        more_names,
        reader,
        followed,
        stale,
        identity,
        on_remote,
        hub,
        access,
        output: encoding,
    } = args;
    if let Some(reader) = reader {
        let session = globals.connect().await?;
        let rotations = followed.resolve(&session, source.name.iter().chain(&more_names))?;
        let objects = rotations.grants(&session, &reader, &followed.secrets).await?;
        return print(encoding, || objects.iter());
    }
    if stale {
        if on_remote && !access.is_given() {
            return Err(
                Error::wrong_call("--stale --on-remote reads the remote").with_hint("pass --remote-context")
            );
        }
        let session = globals.connect().await?;
        let remote = if on_remote { access.identify(globals).await? } else { None };
        let objects = workflows::grants::stale(&session, remote.as_ref()).await?;
        if objects.is_empty() {
            output::note("No grant has outlived its rotation.");
        }
        return print(encoding, || objects.iter());
    }
    let mut declared = source.read(globals, followed.set.as_deref()).await?;
    let has_remote =
        !declared.sets.is_empty() || declared.rotations.iter().any(|it| it.spec.cluster.is_some());
    if !on_remote {
        if has_remote {
            output::note("a remote rotation also needs rights on its cluster, which --on-remote prints");
        }
        let of_rotations =
            || declared.rotations.iter().flat_map(|it| grants::at_home(it, &identity.operator));
        let of_sets = || declared.sets.iter().flat_map(|set| set.grants_at_home(&identity.operator));
        return print(encoding, || of_rotations().chain(of_sets()));
    }
    if !has_remote {
        return Err(Error::wrong_call("--on-remote needs a rotation with spec.remote, or a set"));
    }
    name_the_hub(globals, &access, hub, &mut declared).await?;
    let Declared { rotations, sets, .. } = &declared;
    if !sets.is_empty() {
        output::note(
            "each ServiceAccount lists all that it consents to: with `kubectl apply --server-side`, a list that \
             someone else wrote is not replaced",
        );
    }
    let grants = |manifest| match &identity.remote_operator {
        None => grants::on_remote(manifest),
        Some(operator) => grants::on_remote_for(manifest, operator),
    };
    let manifests = || rotations.iter().chain(sets.iter().map(|set| &set.sample));
    print(encoding, || consenting_accounts(sets, rotations).into_iter().chain(manifests().flat_map(grants)))
}

/// Asks the hub only for what neither `given` nor the files tell. It takes a remote's context to choose among
/// the clusters of several rotations.
async fn name_the_hub(
    globals: &Globals,
    access: &RemoteAccess,
    given: Option<String>,
    Declared { rotations, sets, hubs }: &mut Declared,
) -> Result<(), Error> {
    if given.is_some() && access.is_given() {
        return Err(Error::wrong_call("--hub and a remote's context both choose the hub's name")
            .with_hint("pass only one"));
    }
    let clusters: BTreeSet<String> = rotations.iter().filter_map(|it| it.spec.cluster.clone()).collect();
    let connect =
        async || Ok::<_, Error>((globals.connect().await?, access.identify_for_setup(globals).await?));
    if let Some(cluster) = clusters.first() {
        match given.as_ref().or(hubs.get(cluster)).filter(|_| clusters.len() == 1 && !access.is_given()) {
            Some(hub) => {
                let remote = rotations.iter_mut().filter(|it| it.spec.cluster.is_some());
                remote.for_each(|rotation| rotation.hub = Some(hub.clone()));
            }
            None => {
                let (session, remote) = connect().await?;
                workflows::grants::name_the_hub(&session, remote.as_ref(), rotations).await?;
            }
        }
    }
    let hub = match given {
        _ if sets.is_empty() => return Ok(()),
        Some(hub) => hub,
        None if !hubs.is_empty() && !access.is_given() => {
            workflows::sets::only_hub(hubs.values().map(String::as_str))?
        }
        None => {
            let named = async {
                let (session, remote) = connect().await?;
                workflows::sets::name_the_hub(&session, remote.as_ref(), sets).await
            };
            return named.await.map_err(|error| error.with_hint(workflows::sets::GIVE_THE_HUB));
        }
    };
    sets.iter_mut().for_each(|set| set.sample.hub = Some(hub.clone()));
    Ok(())
}

/// Builds each object only as it is encoded, since a tree is far larger than its text.
fn print<I: Iterator<Item: Serialize>>(encoding: Encoding, objects: impl Fn() -> I) -> Result<(), Error> {
    output::print_document(&match encoding {
        Encoding::Json => encoding.encode(&List { api_version: "v1", items: Lazy(objects), kind: "List" })?,
        Encoding::Yaml => {
            objects().map(|object| encoding.encode(&object)).collect::<Result<Vec<_>, _>>()?.join("---\n")
        }
    })
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct List<T> {
    api_version: &'static str,
    items: T,
    kind: &'static str,
}

struct Lazy<F>(F);

impl<F: Fn() -> I, I: Iterator<Item: Serialize>> Serialize for Lazy<F> {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(self.0())
    }
}
