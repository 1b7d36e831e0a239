//! A test mint, with the caller's rights. A dry run would return a token that works and can never be
//! revoked, so the mint is real, and its token is bound to a marker that is deleted again.

use chrono::TimeDelta;

use super::result::{Check, CheckResult};
use crate::{
    api::{Duration, Verification, Webhook, names},
    cluster::{Cluster, Subject},
    delivery::{SecretPatch, SecretRole},
    evidence::{Credential, Verdict},
    fault::Fault,
    rbac::{
        Principal,
        rights::{self, to_review_tokens},
    },
    rotation::{
        Manifest, MintRequest, ValidSpec, checks::webhook::WebhookBinding, report::warnings, schedule,
    },
    time::{Time, stamp},
    token::{BoundObject, Token},
    workflows::{Error, Grade},
};

/// What a test mint showed.
pub struct TestMint {
    /// The lifetime of its token, if one was minted.
    pub granted: Option<TimeDelta>,
    pub result: CheckResult,
}

impl From<CheckResult> for TestMint {
    fn from(result: CheckResult) -> Self {
        Self { granted: None, result }
    }
}

pub async fn run(
    cluster: &Cluster,
    manifest @ Manifest { key, spec, .. }: &Manifest,
    operator: &Principal,
) -> Result<TestMint, Error> {
    if let Some(webhook) = &spec.asked.webhook {
        return Ok(try_webhook(cluster, spec, webhook).await?.into());
    }
    let suffix = format!("-preflight-{:x}", cluster.now().timestamp_micros());
    let marker = spec.service_account.sibling(names::with_suffix(&key.name, &suffix));
    let marks = SecretPatch::for_role(SecretRole::Marker).labelled_for(&manifest.owner());
    let uid = match cluster.write_secret(&marker, None, &marks).await {
        Ok(secret) => secret.uid,
        Err(fault) => return Ok(CheckResult::not_made(Check::Token, fault)?.into()),
    };
    let request =
        MintRequest::new(spec, Some(BoundObject { name: marker.name.clone(), uid: uid.clone() }), None);
    let minted = try_token(cluster, spec, &request, operator).await;
    if let Err(fault) = cluster.delete_secret(&marker, &uid).await {
        return Err(Error::failed(format!(
            "the test token was shown to nobody, but its marker is left ({fault})"
        ))
        .with_hint(format!("delete Secret {marker}")));
    }
    minted
}

async fn try_token(
    cluster: &Cluster,
    spec: &ValidSpec,
    request: &MintRequest,
    operator: &Principal,
) -> Result<TestMint, Error> {
    match cluster.mint(request).await {
        Ok(token) => Ok(TestMint {
            granted: token.expires_at().zip(token.issued_at()).map(|(expires, issued)| expires - issued),
            result: reviews(cluster, spec, token, operator).await?,
        }),
        Err(fault) if is_about_the_caller(cluster, request, &fault).await? => {
            Ok(CheckResult::not_made(Check::Token, fault)?.into())
        }
        Err(fault) => Ok(CheckResult::failed(Check::Token, request.explain(&fault)).into()),
    }
}

/// A 403 means that the caller may not mint, or that the server denies this token to everyone. Both
/// messages name the same resource, so an access review tells them apart.
async fn is_about_the_caller(cluster: &Cluster, request: &MintRequest, fault: &Fault) -> Result<bool, Error> {
    let mint = rights::to_mint(request.service_account.clone());
    Ok(fault.is_forbidden() && cluster.may(&Subject::Caller, &mint).await? != Some(true))
}

