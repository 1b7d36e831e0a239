//! Why no token is put in a Secret that consents.

use std::collections::BTreeSet;

use crate::{
    api::Format,
    delivery::{Address, document::Flaw},
};

#[derive(Clone, Debug, Eq, PartialEq)]
pub enum Obstacle {
    /// Argo CD has taken its label off, which is how it deletes a cluster whose Secret it did not make.
    Unregistered,
    Unreadable {
        key: String,
        flaw: Flaw,
    },
    SeveralKeys(Vec<String>),
    /// The key holds a document of this format, which the target's format would write over.
    OtherFormat {
        key: String,
        format: Format,
    },
    /// None of the document's servers is the cluster's, or confirmed.
    UnknownServer(BTreeSet<Address>),
    NoUser(Address),
    SeveralUsers(Address),
    /// The user that would get the token also logs in at this unknown server.
    SharedUser(Address),
}

impl Obstacle {
    /// The server whose confirmation would remove the obstacle, if the document has only one server.
    pub fn server_to_confirm(&self) -> Option<&Address> {
        match self {
            Self::UnknownServer(servers) if servers.len() == 1 => servers.first(),
            _ => None,
        }
    }
}
