//! An object type that never fails to decode and loses no field.

use std::{borrow::Cow, fmt};

use kube::core::{ApiResource, DynamicResourceScope, ObjectMeta, Resource};
use serde::{
    Deserialize, Deserializer, Serialize, Serializer,
    de::{DeserializeOwned, DeserializeSeed, IgnoredAny, MapAccess, Visitor},
};
use serde_json::value::RawValue;

/// Any Kubernetes object, as the JSON that the server sent. Use it as `Api<RawObject>`.
///
/// With a typed `Api`, one odd object fails its whole list, and kube logs the body. Of the metadata,
/// [`Resource::meta`] holds only the name, namespace, uid and resource version.
#[derive(Clone)]
pub struct RawObject {
    /// Boxed, since every waiting watch has room for several objects.
    meta: Box<ObjectMeta>,
    json: Box<str>,
    cells: Option<Box<str>>,
}

/// An object's namespace and name.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct ObjectKey {
    /// Empty for a cluster-scoped object.
    pub namespace: String,
    /// The object's name.
    pub name: String,
}

/// An object does not have the expected shape. The error names the place, never the value.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{key} does not decode at {path}")]
pub struct DecodeError {
    key: ObjectKey,
    path: String,
}

impl RawObject {
    /// `json` must be valid.
    pub(crate) fn new(json: Box<str>) -> Self {
        let mut meta = Box::default();
        let identity = Identity {
            meta: &mut meta,
            in_metadata: false,
        };
        // Stopping early counts as an error, and an object of the wrong shape keeps what was found.
        let _ = identity.deserialize(&mut serde_json::Deserializer::from_str(&json));
        Self {
            meta,
            json,
            cells: None,
        }
    }

    pub(crate) fn with_cells(self, cells: Option<Box<str>>) -> Self {
        Self { cells, ..self }
    }

    /// Its row in the server's Table, as a JSON array, if it came from [`Query::tables`](crate::Query::tables).
    pub fn cells(&self) -> Option<&str> {
        self.cells.as_deref()
    }

    /// The object as it was sent. Items of a list may lack `kind` and `apiVersion`.
    pub fn json(&self) -> &str {
        &self.json
    }

    /// The namespace and name.
    pub fn key(&self) -> ObjectKey {
        ObjectKey::new(
            self.meta.namespace.as_deref().unwrap_or(""),
            self.meta.name.as_deref().unwrap_or(""),
        )
    }

    /// Decodes the object.
    pub fn decode<T: DeserializeOwned>(&self) -> Result<T, DecodeError> {
        serde_json::from_str(self.json()).map_err(|_| {
            let traced = serde_path_to_error::deserialize::<_, T>(&mut serde_json::Deserializer::from_str(self.json()));
            DecodeError {
                key: self.key(),
                path: traced.err().map_or(".".into(), |error| error.path().to_string()),
            }
        })
    }
}

impl ObjectKey {
    /// Pass an empty namespace for a cluster-scoped object.
    pub fn new(namespace: impl Into<String>, name: impl Into<String>) -> Self {
        Self {
            namespace: namespace.into(),
            name: name.into(),
        }
    }
}

impl fmt::Display for ObjectKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{}{}{}",
            self.namespace,
            if self.namespace.is_empty() { "" } else { "/" },
            self.name
        )
    }
}

impl fmt::Debug for RawObject {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "RawObject({})", self.key())
    }
}

impl Serialize for RawObject {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let json: &RawValue = serde_json::from_str(&self.json).map_err(serde::ser::Error::custom)?;
        json.serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for RawObject {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let json = Box::<RawValue>::deserialize(deserializer)?;
        Ok(Self::new(json.into()))
    }
}

/// Reads an object's identity, and stops there. That is usually within the first twentieth of its bytes.
struct Identity<'a> {
    meta: &'a mut ObjectMeta,
    in_metadata: bool,
}

