//! Whether a Secret may be written, and what writing it or letting it go changes.

use std::collections::{BTreeMap, BTreeSet};

use chrono::{DateTime, SecondsFormat, SubsecRound, Utc};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{Endpoints, Owner, SecretPatch, SecretRole, Server, StoredSecret, formats};
use crate::{
    api::{
        Format, Target, annotation,
        names::{ObjectKey, ROLE_LABEL, TOMBSTONE_LABEL},
    },
    token::Token,
};

const RECEIPT: &str = "tokenrotor.dev/receipt";
const MAX_CARRIED: usize = 16;

/// On what terms a target is written.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Ownership {
    /// The operator creates it, and deletes it.
    Own,
    /// It is someone else's: only the format's entries are written, and removed again.
    Consenting,
}

/// Why a target is not written.
#[derive(Clone, Debug, Eq, PartialEq)]
pub enum Refusal {
    /// It is in another namespace, and does not exist or does not consent. The two are not told apart,
    /// since the rotation's owner may have no right to know.
    Elsewhere,
    NoConsent,
    NotOpaque,
    LegacyToken,
    /// It keeps a retired legacy token dead.
    Tombstone,
    TakenBy(ObjectKey),
}

pub fn ownership(
    owner: &Owner,
    key: &ObjectKey,
    secret: Option<&StoredSecret>,
) -> Result<Ownership, Refusal> {
    let is_near = key.namespace == owner.key.namespace;
    let accepted = secret.and_then(|secret| ObjectKey::parse(secret.annotation(annotation::ACCEPT_FROM)?));
    if !is_near && accepted.as_ref() != Some(&owner.key) {
        return Err(Refusal::Elsewhere);
    }
    let Some(secret) = secret else { return Ok(Ownership::Own) };
    if secret.is_legacy_token {
        return Err(Refusal::LegacyToken);
    }
    if secret.is_immutable && secret.labels.contains_key(TOMBSTONE_LABEL) {
        return Err(Refusal::Tombstone);
    }
    if !secret.is_opaque {
        return Err(Refusal::NotOpaque);
    }
    if is_near && owner.owns(secret) {
        return Ok(Ownership::Own);
    }
    // A copy in another namespace, as replicators make them, keeps its original's annotation.
    let creator = secret.creator().filter(|creator| creator.namespace == key.namespace);
    match (creator, accepted) {
        (None, Some(accepted)) if accepted == owner.key => Ok(Ownership::Consenting),
        (Some(other), _) | (None, Some(other)) => Err(Refusal::TakenBy(other)),
        (None, None) => Err(Refusal::NoConsent),
    }
}

/// The operator's note on a target: which delivery it holds, and which entries are not its owner's.
#[derive(Debug, Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Receipt {
    pub handover: u64,
    /// When the data or the handover last changed.
    pub written_at: DateTime<Utc>,
    keys: BTreeSet<String>,
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    labels: BTreeSet<String>,
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    annotations: BTreeSet<String>,
}

impl Receipt {
    pub fn of(secret: &StoredSecret) -> Option<Self> {
        serde_json::from_str(secret.annotation(RECEIPT)?).ok()
    }

    fn removal(&self) -> SecretPatch {
        fn removing<V>(keys: &BTreeSet<String>) -> BTreeMap<String, Option<V>> {
            keys.iter().map(|key| (key.clone(), None)).collect()
        }
        SecretPatch {
            data: removing(&self.keys),
            labels: removing(&self.labels),
            annotations: removing(&self.annotations),
            ..SecretPatch::default()
        }
    }
}

/// The current token, on its way to the targets.
pub struct Delivery<'a> {
    pub owner: &'a Owner,
    pub token: &'a Token,
    pub revision: i64,
    pub expires_at: DateTime<Utc>,
    pub handover: u64,
    pub endpoints: &'a Endpoints,
}

