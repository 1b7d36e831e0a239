//! Kills the tokens that were found in a text: a plan with an action for each, and then the proofs.

use std::collections::BTreeSet;

use futures::{StreamExt, future::join_all, stream};
use tokio::sync::OnceCell;

use super::{
    requests::{self, Answers, NOT_REACHED},
    token_result::{Ending, TokenResult},
};
use crate::{
    api::Requester,
    evidence::{Control, Credential, marker_uid},
    leak::{self, Action, BoundTo, FoundToken, Presence, Side, TokenClass},
    text::count,
    token::Token,
    workflows::{
        ClusterHandle, Error,
        identify::Clusters,
        prover::{Loss, ProofLimits, Prover},
        request::RotationResult,
        retire::{self, Retired},
    },
};

/// This can be high, since a proof spends most of its 12 s waiting.
const PROOFS_AT_ONCE: usize = 256;

type Step = (FoundToken, Action);

/// What came of the part of an action that the command carries out itself.
#[derive(Default)]
struct OwnPart {
    /// Absent if the command has no part in the action.
    ending: Option<Ending>,
    warnings: Vec<String>,
}

/// `--dry-run`, the question and the run all use this.
pub struct Plan<'a> {
    clusters: &'a Clusters,
    steps: Vec<Step>,
    is_direct: bool,
}

impl<'a> Plan<'a> {
    /// With `is_direct`, the operator is not asked for anything.
    pub async fn make(clusters: &'a Clusters, tokens: &[Token], is_direct: bool) -> Self {
        let progress = &*clusters.session.progress;
        progress.waiting(Some(&format!("looking up {}", count(tokens.len(), "token"))));
        let mut steps = Vec::new();
        for found in clusters.identify(tokens).await {
            let legacy = match (&found.class, &found.binding) {
                (TokenClass::Legacy, Presence::Legacy(secret)) => Some(
                    retire::check_one(ClusterHandle::local(clusters.cluster_of(&found), progress), secret)
                        .await,
                ),
                _ => None,
            };
            let action = Action::choose(&found, legacy, is_direct);
            steps.push((found, action));
        }
        progress.waiting(None);
        Self { clusters, steps, is_direct }
    }

    pub fn preview(&self) -> Vec<TokenResult> {
        self.steps.iter().map(|(found, action)| TokenResult::planned(found, action)).collect()
    }

    /// How many tokens it kills.
    pub fn changes(&self) -> usize {
        self.actions().filter(|action| action.is_a_change()).count()
    }

    /// Looks again after a question.
    pub async fn renew(self) -> Result<Self, Error> {
        let tokens: Vec<Token> = self.steps.iter().map(|(found, _)| found.token.clone()).collect();
        let latest = Self::make(self.clusters, &tokens, self.is_direct).await;
        requests::check_unchanged(self.actions(), latest.actions()).map(|()| latest)
    }

    /// Returns what came of each token, and of each request to revoke or finalize.
    pub async fn apply(
        &self,
        requester: &Requester,
        limits: ProofLimits,
    ) -> (Vec<TokenResult>, Vec<RotationResult>) {
        let (session, steps) = (&self.clusters.session, &self.steps[..]);
        let provers = Provers { plan: self, limits, local: OnceCell::new(), remote: OnceCell::new() };
        let own_parts =
            stream::iter(steps).map(async |(found, action)| provers.carry_out(found, action).await);
        let placed: Vec<_> =
            steps.iter().filter_map(|(it, action)| Some((it.place.as_ref()?, action))).collect();
        let (own_parts, answers) = tokio::join!(
            own_parts.buffered(PROOFS_AT_ONCE).collect::<Vec<_>>(),
            Answers::get(session, requester, &placed, limits.timeout)
        );

        let conclude = async |((found, action), OwnPart { ending, warnings }): (&Step, OwnPart)| {
            let answer = answers.to(found.place.as_ref(), action);
            let id = found.token.claims().credential_id();
            let ending = match (answer.map(|answer| requests::ending(id.as_deref(), answer)), action) {
                // The operator keeps no token once it is proven dead, so it cannot probe one that came back.
                (Some(Err(_)), Action::Inspect) if found.can_be_judged() => {
                    Some(provers.prove_ended(found).await)
                }
                (by_the_operator, _) => ending.or(by_the_operator),
            };
            let request = answer.filter(|_| *action != Action::Inspect).cloned();
            let mut result = TokenResult::done(found, action, ending, request);
            result.warnings.extend(warnings);
            result
        };
        let results = join_all(steps.iter().zip(own_parts).map(conclude)).await;
        (results, answers.requests)
    }

