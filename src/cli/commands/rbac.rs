//! `tokenrotor rbac`

use serde::Serialize;

use crate::{
    cli::{
        followed::FollowedArgs,
        output::{self, Encoding},
        remote::RemoteAccess,
        session::{self, Globals},
        source::{OperatorIdentity, Source},
    },
    rbac::Principal,
    rotation::grants,
    workflows::{self, Error},
};

#[derive(Debug, clap::Args)]
#[command(
    mut_arg("selector", |arg| arg.group("source").requires("reader")),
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
    let Args { source, more_names, reader, followed, stale, identity, on_remote, access, output: encoding } =
        args;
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
    let mut manifests = source.read(globals).await?;
    let has_remote = manifests.iter().any(|manifest| manifest.spec.cluster.is_some());
    if on_remote && !has_remote {
        return Err(Error::wrong_call("--on-remote needs a rotation with spec.remote"));
    } else if on_remote {
        let (session, remote) = (globals.connect().await?, access.identify_for_setup(globals).await?);
        workflows::grants::name_the_hub(&session, remote.as_ref(), &mut manifests).await?;
    } else if has_remote {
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
