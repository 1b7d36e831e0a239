//! Signing a request with the caller's name and reason.

use chrono::SecondsFormat;
use serde_json::{Value, json};

use super::error::Error;
use crate::{
    api::{RequestKind, Requester},
    cluster::Cluster,
    rotation::spec::{Act, Attribution},
};

const MAX_REASON: usize = 256;

fn checked(reason: Option<&str>) -> Result<Option<String>, Error> {
    let words = reason.iter().flat_map(|text| text.split_whitespace());
    let text = words.collect::<Vec<_>>().join(" ");
    let refuse = |cause: String| Err(Error::wrong_call(format!("--reason {cause}")));
    match text.chars().count() {
        length if length > MAX_REASON => {
            refuse(format!("has {length} characters: the limit is {MAX_REASON}"))
        }
        length => Ok((length > 0).then_some(text)),
    }
}

/// A request is still made if the server does not say who the caller is.
pub async fn identify(cluster: &Cluster, reason: Option<&str>) -> Result<Requester, Error> {
    let reason = checked(reason)?;
    let user = cluster.caller().await.ok().map(|caller| caller.username);
    let user = user.filter(|user| !user.is_empty() && Attribution::can_quote(user));
    Ok(Requester { user, reason, verified: false })
}

/// A value that no earlier request had.
pub fn request_id(cluster: &Cluster) -> String {
    cluster.now().to_rfc3339_opts(SecondsFormat::Micros, true)
}

/// The patch that makes a request.
pub fn request_patch(kind: RequestKind, id: &str, Requester { user, reason, .. }: &Requester) -> Value {
    let attribution = Attribution { user: user.clone(), id: id.to_owned(), reason: reason.clone() };
    json!({"metadata": {"annotations": {kind.annotation(): id, Attribution::annotation(kind): attribution.encode()}}})
}

/// The annotations that sign a change of the spec.
pub fn signature(act: Act, id: String, Requester { user, reason, .. }: &Requester) -> Value {
    json!({act.annotation(): Attribution { user: user.clone(), id, reason: reason.clone() }.encode()})
}
