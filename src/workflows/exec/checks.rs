//! What can be refused before anything is made.

use futures::future::try_join_all;

use crate::{
    api::names::ObjectKey,
    cluster::{Cluster, Subject},
    rbac::rights,
    workflows::{Error, session::Session},
};

pub async fn refuse_early(session: &Session, account: &ObjectKey) -> Result<(), Error> {
    let (cluster, name) = (&session.cluster, session.handle());
    let (missing, found) = tokio::join!(missing_rights(cluster, account), cluster.read_account(account));
    let missing = missing?;
    if !missing.is_empty() {
        return Err(Error::failed(format!("you may not {} on {name}", missing.join(", or ")))
            .with_hint("ask for a Role that allows it"));
    }
    // If the caller may not read the ServiceAccount, the mint will tell.
    if matches!(found, Ok(None)) {
        return Err(Error::failed(format!("{name} has no ServiceAccount {account}")));
    }
    refuse_a_login_by_proxy(session).await
}

/// A right that the server will not review counts as given: the call itself has to tell.
async fn missing_rights(cluster: &Cluster, account: &ObjectKey) -> Result<Vec<String>, Error> {
    let needed = rights::for_exec(account);
    let answers = try_join_all(needed.iter().map(|right| cluster.may(&Subject::Caller, right))).await?;
    let missing = needed.iter().zip(answers).filter(|(_, is_allowed)| *is_allowed == Some(false));
    Ok(missing.map(|(right, _)| right.to_string()).collect())
}

/// kubectl sends no token over plain HTTP, and `kubectl proxy` would then sign the command in as the caller.
async fn refuse_a_login_by_proxy(session: &Session) -> Result<(), Error> {
    let url = session.cluster.url();
    if url.starts_with("https:") {
        return Ok(());
    }
    match session.cluster.anonymously().caller().await.map(|caller| caller.username) {
        Ok(user) if user != "system:anonymous" => Err(Error::failed(format!(
            "{url} signs everyone in as {user:?}, so the command would be that user"
        ))
        .with_hint("use a context that reaches the API server itself")),
        _ => {
            session.progress.warn(&format!("{url} is not https, so kubectl will not send the token there"));
            Ok(())
        }
    }
}
