//! `tokenrotor legacy list`

use std::collections::BTreeSet;

use chrono::TimeDelta;

use super::selection::{FilterArgs, SearchArgs};
use crate::{
    cli::{
        output::{self, BAD, Grade, Output, Styled, WARN, cell, count, header},
        session::Globals,
    },
    cluster::Connection,
    legacy::NextStep,
    rbac::privilege::Privilege,
    time::Time,
    workflows::{
        Error,
        legacy::{
            self,
            list::{self, Entry, doubts},
        },
    },
};

#[derive(Debug, clap::Args)]
pub struct Args {
    #[command(flatten)]
    filter: FilterArgs,

    #[command(flatten)]
    search: SearchArgs,

    #[command(flatten)]
    output: Output,
}

pub async fn run(globals: &Globals, Args { filter, search, output }: Args) -> Result<(), Error> {
    let (session, filter) = (globals.connect().await?, filter.filter());
    let entries = list::run(&session, &filter, search.search()).await?;
    let scope = format!("{} on the cluster {}", filter.describe(&session), session.cluster.url());
    if output.encoding.is_some() {
        doubts(&entries).iter().for_each(|doubt| output::warn(doubt));
    }
    output.print(&entries, || render(&entries, &scope, &globals.connection, session.cluster.now()))
}

fn render(entries: &[Entry], scope: &str, connection: &Connection, now: Time) -> Styled {
    match entries {
        [] => Styled::line(format!("There are no legacy tokens {scope}.")),
        _ => table(entries, now) + Styled::line("") + summary(entries, scope, connection),
    }
}

fn row(Entry { secret, last_use, rights, users, next }: &Entry, now: Time) -> Vec<Styled> {
    let rights = match rights.privilege {
        Some(Privilege::ClusterAdmin) => Styled::new(BAD, rights),
        Some(Privilege::ReadsOnly) => rights.to_string().into(),
        _ => Styled::new(WARN, rights),
    };
    let last_use = match (secret.is_disabled, secret.was_tried) {
        (true, true) => Styled::new(WARN, format!("disabled, tried {last_use}")),
        (true, false) => format!("{last_use}, disabled").into(),
        (false, _) => last_use.to_string().into(),
    };
    let used_by = match (users.names().as_slice(), users.unknown.is_empty()) {
        ([], true) => None,
        ([], false) => Some("unknown".to_owned()),
        ([one], _) => Some(one.clone()),
        ([first, more @ ..], _) => Some(format!("{first} +{}", more.len())),
    };
    vec![
        secret.key.to_string().into(),
        Styled::from(&secret.account.name),
        age(now - secret.created_at).into(),
        rights,
        last_use,
        cell(used_by),
        cell(secret.creator.as_ref().map(|creator| &creator.tool)),
        explain(*next).0.into(),
    ]
}

fn table(entries: &[Entry], now: Time) -> Styled {
    let titles = header(["SECRET", "ACCOUNT", "AGE", "RIGHTS", "LAST USED", "USED BY", "MADE BY", "NEXT"]);
    Styled::table([titles].into_iter().chain(entries.iter().map(|entry| row(entry, now))))
}

/// What is at stake, and for each next step the command for the worst token that needs it.
fn summary(entries: &[Entry], scope: &str, connection: &Connection) -> Styled {
    let tally = |what: &str, is_counted: &dyn Fn(&Entry) -> bool| {
        Some(entries.iter().filter(|entry| is_counted(entry)).count())
            .filter(|&it| it > 0)
            .map(|it| format!("{it} {what}"))
    };
    let tallies = [
        tally("with cluster-admin", &|entry| entry.rights.privilege == Some(Privilege::ClusterAdmin)),
        tally("that can escalate", &|entry| entry.rights.privilege == Some(Privilege::Escalates)),
        tally("that can read Secrets", &|entry| entry.rights.privilege == Some(Privilege::ReadsSecrets)),
        tally("disabled", &|entry| entry.secret.is_disabled),
    ];
    let tallies: String = tallies.into_iter().flatten().map(|tally| format!("; {tally}")).collect();
    let stake = Styled::line(format!("{} {scope}{tallies}.", count(entries.len(), "legacy token")));

    let mut seen = BTreeSet::new();
    let steps = entries.iter().filter(|entry| seen.insert(entry.next)).map(|entry| {
        let (name, verb, why) = explain(entry.next);
        let command = legacy::command(verb, &entry.secret.key, connection);
        Styled::line(format!("{name}: {why}:")) + Styled::line(format!("  {command}"))
    });
    let doubts = doubts(entries).into_iter().map(|doubt| Grade::Warning.line(&doubt));
    let caveat = Styled::line(
        "They never expire. USED BY cannot show users outside the cluster, but LAST USED counts them.",
    );
    stake + caveat + doubts.collect::<Styled>() + Styled::line("") + steps.collect::<Styled>()
}

/// Its name, its command, and why.
fn explain(step: NextStep) -> (&'static str, &'static str, &'static str) {
    match step {
        NextStep::Enable => {
            ("enable", "enable", "Someone still tries it. Find out who, or let it work again")
        }
        NextStep::Migrate => ("migrate", "migrate", "It is in use. Give its users a token that rotates"),
        NextStep::Switch => {
            ("switch", "migrate", "Its account has a rotation. See what its users must change")
        }
        NextStep::Disable => ("disable", "disable", "Once its users have moved, try life without it"),
        NextStep::Retire => ("retire", "retire", "When it has gone untried for long enough, kill it"),
    }
}

fn age(span: TimeDelta) -> String {
    match span.num_hours() {
        ..1 => format!("{}m", span.num_minutes().max(0)),
        hours @ 1..48 => format!("{hours}h"),
        _ => format!("{}d", span.num_days()),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::{
        api::names::ObjectKey, legacy::LastUse, rbac::privilege::Rights, workflows::legacy::users::Users,
    };

    #[test]
    fn the_list_ends_with_a_command_for_each_next_step() {
        let entry = |name: &str, privilege, last_use, users, next| {
            let annotations = json!({"kubernetes.io/service-account.name": name});
            let metadata = json!({"namespace": "ci", "name": format!("{name}-token"), "annotations": annotations, "creationTimestamp": "2028-01-01T00:00:00Z"});
            let rights = Rights { privilege, is_exact: Option::is_some(&privilege), is_cluster_admin: None };
            Entry {
                secret: serde_json::from_value(json!({"metadata": metadata})).unwrap(),
                last_use,
                rights,
                users,
                next,
            }
        };
        let day = "2029-12-30".parse().unwrap();
        let copied = Users { copies: vec![ObjectKey::new("argocd", "prod")], ..Users::default() };
        let unknown = Users { unknown: vec!["Pods".to_owned()], ..Users::default() };
        let entries = [
            entry(
                "argocd-manager",
                Some(Privilege::ClusterAdmin),
                LastUse::On(day),
                copied,
                NextStep::Migrate,
            ),
            entry(
                "deployer",
                Some(Privilege::Escalates),
                LastUse::NotSince(day),
                Users::default(),
                NextStep::Disable,
            ),
            entry("reader", None, LastUse::On(day), unknown, NextStep::Disable),
        ];
        let now = "2030-01-01T00:00:00Z".parse().unwrap();
        insta::assert_snapshot!(
            render(&entries, "in the namespace ci", &Connection::default(), now).unstyled()
        );
    }
}
