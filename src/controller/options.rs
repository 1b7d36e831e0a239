//! The flags of `tokenrotor run`.

use std::{collections::BTreeSet, net::SocketAddr, num::NonZeroU8, path::PathBuf};

use super::{logging::LogFormat, store::Scope};
use crate::{
    api::{Duration, names},
    cluster::{Cluster, PublicEndpoint},
    rotation::Settings,
};

#[derive(Debug, clap::Args)]
pub struct Options {
    /// Serve only this namespace; repeat it for several [default: all]
    #[arg(short, long = "namespace", value_name = "NAME", value_delimiter = ',', value_parser = names::parse_namespace)]
    pub namespaces: Vec<String>,

    /// Where the credentials for remote clusters are; the operator that serves this namespace also writes
    /// the RemoteClusters' status [default: the Pod's, else tokenrotor-system]
    #[arg(long, value_name = "NAME", value_parser = names::parse_namespace)]
    pub credential_namespace: Option<String>,

    #[command(flatten)]
    pub public: PublicEndpoint,

    /// How long the API servers remember that they accepted a token; a proof waits for this
    #[arg(long, value_name = "DURATION", default_value = "10s", value_parser = between(0, 3600))]
    pub auth_cache_ttl: Duration,

    /// How often each rotation's rights, Secrets and current token are checked
    #[arg(long, value_name = "DURATION", default_value = "10m", value_parser = between(1, 24 * 3600))]
    pub check_interval: Duration,

    /// How many rotations are reconciled at once; revocations have as many workers of their own
    #[arg(long, value_name = "N", default_value = "16")]
    pub concurrency: NonZeroU8,

    /// Work only while holding a Lease, so that several replicas can run
    #[arg(long)]
    pub leader_elect: bool,

    /// The Lease's namespace [default: the Pod's, or the context's]
    #[arg(long, value_name = "NAME", requires = "leader_elect", value_parser = names::parse_namespace)]
    pub lease_namespace: Option<String>,

    /// The Lease's name; operators that serve different namespaces need one each
    #[arg(long, value_name = "NAME", default_value = "tokenrotor", requires = "leader_elect", value_parser = object_name)]
    pub lease_name: String,

    /// Where to keep the list of revoked markers, so that it outlives a restart that comes with a restore of
    /// etcd; it holds no token [default: in memory only]
    #[arg(long, value_name = "DIR")]
    pub state_dir: Option<PathBuf>,

    /// Where to serve /healthz, /readyz and /metrics; port 0 picks a free one
    #[arg(long, value_name = "IP:PORT", default_value = "127.0.0.1:8080")]
    pub listen: SocketAddr,

    /// The form of the log on standard error; RUST_LOG sets its level
    #[arg(long, value_name = "FORMAT", default_value = "text")]
    pub log_format: LogFormat,

    /// A fatal error is also written to this file, if it exists
    #[arg(long, value_name = "FILE", default_value = "/dev/termination-log")]
    pub termination_log: PathBuf,
}

impl Options {
    pub fn settings(&self) -> Settings {
        Settings {
            auth_cache_ttl: self.auth_cache_ttl.into(),
            check_interval: self.check_interval.into(),
            checks_requesters: false,
            checks_signatures: false,
        }
    }

    pub fn credential_namespace(&self, home: &Cluster) -> String {
        self.credential_namespace
            .as_deref()
            .or(home.pod_namespace())
            .unwrap_or(names::OPERATOR_NAMESPACE)
            .to_owned()
    }

    pub fn scopes(&self) -> BTreeSet<Scope> {
        if self.namespaces.is_empty() {
            [None].into()
        } else {
            self.namespaces.iter().cloned().map(Some).collect()
        }
    }
}

fn object_name(text: &str) -> Result<String, &'static str> {
    names::is_name(text).then(|| text.to_owned()).ok_or("must be lower-case letters, digits, '-' and '.'")
}

fn between(least: u32, most: u32) -> impl Fn(&str) -> Result<Duration, String> + Clone {
    let (least, most) = (Duration::from_secs(least), Duration::from_secs(most));
    move |text| match text.parse() {
        Ok(duration) if (least..=most).contains(&duration) => Ok(duration),
        Ok(_) => Err(format!("must be between {least} and {most}")),
        Err(error) => Err(format!("{error}")),
    }
}
