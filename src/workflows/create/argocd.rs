//! Finds the Secret that Argo CD has for a cluster. Pure.

use crate::{
    api::{Format, names::ObjectKey},
    delivery::{Address, Endpoints, StoredSecret, formats},
    text::some_of,
    workflows::Error,
};

/// The label selector for Argo CD's cluster Secrets.
pub fn cluster_secret_selector() -> String {
    let (key, value) = formats::label(Format::ArgoCD).unwrap_or_default();
    format!("{key}={value}")
}

/// The cluster Secret that has one of the cluster's addresses, however it is spelt. `name` is the cluster's.
pub fn find(
    secrets: Vec<(ObjectKey, StoredSecret)>,
    name: &str,
    endpoints: &Endpoints,
) -> Result<Option<(ObjectKey, StoredSecret)>, Error> {
    let (mut found, others): (Vec<_>, Vec<_>) =
        secrets.into_iter().filter(|(_, secret)| secret.is_opaque).partition(|(_, secret)| {
            secret.text("server").is_some_and(|url| endpoints.at(&Address::of(url)).is_some())
        });
    if found.len() > 1 {
        return Err(Error::failed(format!(
            "Argo CD has several Secrets for this server ({})",
            some_of(found.iter().map(|(key, _)| &key.name))
        ))
        .with_hint("choose one with --secret"));
    }
    // A new Secret would get this name too, and Applications that name their cluster would then find none.
    let namesake = others.iter().find(|(_, secret)| secret.text("name").map(str::trim) == Some(name));
    if let Some((key, _)) = namesake.filter(|_| found.is_empty()) {
        return Err(Error::failed(format!(
            "Argo CD has a cluster {name} at another address, in Secret {key}"
        ))
        .with_hint(format!(
            "if that is this cluster, as behind a gateway, pass --secret {}; if not, rename it in Argo CD",
            key.name
        )));
    }
    Ok(found.pop())
}
