//! `tokenrotor preflight`: the checks that the operator makes, a trial mint, and what a thief could do.

mod containment;
mod rights;
mod routes;
mod trial;

use chrono::TimeDelta;
use futures::FutureExt;
use serde::Serialize;
use serde_json::Value;
use tokio::signal::unix::{SignalKind, signal};

use crate::{
    api::{Binding, Duration, Slot, names::ObjectKey},
    cli::{
        Error,
        legacy::LegacyTokens,
        output::{BOLD, Grade, Output, Spinner, Styled},
        session::{Globals, MISSING_CRD},
        source::{Manifest, OperatorIdentity, Principal, Source},
    },
    cluster::{Cluster, PublicEndpoint},
    delivery::Owner,
    rotation::{
        Fault, Problem, TargetView, ValidSpec,
        report::warnings,
        schedule,
        state::{confirmation::push_secret_of, preflight::account_problem},
    },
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
    checks: Vec<CheckResult>,
}

#[derive(Serialize)]
struct CheckResult {
    check: &'static str,
    result: Grade,
    /// For a failure, it ends with the fix.
    message: String,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    details: Vec<String>,
}

impl CheckResult {
    fn new(check: &'static str, result: Grade, message: impl Into<String>) -> Self {
        Self { check, result, message: message.into(), details: Vec::new() }
    }

    fn render(&self) -> Styled {
        let details: Styled = self.details.iter().map(Styled::line).collect();
        self.result.line(&format!("{}: {}", self.check, self.message)) + details.indented()
    }

    fn of(check: &'static str, problem: Option<Problem>, all_is_well: String) -> Self {
        problem.map_or_else(
            || Self::new(check, Grade::Passed, all_is_well),
            |problem| Self::new(check, Grade::Failed, problem.message),
        )
    }

    /// A call that the caller may not make is only a warning: the operator has other rights.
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
    let spinner = Spinner::start();
    // Ctrl-C takes effect between rotations, so that no trial's marker is left.
    let mut interrupts = signal(SignalKind::interrupt()).map_err(Error::failed)?;
    let mut sections = vec![Section { subject: cluster.url(), checks: check_cluster(cluster).await? }];
    for manifest in &manifests {
        spinner.show(format!("checking {}", manifest.key));
        let checks = check_rotation(cluster, manifest, &identity.operator).await?;
        sections.push(Section { subject: manifest.key.to_string(), checks });
        if interrupts.recv().now_or_never().is_some() {
            return Err(Error::failed("interrupted"));
        }
    }
    drop(spinner);

    let render = |Section { subject, checks }: &Section| {
        Styled::line(Styled::new(BOLD, subject)) + checks.iter().map(CheckResult::render).collect::<Styled>()
    };
    output.print(&sections, || {
        sections.iter().map(render).reduce(|above, next| above + Styled::line("") + next).unwrap_or_default()
    })?;
    Error::unless(
        sections.iter().flat_map(|section| &section.checks).all(|check| check.result != Grade::Failed),
    )
}

async fn check_cluster(cluster: &Cluster) -> Result<Vec<CheckResult>, Error> {
    let info: Value = cluster.get("/version").await?.unwrap_or_default();
    let version = info["gitVersion"].as_str().unwrap_or("of an unknown version");
    let minor = info["minor"].as_str().and_then(|minor| minor.trim_end_matches('+').parse::<u32>().ok());
    let version = match minor {
        Some(OLDEST_MINOR_VERSION..) => {
            CheckResult::new("version", Grade::Passed, format!("Kubernetes {version}"))
        }
        _ => CheckResult::new(
            "version",
            Grade::Failed,
            format!("Kubernetes {version} is too old: upgrade to 1.{OLDEST_MINOR_VERSION} or newer"),
        ),
    };
    let crd = match cluster.has_crd().await? {
        true => CheckResult::new("CRD", Grade::Passed, "installed"),
        false => CheckResult::new("CRD", Grade::Failed, MISSING_CRD),
    };
    Ok(vec![version, crd])
}

async fn check_rotation(
    cluster: &Cluster,
    manifest: &Manifest,
    operator: &Principal,
) -> Result<Vec<CheckResult>, Error> {
    let Manifest { key, spec, .. } = manifest;
    let account = &spec.service_account;
    let stored = cluster.read_account(account).await;
    let is_yet_to_be_applied = stored == Ok(None);
    let mut checks = vec![match (manifest.account.as_deref().cloned(), stored) {
        (Some(declared), _) => CheckResult::of(
            "consent",
            account_problem(&Ok(Some(declared)), crate::api::names::RotationNames::local(key), spec)
                .map(|problem| Problem { message: format!("in the file, {}", problem.message), ..problem }),
            format!("ServiceAccount {account} consents, in the file"),
        ),
        (None, Err(fault)) => CheckResult::not_made("consent", fault)?,
        (None, stored) => CheckResult::of(
            "consent",
            account_problem(&stored, crate::api::names::RotationNames::local(key), spec),
            format!("ServiceAccount {account} consents"),
        ),
    }];
    checks.push(rights::check(cluster, manifest, operator).await?);
    checks.extend(check_secrets(cluster, manifest).await?);
    checks.extend(check_address(cluster, spec).await?);
    let trial = if is_yet_to_be_applied {
        let message = format!("not checked, since ServiceAccount {account} does not exist yet");
        CheckResult::new("token", Grade::Warning, message).into()
    } else {
        trial::run(cluster, manifest, operator).await?
    };
    checks.extend(check_lifetime(spec, trial.granted));
    checks.push(trial.result);
    checks.push(containment::check(cluster, manifest, operator).await?);
    checks.push(check_legacy_tokens(cluster, account).await?);
    Ok(checks)
}

