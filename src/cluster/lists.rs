//! Lists that are collected whole. [`Cluster::list_each`] reads them.

use std::collections::{BTreeMap, BTreeSet};

use futures::{StreamExt, stream};
use serde::{Deserialize, de::DeserializeOwned};

use super::{Cluster, Collection, watch::Query};
use crate::{api::names::ObjectKey, fault::Fault};

/// Up to this many namespaces are listed side by side. For more, one list of the whole cluster is cheaper.
const FEW_NAMESPACES: usize = 16;

/// What was found in several namespaces.
#[derive(Debug)]
pub struct Listing<T> {
    /// These may include objects of namespaces that were not asked for.
    pub items: Vec<T>,
    /// The namespaces about which nothing is known.
    pub unlisted: BTreeMap<String, Fault>,
}

impl<T> Listing<T> {
    pub(super) fn flat_map<I: IntoIterator>(self, convert: impl FnMut(T) -> I) -> Listing<I::Item> {
        Listing { items: self.items.into_iter().flat_map(convert).collect(), unlisted: self.unlisted }
    }
}

impl Cluster {
    pub(super) async fn list_in<T: DeserializeOwned + Send + 'static>(
        &self,
        query: Query<'_>,
        namespaces: &BTreeSet<&str>,
    ) -> Listing<T> {
        let mut listing = Listing { items: Vec::new(), unlisted: BTreeMap::new() };
        if namespaces.len() > FEW_NAMESPACES
            && let Ok(items) = self.list(query, None).await
        {
            return Listing { items, ..listing };
        }
        let mut lists = stream::iter(namespaces)
            .map(async |&namespace| (namespace, self.list(query, Some(namespace)).await))
            .buffered(FEW_NAMESPACES);
        while let Some((namespace, list)) = lists.next().await {
            match list {
                Ok(items) => listing.items.extend(items),
                Err(fault) => _ = listing.unlisted.insert(namespace.to_owned(), fault),
            }
        }
        listing
    }

    /// Without a namespace, in the whole cluster.
    pub(super) async fn list<T: DeserializeOwned + Send + 'static>(
        &self,
        query: Query<'_>,
        namespace: Option<&str>,
    ) -> Result<Vec<T>, Fault> {
        let mut items = Vec::new();
        self.list_each(&Collection::matching(query, namespace), |item| items.push(item)).await?;
        Ok(items)
    }

    /// Without the objects' content, which for Secrets can be a mebibyte each.
    pub(super) async fn list_names(
        &self,
        query: Query<'_>,
        namespace: Option<&str>,
    ) -> Result<Vec<ObjectKey>, Fault> {
        #[derive(Deserialize)]
        struct Named {
            metadata: ObjectKey,
        }
        let mut names = Vec::new();
        let collection = Collection::matching(query, namespace).metadata_only();
        self.list_each(&collection, |named: Named| names.push(named.metadata)).await?;
        Ok(names)
    }
}
