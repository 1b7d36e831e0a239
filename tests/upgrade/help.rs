//! The commands, their flags and the values that those take, as the help lists them.

use testbed::run;

use crate::version::{Parts, Version, assert_nothing_is_gone};

#[test]
fn every_command_and_flag_is_still_there() {
    assert_nothing_is_gone(
        command_line,
        &[
            "tokenrotor revoke",
            "tokenrotor revoke --direct",
            "tokenrotor status -A",
            "tokenrotor run --log-format=json",
            "tokenrotor token --output=exec-credential",
            "tokenrotor cluster add --allow-namespace",
            "tokenrotor cluster add --export=remote",
            "tokenrotor cluster remove --force",
            "tokenrotor legacy migrate --format=ArgoCD",
            "tokenrotor legacy retire ARGUMENT",
            "tokenrotor report --output=csv",
        ],
    );
}

pub fn command_line(version: Version) -> Parts {
    parts_of_command(version, &[])
}

fn parts_of_command(version: Version, words: &[&str]) -> Parts {
    let help = run(version.binary().args(words).arg("-h"), "").ok();
    let command = [&["tokenrotor"], words].concat().join(" ");
    let mut parts = Parts::from([command.clone()]);
    for (heading, entry) in entries(&help) {
        let names: Vec<&str> = match heading {
            "Examples:" => continue,
            "Arguments:" => vec!["ARGUMENT"],
            _ if !entry.starts_with('-') => {
                let name = entry.split(' ').next().unwrap();
                if name != "help" {
                    parts.extend(parts_of_command(version, &[words, &[name]].concat()));
                }
                continue;
            }
            _ => entry.split(' ').take_while(|word| word.starts_with('-')).collect(),
        };
        // A flag can be written as `-o,`, `--verbose...` or `--export[=<PART>]`.
        for name in names.iter().filter_map(|name| name.split([',', '.', '[']).next()) {
            parts.insert(format!("{command} {name}"));
            parts.extend(possible_values(&entry).map(|value| format!("{command} {name}={value}")));
        }
    }
    parts
}

/// Each indented entry, joined into one line, with the heading above it.
fn entries(help: &str) -> Vec<(&str, String)> {
    /// That of a flag without a short form. A description that was wrapped is indented further.
    const DEEPEST_ENTRY: usize = 6;
    let (mut heading, mut entries) = ("", Vec::<(&str, String)>::new());
    for line in help.lines().filter(|line| !line.trim().is_empty()) {
        match (line.len() - line.trim_start().len(), entries.last_mut()) {
            (0, _) => heading = line,
            (1..=DEEPEST_ENTRY, _) | (_, None) => entries.push((heading, line.trim().to_owned())),
            (_, Some((_, entry))) => *entry += &format!(" {}", line.trim()),
        }
    }
    entries
}

fn possible_values(entry: &str) -> impl Iterator<Item = &str> {
    let list = entry.split_once("[possible values: ").and_then(|(_, rest)| rest.split(']').next());
    list.into_iter().flat_map(|list| list.split(", "))
}
