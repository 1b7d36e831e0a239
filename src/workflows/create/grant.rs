//! Access with an end or a reason.
//!
//! An operator of an earlier release ignores `endsAt`, and would mint for ever. So a rotation with an end is created
//! suspended, and is resumed once its status shows the end. The same update signs it, since the admission policy
//! checks a signature only in an update.

use serde_json::{Value, json};

use super::Create;
use crate::{
    cluster::INSTALL_CRDS,
    fault::Fault,
    rotation::{Rotation, spec::Act},
    workflows::{
        Error,
        requester::signature,
        wait::{Readiness, Waiter},
    },
};

impl Create<'_> {
    /// The rotation as it is first applied.
    pub(super) fn held_back(&self) -> Value {
        let mut object = self.plan.rotation.object.clone();
        if self.request.period().is_some() {
            object["spec"]["suspend"] = json!(true);
        }
        object
    }

    /// The rotation as it is exported.
    pub(super) fn signed(&self) -> Value {
        let mut object = self.plan.rotation.object.clone();
        if let Some(grant) = &self.request.grant {
            let id = Act::grant_id("", self.plan.rotation.manifest.spec.ends_at);
            object["metadata"]["annotations"] = signature(Act::Grant, id, &grant.giver);
        }
        object
    }

    /// Signs the rotation and lets it begin, unless an earlier run has.
    pub(super) async fn grant(&self, waiter: Waiter<'_>) -> Result<(), Error> {
        let Some(grant) = &self.request.grant else { return Ok(()) };
        let name = &self.request.key.to_string();
        if grant.period.is_some() {
            let is_seen = move || async move {
                let rotation = self.session.get(name).await?.rotation;
                Ok(if rotation.is_observed() { Readiness::Done } else { Readiness::of_rotation(&rotation) })
            };
            let waited = waiter.until(is_seen).await;
            waited
                .map_err(|error| error.add_hint("the access begins only when you run this command again"))?;
        }
        let rotation = self.session.get(name).await?.rotation;
        if grant.period.is_some() && rotation.status.ends_at.is_none() {
            return Err(self.give_up(&rotation).await);
        }
        if rotation.signatures.contains_key(&Act::Grant) {
            return Ok(());
        }
        let is_to_be_resumed = grant.period.is_some() && is_held_back(&rotation);
        if self.plan.target.is_none() && !is_to_be_resumed {
            let warning = format!("TokenRotation {name} exists already, so you are not named as its giver");
            self.home.progress.warn(&warning);
            return Ok(());
        }
        // Someone may have moved the end since it was planned.
        let id = Act::grant_id(&rotation.uid, self.plan.rotation.manifest.spec.ends_at);
        let annotations = signature(Act::Grant, id, &grant.giver);
        let mut patch = json!({"metadata": {"uid": rotation.uid, "annotations": annotations}});
        if is_to_be_resumed {
            patch["spec"] = json!({"suspend": false});
        }
        let patched = self.home.cluster.patch_rotation(rotation.key(), &patch).await;
        patched.map_err(self.home.cannot(format!("sign TokenRotation {name}")))
    }

    /// For an end that the operator ignores. Deletes the rotation if it is held back, since a `resume` would give
    /// access without an end.
    async fn give_up(&self, rotation: &Rotation) -> Error {
        let (home, key) = (self.home, rotation.key());
        if is_held_back(rotation) {
            match home.cluster.delete_rotation_by_uid(rotation).await {
                Ok(()) => home.did(format!("deleted TokenRotation {key}, which had no token")),
                Err(fault) => {
                    home.progress.warn(&format!("delete TokenRotation {key}, and do not resume it: {fault}"))
                }
            }
        }
        match rotation.status.feeds_hub {
            true => Error::failed(format!("{key} feeds the hub's own credential, which takes no end")),
            false => Error::failed("the operator does not know spec.endsAt, so the access would never end")
                .with_hint("upgrade the operator"),
        }
    }

    /// The API server refuses a field that its CRD lacks.
    pub(super) fn explain_refusal(&self, fault: Fault) -> Error {
        match fault.message.contains("spec.endsAt: field not declared") {
            true => {
                Error::failed("the CRD of TokenRotation has no spec.endsAt, so the access would never end")
                    .with_hint(format!("upgrade the operator; {INSTALL_CRDS}"))
            }
            false => self.home.cannot("create the rotation")(fault),
        }
    }

    /// Warns if one token does not last until the end.
    pub(super) fn advise_the_holder(&self, rotation: &Rotation) {
        let key = rotation.key();
        if rotation.ends_at().is_some()
            && let Some(lifetime) =
                rotation.status.granted_lifetime.filter(|_| rotation.status.next_rotation_at.is_some())
        {
            self.home.progress.warn(&format!(
                "a token lasts only {lifetime}, so its holder must fetch new tokens until the end, as with \
                 `tokenrotor sync {key}`"
            ));
        }
    }
}

/// Whether the rotation is suspended, and has been since its creation.
fn is_held_back(rotation: &Rotation) -> bool {
    rotation.generation == 1 && rotation.is_suspended() && rotation.signatures.is_empty()
}
