//! Writing to a seed.

mod compare;
mod marks;
mod place;
mod prepare;
mod writer;

use std::sync::Arc;

use anyhow::{Context as _, ensure};
use futures::{StreamExt, stream};
use kube::{
    Api, Resource, ResourceExt,
    api::{DynamicObject, ListParams},
    core::ApiResource,
};
use parking_lot::Mutex;
use seedlet_client_map::read_only;
use seedlet_supervisor::{
    SeedHandle,
    status::{Difference, Mode},
};
use seedlet_text::stable_hash;
use seedlet_watch::ObjectKey;
use serde::Serialize;
use serde_json::Value;

use self::{
    compare::{Comparison, changed_paths},
    marks::{CONTROLLER_LABEL, KEY_ANNOTATION},
    place::{Place, Run, Stored},
    writer::{Answer, Question},
};
use crate::engine::Immutable;

pub(crate) use self::writer::Writer;

const MOST_PATHS: usize = 20;
const CONCURRENT_DELETES: usize = 8;
const PAGE: u32 = 500;

/// The seed that a reconciler works on. Cheap to clone.
#[derive(Clone)]
pub struct Target {
    writer: Arc<Writer>,
    key: Option<ObjectKey>,
    /// That of the seed's object of this key, as the reconciliation began.
    parent_uid: Option<String>,
    differences: Arc<Mutex<Vec<Difference>>>,
}

impl Target {
    pub(crate) fn new(writer: Arc<Writer>, key: Option<ObjectKey>, parent_uid: Option<String>) -> Self {
        if let Some(key) = &key {
            writer.unshare_all(key);
        }
        Self {
            writer,
            key,
            parent_uid,
            differences: Arc::default(),
        }
    }

    /// The seed.
    pub fn seed(&self) -> &SeedHandle {
        self.writer.context.seed()
    }

    /// A client for the seed, without the checks of [`apply`](Self::apply). An observer's refuses to write.
    pub fn client(&self) -> kube::Client {
        let client = self.writer.context.client();
        if self.mode() == Mode::Write {
            client
        } else {
            read_only(client)
        }
    }

    /// Whether the controller writes or observes.
    pub fn mode(&self) -> Mode {
        self.writer.mode()
    }

    /// Makes the fields that `child` sets so, by server-side apply, and marks the object as this controller's.
    ///
    /// It reads the object first, and writes only if that would change it. It fails if the object exists and is not
    /// this controller's, or if an immutable field differs. If someone keeps undoing the write, it slows to one a
    /// minute. It ignores the status, server-set metadata, owners that are not on this seed, and the finalizers of an
    /// object that was read elsewhere.
    pub async fn apply<C: Resource<DynamicType = ()> + Serialize>(&self, child: &C) -> anyhow::Result<()> {
        let name = child.meta().name.as_ref().context("the object to apply has no name")?;
        let key = ObjectKey::new(child.namespace().unwrap_or_default(), name);
        let place = self.place::<C>(&key);
        let live = self.read_as_requester(&place, &key).await?;
        let is_ours = |live: &Stored| marks::is_of(&live.metadata, self.writer.name);
        ensure!(
            live.as_ref().is_none_or(is_ours),
            "the {} exists, and is not ours",
            place.object
        );
        let wanted = self.wanted(child, live.as_ref()).await.context(place.object.clone())?;

        if let Some(live) = live {
            return self.update(&place, &wanted, &live).await;
        }
        let paths = Comparison::of(&wanted, &Value::Null, None).paths();
        let create = async {
            place
                .apply(self.writer.name, &wanted, None, Run::Real)
                .await
                .map(|_| true)
        };
        self.write(Difference::new(&place.object, &[], &lines(&paths, "")), &wanted, create)
            .await
    }

    /// Deletes an object if a live read shows that it is this controller's. Any other is left alone.
    pub async fn delete<C: Resource<DynamicType = ()>>(&self, key: &ObjectKey) -> anyhow::Result<()> {
        let place = self.place::<C>(key);
        self.writer.forget(&place.object);
        let Some(live) = place.read().await? else { return Ok(()) };
        if !marks::is_of(&live.metadata, self.writer.name) || live.metadata.deletion_timestamp.is_some() {
            return Ok(());
        }
        let difference = Difference::new(&place.object, &["exists".into()], &[]);
        self.write(difference, &Value::Null, place.delete(&live)).await
    }

