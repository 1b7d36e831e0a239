//! `tokenrotor revoke`: by request, with `--direct`, or of single tokens, `--found-in` a text or by `--credential-id`.

use std::{collections::BTreeSet, path::PathBuf};

use crate::{
    api::{self, RequestKind},
    cli::{
        confirm::confirm_after_input,
        credential_id,
        found_in::{self, Finds, MAX_TOKENS},
        output::{self, Grade, Output, Styled, count},
        remote::RemoteAccess,
        request::RequestArgs,
        results,
        session::Globals,
    },
    time::stamp,
    workflows::{
        Error,
        prover::ProofLimits,
        request::{Batch, OPEN_WATCHES, RotationResult},
        revoke::{TokenResult, direct, found, named},
    },
};

#[derive(Debug, clap::Args)]
#[command(group = clap::ArgGroup::new("own_proof").args(["direct", "found_in"]).multiple(true))]
#[command(group = clap::ArgGroup::new("single_tokens").args(["found_in", "credential_id"]))]
pub struct Args {
    #[command(flatten)]
    request: RequestArgs,

    /// Kill the tokens in these files, archives or directories, whichever they are; - is standard input
    #[arg(long, value_name = "PATH", num_args = 1.., group = "which", conflicts_with_all = ["name", "selector", "remote", "set", "all", "no_wait"])]
    found_in: Vec<PathBuf>,

    /// Exit 0 if they hold no token, provided that everything was read
    #[arg(long, requires = "found_in", conflicts_with_all = ["name", "selector", "remote", "set", "all", "all_namespaces", "credential_id"])]
    allow_none: bool,

    /// Kill the token with this ID, whichever rotation has it
    #[arg(long, value_name = "ID", num_args = 1.., group = "which", conflicts_with_all = ["name", "selector", "remote", "set", "all", "no_wait", "direct"])]
    credential_id: Vec<String>,

    /// Only show what would be done about those tokens
    #[arg(long, requires = "single_tokens", conflicts_with_all = ["name", "selector", "remote", "set", "all", "all_namespaces"])]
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
    if !args.found_in.is_empty() {
        return revoke_found(globals, &args, limits).await;
    }
    if !args.credential_id.is_empty() {
        return revoke_named(globals, &args).await;
    }
    let revoked = if args.direct {
        revoke_directly(globals, &args, limits).await?
    } else {
        request(globals, &args).await?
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

async fn revoke_found(globals: &Globals, args: &Args, limits: ProofLimits) -> Result<(), Error> {
    let output = &args.request.output;
    let clusters = found_in::connect(globals, &args.access).await?;
    let requester = args.request.reason.requester(&clusters.session.cluster).await?;
    let finds = Finds::search(&args.found_in, MAX_TOKENS, args.allow_none)?;
    let mut plan = found::Plan::make(&clusters, &finds.tokens, args.direct).await;
    let printed = if args.dry_run {
        print(output, &plan.preview(), &[])
    } else {
        if ask(args, &plan.preview(), plan.changes())? {
            plan = plan.renew().await?;
        }
        let (tokens, requests) = plan.apply(&requester, limits).await;
        print(output, &tokens, &requests)
    };
    finds.check_complete().and(printed)
}

async fn revoke_named(globals: &Globals, args: &Args) -> Result<(), Error> {
    let ids: BTreeSet<String> =
        args.credential_id.iter().map(|id| credential_id::parse(id)).collect::<Result<_, _>>()?;
    let session = globals.connect().await?;
    let requester = args.request.reason.requester(&session.cluster).await?;
    let mut plan = named::Plan::make(&session, &ids).await?;
    if args.dry_run {
        return print(&args.request.output, &plan.preview(), &[]);
    }
    if ask(args, &plan.preview(), plan.changes())? {
        plan = plan.renew().await?;
    }
    let (tokens, requests) = plan.apply(&requester, args.request.timeout).await;
    print(&args.request.output, &tokens, &requests)
}

/// Shows a plan that kills tokens. Returns whether the user was asked, and fails unless they agreed.
fn ask(args: &Args, preview: &[TokenResult], changes: usize) -> Result<bool, Error> {
    if changes == 0 {
        return Ok(false);
    }
    output::prompt(render_tokens(preview));
    if !args.request.subjects.yes {
        confirm_after_input(&format!("kill {}", count(changes, "token")))?;
    }
    Ok(!args.request.subjects.yes)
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
    if tokens.is_empty() {
        return Styled::line(found_in::NONE_FOUND);
    }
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
    let whose =
        token.service_account.as_ref().map_or("an unknown ServiceAccount".to_owned(), ToString::to_string);
    grade.line(&format!("a token of {whose}: {verdict}")) + (Styled::table(rows) + warnings).indented()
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
