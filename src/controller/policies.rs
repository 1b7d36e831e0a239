//! Checks that the admission policies are in force. Without them, whoever can create a rotation borrows
//! the operator's right to mint, nothing limits what the operator's identity writes to Secrets and workloads,
//! a reader can change its target's data, and a request can be made in anyone's name.

use std::{
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

use super::{Context, metrics::PolicyState};
use crate::{cluster::PolicyBinding, fault::Found, rotation::spec::Act};

const REQUESTERS: &str = "tokenrotor-requesters";
/// Each names a policy and its binding. The first is needed for the first request.
const POLICIES: [&str; 5] =
    [REQUESTERS, "tokenrotor-rotations", "tokenrotor-secrets", "tokenrotor-workloads", "tokenrotor-readers"];
const RETRY_UNKNOWN: Duration = Duration::from_secs(30);

pub async fn check(context: Arc<Context>, interval: Duration) {
    let cluster = &context.home.cluster;
    loop {
        let mut wait = interval;
        for policy in POLICIES {
            let found = cluster.read_policy_variables(policy).await;
            let knows_signatures = found.iter().flatten().any(|variables| names_every_act(variables));
            let (state, cause) =
                judge(policy, found.map(|it| it.map(drop)), cluster.read_policy_binding(policy).await);
            match state {
                PolicyState::Enforced => {}
                PolicyState::Absent => tracing::warn!(
                    policy,
                    "an admission policy is not in force: {cause}; apply the policies that come with the operator"
                ),
                PolicyState::Forbidden => {
                    tracing::warn!(policy, "may not check an admission policy: {cause}")
                }
                PolicyState::Unknown => {
                    tracing::warn!(policy, "cannot check an admission policy: {cause}");
                    wait = interval.min(RETRY_UNKNOWN);
                }
            }
            if policy == REQUESTERS {
                context.checks_requesters.store(state == PolicyState::Enforced, Relaxed);
                context.checks_signatures.store(state == PolicyState::Enforced && knows_signatures, Relaxed);
            }
            context.metrics.policy_checked(policy, state);
        }
        tokio::time::sleep(wait).await;
    }
}

fn names_every_act(variables: &[String]) -> bool {
    Act::BOTH.iter().all(|act| variables.iter().any(|expression| expression.contains(&format!("'{act}'"))))
}

/// If the policy or its binding is seen to be missing, the state is `Absent`, even if the other could not
/// be read.
fn judge(name: &str, policy: Found<()>, binding: Found<PolicyBinding>) -> (PolicyState, String) {
    let absent = |cause: &str| (PolicyState::Absent, cause.to_owned());
    match (policy, binding) {
        (Ok(None), _) => absent("it does not exist"),
        (_, Ok(None)) => absent("its binding does not exist"),
        (_, Ok(Some(binding))) if binding.policy != name => absent("its binding names another policy"),
        (_, Ok(Some(binding))) if !binding.actions.iter().any(|action| action == "Deny") => {
            absent("its binding has no Deny action")
        }
        (Err(fault), _) | (_, Err(fault)) => {
            (if fault.is_forbidden() { PolicyState::Forbidden } else { PolicyState::Unknown }, fault.message)
        }
        (Ok(Some(())), Ok(Some(_))) => (PolicyState::Enforced, String::new()),
    }
}

#[cfg(test)]
mod tests {
    use super::{PolicyState::*, *};
    use crate::fault::Fault;

    #[test]
    fn a_policy_is_enforced_only_with_a_binding_that_names_it_and_denies() {
        let binding = |policy: &str, action: &str| {
            Ok(Some(PolicyBinding { policy: policy.to_owned(), actions: vec![action.to_owned()] }))
        };
        let fault = |status| Fault::answered(status, "");
        let cases = [
            (Ok(Some(())), binding("ours", "Deny"), Enforced),
            (Ok(None), binding("ours", "Deny"), Absent),
            (Ok(Some(())), Ok(None), Absent),
            (Ok(Some(())), binding("ours", "Audit"), Absent),
            (Ok(Some(())), binding("another", "Deny"), Absent),
            (Err(fault(403)), Ok(None), Absent),
            (Err(fault(403)), binding("ours", "Deny"), Forbidden),
            (Ok(Some(())), Err(fault(403)), Forbidden),
            (Ok(Some(())), Err(fault(500)), Unknown),
        ];
        for (row, (policy, binding, expected)) in cases.into_iter().enumerate() {
            assert_eq!(judge("ours", policy, binding).0, expected, "row {row}");
        }
    }
}
