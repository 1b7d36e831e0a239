//! What a reconcile reads before it plans.

use super::targets::TargetView;
use crate::fault::Found;

/// A rotation's Secrets, which must be read in the order of these fields.
///
/// Targets come before the ledger: a write that rests on an outdated ledger then carries an outdated
/// resourceVersion too, and fails. Markers come after it: one that the ledger names and that is not
/// found is then really gone.
#[derive(Clone, Debug, Eq, Hash, PartialEq)]
pub struct SecretReads {
    pub targets: Vec<TargetView>,
    pub ledger: Found,
    pub markers: [Found; 2],
}
