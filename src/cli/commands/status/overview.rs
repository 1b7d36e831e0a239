//! A line for each rotation.

use crate::{
    api::{Condition, ConditionStatus},
    cli::output::{BAD, GOOD, Styled, WARN, cell, header, relative},
    rotation::Rotation,
    time::Time,
    workflows::status::{problems, readiness},
};

pub fn render(rotations: &[&Rotation], shows_namespace: bool, now: Time) -> Styled {
    let titles = header(["NAMESPACE", "NAME", "READY", "REV", "EXPIRES", "NEXT ROTATION", "PREVIOUS"]);
    let rows = rotations.iter().map(|rotation| {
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
    let notes: Styled = rotations
        .iter()
        .filter_map(|rotation| {
            let (grade, problem) = problems(rotation, now).into_iter().next()?;
            Some(grade.line(&format!("{}: {problem}", rotation.key())))
        })
        .collect();
    if notes.is_empty() { table } else { table + Styled::line("") + notes }
}

pub fn coloured(status: ConditionStatus) -> Styled {
    let style = match status {
        ConditionStatus::True => GOOD,
        ConditionStatus::False => BAD,
        ConditionStatus::Unknown => WARN,
    };
    Styled::new(style, status)
}
