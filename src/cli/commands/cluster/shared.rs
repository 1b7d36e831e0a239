//! What joining and leaving a cluster have in common.

use std::collections::BTreeMap;

use crate::{api::names::ObjectKey, cli::output::Styled, controller::stop_signal};

/// Completes at Ctrl-C or SIGTERM. Until it is first polled, either signal still ends the process.
pub async fn interruption() {
    match stop_signal() {
        Ok(stop) => stop.await,
        Err(_) => std::future::pending().await,
    }
}

/// The introduction and the commands that delete these markers, or nothing if there is no marker.
pub fn commands_to_delete(introduction: &str, markers: &[ObjectKey], flags: &str) -> Styled {
    let mut by_namespace: BTreeMap<&str, Vec<&str>> = BTreeMap::new();
    for key in markers.iter().filter(|key| key.is_valid()) {
        by_namespace.entry(&key.namespace).or_default().push(&key.name);
    }
    let commands = by_namespace.iter().map(|(namespace, names)| {
        Styled::line(format!(
            "  kubectl -n {namespace} delete secret --ignore-not-found {}{flags}",
            names.join(" ")
        ))
    });
    if markers.is_empty() {
        Styled::default()
    } else {
        Styled::line(introduction) + commands.collect::<Styled>()
    }
}
