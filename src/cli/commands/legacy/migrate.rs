//! `tokenrotor legacy migrate`: `create` for a legacy token's account, and then the change that each of its
//! users needs. It changes no workload, and the legacy token keeps working.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::{
    selection,
    users::{Search, Users},
};
use crate::{
    api::{
        Format,
        names::{self, ObjectKey},
    },
    cli::{
        aftermath,
        commands::create,
        legacy,
        output::{self, Grade, Spinner, Styled, Terminal},
        session::{self, Globals},
    },
    cluster::{Connection, Workload, WorkloadKind},
    rotation::Rotation,
    text::shell_word,
    workflows::{ClusterHandle, Error, session::Session},
};

#[derive(Debug, clap::Args)]
#[group(skip)]
pub struct Args {
    /// The legacy token's Secret; with --remote, on that cluster
    #[arg(value_name = "[NAMESPACE/]SECRET", value_parser = selection::parse_secret_name)]
    legacy_secret: String,

    /// The rotation's name [default: the account's, or one like it that is free]
    #[arg(long, value_parser = session::parse_name)]
    name: Option<String>,

    #[command(flatten)]
    search: Search,

    #[command(flatten)]
    options: create::Options,
}

pub async fn run(
    globals: &Globals,
    Args { legacy_secret, name, search, options }: Args,
) -> Result<(), Error> {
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
                return Err(Error::wrong_call(
                    "pass --remote-context too: the Secret is read with your rights",
                ));
            }
            (None, _) => (ClusterHandle::local(&session.cluster, &Terminal), globals.connection.clone()),
        };
    let chosen = selection::fetch_named(handle, vec![key.clone()]).await?;
    chosen.must_exist(handle)?;
    let account = chosen.secrets.first().map(|secret| &secret.account).filter(|account| account.is_valid());
    let account =
        account.ok_or_else(|| Error::failed(format!("Secret {key} names no valid ServiceAccount")))?;

    let name = match name {
        Some(name) => name,
        None => free_name(&session, account, &options).await?,
    };
    let created = create::create(&session, remote.as_ref(), session.key(&name), account, &options).await?;
    let Some(create::Created { rotation, .. }) = created else { return Ok(()) };

    let users =
        search.run(handle.cluster, &chosen.secrets, &Spinner::start()).await.pop().unwrap_or_default();
    output::print(&advice(&key, &users, &rotation, &connection))
}

/// The name of a rotation that the account has, or else the first whose default target is free too. The
/// legacy Secret itself often has the name of that target.
async fn free_name(
    session: &Session,
    account: &ObjectKey,
    options: &create::Options,
) -> Result<String, Error> {
    let rotations = session.list(Some(&session.namespace), None).await?;
    let is_the_accounts = |rotation: &Rotation| {
        !rotation.is_deleted
            && rotation.spec.as_ref().is_ok_and(|spec| {
                spec.service_account == *account && spec.cluster == options.remote && !spec.has_own_audience()
            })
    };
    let rotations = || rotations.iter().map(|listed| &listed.rotation);
    if let Some(rotation) = rotations().find(|rotation| is_the_accounts(rotation)) {
        output::note(format!(
            "TokenRotation {} has this account already; --name makes another.",
            rotation.key()
        ));
        return Ok(rotation.key().name.clone());
    }

    let stem =
        options.remote.as_ref().map_or(account.name.clone(), |cluster| format!("{cluster}-{}", account.name));
    let suffixes =
        [String::new(), "-rotated".to_owned()].into_iter().chain((2..10).map(|it| format!("-rotated-{it}")));
    let handle = ClusterHandle::local(&session.cluster, &Terminal);
    for key in suffixes.map(|suffix| session.key(&names::with_suffix(&stem, &suffix))) {
        let target = key.default_target();
        let read = session
            .cluster
            .read_secret(&target)
            .await
            .map_err(handle.cannot(format!("read Secret {target}")));
        if rotations().all(|rotation| *rotation.key() != key) && (options.secret.is_some() || read?.is_none())
        {
            return Ok(key.name);
        }
    }
    Err(Error::failed(format!("every name like {stem} is taken: pass --name")))
}

fn advice(secret: &ObjectKey, users: &Users, rotation: &Rotation, connection: &Connection) -> Styled {
    // Only this kind of target has the keys of a legacy Secret, within reach of the same Pods.
    let targets = rotation
        .spec
        .iter()
        .filter(|spec| spec.cluster.is_none() && !spec.has_own_audience())
        .flat_map(|spec| &spec.targets);
    let mut alike = targets.filter(|(key, target)| {
        key.namespace == secret.namespace && target.format == Format::Token && target.key.is_none()
    });
    let target = alike.next().map(|(key, _)| key.name.as_str());

    let mut lines = vec![
        String::new(),
        format!("The legacy token in Secret {secret} is not retired yet. Move its users:"),
    ];
    for (kind, workload) in &users.workloads {
        lines.push(String::new());
        lines.extend(change_of(*kind, workload, target, connection));
    }
    lines.push(String::new());
    lines.extend(users.copies.iter().map(|copy| {
        format!("Secret {copy} holds a copy of it: make that Secret a target, or move its readers to one.")
    }));
    lines.push(
        "A user outside the cluster must fetch the new token from a target at each rotation.".to_owned(),
    );
    let doubt: Styled = users.doubt().iter().map(|doubt| Grade::Warning.line(doubt)).collect();
    let next = [
        "",
        "Then see whether anyone misses it:",
        &format!("  {}", legacy::command("disable", secret, connection)),
    ];
    lines.into_iter().map(Styled::line).collect::<Styled>()
        + doubt
        + next.into_iter().map(Styled::line).collect::<Styled>()
}

fn change_of(
    kind: WorkloadKind,
    workload: &Workload,
    target: Option<&str>,
    connection: &Connection,
) -> Vec<String> {
    let Workload { key: ObjectKey { namespace, name }, controller, references } = workload;
    let ways = BTreeSet::from_iter(references.iter().map(|reference| reference.via));
    let mut lines: Vec<String> = ways
        .into_iter()
        .map(aftermath::explain)
        .map(|(how, refresh)| {
            format!("{kind} {namespace}/{name} takes it by {how}. After each rotation, {refresh}.")
        })
        .collect();
    let fields = BTreeSet::from_iter(references.iter().map(|it| (it.field.as_str(), it.secret.as_str())));
    lines.push(match (target, kind, controller) {
        (None, ..) => {
            "  No target here has the same keys. Give it a projected token, or a target of the format Token."
                .to_owned()
        }
        (Some(target), _, Some((kind, name))) => {
            format!("  {kind} {name} controls it: have that name Secret {target}, and replace it.")
        }
        (Some(target), WorkloadKind::Pod | WorkloadKind::Job, None) => {
            let fields: Vec<&str> = fields.iter().map(|(field, _)| *field).collect();
            format!("  It cannot be changed: create it again with {target} in {}.", fields.join(" and "))
        }
        (Some(target), ..) => {
            // The test keeps the patch from hitting another entry if the list has changed meanwhile.
            let operations = fields.iter().flat_map(|(field, old)| {
                [("test", *old), ("replace", target)]
                    .map(|(op, value)| json!({"op": op, "path": field, "value": value}))
            });
            let patch = operations.collect::<Value>().to_string();
            let (kind, flags) = (kind.to_string().to_lowercase(), connection.as_flags(""));
            format!(
                "  kubectl{flags} -n {namespace} patch {kind} {} --type=json -p '{patch}'",
                shell_word(name)
            )
        }
    });
    lines
}
