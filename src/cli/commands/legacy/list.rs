//! `tokenrotor legacy list`

use std::{collections::BTreeSet, sync::Arc};

use chrono::TimeDelta;

use super::selection::{FilterArgs, SearchArgs};
use crate::{
    cli::{
        output::{self, BAD, Grade, Output, Styled, Terminal, WARN, cell, count, header},
        session::Globals,
    },
    cluster::Connection,
    legacy::NextStep,
    rbac::privilege::Privilege,
    time::{Time, stamp},
    workflows::{
        Error,
        legacy::{
            self,
            contexts::{Listing, Query},
            list::{self, Entry, doubts},
        },
    },
};

const TITLES: [&str; 8] = ["SECRET", "ACCOUNT", "AGE", "RIGHTS", "LAST USED", "USED BY", "MADE BY", "NEXT"];

#[derive(Debug, clap::Args)]
pub struct Args {
    #[command(flatten)]
    filter: FilterArgs,

    /// List every cluster of the kubeconfig; exit with 1 if one could not be listed
    #[arg(long)]
    all_contexts: bool,

    #[command(flatten)]
    search: SearchArgs,

    #[command(flatten)]
    output: Output,
}

pub async fn run(globals: &Globals, args: Args) -> Result<(), Error> {
    if args.all_contexts {
        return run_everywhere(globals, args).await;
    }
    let Args { filter, search, output, .. } = args;
    let (session, filter) = (globals.connect().await?, filter.filter());
    let entries = list::run(&session, &filter, search.search()).await?;
    let scope = format!("{} on the cluster {}", filter.describe(&session), session.cluster.url());
    if output.encoding.is_some() {
        doubts(&entries).iter().for_each(|doubt| output::warn(doubt));
    }
    output.print(&entries, || render(&entries, &scope, &globals.connection, session.cluster.now()))
}

async fn run_everywhere(globals: &Globals, Args { filter, search, output, .. }: Args) -> Result<(), Error> {
    if globals.connection.context.is_some() {
        return Err(Error::wrong_call("pass --context or --all-contexts, and not both"));
    }
    let (filter, namespace) = (&filter.filter(), globals.namespace()?);
    let query = Query { filter, search: search.search(), namespace, progress: Arc::new(Terminal) };
    let listings = query.run(&globals.connection.all_contexts()?).await?;
    if output.encoding.is_some() {
        doubts_of_each(&listings).for_each(|(_, doubt)| output::warn(&doubt));
    }
    output
        .print(&listings, || render_each(&listings, &filter.describe_in(namespace), &globals.connection))?;
    Error::unless(listings.iter().all(|listing| listing.found.is_ok()))
}

fn doubts_of_each(listings: &[Listing]) -> impl Iterator<Item = (Grade, String)> {
    listings.iter().flat_map(|Listing { context, found }| match found {
        Ok(found) => doubts(&found.entries)
            .iter()
            .map(|doubt| (Grade::Warning, format!("{context}: {doubt}")))
            .collect(),
        Err(error) => vec![(Grade::Failed, format!("{context} is unknown: {error}"))],
    })
}

fn render_each(listings: &[Listing], scope: &str, connection: &Connection) -> Styled {
    let (mut rows, mut all, mut unknown) =
        (vec![[header(["CLUSTER"]), header(TITLES)].concat()], Vec::new(), 0);
    for Listing { context, found } in listings {
        let named = |cells: Vec<Styled>| [vec![Styled::from(context)], cells].concat();
        let only = |first| named([vec![first], vec![cell(None::<&str>); TITLES.len() - 1]].concat());
        match found {
            Ok(found) if found.entries.is_empty() => rows.push(only("none".into())),
            Ok(found) => {
                rows.extend(found.entries.iter().map(|entry| named(row(entry, found.now))));
                let connection = Connection { context: Some(context.clone()), ..connection.clone() };
                all.extend(found.entries.iter().map(|entry| (entry, connection.clone())));
            }
            Err(_) => {
                rows.push(only(Styled::new(WARN, "unknown")));
                unknown += 1;
            }
        }
    }
    all.sort_by_key(|(entry, _)| entry.urgency());
    let unknown_ones = if unknown > 0 { format!(", with {unknown} more unknown") } else { String::new() };
    let scope = format!("{scope} on {}{unknown_ones}", count(listings.len() - unknown, "cluster"));
    let doubts = doubts_of_each(listings).map(|(grade, doubt)| grade.line(&doubt));
    Styled::table(rows) + Styled::line("") + summary(&all, &scope, doubts.collect())
}

