//! Retired tokens and their evidence, as `history`, `status` and the reports show them.

use super::output::{BAD, GOOD, Styled, WARN, cell, header};
use crate::{
    api::{Outcome, RetiredToken, names::ObjectKey},
    time::stamp,
};

/// Empty if there are no records. Records that come with their rotation get a column for it.
pub fn table<'a>(
    records: impl Iterator<Item = (Option<&'a ObjectKey>, &'a RetiredToken)>,
    is_wide: bool,
) -> Styled {
    let records: Vec<_> = records.collect();
    let has_requesters = records.iter().any(|(_, record)| record.requester.is_some());
    let Some((first_key, _)) = records.first() else { return Styled::default() };
    let mut titles = Vec::from_iter(first_key.map(|_| "ROTATION"));
    titles.extend(["REV", "CAUSE", "OUTCOME", "MARKER DELETED", "REJECTED"]);
    if is_wide {
        titles.extend(["PROBES", "CREDENTIAL ID"]);
    }
    titles.extend(has_requesters.then_some("REQUESTED BY"));
    let rows = records.into_iter().map(|(key, record)| {
        let evidence = &record.evidence;
        let style = match record.outcome {
            Outcome::Revoked => GOOD,
            Outcome::StillAccepted => BAD,
            _ => WARN,
        };
        let delay = evidence
            .rejected_at
            .zip(evidence.marker_deleted_at)
            .map(|(rejected, deleted)| rejected - deleted);
        let mut row = Vec::from_iter(key.map(|key| key.to_string().into()));
        row.extend([
            record.revision.to_string().into(),
            record.cause.to_string().into(),
            Styled::new(style, &record.outcome),
            cell(evidence.marker_deleted_at.map(stamp)),
            cell(delay.map(|delay| format!("+{}s", delay.num_seconds()))),
        ]);
        if is_wide {
            row.extend([cell(evidence.probes), cell(record.credential_id.as_ref())]);
        }
        row.extend(has_requesters.then(|| cell(record.requester.as_ref())));
        row
    });
    Styled::table([header(titles)].into_iter().chain(rows))
}
