//! What users install, applied to a real API server. These tests also need helm, libfaketime and
//! kube-controller-manager, so plain `cargo test` leaves them to `make test-legacy` and `make test-install`.

mod artifacts;
mod cascade;
mod clock;
mod helm_release;
mod legacy;
mod markers;
mod namespace_deletion;
mod policies;
mod profiles;
mod removal;
mod rendering;
mod requesters;
mod rights;
mod shards;
mod terminal;

use testbed::{installation, lab, scrape};
