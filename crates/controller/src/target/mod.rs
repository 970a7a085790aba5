//! Writing to a seed.

use std::{collections::HashMap, sync::Arc};

use anyhow::{Context as _, ensure};
use futures::{StreamExt, stream};
use kube::{
    Api, Resource, ResourceExt,
    api::{DeleteParams, DynamicObject, ListParams, ObjectMeta, Patch, PatchParams, Preconditions},
    core::ApiResource,
};
use parking_lot::Mutex;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use seedlet_client_map::{ObjectKey, RawObject, stable_hash};
use seedlet_supervisor::{
    Context, SeedHandle,
    status::{Difference, Mode},
};
use serde::Serialize;
use serde_json::Value;

use crate::{
    Controller,
    compare::{differing_paths, outline_hash, prepare},
    engine::Writes,
};

const CONTROLLER_LABEL: &str = "seedlet.dev/controller";
const KEY_ANNOTATION: &str = "seedlet.dev/reconciled-for";
const OUTLINE_ANNOTATION: &str = "seedlet.dev/outline";
const MOST_PATHS: usize = 20;
const CONCURRENT_DELETES: usize = 8;

/// The seed that a reconciler works on. Cheap to clone.
#[derive(Clone)]
pub struct Target {
    writer: Arc<Writer>,
    key: Option<ObjectKey>,
    differences: Arc<Mutex<Vec<Difference>>>,
}

/// What the targets of one controller on one seed share.
pub(crate) struct Writer {
    name: &'static str,
    mode: Mode,
    context: Context,
    writes: Writes,
    /// For objects that the server stores otherwise than we send them: what we last sent, and the version it gave.
    rewritten: Mutex<HashMap<String, (u64, Option<String>)>>,
}

impl Writer {
    pub fn new(controller: &Controller, context: &Context) -> Arc<Self> {
        Arc::new(Self {
            name: controller.name,
            mode: controller.mode,
            context: context.clone(),
            writes: Writes::default(),
            rewritten: Mutex::default(),
        })
    }

    pub fn mode(&self) -> Mode {
        if self.context.may_write() {
            self.mode
        } else {
            Mode::Observe
        }
    }
}

impl Target {
    pub(crate) fn new(writer: Arc<Writer>, key: Option<ObjectKey>) -> Self {
        Self {
            writer,
            key,
            differences: Arc::default(),
        }
    }

    /// The seed.
    pub fn seed(&self) -> &SeedHandle {
        self.writer.context.seed()
    }

    /// A client for the seed. What you write with it is neither observed nor limited, so ask [`mode`](Self::mode).
    pub fn client(&self) -> kube::Client {
        self.writer.context.client()
    }

    /// Whether the controller writes or observes.
    pub fn mode(&self) -> Mode {
        self.writer.mode()
    }

    /// Makes the fields that `child` sets so, by server-side apply, and marks the object as this controller's.
    ///
    /// It reads the object first, and writes only if something differs. It fails if the object exists and is not this
    /// controller's: it has neither the mark nor, if someone removed that, fields that this controller applied.
    /// If someone keeps undoing the write, it slows to one a minute. Its status and server-set metadata are ignored.
    pub async fn apply<C: Resource<DynamicType = ()> + Serialize>(&self, child: &C) -> anyhow::Result<()> {
        let name = child
            .meta()
            .name
            .as_deref()
            .context("the object to apply has no name")?;
        let place = Place::of::<C>(
            self,
            &ObjectKey::new(child.meta().namespace.as_deref().unwrap_or_default(), name),
        );
        let mut wanted = self.marked(serde_json::to_value(child)?, &ApiResource::erase::<C>(&()))?;
        let content = stable_hash(&wanted.to_string());

        let live = place.read().await?;
        ensure!(
            live.as_ref().is_none_or(|live| self.owns(live)),
            "the {} exists, and is not ours",
            place.object
        );
        let version = live.as_ref().and_then(version_of);
        let paths = differing_paths(&wanted, live.as_ref().unwrap_or(&Value::Null));
        let is_as_stored = self.writer.rewritten.lock().get(&place.object) == Some(&(content, version.clone()));
        if paths.is_empty() || (is_as_stored && live.is_some()) {
            return Ok(());
        }

        // Only paths are shown, since any value may be secret.
        let lines = |remark: &str| Vec::from_iter(paths.iter().take(MOST_PATHS).map(|path| format!("{path}{remark}")));
        let current = if live.is_some() { lines(" as it is") } else { Vec::new() };
        let difference = Difference::new(&place.object, &current, &lines(""));
        let write = async {
            let unversioned = wanted.clone();
            if let Some(version) = &version {
                wanted["metadata"]["resourceVersion"] = version.as_str().into();
            }
            let mut params = PatchParams::apply(self.writer.name);
            // An object that someone has made since our read is not ours to overrule.
            params.force = version.is_some();
            let stored: Value = place
                .api
                .patch(&place.name, &params, &Patch::Apply(&wanted))
                .await?
                .decode()?;
            if !differing_paths(&unversioned, &stored).is_empty() {
                self.writer
                    .rewritten
                    .lock()
                    .insert(place.object.clone(), (content, version_of(&stored)));
            }
            Ok(version_of(&stored) != version)
        };
        self.write(difference, Some(content), write).await
    }

