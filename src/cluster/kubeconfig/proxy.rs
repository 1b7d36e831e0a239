//! Chooses the proxy for a server, as Go's HTTP client does.

use std::net::IpAddr;

use http::{Uri, uri::Authority};
use hyper_util::client::proxy::matcher::Matcher;

/// `named` is the kubeconfig's `proxy-url`, and `variable` reads the environment. An error does not quote the URL,
/// which may have a password.
pub fn choose(
    named: Option<&str>,
    server: &Uri,
    variable: impl Fn(&str) -> Option<String>,
) -> Result<Option<Uri>, String> {
    let variable = |name: &str| {
        [name, &name.to_lowercase()].into_iter().filter_map(&variable).find(|value| !value.trim().is_empty())
    };
    let name = if server.scheme_str() == Some("https") { "HTTPS_PROXY" } else { "HTTP_PROXY" };
    let (source, text) = match (named, variable(name)) {
        (Some(url), _) => ("proxy-url", url.to_owned()),
        (None, Some(url)) if !is_exempt(server, &variable("NO_PROXY").unwrap_or_default()) => (name, url),
        _ => return Ok(None),
    };
    let url =
        if text.contains("://") { text.trim().parse() } else { format!("http://{}", text.trim()).parse() };
    match url.as_ref().map(|url: &Uri| (url.scheme_str(), url.port_u16())) {
        Ok((Some("socks5" | "socks5h"), _)) if text.contains('@') => Err(format!(
            "{source} has a SOCKS login, which we cannot send: use an HTTP proxy, or a tunnel such as `ssh -D`"
        )),
        Ok((Some("socks5" | "socks5h"), None)) => {
            Err(format!("{source} has no port: add one, such as :1080"))
        }
        Ok((Some("http" | "https" | "socks5" | "socks5h"), _)) => Ok(url.ok()),
        _ => Err(format!("{source} is not a proxy's URL: write it with http://, https:// or socks5://")),
    }
}

/// The matcher follows curl, so Go's ports and wildcards are put into its terms.
fn is_exempt(server: &Uri, no_proxy: &str) -> bool {
    let host = server.host().unwrap_or_default().trim_matches(['[', ']']);
    let port = server.port_u16().unwrap_or(if server.scheme_str() == Some("https") { 443 } else { 80 });
    let entries = no_proxy.split(',').map(str::trim).filter_map(|entry| {
        let entry = match entry.parse::<Authority>().ok().and_then(|address| address.port_u16()) {
            Some(named) if named != port => return None,
            Some(_) => entry.rsplit_once(':')?.0.trim_matches(['[', ']']),
            None => entry,
        };
        match entry.trim_start_matches('*') {
            "" if entry == "*" => Some(host),
            // A leading dot stands for subdomains only.
            domain if domain.starts_with('.') => {
                Some(domain).filter(|_| !domain[1..].eq_ignore_ascii_case(host))
            }
            _ => Some(entry),
        }
    });
    let matcher = Matcher::builder().all("http://proxy").no(entries.collect::<Vec<_>>().join(",")).build();
    let is_loopback = host == "localhost" || host.parse().is_ok_and(|ip: IpAddr| ip.is_loopback());
    is_loopback || matcher.intercept(server).is_none()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn chosen(named: Option<&str>, server: &str, variables: &[(&str, &str)]) -> Option<String> {
        let variable =
            |name: &str| variables.iter().find(|(key, _)| *key == name).map(|(_, value)| value.to_string());
        choose(named, &server.parse().unwrap(), variable).unwrap().map(|url| url.to_string())
    }

    #[test]
    fn no_proxy_is_read_as_go_reads_it() {
        for (server, no_proxy, is_direct) in [
            ("api.k8s.example:6443", "other.example,,", false),
            ("api.k8s.example:6443", " a b , K8S.example ,", true),
            ("api.k8s.example:6443", "8s.example", false),
            ("api.k8s.example:6443", "*.k8s.example:6443", true),
            ("api.k8s.example:6443", "api.k8s.example:443", false),
            ("api.k8s.example", "api.k8s.example:443", true),
            ("k8s.example", ".k8s.example,*.k8s.example", false),
            ("192.0.2.1:6443", "192.0.2.0/24", true),
            ("192.0.2.1:6443", "192.0.2.10,192.0.2.*", false),
            ("192.0.2.1:6443", "a,*", true),
            ("[2001:db8::1]:6443", "[2001:db8::1]:6443", true),
            ("[::1]:6443", "", true),
            ("localhost", "", true),
        ] {
            let variables = [("HTTPS_PROXY", "proxy:3128"), ("no_proxy", no_proxy)];
            let proxy = chosen(None, &format!("https://{server}"), &variables);
            assert_eq!(proxy.as_deref(), (!is_direct).then_some("http://proxy:3128/"), "{server} {no_proxy}");
        }
    }

    #[test]
    fn proxy_url_comes_first_and_then_the_variable_for_the_servers_scheme() {
        let variables =
            [("HTTPS_PROXY", ""), ("https_proxy", "a:1"), ("HTTP_PROXY", "b:1"), ("NO_PROXY", "near")];
        assert_eq!(chosen(None, "https://far", &variables).unwrap(), "http://a:1/");
        assert_eq!(chosen(None, "http://far", &variables).unwrap(), "http://b:1/");
        assert_eq!(chosen(Some("socks5://c:1"), "https://near", &variables).unwrap(), "socks5://c:1/");
    }
}
