//! Who used the tokens of some rotations, and what the log cannot show.

use std::{collections::BTreeSet, fmt};

use serde::Serialize;

use super::{
    event::Event,
    span::Span,
    usage::{Tally, Usage},
};
use crate::{
    api::{Outcome, names::ObjectKey},
    rotation::Rotation,
    text::count,
    token,
};

/// A search of an audit log for some tokens.
pub struct UsageSearch<'a> {
    tally: Tally,
    tokens: Vec<Entry>,
    accounts: BTreeSet<&'a ObjectKey>,
    remotes: BTreeSet<&'a String>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct UsageReport {
    #[serde(flatten)]
    pub span: Span,
    pub tokens: Vec<Entry>,
    pub events: u64,
    /// The checks and probes of tokenrotor, which are left out.
    pub own_reviews: u64,
    unreadable_lines: u64,
    pub warnings: Vec<String>,
}

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Entry {
    namespace: Option<String>,
    rotation: Option<String>,
    revision: Option<i64>,
    state: Option<TokenState>,
    #[serde(rename = "credentialID")]
    credential_id: Option<String>,
    /// A legacy token has this in place of all the above but its namespace.
    legacy_secret: Option<String>,
    #[serde(flatten)]
    pub usage: Usage,
}

#[derive(Serialize)]
enum TokenState {
    Current,
    Previous,
    #[serde(untagged)]
    Retired(Outcome),
}

impl<'a> UsageSearch<'a> {
    /// It looks for every token in the status of `rotations`, and for `credential_ids`.
    pub fn new(rotations: &'a [Rotation], credential_ids: Vec<String>) -> Self {
        let mut tokens: Vec<Entry> = rotations.iter().flat_map(entries_of).collect();
        for id in credential_ids.into_iter().map(Some) {
            if tokens.iter().all(|entry| entry.credential_id != id) {
                tokens.push(Entry { credential_id: id, ..Entry::default() });
            }
        }
        let specs = rotations.iter().flat_map(|rotation| &rotation.spec);
        let accounts: BTreeSet<&ObjectKey> = specs.map(|spec| &spec.service_account).collect();

        let ids = tokens.iter().filter_map(|entry| entry.credential_id.clone());
        let tally = Tally::new(ids, accounts.iter().copied().map(username));
        let remotes =
            rotations.iter().filter_map(|rotation| Some(&rotation.named_remote()?.cluster)).collect();
        Self { tally, tokens, accounts, remotes }
    }

    /// Says whether the line was an audit event.
    pub fn add(&mut self, line: &[u8]) -> bool {
        Event::parse(line).map(|event| self.tally.add(&event)).is_some()
    }

    pub fn finish(self, unreadable_lines: u64) -> UsageReport {
        let Self { tally, mut tokens, accounts, remotes } = self;
        let mut warnings = Vec::new();
        if !tally.has_reads {
            warnings.push(
                "the log has no read by any ServiceAccount, so its policy probably leaves reads out, and a token that \
                 only reads is not seen".to_owned(),
            );
        }
        if let hours @ 1.. = tally.silent_hours() {
            warnings.push(format!("the log has no event at all in {hours} of its hours: is a file missing?"));
        }
        for entry in &mut tokens {
            match entry.credential_id.as_ref().and_then(|id| tally.of_token(id)) {
                Some(usage) => entry.usage = usage.clone(),
                None => warnings
                    .push(format!("{} has no credential ID, so no log can show its use", entry.title())),
            }
        }
        for (key, account) in accounts.iter().filter_map(|key| Some((key, tally.of_account(&username(key))?)))
        {
            tokens.extend(account.legacy_tokens.iter().map(|(secret, usage)| Entry {
                namespace: Some(key.namespace.clone()),
                legacy_secret: Some(secret.clone()),
                usage: usage.clone(),
                ..Entry::default()
            }));
            for (requests, cause) in [
                (account.with_other_tokens, "with other tokens, such as older revisions or those of Pods"),
                (
                    account.unattributed,
                    "for which the log names no token, so any of these may have been used",
                ),
            ] {
                warnings.extend((requests > 0).then(|| {
                    format!("ServiceAccount {key} also made {} {cause}", count(requests, "request"))
                }));
            }
        }
        let note = |cluster| format!("the tokens from {cluster} show only in the audit log of that cluster");
        warnings.extend(remotes.into_iter().map(note));
        let Tally { span, events, own_reviews, .. } = tally;
        UsageReport { span, tokens, events, own_reviews, unreadable_lines, warnings }
    }
}

fn username(account: &ObjectKey) -> String {
    token::username(&account.namespace, &account.name)
}

fn entries_of(rotation: &Rotation) -> impl Iterator<Item = Entry> {
    let status = &rotation.status;
    let in_use =
        [(TokenState::Current, &status.current), (TokenState::Previous, &status.previous)].into_iter();
    let in_use =
        in_use.filter_map(|(state, token)| token.as_ref().map(|it| (it.revision, state, &it.credential_id)));
    let retired = status
        .history
        .iter()
        .map(|it| (it.revision, TokenState::Retired(it.outcome.clone()), &it.credential_id));
    in_use.chain(retired).map(|(revision, state, credential_id)| Entry {
        namespace: Some(rotation.key().namespace.clone()),
        rotation: Some(rotation.key().name.clone()),
        revision: Some(revision),
        state: Some(state),
        credential_id: credential_id.clone(),
        ..Entry::default()
    })
}

impl Entry {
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
