//! Counts the requests that were made with some tokens.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap, HashSet},
    hash::{BuildHasher, Hash, RandomState},
};

use serde::{Serialize, Serializer};

use crate::{
    audit::{Span, event::Event},
    time::Time,
};

/// The stages of a request count as one request if fewer than this many other counted requests came between them.
const REMEMBERED_REQUESTS: usize = 400_000;
const HOUR: i64 = 3600;

#[derive(Default)]
pub struct Tally {
    by_credential_id: HashMap<String, Usage>,
    by_username: HashMap<String, Account>,
    recent: Recent,
    /// The hours since 1970 in which the log has events.
    hours: BTreeSet<i64>,
    pub span: Span,
    pub events: u64,
    /// The log has a `get` or a `list` by some ServiceAccount, so its policy does not leave those out.
    pub has_reads: bool,
    /// The log names the credential ID in some request of a ServiceAccount.
    pub has_credential_ids: bool,
    /// The log has a request of some ServiceAccount, and does not say with which token.
    pub has_unattributed: bool,
    pub own_reviews: u64,
}

/// The requests of a ServiceAccount that came with none of the credential IDs that are looked for.
#[derive(Default)]
pub struct Account {
    /// By the name of the Secret.
    pub legacy_tokens: BTreeMap<String, Usage>,
    pub with_other_tokens: u64,
    /// The log does not say which token these came with.
    pub unattributed: Usage,
    /// The UIDs that the log has for the account's name.
    pub uids: BTreeSet<String>,
}

#[derive(Clone, Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Usage {
    pub minted: BTreeSet<Mint>,
    #[serde(flatten)]
    pub count: Count,
    #[serde(rename = "sourceIPs")]
    pub source_ips: BTreeSet<String>,
    pub user_agents: BTreeSet<String>,
    /// The users that it acted as.
    pub impersonated: BTreeSet<String>,
    #[serde(serialize_with = "as_list")]
    pub writes: BTreeMap<Call, Count>,
    #[serde(serialize_with = "as_list")]
    pub secret_reads: BTreeMap<Call, Count>,
    /// The log has the request that minted it.
    #[serde(skip)]
    pub was_issued: bool,
    /// The log has a check or a probe that tokenrotor made with it.
    #[serde(skip)]
    pub was_reviewed: bool,
}

/// A token that was minted with another one, and need not die with it.
#[derive(Clone, Debug, Eq, Ord, PartialEq, PartialOrd, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Mint {
    pub at: Time,
    /// As `<namespace>/<name>`.
    pub service_account: String,
    #[serde(rename = "credentialID")]
    pub credential_id: Option<String>,
}

#[derive(Clone, Debug, Eq, Ord, PartialEq, PartialOrd, Serialize)]
pub struct Call {
    pub verb: String,
    /// As kubectl names it, such as `deployments.apps/scale`.
    pub resource: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub namespace: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub name: String,
}

#[derive(Clone, Copy, Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Count {
    pub requests: u64,
    /// The requests that were answered with an error.
    pub failed: u64,
    pub first_seen: Option<Time>,
    pub last_seen: Option<Time>,
}

/// A request may be logged at several stages. This says what no earlier event has reported of it.
#[derive(Clone, Copy)]
struct News {
    is_request: bool,
    is_failure: bool,
}

/// The hashes of the latest requests, in two generations, so that its size has a limit.
#[derive(Default)]
struct Recent {
    hasher: RandomState,
    newer: HashSet<u64>,
    older: HashSet<u64>,
}

impl Tally {
    pub fn new(
        credential_ids: impl Iterator<Item = String>,
        usernames: impl Iterator<Item = String>,
    ) -> Self {
        Self {
            by_credential_id: credential_ids.map(|id| (id, Usage::default())).collect(),
            by_username: usernames.map(|name| (name, Account::default())).collect(),
            ..Self::default()
        }
    }

