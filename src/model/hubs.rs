//! A hub or a remote that is restored from a snapshot, a copy of the hub, and `cluster adopt`.

use super::{
    SLOT_A, SLOT_B, TARGET, key,
    server::Etcd,
    witness::{Violation, require},
    world::World,
};
use crate::{
    api::{Condition, names::ADOPTED_AT},
    rotation::Reason,
};

impl World {
    pub(super) fn restore(&mut self, etcd: Etcd) {
        let backup = self.backup.take().expect("a backup");
        // On a remote, a consumer's token outlives the hub's record of it.
        let delivered = self.server.carried_by(&key(TARGET));
        let survivor = delivered
            .filter(|&id| etcd == Etcd::Hub && self.server.remote.is_some() && id >= backup.tokens.len());
        self.server.restore(&backup, etcd);
        self.witness.edit(|witness| witness.etcd_was_restored(survivor));
    }

    /// The copy has its own ledger and targets, and shares the remote. It is stopped afterwards.
    pub(super) fn run_a_copy(&mut self) -> Result<(), Violation> {
        let mut copy = Self::new((*self.server.spec).clone(), self.server.without);
        copy.server = (*self.backup.take().expect("a backup")).clone();
        copy.server.now = self.server.now;
        copy.server.take_remote_from(&self.server);
        while let Some(call) = copy.next_call().cloned() {
            let answer = copy.server.answer(&call);
            copy.reply(answer);
        }
        let was_alive = self.server.carried_by(&key(TARGET)).filter(|&id| self.server.has_marker(id));
        self.server.take_remote_from(&copy.server);
        self.witness.edit(|witness| witness.another_hub_minted(self.server.tokens.len()));
        require(
            was_alive.is_none_or(|id| self.server.has_marker(id)),
            "P2: a copy of the hub revoked a delivered token",
        )
    }

    /// What `cluster adopt` does, once the rotation asks for it. Returns whether there was anything to adopt.
    pub fn adopt(&mut self) -> bool {
        let stalled = self.server.rotation.as_ref().and_then(|it| it.status.condition(Condition::STALLED));
        if stalled.is_none_or(|stalled| stalled.reason != Reason::UnknownMarker) {
            return false;
        }
        let is_new =
            |key: &_| self.server.secret(key).is_some_and(|marker| marker.annotation(ADOPTED_AT).is_none());
        let markers: Vec<_> =
            [SLOT_A, SLOT_B].map(|slot| self.server.key(slot)).into_iter().filter(is_new).collect();
        for key in &markers {
            self.server
                .edit_secret(key, |marker| _ = marker.annotations.insert(ADOPTED_AT.into(), "now".into()));
        }
        self.witness.edit(|witness| witness.markers_were_adopted());
        !markers.is_empty()
    }
}