/// Without a trial's token, the spec is judged as if the server granted the lifetime that it asks for.
fn check_lifetime(spec: &ValidSpec, granted: Option<TimeDelta>) -> Vec<CheckResult> {
    let result = |grade, message| CheckResult::new("lifetime", grade, message);
    let warnings = warnings::about_timing(spec, granted.unwrap_or(spec.asked.lifetime.into()));
    match granted {
        Some(granted) if warnings.is_empty() => {
            let [granted, interval] =
                [granted, schedule::interval(granted, spec.rotate_every)].map(Duration::saturating_from);
            vec![result(
                Grade::Passed,
                format!("the server grants {granted}; a token is replaced every {interval}"),
            )]
        }
        _ => warnings.into_iter().map(|warning| result(Grade::Warning, warning.message)).collect(),
    }
}

/// The operator's flags are not known here, so this goes by an operator that has none.
async fn check_address(cluster: &Cluster, spec: &ValidSpec) -> Result<Option<CheckResult>, Error> {
    let endpoints = PublicEndpoint::default().resolve(cluster).await?;
    Ok(warnings::about_address(spec, &endpoints).map(|warning| CheckResult {
        details: vec!["all is well if the operator already has --public-server".to_owned()],
        ..CheckResult::new("address", Grade::Warning, warning.message)
    }))
}

async fn check_legacy_tokens(cluster: &Cluster, account: &ObjectKey) -> Result<CheckResult, Error> {
    const CHECK: &str = "legacy tokens";
    let found = LegacyTokens::find(cluster, [account]).await;
    match (found.of(account), found.warning(account)) {
        (Err(fault), _) => CheckResult::not_made(CHECK, fault.clone()),
        (_, Some(warning)) => Ok(CheckResult::new(CHECK, Grade::Warning, warning)),
        (_, None) => Ok(CheckResult::new(CHECK, Grade::Passed, format!("{account} has none"))),
    }
}

async fn check_secrets(
    cluster: &Cluster,
    Manifest { key, uid, spec, .. }: &Manifest,
) -> Result<Vec<CheckResult>, Error> {
    let owner = Owner::new(key.clone(), uid);
    let markers =
        Slot::BOTH.into_iter().filter(|_| spec.binding == Binding::Marker).map(|slot| key.marker(slot));
    let mut checks = Vec::new();
    for own in markers.chain([key.ledger()]) {
        // A caller who may not read these can seldom read the targets, whose check then says so.
        if cluster
            .read_secret(&own)
            .await
            .is_ok_and(|secret| secret.is_some_and(|secret| !owner.owns(&secret)))
        {
            let message = format!(
                "Secret {own} exists and is not this rotation's: remove it, or give the rotation another name"
            );
            checks.push(CheckResult::new("names", Grade::Failed, message));
        }
    }
    for (target, spec) in &spec.targets {
        checks.push(check_target(cluster, &owner, target, spec).await?);
    }
    Ok(checks)
}

async fn check_target(
    cluster: &Cluster,
    owner: &Owner,
    key: &ObjectKey,
    spec: &crate::api::Target,
) -> Result<CheckResult, Error> {
    let secret = cluster.read_secret(key).await;
    let push_secret = match push_secret_of(key, spec) {
        Some(key) => cluster.read_push_secret(&key).await,
        None => Ok(None),
    };
    if let Some(fault) = secret.as_ref().err().or(push_secret.as_ref().err()) {
        return CheckResult::not_made("target", fault.clone());
    }
    let is_immutable = matches!(&secret, Ok(Some(secret)) if secret.is_immutable);
    let view = TargetView::new(key.clone(), Some(spec.clone()), secret, push_secret);
    let problem = view.ownership(owner).and_then(|_| view.confirmation.usable_push_secret()).err();
    if is_immutable && problem.is_none() {
        let message = format!(
            "Secret {key} is immutable, so no token can be written to it: create it again without `immutable`, \
             or choose another name"
        );
        return Ok(CheckResult::new("target", Grade::Failed, message));
    }
    let push = spec.push_secret.as_ref().map(|push| format!(", and the PushSecret {} selects it", push.name));
    Ok(CheckResult::of("target", problem, format!("Secret {key} can be written{}", push.unwrap_or_default())))
}
