//! A store as it was at one time. Its objects are loaded when they are asked for.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    sync::Arc,
};

use anyhow::{anyhow, ensure};
use jiff::Timestamp;
use parking_lot::Mutex;
use seedlet_client_map::{
    discovery::{Catalog, Resource},
    provider::Known,
};
use seedlet_supervisor::{Seed, SeedHandle};
use seedlet_watch::Step;

use super::{Archive, PartRecord, SeedRecord};
use crate::{
    OverBudget, Rule, Selection, Store,
    intake::sink::Intake,
    member::{Member, Part, is_same},
};

/// One past time of a [`Store`].
pub struct Moment {
    store: Store,
    time: Timestamp,
    archive: Arc<dyn Archive>,
    present: Store,
    /// By seed.
    parts: HashMap<String, Vec<PartRecord>>,
    /// Each part and namespace that is loaded. Held while loading.
    loaded: Mutex<HashSet<(i64, Option<String>)>>,
}

impl Store {
    /// Blocks. Without `on_demand`, it has only the kinds that rules named.
    pub fn at(&self, time: Timestamp, on_demand: bool) -> anyhow::Result<Moment> {
        let archive = self
            .archive()
            .ok_or_else(|| anyhow!("this fleet has no history; see history.path"))?;
        let mut records = archive.seeds_at(time)?;
        for record in &mut records {
            record.parts.retain(|part| on_demand || !part.on_demand);
        }
        let _on_its_runtime = self.0.supervisor_runtime.enter();
        let store = Self::new(self.settings().clone());
        let mut kinds = Vec::<&PartRecord>::new();
        for part in records.iter().flat_map(|record| &record.parts) {
            if !kinds
                .iter()
                .any(|known| known.rule == part.rule && known.resource == part.resource)
            {
                kinds.push(part);
            }
        }
        store.cache().set(kinds.iter().map(|part| Rule::clone(&part.rule)));
        for record in &records {
            store.add_recorded(record, &kinds, time);
        }
        store.0.recorded_aliases.get_or_init(|| aliases(&records));
        Ok(Moment {
            store,
            time,
            archive: archive.clone(),
            present: self.clone(),
            parts: records
                .into_iter()
                .map(|record| (record.status.name, record.parts))
                .collect(),
            loaded: Mutex::default(),
        })
    }

    fn add_recorded(&self, record: &SeedRecord, kinds: &[&PartRecord], time: Timestamp) {
        let status = &record.status;
        let nowhere = Known::new(&status.credentials, Err(anyhow!("it is of the past")));
        let mut seed = Seed::new(&status.name, &status.uid, nowhere)
            .with_labels(record.labels.clone())
            .with_namespaces(record.namespaces.clone());
        if record.is_asleep {
            seed = seed.asleep(&status.reason);
        }
        // Whether it served what the rules left out on it is not known, so that counts as left out.
        let left_out = kinds.iter().copied().filter(|kind| !kind.rule.applies_to(&seed));
        let resources = record
            .parts
            .iter()
            .chain(left_out)
            .map(|part| Resource::clone(&part.resource));
        let catalog = (record.is_settled || !record.parts.is_empty()).then(|| Catalog::of(resources, None));

        let member = Member::new(&SeedHandle::frozen(seed, status.clone()));
        let mut state = member.state.lock();
        state.catalog = catalog;
        state.generation = record.is_settled.then(|| self.0.desired.borrow().generation);
        for part in &record.parts {
            let collection = self.collection_for(&part.resource);
            let columns = part
                .columns
                .as_ref()
                .map(|columns| collection.share_columns(columns.to_vec()));
            state.add_part(&collection, part, Part::recorded(part, columns, time));
        }
        drop(state);
        self.0.members.write().insert(status.name.clone(), member.into());
    }
}

impl Moment {
    /// It reads like the present one, once the objects are [loaded](Self::load).
    pub fn store(&self) -> &Store {
        &self.store
    }

    /// The store whose past it is.
    pub fn present(&self) -> &Store {
        &self.present
    }

    /// Which time it is of.
    pub fn time(&self) -> Timestamp {
        self.time
    }

    /// What its objects take.
    pub fn bytes(&self) -> usize {
        self.store.usage().present
    }

    /// Blocks. What the present rules prune is pruned here too.
    pub fn load(&self, resource: &Resource, selection: &Selection) -> anyhow::Result<()> {
        let namespace = selection.namespace.clone();
        let budget = self.store.settings().on_demand.budget;
        let mut loaded = self.loaded.lock();
        for member in self.store.members_for(selection) {
            let parts = self.parts.get(member.handle.name()).into_iter().flatten();
            for part in parts.filter(|part| is_same(&part.resource, resource)) {
                let (Some(id), Some(columns)) = (part.id, &part.columns) else {
                    continue;
                };
                let is_elsewhere = namespace.is_some() && part.namespace.is_some() && namespace != part.namespace;
                if is_elsewhere || loaded.contains(&(id, None)) || loaded.contains(&(id, namespace.clone())) {
                    continue;
                }
                let collection = self.store.collection_for(resource);
                let place = namespace.as_deref().or(part.namespace.as_deref());
                let mut intake = Intake::new(
                    &collection,
                    &member,
                    place,
                    &self.present.cache().strictest_rule(resource),
                );
                intake.set_columns(if part.has_table { columns.to_vec() } else { Vec::new() });
                intake.take_in(Step::ListBegan);
                self.archive.objects(id, place, self.time, &mut |recorded| {
                    intake.add_recorded(&recorded, true);
                    ensure!(self.bytes() <= budget, OverBudget::new(resource, budget));
                    Ok(())
                })?;
                intake.take_in(Step::ListEnded);
                loaded.insert((id, namespace.clone()));
            }
        }
        Ok(())
    }
}

fn aliases(records: &[SeedRecord]) -> BTreeMap<String, String> {
    let mut first_of = HashMap::new();
    let mut aliases = BTreeMap::new();
    for SeedRecord {
        status,
        cluster,
        namespaces,
        ..
    } in records.iter().filter(|record| record.cluster.is_some())
    {
        let first = *first_of.entry((cluster, namespaces)).or_insert(&status.name);
        aliases.extend((*first != status.name).then(|| (status.name.clone(), first.clone())));
    }
    aliases
}
