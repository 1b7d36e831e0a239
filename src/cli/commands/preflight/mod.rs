//! `tokenrotor preflight`: the checks that the operator makes, a trial mint, and what a thief could do.

mod containment;
mod remote;
mod rights;
mod routes;
mod trial;
mod windows;

use chrono::TimeDelta;
use futures::FutureExt;
use serde::Serialize;
use serde_json::Value;
use tokio::signal::unix::{SignalKind, signal};

use crate::{
    api::{Binding, Duration, Slot, names::ObjectKey},
    cli::{
        legacy::LegacyTokens,
        output::{BOLD, Grade, Output, Spinner, Styled},
        remote::RemoteAccess,
        session::Globals,
        source::{OperatorIdentity, Source},
    },
    cluster::{Cluster, INSTALL_CRDS, PublicEndpoint, missing_crd},
    delivery::{Owner, target::push_secret_of},
    evidence::SlotState,
    fault::{Fault, Found},
    rbac::Principal,
    rotation::{
        Manifest, Problem, TargetView, ValidSpec,
        checks::preflight::{Account, account_problem},
        report::warnings,
        schedule,
        state::problems::name_taken,
    },
    workflows::Error,
};

const OLDEST_MINOR_VERSION: u32 = 30;

#[derive(Debug, clap::Args)]
pub struct Args {
    #[command(flatten)]
    source: Source,

    #[command(flatten)]
    identity: OperatorIdentity,

    #[command(flatten)]
    access: RemoteAccess,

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
            |problem| Self::new(check, Grade::Failed, problem.to_string()),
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

pub async fn run(globals: &Globals, Args { source, identity, access, output }: Args) -> Result<(), Error> {
    let manifests = source.read(globals).await?;
    let cluster = &globals.connect().await?.cluster;
    let remote = access.identify(globals).await?;
    let spinner = Spinner::start();
    // Ctrl-C takes effect between rotations, so that no trial's marker is left.
    let mut interrupts = signal(SignalKind::interrupt()).map_err(Error::failed)?;
    let mut sections = vec![Section { subject: cluster.url(), checks: check_cluster(cluster).await? }];
    for mut manifest in manifests {
        spinner.show(format!("checking {}", manifest.key));
        let operator = &identity.operator;
        let checks = match manifest.spec.cluster.clone() {
            None => check_rotation(cluster, &manifest, operator, Some((cluster, operator))).await?,
            Some(name) => {
                let (mut checks, issuer) =
                    remote::check(cluster, &name, &mut manifest, remote.as_ref()).await;
                let on_remote = identity.remote_operator.clone().or_else(|| manifest.hub_account());
                checks.extend(
                    check_rotation(cluster, &manifest, operator, issuer.zip(on_remote.as_ref())).await?,
                );
                checks
            }
        };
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
        false => CheckResult::new(
            "CRD",
            Grade::Failed,
            format!("{}: {INSTALL_CRDS}", missing_crd("TokenRotation")),
        ),
    };
    Ok(vec![version, crd])
}

/// `issuer` is the cluster of the ServiceAccount, and the operator's identity there.
async fn check_rotation(
    home: &Cluster,
    manifest: &Manifest,
    operator: &Principal,
    issuer: Option<(&Cluster, &Principal)>,
) -> Result<Vec<CheckResult>, Error> {
    let (spec, account) = (&manifest.spec, &manifest.spec.service_account);
    let mut checks = vec![rights::check_at_home(home, manifest, operator).await?];
    checks.extend(check_names(home, issuer.map(|(issuer, _)| issuer), manifest).await);
    for (target, wanted) in &spec.targets {
        checks.push(check_target(home, &manifest.owner(), target, wanted).await?);
    }
    let Some((cluster, operator)) = issuer else {
        checks.extend(windows::check(manifest, None, home.now()));
        return Ok(checks);
    };

    let stored = cluster.read_account(account).await;
    let is_yet_to_be_applied = stored == Ok(None);
    checks.insert(0, check_consent(manifest, stored)?);
    checks.extend(match spec.cluster {
        Some(_) => Some(rights::check_on_remote(cluster, manifest, operator).await?),
        None => check_address(cluster, spec).await?,
    });
    let trial = if is_yet_to_be_applied {
        let message = format!("not checked, since ServiceAccount {account} does not exist yet");
        CheckResult::new("token", Grade::Warning, message).into()
    } else {
        trial::run(cluster, manifest, operator).await?
    };
    checks.extend(check_lifetime(spec, trial.granted));
    checks.extend(windows::check(manifest, trial.granted, cluster.now()));
    checks.push(trial.result);
    checks.push(containment::check(cluster, manifest, operator).await?);
    checks.push(check_legacy_tokens(cluster, account).await?);
    Ok(checks)
}

fn check_consent(manifest: &Manifest, stored: Found<Account>) -> Result<CheckResult, Error> {
    let (names, spec, account) = (manifest.names(), &manifest.spec, &manifest.spec.service_account);
    Ok(match (manifest.account.as_deref().cloned(), stored) {
        (Some(declared), _) => CheckResult::of(
            "consent",
            account_problem(&Ok(Some(declared)), names, spec)
                .map(|problem| Problem { cause: format!("in the file, {}", problem.cause), ..problem }),
            format!("ServiceAccount {account} consents, in the file"),
        ),
        (None, Err(fault)) => CheckResult::not_made("consent", fault)?,
        (None, stored) => CheckResult::of(
            "consent",
            account_problem(&stored, names, spec),
            format!("ServiceAccount {account} consents"),
        ),
    })
}

/// Without a trial's token, the spec is judged as if the server granted the lifetime that it asks for.
fn check_lifetime(spec: &ValidSpec, granted: Option<TimeDelta>) -> Vec<CheckResult> {
    let result = |grade, message| CheckResult::new("lifetime", grade, message);
    let warnings = warnings::about_timing(spec, granted.unwrap_or(spec.asked.lifetime.into()));
    match granted {
        Some(granted) if warnings.is_empty() => {
            let [granted, interval] = [granted, schedule::interval(granted, spec.interval_for(granted))]
                .map(Duration::saturating_from);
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
        (_, None) => {
            Ok(CheckResult::new(CHECK, Grade::Passed, format!("{account} has none that is enabled")))
        }
    }
}

/// A caller who may not read these can seldom read the targets, whose check then says so.
async fn check_names(home: &Cluster, issuer: Option<&Cluster>, manifest: &Manifest) -> Vec<CheckResult> {
    let (owner, ledger) = (manifest.owner(), manifest.key.ledger());
    let mut taken = Vec::new();
    if let Some(issuer) = issuer.filter(|_| manifest.spec.binding == Binding::Marker) {
        for marker in Slot::BOTH.map(|slot| manifest.names().marker(slot)) {
            let slot = SlotState::new(issuer.read_secret(&marker).await, &owner, |_| false);
            taken.extend(matches!(slot, SlotState::Foreign | SlotState::Unclaimed { .. }).then_some(marker));
        }
    }
    if home.read_secret(&ledger).await.is_ok_and(|secret| secret.is_some_and(|secret| !owner.owns(&secret))) {
        taken.push(ledger);
    }
    taken.iter().map(|key| CheckResult::new("names", Grade::Failed, name_taken(key).to_string())).collect()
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
