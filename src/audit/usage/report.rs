//! The result of a search of the audit log.

use std::fmt;

use serde::Serialize;

use super::tally::{Tally, Usage};
use crate::{
    api::{Cause, Outcome, TokenStatus, names::ObjectKey},
    audit::{Span, reader::Unread},
    rotation::Rotation,
    time::Time,
};

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct UsageReport<'a> {
    #[serde(flatten)]
    pub span: Span,
    pub tokens: Vec<Entry<'a>>,
    pub unattributed: Vec<Unattributed>,
    pub events: u64,
    /// The checks and probes of tokenrotor, which are left out.
    pub own_reviews: u64,
    #[serde(flatten)]
    pub unread: Unread,
    pub warnings: Vec<String>,
}

/// The requests of a ServiceAccount for which the log names no token.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Unattributed {
    pub service_account: String,
    #[serde(flatten)]
    pub usage: Usage,
}

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Entry<'a> {
    namespace: Option<String>,
    rotation: Option<String>,
    revision: Option<i64>,
    state: Option<TokenState>,
    #[serde(rename = "credentialID")]
    pub(super) credential_id: Option<String>,
    /// A legacy token has this in place of all the above but its namespace.
    legacy_secret: Option<String>,
    pub verdict: Verdict,
    /// Why the log may lack some of its uses, or all of them.
    pub doubts: Vec<String>,
    #[serde(flatten)]
    pub usage: Usage,
    /// Absent for a token that is known only by its ID or its Secret.
    #[serde(skip)]
    pub(super) origin: Option<Origin<'a>>,
}

#[derive(Clone, Copy, Debug, Default, Eq, PartialEq, Serialize)]
pub enum Verdict {
    Used,
    /// The log shows no use of the token, and would have shown any.
    NotSeen,
    #[default]
    CannotTell,
}

/// What a rotation's status says of a token.
pub(super) struct Origin<'a> {
    pub rotation: &'a Rotation,
    pub issued_at: Time,
    /// When it was seen rejected, or else its expiry.
    pub dead_at: Time,
    /// It was issued before a change of the spec, so the spec does not say what its audiences are.
    pub is_of_an_older_spec: bool,
}

#[derive(Serialize)]
enum TokenState {
    Current,
    Previous,
    #[serde(untagged)]
    Retired(Outcome),
}

impl<'a> Entry<'a> {
    /// An entry for each token in the rotation's status.
    pub(super) fn all_of(rotation: &'a Rotation) -> Vec<Self> {
        let status = &rotation.status;
        let causes = status.history.iter().map(|it| (it.revision, Some(&it.cause)));
        let causes = causes.chain(status.previous.iter().map(|it| (it.revision, it.cause.as_ref())));
        let spec_changed_after =
            causes.filter(|(_, cause)| *cause == Some(&Cause::SpecChanged)).map(|it| it.0).max();
        let entry = |state, revision, credential_id: &Option<String>, issued_at, dead_at| Self {
            namespace: Some(rotation.key().namespace.clone()),
            rotation: Some(rotation.key().name.clone()),
            revision: Some(revision),
            state: Some(state),
            credential_id: credential_id.clone(),
            origin: Some(Origin {
                rotation,
                issued_at,
                dead_at,
                is_of_an_older_spec: Some(revision) <= spec_changed_after,
            }),
            ..Self::default()
        };
        let in_use = |state, it: &TokenStatus| {
            entry(state, it.revision, &it.credential_id, it.issued_at, it.expires_at)
        };
        let retired = status.history.iter().map(|it| {
            let dead_at = it.evidence.rejected_at.unwrap_or(it.expires_at);
            entry(
                TokenState::Retired(it.outcome.clone()),
                it.revision,
                &it.credential_id,
                it.issued_at,
                dead_at,
            )
        });
        let current = status.current.iter().map(|it| in_use(TokenState::Current, it));
        current
            .chain(status.previous.iter().map(|it| in_use(TokenState::Previous, it)))
            .chain(retired)
            .collect()
    }

    pub(super) fn with_id(credential_id: String) -> Self {
        Self { credential_id: Some(credential_id), ..Self::default() }
    }

    /// A legacy token is listed only if the log has its requests.
    pub(super) fn legacy(secret: ObjectKey, usage: &Usage, doubts: Vec<String>) -> Self {
        Self {
            namespace: Some(secret.namespace),
            legacy_secret: Some(secret.name),
            verdict: Verdict::Used,
            doubts,
            usage: usage.clone(),
            ..Self::default()
        }
    }

    /// Absent if the token has no credential ID.
    pub(super) fn usage_in<'t>(&self, tally: &'t Tally) -> Option<&'t Usage> {
        tally.of_token(self.credential_id.as_ref()?)
    }

    pub(super) fn conclude(&mut self, usage: Usage, doubts: Vec<String>) {
        self.verdict = match (usage.count.requests, doubts.len()) {
            (1.., _) => Verdict::Used,
            (0, 0) => Verdict::NotSeen,
            (0, 1..) => Verdict::CannotTell,
        };
        (self.usage, self.doubts) = (usage, doubts);
    }

    pub(super) fn account(&self) -> Option<&'a ObjectKey> {
        self.origin.as_ref()?.rotation.spec.as_ref().ok().map(|spec| &spec.service_account)
    }

    /// The remote cluster that issued it.
    pub(super) fn cluster(&self) -> Option<&'a str> {
        Some(&self.origin.as_ref()?.rotation.named_remote()?.cluster)
    }

    pub fn is_known_only_by_id(&self) -> bool {
        self.origin.is_none() && self.credential_id.is_some()
    }

    pub fn title(&self) -> String {
        match self {
            Self {
                namespace: Some(namespace),
                rotation: Some(rotation),
                revision: Some(revision),
                state: Some(state),
                ..
            } => format!("{namespace}/{rotation} revision {revision} ({state})"),
            Self { namespace: Some(namespace), legacy_secret: Some(secret), .. } => {
                format!("the legacy token of Secret {namespace}/{secret}")
            }
            _ => self.credential_id.clone().unwrap_or_default(),
        }
    }
}

impl fmt::Display for TokenState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}
