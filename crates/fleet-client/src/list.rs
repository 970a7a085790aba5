//! Lists, in pages of a few megabytes.

use std::sync::atomic::Ordering::Relaxed;

use anyhow::Context;
use http::{HeaderMap, header, request::Builder};
use kube::core::Status;
use seedlet_client_map::discovery::{Resource, Served};
use seedlet_text::describe;
use seedlet_watch::TableColumn;
use serde::Deserialize;
use serde_json::{Value, value::RawValue};

use crate::{Fleet, Gap, SEED_LABEL, gaps::SEEDS_IN_WARNINGS};

const TABLE: &str = "application/json;as=Table;v=v1;g=meta.k8s.io";
const FIRST_PAGE_ROWS: usize = 100;
const PAGE_BYTES: usize = 4 << 20;
/// Beyond this the fleet counts a list as heavy, and makes it wait.
const MOST_PAGE_ROWS: usize = 20_000;

/// How much of each object to read beside its cells, from least to most.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Detail {
    /// Nothing.
    None,
    /// Its metadata.
    Metadata,
    /// All of it.
    Object,
}

/// One list of one kind, within the fleet's [`Scope`](crate::Scope).
#[derive(Clone)]
pub struct List<'a> {
    /// The kind.
    pub resource: &'a Resource,
    /// A field selector.
    pub fields: String,
    /// How much of each object.
    pub detail: Detail,
    /// Whether it is not worth caching the whole kind for it.
    pub is_one_off: bool,
    /// Whether it only adds remarks to an answer. It then has no label selector, and what it lacks is no gap.
    pub is_aside: bool,
}

/// A page of a Table.
#[derive(Deserialize)]
pub struct Page<'a> {
    /// The seeds' own, and the fleet's column `Seed`.
    #[serde(rename = "columnDefinitions")]
    pub columns: Vec<TableColumn>,
    /// One for each object.
    #[serde(borrow)]
    pub rows: Vec<Row<'a>>,
    metadata: Metadata,
}

/// One object of a [`Page`].
#[derive(Deserialize)]
pub struct Row<'a> {
    /// One for each column.
    #[serde(borrow)]
    pub cells: Vec<&'a RawValue>,
    /// As much as was asked for.
    #[serde(borrow, default)]
    pub object: Option<&'a RawValue>,
}

#[derive(Deserialize)]
struct Metadata {
    #[serde(rename = "continue", default)]
    token: String,
}

impl<'a> List<'a> {
    /// All objects of a kind, whole.
    pub fn of(resource: &'a Resource) -> Self {
        Self {
            resource,
            fields: String::new(),
            detail: Detail::Object,
            is_one_off: false,
            is_aside: false,
        }
    }

    /// Only those that match a field selector.
    pub fn fields(self, fields: impl Into<String>) -> Self {
        Self {
            fields: fields.into(),
            ..self
        }
    }

    /// Only those of one name.
    pub fn named(self, name: &str) -> Self {
        let escaped = name.replace('\\', r"\\").replace(',', r"\,").replace('=', r"\=");
        self.fields(format!("metadata.name={escaped}"))
    }
}

impl Fleet {
    /// Calls `take` with each object.
    pub async fn objects(&self, list: &List<'_>, mut take: impl FnMut(Value)) -> anyhow::Result<()> {
        let take_page = |page: &Page| {
            for object in page.rows.iter().filter_map(|row| row.object) {
                take(serde_json::from_str(object.get())?);
            }
            Ok(())
        };
        self.pages(list, take_page).await
    }

    /// Calls `take` with each page. All of them are of one moment.
    pub async fn pages(
        &self,
        list: &List<'_>,
        mut take: impl FnMut(&Page) -> anyhow::Result<()>,
    ) -> anyhow::Result<()> {
        let name = list.resource.qualified_name();
        let labels = if list.is_aside {
            String::new()
        } else {
            self.scope.selector.to_string()
        };
        let mut token = String::new();
        let mut limit = FIRST_PAGE_ROWS;
        loop {
            let answer = self.send(self.request(list, &labels, limit, &token)).await;
            let (headers, body) = answer.with_context(|| format!("listing {name}"))?;
            if !list.is_aside && self.note_warnings(&headers, &name) && token.is_empty() {
                self.name_all_gaps(list, &labels).await;
            }
            let page: Page = serde_json::from_slice(&body).with_context(|| format!("reading the list of {name}"))?;
            take(&page)?;
            self.rows_read.fetch_add(page.rows.len(), Relaxed);
            if page.metadata.token.is_empty() {
                return Ok(());
            }
            limit = (PAGE_BYTES * page.rows.len() / body.len()).clamp(1, MOST_PAGE_ROWS);
            token = page.metadata.token;
        }
    }

