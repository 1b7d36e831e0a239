//! Who uses a legacy token, as far as its own cluster shows.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    fmt,
};

use serde::Serialize;

use crate::{
    api::names::ObjectKey,
    cluster::Cluster,
    delivery::StoredSecret,
    legacy::{LegacySecret, Platform, PullSecret},
    text::some_of,
    token::Token,
    workflows::{
        Progress,
        workloads::{self, Workloads},
    },
    workload::{Via, Workload, WorkloadKind},
};

#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Search {
    Workloads,
    /// This reads every Secret.
    WorkloadsAndCopies,
}

/// The users of one token.
#[derive(Debug, Default)]
pub struct Users {
    /// Each has only its references to the token's Secret. What one of them controls is left out.
    pub workloads: Vec<(WorkloadKind, Workload)>,
    /// OpenShift's Secrets that have the token as their password.
    pub pull_secrets: Vec<ObjectKey>,
    pub copies: Vec<Holder>,
    /// The kinds of object that could not be listed.
    pub unknown: Vec<String>,
}

/// Another Secret that holds the token.
#[derive(Clone, Debug, Eq, Ord, PartialEq, PartialOrd)]
pub struct Holder {
    pub key: ObjectKey,
    /// No other type of Secret can be a target.
    pub is_opaque: bool,
}

impl fmt::Display for Holder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.key.fmt(f)
    }
}

/// One user, as `-o json` prints it.
#[derive(Serialize)]
#[serde(untagged)]
pub enum User<'a> {
    Workload { kind: WorkloadKind, namespace: &'a str, name: &'a str, via: BTreeSet<Via> },
    Secret { kind: &'static str, namespace: &'a str, name: &'a str, via: [&'static str; 1] },
}

impl Users {
    /// Such as `Deployment runner`, and `Secret argocd/prod` for a copy.
    pub fn names(&self) -> Vec<String> {
        let workloads = self.workloads.iter().map(|(kind, workload)| format!("{kind} {}", workload.key.name));
        let pull_secrets = self.pull_secrets.iter().map(|key| format!("pull Secret {}", key.name));
        workloads.chain(pull_secrets).chain(self.copies.iter().map(|copy| format!("Secret {copy}"))).collect()
    }

    /// The workloads, and then the Secrets. Absent if none was found, but some are unknown.
    pub fn each(&self) -> Option<Vec<User<'_>>> {
        let workloads = self.workloads.iter().map(|(kind, workload)| User::Workload {
            kind: *kind,
            namespace: &workload.key.namespace,
            name: &workload.key.name,
            via: workload.references.iter().map(|reference| reference.via).collect(),
        });
        let pull_secrets = self.pull_secrets.iter().map(|key| (key, "pullSecret"));
        let secrets = pull_secrets.chain(self.copies.iter().map(|copy| (&copy.key, "copy"))).map(
            |(ObjectKey { namespace, name }, via)| User::Secret {
                kind: "Secret",
                namespace,
                name,
                via: [via],
            },
        );
        let used_by: Vec<_> = workloads.chain(secrets).collect();
        (!used_by.is_empty() || self.unknown.is_empty()).then_some(used_by)
    }

    /// A sentence about what is not known, if anything.
    pub fn doubt(&self) -> Option<String> {
        (!self.unknown.is_empty()).then(|| {
            format!("its users among {} are unknown, since those could not be listed", some_of(&self.unknown))
        })
    }
}

impl Search {
    /// The users of each of `secrets`, in their order.
    pub async fn run(
        self,
        cluster: &Cluster,
        secrets: &[LegacySecret],
        progress: &dyn Progress,
    ) -> Vec<Users> {
        let found =
            workloads::using(cluster, &Vec::from_iter(secrets.iter().map(|secret| &secret.key))).await;
        let users = found.into_iter().map(|Workloads { found, unlisted }| Users {
            workloads: found,
            unknown: unlisted.into_iter().map(|(kind, _)| format!("{kind}s")).collect(),
            ..Users::default()
        });
        let mut users = Vec::from_iter(users);
        add_pull_secrets(cluster, secrets, &mut users).await;
        if self == Self::WorkloadsAndCopies && !secrets.is_empty() {
            add_copies(cluster, secrets, &mut users, progress).await;
            progress.waiting(None);
        }
        users
    }
}

async fn add_pull_secrets(cluster: &Cluster, secrets: &[LegacySecret], users: &mut [Users]) {
    let is_openshifts = |secret: &LegacySecret| secret.platform == Some(Platform::OpenShift);
    let namespaces = secrets.iter().filter(|it| is_openshifts(it)).map(|it| &*it.key.namespace).collect();
    let listing = cluster.list_pull_secrets_in(&namespaces).await;
    let mut by_namespace: BTreeMap<&str, Vec<&PullSecret>> = BTreeMap::new();
    for pull_secret in &listing.items {
        by_namespace.entry(&pull_secret.key.namespace).or_default().push(pull_secret);
    }
    for (secret, users) in secrets.iter().zip(users).filter(|(secret, _)| is_openshifts(secret)) {
        let near = by_namespace.get(&*secret.key.namespace).into_iter().flatten();
        users.pull_secrets = near.filter(|it| it.is_made_from(secret)).map(|it| it.key.clone()).collect();
        if listing.unlisted.contains_key(&secret.key.namespace) {
            users.unknown.push("pull Secrets".to_owned());
        }
    }
}

/// In the whole cluster, or if the caller may not, in the tokens' own namespaces.
pub async fn add_copies(
    cluster: &Cluster,
    secrets: &[LegacySecret],
    users: &mut [Users],
    progress: &dyn Progress,
) {
    let mut copies: HashMap<Token, BTreeSet<Holder>> =
        secrets.iter().filter_map(|secret| Some((secret.token.clone()?, BTreeSet::new()))).collect();
    let mut read = 0;
    let mut visit = |key: ObjectKey, secret: StoredSecret| {
        for token in secret.data.values().flat_map(|value| Token::find_all(value.expose())) {
            let holder = || Holder { key: key.clone(), is_opaque: secret.is_opaque };
            copies.entry(token).and_modify(|holders| _ = holders.insert(holder()));
        }
        read += 1;
        progress.waiting(Some(&format!("looking for copies in Secrets: {read}")));
    };
    let mut unknown = None;
    if cluster.visit_secrets(None, &mut visit).await.is_err() {
        unknown = Some("other namespaces' Secrets");
        for namespace in BTreeSet::from_iter(secrets.iter().map(|secret| &secret.key.namespace)) {
            if cluster.visit_secrets(Some(namespace), &mut visit).await.is_err() {
                unknown = Some("Secrets");
            }
        }
    }
    for (secret, users) in secrets.iter().zip(users) {
        let holders = secret.token.as_ref().and_then(|token| copies.get(token)).into_iter().flatten();
        let is_a_copy = |it: &&Holder| it.key != secret.key && !users.pull_secrets.contains(&it.key);
        users.copies = holders.filter(is_a_copy).cloned().collect();
        users.unknown.extend(unknown.map(str::to_owned));
    }
}
