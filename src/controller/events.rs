//! Sends Events in the background, so that no token waits for one. Tenants take turns with one call each,
//! so a tenant that floods or is slow delays and loses only its own.

use std::{collections::BTreeSet, time::Duration};

use futures::{StreamExt, stream::FuturesUnordered};
use parking_lot::Mutex;
use tokio::{sync::Notify, time::sleep};

use super::{fair_queue::FairQueue, tenant::Tenant, tracker::Tracker};
use crate::{
    cluster::Cluster,
    delivery::Owner,
    rotation::{Rotation, RotationEvent},
    time::Time,
};

/// Past this many queued Events, the tenant with the most loses its oldest. The status and the log still have
/// what that Event said.
const BACKLOG: usize = 4096;
const CONCURRENCY: usize = 16;
const PAUSE: Duration = Duration::from_millis(100);

struct Event {
    owner: Owner,
    event: RotationEvent,
    happened_at: Time,
}

#[derive(Default)]
pub struct Events {
    state: Mutex<State>,
    changed: Notify,
}

#[derive(Default)]
struct State {
    backlog: FairQueue<Tenant, Event>,
    /// The tenants with a call under way.
    sending: BTreeSet<Tenant>,
    is_closed: bool,
}

impl Events {
    pub fn send(&self, rotation: &Rotation, event: RotationEvent, happened_at: Time) {
        let backlog = &mut self.state.lock().backlog;
        backlog.push(&Tenant::of(rotation), Event { owner: rotation.owner.clone(), event, happened_at });
        if backlog.len() > BACKLOG
            && let Some(dropped) = backlog.shed()
        {
            tracing::debug!(rotation = %dropped.owner.key, "dropped an Event");
        }
        self.changed.notify_one();
    }

    /// Lets [`publish`] end once the backlog is sent.
    pub fn close(&self) {
        self.state.lock().is_closed = true;
        self.changed.notify_one();
    }

    /// A tenant's Events are held back while its rotations wait for a worker, unless the backlog is half
    /// full.
    fn take(&self, has_backlog: impl Fn(&Tenant) -> bool) -> Option<(Tenant, Event)> {
        let State { backlog, sending, is_closed } = &mut *self.state.lock();
        if sending.len() >= CONCURRENCY {
            return None;
        }
        let can_wait = backlog.len() < BACKLOG / 2 && !*is_closed;
        let (tenant, event) =
            backlog.pop(|tenant| !(sending.contains(tenant) || can_wait && has_backlog(tenant)))?;
        sending.insert(tenant.clone());
        Some((tenant, event))
    }
}

pub async fn publish(events: &Events, tracker: &Tracker, home: &Cluster, instance: &str) {
    let send = |(tenant, Event { owner, event, happened_at })| async move {
        if let Err(fault) = home.publish(&owner, &event, happened_at, instance).await {
            tracing::warn!(rotation = %owner.key, %fault, "cannot create an Event");
        }
        events.state.lock().sending.remove(&tenant);
    };
    let mut calls = FuturesUnordered::new();
    loop {
        calls.extend(
            std::iter::from_fn(|| events.take(|tenant| tracker.scheduler.has_backlog(tenant))).map(send),
        );
        let (is_empty, is_closed) = {
            let state = events.state.lock();
            (state.backlog.is_empty(), state.is_closed)
        };
        if is_closed && is_empty && calls.is_empty() {
            return;
        }
        tokio::select! {
            Some(()) = calls.next() => {}
            () = events.changed.notified() => {}
            () = sleep(PAUSE), if !is_empty => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::controller::testing::rotation_with;

    fn send(events: &Events, namespace: &str, count: usize) {
        let rotation = rotation_with(json!({"namespace": namespace}));
        let event = RotationEvent::Warning(crate::rotation::Ledger::warn_of_revival(1));
        (0..count).for_each(|_| events.send(&rotation, event.clone(), Time::default()));
    }

    fn taken(events: &Events, busy: &str) -> Vec<String> {
        let take = || events.take(|tenant| *tenant == Tenant::Namespace(busy.to_owned()));
        std::iter::from_fn(take).map(|(_, event)| event.owner.key.namespace).collect()
    }

    #[test]
    fn a_flood_of_events_takes_one_call_at_a_time_and_pushes_out_only_its_own() {
        let events = Events::default();
        send(&events, "early", 1);
        send(&events, "flood", 2 * BACKLOG);
        send(&events, "late", 1);
        assert_eq!(events.state.lock().backlog.len(), BACKLOG);
        assert_eq!(taken(&events, ""), ["early", "flood", "late"]);
    }

    #[test]
    fn events_wait_for_their_own_tenants_work_until_they_pile_up_or_the_operator_stops() {
        for release in [|events: &Events| send(events, "busy", BACKLOG / 2), Events::close] {
            let events = Events::default();
            ["busy", "idle"].into_iter().for_each(|namespace| send(&events, namespace, 1));
            assert_eq!(taken(&events, "busy"), ["idle"]);
            release(&events);
            assert_eq!(taken(&events, "busy"), ["busy"]);
        }
    }
}
