//! Kubernetes Events. kube's recorder is not used, as it merges repeats and keeps the first one's text, and
//! each of ours names another revision.

use chrono::SecondsFormat;
use kube::Resource;
use serde::de::IgnoredAny;
use serde_json::json;

use super::Cluster;
use crate::{
    api::{TokenRotation, names::shorten},
    delivery::Owner,
    fault::Fault,
    rotation::RotationEvent,
    time::Time,
};

const MAX_NOTE: usize = 1024;

impl Cluster {
    pub async fn publish(
        &self,
        Owner { key, uid, .. }: &Owner,
        rotation_event: &RotationEvent,
        happened_at: Time,
        instance: &str,
    ) -> Result<(), Fault> {
        let event = json!({
            "apiVersion": "events.k8s.io/v1",
            "kind": "Event",
            "metadata": {"generateName": shorten(&key.name, 56) + "-"},
            "eventTime": happened_at.to_rfc3339_opts(SecondsFormat::Micros, true),
            "type": if rotation_event.is_warning() { "Warning" } else { "Normal" },
            "action": "Rotate",
            "reason": shorten(&rotation_event.reason(), 128),
            "note": shorten(&rotation_event.message(), MAX_NOTE),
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
