//! Whether signed claims are meant for this webhook. Pure: the issuer and the time are passed in.

use super::{Caller, Webhook, error::Cause};
use crate::token::Claims;

/// The same leeway as kube-apiserver's, so that a token is valid here for as long as it is there.
const CLOCK_SKEW_SECONDS: i64 = 60;

#[derive(Clone, Debug)]
pub(super) struct Policy {
    pub audience: String,
    pub webhook: Webhook,
    /// The usernames whose marker-bound tokens are accepted in place of webhook-bound ones.
    pub marker_bound_users: Vec<String>,
}

impl Policy {
    /// `now` is in seconds since the Unix epoch.
    pub fn judge(&self, claims: Claims, issuer: &str, now: i64) -> Result<Caller, Cause> {
        is_issued_by(&claims, issuer)?;
        is_valid_at(&claims, now)?;
        is_addressed_to(&claims, &self.audience)?;
        let attested_group = if claims.kubernetes.secret.is_some() {
            is_held_by_one_of(&claims, &self.marker_bound_users)?;
            None
        } else {
            // A token that attests `*` can be issued for any audience, so the audience is not enough.
            is_bound_to(&claims, &self.webhook)?;
            Some(claims.attested_group().ok_or(Cause::NoAttestation)?.to_owned())
        };
        Ok(Caller { credential_id: claims.credential_id(), username: claims.sub, attested_group })
    }
}

fn is_issued_by(claims: &Claims, issuer: &str) -> Result<(), Cause> {
    if claims.iss != issuer {
        return Err(Cause::OtherIssuer { found: claims.iss.as_str().into(), expected: issuer.into() });
    }
    Ok(())
}

fn is_valid_at(claims: &Claims, now: i64) -> Result<(), Cause> {
    let late = now.saturating_sub(claims.exp.ok_or(Cause::NoExpiry)?);
    if late > CLOCK_SKEW_SECONDS {
        return Err(Cause::Expired { seconds: late });
    }
    let early = claims.nbf.map_or(0, |nbf| nbf.saturating_sub(now));
    if early > CLOCK_SKEW_SECONDS {
        return Err(Cause::NotYetValid { seconds: early });
    }
    Ok(())
}

fn is_addressed_to(claims: &Claims, audience: &str) -> Result<(), Cause> {
    if !claims.aud.iter().any(|found| found == audience) {
        return Err(Cause::OtherAudience { found: claims.aud.join(", ").into(), expected: audience.into() });
    }
    Ok(())
}

fn is_held_by_one_of(claims: &Claims, usernames: &[String]) -> Result<(), Cause> {
    if !usernames.contains(&claims.sub) {
        return Err(Cause::MarkerBoundNotAllowed { username: claims.sub.as_str().into() });
    }
    Ok(())
}

fn is_bound_to(claims: &Claims, webhook: &Webhook) -> Result<(), Cause> {
    let bound = &claims.kubernetes;
    let found = match (&bound.validatingwebhookconfiguration, &bound.mutatingwebhookconfiguration) {
        (Some(configuration), None) => Webhook::validating(&configuration.name),
        (None, Some(configuration)) => Webhook::mutating(&configuration.name),
        (None, None) => return Err(Cause::NotWebhookBound),
        (Some(_), Some(_)) => return Err(Cause::Malformed),
    };
    if found != *webhook {
        return Err(Cause::OtherWebhook { found, expected: webhook.clone() });
    }
    Ok(())
}
