//! Whether a whole cycle can be carried through, judged before anything is created.

use std::sync::Arc;

use super::{
    rights::{Purpose, Right},
    spec::ValidSpec,
    webhook::WebhookBinding,
};
use crate::{
    api::{Verification, annotation, names::ObjectKey},
    delivery::Endpoints,
    rotation::problem::{Found, Problem, Reason},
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
    pub uid: String,
    /// The value of the annotation [`annotation::ROTATIONS`].
    pub consent: String,
}

impl Account {
    fn consented_names(&self) -> impl Iterator<Item = &str> {
        self.consent.split(|c: char| c == ',' || c.is_whitespace()).filter(|name| !name.is_empty())
    }
}

/// Why the ServiceAccount's tokens may not be minted for this rotation.
pub fn account_problem(found: &Found<Account>, rotation: &ObjectKey, spec: &ValidSpec) -> Option<Problem> {
    let key = &spec.service_account;
    let ObjectKey { namespace, name } = key;
    match found {
        Err(fault) => {
            Some(Reason::MissingPermission.because(format!("cannot read ServiceAccount {key}: {fault}")))
        }
        Ok(None) => Some(Reason::ServiceAccountNotFound.because(format!(
            "ServiceAccount {key} does not exist: kubectl -n {namespace} create serviceaccount {name}"
        ))),
        Ok(Some(account)) if account.consented_names().any(|name| name == "*" || name == rotation.name) => {
            None
        }
        Ok(Some(account)) => {
            // People paste this into a shell, so only names go into it.
            let others = account.consented_names().filter(|name| crate::api::names::is_name(name));
            let names: Vec<&str> = others.chain([rotation.name.as_str()]).collect();
            Some(Reason::NoConsent.because(format!(
                "ServiceAccount {key} has not consented to this rotation: \
                 kubectl -n {namespace} annotate --overwrite serviceaccount {name} {}={}",
                annotation::ROTATIONS,
                names.join(","),
            )))
        }
    }
}

impl Preflight {
    /// What `PreflightPassed` reports.
    pub fn problem(&self, rotation: &ObjectKey, spec: &ValidSpec) -> Option<Problem> {
        let missing: Vec<String> = self.lacking(spec).map(|(right, _)| right.to_string()).collect();
        if missing.is_empty() {
            return self.subject_problem(rotation, spec);
        }
        Some(Reason::MissingPermission.because(format!(
            "the operator may not {}: apply the output of `tokenrotor rbac -n {} {}`",
            missing.join(", "),
            rotation.namespace,
            rotation.name,
        )))
    }

    /// Rights that only some targets lack stop no mint: the others must not be left to expire.
    pub fn allows_minting(&self, rotation: &ObjectKey, spec: &ValidSpec) -> bool {
        let lacks = |wanted: &Purpose| self.lacking(spec).any(|(_, purpose)| purpose == wanted);
        !lacks(&Purpose::Cycle)
            && !lacks(&Purpose::Review)
            && spec.targets.iter().any(|(key, _)| !lacks(&Purpose::Deliver(key.clone())))
            && self.subject_problem(rotation, spec).is_none()
    }

    fn lacking(&self, spec: &ValidSpec) -> impl Iterator<Item = &(Right, Purpose)> {
        let may_skip_check = spec.verification == Verification::BestEffort;
        self.missing.iter().filter(move |(_, purpose)| !(may_skip_check && *purpose == Purpose::Review))
    }

    fn subject_problem(&self, rotation: &ObjectKey, spec: &ValidSpec) -> Option<Problem> {
        account_problem(&self.account, rotation, spec).or_else(|| self.webhook.clone()?.err())
    }

    pub fn webhook_binding(&self) -> Option<&WebhookBinding> {
        self.webhook.as_ref()?.as_ref().ok()
    }
}
