//! The cluster that issues a rotation's tokens. It holds the ServiceAccount and the markers, it mints and
//! reviews, and its clock is the one that expires the tokens.

use super::{Cluster, access::AccessCache};
use crate::{fault::Fault, rbac::rights::Need};

pub struct Issuer {
    pub cluster: Cluster,
    access: AccessCache,
}

impl Issuer {
    pub fn new(cluster: Cluster) -> Self {
        Self { cluster, access: AccessCache::default() }
    }

    pub(super) async fn missing(&self, needs: Vec<Need>) -> Result<Vec<Need>, Fault> {
        self.access.missing(&self.cluster, needs).await
    }
}
