//! The checks of the objects that a rotation names.

use std::collections::BTreeMap;

use super::result::{Check, CheckResult};
use crate::{
    api::{Binding, Slot, Target, names::ObjectKey},
    cluster::{Cluster, PublicEndpoint},
    delivery::{
        Endpoints, existing,
        target::{Ownership, push_secret_of},
    },
    evidence::SlotState,
    fault::Found,
    rotation::{
        Manifest, Problem, Reason, TargetView, ValidSpec,
        checks::preflight::{Account, account_problem},
        report::warnings,
        spec::remote::endpoints_of,
        state::{problems::name_taken, refusals},
    },
    workflows::{Error, Grade, legacy::LegacyTokens, remote, stored_tokens::read_any_ledger},
};

pub fn consent(manifest: &Manifest, stored: Found<Account>) -> Result<CheckResult, Error> {
    let (names, spec, account) = (manifest.names(), &manifest.spec, &manifest.spec.service_account);
    Ok(match (manifest.account.as_deref().cloned(), stored) {
        (Some(declared), _) => CheckResult::of(
            Check::Consent,
            account_problem(&Ok(Some(declared)), names, spec)
                .map(|problem| Problem { cause: format!("in the file, {}", problem.cause), ..problem }),
            format!("ServiceAccount {account} consents, in the file"),
        ),
        (None, Err(fault)) => CheckResult::not_made(Check::Consent, fault)?,
        (None, stored) => CheckResult::of(
            Check::Consent,
            account_problem(&stored, names, spec),
            format!("ServiceAccount {account} consents"),
        ),
    })
}

/// The operator's flags are not known here, so this goes by an operator that has none.
pub async fn address(cluster: &Cluster, manifest: &Manifest) -> Result<Option<CheckResult>, Error> {
    let endpoints = PublicEndpoint::default().resolve(cluster).await?;
    let (owner, mut theirs) = (manifest.owner(), BTreeMap::new());
    for (key, _) in manifest.spec.targets.iter().filter(|_| endpoints.fallback.is_some()) {
        // The target's own check reports a Secret that cannot be read.
        let secret = cluster.read_secret(key).await.ok().flatten();
        theirs.extend(secret.filter(|it| !owner.owns(it)).map(|it| (key.clone(), it)));
    }
    Ok(warnings::about_address(&manifest.spec, &endpoints, |key| theirs.get(key)).map(|warning| {
        CheckResult {
            details: vec!["all is well if the operator already has --public-server".to_owned()],
            ..CheckResult::warned(Check::Address, Grade::Warning, warning)
        }
    }))
}

pub async fn legacy_tokens(cluster: &Cluster, account: &ObjectKey) -> Result<CheckResult, Error> {
    let found = LegacyTokens::find(cluster, [account]).await;
    let result = |grade, cause| CheckResult::new(Check::LegacyTokens, grade, cause);
    match (found.of(account), found.cause_and_hint(account)) {
        (Err(fault), _) => CheckResult::not_made(Check::LegacyTokens, fault.clone()),
        (_, Some((cause, hint))) => Ok(result(Grade::Warning, cause).with_hint(hint)),
        (_, None) => Ok(result(Grade::Passed, format!("{account} has none that is enabled"))),
    }
}

/// Fails for each marker's or ledger's name that someone else's Secret has. A Secret that cannot be read is passed
/// over: such a caller can seldom read the targets either, and their check says so.
pub async fn names(home: &Cluster, issuer: Option<&Cluster>, manifest: &Manifest) -> Vec<CheckResult> {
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
    taken.iter().map(|key| CheckResult::failed(Check::Names, name_taken(key))).collect()
}

pub async fn target(
    cluster: &Cluster,
    manifest: &Manifest,
    key: &ObjectKey,
    spec: &Target,
) -> Result<CheckResult, Error> {
    let secret = cluster.read_secret(key).await;
    let push_secret = match push_secret_of(key, spec) {
        Some(key) => cluster.read_push_secret(&key).await,
        None => Ok(None),
    };
    if let Some(fault) = secret.as_ref().err().or(push_secret.as_ref().err()) {
        return CheckResult::not_made(Check::Target, fault.clone());
    }
    let is_immutable = matches!(&secret, Ok(Some(secret)) if secret.is_immutable);
    let view = TargetView::new(key.clone(), Some(spec.clone()), secret, push_secret);
    let ledger = read_any_ledger(cluster, &manifest.key).await.unwrap_or_default();
    let endpoints = endpoints(cluster, &manifest.spec).await;
    let ownership = view.ownership(&manifest.owner(), &ledger, endpoints.as_ref());
    let problem = ownership.clone().and_then(|_| view.confirmation.usable_push_secret()).err();
    if is_immutable && problem.is_none() {
        let cause = format!("Secret {key} is immutable, so no token can be written to it");
        return Ok(CheckResult::new(Check::Target, Grade::Failed, cause)
            .with_hint("create it again without `immutable`, or choose another name"));
    }
    if let Some(problem) =
        problem.as_ref().filter(|problem| problem.reason == Reason::TargetServerUnconfirmed)
        && manifest.spec.cluster.is_none()
    {
        return Ok(CheckResult {
            grade: Grade::Warning,
            details: vec!["all is well if that is the operator's --public-server".to_owned()],
            ..CheckResult::failed(Check::Target, problem.clone())
        });
    }
    let theirs =
        view.secret().zip(endpoints).filter(|_| problem.is_none() && ownership == Ok(Ownership::Consenting));
    let edit = theirs.and_then(|(secret, endpoints)| existing::plan(spec, secret, &endpoints).ok()?);
    let removed =
        edit.iter().flat_map(|edit| edit.other_credentials()).map(|it| refusals::removal_of(it, key));
    if let Some(removed) = removed.reduce(|all, next| format!("{all}; {next}")) {
        return Ok(CheckResult::new(Check::Target, Grade::Warning, removed));
    }
    let push = spec.push_secret.as_ref().map(|push| format!(", and the PushSecret {} selects it", push.name));
    Ok(CheckResult::of(
        Check::Target,
        problem,
        format!("Secret {key} can be written{}", push.unwrap_or_default()),
    ))
}

/// Nothing if the addresses cannot be read, which another check reports.
async fn endpoints(home: &Cluster, spec: &ValidSpec) -> Option<Endpoints> {
    match &spec.cluster {
        Some(name) => Some(endpoints_of(&remote::read_cluster(home, name).await.ok()?.spec)),
        None => PublicEndpoint::default().resolve(home).await.ok(),
    }
}
