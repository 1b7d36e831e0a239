//! Whether a thief with one token could get the next, and so outlive every rotation.

use std::collections::{BTreeMap, BTreeSet};

use super::{
    result::{Check, CheckResult},
    rights::{self, Answers},
};
use crate::{
    api::names::ObjectKey,
    cluster::{Cluster, Subject},
    rbac::{
        Principal,
        containment::{Exposure, by_name},
        escalation::{Route, Way},
        rights::Right,
    },
    rotation::Manifest,
    text::some_of,
    workflows::{Error, Grade},
};

pub async fn check(
    cluster: &Cluster,
    manifest: &Manifest,
    operator: &Principal,
) -> Result<CheckResult, Error> {
    let spec = &manifest.spec;
    let operator = match operator {
        Principal::ServiceAccount(key) => Some(key),
        Principal::User(_) => None,
    };
    let exposure =
        Exposure { names: manifest.names(), spec: spec.into(), is_local: spec.cluster.is_none(), operator };
    let (account, namespaces, mut routes) = (&spec.service_account, exposure.namespaces(), exposure.routes());
    let mut unchecked = add_routes_by_name(cluster, &mut routes, &namespaces).await?;

    let subject = Subject::service_account(account).authenticated();
    let answers = rights::review(cluster, &subject, &account.namespace, routes, |route| &route.right).await?;
    let Answers { allowed, unknown, .. } = answers;
    unchecked.splice(..0, rights::unchecked(unknown.iter().map(|route| &route.right)));
    Ok(judge(account, &namespaces, &allowed, &unchecked))
}

/// Returns what stays unchecked because the caller may not read the roles.
async fn add_routes_by_name(
    cluster: &Cluster,
    routes: &mut Vec<Route>,
    namespaces: &BTreeSet<&str>,
) -> Result<Vec<String>, Error> {
    let (mut named, mut unread) = (BTreeSet::new(), Vec::new());
    for namespace in namespaces.iter().copied().map(Some).chain([None]) {
        match cluster.list_rules(namespace).await {
            Ok(rules) => {
                let is_in_scope =
                    |route: &&Route| namespace.is_none() || route.right.namespace.as_deref() == namespace;
                named.extend(routes.iter().filter(is_in_scope).flat_map(|route| by_name(route, &rules)));
            }
            Err(fault) if fault.is_forbidden() => {
                unread.push(namespace.map_or("ClusterRoles".to_owned(), |name| format!("Roles in {name}")));
            }
            Err(fault) => return Err(fault.into()),
        }
    }
    named.retain(|route| !routes.contains(route));
    routes.extend(named);
    let unchecked = (!unread.is_empty())
        .then(|| format!("rights on single objects, since you may not list {}", unread.join(" or ")));
    Ok(Vec::from_iter(unchecked))
}

fn judge(
    account: &ObjectKey,
    namespaces: &BTreeSet<&str>,
    held: &[Route],
    unchecked: &[String],
) -> CheckResult {
    let mut by_way: BTreeMap<Way, Vec<&Right>> = BTreeMap::new();
    for route in held {
        by_way.entry(route.way).or_default().push(&route.right);
    }
    let result = |grade, cause| CheckResult::new(Check::Containment, grade, cause);
    let result = if !held.is_empty() {
        let examples = some_of(by_way.values().filter_map(|rights| rights.first()));
        result(
            Grade::Warning,
            format!("a thief would outlive every rotation, since {account} may {examples}"),
        )
        .with_hint(
            "take these rights away, or keep the ServiceAccount and its targets in a namespace of their own",
        )
    } else if !unchecked.is_empty() {
        result(
            Grade::Warning,
            format!("no way to the next token was found for {account}, but some are unknown"),
        )
    } else {
        let cause = format!(
            "{account} cannot read or mint its own tokens, and has no other ordinary way to the next one in {} \
             or cluster-wide",
            some_of(namespaces)
        );
        result(Grade::Passed, cause)
    };
    let ways = by_way.iter().map(|(way, rights)| format!("it can {}: {}", way.describe(), list(rights)));
    let details = ways.chain(unchecked.iter().map(|what| format!("not checked: {what}"))).collect();
    CheckResult { details, ..result }
}

/// The rights, with the verbs on one object joined: `create/patch pods in ci, create jobs in ci`.
fn list(rights: &[&Right]) -> String {
    let has_same_object =
        |one: &&Right, other: &&Right| Right { verb: other.verb, ..(*one).clone() } == **other;
    let objects = rights.chunk_by(has_same_object).filter_map(|same| {
        let (last, others) = same.split_last()?;
        Some(others.iter().map(|right| format!("{}/", right.verb)).collect::<String>() + &last.to_string())
    });
    objects.collect::<Vec<_>>().join(", ")
}
