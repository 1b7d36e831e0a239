//! `--export`: print the manifests, and change nothing.

use serde_json::Value;

use super::output::{self, Encoding};
use crate::workflows::Error;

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
