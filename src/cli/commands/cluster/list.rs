//! `tokenrotor cluster list`

use kube::ResourceExt;
use serde::Deserialize;
use serde_json::Value;

use crate::{
    api::{Condition, ConditionStatus, RemoteCluster, names::SOURCE_KIND},
    cli::{
        commands::status::coloured,
        output::{self, Grade, List, Output, Styled, Terminal, cell, header, relative, some_of},
        session::Globals,
    },
    hub::source::Source,
    time::Time,
    workflows::{ClusterHandle, Error, clusters, source, status::SPEC_NOT_SEEN},
};

#[derive(Debug, clap::Args)]
pub struct Args {
    /// Exit with 1 if a cluster needs a person
    #[arg(long)]
    check: bool,

    #[command(flatten)]
    output: Output,
}

pub async fn run(globals: &Globals, Args { check, output }: Args) -> Result<(), Error> {
    let hub = globals.connect().await?.cluster;
    let mut items: Vec<Value> = clusters::list(ClusterHandle::hub(&hub, &Terminal)).await?;
    for metadata in items.iter_mut().filter_map(|item| item.get_mut("metadata")?.as_object_mut()) {
        metadata.remove("managedFields");
    }
    let clusters =
        items.iter().map(RemoteCluster::deserialize).collect::<Result<Vec<_>, _>>().map_err(Error::failed)?;
    let sources = match source::list(ClusterHandle::hub(&hub, &Terminal)).await {
        Err(error) if !check => {
            output::warn(&error.to_string());
            Vec::new()
        }
        sources => sources?,
    };
    let troubles = troubles(&clusters, &sources, hub.now());
    output.print(&List::of(&items), || {
        if clusters.is_empty() {
            output::note(
                "there are no remote clusters: `tokenrotor cluster add` or a ClusterSource adds one",
            );
        }
        overview(&clusters, &troubles, hub.now())
    })?;
    if check && output.encoding.is_some() {
        troubles.iter().for_each(|(_, trouble)| output::warn(trouble));
    }
    Error::unless(!check || troubles.is_empty())
}

fn readiness(cluster: &RemoteCluster, now: Time) -> ConditionStatus {
    match cluster.ready() {
        // If the operator is down, the status says Ready even after the credential has expired.
        _ if expired_at(cluster, now).is_some() => ConditionStatus::False,
        Some(ready) => ready.status,
        None => ConditionStatus::Unknown,
    }
}

fn expired_at(cluster: &RemoteCluster, now: Time) -> Option<Time> {
    cluster.status.as_ref()?.credential_expires_at.filter(|expiry| *expiry <= now)
}

/// A cluster that a source cannot join has no RemoteCluster, so only that source tells of it.
fn troubles(clusters: &[RemoteCluster], sources: &[Source], now: Time) -> Vec<(Grade, String)> {
    let of_a_source = |Source { name, status, .. }: &Source| {
        let (grade, fault) = match status.condition(Condition::STALLED) {
            Some(stalled) => (Grade::Failed, stalled),
            None => (
                Grade::Warning,
                status.condition(Condition::READY).filter(|it| it.status != ConditionStatus::True)?,
            ),
        };
        Some((grade, format!("{SOURCE_KIND} {name}: {}: {}", fault.reason, fault.message)))
    };
    let of_clusters = clusters.iter().filter_map(|cluster| trouble(cluster, now));
    of_clusters.chain(sources.iter().filter_map(of_a_source)).collect()
}

