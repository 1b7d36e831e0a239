//! What a failed call says, in words that are safe to show.

use std::{error::Error, io};

use rustls::CertificateError;

use crate::{api::names::shorten, text};

const MAX_FAULT_LENGTH: usize = 700;

/// The error and all that it wraps. The `source` of an I/O error passes over the error inside it.
pub(super) fn causes<'a>(
    error: &'a (dyn Error + 'static),
) -> impl Iterator<Item = &'a (dyn Error + 'static)> {
    std::iter::successors(Some(error), |&error| match error.downcast_ref().and_then(io::Error::get_ref) {
        Some(inner) => Some(inner),
        None => error.source(),
    })
}

/// Why rustls refused a certificate, if that is the cause.
pub(super) fn certificate_error<'a>(error: &'a (dyn Error + 'static)) -> Option<&'a CertificateError> {
    causes(error).find_map(|cause| match cause.downcast_ref() {
        Some(rustls::Error::InvalidCertificate(flaw)) => Some(flaw),
        _ => None,
    })
}

/// The error for a closed connection depends on a race. All such errors get one wording, or each status that
/// quotes one would be written again and again.
pub(super) fn root_cause(error: &(dyn Error + 'static)) -> String {
    use io::ErrorKind::{BrokenPipe, ConnectionAborted, ConnectionReset, UnexpectedEof};
    let mut kinds = causes(error).filter_map(|cause| cause.downcast_ref().map(io::Error::kind));
    if kinds.any(|kind| matches!(kind, BrokenPipe | ConnectionAborted | ConnectionReset | UnexpectedEof)) {
        return "the connection was closed".to_owned();
    }
    causes(error).last().unwrap_or(error).to_string()
}

/// Makes text from the cluster safe for a message; all such text goes through here. The server, or an
/// admission webhook, may quote a token that it was sent, so whatever looks like base64 is left out.
pub fn printable(text: &str) -> String {
    let is_base64 = |c: char| c.is_ascii_alphanumeric() || "+/-_=".contains(c);
    let pieces = text.split_inclusive(|c| !is_base64(c)).map(|piece| {
        let run = piece.trim_end_matches(|c| !is_base64(c));
        let is_encoded =
            run.len() >= 40 && run.matches(|c: char| c.is_ascii_uppercase()).count() * 6 > run.len();
        if is_encoded { piece.replacen(run, "[withheld]", 1) } else { piece.to_owned() }
    });
    shorten(&text::plain(&pieces.collect::<String>()), MAX_FAULT_LENGTH)
}
