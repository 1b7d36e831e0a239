//! The top of `--help`. clap lists commands under one heading, and people look for them by their task.

const GROUPS: [(&str, &[&str]); 6] = [
    ("When a token has leaked", &["revoke", "inspect", "usage"]),
    ("Moving to rotating tokens", &["legacy", "create", "cluster", "preflight", "rbac"]),
    (
        "Day to day",
        &["status", "rotate", "finalize", "extend", "rollback", "ack", "suspend", "resume", "token", "sync"],
    ),
    ("Access that ends", &["exec"]),
    ("For an audit", &["history", "report"]),
    ("Installing, and more", &["manifests", "run", "verify", "completions"]),
];

pub fn grouped(command: clap::Command) -> clap::Command {
    let (heading, literal) = (command.get_styles().get_header(), command.get_styles().get_literal());
    let mut template = "{about}\n\n{usage-heading} {usage}\n".to_owned();
    for (title, names) in GROUPS {
        template += &format!("\n{heading}{title}:{heading:#}\n");
        for name in names {
            let about = command.find_subcommand(name).and_then(clap::Command::get_about);
            template += &format!("  {literal}{name:12}{literal:#} {}\n", about.cloned().unwrap_or_default());
        }
    }
    template += &format!("\n{heading}Options:{heading:#}\n{{options}}{{after-help}}");
    command.help_template(template)
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    use super::{super::Cli, *};

    #[test]
    fn every_command_is_listed_once_within_80_columns() {
        let help = grouped(Cli::command()).term_width(80).render_help().to_string();
        for command in Cli::command().get_subcommands() {
            let line = format!("  {:12} {}\n", command.get_name(), command.get_about().unwrap());
            assert!(help.matches(&line).count() == 1 && line.len() <= 81, "{line}");
        }
    }
}
