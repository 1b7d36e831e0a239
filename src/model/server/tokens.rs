//! Minting and authenticating tokens. Each server has a cache of its own.

use chrono::TimeDelta;
use serde_json::json;

use super::{Server, fault, start};
use crate::{
    api::names::ObjectKey,
    delivery::StoredSecret,
    evidence::{self, Control, Credential, Identity, Question, Review},
    fault::Fault,
    model::{key, shared::Shared},
    rotation::MintRequest,
    time::Time,
    token::{BoundObject, Token, username},
};

const CACHE_TTL: TimeDelta = TimeDelta::seconds(10);
/// For a token past its expiry, or with a marker that a finalizer holds.
pub const LEEWAY: TimeDelta = TimeDelta::seconds(60);

#[derive(Clone, Hash)]
pub struct Minted {
    pub token: Shared<Token>,
    /// When the store stops vouching for it.
    pub valid_until: Time,
    /// For a token of a cluster that was swapped out: whether its marker stands there.
    pub marker_elsewhere: Option<bool>,
    pub(super) cached_until: [Time; 2],
}

/// An unsigned token of a ServiceAccount in the rotation's namespace.
pub fn token(id: usize, account: &BoundObject, request: &MintRequest, life: [Time; 2]) -> Token {
    let bound = |object: &BoundObject| json!({"name": object.name, "uid": object.uid});
    let secret = request.marker.as_ref().map(bound);
    Token::with_claims(&json!({
        "sub": username("ci", &account.name),
        "aud": request.audiences,
        "jti": id.to_string(),
        "iat": life[0].timestamp(),
        "exp": life[1].timestamp(),
        "kubernetes.io": {"namespace": "ci", "serviceaccount": bound(account), "secret": secret},
    }))
}

impl Server {
    /// A consumer is taken to use each token at the last moment, on both servers.
    pub fn invalidate(&mut self, end: Time, is_affected: impl Fn(&Token) -> bool) {
        self.tokens.edit(|tokens| {
            for minted in
                tokens.iter_mut().filter(|minted| is_affected(&minted.token) && end < minted.valid_until)
            {
                minted.valid_until = end;
                minted.cached_until = [end, end + CACHE_TTL];
            }
        });
    }

    pub(super) fn mint(&mut self, request: &MintRequest) -> Result<Token, Fault> {
        let uid = self.account.as_ref().and_then(|account| account.uid.clone()).ok_or(fault(404))?;
        let account = BoundObject { name: request.service_account.name.clone(), uid };
        if let Some(marker) = &request.marker
            && self.secret(&key(&marker.name)).ok_or(fault(404))?.uid != marker.uid
        {
            return Err(fault(409));
        }
        let marker = request.marker.clone().filter(|_| !self.quirks.ignores_binding);
        let lifetime =
            TimeDelta::from(request.lifetime).min(self.quirks.longest_lifetime.unwrap_or(TimeDelta::MAX));
        let life = [self.now, self.now + lifetime];
        let token = token(self.tokens.len(), &account, &MintRequest { marker, ..request.clone() }, life);
        let minted = Minted {
            token: Shared::new(token.clone()),
            valid_until: life[1] + LEEWAY,
            marker_elsewhere: None,
            cached_until: [start(); 2],
        };
        self.tokens.edit(|tokens| tokens.push(minted));
        Ok(token)
    }

    pub fn id_of(&self, token: &Token) -> Option<usize> {
        self.tokens.iter().position(|minted| *minted.token == *token)
    }

    pub(super) fn review(&mut self, mut review: Review, credential: &Credential) -> Result<Review, Fault> {
        while let Some(question) = review.next_question() {
            let answer = match (&self.quirks.answer, question) {
                (_, Question::Control) => {
                    review.take_control(self.bears_out(credential)?);
                    continue;
                }
                (Some(answer), _) => answer.clone(),
                (_, Question::Direct) if self.quirks.has_gateway => evidence::Answer::Rejected,
                (_, Question::TokenReview) if self.quirks.refuses_token_reviews => {
                    evidence::Answer::Refused(403)
                }
                _ => self.authenticate(&credential.token),
            };
            review.take(question, answer)?;
        }
        Ok(review)
    }

    /// The gateway lets the operator's own credential through.
    fn bears_out(&mut self, Credential { token, control, .. }: &Credential) -> Result<bool, Fault> {
        match control {
            Control::None => Ok(false),
            Control::Seen | Control::Caller => Ok(true),
            Control::Token(live)
                if self.quirks.has_gateway || self.authenticate(live) == evidence::Answer::Rejected =>
            {
                Err(Fault::intercepted(401, "HTTP 401 for a live token too"))
            }
            Control::Token(_) => Ok(true),
            Control::SigningKeys => {
                Ok(self.id_of(token).is_some_and(|id| id < self.quirks.first_with_the_key))
            }
        }
    }

    pub fn replace_signing_key(&mut self) {
        self.invalidate(self.now - CACHE_TTL, |_| true);
        let minted = self.tokens.len();
        self.quirks.edit(|quirks| quirks.first_with_the_key = minted);
    }

    /// The load balancer goes to the other server each second.
    fn authenticate(&mut self, token: &Token) -> evidence::Answer {
        let (now, server) = (self.now, usize::from(self.now.timestamp() % 2 == 1));
        let is_accepted =
            |&id: &usize| now < self.tokens[id].valid_until.max(self.tokens[id].cached_until[server]);
        let Some(id) =
            self.id_of(token).filter(|&id| self.tokens[id].marker_elsewhere.is_none()).filter(is_accepted)
        else {
            return evidence::Answer::Rejected;
        };
        // An entry matters only if it outlives the token.
        if self.tokens[id].cached_until[server] <= now && self.tokens[id].valid_until < now + CACHE_TTL {
            self.tokens.edit(|tokens| tokens[id].cached_until[server] = now + CACHE_TTL);
        }
        evidence::Answer::Accepted(Some(Identity {
            username: token.claims().sub.clone(),
            ..Identity::default()
        }))
    }

    /// Whether either server would accept the token.
    pub fn accepts(&self, id: usize) -> bool {
        let Minted { valid_until, cached_until, .. } = &self.tokens[id];
        self.now < *valid_until.max(&cached_until[0]).max(&cached_until[1])
    }

    pub fn has_marker(&self, id: usize) -> bool {
        let Some(marker) = &self.tokens[id].token.claims().kubernetes.secret else { return false };
        let stands = |secret: &Shared<StoredSecret>| secret.uid == marker.uid && secret.held_by.is_none();
        self.tokens[id]
            .marker_elsewhere
            .unwrap_or_else(|| self.secret(&key(&marker.name)).is_some_and(stands))
    }

    /// The token in a Secret, by the order of minting.
    pub fn carried_by(&self, key: &ObjectKey) -> Option<usize> {
        let values = || self.secret(key).into_iter().flat_map(|secret| secret.data.values());
        self.tokens.iter().position(|minted| {
            values().any(|value| {
                str::from_utf8(value.expose()).is_ok_and(|text| text.contains(minted.token.expose()))
            })
        })
    }
}

pub fn marker_uid(token: &Token) -> Option<&String> {
    token.claims().kubernetes.secret.as_ref().map(|marker| &marker.uid)
}
