//! A legacy token's Secret, and what its labels say about the token's use.

use std::fmt;

use chrono::{NaiveDate, TimeDelta};
use k8s_openapi::api::core::v1::Secret;
use kube::ResourceExt;
use serde_json::{Value, json};

use super::{
    Creator, LegacyAccount, Platform,
    creator::{is_for_linkerd, is_in_helm_release},
    inherited::Inherited,
    platform::RANCHER_SECRET_REF,
};
use crate::{
    api::names::ObjectKey,
    time::Time,
    token::{self, Token},
};

const ACCOUNT: &str = "kubernetes.io/service-account.name";
/// The API server sets this label to the UTC date at each use, also at one that it refuses.
const LAST_USED: &str = "kubernetes.io/legacy-token-last-used";
/// While this label has a value, the API server refuses the token.
pub(super) const INVALID_SINCE: &str = "kubernetes.io/legacy-token-invalid-since";
/// A date cannot tell a try from a use earlier on the same day. So disabling moves the last use from its label
/// to this annotation, and any label after that is a try.
const USED_BEFORE: &str = "tokenrotor.dev/last-used-before-disabling";
/// By default, Kubernetes' cleaner disables a generated token that has been idle for this long.
const CLEAN_UP_PERIOD: TimeDelta = TimeDelta::days(365);

#[derive(Clone, Debug, serde::Deserialize)]
#[serde(from = "Secret")]
pub struct LegacySecret {
    pub key: ObjectKey,
    pub uid: String,
    version: String,
    /// Its name is from an annotation, and may be any text.
    pub account: ObjectKey,
    pub created_at: Time,
    /// The Secret is being deleted, and finalizers hold it. The API server refuses its token meanwhile.
    pub is_deleted: bool,
    pub last_used: Option<NaiveDate>,
    pub is_disabled: bool,
    pub disabled_since: Option<NaiveDate>,
    /// Someone has sent the token since it was disabled.
    pub was_tried: bool,
    was_disabled_by_us: bool,
    pub creator: Option<Creator>,
    pub platform: Option<Platform>,
    pub is_in_helm_release: bool,
    pub is_for_linkerd: bool,
    pub(super) inherited: Inherited,
    /// Absent until [`Self::consult`] has been called.
    account_says: Option<AccountSays>,
    /// Absent until the token controller has filled it in.
    pub token: Option<Token>,
}

#[derive(Clone, Copy, Debug, Default)]
struct AccountSays {
    is_generated: bool,
    retired_at: Option<Time>,
}

#[derive(Clone, Copy, Debug, Eq, Ord, PartialEq, PartialOrd)]
pub enum LastUse {
    NotSince(NaiveDate),
    /// No use is recorded and the start of the tracking is not known, or the Secret holds a copy.
    Unknown,
    On(NaiveDate),
}

impl From<Secret> for LegacySecret {
    fn from(secret: Secret) -> Self {
        let (labels, annotations) = (secret.labels(), secret.annotations());
        let key = ObjectKey::new(secret.namespace().unwrap_or_default(), secret.name_any());
        let account = key.sibling(annotations.get(ACCOUNT).cloned().unwrap_or_default());
        let [labelled, disabled_since, used_before] =
            [labels.get(LAST_USED), labels.get(INVALID_SINCE), annotations.get(USED_BEFORE)]
                .map(|text| text?.parse::<NaiveDate>().ok());
        let is_disabled = labels.get(INVALID_SINCE).is_some_and(|value| !value.is_empty());
        let was_disabled_by_us = annotations.contains_key(USED_BEFORE);
        let was_tried = labelled
            .zip(disabled_since)
            .is_some_and(|(used, disabled)| used > disabled || used == disabled && was_disabled_by_us);
        let platform = Platform::of(&secret);
        let by_platform = platform.clone().map(|(platform, sign)| Creator::new(platform, sign));
        let creator = by_platform.or_else(|| Creator::of(&secret, &account.name));
        let created = secret.creation_timestamp().map(|time| time.0.as_second());
        let token = secret.data.as_ref().and_then(|data| str::from_utf8(&data.get("token")?.0).ok());
        Self {
            uid: secret.uid().unwrap_or_default(),
            version: secret.resource_version().unwrap_or_default(),
            created_at: created.and_then(|seconds| Time::from_timestamp(seconds, 0)).unwrap_or_default(),
            is_deleted: secret.metadata.deletion_timestamp.is_some(),
            last_used: labelled.max(used_before),
            platform: platform.map(|(platform, _)| platform),
            is_in_helm_release: is_in_helm_release(&secret, creator.as_ref()),
            is_for_linkerd: is_for_linkerd(&secret, &account.name),
            inherited: Inherited::of(&secret),
            account_says: None,
            token: token.and_then(|text| Token::parse(text.trim()).ok()),
            is_disabled,
            disabled_since,
            was_tried,
            was_disabled_by_us,
            creator,
            account,
            key,
        }
    }
}

