//! What the steps of one list and watch do to a collection.

use std::sync::Arc;

use seedlet_watch::{ObjectKey, RawObject, Step, TableColumn};

use crate::{
    Collection, Rule,
    intake::{
        cells::{Columns, RowWriter, plain_columns},
        redaction::Redaction,
        shape::{Shaped, Shaper, seed_version},
    },
    member::Member,
    past::Recorded,
    storage::{collection::PendingList, object::Origin},
};

/// Writes one seed's objects, or those of one of its namespaces.
pub struct Intake {
    collection: Collection,
    namespace: Option<String>,
    origin: Arc<Origin>,
    shaper: Shaper,
    list: Option<PendingList>,
    /// Whether the columns are the seed's own.
    pub has_table: bool,
    /// Whether the seed has had several objects of one name since its last list began. We hold one of each.
    pub repeats_a_name: bool,
}

impl Intake {
    pub fn new(collection: &Collection, member: &Member, namespace: Option<&str>, rule: &Rule) -> Self {
        let origin = Origin::new(
            member.handle.name(),
            member.labels.clone(),
            &collection.0.resource,
            Arc::default(),
        );
        let mut intake = Self {
            collection: collection.clone(),
            namespace: namespace.map(String::from),
            origin,
            shaper: Shaper {
                redaction: Redaction::new(rule, collection.resource()),
                rows: RowWriter::default(),
            },
            list: None,
            has_table: false,
            repeats_a_name: false,
        };
        intake.set_columns(Vec::new());
        intake
    }

    pub fn columns(&self) -> &Columns {
        &self.origin.columns
    }

    pub fn is_listing(&self) -> bool {
        self.list.is_some()
    }

    pub fn abandon_list(&mut self) {
        self.list = None;
    }

    pub fn take_in(&mut self, step: Step) {
        match step {
            Step::Columns(columns) => self.set_columns(columns),
            Step::ListBegan => self.list = Some(PendingList::new(&self.collection)),
            Step::Item(object) => {
                if let Some(shaped) = self.shape(&object)
                    && let Some(list) = &mut self.list
                {
                    list.add(&self.origin, stored_key(&object.key()), &shaped);
                }
            }
            Step::ListEnded => {
                let Some(list) = self.list.take() else { return };
                self.repeats_a_name = list.repeats_a_name;
                list.commit(&self.origin, |object| {
                    self.namespace.as_ref().is_none_or(|ours| object.namespace() == ours)
                });
            }
            Step::Applied(object) => match self.shape(&object) {
                Some(shaped) => {
                    self.repeats_a_name |= self.collection.apply(&self.origin, stored_key(&object.key()), &shaped);
                }
                None => self.delete(&object.key()),
            },
            Step::Deleted(key) => self.delete(&key),
            _ => {}
        }
    }

    /// Stores an object that did not come from a list or a watch. Returns whether it has the shape of one.
    pub fn put(&self, json: &str, cells: Option<&str>, key: &ObjectKey) -> bool {
        if serde_json::from_str::<serde::de::IgnoredAny>(json).is_err() {
            return false;
        }
        let Ok(shaped) = self.shaper.shape(json, cells, &self.origin.seed) else {
            return false;
        };
        self.collection.apply(&self.origin, stored_key(key), &shaped);
        true
    }

    /// Adds a recorded object to the list in progress. Returns its seed's version of it.
    pub fn add_recorded(&mut self, recorded: &Recorded, keeps_its_version: bool) -> Option<u64> {
        let (json, row) = recorded.split();
        let shaped = self.shaper.reshape(json, row, &self.origin.seed).ok()?;
        let key = stored_key(&recorded.key);
        self.list.as_mut()?.add_as(
            &self.origin,
            key,
            &shaped,
            keeps_its_version.then_some(recorded.version),
        );
        seed_version(&shaped.body)
    }

    pub fn set_columns(&mut self, columns: Vec<TableColumn>) {
        self.has_table = !columns.is_empty();
        let columns = self
            .collection
            .share_columns(if self.has_table { columns } else { plain_columns() });
        let resource = &self.collection.0.resource;
        self.shaper.rows = RowWriter::new(&columns, resource, &self.shaper.redaction);
        self.origin = Origin::new(&self.origin.seed, self.origin.seed_labels.clone(), resource, columns);
    }

    fn delete(&self, key: &ObjectKey) {
        self.collection.delete(&self.origin.seed, &stored_key(key));
    }

    fn shape(&self, object: &RawObject) -> Option<Shaped> {
        let shaped = self.shaper.shape(object.json(), object.cells(), &self.origin.seed);
        shaped
            .inspect_err(|_| tracing::warn!(?object, "left out, since its metadata is malformed"))
            .ok()
    }
}

fn stored_key(key: &ObjectKey) -> String {
    [&key.namespace, "/", &key.name].concat()
}
