//! `tokenrotor rbac`

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

use crate::{
    api::names::{ObjectKey, shorten},
    cli::{
        Error,
        output::{self, Encoding},
        session::Globals,
        source::{Manifest, OperatorIdentity, Principal, Source},
    },
    rotation::state::rights::{self, Right},
};

const RBAC: &str = "rbac.authorization.k8s.io";

#[derive(Debug, clap::Args)]
pub struct Args {
    #[command(flatten)]
    source: Source,

    #[command(flatten)]
    identity: OperatorIdentity,

    /// The format of the manifests
    #[arg(short, long, value_name = "FORMAT", default_value = "yaml")]
    output: Encoding,
}

pub async fn run(globals: &Globals, Args { source, identity, output: encoding }: Args) -> Result<(), Error> {
    let grants = Grants { manifests: source.read(globals).await?, operator: identity.operator };
    output::print_document(&match encoding {
        Encoding::Json => encoding.encode(&List { api_version: "v1", items: grants, kind: "List" })?,
        Encoding::Yaml => grants
            .objects()
            .map(|object| encoding.encode(&object))
            .collect::<Result<Vec<_>, _>>()?
            .join("---\n"),
    })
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
    operator: Principal,
}

impl Grants {
    fn objects(&self) -> impl Iterator<Item = Value> {
        self.manifests.iter().flat_map(|manifest| objects(manifest, &self.operator))
    }
}

impl serde::Serialize for Grants {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(self.objects())
    }
}

fn objects(Manifest { key, spec, .. }: &Manifest, operator: &Principal) -> Vec<Value> {
    let mut by_namespace: BTreeMap<Option<String>, Vec<Right>> = BTreeMap::new();
    for (right, _) in rights::needed(key, spec) {
        by_namespace.entry(right.namespace.clone()).or_default().push(right);
    }
    // Names of namespaces and rotations have no colons, so no two rotations share a role.
    let name = |role: &str| shorten(&format!("{role}:{}:{}", key.namespace, key.name), 253);
    let for_operator = by_namespace
        .iter()
        .flat_map(|(namespace, rights)| grant(&name("tokenrotor"), namespace.as_deref(), rights, operator));
    let account = Principal::ServiceAccount(spec.service_account.clone());
    let to_attest =
        spec.asked.webhook.iter().flat_map(|webhook| {
            grant(&name("tokenrotor-attest"), None, &[rights::to_attest(webhook)], &account)
        });
    for_operator.chain(to_attest).collect()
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
