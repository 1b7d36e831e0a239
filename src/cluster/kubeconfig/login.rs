//! Turns a kubeconfig's user into a client, and renews the credential when it expires.

use std::{error::Error, fs, io, sync::Arc};

use base64::{Engine, prelude::BASE64_STANDARD};
use chrono::{TimeDelta, Utc};
use http::Request;
use kube::{
    Client, Config,
    client::{AuthError, Body},
    config::AuthProviderConfig,
};
use rustls::CertificateError;
use secrecy::ExposeSecret;
use tokio::sync::Mutex;
use tower::BoxError;

use super::plugin;
use crate::{
    cluster::errors::{causes, certificate_error},
    time::Time,
};

struct Login {
    client: Client,
    expires_at: Option<Time>,
}

/// A client that logs in again when its credential expires.
pub async fn log_in(config: Config) -> Result<Client, BoxError> {
    let login = log_in_once(config.clone()).await?;
    if login.expires_at.is_none() {
        return Ok(login.client);
    }
    let namespace = config.default_namespace.clone();
    let (config, login) = (Arc::new(config), Arc::new(Mutex::new(login)));
    let send = move |request: Request<Body>| {
        // A task of its own, so that a prompt outlasts the deadline of the call that began it.
        let client = tokio::spawn(current_client(config.clone(), login.clone()));
        async move { Ok::<_, BoxError>(client.await??.send(request).await?) }
    };
    Ok(Client::new(tower::service_fn(send), namespace))
}

async fn current_client(config: Arc<Config>, login: Arc<Mutex<Login>>) -> Result<Client, BoxError> {
    let mut login = login.lock().await;
    if login.expires_at.is_some_and(|expires_at| expires_at <= Utc::now()) {
        match log_in_once(Config::clone(&config)).await {
            Ok(renewed) => *login = renewed,
            // The file may be half written.
            Err(_) if config.auth_info.token_file.is_some() => {}
            Err(cause) => return Err(cause),
        }
    }
    Ok(login.client.clone())
}

/// Resolves the credential before kube gets it, since kube does not trim a token file, panics on a token that
/// is no valid header, and runs a plugin three times.
async fn log_in_once(mut config: Config) -> Result<Login, BoxError> {
    let (user, mut expires_at) = (&mut config.auth_info, None);
    if let Some(path) = user.token_file.take() {
        match read_token(&path) {
            Ok(token) => user.token = Some(token.into()),
            Err(_) if user.token.is_some() => {}
            Err(error) => return Err(format!("cannot read the tokenFile {path}: {error}").into()),
        }
        expires_at = Some(Utc::now() + TimeDelta::minutes(1));
    }
    let has_certificate = user.client_certificate.is_some() || user.client_certificate_data.is_some();
    let has_credential = user.token.is_some() || user.username.is_some() || has_certificate;
    if let Some(exec) = user.exec.take().filter(|_| !has_credential) {
        let status = tokio::task::spawn_blocking(move || plugin::run(&exec)).await??;
        let field = |name: &str| status[name].as_str().filter(|text| !text.is_empty());
        user.token = field("token").map(Into::into);
        user.client_certificate_data = field("clientCertificateData").map(|pem| BASE64_STANDARD.encode(pem));
        user.client_key_data = field("clientKeyData").map(|pem| BASE64_STANDARD.encode(pem).into());
        // A credential that has expired already serves for a moment, or each call would prompt.
        let expiry = field("expirationTimestamp").and_then(|at| at.parse::<Time>().ok());
        expires_at = expiry.map(|at| at.max(Utc::now() + TimeDelta::seconds(10)));
    }
    if user.token.as_ref().is_some_and(|token| token.expose_secret().contains(|c| !matches!(c, ' '..='~'))) {
        return Err("the token has a line break, or another character that no token has: remove that".into());
    }
    if let Some(provider) = &mut user.auth_provider {
        complete_oidc(provider)?;
    }
    match Client::try_from(config) {
        Ok(client) => Ok(Login { client, expires_at }),
        Err(error) if webpki_error(&error) == Some(&webpki::Error::UnsupportedCertVersion) => {
            Err(V1_CERTIFICATE.into())
        }
        Err(error) => Err(error.into()),
    }
}

const V1_CERTIFICATE: &str = "the client certificate is X.509 v1, which rustls does not read: use a token, or \
    have its key signed again as v3, which `openssl x509 -req` does with -extfile";

fn read_token(path: &str) -> io::Result<String> {
    let token = fs::read_to_string(path)?.trim_start_matches('\u{feff}').trim().to_owned();
    if token.is_empty() { Err(io::Error::other("it is empty")) } else { Ok(token) }
}

/// kube needs two settings that client-go does without.
fn complete_oidc(AuthProviderConfig { name, config, .. }: &mut AuthProviderConfig) -> Result<(), String> {
    /// Its claims are `{"exp":0}`.
    const EXPIRED: &str = "e30.eyJleHAiOjB9.";
    if name != "oidc" {
        return Err(format!("kubectl has no auth-provider {name} any more: use your cloud's exec plugin"));
    }
    config.entry("id-token".to_owned()).or_insert_with(|| EXPIRED.to_owned());
    config.entry("client-secret".to_owned()).or_default();
    if let Some(issuer) = config.get_mut("idp-issuer-url") {
        issuer.truncate(issuer.trim_end_matches('/').len());
    }
    Ok(())
}

/// A hint for a call that failed where kubectl's might have succeeded.
pub fn hint_for(error: &(dyn Error + 'static)) -> Option<&'static str> {
    if causes(error).any(|cause| matches!(cause.downcast_ref(), Some(AuthError::Oidc(_)))) {
        return Some(
            "your OIDC id-token could not be refreshed: run `kubectl auth whoami`, which saves a new one",
        );
    }
    let has_wrong_ca = certificate_error(error) == Some(&CertificateError::UnknownIssuer)
        || webpki_error(error) == Some(&webpki::Error::CaUsedAsEndEntity);
    has_wrong_ca.then_some(
        "set the kubeconfig's certificate-authority to the CA that signed the server's certificate, and not \
         to that certificate itself",
    )
}

/// A flaw of a certificate for which rustls has no variant of its own.
fn webpki_error<'a>(error: &'a (dyn Error + 'static)) -> Option<&'a webpki::Error> {
    match certificate_error(error)? {
        CertificateError::Other(other) => other.0.downcast_ref(),
        _ => None,
    }
}
