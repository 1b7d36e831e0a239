//! The limits of a spec, and the CEL rules by which the API server refuses it at `kubectl apply`.

use serde_json::{Value, json};

use super::Duration;

pub const MAX_TARGETS: usize = 16;
pub const MAX_AUDIENCES: usize = 16;
pub const MAX_AUDIENCE_LENGTH: usize = 512;
pub const MAX_METADATA_ENTRIES: usize = 32;
pub const MAX_ANNOTATION_LENGTH: usize = 4096;
pub const MAX_SERVER_LENGTH: usize = 2048;
pub const MAX_CA_LENGTH: usize = 64 * 1024;
pub const MAX_NAMESPACES: usize = 256;
pub const MAX_GRANTS: usize = 32;
pub const MAX_STAGES: usize = 8;
pub const MAX_WINDOWS: usize = 16;
pub const MAX_CRON_LENGTH: usize = 256;
/// The least that the TokenRequest API grants.
pub const MIN_LIFETIME: Duration = Duration::from_secs(600);
pub const MIN_ROTATE_EVERY: Duration = Duration::from_secs(10);
pub const MIN_WINDOW: Duration = Duration::from_secs(1);
pub const MIN_FORGET_AFTER: Duration = Duration::from_secs(1);
pub const MAX_DURATION: Duration = Duration::from_secs(3650 * 24 * 3600);

/// The prefix of the labels and annotations that are the operator's own.
pub const RESERVED_PREFIX: &str = "tokenrotor.dev/";

/// Stands for a RemoteCluster's name in a set's template.
pub const CLUSTER_PLACEHOLDER: &str = "{cluster}";

/// What the operator says too, of an object that was stored without these rules.
pub mod message {
    pub const NAME: &str = "must be an object name: lowercase letters, digits, '-' and '.'";
    pub const NAMESPACE: &str = "must be a namespace name: lowercase letters, digits and '-'";
    pub const NAMESPACED_NAME: &str = "must be NAMESPACE/NAME, such as argocd/argocd";
    pub const SELECTOR: &str = "each operator must be In or NotIn with values, Exists or DoesNotExist";
    pub const LABEL_VALUE: &str = "each value must be at most 63 letters, digits, '-', '_' and '.'";
    pub const API_GROUP: &str = "must be an API group such as apps, or \"*\", which the core group needs";
    pub const WEBHOOK: &str = "set webhook together with binding: Webhook, or neither";
    pub const WEBHOOK_DERIVES: &str =
        "remove audiences and lifetime: with binding: Webhook they follow from the webhook configuration";
    pub const WEBHOOK_FORMAT: &str = "with binding: Webhook the only format is Token";
    pub const REMOTE_BINDING: &str = "with remote the only binding is Marker";
    pub const REMOTE_ENDPOINT: &str = "with remote the only endpoint is Public";
    pub const SERVER: &str =
        "must be an address such as https://prod.example.com:6443, without a user, a query or spaces";
    pub const PROXY: &str = "must be a URL such as http://proxy.example.com:3128 or \
                             socks5://proxy.example.com:1080, without a user, a password or a path";
    pub const DUPLICATE_TARGET: &str = "each Secret may be listed only once";
    pub const RESERVED_NAME: &str = "names that end in -slot-a, -slot-b or -ledger are the operator's own";
    pub const RESERVED_METADATA: &str =
        "tokenrotor.dev/* and app.kubernetes.io/managed-by are the operator's own";
    pub const METADATA_KEY: &str = "must be a key such as team or example.com/team";
    pub const TEMPLATE_TARGET: &str = "must contain {cluster}, so that each cluster has a Secret of its own";
    pub const TEMPLATE_SUSPEND: &str = "a template cannot suspend: run `tokenrotor suspend --set NAME`";
    pub const TEMPLATE_END: &str = "a template takes no endsAt: delete the set to end its rotations";
    pub const TIME: &str =
        "must be a time with its zone, such as 2030-01-31T17:00:00Z or 2030-01-31T18:00:00+01:00";
    pub const KEY: &str = "must be a Secret key: letters, digits, '-', '_' and '.'";
    pub const KEY_FORMAT: &str = "key can be set only for the formats Token, Kubeconfig and Flux";
    pub const KEY_TAKEN: &str = "the format Token writes the keys ca.crt and namespace itself";
    pub const CRON_FIELDS: &str = "must have five fields: minute, hour, day of the month, month and day of the \
                                   week, as in '0 9 * * mon-thu', with no seconds, year or time zone";
    pub const MINUTE: &str = "the minute must be from 0 to 59";
    pub const HOUR: &str = "the hour must be from 0 to 23";
    pub const TIME_ZONE: &str = "must be a time zone as the IANA database spells it, such as Europe/Berlin";
}

const LABEL: &str = "[a-z0-9]([-a-z0-9]*[a-z0-9])?";

