//! `tokenrotor status`

mod detail;
mod timeline;

use serde_json::json;

use crate::{
    api::{Condition, ConditionStatus},
    cli::{
        output::{self, BAD, GOOD, Grade, Output, Styled, WARN, cell, header, relative},
        remote::RemoteAccess,
        selection::Selection,
        session::Globals,
    },
    rotation::Rotation,
    time::Time,
    workflows::{Error, session::Listed},
};

#[derive(Debug, clap::Args)]
pub struct Args {
    #[command(flatten)]
    selection: Selection,

    #[command(flatten)]
    access: RemoteAccess,

    #[command(flatten)]
    output: Output,
}

pub async fn run(globals: &Globals, Args { selection, access, output }: Args) -> Result<(), Error> {
    let session = globals.connect().await?;
    let listed = selection.fetch(&session).await?;
    let now = session.cluster.now();
    if let (Some(_), [Listed { rotation, object }]) = (&selection.name, listed.as_slice()) {
        // The status can be read without any right on the remote cluster, or to its RemoteCluster.
        let (rotation, issuer) = &match !rotation.is_remote() || access.is_given() {
            true => access.resolve(globals, &session.cluster, rotation).await?,
            false => (rotation.clone(), None),
        };
        let findings = detail::Findings::gather(&session.cluster, issuer.as_ref(), rotation, now).await;
        // The object is printed as it is stored, so what speaks against it goes to standard error.
        if output.encoding.is_some() {
            findings.problems().for_each(|(_, problem)| output::warn(problem));
        }
        return output.print(object, || detail::render(rotation, &findings, now));
    }
    let items: Vec<_> = listed.iter().map(|listed| &listed.object).collect();
    output.print(&json!({"apiVersion": "v1", "kind": "List", "items": items}), || {
        if listed.is_empty() {
            output::note(selection.nothing_found(&session));
            return Styled::default();
        }
        overview(&listed, selection.all_namespaces, now)
    })
}

fn overview(listed: &[Listed], shows_namespace: bool, now: Time) -> Styled {
    let rotations = || listed.iter().map(|listed| &listed.rotation);
    let titles = header(["NAMESPACE", "NAME", "READY", "REV", "EXPIRES", "NEXT ROTATION", "PREVIOUS"]);
    let rows = rotations().map(|rotation| {
        let (key, status) = (rotation.key(), &rotation.status);
        let next = if rotation.is_suspended() {
            Some("suspended".to_owned())
        } else {
            status.next_rotation_at.map(|at| relative(at, now))
        };
        vec![
            Styled::from(&key.namespace),
            Styled::from(&key.name),
            coloured(readiness(rotation)),
            cell(status.current.as_ref().map(|current| current.revision)),
            cell(status.current.as_ref().map(|current| relative(current.expires_at, now))),
            cell(next),
            cell(status.condition(Condition::PREVIOUS_REVOKED).map(|previous| &previous.reason)),
        ]
    });
    let first_column = usize::from(!shows_namespace);
    let table = Styled::table([titles].into_iter().chain(rows).map(|mut row| row.split_off(first_column)));
    let notes: Styled = rotations()
        .filter_map(|rotation| {
            let (grade, trouble) = troubles(rotation, now).into_iter().next()?;
            Some(grade.line(&format!("{}: {trouble}", rotation.key())))
        })
        .collect();
    if notes.is_empty() { table } else { table + Styled::line("") + notes }
}

fn readiness(rotation: &Rotation) -> ConditionStatus {
    let is_up_to_date = rotation.status.observed_generation == Some(rotation.generation);
    let status =
        rotation.status.condition(Condition::READY).filter(|_| is_up_to_date).map(|ready| ready.status);
    status.unwrap_or(ConditionStatus::Unknown)
}

fn coloured(status: ConditionStatus) -> Styled {
    let style = match status {
        ConditionStatus::True => GOOD,
        ConditionStatus::False => BAD,
        ConditionStatus::Unknown => WARN,
    };
    Styled::new(style, status)
}

/// What is wrong, the worst first. The operator's messages carry their own fixes.
fn troubles(rotation: &Rotation, now: Time) -> Vec<(Grade, String)> {
    let status = &rotation.status;
    let mut troubles: Vec<(Grade, String)> = Vec::new();
    // If the operator is down, the status says Ready even after the token has expired.
    if let Some(current) = status.current.as_ref().filter(|current| current.expires_at <= now) {
        troubles.push((
            Grade::Failed,
            format!("revision {} expired {}", current.revision, relative(current.expires_at, now)),
        ));
    }
    if status.observed_generation != Some(rotation.generation) {
        troubles.push((Grade::Warning, "the operator has not seen this spec yet: is it running?".to_owned()));
    }
    for condition in &status.conditions {
        let grade = match (condition.kind.as_str(), condition.status, condition.reason.as_str()) {
            (Condition::WARNING, ConditionStatus::True, _) => Grade::Warning,
            (_, _, "NoToken" | "Expired") => continue,
            (Condition::STALLED, ..) | (_, _, "StillAccepted") => Grade::Failed,
            (Condition::RECONCILING, ..) | (_, ConditionStatus::Unknown, _) | (_, _, "AwaitingDelivery") => {
                Grade::Warning
            }
            (Condition::PREVIOUS_REVOKED, ..) | (_, ConditionStatus::True, _) => continue,
            (_, ConditionStatus::False, _) => Grade::Failed,
        };
        if troubles.iter().all(|(_, said)| *said != condition.message) {
            troubles.push((grade, condition.message.clone()));
        }
    }
    troubles.sort_by_key(|(grade, _)| std::cmp::Reverse(*grade));
    troubles
}
