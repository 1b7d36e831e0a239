//! `tokenrotor cluster import`

use std::collections::BTreeSet;

use super::shared::interruption;
use crate::{
    api::{Duration, names::ObjectKey},
    cli::{
        commands::legacy::retire,
        confirm::confirm,
        operator::Install,
        output::{self, Grade, List, Output, Styled, cell, count, header},
        session::Globals,
        wait::WaitArgs,
    },
    hub::parse_hub_name,
    workflows::{
        Error,
        import::{Entry, Import, Outcome, Replaced, Request},
        retire::SecretResult,
    },
};

#[derive(Debug, clap::Args)]
pub struct Args {
    /// Only the cluster Secrets with these labels, such as env=staging
    #[arg(short = 'l', long, value_name = "SELECTOR")]
    selector: Option<String>,

    /// Look at each cluster and show the plan, but change nothing
    #[arg(long)]
    dry_run: bool,

    /// End by retiring each legacy token that Argo CD had, with proof
    #[arg(long)]
    retire: bool,

    /// How long Argo CD gets to take a new token and finish its syncs, before the legacy one is retired
    #[arg(long, value_name = "DURATION", default_value = "1m", requires = "retire")]
    retire_after: Duration,

    /// Do not ask
    #[arg(short, long)]
    yes: bool,

    /// This hub's name on the remotes [default: derived from the hub's ID]
    #[arg(long, value_name = "NAME", value_parser = parse_hub_name)]
    hub: Option<String>,

    #[command(flatten)]
    install: Install,

    #[command(flatten)]
    wait: WaitArgs,

    #[command(flatten)]
    output: Output,
}

pub async fn run(globals: &Globals, args: Args) -> Result<(), Error> {
    args.output.reserve_stdout();
    let session = globals.connect().await?;
    let request = Request {
        selector: args.selector,
        hub_name: args.hub,
        credential_namespace: args.install.credential_namespace(),
        operator: args.install.operator(),
        retire_after: args.retire.then_some(args.retire_after),
    };
    let import = Import::prepare(&request, &session, args.wait.waiter()).await?;
    let entries = match question(&import.entries, args.retire).filter(|_| !args.dry_run) {
        Some(action) => {
            output::prompt(render(&import.entries, args.retire));
            confirm(&format!("on {}, {action}", session.handle()), args.yes)?;
            import.run(interruption()).await
        }
        None => import.entries,
    };
    args.output.print(&List::of(&entries), || render(&entries, args.retire))?;
    if args.output.encoding.is_some() {
        output::prompt(retire::caveats(&retirements(&entries)));
    }
    Error::unless(entries.iter().all(Entry::went_well))
}

/// Completes "this would". Nothing if there is nothing to do.
fn question(entries: &[Entry], retires: bool) -> Option<String> {
    let planned = entries.iter().filter(|entry| entry.outcome == Outcome::Planned).count();
    let tokens = if retires { legacy_tokens(entries).len() } else { 0 };
    let actions = [
        (planned > 0).then(|| {
            format!("join the clusters of {} and replace the credentials there", count(planned, "Secret"))
        }),
        (tokens > 0).then(|| format!("retire {}, which cannot be taken back", count(tokens, "legacy token"))),
    ];
    Some(Vec::from_iter(actions.into_iter().flatten()).join(", and ")).filter(|action| !action.is_empty())
}

/// The legacy tokens that are still to be retired, each with its cluster.
fn legacy_tokens(entries: &[Entry]) -> BTreeSet<(&String, &ObjectKey)> {
    entries.iter().filter_map(|entry| entry.cluster.as_ref().zip(entry.to_retire())).collect()
}

/// One result for each retired token, however many Secrets held it.
fn retirements(entries: &[Entry]) -> Vec<SecretResult> {
    let mut seen = BTreeSet::new();
    let first =
        entries.iter().filter(|it| it.retirement.is_some() && seen.insert((&it.cluster, &it.legacy_token)));
    first.filter_map(|entry| entry.retirement.clone()).collect()
}

