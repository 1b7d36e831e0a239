//! A token on standard input, as people paste it.

use std::io::{IsTerminal, Read};

use super::output;
use crate::{token::Token, workflows::Error};

const MAX_INPUT_BYTES: usize = 64 * 1024;

pub fn read() -> Result<Token, Error> {
    if std::io::stdin().is_terminal() {
        output::note("Paste the token, then press Enter and Ctrl-D.");
    }
    let mut input = Vec::new();
    std::io::stdin().take(MAX_INPUT_BYTES as u64 + 1).read_to_end(&mut input).map_err(Error::failed)?;
    find(&input).map_err(|cause| Error::failed(format!("standard input {cause}")))
}

fn find(input: &[u8]) -> Result<Token, String> {
    if input.len() > MAX_INPUT_BYTES {
        return Err(format!("is longer than {MAX_INPUT_BYTES} bytes: give it the token alone"));
    }
    let text = String::from_utf8_lossy(input);
    // This ignores the text around the token, such as quotes, `Bearer` or a byte order mark.
    let mut found: Vec<Token> = Token::find_all(input).collect();
    found.dedup();
    match (found.pop(), found.is_empty()) {
        (Some(token), true) => return Ok(token),
        (Some(_), false) => return Err("holds several tokens: give it one".to_owned()),
        (None, _) => {}
    }
    // A terminal or a mail program may have wrapped it.
    let joined: String = text[text.find("eyJ").unwrap_or(0)..].split_whitespace().collect();
    Token::parse(joined.trim_end_matches(['"', '\'', '`'])).map_err(|cause| match () {
        () if joined.is_empty() => "is empty: pipe a token into it".to_owned(),
        () if joined.contains("ZXlK") => {
            "holds a token in base64, as in a Secret: pipe it through base64 -d".to_owned()
        }
        () if joined.contains('\0') => "is not UTF-8 text: save the token as UTF-8".to_owned(),
        () => format!("is not a token: {cause}"),
    })
}

#[cfg(test)]
mod tests {
    use base64::{Engine, prelude::BASE64_STANDARD};

    use super::*;

    fn token(subject: &str) -> Token {
        Token::with_claims(&serde_json::json!({"sub": subject}))
    }

    #[test]
    fn a_token_is_read_as_people_paste_it() {
        let token = token("system:serviceaccount:ci:deployer");
        let text = token.expose();
        for pasted in [
            text.to_owned(),
            format!("  {text}\r\n"),
            format!("\u{feff}{text}"),
            format!("Bearer {text}\n"),
            format!("-H 'Authorization: bearer {text}'"),
            format!("“{text}”"),
            format!("export TOKEN=\"{text}\""),
            format!("\"Bearer {}\r\n  {}\"\n", &text[..30], &text[30..]),
        ] {
            assert_eq!(find(pasted.as_bytes()).as_ref(), Ok(&token));
        }
    }

    #[test]
    fn other_input_gets_its_cause_and_is_not_quoted() {
        let (one, other) = (token("a"), token("b"));
        for (input, cause) in [
            (" \n".to_owned(), "is empty"),
            ("hunter2".to_owned(), "is not a token: it is not three base64url parts"),
            (BASE64_STANDARD.encode(one.expose()), "base64 -d"),
            (format!("{}\n{}", one.expose(), other.expose()), "several tokens"),
            (one.expose().chars().flat_map(|c| [c, '\0']).collect(), "not UTF-8"),
            ("a".repeat(MAX_INPUT_BYTES + 1), "is longer than"),
        ] {
            let message = find(input.as_bytes()).unwrap_err();
            assert!(message.contains(cause) && !message.contains(&input), "{message}");
        }
    }
}
