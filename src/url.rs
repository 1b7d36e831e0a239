//! The address of an API server.

use http::Uri;

/// Whether the text is an https URL with a host. A user, a query or a fragment is refused: each may carry a
/// credential, and an address is copied into targets and messages.
pub fn is_plain_https(url: &str) -> bool {
    url.starts_with("https://")
        && !url.contains(['@', '?', '#'])
        && url.parse::<Uri>().is_ok_and(|uri| uri.host().is_some_and(|host| !host.is_empty()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_is_https_with_a_host_and_carries_no_credential() {
        for url in ["https://a.example", "https://[::1]:6443", "https://a.example/k8s/c-1/"] {
            assert!(is_plain_https(url), "{url}");
        }
        for url in [
            "a:6443",
            "http://a",
            "https://",
            "https://:1",
            "https://u:p@a",
            "https://a/?t=1",
            "https://a/#t",
        ] {
            assert!(!is_plain_https(url), "{url}");
        }
    }
}
