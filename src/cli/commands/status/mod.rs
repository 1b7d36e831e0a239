//! `tokenrotor status`

mod detail;
mod overview;
mod timeline;

pub(super) use self::overview::coloured;
use crate::{
    api::ConditionStatus,
    cli::{
        output::{self, List, Output},
        remote::RemoteAccess,
        selection::Selection,
        session::Globals,
    },
    workflows::{
        Error,
        session::Listed,
        status::{LiveCheck, Survey},
    },
};

#[derive(Debug, clap::Args)]
pub struct Args {
    #[command(flatten)]
    selection: Selection,

    /// Exit with 1 if anything needs a person
    #[arg(long)]
    check: bool,

    #[command(flatten)]
    access: RemoteAccess,

    #[command(flatten)]
    output: Output,
}

pub async fn run(globals: &Globals, Args { selection, check, access, output }: Args) -> Result<(), Error> {
    let session = globals.connect().await?;
    let listed = selection.fetch(&session).await?;
    let now = session.cluster.now();
    if let (Some(_), [Listed { rotation, object }]) = (&selection.name, listed.as_slice()) {
        // The status can be read without any right on the remote cluster, or to its RemoteCluster.
        let (rotation, issuer) = &match !rotation.is_remote() || access.is_given() {
            true => access.resolve(globals, &session.cluster, rotation).await?,
            false => (rotation.clone(), None),
        };
        let seen = LiveCheck::gather(&session.cluster, issuer.as_ref(), rotation, now).await;
        // The object is printed as it is stored, so what speaks against it goes to standard error.
        if output.encoding.is_some() {
            seen.problems().for_each(|(_, problem)| output::warn(problem));
        }
        output.print(object, || detail::render(rotation, &seen, now))?;
        let survey = Survey::of(&[rotation], now);
        let has_passed = conclude(&survey, check, &output);
        let is_as_asked = seen.readiness(rotation) == ConditionStatus::True || rotation.reports_its_end();
        return Error::unless(has_passed && (!check || is_as_asked));
    }
    let items: Vec<_> = listed.iter().map(|listed| &listed.object).collect();
    let rotations = Vec::from_iter(listed.iter().map(|listed| &listed.rotation));
    let sets = selection.fetch_sets(&session).await?;
    let survey = Survey::of(&rotations, now).with_sets(&sets, &rotations);
    output.print(&List::of(&items), || {
        if listed.is_empty() {
            output::note(selection.nothing_found(&session));
            return overview::troubles(&survey);
        }
        overview::render(&rotations, &survey, selection.all_namespaces, now)
    })?;
    // A typo must not pass for a healthy fleet.
    if check && listed.is_empty() && sets.is_empty() && selection.is_narrowed() {
        return Err(Error::failed("nothing was checked").with_hint("check -l, --remote and --set"));
    }
    Error::unless(conclude(&survey, check, &output))
}

/// Whether the command succeeds. A document does not say why a check fails, so standard error does.
fn conclude(survey: &Survey<'_>, check: bool, output: &Output) -> bool {
    let has_passed = !check || survey.needing_a_person + survey.sets_needing_a_person == 0;
    if !has_passed && output.encoding.is_some() {
        survey.troubles.iter().for_each(|trouble| output::warn(&overview::describe(trouble).1));
    }
    has_passed
}

#[cfg(test)]
mod tests {
    use chrono::TimeDelta;
    use serde_json::json;

    use super::*;
    use crate::{
        api::Condition,
        cli::samples::{now, rotation},
        rotation::{Rotation, Warning},
    };

    fn screen(rotations: &[&Rotation]) -> String {
        overview::render(rotations, &Survey::of(rotations, now()), true, now()).unstyled().to_string()
    }

    fn with(mut rotation: Rotation, kind: &str, status: &str, reason: &str, message: &str) -> Rotation {
        let condition = json!({"type": kind, "status": status, "reason": reason, "message": message, "lastTransitionTime": now()});
        rotation.status.conditions.retain(|other| other.kind != kind);
        rotation.status.conditions.push(serde_json::from_value(condition).unwrap());
        rotation
    }

    fn on(cluster: &str, name: &str) -> Rotation {
        let spec = json!({"serviceAccountName": name, "remote": {"cluster": cluster}});
        let object = json!({"metadata": {"namespace": "ci", "name": name, "generation": 1}, "spec": spec});
        Rotation { status: rotation(name).status, ..serde_json::from_str(&object.to_string()).unwrap() }
    }

