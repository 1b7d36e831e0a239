//! Where a rotation works, but not as its author expects. The status, Events and `preflight` share these.

use chrono::TimeDelta;

use crate::{
    api::{Binding, Duration, Endpoint, names::ObjectKey},
    delivery::{Endpoints, StoredSecret, existing, formats},
    rotation::{
        ledger::Issued,
        problem::{Warning, WarningReason},
        schedule::{self, Schedule},
        spec::{DEFAULT_LIFETIME, Rotation, ValidSpec},
    },
    time::Time,
};

/// A token that was fitted to the rotation's end, or that has no successor, says nothing of the schedule.
pub(super) fn about_token(rotation: &Rotation, token: &Issued) -> Vec<Warning> {
    match &rotation.spec {
        Ok(spec) if !token.is_cut_to_the_end && !rotation.ends_by(token.expires_at) => {
            about_timing(spec, token.lifetime())
        }
        _ => Vec::new(),
    }
}

/// What is shorter than the spec asks for, with a token that the server grants for `granted`.
pub fn about_timing(spec: &ValidSpec, granted: TimeDelta) -> Vec<Warning> {
    let interval = schedule::interval(granted, spec.interval_for(granted));
    let lifetime = capped_lifetime(spec, granted, interval).or_else(|| shortened_rotation(spec, interval));
    // The hub's own credential asks for much, and is meant to make do with what it gets.
    lifetime.into_iter().filter(|_| !spec.feeds_hub).chain(shortened_grace(spec, granted, interval)).collect()
}

fn capped_lifetime(spec: &ValidSpec, granted: TimeDelta, interval: TimeDelta) -> Option<Warning> {
    let (asked, granted, interval) = (spec.asked.lifetime, in_seconds(granted), in_seconds(interval));
    (granted < asked).then(|| {
        let cause = format!("the API server granted {granted} of the {asked} asked for; the token is replaced every {interval}");
        Warning::new(WarningReason::LifetimeCapped, cause).with_hint("to end this warning, lower spec.lifetime")
    })
}

fn shortened_rotation(spec: &ValidSpec, interval: TimeDelta) -> Option<Warning> {
    let (lifetime, interval) = (spec.asked.lifetime, in_seconds(interval));
    let wanted = spec.rotate_every.filter(|wanted| interval < *wanted)?;
    let default = if lifetime == DEFAULT_LIFETIME { ", the default" } else { "" };
    let enough = in_whole_minutes(TimeDelta::from(wanted) * 10 / 9);
    let cause = format!(
        "the token is replaced every {interval}, not {wanted}, since spec.lifetime is {lifetime}{default}"
    );
    Some(
        Warning::new(WarningReason::RotationShortened, cause)
            .with_hint(format!("raise spec.lifetime to at least {enough}")),
    )
}

/// Only a grace period that was asked for, and that ends in a revocation, is worth a warning.
fn shortened_grace(spec: &ValidSpec, granted: TimeDelta, interval: TimeDelta) -> Option<Warning> {
    let wanted = spec.grace_period.filter(|_| spec.binding == Binding::Marker)?;
    let earliest = Schedule::new(Time::UNIX_EPOCH, granted, spec.interval_for(granted), "").earliest;
    let (to_next_rotation, to_expiry) = (earliest - Time::UNIX_EPOCH, granted - interval);
    let least = in_seconds(to_next_rotation.min(to_expiry));
    let (end, raise) = if to_next_rotation <= to_expiry {
        let enough = in_whole_minutes(TimeDelta::from(wanted) * 20 / 19);
        ("at the next rotation", format!("spec.rotateEvery to at least {enough}"))
    } else {
        ("when the previous token expires", "spec.lifetime".to_owned())
    };
    (least < wanted).then(|| {
        let cause = format!("the grace period can be as short as {least}, not {wanted}, since it ends {end}");
        Warning::new(WarningReason::GraceShortened, cause)
            .with_hint(format!("raise {raise}, or lower spec.gracePeriod"))
    })
}

/// Whether a consumer outside the cluster may get an address that it cannot reach. `theirs` gives a target's
/// Secret if that is someone else's.
pub fn about_address<'a>(
    spec: &ValidSpec,
    endpoints: &Endpoints,
    theirs: impl Fn(&ObjectKey) -> Option<&'a StoredSecret>,
) -> Option<Warning> {
    let fallback = endpoints.fallback.as_ref().filter(|fallback| fallback.has_own_url)?;
    let public = spec.targets.iter().filter(|(key, target)| {
        target.endpoint == Endpoint::Public
            && formats::has_address(target.format)
            && !theirs(key).is_some_and(|secret| existing::keeps_its_server(target, secret, endpoints))
    });
    let names: Vec<String> = public.map(|(key, _)| key.to_string()).collect();
    let cause = match &fallback.unreadable {
        Some(cause) => format!("cannot be used ({cause}), so unless it has one already,"),
        None => "does not exist, so".to_owned(),
    };
    (!names.is_empty()).then(|| {
        let cause = format!(
            "the ConfigMap kube-public/cluster-info {cause} Secret {} gets the address that the operator uses. \
             In a Pod that is the Service's cluster IP, which is of no use outside the cluster",
            names.join(", "),
        );
        Warning::new(WarningReason::NoPublicAddress, cause)
            .with_hint("run the operator with --public-server, or set the target's endpoint to InCluster")
    })
}

fn in_seconds(time: TimeDelta) -> Duration {
    Duration::saturating_from(time)
}

fn in_whole_minutes(time: TimeDelta) -> Duration {
    in_seconds(TimeDelta::minutes((time + TimeDelta::milliseconds(59_999)).num_minutes()))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::delivery::{Fallback, Hidden};

    #[test]
    fn only_a_target_that_is_given_an_address_is_warned_of_the_lack_of_a_public_one() {
        let fallback = Some(Fallback { has_own_url: true, has_own_ca: true, unreadable: None });
        let endpoints = Endpoints { fallback, ..Endpoints::default() };
        let kubeconfig = "{clusters: [{name: c, cluster: {server: 'https://gateway'}}], contexts: []}";
        for (format, entry, is_warned) in [
            ("ArgoCD", None, true),
            ("ArgoCD", Some(("config", r#"{"bearerToken": "t"}"#)), true),
            ("ArgoCD", Some(("server", "https://gateway")), false),
            ("Flux", Some(("value", "")), true),
            ("Flux", Some(("value.yaml", kubeconfig)), false),
        ] {
            let spec = json!({"serviceAccountName": "a", "secrets": [{"name": "t", "format": format}]});
            let spec = ValidSpec::read(&ObjectKey::new("ci", "r"), spec).unwrap();
            let secret = entry.map(|(key, value)| StoredSecret {
                data: [(key.to_owned(), Hidden::new(value))].into(),
                ..StoredSecret::default()
            });
            assert_eq!(
                about_address(&spec, &endpoints, |_| secret.as_ref()).is_some(),
                is_warned,
                "{entry:?}"
            );
        }
    }
}