async fn reviews(
    cluster: &Cluster,
    spec: &ValidSpec,
    token: Token,
    operator: &Principal,
) -> Result<CheckResult, Error> {
    let credential = Credential { own_audience: spec.has_own_audience(), ..Credential::new(token) };
    let review = cluster.check(&credential).await?;
    let needed_no_token_review = review.is_control() && review.answers().count() == 1;
    let result = |grade, cause: &str| CheckResult::new(Check::Reviews, grade, cause);
    Ok(match (review.verdict(), review.gateway()) {
        (Verdict::Rejected, _) => {
            result(Grade::Failed, "a TokenReview rejects a token that the server has just issued")
                .with_hint("check its service account keys and issuer")
        }
        // The operator may take another route, so this says nothing about the rights that it needs.
        (Verdict::Accepted, Some(gateway)) => result(
            Grade::Warning,
            &format!("a new token is accepted, by TokenReview; on your route {gateway}"),
        ),
        (Verdict::Unjudged, Some(_)) => {
            result(Grade::Warning, &format!("cannot tell: {}", review.obstacle()))
        }
        _ if needed_no_token_review => result(Grade::Passed, "a new token is accepted, by SelfSubjectReview"),
        _ if lacks_token_reviews(cluster, spec, operator).await? => {
            let grade =
                if spec.verification == Verification::Required { Grade::Failed } else { Grade::Warning };
            result(grade, "new tokens cannot be checked")
                .with_hint("allow the operator to create tokenreviews")
        }
        (Verdict::Accepted, None) => result(Grade::Passed, "a new token is accepted, by TokenReview"),
        (Verdict::Unjudged, None) => result(Grade::Warning, &format!("not checked: {}", review.obstacle())),
    })
}

async fn lacks_token_reviews(
    cluster: &Cluster,
    spec: &ValidSpec,
    operator: &Principal,
) -> Result<bool, Error> {
    let right = to_review_tokens();
    let home = &spec.service_account.namespace;
    Ok(cluster.review_access(&operator.subject(), &right, home).await? == Some(false))
}

/// A webhook-bound token cannot be revoked, so none is minted: the request names a wrong UID. The server
/// compares the UID last, so a conflict means that every other check has passed.
async fn try_webhook(cluster: &Cluster, spec: &ValidSpec, webhook: &Webhook) -> Result<CheckResult, Error> {
    let binding = match cluster.webhook_binding(webhook, &spec.service_account).await? {
        Ok(binding) => binding,
        Err(problem) => return Ok(CheckResult::failed(Check::Webhook, problem)),
    };
    let passed = format!("the server binds tokens to it, with the audience {}", binding.audience);
    let request =
        MintRequest::new(spec, None, Some(WebhookBinding { uid: "preflight".to_owned(), ..binding }));
    match cluster.mint(&request).await.err().filter(|fault| !fault.is_conflict()) {
        Some(fault) if is_about_the_caller(cluster, &request, &fault).await? => {
            CheckResult::not_made(Check::Webhook, fault)
        }
        fault => Ok(CheckResult::of(Check::Webhook, fault.map(|fault| request.explain(&fault)), passed)),
    }
}

/// Without a test token, the spec is judged as if the server granted the lifetime that it asks for.
pub fn lifetime(spec: &ValidSpec, granted: Option<TimeDelta>, now: Time) -> Vec<CheckResult> {
    let result = |grade, message| CheckResult::new(Check::Lifetime, grade, message);
    let expected = granted.unwrap_or(spec.asked.lifetime.into());
    if let Some(end) = spec.ends_at.filter(|&end| end <= now + expected) {
        return vec![match end <= now {
            true => result(Grade::Warning, "spec.endsAt has passed, so no token is minted".to_owned()),
            false => result(Grade::Passed, format!("one token lasts until the end at {}", stamp(end))),
        }];
    }
    let warnings = warnings::about_timing(spec, expected);
    match granted {
        Some(granted) if warnings.is_empty() => {
            let [granted, interval] = [granted, schedule::interval(granted, spec.interval_for(granted))]
                .map(Duration::saturating_from);
            vec![result(
                Grade::Passed,
                format!("the server grants {granted}; a token is replaced every {interval}"),
            )]
        }
        _ => warnings
            .into_iter()
            .map(|warning| CheckResult::warned(Check::Lifetime, Grade::Warning, warning))
            .collect(),
    }
}
