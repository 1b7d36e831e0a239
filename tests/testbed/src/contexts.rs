//! An administrator's access to a hub and a remote at once.

use std::{ffi::OsString, fs};

use serde_json::{Value, json};

use crate::ControlPlane;

/// A value for `KUBECONFIG`, in which the hub is the current context and the remote has this name.
pub fn admin_of_both(hub: &ControlPlane, remote: &ControlPlane, context: &str) -> OsString {
    let mut config: Value = fs::read_to_string(remote.admin_kubeconfig()).unwrap().parse().unwrap();
    for list in ["contexts", "clusters", "users"] {
        config[list][0]["name"] = json!(context);
    }
    config["contexts"][0]["context"] = json!({"cluster": context, "user": context});
    config["current-context"] = json!(context);
    let file = hub.file(&format!("{context}.kubeconfig"));
    fs::write(&file, config.to_string()).unwrap();
    std::env::join_paths([hub.admin_kubeconfig(), file]).unwrap()
}
