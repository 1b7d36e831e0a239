//! `tokenrotor cluster adopt`

use super::{
    add::{self, JoinArgs},
    shared::commands_to_delete,
};
use crate::{
    cli::{
        output::{self, Grade, Styled, Terminal, count, some_of},
        session::{Globals, parse_cluster_name},
    },
    hub::join::Mode,
    workflows::{
        ClusterHandle, Error,
        source::adopt::{Adopted, Adoption},
    },
};

#[derive(Debug, clap::Args)]
#[command(group = clap::ArgGroup::new("clusters").required(true).args(["name", "all"]))]
pub struct Args {
    /// The cluster's name on this hub; without a remote's context, its ClusterSource's kubeconfig is used
    #[arg(value_parser = parse_cluster_name)]
    name: Option<String>,

    /// Every cluster of every ClusterSource, each with the kubeconfig in its Secret
    #[arg(long, conflicts_with_all = ["remote_context", "remote_kubeconfig"])]
    all: bool,

    #[command(flatten)]
    join: JoinArgs,
}

pub async fn run(globals: &Globals, Args { name, all, join: args }: Args) -> Result<(), Error> {
    let name = match name {
        Some(name) if args.remote.is_given() => {
            return add::join(globals, name, args, Mode::Adopt, None, false).await;
        }
        name => name,
    };
    if args.describes_the_cluster() {
        return Err(Error::wrong_call("a ClusterSource says itself how its clusters join").with_hint(
            "leave out the flags that describe the cluster, or name the remote with --remote-context or --remote-kubeconfig",
        ));
    }
    args.output.reserve_stdout();
    let hub = globals.connect().await?.cluster;
    let (hub, namespace) = (ClusterHandle::hub(&hub, &Terminal), &args.install.credential_namespace());
    let adoption = Adoption::prepare(name.as_deref(), namespace, hub, args.wait.waiter()).await?;
    let left_out = adoption.left_out();
    if all && !left_out.is_empty() {
        output::warn(&format!(
            "no source has a kubeconfig for {}: run `tokenrotor cluster adopt NAME --remote-context CONTEXT` for each",
            some_of(left_out),
        ));
    }
    let clusters = adoption.run().await?;
    args.output.print(&Outcome { clusters: &clusters }, || render(&clusters))?;
    Error::unless(clusters.iter().all(|adopted| adopted.error.is_none()))
}

#[derive(serde::Serialize)]
struct Outcome<'a> {
    clusters: &'a [Adopted],
}

fn render(clusters: &[Adopted]) -> Styled {
    let of_cluster = |Adopted {
                          cluster,
                          error,
                          rotations_with_unknown_markers,
                          markers_without_rotation,
                          ..
                      }: &Adopted| {
        let line = match error {
            Some(error) => Grade::Failed.line(&format!("{cluster}: {error}")),
            None => Grade::Passed.line(&format!(
                "{cluster}: ready, with the tokens of {} adopted",
                count(rotations_with_unknown_markers.len(), "rotation")
            )),
        };
        let introduction = format!(
            "This hub has no rotation for {} on {cluster}. Apply each rotation again, or revoke its token there:",
            count(markers_without_rotation.len(), "marker")
        );
        line + commands_to_delete(&introduction, markers_without_rotation, "").indented()
    };
    let back = clusters.iter().filter(|adopted| adopted.error.is_none()).count();
    let summary = format!(
        "{back} of {} back. Each adopted token works until its rotation's grace period ends, which `tokenrotor status \
         -A` shows.",
        count(clusters.len(), "cluster")
    );
    clusters.iter().map(of_cluster).collect::<Styled>() + Styled::line("") + Styled::line(summary)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::api::names::ObjectKey;

    #[test]
    fn each_cluster_has_a_line_and_the_last_line_counts_them() {
        let adopted = |cluster: &str| Adopted {
            cluster: cluster.to_owned(),
            source: "main".to_owned(),
            error: None,
            rotations_with_unknown_markers: vec![ObjectKey::new("argocd", format!("argocd-{cluster}"))],
            markers_without_rotation: Vec::new(),
        };
        let strays = vec![ObjectKey::new("ci", "ops.ci.jenkins-slot-a")];
        let error = Some("with the kubeconfig in Secret clusters/edge-kubeconfig: no answer".to_owned());
        let screen = render(&[
            Adopted { error, ..adopted("edge") },
            Adopted { markers_without_rotation: strays, ..adopted("prod") },
            adopted("staging"),
        ]);
        insta::assert_snapshot!(anstream::adapter::strip_str(&screen.to_string()));
    }
}
