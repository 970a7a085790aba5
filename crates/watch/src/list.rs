//! Reads one page of a list as a stream, an object at a time.

use bytes::{Buf, BytesMut};
use jiter::Jiter;
use kube::client::Body;
use serde::{
    Deserialize,
    de::{DeserializeOwned, IgnoredAny},
};
use serde_json::value::RawValue;

use crate::{
    RawObject, TableColumn,
    request::{Error, LARGEST_OBJECT, next_chunk},
};

/// An object that is cut off by the end of the buffer is scanned twice, so the buffer holds many.
const SMALLEST_READ: usize = 64 << 10;

pub struct Page {
    input: Input,
    place: Place,
    metadata: Metadata,
    /// Whether anything so far shows that this is a list. `{}` must not pass for an empty one.
    is_list: bool,
    pub objects: usize,
}

pub enum Part {
    Columns(Vec<TableColumn>),
    Object(RawObject),
    /// Custom resources have their metadata after their items.
    End(Metadata),
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Metadata {
    pub resource_version: Option<String>,
    #[serde(rename = "continue")]
    pub token: Option<String>,
    pub remaining_item_count: Option<usize>,
}

#[derive(Clone, Copy)]
enum Place {
    Start,
    Members,
    Items,
    Rows,
}

impl Page {
    pub fn new(body: Body) -> Self {
        let input = Input {
            body,
            buffer: BytesMut::new(),
            is_over: false,
            received: 0,
            since_object: 0,
        };
        Self {
            input,
            place: Place::Start,
            metadata: Metadata::default(),
            is_list: false,
            objects: 0,
        }
    }

    /// How much of it has arrived.
    pub fn bytes(&self) -> usize {
        self.input.received
    }

    pub async fn next(&mut self) -> Result<Part, Error> {
        loop {
            let part = match (self.place, self.input.peek().await?) {
                (Place::Start, b'{') | (Place::Items | Place::Rows, b']') => {
                    self.input.buffer.advance(1);
                    self.place = Place::Members;
                    None
                }
                (Place::Start, _) => return Err(Error::UNDECODABLE),
                (_, b',') => {
                    self.input.buffer.advance(1);
                    None
                }
                (Place::Members, b'}') => Some(self.end().await?),
                (Place::Members, _) => self.member().await?,
                (Place::Items, _) => Some(Part::Object(RawObject::new(self.input.json().await?))),
                (Place::Rows, _) => Some(Part::Object(self.row().await?)),
            };
            if let Some(Part::Object(_)) = part {
                self.objects += 1;
                self.input.since_object = self.input.buffer.len();
            }
            if let Some(part) = part {
                return Ok(part);
            }
        }
    }

    async fn row(&mut self) -> Result<RawObject, Error> {
        self.input.expect(b'{').await?;
        let mut cells = None;
        let mut object = None;
        while !self.input.skip(b'}').await? {
            let name = self.input.name().await?;
            let value = self.input.json().await?;
            match name.as_str() {
                _ if &*value == "null" => {}
                "cells" => cells = Some(value),
                "object" => object = Some(value),
                _ => {}
            }
            self.input.skip(b',').await?;
        }
        Ok(RawObject::new(object.ok_or(Error::EmptyRow)?).with_cells(cells))
    }

    async fn member(&mut self) -> Result<Option<Part>, Error> {
        let name = self.input.name().await?;
        match (name.as_str(), self.input.peek().await?) {
            ("items" | "rows", b'[') => {
                self.input.buffer.advance(1);
                self.place = if name == "rows" { Place::Rows } else { Place::Items };
                self.is_list = true;
            }
            ("items" | "rows", _) => {
                self.input.value::<()>().await?;
                self.is_list = true;
            }
            ("kind", b'"') => self.is_list |= self.input.value::<String>().await?.ends_with("List"),
            ("metadata", b'{') => self.metadata = self.input.value().await?,
            ("columnDefinitions", b'[') => return Ok(Some(Part::Columns(self.input.value().await?))),
            _ => drop(self.input.value::<IgnoredAny>().await?),
        }
        Ok(None)
    }

    async fn end(&mut self) -> Result<Part, Error> {
        // Only an answer that is read to its end has its checksum tested, and frees its socket.
        while !self.input.is_over {
            self.input.fill().await?;
        }
        if !self.is_list {
            return Err(Error::Malformed("the answer is not a list"));
        }
        let mut metadata = std::mem::take(&mut self.metadata);
        metadata.resource_version.take_if(|version| version.is_empty());
        metadata.token.take_if(|token| token.is_empty());
        Ok(Part::End(metadata))
    }
}

/// JSON values and punctuation from an answer that arrives in pieces.
struct Input {
    body: Body,
    buffer: BytesMut,
    is_over: bool,
    received: usize,
    since_object: usize,
}

impl Input {
    /// The next byte that is no white space.
    async fn peek(&mut self) -> Result<u8, Error> {
        loop {
            let spaces = self.buffer.len() - self.buffer.trim_ascii_start().len();
            self.buffer.advance(spaces);
            match self.buffer.first() {
                Some(byte) => return Ok(*byte),
                None => self.fill().await?,
            }
        }
    }

    /// Passes over this punctuation if it is next, and returns whether it was.
    async fn skip(&mut self, punctuation: u8) -> Result<bool, Error> {
        let is_next = self.peek().await? == punctuation;
        if is_next {
            self.buffer.advance(1);
        }
        Ok(is_next)
    }

