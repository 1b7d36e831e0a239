//! One rotation's direct revocation, from its slots to its result.

use std::time::Duration;

use futures::future::join_all;
use tokio::time::{Instant, timeout_at};

use super::{
    slots::{Labelled, SlotDeletions},
    tokens::{self, RevokedToken},
};
use crate::{
    api::{Cause, Evidence, Outcome, RetiredToken, Slot},
    cluster::Cluster,
    evidence::{Control, Credential, Marker, SlotState},
    rotation::{Rotation, report::in_whole_seconds, spec::remote::ARE_ELSEWHERE},
    workflows::{
        prover::{Loss, Proven, Prover},
        request::{Detail, RequestState, RotationResult},
    },
};

/// The longest that the search for a control delays a deletion.
const CONTROL_TIMEOUT: Duration = Duration::from_secs(2);

pub struct Revocation<'a> {
    rotation: &'a Rotation,
    /// It has the ledger and the targets. Every other call goes to the cluster of the markers.
    home: &'a Cluster,
    slots: SlotDeletions<'a>,
    /// Absent until they are read.
    tokens: Option<Vec<RevokedToken>>,
    /// One of its tokens was accepted on this route, just before its marker was deleted.
    pub is_control: bool,
    /// That probe got no answer, so it may have reached a server after the deletion.
    has_lost_a_probe: bool,
}

impl<'a> Revocation<'a> {
    /// Deletes the markers that can be told without reading a token. A remote rotation must be linked.
    pub async fn begin(
        home: &'a Cluster,
        prover: &Prover<'_>,
        rotation: &'a Rotation,
        labelled: &Labelled,
        tries_control: bool,
    ) -> Option<Self> {
        let slots = SlotDeletions::read(prover.cluster, rotation, rotation.names()?, labelled).await;
        let mut revocation =
            Self { rotation, home, slots, tokens: None, is_control: false, has_lost_a_probe: false };
        if tries_control {
            _ = timeout_at(Instant::now() + CONTROL_TIMEOUT, revocation.try_control(prover.cluster)).await;
        }
        revocation.slots.delete(prover).await;
        Some(revocation)
    }

    /// Only a token whose marker stands is sent: any other could be accepted and cached anew.
    async fn try_control(&mut self, cluster: &Cluster) {
        self.slots.read_the_rest(cluster).await;
        let tokens =
            self.tokens.insert(tokens::find(self.home, self.rotation, &self.slots.candidates()).await);
        let stands =
            |marker: &Marker| self.slots.state(marker.slot).to_revoke(marker.slot).as_ref() == Some(marker);
        let live = tokens.iter().filter(|token| token.marker.as_ref().is_some_and(stands));
        let mut credentials = live.filter_map(|token| token.credential.as_ref());
        if let Some(credential) = credentials.find(|credential| !credential.own_audience) {
            self.has_lost_a_probe = true;
            if let Ok(review) = cluster.probe(credential).await {
                (self.is_control, self.has_lost_a_probe) = (review.is_control(), false);
            }
        }
    }

    /// Reads the tokens, and deletes the markers that only they, or the slots not yet read, reveal.
    pub async fn finish(&mut self, prover: &Prover<'_>) {
        self.slots.read_the_rest(prover.cluster).await;
        let tokens = match self.tokens.take() {
            Some(tokens) => tokens,
            None => tokens::find(self.home, self.rotation, &self.slots.candidates()).await,
        };
        let known: Vec<&Marker> = tokens.iter().filter_map(|token| token.marker.as_ref()).collect();
        self.slots.delete_the_rest(prover, &known).await;
        self.tokens = Some(tokens);
    }

    /// `control` is what the command has seen on this route.
    pub async fn conclude(&self, prover: &Prover<'_>, control: &Control, waits: bool) -> RotationResult {
        let prove = async |(loss, token): (Loss, &RevokedToken)| {
            let credential = token.credential.clone().map(|it| Credential { control: control.clone(), ..it });
            if waits { prover.prove(loss, credential.as_ref()).await } else { prover.unproven(loss) }
        };
        let losses = self.tokens().filter_map(|token| Some((self.loss(token)?, token)));
        self.result(join_all(losses.map(prove)).await, waits)
    }

