//! Asks the API server how much each ServiceAccount may do.

use std::collections::{BTreeMap, BTreeSet};

use futures::{StreamExt, stream};

use crate::{
    api::names::ObjectKey,
    cluster::{Cluster, Subject},
    rbac::privilege::{Privilege, Question, Rbac, Rights},
    workflows::{CONCURRENCY, Progress},
};

pub async fn review<'a>(
    cluster: &Cluster,
    accounts: BTreeSet<&'a ObjectKey>,
    progress: &dyn Progress,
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
            progress.waiting(Some(&format!("asking for the rights of accounts: {done} of {total}")));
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
    let mut answers = vec![(Privilege::ReadsSecrets, Some(reads_secrets))];
    let questions = reads_secrets.then(Question::cluster_admin).into_iter();
    let questions = questions
        .chain(rbac.map_or_else(|| Question::without_roles(namespace), |rbac| rbac.questions(account)));
    for question in
        questions.filter(|question| !reads_secrets || question.privilege > Privilege::ReadsSecrets)
    {
        let answer = ask(&question).await;
        answers.push((question.privilege, answer));
        // The strongest come first.
        if answer == Some(true) {
            break;
        }
    }
    Rights::from_answers(&answers, rbac.is_some())
}
