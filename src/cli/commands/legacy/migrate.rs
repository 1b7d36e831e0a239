//! `tokenrotor legacy migrate`: `create` for a legacy token's account, and then the change that each of its
//! users needs. It changes no workload, and the legacy token keeps working.

use std::collections::BTreeSet;

use super::selection::SearchArgs;
use crate::{
    api::names::ObjectKey,
    cli::{
        commands::create,
        output::{Grade, Output, Styled, Terminal},
        session::{self, Globals},
    },
    cluster::Connection,
    legacy::caveats,
    text::shell_word,
    workflows::{
        ClusterHandle, Error,
        legacy::{
            self,
            migrate::{self, Change, Migration},
        },
        request,
    },
    workload::{Workload, WorkloadKind, WorkloadName, how_to_consent},
};

#[derive(Debug, clap::Args)]
#[group(skip)]
#[command(mut_arg("encoding", |output| output.conflicts_with("part")))]
pub struct Args {
    /// The legacy token's Secret; with --remote, on that cluster
    #[arg(value_name = "[NAMESPACE/]SECRET", value_parser = session::parse_secret_name)]
    legacy_secret: String,

    /// The rotation's name [default: the account's, or one like it that is free]
    #[arg(long, value_parser = session::parse_name)]
    name: Option<String>,

    #[command(flatten)]
    search: SearchArgs,

    #[command(flatten)]
    options: create::Options,

    #[command(flatten)]
    output: Output,
}

pub async fn run(
    globals: &Globals,
    Args { legacy_secret, name, search, options, output }: Args,
) -> Result<(), Error> {
    output.reserve_stdout();
    let (mut session, remote) = (globals.connect().await?, options.access.connect(globals).await?);
    // With --remote, -n is the rotation's namespace on the hub.
    let key = if options.remote.is_some() {
        session.key(&legacy_secret)
    } else {
        session.checked_key(&legacy_secret)?
    };
    if options.remote.is_none() {
        session.namespace.clone_from(&key.namespace);
    }
    let (handle, connection) =
        match (&options.remote, remote.as_ref().zip(options.access.connection(globals))) {
            (Some(_), Some((remote, connection))) => (ClusterHandle::remote(remote, &Terminal), connection),
            (Some(_), None) => {
                return Err(Error::wrong_call("the Secret is read with your rights")
                    .with_hint("pass --remote-context too"));
            }
            (None, _) => (ClusterHandle::local(&session.cluster, &Terminal), globals.connection.clone()),
        };
    let secret = migrate::read_secret(handle, &key).await?;
    if secret.is_for_linkerd {
        handle.progress.warn(caveats::LINKERD);
    }
    let chosen = options.secret.as_ref().map(|name| session.key(name));
    let name = match name {
        Some(name) => name,
        None => {
            migrate::rotation_name(&session, &secret.account, options.remote.as_deref(), chosen.as_ref())
                .await?
        }
    };
    let created =
        create::create(&session, remote.as_ref(), session.key(&name), &secret.account, &options).await?;
    let Some(create::Created { rotation, .. }) = created else { return Ok(()) };
    let migration = Migration::find(handle, secret, &rotation, chosen.as_ref(), search.search()).await;
    output.print(&migration, || render(&migration, &connection))
}

fn render(migration: &Migration, connection: &Connection) -> Styled {
    let Migration { secret, users, .. } = migration;
    let mut lines = vec![
        String::new(),
        format!("The legacy token in Secret {secret} is not retired yet. Move its users:"),
    ];
    for (kind, workload) in &users.workloads {
        lines.push(String::new());
        lines.extend(change_of(migration, *kind, workload, connection));
    }
    lines.push(String::new());
    lines.extend(users.copies.iter().map(|copy| match copy.is_opaque {
        true => format!("Secret {copy} holds a copy of it: make that Secret a target, or move its readers to one."),
        false => format!(
            "Secret {copy} holds a copy of it, and cannot be a target, since its type is not Opaque: move its \
             readers to one, or keep it current with `tokenrotor sync --exec`."
        ),
    }));
    lines.push(
        "A user outside the cluster must fetch the new token from a target at each rotation.".to_owned(),
    );
    let doubt: Styled = users.doubt().iter().map(|doubt| Grade::Warning.line(doubt)).collect();
    let (advice, verb) = match migration.platform {
        Some(platform) => {
            (format!("{platform} uses it too, so do not disable it. Then have it replaced:"), "retire")
        }
        None => ("Then see whether anyone misses it:".to_owned(), "disable"),
    };
    let next = ["", &advice, &format!("  {}", legacy::command(verb, secret, connection))];
    lines.into_iter().map(Styled::line).collect::<Styled>()
        + doubt
        + next.into_iter().map(Styled::line).collect::<Styled>()
}

