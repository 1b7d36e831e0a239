//! The real binary against a real API server. Tests share a control plane, with a namespace and an
//! operator each.

mod checks;
mod cycle;
mod deletion;
mod election;
mod endpoints;
mod lab;
mod preflight;
mod proof;
mod quiet;
mod schema;
mod scrape;
