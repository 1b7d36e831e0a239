//! Signing a request with the caller's name and reason.

use chrono::SecondsFormat;
use serde_json::{Value, json};

use super::Error;
use crate::{
    api::{RequestKind, Requester},
    cluster::Cluster,
    rotation::state::Attribution,
};

const MAX_REASON: usize = 256;

#[derive(Clone, Debug, Default, clap::Args)]
pub struct Reason {
    /// Why, for the record: it goes into the status, the history and the operator's log, with your name
    #[arg(long = "reason", value_name = "TEXT")]
    text: Option<String>,
}

impl From<&str> for Reason {
    fn from(text: &str) -> Self {
        Self { text: Some(text.to_owned()) }
    }
}

impl Reason {
    pub fn is_given(&self) -> bool {
        self.text.is_some()
    }

    fn checked(&self) -> Result<Option<String>, Error> {
        let words = self.text.iter().flat_map(|text| text.split_whitespace());
        let text = words.collect::<Vec<_>>().join(" ");
        let refuse = |cause: String| Err(Error::WrongCall(format!("--reason {cause}")));
        match text.chars().count() {
            length if length > MAX_REASON => {
                refuse(format!("has {length} characters: the limit is {MAX_REASON}"))
            }
            length => Ok((length > 0).then_some(text)),
        }
    }

    /// A request is still made if the server does not say who the caller is.
    pub async fn requester(&self, cluster: &Cluster) -> Result<Requester, Error> {
        let reason = self.checked()?;
        let user = cluster.caller().await.ok().map(|caller| caller.username);
        let user = user.filter(|user| !user.is_empty() && Attribution::can_quote(user));
        Ok(Requester { user, reason, verified: false })
    }
}

/// A value that no earlier request had.
pub fn request_id(cluster: &Cluster) -> String {
    cluster.now().to_rfc3339_opts(SecondsFormat::Micros, true)
}

/// The patch that makes a request.
pub fn request_patch(kind: RequestKind, id: &str, Requester { user, reason, .. }: &Requester) -> Value {
    let attribution =
        Attribution { user: user.clone().unwrap_or_default(), id: id.to_owned(), reason: reason.clone() };
    json!({"metadata": {"annotations": {kind.annotation(): id, Attribution::annotation(kind): attribution.encode()}}})
}
