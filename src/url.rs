//! The address of an API server, and of a proxy on the way to it.

use std::fmt;

use http::Uri;

use crate::api::rules::message;

/// Whether the text is an https URL with a host. A user, a query or a fragment is refused: each may carry a
/// credential, and an address is copied into targets and messages.
pub fn is_plain_https(url: &str) -> bool {
    url.starts_with("https://")
        && !url.contains(['@', '?', '#'])
        && url.parse::<Uri>().is_ok_and(|uri| uri.host().is_some_and(|host| !host.is_empty()))
}

/// A proxy's address. It has no user or password, so it can be stored, delivered and printed.
#[derive(Clone, Debug, Eq, PartialEq)]
pub struct ProxyUrl {
    pub protocol: ProxyProtocol,
    authority: String,
}

#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum ProxyProtocol {
    /// HTTP's CONNECT.
    Http,
    /// The proxy resolves the server's name, as it does for kubectl.
    Socks5,
}

impl ProxyUrl {
    /// The error quotes nothing of the text.
    pub fn parse(text: &str) -> Result<Self, &'static str> {
        let parse = || {
            let (scheme, authority) = text.trim().trim_end_matches('/').split_once("://")?;
            let is_plain = authority.chars().all(|c| c.is_ascii_alphanumeric() || "-._:[]".contains(c));
            let url: Uri = format!("http://{authority}").parse().ok().filter(|_| is_plain)?;
            let has_port = url.host().filter(|host| !host.is_empty())? != authority;
            let protocol = match (scheme.to_ascii_lowercase().as_str(), url.port_u16()) {
                ("http", port) if port.is_some() || !has_port => ProxyProtocol::Http,
                ("socks5" | "socks5h", Some(_)) => ProxyProtocol::Socks5,
                _ => return None,
            };
            Some(Self { protocol, authority: authority.to_owned() })
        };
        parse().ok_or(message::PROXY)
    }

    /// In its usual spelling, or nothing if it may have a password.
    pub fn for_targets(text: &str) -> Option<String> {
        Self::parse(text).ok().map(|url| url.to_string())
    }

    pub fn uri(&self) -> Uri {
        self.to_string().parse().unwrap_or_default()
    }
}

/// As every consumer takes it: Argo CD and older kubectls do not know `socks5h`.
impl fmt::Display for ProxyUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.protocol {
            ProxyProtocol::Http => write!(f, "http://{}", self.authority),
            ProxyProtocol::Socks5 => write!(f, "socks5://{}", self.authority),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_proxy_is_http_or_socks_and_carries_no_credential() {
        for (text, expected) in [
            (" HTTP://proxy.example:3128/\n", "http://proxy.example:3128"),
            ("http://proxy", "http://proxy"),
            ("http://[::1]", "http://[::1]"),
            ("socks5h://[::1]:1080", "socks5://[::1]:1080"),
        ] {
            assert_eq!(ProxyUrl::parse(text).unwrap().to_string(), expected);
        }
        for text in [
            "",
            "proxy:3128",
            "http://",
            "http://:1",
            "http://a:99999",
            "http://user:secret",
            "http://u:p@a:1",
            "http://a/b",
            "http://a?b",
            "https://a",
            "socks5://a",
            "socks4://a:1",
        ] {
            assert_eq!(ProxyUrl::parse(text), Err(message::PROXY), "{text}");
        }
    }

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