    /// The scope's namespace, if every seed says that it does not have it.
    pub async fn unknown_namespace(&self) -> Option<&str> {
        let namespace = self.scope.namespace.as_deref()?;
        let Served::Yes(namespaces) = self.catalog.find("", None, "namespaces") else {
            return None;
        };
        let list = List {
            detail: Detail::None,
            is_one_off: true,
            ..List::of(namespaces).named(namespace)
        };
        let (headers, body) = self.send(self.request(&list, "", 1, "")).await.ok()?;
        let page: Page = serde_json::from_slice(&body).ok()?;
        (page.rows.is_empty() && !headers.contains_key(header::WARNING)).then_some(namespace)
    }

    /// Asks about a few seeds at a time, so that each gets a Warning of its own.
    async fn name_all_gaps(&self, list: &List<'_>, labels: &str) {
        let resource = list.resource.qualified_name();
        let known = self.gaps();
        let mut names: Vec<_> = self
            .seeds
            .iter()
            .filter(|seed| !seed.is_asleep())
            .map(|seed| &*seed.name)
            .collect();
        names.retain(|name| !known.iter().any(|gap| gap.seed.as_deref() == Some(name)));
        for names in names.chunks(SEEDS_IN_WARNINGS) {
            let labels = format!("{SEED_LABEL} in ({}),{labels}", names.join(","));
            match self.send(self.request(list, labels.trim_end_matches(','), 1, "")).await {
                Ok((headers, _)) => drop(self.note_warnings(&headers, &resource)),
                // It fails if none of them has answered.
                Err(error) => {
                    for name in names {
                        let reason = format!("{resource}: seed {name} is missing: {}", describe(error.as_ref()));
                        self.note(Gap {
                            seed: Some((*name).into()),
                            reason,
                        });
                    }
                }
            }
        }
    }

    fn request(&self, list: &List, labels: &str, limit: usize, token: &str) -> Builder {
        let Resource {
            group,
            version,
            plural,
            namespaced,
            ..
        } = list.resource;
        let root = if group.is_empty() {
            "/api".into()
        } else {
            format!("/apis/{group}")
        };
        let place = match &self.scope.namespace {
            Some(namespace) if *namespaced => format!("/namespaces/{namespace}"),
            _ => String::new(),
        };
        let query = query_string(&[
            ("labelSelector", labels),
            ("fieldSelector", &list.fields),
            ("includeObject", &format!("{:?}", list.detail)),
            ("limit", &limit.to_string()),
            ("continue", token),
        ]);
        let request =
            http::Request::get(format!("{root}/{version}{place}/{plural}?{query}")).header(header::ACCEPT, TABLE);
        if list.is_one_off {
            request.header(header::CACHE_CONTROL, "no-store")
        } else {
            request
        }
    }

    pub(crate) async fn send(&self, request: Builder) -> anyhow::Result<(HeaderMap, Vec<u8>)> {
        let (head, body) = self
            .connection
            .client()
            .send(request.body(Vec::new().into())?)
            .await?
            .into_parts();
        let body = body.collect_bytes().await?;
        if head.status.is_success() {
            return Ok((head.headers, body.into()));
        }
        let status = serde_json::from_slice(&body).unwrap_or_else(|_| Status::failure("it has failed", "Unknown"));
        Err(kube::Error::Api(status.with_code(head.status.as_u16()).boxed()).into())
    }
}

/// Leaves out what is empty.
pub fn query_string(parameters: &[(&str, &str)]) -> String {
    let given = parameters.iter().filter(|(_, value)| !value.is_empty());
    form_urlencoded::Serializer::new(String::new())
        .extend_pairs(given)
        .finish()
}
