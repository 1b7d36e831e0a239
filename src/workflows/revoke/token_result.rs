//! What is to be done about one token that was found, or what came of it.

use chrono::SubsecRound;
use serde::Serialize;

use crate::{
    api::names::ObjectKey,
    leak::{Action, FoundToken, claimed, claimed_account},
    time::Time,
    workflows::{request::RotationResult, retire},
};

/// When the token was seen rejected, or why there is no proof.
pub type Ending = Result<Time, String>;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct TokenResult {
    pub service_account: ObjectKey,
    #[serde(rename = "credentialID")]
    pub credential_id: Option<String>,
    issuer: String,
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
        let mut result =
            Self { is_planned: true, ..Self::new(found, action, found.known_rejection().map(Ok)) };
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
        let caveat = match action {
            Action::DeleteMarker if found.place.is_some() => {
                Some("the operator notices the deletion when it next runs, and replaces a current token")
            }
            Action::Retire(_) => Some(retire::NOT_FINAL),
            _ => None,
        };
        result.warnings.extend(caveat.filter(|_| result.dead).map(str::to_owned));
        result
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
            service_account: claimed_account(&found.token),
            credential_id: claims.credential_id().as_deref().map(claimed),
            issuer: claimed(&claims.iss),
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