    fn result(&self, proofs: Vec<Proven>, has_waited: bool) -> RotationResult {
        let obstacle = proofs.iter().find_map(|proven| proven.obstacle.as_ref());
        let (key, done) = (self.rotation.key(), self.what_was_done());
        let proof = proofs.iter().map(|proven| in_whole_seconds(&proven.record)).collect();
        let failures: Vec<String> = self.slots.failures().chain(self.unidentified()).collect();
        let failed = |proof, message: String| RotationResult {
            proof,
            ..RotationResult::new(key, RequestState::Failed, message)
        };

        let mut result = if !failures.is_empty() {
            failed(proof, format!("a token may still work: {}", failures.join("; ")))
        } else if !has_waited {
            RotationResult { proof, ..RotationResult::new(key, RequestState::Done, done) }
        } else if let Some(obstacle) = obstacle {
            failed(
                proof,
                format!(
                    "{done}, but there is no proof: cannot tell whether a token is dead, since {obstacle}"
                ),
            )
        } else if let Some(marker) =
            self.slots.revoked().find(|marker| !self.tokens().any(|token| token.is_bound_to(marker)))
        {
            failed(
                proof,
                format!("{done}, but the token of slot {} is not known, so there is no proof", marker.slot),
            )
        } else {
            RotationResult::of_proof(key, &done, proof)
        };
        let is_elsewhere = |record: &RetiredToken| record.cause == Cause::ClusterChanged;
        if self.rotation.status.history.iter().any(is_elsewhere) {
            if result.proof.is_empty() && result.state == RequestState::Done {
                result =
                    RotationResult::new(key, RequestState::Refused, format!("the tokens {ARE_ELSEWHERE}"));
            } else {
                result.details.push(Detail::Warning(format!("earlier tokens {ARE_ELSEWHERE}")));
            }
        }
        if result.state.is_open() {
            result.time_out();
        }
        let foreign = Slot::BOTH.into_iter().filter(|&slot| *self.slots.state(slot) == SlotState::Foreign);
        result.details.extend(foreign.map(|slot| {
            Detail::Warning(format!("Secret {} is not a marker, and was left alone", self.slots.key(slot)))
        }));
        result
    }

    fn tokens(&self) -> impl Iterator<Item = &RevokedToken> {
        self.tokens.iter().flatten()
    }

    /// Nothing if the token's marker may still stand.
    fn loss(&self, token: &RevokedToken) -> Option<Loss> {
        // A token that only the history names may be bound to either slot.
        let markers = match &token.marker {
            Some(marker) => vec![marker.clone()],
            None => Slot::BOTH.map(Marker::unidentified).into(),
        };
        let times: Option<Vec<_>> = markers.iter().map(|marker| self.slots.lost_at(marker)).collect();
        let lost_at = times?.into_iter().max()?;
        // Only this command's own probes count. Of what was recorded before, it keeps the time of the deletion.
        let is_deleted_now = self.slots.revoked().any(|marker| token.is_bound_to(marker));
        let marker_deleted_at = token.record.evidence.marker_deleted_at.filter(|_| !is_deleted_now);
        let evidence = Evidence { marker_deleted_at, ..Evidence::default() };
        let record = RetiredToken { outcome: Outcome::Revoking, evidence, ..token.record.clone() };
        Some(Loss {
            at: Some(lost_at),
            record: Some(record),
            has_leeway: markers.iter().any(|marker| self.slots.state(marker.slot).holds(marker)),
            may_be_cached_anew: self.has_lost_a_probe || token.record.evidence.probes.is_some(),
        })
    }

    /// Without a token's marker UID, a Secret in its slot cannot be told from its marker.
    fn unidentified(&self) -> impl Iterator<Item = String> {
        let markers = self.tokens().filter_map(|token| token.marker.as_ref());
        markers
            .filter(|marker| marker.is_unidentified() && *self.slots.state(marker.slot) == SlotState::Foreign)
            .map(|marker| {
                let key = self.slots.key(marker.slot);
                format!(
                    "Secret {key} is where a marker should be, and does not look like one: check it yourself"
                )
            })
    }

    fn what_was_done(&self) -> String {
        let held = Slot::BOTH.into_iter().filter_map(|slot| match self.slots.state(slot) {
            SlotState::Held { finalizers, .. } => {
                Some(format!("{} is held by {}", self.slots.key(slot), finalizers.join(", ")))
            }
            _ => None,
        });
        let held: Vec<String> = held.collect();
        if !held.is_empty() {
            format!(
                "the markers are deleted, except that {} (a held marker's token works for up to 70 s)",
                held.join(" and ")
            )
        } else if self.slots.revoked().next().is_some() {
            "the markers are deleted".to_owned()
        } else {
            "there was no marker to delete".to_owned()
        }
    }
}
