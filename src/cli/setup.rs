//! Before a command changes a cluster: asking whether to go on, or printing the manifests instead.

use std::{
    fs::File,
    io::{self, BufRead, BufReader, IsTerminal},
};

use serde_json::Value;

use super::output::{self, Encoding};
use crate::workflows::Error;

/// Asks whether to go on. `action` completes "this would".
pub fn confirm(action: &str, is_confirmed: bool) -> Result<(), Error> {
    if is_confirmed {
        return Ok(());
    }
    ask(action, Some(io::stdin().lock()).filter(IsTerminal::is_terminal))
}

/// Like [`confirm`], for a command whose standard input may have been a pipe with its data.
pub fn confirm_after_input(action: &str) -> Result<(), Error> {
    ask(action, File::open("/dev/tty").ok().filter(|_| io::stderr().is_terminal()).map(BufReader::new))
}

fn ask(action: &str, terminal: Option<impl BufRead>) -> Result<(), Error> {
    let terminal = terminal.ok_or_else(|| {
        Error::wrong_call(format!("this would {action}")).with_hint("pass --yes to confirm")
    })?;
    output::prompt(format!("This would {action}. Go on? [y/N] "));
    let answer = terminal.lines().next().and_then(Result::ok).unwrap_or_default();
    match answer.trim().to_lowercase().as_str() {
        "y" | "yes" => Ok(()),
        _ => Err(Error::failed("nothing was done")),
    }
}

#[derive(Debug, clap::Args)]
pub struct Export {
    /// Change nothing, and print the manifests: all, or with =hub or =remote those for one cluster
    #[arg(long = "export", value_name = "PART", num_args = 0..=1, require_equals = true, default_missing_value = "all")]
    pub part: Option<Part>,
}

#[derive(Clone, Copy, Debug, Eq, PartialEq, clap::ValueEnum)]
pub enum Part {
    All,
    Hub,
    Remote,
}

impl Part {
    pub fn print(self, on_remote: &[Value], on_hub: &[Value]) -> Result<(), Error> {
        let mut documents = Vec::new();
        for (part, place, objects) in [(Self::Remote, "remote", on_remote), (Self::Hub, "hub", on_hub)] {
            let comment = if on_remote.is_empty() { String::new() } else { format!("# On the {place}\n") };
            for object in objects.iter().filter(|_| self == Self::All || self == part) {
                documents.push(comment.clone() + &Encoding::Yaml.encode(object)?);
            }
        }
        output::print_document(&documents.join("---\n"))
    }
}
