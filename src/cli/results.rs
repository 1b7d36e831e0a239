//! Shows what came of a request, for each rotation.

use super::{
    output::{self, Grade, Output, Styled},
    retired,
};
use crate::workflows::{
    Error,
    request::{Detail, OPEN_WATCHES, RotationResult},
};

/// Fails unless every result is good.
pub fn print(output: &Output, results: &[RotationResult]) -> Result<(), Error> {
    print_with(output, results, None)
}

/// Like [`print`], and says once what no revocation ends.
pub fn print_revocations(output: &Output, results: &[RotationResult]) -> Result<(), Error> {
    print_with(output, results, results.iter().any(RotationResult::has_revoked).then_some(OPEN_WATCHES))
}

pub fn render(results: &[RotationResult]) -> Styled {
    let on_one_cluster = |results: &[RotationResult]| {
        let title =
            results[0].server.as_ref().map(|server| Styled::line(format!("On the cluster {server}:")));
        title.into_iter().chain(results.iter().map(render_one)).collect::<Styled>()
    };
    results.chunk_by(|one, next| one.server == next.server).map(on_one_cluster).collect()
}

fn render_one(result: &RotationResult) -> Styled {
    let proof = retired::table(result.proof.iter().map(|record| (None, record)), false);
    let details = result.details.iter().map(|detail| match detail {
        Detail::Fact(text) => Styled::line(text),
        Detail::Warning(text) => Grade::Warning.line(text),
    });
    let grade = if result.is_good() { Grade::Passed } else { Grade::Failed };
    grade.line(&format!("{}: {}", result.rotation, result.message))
        + (proof + details.collect::<Styled>()).indented()
}

fn print_with(output: &Output, results: &[RotationResult], caveat: Option<&str>) -> Result<(), Error> {
    let last_line = caveat.map(|caveat| Grade::Warning.line(caveat));
    output.print(&results, || render(results) + last_line.unwrap_or_default())?;
    if let Some(caveat) = caveat.filter(|_| output.encoding.is_some()) {
        output::warn(caveat);
    }
    Error::unless(results.iter().all(RotationResult::is_good))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::{api::names::ObjectKey, workflows::request::RequestState};

    #[test]
    fn results_are_grouped_by_cluster_with_their_proofs() {
        let record = json!({
            "revision": 2, "issuedAt": "2030-01-01T00:00:00Z", "expiresAt": "2030-01-02T00:00:00Z", "cause": "RevokeRequested",
            "outcome": "Revoked", "markerDeletedAt": "2030-01-01T08:00:00Z", "rejectedAt": "2030-01-01T08:00:12Z",
        });
        let key = |name| ObjectKey::new("ci", name);
        let mut revoked = RotationResult::of_proof(
            &key("deployer"),
            "the markers are deleted",
            vec![serde_json::from_value(record).unwrap()],
        );
        revoked.details = vec![
            Detail::Fact("every target holds revision 3".to_owned()),
            Detail::Warning("Secret ci/deployer-token is taken by env in Pod runner".to_owned()),
        ];
        let on = |server: &str, result| RotationResult {
            server: Some(format!("https://{server}.example.com")),
            ..result
        };
        let results = [
            on("hub", revoked),
            on("hub", RotationResult::new(&key("builder"), RequestState::Done, "resumed")),
            on(
                "prod",
                RotationResult::new(
                    &key("argocd"),
                    RequestState::TimedOut,
                    "timed out: waiting for the operator",
                ),
            ),
        ];
        insta::assert_snapshot!(anstream::adapter::strip_str(&render(&results).to_string()));
    }
}
