//! Reads of objects: from the cache where it can answer, and else from the seeds.

use http::{StatusCode, header, request::Parts};
use seedlet_client_map::discovery::Resource;
use seedlet_fleet_store::{
    Collection, Gap, Selection,
    serving::{Columns, Coverage, Errand, Excerpt, ExcerptError, roster_resource},
};
use tokio_util::task::AbortOnDropHandle;

use crate::{
    encode::{Encoder, Shape},
    failure::Failure,
    fields::Fields,
    handler::{Handler, Record, UNCACHED},
    logs,
    options::Options,
    read::{Question, Twins},
    response::Response,
    route::{Place, Target, View},
    twins, watch,
};

/// A read that is authorised.
pub struct Request<'a> {
    pub head: &'a Parts,
    pub view: View,
    pub place: Place,
    pub target: Target,
    pub options: Options,
}

/// What a request is about, in the store's terms.
struct Subject {
    resource: Resource,
    selection: Selection,
    /// The terms of its field selector that only the seeds understand.
    foreign: Vec<(String, String)>,
    is_slow: bool,
    needs_cells: bool,
    twins: Twins,
}

/// Where an answer comes from.
struct Source {
    collection: Collection,
    columns: Vec<Columns>,
    /// Set if it was forwarded.
    excerpt: Option<Excerpt>,
}

impl Request<'_> {
    fn is_watch(&self) -> bool {
        self.options.watch && self.target.subresource.is_none()
    }

    /// Whether the reader says that it is not worth caching a kind for this.
    fn is_one_off(&self) -> bool {
        self.head
            .headers
            .get(header::CACHE_CONTROL)
            .is_some_and(|value| value == "no-store")
    }

    fn is_for(&self, subresource: &str) -> bool {
        self.target.subresource.as_deref() == Some(subresource)
    }
}

impl Handler {
    pub async fn read_objects(&self, mut request: Request<'_>, record: &mut Record) -> Result<Response, Failure> {
        if let Some(seed) = &request.place.seed {
            self.store.seed(seed).ok_or_else(|| Failure::no_such_seed(seed))?;
        }
        let roster = roster_resource();
        if request.target.group == roster.group {
            return self.read_roster(request, roster).await;
        }
        let resource = self.resource(&request).await?;
        let mut subject = self.subject(&request, resource)?;
        let mut source = self.source(&request, &subject, record).await?;
        if request.is_for("scale") {
            source = self.scale(&request, &mut subject, &source.collection, record).await?;
        }
        if source.excerpt.is_some() {
            // No state is kept for a later page.
            request.options.limit = None;
        }
        self.answer_from(request, subject, source).await
    }

    async fn read_roster(&self, mut request: Request<'_>, roster: Resource) -> Result<Response, Failure> {
        let Target {
            version,
            plural,
            namespace,
            subresource,
            ..
        } = &request.target;
        if (version, plural) != (&roster.version, &roster.plural) || namespace.is_some() || subresource.is_some() {
            return Err(Failure::no_such_path());
        }
        // The names of seeds are unique as they are.
        request.view = View::Merged;
        let subject = self.subject(&request, roster)?;
        if let Some((field, _)) = subject.foreign.first() {
            return Err(Failure::bad_request(format!("field label not supported: {field}")));
        }
        let (collection, columns) = self.store.roster();
        let source = Source {
            collection,
            columns: vec![columns],
            excerpt: None,
        };
        let mut response = self.answer_from(request, subject, source).await?;
        for problem in self.warm_up.source_problems() {
            crate::response::warn(&mut response, &problem);
        }
        Ok(response)
    }

    /// The resource that a path means in its view.
    async fn resource(&self, request: &Request<'_>) -> Result<Resource, Failure> {
        let Target {
            group,
            version,
            plural,
            namespace,
            name,
            ..
        } = &request.target;
        let seed = request.place.seed.as_deref();
        let fits = |resource: &Resource| match (namespace, name) {
            (Some(_), _) => resource.namespaced,
            (None, Some(_)) => !resource.namespaced,
            (None, None) => true,
        };
        let find = || self.store.find_resource(seed, [group, version, plural], fits);
        let mut found = find();
        if found.is_none() {
            self.await_catalogs(seed).await?;
            found = find();
        }
        // A collection outlives its last seed, so that an informer sees the deletions.
        if found.is_none() && seed.is_none() {
            let is_it = |known: &Resource| (&known.group, &known.version, &known.plural) == (group, version, plural);
            let cached = self
                .store
                .collections()
                .into_iter()
                .map(|collection| collection.resource().clone());
            found = cached.filter(is_it).find(fits);
        }
        let found = found.filter(|resource| {
            self.settings.on_demand
                || self.store.collection_of(resource).is_some()
                || self.store.cache().has_rule_for(resource)
        });

        // After a 404 kubectl looks for the namespace, and would blame it for a second 404 that says nothing about it.
        if let ("", "namespaces", Some(name)) = (group.as_str(), plural.as_str(), name) {
            let lacks_its_seed = matches!(request.view, View::Qualified | View::Unique) && !name.contains('.');
            if found.is_none() || lacks_its_seed {
                return Err(Failure::bad_request(
                    "namespaces are not cached, or are named NAME.SEED in this view",
                ));
            }
        }
        found.ok_or_else(Failure::no_such_path)
    }

