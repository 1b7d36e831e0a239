//! A spec that was checked and given its defaults.

use std::collections::BTreeMap;

use chrono::{SubsecRound, TimeDelta};

use super::windows::{Window, Windows};
use crate::{
    api::{
        Binding, Duration, Endpoint, Format, Slot, Target, TokenRotationSpec, Verification,
        names::{self, MANAGED_BY, ObjectKey, RotationNames},
        rules::{self, message},
    },
    delivery::formats,
    rbac::rights::Requirements,
    rotation::{
        ledger::{Asked, ExpectedTokens},
        problem::{Problem, Reason},
    },
    time::Time,
};

pub const DEFAULT_LIFETIME: Duration = Duration::from_secs(24 * 3600);
const DEFAULT_GRACE: Duration = Duration::from_secs(3600);
/// The API server cuts every webhook-bound token to this.
const WEBHOOK_LIFETIME: Duration = Duration::from_secs(600);
const WEBHOOK_ROTATE_EVERY: Duration = Duration::from_secs(300);

#[derive(Clone, Debug, Eq, Hash, PartialEq)]
pub struct ValidSpec {
    pub service_account: ObjectKey,
    /// The RemoteCluster that has the ServiceAccount.
    pub cluster: Option<String>,
    /// What that cluster knows the rotation as, if not by its own name.
    pub remote_name: Option<String>,
    pub binding: Binding,
    pub asked: Asked,
    /// As it was asked for: see [`Self::interval_for`].
    pub rotate_every: Option<Duration>,
    /// The token is the hub's own credential for its cluster.
    pub feeds_hub: bool,
    /// Absent if it is left to the default: see [`Self::grace`].
    pub grace_period: Option<Duration>,
    pub windows: Windows,
    pub verification: Verification,
    pub suspend: bool,
    pub ends_at: Option<Time>,
    pub targets: Vec<(ObjectKey, Target)>,
    pub secret_labels: BTreeMap<String, String>,
}

impl<'a> From<&'a ValidSpec> for Requirements<'a> {
    fn from(spec: &'a ValidSpec) -> Self {
        Self {
            service_account: &spec.service_account,
            targets: &spec.targets,
            binding: spec.binding,
            webhook: spec.asked.webhook.as_ref(),
            has_own_audience: spec.has_own_audience(),
        }
    }
}

impl ValidSpec {
    /// Repeats the schema's rules, since the spec may come from a file or from under an older CRD.
    pub fn new(rotation: &ObjectKey, spec: TokenRotationSpec) -> Result<Self, Problem> {
        check_token_fields(&spec)?;
        check_secret_labels(&spec.secret_labels)?;
        let windows = check_windows(&spec)?;
        let is_webhook = spec.binding == Binding::Webhook;
        let listed = spec.secrets.unwrap_or_else(|| vec![Target::new(rotation.default_target().name)]);
        let count = format!("must list 1 to {} Secrets", rules::MAX_TARGETS);
        require((1..=rules::MAX_TARGETS).contains(&listed.len()), "secrets", &count)?;

        let mut targets: Vec<(ObjectKey, Target)> = Vec::with_capacity(listed.len());
        for (index, target) in listed.into_iter().enumerate() {
            let field = format!("secrets[{index}]");
            check_target(&field, &target)?;
            require(
                !is_webhook || target.format == Format::Token,
                &format!("{field}.format"),
                message::WEBHOOK_FORMAT,
            )?;
            let is_for_the_hub = spec.remote.is_some() && target.endpoint != Endpoint::Public;
            require(!is_for_the_hub, &format!("{field}.endpoint"), message::REMOTE_ENDPOINT)?;
            let key = ObjectKey::new(target.namespace.as_ref().unwrap_or(&rotation.namespace), &target.name);
            require(targets.iter().all(|(earlier, _)| *earlier != key), &field, message::DUPLICATE_TARGET)?;
            targets.push((key, target));
        }

        let (cluster, namespace, remote_name) = spec
            .remote
            .map_or((None, None, None), |remote| (Some(remote.cluster), remote.namespace, remote.name));
        Ok(Self {
            service_account: ObjectKey::new(
                namespace.as_ref().unwrap_or(&rotation.namespace),
                spec.service_account_name,
            ),
            cluster,
            remote_name,
            binding: spec.binding,
            asked: Asked {
                audiences: spec.audiences.into_iter().collect(),
                lifetime: spec.lifetime.unwrap_or(if is_webhook {
                    WEBHOOK_LIFETIME
                } else {
                    DEFAULT_LIFETIME
                }),
                webhook: spec.webhook,
            },
            rotate_every: spec.rotate_every.or(is_webhook.then_some(WEBHOOK_ROTATE_EVERY)),
            feeds_hub: false,
            grace_period: spec.grace_period,
            windows,
            verification: spec.verification,
            suspend: spec.suspend,
            ends_at: spec.ends_at.map(|end| end.trunc_subsecs(0)),
            targets,
            secret_labels: spec.secret_labels,
        })
    }

