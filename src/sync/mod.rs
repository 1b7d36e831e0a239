//! What a reader takes from a target, and the files that it keeps. Pure: no client, no clock, no file.
//!
//! Only a token, an address and a CA are ever taken from the cluster. Whoever can write a target could put
//! an `exec` into its kubeconfig, so the files are built here.

mod content;
pub mod fetched;
mod kubeconfig;
mod own_kubeconfig;
mod trust;

pub use content::{Content, ExecCredential};
pub use fetched::Fetched;
pub use kubeconfig::{Entry, Kubeconfig};
pub use own_kubeconfig::OwnKubeconfig;
pub use trust::trusting_both;
