//! Sends Events in the background and after other work, so that no token waits for one.

use std::{sync::Arc, time::Duration};

use futures::StreamExt;

use super::Operator;
use crate::{
    delivery::Owner,
    rotation::{Notice, Time},
};

/// Past this, Events are dropped. The status and the log have all that they say.
const BACKLOG: usize = 4096;
const CONCURRENCY: usize = 4;
const PAUSE: Duration = Duration::from_millis(100);

struct Event {
    owner: Owner,
    notice: Notice,
    happened_at: Time,
}

pub struct Events {
    sender: async_channel::Sender<Event>,
    receiver: async_channel::Receiver<Event>,
}

impl Default for Events {
    fn default() -> Self {
        let (sender, receiver) = async_channel::bounded(BACKLOG);
        Self { sender, receiver }
    }
}

impl Events {
    pub fn send(&self, owner: &Owner, notice: Notice, happened_at: Time) {
        if self.sender.try_send(Event { owner: owner.clone(), notice, happened_at }).is_err() {
            tracing::debug!(rotation = %owner.key, "dropped an Event");
        }
    }

    /// Lets [`publish`] end once the backlog is sent.
    pub fn close(&self) {
        self.sender.close();
    }

    /// Waits while rotations do, but not for so long that an Event would be dropped.
    async fn give_way(&self, is_busy: impl Fn() -> bool) {
        while is_busy() && self.sender.len() < BACKLOG / 2 && !self.sender.is_closed() {
            tokio::time::sleep(PAUSE).await;
        }
    }
}

pub async fn publish(operator: Arc<Operator>) {
    let Operator { events, registry, performer, instance, .. } = &*operator;
    let publish = |Event { owner, notice, happened_at }| async move {
        events.give_way(|| registry.queue.is_busy()).await;
        if let Err(fault) = performer.cluster.publish(&owner, &notice, happened_at, instance).await {
            tracing::warn!(rotation = %owner.key, %fault, "cannot create an Event");
        }
    };
    events.receiver.clone().for_each_concurrent(CONCURRENCY, publish).await;
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;
    use crate::api::names::ObjectKey;

    #[tokio::test]
    async fn events_wait_for_other_work_until_they_pile_up_or_the_operator_stops() {
        let waits = |events: &Events, is_busy| events.give_way(|| is_busy).now_or_never().is_none();
        let events = Events::default();
        assert_eq!((waits(&events, true), waits(&events, false)), (true, false));

        let owner = Owner { key: ObjectKey::new("ci", "deployer"), uid: String::new() };
        let notice = Notice::Warning { reason: String::new(), message: String::new() };
        (0..BACKLOG / 2).for_each(|_| events.send(&owner, notice.clone(), Time::default()));
        assert!(!waits(&events, true));

        let events = Events::default();
        events.close();
        assert!(!waits(&events, true));
    }
}
