//! One call of an operator, and the kinds of call that a test can choose.

use std::{fmt, sync::Arc};

use super::key;
use crate::{
    api::{Slot, TokenRotationStatus, names::ObjectKey},
    controller::reads::Read,
    rotation::{PodStep, Rotation, Step, checks::preflight::Account},
};

#[derive(Clone, Hash)]
pub enum Call {
    GetRotation,
    Read(Read),
    Run { rotation: Arc<Rotation>, step: Box<Step>, cached_account: Option<Account> },
    WriteStatus { version: String, status: Box<TokenRotationStatus> },
}

/// A Secret is named as for [`key`].
#[derive(Clone, Copy, Debug, Eq, Hash, PartialEq)]
pub enum CallKind {
    Read(&'static str),
    Preflight,
    WriteLedger,
    DeleteLedger,
    CreateMarker,
    SealMarker,
    AskRight,
    DeleteMarker(Slot),
    Mint,
    Check,
    Probe(i64),
    WriteTarget(&'static str),
    DeleteTarget(&'static str),
    ListPods,
    ReadWorkload,
    Restart,
    WriteStatus,
}

impl Call {
    pub fn step(&self) -> Option<&Step> {
        match self {
            Self::Run { step, .. } => Some(step),
            _ => None,
        }
    }

    /// The Secret that it reads.
    pub fn secret(&self) -> Option<&ObjectKey> {
        match self {
            Self::Read(Read::Secret(key) | Read::Marker(_, key)) => Some(key),
            _ => None,
        }
    }

    pub fn is_write(&self) -> bool {
        let is_question = |step: &Step| {
            matches!(
                step,
                Step::Preflight { .. }
                    | Step::AskRight(_)
                    | Step::Check(_)
                    | Step::Probe { .. }
                    | Step::Pods(PodStep::List { .. } | PodStep::Read { .. })
            )
        };
        matches!(self, Self::WriteStatus { .. }) || self.step().is_some_and(|step| !is_question(step))
    }

    pub fn is(&self, kind: CallKind) -> bool {
        match (kind, self.step()) {
            (CallKind::Read(name), _) => self.secret() == Some(&key(name)),
            (CallKind::WriteStatus, _) => matches!(self, Self::WriteStatus { .. }),
            (
                CallKind::DeleteMarker(slot),
                Some(Step::DeleteMarker(marker) | Step::ClearMarker { marker, .. }),
            ) => marker.slot == slot,
            (CallKind::Probe(chosen), Some(Step::Probe { revision, .. })) => *revision == chosen,
            (CallKind::WriteTarget(name), Some(Step::WriteTarget { key: target, .. }))
            | (CallKind::DeleteTarget(name), Some(Step::DeleteTarget { key: target, .. })) => {
                *target == key(name)
            }
            (CallKind::Preflight, Some(Step::Preflight { .. }))
            | (CallKind::WriteLedger, Some(Step::WriteLedger { .. }))
            | (CallKind::DeleteLedger, Some(Step::DeleteLedger { .. }))
            | (CallKind::CreateMarker, Some(Step::CreateMarker { .. }))
            | (CallKind::SealMarker, Some(Step::SealMarker { .. }))
            | (CallKind::AskRight, Some(Step::AskRight(_)))
            | (CallKind::ListPods, Some(Step::Pods(PodStep::List { .. })))
            | (CallKind::ReadWorkload, Some(Step::Pods(PodStep::Read { .. })))
            | (CallKind::Restart, Some(Step::Pods(PodStep::Restart { .. })))
            | (CallKind::Mint, Some(Step::Mint(_)))
            | (CallKind::Check, Some(Step::Check(_))) => true,
            _ => false,
        }
    }
}

impl fmt::Display for Call {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::GetRotation => write!(f, "read the rotation"),
            Self::Read(Read::Secret(key) | Read::Marker(_, key)) => write!(f, "read Secret {key}"),
            Self::Read(Read::PushSecret(key)) => write!(f, "read the PushSecret {key}"),
            Self::Run { step, .. } => step.fmt(f),
            Self::WriteStatus { .. } => write!(f, "write the status"),
        }
    }
}
