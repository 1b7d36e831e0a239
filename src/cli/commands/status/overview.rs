//! A line for each rotation, then what is wrong, and a summary.

use crate::{
    api::{Condition, ConditionStatus},
    cli::output::{BAD, GOOD, Grade, Styled, WARN, cell, count, header, relative},
    rotation::Rotation,
    time::Time,
    workflows::status::{Survey, Trouble, readiness},
};

pub fn render(rotations: &[&Rotation], survey: &Survey<'_>, shows_namespace: bool, now: Time) -> Styled {
    // CLUSTER comes last, and only with a remote rotation, so that no column moves under a script.
    let titles =
        header(["NAMESPACE", "NAME", "READY", "REV", "EXPIRES", "NEXT ROTATION", "PREVIOUS", "CLUSTER"]);
    let columns = usize::from(!shows_namespace)..titles.len() - usize::from(survey.clusters.is_empty());
    let rows = rotations.iter().map(|rotation| {
        let (key, status) = (rotation.key(), &rotation.status);
        let next = match status.next_rotation_at {
            _ if rotation.reports_its_end() => Some("ended".to_owned()),
            _ if rotation.is_suspended() => Some("suspended".to_owned()),
            Some(at) => Some(relative(at, now)),
            None => status.ends_at.map(|end| format!("ends {}", relative(end, now))),
        };
        vec![
            Styled::from(&key.namespace),
            Styled::from(&key.name),
            coloured(readiness(rotation)),
            cell(status.current.as_ref().map(|current| current.revision)),
            cell(status.current.as_ref().map(|current| relative(current.expires_at, now))),
            cell(next),
            cell(status.condition(Condition::PREVIOUS_REVOKED).map(|previous| &previous.reason)),
            cell(rotation.named_remote().map(|remote| &remote.cluster)),
        ]
    });
    let table = Styled::table([titles].into_iter().chain(rows).map(|row| row[columns.clone()].to_vec()));
    table + Styled::line("") + troubles(survey) + Styled::line(summary(survey))
}

pub fn troubles(survey: &Survey<'_>) -> Styled {
    survey.troubles.iter().map(describe).map(|(grade, text)| grade.line(&text)).collect()
}

pub fn describe(trouble: &Trouble<'_>) -> (Grade, String) {
    match trouble {
        Trouble::Set { key, message } => (Grade::Failed, format!("set {key}: {message}")),
        Trouble::Cluster { name, rotations, message } => {
            (Grade::Failed, format!("cluster {name}, with {}: {message}", count(rotations, "rotation")))
        }
        Trouble::Rotation { key, grade, message } => (*grade, format!("{key}: {message}")),
    }
}

fn summary(survey: &Survey<'_>) -> String {
    let Survey { rotations, ready, clusters, faulty_clusters, .. } = survey;
    let needy = match survey.needing_a_person {
        0 => "none needs".to_owned(),
        1 => "1 needs".to_owned(),
        many => format!("{many} need"),
    };
    let sets = match survey.sets_needing_a_person {
        0 => String::new(),
        1 => " 1 set needs a person.".to_owned(),
        many => format!(" {many} sets need a person."),
    };
    let clusters = match (clusters.len(), faulty_clusters) {
        (0, _) => String::new(),
        (all, 0) => format!(" {}.", count(all, "remote cluster")),
        (all, faulty) => format!(" {}: {faulty} cannot be used.", count(all, "remote cluster")),
    };
    let ended = if survey.ended > 0 { format!("{} ended, ", survey.ended) } else { String::new() };
    format!("{}: {ready} ready, {ended}{needy} a person.{clusters}{sets}", count(rotations, "rotation"))
}

pub fn coloured(status: ConditionStatus) -> Styled {
    let style = match status {
        ConditionStatus::True => GOOD,
        ConditionStatus::False => BAD,
        ConditionStatus::Unknown => WARN,
    };
    Styled::new(style, status)
}
