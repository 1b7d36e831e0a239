//! `tokenrotor legacy list`

use std::{cmp::Reverse, collections::BTreeSet};

use chrono::{NaiveDate, TimeDelta};
use serde::Serialize;
use serde_json::{Value, json};

use super::{
    plan::LATELY,
    rights::{self, Rights},
    selection::{Chosen, Filter, UNKNOWN_USE},
    users::{Search, Users},
};
use crate::{
    api::names::ObjectKey,
    cli::{
        legacy,
        output::{self, BAD, Grade, Output, Spinner, Styled, WARN, cell, count, header, some_of},
        session::Globals,
    },
    cluster::Connection,
    legacy::{LastUse, LegacySecret},
    rbac::privilege::Privilege,
    time::Time,
    workflows::{Error, session::Session},
};

#[derive(Debug, clap::Args)]
pub struct Args {
    #[command(flatten)]
    filter: Filter,

    #[command(flatten)]
    search: Search,

    #[command(flatten)]
    output: Output,
}

struct Entry<'a> {
    secret: &'a LegacySecret,
    last_use: LastUse,
    rights: Rights,
    users: Users,
    next: Step,
}

#[derive(Clone, Copy, Debug, Eq, Ord, PartialEq, PartialOrd, Serialize)]
#[serde(rename_all = "lowercase")]
enum Step {
    Enable,
    Migrate,
    Switch,
    Disable,
    Retire,
}

pub async fn run(globals: &Globals, Args { filter, search, output }: Args) -> Result<(), Error> {
    let (session, spinner) = (globals.connect().await?, Spinner::start());
    let Chosen { secrets, tracked_since, .. } = filter.fetch(&session, &spinner).await?;
    let (rights, users, rotated) = tokio::join!(
        rights::review(&session.cluster, secrets.iter().map(|secret| &secret.account).collect(), &spinner),
        search.run(&session.cluster, &secrets, &spinner),
        rotated_accounts(&session, filter.namespace(&session)),
    );
    drop(spinner);

    let now = session.cluster.now();
    let entries = secrets.iter().zip(users).map(|(secret, users)| {
        let (account, last_use) = (&secret.account, secret.last_use(tracked_since));
        let next = Step::after(secret, last_use, &users, rotated.contains(account), now);
        Entry { secret, last_use, rights: rights.get(account).copied().unwrap_or_default(), users, next }
    });
    let mut entries: Vec<Entry> = entries.collect();
    entries.sort_by_key(Entry::urgency);

    let scope = format!("{} on the cluster {}", filter.describe(&session), session.cluster.url());
    if output.encoding.is_some() {
        doubts(&entries).iter().for_each(|doubt| output::warn(doubt));
    }
    output.print(&Json(&entries), || match entries.is_empty() {
        true => Styled::line(format!("There are no legacy tokens {scope}.")),
        false => table(&entries, now) + Styled::line("") + summary(&entries, &scope, &globals.connection),
    })
}

/// Empty without the CRD, or without the right to see rotations.
async fn rotated_accounts(session: &Session, namespace: Option<&str>) -> BTreeSet<ObjectKey> {
    let listed = session.list(namespace, None).await.unwrap_or_default();
    let specs = listed.into_iter().filter_map(|listed| listed.rotation.spec.ok());
    specs.filter(|spec| spec.cluster.is_none()).map(|spec| spec.service_account).collect()
}

impl Step {
    fn after(secret: &LegacySecret, last_use: LastUse, users: &Users, has_rotation: bool, now: Time) -> Self {
        let is_named = !users.names().is_empty();
        let was_used_lately = matches!(last_use, LastUse::On(_)) && !last_use.is_longer_ago(LATELY, now);
        match () {
            () if secret.was_tried && secret.is_disabled => Self::Enable,
            () if is_named && has_rotation => Self::Switch,
            () if is_named => Self::Migrate,
            () if secret.is_disabled => Self::Retire,
            () if was_used_lately && !has_rotation => Self::Migrate,
            () => Self::Disable,
        }
    }

    /// Its name, its command, and why.
    fn explain(self) -> (&'static str, &'static str, &'static str) {
        match self {
            Self::Enable => {
                ("enable", "enable", "Someone still tries it. Find out who, or let it work again")
            }
            Self::Migrate => ("migrate", "migrate", "It is in use. Give its users a token that rotates"),
            Self::Switch => {
                ("switch", "migrate", "Its account has a rotation. See what its users must change")
            }
            Self::Disable => ("disable", "disable", "Once its users have moved, try life without it"),
            Self::Retire => ("retire", "retire", "When it has gone untried for long enough, kill it"),
        }
    }
}

