//! Whether a cluster is the one that was recorded. A cluster's ID is the UID of its kube-system.
//!
//! Another cluster has none of a rotation's markers and rejects its tokens, which would look like proof.

use super::address::CallersRoute;
use crate::api::RemoteCluster;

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

/// The ID of the cluster that the operator now reaches at the caller's address and under the caller's CA, for a
/// caller who may not read it. It is the operator's record, so it serves to set things up and never for a proof.
pub fn id_at<'a>(route: &CallersRoute, clusters: &'a [RemoteCluster]) -> Option<&'a str> {
    let is_callers = |url: &str, ca: Option<&str>| {
        let words = |ca: Option<&str>| ca.unwrap_or_default().split_whitespace().collect::<String>();
        url.trim_end_matches('/') == route.server.url && words(ca) == words(route.server.ca.as_deref())
    };
    let is_there = |cluster: &&RemoteCluster| {
        let spec = &cluster.spec;
        cluster.is_ready()
            && (is_callers(&spec.server, spec.certificate_authority.as_deref())
                || spec.public.iter().any(|it| is_callers(&it.server, it.certificate_authority.as_deref())))
    };
    clusters.iter().find(is_there).filter(|_| !route.skips_tls_verification)?.recorded_id()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        api::{ConditionStatus, PublicServer},
        hub::testing::cluster,
    };

    #[test]
    fn the_recorded_id_stands_for_the_callers_only_at_the_same_address_and_ca_of_a_ready_cluster() {
        type Change = fn(&mut CallersRoute, &mut RemoteCluster);
        let table: [(bool, Change); 8] = [
            (true, |_, _| ()),
            (true, |r, c| {
                (r.server.ca, c.spec.certificate_authority) = (Some("A\n".into()), Some("A\r\n".into()))
            }),
            (true, |r, c| {
                (r.server.url, c.spec.public) =
                    ("https://public".into(), Some(PublicServer::new("https://public/")));
            }),
            (false, |r, _| r.server.url += "/other"),
            (false, |r, _| r.server.ca = Some("B".into())),
            (false, |r, _| r.skips_tls_verification = true),
            (false, |_, c| c.metadata.generation = Some(2)),
            (false, |_, c| c.status.as_mut().unwrap().conditions[0].status = ConditionStatus::False),
        ];
        for (index, (expected, change)) in table.into_iter().enumerate() {
            let (mut route, mut stored) = (CallersRoute::default(), cluster("prod", Some("id")));
            route.server.url.clone_from(&stored.spec.server);
            let ready = serde_json::json!({
                "type": "Ready", "status": "True", "reason": "Connected", "message": "",
                "lastTransitionTime": "2030-01-01T00:00:00Z", "observedGeneration": 1,
            });
            stored.status.as_mut().unwrap().conditions.push(serde_json::from_value(ready).unwrap());
            change(&mut route, &mut stored);
            assert_eq!(id_at(&route, &[stored]), expected.then_some("id"), "case {index}");
        }
    }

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