fn change_of(
    migration: &Migration,
    kind: WorkloadKind,
    workload: &Workload,
    connection: &Connection,
) -> Vec<String> {
    let Workload { key: ObjectKey { namespace, name }, references, .. } = workload;
    let ways = BTreeSet::from_iter(references.iter().map(|reference| reference.via));
    let mut lines: Vec<String> = ways
        .iter()
        .map(|&via| {
            let refresh = request::how_it_refreshes(via);
            format!("{kind} {namespace}/{name} takes it by {via}. After each rotation, {refresh}.")
        })
        .collect();
    let target = migration.target.as_deref().unwrap_or_default();
    lines.push(match migration.change(kind, workload) {
        Change::NoTarget => {
            "  No target here has the same keys. Give it a projected token, or a target of the format Token."
                .to_owned()
        }
        Change::EditController { kind, name } => {
            format!("  {kind} {name} controls it: have that name Secret {target}, and replace it.")
        }
        Change::Recreate { fields } => {
            format!("  It cannot be changed: create it again with {target} in {}.", fields.join(" and "))
        }
        Change::Patch { patch } => {
            let (kind, flags) = (kind.to_string().to_lowercase(), connection.as_flags(""));
            format!(
                "  kubectl{flags} -n {namespace} patch {kind} {} --type=json -p '{patch}'",
                shell_word(name)
            )
        }
    });
    let needs_restarts =
        migration.target.is_some() && !workload.consents && ways.iter().any(|via| via.is_fixed_at_start());
    if let Some(consent) =
        how_to_consent(namespace, [&WorkloadName::new(kind, name)]).filter(|_| needs_restarts)
    {
        lines.push(
            "  To have the operator restart it at each rotation, and revoke only once its old Pods are gone:"
                .to_owned(),
        );
        lines.push(format!(
            "  {}",
            consent.replacen("kubectl", &format!("kubectl{}", connection.as_flags("")), 1)
        ));
    }
    lines
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::workflows::legacy::users::{Holder, Users};

    #[test]
    fn each_user_is_shown_with_the_change_that_it_needs() {
        let pod = json!({"containers": [{"envFrom": [{"secretRef": {"name": "old"}}]}]});
        let workload = |name, spec| {
            serde_json::from_value(json!({"metadata": {"namespace": "ci", "name": name}, "spec": spec}))
                .unwrap()
        };
        let workloads = vec![
            (WorkloadKind::Deployment, workload("web", json!({"template": {"spec": pod}}))),
            (WorkloadKind::Pod, workload("once", pod)),
        ];
        let copy = |namespace, is_opaque| Holder { key: ObjectKey::new(namespace, "prod"), is_opaque };
        let copies = vec![copy("argocd", true), copy("linkerd", false)];
        let migration = Migration {
            secret: ObjectKey::new("ci", "old"),
            account: ObjectKey::new("ci", "deployer"),
            rotation: ObjectKey::new("ci", "deployer"),
            target: Some("deployer-token".to_owned()),
            users: Users { workloads, copies, ..Users::default() },
            platform: None,
        };
        insta::assert_snapshot!("screen", render(&migration, &Connection::default()).unstyled());
        insta::assert_snapshot!("json", serde_json::to_string_pretty(&migration).unwrap());
    }
}
