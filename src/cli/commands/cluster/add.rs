//! `tokenrotor cluster add`, and `cluster adopt` with a remote's context

use std::io::{self, IsTerminal};

use super::{
    address::Address,
    shared::{commands_to_delete, interruption},
};
use crate::{
    api::{Duration, names},
    cli::{
        confirm::confirm,
        export::{Export, Part},
        operator::Install,
        output::{self, Output, Styled, Terminal, count, some_of},
        remote::RemoteAccess,
        session::{Globals, parse_cluster_name, parse_label},
        wait::WaitArgs,
    },
    hub::{
        join::{Mode, Request},
        parse_hub_name,
    },
    workflows::{
        ClusterHandle, Error,
        join::{Join, JoinOutcome, Joined},
    },
};

#[derive(Debug, clap::Args)]
#[command(group = clap::ArgGroup::new("document").args(["part", "encoding"]))]
pub struct Args {
    /// The cluster's name on this hub
    #[arg(value_parser = parse_cluster_name)]
    name: String,

    /// First revoke the hub's credential and every token minted with it, as after a theft; also to accept
    /// another cluster under this name
    #[arg(long, conflicts_with = "part")]
    replace: bool,

    /// Do not ask before --replace; without a terminal, nothing is asked
    #[arg(short, long)]
    yes: bool,

    #[command(flatten)]
    export: Export,

    #[command(flatten)]
    join: JoinArgs,
}

#[derive(Debug, clap::Args)]
pub struct JoinArgs {
    /// A namespace whose rotations may use the cluster, or '*'; those allowed before stay
    #[arg(long = "allow-namespace", value_name = "NAME", value_delimiter = ',', value_parser = parse_allowed)]
    allowed_namespaces: Vec<String>,

    /// This hub's name on the remote [default: derived from the hub's ID]
    #[arg(long, value_name = "NAME", value_parser = parse_hub_name)]
    hub: Option<String>,

    /// How long the remote's API servers remember that they accepted a token [default: 10s]
    #[arg(long, value_name = "DURATION")]
    auth_cache_ttl: Option<Duration>,

    /// A label for each Secret of the hub's own credential, on both clusters; can be repeated
    #[arg(long = "label", value_name = "KEY=VALUE", value_delimiter = ',', value_parser = parse_label)]
    labels: Vec<(String, String)>,

    #[command(flatten)]
    pub install: Install,

    #[command(flatten)]
    pub wait: WaitArgs,

    #[command(flatten)]
    pub output: Output,

    #[command(flatten)]
    pub remote: RemoteAccess,

    #[command(flatten)]
    address: Address,
}

impl JoinArgs {
    pub fn describes_the_cluster(&self) -> bool {
        !self.allowed_namespaces.is_empty()
            || !self.labels.is_empty()
            || self.hub.is_some()
            || self.auth_cache_ttl.is_some()
            || self.address != Address::default()
    }
}

fn parse_allowed(text: &str) -> Result<String, &'static str> {
    if text.trim() == "*" { Ok("*".to_owned()) } else { names::parse_namespace(text) }
}

pub async fn run(
    globals: &Globals,
    Args { name, replace, yes, export, join: args }: Args,
) -> Result<(), Error> {
    let must_ask = replace && !yes && io::stdin().is_terminal();
    join(globals, name, args, if replace { Mode::Replace } else { Mode::Add }, export.part, must_ask).await
}

pub async fn join(
    globals: &Globals,
    name: String,
    args: JoinArgs,
    mode: Mode,
    export: Option<Part>,
    must_ask: bool,
) -> Result<(), Error> {
    let Some(remote) = args.remote.connect(globals).await? else {
        return Err(Error::wrong_call("name the remote with --remote-context or --remote-kubeconfig"));
    };
    args.output.reserve_stdout();
    let hub = globals.connect().await?.cluster;
    let (hub, remote) = (ClusterHandle::hub(&hub, &Terminal), ClusterHandle::remote(&remote, &Terminal));
    let request = Request {
        name,
        mode,
        hub_name: args.hub,
        allowed_namespaces: args.allowed_namespaces,
        auth_cache_ttl: args.auth_cache_ttl,
        credential_namespace: args.install.credential_namespace(),
        secret_labels: args.labels.into_iter().collect(),
        address: args.address.read().await?,
    };
    let operator = args.install.operator();
    let join = Join::prepare(&request, &operator, hub, remote, args.wait.waiter()).await?;
    if let Some(part) = export {
        let manifests = join.manifests()?;
        output::note(
            "These hold no token. Once they are applied, run this without --export to hand out the first.",
        );
        return part.print(&manifests.on_remote, &manifests.at_home);
    }
    let (name, account) = (&request.name, join.plan.account.object_ref());
    let change =
        if join.plan.has_changed { format!(", and accept that cluster as {name}") } else { String::new() };
    confirm(&format!("delete {account} on {remote}, revoke every token that it minted{change}"), !must_ask)?;

    let (joined, access) = (join.run(interruption()).await?, args.remote.as_typed());
    if mode == Mode::Add && !joined.rotations_with_unknown_markers.is_empty() {
        output::warn(&format!(
            "the remote has markers that the ledgers of {} did not make, and whose tokens may be in use: if this \
             hub was restored, run `tokenrotor cluster adopt {name} {access}`",
            some_of(&joined.rotations_with_unknown_markers),
        ));
    }
    let kubectl_flags = args.remote.connection(globals).unwrap_or_default().as_flags("");
    args.output.print(&joined, || render(&joined, &access, &kubectl_flags))
}

