//! Access reviews, and a cache of the operator's own.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex, PoisonError},
    time::Duration,
};

use serde_json::{Value, json};
use tokio::time::Instant;

use super::Cluster;
use crate::{
    api::names::ObjectKey,
    rotation::{Fault, rights::Right},
    token,
};

const ANSWER_LIFETIME: Duration = Duration::from_secs(60);
/// Someone is probably mending it, and waits to see that it worked.
const DENIAL_LIFETIME: Duration = Duration::from_secs(2);

/// Whose rights are in question.
#[derive(Clone, Debug)]
pub enum Subject {
    /// Whoever makes the call.
    Caller,
    User {
        name: String,
        groups: Vec<String>,
    },
}

impl Subject {
    /// A ServiceAccount with its own two groups, as the server sees it when it checks `attest`.
    pub fn service_account(ObjectKey { namespace, name }: &ObjectKey) -> Self {
        let groups = vec!["system:serviceaccounts".to_owned(), format!("system:serviceaccounts:{namespace}")];
        Self::User { name: token::username(namespace, name), groups }
    }

    /// As the server sees it when it makes a call.
    pub fn authenticated(mut self) -> Self {
        if let Self::User { groups, .. } = &mut self {
            groups.push("system:authenticated".to_owned());
        }
        self
    }
}

impl Cluster {
    /// Nothing if the server refuses to say.
    pub async fn may(&self, subject: &Subject, right: &Right) -> Result<Option<bool>, Fault> {
        let (resource, subresource) = right.resource.split_once('/').unwrap_or((right.resource, ""));
        let mut spec = json!({"resourceAttributes": {
            "namespace": right.namespace,
            "group": right.group,
            "resource": resource,
            "subresource": subresource,
            "name": right.name,
            "verb": right.verb,
        }});
        let kind = match subject {
            Subject::Caller => "SelfSubjectAccessReview",
            Subject::User { name, groups } => {
                (spec["user"], spec["groups"]) = (json!(name), json!(groups));
                "SubjectAccessReview"
            }
        };
        let path = format!("/apis/authorization.k8s.io/v1/{}s", kind.to_lowercase());
        let body = json!({"apiVersion": "authorization.k8s.io/v1", "kind": kind, "spec": spec});
        match self.post(path, &body).send::<Value>().await {
            Ok(review) => Ok(Some(review["status"]["allowed"] == true)),
            Err(fault) if fault.is_forbidden() => Ok(None),
            Err(fault) => Err(fault),
        }
    }
}

/// An answer and when it lapses. Its lock is held while asking, so that one call serves all who wait.
type Answer = Arc<tokio::sync::Mutex<Option<(bool, Instant)>>>;

#[derive(Default)]
pub struct Access {
    answers: Mutex<HashMap<Right, Answer>>,
}

impl Access {
    /// Asks cluster-wide first, since one such answer serves every rotation. Where reviews are refused,
    /// the call itself has to tell.
    pub async fn allows(&self, cluster: &Cluster, right: &Right) -> Result<bool, Fault> {
        let everywhere = right.everywhere();
        Ok((everywhere != *right && self.ask(cluster, &everywhere, ANSWER_LIFETIME).await?)
            || self.ask(cluster, right, DENIAL_LIFETIME).await?)
    }

    async fn ask(&self, cluster: &Cluster, right: &Right, denial_lifetime: Duration) -> Result<bool, Fault> {
        let entry = self.entry(right);
        let mut answer = entry.lock().await;
        if let Some((is_allowed, _)) = answer.filter(|(_, lapses_at)| Instant::now() < *lapses_at) {
            return Ok(is_allowed);
        }
        let is_allowed = cluster.may(&Subject::Caller, right).await?.unwrap_or(true);
        *answer =
            Some((is_allowed, Instant::now() + if is_allowed { ANSWER_LIFETIME } else { denial_lifetime }));
        Ok(is_allowed)
    }

    fn entry(&self, right: &Right) -> Answer {
        let mut answers = self.answers.lock().unwrap_or_else(PoisonError::into_inner);
        if answers.len() == answers.capacity() {
            let is_fresh = |answer: Option<(bool, Instant)>| {
                answer.is_some_and(|(_, lapses_at)| Instant::now() < lapses_at)
            };
            answers.retain(|_, entry| entry.try_lock().map_or(true, |answer| is_fresh(*answer)));
            let kept = answers.len();
            answers.reserve(kept + 16);
        }
        answers.entry(right.clone()).or_default().clone()
    }
}
