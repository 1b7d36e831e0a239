//! `tokenrotor status`

mod detail;
mod timeline;

use serde_json::json;

use super::{
    Error,
    output::{self, BAD, BOLD, GOOD, Grade, Output, WARN, plain, relative},
    selection::Selection,
    session::{Globals, Listed},
};
use crate::{
    api::{Condition, ConditionStatus},
    rotation::{Rotation, Time},
};

#[derive(Debug, clap::Args)]
pub struct Args {
    #[command(flatten)]
    selection: Selection,

    #[command(flatten)]
    output: Output,
}

pub async fn run(globals: &Globals, Args { selection, output }: Args) -> Result<(), Error> {
    let session = globals.connect().await?;
    let listed = selection.fetch(&session).await?;
    let now = session.cluster.now();
    if let (Some(_), [Listed { rotation, object }]) = (&selection.name, listed.as_slice()) {
        return output.print(object, || detail::render(rotation, now));
    }
    let items: Vec<_> = listed.iter().map(|listed| &listed.object).collect();
    output.print(&json!({"apiVersion": "v1", "kind": "List", "items": items}), || {
        if listed.is_empty() {
            output::note(selection.nothing_found(&session));
            return String::new();
        }
        overview(&listed, selection.all_namespaces, now)
    })
}

fn overview(listed: &[Listed], shows_namespace: bool, now: Time) -> String {
    let rotations = || listed.iter().map(|listed| &listed.rotation);
    let first = |namespace: &str| if shows_namespace { format!("{namespace}\t") } else { String::new() };
    let header =
        format!("{BOLD}{}NAME\tREADY\tREV\tEXPIRES\tNEXT ROTATION\tPREVIOUS{BOLD:#}", first("NAMESPACE"));
    let rows = rotations().map(|rotation| {
        let (key, status) = (rotation.key(), &rotation.status);
        let or_dash = |cell: Option<String>| cell.unwrap_or_else(|| "-".to_owned());
        let next = if is_suspended(rotation) {
            Some("suspended".to_owned())
        } else {
            status.next_rotation_at.map(|at| relative(at, now))
        };
        [
            first(&key.namespace) + &key.name,
            readiness(rotation),
            or_dash(status.current.as_ref().map(|current| current.revision.to_string())),
            or_dash(status.current.as_ref().map(|current| relative(current.expires_at, now))),
            or_dash(next),
            or_dash(status.condition(Condition::PREVIOUS_REVOKED).map(|previous| plain(&previous.reason))),
        ]
        .join("\t")
    });
    let notes: String = rotations()
        .filter_map(|rotation| {
            let (grade, trouble) = troubles(rotation, now).into_iter().next()?;
            Some(grade.line(&format!("{}: {trouble}", rotation.key())))
        })
        .collect();
    output::table([header].into_iter().chain(rows)) + if notes.is_empty() { "" } else { "\n" } + &notes
}

fn is_suspended(rotation: &Rotation) -> bool {
    rotation.intent.as_ref().is_ok_and(|intent| intent.suspend)
}

fn readiness(rotation: &Rotation) -> String {
    let is_up_to_date = rotation.status.observed_generation == Some(rotation.generation);
    let status =
        rotation.status.condition(Condition::READY).filter(|_| is_up_to_date).map(|ready| ready.status);
    let status = status.unwrap_or(ConditionStatus::Unknown);
    let style = match status {
        ConditionStatus::True => GOOD,
        ConditionStatus::False => BAD,
        ConditionStatus::Unknown => WARN,
    };
    format!("{style}{status}{style:#}")
}

/// What is wrong, the worst first. The operator's messages carry their own fixes.
fn troubles(rotation: &Rotation, now: Time) -> Vec<(Grade, String)> {
    let status = &rotation.status;
    let mut troubles: Vec<(Grade, String)> = Vec::new();
    // A status that nobody keeps up goes on saying Ready.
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
