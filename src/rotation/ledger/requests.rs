//! The ledger's log of requests and their answers.

use serde_json::Map;

use super::{
    schema::{Ledger, REMEMBERED_REQUESTS, RequestLog},
    validation,
};
use crate::{
    api::{RequestKind, RequestResult, RequestStatus, Requester, Requests},
    time::{Time, parse_stamp},
};

/// How many ids are kept beside the last request of a kind.
const MAX_EARLIER: usize = REMEMBERED_REQUESTS - 1;

impl Ledger {
    pub fn request(&self, kind: RequestKind) -> Option<&RequestStatus> {
        self.requests.get(&kind.to_string()).map(|log| &log.last)
    }

    pub fn is_pending(&self, kind: RequestKind) -> bool {
        self.request(kind).is_some_and(RequestStatus::is_pending)
    }

    /// Who made the pending request of this kind. One that is answered explains nothing that happens later.
    pub fn requester(&self, kind: RequestKind) -> Option<Box<Requester>> {
        self.request(kind).filter(|request| request.is_pending())?.requester.clone()
    }

    /// The ids of this kind that it remembers, newest first.
    fn request_ids(&self, kind: RequestKind) -> impl Iterator<Item = &String> {
        let log = self.requests.get(&kind.to_string());
        log.into_iter().flat_map(|log| [&log.last.id].into_iter().chain(&log.earlier))
    }

    pub fn has_seen(&self, kind: RequestKind, id: &str) -> bool {
        self.request_ids(kind).any(|seen| seen == id)
    }

    /// Whether a person asked for a grace period to end at this time. The id of an `extend` is its time.
    pub fn was_extended_to(&self, end: Time) -> bool {
        self.request_ids(RequestKind::Extend).any(|id| parse_stamp(id) == Some(end))
    }

    /// Enters a request as pending, unless it was seen before.
    pub fn enter_request(&mut self, kind: RequestKind, id: &str, requester: Option<Box<Requester>>) {
        if !self.has_seen(kind, id) {
            let (result, message) = (RequestResult::Pending, String::new());
            self.push(
                kind,
                RequestStatus {
                    id: id.to_owned(),
                    result,
                    message,
                    cluster_id: None,
                    requester,
                    earlier: Vec::new(),
                },
            );
        }
    }

    /// Answers the pending request of this kind, if there is one.
    pub fn answer(&mut self, kind: RequestKind, result: RequestResult, message: impl Into<String>) {
        if let Some(log) = self.requests.get_mut(&kind.to_string()).filter(|log| log.last.is_pending()) {
            (log.last.result, log.last.message) = (result, message.into());
        }
    }

    /// The last request of this kind as the status shows it, with the ids before it.
    pub fn published_request(&self, kind: RequestKind) -> Option<RequestStatus> {
        let log = self.requests.get(&kind.to_string())?;
        Some(RequestStatus { earlier: log.earlier.clone(), ..log.last.clone() })
    }

    /// Takes over what only the status has, because the ledger was lost or could not be written.
    pub(super) fn learn_answers(&mut self, published: &Requests) {
        for kind in RequestKind::ALL {
            let Some(request) = published.get(kind).filter(|request| validation::is_short_request(request))
            else {
                continue;
            };
            // Of a request that is followed by another, only the id is kept.
            let earlier: Vec<&String> =
                request.earlier.iter().take(MAX_EARLIER).filter(validation::is_short).collect();
            if !self.has_seen(kind, &request.id) && (!request.is_pending() || !earlier.is_empty()) {
                self.push(kind, RequestStatus { earlier: Vec::new(), ..request.clone() });
            } else if !request.is_pending() && self.request(kind).is_some_and(|last| last.id == request.id) {
                self.answer(kind, request.result, &request.message);
            }
            let Some(log) = self.requests.get_mut(&kind.to_string()) else { continue };
            for id in earlier {
                if log.earlier.len() < MAX_EARLIER && *id != log.last.id && !log.earlier.contains(id) {
                    log.earlier.push(id.clone());
                }
            }
        }
    }

    fn push(&mut self, kind: RequestKind, request: RequestStatus) {
        let log = match self.requests.remove(&kind.to_string()) {
            Some(mut log) => {
                log.earlier.insert(0, std::mem::replace(&mut log.last, request).id);
                log.earlier.truncate(MAX_EARLIER);
                log
            }
            None => RequestLog { last: request, earlier: Vec::new(), unknown: Map::new() },
        };
        self.requests.insert(kind.to_string(), log);
    }
}
