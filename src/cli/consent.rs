//! Edits the list of rotations that a ServiceAccount consents to. The entries of others stay.

use k8s_openapi::api::core::v1::ServiceAccount;
use serde_json::json;

use super::{Error, setup::Site};
use crate::{
    api::{annotation, names::ObjectKey},
    cluster::ObjectRef,
};

/// How often an edit is tried while others change the same ServiceAccount.
const ATTEMPTS: usize = 8;

pub fn of(account: &ServiceAccount) -> &str {
    account
        .metadata
        .annotations
        .as_ref()
        .and_then(|all| all.get(annotation::ROTATIONS))
        .map_or("", |list| list)
}

fn entries(list: &str) -> Vec<&str> {
    list.split(|c: char| c == ',' || c.is_whitespace()).filter(|entry| !entry.is_empty()).collect()
}

/// The list with this entry, unless it is covered already. A `*` covers only local rotations, whose entries
/// have no slash.
pub fn with(list: &str, entry: &str) -> Option<String> {
    let mut entries = entries(list);
    let is_covered = entries.contains(&entry) || entries.contains(&"*") && !entry.contains('/');
    entries.push(entry);
    (!is_covered).then(|| entries.join(","))
}

/// The list without a hub's entries, if it has any.
pub fn without_hub(list: &str, hub: &str) -> Option<String> {
    let (theirs, others): (Vec<_>, Vec<_>) = entries(list)
        .into_iter()
        .partition(|entry| entry.split_once('/').is_some_and(|(name, _)| name == hub));
    (!theirs.is_empty()).then(|| others.join(","))
}

/// Stores what `change` makes of the list, if it makes anything.
pub async fn edit(
    site: Site<'_>,
    key: &ObjectKey,
    change: impl Fn(&str) -> Option<String>,
) -> Result<(), Error> {
    let object = ObjectRef::core("ServiceAccount", key);
    let mut attempts = 1..ATTEMPTS;
    loop {
        let Some(account) = site.read::<ServiceAccount>(&object).await? else { return Ok(()) };
        let Some(list) = change(of(&account)) else { return Ok(()) };
        let patch = json!({"metadata": {
            "resourceVersion": account.metadata.resource_version,
            "annotations": {annotation::ROTATIONS: (!list.is_empty()).then_some(&list)},
        }});
        match site.cluster.patch_object(&object, &patch).await {
            Err(fault) if fault.is_conflict() && attempts.next().is_some() => {}
            result => {
                result.map_err(site.cannot(format!("change the consent of {object}")))?;
                let rotations = if list.is_empty() { "no rotation" } else { &list };
                site.did(format!("{object} now consents to {rotations}"));
                return Ok(());
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_entry_is_added_once_and_a_star_covers_only_local_rotations() {
        assert_eq!(with(" a,\n b ", "c").as_deref(), Some("a,b,c"));
        assert_eq!(with("a, ops/ci/a", "ops/ci/a"), None);
        assert_eq!(with("*", "a"), None);
        assert_eq!(with("*", "ops/ci/a").as_deref(), Some("*,ops/ci/a"));
    }

    #[test]
    fn only_the_entries_of_that_hub_are_removed() {
        assert_eq!(without_hub("ops,ops/ci/a,ops2/ci/a,*", "ops").as_deref(), Some("ops,ops2/ci/a,*"));
        assert_eq!(without_hub("ops/ci/a", "ops").as_deref(), Some(""));
        assert_eq!(without_hub("ops, ops2/ci/a", "ops"), None);
    }
}
