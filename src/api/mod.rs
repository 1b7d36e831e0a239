//! The `TokenRotation`, `TokenRotationSet`, `RemoteCluster` and `ClusterSource` custom resources.
//!
//! Later releases add fields, so the types are `#[non_exhaustive]`: start from a constructor.
//!
//! ```
//! use tokenrotor::api::{Format, Target, TokenRotation, TokenRotationSpec};
//!
//! let mut target = Target::new("deployer-kubeconfig");
//! target.format = Format::Kubeconfig;
//!
//! let mut spec = TokenRotationSpec::new("deployer");
//! spec.rotate_every = Some("1h30m".parse()?);
//! spec.secrets = Some(vec![target]);
//!
//! let rotation = TokenRotation::new("deployer", spec);
//! assert_eq!(serde_json::to_value(&rotation)?["spec"]["rotateEvery"], "1h30m");
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod duration;
#[cfg(feature = "operator")]
pub(crate) mod names;
pub(crate) mod remote_cluster;
mod requester;
mod requests;
pub(crate) mod rules;
mod set;
mod source;
mod spec;
mod status;

pub use duration::{Duration, ParseDurationError};
pub use remote_cluster::{PublicServer, RemoteCluster, RemoteClusterSpec, RemoteClusterStatus};
pub use requester::{Requester, Signature};
pub use requests::{RequestKind, RequestResult, RequestStatus, Requests};
pub use set::{
    ClusterFailure, RotationTemplate, Stage, StageStatus, TemplateRemote, TokenRotationSet,
    TokenRotationSetSpec, TokenRotationSetStatus,
};
pub use source::{ClusterSource, ClusterSourceSpec, ClusterSourceStatus, Grant, KubeconfigSecrets};
pub use spec::{
    Binding, Endpoint, Format, PushSecretRef, Remote, Target, TokenRotation, TokenRotationSpec, Verification,
    Webhook, WebhookKind, Window,
};
pub use status::{
    Cause, Condition, ConditionStatus, Evidence, Outcome, RetiredToken, Slot, TargetState, TargetStatus,
    TokenRotationStatus, TokenStatus,
};

/// The annotations that people and consumers set or read. Those of requests are in [`RequestKind`].
pub mod annotation {
    /// On a ServiceAccount: the rotations that may mint its tokens, comma-separated. A local one is
    /// named by its name or by `*`, and a hub's as `<hub>/<namespace>/<name>`.
    pub const ROTATIONS: &str = "tokenrotor.dev/rotations";
    /// On someone's own Secret: the `<namespace>/<name>` of the rotation that may write to it.
    pub const ACCEPT_FROM: &str = "tokenrotor.dev/accept-from";
    /// On someone's own Secret: the server in it that is confirmed to lead to the token's cluster, such as a
    /// gateway.
    pub const ACCEPT_SERVER: &str = "tokenrotor.dev/accept-server";
    /// On a Deployment, StatefulSet or DaemonSet: `"true"` has it restarted when a target that it uses gets a
    /// new token.
    pub const RESTART: &str = "tokenrotor.dev/restart";
    /// In such a workload's Pod template: the deliveries that the operator last restarted it for.
    pub const RESTARTED_FOR: &str = "tokenrotor.dev/restarted-for";
    /// On a target with `awaitAck`: the revision that its consumer now uses.
    pub const ACKNOWLEDGED: &str = "tokenrotor.dev/acknowledged";
    /// On each Secret that a rotation created: the rotation's `<namespace>/<name>`.
    pub const ROTATION: &str = "tokenrotor.dev/rotation";
    /// On a target: the revision of the token in it.
    pub const REVISION: &str = "tokenrotor.dev/revision";
    /// On a target: when the token in it expires.
    pub const EXPIRES_AT: &str = "tokenrotor.dev/expires-at";
}
