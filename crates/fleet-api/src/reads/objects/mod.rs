//! Reads of objects: from the cache where it can answer, and else from the seeds.

mod own;
mod reader;
mod source;
mod subject;
mod wholeness;

use http::StatusCode;
use seedlet_fleet_store::{Coverage, Forwarded, SEED_LABEL, roster_resource};
use tokio_util::task::AbortOnDropHandle;

use self::{source::Source, subject::Subject, wholeness::Tolerance};
use crate::{
    protocol::{
        encode::{Encoder, Shape},
        failure::Failure,
        response::Response,
    },
    reads::{list::Question, logs, watch},
};

pub use self::{
    own::own_resources,
    reader::{Reader, Record, Request, UNCACHED},
};

impl Reader {
    pub async fn read_objects(&self, mut request: Request<'_>, record: &mut Record) -> Result<Response, Failure> {
        if let Some(seed) = &request.place.seed {
            self.store.seed(seed).ok_or_else(|| Failure::no_such_seed(seed))?;
        }
        if request.options.include_coverage {
            record.coverage.aliases = self.store.aliases();
        }
        if request.target.group == roster_resource().group {
            return self.read_own(request, record).await;
        }
        let resource = self
            .resource(&request)
            .await
            .map_err(|failure| self.in_doubt(failure, &request, record))?;
        let mut subject = self.subject(&request, resource)?;
        if let Some(query) = request.options.changes(&subject.resource) {
            return self.changes(&subject.resource, &subject.selection, query).await;
        }
        let mut source = self.source(&request, &subject, record).await?;
        let mut tolerance = self.tolerance(&request);
        // With no object to show, "not found" would be the whole answer.
        let is_absent = || source.collection.list(&subject.selection).is_empty();
        if self.settings.strict.is_none() && request.target.name.is_some() && !request.is_watch() && is_absent() {
            tolerance = if tolerance == Tolerance::Anything {
                Tolerance::OldData
            } else {
                tolerance
            };
        }
        self.require(tolerance, record)?;
        if request.is_for("scale") {
            source = self.scale(&request, &mut subject, &source.collection, record).await?;
        }
        if source.forwarded.is_some() {
            // No state is kept for a later page.
            request.options.limit = None;
        }
        self.answer_from(request, subject, source, &record.coverage).await
    }

    /// A seed that has not said what it serves may have the kind that the others lack.
    fn in_doubt(&self, failure: Failure, request: &Request, record: &mut Record) -> Failure {
        if failure.code != StatusCode::NOT_FOUND || !self.settings.on_demand {
            return failure;
        }
        let mut absent = self.store.absences(request.place.seed.as_deref());
        absent.retain(|part| request.options.labels.allows(SEED_LABEL, &part.seed));
        record.coverage.extend(absent);
        self.require(self.tolerance(request), record).err().unwrap_or(failure)
    }

    async fn answer_from(
        &self,
        request: Request<'_>,
        subject: Subject,
        source: Source,
        coverage: &Coverage,
    ) -> Result<Response, Failure> {
        let is_watch = request.is_watch();
        let is_one_off = request.is_one_off();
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
            forwarded,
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
            encoder: Encoder::new(shape, &options, &view, collection.resource(), &columns)
                .at(self.past.as_ref().map(|past| past.time())),
            collection,
            selection: subject.selection,
            is_slow: subject.is_slow,
            options,
            twins: subject.twins,
            stall_timeout: self.settings.stall_timeout,
            limits: self.limits.clone(),
        };
        match &target.name {
            _ if is_watch => self.watch(question, forwarded).await,
            Some(name) if is_log => {
                let pod = question.find(name)?;
                let permit = self.limits.watches.take()?;
                logs::forward(&self.store, &pod, &head.uri, permit, self.settings.stall_timeout).await
            }
            Some(name) => question.get(name),
            None => {
                let asked = question.options.question;
                let (response, version) = question.list(&head.headers, coverage).await?;
                if let Some(forwarded) = forwarded
                    && subject.resource.watchable
                    && !is_one_off
                {
                    self.recent_lists.keep((asked, version), forwarded);
                }
                Ok(response)
            }
        }
    }

    async fn watch(&self, question: Question, forwarded: Option<Forwarded>) -> Result<Response, Failure> {
        let permit = self.limits.watches.take()?;
        if let Some(forwarded) = forwarded {
            let own_permit = self.limits.forwarded_watches.take()?;
            let following = AbortOnDropHandle::new(tokio::spawn(forwarded.follow()));
            return watch::start(question, (permit, own_permit, following), || Ok(())).await;
        }
        let store = self.store.clone();
        let collection = question.collection.clone();
        let selection = question.selection.clone();
        let is_strict = self.settings.strict == Some(true);
        // Else an open watch goes on, since it reports no deletion that has not happened.
        let check = move || match is_strict.then(|| store.gaps(&collection, &selection)).as_deref() {
            Some([gap, ..]) => Err(Failure::new(StatusCode::SERVICE_UNAVAILABLE, gap.to_string())),
            _ => Ok(()),
        };
        watch::start(question, permit, check).await
    }
}
