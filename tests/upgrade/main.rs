//! Today's code against the last release: a cycle survives the upgrade, and nothing of the interface is
//! gone. `make test-upgrade` builds the release and today's rustdoc pages, and then runs these tests.

mod cycle;
mod fleet;
mod help;
mod legacy;
mod library;
mod output;
mod remote;
mod report;
mod schemas;
mod targets;
mod version;

use testbed::{installation, lab, scrape};
