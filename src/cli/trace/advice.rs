//! A trace in words. A command is given only for a token that is known to be genuine, and it kills that token.

use super::{Binding, Place, Presence, Role, Standing, Trace, binding, place};
use crate::{
    api::{
        RequestKind,
        names::{HUBS_NAMESPACE, ObjectKey},
    },
    evidence::Verdict,
    rotation::report::describe,
    text::shell_word,
    time::stamp,
    token,
    workflows::legacy,
};

/// A claim's text. Anyone may have written it, to carry another token into the output.
pub fn claimed(text: &str) -> String {
    if token::may_be_in(text) { "(a token)" } else { text }.to_owned()
}

impl Trace<'_> {
    pub fn account(&self) -> ObjectKey {
        let ObjectKey { namespace, name } = binding::account(self.token);
        ObjectKey::new(claimed(&namespace), claimed(&name))
    }

    /// What the token is.
    pub fn description(&self) -> String {
        let handle = self.issuer.unwrap_or(self.home).handle;
        let place = self.place.as_ref().map(|place| self.place_in_words(place));
        let whose = place.clone().unwrap_or_else(|| format!("a token of {handle}"));
        match &self.standing {
            Standing::Current | Standing::Previous => format!("it is {whose}"),
            Standing::HubCredential => format!(
                "it is {whose}. That is the hub's own credential: a thief can renew it, so revoking it would only lock the hub out"
            ),
            Standing::Legacy => format!("it is the legacy token of {} on {handle}", self.bound_object()),
            Standing::Unmanaged => {
                format!("it is {whose}, bound to {}{}", self.bound_object(), self.hint_at_its_hub())
            }
            Standing::Ended => format!("it was {whose}; {}", self.end()),
            Standing::Foreign => format!(
                "it is from another cluster, or its ServiceAccount was deleted: {handle} has none with its UID, and was not sent \
                 it. Its issuer is {:?}; run this with the --context of its cluster{}",
                claimed(&self.token.claims().iss),
                if place::on_a_hub(self.token).is_some() {
                    ", or on its hub with --remote-context"
                } else {
                    ""
                },
            ),
            Standing::Forged => format!(
                "it is damaged or forged: it claims to be {whose}, and is not. If it is a cut or masked copy, the real one may work"
            ),
            Standing::Unchecked => format!("cannot tell whether it is {whose}: {}", self.obstacle()),
            Standing::Failed(cause) => cause.clone(),
        }
    }

    /// What kills a rotation's current or previous token. A rollback that is still open would go before a
    /// `finalize`, and swap the two.
    pub fn request(&self) -> RequestKind {
        let may_roll_back = |place: &Place| place.rotation.awaits(RequestKind::Rollback);
        match self.standing == Standing::Previous && !self.place.as_ref().is_some_and(may_roll_back) {
            true => RequestKind::Finalize,
            false => RequestKind::Revoke,
        }
    }

    /// What would kill it.
    pub fn command(&self) -> Option<String> {
        let on_the_rotation = |verb: RequestKind| {
            let ObjectKey { namespace, name } = self.place.as_ref()?.rotation.key();
            Some(format!("tokenrotor {verb} -n {namespace} {name}{}", self.home.connection.as_flags("")))
        };
        match (&self.standing, &self.binding) {
            (Standing::Current | Standing::Previous, _) => on_the_rotation(self.request()),
            (Standing::HubCredential, _) => {
                let cluster = shell_word(&self.place.as_ref()?.rotation.named_remote()?.cluster);
                let access = self.issuer.map_or(format!(" --remote-context {cluster}"), |remote| {
                    remote.connection.as_flags("remote-")
                });
                Some(format!(
                    "tokenrotor cluster add {cluster} --replace{access}{}",
                    self.home.connection.as_flags("")
                ))
            }
            (Standing::Legacy, Presence::Legacy(secret)) => {
                Some(legacy::command("retire", &secret.key, self.issuer?.connection))
            }
            (Standing::Unmanaged, _) => {
                let ObjectKey { namespace, name } = binding::account(self.token);
                let (kind, name) =
                    Binding::of(self.token).map_or(("ServiceAccount", &*name), |it| (it.kind, it.name));
                let scope = if matches!(kind, "Secret" | "Pod" | "ServiceAccount") {
                    format!(" -n {namespace}")
                } else {
                    String::new()
                };
                Some(format!(
                    "kubectl delete {} {name}{scope}{}",
                    kind.to_lowercase(),
                    self.issuer?.connection.as_flags("")
                ))
            }
            _ => None,
        }
    }

    /// What else [`Self::command`] ends.
    pub fn side_effects(&self) -> Option<&'static str> {
        Some(match (&self.standing, Binding::of(self.token).map(|binding| binding.kind)) {
            (Standing::Previous, _) if self.request() == RequestKind::Finalize => "The current token stays",
            (Standing::Current | Standing::Previous, _) => {
                "That kills both of the rotation's tokens, and delivers a new one"
            }
            (Standing::HubCredential, _) => {
                "That also revokes and replaces every token that the hub has from that cluster"
            }
            (Standing::Unmanaged, None) => {
                "That kills every token of the ServiceAccount, also those of its Pods and rotations; then create it again"
            }
            (Standing::Unmanaged, Some("Pod")) => {
                "That stops the Pod, and kills every token that is bound to it"
            }
            (Standing::Unmanaged, Some("Secret")) => {
                "That loses what the Secret holds, and kills every token that is bound to it"
            }
            (Standing::Unmanaged, Some("Node")) => {
                "That takes the Node out of the cluster, with all its Pods"
            }
            (Standing::Unmanaged, Some(_)) => {
                "That turns the webhook off until it is created again, and kills every token that is bound to it"
            }
            _ => return None,
        })
    }

    fn place_in_words(&self, Place { rotation, revision, role, .. }: &Place) -> String {
        let role = match role {
            Role::Current { .. } => ", the current token,",
            Role::Previous { .. } => ", the previous token,",
            Role::Retired(_) => "",
        };
        let remote =
            rotation.named_remote().into_iter().map(|remote| format!(", for the cluster {}", remote.cluster));
        format!(
            "revision {revision}{role} of rotation {} on {}{}",
            rotation.key(),
            self.home.handle,
            remote.collect::<String>()
        )
    }

    fn bound_object(&self) -> String {
        Binding::of(self.token)
            .map_or("nothing".to_owned(), |it| it.object(&binding::account(self.token).namespace).to_string())
    }

    /// Seen from the remote, a hub's marker is just a Secret.
    fn hint_at_its_hub(&self) -> String {
        let hub = place::on_a_hub(self.token).filter(|_| self.place.is_none());
        hub.map_or(String::new(), |(hub, _)| match binding::account(self.token).namespace == HUBS_NAMESPACE {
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
            (.., Some(expiry)) if expiry <= self.home.handle.cluster.now() => {
                format!("it expired at {}", stamp(expiry))
            }
            (_, Presence::Gone | Presence::Held, _) => {
                format!("the {} that it was bound to is gone, or is being deleted", self.bound_object())
            }
            _ => "its ServiceAccount is gone".to_owned(),
        }
    }

    fn obstacle(&self) -> String {
        match (&self.probe, self.issuer, &self.place) {
            (Some(probe), ..) if probe.review.verdict() == Verdict::Unjudged => probe.review.obstacle(),
            (_, Some(_), _) => format!(
                "you may not read its ServiceAccount, or the {} that it is bound to",
                self.bound_object()
            ),
            (_, None, Some(_)) => {
                "you may not read the stored token, so pass --remote-context for its cluster".to_owned()
            }
            (_, None, None) => {
                format!("you may not read ServiceAccount {}, so it was not sent", self.account())
            }
        }
    }
}