    /// The interval to aim for, with tokens that last for `granted`. The hub's own credential is renewed after a
    /// third of that at the latest, since the hub can be down only for the rest.
    pub fn interval_for(&self, granted: TimeDelta) -> Option<Duration> {
        let third = self.feeds_hub.then(|| Duration::saturating_from(granted / 3));
        third.into_iter().chain(self.rotate_every).min()
    }

    pub fn grace(&self) -> TimeDelta {
        self.grace_period.unwrap_or(DEFAULT_GRACE).into()
    }

    pub fn expected_tokens(&self, rotation: RotationNames<'_>) -> ExpectedTokens {
        ExpectedTokens {
            username: crate::token::username(&self.service_account.namespace, &self.service_account.name),
            binding: self.binding,
            own_audience: self.has_own_audience(),
            marker_names: Slot::BOTH.map(|slot| rotation.marker(slot).name),
        }
    }

    /// Whether the token is for someone other than the API server, so that only a TokenReview can judge it.
    pub fn has_own_audience(&self) -> bool {
        !self.asked.audiences.is_empty() || self.binding == Binding::Webhook
    }
}

fn require(holds: bool, field: &str, message: &str) -> Result<(), Problem> {
    if holds { Ok(()) } else { Err(Reason::InvalidSpec.because(format!("spec.{field}: {message}"))) }
}

fn check_token_fields(spec: &TokenRotationSpec) -> Result<(), Problem> {
    require(names::is_name(&spec.service_account_name), "serviceAccountName", message::NAME)?;
    if let Some(remote) = &spec.remote {
        require(names::is_name(&remote.cluster), "remote.cluster", message::NAME)?;
        require(remote.name.as_deref().is_none_or(names::is_name), "remote.name", message::NAME)?;
        let namespace = remote.namespace.as_deref();
        require(namespace.is_none_or(names::is_namespace), "remote.namespace", message::NAMESPACE)?;
        require(spec.binding == Binding::Marker, "binding", message::REMOTE_BINDING)?;
    }
    for (field, duration, least) in [
        ("lifetime", spec.lifetime, rules::MIN_LIFETIME),
        ("rotateEvery", spec.rotate_every, rules::MIN_ROTATE_EVERY),
        ("gracePeriod", spec.grace_period, Duration::from_secs(0)),
    ] {
        let is_in_range = duration.is_none_or(|duration| (least..=rules::MAX_DURATION).contains(&duration));
        require(is_in_range, field, &rules::duration_range(least))?;
    }
    let (most, longest) = (rules::MAX_AUDIENCES, rules::MAX_AUDIENCE_LENGTH);
    require(
        spec.audiences.len() <= most && spec.audiences.iter().all(|text| (1..=longest).contains(&text.len())),
        "audiences",
        &format!("must be at most {most} texts of 1 to {longest} bytes"),
    )?;
    require(spec.webhook.is_some() == (spec.binding == Binding::Webhook), "webhook", message::WEBHOOK)?;
    if let Some(webhook) = &spec.webhook {
        require(spec.audiences.is_empty() && spec.lifetime.is_none(), "binding", message::WEBHOOK_DERIVES)?;
        require(names::is_name(&webhook.name), "webhook.name", message::NAME)?;
        require(webhook.entry.as_deref().is_none_or(names::is_name), "webhook.entry", message::NAME)?;
        let group = &webhook.api_group;
        require(group == "*" || names::is_name(group), "webhook.apiGroup", message::API_GROUP)?;
    }
    Ok(())
}

