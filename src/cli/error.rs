//! How a command fails, and with which exit status.

use std::{fmt::Display, process::ExitCode};

use super::output;
use crate::rotation::{Fault, Problem};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// Refused, failed or timed out.
    #[error("{0}")]
    Failed(String),
    /// A failure that the output has already shown.
    #[error("see above")]
    Reported,
    #[error("{0}")]
    WrongCall(String),
}

impl Error {
    pub fn failed(cause: impl Display) -> Self {
        Self::Failed(cause.to_string())
    }

    pub fn unless(all_went_well: bool) -> Result<(), Self> {
        if all_went_well { Ok(()) } else { Err(Self::Reported) }
    }

    pub fn report(self) -> ExitCode {
        if !matches!(self, Self::Reported) {
            output::note(output::error_label() + self.to_string());
        }
        ExitCode::from(if matches!(self, Self::WrongCall(_)) { 2 } else { 1 })
    }
}

impl From<Fault> for Error {
    fn from(fault: Fault) -> Self {
        match fault.status {
            Some(401) => {
                Self::failed("the API server does not accept your credentials (HTTP 401): log in again")
            }
            _ => Self::failed(fault),
        }
    }
}

impl From<Problem> for Error {
    fn from(problem: Problem) -> Self {
        Self::failed(problem)
    }
}
