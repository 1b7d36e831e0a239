//! `tokenrotor legacy disable` and `enable`

use super::{plan, selection::Subjects};
use crate::{
    cli::{
        confirm::confirm,
        output::{self, Grade, Output, Styled, count},
        session::Globals,
    },
    workflows::{
        Error,
        retire::{SecretResult, Switch},
    },
};

#[derive(Debug, clap::Args)]
pub struct Args {
    #[command(flatten)]
    subjects: Subjects,

    #[command(flatten)]
    output: Output,
}

pub async fn run(globals: &Globals, switch: Switch, Args { subjects, output }: Args) -> Result<(), Error> {
    let session = globals.connect().await?;
    let (handle, verb, are_named) = (session.handle(), switch.verb(), subjects.are_named());
    let planned = switch.plan(handle, subjects.fetch(&session).await?, are_named).await?;
    if !planned.items.is_empty() {
        plan::show(&planned.items);
        let action = format!("{verb} {} on {handle}", count(planned.items.len(), "legacy token"));
        confirm(&action, subjects.yes || are_named && !planned.is_risky)?;
    } else if !are_named {
        output::note(format!("There is no legacy token to {verb} {}.", subjects.filter().describe(&session)));
    }
    let changed = planned.apply(&session.cluster).await;
    let advice = (switch == Switch::Disable).then(|| how_to_undo(&changed, &globals.connection.as_flags("")));
    let results: Vec<_> = planned.unchanged.into_iter().chain(changed).collect();
    output.print(&results, || render(&results) + advice.flatten().unwrap_or_default())?;
    Error::unless(results.iter().all(SecretResult::is_done))
}

fn render(results: &[SecretResult]) -> Styled {
    let line = |result: &SecretResult| {
        let grade = if result.is_done() { Grade::Passed } else { Grade::Failed };
        grade.line(&format!("on the cluster {}: {}", result.server, result.message))
            + super::retire::warnings(result)
    };
    results.iter().map(line).collect()
}

fn how_to_undo(changed: &[SecretResult], flags: &str) -> Option<Styled> {
    let names: Vec<String> =
        changed.iter().filter(|it| it.is_done()).map(|it| it.secret.to_string()).collect();
    let advice = [
        "The API server refuses a disabled token within 10 s, and `tokenrotor legacy list` shows whether anyone",
        "tries it. It is not dead yet. To take this back at once:",
        &format!("  tokenrotor legacy enable {}{flags}", names.join(" ")),
    ];
    (!names.is_empty()).then(|| advice.into_iter().map(Styled::line).collect())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{api::names::ObjectKey, workflows::request::RequestState};

    #[test]
    fn the_command_to_undo_names_only_what_was_disabled() {
        let results = [
            ("old", RequestState::Done, "disabled the token of Secret ci/old"),
            ("locked", RequestState::Failed, "cannot disable Secret ci/locked: forbidden"),
        ]
        .map(|(name, result, message)| SecretResult {
            secret: ObjectKey::new("ci", name),
            server: "https://k8s.example.com".to_owned(),
            message: message.to_owned(),
            warnings: Vec::new(),
            retirement: None,
            result,
        });
        let screen = render(&results) + how_to_undo(&results, " --context dev").unwrap();
        insta::assert_snapshot!(anstream::adapter::strip_str(&screen.to_string()));
    }
}