impl Delivery<'_> {
    /// The write that brings a target up to date, if it is not.
    pub fn patch(
        &self,
        target: &Target,
        ownership: Ownership,
        secret: Option<&StoredSecret>,
        now: DateTime<Utc>,
    ) -> Option<SecretPatch> {
        let blank = StoredSecret::default();
        let secret = secret.unwrap_or(&blank);
        let last = Receipt::of(secret).unwrap_or_default();

        let server = self.endpoints.server_for(target.endpoint, delivered_server(target, secret));
        let mut data = formats::data(target, self.token, &server);
        let mut patch = last.removal();
        if let Some((key, value)) = formats::suggestion(target) {
            match secret.data.get(key) {
                Some(chosen) if *chosen != value || !last.keys.contains(key) => {
                    patch.data.remove(key).flatten()
                }
                _ => data.insert(key.to_owned(), value),
            };
        }
        // Argo CD's Applications name their cluster by this, so one that the owner wrote outlives the rotation.
        if target.format == Format::ArgoCD && !last.keys.contains("server") {
            data.retain(|key, value| key != "server" || secret.data.get(key) != Some(value));
        }
        let (mut labels, annotations, marks) = match ownership {
            Ownership::Own => (
                target.labels.clone(),
                target.annotations.clone(),
                SecretPatch::also_owned_by(self.owner, SecretRole::Target, &secret.owners),
            ),
            Ownership::Consenting => {
                (BTreeMap::new(), BTreeMap::new(), SecretPatch::for_role(SecretRole::Target))
            }
        };
        if let Some((key, value)) = formats::label(target.format) {
            let owner_set_it =
                !last.labels.contains(key) && secret.labels.get(key).is_some_and(|set| set == value);
            if !owner_set_it {
                labels.insert(key.to_owned(), value.to_owned());
            }
        }

        let mut receipt = Receipt {
            handover: self.handover,
            written_at: last.written_at,
            keys: data.keys().cloned().collect(),
            labels: labels.keys().cloned().collect(),
            annotations: annotations.keys().cloned().collect(),
        };
        patch.owners = marks.owners;
        patch.data.extend(setting(data));
        patch.labels.extend(setting(labels).chain(marks.labels));
        patch.annotations.extend(setting(annotations).chain(marks.annotations));
        if patch.changes_data(secret) || last.handover != self.handover {
            receipt.written_at = now.trunc_subsecs(3);
        }
        patch.annotations.extend(setting([
            (annotation::REVISION.to_owned(), self.revision.to_string()),
            (annotation::EXPIRES_AT.to_owned(), self.expires_at.to_rfc3339_opts(SecondsFormat::Secs, true)),
            (RECEIPT.to_owned(), json!(receipt).to_string()),
        ]));
        patch.changes(secret).then_some(patch)
    }
}

fn setting<V>(entries: impl IntoIterator<Item = (String, V)>) -> impl Iterator<Item = (String, Option<V>)> {
    entries.into_iter().map(|(key, value)| (key, Some(value)))
}

/// The server in a Secret that the operator has written to before.
pub fn delivered_server(target: &Target, secret: &StoredSecret) -> Option<Server> {
    Receipt::of(secret).and_then(|_| formats::server_in(target, secret))
}

/// The write that takes the operator's entries out of a consenting Secret, if it has any.
pub fn release(secret: &StoredSecret) -> Option<SecretPatch> {
    let mut patch = Receipt::of(secret).unwrap_or_default().removal();
    patch.labels.insert(ROLE_LABEL.to_owned(), None);
    patch
        .annotations
        .extend([annotation::REVISION, annotation::EXPIRES_AT, RECEIPT].map(|key| (key.to_owned(), None)));
    patch.changes(secret).then_some(patch)
}

/// The tokens in a Secret, those under the operator's keys first. Their number is limited, since a parsed
/// token takes far more memory than a short one's text.
pub fn carried_tokens(secret: &StoredSecret) -> Vec<Token> {
    let ours = Receipt::of(secret).unwrap_or_default().keys;
    let (first, rest): (Vec<_>, Vec<_>) = secret.data.iter().partition(|(key, _)| ours.contains(*key));
    first
        .into_iter()
        .chain(rest)
        .flat_map(|(_, value)| Token::find_all(value.expose()))
        .take(MAX_CARRIED)
        .collect()
}

/// The keys whose values hold a token.
pub fn token_keys(secret: &StoredSecret) -> BTreeSet<&str> {
    let holds_one = |value: &super::Hidden| Token::find_all(value.expose()).into_iter().next().is_some();
    secret.data.iter().filter(|(_, value)| holds_one(value)).map(|(key, _)| key.as_str()).collect()
}

/// A revision in an annotation, which anyone who can edit the Secret may have set.
pub fn annotated_revision(secret: &StoredSecret, key: &str) -> Option<i64> {
    secret.annotation(key)?.parse::<u32>().ok().map(i64::from).filter(|&revision| revision > 0)
}