    fn subject(&self, request: &Request, resource: Resource) -> Result<Subject, Failure> {
        let Request {
            view,
            place,
            target,
            options,
            head,
        } = request;
        let mut selection = Selection::default().labels(options.labels.clone());
        if let Some(seed) = &place.seed {
            selection = selection.seed(seed);
        }
        if let Some(namespace) = &place.namespace {
            selection = selection.namespace(namespace);
        }
        let is_selectable = |field: &str| self.store.is_selectable(&resource, &selection, field);
        let mut fields = Fields::parse(&options.fields, &resource, view, is_selectable)?;
        if let Some(pruned) = fields.paths().find(|path| self.store.cache().cuts(&resource, path)) {
            return Err(Failure::bad_request(format!(
                "cannot select by {pruned}, since it is pruned or hidden"
            )));
        }
        let twins = match view {
            View::Merged if twins::would_mislead(&head.headers, options, fields.name().is_some()) => Twins::Refuse,
            View::Merged => Twins::Warn,
            _ => Twins::Impossible,
        };
        let foreign = std::mem::take(&mut fields.foreign);
        let is_slow = fields.is_slow();
        let needs_cells = fields.needs_cells();
        selection = fields.narrow(selection);

        if let Some(name) = &target.name {
            selection = selection.namespace(place.namespace.as_deref().unwrap_or_default());
            selection = match name.rsplit_once('.') {
                _ if !view.qualifies_names_of(&resource) => selection.name(name),
                Some((name, seed)) => selection.name(name).seed(seed),
                None => return Err(Failure::no_such_object(&resource, name)),
            };
        }
        Ok(Subject {
            resource,
            selection,
            foreign,
            is_slow,
            needs_cells,
            twins,
        })
    }

    async fn source(&self, request: &Request<'_>, subject: &Subject, record: &mut Record) -> Result<Source, Failure> {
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
    async fn scale(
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

    async fn answer_from(&self, request: Request<'_>, subject: Subject, source: Source) -> Result<Response, Failure> {
        let is_watch = request.is_watch();
        let is_log = request.is_for("log");
        let Request {
            head,
            view,
            target,
            options,
            ..
        } = request;
        let Source {
            collection,
            mut columns,
            excerpt,
        } = source;
        if target.name.is_some()
            && let [only] = &collection.list(&subject.selection)[..]
        {
            columns = vec![only.columns().clone()];
        }
        let shape = if is_log {
            Shape::Whole
        } else {
            Shape::negotiate(&head.headers)?
        };
        let question = Question {
            encoder: Encoder::new(shape, &options, &view, collection.resource(), &columns),
            collection,
            selection: subject.selection,
            is_slow: subject.is_slow,
            options,
            twins: subject.twins,
            stall_timeout: self.settings.stall_timeout,
            limits: self.limits.clone(),
        };
        match &target.name {
            _ if is_watch => self.watch(question, excerpt).await,
            Some(name) if is_log => {
                let pod = question.find(name)?;
                let permit = self.limits.watches.take()?;
                logs::forward(&self.store, &pod, &head.uri, permit, self.settings.stall_timeout).await
            }
            Some(name) => question.get(name),
            None => {
                let asked = question.options.question;
                let (response, version) = question.list(&head.headers).await?;
                if let Some(excerpt) = excerpt
                    && subject.resource.watchable
                {
                    self.parking.keep((asked, version), excerpt);
                }
                Ok(response)
            }
        }
    }

    async fn watch(&self, question: Question, excerpt: Option<Excerpt>) -> Result<Response, Failure> {
        let permit = self.limits.watches.take()?;
        if let Some(excerpt) = excerpt {
            let own_permit = self.limits.forwarded_watches.take()?;
            let following = AbortOnDropHandle::new(tokio::spawn(excerpt.follow()));
            return watch::start(question, (permit, own_permit, following), || Ok(())).await;
        }
        let store = self.store.clone();
        let collection = question.collection.clone();
        let selection = question.selection.clone();
        let is_strict = self.settings.strict;
        let check = move || {
            if is_strict {
                require_all(&store.gaps(&collection, &selection))
            } else {
                Ok(())
            }
        };
        watch::start(question, permit, check).await
    }
}

/// Whether the seeds' refusal is the answer. They are then asked, since it differs with the verb and the namespace.
fn is_forbidden(coverage: &Coverage, request: &Request) -> bool {
    let has_refusal = coverage.gaps.iter().any(|gap| gap.code == Some(403));
    has_refusal && (request.place.seed.is_some() || !coverage.is_answered)
}

fn require_all(gaps: &[Gap]) -> Result<(), Failure> {
    match gaps.first() {
        Some(gap) => Err(Failure::new(StatusCode::SERVICE_UNAVAILABLE, gap.to_string())),
        None => Ok(()),
    }
}
