//! The recorded changes that one reader may see.

use anyhow::anyhow;
use seedlet_client_map::discovery::Resource;
use seedlet_watch::Selector;
use serde_json::value::RawValue;

use super::{ChangePage, ChangeQuery, RecordedChange};
use crate::{Redaction, SEED_LABEL, Selection, Store, values_at};

impl Store {
    /// Blocks. What the present rules prune is pruned here too. Without `on_demand`, only what rules named is shown.
    pub fn changes(
        &self,
        resource: &Resource,
        selection: &Selection,
        query: &ChangeQuery,
        on_demand: bool,
    ) -> anyhow::Result<ChangePage> {
        let archive = self
            .archive()
            .ok_or_else(|| anyhow!("this fleet has no history; see history.path"))?;
        let query = ChangeQuery {
            namespace: selection.namespace.clone(),
            name: selection.name.clone(),
            ..query.clone()
        };
        let mut page = archive.changes(&query)?;
        page.seeds.retain(|span| {
            selection.seed.as_ref().is_none_or(|seed| *seed == span.seed)
                && selection.labels.allows(SEED_LABEL, &span.seed)
                && selection.seed_labels.matches(&span.labels)
                && (on_demand || !span.on_demand)
        });
        let is_chosen = |change: &RecordedChange| {
            let mut states = change.old.iter().chain(&change.new);
            page.seeds.iter().any(|span| span.seed == change.seed)
                && states.any(|json| has_labels(json, &selection.labels))
        };
        page.changes.retain(is_chosen);
        let redaction = Redaction::new(&self.cache().strictest_rule(resource), resource);
        for json in page
            .changes
            .iter_mut()
            .flat_map(|change| change.old.iter_mut().chain(&mut change.new))
        {
            *json = RawValue::from_string(redaction.apply(json.get())?.json.into())?;
        }
        Ok(page)
    }
}

fn has_labels(json: &RawValue, selector: &Selector) -> bool {
    let labels = || serde_json::from_str(values_at(json.get(), "metadata.labels").pop()?).ok();
    selector.is_empty() || selector.matches(&labels().unwrap_or_default())
}
