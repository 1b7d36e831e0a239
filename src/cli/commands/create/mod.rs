//! `tokenrotor create`: a rotation, with the consent and the grants that it needs. It grants the
//! ServiceAccount itself nothing. Every check comes before the first change, and every step can be repeated.

mod argocd;
mod target;
mod window;

use std::collections::BTreeSet;

use clap::builder::{PossibleValuesParser, TypedValueParser};
use k8s_openapi::api::core::v1::ServiceAccount;
use serde_json::{Value, json};

use self::target::Choice;
use super::cluster;
use crate::{
    api::{
        Condition, Duration, Format, RemoteCluster, Window, annotation,
        names::{self, ObjectKey, RotationNames},
        rules,
    },
    cli::{
        output::{self, Styled, Terminal, relative, some_of},
        remote::RemoteAccess,
        session::{self, Globals, parse_cluster_name},
        setup::{Export, Part},
        source::OperatorIdentity,
        wait::WaitArgs,
    },
    cluster::{Cluster, Connection, ObjectRef},
    consent, hub,
    rotation::{Rotation, grants},
    workflows::{
        ClusterHandle, Error,
        legacy::{self, LegacyTokens},
        new_rotation::{NewRotation, rotation_ref},
        session::{Listed, Session},
        wait::Readiness,
    },
};

const FORMATS: [(&str, Format); 6] = [
    ("Token", Format::Token),
    ("Kubeconfig", Format::Kubeconfig),
    ("ArgoCD", Format::ArgoCD),
    ("Flux", Format::Flux),
    ("JenkinsText", Format::JenkinsText),
    ("JenkinsFile", Format::JenkinsFile),
];

#[derive(Debug, clap::Args)]
pub struct Args {
    /// The rotation's name
    #[arg(value_parser = session::parse_name)]
    name: String,

    /// Whose token to rotate; on a remote cluster it may be in another namespace
    #[arg(long, value_name = "[NAMESPACE/]NAME", value_parser = parse_account)]
    service_account: (Option<String>, String),

    #[command(flatten)]
    options: Options,
}

/// What `legacy migrate` takes too.
#[derive(Debug, clap::Args)]
pub struct Options {
    /// The cluster that has the ServiceAccount, as `tokenrotor cluster list` names it [default: this one]
    #[arg(long, value_name = "CLUSTER", value_parser = parse_cluster_name)]
    pub remote: Option<String>,

    /// The Secret that gets the token [default: NAME-token, or the one that Argo CD has for the cluster]
    #[arg(long, value_name = "NAME", value_parser = parse_secret)]
    pub secret: Option<String>,

    /// The Secret's shape [default: Token]
    #[arg(long, ignore_case = true, value_parser = format_parser())]
    format: Option<Format>,

    /// How long each token is valid [default: 24h]
    #[arg(long, value_name = "DURATION")]
    lifetime: Option<Duration>,

    /// How long a token is used before it is replaced [default: 2/3 of its lifetime]
    #[arg(long, value_name = "DURATION")]
    rotate_every: Option<Duration>,

    /// How long a replaced token keeps working [default: 1h]
    #[arg(long, value_name = "DURATION")]
    grace_period: Option<Duration>,

    /// When tokens may change, such as '0 9 * * mon-thu 6h Europe/Berlin'; can be repeated [default: always]
    #[arg(long = "window", value_name = "CRON DURATION [ZONE]", value_parser = window::parse)]
    windows: Vec<Window>,

    /// Do not ask before taking over a Secret that exists
    #[arg(short, long)]
    yes: bool,

    #[command(flatten)]
    identity: OperatorIdentity,

    #[command(flatten)]
    export: Export,

    #[command(flatten)]
    wait: WaitArgs,

    #[command(flatten)]
    pub access: RemoteAccess,
}

fn parse_account(text: &str) -> Result<(Option<String>, String), &'static str> {
    let text = match text.trim().strip_prefix("system:serviceaccount:") {
        Some(user) => user.replacen(':', "/", 1),
        None => text.trim().trim_start_matches("serviceaccount/").to_owned(),
    };
    let (namespace, name) =
        text.split_once('/').map_or((None, &*text), |(namespace, name)| (Some(namespace), name));
    let name = names::is_name(name).then(|| name.to_owned()).ok_or(rules::message::NAME)?;
    Ok((namespace.map(names::parse_namespace).transpose()?, name))
}

