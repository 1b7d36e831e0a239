//! What is worth an Event and a record in the audit log.
//!
//! Notices come from comparing the ledger with what was announced, not from steps. So a write whose
//! reply was lost, or that was followed by a crash, is still announced by a later pass.

use std::collections::BTreeMap;

use super::{
    Observed,
    ledger::{Check, Issued},
    proof, stamp, warnings,
};
use crate::api::{
    Condition, Outcome, RequestKind, RequestResult, RetiredToken, TokenRotationStatus, TokenStatus,
};

#[derive(Clone, Debug, Eq, Hash, PartialEq)]
pub enum Notice {
    Issued { token: TokenStatus, check: Check },
    RolledBack(TokenStatus),
    Retired(RetiredToken),
    Warning { reason: String, message: String },
}

impl Notice {
    pub(super) fn warning(reason: impl ToString, message: impl Into<String>) -> Self {
        Self::Warning { reason: reason.to_string(), message: message.into() }
    }

    pub(super) fn revived(revision: i64) -> Self {
        let message = format!(
            "revision {revision} was retired, but it is in use again and its marker is back, as after a restore of \
             etcd: it has worked since then, and is being revoked again"
        );
        Self::warning("TokenRevived", message)
    }

    pub fn is_warning(&self) -> bool {
        match self {
            Self::Issued { .. } | Self::RolledBack(_) => false,
            Self::Retired(record) => matches!(record.outcome, Outcome::StillAccepted | Outcome::Unconfirmed),
            Self::Warning { .. } => true,
        }
    }

    pub fn reason(&self) -> String {
        match self {
            Self::Issued { .. } => "Issued".to_owned(),
            Self::RolledBack(_) => "RolledBack".to_owned(),
            Self::Retired(record) => record.outcome.to_string(),
            Self::Warning { reason, .. } => reason.clone(),
        }
    }

    pub fn message(&self) -> String {
        match self {
            Self::Issued { token, .. } => {
                format!("revision {} was issued, and expires at {}", token.revision, stamp(token.expires_at))
            }
            Self::RolledBack(token) => format!("revision {} is current again", token.revision),
            Self::Retired(record) => describe(record),
            Self::Warning { message, .. } => message.clone(),
        }
    }

    /// The problems and refusals that are new in a status.
    pub fn between(before: &TokenRotationStatus, after: &TokenRotationStatus) -> Vec<Self> {
        // The warnings about timing are announced with each token.
        let is_worth_an_event = |condition: &&Condition| match condition.kind.as_str() {
            Condition::WARNING => condition.reason == warnings::NO_PUBLIC_ADDRESS,
            _ => condition.reason != "WaitingForSlot",
        };
        let problems =
            [Condition::STALLED, Condition::RECONCILING, Condition::WARNING].into_iter().filter_map(|kind| {
                let now = after.condition(kind).filter(is_worth_an_event)?;
                let is_new = before.condition(kind).is_none_or(|then| then.reason != now.reason);
                is_new.then(|| Self::warning(&now.reason, &now.message))
            });
        let refusals = RequestKind::ALL.into_iter().filter_map(|kind| {
            let request =
                after.requests.get(kind).filter(|request| request.result == RequestResult::Refused)?;
            (before.requests.get(kind) != Some(request))
                .then(|| Self::warning("RequestRefused", format!("{kind} was refused: {}", request.message)))
        });
        problems.chain(refusals).collect()
    }
}

/// A retired token's outcome, in words.
pub fn describe(record: &RetiredToken) -> String {
    let revision = record.revision;
    let at = |time: Option<_>| time.map_or("an unknown time".to_owned(), stamp);
    let evidence = &record.evidence;
    let deleted = format!("its marker was deleted at {}", at(evidence.marker_deleted_at));
    match &record.outcome {
        Outcome::Revoking if evidence.marker_deleted_at.is_none() => {
            format!("the marker of revision {revision} is to be deleted")
        }
        Outcome::Revoking => format!("revision {revision} awaits its proof; {deleted}"),
        Outcome::Revoked => {
            format!("revision {revision} was rejected at {}; {deleted}", at(evidence.rejected_at))
        }
        Outcome::StillAccepted => {
            format!(
                "revision {revision} was still accepted at {}, although {deleted}",
                at(evidence.last_accepted_at)
            )
        }
        Outcome::Unconfirmed => format!("revision {revision} could not be probed; {deleted}"),
        Outcome::ValidUntilExpiry => {
            format!("revision {revision} has no marker, and stays valid until {}", stamp(record.expires_at))
        }
        Outcome::Expired => format!("revision {revision} expired at {}", stamp(record.expires_at)),
        Outcome::Other(outcome) => format!("revision {revision} is {outcome}"),
    }
}

