//! The requests about one object.

use anyhow::Context as _;
use kube::{
    Api, Client,
    api::{DeleteParams, ObjectMeta, Patch, PatchParams, PostParams, Preconditions},
    core::ApiResource,
};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use seedlet_text::{stable_hash, status_code};
use seedlet_watch::{ObjectKey, RawObject};
use serde_json::Value;

const IN_A_PATH: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b':');

/// Where one object is.
pub struct Place {
    api: Api<RawObject>,
    /// As it goes into a path.
    name: String,
    /// Such as `Secret default/a`.
    pub object: String,
}

/// An object as the server has it, or would have it.
pub struct Stored {
    pub metadata: ObjectMeta,
    /// Without what changes by itself: its status, its versions and its managers.
    pub content: Value,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Run {
    Real,
    Dry,
}

impl Place {
    pub fn new(client: Client, resource: &ApiResource, key: &ObjectKey) -> Self {
        let encode = |part: &str| utf8_percent_encode(part, IN_A_PATH).to_string();
        let api = match key.namespace.as_str() {
            "" => Api::all_with(client, resource),
            namespace => Api::namespaced_with(client, &encode(namespace), resource),
        };
        Self {
            api,
            name: encode(&key.name),
            object: format!("{} {key}", resource.kind),
        }
    }

    pub async fn read(&self) -> anyhow::Result<Option<Stored>> {
        let live = self.api.get_opt(&self.name).await;
        let live = live.with_context(|| format!("reading the {}", self.object))?;
        live.as_ref().map(Stored::new).transpose()
    }

    /// Fails if the object has changed since `live` was read.
    pub async fn apply(
        &self,
        manager: &str,
        wanted: &Value,
        live: Option<&Stored>,
        run: Run,
    ) -> anyhow::Result<Stored> {
        let mut wanted = wanted.clone();
        let mut params = PatchParams::apply(manager);
        params.dry_run = run == Run::Dry;
        // An object that someone has made since our read is not ours to overrule.
        if let Some(live) = live {
            wanted["metadata"]["resourceVersion"] = live.metadata.resource_version.clone().into();
            params.force = true;
        }
        Stored::new(&self.api.patch(&self.name, &params, &Patch::Apply(&wanted)).await?)
    }

    /// Whether the server would take `wanted` as a new object. It validates one before it finds the name taken.
    pub async fn is_valid_as_new(&self, wanted: &Value) -> anyhow::Result<bool> {
        let params = PostParams {
            dry_run: true,
            field_manager: None,
        };
        let request = kube::core::Request::new(self.api.resource_url()).create(&params, wanted.to_string().into())?;
        let answer = self.api.clone().into_client().request_text(request).await;
        let Err(error) = answer else { return Ok(true) };
        match status_code(&error) {
            // A quota is checked after the object is.
            Some(403 | 409) => Ok(true),
            Some(422) => Ok(false),
            _ => Err(error.into()),
        }
    }

    /// Returns whether there was anything to delete. Fails if the object has changed since `live` was read.
    pub async fn delete(&self, live: &Stored) -> anyhow::Result<bool> {
        let preconditions = Preconditions {
            resource_version: live.metadata.resource_version.clone(),
            uid: live.metadata.uid.clone(),
        };
        let params = DeleteParams::background().preconditions(preconditions);
        match self.api.delete(&self.name, &params).await {
            Err(kube::Error::Api(status)) if status.code == 404 => Ok(false),
            deleted => Ok(deleted.map(|_| true)?),
        }
    }
}

impl Stored {
    fn new(object: &RawObject) -> anyhow::Result<Self> {
        let mut content: Value = object.decode()?;
        let metadata = serde_json::from_value(content["metadata"].clone())?;
        for name in ["generation", "managedFields", "resourceVersion"] {
            content["metadata"][name].take();
        }
        content["status"].take();
        Ok(Self { metadata, content })
    }

    pub fn hash(&self) -> u64 {
        stable_hash(&self.content.to_string())
    }
}