    /// Deletes every object of this kind that is this controller's, in all namespaces of the seed.
    ///
    /// It is meant for [`on_leave`](crate::Controller::on_leave), and needs the right to list the kind. If an object
    /// cannot be deleted, it goes on with the others and then returns that error.
    pub async fn delete_all<C: Resource<DynamicType = ()>>(&self) -> anyhow::Result<()> {
        let labelled = self
            .delete_selected::<C>(&format!("{CONTROLLER_LABEL}={}", self.writer.name))
            .await;
        let unlabelled = self.delete_selected::<C>(&format!("!{CONTROLLER_LABEL}")).await;
        labelled.and(unlabelled)
    }

    pub(crate) fn take_differences(&self) -> Vec<Difference> {
        std::mem::take(&mut self.differences.lock())
    }

    fn place<C: Resource<DynamicType = ()>>(&self, key: &ObjectKey) -> Place {
        Place::new(self.writer.context.client(), &ApiResource::erase::<C>(&()), key)
    }

    /// An object names one key. Any other that wants it must be woken by its changes too.
    async fn read_as_requester(&self, place: &Place, key: &ObjectKey) -> anyhow::Result<Option<Stored>> {
        let live = place.read().await?;
        let (Some(found), Some(requester)) = (&live, &self.key) else {
            return Ok(live);
        };
        let names_us = marks::requester_of(&found.metadata, self.writer.name).as_ref() == Some(requester);
        if !names_us && self.writer.share(requester, key) {
            // It may have changed before we were there to be woken.
            return place.read().await;
        }
        Ok(live)
    }

    async fn wanted<C>(&self, child: &C, live: Option<&Stored>) -> anyhow::Result<Value>
    where
        C: Resource<DynamicType = ()> + Serialize,
    {
        let seed = self.writer.context.connection();
        let metadata = prepare::local_metadata(
            child.meta(),
            live.map(|live| &live.metadata),
            self.parent_uid.as_deref(),
            seed,
        )
        .await?;
        let mut wanted = serde_json::to_value(child)?;
        ensure!(wanted["metadata"].is_object(), "the object to apply has no metadata");
        wanted["apiVersion"] = C::api_version(&()).into();
        wanted["kind"] = C::kind(&()).into();
        wanted["metadata"] = serde_json::to_value(metadata)?;
        prepare::as_stored(&mut wanted);
        marks::mark(&mut wanted, self.writer.name, self.key.as_ref());
        Ok(wanted)
    }

    async fn update(&self, place: &Place, wanted: &Value, live: &Stored) -> anyhow::Result<()> {
        // That the object names another key is no reason to write it.
        let mut compared = wanted.clone();
        if let Some(key) = live.content["metadata"]["annotations"].get(KEY_ANNOTATION) {
            compared["metadata"]["annotations"][KEY_ANNOTATION] = key.clone();
        }
        let question = Question {
            wanted: stable_hash(&compared.to_string()),
            live: live.hash(),
        };
        let paths = match self.writer.recall(&place.object, question) {
            Some(Answer::NoChange) => return Ok(()),
            Some(Answer::Refused(refusal)) => return Err(refusal).context(place.object.clone()),
            None => self.paths_to_change(place, &compared, live, question).await,
        };
        if paths.is_empty() {
            return Ok(());
        }

        let write = async {
            let stored = match place.apply(self.writer.name, wanted, Some(live), Run::Real).await {
                Ok(stored) => stored,
                Err(error) => return Err(self.explain(error, place, wanted, question).await),
            };
            // The server stores it otherwise than we send it, as after a mutating webhook.
            if self.compare(wanted, &stored) != Comparison::default() {
                let question = Question {
                    wanted: stable_hash(&wanted.to_string()),
                    live: stored.hash(),
                };
                self.writer.remember(&place.object, question, Answer::NoChange);
            }
            Ok(stored.content != live.content)
        };
        let difference = Difference::new(&place.object, &lines(&paths, " as it is"), &lines(&paths, ""));
        self.write(difference, wanted, write).await
    }

