//! What the planner can ask for, and what comes back. A step makes at most one write.

use std::fmt;

use super::{
    Intent, Ledger, MintRequest,
    evidence::{Credential, Marker, Review},
    preflight::Preflight,
};
use crate::{
    api::{Slot, names::ObjectKey},
    delivery::{
        OwnerReference, SecretPatch, StoredSecret,
        push::{Nudge, PushSecret},
    },
    token::Token,
};

#[derive(Clone, Debug, Eq, Hash, PartialEq)]
pub enum Step {
    /// Read the ServiceAccount, the operator's rights and the server's address.
    Preflight(Box<Intent>),
    /// Replace the rotation's finalizers, if it is still the version that was read.
    SetFinalizers(Vec<String>),
    /// Write the ledger, if it is still `version`, or still absent.
    Record {
        ledger: Box<Ledger>,
        version: Option<String>,
        /// The Secret's owners as they were read.
        owners: Vec<OwnerReference>,
    },
    /// Go on with a ledger that cannot be stored, or need not be. This makes no call.
    Note(Box<Ledger>),
    DeleteLedger {
        uid: String,
    },
    CreateMarker(Slot),
    DeleteMarker(Marker),
    Mint(MintRequest),
    /// Ask who a new token is.
    Check(Credential),
    /// Ask whether a token of the ledger is accepted.
    Probe {
        revision: i64,
        credential: Credential,
    },
    /// Write a target, if it is still `version`, or still absent.
    WriteTarget {
        key: ObjectKey,
        version: Option<String>,
        patch: SecretPatch,
    },
    DeleteTarget {
        key: ObjectKey,
        uid: String,
    },
    /// Annotate a target's PushSecret, if it is still `version`.
    Nudge {
        target: ObjectKey,
        push_secret: String,
        version: String,
        nudge: Nudge,
    },
}

impl fmt::Display for Step {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Preflight(_) => write!(f, "run the preflight"),
            Self::SetFinalizers(_) => write!(f, "change the rotation's finalizers"),
            Self::Record { .. } => write!(f, "write the ledger"),
            Self::Note(_) => write!(f, "change the ledger in memory"),
            Self::DeleteLedger { .. } => write!(f, "delete the ledger"),
            Self::CreateMarker(slot) => write!(f, "create the marker in slot {slot}"),
            Self::DeleteMarker(marker) => write!(f, "delete the marker in slot {}", marker.slot),
            Self::Mint(request) => write!(f, "mint a token for ServiceAccount {}", request.service_account),
            Self::Check(_) => write!(f, "check the new token"),
            Self::Probe { revision, .. } => write!(f, "probe revision {revision}"),
            Self::WriteTarget { key, .. } => write!(f, "write Secret {key}"),
            Self::DeleteTarget { key, .. } => write!(f, "delete Secret {key}"),
            Self::Nudge { target, push_secret, .. } => {
                write!(f, "annotate the PushSecret {}", target.sibling(push_secret))
            }
        }
    }
}

/// The answer to a step that succeeded.
#[derive(Clone, Debug, Eq, Hash, PartialEq)]
pub enum Reply {
    Noted,
    Preflight(Preflight),
    /// The rotation's new resourceVersion.
    Rotation(String),
    /// The Secret as the write left it.
    Secret(Option<StoredSecret>),
    Token(Token),
    Review(Review),
    PushSecret(PushSecret),
}
