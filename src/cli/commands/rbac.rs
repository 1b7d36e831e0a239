//! `tokenrotor rbac`

use std::collections::BTreeSet;

use serde::Serialize;

use crate::{
    cli::{
        declared::{Declared, Input},
        followed::FollowedArgs,
        operator::OperatorIdentity,
        output::{self, Encoding, Lazy, List},
        remote::RemoteAccess,
        session::{self, Globals},
    },
    hub::{parse_hub_name, source::ValidSource},
    rbac::Principal,
    rotation::{SetManifest, consenting_accounts, grants},
    workflows::{
        self, Error,
        source::manifests::{self, Bundle},
    },
};

#[derive(Debug, clap::Args)]
#[command(
    mut_arg("selector", |arg| arg.group("input").requires("reader")),
    mut_arg("set", |arg| arg.group("input")),
    mut_arg("secrets", |arg| arg.requires("reader")),
)]
pub struct Args {
    #[command(flatten)]
    input: Input,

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
    #[arg(long, group = "input")]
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
        input,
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
        let rotations = followed.resolve(&session, input.name.iter().chain(&more_names))?;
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
    let mut declared = input.read(globals, followed.set.as_deref()).await?;
    let credentials = identity.credential_namespace();
    let has_remote = !declared.sources.is_empty()
        || !declared.sets.is_empty()
        || declared.rotations.iter().any(|it| it.spec.cluster.is_some());
    if !on_remote {
        let Declared { rotations, sets, sources, .. } = &declared;
        if has_remote && sources.is_empty() {
            output::note("a remote rotation also needs rights on its cluster, which --on-remote prints");
        } else if !has_remote && rotations.is_empty() {
            output::note("a RemoteCluster by itself needs no grant");
        }
        let of_rotations = || rotations.iter().flat_map(|it| grants::at_home(it, &identity.operator));
        let of_sets = || sets.iter().flat_map(|set| set.grants_at_home(&identity.operator));
        let of_sources =
            || sources.iter().flat_map(|it| manifests::grants_at_home(it, credentials, &identity.operator));
        return print(encoding, || of_rotations().chain(of_sets()).chain(of_sources()));
    }
    if !has_remote {
        return Err(Error::wrong_call("--on-remote needs a rotation with spec.remote, a set or a source"));
    }
    let (bundle, hub) = match only_source(&mut declared, hub.is_some() || access.is_given())? {
        Some(source) => (Bundle::of(&source, credentials)?, Some(source.hub)),
        None => (Bundle::default(), hub),
    };
    name_the_hub(globals, &access, hub, &mut declared).await?;
    let Declared { rotations, sets, .. } = &declared;
    let accounts = consenting_accounts(&bundle.consents, sets, rotations);
    if !accounts.is_empty() {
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
    let ready_made =
        || [&bundle.for_the_hub, &accounts, &bundle.for_the_grants].into_iter().flatten().cloned();
    print(encoding, || ready_made().chain(manifests().flat_map(grants)))
}

/// Takes the source out of the files, and with it the sets: a source's clusters give a set only what a grant names.
fn only_source(declared: &mut Declared, is_hub_chosen: bool) -> Result<Option<ValidSource>, Error> {
    let Some(source) = declared.sources.pop() else { return Ok(None) };
    if !declared.sources.is_empty() {
        return Err(
            Error::wrong_call("each ClusterSource has a bundle of its own").with_hint("pass one at a time")
        );
    }
    if is_hub_chosen {
        return Err(Error::wrong_call(
            "the ClusterSource has the hub's name, and its bundle fits every remote",
        )
        .with_hint("leave out --hub and the remote's context"));
    }
    for SetManifest { set, sample } in std::mem::take(&mut declared.sets) {
        let asked = &sample.spec.service_account;
        if !source.grants.iter().any(|grant| grant.set == set.key && grant.service_account == *asked) {
            output::warn(&format!(
                "no grant gives the set {} its ServiceAccount {asked}, so the bundle does not",
                set.key
            ));
        }
    }
    Ok(Some(source))
}

/// Asks the hub only for what neither `given` nor the files tell. It takes a remote's context to choose among
/// the clusters of several rotations.
async fn name_the_hub(
    globals: &Globals,
    access: &RemoteAccess,
    given: Option<String>,
    declared: &mut Declared,
) -> Result<(), Error> {
    let (hubs, Declared { rotations, sets, .. }) = (declared.hubs(), declared);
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
        Encoding::Json => encoding.encode(&List::of(Lazy(objects)))?,
        Encoding::Yaml => {
            objects().map(|object| encoding.encode(&object)).collect::<Result<Vec<_>, _>>()?.join("---\n")
        }
    })
}
