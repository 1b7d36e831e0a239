//! The promises, judged by what reaches the server and never by what an operator believes.

use std::collections::BTreeMap;

use super::{Call, Server, is_slot, server::Answer};
use crate::{
    api::{
        Cause, Condition, Outcome, RequestKind, RequestResult, RequestStatus, TokenRotationStatus,
        annotation,
        names::{ObjectKey, is_reserved},
    },
    delivery::StoredSecret,
    evidence::Verdict,
    rotation::{Ledger, PodStep, Reply, Rotation, StateReason, Step},
    time::{Time, parse_stamp},
};

/// A broken promise, which starts with the promise's name.
pub type Violation = String;

pub fn require(holds: bool, violation: &str) -> Result<(), Violation> {
    if holds { Ok(()) } else { Err(violation.to_owned()) }
}

#[derive(Clone, Default, Hash)]
pub struct Witness {
    /// By the order of minting.
    tokens: Vec<Life>,
    /// The first answer that a ledger gave to each request.
    answers: BTreeMap<(RequestKind, String), RequestStatus>,
    /// In the target that a workload uses.
    changes_of_token: u32,
}

#[derive(Clone, Default, Hash)]
struct Life {
    was_checked: bool,
    was_delivered: bool,
    was_seen_rejected: bool,
    /// A status said that its marker was deleted.
    was_called_deleted: bool,
    /// The latest end that a status gave, by the true time.
    grace_ends_at: Option<Time>,
    /// The end as the last status gave it.
    published_end: Option<Time>,
    /// A person asked for its end.
    may_die: bool,
    /// It was out when this `revoke` was asked for.
    must_die_for: Option<String>,
    was_revoked_unasked: bool,
    /// A consumer has it, and the hub was restored to a time before it.
    awaits_adoption: bool,
    /// Its record is from before a restore, and can be wrong until the operator has read the marker.
    has_old_record: bool,
    /// It reached a target through one of the two known windows.
    was_delivered_late: bool,
}

/// What is known of the caller from its earlier calls in the reconcile.
#[derive(Clone, Default, Hash)]
pub struct Caller {
    pub saw_consent: bool,
    pub clock_offset: chrono::TimeDelta,
    /// Secrets that a person deleted after the caller had read them.
    pub missed_deletions: Vec<ObjectKey>,
    /// The other operator has written something meanwhile.
    pub was_overtaken: bool,
}

impl Caller {
    /// A person has deleted the Secret on which the other operator could have fenced this one.
    fn slipped_past(&self, key: &ObjectKey) -> bool {
        self.was_overtaken && self.missed_deletions.contains(key)
    }
}

/// Someone's own Secret that does not consent.
pub fn is_foreign(secret: &StoredSecret) -> bool {
    secret.annotation("owner").is_some() && secret.annotation(annotation::ACCEPT_FROM) != Some("ci/deployer")
}

impl Witness {
    pub fn revoke_was_requested(&mut self, id: &str) {
        for life in &mut self.tokens {
            (life.may_die, life.awaits_adoption) = (true, false);
            life.must_die_for = life.was_delivered.then(|| id.to_owned());
        }
    }

    /// An answer that is in neither the ledger nor the status is known to nobody.
    pub fn ledger_was_lost(&mut self, server: &Server) {
        let Some(rotation) = &server.rotation else { return };
        let published = |kind| rotation.status.requests.get(kind);
        self.answers.retain(|(kind, _), answer| published(*kind) == Some(answer));
        if rotation.is_urgent() {
            self.tokens.iter_mut().for_each(|life| life.may_die = true);
        }
    }

    /// Requests that the restored rotation has are served again, and only the `survivor`'s life is promised.
    pub fn etcd_was_restored(&mut self, survivor: Option<usize>) {
        self.answers.clear();
        for life in &mut self.tokens {
            (life.may_die, life.must_die_for, life.was_revoked_unasked) = (true, None, false);
            (life.published_end, life.has_old_record) = (None, life.was_called_deleted);
        }
        if let Some(id) = survivor {
            self.tokens[id].awaits_adoption = true;
        }
    }

