//! Which of two rotations gets a name on a remote cluster, and so the slots that are named after it.

use super::{issuer::Issuer, rotation::Rotation};
use crate::{
    api::Condition,
    rotation::problem::{Problem, Reason},
    time::Time,
};

impl Rotation {
    /// The last part of `<hub>.<namespace>.<name>`. Absent for a local rotation.
    pub fn remote_name(&self) -> Option<&str> {
        Some(self.named_remote()?.name.as_deref().unwrap_or(&self.key().name))
    }

    /// Whether its status shows that it has the name, so that no rotation which is yet to be listed comes first.
    pub fn has_had_tokens(&self) -> bool {
        self.status.current.is_some() || !self.status.history.is_empty()
    }

    /// Whether the two would share slots if they were for one cluster.
    pub fn is_rival_of(&self, other: &Self) -> bool {
        self.key().namespace == other.key().namespace
            && self.key() != other.key()
            && self.remote_name().is_some_and(|name| Some(name) == other.remote_name())
    }

    /// Why it may not use its name, given the other rotations of its cluster. A rotation that has begun to use the
    /// name keeps it, and otherwise the older gets it. `has_begun` adds what no object shows yet.
    pub fn outranked_among<'a>(
        &self,
        others: impl IntoIterator<Item = &'a Self>,
        has_begun: impl Fn(&Self) -> bool,
    ) -> Option<Problem> {
        // The finalizer is added before the first marker, and never to a rotation that is outranked.
        let rank = |it: &Self| {
            (
                !it.has_had_tokens(),
                !(it.has_finalizer() || has_begun(it)),
                it.created_at.unwrap_or(Time::MAX_UTC),
                it.key().name.clone(),
            )
        };
        let rivals = others.into_iter().filter(|other| self.is_rival_of(other) && !other.is_released());
        let holder = rivals.min_by_key(|rival| rank(rival)).filter(|rival| rank(rival) < rank(self))?;
        let cause = format!(
            "TokenRotation {} already has the name {} on the cluster {}, so its markers are left alone",
            holder.key(),
            self.remote_name()?,
            self.named_remote()?.cluster,
        );
        let hint = "use another name or another spec.remote.name, or delete that rotation";
        Some(Reason::RemoteNameTaken.because(cause).with_hint(hint))
    }

    /// Present if the operator has found that another rotation has the name: see [`Self::unavailable_because`].
    pub fn why_it_has_no_slots(&self) -> Option<&Problem> {
        let Issuer::Unavailable { problem, .. } = &self.issuer else { return None };
        problem.as_deref().filter(|problem| problem.reason == Reason::RemoteNameTaken)
    }

    /// The operator's message, if it has found the name taken.
    pub fn reported_without_slots(&self) -> Option<&str> {
        let stalled = self.status.condition(Condition::STALLED)?;
        (stalled.reason == Reason::RemoteNameTaken).then_some(&stalled.message)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::api::names::REMOTE_FINALIZER;

    /// `traits` are words.
    fn rotation(name: &str, traits: &str) -> Rotation {
        let has = |word| traits.split(' ').any(|it| it == word);
        let time = format!("2030-01-0{}T00:00:00Z", if has("older") { 1 } else { 2 });
        let metadata = json!({
            "namespace": if has("elsewhere") { "cd" } else { "ci" },
            "name": name,
            "creationTimestamp": time,
            "deletionTimestamp": has("deleted").then_some(&time),
            "finalizers": Vec::from_iter(has("held").then_some(REMOTE_FINALIZER)),
        });
        let remote = json!({"cluster": "prod", "name": (!has("plain")).then_some("app")});
        let token = json!({"revision": 1, "issuedAt": time, "expiresAt": time});
        let status = json!({"current": if has("minted") { token } else { Value::Null }});
        let spec = json!({"serviceAccountName": "app", "remote": remote});
        serde_json::from_value(json!({"metadata": metadata, "spec": spec, "status": status})).unwrap()
    }

    #[test]
    fn of_two_rotations_with_one_name_exactly_one_has_it() {
        for (first, second) in [
            (("b", "older"), ("a", "")),
            (("a", ""), ("b", "")),
            (("b", "held"), ("a", "older")),
            (("b", "minted"), ("a", "older held")),
            (("b", "held deleted"), ("a", "older")),
            (("app", "plain older"), ("a", "")),
            (("b", "older"), ("app", "plain")),
            (("begun", ""), ("a", "older")),
        ] {
            let both = [rotation(first.0, first.1), rotation(second.0, second.1)];
            let [one, other] =
                both.each_ref().map(|it| it.outranked_among(&both, |it| it.key().name == "begun"));
            assert_eq!(one, None, "{first:?}");
            let expected =
                format!("TokenRotation ci/{} already has the name app on the cluster prod", first.0);
            assert!(other.unwrap().cause.starts_with(&expected), "{second:?}");
        }
    }

    #[test]
    fn another_namespace_another_name_or_a_rotation_that_was_let_go_is_no_rival() {
        for traits in ["older minted elsewhere", "older minted plain", "older minted deleted"] {
            assert_eq!(
                rotation("b", "").outranked_among([&rotation("a", traits)], |_| false),
                None,
                "{traits}"
            );
        }
    }
}
