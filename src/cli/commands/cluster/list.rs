//! `tokenrotor cluster list`

use serde::Deserialize;
use serde_json::Value;

use crate::{
    api::{Condition, ConditionStatus, RemoteCluster},
    cli::{
        output::{
            self, BAD, GOOD, Grade, List, Output, Styled, Terminal, WARN, cell, header, relative, some_of,
        },
        session::Globals,
    },
    time::Time,
    workflows::{ClusterHandle, Error, clusters},
};

#[derive(Debug, clap::Args)]
pub struct Args {
    #[command(flatten)]
    output: Output,
}

pub async fn run(globals: &Globals, Args { output }: Args) -> Result<(), Error> {
    let hub = globals.connect().await?.cluster;
    let mut items: Vec<Value> = clusters::list(ClusterHandle::hub(&hub, &Terminal)).await?;
    for metadata in items.iter_mut().filter_map(|item| item.get_mut("metadata")?.as_object_mut()) {
        metadata.remove("managedFields");
    }
    let clusters =
        items.iter().map(RemoteCluster::deserialize).collect::<Result<Vec<_>, _>>().map_err(Error::failed)?;
    output.print(&List::of(&items), || {
        if clusters.is_empty() {
            output::note("there are no remote clusters: `tokenrotor cluster add` adds one");
            return Styled::default();
        }
        overview(&clusters, hub.now())
    })
}

fn overview(clusters: &[RemoteCluster], now: Time) -> Styled {
    let mut rows =
        vec![header(["NAME", "READY", "SERVER", "VERSION", "CREDENTIAL EXPIRES", "HUB", "NAMESPACES"])];
    let mut notes = Styled::default();
    for RemoteCluster { metadata, spec, status } in clusters {
        let (name, status) =
            (metadata.name.as_deref().unwrap_or_default(), status.clone().unwrap_or_default());
        let is_up_to_date = status.observed_generation == metadata.generation;
        let ready =
            status.conditions.iter().find(|condition| is_up_to_date && condition.kind == Condition::READY);
        let expired_at = status.credential_expires_at.filter(|expiry| *expiry <= now);
        let (readiness, trouble) = match (ready, expired_at) {
            (Some(ready), _) if ready.status != ConditionStatus::True => (
                Styled::new(BAD, ready.status),
                Some((Grade::Failed, format!("{}: {}", ready.reason, ready.message))),
            ),
            // If the operator is down, the status says Ready even after the credential has expired.
            (_, Some(expiry)) => {
                let fix = format!(
                    "the credential expired {}: run `tokenrotor cluster add` again",
                    relative(expiry, now)
                );
                (Styled::new(BAD, ConditionStatus::False), Some((Grade::Failed, fix)))
            }
            (Some(ready), None) => (Styled::new(GOOD, ready.status), None),
            (None, None) => (
                Styled::new(WARN, ConditionStatus::Unknown),
                Some((Grade::Warning, "the operator has not seen this spec yet: is it running?".to_owned())),
            ),
        };
        if let Some((grade, trouble)) = trouble {
            notes = notes + grade.line(&format!("{name}: {trouble}"));
        }
        rows.push(vec![
            name.into(),
            readiness,
            Styled::from(&spec.server),
            cell(status.version),
            cell(status.credential_expires_at.map(|expiry| relative(expiry, now))),
            Styled::from(&spec.hub),
            cell((!spec.namespaces.is_empty()).then(|| some_of(&spec.namespaces))),
        ]);
    }
    if notes.is_empty() { Styled::table(rows) } else { Styled::table(rows) + Styled::line("") + notes }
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
        let clusters = [
            cluster("prod", 1, "True", "2030-01-31T00:00:00Z"),
            cluster("far", 1, "False", "2030-01-31T00:00:00Z"),
            cluster("old", 1, "True", "2030-01-01T00:00:00Z"),
            cluster("new", 2, "True", "2030-01-31T00:00:00Z"),
        ];
        let screen = overview(&clusters, "2030-01-02T00:00:00Z".parse().unwrap()).to_string();
        insta::assert_snapshot!(anstream::adapter::strip_str(&screen));
    }
}
