//! Whether the API server accepts a token, when a gateway may stand in between.
//!
//! First the token itself is sent, in a SelfSubjectReview. A gateway can answer that in the server's
//! place: with 401 or 403 to every ServiceAccount token, or as its own user. Where the answer settles
//! nothing, a TokenReview follows, which carries the token in its body.

use std::collections::BTreeMap;

use crate::{rotation::problem::Fault, token::Token};

/// A token, with what it takes to judge the answers about it.
#[derive(Clone, Debug, Eq, Hash, PartialEq)]
pub struct Credential {
    pub token: Token,
    /// The API server would answer 401 to it even while it is good, so it takes a TokenReview.
    pub own_audience: bool,
    /// This route has accepted a live token of the cluster: see [`Review::is_control`].
    pub has_control: bool,
}

#[derive(Clone, Debug, Default, Eq, Hash, PartialEq, serde::Deserialize)]
#[serde(default)]
pub struct Identity {
    pub username: String,
    pub extra: BTreeMap<String, Vec<String>>,
}

#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Question {
    /// A SelfSubjectReview, with the token as the only credential.
    Direct,
    /// A TokenReview, with the caller's own credentials.
    TokenReview,
}

#[derive(Clone, Debug, Eq, Hash, PartialEq)]
pub enum Answer {
    /// As its own ServiceAccount. There is no identity if that is known only from a 403 that names it.
    Accepted(Option<Identity>),
    Rejected,
    /// As someone else, so it was not the token that was judged.
    OtherUser(String),
    /// The question itself was refused, with this HTTP status.
    Refused(u16),
}

impl Answer {
    /// `reply` has no identity if a TokenReview says that the token is not authenticated. A server that
    /// is failing gives no answer: it will give one later.
    pub fn new(
        question: Question,
        token: &Token,
        reply: Result<Option<Identity>, Fault>,
    ) -> Result<Self, Fault> {
        let account = &token.claims().sub;
        let is_direct = question == Question::Direct;
        match reply {
            Ok(Some(identity)) if identity.username == *account => Ok(Self::Accepted(Some(identity))),
            Ok(Some(identity)) => Ok(Self::OtherUser(identity.username)),
            Ok(None) => Ok(Self::Rejected),
            Err(fault) => match fault.status {
                // The 401 of a TokenReview is about the caller's own credentials.
                Some(401) if is_direct => Ok(Self::Rejected),
                Some(403) if is_direct && fault.message.contains(&format!("User \"{account}\" cannot")) => {
                    Ok(Self::Accepted(None))
                }
                Some(status @ (403 | 404)) => Ok(Self::Refused(status)),
                _ => Err(fault),
            },
        }
    }
}

#[derive(Clone, Copy, Debug, Eq, Hash, PartialEq)]
pub enum Verdict {
    Accepted,
    Rejected,
    /// See [`Review::obstacle`].
    Unjudged,
}

/// The answers about one token. Ask [`Self::next_question`] until there is none.
#[derive(Clone, Debug, Eq, Hash, PartialEq)]
pub struct Review {
    own_audience: bool,
    has_control: bool,
    wants_identity: bool,
    direct: Option<Answer>,
    token_review: Option<Answer>,
}

impl Review {
    /// To learn whether a token is accepted.
    pub fn probe(&Credential { own_audience, has_control, .. }: &Credential) -> Self {
        Self { own_audience, has_control, wants_identity: false, direct: None, token_review: None }
    }

    /// To learn who a new token is.
    pub fn check(credential: &Credential) -> Self {
        Self { wants_identity: true, ..Self::probe(credential) }
    }

    pub fn next_question(&self) -> Option<Question> {
        match &self.direct {
            _ if self.token_review.is_some() => None,
            None if !self.own_audience => Some(Question::Direct),
            Some(Answer::Accepted(identity)) if identity.is_some() || !self.wants_identity => None,
            Some(Answer::Rejected) if self.has_control => None,
            _ => Some(Question::TokenReview),
        }
    }

    pub fn take(&mut self, question: Question, answer: Answer) {
        match question {
            Question::Direct => self.direct = Some(answer),
            Question::TokenReview => self.token_review = Some(answer),
        }
    }

    pub fn verdict(&self) -> Verdict {
        match (&self.direct, &self.token_review) {
            (Some(Answer::Accepted(_)), _) | (_, Some(Answer::Accepted(_))) => Verdict::Accepted,
            (_, Some(Answer::Rejected)) => Verdict::Rejected,
            (Some(Answer::Rejected), _) if self.has_control => Verdict::Rejected,
            _ => Verdict::Unjudged,
        }
    }

