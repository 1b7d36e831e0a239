//! One rotation in full.

use super::{overview::coloured, timeline};
use crate::{
    api::{RequestKind, TargetState},
    cli::{
        output::{BOLD, Styled, relative},
        retired,
    },
    rotation::{
        Rotation,
        spec::{Opening, Windows},
    },
    time::{Time, stamp},
    workflows::status::{self, LiveCheck},
};

pub fn render(rotation: &Rotation, seen: &LiveCheck, now: Time) -> Styled {
    let status = &rotation.status;
    let readiness = seen.readiness(rotation);
    let note = if rotation.is_over() {
        " (it has ended)"
    } else if readiness == status::readiness(rotation) {
        ""
    } else {
        " (the operator has not noticed: see Problems)"
    };
    let mut facts =
        vec![("Rotation:", Styled::new(BOLD, rotation.key())), ("Ready:", coloured(readiness) + note)];
    if let Ok(spec) = &rotation.spec {
        facts.push((
            "ServiceAccount:",
            match &spec.cluster {
                Some(cluster) => format!("{} on the cluster {cluster}", spec.service_account).into(),
                None => Styled::from(&spec.service_account.name),
            },
        ));
        facts.push(("Binding:", spec.binding.to_string().into()));
    }
    facts.extend(rotation.spec.iter().flat_map(|spec| windows(&spec.windows, now)));
    facts.extend(status.granted_lifetime.map(|lifetime| ("Lifetime:", lifetime.to_string().into())));
    facts.extend(
        status.ends_at.map(|end| ("End:", format!("{} ({})", stamp(end), relative(end, now)).into())),
    );
    for (label, signature) in [("Granted by:", &status.granted_by), ("Suspended by:", &status.suspended_by)] {
        facts.extend(signature.as_ref().map(|signature| (label, signature.requester.to_string().into())));
    }

    let published = status::problems(rotation, now);
    let published = published.iter().map(|(grade, message)| (*grade, message.as_str()));
    let mut problems: Vec<_> = seen.problems().chain(published).collect();
    problems.sort_by_key(|(grade, _)| std::cmp::Reverse(*grade));
    let problems = problems.into_iter().map(|(grade, message)| grade.line(message));
    let targets = status.targets.iter().map(|target| {
        let revision =
            target.revision.map_or("no token".to_owned(), |revision| format!("revision {revision}"));
        vec![
            format!("{}/{}", target.namespace, target.name).into(),
            revision.into(),
            Styled::from(target.state.to_string()),
        ]
    });
    // A failed target's message is already among the problems.
    let waits =
        status.targets.iter().filter(|target| target.state != TargetState::Failed).filter_map(|target| {
            Some(Styled::line(format!("{}: {}", target.name, target.message.as_ref()?)))
        });
    let requests = RequestKind::ALL.into_iter().filter_map(|kind| {
        let request = status.requests.get(kind)?;
        Some(vec![kind.to_string().into(), request.result.to_string().into(), Styled::from(&request.message)])
    });
    let requesters = RequestKind::ALL.into_iter().filter_map(|kind| {
        Some(Styled::line(format!(
            "{kind} was requested by {}",
            status.requests.get(kind)?.requester.as_ref()?
        )))
    });
    let credential_ids = status.in_use().filter_map(|token| {
        Some(vec![format!("rev {}", token.revision).into(), token.credential_id.as_ref()?.into()])
    });
    let sections: [(_, Styled); _] = [
        ("Problems", problems.collect()),
        ("Tokens", timeline::render(status, now)),
        ("Credential IDs", Styled::table(credential_ids)),
        ("Next", Styled::table(agenda(rotation, now))),
        ("Targets", Styled::table(targets) + waits.collect::<Styled>()),
        ("Requests", Styled::table(requests) + requesters.collect::<Styled>()),
        ("History", retired::table(status.history.iter().map(|record| (None, record)), false)),
    ];
    let sections = sections
        .into_iter()
        .filter(|(_, body)| !body.is_empty())
        .map(|(title, body)| Styled::line("") + Styled::line(Styled::new(BOLD, title)) + body.indented());
    Styled::table(facts.into_iter().map(|(label, value)| vec![label.into(), value]))
        + sections.collect::<Styled>()
}

fn windows(windows: &Windows, now: Time) -> impl Iterator<Item = (&'static str, Styled)> {
    let when = move |opening: Opening<'_>, time| {
        format!("{} ({}, {})", opening.window.local(time), stamp(time), relative(time, now)).into()
    };
    let open = windows.open_or_last(now).filter(|opening| now < opening.end);
    let open = open.map(|opening| ("Window open until:", when(opening, opening.end)));
    open.into_iter().chain(windows.after(now).map(|opening| ("Next window:", when(opening, opening.start))))
}

fn agenda(rotation: &Rotation, now: Time) -> Vec<Vec<Styled>> {
    let row = |(at, event): (Time, String)| {
        let overdue = if at < now { " (overdue)" } else { "" };
        vec![relative(at, now).into(), stamp(at).into(), (event + overdue).into()]
    };
    status::upcoming(rotation).into_iter().map(row).collect()
}
