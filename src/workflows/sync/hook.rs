//! The command of `--exec`. The shell reads only the user's own text: the token is on standard input, and all
//! else from the cluster is in the environment.

use std::{
    ffi::OsStr,
    io::{self, Write},
    process::{ExitStatus, Stdio},
    time::Duration,
};

use tempfile::NamedTempFile;
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWriteExt},
    net::unix::pipe,
    process::Command,
    time::timeout,
};

use crate::{
    api,
    sync::Fetched,
    token::{self, Token},
    workflows::Error,
};

const SHELL: &str = "/bin/sh";
/// Leads the command's process group, and kills that group once its own standard input closes. The kernel
/// closes it even after a `kill -9`, so no old command can deliver an old token after a newer one.
const GUARD: &str = "trap '' HUP INT TERM; read -r _; kill -s KILL 0";
const MAX_OUTPUT: u64 = 1 << 20;
const SHOWN_BYTES: usize = 1000;
/// A process that has left the group may hold the output open.
const LAST_WORDS: Duration = Duration::from_secs(1);
/// A piece of a token that is this long is no coincidence.
const TELLING_LENGTH: usize = 16;

pub struct Hook {
    pub command: String,
    pub timeout: api::Duration,
}

impl Hook {
    pub async fn run(&self, fetched: &Fetched) -> Result<(), Error> {
        let mut output = Vec::new();
        let cause = match self.execute(fetched, &mut output).await {
            Ok(Some(status)) if status.success() => return Ok(()),
            Ok(Some(status)) => format!("the command failed ({status})"),
            Ok(None) => format!("the command was killed after {}, the limit of --exec-timeout", self.timeout),
            Err(error) => format!("the command cannot be run: {error}"),
        };
        Err(Error::failed(match last_words(&output, &fetched.token) {
            Some(words) => format!("{cause}: {words}"),
            None => cause,
        }))
    }

    /// Returns no status if the time ran out.
    async fn execute(&self, fetched: &Fetched, output: &mut Vec<u8>) -> io::Result<Option<ExitStatus>> {
        let ca_file = fetched.server_ca().map(temporary_file).transpose()?;
        let mut guard = shell(GUARD).process_group(0).stdout(Stdio::null()).stderr(Stdio::null()).spawn()?;
        let group = guard.id().and_then(|id| id.try_into().ok()).ok_or(io::ErrorKind::NotFound)?;
        let (reader, writer) = io::pipe()?;
        let mut reader = pipe::Receiver::from_owned_fd(reader.into())?;
        let mut child = {
            let mut command = shell(&self.command);
            let (rotation, revision) = (fetched.rotation.to_string(), fetched.revision.to_string());
            for (name, value) in [
                ("TOKENROTOR_ROTATION", Some(OsStr::new(&rotation))),
                ("TOKENROTOR_REVISION", Some(revision.as_ref())),
                ("TOKENROTOR_CLUSTER", fetched.cluster.as_ref().map(OsStr::new)),
                ("TOKENROTOR_SERVER", fetched.server.as_ref().map(|server| server.url.as_ref())),
                ("TOKENROTOR_CA_FILE", ca_file.as_ref().map(|file| file.path().as_ref())),
            ] {
                command.env_remove(name).envs(value.map(|value| (name, value)));
            }
            command.process_group(group).stdout(writer.try_clone()?).stderr(writer).spawn()?
        };

        let finished = async {
            if let Some(mut input) = child.stdin.take() {
                // A command such as `systemctl reload` does not read it.
                _ = input.write_all(fetched.token.expose().as_bytes()).await;
            }
            child.wait().await
        };
        let supervised = async {
            let status = timeout(self.timeout.to_std(), finished).await;
            // Waiting closes the guard's standard input first.
            guard.wait().await?;
            status.ok().transpose()
        };
        let collected = collect(&mut reader, output);
        tokio::pin!(supervised, collected);
        tokio::select! {
            status = &mut supervised => {
                _ = timeout(LAST_WORDS, collected).await;
                status
            }
            _ = &mut collected => supervised.await,
        }
    }
}

fn shell(script: &str) -> Command {
    let mut command = Command::new(SHELL);
    command.args(["-c", script]).stdin(Stdio::piped());
    command
}

fn temporary_file(ca: &str) -> io::Result<NamedTempFile> {
    let mut file = NamedTempFile::with_prefix("tokenrotor-ca-")?;
    file.write_all(ca.as_bytes())?;
    Ok(file)
}

/// Keeps at least the last [`MAX_OUTPUT`] bytes.
async fn collect(reader: &mut (impl AsyncRead + Unpin), output: &mut Vec<u8>) -> io::Result<()> {
    while (&mut *reader).take(MAX_OUTPUT).read_to_end(output).await? > 0 {
        output.drain(..output.len().saturating_sub(MAX_OUTPUT as usize));
    }
    Ok(())
}

/// The end of the output. If a token is there in pieces or encoded, its extent is unknown, so nothing is shown.
fn last_words(output: &[u8], token: &Token) -> Option<String> {
    let text = String::from_utf8_lossy(output).replace(token.expose(), "[withheld]");
    let joined: String = text.split_whitespace().collect();
    let mut pieces = token.expose().as_bytes().chunks_exact(TELLING_LENGTH).flat_map(str::from_utf8);
    if token::may_be_in(&joined) || pieces.any(|piece| joined.contains(piece)) {
        return Some("its output is withheld, since it holds a token".to_owned());
    }
    let text = text.trim();
    let end = &text[text.floor_char_boundary(text.len().saturating_sub(SHOWN_BYTES))..];
    (!end.is_empty()).then(|| crate::text::plain(end))
}

#[cfg(test)]
mod tests {
    use base64::{Engine, prelude::BASE64_STANDARD};
    use serde_json::json;

    use super::*;

    #[test]
    fn output_is_shown_without_the_token_whole_broken_or_encoded() {
        let token = Token::with_claims(&json!({"sub": "system:serviceaccount:ci:deployer"}));
        let (text, withheld) = (token.expose(), Some("its output is withheld, since it holds a token"));
        for (output, shown) in [
            (" \n".to_owned(), None),
            (format!("+ put {text}\ndenied\x1b[2J\n"), Some(r"+ put [withheld] denied\u001b[2J")),
            (format!("{}\n{}", &text[..4], &text[4..]), withheld),
            (text[20..].to_owned(), withheld),
            (BASE64_STANDARD.encode(text), withheld),
        ] {
            assert_eq!(last_words(output.as_bytes(), &token).as_deref(), shown);
        }
        assert_eq!(last_words("é".repeat(5000).as_bytes(), &token).unwrap().len(), SHOWN_BYTES);
    }
}
