//! `tokenrotor cluster add`. Every check comes before the first change, and every step can be repeated.

use std::collections::BTreeSet;

use chrono::SecondsFormat;
use k8s_openapi::api::core::v1::ServiceAccount;
use serde_json::{Value, json};

use super::{
    CredentialNamespace, KIND,
    account::{self, HubAccount},
    address::Address,
    cluster_ref, credential,
    markers::{self, CacheExpiry},
    policy, recorded_id,
};
use crate::{
    api::{
        Condition, Duration, RemoteCluster, RequestKind,
        names::{self, ObjectKey},
        rules,
    },
    cli::{
        Error,
        commands::rbac,
        draft::{API_VERSION, Draft, rotation_ref},
        output::{self, Styled, some_of},
        session::{Globals, RemoteAccess},
        setup::{Export, Site},
        source::Principal,
        wait::{Patience, Progress},
    },
    cluster::ObjectRef,
    rotation::{Reason, Rotation},
    token::Token,
};

const DEFAULT_CACHE_TTL: Duration = Duration::from_secs(10);

#[derive(Debug, clap::Args)]
pub struct Args {
    /// The cluster's name on this hub
    #[arg(value_parser = super::parse_name)]
    name: String,

    /// A namespace whose rotations may use the cluster, or '*'; those allowed before stay
    #[arg(long = "allow-namespace", value_name = "NAME", value_delimiter = ',', value_parser = parse_allowed)]
    namespaces: Vec<String>,

    /// This hub's name on the remote [default: derived from the hub's ID]
    #[arg(long, value_name = "NAME", value_parser = account::parse_name)]
    hub: Option<String>,

    /// First revoke the hub's credential and every token minted with it; also to take over from another hub,
    /// or to accept another cluster under this name
    #[arg(long, conflicts_with = "part")]
    replace: bool,

    /// How long the remote's API servers remember that they accepted a token [default: 10s]
    #[arg(long, value_name = "DURATION")]
    auth_cache_ttl: Option<Duration>,

    #[command(flatten)]
    install: CredentialNamespace,

    /// The operator's ServiceAccount as NAMESPACE/NAME, or its user name [default: tokenrotor in its namespace]
    #[arg(long, value_name = "IDENTITY", value_parser = Principal::parse)]
    operator: Option<Principal>,

    #[command(flatten)]
    export: Export,

    #[command(flatten)]
    patience: Patience,

    #[command(flatten)]
    remote: RemoteAccess,

    #[command(flatten)]
    address: Address,
}

fn parse_allowed(text: &str) -> Result<String, &'static str> {
    if text.trim() == "*" { Ok("*".to_owned()) } else { names::parse_namespace(text) }
}

/// What was found in both clusters, and what is to be there.
struct Join<'a> {
    args: &'a Args,
    hub: Site<'a>,
    remote: Site<'a>,
    account: HubAccount,
    stored_account: Option<ServiceAccount>,
    /// The RemoteCluster to apply.
    cluster: Value,
    /// The RemoteCluster records the ID of another cluster.
    has_changed: bool,
    cache_ttl: Duration,
    secret: ObjectKey,
    feeding: Draft,
    is_feeding_stored: bool,
    grant_on_hub: Vec<Value>,
}

pub async fn run(globals: &Globals, args: Args) -> Result<(), Error> {
    let Some(remote) = args.remote.connect(globals).await? else {
        return Err(Error::WrongCall(
            "name the remote with --remote-context or --remote-kubeconfig".to_owned(),
        ));
    };
    let hub = globals.connect().await?.cluster;
    let join = Join::check(&args, Site::hub(&hub), Site::remote(&remote)).await?;
    if let Some(part) = args.export.part {
        let on_remote = [join.identity().to_vec(), policy::objects()?, join.grants_on_remote()].concat();
        let on_hub = [&join.grant_on_hub[..], &[join.cluster.clone(), join.feeding.object.clone()]].concat();
        output::note(
            "These hold no token. Once they are applied, run this without --export to hand out the first.",
        );
        return part.print(&on_remote, &on_hub);
    }
    let revoked = if args.replace { Some(join.revoke_all().await?) } else { None };
    join.set_up().await?;
    if let Some(cache) = revoked {
        cache.wait("the revoked tokens").await;
    }
    output::print(&join.summary())
}

