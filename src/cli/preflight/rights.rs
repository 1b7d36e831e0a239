//! What the operator may do, and what a thief with the token could.

use futures::future::try_join_all;

use super::Check;
use crate::{
    api::names::ObjectKey,
    cli::{
        Error,
        output::Grade,
        source::{Manifest, Operator},
    },
    cluster::{Cluster, Subject},
    rotation::rights::{self, Right},
};

const NOT_CHECKED: &str = "not checked, since you may not create subjectaccessreviews";

/// Those of `rights` for which the answer is `wanted`, or nothing if the caller may not ask.
async fn answered(
    cluster: &Cluster,
    subject: &Subject,
    rights: Vec<Right>,
    wanted: bool,
) -> Result<Option<Vec<String>>, Error> {
    let answers = try_join_all(rights.iter().map(|right| cluster.may(subject, right))).await?;
    let chosen = |answers: Vec<bool>| {
        rights
            .iter()
            .zip(answers)
            .filter(|(_, answer)| *answer == wanted)
            .map(|(right, _)| right.to_string())
            .collect()
    };
    Ok(answers.into_iter().collect::<Option<_>>().map(chosen))
}

pub async fn of_the_operator(
    cluster: &Cluster,
    Manifest { key, intent, .. }: &Manifest,
    operator: &Operator,
) -> Result<Check, Error> {
    let needed: Vec<Right> = rights::needed(key, intent).into_iter().map(|(right, _)| right).collect();
    let count = needed.len();
    let (grade, message) = match answered(cluster, &operator.subject(), needed, false).await? {
        None => (Grade::Warning, NOT_CHECKED.to_owned()),
        Some(missing) if missing.is_empty() => {
            (Grade::Passed, format!("{operator} has all {count} that it needs"))
        }
        Some(missing) if missing.len() == count => (
            Grade::Failed,
            format!(
                "{operator} has none of the {count} that it needs: apply the output of `tokenrotor rbac`, or name the operator with --operator"
            ),
        ),
        Some(missing) => (
            Grade::Failed,
            format!("{operator} may not {}: apply the output of `tokenrotor rbac`", missing.join(", ")),
        ),
    };
    Ok(Check::new("rights", grade, message))
}

/// Whoever holds a token that can get at the next one outlives every rotation.
pub async fn of_a_thief(cluster: &Cluster, Manifest { key, intent, .. }: &Manifest) -> Result<Check, Error> {
    let account = &intent.service_account;
    let right = |verb, resource, ObjectKey { namespace, name }: &ObjectKey, is_named: bool| Right {
        namespace: Some(namespace.clone()),
        group: "",
        resource,
        name: is_named.then(|| name.clone()),
        verb,
    };
    let ledger = key.ledger();
    let holding_tokens = intent.targets.iter().map(|(target, _)| target).chain([&ledger]);
    let reading = holding_tokens
        .flat_map(|secret| ["get", "list", "watch"].map(|verb| right(verb, "secrets", secret, true)));
    // A Secret of type service-account-token is filled with a token that never expires.
    let minting =
        [right("create", "serviceaccounts/token", account, true), right("create", "secrets", account, false)];

    let subject = Subject::service_account(account).authenticated();
    let (grade, message) =
        match answered(cluster, &subject, minting.into_iter().chain(reading).collect(), true).await? {
            None => (Grade::Warning, NOT_CHECKED.to_owned()),
            Some(held) if held.is_empty() => {
                (Grade::Passed, format!("{account} cannot read or mint its own tokens"))
            }
            Some(held) => (
                Grade::Warning,
                format!(
                    "a thief would outlive every rotation, since {account} may {}: take these rights away, \
                 or keep the ServiceAccount in a namespace of its own",
                    held.join(", ")
                ),
            ),
        };
    Ok(Check::new("containment", grade, message))
}
