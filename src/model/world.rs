//! A server, up to two operators, and the course that things take when nothing goes wrong.

use super::{
    Call, Fence, Operator, Server, Violation, Witness,
    server::Answer,
    shared::{Shared, fingerprint},
    witness::{Caller, require},
};
use crate::{
    api::{Condition, ConditionStatus, Outcome, RequestKind, TargetState, TokenRotationSpec},
    controller::cache::WatchReport,
    fault::Fault,
    rotation::{Reason, Reply},
};

#[derive(Clone, Hash)]
pub struct World {
    pub server: Server,
    pub(super) witness: Shared<Witness>,
    pub(super) running: Process,
    pub(super) paused: Option<Process>,
    /// Whether the operator may watch Secrets and ServiceAccounts, and so keeps its cache.
    pub is_watched: bool,
    pub(super) backup: Option<Shared<Server>>,
}

#[derive(Clone, Hash)]
pub(super) struct Process {
    pub operator: Shared<Operator>,
    pub caller: Caller,
    /// Its watch has reported a change.
    pub is_notified: bool,
    /// Someone else has changed a Secret or the ServiceAccount since its last reconcile began.
    pub has_seen_a_change: bool,
    /// Its watch reports that only after the next reconcile has begun.
    pub has_lagging_watch: bool,
    /// Another has taken its lease, which it finds out when its reconcile ends.
    pub is_deposed: bool,
}

impl Process {
    pub fn new(without: Option<Fence>) -> Self {
        Self {
            operator: Shared::new(Operator::new(without)),
            caller: Caller::default(),
            is_notified: true,
            has_seen_a_change: false,
            has_lagging_watch: false,
            is_deposed: false,
        }
    }

    /// A new process, which knows of revocations what this one knows.
    pub fn successor(&self, without: Option<Fence>) -> Self {
        let mut next = Self::new(without);
        next.operator.edit(|operator| operator.memory = self.operator.memory.clone());
        next
    }
}

impl World {
    pub fn new(spec: TokenRotationSpec, without: Option<Fence>) -> Self {
        let mut server = Server::new(spec);
        server.without = without;
        Self {
            server,
            witness: Shared::new(Witness::default()),
            running: Process::new(without),
            paused: None,
            is_watched: false,
            backup: None,
        }
    }

    pub fn fingerprint(&self) -> u64 {
        fingerprint(self)
    }

    pub fn operator(&self) -> &Operator {
        &self.running.operator
    }

    /// The call that the running operator is about to make, unless it sleeps.
    pub fn next_call(&self) -> Option<&Call> {
        let Process { operator, is_notified, .. } = &self.running;
        (!operator.is_idle() || *is_notified || operator.wake_at <= self.server.now).then_some(&operator.next)
    }

    pub fn notify(&mut self) {
        self.paused.iter_mut().chain([&mut self.running]).for_each(|process| process.is_notified = true);
    }

    /// For a change to a Secret or the ServiceAccount.
    pub fn notify_of_a_change(&mut self) {
        self.notify();
        self.paused
            .iter_mut()
            .chain([&mut self.running])
            .for_each(|process| process.has_seen_a_change = true);
    }

    /// Takes the next step of a world without faults. Returns false at rest.
    pub fn advance(&mut self) -> Result<bool, Violation> {
        if self.next_call().is_some() {
            self.call()?;
        } else if self.server.push_on() || self.mend() {
            self.notify_of_a_change();
        } else if self.server.roll_on() {
            // No watch reports this.
        } else if self.operator().was_cut_short || !self.is_settled() {
            self.server.now = self.running.operator.wake_at;
        } else if self.paused.is_some() {
            self.switch();
        } else {
            self.witness.see_rest(&self.server)?;
            return self.clone().pass_in_silence().map(|()| false);
        }
        Ok(true)
    }

    pub(super) fn switch(&mut self) {
        std::mem::swap(&mut self.running, self.paused.as_mut().expect("two operators"));
    }

    pub fn call(&mut self) -> Result<(), Violation> {
        let answer = self.land()?;
        self.reply(answer);
        Ok(())
    }

    pub(super) fn land(&mut self) -> Result<Answer, Violation> {
        let call = &self.running.operator.next;
        if !matches!(call, Call::Run { .. } | Call::WriteStatus { .. }) {
            return Ok(self.server.answer(call));
        }
        let before = self.server.clone();
        let answer = self.server.answer(call);
        let caller = &mut self.running.caller;
        caller.clock_offset = self.running.operator.clock_offset;
        if let Answer::Reply(reply) = &answer
            && let Reply::Preflight(preflight) = &**reply
        {
            caller.saw_consent = !preflight.is_account_cached
                && before.account.as_ref().is_some_and(|account| !account.consent.is_empty());
            return Ok(answer);
        }
        self.witness.edit(|witness| witness.see(call, &answer, caller, [&before, &self.server]))?;
        if let Some(other) =
            self.paused.as_mut().filter(|_| call.is_write() && !matches!(answer, Answer::Failed(_)))
        {
            (other.is_notified, other.has_seen_a_change) = (true, true);
            other.caller.was_overtaken |= !other.operator.is_idle();
        }
        Ok(answer)
    }

    pub(super) fn time_out(&mut self) {
        self.reply(Answer::Failed(Fault::unanswered("no answer")));
    }

    pub(super) fn reply(&mut self, answer: Answer) {
        let process = &mut self.running;
        let mut watches = WatchReport::Unwatched;
        if process.operator.is_idle() {
            let is_lagging = std::mem::take(&mut process.has_lagging_watch);
            let is_changed = process.has_seen_a_change && !is_lagging;
            process.has_seen_a_change &= is_lagging;
            process.is_notified = process.has_seen_a_change;
            if self.is_watched {
                watches = if is_changed { WatchReport::Changed } else { WatchReport::Unchanged };
            }
        }
        process.operator = process.operator.resumed(answer, watches, self.server.now);
        if process.operator.is_idle() {
            process.caller = Caller::default();
            if process.is_deposed {
                self.running = self.paused.take().expect("its successor");
            }
        }
    }

    /// Whether the status says that nothing is left to do before the next scheduled rotation. A rotation with
    /// an end is followed to that end.
    pub fn is_settled(&self) -> bool {
        let Some(rotation) = &self.server.rotation else { return true };
        let status = &rotation.status;
        let is_open = |kind| status.requests.get(kind).is_some_and(|request| request.is_pending());
        let is_ready =
            status.condition(Condition::READY).is_some_and(|ready| ready.status == ConditionStatus::True);
        (if rotation.ends_at().is_some() { rotation.is_over() } else { is_ready })
            && status.condition(Condition::RECONCILING).is_none()
            && status.condition(Condition::STALLED).is_none_or(|it| it.reason != Reason::UnknownMarker)
            && !self.operator().has_doubts()
            && status.previous.is_none()
            && status.targets.iter().all(|target| target.state != TargetState::AwaitingPods)
            && status
                .history
                .iter()
                .all(|record| !matches!(record.outcome, Outcome::Revoking | Outcome::StillAccepted))
            && !RequestKind::ALL.into_iter().any(is_open)
    }

    fn pass_in_silence(mut self) -> Result<(), Violation> {
        loop {
            require(!self.operator().next.is_write(), "P8: it writes although nothing is due")?;
            self.call()?;
            if self.operator().is_idle() {
                return Ok(());
            }
        }
    }
}
