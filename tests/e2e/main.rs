//! The real binary against a real API server. Tests share a control plane, with a namespace and an
//! operator each.

mod accidents;
mod addresses;
mod checks;
mod cli;
mod cli_evidence;
mod cli_input;
mod cli_preflight;
mod cli_requests;
mod cluster_commands;
mod confirmation;
mod consent;
mod cycle;
mod deletion;
mod election;
mod endpoints;
mod evidence;
mod examples;
mod external_secrets;
mod fairness;
mod fleet;
mod formats;
mod found_tokens;
mod hub_credential;
mod interference;
mod kubeconfigs;
mod logs;
mod manifests;
mod preflight;
mod proof;
mod quiet;
mod remote_commands;
mod remote_locks;
mod remote_operator;
mod remote_outages;
mod repair;
mod requests;
mod schema;
mod signer;
mod watches;
mod webhook_callers;
mod webhook_stand_in;
mod webhook_tokens;
mod windows;

use testbed::{lab, scrape};
