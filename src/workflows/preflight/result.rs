//! What a check found.

use std::fmt;

use serde::{Serialize, Serializer, ser::SerializeMap};

use crate::{
    cluster::{INSTALL_CRDS, missing_crd},
    fault::Fault,
    rotation::{Problem, Warning},
    text::with_hint,
    workflows::{Error, Grade},
};

/// These names are part of the interface.
#[derive(Clone, Copy, Debug, Eq, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Check {
    Version,
    #[serde(rename = "CRD")]
    Crd,
    Cluster,
    Credential,
    Kubeconfigs,
    Grant,
    Namespace,
    Remote,
    Consent,
    Rights,
    #[serde(rename = "rights on the remote")]
    RightsOnRemote,
    Names,
    Target,
    Pods,
    Address,
    Lifetime,
    Windows,
    Token,
    Reviews,
    Webhook,
    Containment,
    #[serde(rename = "legacy tokens")]
    LegacyTokens,
}

/// The checks of one subject: the cluster, a rotation, a set, a source or a RemoteCluster.
#[derive(Serialize)]
pub struct Section {
    pub subject: String,
    pub checks: Vec<CheckResult>,
}

#[derive(Debug)]
pub struct CheckResult {
    pub check: Check,
    pub grade: Grade,
    pub cause: String,
    /// What to do next.
    pub hint: Option<String>,
    pub details: Vec<String>,
}

impl Section {
    pub fn has_failed(&self) -> bool {
        self.checks.iter().any(|check| check.grade == Grade::Failed)
    }
}

impl CheckResult {
    pub fn new(check: Check, grade: Grade, cause: impl Into<String>) -> Self {
        Self { check, grade, cause: cause.into(), hint: None, details: Vec::new() }
    }

    pub fn with_hint(self, hint: impl Into<String>) -> Self {
        Self { hint: Some(hint.into()), ..self }
    }

    pub(super) fn failed(check: Check, error: impl Into<Error>) -> Self {
        let Error { cause, hint, .. } = error.into();
        Self { hint, ..Self::new(check, Grade::Failed, cause) }
    }

    pub(super) fn warned(check: Check, grade: Grade, Warning { cause, hint, .. }: Warning) -> Self {
        Self { hint, ..Self::new(check, grade, cause) }
    }

    pub(super) fn of(check: Check, problem: Option<Problem>, all_is_well: String) -> Self {
        problem.map_or_else(
            || Self::new(check, Grade::Passed, all_is_well),
            |problem| Self::failed(check, problem),
        )
    }

    pub(super) fn of_crd(kind: &str, is_installed: bool) -> Self {
        match is_installed {
            true => Self::new(Check::Crd, Grade::Passed, "installed"),
            false => Self::new(Check::Crd, Grade::Failed, missing_crd(kind)).with_hint(INSTALL_CRDS),
        }
    }

    /// A call that the caller may not make is only a warning: the operator has other rights.
    pub(super) fn not_made(check: Check, fault: Fault) -> Result<Self, Error> {
        if fault.is_forbidden() {
            Ok(Self::new(check, Grade::Warning, format!("not checked: {fault}")))
        } else {
            Err(fault.into())
        }
    }
}

/// `message` is the cause, followed by the hint.
impl Serialize for CheckResult {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut map = serializer.serialize_map(None)?;
        map.serialize_entry("check", &self.check)?;
        map.serialize_entry("result", &self.grade)?;
        map.serialize_entry("message", &with_hint(&self.cause, self.hint.as_deref()))?;
        if let Some(hint) = &self.hint {
            map.serialize_entry("hint", hint)?;
        }
        if !self.details.is_empty() {
            map.serialize_entry("details", &self.details)?;
        }
        map.end()
    }
}

impl fmt::Display for Check {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}
