//! Changes from a history, which has each object as it was before and after.

use anyhow::{Context, ensure};
use seedlet_fleet_store::{
    SeedCoverage, State,
    past::{RecordedChange, RecordedSpan},
};
use serde::Deserialize;
use serde_json::{Value, value::RawValue};

use super::{
    Action, Change, managers,
    search::{Found, Search, Target},
};
use crate::fleet::{both, query_string};

const MOST_OF_A_KIND: usize = 200_000;

#[derive(Deserialize)]
struct ChangeList {
    next: Option<String>,
    seeds: Vec<RecordedSpan>,
    items: Vec<RecordedChange>,
}

impl Search<'_> {
    pub(super) async fn read_the_history(&self, target: &mut Target<'_>, found: &mut Found) -> anyhow::Result<()> {
        let kind = target.list.resource.qualified_name();
        let mut after = String::new();
        loop {
            let page = self.page(target, &after).await;
            let page = page.with_context(|| format!("reading the history of {kind}"))?;
            for span in page.seeds.into_iter().filter(|_| after.is_empty()) {
                let lack = |gap| SeedCoverage::new(&span.seed, State::Partial, gap);
                found.lacks.extend(span.gap.map(lack));
                target.recorded.insert(span.seed, span.since);
            }
            self.fleet.client.count_rows(page.items.len());
            for recorded in &page.items {
                found.changes.extend(self.describe(target, recorded)?);
            }
            let is_within_limits = found.changes.len() <= MOST_OF_A_KIND;
            ensure!(
                is_within_limits,
                "{kind} has over {MOST_OF_A_KIND} changes; choose a shorter time or a namespace"
            );
            let Some(next) = page.next else { return Ok(()) };
            after = next;
        }
    }

    async fn page(&self, Target { list, .. }: &Target<'_>, after: &str) -> anyhow::Result<ChangeList> {
        let query = query_string(&[
            ("labelSelector", &both(&list.labels, &self.fleet.of_the_seeds)),
            ("fieldSelector", &list.fields),
            ("changesSince", &self.options.since.to_string()),
            ("changesUntil", &self.options.until.to_string()),
            ("changesAfter", after),
            ("includeDerived", &self.options.with_derived.to_string()),
        ]);
        let request = http::Request::get(format!("{}?{query}", list.path(None)));
        Ok(serde_json::from_slice(&self.fleet.client.send(request).await?)?)
    }

    /// None if it is not asked for.
    fn describe(&self, target: &Target, recorded: &RecordedChange) -> anyhow::Result<Option<Change>> {
        let parse = |json: &Option<Box<RawValue>>| {
            json.as_ref()
                .map(|json| serde_json::from_str::<Value>(json.get()))
                .transpose()
        };
        let (old, new) = (parse(&recorded.old)?, parse(&recorded.new)?);
        let (action, object, by, differences) = match (&old, &new) {
            (None, None) => return Ok(None),
            (None, Some(new)) => (Action::Created, new, managers::creator(new), Vec::new()),
            (Some(old), None) => (Action::Deleted, old, None, Vec::new()),
            (Some(old), Some(new)) => {
                let differences = target.differ.between(old, new)?;
                if differences.is_empty() {
                    return Ok(None);
                }
                // Nobody owns a field that was removed, or is hidden.
                let is_new = |entry: &&Value| {
                    !managers::entries(old)
                        .any(|earlier| earlier["manager"] == entry["manager"] && earlier["time"] == entry["time"])
                };
                let latest = || {
                    managers::entries(new)
                        .filter(is_new)
                        .max_by_key(|entry| managers::time(&entry["time"]))
                };
                let by = latest().or_else(|| managers::writer(&target.differ, new, &differences));
                (Action::Changed, new, by, differences)
            }
        };
        let by = by.map(managers::name);
        let is_asked_for = self.options.with_derived || !managers::is_derived(object, by.as_deref());
        Ok(is_asked_for.then(|| Change {
            not_before: recorded.not_before,
            by,
            differences,
            ..Change::new(target.list.resource, object, action, recorded.time)
        }))
    }
}
