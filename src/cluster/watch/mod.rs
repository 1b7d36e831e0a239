//! Lists and watches. kube's watcher is not used: it holds a whole page, parsed, so that a few large
//! objects exhaust the memory; it takes five minutes to notice a silent connection; and after a restore
//! of etcd it resumes at a version that the server has yet to reach.

mod page;

use std::{error::Error, io, marker::PhantomData, time::Duration};

use futures::{
    AsyncBufReadExt, StreamExt, TryStreamExt,
    stream::{BoxStream, FuturesUnordered},
};
use http_body_util::BodyExt;
use kube::{
    Resource,
    api::{ListParams, WatchParams},
    core::{Request, Status},
};
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::value::RawValue;
use tokio::time::{sleep, timeout};

use super::{
    Cluster, client,
    errors::{printable, root_cause},
};
use crate::{api::names::ROLE_LABEL, fault::Fault};

/// For the start of a watch, and for a list of one object.
const DEADLINE: Duration = Duration::from_secs(7);
const PAGE_DEADLINE: Duration = Duration::from_secs(60);
const PAGE_SIZE: u32 = 100;
/// For a list that is collected whole.
pub(super) const COLLECTED_PAGE_SIZE: u32 = 500;
/// The server is asked to end each watch after this time. That end is the only sign of life that it
/// promises, so this bounds how long a dead connection goes unnoticed.
const WATCH_PERIOD: Duration = Duration::from_secs(15);
/// Longer than any list.
const CACHE_WATCH_PERIOD: Duration = Duration::from_secs(290);
const OVERDUE_AFTER: Duration = Duration::from_secs(5);
const SHED_EVERY: Duration = Duration::from_millis(100);
const MAX_SHED: u32 = 64;

/// The objects of one resource that match two selectors.
#[derive(Clone, Copy, Debug)]
pub(super) struct Query<'a> {
    /// `/api/v1` or `/apis/<group>/<version>`.
    pub root: &'a str,
    pub resource: &'a str,
    pub labels: Option<&'a str>,
    pub fields: Option<&'a str>,
}

/// The objects of one kind, in one namespace or in all.
#[derive(Clone)]
pub struct Collection {
    pub resource: String,
    request: Request,
    labels: Option<String>,
    fields: Option<String>,
    is_metadata_only: bool,
    page_size: Option<u32>,
    page_deadline: Duration,
}

impl Collection {
    pub fn of<K: Resource<DynamicType = ()>>(namespace: Option<&str>) -> Self {
        let (resource, request) = (K::plural(&()).into_owned(), Request::new(K::url_path(&(), namespace)));
        Self {
            resource,
            request,
            labels: None,
            fields: None,
            is_metadata_only: false,
            page_size: Some(PAGE_SIZE),
            page_deadline: PAGE_DEADLINE,
        }
    }

    /// For a list that someone waits for, so each page has the deadline of any other call.
    pub(super) fn matching(
        Query { root, resource, labels, fields }: Query<'_>,
        namespace: Option<&str>,
    ) -> Self {
        let scope = namespace.map(|namespace| format!("/namespaces/{namespace}")).unwrap_or_default();
        Self {
            resource: resource.to_owned(),
            request: Request::new(format!("{root}{scope}/{resource}")),
            labels: labels.map(str::to_owned),
            fields: fields.map(str::to_owned),
            is_metadata_only: false,
            page_size: Some(COLLECTED_PAGE_SIZE),
            page_deadline: client::DEADLINE,
        }
    }

    pub(super) fn in_pages_of(self, size: u32) -> Self {
        Self { page_size: Some(size), ..self }
    }

    pub fn metadata_only(self) -> Self {
        Self { is_metadata_only: true, ..self }
    }

    /// Only the Secrets that the operator has written.
    pub fn with_our_label(self) -> Self {
        Self { labels: Some(ROLE_LABEL.to_owned()), ..self }
    }

    pub fn named(self, name: &str) -> Self {
        Self { fields: Some(format!("metadata.name={name}")), page_size: None, ..self }
    }

    fn list_params(&self, limit: Option<u32>) -> ListParams {
        let (label_selector, field_selector) = (self.labels.clone(), self.fields.clone());
        ListParams { label_selector, field_selector, limit, ..ListParams::default() }
    }
}

/// An object or a list, of which only the resourceVersion is parsed.
#[derive(Deserialize)]
pub(super) struct Versioned {
    metadata: Position,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Position {
    resource_version: String,
    #[serde(rename = "continue")]
    next_page: String,
}

impl Versioned {
    pub(super) fn version(self) -> String {
        self.metadata.resource_version
    }
}

pub enum Change<T> {
    Applied(T),
    /// Or it no longer has the label.
    Deleted(T),
}

pub struct Watch<T> {
    /// Where the next watch takes up.
    pub version: String,
    lines: BoxStream<'static, io::Result<String>>,
    period: Duration,
    object: PhantomData<T>,
}

impl Cluster {
    /// The version that etcd is at now.
    pub async fn latest_version(&self, collection: &Collection) -> Result<String, Fault> {
        let call = self.request(collection.request.list_metadata(&collection.list_params(Some(1))))?;
        call.within(DEADLINE).send().await.map(Versioned::version)
    }

