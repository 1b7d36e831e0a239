//! The operator's log, on standard error.

use std::{
    fs::File,
    io::{self, Write},
    path::Path,
};

use tracing::level_filters::LevelFilter;
use tracing_subscriber::{
    EnvFilter,
    filter::{FilterExt, filter_fn},
    fmt,
    prelude::*,
};

use crate::{audit, text};

const FATAL: &str = "tokenrotor::fatal";

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
pub enum LogFormat {
    Text,
    Json,
}

pub fn start(format: LogFormat) {
    let level = EnvFilter::builder().with_default_directive(LevelFilter::INFO.into()).from_env_lossy();
    // Libraries log whole replies and headers, so they stay silent whatever RUST_LOG says.
    let is_ours = filter_fn(|record| record.target().starts_with(env!("CARGO_CRATE_NAME")));
    let is_always_logged = filter_fn(|record| [audit::TARGET, FATAL].contains(&record.target()));
    let layer = fmt::layer().with_writer(|| Record(Vec::new())).with_ansi(false);
    let layer = match format {
        LogFormat::Text => layer.boxed(),
        LogFormat::Json => layer.json().flatten_event(true).boxed(),
    };
    tracing_subscriber::registry().with(layer.with_filter(is_always_logged.or(is_ours.and(level)))).init();
    std::panic::set_hook(Box::new(|panic| tracing::error!(target: FATAL, "{panic}")));
}

/// Logs why the process ends, and leaves that as the Pod's termination message.
pub fn fatal(error: &dyn std::error::Error, termination_log: &Path) {
    tracing::error!(target: FATAL, "fatal error: {error}");
    // The kubelet creates the file. Elsewhere there is none, and nobody to read it.
    if let Ok(mut file) = File::options().write(true).truncate(true).open(termination_log) {
        _ = writeln!(file, "{}", text::plain(&error.to_string()));
    }
}

/// One record, which is written as one line whatever text of a user it quotes.
struct Record(Vec<u8>);

impl Write for Record {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Drop for Record {
    fn drop(&mut self) {
        let line = text::plain(String::from_utf8_lossy(&self.0).trim_end()) + "\n";
        _ = io::stderr().write_all(line.as_bytes());
    }
}
