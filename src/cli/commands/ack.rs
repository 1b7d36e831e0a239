//! `tokenrotor ack`

use crate::{
    api::{annotation, names::ObjectKey},
    cli::{
        output::Output,
        report::{self, Report, RequestState},
        session::{self, Globals},
    },
    delivery::{SecretPatch, target::annotated_revision},
    workflows::Error,
};

#[derive(Debug, clap::Args)]
pub struct Args {
    /// The rotation, as NAME or NAMESPACE/NAME
    #[arg(value_parser = session::parse_name)]
    name: String,

    /// The revision that the consumer now uses, from its Secret's annotation tokenrotor.dev/revision
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(i64).range(1..))]
    revision: i64,

    /// Which target, as NAME or NAMESPACE/NAME, if several have awaitAck
    #[arg(long, value_name = "NAME")]
    secret: Option<String>,

    #[command(flatten)]
    output: Output,
}

pub async fn run(globals: &Globals, Args { name, revision, secret, output }: Args) -> Result<(), Error> {
    let session = globals.connect().await?;
    let rotation = session.get(&name).await?.rotation;
    let spec = rotation.spec.clone()?;
    let waiting: Vec<&ObjectKey> =
        spec.targets.iter().filter(|(_, target)| target.await_ack).map(|(key, _)| key).collect();
    let is_chosen = |key: &&&ObjectKey| {
        secret.as_ref().is_none_or(|chosen| *chosen == key.name || *chosen == key.to_string())
    };
    // Exactly one target is annotated, since one consumer cannot acknowledge for another.
    let key = match waiting.iter().filter(is_chosen).collect::<Vec<_>>()[..] {
        [key] => *key,
        _ if waiting.is_empty() => {
            return Err(Error::failed(format!("no target of {} has awaitAck", rotation.key())));
        }
        _ => {
            let names: Vec<String> = waiting.iter().map(ToString::to_string).collect();
            return Err(Error::wrong_call(format!("pass --secret with one of {}", names.join(", "))));
        }
    };

    let stored = session
        .cluster
        .read_secret(key)
        .await?
        .ok_or_else(|| Error::failed(format!("Secret {key} does not exist")))?;
    match annotated_revision(&stored, annotation::REVISION) {
        Some(held) if held == revision => {}
        Some(held) => {
            return Err(Error::failed(format!(
                "Secret {key} holds revision {held}, not {revision}: pick that one up first"
            )));
        }
        None => return Err(Error::failed(format!("Secret {key} holds no token yet"))),
    }
    let annotations = [(annotation::ACKNOWLEDGED.to_owned(), Some(revision.to_string()))].into();
    let patch = SecretPatch { annotations, ..SecretPatch::default() };
    session.cluster.write_secret(key, Some(&stored.version), &patch).await?;
    let message = format!("revision {revision} is acknowledged on Secret {key}");
    report::print(
        &output,
        vec![Report::new(rotation.key(), RequestState::Done, message).on(&session.cluster)],
    )
}
