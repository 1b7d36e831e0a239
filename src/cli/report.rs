//! What came of a request, for one rotation.

use serde::Serialize;

use super::{
    aftermath::{self, Aftermath},
    output::{self, Grade, Output, Styled},
    retired,
};
use crate::{
    api::{Outcome, RetiredToken, names::ObjectKey},
    cluster::Cluster,
    evidence::{is_open, is_proven},
    workflows::Error,
};

#[derive(Clone, Copy, Debug, Eq, PartialEq, Serialize)]
pub enum RequestState {
    /// Made, and not yet answered.
    Requested,
    /// Blocked by something that the person should be told.
    Pending,
    Working,
    Done,
    Refused,
    Failed,
    TimedOut,
}

impl RequestState {
    pub fn is_open(self) -> bool {
        matches!(self, Self::Requested | Self::Pending | Self::Working)
    }
}

#[derive(Debug, Serialize)]
pub struct Report {
    #[serde(flatten)]
    pub rotation: ObjectKey,
    /// The API server that was acted on: two clusters can have the same names.
    pub server: String,
    #[serde(rename = "result")]
    pub state: RequestState,
    pub message: String,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub proof: Vec<RetiredToken>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub remarks: Vec<Remark>,
    #[serde(flatten)]
    pub aftermath: Aftermath,
}

/// A line under a report. For programs, it is a plain string.
#[derive(Debug, Serialize)]
#[serde(untagged)]
pub enum Remark {
    Fact(String),
    Warning(String),
}

impl Report {
    pub fn new(rotation: &ObjectKey, state: RequestState, message: impl Into<String>) -> Self {
        Self {
            rotation: rotation.clone(),
            server: String::new(),
            state,
            message: message.into(),
            proof: Vec::new(),
            remarks: Vec::new(),
            aftermath: Aftermath::default(),
        }
    }

    pub fn on(self, cluster: &Cluster) -> Self {
        Self { server: cluster.url(), ..self }
    }

    /// `done` says what was done to get the proof.
    pub fn of_proof(rotation: &ObjectKey, done: &str, proof: Vec<RetiredToken>) -> Self {
        let has = |outcome| proof.iter().any(|record| record.outcome == outcome);
        let (state, sequel) = match () {
            () if has(Outcome::StillAccepted) => (RequestState::Pending, ", but a token is still accepted"),
            () if proof.iter().any(is_open) => (RequestState::Working, "; waiting for the proof"),
            () if !proof.iter().all(is_proven) => {
                (RequestState::Failed, ", but a token could not be probed, so there is no proof")
            }
            () if proof.is_empty() => (RequestState::Done, ""),
            () => (RequestState::Done, ", and the proof is in"),
        };
        Self { proof, ..Self::new(rotation, state, format!("{done}{sequel}")) }
    }

    /// For a `revoke`: whether it got as far as killing tokens.
    pub fn has_revoked(&self) -> bool {
        self.state == RequestState::Done || !self.proof.is_empty()
    }

    pub fn time_out(&mut self) {
        self.state = RequestState::TimedOut;
        self.message = format!("timed out: {}", self.message);
    }

    fn grade(&self) -> Grade {
        if self.state == RequestState::Done || self.state.is_open() { Grade::Passed } else { Grade::Failed }
    }
}

/// Fails unless every report is good.
pub fn print(output: &Output, reports: Vec<Report>) -> Result<(), Error> {
    print_with(output, &reports, None)
}

/// Like [`print`], and says once what no revocation ends.
pub fn print_revocations(output: &Output, reports: Vec<Report>) -> Result<(), Error> {
    print_with(output, &reports, reports.iter().any(Report::has_revoked).then_some(aftermath::OPEN_WATCHES))
}

pub fn render(reports: &[Report]) -> Styled {
    let render = |report: &Report| {
        let proof = retired::table(report.proof.iter().map(|record| (None, record)), false);
        let remarks: Styled = report
            .remarks
            .iter()
            .map(|remark| match remark {
                Remark::Fact(text) => Styled::line(text),
                Remark::Warning(text) => Grade::Warning.line(text),
            })
            .collect();
        report.grade().line(&format!("{}: {}", report.rotation, report.message))
            + (proof + remarks).indented()
    };
    let on_one_cluster = |reports: &[Report]| {
        Styled::line(format!("On the cluster {}:", reports[0].server))
            + reports.iter().map(render).collect::<Styled>()
    };
    reports.chunk_by(|one, next| one.server == next.server).map(on_one_cluster).collect()
}

fn print_with(output: &Output, reports: &[Report], caveat: Option<&str>) -> Result<(), Error> {
    let last_line = caveat.map(|caveat| Grade::Warning.line(caveat));
    output.print(&reports, || render(reports) + last_line.unwrap_or_default())?;
    if let Some(caveat) = caveat.filter(|_| output.encoding.is_some()) {
        output::warn(caveat);
    }
    Error::unless(reports.iter().all(|report| report.grade() == Grade::Passed))
}
