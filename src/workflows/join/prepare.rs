//! Reads both clusters, and has [`plan`] work out what is to be there.

use serde::{Deserialize, de::IgnoredAny};
use serde_json::{Value, json};

use crate::{
    api::names::ObjectKey,
    cluster::ObjectRef,
    hub::{
        HubAccount,
        join::{Facts, Mode, Plan, Request, StoredSpec, plan},
    },
    rbac::Principal,
    rotation::{Ledger, grants},
    workflows::{
        ClusterHandle, Error, clusters,
        hubs::policy,
        new_rotation::{Manifests, NewRotation, rotation_ref},
        remote::route_of,
        wait::Waiter,
    },
};

/// A plan, and the clusters to which it applies.
pub struct Join<'a> {
    pub plan: Plan,
    pub(super) hub: ClusterHandle<'a>,
    pub(super) remote: ClusterHandle<'a>,
    pub(super) waiter: Waiter<'a>,
    pub(super) credential_rotation: NewRotation,
    pub(super) grant_on_hub: Vec<Value>,
}

impl<'a> Join<'a> {
    /// `operator` is granted what the credential rotation needs on the hub, unless it has those rights.
    pub async fn prepare(
        request: &Request,
        operator: &Principal,
        hub: ClusterHandle<'a>,
        remote: ClusterHandle<'a>,
        waiter: Waiter<'a>,
    ) -> Result<Self, Error> {
        let plan = plan(request, &gather(request, hub, remote).await?)?;
        let credential_rotation = NewRotation::of_spec(
            plan.credential_rotation.clone(),
            &plan.rotation_spec,
            Some(plan.account.name()),
        )?;
        let grant_on_hub = credential_rotation.grant_at_home(hub, operator).await?;
        Ok(Self { plan, hub, remote, waiter, credential_rotation, grant_on_hub })
    }

    /// All that a run applies, except for the first token.
    pub fn manifests(&self) -> Result<Manifests, Error> {
        Ok(Manifests {
            on_remote: [self.identity().to_vec(), policy::objects()?, self.grants_on_remote()].concat(),
            at_home: [
                &self.grant_on_hub[..],
                &[json!(self.plan.cluster), self.credential_rotation.object.clone()],
            ]
            .concat(),
        })
    }

    pub(super) fn identity(&self) -> [Value; 2] {
        [json!(HubAccount::namespace()), json!(self.plan.service_account)]
    }

    pub(super) fn grants_on_remote(&self) -> Vec<Value> {
        [self.plan.account.grant().to_vec(), grants::on_remote(&self.credential_rotation.manifest)].concat()
    }
}

pub(super) async fn read_ledger(
    hub: ClusterHandle<'_>,
    rotation: &ObjectKey,
) -> Result<Option<Ledger>, Error> {
    Ok(hub.read_secret(&rotation.ledger()).await?.and_then(|secret| Ledger::read(&secret).ok()))
}

pub(super) async fn read_credential_rotation(
    hub: ClusterHandle<'_>,
    key: &ObjectKey,
) -> Result<Option<StoredSpec>, Error> {
    #[derive(Deserialize)]
    struct Stored {
        spec: StoredSpec,
    }
    Ok(hub.read::<Stored>(&rotation_ref(key)).await?.map(|stored| stored.spec))
}

async fn gather(
    request: &Request,
    hub: ClusterHandle<'_>,
    remote: ClusterHandle<'_>,
) -> Result<Facts, Error> {
    let (stored, other_clusters) = clusters::find_with_others(hub, &request.name).await?;
    let account = HubAccount::of(stored.as_ref(), request.hub_name.as_deref(), hub.id().await?);
    let namespace = ObjectRef::new("v1", "Namespace", None, &request.credential_namespace);
    Ok(Facts {
        hub: hub.to_string(),
        has_credential_namespace: hub.read::<IgnoredAny>(&namespace).await?.is_some(),
        stored_secret: hub.read_secret(&request.secret(stored.as_ref())).await?,
        stored_rotation: read_credential_rotation(hub, &request.credential_rotation()).await?,
        remote: clusters::identify(remote).await?,
        route: route_of(remote.cluster).await?,
        stored_account: account.read(remote).await?,
        hubs: if request.mode == Mode::Adopt { HubAccount::all_names(remote).await? } else { Vec::new() },
        has_admission_policies: policy::is_supported(remote).await?,
        is_for_a_source: false,
        stored,
        other_clusters,
        account,
    })
}