    /// What silenced a watch may have silenced the idle connections too, and kube's pool cannot be emptied.
    /// So this starts calls until one ends, which takes a new connection. Dropping the others closes theirs.
    pub async fn shed_dead_connections(&self, collection: &Collection) {
        let call = |index| async move {
            sleep(SHED_EVERY * index).await;
            self.latest_version(collection).await
        };
        (0..MAX_SHED).map(call).collect::<FuturesUnordered<_>>().next().await;
    }

    /// Hands over each object as it arrives, and returns the version from which to watch. Every list of
    /// objects is read here.
    pub async fn list_each<T: DeserializeOwned + Send + 'static>(
        &self,
        collection: &Collection,
        mut take: impl FnMut(T),
    ) -> Result<String, Fault> {
        let build = if collection.is_metadata_only { Request::list_metadata } else { Request::list };
        let mut params = collection.list_params(collection.page_size);
        loop {
            let call = self.request(build(&collection.request, &params))?.within(collection.page_deadline);
            let Position { resource_version, next_page } =
                call.read_with(|body| page::read(body, &collection.resource, &mut take)).await?;
            if next_page.is_empty() {
                return Ok(resource_version);
            }
            params.continue_token = Some(next_page);
        }
    }

    /// The changes after `version`, for a few seconds.
    pub async fn watch<T>(&self, collection: &Collection, version: &str) -> Result<Watch<T>, Fault> {
        self.start_watch(collection, version, WatchParams::default(), WATCH_PERIOD).await
    }

    /// Every object in the server's cache, and then the changes. That is much faster than a list, but may lag.
    pub async fn watch_from_cache<T>(&self, collection: &Collection) -> Result<Watch<T>, Fault> {
        // With bookmarks it would be a streaming list, which the server refuses on an older etcd.
        self.start_watch(collection, "0", WatchParams::default().disable_bookmarks(), CACHE_WATCH_PERIOD)
            .await
    }

    async fn start_watch<T>(
        &self,
        Collection { request, labels, fields, is_metadata_only, .. }: &Collection,
        version: &str,
        params: WatchParams,
        period: Duration,
    ) -> Result<Watch<T>, Fault> {
        let params = WatchParams {
            label_selector: labels.clone(),
            field_selector: fields.clone(),
            timeout: period.as_secs().try_into().ok(),
            ..params
        };
        let build = if *is_metadata_only { Request::watch_metadata } else { Request::watch };
        let body = self.request(build(request, &params, version))?.within(DEADLINE).stream().await?;
        let lines = body.into_data_stream().map_err(io::Error::other).into_async_read().lines().boxed();
        Ok(Watch { version: version.to_owned(), lines, period, object: PhantomData })
    }
}

impl<T: DeserializeOwned> Watch<T> {
    /// Nothing once the server has ended the watch.
    pub async fn next(&mut self) -> Result<Option<Change<T>>, Fault> {
        #[derive(Deserialize)]
        struct Event<'a> {
            #[serde(rename = "type")]
            kind: &'a str,
            object: &'a RawValue,
        }
        let limit = self.period + OVERDUE_AFTER;
        loop {
            let line = timeout(limit, self.lines.try_next()).await;
            let line = line.map_err(|_| Fault::unanswered(format!("the watch was silent for {limit:?}")))?;
            let Some(line) = line.map_err(|error| broken(&error))? else { return Ok(None) };
            let Event { kind, object } = parse(line.as_bytes())?;
            let object = object.get().as_bytes();
            if kind == "ERROR" {
                let Status { code, message, .. } = parse(object)?;
                return Err(Fault::answered(code, format!("{} (HTTP {code})", printable(&message))));
            }
            self.version = parse::<Versioned>(object)?.version();
            match kind {
                "BOOKMARK" => {}
                "DELETED" => return parse(object).map(Change::Deleted).map(Some),
                _ => return parse(object).map(Change::Applied).map(Some),
            }
        }
    }
}

fn parse<'a, T: Deserialize<'a>>(json: &'a [u8]) -> Result<T, Fault> {
    serde_json::from_slice(json).map_err(|_| unreadable())
}

/// The parser's own error is not shown, since it may quote the object.
fn unreadable() -> Fault {
    Fault::unanswered("the API server sent a reply that cannot be read")
}

fn broken(error: &(dyn Error + 'static)) -> Fault {
    let cause = root_cause(error);
    Fault::unanswered(printable(&format!("the connection to the API server failed: {cause}")))
}
