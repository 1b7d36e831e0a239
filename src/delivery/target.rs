//! What writing a target or letting it go changes.

use std::collections::{BTreeMap, BTreeSet};

use chrono::SubsecRound;
use serde_json::json;

use super::{
    Endpoints, Hidden, Owner, SecretPatch, SecretRole, Server, StoredSecret,
    argocd::{self, CONFIG, NAME},
    document::{Document, Kind},
    existing::{self, Edit},
    formats,
    receipt::{Placement, RECEIPT},
};
pub use super::{
    argocd::restrains_argocd,
    ownership::{Ownership, Refusal, ownership},
    receipt::{Receipt, RemoteAddress},
};
use crate::{
    api::{
        Format, Target, annotation,
        names::{ObjectKey, ROLE_LABEL},
    },
    time::{Time, stamp},
    token::Token,
};

pub const MAX_CARRIED: usize = 16;

/// The current token, on its way to the targets.
pub struct Delivery<'a> {
    pub owner: &'a Owner,
    pub token: &'a Token,
    pub revision: i64,
    pub expires_at: Time,
    pub handover: u64,
    pub endpoints: &'a Endpoints,
    /// The RemoteCluster that the token is from.
    pub cluster: Option<&'a str>,
}

/// The data that a delivery writes.
#[derive(Default)]
struct Content {
    /// Entries that are the operator's alone, and go when the target is let go.
    own: BTreeMap<String, Hidden>,
    /// Entries that are the Secret owner's, and stay.
    theirs: BTreeMap<String, Hidden>,
    placement: Option<Placement>,
}

