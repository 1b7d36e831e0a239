//! The four requests. Each is entered in the ledger as pending, and answered in the same write that
//! carries it out, so that a crash can neither lose it nor repeat it.

use chrono::SubsecRound;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::{
    Ledger, Observed, Step, Time,
    evidence::{SlotState, Verdict},
    issue::checked,
    ledger::{Issued, Outgoing},
    memory::Task,
    stamp,
};
use crate::api::{
    Binding, Cause, Outcome,
    RequestKind::{self, Finalize, Revoke, Rollback, Rotate},
    RequestResult::{self, Done, Pending, Refused},
    RequestStatus, Requests, Slot,
};

/// How many ids of each kind are remembered, so that a GitOps tool that restores one replays nothing.
const REMEMBERED: usize = 32;

/// The requests of one kind.
#[derive(Clone, Debug, Deserialize, Eq, Hash, PartialEq, Serialize)]
pub struct RequestLog {
    pub last: RequestStatus,
    /// Newest first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub earlier: Vec<String>,
    #[serde(flatten)]
    pub(super) unknown: Map<String, Value>,
}

impl RequestLog {
    pub fn is_within_limits(&self) -> bool {
        self.earlier.len() < REMEMBERED && is_within_limits(&self.last)
    }
}

fn is_within_limits(request: &RequestStatus) -> bool {
    request.id.len() + request.message.len() <= 4096
}

impl Ledger {
    pub fn request(&self, kind: RequestKind) -> Option<&RequestStatus> {
        self.requests.get(&kind.to_string()).map(|log| &log.last)
    }

    pub fn is_pending(&self, kind: RequestKind) -> bool {
        self.request(kind).is_some_and(RequestStatus::is_pending)
    }

    fn has_seen(&self, kind: RequestKind, id: &String) -> bool {
        self.requests.get(&kind.to_string()).is_some_and(|log| log.last.id == *id || log.earlier.contains(id))
    }

    fn enter(&mut self, kind: RequestKind, request: RequestStatus) {
        let log = match self.requests.remove(&kind.to_string()) {
            Some(mut log) => {
                log.earlier.insert(0, std::mem::replace(&mut log.last, request).id);
                log.earlier.truncate(REMEMBERED - 1);
                log
            }
            None => RequestLog { last: request, earlier: Vec::new(), unknown: Map::new() },
        };
        self.requests.insert(kind.to_string(), log);
    }

    /// Answers the pending request of this kind, if there is one.
    pub(super) fn answer(&mut self, kind: RequestKind, result: RequestResult, message: impl Into<String>) {
        if let Some(log) = self.requests.get_mut(&kind.to_string()).filter(|log| log.last.is_pending()) {
            (log.last.result, log.last.message) = (result, message.into());
        }
    }

    /// Takes over answers that only the status has, because the ledger was lost or could not be written.
    pub(super) fn learn_answers(&mut self, published: &Requests) {
        for kind in RequestKind::ALL {
            match published.get(kind).filter(|request| !request.is_pending() && is_within_limits(request)) {
                Some(request) if !self.has_seen(kind, &request.id) => self.enter(kind, request.clone()),
                Some(request) if self.request(kind).is_some_and(|last| last.id == request.id) => {
                    self.answer(kind, request.result, &request.message);
                }
                _ => {}
            }
        }
    }
}

impl Observed {
    pub(super) fn is_revoking(&self) -> bool {
        let is_new = |id| !self.ledger.has_seen(Revoke, id);
        self.ledger.is_pending(Revoke) || self.rotation.requests.get(&Revoke).is_some_and(is_new)
    }

    /// A request that looks new may be older than one that the ledger has and this status lacks.
    pub(super) fn may_hold_a_replaced_request(&self) -> bool {
        self.rotation.requests.iter().any(|(&kind, id)| {
            let published = self.rotation.status.requests.get(kind).map(|request| &request.id);
            !self.ledger.has_seen(kind, id) && self.ledger.request(kind).map(|last| &last.id) != published
        })
    }

    pub(super) fn enter_requests(&self, ledger: &mut Ledger) {
        for (&kind, id) in &self.rotation.requests {
            if !ledger.has_seen(kind, id) {
                ledger.enter(kind, RequestStatus { id: id.clone(), result: Pending, message: String::new() });
            }
        }
        if self.intent().is_some_and(|intent| intent.suspend) {
            ledger.answer(Rotate, Refused, "the rotation is suspended: resume it, then ask again");
        }
    }

