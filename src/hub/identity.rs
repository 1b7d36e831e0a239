//! Whether a cluster is the one that was recorded. A cluster's ID is the UID of its kube-system.
//!
//! Another cluster has none of a rotation's markers and rejects its tokens, which would look like proof.

/// Why a cluster cannot be taken for the recorded one.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum IdMismatch<'a> {
    /// The operator has not recorded an ID yet.
    Unrecorded,
    Different {
        recorded: &'a str,
    },
}

/// Compares the ID that was read from a cluster with the recorded ID. An empty record is no record.
pub fn check_id<'a>(recorded: Option<&'a str>, found: &str) -> Result<(), IdMismatch<'a>> {
    match recorded {
        None | Some("") => Err(IdMismatch::Unrecorded),
        Some(recorded) if recorded == found => Ok(()),
        Some(recorded) => Err(IdMismatch::Different { recorded }),
    }
}

/// Whether [`check_id`] passes.
pub fn is_same_cluster(recorded: Option<&str>, found: &str) -> bool {
    check_id(recorded, found).is_ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_recorded_id_passes() {
        assert_eq!(check_id(Some("a"), "a"), Ok(()));
        assert_eq!(check_id(Some("a"), "b"), Err(IdMismatch::Different { recorded: "a" }));
    }

    #[test]
    fn no_cluster_matches_a_missing_or_empty_record() {
        for (recorded, found) in [(None, "a"), (None, ""), (Some(""), "a"), (Some(""), "")] {
            assert_eq!(check_id(recorded, found), Err(IdMismatch::Unrecorded));
        }
    }
}
