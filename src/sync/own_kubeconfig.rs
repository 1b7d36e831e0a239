//! The kubeconfig that a reader logs in with. Its address, proxy and names are the machine's own, so only the
//! token and the CA are replaced.

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::Value;

use crate::token::Token;

#[derive(Clone, PartialEq)]
pub struct OwnKubeconfig {
    document: Value,
    pub token: Token,
}

impl OwnKubeconfig {
    /// Nothing unless it has one cluster, and one user with an inline ServiceAccount token and nothing else.
    pub fn parse(text: &[u8]) -> Option<Self> {
        let document: Value = serde_saphyr::from_slice(text).ok()?;
        let only = |list: &str, kind: &str| match document[list].as_array()?.as_slice() {
            [entry] => entry[kind].as_object(),
            _ => None,
        };
        only("clusters", "cluster")?;
        let user = only("users", "user").filter(|user| user.len() == 1)?;
        let token = Token::parse(user.get("token")?.as_str()?).ok()?;
        Some(Self { document, token })
    }

    pub fn with_token(&self, token: &Token) -> Self {
        let mut document = self.document.clone();
        document["users"][0]["user"]["token"] = token.expose().into();
        Self { document, token: token.clone() }
    }

    pub fn with_ca(&self, ca: Option<&str>) -> Self {
        let mut changed = self.clone();
        if let Some(cluster) = changed.document["clusters"][0]["cluster"].as_object_mut() {
            cluster.remove("certificate-authority");
            cluster.remove("certificate-authority-data");
            if let Some(ca) = ca {
                // kubectl refuses a cluster that has both.
                cluster.remove("insecure-skip-tls-verify");
                cluster.insert("certificate-authority-data".to_owned(), BASE64_STANDARD.encode(ca).into());
            }
        }
        changed
    }

    pub fn render(&self) -> String {
        format!("{:#}\n", self.document)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn parsed(cluster: Value, users: Value) -> Option<OwnKubeconfig> {
        let users: Vec<_> = users.as_array()?.iter().map(|user| json!({"name": "u", "user": user})).collect();
        let document = json!({"clusters": [{"name": "c", "cluster": cluster}], "users": users});
        OwnKubeconfig::parse(serde_saphyr::to_string(&document).unwrap().as_bytes())
    }

    #[test]
    fn only_the_token_and_the_ca_change_and_only_where_no_other_credential_is() {
        let [old, new] = ["old", "new"].map(|jti| Token::with_claims(&json!({"sub": "s", "jti": jti})));
        let cluster = |key: &str, ca| json!({"server": "https://a", "proxy-url": "http://u:p@b", key: ca});
        let own =
            parsed(cluster("certificate-authority", "ca.crt"), json!([{"token": old.expose()}])).unwrap();
        let renewed = parsed(cluster("certificate-authority-data", "UEVN"), json!([{"token": new.expose()}]));
        assert!(Some(own.with_token(&new).with_ca(Some("PEM"))) == renewed);

        for users in [
            json!([{"token": old.expose()}, {"token": old.expose()}]),
            json!([{"token": old.expose(), "client-key": "key"}]),
            json!([{"tokenFile": "token"}]),
            json!([{"token": "static"}]),
        ] {
            assert!(parsed(json!({}), users).is_none());
        }
    }
}
