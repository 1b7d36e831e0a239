//! Whether the API server accepts a token, when a gateway may stand in between.
//!
//! First the token itself is sent, in a SelfSubjectReview. A gateway can answer that in the server's
//! place: with 401 or 403 to every ServiceAccount token, or as its own user. Where the answer settles
//! nothing, a TokenReview follows, which carries the token in its body. If that is refused, a 401 counts
//! only with a [`Control`].

use std::collections::BTreeMap;

use crate::{fault::Fault, token::Token};

/// A token, with what it takes to judge the answers about it.
#[derive(Clone, Debug, Eq, Hash, PartialEq)]
pub struct Credential {
    pub token: Token,
    /// The API server would answer 401 to it even while it is good, so it takes a TokenReview.
    pub own_audience: bool,
    pub control: Control,
}

/// What shows that a 401 is the API server's, and not a gateway's. It is always from the same reconcile or
/// command as the 401, since a gateway can begin to refuse tokens at any time.
#[derive(Clone, Debug, Eq, Hash, PartialEq)]
pub enum Control {
    None,
    /// This command has just seen a live token accepted on this route: see [`Review::is_control`].
    Seen,
    /// A live token, which is sent after the 401.
    Token(Token),
    /// The caller's own credential, if that is a ServiceAccount's token.
    Caller,
    /// The API server no longer publishes the key that signed the token. This is for a token that should
    /// work, since a gateway may refuse one account's tokens and accept every other.
    SigningKeys,
}

impl Credential {
    /// For the API server's own audience, and with no control.
    pub fn new(token: Token) -> Self {
        Self { token, own_audience: false, control: Control::None }
    }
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
    /// Whether the credential's [`Control`] bears a 401 out.
    Control,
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
    /// A gateway has refused the token in its own words.
    Intercepted(Fault),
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
                None if is_direct && matches!(fault.reply_status(), Some(403 | 404)) => {
                    Ok(Self::Intercepted(fault))
                }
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
    wants_identity: bool,
    direct: Option<Answer>,
    token_review: Option<Answer>,
    /// Whether the control bears a 401 out. Absent until it is asked.
    control: Option<bool>,
}

impl Review {
    /// To learn whether a token is accepted.
    pub fn probe(Credential { own_audience, control, .. }: &Credential) -> Self {
        let control = match control {
            Control::None => Some(false),
            Control::Seen => Some(true),
            Control::Token(_) | Control::Caller | Control::SigningKeys => None,
        };
        Self { own_audience: *own_audience, wants_identity: false, direct: None, token_review: None, control }
    }

    /// To learn who a new token is.
    pub fn check(credential: &Credential) -> Self {
        Self { wants_identity: true, ..Self::probe(credential) }
    }

    pub fn next_question(&self) -> Option<Question> {
        match (&self.direct, &self.token_review) {
            (None, None) if !self.own_audience => Some(Question::Direct),
            (Some(Answer::Accepted(identity)), _) if identity.is_some() || !self.wants_identity => None,
            (_, None) => Some(Question::TokenReview),
            (Some(Answer::Rejected), _) if self.control.is_none() && self.verdict() == Verdict::Unjudged => {
                Some(Question::Control)
            }
            _ => None,
        }
    }

    /// Fails if only a gateway has spoken of the token, which is no answer: there may be one later.
    pub fn take(&mut self, question: Question, answer: Answer) -> Result<(), Fault> {
        if question == Question::Direct {
            self.direct = Some(answer);
        } else {
            self.token_review = Some(answer);
        }
        match (&self.direct, self.next_question()) {
            (Some(Answer::Intercepted(fault)), None) if self.verdict() == Verdict::Unjudged => {
                Err(fault.clone())
            }
            _ => Ok(()),
        }
    }

    pub fn take_control(&mut self, bears_it_out: bool) {
        self.control = Some(bears_it_out);
    }

    pub fn verdict(&self) -> Verdict {
        match (&self.direct, &self.token_review) {
            (Some(Answer::Accepted(_)), _) | (_, Some(Answer::Accepted(_))) => Verdict::Accepted,
            (_, Some(Answer::Rejected)) => Verdict::Rejected,
            (Some(Answer::Rejected), _) if self.control == Some(true) => Verdict::Rejected,
            _ => Verdict::Unjudged,
        }
    }

    /// Whether the token got a 401 from someone, and nothing shows that it works.
    pub fn may_be_rejected(&self) -> bool {
        self.verdict() != Verdict::Accepted && self.answers().any(|answer| *answer == Answer::Rejected)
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
            Answer::Intercepted(fault) => return Some(format!("the token was answered with {fault}")),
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
        Err(Fault::answered(status, message))
    }

    /// The control, if it is asked, bears a 401 out.
    fn probe(control: Control, direct: &Reply, token_review: &Reply) -> Result<Review, Fault> {
        let token = Token::with_claims(&json!({"sub": ACCOUNT}));
        let mut review = Review::probe(&Credential { control, ..Credential::new(token.clone()) });
        while let Some(question) = review.next_question() {
            match question {
                Question::Direct => review.take(question, Answer::new(question, &token, direct.clone())?)?,
                Question::TokenReview => {
                    review.take(question, Answer::new(question, &token, token_review.clone())?)?
                }
                Question::Control => review.take_control(true),
            }
        }
        Ok(review)
    }

    #[test]
    fn a_gateways_answer_is_no_verdict_and_a_token_review_settles_it() {
        let similar = format!("User \"{ACCOUNT}-2\" cannot create");
        for direct in [status(401, ""), status(403, "denied"), status(403, &similar), user("gateway")] {
            let verdict = |token_review| probe(Control::None, &direct, &token_review).unwrap().verdict();
            assert_eq!([verdict(user(ACCOUNT)), verdict(Ok(None))], [Accepted, Rejected], "{direct:?}");
            assert_eq!(verdict(user("gateway")), Unjudged, "{direct:?}");

            let review = probe(Control::None, &direct, &status(403, "")).unwrap();
            assert_eq!((review.verdict(), review.is_control()), (Unjudged, false));
            assert!(review.obstacle().contains("as a gateway"), "{}", review.obstacle());
        }
    }

    #[test]
    fn the_servers_own_answer_needs_no_token_review() {
        let never_asked = status(500, "");
        for direct in [user(ACCOUNT), status(403, &format!("User \"{ACCOUNT}\" cannot create"))] {
            let review = probe(Control::None, &direct, &never_asked).unwrap();
            assert_eq!((review.verdict(), review.is_control()), (Accepted, true));
        }
    }

    #[test]
    fn a_control_bears_a_401_out_only_where_no_token_review_can_be_had() {
        for control in [Control::Seen, Control::Caller] {
            let verdict =
                |token_review| probe(control.clone(), &status(401, ""), &token_review).unwrap().verdict();
            assert_eq!([verdict(status(403, "")), verdict(user(ACCOUNT))], [Rejected, Accepted]);
        }
    }

    #[test]
    fn a_gateways_own_page_is_no_answer_unless_a_token_review_gives_one() {
        let page = Err(Fault::intercepted(403, "HTTP 403"));
        assert_eq!(probe(Control::Seen, &page, &user(ACCOUNT)).unwrap().verdict(), Accepted);
        assert!(probe(Control::Seen, &page, &status(403, "")).is_err());
        assert!(probe(Control::Seen, &status(401, ""), &page).is_err());
    }

    #[test]
    fn a_failure_and_the_callers_own_401_are_no_answer() {
        assert!(probe(Control::Seen, &status(503, ""), &Ok(None)).is_err());
        assert!(probe(Control::None, &status(401, ""), &status(401, "")).is_err());
    }
}
