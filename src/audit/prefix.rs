//! The text that stands before a log line's JSON.

/// Splits a line before its JSON. `kubectl logs --prefix --timestamps` and container runtimes write text there.
pub fn split_prefix(line: &[u8]) -> (&[u8], &[u8]) {
    line.split_at(line.iter().position(|&byte| byte == b'{').unwrap_or(line.len()))
}