fn parse_secret(text: &str) -> Result<String, &'static str> {
    match text.trim().trim_start_matches("secret/") {
        name if names::is_reserved(name) => Err(rules::message::RESERVED_NAME),
        name if names::is_name(name) => Ok(name.to_owned()),
        _ => Err(rules::message::NAME),
    }
}

fn format_parser() -> impl TypedValueParser<Value = Format> {
    PossibleValuesParser::new(FORMATS.map(|(name, _)| name)).map(|text| {
        FORMATS
            .iter()
            .find(|(name, _)| name.eq_ignore_ascii_case(&text))
            .map(|(_, format)| *format)
            .unwrap_or_default()
    })
}

pub async fn run(globals: &Globals, args: Args) -> Result<(), Error> {
    let (session, remote) = (globals.connect().await?, args.options.access.connect(globals).await?);
    let key = session.checked_key(&args.name)?;
    let (namespace, name) = &args.service_account;
    let account = ObjectKey::new(namespace.as_ref().unwrap_or(&key.namespace), name);
    let Some(created) = create(&session, remote.as_ref(), key, &account, &args.options).await? else {
        return Ok(());
    };
    let issuer = if args.options.remote.is_some() { remote.as_ref() } else { Some(&session.cluster) };
    let connection = match args.options.remote {
        Some(_) => args.options.access.connection(globals),
        None => Some(globals.connection.clone()),
    };
    report_legacy_tokens(issuer.zip(connection), &account, created.replaced_legacy_token).await
}

pub struct Created {
    pub rotation: Rotation,
    /// The Secret of the legacy token that the target held.
    pub replaced_legacy_token: Option<ObjectKey>,
}

/// Returns once the rotation is ready, or with nothing after an export.
pub async fn create(
    session: &Session,
    remote: Option<&Cluster>,
    key: ObjectKey,
    account: &ObjectKey,
    args: &Options,
) -> Result<Option<Created>, Error> {
    // The issuer is absent if the caller has no access to the remote, whose administrator does that part.
    let (home, issuer, cluster) = match &args.remote {
        Some(name) => {
            let (hub, remote) = (
                ClusterHandle::hub(&session.cluster, &Terminal),
                remote.map(|remote| ClusterHandle::remote(remote, &Terminal)),
            );
            (hub, remote, Some(usable_cluster(hub, remote, name, &key.namespace, args).await?))
        }
        None if remote.is_some() => {
            return Err(Error::wrong_call("pass --remote too, with the cluster's name on this hub"));
        }
        None if account.namespace != key.namespace => {
            return Err(Error::wrong_call(format!(
                "a local rotation is in its ServiceAccount's namespace: pass -n {}, or --remote",
                account.namespace
            )));
        }
        None => (
            ClusterHandle::local(&session.cluster, &Terminal),
            Some(ClusterHandle::local(&session.cluster, &Terminal)),
            None,
        ),
    };
    let hub_name = cluster.as_ref().map(|cluster| &*cluster.spec.hub);
    let names = hub_name
        .map_or(RotationNames::local(&key), |hub| RotationNames::remote(&key, hub, &account.namespace));
    let entry = names.consent();
    let consent_to_add = match issuer {
        Some(issuer) => consent::with(consent::of(&read_account(issuer, account).await?), &entry),
        None => None,
    };

    let stored = session.read(&key).await?;
    let mut spec = json!({
        "serviceAccountName": account.name,
        "remote": args.remote.as_ref().map(|name| json!({"cluster": name, "namespace": account.namespace})),
        "lifetime": args.lifetime,
        "rotateEvery": args.rotate_every,
        "gracePeriod": args.grace_period,
        "windows": (!args.windows.is_empty()).then_some(&args.windows),
    });
    let choice = match &stored {
        Some(stored) => {
            check_same(stored, args, account)?;
            spec = stored.object["spec"].clone();
            None
        }
        None => {
            let format = args.format.unwrap_or_default();
            let choice = Choice::make(home, &key, args.secret.as_deref(), format, cluster.as_ref()).await?;
            spec["secrets"] = json!([choice.target()]);
            Some(choice)
        }
    };
    let new_rotation = NewRotation::new(key.clone(), spec, hub_name)
        .map_err(|error| Error::wrong_call(error.to_string()))?;
    let grant_at_home = new_rotation.grant_at_home(home, &args.identity.operator).await?;
    let grant_on_remote = match &args.identity.remote_operator {
        Some(operator) => grants::on_remote_for(&new_rotation.manifest, operator),
        None => grants::on_remote(&new_rotation.manifest),
    };

    if let Some(part) = args.export.part {
        if issuer.is_none() {
            output::note(format!(
                "On the remote, add {entry} to {} of ServiceAccount {account}.",
                annotation::ROTATIONS
            ));
        }
        choice.iter().for_each(Choice::note_missing_consent);
        let consent = Vec::from_iter(consent_to_add.map(|list| consenting_account(account, &list)));
        let at_home = [grant_at_home, vec![new_rotation.object]].concat();
        let printed = match cluster {
            Some(_) => part.print(&[consent, grant_on_remote].concat(), &at_home),
            None => Part::All.print(&[], &[consent, at_home].concat()),
        };
        return printed.map(|()| None);
    }

    if let Some(choice) = &choice {
        home.cluster.try_object(&new_rotation.object).await.map_err(home.cannot("create the rotation"))?;
        choice.confirm(home, account, args.yes)?;
    }
    if let Some(issuer) = issuer {
        issuer.edit_consent(account, |list| consent::with(list, &entry)).await?;
        issuer.apply_all(&grant_on_remote).await?;
    }
    home.apply_all(&grant_at_home).await?;
    if let Some(choice) = &choice {
        choice.consent(home).await?;
        home.apply(&new_rotation.object).await?;
    }
    let rotation = await_ready(session, &key.to_string(), args.wait, home, stored.is_none()).await?;
    Ok(Some(Created { rotation, replaced_legacy_token: choice.and_then(|choice| choice.legacy_secret()) }))
}

