//! Whether the operator has the rights that it needs, and the access reviews behind that answer.

use std::collections::BTreeSet;

use futures::{StreamExt, TryStreamExt, stream};

use super::result::{Check, CheckResult};
use crate::{
    cluster::{Cluster, Subject},
    hub::source::ValidSource,
    rbac::{
        Principal,
        rights::{self, Need, Right},
    },
    rotation::{Manifest, SetManifest, grants},
    text::some_of,
    workflows::{CONCURRENCY, Error, Grade},
};

/// What a hint tells the caller to do about missing rights.
#[derive(Clone, Copy)]
struct Fix {
    /// Prints the grant.
    command: &'static str,
    /// Names another operator.
    flag: &'static str,
}

const AT_HOME: Fix = Fix { command: "tokenrotor rbac", flag: "--operator" };
const ON_REMOTE: Fix = Fix { command: "tokenrotor rbac --on-remote", flag: "--remote-operator" };

/// Questions about rights, sorted by their answers.
pub struct Answers<T> {
    pub allowed: Vec<T>,
    pub denied: Vec<T>,
    /// The caller may not ask.
    pub unknown: Vec<T>,
}

/// `home` is the rotation's namespace.
pub async fn review<T>(
    cluster: &Cluster,
    subject: &Subject,
    home: &str,
    questions: Vec<T>,
    right_of: fn(&T) -> &Right,
) -> Result<Answers<T>, Error> {
    let mut reviews = stream::iter(questions)
        .map(async |question| {
            cluster.review_access(subject, right_of(&question), home).await.map(|answer| (question, answer))
        })
        .buffered(CONCURRENCY);
    let mut answers = Answers { allowed: Vec::new(), denied: Vec::new(), unknown: Vec::new() };
    while let Some((question, answer)) = reviews.try_next().await? {
        match answer {
            Some(true) => answers.allowed.push(question),
            Some(false) => answers.denied.push(question),
            None => answers.unknown.push(question),
        }
    }
    Ok(answers)
}

/// Names the rights that could not be reviewed, and what the caller lacks for that.
pub fn unchecked<'a>(unknown: impl Iterator<Item = &'a Right>) -> Vec<String> {
    let (namespaced, cluster_wide): (Vec<_>, Vec<_>) = unknown.partition(|right| right.namespace.is_some());
    let namespaces: BTreeSet<_> = namespaced.iter().filter_map(|right| right.namespace.as_deref()).collect();
    let mut unchecked = Vec::new();
    if !namespaces.is_empty() {
        unchecked.push(format!(
            "rights in {}, since you may not create localsubjectaccessreviews there",
            Vec::from_iter(namespaces).join(", ")
        ));
    }
    if !cluster_wide.is_empty() {
        unchecked.push(format!(
            "the cluster-wide right to {}, since you may not create subjectaccessreviews",
            some_of(cluster_wide)
        ));
    }
    unchecked
}

/// The rights in the cluster where the rotation is applied.
pub async fn check_at_home(
    cluster: &Cluster,
    manifest: &Manifest,
    operator: &Principal,
) -> Result<CheckResult, Error> {
    check_with_pods(cluster, manifest.needs_at_home(), manifest, operator).await
}

pub async fn check_for_set(
    cluster: &Cluster,
    set: &SetManifest,
    operator: &Principal,
) -> Result<CheckResult, Error> {
    check_with_pods(cluster, set.needs_at_home(), &set.sample, operator).await
}

pub async fn check_for_source(
    cluster: &Cluster,
    source: &ValidSource,
    credential_namespace: &str,
    operator: &Principal,
) -> Result<CheckResult, Error> {
    let needs = rights::for_source(&source.namespace, credential_namespace);
    check(cluster, needs, credential_namespace, operator, AT_HOME).await
}

async fn check_with_pods(
    cluster: &Cluster,
    needs: Vec<Need>,
    manifest: &Manifest,
    operator: &Principal,
) -> Result<CheckResult, Error> {
    let home = &manifest.key.namespace;
    let required = check(cluster, needs, home, operator, AT_HOME).await?;
    let optional = grants::pod_namespaces(manifest).into_iter().flat_map(rights::for_pods).collect();
    let Answers { denied, .. } = review(cluster, &operator.subject(), home, optional, |right| right).await?;
    Ok(with_pod_rights(required, &denied))
}

