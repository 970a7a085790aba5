//! Changes from a history, which has each object as it was before and after.

use std::collections::BTreeMap;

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
use crate::{
    compare::{Differ, FieldChange},
    fleet::{both, query_string},
};

const MOST_OF_A_KIND: usize = 200_000;
/// In seconds, between a seed and us.
const CLOCK_SKEW: i64 = 30;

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
                found.lacks.extend(span.gap.clone().map(lack));
                target.recorded.insert(span.seed.clone(), span);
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

    /// Those that are asked for.
    fn describe(&self, target: &Target, recorded: &RecordedChange) -> anyhow::Result<Vec<Change>> {
        let parse = |json: &Option<Box<RawValue>>| {
            json.as_ref()
                .map(|json| serde_json::from_str::<Value>(json.get()))
                .transpose()
        };
        let (old, new) = (parse(&recorded.old)?, parse(&recorded.new)?);
        let Some(object) = new.as_ref().or(old.as_ref()) else {
            return Ok(Vec::new());
        };
        let is_selective = target
            .recorded
            .get(&recorded.seed)
            .is_some_and(|span| span.is_selective);
        let unnoticed_since = recorded.not_before.unwrap_or(recorded.time).as_second() - CLOCK_SKEW;
        let is_old = managers::time(&object["metadata"]["creationTimestamp"])
            .is_some_and(|time| time.as_second() < unnoticed_since);
        let by_selection = |old: &str, new: &str| {
            let field = FieldChange {
                path: "(selector of fleet.resources)".into(),
                old: Some(old.into()),
                new: new.into(),
            };
            (Action::Changed, [(None, vec![field])].into())
        };
        let (action, writes) = match (&old, &new) {
            (Some(old), Some(new)) => (Action::Changed, by_manager(&target.differ, old, new)?),
            (None, _) if is_selective && is_old => by_selection("not selected", "selected"),
            (_, None) if is_selective => by_selection("selected", "deleted, or no longer selected"),
            (None, _) => (
                Action::Created,
                [(managers::creator(object).map(managers::name), Vec::new())].into(),
            ),
            (_, None) => (Action::Deleted, [(None, Vec::new())].into()),
        };
        let change = |(by, differences)| Change {
            not_before: recorded.not_before,
            by,
            differences,
            ..Change::new(target.list.resource, object, action, recorded.time)
        };
        let is_asked_for = |change: &Change| self.is_asked_for(object, change.by.as_deref());
        Ok(writes.into_iter().map(change).filter(is_asked_for).collect())
    }
}

/// After a gap, one change can be the work of several.
fn by_manager(differ: &Differ, old: &Value, new: &Value) -> anyhow::Result<BTreeMap<Option<String>, Vec<FieldChange>>> {
    let is_new = |entry: &&Value| {
        !managers::entries(old)
            .any(|earlier| earlier["manager"] == entry["manager"] && earlier["time"] == entry["time"])
    };
    let writers = Vec::from_iter(managers::entries(new).filter(is_new));
    let mut writes = BTreeMap::<_, Vec<_>>::new();
    let fields = differ.between(old, new)?;
    // Nobody owns a field that was removed, or is hidden.
    let of_all = (writers.is_empty() && !fields.is_empty())
        .then(|| managers::writer(differ, new, &fields))
        .flatten();
    for field in fields {
        let writer = match writers[..] {
            [] => of_all,
            [only] => Some(only),
            _ => managers::writer(differ, new, std::slice::from_ref(&field)),
        };
        writes.entry(writer.map(managers::name)).or_default().push(field);
    }
    Ok(writes)
}
