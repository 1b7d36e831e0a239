//! Which namespaces may use a remote cluster.

/// Whether rotations in `namespace` may use a RemoteCluster whose `spec.namespaces` is `allowed`.
///
/// The namespace of the hub's credential needs no entry, since whoever can write there has the credential
/// already. `credential_namespace` is absent if the caller does not know that namespace.
pub fn may_use(allowed: &[String], credential_namespace: Option<&str>, namespace: &str) -> bool {
    credential_namespace == Some(namespace) || allowed.iter().any(|entry| entry == "*" || entry == namespace)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_namespace_needs_an_entry_or_a_star_unless_it_holds_the_credential() {
        for (allowed, credential_namespace, expected) in [
            ("ci", None, true),
            ("*", None, true),
            ("prod", Some("ci"), true),
            ("prod", Some("ops"), false),
            ("c*", None, false),
            ("ci-2", None, false),
        ] {
            assert_eq!(may_use(&[allowed.to_owned()], credential_namespace, "ci"), expected, "{allowed}");
        }
        assert!(!may_use(&[], None, "ci"));
    }
}
