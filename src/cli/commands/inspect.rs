//! `tokenrotor inspect`

use serde::Serialize;

use crate::{
    api::{Slot, names::ObjectKey},
    cli::{
        Error, legacy,
        output::{Output, Styled, relative},
        pasted,
        session::Globals,
    },
    cluster::{Cluster, Connection},
    legacy::Occupant,
    rotation::{
        Time,
        evidence::{Credential, Verdict},
        stamp,
    },
    token::Token,
};

#[derive(Debug, clap::Args)]
pub struct Args {
    /// Read the claims alone, and send the token nowhere
    #[arg(long)]
    offline: bool,

    /// Send even a legacy token to the API server, which records that as a use
    #[arg(long, conflicts_with = "offline")]
    probe: bool,

    #[command(flatten)]
    output: Output,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Findings {
    service_account: ObjectKey,
    issuer: String,
    audiences: Vec<String>,
    #[serde(rename = "credentialID")]
    credential_id: Option<String>,
    issued_at: Option<Time>,
    expires_at: Option<Time>,
    bound_to: Option<BoundTo>,
    attested_group: Option<String>,
    revocable: bool,
    /// Absent if the cluster was not asked, or would not say.
    accepted: Option<bool>,
    /// What `accepted` rests on, or why it is absent.
    acceptance: String,
    #[serde(skip)]
    legacy_secret: Option<ObjectKey>,
}

#[derive(Serialize)]
struct BoundTo {
    kind: &'static str,
    name: String,
}

pub async fn run(globals: &Globals, Args { offline, probe, output }: Args) -> Result<(), Error> {
    let token = pasted::read()?;
    let mut findings = Findings::of(&token)?;
    let mut now = chrono::Utc::now();
    if !offline {
        let cluster = globals.connect().await?.cluster;
        let by_its_secret = if probe { None } else { judge_by_its_secret(&cluster, &token).await };
        (findings.accepted, findings.acceptance) = match by_its_secret {
            Some(answer) => answer,
            None => ask(&cluster, token).await?,
        };
        now = cluster.now();
    }
    output.print(&findings, || findings.render(now))
}

/// For a legacy token that its Secret may still hold. Sending it would make it look used.
async fn judge_by_its_secret(cluster: &Cluster, token: &Token) -> Option<(Option<bool>, String)> {
    const NOT_SENT: &str = "It was not sent, which would count as a use; --probe sends it";
    let key = legacy::home_of(token)?;
    let (accepted, answer) = match cluster.read_occupant(&key).await {
        Ok(Some(Occupant::Legacy(secret))) if secret.token.as_ref() == Some(token) && !secret.is_deleted => {
            match secret.is_disabled {
                true => (None, format!("it should not be, while Secret {key} is disabled")),
                false => (Some(true), format!("yes, since Secret {key} at {} holds it", cluster.url())),
            }
        }
        Ok(_) => return None,
        Err(fault) => (None, format!("cannot tell from Secret {key}: {fault}")),
    };
    Some((accepted, format!("{answer}. {NOT_SENT}")))
}

/// Whether the cluster accepts the token, if it can be told, and the same in words.
async fn ask(cluster: &Cluster, token: Token) -> Result<(Option<bool>, String), Error> {
    let (url, claims) = (cluster.url(), token.claims());
    // A pasted token may be dead, and there is no other at hand to serve as a control.
    let credential = |own_audience| Credential { token: token.clone(), own_audience, has_control: false };
    let review = cluster.probe(&credential(false)).await?;
    if review.verdict() == Verdict::Accepted {
        let answer = match review.gateway() {
            Some(gateway) => format!("yes, by a TokenReview at {url}; on this route {gateway}"),
            None => format!("yes, by {url}"),
        };
        return Ok((Some(true), answer));
    }
    // By default the API server's audience is the issuer.
    let is_for_the_server = claims.aud.is_empty() || claims.aud.contains(&claims.iss);
    Ok(match cluster.probe(&credential(true)).await?.verdict() {
        Verdict::Accepted => (Some(true), format!("yes, for its audiences, by a TokenReview at {url}")),
        Verdict::Rejected
            if claims.kubernetes.secret.iter().any(|marker| on_a_hub(&marker.name).is_some()) =>
        {
            (
                Some(false),
                format!("not by {url}; if it is another cluster's token, ask that one, with --context"),
            )
        }
        Verdict::Rejected => (Some(false), format!("no, {url} rejects it")),
        Verdict::Unjudged if is_for_the_server => (None, format!("cannot tell: {}", review.obstacle())),
        Verdict::Unjudged => (
            None,
            "cannot tell: to ask for its audiences, you need the right to create tokenreviews".to_owned(),
        ),
    })
}

impl Findings {
    fn of(token: &Token) -> Result<Self, Error> {
        let claims = token.claims();
        let (namespace, name) =
            claims.account().ok_or_else(|| Error::failed("this is a JWT, but not a ServiceAccount's token"))?;
        let bound = &claims.kubernetes;
        let objects = [
            ("Secret", &bound.secret),
            ("Pod", &bound.pod),
            ("Node", &bound.node),
            ("ValidatingWebhookConfiguration", &bound.validatingwebhookconfiguration),
            ("MutatingWebhookConfiguration", &bound.mutatingwebhookconfiguration),
        ];
        let objects =
            objects.into_iter().map(|(kind, object)| (kind, object.as_ref().map(|object| &object.name)));
        let mut objects = objects.chain([("Secret", claims.legacy_secret.as_ref())]);
        let bound_to = objects.find_map(|(kind, name)| Some(BoundTo { kind, name: name?.clone() }));
        Ok(Self {
            service_account: ObjectKey::new(namespace, name),
            issuer: claims.iss.clone(),
            audiences: claims.aud.clone(),
            credential_id: claims.credential_id(),
            issued_at: token.issued_at(),
            expires_at: token.expires_at(),
            attested_group: claims.attested_group().map(str::to_owned),
            revocable: bound_to.is_some(),
            bound_to,
            legacy_secret: legacy::home_of(token),
            accepted: None,
            acceptance: "not asked, and the signature was not checked".to_owned(),
        })
    }