pub fn skipped(revision: i64, status: u16) -> String {
    format!(
        "revision {revision} was not checked, since the API server refused the review (HTTP {status}): \
         allow the operator to create tokenreviews"
    )
}

/// What was last said of each token.
#[derive(Clone, Debug, Eq, Hash, PartialEq)]
pub struct Announced {
    current: Option<i64>,
    outcomes: BTreeMap<i64, Outcome>,
    /// The status has no room for revisions below this one, so nothing is known to be unsaid of them.
    floor: i64,
}

impl Announced {
    /// Notices go out before the status is written, so whatever the status shows was announced.
    pub fn by(status: &TokenRotationStatus) -> Self {
        let outcomes: BTreeMap<_, _> =
            status.history.iter().map(|record| (record.revision, record.outcome.clone())).collect();
        let in_use = status.current.iter().chain(&status.previous).map(|token| token.revision);
        let floor = outcomes.keys().copied().chain(in_use).min().unwrap_or(0);
        Self { current: status.current.as_ref().map(|current| current.revision), outcomes, floor }
    }
}

impl Observed {
    /// What has happened to tokens since this was last called.
    pub fn take_notices(&mut self) -> Vec<Notice> {
        let mut notices = std::mem::take(&mut self.warnings);
        let announced = &self.memory.announced;
        for record in self.ledger.retired.iter().rev().map(|retired| &retired.record) {
            let is_news = match announced.outcomes.get(&record.revision) {
                // Its expiry was announced with its retirement.
                Some(Outcome::ValidUntilExpiry) => false,
                Some(outcome) => *outcome != record.outcome,
                None => record.revision >= announced.floor,
            };
            if is_news && record.outcome != Outcome::Revoking {
                notices.push(Notice::Retired(proof::in_whole_seconds(record)));
            }
        }
        let current = self.ledger.current.as_ref();
        if let Some(current) = current.filter(|current| announced.current != Some(current.revision)) {
            notices.extend(self.introduce(current));
        }
        let announced = &mut self.memory.announced;
        announced.current = current.map(|current| current.revision);
        announced.outcomes = self
            .ledger
            .retired
            .iter()
            .map(|retired| (retired.record.revision, retired.record.outcome.clone()))
            .collect();
        notices
    }

    fn introduce(&self, current: &Issued) -> Vec<Notice> {
        let (token, check) = (current.status(None), current.check);
        let mut notices = vec![match current.restored_until {
            Some(_) => Notice::RolledBack(token),
            None => Notice::Issued { token, check },
        }];
        if let Check::Skipped(status) = check {
            notices.push(Notice::warning("VerificationSkipped", skipped(current.revision, status)));
        }
        let Some(intent) = self.intent().filter(|_| current.restored_until.is_none()) else { return notices };
        let warnings = warnings::about_timing(intent, current.lifetime());
        notices.extend(warnings.into_iter().map(|warning| Notice::warning(warning.reason, warning.message)));
        if intent.asked.webhook.as_ref().is_some_and(|webhook| webhook.api_group == "*") {
            let message = "this token attests every API group, which is meant for kube-apiserver alone";
            notices.push(Notice::warning("WildcardAttestation", message));
        }
        notices
    }

    /// What is left undone when a deleted rotation is let go.
    pub fn parting_notice(&self) -> Option<Notice> {
        let records = self.ledger.retired.iter().map(|retired| &retired.record);
        let alive = records.filter(|record| {
            matches!(record.outcome, Outcome::Revoking | Outcome::StillAccepted | Outcome::ValidUntilExpiry)
        });
        let problems =
            self.problems().into_iter().filter(|problem| problem.reason != super::Reason::InvalidSpec);
        let left: Vec<String> = alive.map(describe).chain(problems.map(|problem| problem.message)).collect();
        (!left.is_empty()).then(|| Notice::warning("DeletedWithoutProof", left.join("; ")))
    }
}
