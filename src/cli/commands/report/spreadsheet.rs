//! The tokens as CSV.

use std::io::{self, Write};

use crate::{audit::trail::period::TokenLife, text::plain, time::stamp};

type Column = (&'static str, fn(&TokenLife<'_>) -> String);

const COLUMNS: [Column; 20] = [
    ("namespace", |token| token.namespace.to_owned()),
    ("rotation", |token| token.rotation.to_owned()),
    ("cluster", |token| or_empty(token.cluster)),
    ("serviceAccount", |token| or_empty(token.service_account)),
    ("revision", |token| token.revision.to_string()),
    ("credentialID", |token| or_empty(token.credential_id)),
    ("issuedAt", |token| stamp(token.issued_at)),
    ("expiresAt", |token| stamp(token.expires_at)),
    ("check", |token| or_empty(token.check)),
    ("cause", |token| or_empty(token.cause)),
    ("outcome", |token| token.outcome.to_string()),
    ("markerDeletedAt", |token| or_empty(token.marker_deleted_at.map(stamp))),
    ("lastAcceptedAt", |token| or_empty(token.last_accepted_at.map(stamp))),
    ("rejectedAt", |token| or_empty(token.rejected_at.map(stamp))),
    ("probes", |token| or_empty(token.probes)),
    ("requestedBy", |token| or_empty(token.requester.and_then(|requester| requester.user.as_ref()))),
    ("requesterVerified", |token| or_empty(token.requester.map(|requester| requester.verified))),
    ("reason", |token| or_empty(token.requester.and_then(|requester| requester.reason.as_ref()))),
    ("exceptions", |token| token.exceptions.join("; ")),
    ("serviceAccountNamespace", |token| or_empty(token.service_account_namespace)),
];

pub fn write<'a>(out: impl Write, tokens: impl Iterator<Item = TokenLife<'a>>) -> io::Result<()> {
    let mut csv = csv::Writer::from_writer(out);
    csv.write_record(COLUMNS.map(|(title, _)| title))?;
    for token in tokens {
        csv.write_record(COLUMNS.map(|(_, value)| as_text(&value(&token))))?;
    }
    csv.flush()
}

fn or_empty(value: Option<impl ToString>) -> String {
    value.map(|value| value.to_string()).unwrap_or_default()
}

/// A spreadsheet runs a cell that begins like a formula, unless an apostrophe comes first. In many languages it
/// also begins a new cell at each semicolon.
fn as_text(text: &str) -> String {
    let is_formula = |part: &str| {
        part.trim_start_matches([' ', '"']).starts_with(['=', '+', '-', '@', '＝', '＋', '－', '＠'])
    };
    let guarded = |part: &str| if is_formula(part) { format!("'{part}") } else { part.to_owned() };
    plain(text).split(';').map(guarded).collect::<Vec<_>>().join(";")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cell_is_never_a_formula() {
        for (text, cell) in
            [("=1+1", "'=1+1"), ("\t@SUM(A1)", "' @SUM(A1)"), ("a;-2", "a;'-2"), ("a=b, c", "a=b, c")]
        {
            assert_eq!(as_text(text), cell);
        }
    }
}
