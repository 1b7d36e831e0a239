//! How a workflow fails.

use std::fmt::Display;

use crate::{cluster::ConnectError, fault::Fault, hub::Refusal, rotation::Problem, text::with_hint};

/// Displays as `cause: hint`.
#[derive(Clone, Debug, Eq, PartialEq, thiserror::Error)]
#[error("{}", with_hint(.cause, .hint.as_deref()))]
pub struct Error {
    pub kind: ErrorKind,
    /// What happened, and to which object.
    pub cause: String,
    /// What to do next.
    pub hint: Option<String>,
}

#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum ErrorKind {
    /// Refused, failed or timed out.
    Failed,
    /// The caller's arguments are wrong.
    WrongCall,
    /// A failure that the output has already shown.
    Reported,
}

impl Error {
    /// For a [`Problem`] or a [`Fault`], use `from`, which keeps the hint apart from the cause.
    pub fn failed(cause: impl Display) -> Self {
        Self { kind: ErrorKind::Failed, cause: cause.to_string(), hint: None }
    }

    pub fn wrong_call(cause: impl Display) -> Self {
        Self { kind: ErrorKind::WrongCall, ..Self::failed(cause) }
    }

    pub fn reported() -> Self {
        Self { kind: ErrorKind::Reported, ..Self::failed("see above") }
    }

    pub fn unless(all_went_well: bool) -> Result<(), Self> {
        if all_went_well { Ok(()) } else { Err(Self::reported()) }
    }

    pub fn with_hint(self, hint: impl Display) -> Self {
        Self { hint: Some(hint.to_string()), ..self }
    }

    /// Like [`Self::with_hint`], but keeps an earlier hint in front.
    pub fn add_hint(self, hint: &str) -> Self {
        let earlier = self.hint.as_ref().map(|earlier| format!("{earlier}; ")).unwrap_or_default();
        self.with_hint(earlier + hint)
    }

    /// Puts `context: ` before the cause.
    pub fn context(self, context: impl Display) -> Self {
        Self { cause: format!("{context}: {}", self.cause), ..self }
    }
}

impl From<Fault> for Error {
    fn from(fault: Fault) -> Self {
        match fault.status {
            Some(401) => Self::failed("the API server does not accept your credentials (HTTP 401)")
                .with_hint("log in again"),
            _ => Self::failed(fault),
        }
    }
}

impl From<Problem> for Error {
    fn from(Problem { cause, hint, .. }: Problem) -> Self {
        Self { kind: ErrorKind::Failed, cause, hint }
    }
}

impl From<Refusal> for Error {
    fn from(refusal: Refusal) -> Self {
        let is_wrong_call = matches!(refusal, Refusal::ReservedSecret { .. });
        let kind = if is_wrong_call { ErrorKind::WrongCall } else { ErrorKind::Failed };
        Self { kind, cause: refusal.to_string(), hint: refusal.hint() }
    }
}

impl From<ConnectError> for Error {
    fn from(ConnectError { cause, hint }: ConnectError) -> Self {
        Self { kind: ErrorKind::Failed, cause, hint }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::rotation::Reason;

    #[test]
    fn a_problems_hint_stays_apart_from_its_cause_and_its_context() {
        let problem = Reason::NoConsent.because("it has not consented").with_hint("annotate it");
        let error = Error::from(problem).context("ci/deployer");
        assert_eq!(error.hint.as_deref(), Some("annotate it"));
        assert_eq!(error.to_string(), "ci/deployer: it has not consented: annotate it");
    }
}