/// Why a cluster needs a person.
fn trouble(cluster: &RemoteCluster, now: Time) -> Option<(Grade, String)> {
    let (name, is_deleted) = (cluster.name_any(), cluster.metadata.deletion_timestamp.is_some());
    let (grade, mut text) = match (cluster.ready(), expired_at(cluster, now)) {
        (Some(ready), _) if ready.status != ConditionStatus::True => {
            (Grade::Failed, format!("{}: {}", ready.reason, ready.message))
        }
        (_, Some(expiry)) => (
            Grade::Failed,
            format!("the credential expired {}: run `tokenrotor cluster add` again", relative(expiry, now)),
        ),
        (Some(_), None) if is_deleted => (
            Grade::Warning,
            format!(
                "it is deleted, and stays while rotations name it: `tokenrotor cluster remove {name}` ends them"
            ),
        ),
        (Some(_), None) => return None,
        (None, None) => (Grade::Warning, SPEC_NOT_SEEN.to_owned()),
    };
    let counted = cluster.status.as_ref().and_then(|status| status.unreachable_for);
    if let Some((limit, counted)) = cluster.spec.forget_after.zip(counted) {
        text += &format!("; {counted} of its forgetAfter of {limit} have passed");
    }
    Some((grade, format!("{name}: {text}")))
}

fn overview(clusters: &[RemoteCluster], troubles: &[(Grade, String)], now: Time) -> Styled {
    let titles = header(["NAME", "READY", "SERVER", "VERSION", "CREDENTIAL EXPIRES", "HUB", "NAMESPACES"]);
    let row = |cluster: &RemoteCluster| {
        let (spec, status) = (&cluster.spec, cluster.status.clone().unwrap_or_default());
        vec![
            cluster.name_any().into(),
            coloured(readiness(cluster, now)),
            Styled::from(&spec.server),
            cell(status.version),
            cell(status.credential_expires_at.map(|expiry| relative(expiry, now))),
            Styled::from(&spec.hub),
            cell((!spec.namespaces.is_empty()).then(|| some_of(&spec.namespaces))),
        ]
    };
    let table = Styled::table([titles].into_iter().chain(clusters.iter().map(row)));
    let notes: Styled = troubles.iter().map(|(grade, trouble)| grade.line(trouble)).collect();
    match (clusters.is_empty(), notes.is_empty()) {
        (true, _) => notes,
        (false, true) => table,
        (false, false) => table + Styled::line("") + notes,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn the_list_says_what_is_wrong_with_each_cluster() {
        let cluster = |name: &str, generation: i64, status: &str, expiry: &str| {
            let ready = json!({
                "type": "Ready", "status": status, "reason": "Unreachable", "message": "no route to host",
                "lastTransitionTime": "2030-01-01T00:00:00Z", "observedGeneration": 1,
            });
            let cluster = json!({
                "metadata": {"name": name, "generation": generation},
                "spec": {"server": "https://k8s", "credentialSecretName": name, "hub": "ops", "namespaces": ["ci"]},
                "status": {"observedGeneration": 1, "credentialExpiresAt": expiry, "conditions": [ready]},
            });
            RemoteCluster::deserialize(cluster).unwrap()
        };
        let deleted = |mut cluster: RemoteCluster, counted| {
            cluster.metadata.deletion_timestamp =
                serde_json::from_value(json!("2030-01-01T00:00:00Z")).unwrap();
            (cluster.spec.forget_after, cluster.status.as_mut().unwrap().unreachable_for) =
                ("24h".parse().ok(), counted);
            cluster
        };
        let clusters = [
            cluster("prod", 1, "True", "2030-01-31T00:00:00Z"),
            cluster("far", 1, "False", "2030-01-31T00:00:00Z"),
            cluster("old", 1, "True", "2030-01-01T00:00:00Z"),
            cluster("new", 2, "True", "2030-01-31T00:00:00Z"),
            deleted(cluster("pruned", 1, "True", "2030-01-31T00:00:00Z"), None),
            deleted(cluster("gone", 1, "False", "2030-01-31T00:00:00Z"), "3h".parse().ok()),
        ];
        let now = "2030-01-02T00:00:00Z".parse().unwrap();
        let screen = overview(&clusters, &troubles(&clusters, &[], now), now).to_string();
        insta::assert_snapshot!(anstream::adapter::strip_str(&screen));
    }
}