    /// With no token in use, the operator's own credential is the control. A gateway that lets that one through
    /// cannot be told from the API server.
    pub fn gateway_rejected(&mut self, id: usize) {
        self.tokens[id].was_seen_rejected = true;
    }

    pub fn markers_were_adopted(&mut self) {
        self.tokens.iter_mut().for_each(|life| life.awaits_adoption = false);
    }

    pub fn another_hub_minted(&mut self, total: usize) {
        self.tokens.resize(total, Life { may_die: true, ..Life::default() });
    }

    /// Judges a call that succeeded, given the server before and after it.
    pub fn see(
        &mut self,
        call: &Call,
        answer: &Answer,
        caller: &Caller,
        [before, after]: [&Server; 2],
    ) -> Result<(), Violation> {
        let (rotation, step, reply) = match (call, answer) {
            (Call::Run { rotation, step, .. }, Answer::Reply(reply)) => (rotation, step, reply),
            (Call::WriteStatus { status, .. }, Answer::StatusWritten) => {
                return self.see_status(status, caller, after);
            }
            _ => return Ok(()),
        };
        // The end counts by the caller's clock, and only as it is stored now.
        let has_ended = after.spec.ends_at.is_some_and(|end| end <= after.now + caller.clock_offset);
        for life in self.tokens.iter_mut().filter(|_| has_ended) {
            (life.may_die, life.awaits_adoption) = (true, false);
        }
        match (&**step, &**reply) {
            (Step::Mint(_), _) => {
                // A token that is minted in the knowledge of a revoke is its replacement.
                let revoke = |rotation: &Rotation| rotation.requests.get(&RequestKind::Revoke).cloned();
                let may_die = after.rotation.as_ref().is_none_or(|stored| revoke(stored) != revoke(rotation));
                self.tokens.push(Life { may_die, ..Life::default() });
                require(caller.saw_consent, "P6: a token was minted without consent")
            }
            (
                Step::Check(credential) | Step::Probe { credential, .. },
                Reply::Checked(review) | Reply::Probed { review, .. },
            ) => {
                if let Some(life) = after.id_of(&credential.token).map(|id| &mut self.tokens[id]) {
                    life.was_seen_rejected |= review.verdict() == Verdict::Rejected;
                    life.was_checked |= review.verdict() != Verdict::Rejected;
                }
                Ok(())
            }
            (Step::WriteLedger { ledger, .. }, _) => {
                may_change(before, &rotation.key().ledger())?;
                self.see_ledger(ledger, after)
            }
            (Step::DeleteMarker(marker) | Step::ClearMarker { marker, .. }, _) => {
                may_change(before, &rotation.marker(marker.slot).unwrap())?;
                let mut revoked =
                    (0..self.tokens.len()).filter(|&id| before.has_marker(id) && !after.has_marker(id));
                revoked.try_for_each(|id| self.see_revocation(id, before))
            }
            (Step::WriteTarget { key, version, .. }, _) => {
                may_change(before, key)?;
                // Only with a workload, since the count would tell other searches' states apart for nothing.
                let is_change =
                    before.deployment.is_some() && before.carried_by(key) != after.carried_by(key);
                self.changes_of_token += u32::from(is_change);
                // A create cannot tell the absence that it read from a later one.
                let is_late_create = version.is_none() && caller.slipped_past(key);
                self.see_delivery(key, is_late_create || caller.slipped_past(&rotation.key().ledger()), after)
            }
            (Step::Pods(PodStep::Restart { .. }), _) => {
                let deployment = after.deployment.as_ref().expect("it was restarted");
                require(deployment.rollout.consents, "P6: a workload was restarted that does not consent")?;
                require(
                    deployment.restarts <= self.changes_of_token,
                    "once: a workload was restarted twice for one token",
                )
            }
            (Step::DeleteTarget { key, .. }, _) => {
                let is_someones =
                    before.secret(key).is_some_and(|secret| secret.annotation("owner").is_some());
                require(
                    !is_someones && !is_reserved(&key.name),
                    "P6: a Secret that is no target of its own was deleted",
                )
            }
            _ => Ok(()),
        }
    }