/// The RemoteCluster, if this namespace may use it and `remote` is that cluster.
async fn usable_cluster(
    hub: ClusterHandle<'_>,
    remote: Option<ClusterHandle<'_>>,
    name: &str,
    namespace: &str,
    args: &Options,
) -> Result<RemoteCluster, Error> {
    let access =
        if args.access.is_given() { args.access.as_typed() } else { "--remote-context CONTEXT".to_owned() };
    let add = format!("tokenrotor cluster add {name} {access} --allow-namespace {namespace}");
    let Some(cluster) = cluster::find(hub, name).await? else {
        return Err(Error::failed(format!("{hub} has no cluster {name}: {add}")));
    };
    // The operator's own namespace is the one with the feeding rotation, and needs no entry.
    let feeding = rotation_ref(&ObjectKey::new(namespace, names::feeding_rotation(name)));
    if !hub::may_use(&cluster.spec.namespaces, None, namespace)
        && hub.read::<Value>(&feeding).await?.is_none()
    {
        return Err(Error::failed(format!(
            "rotations in the namespace {namespace} may not use the cluster {name}: {add}"
        )));
    }
    if let (Some(remote), Some(recorded)) = (remote, cluster.recorded_id())
        && !hub::is_same_cluster(Some(recorded), &remote.id().await?)
    {
        return Err(Error::failed(format!(
            "{remote} is not the cluster that was added as {name}: check --remote-context"
        )));
    }
    Ok(cluster)
}

async fn read_account(issuer: ClusterHandle<'_>, key: &ObjectKey) -> Result<ServiceAccount, Error> {
    let ObjectKey { namespace, name } = key;
    issuer.read(&ObjectRef::core("ServiceAccount", key)).await?.ok_or_else(|| {
        Error::failed(format!(
            "ServiceAccount {key} does not exist on {issuer}: kubectl -n {namespace} create serviceaccount {name}"
        ))
    })
}

fn consenting_account(ObjectKey { namespace, name }: &ObjectKey, list: &str) -> Value {
    let metadata =
        json!({"namespace": namespace, "name": name, "annotations": {annotation::ROTATIONS: list}});
    json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": metadata})
}