    fn render(&self, now: Time) -> Styled {
        let when = |time: Time| format!("{} ({})", stamp(time), relative(time, now));
        let bound_to = self.bound_to.as_ref().map(|BoundTo { kind, name }| format!("{kind} {name}"));
        let rows = [
            ("ServiceAccount", Some(self.service_account.to_string())),
            ("Issuer", Some(self.issuer.clone())),
            ("Audiences", (!self.audiences.is_empty()).then(|| self.audiences.join(", "))),
            ("Credential ID", self.credential_id.clone()),
            ("Issued", self.issued_at.map(when)),
            ("Expires", Some(self.expires_at.map_or("never".to_owned(), when))),
            ("Bound to", Some(bound_to.unwrap_or("nothing".to_owned()))),
            ("Attests", self.attested_group.clone()),
            ("Revocable", Some(self.how_to_revoke())),
            ("Accepted now", Some(self.acceptance.clone())),
        ];
        Styled::table(
            rows.into_iter()
                .filter_map(|(label, value)| Some(vec![format!("{label}:").into(), value?.into()])),
        )
    }

    fn how_to_revoke(&self) -> String {
        if let Some(secret) = &self.legacy_secret {
            return format!("yes, in its own cluster: {}", legacy::command("retire", secret, &Connection::default()));
        }
        let Some(BoundTo { kind, name }) = &self.bound_to else {
            return "no, only by deleting the ServiceAccount".to_owned();
        };
        // Only valid names go into the command: it will be pasted into a shell, and claims can be forged.
        match without_slot(name)
            .map(|rotation| self.service_account.sibling(rotation))
            .filter(|key| *kind == "Secret" && key.is_valid())
        {
            Some(local) => {
                let revoke =
                    |ObjectKey { namespace, name }| format!("tokenrotor revoke -n {namespace} {name}");
                match on_a_hub(name) {
                    Some((hub, key)) => format!(
                        "yes, on the hub {hub}: {}; or if this cluster rotates it: {}",
                        revoke(key),
                        revoke(local)
                    ),
                    None => format!("yes: {}", revoke(local)),
                }
            }
            None => format!("yes, by deleting that {kind}"),
        }
    }
}

fn without_slot(marker: &str) -> Option<&str> {
    Slot::BOTH.into_iter().find_map(|slot| marker.strip_suffix(&format!("-slot-{slot}")))
}

/// The hub and the rotation that a marker's name stands for, unless it is a local rotation's with dots in it.
fn on_a_hub(marker: &str) -> Option<(&str, ObjectKey)> {
    let (hub, rest) = without_slot(marker)?.split_once('.')?;
    let (namespace, name) = rest.split_once('.')?;
    Some((hub, ObjectKey::new(namespace, name)))
}