/// A rotation goes on without the rights on Pods and workloads, so their lack is at most a warning.
fn with_pod_rights(mut result: CheckResult, denied: &[Right]) -> CheckResult {
    // The fix for a failure grants these rights too.
    if denied.is_empty() || result.grade == Grade::Failed {
        return result;
    }
    let effect = match denied.iter().any(|right| right.resource == "pods") {
        true => "it may revoke a token that a running container still holds",
        false => "it cannot restart every workload that consents",
    };
    result.cause += &format!(", but may not {}, so {effect}", some_of(denied));
    CheckResult { grade: Grade::Warning, ..result }.with_hint(
        "apply the output of `tokenrotor rbac`, or set awaitPods: false on the targets that no Pod uses",
    )
}

pub async fn check_on_remote(
    cluster: &Cluster,
    manifest: &Manifest,
    operator: &Principal,
) -> Result<CheckResult, Error> {
    let names = manifest.names();
    let result =
        check(cluster, rights::at_issuer(names, &manifest.spec), names.namespace, operator, ON_REMOTE)
            .await?;
    Ok(CheckResult { check: Check::RightsOnRemote, ..result })
}

async fn check(
    cluster: &Cluster,
    needs: Vec<Need>,
    home: &str,
    operator: &Principal,
    fix: Fix,
) -> Result<CheckResult, Error> {
    let needed: Vec<Right> = needs.into_iter().map(|(right, _)| right).collect();
    let answers = review(cluster, &operator.subject(), home, needed, |right| right).await?;
    Ok(judge(&answers, operator, fix))
}

fn judge(
    Answers { allowed, denied, unknown }: &Answers<Right>,
    operator: &Principal,
    Fix { command, flag }: Fix,
) -> CheckResult {
    let count = allowed.len() + denied.len() + unknown.len();
    let result = |grade, cause| CheckResult::new(Check::Rights, grade, cause);
    let fix = format!("apply the output of `{command}`");
    let result = if denied.len() == count {
        result(Grade::Failed, format!("{operator} has none of the {count} that it needs"))
            .with_hint(format!("{fix}, or name the operator with {flag}"))
    } else if !denied.is_empty() {
        let missing: Vec<String> = denied.iter().map(Right::to_string).collect();
        result(Grade::Failed, format!("{operator} may not {}", missing.join(", "))).with_hint(fix)
    } else if !unknown.is_empty() {
        let (known, unknown) = (allowed.len(), unknown.len());
        result(
            Grade::Warning,
            format!("of the {count} that {operator} needs, it has {known}, and {unknown} are unknown"),
        )
    } else {
        result(Grade::Passed, format!("{operator} has all {count} that it needs"))
    };
    let details = unchecked(unknown.iter()).into_iter().map(|what| format!("not checked: {what}")).collect();
    CheckResult { details, ..result }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::api::names::ObjectKey;

    #[test]
    fn a_denied_right_fails_with_a_hint_and_an_unknown_one_never_passes() {
        for (counts, grade, hint) in [
            ([2, 0, 0], Grade::Passed, None),
            ([1, 0, 1], Grade::Warning, None),
            ([0, 1, 1], Grade::Failed, Some("apply the output of `rbac`")),
            (
                [0, 2, 0],
                Grade::Failed,
                Some("apply the output of `rbac`, or name the operator with --operator"),
            ),
        ] {
            let [allowed, denied, unknown] =
                counts.map(|count| vec![rights::on_secret("get", ObjectKey::new("ci", "a")); count]);
            let result = judge(
                &Answers { allowed, denied, unknown },
                &Principal::User("me".to_owned()),
                Fix { command: "rbac", flag: "--operator" },
            );
            assert_eq!((result.grade, result.hint.as_deref()), (grade, hint), "{counts:?}");
        }
    }

    #[test]
    fn a_missing_right_on_pods_or_workloads_warns_and_never_hides_a_failure() {
        let all = rights::for_pods("ci");
        for (before, denied, after, says) in [
            (Grade::Passed, &all[..0], Grade::Passed, "has all"),
            (Grade::Passed, &all[..1], Grade::Warning, "may not list pods in ci, so it may revoke a token"),
            (
                Grade::Passed,
                &all[2..3],
                Grade::Warning,
                "may not patch deployments in ci, so it cannot restart",
            ),
            (Grade::Failed, &all[..], Grade::Failed, "has all"),
        ] {
            let result = with_pod_rights(CheckResult::new(Check::Rights, before, "has all"), denied);
            assert!(result.grade == after && result.cause.contains(says), "{result:?}");
        }
    }
}
