//! Reads both clusters, refuses what cannot work, and works out what is to be there.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::{Join, JoinArgs, Mode};
use crate::{
    api::{
        RemoteCluster,
        names::{self, ObjectKey},
        rules,
    },
    cli::{
        commands::cluster::{KIND, account::HubAccount, credential, find, other_user, policy},
        output::some_of,
    },
    cluster::{API_VERSION, ObjectRef},
    hub::{self, IdMismatch},
    json::without_nulls,
    rbac::Principal,
    rotation::spec::remote::DEFAULT_AUTH_CACHE_TTL,
    workflows::{
        ClusterHandle, Error,
        new_rotation::{NewRotation, rotation_ref},
    },
};

impl<'a> Join<'a> {
    pub(super) async fn check(
        args: &'a JoinArgs,
        mode: Mode,
        hub: ClusterHandle<'a>,
        remote: ClusterHandle<'a>,
    ) -> Result<Self, Error> {
        let (name, namespace) = (&args.name, &args.install.credential_namespace);
        let stored = find(hub, name).await?;
        let known = stored.as_ref().map(|stored| &stored.spec);
        let (hub_id, remote_id) = (hub.id().await?, remote.id().await?);
        let account = HubAccount::new(known.map(|spec| &*spec.hub).or(args.hub.as_deref()), hub_id);
        let stored_account = account.read(remote).await?;
        let recorded = stored.as_ref().and_then(RemoteCluster::recorded_id);
        let has_changed = matches!(hub::check_id(recorded, &remote_id), Err(IdMismatch::Different { .. }));

        let refusal = if stored.as_ref().is_some_and(|stored| stored.metadata.deletion_timestamp.is_some())
            && matches!(mode, Mode::Replace | Mode::Adopt)
        {
            Some(format!(
                "RemoteCluster {name} is being deleted: finish that with `tokenrotor cluster remove {name}`"
            ))
        } else if args.hub.as_ref().is_some_and(|given| given != account.name()) {
            Some(format!(
                "this hub is called {} on {name}, which cannot be changed: leave out --hub, or remove the cluster first",
                account.name()
            ))
        } else if has_changed && mode != Mode::Replace {
            Some(format!(
                "{remote} is not the cluster that was added as {name}: its ID is {remote_id}, and {} is recorded. \
                 Check --remote-context, or if the cluster was rebuilt, run `tokenrotor cluster add {name} --replace`",
                recorded.unwrap_or_default()
            ))
        } else if let Some(other) = stored_account.as_ref().and_then(|stored| account.other_hub(stored))
            && matches!(mode, Mode::Add | Mode::Export)
        {
            Some(format!(
                "{} on {remote} belongs to another hub, with the ID {other}. If this hub was rebuilt and takes its \
                 place, run `tokenrotor cluster adopt` with the same arguments. If both are to use the cluster, \
                 choose another name with --hub. To revoke that hub's tokens, pass --replace",
                account.object_ref()
            ))
        } else if mode == Mode::Adopt && stored_account.is_none() {
            Some(match HubAccount::all_names(remote).await?.as_slice() {
                hubs if hubs.is_empty() || known.is_some() => format!(
                    "{remote} has no {}, so there is nothing to adopt: run `tokenrotor cluster add`",
                    account.object_ref()
                ),
                hubs => format!("say with --hub which hub of {remote} this one replaces: {}", some_of(hubs)),
            })
        } else if let Some(other) = other_user(hub, name, account.name(), &remote_id).await? {
            Some(format!("{remote} is already added as {other}: use that name, or another --hub"))
        } else if hub.read::<Value>(&ObjectRef::new("v1", "Namespace", None, namespace)).await?.is_none() {
            Some(format!(
                "{hub} has no namespace {namespace}: install the operator, or pass --credential-namespace"
            ))
        } else {
            None
        };
        if let Some(refusal) = refusal {
            return Err(Error::failed(refusal));
        }
        policy::check_support(remote).await?;

        let secret_name =
            known.map_or(names::feeding_rotation(name), |spec| spec.credential_secret_name.clone());
        let secret = ObjectKey::new(namespace, secret_name);
        if names::is_reserved(&secret.name) {
            let rule = rules::message::RESERVED_NAME;
            return Err(Error::wrong_call(format!("the credential would be in Secret {secret}, but {rule}")));
        }
        let feeding = credential::feeding_rotation(name, &account, &secret)?;
        let is_feeding_stored = check_names(hub, &feeding, &secret).await?;

        let cache_ttl = args.auth_cache_ttl.or(known.and_then(|spec| spec.auth_cache_ttl));
        let namespaces: BTreeSet<_> =
            known.iter().flat_map(|spec| &spec.namespaces).chain(&args.allowed_namespaces).collect();
        // An address at which the operator has never met this cluster may be the mistake that is being mended.
        let mut spec = args
            .address
            .resolve(remote.cluster, known.filter(|_| hub::is_same_cluster(recorded, &remote_id)))
            .await?;
        spec["credentialSecretName"] = json!(secret.name);
        (spec["hub"], spec["namespaces"], spec["authCacheTTL"]) =
            (json!(account.name()), json!(namespaces), json!(cache_ttl));
        let cluster = without_nulls(
            json!({"apiVersion": API_VERSION, "kind": KIND, "metadata": {"name": name}, "spec": spec}),
        );
        if mode != Mode::Export {
            hub.cluster
                .try_object(&cluster)
                .await
                .map_err(hub.cannot(format!("apply RemoteCluster {name}")))?;
        }

        let operator =
            args.operator.clone().unwrap_or(Principal::ServiceAccount(secret.sibling("tokenrotor")));
        Ok(Self {
            grant_on_hub: feeding.grant_at_home(hub, &operator).await?,
            cache_ttl: cache_ttl.unwrap_or(DEFAULT_AUTH_CACHE_TTL),
            args,
            mode,
            hub,
            remote,
            account,
            stored_account,
            cluster,
            has_changed,
            secret,
            feeding,
            is_feeding_stored,
        })
    }
}

/// Refuses if the feeding rotation's name or its Secret is someone else's. Returns whether the rotation exists.
async fn check_names(
    hub: ClusterHandle<'_>,
    feeding: &NewRotation,
    secret: &ObjectKey,
) -> Result<bool, Error> {
    let key = feeding.key();
    let stored =
        hub.cluster.read_secret(secret).await.map_err(hub.cannot(format!("read Secret {secret}")))?;
    if stored.is_some_and(|stored| stored.creator().as_ref() != Some(key)) {
        return Err(Error::failed(format!(
            "Secret {secret} on {hub} was not made by this command. If the credential comes from elsewhere, edit \
             the RemoteCluster with kubectl; otherwise delete that Secret"
        )));
    }
    let Some(rotation) = hub.read::<Value>(&rotation_ref(key)).await? else { return Ok(false) };
    if ["remote", "serviceAccountName"]
        .iter()
        .any(|field| rotation["spec"][field] != feeding.object["spec"][field])
    {
        return Err(Error::failed(format!(
            "TokenRotation {key} on {hub} is for something else: delete it, or give the cluster another name"
        )));
    }
    if rotation["spec"]["suspend"] == true {
        let ObjectKey { namespace, name } = key;
        return Err(Error::failed(format!(
            "TokenRotation {key} is suspended: tokenrotor resume -n {namespace} {name}"
        )));
    }
    Ok(true)
}
