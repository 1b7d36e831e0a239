//! `tokenrotor ack`

use crate::{
    cli::{
        output::Output,
        results,
        session::{self, Globals},
    },
    workflows::{Error, request},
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
    let result = request::acknowledge(&session.cluster, &rotation, secret.as_deref(), revision).await?;
    results::print(&output, &[result])
}