fn check_windows(spec: &TokenRotationSpec) -> Result<Windows, Problem> {
    let most = rules::MAX_WINDOWS;
    require(spec.windows.len() <= most, "windows", &format!("must list at most {most} windows"))?;
    let checked = spec.windows.iter().enumerate().map(|(index, window)| {
        Window::new(window)
            .map_err(|flaw| Reason::InvalidSpec.because(format!("spec.windows[{index}].{flaw}")))
    });
    checked.collect()
}

fn check_target(field: &str, target: &Target) -> Result<(), Problem> {
    let check = |holds, part, message: &str| require(holds, &format!("{field}.{part}"), message);
    check(names::is_name(&target.name), "name", message::NAME)?;
    check(!names::is_reserved(&target.name), "name", message::RESERVED_NAME)?;
    check(target.namespace.as_deref().is_none_or(names::is_namespace), "namespace", message::NAMESPACE)?;
    check(
        target.push_secret.as_ref().is_none_or(|push| names::is_name(&push.name)),
        "pushSecret.name",
        message::NAME,
    )?;
    if let Some(key) = target.key.as_deref() {
        check(names::is_secret_key(key), "key", message::KEY)?;
        check(
            matches!(target.format, Format::Token | Format::Kubeconfig | Format::Flux),
            "key",
            message::KEY_FORMAT,
        )?;
        check(
            target.format != Format::Token || !matches!(key, "ca.crt" | "namespace"),
            "key",
            message::KEY_TAKEN,
        )?;
    }
    if let Some((key, value)) = formats::label(target.format) {
        let agrees = target.labels.get(key).is_none_or(|set| set == value);
        check(agrees, "labels", &format!("the format {} sets {key} to {value}", target.format))?;
    }
    check_labels(&format!("{field}.labels"), &target.labels)?;
    let longest = rules::MAX_ANNOTATION_LENGTH;
    let is_short = |value: &str| value.chars().count() <= longest;
    check_metadata(
        &format!("{field}.annotations"),
        &target.annotations,
        is_short,
        &format!("at most {longest} characters"),
    )
}

/// With a format's label, the ledger and the markers would look like targets to that format's consumer.
fn check_secret_labels(labels: &BTreeMap<String, String>) -> Result<(), Problem> {
    for format in formats::LABELLED {
        if let Some((key, _)) = formats::label(format) {
            let message = format!("{key} is only for targets, where their format sets it");
            require(!labels.contains_key(key), "secretLabels", &message)?;
        }
    }
    check_labels("secretLabels", labels)
}

fn check_labels(field: &str, labels: &BTreeMap<String, String>) -> Result<(), Problem> {
    let rule = "at most 63 letters, digits, '-', '_' or '.', with a letter or digit at each end";
    check_metadata(field, labels, names::is_label_value, rule)
}

fn check_metadata(
    field: &str,
    entries: &BTreeMap<String, String>,
    is_value: impl Fn(&str) -> bool,
    value_rule: &str,
) -> Result<(), Problem> {
    let most = rules::MAX_METADATA_ENTRIES;
    require(entries.len() <= most, field, &format!("must have at most {most} entries"))?;
    for (key, value) in entries {
        let field = format!("{field}[{:?}]", names::shorten(key, 320));
        require(names::is_metadata_key(key), &field, message::METADATA_KEY)?;
        require(
            !key.starts_with(rules::RESERVED_PREFIX) && key != MANAGED_BY.0,
            &field,
            message::RESERVED_METADATA,
        )?;
        require(is_value(value), &field, &format!("the value must be {value_rule}"))?;
    }
    Ok(())
}
