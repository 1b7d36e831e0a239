//! What keeps a source from serving a cluster.

use std::fmt;

use crate::fault::Fault;

/// Each reason is written as the variant's name.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Reason {
    InvalidSpec,
    MissingPermission,
    InvalidKubeconfig,
    /// The cluster does not accept the kubeconfig's credential, or does not let it do enough.
    KubeconfigRefused,
    NameTaken,
    AlreadyJoined,
    AddressChanged,
    ClusterChanged,
    HubChanged,
    ConsentWithdrawn,
    GrantNotApplied,
    GrantNotRemoved,

    ApiError,
    JoinFailed,
    Unreachable,
    Untrusted,
}

#[derive(Clone, Debug, Eq, PartialEq)]
pub struct Obstacle {
    pub reason: Reason,
    pub message: String,
}

impl Obstacle {
    /// For a call on the hub. The hint comes before the server's words, since a long message is cut.
    pub fn of_call(attempt: &str, fault: &Fault) -> Self {
        match fault.is_forbidden() {
            true => Reason::MissingPermission.because(format!(
                "cannot {attempt}: apply the output of `tokenrotor rbac` for the source ({fault})"
            )),
            false => Reason::ApiError.because(format!("cannot {attempt}: {fault}")),
        }
    }
}

impl Reason {
    pub fn because(self, message: impl fmt::Display) -> Obstacle {
        Obstacle { reason: self, message: message.to_string() }
    }

    /// Whether a person has to act, after this many tries that failed. Cluster API writes a kubeconfig minutes
    /// before its cluster answers, so silence never counts.
    pub fn stalls(self, tries: u32) -> bool {
        const PATIENCE: u32 = 5;
        match self {
            Self::Unreachable => false,
            Self::ApiError | Self::JoinFailed | Self::Untrusted => tries >= PATIENCE,
            _ => true,
        }
    }
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, f)
    }
}
