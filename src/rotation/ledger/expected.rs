//! Which tokens are a rotation's own. Whoever can write Secrets can put any token in a ledger or a target.

use super::schema::{Issued, Ledger};
use crate::{
    api::{Binding, Slot},
    evidence::Marker,
    token::Token,
};

#[derive(Clone, Debug)]
pub struct ExpectedTokens {
    /// The ServiceAccount's.
    pub username: String,
    pub binding: Binding,
    pub own_audience: bool,
    /// By slot.
    pub marker_names: [String; 2],
}

/// A token of another ServiceAccount, or with another kind of binding.
#[derive(Debug)]
pub struct ForeignToken;

impl ExpectedTokens {
    /// The marker that one of these tokens is bound to, by its claims.
    pub fn marker_of(&self, token: &Token) -> Result<Option<Marker>, ForeignToken> {
        let claims = &token.claims().kubernetes;
        let is_for_webhook =
            claims.validatingwebhookconfiguration.is_some() || claims.mutatingwebhookconfiguration.is_some();
        if token.claims().sub != self.username || is_for_webhook != (self.binding == Binding::Webhook) {
            return Err(ForeignToken);
        }
        match (&claims.secret, self.binding) {
            (Some(secret), Binding::Marker) => {
                let slot =
                    Slot::BOTH.into_iter().find(|&slot| self.marker_names[slot as usize] == secret.name);
                Ok(Some(Marker::new(slot.ok_or(ForeignToken)?, &secret.uid)))
            }
            (None, Binding::None | Binding::Webhook) => Ok(None),
            _ => Err(ForeignToken),
        }
    }

    /// An unchecked entry for a token. There is none for a foreign token, or one that does not expire.
    pub fn record(&self, revision: i64, token: Token) -> Option<Issued> {
        let issued = Issued {
            revision,
            marker: self.marker_of(&token).ok()?,
            credential_id: token.claims().credential_id(),
            issued_at: token.issued_at()?,
            expires_at: token.expires_at()?,
            token: Some(token),
            own_audience: self.own_audience,
            ..Issued::default()
        };
        Some(issued).filter(Issued::is_within_limits)
    }

    /// Whether each token that the ledger has in use is one of these, and is what the ledger says of it.
    pub fn are_all_in_use(&self, ledger: &Ledger) -> bool {
        ledger.in_use().all(|issued| match &issued.token {
            Some(token) => {
                self.marker_of(token).is_ok_and(|marker| marker == issued.marker)
                    && (token.issued_at(), token.expires_at())
                        == (Some(issued.issued_at), Some(issued.expires_at))
            }
            None => issued.marker.is_some() == (self.binding == Binding::Marker) && issued.asked.is_none(),
        })
    }
}
