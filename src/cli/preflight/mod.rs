//! `tokenrotor preflight`: the operator's own checks, and those that only a trial can make.

mod rights;
mod trial;

use futures::FutureExt;
use serde::Serialize;
use serde_json::Value;
use tokio::signal::unix::{SignalKind, signal};

use super::{
    Error,
    output::{self, BOLD, Grade, Output},
    session::{Globals, MISSING_CRD},
    source::{Manifest, Operator, OperatorIdentity, Source},
};
use crate::{
    api::{Binding, Slot, names::ObjectKey},
    cluster::Cluster,
    delivery::Owner,
    rotation::{Fault, Problem, TargetView, preflight::account_problem},
};

const OLDEST_MINOR_VERSION: u32 = 30;

#[derive(Debug, clap::Args)]
pub struct Args {
    #[command(flatten)]
    source: Source,

    #[command(flatten)]
    identity: OperatorIdentity,

    #[command(flatten)]
    output: Output,
}

#[derive(Serialize)]
struct Section {
    subject: String,
    checks: Vec<Check>,
}

#[derive(Serialize)]
struct Check {
    check: &'static str,
    result: Grade,
    /// A failure's ends with its fix.
    message: String,
}

impl Check {
    fn new(check: &'static str, result: Grade, message: impl Into<String>) -> Self {
        Self { check, result, message: message.into() }
    }

    fn of(check: &'static str, problem: Option<Problem>, all_is_well: String) -> Self {
        problem.map_or_else(
            || Self::new(check, Grade::Passed, all_is_well),
            |problem| Self::new(check, Grade::Failed, problem.message),
        )
    }

    /// What the caller may not look at says nothing about the operator.
    fn not_made(check: &'static str, fault: Fault) -> Result<Self, Error> {
        if fault.is_forbidden() {
            Ok(Self::new(check, Grade::Warning, format!("not checked: {fault}")))
        } else {
            Err(fault.into())
        }
    }
}

pub async fn run(globals: &Globals, Args { source, identity, output }: Args) -> Result<(), Error> {
    let manifests = source.read(globals).await?;
    let cluster = &globals.connect().await?.cluster;
    let spinner = output::spinner();
    // Ctrl-C takes effect between rotations, so that no trial's marker is left.
    let mut interrupts = signal(SignalKind::interrupt()).map_err(Error::failed)?;
    let mut sections = vec![Section { subject: cluster.url(), checks: check_cluster(cluster).await? }];
    for manifest in &manifests {
        spinner.set_message(format!("checking {}", manifest.key));
        let checks = check_rotation(cluster, manifest, &identity.operator).await?;
        sections.push(Section { subject: manifest.key.to_string(), checks });
        if interrupts.recv().now_or_never().is_some() {
            return Err(Error::failed("interrupted"));
        }
    }
    drop(spinner);

    let render = |Section { subject, checks }: &Section| {
        let lines =
            checks.iter().map(|check| check.result.line(&format!("{}: {}", check.check, check.message)));
        format!("{BOLD}{subject}{BOLD:#}\n{}", lines.collect::<String>())
    };
    output.print(&sections, || sections.iter().map(render).collect::<Vec<_>>().join("\n"))?;
    Error::unless(
        sections.iter().flat_map(|section| &section.checks).all(|check| check.result != Grade::Failed),
    )
}

async fn check_cluster(cluster: &Cluster) -> Result<Vec<Check>, Error> {
    let info: Value = cluster.get("/version").await?.unwrap_or_default();
    let version = info["gitVersion"].as_str().unwrap_or("of an unknown version");
    let minor = info["minor"].as_str().and_then(|minor| minor.trim_end_matches('+').parse::<u32>().ok());
    let version = match minor {
        Some(OLDEST_MINOR_VERSION..) => Check::new("version", Grade::Passed, format!("Kubernetes {version}")),
        _ => Check::new(
            "version",
            Grade::Failed,
            format!("Kubernetes {version} is too old: upgrade to 1.{OLDEST_MINOR_VERSION} or newer"),
        ),
    };
    let crd = match cluster.has_crd().await? {
        true => Check::new("CRD", Grade::Passed, "installed"),
        false => Check::new("CRD", Grade::Failed, MISSING_CRD),
    };
    Ok(vec![version, crd])
}

async fn check_rotation(
    cluster: &Cluster,
    manifest: &Manifest,
    operator: &Operator,
) -> Result<Vec<Check>, Error> {
    let Manifest { key, intent, .. } = manifest;
    let account = &intent.service_account;
    let stored = cluster.read_account(account).await;
    let is_yet_to_be_applied = stored == Ok(None);
    let mut checks = vec![match (manifest.account.as_deref().cloned(), stored) {
        (Some(declared), _) => Check::of(
            "consent",
            account_problem(&Ok(Some(declared)), key, intent)
                .map(|problem| Problem { message: format!("in the file, {}", problem.message), ..problem }),
            format!("ServiceAccount {account} consents, in the file"),
        ),
        (None, Err(fault)) => Check::not_made("consent", fault)?,
        (None, stored) => Check::of(
            "consent",
            account_problem(&stored, key, intent),
            format!("ServiceAccount {account} consents"),
        ),
    }];
    checks.push(rights::of_the_operator(cluster, manifest, operator).await?);
    checks.extend(check_secrets(cluster, manifest).await?);
    if is_yet_to_be_applied {
        let message = format!("not checked, since ServiceAccount {account} does not exist yet");
        checks.push(Check::new("token", Grade::Warning, message));
    } else {
        checks.extend(trial::run(cluster, manifest, operator).await?);
    }
    checks.push(rights::of_a_thief(cluster, manifest).await?);
    Ok(checks)
}

async fn check_secrets(
    cluster: &Cluster,
    Manifest { key, uid, intent, .. }: &Manifest,
) -> Result<Vec<Check>, Error> {
    let owner = Owner { key: key.clone(), uid: uid.clone() };
    let markers =
        Slot::BOTH.into_iter().filter(|_| intent.binding == Binding::Marker).map(|slot| key.marker(slot));
    let mut checks = Vec::new();
    for own in markers.chain([key.ledger()]) {
        // A refusal is reported with the targets, for which it is all but certain too.
        if cluster
            .read_secret(&own)
            .await
            .is_ok_and(|secret| secret.is_some_and(|secret| !owner.owns(&secret)))
        {
            let message = format!(
                "Secret {own} exists and is not this rotation's: remove it, or give the rotation another name"
            );
            checks.push(Check::new("names", Grade::Failed, message));
        }
    }
    for (target, spec) in &intent.targets {
        checks.push(check_target(cluster, &owner, target, spec).await?);
    }
    Ok(checks)
}

async fn check_target(
    cluster: &Cluster,
    owner: &Owner,
    key: &ObjectKey,
    spec: &crate::api::Target,
) -> Result<Check, Error> {
    let (secret, push_secret) =
        (cluster.read_secret(key).await, cluster.read_push_secret_of(key, Some(spec)).await);
    if let Some(fault) = secret.as_ref().err().or(push_secret.as_ref().err()) {
        return Check::not_made("target", fault.clone());
    }
    let view = TargetView::new(key.clone(), Some(spec.clone()), secret, push_secret);
    let problem = view.standing(owner).and_then(|_| view.usable_push_secret()).err();
    let push = spec.push_secret.as_ref().map(|push| format!(", and the PushSecret {} selects it", push.name));
    Ok(Check::of("target", problem, format!("Secret {key} can be written{}", push.unwrap_or_default())))
}
