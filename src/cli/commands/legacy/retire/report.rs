//! What came of retiring each token.

use serde::Serialize;

use crate::{
    api::{Outcome, names::ObjectKey},
    cli::{
        aftermath::OPEN_WATCHES,
        output::{self, Grade, Output, Styled},
        report::RequestState,
    },
    cluster::Cluster,
    legacy::{Retirement, Tombstone},
    time::{Time, stamp},
    workflows::Error,
};

pub const TOKEN_LOST: &str = "the token is not at hand to be probed";
pub const NOT_FINAL: &str = "a retired token is dead while its tombstone, the empty Secret under its name, stands: do \
                         not delete that. Only deleting and recreating the ServiceAccount is final";

#[derive(Serialize)]
pub struct Report {
    #[serde(flatten)]
    secret: ObjectKey,
    server: String,
    result: RequestState,
    message: String,
    /// Absent if there is no tombstone.
    #[serde(flatten)]
    retirement: Option<Retirement>,
}

impl Report {
    pub fn failure(cluster: &Cluster, secret: &ObjectKey, message: String) -> Self {
        Self {
            secret: secret.clone(),
            server: cluster.url(),
            result: RequestState::Failed,
            message,
            retirement: None,
        }
    }

    /// `obstacle` is why the token was not judged.
    pub fn new(
        cluster: &Cluster,
        Tombstone { key, retirement, .. }: Tombstone,
        obstacle: Option<String>,
    ) -> Self {
        let outcome = &retirement.outcome;
        let message = match (retirement.is_proven(), retirement.last_accepted_at) {
            (true, _) => "its token is retired, and the proof is in".to_owned(),
            (false, Some(_)) if *outcome == Outcome::StillAccepted => format!(
                "{outcome}: its tombstone stands, but the token still worked. An API server with \
                 --service-account-lookup=false never looks at the Secret: only a new signing key ends the token there"
            ),
            (false, _) => format!(
                "{outcome}: its tombstone stands, but there is no proof, since {}",
                obstacle.as_deref().unwrap_or("the token was not seen rejected in time")
            ),
        };
        let result = if retirement.is_proven() { RequestState::Done } else { RequestState::Failed };
        Self { secret: key, server: cluster.url(), result, message, retirement: Some(retirement) }
    }

    /// For a token that an earlier run has retired.
    pub fn as_recorded(cluster: &Cluster, tombstone: Tombstone) -> Self {
        let report = Self::new(cluster, tombstone, Some(TOKEN_LOST.to_owned()));
        Self { message: format!("as its tombstone records: {}", report.message), ..report }
    }

    pub fn into_rejection(self) -> Result<Time, String> {
        self.retirement
            .filter(Retirement::is_proven)
            .and_then(|retirement| retirement.rejected_at)
            .ok_or(self.message)
    }

    fn render(&self) -> Styled {
        let grade = if self.result == RequestState::Done { Grade::Passed } else { Grade::Failed };
        let evidence = self.retirement.iter().flat_map(|retirement| {
            [
                ("tombstone made", Some(retirement.retired_at)),
                ("last accepted", retirement.last_accepted_at),
                ("rejected", retirement.rejected_at),
            ]
        });
        let rows = evidence.filter_map(|(label, time)| Some(vec![label.into(), stamp(time?).into()]));
        grade.line(&format!("Secret {} on the cluster {}: {}", self.secret, self.server, self.message))
            + Styled::table(rows).indented()
    }
}

/// Fails unless every token is proven dead.
pub fn print(output: &Output, reports: &[Report]) -> Result<(), Error> {
    let has_retired = reports.iter().any(|report| report.retirement.is_some());
    let has_proof = reports.iter().any(|report| report.result == RequestState::Done);
    let caveats = [has_proof.then_some(NOT_FINAL), has_retired.then_some(OPEN_WATCHES)].into_iter().flatten();
    let caveats: Styled = caveats.map(|caveat| Grade::Warning.line(caveat)).collect();
    output.print(&reports, || reports.iter().map(Report::render).collect::<Styled>() + caveats.clone())?;
    if output.encoding.is_some() {
        output::prompt(caveats);
    }
    Error::unless(reports.iter().all(|report| report.result == RequestState::Done))
}