impl Delivery<'_> {
    /// The write that brings a target up to date. `None` if the target is up to date, or has an obstacle.
    pub fn patch(
        &self,
        target: &Target,
        ownership: Ownership,
        secret: Option<&StoredSecret>,
        now: Time,
    ) -> Option<SecretPatch> {
        let blank = StoredSecret::default();
        let secret = secret.unwrap_or(&blank);
        let last = Receipt::of(secret).unwrap_or_default();

        let (content, mut labels, annotations, marks) = match ownership {
            Ownership::Own => (
                Content { placement: None, ..self.whole(target, secret, &last) },
                self.owner.labels.clone().into_iter().chain(target.labels.clone()).collect(),
                target.annotations.clone(),
                SecretPatch::also_owned_by(self.owner, SecretRole::Target, &secret.owners),
            ),
            Ownership::Consenting => (
                self.for_consenting(target, secret, &last)?,
                BTreeMap::new(),
                BTreeMap::new(),
                SecretPatch::for_role(SecretRole::Target),
            ),
        };
        if let Some((key, value)) = formats::label(target.format) {
            let owner_set_it = !last.labels.contains(key) && formats::has_label(target.format, secret);
            if !owner_set_it {
                labels.insert(key.to_owned(), value.to_owned());
            }
        }

        let mut receipt = Receipt {
            handover: self.handover,
            written_at: last.written_at,
            keys: content.own.keys().cloned().collect(),
            labels: labels.keys().cloned().collect(),
            annotations: annotations.keys().cloned().collect(),
            credential: content.placement,
            address: None,
        };
        let leaves_argocd =
            target.format != Format::ArgoCD && last.covers(CONFIG) && restrains_argocd(secret);
        let mut patch = match leaves_argocd {
            true => argocd::removal(secret, &last, last.keys.contains(CONFIG)),
            false => last.removal(),
        };
        patch.owners = marks.owners;
        patch.data.extend(setting(content.theirs).chain(setting(content.own)));
        patch.labels.extend(marks.labels.into_iter().chain(setting(labels)));
        patch.annotations.extend(setting(annotations).chain(marks.annotations));
        if patch.changes_data(secret) || last.handover != self.handover {
            receipt.written_at = now.trunc_subsecs(3);
        }
        // If the receipt has no address yet, add it only along with a write that is due anyway.
        if receipt.written_at != last.written_at || last.address.is_some() {
            receipt.address = self.remote_address(target);
        }
        patch.annotations.extend(setting([
            (annotation::REVISION.to_owned(), self.revision.to_string()),
            (annotation::EXPIRES_AT.to_owned(), stamp(self.expires_at)),
            (RECEIPT.to_owned(), json!(receipt).to_string()),
        ]));
        if self.outdates_acknowledgement(target, secret, &patch) {
            patch.annotations.insert(annotation::ACKNOWLEDGED.to_owned(), None);
        }
        patch.changes(secret).then_some(patch)
    }

    /// An acknowledgement holds for one revision and one server. A rollback must not find an old acknowledgement,
    /// and a consumer's copy with another address or CA does not work.
    fn outdates_acknowledgement(&self, target: &Target, secret: &StoredSecret, patch: &SecretPatch) -> bool {
        let changes_server = || {
            patch.changes_data(secret)
                && formats::server_in(target, secret)
                    != formats::server_in(target, &patch.applied_to(secret.clone()))
        };
        secret.annotation(annotation::ACKNOWLEDGED).is_some()
            && (annotated_revision(secret, annotation::REVISION) != Some(self.revision) || changes_server())
    }

    fn remote_address(&self, target: &Target) -> Option<RemoteAddress> {
        let Server { url, tls_name, proxy_url, .. } = self.endpoints.server_for(target.endpoint, None);
        (self.cluster.is_some() && target.format == Format::Token).then_some(RemoteAddress {
            url,
            tls_name,
            proxy_url,
        })
    }

    /// All of the format's keys.
    fn whole(&self, target: &Target, secret: &StoredSecret, last: &Receipt) -> Content {
        let server = self.endpoints.server_for(target.endpoint, delivered_server(target, secret));
        // Scripts may name a kubeconfig's context, so one that is named after its server stays so.
        let is_named_after_its_server = || {
            let stored = Document::read(Kind::Kubeconfig, secret, formats::main_key(target));
            stored.ok().flatten().is_some_and(|stored| formats::cluster_name_in(&stored).is_none())
        };
        let is_kubeconfig = Kind::of(target.format) == Some(Kind::Kubeconfig);
        let cluster = self.cluster.filter(|_| is_kubeconfig && !is_named_after_its_server());
        let mut content = Content {
            own: formats::data(target, self.token, &server, cluster),
            placement: existing::whole(target, self.token, &server),
            ..Content::default()
        };
        self.name_argocd_cluster(target, secret, last, true, &mut content);
        content
    }

    fn for_consenting(&self, target: &Target, secret: &StoredSecret, last: &Receipt) -> Option<Content> {
        let plan = |secret: &StoredSecret| existing::plan(target, secret, self.endpoints).ok();
        let mut edit = plan(secret)?;
        // If the token moves to another key or user, none is left behind.
        let placed = last.placed_token(secret);
        let stays = |key: &str| match &edit {
            Some(edit) if edit.key == key => edit.replaced_token() == placed,
            _ => last.keys.contains(key),
        };
        let left = last.withdrawal(secret).filter(|(key, _)| !stays(key));
        if let Some((key, value)) = left.clone() {
            let mut secret = secret.clone();
            secret.data.insert(key, value);
            edit = plan(&secret)?;
        }
        let mut content = match edit {
            Some(edit) => self.edited(target, secret, last, edit),
            None => self.whole(target, secret, last),
        };
        if let Some((key, value)) = left {
            content.theirs.entry(key).or_insert(value);
        }
        Some(content)
    }

    /// The owner's document with the token in it, and the format's other keys where they are missing.
    fn edited(&self, target: &Target, secret: &StoredSecret, last: &Receipt, edit: Edit) -> Content {
        let mut content = Content::default();
        let server = self.endpoints.server_for(target.endpoint, None);
        for (key, value) in formats::data(target, self.token, &server, None) {
            if key != formats::main_key(target) {
                let value = secret.text(&key).map_or(value, Hidden::new);
                content.theirs.insert(key, value);
            }
        }
        self.name_argocd_cluster(target, secret, last, edit.is_own_document, &mut content);
        let entries = if edit.is_own_document { &mut content.own } else { &mut content.theirs };
        let (value, placement) = edit.apply(self.token);
        entries.insert(placement.key.clone(), value);
        Content { placement: Some(placement), ..content }
    }

    /// Argo CD's Applications may refer to a cluster by name, so a name never changes, even if the operator
    /// chose it.
    fn name_argocd_cluster(
        &self,
        target: &Target,
        secret: &StoredSecret,
        last: &Receipt,
        may_add: bool,
        content: &mut Content,
    ) {
        if target.format != Format::ArgoCD {
            return;
        }
        let (entries, name) = match secret.data.get(NAME) {
            None if may_add => (&mut content.own, Hidden::new(self.cluster.unwrap_or(&target.name))),
            None => return,
            Some(name) => {
                let mut suggestions = self.cluster.into_iter().chain([&*target.name]);
                let is_ours = last.keys.contains(NAME) && suggestions.any(|it| *name == Hidden::new(it));
                (if is_ours { &mut content.own } else { &mut content.theirs }, name.clone())
            }
        };
        entries.insert(NAME.to_owned(), name);
    }
}

fn setting<V>(entries: impl IntoIterator<Item = (String, V)>) -> impl Iterator<Item = (String, Option<V>)> {
    entries.into_iter().map(|(key, value)| (key, Some(value)))
}

/// Whether the Secret has neither a consent nor a receipt. An owner who withdraws the consent leaves the receipt.
pub fn has_no_marks(secret: &StoredSecret) -> bool {
    [annotation::ACCEPT_FROM, RECEIPT].iter().all(|key| secret.annotation(key).is_none())
}

