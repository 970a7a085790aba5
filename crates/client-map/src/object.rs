//! An object type that never fails to decode and loses no field.

use std::{borrow::Cow, fmt};

use kube::core::{ApiResource, DynamicResourceScope, ObjectMeta, Resource};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de::DeserializeOwned};
use serde_json::value::RawValue;

/// Any Kubernetes object, as the JSON that the server sent. Use it as `Api<RawObject>`.
///
/// With a typed `Api`, one odd object fails its whole list, and kube logs the body. Of the metadata,
/// [`Resource::meta`] holds only the name, namespace, uid and resource version.
#[derive(Clone)]
pub struct RawObject {
    meta: ObjectMeta,
    json: Box<RawValue>,
}

/// An object's namespace and name.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
#[non_exhaustive]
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
    /// The object as it was sent. Items of a list may lack `kind` and `apiVersion`.
    pub fn json(&self) -> &str {
        self.json.get()
    }

    /// The namespace and name.
    pub fn key(&self) -> ObjectKey {
        ObjectKey::new(self.meta.namespace.as_deref().unwrap_or(""), self.meta.name.as_deref().unwrap_or(""))
    }

    /// Decodes the object.
    pub fn decode<T: DeserializeOwned>(&self) -> Result<T, DecodeError> {
        serde_json::from_str(self.json()).map_err(|_| {
            let traced = serde_path_to_error::deserialize::<_, T>(&mut serde_json::Deserializer::from_str(self.json()));
            DecodeError { key: self.key(), path: traced.err().map_or(".".into(), |error| error.path().to_string()) }
        })
    }
}

impl ObjectKey {
    /// Pass an empty namespace for a cluster-scoped object.
    pub fn new(namespace: impl Into<String>, name: impl Into<String>) -> Self {
        Self { namespace: namespace.into(), name: name.into() }
    }
}

impl fmt::Display for ObjectKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}{}", self.namespace, if self.namespace.is_empty() { "" } else { "/" }, self.name)
    }
}

impl fmt::Debug for RawObject {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "RawObject({})", self.key())
    }
}

impl Serialize for RawObject {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.json.serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for RawObject {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        #[derive(Default, Deserialize)]
        struct Outline<'a> {
            #[serde(borrow)]
            metadata: Identity<'a>,
        }
        /// Each field on its own, since losing the resource version to an odd neighbour would force a relist.
        #[derive(Default, Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Identity<'a> {
            #[serde(borrow)]
            name: Option<&'a RawValue>,
            namespace: Option<&'a RawValue>,
            uid: Option<&'a RawValue>,
            resource_version: Option<&'a RawValue>,
        }

        let json = Box::<RawValue>::deserialize(deserializer)?;
        let identity = serde_json::from_str::<Outline>(json.get()).unwrap_or_default().metadata;
        let text = |raw: Option<&RawValue>| serde_json::from_str(raw?.get()).ok();
        let meta = ObjectMeta {
            name: text(identity.name),
            namespace: text(identity.namespace),
            uid: text(identity.uid),
            resource_version: text(identity.resource_version),
            ..ObjectMeta::default()
        };
        Ok(Self { meta, json })
    }
}

/// A [`RawObject`] for which kube asks only for the metadata.
#[derive(Clone, Debug, Deserialize)]
#[serde(transparent)]
pub(crate) struct RawMetadata(pub RawObject);

macro_rules! dynamic_resource {
    ($type:ty, metadata_api: $metadata_api:literal, meta: $($meta:tt)+) => {
        impl Resource for $type {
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
            fn metadata_api() -> bool {
                $metadata_api
            }
            fn meta(&self) -> &ObjectMeta {
                &self.$($meta)+
            }
            fn meta_mut(&mut self) -> &mut ObjectMeta {
                &mut self.$($meta)+
            }
        }
    };
}

dynamic_resource!(RawObject, metadata_api: false, meta: meta);
dynamic_resource!(RawMetadata, metadata_api: true, meta: 0.meta);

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
        assert_eq!(object.decode::<Secret>().unwrap_err().to_string(), "a does not decode at metadata.uid");
    }
}
