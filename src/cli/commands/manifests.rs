//! `tokenrotor manifests`: the files under `config/`, comments included, with the image filled in.

use crate::{cli::output, workflows::Error};

const NAMESPACE: &str = include_str!("../../../config/base/namespace.yaml");
const CRDS: [&str; 4] = [
    include_str!("../../../crds/tokenrotations.yaml"),
    include_str!("../../../crds/remoteclusters.yaml"),
    include_str!("../../../crds/tokenrotationsets.yaml"),
    include_str!("../../../crds/clustersources.yaml"),
];
const POLICIES: &str = include_str!("../../../config/base/policies.yaml");
const USER_ROLES: &str = include_str!("../../../config/base/user-roles.yaml");
const IDENTITY: &str = include_str!("../../../config/base/identity.yaml");
const DEPLOYMENT: &str = include_str!("../../../config/base/deployment.yaml");
const PLACEHOLDER_IMAGE: &str = "localhost/tokenrotor:dev";

#[derive(Debug, clap::Args)]
pub struct Args {
    /// The operator's image, with its tag or digest
    #[arg(long, value_parser = image_reference, required_unless_present = "crds")]
    image: Option<String>,

    /// Print only the CRDs
    #[arg(long, conflicts_with_all = ["image", "profile"])]
    crds: bool,

    /// Which rights the operator gets
    #[arg(long, default_value = "cluster-wide")]
    profile: Profile,
}

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
enum Profile {
    /// Every Secret and every ServiceAccount's tokens: as good as cluster-admin
    ClusterWide,
    /// Reading its own namespace's Secrets, and no more until the output of `tokenrotor rbac` is applied
    LeastPrivilege,
}

pub fn run(Args { image, crds, profile }: Args) -> Result<(), Error> {
    if crds {
        return output::print_document(&CRDS.join("---\n"));
    }
    let roles: &[&str] = match profile {
        Profile::ClusterWide => &[include_str!("../../../config/default/cluster-role.yaml")],
        Profile::LeastPrivilege => &[
            include_str!("../../../config/least-privilege/cluster-role.yaml"),
            include_str!("../../../config/least-privilege/credentials.yaml"),
        ],
    };
    // A JSON string of printable ASCII is the same text in every YAML dialect.
    let image = serde_json::to_string(&image).map_err(Error::failed)?;
    let deployment = DEPLOYMENT.replace(PLACEHOLDER_IMAGE, &image);
    // kubectl applies in this order, so the policies exist before the operator has a right.
    let files = [&[NAMESPACE], &CRDS[..], &[POLICIES, USER_ROLES], roles, &[IDENTITY, &deployment]].concat();
    output::print_document(&files.join("---\n"))
}

fn image_reference(text: &str) -> Result<String, &'static str> {
    let is_one_word = !text.is_empty() && text.chars().all(|c| c.is_ascii_graphic());
    is_one_word
        .then(|| text.to_owned())
        .ok_or("must be an image reference such as registry.example.com/tokenrotor:0.2.0")
}
