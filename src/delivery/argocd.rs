//! Argo CD's Secret for the cluster that it runs in. Without that Secret, or without a token in it, Argo CD
//! would go on with its own ServiceAccount, which may do anything.

use super::{
    Address, Hidden, SecretPatch, StoredSecret, formats,
    receipt::{Receipt, WITHDRAWN},
};
use crate::api::{Format, Target};

pub(super) const CONFIG: &str = "config";
pub(super) const NAME: &str = "name";
pub(super) const SERVER: &str = "server";

/// Whether the Secret registers the cluster that Argo CD runs in.
pub fn restrains_argocd(secret: &StoredSecret) -> bool {
    formats::has_label(Format::ArgoCD, secret)
        && secret.text(SERVER).is_some_and(|url| Address::of(url).is_in_cluster())
}

/// Whether another format would write over a key by which the Secret restrains Argo CD.
pub(super) fn would_overwrite(target: &Target, secret: &StoredSecret) -> bool {
    target.format != Format::ArgoCD
        && [CONFIG, SERVER].contains(&formats::main_key(target))
        && restrains_argocd(secret)
}

/// Removes the operator's entries, except those that Argo CD reads. If the operator wrote all of `config`,
/// `config` gets a token that the API server rejects.
pub(super) fn removal(secret: &StoredSecret, last: &Receipt, is_own_config: bool) -> SecretPatch {
    let mut patch = last.removal();
    patch.data.retain(|key, _| ![CONFIG, NAME, SERVER].contains(&key.as_str()));
    patch.labels.retain(|key, _| formats::label(Format::ArgoCD).is_none_or(|(label, _)| label != key));
    if is_own_config {
        let server = formats::server_in(&Target { format: Format::ArgoCD, ..Target::default() }, secret);
        let config = formats::argocd_config(WITHDRAWN, &server.unwrap_or_default());
        patch.data.insert(CONFIG.to_owned(), Some(Hidden::new(config)));
    }
    patch
}
