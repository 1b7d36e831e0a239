//! Kubernetes Events. kube's recorder is not used, as it merges repeats and keeps the first one's text, and
//! each of ours names another revision.

use k8s_openapi::{
    api::{core::v1::ObjectReference, events::v1::Event},
    apimachinery::pkg::apis::meta::v1::MicroTime,
    jiff::Timestamp,
};
use kube::{Resource, api::ObjectMeta};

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
        let event = Event {
            metadata: ObjectMeta {
                generate_name: Some(shorten(&key.name, 56) + "-"),
                ..ObjectMeta::default()
            },
            event_time: Timestamp::from_microsecond(happened_at.timestamp_micros()).ok().map(MicroTime),
            type_: Some(if rotation_event.is_warning() { "Warning" } else { "Normal" }.to_owned()),
            action: Some("Rotate".to_owned()),
            reason: Some(shorten(&rotation_event.reason(), 128)),
            note: Some(shorten(&rotation_event.message(), MAX_NOTE)),
            regarding: Some(ObjectReference {
                api_version: Some(TokenRotation::api_version(&()).into_owned()),
                kind: Some(TokenRotation::kind(&()).into_owned()),
                namespace: Some(key.namespace.clone()),
                name: Some(key.name.clone()),
                uid: uid.clone(),
                ..ObjectReference::default()
            }),
            reporting_controller: Some("tokenrotor.dev/operator".to_owned()),
            reporting_instance: Some(shorten(instance, 128)),
            ..Event::default()
        };
        let path = format!("/apis/events.k8s.io/v1/namespaces/{}/events", key.namespace);
        self.post(path, &event).execute().await
    }
}
