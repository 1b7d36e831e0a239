//! `tokenrotor create`

mod window;

use std::collections::BTreeSet;

use clap::builder::{PossibleValuesParser, TypedValueParser};
use serde::Serialize;

pub use crate::workflows::create::Created;
use crate::{
    api::{
        Duration, Format, Window,
        names::{self, ObjectKey},
        rules,
    },
    cli::{
        account::AccountName,
        confirm::confirm,
        export::{Export, Part},
        operator::OperatorIdentity,
        output::{self, Output, Styled, relative, some_of},
        remote::RemoteAccess,
        requester::Reason,
        session::{self, Globals, parse_cluster_name, parse_label},
        wait::WaitArgs,
    },
    cluster::{Cluster, Connection},
    time::{Time, stamp},
    workflows::{
        Error,
        create::{Create, Grant, Request},
        legacy::{self, LegacyTokens},
        session::Session,
    },
};

const FORMATS: [(&str, Format); 6] = [
    ("Token", Format::Token),
    ("Kubeconfig", Format::Kubeconfig),
    ("ArgoCD", Format::ArgoCD),
    ("Flux", Format::Flux),
    ("JenkinsText", Format::JenkinsText),
    ("JenkinsFile", Format::JenkinsFile),
];

#[derive(Debug, clap::Args)]
#[command(group = clap::ArgGroup::new("document").args(["part", "encoding"]))]
pub struct Args {
    /// The rotation's name
    #[arg(value_parser = session::parse_name)]
    name: String,

    /// Whose token to rotate; on a remote cluster it may be in another namespace
    #[arg(long, value_name = "[NAMESPACE/]NAME", value_parser = AccountName::parse)]
    service_account: AccountName,

    /// End the access after this time, such as 8h or 3d: its tokens are then revoked [default: never]
    #[arg(long = "for", value_name = "DURATION", value_parser = parse_period)]
    period: Option<Duration>,

    #[command(flatten)]
    reason: Reason,

    #[command(flatten)]
    output: Output,

    #[command(flatten)]
    options: Options,
}

/// What `legacy migrate` takes too.
#[derive(Debug, clap::Args)]
pub struct Options {
    /// The cluster that has the ServiceAccount, as `tokenrotor cluster list` names it [default: this one]
    #[arg(long, value_name = "CLUSTER", value_parser = parse_cluster_name)]
    pub remote: Option<String>,

    /// The Secret that gets the token [default: NAME-token, or the one that Argo CD has for the cluster]
    #[arg(long, value_name = "NAME", value_parser = parse_secret)]
    pub secret: Option<String>,

    /// The Secret's shape [default: Token]
    #[arg(long, ignore_case = true, value_parser = format_parser())]
    format: Option<Format>,

    /// The Secret's key that gets the token [default: the format's, or the one that holds a kubeconfig]
    #[arg(long, value_parser = parse_key)]
    key: Option<String>,

    /// A label for each Secret that the rotation creates; can be repeated
    #[arg(long = "label", value_name = "KEY=VALUE", value_delimiter = ',', value_parser = parse_label)]
    labels: Vec<(String, String)>,

    /// Keep the previous token until the consumer acknowledges the new one
    #[arg(long)]
    await_ack: bool,

    /// How long each token is valid [default: 24h, or all of --for]
    #[arg(long, value_name = "DURATION")]
    lifetime: Option<Duration>,

    /// How long a token is used before it is replaced [default: 2/3 of its lifetime]
    #[arg(long, value_name = "DURATION")]
    rotate_every: Option<Duration>,

    /// How long a replaced token keeps working [default: 1h]
    #[arg(long, value_name = "DURATION")]
    grace_period: Option<Duration>,

    /// When tokens may change, such as '0 9 * * mon-thu 6h Europe/Berlin'; can be repeated [default: always]
    #[arg(long = "window", value_name = "CRON DURATION [ZONE]", value_parser = window::parse)]
    windows: Vec<Window>,

    /// Do not ask before taking over a Secret that exists
    #[arg(short, long)]
    yes: bool,

    #[command(flatten)]
    identity: OperatorIdentity,

    #[command(flatten)]
    export: Export,

    #[command(flatten)]
    wait: WaitArgs,

    #[command(flatten)]
    pub access: RemoteAccess,
}

fn parse_period(text: &str) -> Result<Duration, String> {
    let (period, least) =
        (text.parse::<Duration>().map_err(|error| error.to_string())?, Duration::from_secs(1));
    Some(period)
        .filter(|it| (least..=rules::MAX_DURATION).contains(it))
        .ok_or_else(|| rules::duration_range(least))
}

fn parse_secret(text: &str) -> Result<String, &'static str> {
    match text.trim().trim_start_matches("secret/") {
        name if names::is_reserved(name) => Err(rules::message::RESERVED_NAME),
        name if names::is_name(name) => Ok(name.to_owned()),
        _ => Err(rules::message::NAME),
    }
}

fn parse_key(text: &str) -> Result<String, &'static str> {
    Some(text.trim()).filter(|key| names::is_secret_key(key)).map(str::to_owned).ok_or(rules::message::KEY)
}

fn format_parser() -> impl TypedValueParser<Value = Format> {
    PossibleValuesParser::new(FORMATS.map(|(name, _)| name)).map(|text| {
        FORMATS
            .iter()
            .find(|(name, _)| name.eq_ignore_ascii_case(&text))
            .map(|(_, format)| *format)
            .unwrap_or_default()
    })
}

/// What `-o` prints.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Summary {
    rotation: ObjectKey,
    targets: Vec<ObjectKey>,
    next_rotation_at: Option<Time>,
    #[serde(skip_serializing_if = "Option::is_none")]
    ends_at: Option<Time>,
    /// The Secrets of the account's legacy tokens that the caller can see, except those whose token a target still holds.
    legacy_tokens: BTreeSet<ObjectKey>,
}

