//! Argo CD's own Secret for a cluster. Applications find their cluster by the exact text of its `server`, so
//! a rotation takes the Secret over only if it would write the same text, and lose nothing of its `config`.

use serde_json::{Map, Value};

use crate::{
    api::{Endpoint, RemoteCluster, names::ObjectKey},
    delivery::{StoredSecret, formats},
    text::some_of,
    workflows::Error,
};

/// The cluster Secret that has one of the cluster's addresses, however it is spelt.
pub fn find(
    mut secrets: Vec<(ObjectKey, StoredSecret)>,
    cluster: &RemoteCluster,
) -> Result<Option<(ObjectKey, StoredSecret)>, Error> {
    secrets.retain(|(_, secret)| secret.is_opaque);
    let addresses = [&cluster.spec.server, written_server(cluster)].map(|url| normalized(url));
    secrets.retain(|(_, secret)| server_in(secret).is_some_and(|url| addresses.contains(&normalized(&url))));
    if secrets.len() > 1 {
        return Err(Error::failed(format!(
            "Argo CD has several Secrets for this server ({})",
            some_of(secrets.iter().map(|(key, _)| &key.name))
        ))
        .with_hint("choose one with --secret"));
    }
    Ok(secrets.pop())
}

/// The endpoint that keeps the Secret's `server`. The error's cause completes a sentence about the Secret.
pub fn check(
    secret: &StoredSecret,
    cluster: Option<&RemoteCluster>,
    needs_consent: bool,
) -> Result<Endpoint, Error> {
    let config = secret.data.get("config").map_or(&b"{}"[..], |config| config.expose());
    let Ok(config) = serde_json::from_slice(config) else {
        return Err(
            Error::failed("has a config that is not a JSON object").with_hint("mend it, or remove that key")
        );
    };
    let lost = lost_settings(&config, cluster.and_then(written_tls_name));
    if !lost.is_empty() {
        return Err(Error::failed(format!(
            "has {} in its config, which a rotation would drop: it writes only a bearerToken and the CA",
            some_of(lost)
        ))
        .with_hint("if Argo CD can do without, remove that and run this again"));
    }
    match (server_in(secret), cluster) {
        (None, _) => Ok(Endpoint::Public),
        (Some(server), Some(cluster)) if server == *written_server(cluster) => Ok(Endpoint::Public),
        (Some(server), Some(cluster)) => Err(Error::failed(format!(
            "has the server {server:?}, and the rotation would write {:?}, which would orphan its Applications",
            written_server(cluster),
        )).with_hint(format!(
            "if that is the same cluster, run `tokenrotor cluster add {}` again with --public-server {server:?}",
            kube::ResourceExt::name_any(cluster),
        ))),
        (Some(server), None) if server == formats::IN_CLUSTER_URL => Ok(Endpoint::InCluster),
        (Some(server), None) if needs_consent => Err(Error::failed(format!(
            "has the server {server:?}, and a local rotation writes the operator's own --public-server"
        )).with_hint(
            "for another cluster, pass --remote. If the two addresses are the same text, give the Secret the \
             annotation tokenrotor.dev/accept-from yourself, and run this again",
        )),
        (Some(_), None) => Ok(Endpoint::Public),
    }
}

fn written_server(cluster: &RemoteCluster) -> &String {
    cluster.spec.public.as_ref().map_or(&cluster.spec.server, |public| &public.server)
}

fn written_tls_name(cluster: &RemoteCluster) -> Option<&str> {
    cluster.spec.tls_server_name.as_deref().filter(|_| cluster.spec.public.is_none())
}

fn server_in(secret: &StoredSecret) -> Option<String> {
    Some(String::from_utf8_lossy(secret.data.get("server")?.expose()).into_owned())
        .filter(|url| !url.is_empty())
}

fn normalized(url: &str) -> String {
    let url = url.trim().to_lowercase();
    url.trim_start_matches("https://").trim_end_matches('/').trim_end_matches(":443").to_owned()
}

/// The names of the settings that are in use, and that a rotation does not write.
fn lost_settings(config: &Map<String, Value>, tls_name: Option<&str>) -> Vec<String> {
    let tls = config.get("tlsClientConfig").and_then(Value::as_object).into_iter().flatten();
    let is_lost = |(name, value): &(&String, &Value)| match name.as_str() {
        "bearerToken" | "tlsClientConfig" | "caData" | "insecure" => false,
        "serverName" if value.as_str() == tls_name => false,
        _ => !(value.is_null() || **value == false || **value == ""),
    };
    config.iter().chain(tls).filter(is_lost).map(|(name, _)| name.clone()).collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn settings_that_a_rotation_would_drop_are_named_and_empty_ones_are_not() {
        let lost = |config: Value| lost_settings(config.as_object().unwrap(), None);
        let tls = json!({"insecure": false, "caData": "x", "serverName": ""});
        assert!(
            lost(json!({"bearerToken": "t", "tlsClientConfig": tls, "disableCompression": false})).is_empty()
        );
        assert_eq!(
            lost(json!({"awsAuthConfig": {}, "proxyUrl": "https://p"})),
            ["awsAuthConfig", "proxyUrl"]
        );
        assert_eq!(
            lost(json!({"tlsClientConfig": {"keyData": "k", "serverName": "s"}})),
            ["keyData", "serverName"]
        );
    }

    #[test]
    fn spellings_of_one_address_are_found_alike() {
        for url in ["https://K8s.example/", "https://k8s.example:443\n", "k8s.example"] {
            assert_eq!(normalized(url), normalized("https://k8s.example"), "{url}");
        }
    }
}
