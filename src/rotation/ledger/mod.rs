//! The ledger: the one place where a rotation's state is decided, by compare-and-swap.

mod expected;
mod origin;
mod recovery;
mod requests;
mod restore;
mod schema;
mod token;
mod transitions;
mod validation;

pub use expected::ExpectedTokens;
pub use recovery::{RecoverySources, published_targets, tokens_in_targets};
pub use restore::LastLedger;
pub use schema::{
    Asked, Check, HISTORY_LENGTH, Issued, Ledger, OpenProof, Origin, Outgoing, REMOTE_FORMAT, Retired,
};
pub use validation::Unreadable;
