//! Whether the current token works now. The status cannot tell: an operator without watches, or one that is
//! down, has not noticed a deleted marker.

use crate::{
    api::TokenStatus,
    cluster::Cluster,
    evidence::{Control, Marker, SlotState, Verdict},
    rotation::{Rotation, ledger::Issued},
};

/// Why the command's own check doubts a token. Each text is a full sentence for the user.
pub enum Objection {
    Dead(String),
    /// It was answered with 401, by the API server or by a gateway, and no marker was seen.
    ProbablyDead(String),
    /// It was answered with 401, but its marker stands, so a gateway is the likely cause.
    ProbablyAlive(String),
}

/// Nothing if the token works, or if the caller may not look. `issued` is absent if the caller may not read
/// the token.
pub async fn challenge(
    cluster: &Cluster,
    rotation: &Rotation,
    named: &TokenStatus,
    issued: Option<&Issued>,
) -> Option<Objection> {
    let (revision, marker) = match issued {
        Some(issued) => (issued.revision, issued.marker.clone()),
        None => (named.revision, named.slot.map(Marker::unidentified)),
    };
    let mut has_marker = false;
    if let Some(marker) = marker {
        let key = rotation.marker(marker.slot)?;
        let slot =
            SlotState::new(cluster.read_secret(&key).await, &rotation.owner, |uid| marker.has_uid(uid));
        let is_lost = if marker.is_unidentified() { slot.is_cleared() } else { slot.has_lost(&marker) };
        // No probe follows, since an accepted one would keep the token in the server's cache for longer.
        if is_lost {
            return Some(Objection::Dead(format!(
                "revision {revision} is revoked: its marker {key} was deleted"
            )));
        }
        has_marker = slot.to_revoke(marker.slot).is_some();
    }

    let credential = issued?.credential(Control::None)?;
    let review = cluster.probe(&credential).await.ok()?;
    match review.verdict() {
        Verdict::Rejected => {
            Some(Objection::Dead(format!("revision {revision} is rejected by the API server")))
        }
        Verdict::Unjudged if review.may_be_rejected() => {
            let doubt = format!("revision {revision} may be revoked: {}", review.obstacle());
            Some(if has_marker { Objection::ProbablyAlive(doubt) } else { Objection::ProbablyDead(doubt) })
        }
        Verdict::Accepted | Verdict::Unjudged => None,
    }
}
