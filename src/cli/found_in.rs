//! The input of `inspect` and `revoke --found-in`: texts with tokens in them, and the clusters to look them up in.

use std::{io::IsTerminal, path::PathBuf};

use super::{
    output::{self, count},
    remote::RemoteAccess,
    session::Globals,
};
use crate::{
    leak::claimed,
    token::{Scan, Token},
    unpack::{self, Limits, NotRead, Unread},
    workflows::{Error, identify::Clusters},
};

/// Each token costs several calls, and may cost a proof.
pub const MAX_TOKENS: usize = 10_000;
pub const NONE_FOUND: &str = "No ServiceAccount token was found.";

pub struct Finds {
    pub tokens: Vec<Token>,
    /// How many places may hold more. The user has been told which.
    not_read: u64,
}

impl Finds {
    /// It is an error if there is no token, unless `allows_none` and everything was read.
    pub fn search(paths: &[PathBuf], max_tokens: usize, allows_none: bool) -> Result<Self, Error> {
        if paths.iter().any(|path| path == "-") && std::io::stdin().is_terminal() {
            output::note("Paste the text, then press Enter and Ctrl-D.");
        }
        let mut scan = Scan::new(max_tokens);
        let not_opened = unpack::read_bytes(paths, Limits::DEFAULT, |name, text| scan.read(name, text));
        if scan.has_too_many() {
            let cause =
                format!("there are more than {max_tokens} tokens, which is the limit, so none was looked up");
            return Err(Error::failed(cause).with_hint(
                "pass less at a time, or revoke the tokens of every rotation with `tokenrotor revoke -A`",
            ));
        }
        let found = scan.tokens();
        for place in found.iter().filter_map(|found| found.cut_at.as_ref()) {
            output::warn(&format!("the signature of the token at {} is cut or broken up", claimed(place)));
        }
        let finds = Self {
            tokens: found.iter().map(|found| found.token.clone()).collect(),
            not_read: warn_of(&not_opened) + warn_of(&scan.not_read),
        };
        let name = match paths {
            [path] => unpack::name(path),
            _ => "the input".to_owned(),
        };
        if finds.tokens.is_empty() {
            finds.check_complete()?;
        }
        match (finds.tokens.is_empty() && !allows_none, scan.has_other_jwts) {
            (true, true) => {
                return Err(Error::failed(format!("{name} holds a JWT, but not a ServiceAccount's token")));
            }
            (true, false) => {
                return Err(Error::failed(format!(
                    "{name} is not a token, and holds none: a token is three base64url parts joined by dots, and begins with eyJ"
                )));
            }
            (false, true) => {
                output::warn(&format!(
                    "{name} holds a JWT that is not a ServiceAccount's token, which is passed over"
                ));
            }
            (false, false) => {}
        }
        Ok(finds)
    }

    /// Fails if the input may hold more tokens. Call it last, so that no result reads as the whole story.
    pub fn check_complete(&self) -> Result<(), Error> {
        if self.not_read == 0 {
            return Ok(());
        }
        let cause = format!("a token may be in {} that could not be read", count(self.not_read, "place"));
        Err(Error::failed(cause).with_hint("unpack or put together what is named above, and run this again"))
    }
}

fn warn_of(NotRead { count: all, first }: &NotRead) -> u64 {
    for Unread { name, line, cause } in first {
        // An archive's author chooses the names in it.
        let name = name.split('!').map(claimed).collect::<Vec<_>>().join("!");
        output::warn(&Unread { name, line: *line, cause: claimed(cause) }.to_string());
    }
    if let more @ 1.. = all - first.len() as u64 {
        output::warn(&format!("cannot read {}", count(more, "more place")));
    }
    *all
}

pub async fn connect(globals: &Globals, access: &RemoteAccess) -> Result<Clusters, Error> {
    let (session, remote) = (globals.connect().await?, access.identify(globals).await?);
    Ok(Clusters {
        session,
        connection: globals.connection.clone(),
        remote: remote.zip(access.connection(globals)),
    })
}