    async fn expect(&mut self, punctuation: u8) -> Result<(), Error> {
        if self.skip(punctuation).await? {
            Ok(())
        } else {
            Err(Error::UNDECODABLE)
        }
    }

    /// The name of a member, and its colon.
    async fn name(&mut self) -> Result<String, Error> {
        let name = self.value().await?;
        self.expect(b':').await?;
        Ok(name)
    }

    /// The next value, checked but not decoded.
    ///
    /// jiter is twice as quick at that as serde, which is left with what is cut off, invalid or over 200 levels deep.
    async fn json(&mut self) -> Result<Box<str>, Error> {
        self.peek().await?;
        let mut scanner = Jiter::new(&self.buffer);
        if scanner.next_skip().is_ok()
            && scanner.current_index() < self.buffer.len()
            && let Ok(json) = str::from_utf8(scanner.slice_to_current(0))
        {
            let json = Box::<str>::from(json);
            self.buffer.advance(json.len());
            return Ok(json);
        }
        self.value::<Box<RawValue>>().await.map(Box::from)
    }

    async fn value<T: DeserializeOwned>(&mut self) -> Result<T, Error> {
        loop {
            let mut values = serde_json::Deserializer::from_slice(&self.buffer).into_iter();
            let outcome = values.next();
            let length = values.byte_offset();
            // serde takes half a number, such as `1.`, for a syntax error.
            let ends_in_a_number = matches!(self.buffer.last(), Some(b'-' | b'+' | b'.' | b'e' | b'E'));
            match outcome {
                Some(Ok(value)) if length < self.buffer.len() => {
                    self.buffer.advance(length);
                    return Ok(value);
                }
                Some(Err(error)) if !error.is_eof() && !ends_in_a_number => return Err(Error::UNDECODABLE),
                _ => self.fill().await?,
            }
        }
    }

    /// Doubles the buffer, so that the scans of a large object add up to twice its size.
    async fn fill(&mut self) -> Result<(), Error> {
        if self.is_over {
            return Err(Error::Connection("the answer broke off".into()));
        }
        if self.since_object > LARGEST_OBJECT {
            return Err(Error::Malformed("an object is larger than 16 MiB"));
        }
        // A compressed page can keep us busy for long without a single wait.
        tokio::task::yield_now().await;
        let wanted = (self.buffer.len() * 2).clamp(SMALLEST_READ, LARGEST_OBJECT + 1);
        while self.buffer.len() < wanted && !self.is_over {
            let chunk = next_chunk(&mut self.body).await?;
            self.is_over = chunk.is_none();
            let chunk = chunk.unwrap_or_default();
            self.received += chunk.len();
            self.since_object += chunk.len();
            self.buffer.extend_from_slice(&chunk);
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The names in a page, and its version.
    async fn read(json: String) -> Result<(Vec<String>, Option<String>), Error> {
        let mut page = Page::new(json.into_bytes().into());
        let mut names = Vec::new();
        loop {
            match page.next().await? {
                Part::Object(object) => names.push(object.key().name),
                Part::Columns(_) => {}
                Part::End(metadata) => return Ok((names, metadata.resource_version)),
            }
        }
    }

    #[tokio::test]
    async fn the_buffer_may_end_at_any_byte() {
        let json = r#"{ "n":-1.5e+3, "items" : [ {"x":[-1.25E-2,"]}\"\u00e9é",true,null],"metadata":{"name":"a"}} ,
            {"metadata":{"name":"b"}} ] , "metadata":{"resourceVersion":"7","continue":""}}"#;
        for cut in 0..json.len() {
            let (first, rest) = json.as_bytes().split_at(cut);
            let mut page = Page::new(rest.to_vec().into());
            page.input.buffer.extend_from_slice(first);
            assert!(
                matches!(page.next().await, Ok(Part::Object(a)) if a.key().name == "a"),
                "{cut}"
            );
            assert!(
                matches!(page.next().await, Ok(Part::Object(b)) if b.key().name == "b"),
                "{cut}"
            );
            let Ok(Part::End(metadata)) = page.next().await else {
                panic!("{cut}")
            };
            assert_eq!(
                (metadata.resource_version.as_deref(), metadata.token),
                (Some("7"), None)
            );
        }
    }

    #[tokio::test]
    async fn an_object_may_nest_deeply() {
        let deep = "[".repeat(1000) + &"]".repeat(1000);
        let json = format!(r#"{{"rows":[{{"cells":null,"object":{{"x":{deep},"metadata":{{"name":"a"}}}}}}]}}"#);
        assert_eq!(read(json).await.unwrap().0, ["a"]);
    }

    #[tokio::test]
    async fn only_a_whole_list_passes_for_one() {
        for empty in [
            r#"{"items":null}"#,
            r#"{"kind":"PodList","metadata":null}"#,
            r#"{"rows":[]}"#,
        ] {
            assert_eq!(read(empty.into()).await.unwrap(), (vec![], None));
        }
        for (json, cause) in [
            ("{}".into(), "not a list"),
            (r#"{"kind":"Status","code":500}"#.into(), "not a list"),
            ("<html>hunter2".into(), "did not decode"),
            (r#"{"items":"hunter2"}"#.into(), "did not decode"),
            (r#"{"items":[{"metadata":{}}"#.into(), "broke off"),
            (r#"{"items":[]"#.into(), "broke off"),
            (String::new(), "broke off"),
            (r#"{"rows":[{"cells":[]}]}"#.into(), "lacks its objects"),
        ] {
            let error = read(json).await.unwrap_err().to_string();
            assert!(error.contains(cause) && !error.contains("hunter2"), "{error}");
        }
    }
}
