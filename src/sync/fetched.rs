//! What one read of a target gave, and which target to read.

use super::trust::trusting_both;
use crate::{
    api::{Target, annotation, names::ObjectKey},
    delivery::{
        SecretPatch, Server, StoredSecret,
        formats::{self, Route},
        target::{self, Receipt, RemoteAddress, annotated_revision, carried_tokens},
    },
    rotation::{Rotation, ValidSpec},
    time::{Time, parse_stamp, stamp},
    token::{Token, username},
    url::is_plain_https,
};

/// A token, and all that was read with it.
#[derive(Clone, Debug)]
pub struct Fetched {
    pub rotation: ObjectKey,
    /// The RemoteCluster that the token is for.
    pub cluster: Option<String>,
    pub target: ObjectKey,
    /// The target's resourceVersion.
    pub version: String,
    pub revision: i64,
    pub token: Token,
    /// Absent if the target has no address.
    pub server: Option<Server>,
    /// The target's own CA, which a format can have without an address.
    pub ca: Option<String>,
    pub route: Route,
    pub awaits_ack: bool,
    pub acknowledged: Option<i64>,
}

/// Why a target has nothing to deliver. Each text goes on from "Secret <name>".
#[derive(Debug, Eq, PartialEq, thiserror::Error)]
pub enum Unusable {
    #[error("holds no token of this rotation")]
    NoToken,
    #[error("belongs to the rotation {0}")]
    TakenBy(ObjectKey),
    #[error("holds revision {0}, which is retired")]
    Retired(i64),
    #[error("holds a token that expired at {}", stamp(*.0))]
    Expired(Time),
    #[error("holds no plain https address")]
    NoAddress,
}

/// The targets that `--secret` names, or all of them if it names none of this rotation's.
pub fn candidates<'a>(spec: &'a ValidSpec, secrets: &[String]) -> Vec<&'a (ObjectKey, Target)> {
    let is_named = |(key, _): &&(ObjectKey, Target)| {
        secrets.iter().any(|name| *name == key.name || *name == key.to_string())
    };
    let named: Vec<_> = spec.targets.iter().filter(is_named).collect();
    if named.is_empty() { spec.targets.iter().collect() } else { named }
}

/// The write that acknowledges a revision, or with `None` takes an acknowledgement back.
pub fn acknowledgement(revision: Option<i64>) -> SecretPatch {
    let value = revision.map(|revision| revision.to_string());
    SecretPatch { annotations: [(annotation::ACKNOWLEDGED.to_owned(), value)].into(), ..Default::default() }
}

impl Fetched {
    /// The revision is the target's own. The status is written after the target, so it may be behind.
    pub fn from_target(
        rotation: &Rotation,
        spec: &ValidSpec,
        (key, target): &(ObjectKey, Target),
        secret: &StoredSecret,
        now: Time,
    ) -> Result<Self, Unusable> {
        if let Err(target::Refusal::TakenBy(other)) = target::ownership(&rotation.owner, key, Some(secret)) {
            return Err(Unusable::TakenBy(other));
        }
        let revision = annotated_revision(secret, annotation::REVISION).ok_or(Unusable::NoToken)?;
        let expires_at =
            secret.annotation(annotation::EXPIRES_AT).and_then(parse_stamp).ok_or(Unusable::NoToken)?;
        // Someone's own Secret may hold other tokens too.
        let account = username(&spec.service_account.namespace, &spec.service_account.name);
        let token = (carried_tokens(secret).into_iter())
            .find(|token| token.claims().sub == account && token.expires_at() == Some(expires_at))
            .ok_or(Unusable::NoToken)?;
        if rotation.status.history.iter().any(|it| (it.revision, it.expires_at) == (revision, expires_at)) {
            return Err(Unusable::Retired(revision));
        }
        if expires_at <= now {
            return Err(Unusable::Expired(expires_at));
        }
        let found = formats::server_in(target, secret);
        let ca = found.as_ref().and_then(|server| server.ca.clone());
        let server = match formats::has_address(target.format) {
            true => Some(found.filter(|server| is_plain_https(&server.url)).ok_or(Unusable::NoAddress)?),
            false => Receipt::of(secret)
                .and_then(|receipt| receipt.address)
                .filter(|it| is_plain_https(&it.url))
                .map(|RemoteAddress { url, tls_name }| Server { url, tls_name, ca: ca.clone() }),
        };
        Ok(Self {
            rotation: rotation.key().clone(),
            cluster: spec.cluster.clone(),
            target: key.clone(),
            version: secret.version.clone(),
            revision,
            token,
            server,
            ca,
            route: Route::default(),
            awaits_ack: target.await_ack,
            acknowledged: annotated_revision(secret, annotation::ACKNOWLEDGED),
        })
    }

    /// A local token whose target has no address gets the reader's own. The reader's proxy holds only there.
    pub fn for_reader_at(mut self, own: &Server, route: Option<&Route>) -> Self {
        if self.server.is_none() && self.cluster.is_none() {
            let ca = trusting_both(own.ca.as_deref(), self.ca.as_deref());
            self.server = Some(Server { ca, ..own.clone() });
        }
        if self.server.as_ref().is_some_and(|server| server.url.trim_end_matches('/') == own.url) {
            self.route = route.cloned().unwrap_or_default();
        }
        self
    }

