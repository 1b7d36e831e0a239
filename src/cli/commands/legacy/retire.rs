//! `tokenrotor legacy retire`

use super::{plan, selection::Subjects};
use crate::{
    api,
    cli::{
        confirm::confirm,
        output::{self, Grade, Output, Styled, count},
        session::Globals,
    },
    legacy::{Remains, caveats::NOT_FINAL},
    time::stamp,
    workflows::{
        Error,
        prover::{ProofLimits, Prover},
        request::OPEN_WATCHES,
        retire::{Plan, SecretResult},
    },
};

#[derive(Debug, clap::Args)]
pub struct Args {
    #[command(flatten)]
    subjects: Subjects,

    /// How long the API servers remember that they accepted a token
    #[arg(long, value_name = "DURATION", default_value = "10s")]
    auth_cache_ttl: api::Duration,

    /// How long to wait for the proof
    #[arg(long, value_name = "DURATION", default_value = "2m")]
    timeout: api::Duration,

    #[command(flatten)]
    output: Output,
}

pub async fn run(
    globals: &Globals,
    Args { subjects, auth_cache_ttl, timeout, output }: Args,
) -> Result<(), Error> {
    let session = globals.connect().await?;
    let (handle, chosen) = (session.handle(), subjects.fetch(&session).await?);
    let planned = match subjects.are_named() {
        true => Plan::for_named(handle, chosen).await?,
        false => Plan::for_selected(handle, chosen, subjects.filter().namespace(&session)).await?,
    };
    if !planned.items.is_empty() {
        plan::show(&planned.items);
        let tokens = count(planned.items.len(), "legacy token");
        let is_plain = subjects.are_named() && !planned.has_concerns();
        confirm(
            &format!("retire {tokens} on {handle}, which cannot be taken back"),
            subjects.yes || is_plain,
        )?;
    } else if planned.chosen.tombstones.is_empty() {
        output::note(format!("There is no legacy token to retire {}.", subjects.filter().describe(&session)));
    }
    let prover = Prover::local(&session, ProofLimits { cache_ttl: Some(auth_cache_ttl), timeout }).await;
    let results = planned.apply(&prover, handle.progress).await;
    output.print(&results, || render(&results))?;
    if output.encoding.is_some() {
        output::prompt(caveats(&results));
    }
    Error::unless(results.iter().all(SecretResult::is_done))
}

pub fn render(results: &[SecretResult]) -> Styled {
    results.iter().map(render_one).collect::<Styled>() + caveats(results)
}

fn render_one(result: &SecretResult) -> Styled {
    let grade = if result.is_done() { Grade::Passed } else { Grade::Failed };
    let evidence = result.retirement.iter().flat_map(|it| {
        let done = match it.remains {
            Remains::Tombstone => "tombstone made",
            Remains::Nothing => "deleted",
            Remains::DisabledSecret => "disabled",
        };
        [(done, Some(it.retired_at)), ("last accepted", it.last_accepted_at), ("rejected", it.rejected_at)]
    });
    let rows = evidence.filter_map(|(label, time)| Some(vec![label.into(), stamp(time?).into()]));
    grade.line(&format!("Secret {} on the cluster {}: {}", result.secret, result.server, result.message))
        + Styled::table(rows).indented()
        + warnings(result)
}

pub(super) fn warnings(result: &SecretResult) -> Styled {
    result.warnings.iter().map(|warning| Grade::Warning.line(warning)).collect::<Styled>().indented()
}

pub fn caveats(results: &[SecretResult]) -> Styled {
    let has_retired = results.iter().any(|result| result.retirement.is_some());
    let has_proof = results.iter().any(|result| result.is_done() && result.has_tombstone());
    let caveats = [has_proof.then_some(NOT_FINAL), has_retired.then_some(OPEN_WATCHES)];
    caveats.into_iter().flatten().map(|caveat| Grade::Warning.line(caveat)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        api::{Outcome, names::ObjectKey},
        legacy::{Retirement, caveats},
        workflows::request::RequestState,
    };

    fn proven(remains: Remains, result: RequestState, warnings: Vec<String>) -> SecretResult {
        let retirement = Retirement {
            remains,
            outcome: Outcome::Revoked,
            rejected_at: "2030-01-01T08:00:12Z".parse().ok(),
            ..Retirement::begin(None, "2030-01-01T08:00:00Z".parse().unwrap())
        };
        SecretResult {
            secret: ObjectKey::new("ci", "old"),
            server: "https://k8s.example.com".to_owned(),
            message: retirement.describe(None),
            retirement: Some(retirement),
            result,
            warnings,
        }
    }

    #[test]
    fn a_retirement_is_shown_with_its_evidence_and_its_limits() {
        let result = proven(Remains::Tombstone, RequestState::Done, Vec::new());
        insta::assert_snapshot!(anstream::adapter::strip_str(&render(&[result]).to_string()));
    }

    #[test]
    fn without_a_tombstone_it_says_what_brings_the_token_back() {
        let secret = serde_json::from_str(r#"{"metadata": {"namespace": "ci", "name": "old"}}"#).unwrap();
        let deleted = caveats::no_tombstone(&secret, "the tombstone was refused: exceeded quota");
        let disabled = caveats::only_disabled("it could not be deleted: forbidden");
        let results = [
            proven(Remains::Nothing, RequestState::Done, vec![deleted]),
            proven(Remains::DisabledSecret, RequestState::Failed, vec![disabled]),
        ];
        insta::assert_snapshot!(render(&results).unstyled());
    }
}
