//! What is to be done about one token that was found, or what came of it.

use chrono::SubsecRound;
use serde::Serialize;

use super::requests;
use crate::{
    api::names::ObjectKey,
    leak::{Action, FoundToken, NamedToken, claimed, claimed_account},
    time::Time,
    workflows::request::RotationResult,
};

/// When the token was seen rejected, or why there is no proof.
pub type Ending = Result<Time, String>;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct TokenResult {
    /// This and the issuer may be absent for a token that is named by its ID.
    pub service_account: Option<ObjectKey>,
    #[serde(rename = "credentialID")]
    pub credential_id: Option<String>,
    issuer: Option<String>,
    #[serde(rename = "standing")]
    class: &'static str,
    /// The token's own cluster, if it was reached.
    server: Option<String>,
    rotation: Option<ObjectKey>,
    revision: Option<i64>,
    pub message: String,
    /// What this command does to it.
    pub action: Option<String>,
    /// What would kill it, if it is not proven dead.
    pub command: Option<String>,
    pub dead: bool,
    pub rejected_at: Option<Time>,
    #[serde(rename = "remarks")]
    pub warnings: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    request: Option<RotationResult>,
    #[serde(skip)]
    pub is_planned: bool,
}

impl TokenResult {
    pub fn planned(found: &FoundToken, action: &Action) -> Self {
        let mut result = Self::new(found, action, found.known_rejection().map(Ok)).into_planned();
        if let Action::Retire(concerns) = action {
            result.warnings.extend_from_slice(concerns);
        }
        result
    }

    pub fn done(
        found: &FoundToken,
        action: &Action,
        ending: Option<Ending>,
        request: Option<RotationResult>,
    ) -> Self {
        let mut result = Self { request, ..Self::new(found, action, ending) };
        if result.dead && *action == Action::DeleteMarker && found.place.is_some() {
            let caveat = "the operator notices the deletion when it next runs, and replaces a current token";
            result.warnings.push(caveat.to_owned());
        }
        result
    }

    /// Before the operator has answered.
    pub fn of_named(token: &NamedToken, action: &Action, home: &str) -> Self {
        let rotation = token.place.as_ref().map(|place| &place.rotation);
        Self {
            service_account: rotation
                .and_then(|it| it.spec.as_ref().ok())
                .map(|spec| spec.service_account.clone()),
            credential_id: Some(token.credential_id.clone()),
            issuer: None,
            class: token.class_name(),
            server: None,
            rotation: rotation.map(|rotation| rotation.key().clone()),
            revision: token.place.as_ref().map(|place| place.revision),
            message: token.description(home),
            action: action.label(),
            command: None,
            dead: false,
            rejected_at: None,
            warnings: match action {
                Action::Nothing(cause) => Vec::from_iter(cause.clone()),
                _ => Vec::new(),
            },
            request: None,
            is_planned: false,
        }
    }

    pub fn into_planned(self) -> Self {
        Self { is_planned: true, ..self }
    }

    pub fn answered(mut self, action: &Action, answer: &RotationResult) -> Self {
        match requests::ending(self.credential_id.as_deref(), answer) {
            Ok(time) => (self.dead, self.rejected_at) = (true, Some(time.trunc_subsecs(0))),
            Err(obstacle) => self.warnings.push(format!("there is no proof: {obstacle}")),
        }
        Self { request: (*action != Action::Inspect).then(|| answer.clone()), ..self }
    }

    fn new(found: &FoundToken, action: &Action, ending: Option<Ending>) -> Self {
        let (claims, rejected_at) = (found.token.claims(), ending.clone().and_then(Result::ok));
        let warning = match (action, ending) {
            (Action::Nothing(cause), _) => cause.clone().or(found.side_effects().map(str::to_owned)),
            (_, Some(Err(obstacle))) => Some(format!("there is no proof: {obstacle}")),
            (Action::Inspect, None) => {
                Some("its record may be outdated: the operator has to look at its marker".to_owned())
            }
            _ => None,
        };
        Self {
            service_account: Some(claimed_account(&found.token)),
            credential_id: claims.credential_id().as_deref().map(claimed),
            issuer: Some(claimed(&claims.iss)),
            class: found.class.name(),
            server: found.issuer.as_ref().map(|issuer| issuer.url.clone()),
            rotation: found.place.as_ref().map(|place| place.rotation.key().clone()),
            revision: found.place.as_ref().map(|place| place.revision),
            message: found.description(),
            action: action.label(),
            command: found.command().filter(|_| rejected_at.is_none()),
            dead: rejected_at.is_some(),
            rejected_at: rejected_at.map(|time| time.trunc_subsecs(0)),
            warnings: Vec::from_iter(warning),
            request: None,
            is_planned: false,
        }
    }
}
