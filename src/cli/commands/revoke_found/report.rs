//! What is to be done about each token, and what came of it.

use chrono::SubsecRound;
use serde::Serialize;

use super::act::{Action, Ending};
use crate::{
    api::{RequestKind, names::ObjectKey},
    cli::{
        aftermath::OPEN_WATCHES,
        commands::legacy,
        output::{self, Grade, Output, Styled},
        report::{self as requests, Report as RequestReport},
        trace::{Presence, Standing, Trace, claimed},
    },
    evidence::{LEEWAY, Verdict, is_proven},
    time::{Time, stamp},
    workflows::Error,
};

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Report<'a> {
    service_account: ObjectKey,
    #[serde(rename = "credentialID")]
    credential_id: Option<String>,
    issuer: String,
    standing: &'static str,
    /// The token's own cluster, if it was reached.
    server: Option<String>,
    rotation: Option<&'a ObjectKey>,
    revision: Option<i64>,
    message: String,
    /// What this command does to it.
    action: Option<String>,
    /// What would kill it, if it is not proven dead.
    command: Option<String>,
    dead: bool,
    rejected_at: Option<Time>,
    remarks: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    request: Option<&'a RequestReport>,
    #[serde(skip)]
    is_planned: bool,
}

/// When a token that has ended was seen rejected, if no more probes are needed. A record alone is not enough
/// for a token that has not expired, since a restore of etcd may have brought it back.
pub fn known_rejection(trace: &Trace<'_>) -> Option<Time> {
    let now = trace.now();
    // No cache keeps a token for this long after its expiry.
    let has_expired = trace.token.expires_at().is_some_and(|expiry| expiry + LEEWAY <= now);
    match (trace.record(), &trace.binding) {
        _ if trace.standing != Standing::Ended || trace.verdict() == Some(Verdict::Accepted) => None,
        (Some(record), _) if is_proven(record) && (has_expired || trace.was_seen_dead()) => {
            record.evidence.rejected_at
        }
        (_, Presence::Tombstone(tombstone)) if tombstone.retirement.is_proven() => {
            tombstone.retirement.rejected_at
        }
        _ => (has_expired && trace.verdict() == Some(Verdict::Rejected)).then_some(now),
    }
}

impl<'a> Report<'a> {
    pub fn planned(trace: &'a Trace<'_>, action: &Action) -> Self {
        let mut report = Self::new(trace, action, known_rejection(trace).map(Ok));
        report.is_planned = true;
        if let Action::Retire(concerns) = action {
            report.remarks.extend_from_slice(concerns);
        }
        report
    }

    pub fn done(
        trace: &'a Trace<'_>,
        action: &Action,
        ending: Option<Ending>,
        request: Option<&'a RequestReport>,
    ) -> Self {
        let mut report = Self { request, ..Self::new(trace, action, ending) };
        if matches!(action, Action::DeleteMarker) && report.dead {
            report.remarks.push(
                "the operator notices the deletion when it next runs, and replaces a current token"
                    .to_owned(),
            );
        }
        if matches!(action, Action::Retire(_)) && report.dead {
            report.remarks.push(legacy::NOT_FINAL.to_owned());
        }
        report
    }

    fn new(trace: &'a Trace<'_>, action: &Action, ending: Option<Ending>) -> Self {
        let (claims, rejected_at) = (trace.token.claims(), ending.clone().and_then(Result::ok));
        let remark = match (action, ending) {
            (Action::Nothing(cause), _) => cause.clone().or(trace.side_effects().map(str::to_owned)),
            (_, Some(Err(obstacle))) => Some(format!("there is no proof: {obstacle}")),
            (Action::Inspect, None) => {
                Some("its record may be outdated: the operator has to look at its marker".to_owned())
            }
            _ => None,
        };
        Self {
            service_account: trace.account(),
            credential_id: claims.credential_id().as_deref().map(claimed),
            issuer: claimed(&claims.iss),
            standing: trace.standing.name(),
            server: trace.issuer.map(|issuer| issuer.handle.cluster.url()),
            rotation: trace.place.as_ref().map(|place| place.rotation.key()),
            revision: trace.place.as_ref().map(|place| place.revision),
            message: trace.description(),
            action: match action {
                Action::Request(kind) => Some(kind.to_string()),
                Action::DeleteMarker => Some("delete its marker".to_owned()),
                Action::Retire(_) => Some("legacy retire".to_owned()),
                Action::Inspect => Some(RequestKind::Inspect.to_string()),
                Action::Prove | Action::Nothing(_) => None,
            },
            command: trace.command().filter(|_| rejected_at.is_none()),
            dead: rejected_at.is_some(),
            rejected_at: rejected_at.map(|time| time.trunc_subsecs(0)),
            remarks: Vec::from_iter(remark),
            request: None,
            is_planned: false,
        }
    }

    fn render(&self) -> Styled {
        let (grade, verdict) = match self.rejected_at {
            Some(time) => (Grade::Passed, format!("dead, since it was rejected at {}", stamp(time))),
            None if self.is_planned => (Grade::Warning, "not proven dead".to_owned()),
            None => (Grade::Failed, "NOT proven dead".to_owned()),
        };
        let rows = [
            ("ID", self.credential_id.as_ref()),
            ("Found", Some(&self.message)),
            (if self.is_planned { "To do" } else { "Action" }, self.action.as_ref()),
            ("To kill it", self.command.as_ref().filter(|_| self.action.is_none())),
        ];
        let rows = rows
            .into_iter()
            .filter_map(|(label, value)| Some(vec![format!("{label}:").into(), value?.into()]));
        let remarks: Styled = self.remarks.iter().map(|remark| Grade::Warning.line(remark)).collect();
        grade.line(&format!("a token of {}: {verdict}", self.service_account))
            + (Styled::table(rows) + remarks).indented()
    }
}

pub fn render(reports: &[Report<'_>]) -> Styled {
    reports.iter().map(Report::render).collect::<Styled>() + Styled::line("")
}

/// Fails unless every token is proven dead.
pub fn print(output: &Output, reports: &[Report<'_>], requests: &[RequestReport]) -> Result<(), Error> {
    let dead = reports.iter().filter(|report| report.dead).count();
    let grade = if dead == reports.len() { Grade::Passed } else { Grade::Failed };
    let total = grade.line(&format!("{dead} of {} proven dead", output::count(reports.len(), "token")));
    output.print(&reports, || render(reports) + requests::render(requests) + total)?;
    if dead > 0 {
        output::warn(OPEN_WATCHES);
    }
    Error::unless(dead == reports.len())
}