impl<'a> Join<'a> {
    async fn check(args: &'a Args, hub: Site<'a>, remote: Site<'a>) -> Result<Self, Error> {
        let (name, namespace) = (&args.name, &args.install.credential_namespace);
        let stored = super::find(hub, name).await?;
        let known = stored.as_ref().map(|stored| &stored.spec);
        let (hub_id, remote_id) = (hub.id().await?, remote.id().await?);
        let account = HubAccount::new(known.map(|spec| &*spec.hub).or(args.hub.as_deref()), hub_id);
        let stored_account = account.read(remote).await?;
        let recorded = stored.as_ref().and_then(recorded_id);
        let has_changed = recorded.is_some_and(|recorded| recorded != remote_id);

        let refusal = if stored.as_ref().is_some_and(|stored| stored.metadata.deletion_timestamp.is_some())
            && args.replace
        {
            Some(format!(
                "RemoteCluster {name} is being deleted: finish that with `tokenrotor cluster remove {name}`"
            ))
        } else if args.hub.as_ref().is_some_and(|given| given != account.name()) {
            Some(format!(
                "this hub is called {} on {name}, which cannot be changed: leave out --hub, or remove the cluster first",
                account.name()
            ))
        } else if has_changed && !args.replace {
            Some(format!(
                "{remote} is not the cluster that was added as {name}: its ID is {remote_id}, and {} is recorded. \
                 Check --remote-context, or pass --replace if the cluster was rebuilt",
                recorded.unwrap_or_default()
            ))
        } else if let Some(other) = stored_account.as_ref().and_then(|stored| account.other_hub(stored))
            && !args.replace
        {
            Some(format!(
                "{} on {remote} belongs to another hub, with the ID {other}. Choose another name with --hub, or \
                 pass --replace to revoke that hub's tokens and take over",
                account.object_ref()
            ))
        } else if let Some(other) = super::other_user(hub, name, account.name(), &remote_id).await? {
            Some(format!("{remote} is already added as {other}: use that name, or another --hub"))
        } else if hub.read::<Value>(&ObjectRef::new("v1", "Namespace", None, namespace)).await?.is_none() {
            Some(format!(
                "{hub} has no namespace {namespace}: install the operator, or pass --credential-namespace"
            ))
        } else {
            None
        };
        if let Some(refusal) = refusal {
            return Err(Error::Failed(refusal));
        }
        policy::check_support(remote).await?;

        let secret_name =
            known.map_or(names::feeding_rotation(name), |spec| spec.credential_secret_name.clone());
        let secret = ObjectKey::new(namespace, secret_name);
        if names::is_reserved(&secret.name) {
            let rule = rules::message::RESERVED_NAME;
            return Err(Error::WrongCall(format!("the credential would be in Secret {secret}, but {rule}")));
        }
        let feeding = credential::feeding_rotation(name, &account, &secret, None)?;
        let is_feeding_stored = check_names(hub, &feeding, &secret).await?;

        let cache_ttl = args.auth_cache_ttl.or(known.and_then(|spec| spec.auth_cache_ttl));
        let namespaces: BTreeSet<_> =
            known.iter().flat_map(|spec| &spec.namespaces).chain(&args.namespaces).collect();
        // An address at which the operator has never met this cluster may be the mistake that is being mended.
        let mut spec =
            args.address.resolve(remote.cluster, known.filter(|_| recorded == Some(&remote_id))).await?;
        spec["credentialSecretName"] = json!(secret.name);
        (spec["hub"], spec["namespaces"], spec["authCacheTTL"]) =
            (json!(account.name()), json!(namespaces), json!(cache_ttl));
        let cluster = without_nulls(
            json!({"apiVersion": API_VERSION, "kind": KIND, "metadata": {"name": name}, "spec": spec}),
        );
        if args.export.part.is_none() {
            hub.cluster
                .try_object(&cluster)
                .await
                .map_err(hub.cannot(format!("apply RemoteCluster {name}")))?;
        }

        let operator =
            args.operator.clone().unwrap_or(Principal::ServiceAccount(secret.sibling("tokenrotor")));
        Ok(Self {
            grant_on_hub: feeding.grant_at_home(hub, &operator).await?,
            cache_ttl: cache_ttl.unwrap_or(DEFAULT_CACHE_TTL),
            args,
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

    fn identity(&self) -> [Value; 2] {
        let stored = self.stored_account.as_ref().filter(|_| !self.args.replace);
        [HubAccount::namespace(), self.account.object(self.feeding.key(), stored)]
    }

    fn grants_on_remote(&self) -> Vec<Value> {
        [self.account.grant().to_vec(), rbac::on_remote(&self.feeding.manifest)].concat()
    }

    /// RBAC binds by name and a stolen token is cached, so the thief can mint until the cache has dropped it.
    /// Only then is the list of markers final, and only after that may the name be used again.
    async fn revoke_all(&self) -> Result<CacheExpiry, Error> {
        let (remote, account) = (self.remote, &self.account);
        remote.delete(&account.object_ref()).await?;
        let is_held = account.read(remote).await?.is_some();
        CacheExpiry::from_now(self.cache_ttl, is_held).wait("the old credential").await;
        let is_any_marker_held = markers::delete_all(remote, account).await?;
        if let Some(held) = account.read(remote).await? {
            return Err(Error::failed(format!(
                "{} on {remote} is still there, held by [{}]: remove its finalizers, and run this again",
                account.object_ref(),
                some_of(held.metadata.finalizers.unwrap_or_default())
            )));
        }
        Ok(CacheExpiry::from_now(self.cache_ttl, is_any_marker_held))
    }

    async fn set_up(&self) -> Result<(), Error> {
        let (hub, remote) = (self.hub, self.remote);
        remote.apply_all(&self.identity()).await?;
        policy::install(remote, self.args.patience).await?;
        remote.apply_all(&self.grants_on_remote()).await?;
        hub.apply_all(&self.grant_on_hub).await?;

        let joined = tokio::select! {
            joined = self.connect() => joined,
            () = interruption() => Err(Error::failed("interrupted")),
        };
        let deleted =
            remote.delete(&ObjectRef::core("Secret", &credential::first_marker(&self.account))).await;
        if let (Err(_), Err(error)) = (&joined, &deleted) {
            output::warn(&error.to_string());
        }
        joined.map_err(|error| Error::failed(format!("{error}; it is safe to run this again"))).and(deleted)
    }

    /// Hands out a first token unless the hub has a credential that works, and waits until the operator has
    /// replaced it.
    async fn connect(&self) -> Result<(), Error> {
        let (hub, remote, account) = (self.hub, self.remote, &self.account);
        let is_working = match self.stored_token().await? {
            Some(token) if self.is_feeding_stored => credential::works(remote, account, token).await?,
            _ => false,
        };
        // The address changes before the credential, so that a first token never goes to the old one.
        hub.apply(&self.cluster).await?;
        if self.has_changed {
            let cleared = hub
                .cluster
                .patch_object_status(&cluster_ref(&self.args.name), &json!({"clusterID": null}))
                .await;
            cleared.map_err(hub.cannot("clear the recorded clusterID"))?;
        }
        if is_working {
            return self.args.patience.until(async || self.progress(None).await).await;
        }

        let first = credential::mint(remote, account, credential::FIRST_LIFETIME).await?;
        credential::store(hub, &self.secret, self.feeding.key(), &first).await?;
        if self.is_feeding_stored {
            let id = hub.cluster.now().to_rfc3339_opts(SecondsFormat::Micros, true);
            let request = json!({"metadata": {"annotations": {RequestKind::Rotate.annotation(): id}}});
            let requested = hub.cluster.patch_rotation(self.feeding.key(), &request).await;
            requested.map_err(hub.cannot("ask for a new credential"))?;
        } else {
            // The only way to learn what the remote grants. This token is shown to nobody.
            let trial = credential::mint(remote, account, credential::LIFETIME).await?;
            let granted = trial
                .expires_at()
                .zip(trial.issued_at())
                .map(|(end, start)| Duration::saturating_from(end - start));
            hub.apply(&credential::feeding_rotation(&self.args.name, account, &self.secret, granted)?.object)
                .await?;
        }
        self.args.patience.until(async || self.progress(Some(&first)).await).await
    }

    async fn stored_token(&self) -> Result<Option<Token>, Error> {
        let secret = self.hub.cluster.read_secret(&self.secret).await;
        let secret = secret.map_err(self.hub.cannot(format!("read Secret {}", self.secret)))?;
        Ok(secret.as_ref().and_then(credential::token_in))
    }

    async fn progress(&self, first: Option<&Token>) -> Result<Progress, Error> {
        let (name, feeding) = (cluster_ref(&self.args.name), rotation_ref(self.feeding.key()));
        let cluster: Option<RemoteCluster> = self.hub.read(&name).await?;
        let (Some(cluster), Some(rotation)) = (cluster, self.hub.read::<Rotation>(&feeding).await?) else {
            return Ok(Progress::Stuck(format!("{name} or {feeding} was deleted meanwhile")));
        };
        let status = cluster.status.unwrap_or_default();
        let is_up_to_date = status.observed_generation == cluster.metadata.generation;
        let is_out_of_reach = status.condition(Condition::READY).is_some_and(|ready| {
            [Reason::Unreachable, Reason::Untrusted].iter().any(|reason| reason.to_string() == ready.reason)
        });
        for progress in [
            Progress::of_conditions(&name.to_string(), &status.conditions, is_up_to_date)
                .stuck_if(is_up_to_date && is_out_of_reach),
            Progress::of_rotation(&rotation),
        ] {
            if !matches!(progress, Progress::Done) {
                return Ok(progress);
            }
        }
        // Both may be Ready from before, so the credential itself has to tell.
        let is_served = first.is_none()
            || rotation.requests.get(&RequestKind::Rotate).is_none_or(|id| {
                rotation
                    .status
                    .requests
                    .rotate
                    .as_ref()
                    .is_some_and(|answer| answer.id == *id && !answer.is_pending())
            });
        Ok(match self.stored_token().await? {
            Some(token)
                if is_served && credential::works(self.remote, &self.account, token.clone()).await? =>
            {
                Progress::Done
            }
            _ => Progress::Waiting(format!(
                "the operator has not put a token of its own in Secret {}",
                self.secret
            )),
        })
    }

    fn summary(&self) -> Styled {
        let name = &self.args.name;
        let mut lines = vec![format!(
            "Cluster {name} is ready. The hub is {} there, and TokenRotation {} renews its credential.",
            self.account.object_ref(),
            self.feeding.key()
        )];
        if self.has_changed {
            lines.push(
                "The tokens of the earlier cluster were not revoked. For each rotation of this cluster, run \
                        `tokenrotor create` again, which makes its consent and its grant here."
                    .to_owned(),
            );
        } else if self.args.replace {
            lines.push(format!(
                "The old account and all its markers are deleted, which revokes every token that was minted with \
                 the old credential. What those tokens did or created stays. `tokenrotor status -A` shows the \
                 rotations of {name} getting new ones."
            ));
        } else {
            let namespace = match self.cluster["spec"]["namespaces"][0].as_str() {
                Some("*") => "NAMESPACE",
                Some(namespace) => namespace,
                None => {
                    lines.push("Only rotations in the operator's namespace may use it: --allow-namespace adds others.".to_owned());
                    &self.secret.namespace
                }
            };
            lines.push("To rotate a token there:".to_owned());
            lines.push(format!(
                "  tokenrotor create {name} -n {namespace} --remote {name} {} --service-account NAMESPACE/NAME \
                 --format Kubeconfig",
                self.args.remote.as_typed()
            ));
        }
        lines.iter().map(Styled::line).collect()
    }
}

/// Refuses if the feeding rotation's name or its Secret is someone else's. Returns whether the rotation exists.
async fn check_names(hub: Site<'_>, feeding: &Draft, secret: &ObjectKey) -> Result<bool, Error> {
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

fn without_nulls(value: Value) -> Value {
    match value {
        Value::Object(fields) => {
            let set = fields.into_iter().filter(|(_, value)| !value.is_null());
            set.map(|(name, value)| (name, without_nulls(value))).collect()
        }
        other => other,
    }
}

/// Ctrl-C or SIGTERM.
async fn interruption() {
    use tokio::signal::unix::{SignalKind, signal};
    match (signal(SignalKind::interrupt()), signal(SignalKind::terminate())) {
        (Ok(mut interrupt), Ok(mut terminate)) => tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
        },
        _ => std::future::pending().await,
    }
}