    /// Deletes an object if a live read shows that it is this controller's. Any other is left alone.
    pub async fn delete<C: Resource<DynamicType = ()>>(&self, key: &ObjectKey) -> anyhow::Result<()> {
        let place = Place::of::<C>(self, key);
        self.writer.rewritten.lock().remove(&place.object);
        let Some(live) = place.read().await? else { return Ok(()) };
        if !self.owns(&live) || !live["metadata"]["deletionTimestamp"].is_null() {
            return Ok(());
        }
        let write = async {
            let uid = live["metadata"]["uid"].as_str().map(String::from);
            let preconditions = Some(Preconditions {
                resource_version: version_of(&live),
                uid,
            });
            match place
                .api
                .delete(
                    &place.name,
                    &DeleteParams {
                        preconditions,
                        ..DeleteParams::background()
                    },
                )
                .await
            {
                Err(kube::Error::Api(status)) if status.code == 404 => Ok(false),
                deleted => deleted.map(|_| true).map_err(Into::into),
            }
        };
        self.write(Difference::new(&place.object, &["exists".into()], &[]), None, write)
            .await
    }

    /// Deletes every object of this kind that has this controller's mark, in all namespaces of the seed.
    ///
    /// It is meant for [`Controller::on_leave`], and needs the right to list the kind. If an object cannot be deleted,
    /// it goes on with the others and then returns that error.
    pub async fn delete_all<C: Resource<DynamicType = ()>>(&self) -> anyhow::Result<()> {
        let resource = ApiResource::erase::<C>(&());
        let marked = ListParams::default().labels(&format!("{CONTROLLER_LABEL}={}", self.writer.name));
        let objects = Api::<DynamicObject>::all_with(self.client(), &resource)
            .list_metadata(&marked)
            .await
            .with_context(|| format!("listing the {}", resource.plural))?;
        let deletions = stream::iter(objects).map(|object| async move {
            let key = ObjectKey::new(object.namespace().unwrap_or_default(), object.name_any());
            self.delete::<C>(&key).await
        });
        let outcomes: Vec<_> = deletions.buffer_unordered(CONCURRENT_DELETES).collect().await;
        outcomes.into_iter().collect()
    }

    pub(crate) fn take_differences(&self) -> Vec<Difference> {
        std::mem::take(&mut self.differences.lock())
    }

    async fn write(
        &self,
        difference: Difference,
        content: Option<u64>,
        write: impl Future<Output = anyhow::Result<bool>>,
    ) -> anyhow::Result<()> {
        let object = difference.object.clone();
        let observed = self
            .writer
            .writes
            .write(self.mode(), difference, content, write)
            .await
            .context(object)?;
        self.differences.lock().extend(observed);
        Ok(())
    }

    fn marked(&self, mut wanted: Value, resource: &ApiResource) -> anyhow::Result<Value> {
        ensure!(wanted["metadata"].is_object(), "the object to apply has no metadata");
        wanted["apiVersion"] = resource.api_version.as_str().into();
        wanted["kind"] = resource.kind.as_str().into();
        prepare(&mut wanted);
        wanted["metadata"]["labels"][CONTROLLER_LABEL] = self.writer.name.into();
        if let Some(key) = &self.key {
            wanted["metadata"]["annotations"][KEY_ANNOTATION] = key.to_string().into();
        }
        // A field that is no longer wanted shows in no comparison of the wanted ones.
        wanted["metadata"]["annotations"][OUTLINE_ANNOTATION] = outline_hash(&wanted).into();
        Ok(wanted)
    }

    fn owns(&self, live: &Value) -> bool {
        let mut managers = live["metadata"]["managedFields"].as_array().into_iter().flatten();
        match live["metadata"]["labels"][CONTROLLER_LABEL].as_str() {
            Some(controller) => controller == self.writer.name,
            None => managers.any(|entry| entry["manager"] == self.writer.name && entry["operation"] == "Apply"),
        }
    }
}

/// The key for which this controller applied an object.
pub(crate) fn requester_of(child: &ObjectMeta, controller: &str) -> Option<ObjectKey> {
    child
        .labels
        .as_ref()?
        .get(CONTROLLER_LABEL)
        .filter(|name| *name == controller)?;
    let key = child.annotations.as_ref()?.get(KEY_ANNOTATION)?;
    let (namespace, name) = key.split_once('/').unwrap_or(("", key));
    Some(ObjectKey::new(namespace, name))
}

/// Where one object is.
struct Place {
    api: Api<RawObject>,
    /// As it goes into a path.
    name: String,
    /// Such as `Secret default/a`.
    object: String,
}

impl Place {
    fn of<C: Resource<DynamicType = ()>>(target: &Target, key: &ObjectKey) -> Self {
        const IN_A_PATH: &percent_encoding::AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b':');
        let encode = |part: &str| utf8_percent_encode(part, IN_A_PATH).to_string();
        let resource = ApiResource::erase::<C>(&());
        let api = match key.namespace.as_str() {
            "" => Api::all_with(target.client(), &resource),
            namespace => Api::namespaced_with(target.client(), &encode(namespace), &resource),
        };
        Self {
            api,
            name: encode(&key.name),
            object: format!("{} {key}", resource.kind),
        }
    }

    async fn read(&self) -> anyhow::Result<Option<Value>> {
        let live = self
            .api
            .get_opt(&self.name)
            .await
            .with_context(|| format!("reading the {}", self.object))?;
        Ok(live.map(|live| live.decode()).transpose()?)
    }
}

fn version_of(object: &Value) -> Option<String> {
    object["metadata"]["resourceVersion"].as_str().map(String::from)
}
