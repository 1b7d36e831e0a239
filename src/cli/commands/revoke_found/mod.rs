//! `tokenrotor revoke --found-in`: kills the tokens in a text, and no others.

mod act;
mod report;

use std::path::Path;

use self::{act::Action, report::Report};
use super::request::RevokeArgs;
use crate::{
    cli::{
        output::{self, Spinner, count},
        session::Globals,
        setup::confirm_after_input,
        trace::{self, Finds, Trace, Tracer},
    },
    workflows::Error,
};

pub async fn run(globals: &Globals, path: &Path, args: &RevokeArgs) -> Result<(), Error> {
    let tracer = Tracer::connect(globals, &args.access).await?;
    let requester = args.request.reason.requester(&tracer.session.cluster).await?;
    let Finds { tokens, are_all } = trace::find_tokens(path)?;
    let plan = async || {
        let spinner = Spinner::start();
        spinner.show(format!("tracing {}", count(tokens.len(), "token")));
        let mut steps: Vec<(Trace<'_>, Action)> = Vec::new();
        for trace in tracer.trace(&tokens).await {
            let action = Action::choose(&trace, args.direct).await;
            steps.push((trace, action));
        }
        steps
    };

    let mut steps = plan().await;
    let planned: Vec<Report<'_>> =
        steps.iter().map(|(trace, action)| Report::planned(trace, action)).collect();
    if args.dry_run {
        return report::print(&args.request.output, &planned, &[]).and(Error::unless(are_all));
    }
    let changes = steps.iter().filter(|(_, action)| action.is_a_change()).count();
    if changes > 0 {
        output::prompt(report::render(&planned));
    }
    if changes > 0 && !args.request.subjects.yes {
        confirm_after_input(&format!("kill {}", count(changes, "token")))?;
        // A rotation may have moved on meanwhile, and `finalize` would then end another token.
        let latest = plan().await;
        if !latest.iter().map(|(_, action)| action).eq(steps.iter().map(|(_, action)| action)) {
            return Err(Error::failed(
                "things have changed while you were asked, so nothing was done: run this again",
            ));
        }
        steps = latest;
    }
    act::carry_out(&tracer.session, &requester, &steps, args).await.and(Error::unless(are_all))
}