#[derive(Deserialize)]
#[serde(field_identifier, rename_all = "camelCase")]
enum Field {
    Metadata,
    Name,
    Namespace,
    Uid,
    ResourceVersion,
    #[serde(other)]
    Other,
}

impl<'de> DeserializeSeed<'de> for Identity<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<(), D::Error> {
        deserializer.deserialize_map(self)
    }
}

impl<'de> Visitor<'de> for Identity<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<(), A::Error> {
        let Self { meta, in_metadata } = self;
        while [&meta.name, &meta.namespace, &meta.uid, &meta.resource_version].contains(&&None)
            && let Some(field) = map.next_key()?
        {
            let place = match (in_metadata, field) {
                (false, Field::Metadata) => {
                    return map.next_value_seed(Self {
                        meta,
                        in_metadata: true,
                    });
                }
                (true, Field::Name) => &mut meta.name,
                (true, Field::Namespace) => &mut meta.namespace,
                (true, Field::Uid) => &mut meta.uid,
                (true, Field::ResourceVersion) => &mut meta.resource_version,
                _ => {
                    map.next_value::<IgnoredAny>()?;
                    continue;
                }
            };
            // Each field on its own, since losing the resource version to an odd neighbour would force a relist.
            *place = serde_json::from_str(map.next_value::<&RawValue>()?.get()).ok();
        }
        Ok(())
    }
}

impl Resource for RawObject {
    type DynamicType = ApiResource;
    type Scope = DynamicResourceScope;

    fn kind(resource: &ApiResource) -> Cow<'_, str> {
        resource.kind.as_str().into()
    }

    fn group(resource: &ApiResource) -> Cow<'_, str> {
        resource.group.as_str().into()
    }

    fn version(resource: &ApiResource) -> Cow<'_, str> {
        resource.version.as_str().into()
    }

    fn plural(resource: &ApiResource) -> Cow<'_, str> {
        resource.plural.as_str().into()
    }

    fn meta(&self) -> &ObjectMeta {
        &self.meta
    }

    fn meta_mut(&mut self) -> &mut ObjectMeta {
        &mut self.meta
    }
}

#[cfg(test)]
mod tests {
    use k8s_openapi::api::core::v1::Secret;

    use super::*;

    #[test]
    fn odd_objects_keep_their_version_and_errors_quote_no_value() {
        let deep = format!("{}{}", "[".repeat(500), "]".repeat(500));
        let json =
            format!(r#"{{"metadata":{{"name":"a","uid":7,"resourceVersion":"5"}},"data":"hunter2","x":{deep}}}"#);
        let object: RawObject = serde_json::from_str(&json).unwrap();
        assert_eq!(object.meta.resource_version.as_deref(), Some("5"));
        assert_eq!(object.json(), json);
        assert_eq!(
            object.decode::<Secret>().unwrap_err().to_string(),
            "a does not decode at metadata.uid"
        );
    }

    #[test]
    fn the_identity_comes_from_the_metadata_alone_in_any_order() {
        for (json, key, version) in [
            (
                r#"{"metadata":{"name":"a","namespace":"n","uid":"u","resourceVersion":"5","x":1},"spec":{}}"#,
                "n/a",
                Some("5"),
            ),
            (
                r#"{"data":{"metadata":{"name":"x"}},"name":"y","metadata":{"resourceVersion":"5","n\u0061me":"a"}}"#,
                "a",
                Some("5"),
            ),
            (
                r#"{"metadata":{"labels":{"name":"x"},"metadata":{"name":"y"},"name":"a"},"namespace":"z"}"#,
                "a",
                None,
            ),
            (r#"{"metadata":null}"#, "", None),
            ("[]", "", None),
        ] {
            let object: RawObject = serde_json::from_str(json).unwrap();
            assert_eq!(
                (
                    object.key().to_string().as_str(),
                    object.meta.resource_version.as_deref()
                ),
                (key, version),
                "{json}"
            );
        }
    }
}
