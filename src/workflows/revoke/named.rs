//! Kills the tokens that are named by their credential IDs. Only the operator acts.

use std::collections::BTreeSet;

use super::{
    requests::{self, Answers},
    token_result::TokenResult,
};
use crate::{
    api::{self, Requester},
    leak::{Action, NamedToken, Place},
    workflows::{
        Error,
        request::RotationResult,
        session::{Listed, Session},
    },
};

/// `--dry-run`, the question and the run all use this.
pub struct Plan<'a> {
    session: &'a Session,
    ids: &'a BTreeSet<String>,
    steps: Vec<(NamedToken, Action)>,
}

impl<'a> Plan<'a> {
    pub async fn make(session: &'a Session, ids: &'a BTreeSet<String>) -> Result<Self, Error> {
        // A tenant may list only the rotations of their own namespace.
        let listed = match session.list(None, None).await {
            Ok(all) => all,
            Err(_) => session.list(Some(&session.namespace), None).await?,
        };
        let tokens = ids.iter().flat_map(|id| with_places(id, &listed));
        let steps = tokens.map(|token| {
            let action = token.action();
            (token, action)
        });
        Ok(Self { session, ids, steps: steps.collect() })
    }

    pub fn preview(&self) -> Vec<TokenResult> {
        let home = self.session.handle().to_string();
        self.steps
            .iter()
            .map(|(token, action)| TokenResult::of_named(token, action, &home).into_planned())
            .collect()
    }

    /// How many tokens it kills.
    pub fn changes(&self) -> usize {
        self.actions().filter(|action| action.is_a_change()).count()
    }

    /// Looks again after a question.
    pub async fn renew(self) -> Result<Self, Error> {
        let latest = Self::make(self.session, self.ids).await?;
        requests::check_unchanged(self.actions(), latest.actions()).map(|()| latest)
    }

    /// Returns what came of each token, and of each request to revoke or finalize.
    pub async fn apply(
        &self,
        requester: &Requester,
        timeout: api::Duration,
    ) -> (Vec<TokenResult>, Vec<RotationResult>) {
        let placed: Vec<_> =
            self.steps.iter().filter_map(|(it, action)| Some((it.place.as_ref()?, action))).collect();
        let answers = Answers::get(self.session, requester, &placed, timeout).await;
        let home = self.session.handle().to_string();
        let conclude = |(token, action): &(NamedToken, Action)| {
            let result = TokenResult::of_named(token, action, &home);
            match answers.to(token.place.as_ref(), action) {
                Some(answer) => result.answered(action, answer),
                None => result,
            }
        };
        (self.steps.iter().map(conclude).collect(), answers.requests)
    }

    fn actions(&self) -> impl Iterator<Item = &Action> {
        self.steps.iter().map(|(_, action)| action)
    }
}

/// One for each rotation that has the ID, since a copy of a rotation has the IDs of its original.
fn with_places(id: &str, listed: &[Listed]) -> Vec<NamedToken> {
    let places = listed.iter().filter_map(|it| Place::of_id(&it.rotation, it.created_at(), id));
    let mut places: Vec<Option<Place>> = places.map(Some).collect();
    if places.is_empty() {
        places.push(None);
    }
    places.into_iter().map(|place| NamedToken { credential_id: id.to_owned(), place }).collect()
}
