//! External Secrets, which makes one push at a time. A push reads the PushSecret and the target as it begins, and
//! reports on that copy of the PushSecret as it ends.

use super::Server;
use crate::{
    model::{TARGET, key, shared::fingerprint},
    rotation::checks::confirmation::{PushSecret, Readiness},
};

#[derive(Clone, Default, Hash)]
pub struct Pusher {
    /// The token in the store that it pushes to.
    pub stored: Option<usize>,
    /// The token and the `syncedResourceVersion` of the push that is under way.
    under_way: Option<(Option<usize>, String)>,
    /// How often someone else has edited the PushSecret.
    edits: u32,
}

impl Server {
    pub fn install_pusher(&mut self) {
        self.pusher = Some(Pusher::default());
        self.push_secret = Some(PushSecret { source: Some(TARGET.to_owned()), ..PushSecret::default() });
    }

    /// Someone edits the PushSecret, and a push begins that will take its time.
    pub fn begin_slow_push(&mut self) {
        self.pusher.iter_mut().for_each(|pusher| pusher.edits += 1);
        if !self.is_pushing() {
            self.push_on();
        }
    }

    pub fn is_pushing(&self) -> bool {
        self.pusher.as_ref().is_some_and(|pusher| pusher.under_way.is_some())
    }

    /// Ends the push that is under way, or begins one that is due. Returns whether it did either.
    pub fn push_on(&mut self) -> bool {
        let token = self.carried_by(&key(TARGET));
        let (Some(pusher), Some(push)) = (&mut self.pusher, &mut self.push_secret) else { return false };
        let version = fingerprint(&(&push.nudge, pusher.edits)).to_string();
        match pusher.under_way.take() {
            Some((token, version)) => {
                pusher.stored = token.or(pusher.stored);
                (push.version, push.synced_version, push.readiness) =
                    (version.clone(), Some(version), Readiness::Ready);
            }
            None if push.synced_version.as_ref() == Some(&version) => return false,
            None => pusher.under_way = Some((token, version)),
        }
        true
    }
}