    fn actions(&self) -> impl Iterator<Item = &Action> {
        self.steps.iter().map(|(_, action)| action)
    }
}

/// What the command does with the caller's own rights. Each cluster's prover is made when a token first needs it.
struct Provers<'a> {
    plan: &'a Plan<'a>,
    limits: ProofLimits,
    local: OnceCell<Prover<'a>>,
    remote: OnceCell<Result<Prover<'a>, Error>>,
}

impl<'a> Provers<'a> {
    async fn carry_out(&self, found: &FoundToken, action: &Action) -> OwnPart {
        let ended = |ending| OwnPart { ending: Some(ending), warnings: Vec::new() };
        match action {
            Action::DeleteMarker => ended(self.delete_marker(found).await),
            Action::Retire(_) => {
                let Retired { rejection, warnings } = self.retire(found).await;
                OwnPart { ending: Some(rejection), warnings }
            }
            Action::Prove => ended(self.prove_ended(found).await),
            Action::Request(_) | Action::Inspect | Action::Nothing(_) => OwnPart::default(),
        }
    }

    async fn of(&self, found: &FoundToken) -> Result<&Prover<'a>, String> {
        let Clusters { session, remote, .. } = self.plan.clusters;
        let side = found.issuer.as_ref().ok_or(NOT_REACHED)?.side;
        let issued_there =
            self.plan.steps.iter().filter(|(it, _)| it.issuer.as_ref().is_some_and(|it| it.side == side));
        let names =
            || issued_there.filter_map(|(it, _)| it.place.as_ref()?.remote()).collect::<BTreeSet<_>>();
        match (side, remote) {
            (Side::Remote, Some((remote, _))) => {
                let make = async || {
                    Prover::remote(&session.cluster, remote, &Vec::from_iter(names()), self.limits).await
                };
                self.remote.get_or_init(make).await.as_ref().map_err(ToString::to_string)
            }
            _ => Ok(self.local.get_or_init(|| Prover::local(session, self.limits)).await),
        }
    }

    async fn retire(&self, found: &FoundToken) -> Retired {
        let Presence::Legacy(secret) = &found.binding else { return Retired::not(found.description()) };
        match self.of(found).await {
            Ok(prover) => retire::retire_one(prover, &*self.plan.clusters.session.progress, secret).await,
            Err(cause) => Retired::not(format!("nothing was retired: {cause}")),
        }
    }

    async fn delete_marker(&self, found: &FoundToken) -> Ending {
        let Some((marker, uid)) = BoundTo::of(&found.token).zip(marker_uid(&found.token)) else {
            return Err(found.description());
        };
        let prover = self.of(found).await.map_err(|cause| format!("its marker was not deleted: {cause}"))?;
        let key = leak::account(&found.token).sibling(marker.name);
        let held = prover.delete(&key, uid).await.map_err(|fault| {
            format!("cannot delete Secret {key} on {}: {}", found.cluster().name, Error::from(fault))
        })?;
        prove(prover, found, Loss { at: Some(prover.now()), has_leeway: held.is_some(), ..Loss::default() })
            .await
    }

    async fn prove_ended(&self, found: &FoundToken) -> Ending {
        if let Some(rejected_at) = found.known_rejection() {
            return Ok(rejected_at);
        }
        let prover = self.of(found).await?;
        prove(prover, found, Loss { has_leeway: found.may_be_in_leeway(prover.now()), ..Loss::default() })
            .await
    }
}

async fn prove(prover: &Prover<'_>, found: &FoundToken, loss: Loss) -> Ending {
    let probe = found.probe.as_ref().ok_or("it could not be probed")?;
    let control = if probe.review.is_control() { Control::Seen } else { Control::None };
    prover.prove(loss, Some(&Credential { control, ..probe.credential.clone() })).await.rejection()
}
