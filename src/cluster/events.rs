//! Kubernetes Events. kube's recorder is not used, as it folds repeats into the first one's text, and
//! each of ours names another revision.

use chrono::SecondsFormat;
use kube::Resource;
use serde::de::IgnoredAny;
use serde_json::json;

use super::Cluster;
use crate::{
    api::{TokenRotation, names::shorten},
    delivery::Owner,
    rotation::{Fault, RotationEvent, Time},
};

const MAX_NOTE: usize = 1024;

impl Cluster {
    pub async fn publish(
        &self,
        Owner { key, uid, .. }: &Owner,
        notice: &RotationEvent,
        happened_at: Time,
        instance: &str,
    ) -> Result<(), Fault> {
        let event = json!({
            "apiVersion": "events.k8s.io/v1",
            "kind": "Event",
            "metadata": {"generateName": shorten(&key.name, 56) + "-"},
            "eventTime": happened_at.to_rfc3339_opts(SecondsFormat::Micros, true),
            "type": if notice.is_warning() { "Warning" } else { "Normal" },
            "action": "Rotate",
            "reason": shorten(&notice.reason(), 128),
            "note": shorten(&notice.message(), MAX_NOTE),
            "regarding": {
                "apiVersion": TokenRotation::api_version(&()),
                "kind": TokenRotation::kind(&()),
                "namespace": key.namespace,
                "name": key.name,
                "uid": uid,
            },
            "reportingController": "tokenrotor.dev/operator",
            "reportingInstance": shorten(instance, 128),
        });
        let path = format!("/apis/events.k8s.io/v1/namespaces/{}/events", key.namespace);
        self.post(path, &event).send::<IgnoredAny>().await.map(drop)
    }
}
