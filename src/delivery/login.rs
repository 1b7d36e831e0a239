//! A server and a credential that someone has stored in a Secret. Only what is written in the Secret is used: no
//! program is run, no file is read, and no other server or proxy is contacted.

use super::{
    Address, Hidden, Server, StoredSecret,
    argocd::CONFIG,
    document::{Document, Kind, OtherCredential, decode_base64},
    receipt::WITHDRAWN,
};
use crate::{token::Token, url::is_plain_https};

#[derive(Clone, Debug, Eq, PartialEq)]
pub struct StoredLogin {
    /// Its URL is plain https.
    pub server: Server,
    pub credential: StoredCredential,
}

#[derive(Clone, Debug, Eq, PartialEq)]
pub enum StoredCredential {
    Token(Hidden),
    /// Both in PEM.
    Certificate {
        chain: Hidden,
        key: Hidden,
    },
}

/// Why a Secret gives no login. It displays as what follows the Secret's name, and quotes nothing of it.
#[derive(Clone, Copy, Debug, Eq, PartialEq, thiserror::Error)]
pub enum NoLogin {
    #[error("stores no credential")]
    NoCredential,
    #[error("logs in by a plugin (execProviderConfig, awsAuthConfig), and so stores no credential")]
    Plugin,
    #[error("has a password or names a file, where only a token or a client certificate is used")]
    OtherCredential,
    #[error("has settings that cannot be parsed")]
    Unreadable,
    #[error("has a client certificate or a key that is missing, or not in base64")]
    BrokenCertificate,
    #[error(
        "has a kubeconfig with {0}, and only an inline CA with an inline token or client certificate is used"
    )]
    Setting(&'static str),
    #[error("has a kubeconfig whose current-context names none of its clusters")]
    NoContext,
    #[error("has no https server")]
    NotHttps,
    #[error("skips the verification of its server, and a credential is sent to no such server")]
    Unverified,
    #[error("reaches its server through a proxy")]
    Proxied,
    #[error("has a proxyUrl with a login, or of a kind other than http and socks5")]
    UnusableProxy,
}

impl StoredLogin {
    /// From one of Argo CD's cluster Secrets.
    pub fn of_argocd(secret: &StoredSecret) -> Result<Self, NoLogin> {
        let document = Document::read(Kind::ArgoCD, secret, CONFIG).map_err(|_| NoLogin::Unreadable)?;
        Self::of(&document.ok_or(NoLogin::NoCredential)?)
    }

    /// From a kubeconfig's current context, or its only one. Its other contexts are never used.
    pub fn of_kubeconfig(secret: &StoredSecret, key: &str) -> Result<Self, NoLogin> {
        let document = Document::read(Kind::Kubeconfig, secret, key).map_err(|_| NoLogin::Unreadable)?;
        let document = document.ok_or(NoLogin::NotHttps)?;
        match document.unusable_setting(document.current_connection().ok_or(NoLogin::NoContext)?) {
            Some(setting) => Err(NoLogin::Setting(setting)),
            None => Self::of(&document),
        }
    }

    /// From the document's first connection, which in a kubeconfig is the current context's.
    fn of(document: &Document) -> Result<Self, NoLogin> {
        let connection = document.connections.first().ok_or(NoLogin::NoCredential)?;
        let others = document.other_credentials(connection);
        let token = document.token(connection).map(str::trim).filter(|token| *token != WITHDRAWN);
        let credential = match (&others[..], token) {
            _ if others.contains(&OtherCredential::Plugin) => return Err(NoLogin::Plugin),
            // The API server looks at a certificate before a token.
            ([OtherCredential::ClientCertificate], _) => {
                let decode = |data: Option<&str>| decode_base64(data?).map(Hidden::new);
                let [chain, key] = document.client_certificate(connection).map(decode);
                let (chain, key) = chain.zip(key).ok_or(NoLogin::BrokenCertificate)?;
                StoredCredential::Certificate { chain, key }
            }
            ([], Some(token)) => StoredCredential::Token(Hidden::new(token)),
            ([], None) => return Err(NoLogin::NoCredential),
            _ => return Err(NoLogin::OtherCredential),
        };
        let server = Server { url: connection.address.to_string(), ..document.server(connection) };
        if !is_plain_https(&server.url) {
            return Err(NoLogin::NotHttps);
        }
        if !document.takes_a_ca(connection) {
            return Err(NoLogin::Unverified);
        }
        match document.kind {
            _ if !document.has_proxy(connection) => {}
            // Argo CD runs beside the hub, so its way there is the hub's too. A kubeconfig's may be anyone's.
            Kind::ArgoCD if server.proxy_url.is_some() => {}
            Kind::ArgoCD => return Err(NoLogin::UnusableProxy),
            Kind::Kubeconfig => return Err(NoLogin::Proxied),
        }
        Ok(Self { server, credential })
    }

