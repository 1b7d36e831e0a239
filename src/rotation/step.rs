//! What the plan can ask for, and what comes back. A step makes at most one write.

use std::{collections::BTreeMap, fmt};

use super::{
    checks::{
        confirmation::{Nudge, PushSecret},
        pods::PodList,
        preflight::Preflight,
        webhook::WebhookBinding,
    },
    ledger::Ledger,
    problem::{Problem, Reason},
    spec::ValidSpec,
    state::Task,
};
use crate::{
    api::{Duration, Slot, names::ObjectKey},
    delivery::{SecretPatch, StoredSecret},
    evidence::{Credential, Marker, Review},
    fault::Fault,
    rbac::rights::Right,
    time::Time,
    token::{BoundObject, Token},
    workload::{Restart, Rollout, WorkloadName},
};

#[derive(Clone, Debug, Eq, Hash, PartialEq)]
pub enum Step {
    /// Read the ServiceAccount, the operator's rights and the server's address.
    Preflight {
        spec: Box<ValidSpec>,
        /// The ServiceAccount must not come from a cache.
        is_for_a_mint: bool,
    },
    /// Replace the rotation's finalizers, if it is still the version that was read.
    SetFinalizers(Vec<String>),
    /// Write the ledger, if it is still `version`, or still absent.
    WriteLedger {
        ledger: Box<Ledger>,
        version: Option<String>,
        patch: SecretPatch,
    },
    /// Go on with a ledger that cannot be stored, or need not be. This makes no call.
    KeepLedger(Box<Ledger>),
    DeleteLedger {
        uid: String,
    },
    CreateMarker {
        slot: Slot,
        patch: SecretPatch,
    },
    /// Note on a pending marker that its token is about to be delivered, if the marker is still `version`.
    SealMarker {
        slot: Slot,
        version: String,
        patch: SecretPatch,
    },
    DeleteMarker(Marker),
    /// Delete a pending marker, if it is still `version`: a copy of the hub may be about to seal it.
    ClearMarker {
        marker: Marker,
        version: String,
    },
    /// Ask whether the operator has this right, in the cluster of the markers.
    AskRight(Right),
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
        push_secret: ObjectKey,
        version: String,
        nudge: Nudge,
    },
    Pods(PodStep),
}

#[derive(Clone, Debug, Eq, Hash, PartialEq)]
pub enum PodStep {
    /// Get the Pods that use these Secrets, from a list that begins at `not_before` or later.
    List {
        namespace: String,
        /// With the time at which each got its token.
        secrets: BTreeMap<String, Time>,
        not_before: Time,
        /// The answer to a `revoke` waits for this step.
        is_urgent: bool,
    },
    Read {
        namespace: String,
        workload: WorkloadName,
    },
    /// Annotate a workload's Pod template, if the workload is still `version`.
    Restart {
        namespace: String,
        workload: WorkloadName,
        version: String,
        restart: Restart,
    },
}

#[derive(Clone, Debug, Eq, Hash, PartialEq)]
pub enum PodReply {
    Listed(PodList),
    /// The workload as it is now, and when one of its Secrets last got a token from any rotation.
    Read {
        rollout: Option<Rollout>,
        last_delivery_at: Option<Time>,
    },
}

/// What a step that succeeded has done.
#[derive(Clone, Debug, Eq, Hash, PartialEq)]
pub enum Reply {
    Preflight(Preflight),
    FinalizersSet {
        finalizers: Vec<String>,
        version: String,
    },
    LedgerWritten {
        ledger: Box<Ledger>,
        secret: StoredSecret,
    },
    LedgerKept(Box<Ledger>),
    LedgerDeleted {
        uid: String,
    },
    MarkerCreated {
        slot: Slot,
        secret: StoredSecret,
    },
    MarkerSealed {
        slot: Slot,
        secret: StoredSecret,
    },
    /// Absent if the question was refused.
    RightAnswered(Option<bool>),
    /// `held` is the Secret if finalizers keep it.
    MarkerDeleted {
        marker: Marker,
        held: Option<StoredSecret>,
    },
    Minted {
        request: MintRequest,
        token: Token,
    },
    Checked(Review),
    Probed {
        revision: i64,
        review: Review,
    },
    TargetWritten {
        key: ObjectKey,
        secret: StoredSecret,
    },
    TargetDeleted {
        key: ObjectKey,
        uid: String,
        held: Option<StoredSecret>,
    },
    Nudged {
        target: ObjectKey,
        nudge: Nudge,
        push_secret: PushSecret,
    },
    Pods(PodReply),
}

