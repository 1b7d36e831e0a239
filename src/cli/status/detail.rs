//! One rotation in full.

use super::{is_suspended, readiness, timeline, troubles};
use crate::{
    api::RequestKind,
    cli::{
        history,
        output::{self, BOLD, plain, relative},
    },
    rotation::{Rotation, Time, stamp},
};

pub fn render(rotation: &Rotation, now: Time) -> String {
    let status = &rotation.status;
    let mut facts = vec![
        format!("Rotation:\t{BOLD}{}{BOLD:#}", rotation.key()),
        format!("Ready:\t{}", readiness(rotation)),
    ];
    if let Ok(intent) = &rotation.intent {
        facts.push(format!("ServiceAccount:\t{}", intent.service_account.name));
        facts.push(format!("Binding:\t{}", intent.binding));
    }
    facts.extend(status.granted_lifetime.map(|lifetime| format!("Lifetime:\t{lifetime}")));

    let problems = troubles(rotation, now).into_iter().map(|(grade, message)| grade.line(&message));
    let targets = status.targets.iter().map(|target| {
        let revision =
            target.revision.map_or("no token".to_owned(), |revision| format!("revision {revision}"));
        format!(
            "{}\t{revision}\t{}",
            plain(&format!("{}/{}", target.namespace, target.name)),
            plain(&target.state)
        )
    });
    let waits =
        status.targets.iter().filter(|target| target.state != "Failed").filter_map(|target| {
            Some(plain(&format!("{}: {}", target.name, target.message.as_ref()?)) + "\n")
        });
    let requests = RequestKind::ALL.into_iter().filter_map(|kind| {
        let request = status.requests.get(kind)?;
        Some(format!("{kind}\t{}\t{}", request.result, plain(&request.message)))
    });
    let sections = [
        ("Problems", problems.collect()),
        ("Tokens", timeline::render(status, now)),
        ("Next", output::table(agenda(rotation, now))),
        ("Targets", output::table(targets) + &waits.collect::<String>()),
        ("Requests", output::table(requests)),
        ("History", history::table(status.history.iter().map(|record| (None, record)), false)),
    ];
    let sections =
        sections.into_iter().filter(|(_, body)| !body.is_empty()).map(|(title, body): (_, String)| {
            format!(
                "\n{BOLD}{title}{BOLD:#}\n{}",
                body.lines().map(|line| format!("  {line}\n")).collect::<String>()
            )
        });
    output::table(facts) + &sections.collect::<String>()
}

fn agenda(rotation: &Rotation, now: Time) -> Vec<String> {
    let status = &rotation.status;
    let mut events = Vec::new();
    if let Some(previous) = &status.previous {
        let fate = if previous.slot.is_some() { "is revoked" } else { "is retired" };
        events
            .extend(previous.grace_ends_at.map(|at| (at, format!("revision {} {fate}", previous.revision))));
    }
    if let Some(current) = &status.current {
        events.extend(
            status.next_rotation_at.map(|at| (at, format!("revision {} is replaced", current.revision))),
        );
        if is_suspended(rotation) {
            events
                .push((current.expires_at, format!("revision {} expires, unless resumed", current.revision)));
        }
    }
    events.sort();
    let row = |(at, event): (Time, String)| {
        let overdue = if at < now { " (overdue)" } else { "" };
        format!("{}\t{}\t{event}{overdue}", relative(at, now), stamp(at))
    };
    events.into_iter().map(row).collect()
}