impl LegacySecret {
    pub fn username(&self) -> String {
        token::username(&self.account.namespace, &self.account.name)
    }

    /// Takes in what its ServiceAccount says of it. `account` is absent if there is none.
    pub fn consult(&mut self, account: Option<&LegacyAccount>) {
        // A copy does not bring a retired token back.
        let own_token = self.token.as_ref().filter(|_| !self.holds_a_copy(None));
        let says = account.map(|account| AccountSays {
            is_generated: account.listed_secrets.contains(&self.key.name),
            retired_at: own_token.and_then(|token| account.retired_at(token)),
        });
        self.account_says = Some(says.unwrap_or_default());
        if self.platform.is_none() && account.is_some_and(|it| it.rancher_secret.as_ref() == Some(&self.key))
        {
            let sign = format!("{RANCHER_SECRET_REF} on its ServiceAccount");
            self.platform = Some(Platform::Rancher);
            self.creator = Some(Creator::new(Platform::Rancher, sign));
        }
    }

    /// When this very token was retired, as far as its ServiceAccount was read and says so.
    pub fn retired_at(&self) -> Option<Time> {
        self.account_says?.retired_at
    }

    /// Whether the token was retired, and works again. Absent if its ServiceAccount was not read.
    pub fn is_revived(&self) -> Option<bool> {
        Some(self.account_says?.retired_at.is_some() && !self.is_disabled)
    }

    /// Whether Kubernetes' cleaner may disable the token again as soon as it is enabled.
    pub fn is_due_for_cleaning(&self, now: Time) -> bool {
        let idle_since = self.last_used.unwrap_or(self.created_at.date_naive());
        // A cluster may have a shorter period than the default. Its cleaner has then set the label.
        let was_cleaned = self.disabled_since.is_some() && !self.was_disabled_by_us && !self.was_tried;
        self.account_says.is_none_or(|it| it.is_generated)
            && (was_cleaned || LastUse::On(idle_since).is_longer_ago(CLEAN_UP_PERIOD, now))
    }

    /// `tracked_since` is when the API server began to record uses. A Secret that is younger may have had
    /// the same token before, so it speaks only for its own life.
    pub fn last_use(&self, tracked_since: Option<NaiveDate>) -> LastUse {
        match (self.last_used, tracked_since) {
            // The API server notes a use only on the token's own Secret.
            _ if self.holds_a_copy(None) => LastUse::Unknown,
            (Some(day), _) => LastUse::On(day),
            (None, Some(since)) => LastUse::NotSince(since.max(self.created_at.date_naive())),
            (None, None) => LastUse::Unknown,
        }
    }

    /// Whether the token was copied here from elsewhere, so that nothing done to this Secret affects it.
    /// `account_uid` is absent if the account could not be read.
    pub fn holds_a_copy(&self, account_uid: Option<&str>) -> bool {
        self.token.as_ref().map(Token::claims).is_some_and(|claims| {
            claims.sub != self.username()
                || claims.legacy_secret.as_ref() != Some(&self.key.name)
                || account_uid.is_some_and(|uid| claims.legacy_account_uid.as_deref() != Some(uid))
        })
    }

    /// The date must be today's: Kubernetes deletes a generated Secret whose date is a year old.
    pub fn disabling_patch(&self, today: NaiveDate) -> Value {
        let used_before = self.last_used.map(|day| day.to_string()).unwrap_or_default();
        self.patch(json!({INVALID_SINCE: today, LAST_USED: null}), json!(used_before))
    }

    pub fn enabling_patch(&self) -> Value {
        self.patch(json!({INVALID_SINCE: null, LAST_USED: self.last_used}), Value::Null)
    }

    /// The patch fails if a use was recorded since the Secret was read.
    fn patch(&self, labels: Value, used_before: Value) -> Value {
        let annotations = json!({USED_BEFORE: used_before});
        json!({"metadata": {"resourceVersion": self.version, "labels": labels, "annotations": annotations}})
    }
}

impl LastUse {
    /// Whether it is known that all of the last `span` went by without a use. A date stands for the end of
    /// its day.
    pub fn is_longer_ago(self, span: TimeDelta, now: Time) -> bool {
        match self {
            Self::On(day) | Self::NotSince(day) => day < (now - span).date_naive(),
            Self::Unknown => false,
        }
    }
}

impl fmt::Display for LastUse {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::On(day) => write!(f, "{day}"),
            Self::NotSince(day) => write!(f, "not since {day}"),
            Self::Unknown => f.write_str("unknown"),
        }
    }
}

#[cfg(test)]
mod tests {
    use base64::{Engine, prelude::BASE64_STANDARD};

    use super::*;

    fn day(text: &str) -> NaiveDate {
        text.parse().unwrap()
    }

