//! `tokenrotor token`

use serde_json::json;

use super::{
    Error, output,
    session::{self, Globals},
};
use crate::{
    cluster::Cluster,
    delivery::{formats, target::carried_tokens},
    rotation::{
        Ledger, Rotation,
        ledger::{self, Issued},
        stamp,
    },
};

#[derive(Debug, clap::Args)]
pub struct Args {
    /// The rotation's name
    #[arg(value_parser = session::parse_name)]
    name: String,

    /// What to print
    #[arg(short, long, value_name = "FORMAT", default_value = "token")]
    output: Shape,
}

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
enum Shape {
    /// The token alone
    Token,
    /// A kubeconfig for the server that you are talking to
    Kubeconfig,
    /// For a kubeconfig's exec plugin
    ExecCredential,
}

pub async fn run(globals: &Globals, Args { name, output: shape }: Args) -> Result<(), Error> {
    let session = globals.connect().await?;
    let (cluster, rotation) = (&session.cluster, session.get(&name).await?.rotation);
    let has_none =
        |cause: &str| Error::failed(format!("{} {cause}: see `tokenrotor status {name}`", rotation.key()));
    rotation.status.current.as_ref().ok_or_else(|| has_none("has no token"))?;
    // A target whose delivery failed still has the previous token.
    let previous = rotation.status.previous.as_ref().map(|previous| previous.revision);
    let is_current = |issued: &Issued| Some(issued.revision) != previous;
    let current = readable_tokens(cluster, &rotation).await?.into_iter().next().filter(is_current);
    let Some(Issued { token: Some(token), expires_at, .. }) = current else {
        return Err(has_none("has its current token in no Secret that you may read"));
    };
    if expires_at <= cluster.now() {
        return Err(has_none(&format!("has a token that expired at {}", stamp(expires_at))));
    }
    output::print(match shape {
        Shape::Token => format!("{}\n", token.expose()),
        Shape::Kubeconfig => formats::kubeconfig(&token, &cluster.own_server().await?),
        Shape::ExecCredential => {
            // Clients keep it until then, and from the next rotation on it may be revoked.
            let ask_again_at = rotation.status.next_rotation_at.unwrap_or(expires_at);
            let status = json!({"token": token.expose(), "expirationTimestamp": stamp(ask_again_at)});
            format!(
                "{}\n",
                json!({"apiVersion": "client.authentication.k8s.io/v1", "kind": "ExecCredential", "status": status})
            )
        }
    })
}

/// The tokens in use that the caller may read, the current one first: from the ledger, else from the targets.
pub async fn readable_tokens(cluster: &Cluster, rotation: &Rotation) -> Result<Vec<Issued>, Error> {
    let (key, intent) = (rotation.key(), rotation.intent.clone()?);
    let stored = cluster.read_secret(&key.ledger()).await;
    let ledger = stored.iter().flatten().find_map(|secret| Ledger::read(secret).ok());
    if let Some(ledger) =
        ledger.filter(|ledger| ledger.current.is_some() && ledger.holds_only_tokens_of(key, &intent))
    {
        return Ok(ledger.in_use().cloned().collect());
    }

    let (mut carried, mut refusal) = (Vec::new(), None);
    for (target, _) in &intent.targets {
        match cluster.read_secret(target).await {
            Ok(secret) => carried.extend(secret.iter().flat_map(carried_tokens)),
            Err(fault) => refusal = Some(fault),
        }
    }
    let named = rotation.status.current.iter().chain(&rotation.status.previous).filter_map(|named| {
        carried.iter().find_map(|token| {
            let issued = Issued::new(
                named.revision,
                token.clone(),
                ledger::marker_of(token, key, &intent).ok()?,
                &intent,
            )?;
            (issued.status(named.grace_ends_at) == *named).then_some(issued)
        })
    });
    match (named.collect::<Vec<_>>(), refusal) {
        (found, Some(fault)) if found.is_empty() => Err(fault.into()),
        (found, _) => Ok(found),
    }
}