    fn see_delivery(&mut self, key: &ObjectKey, is_late: bool, server: &Server) -> Result<(), Violation> {
        let Some(id) = server.carried_by(key) else { return Ok(()) };
        let life = &mut self.tokens[id];
        life.was_delivered = true;
        life.was_delivered_late |= is_late;
        require(life.was_checked, "P1: a token was delivered unchecked")?;
        require(!life.was_revoked_unasked || is_late, "P2: a revoked token was delivered")
    }

    fn see_revocation(&mut self, id: usize, server: &Server) -> Result<(), Violation> {
        let minted = &server.tokens[id];
        let is_dead = minted.valid_until.min(minted.token.expires_at().unwrap()) <= server.now;
        let is_nearly_spent = |other: usize| {
            let token = &server.tokens[other].token;
            let (from, until) = (token.issued_at().unwrap(), token.expires_at().unwrap());
            other != id && server.has_marker(other) && from + (until - from) * 9 / 10 <= server.now
        };
        let waited_in_vain = (0..self.tokens.len()).any(is_nearly_spent);
        let is_deleted = server.rotation.as_ref().is_none_or(|rotation| rotation.is_deleted);
        let life = &mut self.tokens[id];
        require(
            !life.awaits_adoption || is_deleted || is_dead || waited_in_vain,
            "P2: a restored hub revoked a token that it did not know",
        )?;
        if life.may_die || is_deleted || is_dead {
            return Ok(());
        }
        require(
            life.grace_ends_at.is_none_or(|end| end <= server.now),
            "P2: a published grace period was cut short",
        )?;
        life.was_revoked_unasked = !waited_in_vain;
        let is_pushed = server.pusher.as_ref().is_some_and(|pusher| pusher.stored == Some(id));
        require(waited_in_vain || !is_pushed, "P2: the only token that was pushed was revoked")?;
        // An operator that may not list Pods, or is told not to wait for them, promises nothing.
        let awaits_pods = !server.quirks.denied.contains(&"list pods")
            && server.spec.secrets.iter().flatten().all(|target| target.await_pods != Some(false));
        let is_held = awaits_pods && server.held_by_pods().any(|held| held == id);
        require(waited_in_vain || !is_held, "P2: a token was revoked under a running container")?;
        let carries = |key| server.carried_by(key) == Some(id) && may_change(server, key).is_ok();
        require(
            waited_in_vain || life.was_delivered_late || !server.targets().any(carries),
            "P2: a token that a target carries was revoked",
        )
    }

    fn see_ledger(&mut self, ledger: &Ledger, server: &Server) -> Result<(), Violation> {
        // A rollback ends a token's grace period. If it is replaced again, it gets a new one.
        let restored = ledger.current.as_ref().filter(|current| current.restored_until.is_some());
        if let Some(id) = restored.and_then(|restored| server.id_of(restored.token.as_ref()?)) {
            (self.tokens[id].grace_ends_at, self.tokens[id].published_end) = (None, None);
        }
        for kind in RequestKind::ALL {
            let Some(request) = ledger.request(kind) else { continue };
            if let Some(first) = self.answers.get(&(kind, request.id.clone())) {
                require(first == request, "once: a request that was answered was taken up again")?;
            } else if !request.is_pending() {
                self.answers.insert((kind, request.id.clone()), request.clone());
                if kind == RequestKind::Extend && request.result == RequestResult::Done {
                    let end = ledger.previous.as_ref().and_then(|previous| previous.grace_ends_at);
                    require(end == parse_stamp(&request.id), "extend: it is Done, and the end is another")?;
                }
                // A rollback restarts even if the target never had the other token.
                self.changes_of_token +=
                    u32::from(kind == RequestKind::Rollback && server.deployment.is_some());
                if kind == RequestKind::Finalize {
                    let current =
                        ledger.current.as_ref().and_then(|current| server.id_of(current.token.as_ref()?));
                    (0..).zip(&mut self.tokens).for_each(|(id, life)| life.may_die |= Some(id) != current);
                }
            }
        }
        Ok(())
    }

