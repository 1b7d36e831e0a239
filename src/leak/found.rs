//! All that is known of one token that was found.

use super::{
    bound::Presence,
    class::TokenClass,
    place::{Place, Role},
};
use crate::{
    api::RetiredToken,
    evidence::{Credential, LEEWAY, Review, Verdict, is_proven},
    time::Time,
    token::Token,
};

pub struct FoundToken {
    pub token: Token,
    pub class: TokenClass,
    pub place: Option<Place>,
    /// The cluster of the rotations.
    pub home: ClusterRef,
    /// Absent if none of the caller's clusters is known to be the token's own.
    pub issuer: Option<ClusterRef>,
    /// What is left of the object that it is bound to.
    pub binding: Presence,
    /// What is left of its ServiceAccount.
    pub account_presence: Presence,
    /// Absent if it was not sent.
    pub probe: Option<Probe>,
    /// By the clock of its own cluster, if that is at hand.
    pub seen_at: Time,
}

/// One of the caller's clusters, as messages and commands name it.
#[derive(Clone, Debug)]
pub struct ClusterRef {
    pub side: Side,
    /// Such as `the remote https://k8s.example.com`.
    pub name: String,
    pub url: String,
    /// What makes a command reach it, such as ` --context prod`.
    pub flags: String,
    /// The same for a command that runs on its hub, such as ` --remote-context prod`.
    pub remote_flags: String,
}

#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Side {
    Home,
    Remote,
}

pub struct Probe {
    pub review: Review,
    /// As it was sent last.
    pub credential: Credential,
}

impl FoundToken {
    /// The operator's record, if the token is retired.
    pub fn record(&self) -> Option<&RetiredToken> {
        match &self.place.as_ref()?.role {
            Role::Retired(record) => Some(record),
            _ => None,
        }
    }

    pub fn verdict(&self) -> Option<Verdict> {
        self.probe.as_ref().map(|probe| probe.review.verdict())
    }

    /// Whether it was just seen rejected, or seen to have lost an object that it needs.
    fn was_seen_dead(&self) -> bool {
        let has_lost_an_object = [&self.binding, &self.account_presence].iter().any(|it| it.is_gone());
        self.verdict() == Some(Verdict::Rejected) || (self.issuer.is_some() && has_lost_an_object)
    }

    /// Whether the API server may still accept it although it has ended, so that no 401 can be believed yet.
    pub fn may_be_in_leeway(&self, now: Time) -> bool {
        let presences = [&self.binding, &self.account_presence];
        let has_just_expired =
            self.token.expires_at().is_some_and(|expiry| (expiry..expiry + LEEWAY).contains(&now));
        !presences.iter().any(|it| matches!(it, Presence::Gone))
            && (has_just_expired || presences.iter().any(|it| matches!(it, Presence::Held)))
    }

    /// Its own cluster, or else the cluster that it was looked for in.
    pub fn cluster(&self) -> &ClusterRef {
        self.issuer.as_ref().unwrap_or(&self.home)
    }

    pub fn can_be_judged(&self) -> bool {
        self.verdict().is_some_and(|verdict| verdict != Verdict::Unjudged)
    }

    /// When a token that has ended was seen rejected, if no more probes are needed. A record alone is not enough
    /// for a token that has not expired, since a restore of etcd may have brought it back.
    pub fn known_rejection(&self) -> Option<Time> {
        // No cache keeps a token for this long after its expiry.
        let has_expired = self.token.expires_at().is_some_and(|expiry| expiry + LEEWAY <= self.seen_at);
        match (self.record(), &self.binding) {
            _ if self.class != TokenClass::Ended || self.verdict() == Some(Verdict::Accepted) => None,
            (Some(record), _) if is_proven(record) && (has_expired || self.was_seen_dead()) => {
                record.evidence.rejected_at
            }
            (_, Presence::Tombstone(tombstone)) if tombstone.retirement.is_proven() => {
                tombstone.retirement.rejected_at
            }
            _ => (has_expired && self.verdict() == Some(Verdict::Rejected)).then_some(self.seen_at),
        }
    }
}

#[cfg(test)]
impl FoundToken {
    /// Revision 2 of the rotation ci/deployer, bound to a marker that stands. It was not probed.
    pub fn example(class: TokenClass, role: Role) -> Self {
        use serde_json::json;

        let marker = json!({"name": "deployer-slot-b", "uid": "m"});
        let token = Token::with_claims(&json!({
            "iss": "https://k8s.example.com", "sub": "system:serviceaccount:ci:deployer", "jti": "7f3c",
            "iat": 1_893_456_000, "exp": 1_893_542_400, "kubernetes.io": {"namespace": "ci", "secret": marker},
        }));
        let rotation =
            serde_json::from_value(json!({"metadata": {"namespace": "ci", "name": "deployer"}})).unwrap();
        let home = ClusterRef {
            side: Side::Home,
            name: "the cluster https://k8s.example.com".to_owned(),
            url: "https://k8s.example.com".to_owned(),
            flags: " --context dev".to_owned(),
            remote_flags: " --remote-context dev".to_owned(),
        };
        Self {
            seen_at: "2030-01-01T08:00:00Z".parse().unwrap(),
            place: Some(Place { rotation, revision: 2, role, is_inherited: false }),
            issuer: Some(home.clone()),
            binding: Presence::Stands,
            account_presence: Presence::Stands,
            probe: None,
            token,
            class,
            home,
        }
    }
}
