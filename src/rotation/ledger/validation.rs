//! Reading a ledger. Its limits are beyond any that the operator writes, so that a forged one can cost
//! neither work without end nor much memory.

use chrono::Datelike;
use serde::Deserialize;

use super::schema::{
    FORMAT, Issued, KEY, Ledger, MAX_RETIRED, MAX_TARGETS, Outgoing, REMEMBERED_REQUESTS, REMOTE_FORMAT,
    Retired,
};
use crate::{
    api::{RequestStatus, Requester, RetiredToken, names::ObjectKey},
    delivery::StoredSecret,
    time::Time,
};

const MAX_TEXT: usize = 1024;
/// For the id and the message of a request together.
const MAX_REQUEST_TEXT: usize = 4096;
const MAX_COUNT: u64 = 1 << 53;
/// A parsed JSON value can take a hundred times its text, so they are counted before parsing.
const MAX_VALUES: usize = 4096;
/// For all the fields that this release does not know, which it copies at each write.
const MAX_UNKNOWN_BYTES: usize = 64 * 1024;

/// Why a Secret gives no ledger. A parser's error is not kept, as it may quote a token.
#[derive(Debug, Eq, PartialEq)]
pub enum Unreadable {
    Ruined,
    Newer(u64),
    /// Past a limit, which this names.
    TooLarge(String),
}

impl Ledger {
    pub fn read(secret: &StoredSecret) -> Result<Self, Unreadable> {
        #[derive(Deserialize)]
        struct Header {
            format: u64,
        }
        let json = secret.data.get(KEY).ok_or(Unreadable::Ruined)?.expose();
        match serde_json::from_slice(json) {
            Ok(Header { format: FORMAT | REMOTE_FORMAT }) if count_values(json) > MAX_VALUES => {
                Err(Unreadable::TooLarge(format!("more than {MAX_VALUES} JSON values")))
            }
            Ok(Header { format: FORMAT | REMOTE_FORMAT }) => {
                let ledger = serde_json::from_slice(json)
                    .ok()
                    .filter(Self::is_within_limits)
                    .ok_or(Unreadable::Ruined)?;
                if ledger.unknown_bytes() > MAX_UNKNOWN_BYTES {
                    return Err(Unreadable::TooLarge(format!(
                        "more than {} KiB in unknown fields",
                        MAX_UNKNOWN_BYTES / 1024
                    )));
                }
                Ok(ledger)
            }
            Ok(Header { format }) if format > REMOTE_FORMAT => Err(Unreadable::Newer(format)),
            _ => Err(Unreadable::Ruined),
        }
    }

    fn unknown_bytes(&self) -> usize {
        let in_use = self.in_use().map(|issued| &issued.unknown);
        let retired = self.retired.iter().map(|retired| &retired.unknown);
        let proofs = self.open_proofs().map(|(_, proof)| &proof.unknown);
        let requests = self.requests.values().map(|log| &log.unknown);
        let all = in_use.chain(retired).chain(proofs).chain(requests).chain([&self.unknown]);
        all.flatten().map(|(key, value)| key.len() + value.to_string().len()).sum()
    }

    fn is_within_limits(&self) -> bool {
        let counts = [self.writes, self.handover, self.last_revision.cast_unsigned()];
        let in_history = self.retired.iter().map(|retired| retired.record.revision);
        let mut revisions = self.in_use().map(|issued| issued.revision).chain(in_history);
        let is_valid_outgoing = |previous: &Outgoing| {
            previous.grace_ends_at.is_none_or(is_time)
                && is_short(&previous.cause)
                && is_short_requester(previous.requester.as_deref())
        };
        counts.iter().all(|&count| count < MAX_COUNT)
            && revisions.all(|revision| (1..=self.last_revision).contains(&revision))
            && self.origin.is_some() == (self.format == REMOTE_FORMAT)
            && self.origin.iter().all(|origin| {
                origin.hub.is_some() && origin.cluster_id.iter().chain(&origin.hub).all(is_short)
            })
            && self.retired.len() <= MAX_RETIRED
            && self.targets.len() <= MAX_TARGETS
            && self.targets.iter().all(ObjectKey::is_valid)
            && self.in_use().all(Issued::is_within_limits)
            && self.previous.as_ref().is_none_or(is_valid_outgoing)
            && self.retired.iter().all(Retired::is_within_limits)
            && self
                .requests
                .values()
                .all(|log| log.earlier.len() < REMEMBERED_REQUESTS && is_short_request(&log.last))
    }
}

/// An upper bound: each value but the first follows a comma or an opening bracket.
fn count_values(json: &[u8]) -> usize {
    let (mut is_in_string, mut is_escaped) = (false, false);
    let starts_a_value = |byte: &&u8| {
        is_in_string ^= **byte == b'"' && !is_escaped;
        is_escaped = **byte == b'\\' && !is_escaped;
        !is_in_string && b",[{".contains(byte)
    };
    1 + json.iter().filter(starts_a_value).count()
}

pub(super) fn is_time(time: Time) -> bool {
    (1970..9100).contains(&time.year())
}

pub(super) fn is_short(text: &impl ToString) -> bool {
    text.to_string().len() <= MAX_TEXT
}

pub(super) fn is_short_request(request: &RequestStatus) -> bool {
    request.id.len() + request.message.len() <= MAX_REQUEST_TEXT
        && request.cluster_id.iter().all(is_short)
        && is_short_requester(request.requester.as_deref())
}

fn is_short_requester(requester: Option<&Requester>) -> bool {
    requester.is_none_or(|requester| requester.user.iter().chain(&requester.reason).all(is_short))
}

impl Issued {
    pub(super) fn is_within_limits(&self) -> bool {
        self.issued_at < self.expires_at
            && [self.issued_at, self.expires_at].into_iter().chain(self.restored_until).all(is_time)
            && self.restored_until.is_none_or(|until| until <= self.expires_at)
            && self.credential_id.iter().all(is_short)
    }
}

impl Retired {
    pub(super) fn is_within_limits(&self) -> bool {
        let RetiredToken {
            credential_id,
            marker_uid,
            issued_at,
            expires_at,
            cause,
            outcome,
            evidence,
            requester,
            ..
        } = &self.record;
        let seen = [
            evidence.wait_timed_out_at,
            evidence.marker_deleted_at,
            evidence.last_accepted_at,
            evidence.rejected_at,
        ];
        let probed = self.proof.iter().flat_map(|proof| [proof.last_probe_at, proof.first_rejected_at]);
        seen.into_iter().chain(probed).flatten().chain([*issued_at, *expires_at]).all(is_time)
            && credential_id.iter().chain(marker_uid).all(is_short)
            && is_short(cause)
            && is_short(outcome)
            && is_short_requester(requester.as_deref())
    }
}
