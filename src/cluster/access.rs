//! Access reviews, and a cache of the answers about the operator's own rights.

use std::{collections::HashMap, sync::Arc, time::Duration};

use futures::{StreamExt, TryStreamExt, stream};
use k8s_openapi::api::authorization::v1::{
    LocalSubjectAccessReview, ResourceAttributes, SelfSubjectAccessReview, SelfSubjectAccessReviewSpec,
    SubjectAccessReview, SubjectAccessReviewSpec,
};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::time::Instant;

use super::{Cluster, remote::MAX_IDLE_CONNECTIONS};
use crate::{
    api::names::ObjectKey,
    fault::Fault,
    rbac::{
        Principal,
        rights::{Need, Right},
    },
    token,
};

const AUTHORIZATION: &str = "/apis/authorization.k8s.io/v1";
const ANSWER_LIFETIME: Duration = Duration::from_secs(60);
/// Short, since someone is probably granting the right, and waits to see that it works.
const DENIAL_LIFETIME: Duration = Duration::from_secs(2);

#[derive(Deserialize)]
struct AccessReview {
    status: Decision,
}

#[derive(Deserialize)]
struct Decision {
    #[serde(default)]
    allowed: bool,
}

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

impl Principal {
    /// As the API server sees it in an access review.
    pub fn subject(&self) -> Subject {
        match self {
            Self::ServiceAccount(key) => Subject::service_account(key),
            Self::User(name) => Subject::User { name: name.clone(), groups: Vec::new() },
        }
        .authenticated()
    }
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

    fn review_spec(&self, right: ResourceAttributes) -> SubjectAccessReviewSpec {
        let (user, groups) = match self {
            Self::Caller => (None, None),
            Self::User { name, groups } => (Some(name.clone()), Some(groups.clone())),
        };
        SubjectAccessReviewSpec { user, groups, resource_attributes: Some(right), ..Default::default() }
    }
}

impl From<&Right> for ResourceAttributes {
    fn from(right: &Right) -> Self {
        let (resource, subresource) = right.resource.split_once('/').unwrap_or((right.resource, ""));
        let [group, resource, subresource, verb] =
            [right.group, resource, subresource, right.verb].map(|text| Some(text.to_owned()));
        let (namespace, name) = (right.namespace.clone(), right.name.clone());
        Self { namespace, group, resource, subresource, name, verb, ..Self::default() }
    }
}

impl Cluster {
    /// Absent if the caller may not ask.
    pub async fn may(
        &self,
        subject: &Subject,
        right: impl Into<ResourceAttributes>,
    ) -> Result<Option<bool>, Fault> {
        let right = right.into();
        match subject {
            Subject::Caller => {
                let spec =
                    SelfSubjectAccessReviewSpec { resource_attributes: Some(right), ..Default::default() };
                let review = SelfSubjectAccessReview { spec, ..Default::default() };
                self.post_review("selfsubjectaccessreviews", &review).await
            }
            Subject::User { .. } => {
                let review = SubjectAccessReview { spec: subject.review_spec(right), ..Default::default() };
                self.post_review("subjectaccessreviews", &review).await
            }
        }
    }

    /// Like [`Self::may`] for a user, but it also serves a caller who may review access only in some
    /// namespaces, as their admins may. A cluster-wide right is then reviewed in the namespace `home`.
    pub async fn review_access(
        &self,
        user: &Subject,
        right: impl Into<ResourceAttributes>,
        home: &str,
    ) -> Result<Option<bool>, Fault> {
        let right = right.into();
        if let Some(namespace) = &right.namespace {
            return match self.may_in(namespace, user, &right).await? {
                None => self.may(user, right).await,
                answer => Ok(answer),
            };
        }
        match self.may(user, right.clone()).await? {
            // A cluster-wide grant holds in every namespace, so a no is an answer. A yes is not: it may
            // come from a RoleBinding, which grants nothing cluster-wide.
            None => Ok(self.may_in(home, user, &right).await?.filter(|is_allowed| !is_allowed)),
            answer => Ok(answer),
        }
    }

    async fn may_in(
        &self,
        namespace: &str,
        user: &Subject,
        right: &ResourceAttributes,
    ) -> Result<Option<bool>, Fault> {
        let right = ResourceAttributes { namespace: Some(namespace.to_owned()), ..right.clone() };
        let review = LocalSubjectAccessReview { spec: user.review_spec(right), ..Default::default() };
        self.post_review(&format!("namespaces/{namespace}/localsubjectaccessreviews"), &review).await
    }

    async fn post_review(&self, path: &str, review: &impl Serialize) -> Result<Option<bool>, Fault> {
        match self.post(format!("{AUTHORIZATION}/{path}"), review).send::<AccessReview>().await {
            Ok(review) => Ok(Some(review.status.allowed)),
            Err(fault) if fault.is_forbidden() => Ok(None),
            Err(fault) => Err(fault),
        }
    }
}

/// An answer and when it lapses. Its lock is held while asking, so that one call serves all who wait.
type Answer = Arc<tokio::sync::Mutex<Option<(bool, Instant)>>>;

#[derive(Default)]
pub struct AccessCache {
    answers: Mutex<HashMap<Right, Answer>>,
}

impl AccessCache {
    /// The needs whose right the caller lacks.
    pub async fn missing(&self, cluster: &Cluster, needs: Vec<Need>) -> Result<Vec<Need>, Fault> {
        // More at once would open connections only to close them again.
        let questions = (0..needs.len()).map(|index| self.allows(cluster, &needs[index].0));
        let allowed: Vec<bool> = stream::iter(questions).buffered(MAX_IDLE_CONNECTIONS).try_collect().await?;
        Ok(needs
            .into_iter()
            .zip(allowed)
            .filter_map(|(need, is_allowed)| (!is_allowed).then_some(need))
            .collect())
    }

    /// Asks cluster-wide first, since one such answer serves every rotation. If the server refuses
    /// reviews, the right counts as granted, and the call that needs it shows whether it is.
    async fn allows(&self, cluster: &Cluster, right: &Right) -> Result<bool, Fault> {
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
        let mut answers = self.answers.lock();
        // Drop the lapsed answers whenever the map would otherwise grow.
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