    fn secret(labels: Value, mut annotations: Value) -> LegacySecret {
        annotations[ACCOUNT] = json!("deployer");
        let metadata = json!({
            "namespace": "ci", "name": "old", "creationTimestamp": "2025-03-01T10:00:00Z",
            "labels": labels, "annotations": annotations,
        });
        serde_json::from_value(json!({"metadata": metadata})).unwrap()
    }

    #[test]
    fn without_a_label_the_last_use_is_before_both_the_tracking_and_the_secret() {
        let unlabelled = secret(json!({}), json!({}));
        let said = [Some("2024-01-01"), Some("2026-01-01"), None]
            .map(|since| unlabelled.last_use(since.map(day)).to_string());
        assert_eq!(said, ["not since 2025-03-01", "not since 2026-01-01", "unknown"]);
    }

    #[test]
    fn a_token_is_unused_only_for_a_span_that_began_after_the_day_of_its_last_use() {
        let now: Time = "2026-04-02T12:00:00Z".parse().unwrap();
        let is_unused = |last_use: LastUse| last_use.is_longer_ago(TimeDelta::days(1), now);
        assert!(is_unused(LastUse::On(day("2026-03-31"))) && is_unused(LastUse::NotSince(day("2026-03-31"))));
        assert!(!is_unused(LastUse::On(day("2026-04-01"))) && !is_unused(LastUse::Unknown));
    }

    #[test]
    fn a_use_on_the_day_of_disabling_is_a_try_only_if_the_label_was_cleared_that_day() {
        let was_tried = |used: &str, annotations| {
            secret(json!({INVALID_SINCE: "2026-04-01", LAST_USED: used}), annotations).was_tried
        };
        assert!(was_tried("2026-04-02", json!({})) && was_tried("2026-04-01", json!({USED_BEFORE: ""})));
        assert!(!was_tried("2026-04-01", json!({})) && !was_tried("2026-03-01", json!({USED_BEFORE: ""})));
    }

    #[test]
    fn only_a_token_that_its_account_lists_and_that_has_long_been_idle_is_due_for_cleaning() {
        let (now, ours) = ("2026-04-02T12:00:00Z".parse().unwrap(), |used: &str| json!({USED_BEFORE: used}));
        for (listed, tried, annotations, expected) in [
            ("old", None, ours("2025-03-02"), true),
            ("old", None, ours(""), true),
            ("old", None, ours("2026-01-01"), false),
            ("old", Some("2026-04-02"), ours("2025-03-02"), false),
            ("old", Some("2026-01-01"), json!({}), true),
            ("other", None, ours("2025-03-02"), false),
        ] {
            let mut labels = json!({INVALID_SINCE: "2026-04-01"});
            if let Some(day) = tried {
                labels[LAST_USED] = json!(day);
            }
            let mut secret = secret(labels, annotations);
            let account = json!({"metadata": {}, "secrets": [{"name": listed}]});
            secret.consult(Some(&serde_json::from_value(account).unwrap()));
            assert_eq!(secret.is_due_for_cleaning(now), expected, "{secret:?}");
        }
    }

    #[test]
    fn a_copy_of_a_retired_token_is_not_revived() {
        for (name, expected) in [("old", true), ("other", false)] {
            let token = Token::with_claims(&json!({
                "sub": token::username("ci", "deployer"), "kubernetes.io/serviceaccount/secret.name": name,
            }));
            let account = LegacyAccount::retirement_patch(&token, "2030-01-01T08:00:00Z".parse().unwrap());
            let mut secret = LegacySecret { token: Some(token), ..secret(json!({}), json!({})) };
            secret.consult(Some(&serde_json::from_value(account).unwrap()));
            assert_eq!(secret.is_revived(), Some(expected));
        }
    }

    #[test]
    fn an_empty_label_disables_nothing_and_any_other_value_does() {
        let is_disabled = |value: &str| secret(json!({INVALID_SINCE: value}), json!({})).is_disabled;
        assert_eq!(["", "true", "2026-04-01"].map(is_disabled), [false, true, true]);
    }

    #[test]
    fn a_token_of_another_secret_account_or_cluster_is_a_copy() {
        let is_copy = |account: &str, name: &str, uid| {
            let token = Token::with_claims(&json!({
                "sub": token::username("ci", account),
                "kubernetes.io/serviceaccount/secret.name": name,
                "kubernetes.io/serviceaccount/service-account.uid": "here",
            }));
            let metadata = json!({"namespace": "ci", "name": "old", "annotations": {ACCOUNT: "deployer"}});
            let stored =
                json!({"metadata": metadata, "data": {"token": BASE64_STANDARD.encode(token.expose())}});
            serde_json::from_value::<LegacySecret>(stored).unwrap().holds_a_copy(uid)
        };
        assert!(!is_copy("deployer", "old", Some("here")) && !is_copy("deployer", "old", None));
        assert!(is_copy("other", "old", None) && is_copy("deployer", "other", None));
        assert!(is_copy("deployer", "old", Some("elsewhere")));
    }
}