fn render(entries: &[Entry], scope: &str, connection: &Connection, now: Time) -> Styled {
    match entries {
        [] => Styled::line(format!("There are no legacy tokens {scope}.")),
        _ => {
            let all = Vec::from_iter(entries.iter().map(|entry| (entry, connection.clone())));
            let doubts = doubts(entries).into_iter().map(|doubt| Grade::Warning.line(&doubt));
            table(entries, now) + Styled::line("") + summary(&all, scope, doubts.collect())
        }
    }
}

fn row(entry @ Entry { secret, last_use, rights, users, .. }: &Entry, now: Time) -> Vec<Styled> {
    let rights = match rights.privilege {
        Some(Privilege::ClusterAdmin) => Styled::new(BAD, rights),
        Some(Privilege::ReadsOnly) => rights.to_string().into(),
        _ => Styled::new(WARN, rights),
    };
    let last_use = match (secret.is_disabled, secret.was_tried) {
        (true, true) => Styled::new(WARN, format!("disabled, tried {last_use}")),
        (true, false) => format!("{last_use}, disabled").into(),
        (false, _) if secret.is_revived() == Some(true) => Styled::new(BAD, format!("{last_use}, revived")),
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
        advice(entry).step.into(),
    ]
}

fn table(entries: &[Entry], now: Time) -> Styled {
    Styled::table([header(TITLES)].into_iter().chain(entries.iter().map(|entry| row(entry, now))))
}

