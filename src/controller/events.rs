//! Sends Events in the background, so that no token waits for one.

use std::sync::Arc;

use futures::StreamExt;

use super::Operator;
use crate::{delivery::Owner, rotation::Notice};

/// Past this, Events are dropped. The status and the log have all that they say.
const BACKLOG: usize = 4096;
const CONCURRENCY: usize = 4;

pub struct Events {
    sender: async_channel::Sender<(Owner, Notice)>,
    receiver: async_channel::Receiver<(Owner, Notice)>,
}

impl Default for Events {
    fn default() -> Self {
        let (sender, receiver) = async_channel::bounded(BACKLOG);
        Self { sender, receiver }
    }
}

impl Events {
    pub fn send(&self, owner: &Owner, notice: Notice) {
        if self.sender.try_send((owner.clone(), notice)).is_err() {
            tracing::debug!(rotation = %owner.key, "dropped an Event");
        }
    }

    /// Lets [`publish`] end once the backlog is sent.
    pub fn close(&self) {
        self.sender.close();
    }
}

pub async fn publish(operator: Arc<Operator>) {
    let (cluster, instance) = (&operator.performer.cluster, &operator.instance);
    let publish = |(owner, notice): (Owner, Notice)| async move {
        if let Err(fault) = cluster.publish(&owner, &notice, instance).await {
            tracing::warn!(rotation = %owner.key, %fault, "cannot create an Event");
        }
    };
    operator.events.receiver.clone().for_each_concurrent(CONCURRENCY, publish).await;
}
