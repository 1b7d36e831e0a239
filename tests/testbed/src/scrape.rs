//! An operator's HTTP endpoints, as the kubelet and Prometheus see them.

use serde_json::Value;

use crate::{Api, Identity, eventually, lab::*};

pub struct Endpoints(Api);

impl Endpoints {
    pub fn of(lab: &Lab, operator: &Operator) -> Self {
        let url = format!("http://{}", text(&await_record(operator, "listening")["address"]));
        let kubeconfig = std::fs::read_to_string(lab.kubeconfig(&url, Identity::Anonymous)).unwrap();
        Self(Api::from_kubeconfig(&kubeconfig))
    }

    pub fn get(&self, path: &str) -> (u16, String) {
        let reply = self.0.call("GET", path, "text/plain", &Value::Null);
        (reply.status, text(&reply.body).to_owned())
    }

    #[track_caller]
    pub fn await_readiness(&self, status: u16, says: &str) {
        let expected = (status, format!("{says}\n"));
        eventually(&format!("/readyz to say {says:?}"), || (self.get("/readyz") == expected).then_some(()));
    }

    pub fn metrics(&self) -> String {
        let (status, metrics) = self.get("/metrics");
        assert_eq!(status, 200);
        assert_no_token(&metrics);
        metrics
    }

    /// `series` is a name with its labels, without the `tokenrotor_`.
    pub fn value(&self, series: &str) -> Option<f64> {
        let start = format!("tokenrotor_{series} ");
        self.metrics().lines().find_map(|line| Some(line.strip_prefix(&start)?.parse().unwrap()))
    }

    #[track_caller]
    pub fn await_value(&self, series: &str, value: f64) {
        eventually(&format!("{series} to be {value}"), || (self.value(series) == Some(value)).then_some(()));
    }
}

/// The first log record whose message contains this.
#[track_caller]
pub fn await_record(operator: &Operator, message: &str) -> Value {
    eventually(&format!("the operator to log {message:?}"), || {
        let says = |record: &Value| record["message"].as_str().is_some_and(|text| text.contains(message));
        operator.records().into_iter().find(says)
    })
}