    /// Nothing is minted while it is pending, so it cannot kill the replacement.
    pub(super) fn serve_revoke(&self, ledger: &mut Ledger) {
        if !ledger.is_pending(Revoke) {
            return;
        }
        let has_no_markers = match self.intent() {
            Some(intent) => intent.binding != Binding::Marker,
            None => ledger.in_use().any(|issued| issued.marker.is_none()),
        };
        if has_no_markers {
            return ledger.answer(Revoke, Refused, cannot_be_revoked(ledger));
        }
        ledger.retire_previous(Some(Cause::RevokeRequested));
        ledger.retire_current(Cause::RevokeRequested);

        if self.slots.iter().all(SlotState::is_cleared) {
            ledger.answer(Revoke, Done, self.what_revoke_did());
        }
    }

    fn what_revoke_did(&self) -> String {
        let remarks = Slot::BOTH.into_iter().map(|slot| match self.slots[slot as usize] {
            SlotState::Held { .. } => format!(
                ", but a finalizer holds {}, and its token works for up to 70 s more",
                self.key().marker(slot)
            ),
            SlotState::Foreign => {
                format!("; Secret {} is no marker, and was left alone", self.key().marker(slot))
            }
            _ => String::new(),
        });
        format!("the markers are deleted{}", remarks.collect::<String>())
    }

    /// The server's cache can accept a token whose marker is gone, so the marker is looked at too.
    pub(super) fn probe_for_rollback(&self) -> Option<Step> {
        let issued = &self.ledger.previous.as_ref().filter(|_| self.ledger.is_pending(Rollback))?.issued;
        let revision = issued.revision;
        (self.can_record() && !self.reviews.contains_key(&revision) && self.may_try(&Task::Probe(revision)))
            .then_some(Step::Probe { revision, credential: issued.credential()? })
    }

    pub(super) fn serve_rollback(&self, ledger: &mut Ledger, now: Time) {
        if !ledger.is_pending(Rollback) {
            return;
        }
        let issued = match self.check_for_rollback(ledger.previous.as_ref(), now) {
            Ok(Some(checked)) => checked,
            Ok(None) => return,
            Err(cause) => return ledger.answer(Rollback, Refused, format!("{cause}; nothing was changed")),
        };
        ledger.previous = None;
        let until = (now + (issued.expires_at - now) / 2).trunc_subsecs(0);
        let message = format!("revision {} is current again, until {}", issued.revision, stamp(until));
        // It stands for today's spec, or the change that caused the rotation would cause another.
        let asked = self.intent().map(|intent| intent.asked.clone());
        ledger.hand_over(Issued { asked, restored_until: Some(until), ..issued }, Cause::RolledBack);
        ledger.answer(Rollback, Done, message);
        ledger.answer(Rotate, Refused, "cancelled by a rollback");
    }

    /// The previous token, checked, once its probe is in, or why it cannot come back.
    fn check_for_rollback(&self, previous: Option<&Outgoing>, now: Time) -> Result<Option<Issued>, String> {
        let intent =
            self.rotation.intent.as_ref().map_err(|problem| format!("the spec is invalid ({problem})"))?;
        let issued = &previous.ok_or("there is no previous token that is still alive")?.issued;
        let refuse = |cause: &str| Err(format!("the previous token, revision {}, {cause}", issued.revision));
        match self.reviews.get(&issued.revision) {
            _ if issued.expires_at <= now => refuse("has expired"),
            _ if issued.token.is_none() => refuse("was lost with the ledger"),
            None => Ok(None),
            Some(review) if review.verdict() == Verdict::Rejected => refuse("is rejected by the API server"),
            Some(review) => checked(issued, review, intent.verification)
                .map(Some)
                .or_else(|problem| refuse(&problem.message)),
        }
    }

    pub(super) fn serve_finalize(&self, ledger: &mut Ledger) {
        if !ledger.is_pending(Finalize) {
            return;
        }
        match ledger.previous.as_ref().map(|previous| &previous.issued) {
            None => ledger.answer(Finalize, Done, "there is no previous token"),
            Some(issued) if issued.marker.is_none() => {
                ledger.answer(Finalize, Refused, cannot_be_revoked(ledger))
            }
            Some(issued) => {
                ledger.answer(
                    Finalize,
                    Done,
                    format!("the grace period of revision {} is over", issued.revision),
                );
                ledger.retire_previous(None);
            }
        }
    }
}

fn cannot_be_revoked(ledger: &Ledger) -> String {
    let retired = ledger.retired.iter().map(|retired| &retired.record);
    let valid =
        retired.filter(|record| record.outcome == Outcome::ValidUntilExpiry).map(|record| record.expires_at);
    match ledger.in_use().map(|issued| issued.expires_at).chain(valid).max() {
        Some(last) => format!(
            "tokens without markers cannot be revoked, and stay valid until {}: \
             to end them now, delete the ServiceAccount and create it again",
            stamp(last)
        ),
        None => "this rotation uses no markers, and has no valid token".to_owned(),
    }
}
