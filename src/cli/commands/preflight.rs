//! `tokenrotor preflight`

use futures::FutureExt;
use tokio::signal::unix::{SignalKind, signal};

use crate::{
    cli::{
        declared::{Declared, Input},
        operator::OperatorIdentity,
        output::{BOLD, Output, Spinner, Styled},
        remote::RemoteAccess,
        session::{self, Globals},
    },
    workflows::{
        Error,
        preflight::{self, CheckResult, Preflight, Section},
    },
};

#[derive(Debug, clap::Args)]
pub struct Args {
    #[command(flatten)]
    input: Input,

    /// A TokenRotationSet in the cluster, as NAME or NAMESPACE/NAME
    #[arg(long, value_name = "NAME", group = "input", value_parser = session::parse_set_name)]
    set: Option<String>,

    #[command(flatten)]
    identity: OperatorIdentity,

    #[command(flatten)]
    access: RemoteAccess,

    #[command(flatten)]
    output: Output,
}

pub async fn run(
    globals: &Globals,
    Args { input, set, identity, access, output }: Args,
) -> Result<(), Error> {
    let Declared { rotations: mut manifests, sets, sources, clusters } =
        input.read(globals, set.as_deref()).await?;
    let (session, remote) = (globals.connect().await?, access.identify_for_setup(globals).await?);
    let checks = Preflight {
        session: &session,
        operator: &identity.operator,
        remote_operator: identity.remote_operator.as_ref(),
        remote: remote.as_ref(),
        credential_namespace: identity.credential_namespace(),
        declared_clusters: &clusters,
    };
    let spinner = Spinner::start();
    // Ctrl-C takes effect between rotations, so that no test token's marker is left.
    let mut interrupts = signal(SignalKind::interrupt()).map_err(Error::failed)?;
    let mut sections = vec![preflight::cluster(&session.cluster).await?];
    for (name, cluster) in &clusters {
        sections.push(checks.remote_cluster(name, cluster.as_ref()).await?);
    }
    for source in &sources {
        sections.push(checks.source(source, &sets).await?);
    }
    for set in &sets {
        let (section, rotation) = checks.set(set).await?;
        sections.push(section);
        manifests.extend(rotation);
    }
    for manifest in manifests {
        spinner.show(format!("checking {}", manifest.key));
        sections.push(checks.rotation(manifest).await?);
        if interrupts.recv().now_or_never().is_some() {
            return Err(Error::failed("interrupted"));
        }
    }
    drop(spinner);
    output.print(&sections, || render(&sections))?;
    Error::unless(!sections.iter().any(Section::has_failed))
}

fn render(sections: &[Section]) -> Styled {
    let check = |CheckResult { check, grade, cause, hint, details }: &CheckResult| {
        let details: Styled = details.iter().map(Styled::line).collect();
        grade.line_with_hint(&format!("{check}: {cause}"), hint.as_deref()) + details.indented()
    };
    let section = |Section { subject, checks }: &Section| {
        Styled::line(Styled::new(BOLD, subject)) + checks.iter().map(check).collect::<Styled>()
    };
    sections.iter().map(section).reduce(|above, next| above + Styled::line("") + next).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::workflows::{Grade, preflight::Check};

    #[test]
    fn each_check_has_a_line_with_its_hint_and_its_details() {
        let details = vec!["it can run a Pod that gets it: create pods in ci".to_owned()];
        let checks = vec![
            CheckResult::new(Check::Consent, Grade::Passed, "ServiceAccount ci/deployer consents"),
            CheckResult::new(Check::RightsOnRemote, Grade::Failed, "ops/tokenrotor may not get secrets ci/a")
                .with_hint("apply the output of `tokenrotor rbac --on-remote`"),
            CheckResult {
                details,
                ..CheckResult::new(Check::Containment, Grade::Warning, "a thief would outlive every rotation")
            },
        ];
        let sections = [
            Section {
                subject: "https://k8s.example.com".to_owned(),
                checks: vec![CheckResult::new(Check::Crd, Grade::Passed, "installed")],
            },
            Section { subject: "ci/deployer".to_owned(), checks },
        ];
        insta::assert_snapshot!("screen", render(&sections).unstyled());
        insta::assert_snapshot!("json", serde_json::to_string_pretty(&sections).unwrap());
    }
}
