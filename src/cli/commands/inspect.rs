//! `tokenrotor inspect`

use serde::Serialize;

use crate::{
    api::names::ObjectKey,
    cli::{
        output::{self, Encoding, Output, Styled, relative},
        remote::RemoteAccess,
        session::Globals,
        trace::{self, Binding, Presence, Probe, Standing, Trace, Tracer, claimed},
    },
    evidence::Verdict,
    time::{Time, stamp},
    token::Token,
    workflows::Error,
};

#[derive(Debug, clap::Args)]
pub struct Args {
    /// Read the claims alone, and send the token nowhere
    #[arg(long)]
    offline: bool,

    /// Send it even if that counts as a use of a legacy token, or the cluster may not be its own
    #[arg(long, conflicts_with = "offline")]
    probe: bool,

    #[command(flatten)]
    output: Output,

    #[command(flatten)]
    access: RemoteAccess,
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
    /// These are absent offline.
    standing: Option<&'static str>,
    message: Option<String>,
    rotation: Option<ObjectKey>,
    revision: Option<i64>,
    /// What would kill this very token.
    command: Option<String>,
    #[serde(skip)]
    side_effects: Option<&'static str>,
}

#[derive(Serialize)]
struct BoundTo {
    kind: &'static str,
    name: String,
}

pub async fn run(globals: &Globals, Args { offline, probe, output, access }: Args) -> Result<(), Error> {
    let tokens = trace::find_tokens("-".as_ref())?.tokens;
    let mut findings: Vec<Findings> = tokens.iter().map(Findings::of).collect();
    let mut now = chrono::Utc::now();
    if !offline {
        let tracer = Tracer::connect(globals, &access).await?;
        for (findings, mut trace) in findings.iter_mut().zip(tracer.trace(&tokens).await) {
            if let Standing::Failed(cause) = trace.standing {
                return Err(Error::failed(cause));
            }
            let cluster = trace.issuer.map_or(&tracer.session.cluster, |issuer| issuer.handle.cluster);
            // Among several, the user may not have meant one that is from elsewhere.
            let may_be_sent = trace.issuer.is_some() || trace.place.is_none() && tokens.len() == 1;
            if probe && may_be_sent && trace.probe.is_none() {
                trace.probe = Some(Probe::send(cluster, trace.token).await?);
            }
            findings.add(&trace, &cluster.url());
        }
        now = tracer.session.cluster.now();
    }
    // A document for each token, so that the output for one token is the same alone and among others.
    for (index, findings) in findings.iter().enumerate() {
        match output.encoding {
            Some(Encoding::Yaml) if index > 0 => output::print_document("---")?,
            None if index > 0 => output::print(&Styled::line(""))?,
            _ => {}
        }
        output.print(findings, || findings.render(now))?;
    }
    Ok(())
}

/// Whether the cluster at `url` accepts the token, if it can be told, and the same in words.
fn acceptance(trace: &Trace<'_>, url: &str) -> (Option<bool>, String) {
    const NOT_SENT: &str = "It was not sent, which would count as a use; --probe sends it";
    let Some(Probe { review, credential }) = &trace.probe else {
        return match (&trace.standing, &trace.binding, trace.issuer) {
            (Standing::Legacy, Presence::Legacy(secret), _) if secret.is_disabled => {
                (None, format!("it should not be, while Secret {} is disabled. {NOT_SENT}", secret.key))
            }
            (Standing::Legacy, Presence::Legacy(secret), _) => {
                (Some(true), format!("yes, since Secret {} at {url} holds it. {NOT_SENT}", secret.key))
            }
            (.., None) if trace.place.is_some() => {
                (None, "not asked: pass --remote-context for its cluster".to_owned())
            }
            _ => (
                None,
                format!(
                    "cannot tell, since it was not sent to {url}; --probe sends it, if it is the only one"
                ),
            ),
        };
    };
    match (review.verdict(), credential.own_audience, review.gateway()) {
        (Verdict::Accepted, true, _) => {
            (Some(true), format!("yes, for its audiences, by a TokenReview at {url}"))
        }
        (Verdict::Accepted, _, Some(gateway)) => {
            (Some(true), format!("yes, by a TokenReview at {url}; on this route {gateway}"))
        }
        (Verdict::Accepted, ..) => (Some(true), format!("yes, by {url}")),
        (Verdict::Rejected, ..) if trace.issuer.is_none() => {
            (None, format!("not by {url}, which may not be its cluster"))
        }
        (Verdict::Rejected, ..) => (Some(false), format!("no, {url} rejects it")),
        (Verdict::Unjudged, false, _) => (None, format!("cannot tell: {}", review.obstacle())),
        (Verdict::Unjudged, true, _) => (
            None,
            "cannot tell: to ask for its audiences, you need the right to create tokenreviews".to_owned(),
        ),
    }
}

impl Findings {
    fn of(token: &Token) -> Self {
        let claims = token.claims();
        let bound_to =
            Binding::of(token).map(|Binding { kind, name, .. }| BoundTo { kind, name: claimed(name) });
        let (namespace, name) = claims.account().unwrap_or_default();
        Self {
            service_account: ObjectKey::new(claimed(namespace), claimed(name)),
            issuer: claimed(&claims.iss),
            audiences: claims.aud.iter().map(|audience| claimed(audience)).collect(),
            credential_id: claims.credential_id().as_deref().map(claimed),
            issued_at: token.issued_at(),
            expires_at: token.expires_at(),
            attested_group: claims.attested_group().map(claimed),
            revocable: bound_to.is_some(),
            bound_to,
            accepted: None,
            acceptance: "not asked, and the signature was not checked".to_owned(),
            standing: None,
            message: None,
            rotation: None,
            revision: None,
            command: None,
            side_effects: None,
        }
    }

    fn add(&mut self, trace: &Trace<'_>, url: &str) {
        (self.accepted, self.acceptance) = acceptance(trace, url);
        (self.standing, self.message) = (Some(trace.standing.name()), Some(trace.description()));
        (self.rotation, self.revision) =
            trace.place.as_ref().map(|place| (place.rotation.key().clone(), place.revision)).unzip();
        (self.command, self.side_effects) = (trace.command(), trace.side_effects());
    }

    fn render(&self, now: Time) -> Styled {
        let when = |time: Time| format!("{} ({})", stamp(time), relative(time, now));
        let bound_to = self.bound_to.as_ref().map(|BoundTo { kind, name }| format!("{kind} {name}"));
        let offline_advice = self
            .standing
            .is_none()
            .then(|| "ask its cluster, with `tokenrotor revoke --found-in`".to_owned());
        let rows = [
            ("ServiceAccount:", Some(self.service_account.to_string())),
            ("Issuer:", Some(self.issuer.clone())),
            ("Audiences:", (!self.audiences.is_empty()).then(|| self.audiences.join(", "))),
            ("Credential ID:", self.credential_id.clone()),
            ("Issued:", self.issued_at.map(when)),
            ("Expires:", Some(self.expires_at.map_or("never".to_owned(), when))),
            ("Bound to:", Some(bound_to.unwrap_or("nothing".to_owned()))),
            ("Attests:", self.attested_group.clone()),
            ("Found:", self.message.clone()),
            ("Accepted now:", Some(self.acceptance.clone())),
            ("To kill it:", self.command.clone().or(offline_advice)),
            ("", self.side_effects.map(str::to_owned)),
        ];
        Styled::table(rows.into_iter().filter_map(|(label, value)| Some(vec![label.into(), value?.into()])))
    }
}
