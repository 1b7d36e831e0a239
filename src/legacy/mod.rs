//! Legacy tokens: what their Secrets say. No I/O and no clock.
//!
//! The API server accepts a legacy token while the Secret that it names holds the same bytes. Those bytes
//! follow from the names and the account's UID, so a Secret that is made again revives the token.

mod account;
pub mod caveats;
mod creator;
mod inherited;
mod next_step;
mod platform;
mod retirement;
mod secret;
mod tombstone;

use k8s_openapi::api::core::v1::Secret;

pub use self::{
    account::LegacyAccount,
    creator::Creator,
    next_step::{NextStep, recent_use},
    platform::{Platform, PullSecret, RANCHER_USERS_NAMESPACE},
    retirement::{Remains, Retirement, TOKEN_LOST},
    secret::{LastUse, LegacySecret},
    tombstone::Tombstone,
};
use crate::api::names::LEGACY_TOKEN_TYPE;

/// What stands under a Secret's name.
#[derive(Debug, serde::Deserialize)]
#[serde(from = "Secret")]
pub enum Occupant {
    Legacy(Box<LegacySecret>),
    Tombstone(Tombstone),
    /// Any other Secret, and its type.
    Other(String),
}

impl From<Secret> for Occupant {
    fn from(secret: Secret) -> Self {
        if secret.type_.as_deref() == Some(LEGACY_TOKEN_TYPE) {
            return Self::Legacy(Box::new(secret.into()));
        }
        Tombstone::read(&secret)
            .map_or_else(|| Self::Other(secret.type_.unwrap_or_default()), Self::Tombstone)
    }
}