    /// The CA that goes with the address.
    pub fn server_ca(&self) -> Option<&str> {
        self.server.as_ref().map_or(self.ca.as_deref(), |server| server.ca.as_deref())
    }

    pub fn is_acknowledged(&self) -> bool {
        self.awaits_ack && self.acknowledged == Some(self.revision)
    }

    pub fn needs_ack(&self) -> bool {
        self.awaits_ack && !self.is_acknowledged()
    }

    /// Whether a consumer would get the same from both. A revision cannot tell: it goes down in a rollback,
    /// and stays when the CA changes.
    pub fn is_same_as(&self, other: &Self) -> bool {
        (&self.token, &self.server, &self.ca) == (&other.token, &other.server, &other.ca)
    }

    /// Whether the command has yet to get this. `last` is what this process last delivered for the rotation.
    /// Of an earlier process, only an acknowledgement tells.
    pub fn is_news(&self, last: Option<&Self>) -> bool {
        last.map_or(!self.is_acknowledged(), |last| !self.is_same_as(last))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::{api::Format, delivery::Hidden};

    const EXPIRY: &str = "1970-01-01T01:00:00Z";

    fn token(account: &str, exp: i64) -> Token {
        Token::with_claims(&json!({"sub": username("ci", account), "exp": exp}))
    }

    fn secret(format: Format, token: &Token, url: &str) -> StoredSecret {
        let server = Server { url: url.into(), ..Server::default() };
        let annotations = [(annotation::REVISION, "2"), (annotation::EXPIRES_AT, EXPIRY)];
        StoredSecret {
            is_opaque: true,
            annotations: annotations.map(|(key, value)| (key.to_owned(), value.to_owned())).into(),
            data: formats::data(&Target { format, ..Target::new("t") }, token, &server, None),
            ..StoredSecret::default()
        }
    }

    fn fetch(format: Format, secret: &StoredSecret, history: Value, now: i64) -> Result<Fetched, Unusable> {
        let rotation: Rotation = serde_json::from_value(json!({
            "metadata": {"namespace": "ci", "name": "r"},
            "spec": {"serviceAccountName": "a", "secrets": [{"name": "t", "format": format, "awaitAck": true}]},
            "status": {"history": history},
        }))
        .unwrap();
        let (spec, now) = (rotation.spec.as_ref().unwrap(), Time::from_timestamp(now, 0).unwrap());
        Fetched::from_target(&rotation, spec, &spec.targets[0], secret, now)
    }

    #[test]
    fn every_format_gives_the_rotations_token_and_no_other() {
        use Format::*;
        for format in [Token, Kubeconfig, ArgoCD, Flux, JenkinsText, JenkinsFile] {
            let mut secret = secret(format, &token("a", 3600), "https://k8s.example");
            for (key, other) in [("0", token("b", 3600)), ("1", token("a", 7200))] {
                secret.data.insert(key.into(), Hidden::new(other.expose()));
            }
            let own = Server { url: "https://own.example".into(), ..Server::default() };
            let fetched = fetch(format, &secret, json!([]), 0).unwrap().for_reader_at(&own, None);
            assert_eq!((&fetched.token, fetched.revision), (&token("a", 3600), 2), "{format}");
            let url = if formats::has_address(format) { "https://k8s.example" } else { &own.url };
            assert_eq!(fetched.server.unwrap().url, url);
        }
    }

    #[test]
    fn a_dead_or_foreign_token_and_an_unsafe_address_are_refused() {
        let (format, good) = (Format::Flux, secret(Format::Flux, &token("a", 3600), "https://k8s.example"));
        let mut taken = good.clone();
        taken.annotations.insert(annotation::ROTATION.into(), "ci/other".into());
        let retired = json!([
            {"revision": 2, "issuedAt": EXPIRY, "expiresAt": EXPIRY, "cause": "Rejected", "outcome": "Revoked"},
        ]);
        for (secret, history, now, refusal) in [
            (secret(format, &token("b", 3600), "https://a"), json!([]), 0, Unusable::NoToken),
            (secret(format, &token("a", 3600), "http://a"), json!([]), 0, Unusable::NoAddress),
            (taken, json!([]), 0, Unusable::TakenBy(ObjectKey::new("ci", "other"))),
            (good.clone(), retired, 0, Unusable::Retired(2)),
            (good, json!([]), 3600, Unusable::Expired(parse_stamp(EXPIRY).unwrap())),
        ] {
            assert_eq!(fetch(format, &secret, history, now).unwrap_err(), refusal);
        }
    }

    #[test]
    fn the_command_gets_what_was_neither_delivered_nor_acknowledged() {
        let secret = secret(Format::Token, &token("a", 3600), "");
        let new = fetch(Format::Token, &secret, json!([]), 0).unwrap();
        let acknowledged = Fetched { acknowledged: Some(2), ..new.clone() };
        let later = Fetched { token: token("a", 7200), revision: 3, ..new.clone() };
        let other_ca = Fetched { ca: Some("PEM".into()), ..new.clone() };
        for (fetched, last, is_news) in [
            (&new, None, true),
            (&new, Some(&new), false),
            (&acknowledged, None, false),
            (&acknowledged, Some(&later), true),
            (&acknowledged, Some(&other_ca), true),
            (&Fetched { awaits_ack: false, ..acknowledged.clone() }, None, true),
        ] {
            assert_eq!(fetched.is_news(last), is_news, "{fetched:?} after {last:?}");
        }
    }
}