fn render(entries: &[Entry], retires: bool) -> Styled {
    let mut rows =
        vec![header(["SECRET", "OUTCOME", "CLUSTER", "ROTATION", "ACCOUNT", "REPLACES", "SERVER"])];
    let mut notes = Styled::default();
    for entry in entries {
        rows.push(vec![
            Styled::from(&entry.secret.name),
            format!("{:?}", entry.outcome).into(),
            cell(entry.cluster.as_ref()),
            cell(entry.rotation.as_ref().map(|rotation| &rotation.name)),
            cell(entry.service_account.as_ref()),
            cell(entry.replaces.map(|replaced| match replaced {
                Replaced::LegacyToken => "legacy token",
                Replaced::OtherToken => "token",
                Replaced::ClientCertificate => "certificate",
            })),
            cell(entry.server.as_ref()),
        ]);
        let grade = if entry.outcome == Outcome::Failed { Grade::Failed } else { Grade::Warning };
        notes = notes
            + match &entry.message {
                Some(message) => grade.line_with_hint(message, entry.hint.as_deref()),
                None => entry.warnings.iter().map(|warning| grade.line(warning)).collect(),
            };
    }
    let tokens = legacy_tokens(entries);
    if retires {
        let line = |(cluster, key): &(&String, &ObjectKey)| {
            Grade::Warning.line(&format!(
                "the legacy token of Secret {key} on {cluster} will be retired, for anyone else who has it too"
            ))
        };
        notes = notes + tokens.iter().map(line).collect::<Styled>();
    } else if !tokens.is_empty() {
        let tokens = count(tokens.len(), "legacy token");
        notes = notes + Grade::Warning.line(&format!("{tokens} will work until you run this with --retire"));
    }
    let notes = notes + retire::render(&retirements(entries));
    if notes.is_empty() { Styled::table(rows) } else { Styled::table(rows) + Styled::line("") + notes }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{api, delivery::Address, legacy::Retirement, workflows::request::RequestState};

    fn entries(outcome: Outcome) -> Vec<Entry> {
        let bare = |name: &str| Entry::new(ObjectKey::new("argocd", name), Some(Address::of(name)));
        let taken = |name: &str, cluster: &str, replaced| Entry {
            outcome,
            cluster: Some(cluster.into()),
            rotation: Some(ObjectKey::new("argocd", name)),
            service_account: Some(ObjectKey::new("kube-system", "argocd-manager")),
            replaces: Some(replaced),
            legacy_token: (replaced == Replaced::LegacyToken).then(|| ObjectKey::new("kube-system", "old")),
            ..bare(name)
        };
        let mut dead = bare("dead");
        dead.fail(Error::failed("Secret argocd/dead: no route to host").with_hint("try again"));
        vec![
            taken("prod", "prod", Replaced::LegacyToken),
            taken("team", "prod", Replaced::LegacyToken),
            Entry {
                warnings: vec!["it stays valid".into()],
                ..taken("edge", "edge", Replaced::ClientCertificate)
            },
            Entry {
                outcome: Outcome::Skipped,
                message: Some("Secret argocd/own stores no credential".into()),
                ..bare("own")
            },
            dead,
        ]
    }

    #[test]
    fn the_plan_and_the_result_have_a_row_for_each_secret_and_name_each_legacy_token_once() {
        let mut retired = entries(Outcome::Imported);
        let retirement = Retirement {
            outcome: api::Outcome::Revoked,
            rejected_at: "2030-01-01T08:00:12Z".parse().ok(),
            ..Retirement::begin(None, "2030-01-01T08:00:00Z".parse().unwrap())
        };
        for entry in &mut retired[..2] {
            entry.retirement = Some(SecretResult {
                secret: ObjectKey::new("kube-system", "old"),
                server: "https://prod".into(),
                result: RequestState::Done,
                message: retirement.describe(None),
                warnings: Vec::new(),
                retirement: Some(retirement.clone()),
            });
        }
        let planned = entries(Outcome::Planned);
        let screens = [
            render(&planned, true) + Styled::line(question(&planned, true).unwrap()),
            render(&entries(Outcome::Imported), false),
            render(&retired, true),
        ];
        insta::assert_snapshot!(screens.map(|screen| screen.unstyled()).join("\n"));
        insta::assert_snapshot!("json", serde_json::to_string_pretty(&List::of(&retired[..1])).unwrap());
        assert_eq!((question(&retired, true), question(&entries(Outcome::Rotating), false)), (None, None));
    }
}
