//! The ledger's Secret as it was read, and what this reconcile's writes have established.

use crate::{
    delivery::{OwnerReference, StoredSecret},
    fault::{Fault, Found},
    rotation::{
        ledger::{Ledger, REMOTE_FORMAT, Unreadable},
        problem::{Warning, WarningReason},
        spec::Rotation,
    },
};

#[derive(Clone, Debug, Eq, Hash, PartialEq)]
pub struct StoredLedger {
    pub secret: LedgerSecret,
    /// It holds the ledger that the reconcile works with.
    pub is_up_to_date: bool,
    /// It was written after the markers were read, so a marker that it does not name can never be committed.
    pub is_fenced: bool,
    /// A conditional write of the rotation has shown that this reconcile has its latest version.
    pub is_rotation_confirmed: bool,
    /// The ledger was rebuilt while the remote's markers could not be read. It serves this reconcile alone.
    pub is_provisional: bool,
}

#[derive(Clone, Debug, Eq, Hash, PartialEq)]
pub enum LedgerSecret {
    Absent,
    /// One that is not intact is overwritten.
    Own {
        uid: String,
        version: String,
        owners: Vec<OwnerReference>,
        is_intact: bool,
    },
    /// A later release wrote it, so it is neither used nor overwritten.
    Newer {
        uid: String,
        version: String,
        format: u64,
    },
    Foreign,
    Unread(Fault),
}

impl StoredLedger {
    pub fn new(secret: LedgerSecret, is_up_to_date: bool, is_provisional: bool) -> Self {
        Self { secret, is_up_to_date, is_provisional, is_fenced: false, is_rotation_confirmed: false }
    }

    pub fn written(&mut self, StoredSecret { uid, version, owners, .. }: StoredSecret) {
        self.secret = LedgerSecret::Own { uid, version, owners, is_intact: true };
        (self.is_up_to_date, self.is_fenced) = (true, true);
    }
}

impl LedgerSecret {
    /// What the Secret is, and the ledger in it if that can be used.
    pub fn open(rotation: &Rotation, found: &Found, warnings: &mut Vec<Warning>) -> (Self, Option<Ledger>) {
        let secret = match found {
            Ok(Some(secret)) if secret.is_opaque && rotation.owner.owns(secret) => secret,
            Ok(Some(_)) => return (Self::Foreign, None),
            Ok(None) => return (Self::Absent, None),
            Err(fault) => return (Self::Unread(fault.clone()), None),
        };
        let (uid, version) = (secret.uid.clone(), secret.version.clone());
        let ledger = match Ledger::read(secret) {
            Ok(Ledger { format: format @ REMOTE_FORMAT, .. }) if !rotation.is_remote() => {
                return (Self::Newer { uid, version, format }, None);
            }
            Ok(ledger) => rotation.can_use(&ledger).then_some(ledger),
            Err(Unreadable::Newer(format)) => return (Self::Newer { uid, version, format }, None),
            Err(Unreadable::Ruined) => None,
            Err(Unreadable::TooLarge(limit)) => {
                let message = format!(
                    "the ledger {} has {limit}, so it is refused and rebuilt",
                    rotation.key().ledger()
                );
                warnings.push(Warning::new(WarningReason::LedgerTooLarge, message));
                None
            }
        };
        (Self::Own { uid, version, owners: secret.owners.clone(), is_intact: ledger.is_some() }, ledger)
    }

    pub fn uid(&self) -> Option<&str> {
        match self {
            Self::Own { uid, .. } | Self::Newer { uid, .. } => Some(uid),
            Self::Absent | Self::Foreign | Self::Unread(_) => None,
        }
    }

    pub fn version(&self) -> Option<String> {
        match self {
            Self::Own { version, .. } | Self::Newer { version, .. } => Some(version.clone()),
            Self::Absent | Self::Foreign | Self::Unread(_) => None,
        }
    }

    pub fn owners(&self) -> &[OwnerReference] {
        match self {
            Self::Own { owners, .. } => owners,
            _ => &[],
        }
    }

    pub fn is_intact(&self) -> bool {
        matches!(self, Self::Own { is_intact: true, .. })
    }
}
