//! The input of `inspect` and `revoke --found-in`: a text with tokens in it, and the clusters to look them up in.

use std::{io::IsTerminal, path::Path};

use super::{output, remote::RemoteAccess, session::Globals, stream::Stream};
use crate::{
    token::{Scan, Token},
    workflows::{Error, identify::Clusters},
};

pub struct Finds {
    pub tokens: Vec<Token>,
    /// False if the text may hold more, which the user has been told.
    pub are_all: bool,
}

/// The tokens in a file. It is an error if there are none.
pub fn find_tokens(path: &Path) -> Result<Finds, Error> {
    if path == "-" && std::io::stdin().is_terminal() {
        output::note("Paste the text, then press Enter and Ctrl-D.");
    }
    let mut stream = Stream::open(path)?;
    let Scan { tokens, has_other_jwts, has_fragments, error, .. } = Scan::of(&mut stream);
    let name = stream.name().to_owned();
    let doubt = error.map(|error| stream.failure(&error)).or(has_fragments.then(|| {
        Error::failed(format!("{name} holds a token that is cut or broken up, which cannot be identified"))
            .with_hint("put it together, and run this again")
    }));
    drop(stream);
    if tokens.is_empty() {
        return Err(doubt.unwrap_or(Error::failed(match has_other_jwts {
            true => format!("{name} holds a JWT, but not a ServiceAccount's token"),
            false => format!(
                "{name} is not a token, and holds none: a token is three base64url parts joined by dots, and begins with eyJ"
            ),
        })));
    }
    if has_other_jwts {
        output::warn(&format!(
            "{name} also holds a JWT that is not a ServiceAccount's token, which is passed over"
        ));
    }
    doubt.iter().for_each(|doubt| output::warn(&doubt.to_string()));
    Ok(Finds { tokens, are_all: doubt.is_none() })
}

pub async fn connect(globals: &Globals, access: &RemoteAccess) -> Result<Clusters, Error> {
    let (session, remote) = (globals.connect().await?, access.identify(globals).await?);
    Ok(Clusters {
        session,
        connection: globals.connection.clone(),
        remote: remote.zip(access.connection(globals)),
    })
}
