//! `tokenrotor cluster remove`

use super::shared::commands_to_delete;
use crate::{
    api::names::ObjectKey,
    cli::{
        confirm::confirm,
        operator::CredentialNamespace,
        output::{self, Output, Styled, Terminal, count, some_of},
        remote::RemoteAccess,
        session::{Globals, parse_cluster_name},
        wait::WaitArgs,
    },
    hub::{
        leave::{OnRemote, Request},
        parse_hub_name,
    },
    rotation::report::describe,
    time::stamp,
    workflows::{
        ClusterHandle, Error,
        leave::{Leave, RemoteState, Removed, UnprovenToken},
    },
};

#[derive(Debug, clap::Args)]
pub struct Args {
    /// The cluster's name on this hub
    #[arg(value_parser = parse_cluster_name)]
    name: String,

    /// Do not wait until the tokens are revoked, for a cluster that the hub cannot use any more
    #[arg(long)]
    force: bool,

    /// This hub's name on the remote, if the RemoteCluster is gone already [default: derived from the hub's ID]
    #[arg(long, value_name = "NAME", value_parser = parse_hub_name)]
    hub: Option<String>,

    /// Do not ask first
    #[arg(short, long)]
    yes: bool,

    #[command(flatten)]
    install: CredentialNamespace,

    #[command(flatten)]
    wait: WaitArgs,

    #[command(flatten)]
    output: Output,

    #[command(flatten)]
    remote: RemoteAccess,
}

pub async fn run(globals: &Globals, args: Args) -> Result<(), Error> {
    args.output.reserve_stdout();
    let (hub, remote) = (globals.connect().await?.cluster, args.remote.connect(globals).await?);
    let hub = ClusterHandle::hub(&hub, &Terminal);
    let remote = remote.as_ref().map(|remote| ClusterHandle::remote(remote, &Terminal));
    let credential_namespace = args.install.credential_namespace;
    let request = Request { name: args.name, hub_name: args.hub, credential_namespace, force: args.force };
    let leave = Leave::prepare(&request, hub, remote, args.wait.waiter()).await?;

    let (name, rotations) = (&request.name, leave.rotations());
    let mut action = format!("remove the cluster {name} from {hub}");
    if !rotations.is_empty() {
        let number = count(rotations.len(), "rotation");
        action += &format!(", with its {number} ({}) and their tokens", some_of(rotations));
    }
    if let (OnRemote::Delete { .. }, Some(remote)) = (&leave.plan.on_remote, remote) {
        action += &format!(", and delete {} on {remote}", leave.account.object_ref());
    }
    confirm(&action, args.yes)?;

    // These come first: a run that fails halfway has deleted rotations, whose markers no later run can name.
    output::print(&commands_after_force(&leave.markers_to_delete()))?;
    let removed = leave.run().await?;
    args.output.print(&removed, || Styled::line(format!("Cluster {name} is removed from {hub}.")))?;
    warnings(&removed).iter().for_each(|warning| output::warn(warning));
    Error::unless(removed.are_all_dead() || args.force)
}

fn commands_after_force(markers: &[ObjectKey]) -> Styled {
    let introduction = "A forced removal proves no token dead. To revoke them, run this against the remote:";
    commands_to_delete(introduction, markers, "")
}

fn warnings(removed: &Removed) -> Vec<String> {
    let mut warnings = Vec::new();
    if removed.remote == RemoteState::NotReached {
        warnings.push(format!(
            "the hub's account, grants and consents are still on the remote: tokenrotor cluster remove {} --hub {} \
             --remote-context CONTEXT",
            removed.cluster, removed.hub_account.name
        ));
    }
    if !removed.markers_without_proof.is_empty() {
        warnings.push(format!(
            "there is no proof for the tokens of the deleted markers {}, since nobody has them to probe with",
            some_of(&removed.markers_without_proof)
        ));
    }
    for UnprovenToken { rotation, is_hub_credential, may_work, record } in &removed.unproven {
        let whose = if *is_hub_credential { ", the hub's own credential" } else { "" };
        let risk = if *may_work {
            format!(", so it may work until {}", stamp(record.expires_at))
        } else {
            String::new()
        };
        warnings.push(format!(
            "there is no proof for TokenRotation {rotation}{whose}: {}{risk}",
            describe(record)
        ));
    }
    warnings
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_forced_removal_names_all_that_is_left() {
        let record = json!({
            "revision": 3, "credentialID": "JTI=7f3c", "cause": "RotationDeleted", "outcome": "Unconfirmed",
            "issuedAt": "2030-01-01T00:00:00Z", "expiresAt": "2030-01-02T00:00:00Z", "evidence": {},
        });
        let token = |namespace, name, is_hub_credential| UnprovenToken {
            rotation: ObjectKey::new(namespace, name),
            is_hub_credential,
            may_work: !is_hub_credential,
            record: serde_json::from_value(record.clone()).unwrap(),
        };
        let removed = Removed {
            cluster: "prod".into(),
            hub_account: ObjectKey::new("tokenrotor-hubs", "ops"),
            rotations: Vec::new(),
            remote: RemoteState::NotReached,
            unproven: vec![token("ci", "app", false), token("tokenrotor-system", "cluster-prod", true)],
            markers_without_proof: vec![ObjectKey::new("ci", "ops.ci.lost-slot-a")],
            markers_to_delete: vec![ObjectKey::new("ci", "ops.ci.app-slot-a")],
        };
        assert!(!removed.are_all_dead());
        let commands = commands_after_force(&removed.markers_to_delete).to_string();
        insta::assert_snapshot!(commands + &warnings(&removed).join("\n"));
    }
}
