//! `tokenrotor rbac`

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

#[derive(Debug, clap::Args)]
pub struct Args {
    #[command(flatten)]
    source: Source,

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
    let Args { source, identity, on_remote, access, output: encoding } = args;
    let mut manifests = source.read(globals).await?;
    if on_remote {
        name_the_hub(globals, &access, &mut manifests).await?;
    } else if manifests.iter().any(|manifest| manifest.spec.cluster.is_some()) {
        output::note("a remote rotation also needs rights on its cluster, which --on-remote prints");
    }
    let grants = Grants { manifests, identity, on_remote };
    output::print_document(&match encoding {
        Encoding::Json => encoding.encode(&List { api_version: "v1", items: grants, kind: "List" })?,
        Encoding::Yaml => grants
            .objects()
            .map(|object| encoding.encode(&object))
            .collect::<Result<Vec<_>, _>>()?
            .join("---\n"),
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
        if id.is_none() || cluster.status.and_then(|status| status.cluster_id) == id {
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
struct List {
    api_version: &'static str,
    items: Grants,
    kind: &'static str,
}

/// Builds each rotation's objects only as they are encoded, since a tree is far larger than its text.
struct Grants {
    manifests: Vec<Manifest>,
    identity: OperatorIdentity,
    on_remote: bool,
}

impl Grants {
    fn objects(&self) -> impl Iterator<Item = Value> {
        self.manifests.iter().flat_map(|manifest| match (self.on_remote, &self.identity.remote_operator) {
            (false, _) => at_home(manifest, &self.identity.operator),
            (true, None) => on_remote(manifest),
            (true, Some(operator)) => on_remote_for(manifest, operator),
        })
    }
}

impl serde::Serialize for Grants {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(self.objects())
    }
}

/// What a rotation needs in the cluster where it is applied.
pub fn at_home(manifest: &Manifest, operator: &Principal) -> Vec<Value> {
    let Manifest { key, spec, .. } = manifest;
    let needs = match spec.cluster {
        Some(_) => rights::at_home(key, spec),
        None => rights::needed(manifest.names(), spec),
    };
    let account = Principal::ServiceAccount(spec.service_account.clone());
    let to_attest = spec.asked.webhook.iter().flat_map(|webhook| {
        grant(&role_name("tokenrotor-attest", key), None, &[rights::to_attest(webhook)], &account)
    });
    grants(&role_name("tokenrotor", key), needs, operator).into_iter().chain(to_attest).collect()
}

/// What the hub's own account needs on the remote cluster. Nothing for a local rotation.
pub fn on_remote(manifest: &Manifest) -> Vec<Value> {
    manifest.hub_account().map(|account| on_remote_for(manifest, &account)).unwrap_or_default()
}

pub fn on_remote_for(manifest: &Manifest, operator: &Principal) -> Vec<Value> {
    let Some(hub) = &manifest.hub else { return Vec::new() };
    let name = role_name(&format!("tokenrotor-hub:{hub}"), &manifest.key);
    grants(&name, rights::at_issuer(manifest.names(), &manifest.spec), operator)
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
