//! Parses a page of a list while it arrives, so that only a few objects are in memory at a time.
//! serde_json reads only from a blocking source, so it gets a thread and two short channels.

use std::{
    fmt,
    io::{self, BufReader, Read},
};

use bytes::{Buf, Bytes};
use http_body_util::BodyExt;
use kube::client::Body;
use serde::de::{
    DeserializeOwned, DeserializeSeed, Deserializer, Error, IgnoredAny, MapAccess, SeqAccess, Visitor,
};
use tokio::sync::mpsc;

use super::{Position, broken, unreadable};
use crate::{cluster::reply, fault::Fault};

const CHANNEL_LENGTH: usize = 8;

pub async fn read<T: DeserializeOwned + Send + 'static>(
    mut body: Body,
    resource: &str,
    mut take: impl FnMut(T),
) -> Result<Position, Fault> {
    let ((chunk_sender, chunks), (item_sender, mut items)) =
        (mpsc::channel(CHANNEL_LENGTH), mpsc::channel(CHANNEL_LENGTH));
    let parser = tokio::task::spawn_blocking(move || {
        let source = BufReader::new(Chunks { chunks, current: Bytes::new() });
        let mut page = Page { items: Items(item_sender), is_an_object: false };
        let mut json = serde_json::Deserializer::from_reader(source);
        match json.deserialize_map(&mut page) {
            Ok(header) => Ok(header),
            Err(_) if page.is_an_object => Err(unreadable()),
            Err(_) => Err(no_list()),
        }
    });
    let feed = async move {
        while let Some(frame) = body.frame().await {
            let chunk = frame.map_err(|error| broken(&error))?.into_data().unwrap_or_default();
            // The parser has stopped early only if it has an error to tell.
            _ = chunk_sender.send(chunk).await;
        }
        Ok::<_, Fault>(())
    };
    let drain = async {
        while let Some(item) = items.recv().await {
            take(item);
        }
    };
    tokio::join!(feed, drain).0?;
    let (kind, position) = parser.await.map_err(|_| unreadable())??;
    reply::is_list_of(resource, &kind).then_some(position).ok_or_else(no_list)
}

fn no_list() -> Fault {
    reply::not_what_was_asked_for(http::StatusCode::OK)
}

struct Chunks {
    chunks: mpsc::Receiver<Bytes>,
    current: Bytes,
}

impl Read for Chunks {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.current.is_empty() {
            let Some(chunk) = self.chunks.blocking_recv() else { return Ok(0) };
            self.current = chunk;
        }
        (&mut self.current).reader().read(buffer)
    }
}

struct Page<T> {
    items: Items<T>,
    /// The reply began as a JSON object, which a gateway's login page does not.
    is_an_object: bool,
}

impl<'de, T: DeserializeOwned> Visitor<'de> for &mut Page<T> {
    /// With the kind of the list.
    type Value = (String, Position);

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a list")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut fields: A) -> Result<Self::Value, A::Error> {
        self.is_an_object = true;
        let (mut kind, mut position) = Default::default();
        while let Some(name) = fields.next_key::<String>()? {
            match name.as_str() {
                "kind" => kind = fields.next_value()?,
                "metadata" => position = fields.next_value()?,
                "items" => fields.next_value_seed(&self.items)?,
                _ => _ = fields.next_value::<IgnoredAny>()?,
            }
        }
        Ok((kind, position))
    }
}

struct Items<T>(mpsc::Sender<T>);

impl<'de, T: DeserializeOwned> DeserializeSeed<'de> for &Items<T> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<(), D::Error> {
        deserializer.deserialize_any(self)
    }
}

impl<'de, T: DeserializeOwned> Visitor<'de> for &Items<T> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("the items of a list")
    }

    /// In some empty lists, Kubernetes 1.30 gives a null for the items, or leaves them out.
    fn visit_unit<E: Error>(self) -> Result<(), E> {
        Ok(())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<(), A::Error> {
        while let Some(item) = items.next_element()? {
            self.0.blocking_send(item).map_err(|_| A::Error::custom("the list was abandoned"))?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_page_gives_its_items_and_its_position_and_one_that_is_cut_off_fails() {
        let page =
            r#"{"items":[1,2,3],"kind":"SecretList","metadata":{"continue":"c","resourceVersion":"7"}}"#;
        let mut items = Vec::<u8>::new();
        let position =
            read(page.as_bytes().to_vec().into(), "secrets", |item| items.push(item)).await.unwrap();
        assert_eq!((items, &*position.resource_version, &*position.next_page), (vec![1, 2, 3], "7", "c"));
        assert_eq!(
            read(page.as_bytes()[..16].to_vec().into(), "secrets", drop::<u8>).await.err(),
            Some(unreadable())
        );
    }

    async fn fault_of(page: &str) -> Option<Fault> {
        read(page.as_bytes().to_vec().into(), "secrets", drop::<u8>).await.err()
    }

    #[tokio::test]
    async fn a_list_whose_items_are_missing_or_null_is_empty() {
        assert_eq!(fault_of(r#"{"kind":"SecretList","metadata":{}}"#).await, None);
        assert_eq!(
            fault_of(r#"{"kind":"PartialObjectMetadataList","metadata":{},"items":null}"#).await,
            None
        );
        assert_eq!(fault_of(r#"{"kind":"SecretList","metadata":{},"items":{}}"#).await, Some(unreadable()));
    }

    #[tokio::test]
    async fn a_reply_of_another_kind_is_not_the_api_servers() {
        for page in
            [r#"{"kind":"PodList","items":[]}"#, r#"{"kind":"Status","metadata":{}}"#, "{}", "<html>", ""]
        {
            assert_eq!(fault_of(page).await, Some(no_list()), "{page}");
        }
    }
}
