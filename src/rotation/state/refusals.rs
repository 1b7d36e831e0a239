//! What the user is told when a target is not written.

use crate::{
    api::{Format, annotation, names::ObjectKey},
    delivery::{
        Address, Owner,
        existing::{Flaw, Obstacle, OtherCredential},
        formats,
        target::Refusal,
    },
    rotation::problem::{Problem, Reason},
    text::{shell_word, some_of},
};

/// The command by which a Secret's owner consents to a rotation, confirms a server, or both.
pub fn consent_command(key: &ObjectKey, rotation: Option<&ObjectKey>, server: Option<&Address>) -> String {
    let ObjectKey { namespace, name } = key;
    let from = rotation.map(|rotation| format!(" {}={rotation}", annotation::ACCEPT_FROM));
    let server = server.map(|it| format!(" {}={}", annotation::ACCEPT_SERVER, shell_word(&it.to_string())));
    let (from, server) = (from.unwrap_or_default(), server.unwrap_or_default());
    format!("kubectl -n {namespace} annotate --overwrite secret {name}{from}{server}")
}

/// Whether the Secret's owner still wants the tokens, so that the one in it is kept alive meanwhile.
pub fn is_an_accident(problem: &Problem) -> bool {
    matches!(
        problem.reason,
        Reason::TargetLostAnnotations | Reason::TargetServerUnconfirmed | Reason::TargetAmbiguous
    )
}

pub fn explain(refusal: &Refusal, key: &ObjectKey, owner: &Owner) -> Problem {
    let (ObjectKey { namespace, name }, consent) = (key, consent_command(key, Some(&owner.key), None));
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

pub fn deleted(key: &ObjectKey, owner: &Owner) -> Problem {
    Reason::TargetDeleted
        .because(format!("Secret {key} was someone else's and has been deleted, so it is not created again"))
        .with_hint(format!(
            "create it with the annotation {}={}, or take it out of spec.secrets, or delete the rotation",
            annotation::ACCEPT_FROM,
            owner.key
        ))
}

/// `held` is the revision in the Secret, if that is still in use.
pub fn lost_annotations(
    key: &ObjectKey,
    owner: &Owner,
    held: Option<i64>,
    obstacle: Option<&Obstacle>,
) -> Problem {
    let fate = match held {
        Some(revision) => {
            format!("Revision {revision} in it dies when the wait for delivery reaches its limit")
        }
        None => "The token in it has been retired".to_owned(),
    };
    let server = obstacle.and_then(Obstacle::server_to_confirm);
    let command = consent_command(key, Some(&owner.key), server);
    Reason::TargetLostAnnotations
        .because(format!(
            "Secret {key} has lost its annotations, as after `argocd cluster set --annotation`, so delivery to it \
             has stopped. {fate}"
        ))
        .with_hint(match server {
            Some(_) => format!("if its server still leads to the token's cluster, run {command}"),
            None => command,
        })
}

pub fn in_the_way(obstacle: &Obstacle, key: &ObjectKey) -> Problem {
    let ObjectKey { namespace, name } = key;
    let ambiguous = |cause: String| Reason::TargetAmbiguous.because(format!("Secret {key} {cause}"));
    match obstacle {
        Obstacle::Unregistered => {
            let (label, value) = formats::label(Format::ArgoCD).unwrap_or_default();
            Reason::TargetDeleted
                .because(format!(
                    "Secret {key} has lost its label, as when its cluster is deleted in Argo CD, and is not registered again"
                ))
                .with_hint(format!(
                    "delete the rotation, or bring the cluster back with kubectl -n {namespace} label secret {name} {label}={value}"
                ))
        }
        Obstacle::UnknownServer(servers) => {
            let problem = Reason::TargetServerUnconfirmed.because(format!(
                "Secret {key} would send the token to {}, which is not known as an address of the token's cluster",
                some_of(servers)
            ));
            problem.with_hint(match obstacle.server_to_confirm() {
                Some(server) if server.is_the_kubernetes_service() => format!(
                    "that address leads each Pod to its own cluster. Only if the consumer runs in the token's \
                     cluster, run {}",
                    consent_command(key, None, Some(server))
                ),
                Some(server) => {
                    format!("if it leads to that cluster, run {}", consent_command(key, None, Some(server)))
                }
                None => {
                    format!("name the one that leads there in the annotation {}", annotation::ACCEPT_SERVER)
                }
            })
        }
        Obstacle::Unreadable { key, flaw } => {
            let flaw = match flaw {
                Flaw::NotAnObject => "is not a JSON object",
                Flaw::NotUtf8 => "is not text in UTF-8",
                Flaw::NotYaml => "cannot be read as one YAML document",
                Flaw::TooLarge => "is over the limit of 256 KiB, or of 256 entries in a list",
                Flaw::RepeatedName => "has two clusters, contexts or users of one name",
            };
            ambiguous(format!("has a key {key} that {flaw}")).with_hint("mend it, or remove that key")
        }
        Obstacle::SeveralKeys(keys) => ambiguous(format!("has kubeconfigs under the keys {}", some_of(keys)))
            .with_hint("name one in the target's key, or with `create --key`"),
        Obstacle::OtherFormat { key, format } => {
            let what = if *format == Format::ArgoCD { "a setting of Argo CD's" } else { "a kubeconfig" };
            ambiguous(format!("has {what} under the key {key}, which the target's format would write over"))
                .with_hint(format!("choose the format {format}, or another key"))
        }
        Obstacle::NoUser(server) => ambiguous(format!("has a kubeconfig with no user for {server}"))
            .with_hint("add a context that names that cluster and one of the kubeconfig's users"),
        Obstacle::SeveralUsers(server) => {
            ambiguous(format!("has a kubeconfig with several users for {server}"))
                .with_hint("move the other users' contexts to a kubeconfig of their own")
        }
        Obstacle::SharedUser(other) => {
            ambiguous(format!("has a kubeconfig whose user for this cluster also logs in at {other}"))
                .with_hint("give each cluster a user of its own")
        }
    }
}

/// What someone should know before a rotation takes a Secret over.
pub fn removal_of(credential: OtherCredential, key: &ObjectKey) -> String {
    let (what, rest) = match credential {
        OtherCredential::ClientCertificate => {
            ("client certificate", "It stays valid until it expires, since Kubernetes cannot revoke one")
        }
        OtherCredential::Password => ("user name and password", "They stay valid"),
        OtherCredential::Plugin => ("login by a plugin", "That identity keeps its rights"),
        OtherCredential::TokenFile => ("reference to a token file", "That token stays valid"),
    };
    format!("the token replaces the {what} in Secret {key}. {rest}")
}
