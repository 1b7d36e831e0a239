//! What the hub shows to a remote cluster. It is read from a Secret's keys, never from a kubeconfig,
//! which could name a program to run or a file to send.

use std::sync::Arc;

use http::HeaderValue;
use rustls::{
    crypto::aws_lc_rs,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
    sign::CertifiedKey,
};

use crate::{delivery::StoredSecret, time::Time, token::Token};

const MAX_VALUE: usize = 32 * 1024;

#[derive(Clone)]
pub enum HubCredential {
    Bearer { header: HeaderValue, expires_at: Option<Time>, account_uid: Option<String> },
    Certificate(Arc<CertifiedKey>),
}

impl HubCredential {
    /// An error goes on from "the Secret", and quotes nothing of it.
    pub fn read(secret: &StoredSecret) -> Result<Self, &'static str> {
        let value = |key: &str| {
            let value = secret.data.get(key)?.expose();
            Some(value.strip_prefix("\u{feff}".as_bytes()).unwrap_or(value).trim_ascii())
                .filter(|value| !value.is_empty())
        };
        match ["token", "tls.crt", "tls.key"].map(value) {
            values if values.iter().flatten().any(|value| value.len() > MAX_VALUE) => {
                Err("has a credential of more than 32 KiB")
            }
            [Some(token), ..] => Self::bearer(token).ok_or("has more than one word under the key token"),
            [None, Some(chain), Some(key)] => Self::certificate(chain, key),
            _ => Err("has neither the key token, nor tls.crt and tls.key"),
        }
    }

    pub fn bearer(token: &[u8]) -> Option<Self> {
        let token = str::from_utf8(token).ok().filter(|_| token.iter().all(u8::is_ascii_graphic))?;
        let mut header = HeaderValue::try_from(format!("Bearer {token}")).ok()?;
        header.set_sensitive(true);
        let token = Token::parse(token).ok();
        let account = token.as_ref().and_then(|token| token.claims().kubernetes.serviceaccount.as_ref());
        let account_uid = account.map(|account| account.uid.clone());
        Some(Self::Bearer { header, expires_at: token.and_then(|token| token.expires_at()), account_uid })
    }

    fn certificate(chain: &[u8], key: &[u8]) -> Result<Self, &'static str> {
        let chain: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(chain).collect();
        let chain =
            chain.ok().filter(|chain| !chain.is_empty()).ok_or("has no PEM certificate in tls.crt")?;
        let key = PrivateKeyDer::from_pem_slice(key).map_err(|_| "has no PEM private key in tls.key")?;
        let pair = CertifiedKey::from_der(chain, key, &aws_lc_rs::default_provider());
        Ok(Self::Certificate(Arc::new(pair.map_err(|_| "has a tls.key that does not go with its tls.crt")?)))
    }

    /// Known only of a ServiceAccount's token.
    pub fn account_uid(&self) -> Option<&str> {
        match self {
            Self::Bearer { account_uid, .. } => account_uid.as_deref(),
            Self::Certificate(_) => None,
        }
    }

    /// Known only of a token that says so itself.
    pub fn expires_at(&self) -> Option<Time> {
        match self {
            Self::Bearer { expires_at, .. } => *expires_at,
            Self::Certificate(_) => None,
        }
    }
}

impl PartialEq for HubCredential {
    fn eq(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Bearer { header: one, .. }, Self::Bearer { header: other, .. }) => one == other,
            (Self::Certificate(one), Self::Certificate(other)) => one.cert == other.cert,
            _ => false,
        }
    }
}

#[cfg(test)]
mod tests {
    use testbed::Authority;

    use super::*;
    use crate::delivery::Hidden;

    fn read(data: &[(&str, &str)]) -> Result<HubCredential, &'static str> {
        let data =
            data.iter().map(|(key, value)| ((*key).to_owned(), Hidden::new(value.as_bytes()))).collect();
        HubCredential::read(&StoredSecret { data, ..StoredSecret::default() })
    }

    #[test]
    fn a_token_is_taken_as_an_editor_saved_it_and_any_other_content_is_refused_by_its_cause() {
        assert!(read(&[("token", "\u{feff}abc\r\n")]).ok() == HubCredential::bearer(b"abc"));
        let [one, other] = ["one", "other"].map(|name| Authority::new("ca").issue(name));
        assert!(read(&[("token", ""), ("tls.crt", &one.certificate), ("tls.key", &one.key)]).is_ok());
        for (data, cause) in [
            (vec![("kubeconfig", "users: []")], "neither the key token"),
            (vec![("tls.crt", &one.certificate)], "neither the key token"),
            (vec![("token", "abc\r\nImpersonate-User: admin")], "more than one word"),
            (vec![("token", &"a".repeat(MAX_VALUE + 1))], "more than 32 KiB"),
            (vec![("tls.crt", &one.key), ("tls.key", &one.key)], "no PEM certificate"),
            (vec![("tls.crt", &one.certificate), ("tls.key", &one.certificate)], "no PEM private key"),
            (vec![("tls.crt", &one.certificate), ("tls.key", &other.key)], "does not go with"),
        ] {
            assert!(read(&data).is_err_and(|error| error.contains(cause)), "{cause}");
        }
    }
}