/// The server in a Secret that the operator has written to before.
pub fn delivered_server(target: &Target, secret: &StoredSecret) -> Option<Server> {
    Receipt::of(secret).and_then(|_| formats::server_in(target, secret))
}

/// The write that takes the operator's entries out of a Secret that stays, if it has any.
pub fn release(owner: &Owner, ownership: Ownership, secret: &StoredSecret) -> Option<SecretPatch> {
    let last = Receipt::of(secret).unwrap_or_default();
    let is_own = ownership == Ownership::Own;
    let mut patch = last.removal();
    if restrains_argocd(secret) && (is_own || last.covers(CONFIG)) {
        patch = argocd::removal(secret, &last, is_own || last.keys.contains(CONFIG));
        // A policy may demand the target's own labels, and an ApplicationSet may select by them.
        let of_formats = formats::LABELLED.map(|format| formats::label(format).map(|(key, _)| key));
        patch.labels.retain(|key, _| of_formats.contains(&Some(key.as_str())));
        patch.annotations.clear();
    }
    if let Some((key, value)) = last.withdrawal(secret) {
        patch.data.entry(key).or_insert(Some(value));
    }
    if is_own {
        patch.owners = Some(secret.owners.iter().filter(|it| !owner.is(it)).cloned().collect());
    }
    patch.labels.insert(ROLE_LABEL.to_owned(), None);
    patch
        .annotations
        .extend([annotation::REVISION, annotation::EXPIRES_AT, RECEIPT].map(|key| (key.to_owned(), None)));
    patch.changes(secret).then_some(patch)
}

/// The tokens in a Secret, those that the operator wrote first. Their number is limited, since a parsed
/// token takes far more memory than a short one's text.
pub fn carried_tokens(secret: &StoredSecret) -> Vec<Token> {
    let last = Receipt::of(secret).unwrap_or_default();
    let placed = last.placed_token(secret);
    let (first, rest): (Vec<_>, Vec<_>) = secret.data.iter().partition(|(key, _)| last.keys.contains(*key));
    let found = first.into_iter().chain(rest).flat_map(|(_, value)| Token::find_all(value.expose()));
    let others = found.filter(|token| Some(token) != placed.as_ref());
    placed.clone().into_iter().chain(others).take(MAX_CARRIED).collect()
}

/// The keys whose values hold a token.
pub fn token_keys(secret: &StoredSecret) -> BTreeSet<&str> {
    let holds_one = |value: &Hidden| Token::find_all(value.expose()).next().is_some();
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
    use crate::delivery::OwnerReference;

    const URL: &str = "https://k8s.example";

    fn owner() -> Owner {
        Owner::new(ObjectKey::new("ci", "deployer"), "uid")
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
            expires_at: Time::UNIX_EPOCH,
            handover,
            endpoints: &Endpoints {
                public: Server { url: URL.into(), ..Server::default() },
                ..Endpoints::default()
            },
            cluster: None,
        };
        delivery.patch(target, ownership, Some(secret), Time::UNIX_EPOCH)
    }

    fn delivered(target: &Target, ownership: Ownership, secret: StoredSecret) -> StoredSecret {
        let secret = patch(target, ownership, &secret, 1).unwrap().applied_to(secret);
        assert_eq!(patch(target, ownership, &secret, 1), None, "a second delivery changes nothing");
        secret
    }

    #[test]
    fn a_consenting_secret_is_left_as_it_was_found() {
        let mut found = StoredSecret::default();
        found.annotations.insert(annotation::ACCEPT_FROM.into(), "ci/deployer".into());
        found.labels.insert("argocd.argoproj.io/secret-type".into(), "cluster".into());
        found.data.insert("name".into(), Hidden::new("production"));
        found.data.insert("server".into(), Hidden::new(URL));
        let labels = [("team".to_owned(), "ci".to_owned())].into();
        let target = Target { format: Format::ArgoCD, labels, ..Target::new("t") };

        let secret = delivered(&target, Ownership::Consenting, found.clone());
        assert_eq!(secret.data["name"], Hidden::new("production"));
        assert!(!secret.labels.contains_key("team") && secret.owners.is_empty());
        assert_eq!(release(&owner(), Ownership::Consenting, &secret).unwrap().applied_to(secret), found);
    }

    #[test]
    fn a_cluster_name_that_the_owner_changes_becomes_the_owners() {
        let target = Target { format: Format::ArgoCD, ..Target::new("t") };
        let mut secret = delivered(&target, Ownership::Consenting, StoredSecret::default());
        assert_eq!(secret.data["name"], Hidden::new("t"));
        secret.data.insert("name".into(), Hidden::new("production"));

        let secret = delivered(&target, Ownership::Consenting, secret);
        let released = release(&owner(), Ownership::Consenting, &secret).unwrap().applied_to(secret);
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