    #[test]
    fn a_clusters_fault_is_said_once_and_hides_no_rotations_own() {
        let cut_off = |name, cause: &str| {
            let message = format!("cluster edge: cannot reach the API server at https://edge: {cause}");
            let unready = with(on("edge", name), Condition::READY, "Unknown", "Unreachable", &message);
            with(unready, Condition::RECONCILING, "True", "Unreachable", &message)
        };
        let mut expired = cut_off("c", "no route to host");
        expired.status.current.as_mut().unwrap().expires_at = now() - TimeDelta::hours(1);
        let others =
            [cut_off("a", "no route to host"), cut_off("b", "timed out"), on("prod", "d"), rotation("e")];
        let [a, b, d, e] = others.each_ref();
        insta::assert_snapshot!(screen(&[a, b, &expired, d, e]));
    }

    #[test]
    fn each_warning_has_a_line_so_that_its_command_can_be_copied() {
        let message = ["restart them: kubectl annotate", "no address"].join(Warning::SEPARATOR);
        let warned = with(rotation("deployer"), Condition::WARNING, "True", "PodsNeedRestart", &message);
        let shown = detail::render(&warned, &LiveCheck::default(), now()).unstyled().to_string();
        assert!(shown.contains("  ! restart them: kubectl annotate\n  ! no address\n"), "{shown}");
    }

    #[test]
    fn a_check_fails_only_for_what_needs_a_person_and_always_says_why() {
        let healthy = || rotation("deployer");
        let unseen = Rotation { generation: 2, ..healthy() };
        for (rotation, hours_later, needs_one) in [
            (healthy(), 0, false),
            (healthy(), 19, false),
            (healthy(), 20, true),
            (unseen, 0, true),
            (with(healthy(), Condition::WARNING, "True", "LifetimeCapped", "capped"), 0, false),
            (with(healthy(), Condition::PREVIOUS_REVOKED, "False", "AwaitingDelivery", "waits"), 0, false),
            (with(healthy(), Condition::WARNING, "True", "PodsNeedRestart", "restart"), 0, true),
            (with(healthy(), Condition::STALLED, "True", "NoConsent", "annotate"), 0, true),
            (with(healthy(), Condition::PREVIOUS_REVOKED, "False", "StillAccepted", "alive"), 0, true),
            (with(on("edge", "a"), Condition::READY, "Unknown", "Throttled", "busy"), 0, true),
        ] {
            let survey = Survey::of(&[&rotation], now() + TimeDelta::hours(hours_later));
            let conditions = &rotation.status.conditions;
            assert_eq!(survey.needing_a_person == 1, needs_one, "{hours_later} h, {conditions:?}");
            assert!(!needs_one || !survey.troubles.is_empty(), "{hours_later} h, {conditions:?}");
        }
    }

    #[test]
    fn a_sets_own_trouble_is_shown_and_one_that_it_repeats_from_a_rotation_is_not() {
        let stalled = with(on("edge", "app-edge"), Condition::STALLED, "True", "NoConsent", "annotate");
        for (kind, reason, is_shown) in [
            (Condition::STALLED, "NameTaken", true),
            (Condition::STALLED, "NoConsent", false),
            (Condition::WARNING, "Orphaned", true),
            (Condition::WARNING, "NoClusters", false),
        ] {
            let condition = json!({"type": kind, "status": "True", "reason": reason, "message": "mend it", "lastTransitionTime": now()});
            let failure = json!({"cluster": "edge", "reason": reason, "message": ""});
            let status = json!({"observedGeneration": 1, "conditions": [condition], "failures": [failure]});
            let set =
                json!({"metadata": {"namespace": "ci", "name": "app", "generation": 1}, "status": status});
            let (sets, rotations) = ([serde_json::from_value(set).unwrap()], [&stalled]);
            let survey = Survey::of(&rotations, now()).with_sets(&sets, &rotations);
            let shown = overview::render(&rotations, &survey, true, now()).unstyled().to_string();
            for text in ["set ci/app: mend it", "1 set needs a person."] {
                assert_eq!(shown.contains(text), is_shown, "{reason}: {shown}");
            }
        }
    }

    #[test]
    fn the_list_has_a_row_for_each_rotation_and_then_their_problems() {
        let (healthy, mut unseen) = (rotation("deployer"), rotation("runner"));
        unseen.generation += 1;
        insta::assert_snapshot!(screen(&[&healthy, &unseen]));
    }

    #[test]
    fn one_rotation_is_shown_with_its_tokens_targets_and_history() {
        insta::assert_snapshot!(
            detail::render(&rotation("deployer"), &LiveCheck::default(), now()).unstyled()
        );
    }
}