/// A rotation that exists is not changed, so it must agree with every flag that is given.
fn check_same(
    Listed { rotation, object }: &Listed,
    args: &Options,
    account: &ObjectKey,
) -> Result<(), Error> {
    let (key, spec) = (rotation.key(), rotation.spec.clone()?);
    if rotation.is_deleted {
        return Err(Error::failed(format!("TokenRotation {key} is being deleted: wait until it is gone")));
    }
    // With ArgoCD, the Secret that Argo CD had may have been taken in place of the one that was named.
    let secret = args.secret.as_ref().filter(|_| args.format != Some(Format::ArgoCD));
    let has_target = spec.targets.iter().any(|(_, target)| {
        secret.is_none_or(|name| *name == target.name)
            && args.format.is_none_or(|format| format == target.format)
    });
    let agreements = [
        ("--remote", object["spec"]["remote"]["cluster"] == json!(args.remote)),
        ("--service-account", spec.service_account == *account),
        ("--secret or --format", has_target),
        ("--lifetime", args.lifetime.is_none_or(|lifetime| lifetime == spec.asked.lifetime)),
        ("--rotate-every", args.rotate_every.is_none() || args.rotate_every == spec.rotate_every),
        ("--grace-period", args.grace_period.is_none_or(|grace| spec.grace() == grace.into())),
        ("--window", args.windows.is_empty() || object["spec"]["windows"] == json!(args.windows)),
    ];
    match agreements.iter().find(|(_, agrees)| !agrees) {
        Some((flag, _)) => Err(Error::failed(format!(
            "TokenRotation {key} exists, and differs in {flag}: choose another name, or kubectl -n {} edit tokenrotation {}",
            key.namespace, key.name
        ))),
        None => Ok(()),
    }
}

async fn await_ready(
    session: &Session,
    name: &str,
    wait: WaitArgs,
    home: ClusterHandle<'_>,
    is_new: bool,
) -> Result<Rotation, Error> {
    // One that has been stalled for long is looked at only once a minute, so its status may lag.
    let progress = async || {
        let rotation = session.get(name).await?.rotation;
        Ok(Readiness::of_rotation(&rotation)
            .stuck_if(is_new && rotation.status.condition(Condition::STALLED).is_some()))
    };
    let waited = wait.waiter().until(progress).await;
    waited.map_err(|error| {
        Error::failed(format!("{error} (the rotation stays, and goes on once that is mended)"))
    })?;

    let rotation = session.get(name).await?.rotation;
    let status = &rotation.status;
    if let Some(warning) = status.condition(Condition::WARNING) {
        output::warn(&warning.message);
    }
    let targets =
        some_of(status.targets.iter().map(|target| ObjectKey::new(&target.namespace, &target.name)));
    let next = status
        .next_rotation_at
        .map(|time| format!(", and is replaced {}", relative(time, session.cluster.now())));
    output::print(&Styled::line(format!(
        "TokenRotation {} on {home} is ready. Its token is in Secret {targets}{}.",
        rotation.key(),
        next.unwrap_or_default()
    )))?;
    Ok(rotation)
}

/// `issuer` is absent if the caller cannot reach the account's cluster.
async fn report_legacy_tokens(
    issuer: Option<(&Cluster, Connection)>,
    account: &ObjectKey,
    replaced: Option<ObjectKey>,
) -> Result<(), Error> {
    let mut secrets = BTreeSet::from_iter(replaced);
    if let Some((cluster, _)) = issuer {
        let found = LegacyTokens::find(cluster, [account]).await;
        secrets.extend(found.of(account).unwrap_or_default().iter().map(|name| account.sibling(name)));
    }
    let (place, connection) = issuer.map_or((" on the remote", Connection::default()), |(_, it)| ("", it));
    let advice = |secret: &ObjectKey| {
        [
            format!(
                "The legacy token in Secret {secret} never expires. Once nothing uses it, retire it{place}:"
            ),
            format!("  {}", legacy::command("retire", secret, &connection)),
        ]
    };
    output::print(&secrets.iter().flat_map(advice).map(Styled::line).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_service_account_is_read_as_people_and_kubectl_write_it() {
        for (text, namespace) in [
            ("manager", None),
            ("serviceaccount/manager", None),
            (" kube-system/manager ", Some("kube-system")),
            ("system:serviceaccount:kube-system:manager", Some("kube-system")),
        ] {
            assert_eq!(
                parse_account(text),
                Ok((namespace.map(str::to_owned), "manager".to_owned())),
                "{text}"
            );
        }
        for text in ["", "a/b/c", "/b", "a/", "a:b", "Manager"] {
            assert!(parse_account(text).is_err(), "{text}");
        }
    }
}