    pub fn add(&mut self, event: &Event<'_>) {
        self.events += 1;
        self.span.extend(event.logged_at());
        self.hours.insert(event.logged_at().timestamp().div_euclid(HOUR));
        if event.username().starts_with("system:serviceaccount:") {
            self.has_reads |= event.is_plain_read();
            self.has_credential_ids |= event.credential_id().is_some();
            self.has_unattributed |= event.credential_id().or(event.legacy_secret()).is_none();
        }
        if let Some(minted) = event.issued_credential_id().and_then(|id| self.by_credential_id.get_mut(id)) {
            minted.was_issued = true;
        }

        let usage = event.credential_id().and_then(|id| self.by_credential_id.get_mut(id));
        let mut account = self.by_username.get_mut(event.username());
        if usage.is_none() && account.is_none() {
            return;
        }
        if let (Some(account), Some(user)) = (&mut account, &event.user)
            && !user.uid.is_empty()
        {
            insert(&mut account.uids, &user.uid);
        }
        let news = self.recent.news(event);
        let requests = u64::from(news.is_request);
        match (usage, account, event.legacy_secret()) {
            (usage, ..) if event.is_our_review() => {
                self.own_reviews += requests;
                usage.into_iter().for_each(|usage| usage.was_reviewed = true);
            }
            (Some(usage), ..) => usage.add(event, news),
            (None, Some(account), Some(secret)) => {
                account.legacy_tokens.entry(secret.to_owned()).or_default().add(event, news)
            }
            (None, Some(account), None) if event.credential_id().is_some() => {
                account.with_other_tokens += requests
            }
            (None, Some(account), None) => account.unattributed.add(event, news),
            (None, None, _) => {}
        }
    }

    pub fn of_token(&self, credential_id: &str) -> Option<&Usage> {
        self.by_credential_id.get(credential_id)
    }

    pub fn of_account(&self, username: &str) -> Option<&Account> {
        self.by_username.get(username)
    }

    /// The whole hours inside its span in which the log has no event, as when a file is missing.
    pub fn silent_hours(&self) -> i64 {
        let pairs = self.hours.iter().zip(self.hours.iter().skip(1));
        pairs.map(|(earlier, later)| later - earlier - 1).sum()
    }
}

impl Usage {
    /// Whether the log has any trace of the token, and so is of the cluster that issued it.
    pub fn is_in_the_log(&self) -> bool {
        self.was_issued || self.was_reviewed || self.count.requests > 0
    }

    fn add(&mut self, event: &Event<'_>, news: News) {
        self.count.add(event, news);
        event.source_ips.iter().flatten().for_each(|address| insert(&mut self.source_ips, address));
        event.user_agent.iter().for_each(|agent| insert(&mut self.user_agents, agent));
        event.impersonated_user.iter().for_each(|user| insert(&mut self.impersonated, &user.username));
        self.minted.extend(event.minted_for().map(|account| Mint {
            at: event.request_received_timestamp,
            service_account: format!("{}/{}", &*account.namespace, &*account.name),
            credential_id: event.issued_credential_id().map(str::to_owned),
        }));
        let calls = match () {
            () if event.is_write() => &mut self.writes,
            () if event.reads_secrets() => &mut self.secret_reads,
            () => return,
        };
        if let Some(call) = Call::of(event) {
            calls.entry(call).or_default().add(event, news);
        }
    }
}

impl Call {
    fn of(event: &Event<'_>) -> Option<Self> {
        let object = event.object_ref.as_ref()?;
        let suffixes = [(".", &object.api_group), ("/", &object.subresource)]
            .into_iter()
            .filter(|(_, part)| !part.is_empty());
        Some(Self {
            verb: event.verb.to_string(),
            resource: suffixes.fold(object.resource.to_string(), |name, (mark, part)| name + mark + part),
            namespace: object.namespace.to_string(),
            name: object.name.to_string(),
        })
    }
}

impl Count {
    fn add(&mut self, event: &Event<'_>, news: News) {
        let received_at = event.request_received_timestamp;
        self.requests += u64::from(news.is_request);
        self.failed += u64::from(news.is_failure);
        self.first_seen = Some(self.first_seen.map_or(received_at, |first| first.min(received_at)));
        self.last_seen = self.last_seen.max(Some(event.logged_at()));
    }
}

impl Recent {
    fn news(&mut self, event: &Event<'_>) -> News {
        // With the time, since a client could send one ID with all its requests.
        let request = (&event.audit_id, event.request_received_timestamp);
        let has_failed = event.response_status.as_ref().is_some_and(|status| status.code >= 400);
        News { is_request: self.insert(request), is_failure: has_failed && self.insert((request, "failed")) }
    }