impl Entry<'_> {
    /// Tokens that work, before disabled ones; then by rights, where unknown ones may be the most.
    fn urgency(&self) -> (bool, Reverse<(Privilege, bool)>, Reverse<LastUse>) {
        let privilege = self.rights.privilege.unwrap_or(Privilege::Writes);
        let is_quiet = self.secret.is_disabled && !self.secret.was_tried;
        (is_quiet, Reverse((privilege, !self.rights.is_exact)), Reverse(self.last_use))
    }

    fn row(&self, now: Time) -> Vec<Styled> {
        let Self { secret, last_use, rights, users, next } = self;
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
            cell(secret.maker.as_ref().map(|maker| &maker.tool)),
            next.explain().0.into(),
        ]
    }

    fn json(&self) -> Value {
        let Self { secret, last_use, rights, users, next } = self;
        let workloads = users.workloads.iter().map(|(kind, workload)| {
            let via = BTreeSet::from_iter(workload.references.iter().map(|reference| reference.via));
            json!({"kind": kind, "namespace": workload.key.namespace, "name": workload.key.name, "via": via})
        });
        let copies = users.copies.iter().map(
            |key| json!({"kind": "Secret", "namespace": key.namespace, "name": key.name, "via": ["copy"]}),
        );
        let used_by: Vec<Value> = workloads.chain(copies).collect();
        let not_used_since: Option<&NaiveDate> =
            if let LastUse::NotSince(day) = last_use { Some(day) } else { None };
        json!({
            "namespace": secret.key.namespace,
            "name": secret.key.name,
            "serviceAccount": secret.account.name,
            "createdAt": secret.created_at,
            "lastUsed": secret.last_used,
            "notUsedSince": not_used_since,
            "disabled": secret.is_disabled,
            "disabledSince": secret.disabled_since,
            "tried": secret.was_tried,
            "clusterAdmin": rights.is_cluster_admin,
            "rights": rights.privilege,
            "mayHaveMoreRights": !rights.is_exact,
            "usedBy": (!used_by.is_empty() || users.unknown.is_empty()).then_some(used_by),
            "usedByUnknown": users.unknown,
            "madeBy": secret.maker,
            "next": next,
        })
    }
}

/// Builds one entry's JSON at a time, and only if it is asked for.
struct Json<'a>(&'a [Entry<'a>]);

impl Serialize for Json<'_> {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(self.0.iter().map(Entry::json))
    }
}

fn table(entries: &[Entry<'_>], now: Time) -> Styled {
    let titles = header(["SECRET", "ACCOUNT", "AGE", "RIGHTS", "LAST USED", "USED BY", "MADE BY", "NEXT"]);
    Styled::table([titles].into_iter().chain(entries.iter().map(|entry| entry.row(now))))
}

/// What is at stake, and for each next step the command for the worst token that needs it.
fn summary(entries: &[Entry<'_>], scope: &str, connection: &Connection) -> Styled {
    let tally = |what: &str, is_counted: &dyn Fn(&Entry<'_>) -> bool| {
        Some(entries.iter().filter(|entry| is_counted(entry)).count())
            .filter(|&it| it > 0)
            .map(|it| format!("{it} {what}"))
    };
    let tallies = [
        tally("with cluster-admin", &|entry| entry.rights.privilege == Some(Privilege::ClusterAdmin)),
        tally("that can read Secrets", &|entry| entry.rights.privilege == Some(Privilege::ReadsSecrets)),
        tally("disabled", &|entry| entry.secret.is_disabled),
    ];
    let tallies: String = tallies.into_iter().flatten().map(|tally| format!("; {tally}")).collect();
    let stake = Styled::line(format!("{} {scope}{tallies}.", count(entries.len(), "legacy token")));

    let mut seen = BTreeSet::new();
    let steps = entries.iter().filter(|entry| seen.insert(entry.next)).map(|entry| {
        let (name, verb, why) = entry.next.explain();
        let command = legacy::command(verb, &entry.secret.key, connection);
        Styled::line(format!("{name}: {why}:")) + Styled::line(format!("  {command}"))
    });
    let doubts = doubts(entries).into_iter().map(|doubt| Grade::Warning.line(&doubt));
    let caveat = Styled::line(
        "They never expire. USED BY cannot show users outside the cluster, but LAST USED counts them.",
    );
    stake + caveat + doubts.collect::<Styled>() + Styled::line("") + steps.collect::<Styled>()
}

fn doubts(entries: &[Entry<'_>]) -> Vec<String> {
    let unlisted: BTreeSet<&String> = entries.iter().flat_map(|entry| &entry.users.unknown).collect();
    let rights = entries.iter().any(|entry| !entry.rights.is_exact).then(|| {
        "some rights are unknown: it takes the right to review access, and to list every role and binding"
            .to_owned()
    });
    let uses = entries.iter().any(|entry| entry.last_use == LastUse::Unknown);
    let users = (!unlisted.is_empty())
        .then(|| format!("some users are unknown, since these could not be listed: {}", some_of(unlisted)));
    rights
        .into_iter()
        .chain(uses.then(|| format!("some last uses are unknown: {UNKNOWN_USE}")))
        .chain(users)
        .collect()
}

fn age(span: TimeDelta) -> String {
    match span.num_hours() {
        ..1 => format!("{}m", span.num_minutes().max(0)),
        hours @ 1..48 => format!("{hours}h"),
        _ => format!("{}d", span.num_days()),
    }
}
