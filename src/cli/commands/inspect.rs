//! `tokenrotor inspect`

use std::path::PathBuf;

use serde::Serialize;

use crate::{
    api::names::ObjectKey,
    cli::{
        found_in::{self, Finds, MAX_TOKENS},
        output::{self, Encoding, Output, Styled, relative},
        remote::RemoteAccess,
        session::Globals,
    },
    leak::{self, BoundKind, FoundToken, claimed, claimed_account},
    time::{Time, stamp},
    token::Token,
    workflows::Error,
};

#[derive(Debug, clap::Args)]
pub struct Args {
    /// Files, archives or directories to search; - is standard input
    #[arg(value_name = "PATH", default_value = "-")]
    paths: Vec<PathBuf>,

    /// Exit 0 if there is no token, provided that everything was read
    #[arg(long)]
    allow_none: bool,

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
struct Inspection {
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
    #[serde(rename = "standing")]
    class: Option<&'static str>,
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
    kind: BoundKind,
    name: String,
}

pub async fn run(globals: &Globals, args: Args) -> Result<(), Error> {
    let Args { paths, allow_none, offline, probe, output, access } = args;
    let finds = Finds::search(&paths, if offline { usize::MAX } else { MAX_TOKENS }, allow_none)?;
    let tokens = &finds.tokens;
    if tokens.is_empty() {
        output::note(found_in::NONE_FOUND);
        return Ok(());
    }
    let (inspections, now): (Vec<Inspection>, Time) = if offline {
        (tokens.iter().map(Inspection::offline).collect(), chrono::Utc::now())
    } else {
        let clusters = found_in::connect(globals, &access).await?;
        let found = clusters.inspect(tokens, probe).await?;
        (found.iter().map(Inspection::of).collect(), clusters.session.cluster.now())
    };
    // A document for each token, so that the output for one token is the same alone and among others.
    for (index, inspection) in inspections.iter().enumerate() {
        match output.encoding {
            Some(Encoding::Yaml) if index > 0 => output::print_document("---")?,
            None if index > 0 => output::print(&Styled::line(""))?,
            _ => {}
        }
        output.print(inspection, || inspection.render(now))?;
    }
    finds.check_complete()
}

impl Inspection {
    fn offline(token: &Token) -> Self {
        let claims = token.claims();
        let bound_to = leak::BoundTo::of(token).map(|it| BoundTo { kind: it.kind, name: claimed(it.name) });
        Self {
            service_account: claimed_account(token),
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
            class: None,
            message: None,
            rotation: None,
            revision: None,
            command: None,
            side_effects: None,
        }
    }

    fn of(found: &FoundToken) -> Self {
        let (accepted, acceptance) = found.acceptance();
        Self {
            accepted,
            acceptance,
            class: Some(found.class.name()),
            message: Some(found.description()),
            rotation: found.place.as_ref().map(|place| place.rotation.key().clone()),
            revision: found.place.as_ref().map(|place| place.revision),
            command: found.command(),
            side_effects: found.side_effects(),
            ..Self::offline(&found.token)
        }
    }

    fn render(&self, now: Time) -> Styled {
        let when = |time: Time| format!("{} ({})", stamp(time), relative(time, now));
        let bound_to = self.bound_to.as_ref().map(|BoundTo { kind, name }| format!("{kind} {name}"));
        let offline_advice =
            self.class.is_none().then(|| "ask its cluster, with `tokenrotor revoke --found-in`".to_owned());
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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::leak::{Role, TokenClass};

    #[test]
    fn a_token_is_shown_with_what_kills_it_and_offline_with_its_claims_alone() {
        let found = FoundToken::example(TokenClass::Previous, Role::Previous { has_marker: true });
        let [online, offline] =
            [Inspection::of(&found), Inspection::offline(&found.token)].map(|it| it.render(found.seen_at));
        insta::assert_snapshot!(anstream::adapter::strip_str(&format!("{online}\n{offline}")));
    }
}
