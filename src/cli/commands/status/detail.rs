//! One rotation in full.

use super::{coloured, readiness, timeline, troubles};
use crate::{
    api::{ConditionStatus, RequestKind},
    cli::{
        legacy::LegacyTokens,
        liveness::{self, Objection},
        output::{BOLD, Grade, Styled, relative},
        retired,
    },
    cluster::Cluster,
    rotation::{
        Rotation,
        spec::{Opening, Windows},
    },
    time::{Time, stamp},
    workflows::stored_tokens,
};

/// What the command sees for itself, with the caller's rights.
pub struct Findings {
    objection: Option<Objection>,
    has_expired: bool,
    legacy_tokens: Option<String>,
}

impl Findings {
    /// `issuer` is the cluster of the ServiceAccount, if the caller can reach it.
    pub async fn gather(home: &Cluster, issuer: Option<&Cluster>, rotation: &Rotation, now: Time) -> Self {
        let current = rotation.status.current.as_ref();
        let has_expired = current.is_some_and(|current| current.expires_at <= now);
        let Some(issuer) = issuer else { return Self { objection: None, has_expired, legacy_tokens: None } };
        let objection = async {
            let named = current.filter(|_| !has_expired)?;
            let issued = stored_tokens::read_current(home, rotation).await.ok().flatten();
            liveness::challenge(issuer, rotation, named, issued.as_ref()).await
        };
        let account = rotation.spec.as_ref().ok().map(|spec| &spec.service_account);
        let (objection, legacy) = tokio::join!(objection, LegacyTokens::find(issuer, account));
        Self { objection, has_expired, legacy_tokens: account.and_then(|account| legacy.warning(account)) }
    }

    pub fn problems(&self) -> impl Iterator<Item = (Grade, &str)> {
        let objection = self.objection.iter().map(|objection| match objection {
            Objection::Dead(cause) => (Grade::Failed, cause.as_str()),
            Objection::ProbablyDead(doubt) | Objection::ProbablyAlive(doubt) => {
                (Grade::Warning, doubt.as_str())
            }
        });
        objection.chain(self.legacy_tokens.iter().map(|warning| (Grade::Warning, warning.as_str())))
    }

    fn readiness(&self, rotation: &Rotation) -> Styled {
        let published = readiness(rotation);
        let seen = match self.objection {
            _ if published != ConditionStatus::True => published,
            _ if self.has_expired => ConditionStatus::False,
            Some(Objection::Dead(_)) => ConditionStatus::False,
            Some(Objection::ProbablyDead(_)) => ConditionStatus::Unknown,
            Some(Objection::ProbablyAlive(_)) | None => published,
        };
        coloured(seen) + if seen == published { "" } else { " (the operator has not noticed: see Problems)" }
    }
}

pub fn render(rotation: &Rotation, findings: &Findings, now: Time) -> Styled {
    let status = &rotation.status;
    let mut facts =
        vec![("Rotation:", Styled::new(BOLD, rotation.key())), ("Ready:", findings.readiness(rotation))];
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

    let published = troubles(rotation, now);
    let published = published.iter().map(|(grade, message)| (*grade, message.as_str()));
    let mut problems: Vec<_> = findings.problems().chain(published).collect();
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
        status.targets.iter().filter(|target| target.state != crate::api::TargetState::Failed).filter_map(
            |target| Some(Styled::line(format!("{}: {}", target.name, target.message.as_ref()?))),
        );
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
    let credential_ids = status.current.iter().chain(&status.previous).filter_map(|token| {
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
        if rotation.is_suspended() {
            events
                .push((current.expires_at, format!("revision {} expires, unless resumed", current.revision)));
        }
    }
    events.sort();
    let row = |(at, event): (Time, String)| {
        let overdue = if at < now { " (overdue)" } else { "" };
        vec![relative(at, now).into(), stamp(at).into(), (event + overdue).into()]
    };
    events.into_iter().map(row).collect()
}
