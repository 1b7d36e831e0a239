//! Today's code against the last release: a cycle survives the upgrade, and nothing of the interface is
//! gone. `make test-upgrade` builds the release and today's rustdoc pages, and then runs these tests.

mod cycle;
mod help;
#[allow(dead_code, reason = "shared with the install tests, which use the rest")]
#[path = "../install/installation.rs"]
mod installation;
#[path = "../lab/mod.rs"]
mod lab;
mod library;
mod output;
mod schemas;
#[allow(dead_code, reason = "shared with the end-to-end tests, which use the rest")]
#[path = "../e2e/scrape.rs"]
mod scrape;
mod version;