/// The PushSecret that a target names.
pub fn push_secret_of(target: &ObjectKey, spec: &Target) -> Option<ObjectKey> {
    spec.push_secret.as_ref().map(|push| target.sibling(&push.name))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::delivery::{Hidden, OwnerReference};

    fn owner() -> Owner {
        Owner::new(ObjectKey::new("ci", "deployer"), "uid")
    }

    fn annotated(key: &str, value: &str) -> StoredSecret {
        StoredSecret {
            is_opaque: true,
            annotations: [(key.into(), value.into())].into(),
            ..Default::default()
        }
    }

    fn patch(
        target: &Target,
        ownership: Ownership,
        secret: &StoredSecret,
        handover: u64,
    ) -> Option<SecretPatch> {
        let delivery = Delivery {
            owner: &owner(),
            token: &Token::with_claims(&json!({"sub": "s"})),
            revision: 1,
            expires_at: DateTime::UNIX_EPOCH,
            handover,
            endpoints: &Endpoints::default(),
        };
        delivery.patch(target, ownership, Some(secret), DateTime::UNIX_EPOCH)
    }

    fn delivered(target: &Target, ownership: Ownership, secret: StoredSecret) -> StoredSecret {
        let secret = patch(target, ownership, &secret, 1).unwrap().applied_to(secret);
        assert_eq!(patch(target, ownership, &secret, 1), None, "a second delivery changes nothing");
        secret
    }

    #[test]
    fn a_secret_is_written_only_if_it_is_ours_or_consents() {
        use {Ownership::*, Refusal::*, annotation::*};
        let other = || Err(TakenBy(ObjectKey::new("ci", "other")));
        let typed = StoredSecret { is_opaque: false, ..annotated(ACCEPT_FROM, "ci/deployer") };
        let stripped = StoredSecret {
            owners: vec![OwnerReference { uid: "uid".into(), ..Default::default() }],
            ..annotated("a", "b")
        };
        let mut both = annotated(ROTATION, "ci/other");
        both.annotations.insert(ACCEPT_FROM.into(), "ci/deployer".into());
        for (namespace, secret, expected) in [
            ("ci", None, Ok(Own)),
            ("cd", None, Err(Elsewhere)),
            ("ci", Some(annotated(ROTATION, "ci/deployer")), Ok(Own)),
            ("ci", Some(stripped), Ok(Own)),
            ("cd", Some(annotated(ROTATION, "ci/deployer")), Err(Elsewhere)),
            ("ci", Some(annotated("a", "b")), Err(NoConsent)),
            ("cd", Some(annotated(ACCEPT_FROM, " ci/deployer\n")), Ok(Consenting)),
            ("cd", Some(annotated(ACCEPT_FROM, "*")), Err(Elsewhere)),
            ("cd", Some(StoredSecret::default()), Err(Elsewhere)),
            ("cd", Some(annotated(ROTATION, "cd/other")), Err(Elsewhere)),
            ("cd", Some(annotated(ACCEPT_FROM, "ci/other")), Err(Elsewhere)),
            ("ci", Some(annotated(ACCEPT_FROM, "ci/other")), other()),
            ("ci", Some(both), other()),
            ("cd", Some(typed), Err(NotOpaque)),
        ] {
            let key = ObjectKey::new(namespace, "t");
            assert_eq!(ownership(&owner(), &key, secret.as_ref()), expected, "{key} {secret:?}");
        }
    }

    #[test]
    fn a_consenting_secret_is_left_as_it_was_found() {
        let mut found = annotated(annotation::ACCEPT_FROM, "ci/deployer");
        found.labels.insert("argocd.argoproj.io/secret-type".into(), "cluster".into());
        found.data.insert("name".into(), Hidden::new("production"));
        found.data.insert("server".into(), Hidden::new(Endpoints::default().public.url));
        let labels = [("team".to_owned(), "ci".to_owned())].into();
        let target = Target { format: Format::ArgoCD, labels, ..Target::new("t") };

        let secret = delivered(&target, Ownership::Consenting, found.clone());
        assert_eq!(secret.data["name"], Hidden::new("production"));
        assert!(!secret.labels.contains_key("team") && secret.owners.is_empty());
        assert_eq!(release(&secret).unwrap().applied_to(secret), found);
    }

    #[test]
    fn a_cluster_name_that_the_owner_changes_becomes_the_owners() {
        let target = Target { format: Format::ArgoCD, ..Target::new("t") };
        let mut secret = delivered(&target, Ownership::Consenting, StoredSecret::default());
        assert_eq!(secret.data["name"], Hidden::new("t"));
        secret.data.insert("name".into(), Hidden::new("production"));

        let secret = delivered(&target, Ownership::Consenting, secret);
        let released = release(&secret).unwrap().applied_to(secret);
        assert_eq!(released.data, [("name".to_owned(), Hidden::new("production"))].into());
    }

    #[test]
    fn a_new_format_removes_the_entries_of_the_old_one() {
        let annotations = [("note".to_owned(), "x".to_owned())].into();
        let flux = Target { format: Format::Flux, annotations, ..Target::new("t") };
        let secret = delivered(&flux, Ownership::Own, StoredSecret::default());

        let secret = delivered(&Target::new("t"), Ownership::Own, secret);
        assert_eq!(secret.data.keys().collect::<Vec<_>>(), ["namespace", "token"]);
        assert!(
            !secret.labels.contains_key("reconcile.fluxcd.io/watch") && secret.annotation("note").is_none()
        );
    }

    #[test]
    fn other_owners_stay_and_an_earlier_rotation_is_replaced() {
        let reference =
            |kind: &str| OwnerReference { kind: kind.into(), controller: Some(true), ..Default::default() };
        let owners = vec![reference("TokenRotation"), reference("Application")];
        let secret =
            delivered(&Target::new("t"), Ownership::Own, StoredSecret { owners, ..Default::default() });
        let owners: Vec<_> =
            secret.owners.iter().map(|owner| (&*owner.kind, &*owner.uid, owner.controller)).collect();
        assert_eq!(owners, [("Application", "", Some(true)), ("TokenRotation", "uid", None)]);
    }

    #[test]
    fn a_new_handover_of_the_same_token_writes_the_secret_but_not_its_data() {
        let secret = delivered(&Target::new("t"), Ownership::Own, StoredSecret::default());
        let patch = patch(&Target::new("t"), Ownership::Own, &secret, 2).unwrap();
        assert!(!patch.changes_data(&secret));
    }
}