/// One entry of `x-kubernetes-validations`.
#[derive(serde::Serialize)]
struct Rule {
    rule: String,
    message: String,
}

fn rule(rule: impl Into<String>, message: impl Into<String>) -> Rule {
    Rule { rule: rule.into(), message: message.into() }
}

fn is_name() -> String {
    format!("self.matches('^{LABEL}([.]{LABEL})*$')")
}

pub(super) fn spec() -> Value {
    json!([
        rule("has(self.webhook) == (self.binding == 'Webhook')", message::WEBHOOK),
        rule(
            "self.binding != 'Webhook' || !(has(self.lifetime) || has(self.audiences) && size(self.audiences) > 0)",
            message::WEBHOOK_DERIVES,
        ),
        rule(
            "self.binding != 'Webhook' || !has(self.secrets) || self.secrets.all(s, s.format == 'Token')",
            message::WEBHOOK_FORMAT,
        ),
        rule("!has(self.remote) || self.binding == 'Marker'", message::REMOTE_BINDING),
        rule(
            "!has(self.remote) || !has(self.secrets) || self.secrets.all(s, s.endpoint == 'Public')",
            message::REMOTE_ENDPOINT,
        ),
        rule("has(self.remote) == has(oldSelf.remote)", format!("remote {REMOTE_IS_FIXED}")),
    ])
}

const REMOTE_IS_FIXED: &str = "cannot be changed: create another rotation for another cluster";

pub(super) fn remote() -> Value {
    json!([rule("self == oldSelf", REMOTE_IS_FIXED)])
}

