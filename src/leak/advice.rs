//! A found token in words. A command is given only for a token that is known to be genuine, and it kills that token.

use super::{
    bound::{self, BoundKind, BoundTo, Presence},
    class::TokenClass,
    found::{FoundToken, Probe},
    place::{self, Role},
};
use crate::{
    api::{
        RequestKind,
        names::{HUBS_NAMESPACE, ObjectKey},
    },
    evidence::Verdict,
    rotation::report::describe,
    text::{shell_word, with_hint},
    time::stamp,
    token::{self, Token},
};

/// A claim's text. Anyone may have written it, to carry another token into the output.
pub fn claimed(text: &str) -> String {
    if token::may_be_in(text) { "(a token)" } else { text }.to_owned()
}

/// The ServiceAccount that the claims name, fit to be shown.
pub fn claimed_account(token: &Token) -> ObjectKey {
    let ObjectKey { namespace, name } = bound::account(token);
    ObjectKey::new(claimed(&namespace), claimed(&name))
}

impl FoundToken {
    /// What the token is.
    pub fn description(&self) -> String {
        let cluster = &self.cluster().name;
        let place = self.place.as_ref().map(|place| place.in_words(&self.home.name));
        let whose = place.clone().unwrap_or_else(|| format!("a token of {cluster}"));
        match &self.class {
            TokenClass::Current | TokenClass::Previous => format!("it is {whose}"),
            TokenClass::HubCredential => format!(
                "it is {whose}. That is the hub's own credential: a thief can renew it, so revoking it would only lock the hub out"
            ),
            TokenClass::Legacy => format!("it is the legacy token of {} on {cluster}", self.bound_object()),
            TokenClass::Exec(requester) => format!(
                "it is {whose} from `tokenrotor exec`, bound to {} and asked for by {}",
                self.bound_object(),
                claimed(&requester.to_string())
            ),
            TokenClass::Unmanaged => {
                format!("it is {whose}, bound to {}{}", self.bound_object(), self.hint_at_its_hub())
            }
            TokenClass::Ended => format!("it was {whose}; {}", self.end()),
            TokenClass::Foreign => format!(
                "it is from another cluster, or its ServiceAccount was deleted: {cluster} has none with its UID, and was not sent \
                 it. Its issuer is {:?}; run this with the --context of its cluster{}",
                claimed(&self.token.claims().iss),
                if place::on_a_hub(&self.token).is_some() {
                    ", or on its hub with --remote-context"
                } else {
                    ""
                },
            ),
            TokenClass::Forged => format!(
                "it is damaged or forged: it claims to be {whose}, and is not. If it is a cut or masked copy, the real one may work"
            ),
            TokenClass::Unchecked => format!("cannot tell whether it is {whose}: {}", self.obstacle()),
            TokenClass::Failed { cause, hint } => with_hint(cause, hint.as_deref()),
        }
    }

    /// What kills a rotation's current or previous token.
    pub fn request(&self) -> RequestKind {
        match (&self.class, &self.place) {
            (TokenClass::Previous, Some(place)) => place.request_for_previous(),
            _ => RequestKind::Revoke,
        }
    }

    /// What would kill it.
    pub fn command(&self) -> Option<String> {
        let on_the_rotation = |verb: RequestKind| {
            let ObjectKey { namespace, name } = self.place.as_ref()?.rotation.key();
            Some(format!("tokenrotor {verb} -n {namespace} {name}{}", self.home.flags))
        };
        match (&self.class, &self.binding) {
            (TokenClass::Current | TokenClass::Previous, _) => on_the_rotation(self.request()),
            (TokenClass::HubCredential, _) => {
                let cluster = shell_word(self.place.as_ref()?.remote()?);
                let access = self
                    .issuer
                    .as_ref()
                    .map_or(format!(" --remote-context {cluster}"), |remote| remote.remote_flags.clone());
                Some(format!("tokenrotor cluster add {cluster} --replace{access}{}", self.home.flags))
            }
            (TokenClass::Legacy, Presence::Legacy(secret)) => {
                let ObjectKey { namespace, name } = &secret.key;
                Some(format!("tokenrotor legacy retire -n {namespace} {name}{}", self.issuer.as_ref()?.flags))
            }
            (TokenClass::Exec(_) | TokenClass::Unmanaged, _) => {
                let ObjectKey { namespace, name } = bound::account(&self.token);
                let lower = |kind: BoundKind| kind.to_string().to_lowercase();
                let object = match BoundTo::of(&self.token) {
                    None => format!("serviceaccount {name} -n {namespace}"),
                    Some(it) if it.kind.is_namespaced() => {
                        format!("{} {} -n {namespace}", lower(it.kind), it.name)
                    }
                    Some(it) => format!("{} {}", lower(it.kind), it.name),
                };
                Some(format!("kubectl delete {object}{}", self.issuer.as_ref()?.flags))
            }
            _ => None,
        }
    }

