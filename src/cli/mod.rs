//! The command line.

use std::process::ExitCode;

use clap::{Parser, Subcommand};

use crate::{cluster::Connection, controller};

/// Rotates ServiceAccount tokens, revokes the old ones and records the proof
#[derive(Parser)]
#[command(version)]
struct Cli {
    #[command(subcommand)]
    command: Command,

    #[command(flatten)]
    connection: Connection,
}

#[derive(Subcommand)]
enum Command {
    /// Run the operator
    Run(controller::Options),
}

/// The `tokenrotor` binary.
#[tokio::main]
pub async fn main() -> ExitCode {
    let Cli { command, connection } = Cli::parse();
    let result = match command {
        Command::Run(options) => controller::run(&connection, options).await,
    };
    result.map_or_else(
        |error| {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        },
        |()| ExitCode::SUCCESS,
    )
}