/// The rules of a set's template that replace those of a rotation, each with the place of its field in the schema.
pub(super) fn template() -> [(&'static str, Value); 5] {
    const IS_FIXED: &str = "cannot be changed: create another set";
    let is_name = || rule("self.matches('^([-.a-z0-9]|[{]cluster[}])+$')", message::NAME);
    let whole = json!([
        rule("self.binding == 'Marker'", message::REMOTE_BINDING),
        rule("!has(self.secrets) || self.secrets.all(s, s.endpoint == 'Public')", message::REMOTE_ENDPOINT),
        rule("!self.suspend", message::TEMPLATE_SUSPEND),
        rule("!has(self.endsAt)", message::TEMPLATE_END),
        rule(
            "has(self.remote) ? has(oldSelf.remote) && self.remote == oldSelf.remote : !has(oldSelf.remote)",
            format!("remote {IS_FIXED}"),
        ),
    ]);
    let has_placeholder = rule(format!("self.contains('{CLUSTER_PLACEHOLDER}')"), message::TEMPLATE_TARGET);
    [
        ("", whole),
        ("/properties/binding", json!([rule("self == oldSelf", IS_FIXED)])),
        ("/properties/serviceAccountName", json!([name()[0], rule("self == oldSelf", IS_FIXED)])),
        ("/properties/secrets/items/properties/name", json!([is_name(), has_placeholder])),
        ("/properties/secrets/items/properties/pushSecret/properties/name", json!([is_name()])),
    ]
}

pub(super) fn server() -> Value {
    json!([rule("self.matches('^https://[^/@?#[:space:]]+(/[^?#[:space:]]*)?$')", message::SERVER)])
}

/// On the spec and not on the field, since the refusal of a field quotes its value, which may have a password.
pub(super) fn remote_cluster() -> Value {
    let (host, port) = ("([-._a-zA-Z0-9]+|[[][:.0-9a-fA-F]+[]])", "(:[0-9]{1,5})");
    json!([rule(
        format!(
            "!has(self.proxyURL) || self.proxyURL.matches('^(http://{host}{port}?|socks5h?://{host}{port})/?$')"
        ),
        format!("proxyURL {}", message::PROXY),
    )])
}

pub(super) fn certificates() -> Value {
    json!([rule(
        "self.contains('-----BEGIN CERTIFICATE-----') && !self.contains('PRIVATE KEY')",
        "must be certificates in PEM, without a key: decode a kubeconfig's certificate-authority-data from base64",
    )])
}

pub(super) fn hub() -> Value {
    json!([
        rule(format!("self.matches('^{LABEL}$')"), "must be lowercase letters, digits and '-'"),
        rule("self == oldSelf", "cannot be changed: the markers on that cluster are named after it"),
    ])
}

pub(super) fn service_account_name() -> Value {
    json!([
        rule(is_name(), message::NAME),
        rule("self == oldSelf", "cannot be changed: create another rotation for another ServiceAccount"),
    ])
}

pub(super) fn binding() -> Value {
    json!([rule("self == oldSelf", "cannot be changed: delete the rotation and create it again")])
}

pub(super) fn name() -> Value {
    json!([rule(is_name(), message::NAME)])
}

pub(super) fn namespace() -> Value {
    json!([rule(format!("self.matches('^{LABEL}$')"), message::NAMESPACE)])
}

pub(super) fn namespaced_name() -> Value {
    json!([rule(format!("self.matches('^{LABEL}/{LABEL}([.]{LABEL})*$')"), message::NAMESPACED_NAME)])
}

pub(super) fn api_group() -> Value {
    json!([rule(format!("self == '*' || {}", is_name()), message::API_GROUP)])
}

pub(super) fn targets() -> Value {
    let namespace = |target| format!("(has({target}.__namespace__) ? {target}.__namespace__ : '')");
    let same = format!("a.name == b.name && {} == {}", namespace("a"), namespace("b"));
    json!([rule(format!("self.all(a, self.exists_one(b, {same}))"), message::DUPLICATE_TARGET)])
}

pub(super) fn target() -> Value {
    json!([
        rule("!has(self.key) || self.format in ['Token', 'Kubeconfig', 'Flux']", message::KEY_FORMAT),
        rule(
            "!has(self.key) || self.format != 'Token' || !(self.key in ['ca.crt', 'namespace'])",
            message::KEY_TAKEN,
        ),
    ])
}

pub(super) fn target_name() -> Value {
    json!([
        rule(is_name(), message::NAME),
        rule("!self.matches('-(slot-a|slot-b|ledger)$')", message::RESERVED_NAME),
    ])
}

pub(super) fn key() -> Value {
    json!([rule("self.matches('^[-._a-zA-Z0-9]+$') && self != '.' && !self.startsWith('..')", message::KEY)])
}

pub(super) fn metadata() -> Value {
    json!([rule(
        format!("self.all(k, !k.startsWith('{RESERVED_PREFIX}') && k != 'app.kubernetes.io/managed-by')"),
        message::RESERVED_METADATA,
    )])
}

/// Only the commonest mistakes. The operator parses the rest.
pub(super) fn cron() -> Value {
    let (field, space) = ("[^[:space:]]+", "[[:space:]]+");
    // Of five fields, the one at `index` has none of these numbers, unless as a step.
    let lacks = |index: usize, numbers: &str| {
        let wrong = format!("({field}[-,])?0*({numbers}|[1-9][0-9]{{2,}})([-,/]{field})?");
        format!(
            "!self.trim().matches('^({field}{space}){{{index}}}{wrong}({space}{field}){{{}}}$')",
            4 - index
        )
    };
    json!([
        rule(
            format!("self.trim().matches('^(@[a-zA-Z]+|{field}({space}{field}){{4}})$')"),
            message::CRON_FIELDS
        ),
        rule(lacks(0, "[6-9][0-9]"), message::MINUTE),
        rule(lacks(1, "2[4-9]|[3-9][0-9]"), message::HOUR),
    ])
}

/// `getHours` fails on a zone that the API server does not know. It also takes offsets and `Local`.
pub(super) fn time_zone() -> Value {
    let is_a_name = "self.matches('^[A-Z][-+_/a-zA-Z0-9]*$') && self != 'Local'";
    json!([rule(
        format!("{is_a_name} && timestamp('2030-01-01T00:00:00Z').getHours(self) >= 0"),
        message::TIME_ZONE
    )])
}

/// In place of the format `date-time`, whose refusal has no example, and which lets through texts that are no time.
pub(super) fn time() -> Value {
    let (date, time) = ("[0-9]{4}-[0-9]{2}-[0-9]{2}", "[0-9]{2}:[0-9]{2}:[0-9]{2}([.][0-9]{1,9})?");
    let zone = "([Zz]|[-+]([01][0-9]|2[0-3]):[0-5][0-9])";
    // `timestamp` fails on a day that the month does not have.
    let exists = "timestamp(self.upperAscii().replace(' ', 'T')).getFullYear() > 0";
    json!([rule(format!("self.matches('^{date}[Tt ]{time}{zone}$') && {exists}"), message::TIME)])
}

pub fn duration_range(least: Duration) -> String {
    format!("must be between {least} and {MAX_DURATION}")
}

pub(super) fn duration(least: Duration) -> Value {
    // The digits are limited so that `duration()` cannot overflow.
    let parts = [('d', 4), ('h', 6), ('m', 7), ('s', 9)]
        .map(|(unit, digits)| format!("([0-9]{{1,{digits}}}([.][0-9]{{1,3}})?{unit} *)?"));
    let is_duration = format!("self.trim() != '' && self.matches('^ *{}$')", parts.concat());
    // CEL has no unit for days: read them as hours, times 24.
    let days = "(self.contains('d') ? duration(self.split('d')[0].trim() + 'h').getSeconds() * 24 : 0)";
    let rest = "duration('0s' + self.substring(self.indexOf('d') + 1).replace(' ', '')).getSeconds()";
    let (min, max) = (least.as_secs(), MAX_DURATION.as_secs());
    json!([
        rule(&is_duration, super::ParseDurationError.to_string()),
        rule(
            format!("!({is_duration}) || [{days} + {rest}].all(s, s >= {min} && s <= {max})"),
            duration_range(least),
        ),
    ])
}
