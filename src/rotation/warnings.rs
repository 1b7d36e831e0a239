//! Where a rotation works, but not as its author expects. The status, Events and `preflight` share these.

use chrono::TimeDelta;

use super::{Intent, intent::DEFAULT_LIFETIME, schedule};
use crate::{
    api::{Binding, Duration, Endpoint},
    delivery::{Endpoints, formats},
};

pub const NO_PUBLIC_ADDRESS: &str = "NoPublicAddress";

#[derive(Clone, Debug, Eq, Hash, PartialEq)]
pub struct Warning {
    /// The reason of its Event. These names are part of the interface.
    pub reason: &'static str,
    pub message: String,
}

/// What is shorter than the spec asks for, with a token that the server grants for `granted`.
pub fn about_timing(intent: &Intent, granted: TimeDelta) -> Vec<Warning> {
    let interval = schedule::interval(granted, intent.rotate_every);
    let lifetime =
        capped_lifetime(intent, granted, interval).or_else(|| shortened_rotation(intent, interval));
    lifetime.into_iter().chain(shortened_grace(intent, granted, interval)).collect()
}

fn capped_lifetime(intent: &Intent, granted: TimeDelta, interval: TimeDelta) -> Option<Warning> {
    let (asked, granted, interval) = (intent.asked.lifetime, in_words(granted), in_words(interval));
    (granted < asked).then(|| Warning {
        reason: "LifetimeCapped",
        message: format!(
            "the API server granted {granted} of the {asked} in spec.lifetime, so the token is replaced every {interval}"
        ),
    })
}

fn shortened_rotation(intent: &Intent, interval: TimeDelta) -> Option<Warning> {
    let (lifetime, interval) = (intent.asked.lifetime, in_words(interval));
    let wanted = intent.rotate_every.filter(|wanted| interval < *wanted)?;
    let default = if lifetime == DEFAULT_LIFETIME { ", the default" } else { "" };
    let enough = in_whole_minutes(TimeDelta::from(wanted) * 10 / 9);
    Some(Warning {
        reason: "RotationShortened",
        message: format!(
            "the token is replaced every {interval}, not {wanted}, since spec.lifetime is {lifetime}{default}: \
             raise spec.lifetime to at least {enough}"
        ),
    })
}

/// Only a grace period that was asked for, and that ends in a revocation, is worth a warning.
fn shortened_grace(intent: &Intent, granted: TimeDelta, interval: TimeDelta) -> Option<Warning> {
    let wanted = intent.grace_period.filter(|_| intent.binding == Binding::Marker)?;
    let (to_next_rotation, to_expiry) = (interval - schedule::most_jitter(interval), granted - interval);
    let least = in_words(to_next_rotation.min(to_expiry));
    let cause = if to_next_rotation <= to_expiry {
        let enough = in_whole_minutes(TimeDelta::from(wanted) * 20 / 19);
        format!("at the next rotation: raise spec.rotateEvery to at least {enough}")
    } else {
        "when the previous token expires: raise spec.lifetime".to_owned()
    };
    (least < wanted).then(|| Warning {
        reason: "GraceShortened",
        message: format!(
            "the grace period can be as short as {least}, not {wanted}, since it ends {cause}, or lower spec.gracePeriod"
        ),
    })
}

/// Whether a consumer outside the cluster may get an address that it cannot reach.
pub fn about_address(intent: &Intent, endpoints: &Endpoints) -> Option<Warning> {
    let fallback = endpoints.fallback.as_ref().filter(|fallback| fallback.has_own_url)?;
    let public = intent
        .targets
        .iter()
        .filter(|(_, target)| target.endpoint == Endpoint::Public && formats::has_address(target.format));
    let names: Vec<String> = public.map(|(key, _)| key.to_string()).collect();
    let cause = match &fallback.unreadable {
        Some(cause) => format!("cannot be used ({cause}), so unless it has one already,"),
        None => "does not exist, so".to_owned(),
    };
    (!names.is_empty()).then(|| Warning {
        reason: NO_PUBLIC_ADDRESS,
        message: format!(
            "the ConfigMap kube-public/cluster-info {cause} Secret {} gets the address that the operator uses. \
             In a Pod that is the Service's cluster IP, which is of no use outside the cluster: \
             run the operator with --public-server, or set the target's endpoint to InCluster",
            names.join(", "),
        ),
    })
}

fn in_words(time: TimeDelta) -> Duration {
    Duration::saturating_from(time)
}

fn in_whole_minutes(time: TimeDelta) -> Duration {
    in_words(TimeDelta::minutes((time + TimeDelta::milliseconds(59_999)).num_minutes()))
}
