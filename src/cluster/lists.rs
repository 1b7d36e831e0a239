//! Lists that are read page by page, once. What the operator keeps in memory comes from [`super::watch`].

use std::collections::{BTreeMap, BTreeSet};

use futures::{StreamExt, stream};
use http::Method;
use kube::{
    api::ListParams,
    core::{ListMeta, Request},
};
use serde::{Deserialize, de::DeserializeOwned};

use super::{Cluster, watch::unreadable};
use crate::rotation::Fault;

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
    items: Option<Vec<T>>,
}

impl<T> Page<T> {
    /// Kubernetes 1.30 leaves `items` out of some empty lists. A reply that has no version either is no list.
    fn into_items(self) -> Option<Vec<T>> {
        self.items.or_else(|| self.metadata.resource_version.map(|_| Vec::new()))
    }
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

    pub(super) async fn list_pages<T: DeserializeOwned>(
        &self,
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
            let request = collection.list(&params).map_err(|error| Fault::unanswered(error.to_string()))?;
            let page: Page<T> = self.call(Method::GET, request.uri().to_string()).send().await?;
            params.continue_token = page.metadata.continue_.clone().filter(|token| !token.is_empty());
            take(page.into_items().ok_or_else(unreadable)?);
            if params.continue_token.is_none() {
                return Ok(());
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_list_without_items_is_empty_but_a_status_is_no_list() {
        let items = |page: &str| serde_json::from_str::<Page<u8>>(page).unwrap().into_items();
        assert_eq!(items(r#"{"metadata":{"resourceVersion":"7"},"items":[1]}"#), Some(vec![1]));
        assert_eq!(items(r#"{"metadata":{"resourceVersion":"7"},"items":null}"#), Some(vec![]));
        assert_eq!(items(r#"{"metadata":{"resourceVersion":"7"}}"#), Some(vec![]));
        assert_eq!(items(r#"{"kind":"Status","metadata":{}}"#), None);
    }
}
