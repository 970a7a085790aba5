//! Which objects to watch, and the requests that ask for them.

use kube::{Resource, core::ApiResource};

use crate::{ObjectKey, RawObject, Selector};

/// Which objects to watch.
#[derive(Clone, Debug)]
pub struct Query {
    pub(super) resource: ApiResource,
    namespace: Option<String>,
    labels: Option<String>,
    fields: Option<String>,
    metadata_only: bool,
    pub(super) tables: bool,
}

/// A GET, ready to be sent.
pub(super) struct Ask {
    pub uri: String,
    pub accept: &'static str,
}

const JSON: &str = "application/json";
const TABLE: &str = "application/json;as=Table;g=meta.k8s.io;v=v1,application/json";
const METADATA: &str = "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1,application/json";
const METADATA_LIST: &str = "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1,application/json";

impl Query {
    /// Every object of a resource.
    pub fn new(resource: ApiResource) -> Self {
        Self {
            resource,
            namespace: None,
            labels: None,
            fields: None,
            metadata_only: false,
            tables: false,
        }
    }

    /// Every object of a typed resource.
    pub fn of<K: Resource<DynamicType = ()>>() -> Self {
        Self::new(ApiResource::erase::<K>(&()))
    }

    /// Only one namespace; an empty name means all.
    pub fn namespace(self, namespace: impl Into<String>) -> Self {
        Self {
            namespace: Some(namespace.into()).filter(|name| !name.is_empty()),
            ..self
        }
    }

    /// Only objects with these labels, as in `query.labels(&"app=web,team".parse()?)`.
    pub fn labels(self, selector: &Selector) -> Self {
        Self {
            labels: (!selector.is_empty()).then(|| selector.to_string()),
            ..self
        }
    }

    /// Only objects that match a field selector.
    pub fn fields(self, selector: impl Into<String>) -> Self {
        Self {
            fields: Some(selector.into()).filter(|selector| !selector.is_empty()),
            ..self
        }
    }

    /// Only the objects' metadata.
    pub fn metadata_only(self) -> Self {
        Self {
            metadata_only: true,
            ..self
        }
    }

    /// Also asks for the [cells](RawObject::cells) that kubectl would print. A server may send none.
    pub fn tables(self) -> Self {
        Self { tables: true, ..self }
    }

    pub(super) fn page(&self, limit: Option<usize>, token: Option<&str>) -> Ask {
        let limit = limit.map(|limit| limit.to_string());
        self.ask(METADATA_LIST, &[("limit", limit.as_deref()), ("continue", token)])
    }

    pub(super) fn watch(&self, version: &str, seconds: u64) -> Ask {
        let seconds = seconds.to_string();
        let parameters = [
            ("watch", Some("true")),
            ("allowWatchBookmarks", Some("true")),
            ("timeoutSeconds", Some(seconds.as_str())),
            ("resourceVersion", Some(version)),
        ];
        self.ask(METADATA, &parameters)
    }

    /// The smallest list, for the server's current version.
    pub(super) fn current_version(&self) -> Ask {
        Self {
            metadata_only: true,
            tables: false,
            ..self.clone()
        }
        .page(Some(1), None)
    }

    /// A list of one object as it was at `version`. It needs no right that the watch does not.
    pub(super) fn object_at(&self, key: &ObjectKey, version: &str) -> Ask {
        let name = key.name.replace('\\', r"\\").replace(',', r"\,").replace('=', r"\=");
        let fields = match &self.fields {
            Some(fields) => format!("{fields},metadata.name={name}"),
            None => format!("metadata.name={name}"),
        };
        let narrow = Self {
            metadata_only: true,
            tables: false,
            ..self.clone()
        };
        let parameters = [
            ("limit", Some("1")),
            ("resourceVersion", Some(version)),
            ("resourceVersionMatch", Some("Exact")),
        ];
        narrow
            .namespace(&key.namespace)
            .fields(fields)
            .ask(METADATA_LIST, &parameters)
    }

    fn ask(&self, accept_for_metadata: &'static str, parameters: &[(&str, Option<&str>)]) -> Ask {
        let (accept, include) = match (self.tables, self.metadata_only) {
            (true, true) => (TABLE, Some("Metadata")),
            (true, false) => (TABLE, Some("Object")),
            (false, true) => (accept_for_metadata, None),
            (false, false) => (JSON, None),
        };
        let selection = [
            ("fieldSelector", self.fields.as_deref()),
            ("labelSelector", self.labels.as_deref()),
            ("includeObject", include),
        ];
        let given = parameters
            .iter()
            .chain(&selection)
            .filter_map(|(name, value)| Some((name, (*value)?)));
        let query = form_urlencoded::Serializer::new(String::new())
            .extend_pairs(given)
            .finish();
        let namespace = self
            .namespace
            .as_ref()
            .map(|name| String::from_iter(form_urlencoded::byte_serialize(name.as_bytes())));
        let path = RawObject::url_path(&self.resource, namespace.as_deref());
        Ask {
            uri: format!("{path}?{query}"),
            accept,
        }
    }
}
