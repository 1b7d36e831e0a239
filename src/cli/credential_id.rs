//! A token's credential ID, as people copy it.

use crate::workflows::Error;

/// With or without `JTI=`, in either case, and in quotes or not.
pub fn parse(text: &str) -> Result<String, Error> {
    let id = text.trim().trim_matches(['"', '\'']).to_lowercase();
    let id = id.strip_prefix("jti=").unwrap_or(&id);
    let is_uuid = id.len() == 36 && id.chars().all(|c| c.is_ascii_hexdigit() || c == '-');
    is_uuid.then(|| format!("JTI={id}")).ok_or_else(|| {
        Error::wrong_call("--credential-id takes JTI= and a UUID")
            .with_hint("`tokenrotor inspect` prints a token's")
    })
}
