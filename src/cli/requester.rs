//! The flag that says why a request is made.

use crate::{
    api::Requester,
    cluster::Cluster,
    workflows::{Error, requester},
};

#[derive(Debug, clap::Args)]
pub struct Reason {
    /// Why, for the record: it goes into the status, the history and the operator's log, with your name
    #[arg(long = "reason", value_name = "TEXT")]
    text: Option<String>,
}

impl Reason {
    pub fn is_given(&self) -> bool {
        self.text.is_some()
    }

    pub async fn requester(&self, cluster: &Cluster) -> Result<Requester, Error> {
        requester::identify(cluster, self.text.as_deref()).await
    }
}