    fn compare(&self, wanted: &Value, live: &Stored) -> Comparison {
        Comparison::of(
            wanted,
            &live.content,
            marks::applied_fields(&live.metadata, self.writer.name),
        )
    }

    /// Where our own comparison cannot be sure, a dry run asks the server. If we may not send one, ours stands.
    async fn paths_to_change(&self, place: &Place, wanted: &Value, live: &Stored, question: Question) -> Vec<String> {
        let ours = self.compare(wanted, live);
        let is_sure = ours == Comparison::default() || !marks::are_the_same(wanted, &live.content);
        // The write itself is as good a question, and costs no more.
        let will_write = self.mode() == Mode::Write && !ours.differing.is_empty();
        if is_sure || will_write || !self.writer.context.may_write() {
            return ours.paths();
        }
        let Ok(would_be) = place.apply(self.writer.name, wanted, Some(live), Run::Dry).await else {
            return ours.paths();
        };
        let paths = changed_paths(&live.content, &would_be.content);
        if paths.is_empty() {
            self.writer.remember(&place.object, question, Answer::NoChange);
        }
        paths
    }

    /// What is invalid as a change, and valid as a new object, changes an immutable field.
    async fn explain(&self, error: anyhow::Error, place: &Place, wanted: &Value, question: Question) -> anyhow::Error {
        let causes = match error.downcast_ref() {
            Some(kube::Error::Api(status)) if status.code == 422 => status.details.as_ref().map(|found| &found.causes),
            _ => None,
        };
        let mut fields = Vec::from_iter(causes.into_iter().flatten().map(|cause| cause.field.clone()));
        fields.retain(|field| !field.is_empty());
        fields.dedup();
        if fields.is_empty() || !place.is_valid_as_new(wanted).await.unwrap_or(false) {
            return error;
        }
        let refusal = Immutable(fields.join(", "));
        self.writer
            .remember(&place.object, question, Answer::Refused(refusal.clone()));
        refusal.into()
    }

    async fn delete_selected<C: Resource<DynamicType = ()>>(&self, selector: &str) -> anyhow::Result<()> {
        let resource = ApiResource::erase::<C>(&());
        let api = Api::<DynamicObject>::all_with(self.client(), &resource);
        let mut params = ListParams::default().labels(selector).limit(PAGE);
        let mut keys = Vec::new();
        loop {
            let page = api.list_metadata(&params).await;
            let mut page = page.with_context(|| format!("listing the {}", resource.plural))?;
            page.items.retain(|object| {
                let is_marked =
                    object.labels().contains_key(CONTROLLER_LABEL) || marks::has_our_annotations(object.meta());
                is_marked && marks::is_of(object.meta(), self.writer.name)
            });
            keys.extend(
                page.iter()
                    .map(|object| ObjectKey::new(object.namespace().unwrap_or_default(), object.name_any())),
            );
            params.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
            if params.continue_token.is_none() {
                break;
            }
        }
        let deletions = stream::iter(keys).map(|key| async move { self.delete::<C>(&key).await });
        let outcomes: Vec<_> = deletions.buffer_unordered(CONCURRENT_DELETES).collect().await;
        outcomes.into_iter().collect()
    }

    async fn write(
        &self,
        difference: Difference,
        content: &Value,
        write: impl Future<Output = anyhow::Result<bool>>,
    ) -> anyhow::Result<()> {
        let object = difference.object.clone();
        // For each key on its own, so that two keys which undo each other are slowed too.
        let subject = (&object, &self.key);
        let writing = self
            .writer
            .writes
            .write(self.mode(), difference, subject, content, write);
        let observed = writing.await.with_context(|| object.clone())?;
        self.differences.lock().extend(observed);
        Ok(())
    }
}

fn lines(paths: &[String], remark: &str) -> Vec<String> {
    paths
        .iter()
        .take(MOST_PATHS)
        .map(|path| format!("{path}{remark}"))
        .collect()
}