    /// What else [`Self::command`] ends.
    pub fn side_effects(&self) -> Option<&'static str> {
        Some(match (&self.class, BoundTo::of(&self.token).map(|binding| binding.kind)) {
            (TokenClass::Previous, _) if self.request() == RequestKind::Finalize => "The current token stays",
            (TokenClass::Current | TokenClass::Previous, _) => {
                "That kills both of the rotation's tokens, and delivers a new one"
            }
            (TokenClass::HubCredential, _) => {
                "That also revokes and replaces every token that the hub has from that cluster"
            }
            (TokenClass::Exec(_), _) => "That cuts off the command, if it still runs",
            (TokenClass::Unmanaged, None) => {
                "That kills every token of the ServiceAccount, also those of its Pods and rotations; then create it again"
            }
            (TokenClass::Unmanaged, Some(BoundKind::Pod)) => {
                "That stops the Pod, and kills every token that is bound to it"
            }
            (TokenClass::Unmanaged, Some(BoundKind::Secret)) => {
                "That loses what the Secret holds, and kills every token that is bound to it"
            }
            (TokenClass::Unmanaged, Some(BoundKind::Node)) => {
                "That takes the Node out of the cluster, with all its Pods"
            }
            (TokenClass::Unmanaged, Some(_)) => {
                "That turns the webhook off until it is created again, and kills every token that is bound to it"
            }
            _ => return None,
        })
    }

    /// Whether its cluster accepts the token, if it can be told, and the same in words.
    pub fn acceptance(&self) -> (Option<bool>, String) {
        const NOT_SENT: &str = "It was not sent, which would count as a use; --probe sends it";
        let url = &self.cluster().url;
        let Some(Probe { review, credential }) = &self.probe else {
            return match (&self.class, &self.binding, &self.issuer) {
                (TokenClass::Legacy, Presence::Legacy(secret), _) if secret.is_disabled => {
                    (None, format!("it should not be, while Secret {} is disabled. {NOT_SENT}", secret.key))
                }
                (TokenClass::Legacy, Presence::Legacy(secret), _) => {
                    (Some(true), format!("yes, since Secret {} at {url} holds it. {NOT_SENT}", secret.key))
                }
                (.., None) if self.place.is_some() => {
                    (None, "not asked: pass --remote-context for its cluster".to_owned())
                }
                _ => (
                    None,
                    format!(
                        "cannot tell, since it was not sent to {url}; --probe sends it, if it is the only one"
                    ),
                ),
            };
        };
        match (review.verdict(), credential.own_audience, review.gateway()) {
            (Verdict::Accepted, true, _) => {
                (Some(true), format!("yes, for its audiences, by a TokenReview at {url}"))
            }
            (Verdict::Accepted, _, Some(gateway)) => {
                (Some(true), format!("yes, by a TokenReview at {url}; on this route {gateway}"))
            }
            (Verdict::Accepted, ..) => (Some(true), format!("yes, by {url}")),
            (Verdict::Rejected, ..) if self.issuer.is_none() => {
                (None, format!("not by {url}, which may not be its cluster"))
            }
            (Verdict::Rejected, ..) => (Some(false), format!("no, {url} rejects it")),
            (Verdict::Unjudged, false, _) => (None, format!("cannot tell: {}", review.obstacle())),
            (Verdict::Unjudged, true, _) => (
                None,
                "cannot tell: to ask for its audiences, you need the right to create tokenreviews".to_owned(),
            ),
        }
    }

    fn bound_object(&self) -> String {
        match BoundTo::of(&self.token) {
            None => "nothing".to_owned(),
            Some(it) if it.kind.is_namespaced() => {
                format!("{} {}", it.kind, bound::account(&self.token).sibling(it.name))
            }
            Some(it) => format!("{} {}", it.kind, it.name),
        }
    }

    /// Seen from the remote, a hub's marker is just a Secret.
    fn hint_at_its_hub(&self) -> String {
        let hub = place::on_a_hub(&self.token).filter(|_| self.place.is_none());
        hub.map_or(String::new(), |(hub, _)| match bound::account(&self.token).namespace == HUBS_NAMESPACE {
            true => format!(". It is the credential of the hub {hub}, which a thief can renew: run this on that hub"),
            false => format!(". If the hub {hub} rotates it, run this there instead, so that its consumers get a new token at once"),
        })
    }

    fn end(&self) -> String {
        let is_legacy = self.token.claims().legacy_secret.is_some();
        match (self.place.as_ref().map(|place| &place.role), &self.binding, self.token.expires_at()) {
            (Some(Role::Retired(record)), ..) => describe(record),
            (_, Presence::Tombstone(tombstone), _) => {
                format!(
                    "it was retired at {}, and Secret {} is its tombstone, which must stay",
                    stamp(tombstone.retirement.retired_at),
                    tombstone.key
                )
            }
            (_, Presence::Gone, _) if is_legacy => format!(
                "its {} is gone. It comes back if that Secret does, which `legacy retire` with that name prevents",
                self.bound_object()
            ),
            (.., Some(expiry)) if expiry <= self.seen_at => {
                format!("it expired at {}", stamp(expiry))
            }
            (_, Presence::Gone | Presence::Held, _) => {
                format!("the {} that it was bound to is gone, or is being deleted", self.bound_object())
            }
            _ => "its ServiceAccount is gone".to_owned(),
        }
    }

    fn obstacle(&self) -> String {
        match (&self.probe, &self.issuer, &self.place) {
            (Some(probe), ..) if probe.review.verdict() == Verdict::Unjudged => probe.review.obstacle(),
            (_, Some(_), _) => format!(
                "you may not read its ServiceAccount, or the {} that it is bound to",
                self.bound_object()
            ),
            (_, None, Some(_)) => {
                "you may not read the stored token, so pass --remote-context for its cluster".to_owned()
            }
            (_, None, None) => {
                format!(
                    "you may not read ServiceAccount {}, so it was not sent",
                    claimed_account(&self.token)
                )
            }
        }
    }
}
