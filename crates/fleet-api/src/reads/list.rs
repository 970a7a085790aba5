//! Get and list.

use std::{sync::Arc, time::Duration};

use http::{HeaderMap, StatusCode, header};
use seedlet_fleet_store::{Collection, Coverage, Object, Page, Read, Selection, Version};
use serde_json::json;

use crate::{
    protocol::{
        encode::Encoder,
        failure::Failure,
        options::Options,
        response::{self, CHUNK, JSON, Response, offers},
        twins,
    },
    reads::limits::Limits,
};

/// A list of more objects than this is heavy.
const QUICK: usize = 20_000;

/// What to do about objects of one name.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Twins {
    /// The view has none.
    Impossible,
    Warn,
    Refuse,
}

/// A read of one collection, checked and authorised.
pub struct Question {
    pub collection: Collection,
    pub selection: Selection,
    /// Whether its selection has to decode objects.
    pub is_slow: bool,
    pub options: Options,
    pub encoder: Encoder,
    pub twins: Twins,
    pub stall_timeout: Duration,
    pub limits: Arc<Limits>,
}

impl Question {
    pub async fn page(&self, read: Read, limit: Option<usize>) -> Result<Page, Failure> {
        let page = self.select(read, limit).await?;
        if self.twins == Twins::Refuse {
            page.objects
                .iter()
                .try_for_each(|object| twins::refuse(&self.collection, object))?;
        }
        Ok(page)
    }

    async fn select(&self, read: Read, limit: Option<usize>) -> Result<Page, Failure> {
        if !self.is_slow && (self.collection.count() <= QUICK || limit.is_some_and(|limit| limit <= QUICK)) {
            return Ok(self.collection.page(&self.selection, &read, limit)?);
        }
        let collection = self.collection.clone();
        let selection = self.selection.clone();
        let scan = self
            .limits
            .scan(move |abandoned| collection.page(&selection.until(move || abandoned.is_cancelled()), &read, limit));
        Ok(scan.await??)
    }

    /// The one object that the selection names.
    pub fn find(&self, name: &str) -> Result<Object, Failure> {
        let found = self
            .collection
            .page(&self.selection, &self.options.latest(), None)?
            .objects;
        match &found[..] {
            [] => Err(Failure::no_such_object(self.collection.resource(), name)),
            [only] => Ok(only.clone()),
            several => Err(twins::conflict(several)),
        }
    }

    pub fn get(mut self, name: &str) -> Result<Response, Failure> {
        let object = self.find(name)?;
        let mut body = Vec::new();
        self.encoder.single(&object, None, &mut body);
        body.push(b'\n');
        Ok(response::whole(StatusCode::OK, JSON, body))
    }

    /// Also returns the list's version.
    pub async fn list(self, headers: &HeaderMap, coverage: &Coverage) -> Result<(Response, Version), Failure> {
        let Page {
            mut objects,
            version,
            next,
            ..
        } = self.page(self.options.read()?, self.options.limit).await?;
        let mut metadata = json!({"resourceVersion": version.to_string()});
        if let Some(next) = &next {
            metadata["continue"] = self.options.token_for(next).into();
        }
        if self.options.include_coverage {
            metadata["coverage"] = json!(coverage);
        }
        let is_twin = |pair: &[Object]| (pair[0].name(), pair[0].namespace()) == (pair[1].name(), pair[1].namespace());
        let has_twins = self.twins == Twins::Warn
            && (objects.windows(2).any(is_twin)
                || next
                    .zip(objects.last())
                    .is_some_and(|(next, last)| next.is_at_a_twin_of(last)));

        let mut encoder = self.encoder;
        let mut opening = Vec::new();
        encoder.arrange(&mut objects);
        encoder.open_list(&metadata, &mut opening);
        let mut chunks = Chunks {
            encoder,
            objects: objects.into_iter(),
            opening: Some(opening),
            is_done: false,
        };
        let first = chunks.next().unwrap_or_default();
        let mut response = if chunks.is_done {
            response::whole(StatusCode::OK, JSON, first)
        } else {
            let gzip = offers(headers, header::ACCEPT_ENCODING).any(|(coding, _)| coding == "gzip");
            let permit = self.limits.lists.take()?;
            response::streamed(JSON, gzip, self.stall_timeout, async |mut sink| {
                let _permit = permit;
                for chunk in std::iter::once(first).chain(chunks) {
                    sink.send(chunk).await?;
                }
                sink.finish().await
            })
        };
        if has_twins {
            response::warn(
                &mut response,
                "some names exist on several seeds; the contexts 'unique' and 'qualified' tell them apart",
            );
        }
        Ok((response, version))
    }
}

struct Chunks {
    encoder: Encoder,
    objects: std::vec::IntoIter<Object>,
    opening: Option<Vec<u8>>,
    is_done: bool,
}

impl Iterator for Chunks {
    type Item = Vec<u8>;

    fn next(&mut self) -> Option<Vec<u8>> {
        if self.is_done {
            return None;
        }
        let mut chunk = self
            .opening
            .take()
            .unwrap_or_else(|| Vec::with_capacity(CHUNK + CHUNK / 4));
        while chunk.len() < CHUNK {
            let Some(object) = self.objects.next() else {
                self.is_done = true;
                chunk.extend(b"]}\n");
                break;
            };
            self.encoder.item(&object, None, &mut chunk);
            chunk.extend((self.objects.len() > 0).then_some(b','));
        }
        Some(chunk)
    }
}
