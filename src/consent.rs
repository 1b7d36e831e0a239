//! The list of rotations that a ServiceAccount consents to.

use k8s_openapi::api::core::v1::ServiceAccount;
use kube::core::ObjectMeta;

use crate::api::{annotation, names::ObjectKey};

/// A ServiceAccount that has this list, and nothing else.
pub fn account(key: &ObjectKey, list: String) -> ServiceAccount {
    let metadata = ObjectMeta {
        namespace: Some(key.namespace.clone()),
        name: Some(key.name.clone()),
        annotations: Some([(annotation::ROTATIONS.to_owned(), list)].into()),
        ..ObjectMeta::default()
    };
    ServiceAccount { metadata, ..ServiceAccount::default() }
}

pub fn of(account: &ServiceAccount) -> &str {
    account
        .metadata
        .annotations
        .as_ref()
        .and_then(|all| all.get(annotation::ROTATIONS))
        .map_or("", |list| list)
}

pub fn entries(list: &str) -> Vec<&str> {
    list.split(|c: char| c == ',' || c.is_whitespace()).filter(|entry| !entry.is_empty()).collect()
}

/// Whether the list consents to this entry. A `*` covers only local rotations, whose entries have no slash.
pub fn covers(list: &str, entry: &str) -> bool {
    entries(list).into_iter().any(|listed| listed == entry || listed == "*" && !entry.contains('/'))
}

/// The list with this entry, unless it is covered already.
pub fn with(list: &str, entry: &str) -> Option<String> {
    (!covers(list, entry)).then(|| [entries(list), vec![entry]].concat().join(","))
}

/// The list without this entry, if it has it.
pub fn without(list: &str, entry: &str) -> Option<String> {
    without_each(list, |listed| listed == entry)
}

/// The list without a hub's entries, if it has any.
pub fn without_hub(list: &str, hub: &str) -> Option<String> {
    without_each(list, |entry| entry.split_once('/').is_some_and(|(name, _)| name == hub))
}

fn without_each(list: &str, is_dropped: impl Fn(&str) -> bool) -> Option<String> {
    let (dropped, kept): (Vec<_>, Vec<_>) = entries(list).into_iter().partition(|entry| is_dropped(entry));
    (!dropped.is_empty()).then(|| kept.join(","))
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
