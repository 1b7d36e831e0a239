//! Everything that can take a world off its course.

use chrono::TimeDelta;

use super::{
    Call, LEDGER, SLOT_A, SLOT_B, TARGET, Violation, World, key,
    server::{Answer, Etcd, fault},
    shared::Shared,
    witness::is_foreign,
};
use crate::{
    api::{Condition, RequestKind, Target},
    controller::reads::Read,
    evidence::Control,
    rotation::{Reason, Step},
    time::{parse_stamp, stamp},
};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Event {
    /// The operator starts again, with only what it keeps in `--state-dir`.
    Crash,
    /// The next call times out before it lands.
    Fail,
    /// The next write gets a 403.
    Refuse,
    /// The next call lands, and then times out.
    LoseReply,
    /// The next reply is wrong in a way that no client can tell: a marker in use or the ServiceAccount is
    /// reported missing, or a token gets a gateway's 401.
    WrongReply,
    /// The operator is paused, and a second one takes its lease.
    TakeOver,
    /// The paused operator runs, and the running one is paused.
    Switch,
    /// The next reconcile begins before the watch has reported a change, and so uses its outdated cache.
    LagWatch,
    Request(RequestKind),
    ChangeAudience,
    /// A second target is added, or dropped.
    ChangeTargets,
    Suspend,
    /// `endsAt` is moved this many seconds later.
    MoveEnd(i64),
    WithdrawConsent,
    /// Someone puts a Secret of their own in the target's place.
    TakeTarget,
    Delete(&'static str),
    /// Someone takes the labels, annotations and owners off a marker.
    Strip(&'static str),
    /// The operator's clock is corrected by this many seconds, wrongly.
    ClockJump(i64),
    /// A snapshot of etcd is taken.
    Backup,
    /// That snapshot is restored, while the operator is between two reconciles.
    Restore(Etcd),
    /// That snapshot of the hub is started beside the hub, and reconciles until it has nothing left to do.
    CopyRuns,
    /// A push begins that the operator did not ask for, and takes its time.
    SlowPush,
    /// The push that is under way ends.
    PushEnds,
    /// A Pod is lost, and another starts from the same template.
    PodIsReplaced,
    /// A rollout takes its next step sooner than it would.
    RollsOn,
    DeleteRotation,
    /// The remote cluster stops answering.
    RemoteDown,
    /// Another cluster has taken the remote's address, and an administrator has accepted it.
    SwapCluster,
    /// This many seconds pass.
    Wait(i64),
}

use Event::*;

impl Event {
    pub const ALL: &[Self] = &[
        Crash,
        Fail,
        Refuse,
        LoseReply,
        WrongReply,
        TakeOver,
        Switch,
        LagWatch,
        Request(RequestKind::Revoke),
        Request(RequestKind::Rollback),
        Request(RequestKind::Finalize),
        Request(RequestKind::Extend),
        Request(RequestKind::Rotate),
        Request(RequestKind::Inspect),
        DeleteRotation,
        ChangeAudience,
        ChangeTargets,
        Suspend,
        WithdrawConsent,
        TakeTarget,
        Delete(TARGET),
        Delete(LEDGER),
        Delete(SLOT_A),
        Delete(SLOT_B),
        Strip(SLOT_A),
        Strip(SLOT_B),
        ClockJump(90),
        RemoteDown,
        SwapCluster,
        Wait(90),
    ];
}

impl World {
    pub fn allows(&self, event: Event) -> bool {
        let call = self.next_call();
        match event {
            // The rotation comes from the watch's cache.
            Fail => call.is_some_and(|call| !matches!(call, Call::GetRotation)),
            Refuse | LoseReply => call.is_some_and(Call::is_write),
            TakeOver => self.paused.is_none() && !self.operator().is_idle(),
            Switch => self.paused.is_some(),
            LagWatch => self.is_watched && self.running.has_seen_a_change && self.operator().is_idle(),
            Delete(name) | Strip(name) => self.server.secret(&self.server.key(name)).is_some(),
            RemoteDown => self.server.remote.as_ref().is_some_and(|remote| remote.outage.is_none()),
            // Within a reconcile, the other cluster would refuse the hub's credential.
            SwapCluster => self.server.remote.is_some() && self.operator().is_idle() && self.paused.is_none(),
            // A clock that is wrong from the start cannot be told from a true one.
            ClockJump(_) => self.operator().is_idle() && self.operator().has_run(),
            Restore(_) => self.backup.is_some() && self.operator().is_idle() && self.paused.is_none(),
            CopyRuns => self.backup.is_some(),
            WrongReply => self.wrong_reply().is_some(),
            SlowPush => self.server.pusher.is_some(),
            PushEnds => self.server.is_pushing(),
            PodIsReplaced => self.server.deployment.is_some(),
            RollsOn => self.server.is_rolling(),
            _ => true,
        }
    }

    fn wrong_reply(&self) -> Option<Answer> {
        let (call, rotation) = (self.next_call()?, self.server.rotation.as_ref()?);
        let mut server = self.server.clone();
        match (call, call.step()) {
            // A `Status` that says NotFound for a marker that is to be deleted is taken for its deletion.
            (Call::Read(Read::Marker(slot, _)), _) => {
                let mut in_use = rotation.status.in_use();
                let is_at_rest = !rotation.is_urgent() && rotation.status.previous.is_none();
                return (is_at_rest && in_use.any(|token| token.slot == Some(*slot)))
                    .then_some(Answer::Secret(None));
            }
            (_, Some(Step::Preflight { .. })) => server.account = None,
            (_, Some(Step::Check(_) | Step::Probe { .. })) => {
                server
                    .quirks
                    .edit(|quirks| (quirks.has_gateway, quirks.refuses_token_reviews) = (true, true));
            }
            _ => return None,
        }
        Some(server.answer(call))
    }

    /// Whether the next call could tell that the event has happened. If not, the two commute, and a
    /// search that tries the event after the call misses nothing.
    pub fn would_notice(&self, event: Event) -> bool {
        let Some(call) = self.next_call() else { return true };
        let touches = |name: &str| match (call, call.step()) {
            // The watch's report comes with the rotation.
            (Call::GetRotation, _) => self.is_watched,
            (Call::Read(Read::Secret(key) | Read::Marker(_, key)), _)
            | (_, Some(Step::WriteTarget { key, .. } | Step::DeleteTarget { key, .. })) => {
                *key == self.server.key(name)
            }
            (_, Some(Step::WriteLedger { .. })) => name == LEDGER,
            (
                _,
                Some(
                    Step::CreateMarker { .. }
                    | Step::SealMarker { .. }
                    | Step::DeleteMarker(_)
                    | Step::ClearMarker { .. }
                    | Step::Mint(_)
                    | Step::Check(_)
                    | Step::Probe { .. },
                ),
            ) => name == SLOT_A || name == SLOT_B,
            _ => false,
        };
        match event {
            Request(_) | DeleteRotation | ChangeAudience | ChangeTargets | Suspend | MoveEnd(_) => {
                matches!(call, Call::GetRotation | Call::WriteStatus { .. })
                    || matches!(call.step(), Some(Step::SetFinalizers(_)))
            }
            WithdrawConsent => {
                matches!(call, Call::GetRotation) || matches!(call.step(), Some(Step::Preflight { .. }))
            }
            TakeTarget => touches(TARGET),
            PodIsReplaced | RollsOn => {
                matches!(call.step(), Some(Step::WriteTarget { .. } | Step::DeleteMarker(_) | Step::Pods(_)))
            }
            Delete(name) => touches(name),
            Strip(name) => touches(name) && call.step().is_none(),
            CopyRuns => {
                touches(SLOT_A) || touches(SLOT_B) || matches!(call.step(), Some(Step::WriteTarget { .. }))
            }
            // Reads are taken in together, at the time of the last one.
            Wait(_) => {
                self.is_watched
                    || call.step().is_some()
                    || matches!(call, Call::WriteStatus { .. })
                    || touches(SLOT_B)
            }
            _ => true,
        }
    }

    pub fn suffer(&mut self, event: Event) -> Result<(), Violation> {
        match event {
            Crash if self.running.is_deposed => self.running = self.paused.take().expect("its successor"),
            Crash => self.running = self.running.successor(self.server.without),
            Fail => self.time_out(),
            Refuse => self.reply(Answer::Failed(fault(403))),
            LoseReply => {
                self.land()?;
                self.time_out();
            }
            WrongReply => {
                let answer = self.wrong_reply().expect("the event is allowed");
                if let Some(Step::Probe { credential, .. }) = self.next_call().and_then(Call::step)
                    && credential.control == Control::Caller
                    && self.server.spec.ends_at.is_some()
                    && let Some(id) = self.server.id_of(&credential.token)
                {
                    self.witness.edit(|witness| witness.gateway_rejected(id));
                }
                self.reply(answer);
            }
            TakeOver => {
                self.running.is_deposed = true;
                let successor = self.running.successor(self.server.without);
                self.paused = Some(std::mem::replace(&mut self.running, successor));
            }
            Switch => self.switch(),
            LagWatch => self.running.has_lagging_watch = true,
            Wait(seconds) => self.server.now += TimeDelta::seconds(seconds),
            // Half a minute past a minute's grace, or past the last extension.
            Request(kind @ RequestKind::Extend) => {
                let rotation = self.server.rotation.as_ref();
                let last = rotation.and_then(|rotation| parse_stamp(rotation.requests.get(&kind)?));
                let end = last.unwrap_or_default().max(self.server.now + TimeDelta::minutes(1));
                self.request(kind, &stamp(end + TimeDelta::seconds(30)));
            }
            Request(kind) => {
                let last = self
                    .server
                    .rotation
                    .as_ref()
                    .and_then(|rotation| rotation.requests.get(&kind)?.parse().ok());
                self.request(kind, &(last.unwrap_or(0) + 1).to_string());
            }
            ChangeAudience => self.server.edit_spec(|spec| toggle(&mut spec.audiences, "vault".to_owned())),
            ChangeTargets => self.server.edit_spec(|spec| {
                toggle(spec.secrets.get_or_insert_with(|| vec![Target::new(TARGET)]), Target::new("second"));
            }),
            Suspend => self.server.edit_spec(|spec| spec.suspend = true),
            MoveEnd(seconds) => self
                .server
                .edit_spec(|spec| spec.ends_at = spec.ends_at.map(|end| end + TimeDelta::seconds(seconds))),
            WithdrawConsent => self.server.account.iter_mut().for_each(|account| account.consent.clear()),
            TakeTarget => {
                self.delete(TARGET);
                self.server.edit_secret(&key(TARGET), |secret| {
                    _ = secret.annotations.insert("owner".into(), "someone".into())
                });
            }
            Delete(name) => self.delete(name),
            Strip(name) => self.server.edit_secret(&self.server.key(name), |secret| {
                (secret.labels, secret.annotations, secret.owners) = Default::default();
            }),
            ClockJump(seconds) => {
                self.running.operator.edit(|operator| operator.clock_offset += TimeDelta::seconds(seconds))
            }
            RemoteDown => {
                self.server.remote.iter_mut().for_each(|remote| remote.outage = Some(Reason::Unreachable))
            }
            SwapCluster => self.server.swap_cluster(),
            Backup => self.backup = Some(Shared::new(self.server.clone())),
            Restore(etcd) => self.restore(etcd),
            CopyRuns => self.run_a_copy()?,
            SlowPush => self.server.begin_slow_push(),
            PushEnds => _ = self.server.push_on(),
            PodIsReplaced => self.server.replace_pod(),
            RollsOn => _ = self.server.roll_on(),
            DeleteRotation => _ = self.server.edit_rotation(|rotation| rotation.is_deleted = true),
        }
        match event {
            Crash | Fail | Refuse | LoseReply | WrongReply | TakeOver | Switch | LagWatch | Wait(_)
            | PodIsReplaced | RollsOn => {}
            Request(_) | ChangeAudience | ChangeTargets | Suspend | MoveEnd(_) | ClockJump(_) | Backup
            | RemoteDown | SlowPush | PushEnds | DeleteRotation => self.notify(),
            WithdrawConsent | TakeTarget | Delete(_) | Strip(_) | Restore(_) | CopyRuns | SwapCluster => {
                self.notify_of_a_change()
            }
        }
        Ok(())
    }

    pub fn request(&mut self, kind: RequestKind, id: &str) {
        self.server.edit_rotation(|rotation| _ = rotation.requests.insert(kind, id.to_owned()));
        if kind == RequestKind::Revoke {
            self.witness.edit(|witness| witness.revoke_was_requested(id));
        }
    }

    fn delete(&mut self, name: &str) {
        let key = self.server.key(name);
        self.server.delete(&key);
        for process in self.paused.iter_mut().chain([&mut self.running]) {
            if process.operator.has_read(&key) && matches!(name, TARGET | LEDGER) {
                process.caller.missed_deletions.push(key.clone());
            }
        }
        if name == LEDGER {
            self.witness.edit(|witness| witness.ledger_was_lost(&self.server));
        }
    }

    /// Undoes one of the events that no operator can get past, if there is one.
    pub(super) fn mend(&mut self) -> bool {
        let consent = self.server.consent();
        if let Some(remote) = self.server.remote.as_mut().filter(|remote| remote.outage.is_some()) {
            remote.outage = None;
        } else if self.server.spec.suspend {
            self.server.edit_spec(|spec| spec.suspend = false);
        } else if let Some(account) =
            self.server.account.as_mut().filter(|account| account.consent.is_empty())
        {
            account.consent = consent;
        } else if self.server.secret(&key(TARGET)).is_some_and(|secret| is_foreign(secret)) {
            self.delete(TARGET);
        } else if let Some(slot) =
            [SLOT_A, SLOT_B].into_iter().find(|slot| self.is_reported_as_unclaimed(slot))
        {
            self.delete(slot);
        } else {
            return self.adopt();
        }
        true
    }

    fn is_reported_as_unclaimed(&self, slot: &str) -> bool {
        let stalled =
            self.server.rotation.as_ref().and_then(|rotation| rotation.status.condition(Condition::STALLED));
        stalled.is_some_and(|stalled| stalled.message.contains(&format!("{slot} looks like a marker")))
            && self.server.secret(&self.server.key(slot)).is_some()
    }
}

fn toggle<T: PartialEq>(list: &mut Vec<T>, item: T) {
    match list.iter().position(|other| *other == item) {
        Some(index) => _ = list.remove(index),
        None => list.push(item),
    }
}
