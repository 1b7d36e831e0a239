//! Whether a whole cycle can be carried through, judged before anything is created.

use std::sync::Arc;

use super::webhook::WebhookBinding;
use crate::{
    api::{
        Verification, annotation,
        names::{self, ObjectKey, RotationNames},
    },
    consent,
    delivery::Endpoints,
    fault::Found,
    rbac::rights::{self, Purpose, Right},
    rotation::{
        problem::{Problem, Reason},
        spec::{Rotation, ValidSpec},
    },
};

#[derive(Clone, Debug, Eq, Hash, PartialEq)]
pub struct Preflight {
    pub account: Found<Account>,
    /// The ServiceAccount was not read for this preflight, but for an earlier one.
    pub is_account_cached: bool,
    pub missing: Vec<(Right, Purpose)>,
    /// Present with `binding: Webhook`.
    pub webhook: Option<Result<WebhookBinding, Problem>>,
    pub endpoints: Arc<Endpoints>,
}

#[derive(Clone, Debug, Eq, Hash, PartialEq)]
pub struct Account {
    /// Absent for one that is only declared in a file.
    pub uid: Option<String>,
    /// The value of the annotation [`annotation::ROTATIONS`].
    pub consent: String,
}

impl Account {
    /// A `*` stands for the cluster's own rotations, and never for a hub's.
    pub fn consents_to(&self, rotation: RotationNames<'_>) -> bool {
        consent::covers(&self.consent, &rotation.consent())
    }

    /// Its consent with this rotation added. People paste it into a shell, so only names go into it.
    pub fn consent_with(&self, rotation: RotationNames<'_>) -> String {
        let entry = rotation.consent();
        let is_kept = |name: &&str| *name != entry && (*name == "*" || name.split('/').all(names::is_name));
        consent::entries(&self.consent)
            .into_iter()
            .filter(is_kept)
            .chain([entry.as_str()])
            .collect::<Vec<_>>()
            .join(",")
    }
}

/// Why the ServiceAccount's tokens may not be minted for this rotation.
pub fn account_problem(
    found: &Found<Account>,
    rotation: RotationNames<'_>,
    spec: &ValidSpec,
) -> Option<Problem> {
    let key = &spec.service_account;
    let ObjectKey { namespace, name } = key;
    let there = if rotation.hub.is_some() { " on the remote cluster" } else { "" };
    match found {
        Err(fault) => Some(
            Reason::MissingPermission.because(format!("cannot read ServiceAccount {key}{there}: {fault}")),
        ),
        Ok(None) => Some(
            Reason::ServiceAccountNotFound
                .because(format!("ServiceAccount {key} does not exist{there}"))
                .with_hint(format!("kubectl -n {namespace} create serviceaccount {name}")),
        ),
        Ok(Some(account)) if account.consents_to(rotation) => None,
        Ok(Some(account)) => {
            let entry = format!("{}={}", annotation::ROTATIONS, account.consent_with(rotation));
            let quote = if entry.contains('*') { "'" } else { "" };
            let cause = format!("ServiceAccount {key}{there} has not consented to this rotation");
            Some(Reason::NoConsent.because(cause).with_hint(format!(
                "kubectl -n {namespace} annotate --overwrite serviceaccount {name} {quote}{entry}{quote}"
            )))
        }
    }
}

impl Preflight {
    /// What `PreflightPassed` reports.
    pub fn problem(&self, rotation: &Rotation, spec: &ValidSpec) -> Option<Problem> {
        rotation
            .refused_by_the_hub()
            .or_else(|| self.rights_problem(rotation, spec))
            .or_else(|| self.subject_problem(rotation, spec))
    }

    fn rights_problem(&self, rotation: &Rotation, spec: &ValidSpec) -> Option<Problem> {
        let lacking: Vec<&(Right, Purpose)> = self.lacking(spec).collect();
        if lacking.is_empty() {
            return None;
        }
        let ObjectKey { namespace, name } = rotation.key();
        let at_issuer = rights::at_issuer(rotation.names()?, spec);
        let (remote, local): (Vec<_>, Vec<_>) =
            lacking.into_iter().partition(|need| rotation.is_remote() && at_issuer.contains(need));
        let sides = [(local, "", ""), (remote, " on the remote cluster", " --on-remote")];
        let parts = sides.iter().filter(|(needs, ..)| !needs.is_empty()).map(|(needs, there, flag)| {
            let rights: Vec<String> = needs.iter().map(|(right, _)| right.to_string()).collect();
            let cause = format!("the operator may not {}{there}", rights.join(", "));
            let hint = format!("apply the output of `tokenrotor rbac -n {namespace} {name}{flag}`{there}");
            Reason::MissingPermission.because(cause).with_hint(hint)
        });
        let mut problem = parts
            .reduce(|local, remote| Problem { cause: format!("{local}; {}", remote.cause), ..remote })?;
        // A remote's grant goes with its namespace, and the hub may not look whether that is still there.
        if rotation.is_remote() && self.account.is_err() {
            let namespace = &spec.service_account.namespace;
            let also = format!("if the namespace {namespace} was deleted there, delete this rotation");
            problem.hint = problem.hint.map(|hint| format!("{hint}; {also}"));
        }
        Some(problem)
    }

    /// If the rights for only some targets are missing, a token is still minted, so that the other targets' tokens
    /// do not expire.
    pub fn allows_minting(&self, rotation: &Rotation, spec: &ValidSpec) -> bool {
        let lacks = |wanted: &Purpose| self.lacking(spec).any(|(_, purpose)| purpose == wanted);
        rotation.refused_by_the_hub().is_none()
            && !lacks(&Purpose::Cycle)
            && !lacks(&Purpose::Review)
            && spec.targets.iter().any(|(key, _)| !lacks(&Purpose::Deliver(key.clone())))
            && self.subject_problem(rotation, spec).is_none()
    }

    /// A token that was minted with consent goes to no target once that is withdrawn.
    pub fn allows_delivery(&self, rotation: &Rotation, spec: &ValidSpec) -> bool {
        rotation.refused_by_the_hub().is_none()
            && rotation.names().is_some_and(|names| account_problem(&self.account, names, spec).is_none())
    }

    fn lacking(&self, spec: &ValidSpec) -> impl Iterator<Item = &(Right, Purpose)> {
        let may_skip_check = spec.verification == Verification::BestEffort;
        self.missing.iter().filter(move |(_, purpose)| !(may_skip_check && *purpose == Purpose::Review))
    }

    fn subject_problem(&self, rotation: &Rotation, spec: &ValidSpec) -> Option<Problem> {
        let Some(names) = rotation.names() else { return rotation.cut_off_by() };
        account_problem(&self.account, names, spec).or_else(|| self.webhook.clone()?.err())
    }

    pub fn account_uid(&self) -> Option<&String> {
        self.account.as_ref().ok()?.as_ref()?.uid.as_ref()
    }

    pub fn webhook_binding(&self) -> Option<&WebhookBinding> {
        self.webhook.as_ref()?.as_ref().ok()
    }
}
