//! What the user is told when a target is not written.

use crate::{
    api::{annotation, names::ObjectKey},
    delivery::{Owner, target::Refusal},
    rotation::problem::{Problem, Reason},
};

pub fn explain(refusal: &Refusal, key: &ObjectKey, owner: &Owner) -> Problem {
    let ObjectKey { namespace, name } = key;
    let consent = format!(
        "kubectl -n {namespace} annotate --overwrite secret {name} {}={}",
        annotation::ACCEPT_FROM,
        owner.key
    );
    match refusal {
        Refusal::Elsewhere => Reason::TargetNoConsent
            .because(format!(
                "Secret {key} does not exist or has not consented to be written. It is in another \
                 namespace, so its owner must create it and consent"
            ))
            .with_hint(consent),
        Refusal::NoConsent => Reason::TargetNoConsent
            .because(format!("Secret {key} exists and has not consented to be written"))
            .with_hint(consent),
        Refusal::NotOpaque => Reason::TargetConflict
            .because(format!("Secret {key} is not of type Opaque and is never written"))
            .with_hint("choose another name"),
        Refusal::LegacyToken => Reason::TargetConflict
            .because(format!("Secret {key} holds a legacy token, which never expires, and is never written"))
            .with_hint(format!(
                "choose another name, as `tokenrotor legacy migrate -n {namespace} {name}` does"
            )),
        Refusal::Tombstone => Reason::TargetConflict
            .because(format!("Secret {key} keeps a retired legacy token dead, and must stay"))
            .with_hint("choose another name"),
        Refusal::TakenBy(other) => Reason::TargetConflict
            .because(format!("Secret {key} belongs to the rotation {other}"))
            .with_hint("choose another name"),
    }
}