    pub fn address(&self) -> Address {
        Address::of(&self.server.url)
    }

    /// The credential, if it is a ServiceAccount's token.
    pub fn token(&self) -> Option<Token> {
        let StoredCredential::Token(token) = &self.credential else { return None };
        Token::parse(str::from_utf8(token.expose()).ok()?).ok().filter(|it| it.claims().account().is_some())
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::{NoLogin::*, *};

    fn read(server: &str, config: &Value) -> Result<StoredLogin, NoLogin> {
        let data = [("server", server.to_owned()), ("config", config.to_string())];
        let data = data.into_iter().map(|(key, value)| (key.to_owned(), Hidden::new(value))).collect();
        StoredLogin::of_argocd(&StoredSecret { data, ..StoredSecret::default() })
    }

    #[test]
    fn only_the_server_and_an_inline_credential_are_read_and_a_certificate_goes_before_a_token() {
        let tls = json!({"insecure": false, "caData": "Q0E=", "serverName": "api"});
        let login =
            read("HTTPS://u:p@Prod:443/?team=a\n", &json!({"bearerToken": "t\n", "tlsClientConfig": tls}));
        let Ok(StoredLogin { server, credential }) = login else { panic!("{login:?}") };
        assert_eq!(
            (&*server.url, server.ca.as_deref(), server.tls_name.as_deref()),
            ("https://prod", Some("CA"), Some("api"))
        );
        assert_eq!(credential, StoredCredential::Token(Hidden::new("t")));

        let proxied = read("https://prod", &json!({"bearerToken": "t", "proxyUrl": "socks5://proxy:1080/"}));
        assert_eq!(proxied.unwrap().server.proxy_url.as_deref(), Some("socks5://proxy:1080"));

        let both =
            json!({"bearerToken": "t", "tlsClientConfig": {"certData": "Q0VS\nVA==", "keyData": "S0VZ"}});
        assert_eq!(
            read("https://prod", &both).unwrap().credential,
            StoredCredential::Certificate { chain: Hidden::new("CERT"), key: Hidden::new("KEY") }
        );
    }

    #[test]
    fn anything_else_is_refused_by_its_name() {
        for (config, expected) in [
            (json!({}), NoCredential),
            (json!({"tlsClientConfig": {"insecure": true}}), NoCredential),
            (json!({"bearerToken": WITHDRAWN}), NoCredential),
            (json!({"bearerToken": "t", "execProviderConfig": {"command": "login"}}), Plugin),
            (json!({"awsAuthConfig": {"clusterName": "prod"}}), Plugin),
            (json!({"username": "admin", "password": "p"}), OtherCredential),
            (json!("bearerToken: t"), Unreadable),
            (json!({"tlsClientConfig": {"certData": "Q0E="}}), BrokenCertificate),
            (json!({"tlsClientConfig": {"certData": "Q0E=", "keyData": "-----BEGIN"}}), BrokenCertificate),
            (json!({"bearerToken": "t", "tlsClientConfig": {"insecure": true}}), Unverified),
            (json!({"bearerToken": "t", "proxyUrl": "http://u:p@proxy"}), UnusableProxy),
        ] {
            assert_eq!(read("https://prod", &config), Err(expected), "{config}");
        }
        for server in ["", "http://prod", "https://a b"] {
            assert_eq!(read(server, &json!({"bearerToken": "t"})), Err(NotHttps), "{server}");
        }
    }
}
