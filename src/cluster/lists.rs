//! Lists that are read page by page, once. What the operator keeps in memory comes from [`super::watch`].

use std::collections::{BTreeMap, BTreeSet};

use futures::{StreamExt, stream};
use kube::{
    api::ListParams,
    core::{ListMeta, Request, request},
};
use serde::{Deserialize, de::DeserializeOwned};

use super::Cluster;
use crate::{api::names::ObjectKey, fault::Fault};

/// Up to this many namespaces are listed side by side. For more, one list of the whole cluster is cheaper.
const FEW_NAMESPACES: usize = 16;
pub(super) const PAGE_SIZE: u32 = 500;

/// The objects of one resource that match two selectors.
#[derive(Clone, Copy, Debug)]
pub(super) struct Query<'a> {
    /// `/api/v1` or `/apis/<group>/<version>`.
    pub root: &'a str,
    pub resource: &'a str,
    pub labels: Option<&'a str>,
    pub fields: Option<&'a str>,
}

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

#[derive(Deserialize)]
struct Page<T> {
    metadata: ListMeta,
    /// Kubernetes 1.30 leaves this out of some empty lists.
    items: Option<Vec<T>>,
}

impl Cluster {
    pub(super) async fn list_in<T: DeserializeOwned>(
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
    pub(super) async fn list<T: DeserializeOwned>(
        &self,
        query: Query<'_>,
        namespace: Option<&str>,
    ) -> Result<Vec<T>, Fault> {
        let mut items = Vec::new();
        self.list_pages(query, namespace, PAGE_SIZE, |page: Vec<T>| items.extend(page)).await?;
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
        let take = |page: Vec<Named>| names.extend(page.into_iter().map(|named| named.metadata));
        self.read_pages(Request::list_metadata, query, namespace, PAGE_SIZE, take).await?;
        Ok(names)
    }

    pub(super) async fn list_pages<T: DeserializeOwned>(
        &self,
        query: Query<'_>,
        namespace: Option<&str>,
        page_size: u32,
        take: impl FnMut(Vec<T>),
    ) -> Result<(), Fault> {
        self.read_pages(Request::list, query, namespace, page_size, take).await
    }

    async fn read_pages<T: DeserializeOwned>(
        &self,
        build: fn(&Request, &ListParams) -> Result<http::Request<Vec<u8>>, request::Error>,
        Query { root, resource, labels, fields }: Query<'_>,
        namespace: Option<&str>,
        page_size: u32,
        mut take: impl FnMut(Vec<T>),
    ) -> Result<(), Fault> {
        let scope = namespace.map(|namespace| format!("/namespaces/{namespace}")).unwrap_or_default();
        let collection = Request::new(format!("{root}{scope}/{resource}"));
        let mut params = ListParams {
            label_selector: labels.map(str::to_owned),
            field_selector: fields.map(str::to_owned),
            ..ListParams::default().limit(page_size)
        };
        loop {
            let page: Page<T> = self.request(build(&collection, &params))?.send().await?;
            params.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
            take(page.items.unwrap_or_default());
            if params.continue_token.is_none() {
                return Ok(());
            }
        }
    }
}