impl Step {
    /// What backs off if the step fails.
    pub(super) fn task(&self) -> Option<Task> {
        Some(match self {
            Self::Pods(PodStep::List { namespace, .. }) => Task::Pods(namespace.clone()),
            // A workload is tried again after the next list.
            Self::KeepLedger(_) | Self::Pods(_) => return None,
            Self::Preflight { .. } => Task::Preflight,
            Self::SetFinalizers(_) => Task::Finalizer,
            Self::WriteLedger { .. } | Self::DeleteLedger { .. } => Task::Ledger,
            Self::CreateMarker { .. } | Self::Mint(_) | Self::Check(_) => Task::Issue,
            Self::SealMarker { .. } => Task::Seal,
            Self::DeleteMarker(marker) | Self::ClearMarker { marker, .. } => Task::Revoke(marker.slot),
            Self::AskRight(_) => Task::AskRight,
            Self::Probe { revision, .. } => Task::Probe(*revision),
            Self::WriteTarget { key, .. } | Self::DeleteTarget { key, .. } => Task::Target(key.clone()),
            Self::Nudge { target, .. } => Task::Nudge(target.clone()),
        })
    }

    /// Whether it is carried out in the cluster of the ServiceAccount and the markers.
    pub fn calls_the_issuer(&self) -> bool {
        self.task().is_some_and(|task| task.calls_the_issuer())
    }

    /// What the user is told if the step fails.
    pub(super) fn explain(&self, fault: &Fault) -> Problem {
        let reason = match self {
            Self::Mint(request) => return request.explain(fault),
            Self::CreateMarker { .. } => Reason::MintFailed,
            Self::DeleteMarker(_) | Self::ClearMarker { .. } => Reason::RevocationFailed,
            Self::SealMarker { .. } | Self::WriteTarget { .. } | Self::DeleteTarget { .. } => {
                Reason::DeliveryFailed
            }
            Self::Nudge { .. } => Reason::PushSecretFailing,
            _ => Reason::ApiError,
        };
        reason.because(format!("cannot {self}: {fault}"))
    }
}

impl fmt::Display for Step {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Preflight { .. } => write!(f, "run the preflight"),
            Self::SetFinalizers(_) => write!(f, "change the rotation's finalizers"),
            Self::WriteLedger { .. } => write!(f, "write the ledger"),
            Self::KeepLedger(_) => write!(f, "change the ledger in memory"),
            Self::DeleteLedger { .. } => write!(f, "delete the ledger"),
            Self::CreateMarker { slot, .. } => write!(f, "create the marker in slot {slot}"),
            Self::SealMarker { slot, .. } => write!(f, "seal the marker in slot {slot}"),
            Self::AskRight(right) => write!(f, "ask whether the operator may {right}"),
            Self::DeleteMarker(marker) | Self::ClearMarker { marker, .. } => {
                write!(f, "delete the marker in slot {}", marker.slot)
            }
            Self::Mint(request) => write!(f, "mint a token for ServiceAccount {}", request.service_account),
            Self::Check(_) => write!(f, "check the new token"),
            Self::Probe { revision, .. } => write!(f, "probe revision {revision}"),
            Self::WriteTarget { key, .. } => write!(f, "write Secret {key}"),
            Self::DeleteTarget { key, .. } => write!(f, "delete Secret {key}"),
            Self::Nudge { push_secret, .. } => write!(f, "annotate the PushSecret {push_secret}"),
            Self::Pods(step) => step.fmt(f),
        }
    }
}

impl PodStep {
    pub(super) fn explain(&self, fault: &Fault) -> String {
        format!("the operator cannot {self} ({fault})")
    }
}

impl fmt::Display for PodStep {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::List { namespace, .. } => write!(f, "list the Pods in {namespace}"),
            Self::Read { workload, .. } => write!(f, "read {workload}"),
            Self::Restart { workload, .. } => write!(f, "restart {workload}"),
        }
    }
}

#[derive(Clone, Debug, Eq, Hash, PartialEq)]
pub struct MintRequest {
    pub service_account: ObjectKey,
    pub audiences: Vec<String>,
    pub lifetime: Duration,
    pub marker: Option<BoundObject>,
    pub webhook: Option<WebhookBinding>,
}

impl MintRequest {
    pub fn new(spec: &ValidSpec, marker: Option<BoundObject>, webhook: Option<WebhookBinding>) -> Self {
        let derived = webhook.iter().map(|webhook| &webhook.audience);
        Self {
            service_account: spec.service_account.clone(),
            audiences: spec.asked.audiences.iter().chain(derived).cloned().collect(),
            lifetime: spec.asked.lifetime,
            marker,
            webhook,
        }
    }

    pub fn explain(&self, fault: &Fault) -> Problem {
        let account = &self.service_account;
        self.webhook.as_ref().and_then(|webhook| webhook.explain(fault, account)).unwrap_or_else(|| {
            Reason::MintFailed.because(format!("cannot mint a token for ServiceAccount {account}: {fault}"))
        })
    }
}