/// What is at stake, and for each next step the command for the worst token that needs it.
fn summary(entries: &[(&Entry, Connection)], scope: &str, doubts: Styled) -> Styled {
    let tally = |what: &str, is_counted: &dyn Fn(&Entry) -> bool| {
        Some(entries.iter().filter(|(entry, _)| is_counted(entry)).count())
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
    if entries.is_empty() {
        return stake + doubts;
    }

    let mut seen = BTreeSet::new();
    let steps = entries.iter().filter(|(entry, _)| seen.insert(advice(entry))).map(|(entry, connection)| {
        let Advice { step, verb, why } = advice(entry);
        let command = legacy::command(verb, &entry.secret.key, connection);
        Styled::line(format!("{step}: {why}:")) + Styled::line(format!("  {command}"))
    });
    let caveat = Styled::line(
        "They never expire. USED BY cannot show users outside the cluster, but LAST USED counts them.",
    );
    let revivals = entries.iter().filter_map(|(Entry { secret, .. }, _)| {
        let retired_at = stamp(secret.retired_at().filter(|_| !secret.is_disabled)?);
        Some(Grade::Failed.line(&format!(
            "the token of Secret {} was retired at {retired_at}, and works again",
            secret.key
        )))
    });
    stake + caveat + revivals.collect::<Styled>() + doubts + Styled::line("") + steps.collect::<Styled>()
}

/// A token's next step, in words.
#[derive(Eq, Ord, PartialEq, PartialOrd)]
struct Advice {
    /// As the column NEXT shows it.
    step: &'static str,
    /// The subcommand of `legacy` that takes the step.
    verb: &'static str,
    why: &'static str,
}

fn advice(entry: &Entry) -> Advice {
    let (step, verb, why) = match entry.next {
        NextStep::Enable => {
            ("enable", "enable", "Someone still tries it. Find out who, or let it work again")
        }
        NextStep::Migrate => ("migrate", "migrate", "It is in use. Give its users a token that rotates"),
        NextStep::Switch => {
            ("switch", "migrate", "Its account has a rotation. See what its users must change")
        }
        NextStep::Disable => ("disable", "disable", "Once its users have moved, try life without it"),
        NextStep::Retire if entry.secret.retired_at().is_some() => {
            ("retire", "retire", "It was retired before. Stop whatever keeps its Secret, and kill it again")
        }
        NextStep::Retire => ("retire", "retire", "When it has gone untried for long enough, kill it"),
        NextStep::Replace => (
            "replace",
            "retire",
            "Its platform uses it. Do not disable it, but have the platform make another",
        ),
        NextStep::Keep => {
            ("keep", "retire", "Rancher uses it, and would make another legacy token. Only if it has leaked")
        }
    };
    Advice { step, verb, why }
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
        api::names::ObjectKey,
        legacy::{LastUse, LegacyAccount, LegacySecret, Platform},
        rbac::privilege::Rights,
        token::Token,
        workflows::legacy::{
            contexts::Found,
            users::{Holder, Users},
        },
    };

    fn now() -> Time {
        "2030-01-01T00:00:00Z".parse().unwrap()
    }

    fn entries() -> [Entry; 3] {
        let entry = |name: &str, privilege, last_use, users, next| {
            let annotations = json!({"kubernetes.io/service-account.name": name});
            let metadata = json!({"namespace": "ci", "name": format!("{name}-token"), "annotations": annotations, "creationTimestamp": "2028-01-01T00:00:00Z"});
            let rights = Rights { privilege, is_exact: Option::is_some(&privilege), is_cluster_admin: None };
            let mut secret: LegacySecret = serde_json::from_value(json!({"metadata": metadata})).unwrap();
            secret.consult(None);
            Entry { secret, last_use, rights, users, next }
        };
        let day = "2029-12-30".parse().unwrap();
        let copy = Holder { key: ObjectKey::new("argocd", "prod"), is_opaque: true };
        let copied = Users { copies: vec![copy], ..Users::default() };
        let unknown = Users { unknown: vec!["Pods".to_owned()], ..Users::default() };
        [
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
        ]
    }

    #[test]
    fn the_list_ends_with_a_command_for_each_next_step() {
        insta::assert_snapshot!(
            render(&entries(), "in the namespace ci", &Connection::default(), now()).unstyled()
        );
    }

    #[test]
    fn a_revived_token_and_those_of_platforms_have_their_own_advice() {
        let token = Token::with_claims(&json!({
            "sub": "system:serviceaccount:ci:argocd-manager",
            "kubernetes.io/serviceaccount/secret.name": "argocd-manager-token",
        }));
        let account = serde_json::from_value(LegacyAccount::retirement_patch(&token, now())).unwrap();
        let [mut revived, mut of_openshift, mut of_rancher] = entries();
        revived.secret.token = Some(token);
        revived.secret.consult(Some(&account));
        of_openshift.secret.platform = Some(Platform::OpenShift);
        of_rancher.secret.platform = Some(Platform::Rancher);
        let entries = [revived, of_openshift, of_rancher].map(|entry| Entry {
            next: NextStep::of(&entry.secret, entry.last_use, false, false, now()),
            ..entry
        });
        insta::assert_snapshot!(
            render(&entries, "in the namespace ci", &Connection::default(), now()).unstyled()
        );
    }

    #[test]
    fn each_row_names_its_cluster_and_one_that_was_not_reached_is_unknown() {
        let [admin, deployer, reader] = entries();
        let found = |entries| Ok(Found { server: "https://k8s".into(), entries, now: now() });
        let listings = [
            ("dev", found(vec![reader])),
            ("edge", Err(Error::failed("no route to host"))),
            ("new", found(Vec::new())),
            ("prod eu", found(vec![admin, deployer])),
        ];
        let listings = listings.map(|(context, found)| Listing { context: context.into(), found });
        insta::assert_snapshot!(
            render_each(&listings, "in any namespace", &Connection::default()).unstyled()
        );
    }
}
