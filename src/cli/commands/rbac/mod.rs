//! `tokenrotor rbac`

mod stale;

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

use crate::{
    api::names::{ObjectKey, shorten},
    cli::{
        Error,
        output::{self, Encoding, some_of},
        remote::{self, RemoteAccess},
        session::Globals,
        source::{Manifest, OperatorIdentity, Principal, Source},
    },
    rotation::state::rights::{self, Need, Right},
};

const RBAC: &str = "rbac.authorization.k8s.io";
const HOME_PREFIX: &str = "tokenrotor";
const ATTEST_PREFIX: &str = "tokenrotor-attest";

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
        (false, _) => at_home(manifest, &identity.operator),
        (true, None) => self::on_remote(manifest),
        (true, Some(operator)) => on_remote_for(manifest, operator),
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
        return Err(Error::WrongCall("--on-remote needs a rotation with spec.remote".to_owned()));
    }
    let session = globals.connect().await?;
    let id = access.identify(globals).await?.map(|remote| remote.id);
    let mut hubs = BTreeMap::new();
    for name in &names {
        let cluster = remote::read_cluster(&session.cluster, name).await?;
        if id.is_none() || cluster.recorded_id() == id.as_deref() {
            hubs.insert((*name).clone(), cluster.spec.hub);
        }
    }
    let names = some_of(names);
    match id {
        None if hubs.len() > 1 => {
            return Err(Error::WrongCall(format!(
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

/// What a rotation needs in the cluster where it is applied.
pub fn at_home(manifest: &Manifest, operator: &Principal) -> Vec<Value> {
    let Manifest { key, spec, .. } = manifest;
    let account = Principal::ServiceAccount(spec.service_account.clone());
    let to_attest = spec.asked.webhook.iter().flat_map(|webhook| {
        grant(&role_name(ATTEST_PREFIX, key), None, &[rights::to_attest(webhook)], &account)
    });
    grants(&role_name(HOME_PREFIX, key), manifest.needs_at_home(), operator)
        .into_iter()
        .chain(to_attest)
        .collect()
}

/// What the hub's own account needs on the remote cluster. Nothing for a local rotation.
pub fn on_remote(manifest: &Manifest) -> Vec<Value> {
    manifest.hub_account().map(|account| on_remote_for(manifest, &account)).unwrap_or_default()
}

pub fn on_remote_for(manifest: &Manifest, operator: &Principal) -> Vec<Value> {
    let Some(hub) = &manifest.hub else { return Vec::new() };
    let name = role_name(&remote_prefix(hub), &manifest.key);
    grants(&name, rights::at_issuer(manifest.names(), &manifest.spec), operator)
}

fn remote_prefix(hub: &str) -> String {
    format!("tokenrotor-hub:{hub}")
}

/// Names of hubs, namespaces and rotations have no colons, so no two rotations share a role.
fn role_name(prefix: &str, ObjectKey { namespace, name }: &ObjectKey) -> String {
    shorten(&format!("{prefix}:{namespace}:{name}"), 253)
}

fn grants(name: &str, needs: Vec<Need>, to: &Principal) -> Vec<Value> {
    let mut by_namespace: BTreeMap<Option<String>, Vec<Right>> = BTreeMap::new();
    for (right, _) in needs {
        by_namespace.entry(right.namespace.clone()).or_default().push(right);
    }
    by_namespace
        .iter()
        .flat_map(|(namespace, rights)| grant(name, namespace.as_deref(), rights, to))
        .collect()
}

/// A role and its binding.
fn grant(name: &str, namespace: Option<&str>, rights: &[Right], to: &Principal) -> [Value; 2] {
    let (kind, metadata) = match namespace {
        Some(namespace) => ("Role", json!({"name": name, "namespace": namespace})),
        None => ("ClusterRole", json!({"name": name})),
    };
    let subject = match to {
        Principal::ServiceAccount(ObjectKey { namespace, name }) => {
            json!({"kind": "ServiceAccount", "name": name, "namespace": namespace})
        }
        Principal::User(name) => json!({"apiGroup": RBAC, "kind": "User", "name": name}),
    };
    let api_version = format!("{RBAC}/v1");
    [
        json!({"apiVersion": api_version, "kind": kind, "metadata": metadata, "rules": rules(rights)}),
        json!({
            "apiVersion": api_version,
            "kind": format!("{kind}Binding"),
            "metadata": metadata,
            "roleRef": {"apiGroup": RBAC, "kind": kind, "name": name},
            "subjects": [subject],
        }),
    ]
}

/// One rule for all the objects of a resource that need the same verbs.
fn rules(rights: &[Right]) -> Vec<Value> {
    let mut verbs: BTreeMap<_, BTreeSet<&str>> = BTreeMap::new();
    for right in rights {
        verbs.entry((right.group, right.resource, &right.name)).or_default().insert(right.verb);
    }
    let mut names: BTreeMap<_, Vec<&String>> = BTreeMap::new();
    for ((group, resource, name), verbs) in verbs {
        names.entry((group, resource, verbs, name.is_some())).or_default().extend(name);
    }
    let rule = |((group, resource, verbs, is_named), names)| {
        let mut rule = json!({"apiGroups": [group], "resources": [resource], "verbs": verbs});
        if is_named {
            rule["resourceNames"] = json!(names);
        }
        rule
    };
    names.into_iter().map(rule).collect()
}
