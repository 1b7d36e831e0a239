//! A trial mint, with the caller's rights. A dry run would return a token that works and can never be
//! revoked, so the trial is real, and its token is bound to a marker that is deleted again.

use super::Check;
use crate::{
    api::{Duration, Verification, Webhook, names},
    cli::{
        Error,
        output::Grade,
        source::{Manifest, Operator},
    },
    cluster::Cluster,
    delivery::{Role, SecretPatch},
    rotation::{
        Intent, MintRequest,
        evidence::{Credential, Verdict},
        rights::Right,
        schedule,
        webhook::WebhookBinding,
    },
    token::{BoundObject, Token},
};

pub async fn run(
    cluster: &Cluster,
    Manifest { key, intent, .. }: &Manifest,
    operator: &Operator,
) -> Result<Vec<Check>, Error> {
    if let Some(webhook) = &intent.asked.webhook {
        return Ok(vec![try_webhook(cluster, intent, webhook).await?]);
    }
    let suffix = format!("-preflight-{:x}", cluster.now().timestamp_micros());
    let marker = key.sibling(names::with_suffix(&key.name, &suffix));
    let uid = match cluster.write_secret(&marker, None, &SecretPatch::for_role(Role::Marker)).await {
        Ok(secret) => secret.uid,
        Err(fault) => return Ok(vec![Check::not_made("token", fault)?]),
    };
    let request =
        MintRequest::new(intent, Some(BoundObject { name: marker.name.clone(), uid: uid.clone() }), None);
    let checks = try_token(cluster, intent, &request, operator).await;
    if let Err(fault) = cluster.delete_secret(&marker, &uid).await {
        return Err(Error::failed(format!(
            "the trial token was shown to nobody, but its marker is left: delete Secret {marker} ({fault})"
        )));
    }
    checks
}

async fn try_token(
    cluster: &Cluster,
    intent: &Intent,
    request: &MintRequest,
    operator: &Operator,
) -> Result<Vec<Check>, Error> {
    match cluster.mint(request).await {
        Ok(token) => Ok(vec![lifetime(intent, &token), reviews(cluster, intent, token, operator).await?]),
        Err(fault) if fault.is_forbidden() => Ok(vec![Check::not_made("token", fault)?]),
        Err(fault) => Ok(vec![Check::new("token", Grade::Failed, request.explain(&fault).message)]),
    }
}

fn lifetime(intent: &Intent, token: &Token) -> Check {
    let life = token
        .expires_at()
        .zip(token.issued_at())
        .map(|(expires, issued)| expires - issued)
        .unwrap_or_default();
    let (granted, interval) = (
        Duration::saturating_from(life),
        Duration::saturating_from(schedule::interval(life, intent.rotate_every)),
    );
    let asked = intent.asked.lifetime;
    let (grade, grant) = if granted < asked {
        (Grade::Warning, format!("the server grants only {granted} of the {asked} asked for"))
    } else {
        (Grade::Passed, format!("the server grants {granted}"))
    };
    match intent.rotate_every.filter(|wanted| interval < *wanted) {
        Some(wanted) => Check::new(
            "lifetime",
            Grade::Warning,
            format!("{grant}, so a token is replaced every {interval}, not {wanted}"),
        ),
        None => Check::new("lifetime", grade, format!("{grant}; a token is replaced every {interval}")),
    }
}

async fn reviews(
    cluster: &Cluster,
    intent: &Intent,
    token: Token,
    operator: &Operator,
) -> Result<Check, Error> {
    let credential = Credential { token, own_audience: intent.has_own_audience(), has_control: false };
    let checked = cluster.check(&credential).await?;
    let (verdict, by_itself) = (checked.verdict(), checked.is_control() && checked.answers().count() == 1);
    let review = Right {
        namespace: None,
        group: "authentication.k8s.io",
        resource: "tokenreviews",
        name: None,
        verb: "create",
    };
    let (grade, message) = match verdict {
        Verdict::Rejected => (
            Grade::Failed,
            "the server rejects a token that it has just issued: check its service account keys and issuer",
        ),
        _ if by_itself => (Grade::Passed, "a new token is accepted, by SelfSubjectReview"),
        _ if cluster.may(&operator.subject(), &review).await? == Some(false) => (
            if intent.verification == Verification::Required { Grade::Failed } else { Grade::Warning },
            "new tokens cannot be checked: allow the operator to create tokenreviews",
        ),
        Verdict::Accepted => (Grade::Passed, "a new token is accepted, by TokenReview"),
        Verdict::Unjudged => (Grade::Warning, "not checked, since you may not create tokenreviews"),
    };
    Ok(Check::new("reviews", grade, message))
}

/// A webhook-bound token cannot be revoked, so none is minted. The server compares the UID last: with a
/// wrong one, a conflict means that every other check has passed.
async fn try_webhook(cluster: &Cluster, intent: &Intent, webhook: &Webhook) -> Result<Check, Error> {
    let binding = match cluster.webhook_binding(webhook, &intent.service_account).await? {
        Ok(binding) => binding,
        Err(problem) => return Ok(Check::new("webhook", Grade::Failed, problem.message)),
    };
    let passed = format!("the server binds tokens to it, with the audience {}", binding.audience);
    let request =
        MintRequest::new(intent, None, Some(WebhookBinding { uid: "preflight".to_owned(), ..binding }));
    match cluster.mint(&request).await.err().filter(|fault| !fault.is_conflict()) {
        Some(fault) if fault.is_forbidden() && fault.message.contains("serviceaccounts/token") => {
            Check::not_made("webhook", fault)
        }
        fault => Ok(Check::of("webhook", fault.map(|fault| request.explain(&fault)), passed)),
    }
}