    fn insert(&mut self, key: impl Hash) -> bool {
        if self.newer.len() >= REMEMBERED_REQUESTS {
            std::mem::swap(&mut self.newer, &mut self.older);
            self.newer.clear();
        }
        let hash = self.hasher.hash_one(key);
        self.newer.insert(hash) && !self.older.contains(&hash)
    }
}

fn insert(set: &mut BTreeSet<String>, text: &str) {
    if !set.contains(text) {
        set.insert(text.to_owned());
    }
}

fn as_list<S: Serializer>(calls: &BTreeMap<Call, Count>, serializer: S) -> Result<S::Ok, S::Error> {
    #[derive(Serialize)]
    struct Entry<'a> {
        #[serde(flatten)]
        call: &'a Call,
        #[serde(flatten)]
        count: &'a Count,
    }
    serializer.collect_seq(calls.iter().map(|(call, count)| Entry { call, count }))
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    const USER: &str = "system:serviceaccount:ci:deployer";

    fn event(second: u32, changes: Value) -> Value {
        let mut event = json!({
            "auditID": "chosen-by-the-client",
            "verb": "get",
            "user": {"username": USER, "extra": {"authentication.kubernetes.io/credential-id": ["JTI=1"]}},
            "sourceIPs": ["192.0.2.1"],
            "userAgent": "tokenrotor/0.1.0",
            "requestReceivedTimestamp": Time::from_timestamp(second.into(), 0),
        });
        changes.as_object().unwrap().iter().for_each(|(key, value)| event[key] = value.clone());
        event
    }

    fn tally(events: &[Value]) -> Tally {
        let mut tally = Tally::new(["JTI=1".to_owned()].into_iter(), [USER.to_owned()].into_iter());
        events.iter().for_each(|event| tally.add(&serde::Deserialize::deserialize(event).unwrap()));
        tally
    }

    #[test]
    fn a_request_counts_once_whichever_stages_were_logged_and_in_any_order() {
        let object =
            json!({"resource": "deployments", "apiGroup": "apps", "subresource": "scale", "name": "web"});
        let received = event(1, json!({"verb": "patch", "objectRef": object}));
        let refused =
            event(1, json!({"verb": "patch", "objectRef": object, "responseStatus": {"code": 403}}));
        for stages in [[&received, &refused], [&refused, &received], [&refused, &refused]] {
            let tally = tally(&[stages[0].clone(), event(2, json!({})), stages[1].clone()]);
            let usage = tally.of_token("JTI=1").unwrap();
            let (call, count) = usage.writes.first_key_value().unwrap();
            assert_eq!((usage.count.requests, count.requests, count.failed), (2, 1, 1));
            assert_eq!(call.resource, "deployments.apps/scale");
        }
    }

    #[test]
    fn only_our_review_with_our_user_agent_is_left_out() {
        let review = json!({"resource": "selfsubjectreviews", "apiGroup": "authentication.k8s.io"});
        let tally = tally(&[
            event(1, json!({"verb": "create", "objectRef": review})),
            event(2, json!({"verb": "create", "objectRef": review, "userAgent": "kubectl"})),
            event(3, json!({"objectRef": {"resource": "secrets"}})),
            event(4, json!({"objectRef": {"resource": "pods", "subresource": "exec"}})),
        ]);
        let usage = tally.of_token("JTI=1").unwrap();
        assert_eq!((tally.own_reviews, usage.count.requests), (1, 3));
        assert_eq!((usage.secret_reads.len(), usage.writes.len()), (1, 1));
    }

    #[test]
    fn what_the_log_cannot_tell_is_counted() {
        let (write, user) = (json!("create"), json!({"username": USER}));
        let legacy = json!({"authentication.k8s.io/legacy-token-autogenerated-secret": "old"});
        let tally = tally(&[
            event(1, json!({"verb": write, "user": user})),
            event(3 * 3600, json!({"verb": write, "user": user, "annotations": legacy})),
        ]);
        let account = tally.of_account(USER).unwrap();
        assert_eq!(
            (account.unattributed.count.requests, account.legacy_tokens["old"].count.requests),
            (1, 1)
        );
        assert_eq!((tally.has_reads, tally.silent_hours()), (false, 2));
    }
}
