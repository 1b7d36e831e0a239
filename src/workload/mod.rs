//! Pods and their controllers, cut down to what matters for a Secret that they use. No I/O.
//!
//! A [`Workload`] of any kind has the [`Reference`]s in its Pod's spec. A [`Pod`] also knows when each of its
//! containers took the Secret, and a [`Rollout`] whether the Pods' controller can be restarted. Each is made
//! from JSON as soon as that is parsed, since a cluster may have very many.

mod name;
mod pod;
mod references;
mod rollout;

pub use name::{WorkloadKind, WorkloadName};
pub use pod::{Pod, Start, Use};
pub use references::{Reference, Via, Workload};
pub use rollout::{Obstacle, Restart, Rollout, how_to_consent};
