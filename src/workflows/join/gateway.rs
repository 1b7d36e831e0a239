//! Tries a token of the hub at the hub's address, before the operator is sent there. A gateway that takes the
//! administrator's login may refuse every ServiceAccount.

use std::time::Duration;

use backon::{ConstantBuilder, Retryable};

use crate::{
    api::RemoteClusterSpec,
    cluster::{Cluster, RemoteServer},
    evidence::{Answer, Question},
    fault::Fault,
    hub::Refusal,
    token::Token,
    workflows::Error,
};

/// Short, since the caller may have no route to the hub's address, and then no answer comes.
const TIME_LIMIT: Duration = Duration::from_secs(3);
/// An API server whose cache lacks the new marker rejects a good token for a moment.
const WHILE_CACHES_LAG: ConstantBuilder =
    ConstantBuilder::new().with_delay(Duration::from_millis(500)).with_max_times(10);

/// Passes if no answer comes: only the operator can tell whether the hub reaches that address.
pub async fn try_token(callers: &Cluster, spec: &RemoteClusterSpec, token: &Token) -> Result<(), Error> {
    let hubs = RemoteServer::new(spec).map_err(Error::failed)?.issuer.cluster;
    let route = if hubs.url() == callers.url() { callers } else { &hubs };
    let attempt = || route.try_id_with(token, TIME_LIMIT);
    match attempt.retry(WHILE_CACHES_LAG).when(|fault| is_turned_away(token, fault)).await {
        Err(fault) if is_turned_away(token, &fault) => {
            Err(Refusal::Gateway { server: route.url(), reply: fault.message }.into())
        }
        _ => Ok(()),
    }
}

/// A 403 that names the ServiceAccount is the API server's, so the token got through.
fn is_turned_away(token: &Token, fault: &Fault) -> bool {
    matches!(fault.reply_status(), Some(401 | 403))
        && !matches!(Answer::new(Question::Direct, token, Err(fault.clone())), Ok(Answer::Accepted(_)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_401_or_a_403_that_does_not_name_the_account_turns_the_token_away() {
        let token =
            Token::with_claims(&serde_json::json!({"sub": "system:serviceaccount:tokenrotor-hubs:ops"}));
        for (fault, expected) in [
            (Fault::answered(401, "Unauthorized"), true),
            (Fault::answered(403, "access denied"), true),
            (Fault::intercepted(403, "HTTP 403"), true),
            (Fault::answered(403, r#"User "system:anonymous" cannot get"#), true),
            (Fault::answered(403, r#"User "system:serviceaccount:tokenrotor-hubs:ops" cannot get"#), false),
            (Fault::answered(503, "busy"), false),
            (Fault::unanswered("no route to host"), false),
        ] {
            assert_eq!(is_turned_away(&token, &fault), expected, "{fault}");
        }
    }
}
