//! What came of a request, for one rotation.

use serde::Serialize;

use super::progress::is_open;
use crate::{
    api::{Outcome, RetiredToken, names::ObjectKey},
    cli::{
        Error, history,
        output::{Grade, Output, plain},
    },
};

#[derive(Clone, Copy, Debug, Eq, PartialEq, Serialize)]
pub enum Standing {
    /// Made, and not yet answered.
    Requested,
    /// Held up by something that the person should know of.
    Pending,
    Working,
    Done,
    Refused,
    Failed,
    TimedOut,
}

impl Standing {
    pub fn is_open(self) -> bool {
        matches!(self, Self::Requested | Self::Pending | Self::Working)
    }
}

#[derive(Debug, Serialize)]
pub struct Report {
    #[serde(flatten)]
    pub rotation: ObjectKey,
    #[serde(rename = "result")]
    pub standing: Standing,
    pub message: String,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub proof: Vec<RetiredToken>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub remarks: Vec<String>,
}

impl Report {
    pub fn new(rotation: &ObjectKey, standing: Standing, message: impl Into<String>) -> Self {
        Self {
            rotation: rotation.clone(),
            standing,
            message: message.into(),
            proof: Vec::new(),
            remarks: Vec::new(),
        }
    }

    /// `done` says what was done to get the proof.
    pub fn of_proof(rotation: &ObjectKey, done: &str, proof: Vec<RetiredToken>) -> Self {
        let has = |outcome| proof.iter().any(|record| record.outcome == outcome);
        let (standing, sequel) = match () {
            () if has(Outcome::StillAccepted) => (Standing::Pending, ", but a token is still accepted"),
            () if proof.iter().any(is_open) => (Standing::Working, "; waiting for the proof"),
            () if !proof.iter().all(crate::rotation::evidence::is_proven) => {
                (Standing::Failed, ", but a token could not be probed, so there is no proof")
            }
            () if proof.is_empty() => (Standing::Done, ""),
            () => (Standing::Done, ", and the proof is in"),
        };
        Self { proof, ..Self::new(rotation, standing, format!("{done}{sequel}")) }
    }

    pub fn time_out(&mut self) {
        self.standing = Standing::TimedOut;
        self.message = format!("timed out: {}", self.message);
    }

    fn grade(&self) -> Grade {
        if self.standing == Standing::Done || self.standing.is_open() { Grade::Passed } else { Grade::Failed }
    }
}

/// Fails unless every report is good.
pub fn print(output: &Output, reports: Vec<Report>) -> Result<(), Error> {
    let render = |report: &Report| {
        let proof = history::table(report.proof.iter().map(|record| (None, record)), false);
        let remarks = report.remarks.iter().map(|remark| plain(remark));
        let details: String =
            proof.lines().map(str::to_owned).chain(remarks).map(|line| format!("  {line}\n")).collect();
        report.grade().line(&format!("{}: {}", report.rotation, report.message)) + &details
    };
    output.print(&reports, || reports.iter().map(render).collect())?;
    Error::unless(reports.iter().all(|report| report.grade() == Grade::Passed))
}
