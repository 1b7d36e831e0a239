//! Prometheus, scraping the remote's API server with a token from a file.

use std::fs;

use serde_json::json;
use testbed::{ControlPlane, Process, run};

use crate::program;

pub const NAMESPACE: &str = "monitoring";
pub const SECRET: &str = "scraper-token";
const PORT: u16 = 9090;

pub struct Prometheus<'a> {
    hub: &'a ControlPlane,
    _process: Process,
}

impl<'a> Prometheus<'a> {
    /// The Secret must hold its first token.
    pub fn start(hub: &'a ControlPlane, remote: &ControlPlane) -> Self {
        mount(hub);
        let job = json!({
            "job_name": "remote",
            "scheme": "https",
            "scrape_interval": "3s",
            "authorization": {"credentials_file": hub.file("mounted-token")},
            "tls_config": {"ca_file": hub.file("mounted-ca.crt")},
            "static_configs": [{"targets": [remote.server.url.trim_start_matches("https://")]}],
        });
        fs::write(hub.file("prometheus.yml"), json!({"scrape_configs": [job]}).to_string()).unwrap();
        let mut command = program("prometheus");
        command.current_dir(hub.file("")).arg(format!("--web.listen-address=127.0.0.1:{PORT}"));
        command.args(["--config.file=prometheus.yml", "--storage.tsdb.path=prometheus"]);
        Self { hub, _process: crate::start_server(&mut command, &hub.file("prometheus.log"), PORT) }
    }

    pub fn update_mount(&self) {
        mount(self.hub);
    }

    /// Whether its last scrape succeeded, and stored the API server's own metrics.
    pub fn has_metrics(&self) -> bool {
        let (url, query) =
            (format!("http://127.0.0.1:{PORT}"), "up == 1 and on (job) apiserver_request_total");
        run(program("promtool").args(["query", "instant", &url, query]), "").ok().contains(r#"job="remote""#)
    }
}

/// Does what the kubelet does for a mounted Secret.
fn mount(hub: &ControlPlane) {
    for key in ["token", "ca.crt"] {
        fs::write(hub.file("mounting"), hub.admin.secret_value(NAMESPACE, SECRET, key).unwrap()).unwrap();
        fs::rename(hub.file("mounting"), hub.file(&format!("mounted-{key}"))).unwrap();
    }
}
