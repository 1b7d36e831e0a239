//! Asks whether to go on, before a command changes a cluster.

use std::{
    fs::File,
    io::{self, BufRead, BufReader, IsTerminal},
};

use super::output;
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