    /// Whether the token itself got through, which shows that a 401 on this route is the API server's.
    pub fn is_control(&self) -> bool {
        matches!(self.direct, Some(Answer::Accepted(_)))
    }

    /// The direct answer, then the TokenReview's.
    pub fn answers(&self) -> impl Iterator<Item = &Answer> {
        self.direct.iter().chain(&self.token_review)
    }

    pub fn identity(&self) -> Option<&Identity> {
        self.answers().find_map(|answer| match answer {
            Answer::Accepted(identity) => identity.as_ref(),
            _ => None,
        })
    }

    /// What the route did in place of judging the token, if anything.
    pub fn gateway(&self) -> Option<String> {
        let (deed, suspect) = match self.direct.as_ref()? {
            Answer::Accepted(_) => return None,
            Answer::Rejected if self.verdict() == Verdict::Rejected => return None,
            Answer::Rejected => ("with 401".to_owned(), "that refuses every ServiceAccount token would"),
            Answer::OtherUser(user) => (format!("as the user {user:?}"), "that signs in as itself would"),
            Answer::Refused(status) => {
                (format!("with {status}"), "that refuses every ServiceAccount token would")
            }
        };
        Some(format!("the token was answered {deed}, as a gateway {suspect}"))
    }

    /// Why the token was not judged, in words that follow "cannot tell: ".
    pub fn obstacle(&self) -> String {
        let token_review = match &self.token_review {
            Some(Answer::OtherUser(user)) => format!("a TokenReview took it for the user {user:?}"),
            Some(Answer::Refused(status)) => format!("a TokenReview was refused (HTTP {status})"),
            _ => "no TokenReview judged it".to_owned(),
        };
        self.gateway().map_or(token_review.clone(), |gateway| format!("{gateway}, and {token_review}"))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::{Verdict::*, *};

    const ACCOUNT: &str = "system:serviceaccount:ci:deployer";

    type Reply = Result<Option<Identity>, Fault>;

    fn user(name: &str) -> Reply {
        Ok(Some(Identity { username: name.into(), ..Identity::default() }))
    }

    fn status(status: u16, message: &str) -> Reply {
        Err(Fault { status: Some(status), message: message.into() })
    }

    fn probe(has_control: bool, direct: &Reply, token_review: &Reply) -> Result<Review, Fault> {
        let token = Token::with_claims(&json!({"sub": ACCOUNT}));
        let mut review =
            Review::probe(&Credential { token: token.clone(), own_audience: false, has_control });
        while let Some(question) = review.next_question() {
            let reply = if question == Question::Direct { direct } else { token_review };
            review.take(question, Answer::new(question, &token, reply.clone())?);
        }
        Ok(review)
    }

    #[test]
    fn a_gateways_answer_is_no_verdict_and_a_token_review_settles_it() {
        let similar = format!("User \"{ACCOUNT}-2\" cannot create");
        for direct in [status(401, ""), status(403, "denied"), status(403, &similar), user("gateway")] {
            let verdict = |token_review| probe(false, &direct, &token_review).unwrap().verdict();
            assert_eq!([verdict(user(ACCOUNT)), verdict(Ok(None))], [Accepted, Rejected], "{direct:?}");
            assert_eq!(verdict(user("gateway")), Unjudged, "{direct:?}");

            let review = probe(false, &direct, &status(403, "")).unwrap();
            assert_eq!((review.verdict(), review.is_control()), (Unjudged, false));
            assert!(review.obstacle().contains("as a gateway"), "{}", review.obstacle());
        }
    }

    #[test]
    fn the_servers_own_answer_needs_no_token_review() {
        let never_asked = status(500, "");
        for direct in [user(ACCOUNT), status(403, &format!("User \"{ACCOUNT}\" cannot create"))] {
            let review = probe(false, &direct, &never_asked).unwrap();
            assert_eq!((review.verdict(), review.is_control()), (Accepted, true));
        }
        assert_eq!(probe(true, &status(401, ""), &never_asked).unwrap().verdict(), Rejected);
    }

    #[test]
    fn a_failure_and_the_callers_own_401_are_no_answer() {
        assert!(probe(true, &status(503, ""), &Ok(None)).is_err());
        assert!(probe(false, &status(401, ""), &status(401, "")).is_err());
    }
}