    fn see_status(
        &mut self,
        status: &TokenRotationStatus,
        caller: &Caller,
        server: &Server,
    ) -> Result<(), Violation> {
        if status.condition(Condition::READY).is_some_and(|ready| ready.reason == StateReason::Ended) {
            // By the caller's clock, a token may have expired that a server still accepts.
            let works = |(id, life): (usize, &Life)| {
                life.was_delivered
                    && server.accepts(id)
                    && server.now + caller.clock_offset < server.tokens[id].valid_until
            };
            require(!self.tokens.iter().enumerate().any(works), "end: it is Ended, and a token works")?;
        }
        if let Some(previous) = &status.previous
            && let Some(life) = id_of(&previous.credential_id).and_then(|id| self.tokens.get_mut(id))
        {
            let by_the_true_time = previous.grace_ends_at.map(|end| end - caller.clock_offset);
            life.grace_ends_at = life.grace_ends_at.max(by_the_true_time);
            if previous.grace_ends_at.is_some() {
                let before = std::mem::replace(&mut life.published_end, previous.grace_ends_at);
                require(before <= previous.grace_ends_at, "P2: a published end of grace moved earlier")?;
            }
        }
        for record in status.history.iter().filter(|record| record.evidence.marker_deleted_at.is_some()) {
            let Some(id) = id_of(&record.credential_id).filter(|&id| id < self.tokens.len()) else {
                continue;
            };
            self.tokens[id].was_called_deleted = true;
            if self.tokens[id].has_old_record && record.cause != Cause::Revived {
                continue;
            }
            require(!server.has_marker(id), "P4: a marker is called deleted that stands")?;
            if record.outcome != Outcome::Revoked {
                continue;
            }
            require(
                self.tokens[id].was_seen_rejected,
                "P4: a token is Revoked that was never seen rejected",
            )?;
            require(!server.accepts(id), "P4: a token is Revoked that a server accepts")?;
        }
        let Some(done) =
            status.requests.revoke.as_ref().filter(|revoke| revoke.result == RequestResult::Done)
        else {
            return Ok(());
        };
        let survives = |(id, life): (usize, &Life)| {
            life.must_die_for.as_ref() == Some(&done.id)
                && server.has_marker(id)
                && !(server.tokens[id].marker_elsewhere.is_some() && done.message.contains("another cluster"))
        };
        require(!self.tokens.iter().enumerate().any(survives), "revoke: it is Done, and a leaked token lives")
    }

    /// What must hold once nothing is left to do.
    pub fn see_rest(&self, server: &Server) -> Result<(), Violation> {
        let current = server
            .rotation
            .as_ref()
            .and_then(|rotation| id_of(&rotation.status.current.as_ref()?.credential_id));
        let is_revived = |(id, life): (usize, &Life)| life.was_called_deleted && server.has_marker(id);
        require(!self.tokens.iter().enumerate().any(is_revived), "P4: a token that was revoked lives again")?;
        let is_left = |id: usize| {
            server.has_marker(id) && Some(id) != current && server.tokens[id].marker_elsewhere.is_none()
        };
        require(
            !(0..server.tokens.len()).any(is_left),
            "P3: a token lives that is neither current nor previous",
        )?;
        let markers = server.secrets().filter(|(key, _)| is_slot(key)).count();
        require(
            markers == usize::from(current.is_some_and(|id| server.has_marker(id))),
            "P3: a marker is left over",
        )?;
        if server.spec.ends_at.is_some() {
            let is_empty = |key| server.carried_by(key).is_none();
            return require(
                current.is_none() && server.targets().all(is_empty),
                "end: a token is still handed out",
            );
        }
        require(server.held_by_pods().all(|id| Some(id) == current), "P8: a Pod is left with an old token")?;
        let works = |key| {
            server
                .carried_by(key)
                .is_some_and(|id| Some(id) == current && server.now < server.tokens[id].valid_until)
        };
        require(server.targets().all(works), "P8: a target does not hold the live, current token")
    }
}

fn may_change(server: &Server, key: &ObjectKey) -> Result<(), Violation> {
    let is_allowed = server.secret(key).map_or(key.namespace == "ci", |secret| !is_foreign(secret));
    require(is_allowed, "P6: a Secret was changed that is not its own and does not consent")
}

/// The server numbers its tokens in their `jti`.
fn id_of(credential_id: &Option<String>) -> Option<usize> {
    credential_id.as_ref()?.strip_prefix("JTI=")?.parse().ok()
}
