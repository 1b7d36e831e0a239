//! `tokenrotor token`

use std::{env, path::PathBuf};

use serde_json::Value;

use crate::{
    cli::{
        output,
        remote::RemoteAccess,
        session::{self, Globals},
    },
    delivery::formats,
    sync::{Content, Entry, ExecCredential, Kubeconfig},
    time::stamp,
    workflows::{
        Error, stored_tokens,
        sync::PrivateFile,
        token_check::{self, Objection},
    },
};

/// The versions of ExecCredential that kubectl knows. The fields that we print are the same in both.
const EXEC_V1: &str = "client.authentication.k8s.io/v1";
const EXEC_V1BETA1: &str = "client.authentication.k8s.io/v1beta1";

#[derive(Debug, clap::Args)]
pub struct Args {
    /// The rotation, as NAME or NAMESPACE/NAME
    #[arg(value_parser = session::parse_name)]
    name: String,

    #[command(flatten)]
    access: RemoteAccess,

    /// What to print
    #[arg(short, long, value_name = "FORMAT", default_value = "token")]
    output: Shape,

    /// Write to this file instead: atomically, with mode 0600, and never over someone's own content
    #[arg(long, value_name = "FILE")]
    output_file: Option<PathBuf>,
}

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
enum Shape {
    /// The token alone
    Token,
    /// A kubeconfig for the server that you are talking to, or for a remote rotation's cluster
    Kubeconfig,
    /// For a kubeconfig's exec plugin
    ExecCredential,
}

pub async fn run(globals: &Globals, args: Args) -> Result<(), Error> {
    let Args { name, access, output: shape, output_file } = args;
    let file = output_file.as_deref().map(PrivateFile::lock).transpose()?;
    file.iter().try_for_each(|file| file.must_not_be_used_by(&globals.connection))?;
    let session = globals.connect().await?;
    let (cluster, rotation) = (&session.cluster, session.get(&name).await?.rotation);
    let (rotation, issuer) = access.resolve(globals, cluster, &rotation).await?;
    let key = rotation.key();
    let has_none = |cause: &str| Error::failed(format!("{key} {cause}: see `tokenrotor status {key}`"));
    if let Some(cause) = rotation.why_it_is_closed(cluster.now()) {
        return Err(has_none(&cause));
    }
    let named = rotation.status.current.as_ref().ok_or_else(|| has_none("has no token"))?;
    let unreadable = || has_none("has its current token in no Secret that you may read");
    let current = stored_tokens::read_current(cluster, &rotation).await?.ok_or_else(unreadable)?;
    let (token, expires_at) = (current.token.as_ref().ok_or_else(unreadable)?, current.expires_at);
    if expires_at <= cluster.now() {
        return Err(has_none(&format!("has a token that expired at {}", stamp(expires_at))));
    }
    let objection = match &issuer {
        Some(issuer) => token_check::challenge(issuer, &rotation, named, Some(&current)).await,
        None => None,
    };
    match objection {
        Some(Objection::Dead(cause) | Objection::ProbablyDead(cause)) => {
            return Err(has_none(&format!("has no token to print, since {cause}")));
        }
        Some(Objection::ProbablyAlive(doubt)) => output::warn(&doubt),
        None => {}
    }
    let content = match shape {
        Shape::Token => Content::Token(token.clone()),
        Shape::Kubeconfig => {
            let server = match rotation.link() {
                Some(link) => link.endpoints.public.clone(),
                None => cluster.own_server().await?,
            };
            // The caller's route holds only for the address that the caller uses.
            let same = issuer.filter(|issuer| issuer.url() == server.url.trim_end_matches('/'));
            let route = same.and_then(|issuer| issuer.route).unwrap_or_default();
            if route.needs_proxy_login {
                output::warn("your proxy's user and password are left out: add the reader's to proxy-url");
            }
            if file.is_none() {
                return output::print_document(&formats::kubeconfig_by(token, &server, &route));
            }
            let (mut config, cluster) =
                (Kubeconfig::default(), rotation.named_remote().map(|it| &*it.cluster));
            config.set(key, cluster, Entry::new(token, &server, &route));
            config.make_current(key);
            Content::Kubeconfig(config)
        }
        Shape::ExecCredential => {
            // Clients cache the token until this time, and after the next rotation it may be revoked.
            let ask_again_at = rotation.status.next_rotation_at.unwrap_or(expires_at);
            let ask_again_at = rotation.ends_at().map_or(ask_again_at, |end| end.min(ask_again_at));
            Content::ExecCredential(ExecCredential::new(exec_api_version()?, token, ask_again_at))
        }
    };
    match file {
        Some(file) => file.replace(&content),
        None => output::print_document(&content.render().map_err(Error::failed)?),
    }
}

/// kubectl refuses an ExecCredential in any version but the one that it asked for.
fn exec_api_version() -> Result<&'static str, Error> {
    let Some(request) = env::var_os("KUBERNETES_EXEC_INFO").filter(|request| !request.is_empty()) else {
        return Ok(EXEC_V1);
    };
    let request: Value = serde_json::from_slice(request.as_encoded_bytes()).map_err(|_| {
        Error::failed("KUBERNETES_EXEC_INFO is not JSON").with_hint("unset it, or let kubectl set it")
    })?;
    match request["apiVersion"].as_str() {
        None | Some(EXEC_V1) => Ok(EXEC_V1),
        Some(EXEC_V1BETA1) => Ok(EXEC_V1BETA1),
        Some(other) => {
            Err(Error::failed(format!("KUBERNETES_EXEC_INFO asks for the unknown version {other:?}"))
                .with_hint(format!("set the exec plugin's apiVersion to {EXEC_V1}")))
        }
    }
}
