//! The subject of a role binding.

use crate::api::names::ObjectKey;

/// Whom a right is granted to, such as the operator.
#[derive(Clone, Debug)]
pub enum Principal {
    ServiceAccount(ObjectKey),
    User(String),
}

impl Principal {
    pub fn parse(text: &str) -> Result<Self, &'static str> {
        let as_key =
            text.trim().strip_prefix("system:serviceaccount:").map(|rest| rest.replacen(':', "/", 1));
        match ObjectKey::parse(as_key.as_deref().unwrap_or(text)).filter(ObjectKey::is_valid) {
            Some(key) => Ok(Self::ServiceAccount(key)),
            None if as_key.is_some() || text.trim().is_empty() => {
                Err("must be NAMESPACE/NAME or a user name")
            }
            None => Ok(Self::User(text.trim().to_owned())),
        }
    }
}

impl std::fmt::Display for Principal {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::ServiceAccount(key) => key.fmt(f),
            Self::User(name) => name.fmt(f),
        }
    }
}
