//! Brings one cluster's grants from what its record says to what the source declares.

use k8s_openapi::api::{core::v1::ServiceAccount, rbac::v1::ClusterRoleBinding};
use kube::ResourceExt;
use serde::de::IgnoredAny;
use serde_json::json;

use crate::{
    api::names::GRANTED,
    cluster::ObjectRef,
    consent,
    hub::{
        HubAccount,
        source::{Entry, Grant, GrantState, Obstacle, Reason, Record},
    },
    rbac::roles::RBAC,
    workflows::{ClusterHandle, Error},
};

/// What an entry becomes after one step. Without a state, it leaves the record.
type Advanced = Result<Option<GrantState>, Obstacle>;

pub(super) struct Grants<'a> {
    pub remote: ClusterHandle<'a>,
    pub account: &'a HubAccount,
    pub record: &'a Record,
    /// Whether `remote` has an administrator's login. If not, it has the hub's own credential.
    pub as_administrator: bool,
}

impl Grants<'_> {
    /// Takes each grant as far as it goes. Returns the entries as they then are, and the first obstacle.
    pub async fn advance(&self) -> (Vec<Entry>, Option<Obstacle>) {
        if !self.as_administrator {
            return self.advance_each("").await;
        }
        let with_receipts = async {
            let account = self.account.read(self.remote).await?.unwrap_or_default();
            let (entries, obstacle) =
                self.advance_each(account.annotations().get(GRANTED).map_or("", String::as_str)).await;
            let change =
                |receipts: &str| Some(self.record.receipts(receipts, &entries)).filter(|new| new != receipts);
            self.remote.edit_list(&self.account.key, GRANTED, change).await?;
            Ok((entries, obstacle))
        };
        let failed =
            |error: Error| (self.record.grants.clone(), Some(Reason::GrantNotApplied.because(error.cause)));
        with_receipts.await.unwrap_or_else(failed)
    }

    /// `receipts` is the list [`GRANTED`].
    async fn advance_each(&self, receipts: &str) -> (Vec<Entry>, Option<Obstacle>) {
        let (mut entries, mut obstacle) = (Vec::new(), None);
        for Entry { grant, state } in &self.record.grants {
            let mut state = Some(*state);
            while let Some(before) = state.filter(|state| *state != GrantState::Applied) {
                let step = match self.as_administrator {
                    true => self.apply(grant, before, receipts).await,
                    false => self.look(grant, before).await,
                };
                match step {
                    Ok(after) => state = after,
                    Err(stop) => {
                        obstacle.get_or_insert(stop);
                        break;
                    }
                }
            }
            entries.extend(state.map(|state| Entry { grant: grant.clone(), state }));
        }
        (entries, obstacle)
    }

    async fn apply(&self, grant: &Grant, state: GrantState, receipts: &str) -> Advanced {
        let applied = match state {
            GrantState::Initial => Ok(GrantState::inherited(grant, receipts)),
            GrantState::Added => self.give(grant).await.map(|()| GrantState::Binding),
            GrantState::Binding | GrantState::Applied => self.bind(grant).await.map(|()| GrantState::Applied),
            GrantState::Removing => self.withdraw(grant).await.map(|()| GrantState::Removed),
            GrantState::Removed => return self.delete_roles(grant).await.map(|()| None),
        };
        applied.map(Some).map_err(|error| stopped(grant, state, &error.cause))
    }

    async fn give(&self, grant: &Grant) -> Result<(), Error> {
        let (remote, roles) = (self.remote, grant.roles(self.account));
        let (key, entry) = (&grant.service_account, grant.consent(self.account));
        if remote.read::<IgnoredAny>(&ObjectRef::core("ServiceAccount", key)).await?.is_some() {
            remote.edit_consent(key, |list| consent::with(list, &entry)).await?;
        } else {
            let namespace =
                json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": key.namespace}});
            remote.create_missing(&[namespace, json!(consent::account(key, entry))]).await?;
        }
        remote.apply_all(&roles).await
    }

    /// A binding's role cannot be changed, so the binding is replaced. The new role must exist first: the API server
    /// also binds a missing role, and a misspelt name would then cut off every consumer.
    async fn bind(&self, grant: &Grant) -> Result<(), Error> {
        let (remote, object, wanted) = (self.remote, self.binding_of(grant), grant.binding(self.account));
        let stored: Option<ClusterRoleBinding> = remote.read(&object).await?;
        let content = |it: &ClusterRoleBinding| (it.role_ref.name.clone(), it.subjects.clone());
        if stored.as_ref().map(content) != wanted.as_ref().map(content) {
            if let Some(role) = grant.cluster_role.as_ref().map(|name| cluster_wide("ClusterRole", name))
                && remote.read::<IgnoredAny>(&role).await?.is_none()
            {
                return Err(Error::failed(format!("{remote} has no {role}")));
            }
            if stored.is_some() {
                remote.delete(&object).await?;
            }
            remote.create_missing(&Vec::from_iter(wanted.map(|binding| json!(binding)))).await?;
        }
        Ok(())
    }

    async fn withdraw(&self, grant: &Grant) -> Result<(), Error> {
        let entry = grant.consent(self.account);
        self.remote.edit_consent(&grant.service_account, |list| consent::without(list, &entry)).await?;
        // A grant of the same set for another account has the same names, and sees to that binding itself.
        if self.successor_of(grant).is_none() {
            self.remote.delete(&self.binding_of(grant)).await?;
        }
        Ok(())
    }

    async fn delete_roles(&self, grant: &Grant) -> Result<(), Obstacle> {
        let (remote, namespace) = (self.remote, &grant.service_account.namespace);
        if self.successor_of(grant).is_some_and(|it| it.service_account.namespace == *namespace) {
            return Ok(());
        }
        let failed = |error: Error| stopped(grant, GrantState::Removed, &error.cause);
        for marker in grant.markers(self.account) {
            if remote.read_secret(&marker).await.map_err(failed)?.is_some() {
                let cause = "its tokens work until they expire: to revoke them, delete the set's rotation";
                return Err(stopped(grant, GrantState::Removed, cause));
            }
        }
        for object in grant.roles(self.account) {
            remote.delete(&ObjectRef::of(&object)).await.map_err(failed)?;
        }
        Ok(())
    }

    /// With its own account, the hub can only see whether it has a consent. What a provisioner has bound is the
    /// provisioner's to change.
    async fn look(&self, grant: &Grant, state: GrantState) -> Advanced {
        const PUT_A_KUBECONFIG: &str =
            "that takes an administrator's kubeconfig, so put one in the cluster's Secret";
        const APPLY_THE_BUNDLE: &str = "apply the output of `tokenrotor rbac --on-remote` to the cluster";
        let is_provisioned = self.record.is_provisioned;
        let (is_done, after) = match state {
            GrantState::Initial | GrantState::Added => {
                let after =
                    if grant.cluster_role.is_some() { GrantState::Binding } else { GrantState::Applied };
                (self.has_consent(grant, state).await?, Some(after))
            }
            GrantState::Binding | GrantState::Applied => (is_provisioned, Some(GrantState::Applied)),
            GrantState::Removing | GrantState::Removed => {
                (is_provisioned && !self.has_consent(grant, state).await?, None)
            }
        };
        match (is_done, is_provisioned) {
            (true, _) => Ok(after),
            (false, true) if state.is_declared() => Err(stopped(grant, state, APPLY_THE_BUNDLE)),
            (false, true) => {
                let (account, entry) = (&grant.service_account, grant.consent(self.account));
                let cause = format!(
                    "take {entry} off ServiceAccount {account}, and delete {}",
                    self.binding_of(grant)
                );
                Err(stopped(grant, state, &cause))
            }
            (false, false) => Err(stopped(grant, state, PUT_A_KUBECONFIG)),
        }
    }

    async fn has_consent(&self, grant: &Grant, state: GrantState) -> Result<bool, Obstacle> {
        let (object, entry) =
            (ObjectRef::core("ServiceAccount", &grant.service_account), grant.consent(self.account));
        match self.remote.cluster.read_object::<ServiceAccount>(&object).await {
            Ok(account) => Ok(account.is_some_and(|it| consent::covers(consent::of(&it), &entry))),
            Err(fault) if fault.is_forbidden() => Ok(false),
            Err(fault) => Err(stopped(grant, state, &fault.message)),
        }
    }

    fn binding_of(&self, grant: &Grant) -> ObjectRef {
        cluster_wide("ClusterRoleBinding", &grant.name(self.account))
    }

    fn successor_of(&self, grant: &Grant) -> Option<&Grant> {
        let mut declared = self.record.grants.iter().filter(|it| it.state.is_declared()).map(|it| &it.grant);
        declared.find(|other| other.set == grant.set)
    }
}

fn cluster_wide(kind: &str, name: &str) -> ObjectRef {
    ObjectRef::new(&format!("{RBAC}/v1"), kind, None, name)
}

fn stopped(Grant { set, .. }: &Grant, state: GrantState, cause: &str) -> Obstacle {
    match state {
        GrantState::Initial | GrantState::Added => {
            Reason::GrantNotApplied.because(format!("the grant for {set} is not applied: {cause}"))
        }
        GrantState::Binding | GrantState::Applied => Reason::GrantNotApplied
            .because(format!("the clusterRole of the grant for {set} is not as declared: {cause}")),
        GrantState::Removing => {
            Reason::GrantNotRemoved.because(format!("the grant for {set} is not removed: {cause}"))
        }
        GrantState::Removed => Reason::GrantNotRemoved
            .because(format!("the hub keeps its rights on the markers of {set}, and {cause}")),
    }
}
