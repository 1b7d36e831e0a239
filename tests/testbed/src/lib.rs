//! A throwaway etcd and kube-apiserver on loopback, for the tests, the benchmarks and the demo.
//!
//! A test takes a namespace and an operator from [`lab`], or installs the manifests with [`installation`].
//! A benchmark takes many rotations from [`fleet`].
//!
//! Everything here blocks, and panics on failure. Objects are plain JSON, so that the tests see the
//! interface as users do and share no types with the product.

mod api;
pub mod argocd;
pub mod cluster_api;
mod contexts;
mod control_plane;
pub mod deployment;
pub mod fleet;
mod https;
pub mod hub;
pub mod installation;
pub mod lab;
mod measure;
mod pki;
mod process;
mod proxy;
mod remote;
pub mod scrape;
mod wait;

use std::{path::Path, sync::LazyLock};

pub use api::{Api, Reply, path};
pub use contexts::admin_of_both;
pub use control_plane::{ApiServer, ControlPlane, Identity, kubeconfig};
pub use https::{acceptor, serve_https};
pub use measure::{Run, measure, measure_failure};
pub use pki::{Authority, KeyAndCertificate};
pub use process::{Output, Process, run};
pub use proxy::{Action, Call, Proxy};
pub use remote::{Remote, cluster_id};
pub use wait::{eventually, patiently, throughout, within};

/// Runs the testbed's clients and proxies.
pub static RUNTIME: LazyLock<tokio::runtime::Runtime> =
    LazyLock::new(|| tokio::runtime::Runtime::new().unwrap());

/// A path within the repository.
pub fn repository(path: &str) -> std::path::PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).ancestors().nth(2).unwrap().join(path)
}
