//! Another cluster, whose tokens this one rotates. The doc comments are what `kubectl explain` prints.

#![allow(clippy::duplicated_attributes, reason = "printer columns repeat their keys")]

use chrono::{DateTime, Utc};
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Condition, Duration, rules};

/// Where the operator connects, with which credential, and for whom.
#[derive(Clone, CustomResource, Debug, Deserialize, Eq, Hash, JsonSchema, PartialEq, Serialize)]
#[kube(
    group = "tokenrotor.dev",
    version = "v1alpha1",
    kind = "RemoteCluster",
    status = "RemoteClusterStatus",
    derive = "PartialEq",
    attr = "allow(missing_docs)",
    doc = "RemoteCluster is another cluster whose ServiceAccount tokens the operator may rotate. Nothing runs on that cluster."
)]
#[kube(
    printcolumn(
        name = "Ready",
        type_ = "string",
        json_path = r#".status.conditions[?(@.type=="Ready")].status"#
    ),
    printcolumn(name = "Server", type_ = "string", json_path = ".spec.server"),
    printcolumn(name = "Version", type_ = "string", json_path = ".status.version"),
    printcolumn(name = "Credential Expires", type_ = "string", json_path = ".status.credentialExpiresAt"),
    printcolumn(
        name = "Status",
        type_ = "string",
        priority = 1,
        json_path = r#".status.conditions[?(@.type=="Ready")].message"#
    ),
    printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp")
)]
#[schemars(extend("x-kubernetes-validations" = rules::remote_cluster()))]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct RemoteClusterSpec {
    /// The API server's address, such as `https://prod.example.com:6443`. A path prefix is allowed.
    #[schemars(length(max = rules::MAX_SERVER_LENGTH), extend("x-kubernetes-validations" = rules::server()))]
    pub server: String,

    /// The CA that signed the server's certificate, in PEM. The default is the public roots.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = rules::MAX_CA_LENGTH), extend("x-kubernetes-validations" = rules::certificates()))]
    pub certificate_authority: Option<String>,

    /// The name in the server's certificate, if it is not the one in its address.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 253))]
    pub tls_server_name: Option<String>,

    /// The HTTP or SOCKS proxy through which the server is reached, such as `http://proxy.example.com:3128`
    /// or `socks5://proxy.example.com:1080`. It takes no user or password. Targets get it too, unless public
    /// is set.
    #[serde(rename = "proxyURL", skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = rules::MAX_SERVER_LENGTH))]
    pub proxy_url: Option<String>,

    /// The address and CA that targets get, if they are not those that the operator uses.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub public: Option<PublicServer>,

    /// The Secret in the operator's namespace that holds its credential for this cluster: the key token,
    /// or tls.crt and tls.key.
    #[schemars(length(max = 253), extend("x-kubernetes-validations" = rules::name()))]
    pub credential_secret_name: String,

    /// This hub's name on that cluster. It starts the name of each marker there. Cannot be changed.
    #[schemars(length(max = 63), extend("x-kubernetes-validations" = rules::hub()))]
    pub hub: String,

    /// The namespaces whose rotations may use this cluster, or "*" for all. The operator's own always may.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(
        length(max = rules::MAX_NAMESPACES),
        inner(length(max = 63), pattern(r"^(\*|[a-z0-9]([-a-z0-9]*[a-z0-9])?)$"))
    )]
    pub namespaces: Vec<String>,

    /// How long that cluster's API servers remember an accepted token: by default 10s.
    #[serde(rename = "authCacheTTL", skip_serializing_if = "Option::is_none")]
    #[schemars(extend("x-kubernetes-validations" = rules::duration(Duration::from_secs(0))))]
    pub auth_cache_ttl: Option<Duration>,

    /// Once this RemoteCluster is deleted and its cluster has been unreachable for this long, its rotations
    /// are deleted without proof, as by `tokenrotor cluster remove --force`. By default they never are.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(extend("x-kubernetes-validations" = rules::duration(rules::MIN_FORGET_AFTER)))]
    pub forget_after: Option<Duration>,
}

impl RemoteClusterSpec {
    /// A cluster with a publicly trusted certificate, which only the operator's namespace may use.
    pub fn new(
        server: impl Into<String>,
        credential_secret_name: impl Into<String>,
        hub: impl Into<String>,
    ) -> Self {
        Self {
            server: server.into(),
            certificate_authority: None,
            tls_server_name: None,
            proxy_url: None,
            public: None,
            credential_secret_name: credential_secret_name.into(),
            hub: hub.into(),
            namespaces: Vec::new(),
            auth_cache_ttl: None,
            forget_after: None,
        }
    }
}

/// How consumers reach a remote cluster.
#[derive(Clone, Debug, Deserialize, Eq, Hash, JsonSchema, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct PublicServer {
    /// The address, which is written to targets as it stands here.
    #[schemars(length(max = rules::MAX_SERVER_LENGTH), extend("x-kubernetes-validations" = rules::server()))]
    pub server: String,

    /// The CA that signed the certificate at that address, in PEM. The default is the public roots.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = rules::MAX_CA_LENGTH), extend("x-kubernetes-validations" = rules::certificates()))]
    pub certificate_authority: Option<String>,
}

impl PublicServer {
    /// An address with a publicly trusted certificate.
    pub fn new(server: impl Into<String>) -> Self {
        Self { server: server.into(), certificate_authority: None }
    }
}

/// What the operator found at that address. It holds no credential.
#[derive(Clone, Debug, Default, Deserialize, Eq, Hash, JsonSchema, PartialEq, Serialize)]
#[schemars(extend("default" = {"observedGeneration": -1}))]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct RemoteClusterStatus {
    /// The generation that this status describes, or -1 until the operator has seen the cluster.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub observed_generation: Option<i64>,

    /// The UID of the cluster's namespace kube-system, as it was at the first contact.
    #[serde(rename = "clusterID", skip_serializing_if = "Option::is_none")]
    pub cluster_id: Option<String>,

    /// The cluster's Kubernetes version.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub version: Option<String>,

    /// When the operator's credential expires. It is locked out then, unless that is replaced.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub credential_expires_at: Option<DateTime<Utc>>,

    /// How much of forgetAfter has passed. Only time counts in which a running operator found the cluster
    /// Unreachable while most other clusters answered.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub unreachable_for: Option<Duration>,

    /// Ready. If it is False, the reason says why, such as Unreachable, Throttled, Untrusted, Unauthorized,
    /// CredentialMissing or ClusterChanged.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["type"]))]
    pub conditions: Vec<Condition>,
}

#[cfg(feature = "operator")]
impl RemoteCluster {
    /// The ID that the operator recorded at its first contact.
    pub(crate) fn recorded_id(&self) -> Option<&str> {
        self.status.as_ref()?.recorded_id()
    }

    /// Its condition Ready, if the status describes the present spec.
    pub(crate) fn ready(&self) -> Option<&Condition> {
        let status = self.status.as_ref().filter(|it| it.observed_generation == self.metadata.generation)?;
        status.condition(Condition::READY)
    }

    pub(crate) fn is_ready(&self) -> bool {
        self.ready().is_some_and(|ready| ready.status == super::ConditionStatus::True)
    }
}

#[cfg(feature = "operator")]
impl RemoteClusterStatus {
    pub(crate) fn recorded_id(&self) -> Option<&str> {
        self.cluster_id.as_deref().filter(|id| !id.is_empty())
    }
}

impl RemoteClusterStatus {
    /// The condition of this type, if it is present.
    pub fn condition(&self, kind: &str) -> Option<&Condition> {
        self.conditions.iter().find(|condition| condition.kind == kind)
    }
}
