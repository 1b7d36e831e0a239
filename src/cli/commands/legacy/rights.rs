//! Asks the API server how much each ServiceAccount may do.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
};

use futures::{StreamExt, stream};

use crate::{
    api::names::ObjectKey,
    cli::output::Spinner,
    cluster::{Cluster, Subject},
    rbac::privilege::{Privilege, Question, Rbac},
    workflows::CONCURRENCY,
};

#[derive(Clone, Copy, Debug, Default)]
pub struct Rights {
    /// The most that the server confirmed. Absent if nothing is known.
    pub privilege: Option<Privilege>,
    /// Otherwise the account may have more.
    pub is_exact: bool,
    pub is_cluster_admin: Option<bool>,
}

pub async fn review<'a>(
    cluster: &Cluster,
    accounts: BTreeSet<&'a ObjectKey>,
    spinner: &Spinner,
) -> BTreeMap<&'a ObjectKey, Rights> {
    if accounts.is_empty() {
        return BTreeMap::new();
    }
    let (rbac, total) = (cluster.read_rbac().await.ok(), accounts.len());
    stream::iter(accounts)
        .map(async |account| (account, review_one(cluster, account, rbac.as_ref()).await))
        .buffer_unordered(CONCURRENCY)
        .enumerate()
        .map(|(done, reviewed)| {
            spinner.show(format!("asking for the rights of accounts: {done} of {total}"));
            reviewed
        })
        .collect()
        .await
}

async fn review_one(cluster: &Cluster, account: &ObjectKey, rbac: Option<&Rbac>) -> Rights {
    let (subject, namespace) = (Subject::service_account(account).authenticated(), &account.namespace);
    let ask = async |question: &Question| {
        cluster.review_access(&subject, question.attributes.clone(), namespace).await.ok().flatten()
    };
    // Whatever the roles say, each account gets this question, since RBAC may not be the only authorizer. For
    // most it is the only one: a no also rules out cluster-admin.
    let Some(reads_secrets) = ask(&Question::reads_secrets(namespace)).await else {
        return Rights::default();
    };
    if reads_secrets {
        let is_cluster_admin = ask(&Question::cluster_admin()).await;
        let privilege =
            if is_cluster_admin == Some(true) { Privilege::ClusterAdmin } else { Privilege::ReadsSecrets };
        return Rights { privilege: Some(privilege), is_exact: is_cluster_admin.is_some(), is_cluster_admin };
    }

    let mut rights = Rights { privilege: None, is_exact: rbac.is_some(), is_cluster_admin: Some(false) };
    for question in rbac.map_or_else(|| Question::ordinary_writes(namespace), |rbac| rbac.questions(account))
    {
        match ask(&question).await {
            Some(true) => return Rights { privilege: Some(question.privilege), ..rights },
            Some(false) => {}
            None => rights.is_exact = false,
        }
    }
    Rights { privilege: rights.is_exact.then_some(Privilege::ReadsOnly), ..rights }
}

impl fmt::Display for Rights {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.privilege {
            Some(privilege) if self.is_exact => write!(f, "{privilege}"),
            Some(privilege) => write!(f, "{privilege}, or more"),
            None => f.write_str("unknown"),
        }
    }
}