impl Summary {
    fn of(Created { rotation, replaced_legacy_token, .. }: &Created) -> Self {
        Self {
            rotation: rotation.key().clone(),
            targets: rotation
                .status
                .targets
                .iter()
                .map(|it| ObjectKey::new(&it.namespace, &it.name))
                .collect(),
            next_rotation_at: rotation.status.next_rotation_at,
            ends_at: rotation.status.ends_at,
            legacy_tokens: replaced_legacy_token.iter().cloned().collect(),
        }
    }

    fn ready_line(&self, home: &str, now: Time) -> Styled {
        let next = self.next_rotation_at.map(|time| format!(", and is replaced {}", relative(time, now)));
        let end =
            self.ends_at.map(|end| format!(" The access ends {}, at {}.", relative(end, now), stamp(end)));
        let (key, targets, next) = (&self.rotation, some_of(&self.targets), next.unwrap_or_default());
        Styled::line(format!(
            "TokenRotation {key} on {home} is ready. Its token is in Secret {targets}{next}.{}",
            end.unwrap_or_default()
        ))
    }

    /// `issuer` is absent if the caller cannot reach the account's cluster.
    fn legacy_advice(&self, issuer: Option<Connection>) -> Styled {
        let (place, connection) = issuer.map_or((" on the remote", Connection::default()), |it| ("", it));
        let advice = |secret| {
            Styled::line(format!(
                "The legacy token in Secret {secret} never expires. Once nothing uses it, retire it{place}:"
            )) + Styled::line(format!("  {}", legacy::command("retire", secret, &connection)))
        };
        self.legacy_tokens.iter().map(advice).collect()
    }
}

pub async fn run(
    globals: &Globals,
    Args { name, service_account, period, reason, output, options }: Args,
) -> Result<(), Error> {
    output.reserve_stdout();
    let session = globals.connect().await?;
    let (remote, key) = (options.access.connect(globals).await?, session.checked_key(&name)?);
    let account = service_account.key(&key.namespace);
    let grant = match period.is_some() || reason.is_given() {
        true => Some(Grant {
            giver: reason.requester(&session.cluster).await?,
            from: session.cluster.clock(std::time::Duration::ZERO).await.now(),
            period,
        }),
        false => None,
    };
    let Some(created) = export_or_apply(&session, remote.as_ref(), key, &account, grant, &options).await?
    else {
        return Ok(());
    };
    let (issuer, connection) = match options.remote {
        Some(_) => (remote.as_ref(), options.access.connection(globals)),
        None => (Some(&session.cluster), Some(globals.connection.clone())),
    };
    let mut summary = Summary::of(&created);
    if let Some(issuer) = issuer {
        let found = LegacyTokens::find(issuer, [&account]).await;
        summary
            .legacy_tokens
            .extend(found.of(&account).unwrap_or_default().iter().map(|it| account.sibling(it)));
    }
    summary.legacy_tokens.retain(|secret| !created.legacy_tokens_in_use.contains(secret));
    let now = session.cluster.now();
    output.print(&summary, || summary.ready_line(&created.home, now) + summary.legacy_advice(connection))
}

/// For `legacy migrate`. Says that the rotation is ready, or returns nothing after an export.
pub async fn create(
    session: &Session,
    remote: Option<&Cluster>,
    key: ObjectKey,
    account: &ObjectKey,
    options: &Options,
) -> Result<Option<Created>, Error> {
    let created = export_or_apply(session, remote, key, account, None, options).await?;
    if let Some(created) = &created {
        output::print(&Summary::of(created).ready_line(&created.home, session.cluster.now()))?;
    }
    Ok(created)
}

/// Returns nothing after an export.
async fn export_or_apply(
    session: &Session,
    remote: Option<&Cluster>,
    key: ObjectKey,
    account: &ObjectKey,
    grant: Option<Grant>,
    options: &Options,
) -> Result<Option<Created>, Error> {
    let request = Request {
        key,
        account: account.clone(),
        remote: options.remote.clone(),
        secret: options.secret.clone(),
        format: options.format,
        secret_key: options.key.clone(),
        secret_labels: options.labels.iter().cloned().collect(),
        await_ack: options.await_ack,
        lifetime: options.lifetime,
        rotate_every: options.rotate_every,
        grace_period: options.grace_period,
        windows: options.windows.clone(),
        grant,
        operator: options.identity.operator.clone(),
        remote_operator: options.identity.remote_operator.clone(),
        remote_flags: options.access.is_given().then(|| options.access.as_typed()),
    };
    let create = Create::prepare(&request, session, remote).await?;
    if let Some(part) = options.export.part {
        let (part, manifests) = (if request.remote.is_some() { part } else { Part::All }, create.export());
        return part.print(&manifests.on_remote, &manifests.at_home).map(|()| None);
    }
    create.check().await?;
    if let Some(action) = create.question() {
        confirm(&action, options.yes)?;
    }
    create.run(options.wait.waiter()).await.map(Some)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_ready_rotation_names_its_target_and_the_legacy_token_to_retire() {
        let summary = Summary {
            rotation: ObjectKey::new("ci", "app"),
            targets: vec![ObjectKey::new("ci", "app-token")],
            next_rotation_at: "2030-01-01T16:00:00Z".parse().ok(),
            ends_at: None,
            legacy_tokens: [ObjectKey::new("ci", "jenkins")].into(),
        };
        let ready =
            summary.ready_line("the hub https://hub.example", "2030-01-01T00:00:00Z".parse().unwrap());
        insta::assert_snapshot!(ready + summary.legacy_advice(None));
    }
}
