//! Chooses between the cache and the seeds, and judges whether enough seeds have answered.

use http::StatusCode;
use seedlet_fleet_store::{
    Collection, Gap, Selection,
    serving::{Columns, Coverage, Errand, Excerpt, ExcerptError},
};

use super::{Request, subject::Subject};
use crate::{
    failure::Failure,
    handler::{Handler, Record, UNCACHED},
    twins,
};

/// Where an answer comes from.
pub struct Source {
    pub collection: Collection,
    pub columns: Vec<Columns>,
    /// Set if it was forwarded.
    pub excerpt: Option<Excerpt>,
}

impl Handler {
    pub(super) async fn source(
        &self,
        request: &Request<'_>,
        subject: &Subject,
        record: &mut Record,
    ) -> Result<Source, Failure> {
        let Subject {
            resource, selection, ..
        } = subject;
        let listed = request
            .options
            .version
            .map(|version| (request.options.question, version));
        if request.is_watch()
            && let Some(excerpt) = listed.and_then(|listed| self.parking.take(listed))
        {
            return self.source_of(excerpt, subject, record);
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
        let mut coverage = self.store.coverage(resource, selection);
        let Some(collection) = collection else {
            return self.forward(request, subject, record).await;
        };
        if coverage.lacks_the_version || is_forbidden(&coverage, request) {
            return self.forward(request, subject, record).await;
        }
        let is_covered = self.store.cache().covers(resource, selection);
        self.judge(&mut coverage, is_covered, subject, record)?;
        Ok(Source {
            collection,
            columns: coverage.columns,
            excerpt: None,
        })
    }

    async fn forward(&self, request: &Request<'_>, subject: &Subject, record: &mut Record) -> Result<Source, Failure> {
        let is_get = request.target.name.is_some() && !request.is_watch();
        let verb = record.verb.unwrap_or_default();
        if !subject.resource.supports(verb) {
            let message = "the server does not allow this method on the requested resource";
            return Err(Failure::new(StatusCode::METHOD_NOT_ALLOWED, message));
        }
        self.fetch(subject, is_get, false, record).await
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
        self.fetch(subject, true, true, record).await
    }

    async fn fetch(
        &self,
        subject: &Subject,
        is_get: bool,
        is_scale: bool,
        record: &mut Record,
    ) -> Result<Source, Failure> {
        let errand = Errand {
            resource: subject.resource.clone(),
            selection: subject.selection.clone(),
            fields: subject.foreign.clone(),
            is_get,
            is_scale,
            on_demand: self.settings.on_demand,
        };
        let _turn = self.limits.forwards.turn().await?;
        let mut fetched = self.store.fetch(&errand).await;
        if let Err(ExcerptError::TooLarge(_)) = fetched {
            self.parking.clear();
            fetched = self.store.fetch(&errand).await;
        }
        self.source_of(fetched?, subject, record)
    }

    fn source_of(&self, mut excerpt: Excerpt, subject: &Subject, record: &mut Record) -> Result<Source, Failure> {
        if !excerpt.has_current_rules() {
            return Err(Failure::new(
                StatusCode::SERVICE_UNAVAILABLE,
                "fleet.resources has just changed; ask again",
            ));
        }
        if let Some((code, said)) = &excerpt.refusal {
            record.gaps = excerpt
                .coverage
                .gaps
                .iter()
                .filter(|gap| gap.code.is_none())
                .cloned()
                .collect();
            return Err(Failure::passed_on(*code, said));
        }
        self.judge(&mut excerpt.coverage, !excerpt.is_uncovered, subject, record)?;
        let columns = excerpt.coverage.columns.clone();
        Ok(Source {
            collection: excerpt.collection.clone(),
            columns,
            excerpt: Some(excerpt),
        })
    }

    /// Fails if an answer would lack every seed or, with `strict`, any. Else it notes what to warn of.
    fn judge(
        &self,
        coverage: &mut Coverage,
        is_covered: bool,
        subject: &Subject,
        record: &mut Record,
    ) -> Result<(), Failure> {
        if !coverage.is_answered && !coverage.gaps.is_empty() {
            return Err(Failure::unanswered(&coverage.gaps));
        }
        record.gaps.clone_from(&coverage.gaps);
        if subject.needs_cells {
            let lacks_cells = |seed: &String| Gap::partial(seed, "it sends no Table, so its Pods have no status");
            record.gaps.extend(coverage.without_table.iter().map(lacks_cells));
        }
        record.is_uncached = !is_covered;
        if !self.settings.strict {
            return Ok(());
        }
        require_all(&record.gaps)?;
        if is_covered {
            Ok(())
        } else {
            Err(Failure::new(StatusCode::SERVICE_UNAVAILABLE, UNCACHED))
        }
    }
}

/// Whether the seeds' refusal is the answer. They are then asked, since it differs with the verb and the namespace.
fn is_forbidden(coverage: &Coverage, request: &Request) -> bool {
    let has_refusal = coverage.gaps.iter().any(|gap| gap.code == Some(403));
    has_refusal && (request.place.seed.is_some() || !coverage.is_answered)
}

pub fn require_all(gaps: &[Gap]) -> Result<(), Failure> {
    match gaps.first() {
        Some(gap) => Err(Failure::new(StatusCode::SERVICE_UNAVAILABLE, gap.to_string())),
        None => Ok(()),
    }
}
