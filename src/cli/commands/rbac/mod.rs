//! `tokenrotor rbac`

mod stale;

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use crate::{
    cli::{
        output::{self, Encoding, some_of},
        remote::RemoteAccess,
        session::Globals,
        source::{OperatorIdentity, Source},
    },
    hub,
    rotation::{Manifest, grants},
    workflows::{Error, remote},
};

#[derive(Debug, clap::Args)]
pub struct Args {
    #[command(flatten)]
    source: Source,

    /// Print the grants in the cluster whose rotation is gone, for `kubectl delete -f -`; with -n, only
    /// those in that namespace
    #[arg(long, group = "source")]
    stale: bool,

    #[command(flatten)]
    identity: OperatorIdentity,

    /// Print the part for a remote rotation's cluster, in place of the part for this one
    #[arg(long)]
    on_remote: bool,

    #[command(flatten)]
    access: RemoteAccess,

    /// The format of the manifests
    #[arg(short, long, value_name = "FORMAT", default_value = "yaml")]
    output: Encoding,
}

pub async fn run(globals: &Globals, args: Args) -> Result<(), Error> {
    let Args { source, stale, identity, on_remote, access, output: encoding } = args;
    if stale {
        let objects = stale::find(globals, &access, on_remote).await?;
        if objects.is_empty() {
            output::note("No grant has outlived its rotation.");
        }
        return print(encoding, || objects.iter().cloned());
    }
    let mut manifests = source.read(globals).await?;
    if on_remote {
        name_the_hub(globals, &access, &mut manifests).await?;
    } else if manifests.iter().any(|manifest| manifest.spec.cluster.is_some()) {
        output::note("a remote rotation also needs rights on its cluster, which --on-remote prints");
    }
    let objects = |manifest| match (on_remote, &identity.remote_operator) {
        (false, _) => grants::at_home(manifest, &identity.operator),
        (true, None) => grants::on_remote(manifest),
        (true, Some(operator)) => grants::on_remote_for(manifest, operator),
    };
    print(encoding, || manifests.iter().flat_map(objects))
}

/// Builds each object only as it is encoded, since a tree is far larger than its text.
fn print<I: Iterator<Item = Value>>(encoding: Encoding, objects: impl Fn() -> I) -> Result<(), Error> {
    output::print_document(&match encoding {
        Encoding::Json => encoding.encode(&List { api_version: "v1", items: Lazy(objects), kind: "List" })?,
        Encoding::Yaml => {
            objects().map(|object| encoding.encode(&object)).collect::<Result<Vec<_>, _>>()?.join("---\n")
        }
    })
}

/// Only the rotations of one cluster get their hub, since the output must grant nothing there that was
/// meant for another.
async fn name_the_hub(
    globals: &Globals,
    access: &RemoteAccess,
    manifests: &mut [Manifest],
) -> Result<(), Error> {
    let names: BTreeSet<&String> =
        manifests.iter().filter_map(|manifest| manifest.spec.cluster.as_ref()).collect();
    if names.is_empty() {
        return Err(Error::wrong_call("--on-remote needs a rotation with spec.remote"));
    }
    let session = globals.connect().await?;
    let id = access.identify(globals).await?.map(|remote| remote.id);
    let mut hubs = BTreeMap::new();
    for name in &names {
        let cluster = remote::read_cluster(&session.cluster, name).await?;
        if id.as_ref().is_none_or(|id| hub::is_same_cluster(cluster.recorded_id(), id)) {
            hubs.insert((*name).clone(), cluster.spec.hub);
        }
    }
    let names = some_of(names);
    match id {
        None if hubs.len() > 1 => {
            return Err(Error::wrong_call(format!(
                "the rotations are for {names}: choose one with --remote-context"
            )));
        }
        Some(_) if hubs.is_empty() => {
            return Err(Error::failed(format!(
                "{} is not the cluster that the hub knows as {names}",
                access.as_typed()
            )));
        }
        _ => {}
    }
    for manifest in manifests {
        manifest.hub = manifest.spec.cluster.as_ref().and_then(|name| hubs.get(name)).cloned();
    }
    Ok(())
}

#[derive(serde::Serialize)]
#[serde(rename_all = "camelCase")]
struct List<T> {
    api_version: &'static str,
    items: T,
    kind: &'static str,
}

struct Lazy<F>(F);

impl<F: Fn() -> I, I: Iterator<Item = Value>> serde::Serialize for Lazy<F> {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(self.0())
    }
}
