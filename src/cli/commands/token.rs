//! `tokenrotor token`

use serde_json::json;

use crate::workflows::token_check::{self, Objection};
use crate::{
    cli::{
        output,
        remote::RemoteAccess,
        session::{self, Globals},
    },
    delivery::formats,
    time::stamp,
    workflows::{Error, stored_tokens},
};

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

pub async fn run(globals: &Globals, Args { name, access, output: shape }: Args) -> Result<(), Error> {
    let session = globals.connect().await?;
    let (cluster, rotation) = (&session.cluster, session.get(&name).await?.rotation);
    let (rotation, issuer) = access.resolve(globals, cluster, &rotation).await?;
    let key = rotation.key();
    let has_none = |cause: &str| Error::failed(format!("{key} {cause}: see `tokenrotor status {key}`"));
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
    output::print_document(&match shape {
        Shape::Token => format!("{}\n", token.expose()),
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
            formats::kubeconfig_by(token, &server, &route)
        }
        Shape::ExecCredential => {
            // Clients cache the token until this time, and after the next rotation it may be revoked.
            let ask_again_at = rotation.status.next_rotation_at.unwrap_or(expires_at);
            let status = json!({"token": token.expose(), "expirationTimestamp": stamp(ask_again_at)});
            format!(
                "{}\n",
                json!({"apiVersion": "client.authentication.k8s.io/v1", "kind": "ExecCredential", "status": status})
            )
        }
    })
}
