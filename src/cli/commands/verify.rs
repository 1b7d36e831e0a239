//! `tokenrotor verify`

use serde::Serialize;

use crate::{
    api::names::ObjectKey,
    cli::{
        output::{Grade, Output},
        pasted,
        session::Globals,
    },
    verify::{Verifier, Webhook},
    workflows::Error,
};

#[derive(Debug, clap::Args)]
#[command(group = clap::ArgGroup::new("webhook").required(true))]
pub struct Args {
    /// The webhook's audience: its URL, or https://<service>.<namespace>.svc:<port><path>
    #[arg(long, value_name = "URL")]
    audience: String,

    /// The name of its ValidatingWebhookConfiguration
    #[arg(long, value_name = "NAME", group = "webhook")]
    validating_webhook: Option<String>,

    /// The name of its MutatingWebhookConfiguration
    #[arg(long, value_name = "NAME", group = "webhook")]
    mutating_webhook: Option<String>,

    /// The API group of the request; "" is the core group
    #[arg(long, value_name = "GROUP")]
    api_group: String,

    /// Also accept this ServiceAccount's marker-bound tokens, which attest nothing
    #[arg(long, value_name = "NAMESPACE/NAME", value_parser = parse_account)]
    allow_marker_bound: Option<ObjectKey>,

    /// Ask the API server too, which sees a revocation
    #[arg(long)]
    token_review: bool,

    #[command(flatten)]
    output: Output,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Verified<'a> {
    attested_group: Option<&'a str>,
    #[serde(rename = "credentialID")]
    credential_id: Option<&'a str>,
    username: &'a str,
}

fn parse_account(text: &str) -> Result<ObjectKey, &'static str> {
    ObjectKey::parse(text).filter(ObjectKey::is_valid).ok_or("must be a ServiceAccount as NAMESPACE/NAME")
}

pub async fn run(globals: &Globals, args: Args) -> Result<(), Error> {
    let token = pasted::read()?;
    let webhook = match args.validating_webhook {
        Some(name) => Webhook::validating(name),
        None => Webhook::mutating(args.mutating_webhook.unwrap_or_default()),
    };
    let mut builder = Verifier::builder(args.audience, webhook).token_review(args.token_review);
    if let Some(account) = &args.allow_marker_bound {
        builder = builder.allow_marker_bound(&account.namespace, &account.name);
    }
    let verifier =
        builder.connect(globals.connect().await?.cluster.kube_client()).await.map_err(Error::failed)?;
    let caller = verifier.verify(token.expose(), &args.api_group).await.map_err(Error::failed)?;

    let (username, group) = (caller.username(), caller.attested_group());
    args.output.print(
        &Verified { attested_group: group, credential_id: caller.credential_id(), username },
        || {
            let warrant = group.map_or("is the pinned ServiceAccount".to_owned(), |group| {
                format!("attests the API group {group}")
            });
            Grade::Passed.line(&format!("{username} {warrant}"))
        },
    )
}