/// `access` and `kubectl_flags` name the remote, for tokenrotor and for kubectl.
fn render(joined: &Joined, access: &str, kubectl_flags: &str) -> Styled {
    let Joined { cluster: name, hub_account, credential_rotation, markers_without_rotation: orphans, .. } =
        joined;
    let mut lines = vec![format!(
        "Cluster {name} is ready. The hub is ServiceAccount {hub_account} there, and TokenRotation \
         {credential_rotation} renews its credential."
    )];
    match joined.outcome {
        JoinOutcome::ClusterChanged => lines.push(
            "The tokens of the earlier cluster were not revoked. For each rotation of this cluster, run \
             `tokenrotor create` again, which makes its consent and its grant here."
                .to_owned(),
        ),
        JoinOutcome::Adopted => lines.push(format!(
            "Each adopted token works until its rotation's grace period ends, which \
             `tokenrotor status -A --remote {name}` shows. Nobody has it to probe with, so it ends as Unconfirmed."
        )),
        JoinOutcome::Replaced => lines.push(format!(
            "The old account and all its markers are deleted, which revokes every token that was minted with \
             the old credential, unless a warning above names a Secret that stays. What those tokens did or \
             created stays too. `tokenrotor status -A` shows the rotations of {name} getting new ones."
        )),
        JoinOutcome::Added => {
            let namespace = match joined.namespaces.first().map(String::as_str) {
                Some("*") => "NAMESPACE",
                Some(namespace) => namespace,
                None => {
                    let only = "Only rotations in the operator's namespace may use it: --allow-namespace adds others.";
                    lines.push(only.to_owned());
                    &credential_rotation.namespace
                }
            };
            lines.push("To rotate a token there:".to_owned());
            lines.push(format!(
                "  tokenrotor create {name} -n {namespace} --remote {name} {access} --service-account NAMESPACE/NAME \
                 --format Kubeconfig"
            ));
        }
    }
    let introduction = format!(
        "This hub has no rotation for {}, whose tokens may still work. Apply each rotation again, or revoke its token:",
        count(orphans.len(), "marker")
    );
    lines.iter().map(Styled::line).collect::<Styled>()
        + commands_to_delete(&introduction, orphans, kubectl_flags)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::api::names::ObjectKey;

    fn joined(outcome: JoinOutcome) -> Joined {
        Joined {
            cluster: "prod".into(),
            outcome,
            server: "https://prod.example".into(),
            namespaces: vec!["argocd".into()],
            hub_account: ObjectKey::new("tokenrotor-hubs", "ops"),
            credential_rotation: ObjectKey::new("tokenrotor-system", "cluster-prod"),
            rotations_with_unknown_markers: Vec::new(),
            markers_without_rotation: Vec::new(),
        }
    }

    #[test]
    fn each_outcome_says_what_comes_next() {
        let orphans =
            vec![ObjectKey::new("ci", "ops.ci.app-slot-a"), ObjectKey::new("ci", "ops.ci.app-slot-b")];
        let screens = [
            joined(JoinOutcome::Added),
            Joined { namespaces: Vec::new(), ..joined(JoinOutcome::Added) },
            Joined { markers_without_rotation: orphans, ..joined(JoinOutcome::Adopted) },
            joined(JoinOutcome::Replaced),
            joined(JoinOutcome::ClusterChanged),
        ];
        let screens = screens.map(|it| render(&it, "--remote-context prod", " --context prod").to_string());
        insta::assert_snapshot!(screens.join("\n"));
    }
}
