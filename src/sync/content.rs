//! What a file may hold if we are to replace it.

use serde::{Deserialize, Serialize};

use super::kubeconfig::{Kubeconfig, exposed};
use crate::{
    time::{Time, stamp},
    token::Token,
};

#[derive(Clone, Debug, PartialEq)]
pub enum Content {
    Empty,
    Token(Token),
    Kubeconfig(Kubeconfig),
    ExecCredential(ExecCredential),
}

impl Content {
    /// Nothing if the text is someone's own.
    pub fn parse(text: &[u8]) -> Option<Self> {
        let trimmed = str::from_utf8(text).ok()?.trim();
        if trimmed.is_empty() {
            return Some(Self::Empty);
        }
        (Token::parse(trimmed).ok().map(Self::Token))
            .or_else(|| Kubeconfig::parse(text).map(Self::Kubeconfig))
            .or_else(|| serde_json::from_str(trimmed).ok().map(Self::ExecCredential))
    }

    /// A token has no line break after it, as in a mounted Secret.
    pub fn render(&self) -> serde_json::Result<String> {
        match self {
            Self::Empty => Ok(String::new()),
            Self::Token(token) => Ok(token.expose().to_owned()),
            Self::Kubeconfig(config) => config.render(),
            Self::ExecCredential(credential) => Ok(serde_json::to_string(credential)? + "\n"),
        }
    }
}

/// What an exec plugin answers to kubectl.
#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ExecCredential {
    api_version: String,
    kind: Kind,
    status: Status,
}

#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
enum Kind {
    ExecCredential,
}

#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
struct Status {
    expiration_timestamp: String,
    #[serde(serialize_with = "exposed")]
    token: Token,
}

impl ExecCredential {
    pub fn new(api_version: &str, token: &Token, ask_again_at: Time) -> Self {
        let status = Status { expiration_timestamp: stamp(ask_again_at), token: token.clone() };
        Self { api_version: api_version.to_owned(), kind: Kind::ExecCredential, status }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_an_empty_file_a_token_or_our_own_document_may_be_replaced() {
        let token = Token::with_claims(&json!({"sub": "s"}));
        let credential = Content::ExecCredential(ExecCredential::new("v1", &token, Time::UNIX_EPOCH));
        for content in [Content::Empty, Content::Token(token.clone()), credential] {
            assert_eq!(Content::parse((content.render().unwrap() + "\r\n").as_bytes()), Some(content));
        }
        for text in ["export A=1", "apiVersion: v1\nkind: Config", "{}", &format!("a: {}", token.expose())] {
            assert_eq!(Content::parse(text.as_bytes()), None);
        }
    }
}
