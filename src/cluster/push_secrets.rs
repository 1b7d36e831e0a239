//! External Secrets' PushSecrets, read without their CRD's types so that it need not be installed.

use serde_json::{Value, json};

use super::{Cluster, client, errors::printable};
use crate::{
    api::names::ObjectKey,
    fault::{Fault, Found},
    rotation::checks::confirmation::{NUDGE, Nudge, PushSecret, Readiness},
};

impl Cluster {
    pub async fn read_push_secret(&self, key: &ObjectKey) -> Found<PushSecret> {
        Ok(self.get(path(key)).await?.as_ref().map(push_secret))
    }

    /// Fails if the PushSecret is no longer `version`, and so perhaps no longer selects the target.
    pub async fn nudge(&self, key: &ObjectKey, version: &str, nudge: &Nudge) -> Result<PushSecret, Fault> {
        let patch = json!({"metadata": {"resourceVersion": version, "annotations": {NUDGE: json!(nudge).to_string()}}});
        self.merge_patch(path(key), &patch).send().await.map(|object| push_secret(&object))
    }
}

fn path(key: &ObjectKey) -> String {
    client::path("/apis/external-secrets.io/v1alpha1", "pushsecrets", key)
}

fn push_secret(object: &Value) -> PushSecret {
    let text = |value: &Value| value.as_str().map(str::to_owned);
    let (metadata, spec, status) = (&object["metadata"], &object["spec"], &object["status"]);
    let ready =
        status["conditions"].as_array().into_iter().flatten().find(|condition| condition["type"] == "Ready");
    let mut owners = metadata["ownerReferences"].as_array().into_iter().flatten();
    PushSecret {
        version: text(&metadata["resourceVersion"]).unwrap_or_default(),
        source: text(&spec["selector"]["secret"]["name"]),
        never_updates: spec["updatePolicy"] == "IfNotExists",
        made_by: owners
            .find(|owner| owner["kind"] == "ClusterPushSecret")
            .and_then(|owner| text(&owner["name"])),
        nudge: metadata["annotations"][NUDGE].as_str().and_then(|nudge| serde_json::from_str(nudge).ok()),
        synced_version: text(&status["syncedResourceVersion"]),
        readiness: match ready {
            Some(ready) if ready["status"] == "True" => Readiness::Ready,
            Some(ready) if ready["status"] == "False" => {
                Readiness::Failing(printable(ready["message"].as_str().unwrap_or("it gives no cause")))
            }
            _ => Readiness::Unknown,
        },
    }
}
