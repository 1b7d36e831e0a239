//! Who uses a legacy token, as far as its own cluster shows.

use std::collections::{BTreeSet, HashMap};

use serde::Serialize;

use crate::{
    api::names::ObjectKey,
    cluster::Cluster,
    delivery::StoredSecret,
    legacy::LegacySecret,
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
    /// Other Secrets that hold the token.
    pub copies: Vec<ObjectKey>,
    /// The kinds of object that could not be listed.
    pub unknown: Vec<String>,
}

/// One user, as `-o json` prints it.
#[derive(Serialize)]
#[serde(untagged)]
pub enum User<'a> {
    Workload { kind: WorkloadKind, namespace: &'a str, name: &'a str, via: BTreeSet<Via> },
    Copy { kind: &'static str, namespace: &'a str, name: &'a str, via: [&'static str; 1] },
}

impl Users {
    /// Such as `Deployment runner`, and `Secret argocd/prod` for a copy.
    pub fn names(&self) -> Vec<String> {
        let workloads = self.workloads.iter().map(|(kind, workload)| format!("{kind} {}", workload.key.name));
        workloads.chain(self.copies.iter().map(|key| format!("Secret {key}"))).collect()
    }

    /// The workloads, and then the copies. Absent if none was found, but some are unknown.
    pub fn each(&self) -> Option<Vec<User<'_>>> {
        let workloads = self.workloads.iter().map(|(kind, workload)| User::Workload {
            kind: *kind,
            namespace: &workload.key.namespace,
            name: &workload.key.name,
            via: workload.references.iter().map(|reference| reference.via).collect(),
        });
        let copies = self.copies.iter().map(|ObjectKey { namespace, name }| User::Copy {
            kind: "Secret",
            namespace,
            name,
            via: ["copy"],
        });
        let used_by: Vec<_> = workloads.chain(copies).collect();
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
            copies: Vec::new(),
            unknown: unlisted.into_iter().map(|(kind, _)| format!("{kind}s")).collect(),
        });
        let mut users = Vec::from_iter(users);
        if self == Self::WorkloadsAndCopies && !secrets.is_empty() {
            add_copies(cluster, secrets, &mut users, progress).await;
            progress.waiting(None);
        }
        users
    }
}

/// In the whole cluster, or if the caller may not, in the tokens' own namespaces.
pub async fn add_copies(
    cluster: &Cluster,
    secrets: &[LegacySecret],
    users: &mut [Users],
    progress: &dyn Progress,
) {
    let mut copies: HashMap<Token, BTreeSet<ObjectKey>> =
        secrets.iter().filter_map(|secret| Some((secret.token.clone()?, BTreeSet::new()))).collect();
    let mut read = 0;
    let mut visit = |key: ObjectKey, secret: StoredSecret| {
        for token in secret.data.values().flat_map(|value| Token::find_all(value.expose())) {
            copies.entry(token).and_modify(|holders| _ = holders.insert(key.clone()));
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
        users.copies = holders.filter(|holder| **holder != secret.key).cloned().collect();
        users.unknown.extend(unknown.map(str::to_owned));
    }
}
