//! A call to the API server that failed.

use crate::delivery::StoredSecret;

/// The result of reading one object.
pub type Found<T = StoredSecret> = Result<Option<T>, Fault>;

/// A call to the API server that did not succeed. Its text holds no token.
#[derive(Clone, Debug, Eq, Hash, PartialEq, thiserror::Error)]
#[error("{message}")]
pub struct Fault {
    /// Absent if no answer came from the API server.
    pub status: Option<u16>,
    pub kind: FaultKind,
    pub message: String,
}

/// How a call failed. Code decides by this and by the status, since a library may reword its errors.
#[derive(Clone, Copy, Debug, Eq, Hash, PartialEq)]
pub enum FaultKind {
    /// The API server answered with an error.
    Answered,
    /// Something else, such as a gateway, answered with this HTTP status.
    Intercepted(u16),
    /// The server's certificate was not accepted.
    Untrusted,
    /// No reply came, or none that can be read.
    Unanswered,
}

impl Fault {
    pub fn unanswered(message: impl Into<String>) -> Self {
        Self { status: None, kind: FaultKind::Unanswered, message: message.into() }
    }

    pub fn answered(status: u16, message: impl Into<String>) -> Self {
        Self { status: Some(status), kind: FaultKind::Answered, message: message.into() }
    }

    pub fn intercepted(status: u16, reply: &str) -> Self {
        let message = format!("{reply}, from something other than the API server, such as a gateway");
        Self { status: None, kind: FaultKind::Intercepted(status), message }
    }

    /// The HTTP status of the reply, whoever sent it.
    pub fn reply_status(&self) -> Option<u16> {
        match self.kind {
            FaultKind::Intercepted(status) => Some(status),
            _ => self.status,
        }
    }

    pub fn is_forbidden(&self) -> bool {
        self.status == Some(403)
    }

    pub fn is_not_found(&self) -> bool {
        self.status == Some(404)
    }

    /// The object is not what was read: it changed, appeared or went.
    pub fn is_conflict(&self) -> bool {
        self.status == Some(409)
    }

    /// The server judged the call and said no, so it had no effect and will not have one if it is
    /// repeated. After any other fault a write may have landed.
    pub fn is_refusal(&self) -> bool {
        matches!(self.status, Some(400 | 403 | 404 | 413 | 422))
    }
}
