//! `tokenrotor revoke`: by request, with `--direct`, or of the tokens `--found-in` a text.

use std::path::{Path, PathBuf};

use crate::{
    api::{self, RequestKind},
    cli::{
        found_in::{self, Finds},
        output::{self, Grade, Output, Styled, count},
        remote::RemoteAccess,
        request::RequestArgs,
        results,
        session::Globals,
        setup::confirm_after_input,
    },
    time::stamp,
    workflows::{
        Error,
        prover::ProofLimits,
        request::{Batch, OPEN_WATCHES, RotationResult},
        revoke::{TokenResult, direct, found::Plan},
    },
};

#[derive(Debug, clap::Args)]
#[command(group = clap::ArgGroup::new("own_proof").args(["direct", "found_in"]).multiple(true))]
pub struct Args {
    #[command(flatten)]
    request: RequestArgs,

    /// Kill the tokens in this text, such as a build log, whichever they are; - is standard input
    #[arg(long, value_name = "FILE", group = "which", conflicts_with_all = ["name", "selector", "remote", "set", "all", "no_wait"])]
    found_in: Option<PathBuf>,

    /// Only show what would be done about those tokens
    #[arg(long, requires = "found_in", conflicts_with_all = ["name", "selector", "remote", "set", "all", "all_namespaces"])]
    dry_run: bool,

    /// Delete the markers with your own rights, for when the operator is down
    #[arg(long)]
    direct: bool,

    /// How long the API servers remember that they accepted a token; a longer authCacheTTL counts [default: 10s]
    #[arg(long, value_name = "DURATION", requires = "own_proof")]
    auth_cache_ttl: Option<api::Duration>,

    #[command(flatten)]
    access: RemoteAccess,
}

pub async fn run(globals: &Globals, args: Args) -> Result<(), Error> {
    if args.direct && args.request.reason.is_given() {
        output::warn("the reason is not recorded, since --direct makes no request");
    }
    let limits = ProofLimits { cache_ttl: args.auth_cache_ttl, timeout: args.request.timeout };
    let revoked = match &args.found_in {
        Some(path) => return revoke_found(globals, path, &args, limits).await,
        None if args.direct => revoke_directly(globals, &args, limits).await?,
        None => request(globals, &args).await?,
    };
    results::print_revocations(&args.request.output, &revoked)
}

/// The operator revokes with its own credential. The remote's context serves only to look for legacy tokens
/// there, so a remote that the caller cannot reach stops nothing.
async fn request(
    globals: &Globals,
    Args { request, access, .. }: &Args,
) -> Result<Vec<RotationResult>, Error> {
    let session = globals.connect().await?;
    let requester = request.reason.requester(&session.cluster).await?;
    let listed = request.subjects.to_revoke(&session).await?;
    let requests = listed.into_iter().map(|listed| (RequestKind::Revoke, listed.rotation));
    let batch = Batch::make(&session, &requester, requests).await;
    let remote = access.identify(globals).await.inspect_err(|error| output::warn(&error.to_string()));
    let remote = remote.ok().flatten();
    Ok(request.results(&session, batch.with_remote(remote.as_ref())).await)
}

async fn revoke_directly(
    globals: &Globals,
    Args { request, access, .. }: &Args,
    limits: ProofLimits,
) -> Result<Vec<RotationResult>, Error> {
    let session = globals.connect().await?;
    let listed = request.subjects.to_revoke(&session).await?;
    let remote = access.identify(globals).await?;
    let fetch = async || request.subjects.selection.fetch_remaining(&session).await;
    Ok(direct::revoke(&session, remote.as_ref(), &listed, limits, !request.no_wait, fetch).await)
}

async fn revoke_found(globals: &Globals, path: &Path, args: &Args, limits: ProofLimits) -> Result<(), Error> {
    let clusters = found_in::connect(globals, &args.access).await?;
    let requester = args.request.reason.requester(&clusters.session.cluster).await?;
    let Finds { tokens, are_all } = found_in::find_tokens(path)?;
    let mut plan = Plan::make(&clusters, &tokens, args.direct).await;
    if args.dry_run {
        return print(&args.request.output, &plan.preview(), &[]).and(Error::unless(are_all));
    }
    if plan.changes() > 0 {
        output::prompt(render_tokens(&plan.preview()));
        if !args.request.subjects.yes {
            confirm_after_input(&format!("kill {}", count(plan.changes(), "token")))?;
            plan = plan.renew().await?;
        }
    }
    let (tokens, requests) = plan.apply(&requester, limits).await;
    print(&args.request.output, &tokens, &requests).and(Error::unless(are_all))
}

/// Fails unless every token is proven dead.
fn print(output: &Output, tokens: &[TokenResult], requests: &[RotationResult]) -> Result<(), Error> {
    output.print(&tokens, || render(tokens, requests))?;
    if tokens.iter().any(|token| token.dead) {
        output::warn(OPEN_WATCHES);
    }
    Error::unless(tokens.iter().all(|token| token.dead))
}

fn render(tokens: &[TokenResult], requests: &[RotationResult]) -> Styled {
    let dead = tokens.iter().filter(|token| token.dead).count();
    let grade = if dead == tokens.len() { Grade::Passed } else { Grade::Failed };
    let total = grade.line(&format!("{dead} of {} proven dead", count(tokens.len(), "token")));
    render_tokens(tokens) + results::render(requests) + total
}

fn render_tokens(tokens: &[TokenResult]) -> Styled {
    tokens.iter().map(render_token).collect::<Styled>() + Styled::line("")
}

fn render_token(token: &TokenResult) -> Styled {
    let (grade, verdict) = match token.rejected_at {
        Some(time) => (Grade::Passed, format!("dead, since it was rejected at {}", stamp(time))),
        None if token.is_planned => (Grade::Warning, "not proven dead".to_owned()),
        None => (Grade::Failed, "NOT proven dead".to_owned()),
    };
    let rows = [
        ("ID", token.credential_id.as_ref()),
        ("Found", Some(&token.message)),
        (if token.is_planned { "To do" } else { "Action" }, token.action.as_ref()),
        ("To kill it", token.command.as_ref().filter(|_| token.action.is_none())),
    ];
    let rows =
        rows.into_iter().filter_map(|(label, value)| Some(vec![format!("{label}:").into(), value?.into()]));
    let warnings: Styled = token.warnings.iter().map(|warning| Grade::Warning.line(warning)).collect();
    grade.line(&format!("a token of {}: {verdict}", token.service_account))
        + (Styled::table(rows) + warnings).indented()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::leak::{Action, FoundToken, Role, TokenClass};

    #[test]
    fn found_tokens_are_shown_as_planned_dead_unproven_or_left_alone() {
        let current = FoundToken::example(TokenClass::Current, Role::Current { has_marker: true });
        let theirs = FoundToken {
            class: TokenClass::Unmanaged,
            place: None,
            ..FoundToken::example(TokenClass::Current, Role::Current { has_marker: true })
        };
        let deleted = |ending| TokenResult::done(&current, &Action::DeleteMarker, Some(ending), None);
        let tokens = [
            TokenResult::planned(&current, &Action::Request(RequestKind::Revoke)),
            deleted(Ok(current.seen_at)),
            deleted(Err("it was not seen rejected in time".to_owned())),
            TokenResult::done(&theirs, &Action::Nothing(None), None, None),
        ];
        insta::assert_snapshot!(anstream::adapter::strip_str(&render(&tokens, &[]).to_string()));
    }
}
