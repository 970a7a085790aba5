//! Chooses between the cache and the seeds, and judges whether enough seeds have answered.

use http::StatusCode;
use seedlet_fleet_store::{
    Collection, Columns, Contributions, ForwardError, ForwardRequest, Forwarded, SeedCoverage, Selection, State, Wanted,
};

use super::{
    reader::{Reader, Record, Request},
    subject::Subject,
};
use crate::protocol::{failure::Failure, twins};

/// Where an answer comes from.
pub struct Source {
    pub collection: Collection,
    pub columns: Vec<Columns>,
    /// Set if it was forwarded.
    pub forwarded: Option<Forwarded>,
}

impl Reader {
    pub(super) async fn source(
        &self,
        request: &Request<'_>,
        subject: &Subject,
        record: &mut Record,
    ) -> Result<Source, Failure> {
        let Subject {
            resource, selection, ..
        } = subject;
        if let Some(moment) = &self.past {
            if !subject.foreign.is_empty() {
                return Err(Failure::bad_request(
                    "only the seeds know this field selector, and they have no past",
                ));
            }
            self.load(moment, resource, selection).await?;
        }
        let listed = request
            .options
            .version
            .map(|version| (request.options.question, version));
        if request.is_watch()
            && let Some(forwarded) = listed.and_then(|listed| self.recent_lists.take(listed))
        {
            return Self::source_of(forwarded, subject, record);
        }
        if !resource.watchable || !subject.foreign.is_empty() {
            return self.forward(request, subject, record).await;
        }
        let is_on_demand = self.settings.on_demand && !self.store.cache().has_rule_for(resource);
        if is_on_demand && request.is_one_off() && self.store.collection_of(resource).is_none() {
            return self.forward(request, subject, record).await;
        }
        let collection = if is_on_demand {
            Some(self.store.cache().demand(resource, selection).await.map_err(|error| {
                Failure::new(
                    StatusCode::INSUFFICIENT_STORAGE,
                    format!("{error}; raise it, or choose fewer seeds"),
                )
            })?)
        } else {
            self.store.collection_of(resource)
        };
        let contributions = self.store.contributions(resource, selection);
        let Some(collection) = collection else {
            return self.forward(request, subject, record).await;
        };
        if contributions.lacks_the_version || is_forbidden(&contributions, request) {
            return self.forward(request, subject, record).await;
        }
        Self::judge(&contributions, subject, record)?;
        Ok(Source {
            collection,
            columns: contributions.columns,
            forwarded: None,
        })
    }

    async fn forward(&self, request: &Request<'_>, subject: &Subject, record: &mut Record) -> Result<Source, Failure> {
        let is_get = request.target.name.is_some() && !request.is_watch();
        let verb = record.verb.unwrap_or_default();
        if !subject.resource.supports(verb) {
            let message = "the server does not allow this method on the requested resource";
            return Err(Failure::new(StatusCode::METHOD_NOT_ALLOWED, message));
        }
        let options = &request.options;
        let wanted = match options.include_object.as_str() {
            _ if is_get => Wanted::Object,
            "Metadata" if options.omits_cells && !subject.is_slow && !request.is_watch() => Wanted::Metadata,
            _ => Wanted::List,
        };
        self.fetch(subject, wanted, record).await
    }

    /// Finds the object first, so that only what a rule shows has a scale.
    pub(super) async fn scale(
        &self,
        request: &Request<'_>,
        subject: &mut Subject,
        objects: &Collection,
        record: &mut Record,
    ) -> Result<Source, Failure> {
        if !subject.resource.subresources.iter().any(|below| below.name == "scale") {
            return Err(Failure::no_such_path());
        }
        let object = match &objects.list(&subject.selection)[..] {
            [] => {
                return Err(Failure::no_such_object(
                    &subject.resource,
                    request.target.name.as_deref().unwrap_or_default(),
                ));
            }
            [only] => only.clone(),
            several => return Err(twins::conflict(several)),
        };
        subject.selection = Selection::default()
            .seed(object.seed())
            .namespace(object.namespace())
            .name(object.name());
        self.fetch(subject, Wanted::Scale, record).await
    }

    async fn fetch(&self, subject: &Subject, wanted: Wanted, record: &mut Record) -> Result<Source, Failure> {
        let request = ForwardRequest {
            resource: subject.resource.clone(),
            selection: subject.selection.clone(),
            fields: [&subject.foreign[..], &subject.universal].concat(),
            wanted,
            on_demand: self.settings.on_demand,
        };
        let _turn = self.limits.forwards.turn().await?;
        let mut fetched = self.store.forward(&request).await;
        if let Err(ForwardError::TooLarge(_)) = fetched {
            self.recent_lists.clear();
            fetched = self.store.forward(&request).await;
        }
        Self::source_of(fetched?, subject, record)
    }

    fn source_of(forwarded: Forwarded, subject: &Subject, record: &mut Record) -> Result<Source, Failure> {
        if !forwarded.has_current_rules() {
            return Err(Failure::new(
                StatusCode::SERVICE_UNAVAILABLE,
                "fleet.resources has just changed; ask again",
            ));
        }
        if let Some((code, said)) = &forwarded.refusal {
            let silent = forwarded.contributions.coverage.gaps().filter(|gap| gap.code.is_none());
            record.coverage.extend(silent.cloned());
            return Err(Failure::passed_on(*code, said));
        }
        Self::judge(&forwarded.contributions, subject, record)?;
        let columns = forwarded.contributions.columns.clone();
        Ok(Source {
            collection: forwarded.collection.clone(),
            columns,
            forwarded: Some(forwarded),
        })
    }

    /// Fails if an answer would lack every seed. Else it notes what it has of each.
    fn judge(all: &Contributions, subject: &Subject, record: &mut Record) -> Result<(), Failure> {
        let gaps = Vec::from_iter(all.coverage.gaps());
        if !all.is_answered && !gaps.is_empty() {
            return Err(Failure::unanswered(&gaps));
        }
        record.coverage.seeds.clone_from(&all.coverage.seeds);
        record.coverage.pruned.clone_from(&all.coverage.pruned);
        if subject.needs_cells {
            let reason = "it sends no Table, so its Pods have no status";
            let lacks_cells = |seed: &String| SeedCoverage::new(seed, State::Partial, reason);
            record.coverage.extend(all.without_table.iter().map(lacks_cells));
        }
        record.is_uncached = !all.is_answered && all.coverage.seeds.iter().any(|part| part.state == State::NotCached);
        Ok(())
    }
}

/// Whether the seeds' refusal is the answer. They are then asked, since it differs with the verb and the namespace.
fn is_forbidden(all: &Contributions, request: &Request) -> bool {
    let has_refusal = all.coverage.gaps().any(|gap| gap.code == Some(403));
    has_refusal && (request.place.seed.is_some() || !all.is_answered)
}
