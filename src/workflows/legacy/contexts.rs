//! The legacy tokens of every cluster in a kubeconfig. It changes nothing.

use std::sync::Arc;

use futures::{StreamExt, stream};
use serde::Serialize;

use super::{
    list::{self, Entry},
    selection::Filter,
    users::Search,
};
use crate::{
    cluster::Contexts,
    time::Time,
    workflows::{Error, ErrorKind, Progress, session::Session},
};

/// How many clusters are listed at once. A cluster that does not answer takes up a place until its call times out.
const AT_ONCE: usize = 16;

/// One cluster, named by the context that led to it.
pub struct Listing {
    pub context: String,
    pub found: Result<Found, Error>,
}

pub struct Found {
    pub server: String,
    pub entries: Vec<Entry>,
    /// By that cluster's clock.
    pub now: Time,
}

pub struct Query<'a> {
    pub filter: &'a Filter,
    pub search: Search,
    /// Absent for each context's own.
    pub namespace: Option<&'a str>,
    pub progress: Arc<dyn Progress>,
}

impl Query<'_> {
    /// In the order of the contexts' names. A cluster with several contexts is listed once.
    pub async fn run(&self, contexts: &Contexts) -> Result<Vec<Listing>, Error> {
        let groups = contexts.groups(self.namespace.is_none() && !self.filter.all_namespaces);
        let lists = stream::iter(&groups).map(|names| self.list_by_any(contexts, names));
        let mut listings: Vec<Listing> =
            lists.buffer_unordered(AT_ONCE).filter_map(async |it| it).collect().await;
        listings.sort_by(|one, other| one.context.cmp(&other.context));
        let mut errors = listings.iter().filter_map(|listing| listing.found.as_ref().err());
        match errors.find(|error| error.kind == ErrorKind::WrongCall) {
            Some(error) => Err(error.clone()),
            None => Ok(listings),
        }
    }

    /// By the first context that works. If none does, with the first one's error.
    async fn list_by_any(&self, contexts: &Contexts, names: &[&str]) -> Option<Listing> {
        let mut first_failure = None;
        for name in names {
            let listing = Listing { context: (*name).to_owned(), found: self.list(contexts, name).await };
            if listing.found.is_ok() {
                return Some(listing);
            }
            first_failure.get_or_insert(listing);
        }
        first_failure
    }

    async fn list(&self, contexts: &Contexts, context: &str) -> Result<Found, Error> {
        let progress = Arc::new(InContext { context: context.to_owned(), inner: self.progress.clone() });
        let session = Session::new(contexts.connect(context).await?, self.namespace, progress)?;
        let entries = list::run(&session, self.filter, self.search).await?;
        Ok(Found { server: session.cluster.url(), entries, now: session.cluster.now() })
    }
}

/// Names the context in each report. It shows no wait, since a spinner would overwrite another login's prompt.
struct InContext {
    context: String,
    inner: Arc<dyn Progress>,
}

impl Progress for InContext {
    fn did(&self, cluster: &str, what: &str) {
        self.inner.did(cluster, what);
    }

    fn warn(&self, text: &str) {
        self.inner.warn(&format!("{}: {text}", self.context));
    }

    fn note(&self, text: &str) {
        self.inner.note(&format!("{}: {text}", self.context));
    }

    fn waiting(&self, _: Option<&str>) {}
}

/// A [`Listing`] as `-o json` prints it. The tokens of a cluster that is unknown are null, and not an empty list.
#[derive(Serialize)]
struct ListingOutput<'a> {
    context: &'a str,
    server: Option<&'a str>,
    error: Option<String>,
    tokens: Option<&'a [Entry]>,
}

impl Serialize for Listing {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let found = self.found.as_ref().ok();
        let output = ListingOutput {
            context: &self.context,
            server: found.map(|found| &*found.server),
            error: self.found.as_ref().err().map(ToString::to_string),
            tokens: found.map(|found| &*found.entries),
        };
        output.serialize(serializer)
    }
}
