//! Reads of the fleet's own kinds: `seeds` and `problems`.

use http::StatusCode;
use seedlet_client_map::discovery::Resource;
use seedlet_fleet_store::{ProblemBoard, SEED_LABEL, Store, problem_resource, roster_resource};

use super::{Reader, Record, Request, source::Source};
use crate::protocol::{
    failure::Failure,
    response::Response,
    route::{Target, View},
};

/// Those that a store has.
pub fn own_resources(store: &Store) -> Vec<Resource> {
    let problems = store.problems().map(|_| problem_resource());
    std::iter::once(roster_resource()).chain(problems).collect()
}

impl Reader {
    pub(super) async fn read_own(&self, mut request: Request<'_>, record: &mut Record) -> Result<Response, Failure> {
        let Target {
            version,
            plural,
            namespace,
            subresource,
            ..
        } = &request.target;
        let is_meant = |own: &Resource| {
            (version, plural) == (&own.version, &own.plural) && (own.namespaced || namespace.is_none())
        };
        let resource = own_resources(&self.store).into_iter().find(is_meant);
        let resource = resource
            .filter(|_| subresource.is_none())
            .ok_or_else(Failure::no_such_path)?;
        let board = self.store.problems().filter(|_| resource.namespaced);
        if board.is_none() {
            // The names of seeds are unique as they are.
            request.view = View::Merged;
        }
        let subject = self.subject(&request, resource)?;
        if let Some((field, _)) = subject.foreign.first() {
            return Err(Failure::bad_request(format!("field label not supported: {field}")));
        }
        let (collection, columns) = if let Some(board) = board {
            self.await_problems(&board, &request, record).await?;
            (board.collection().clone(), board.columns())
        } else {
            record.coverage.inventory.extend(self.warm_up.source_problems());
            self.store.roster()
        };
        let source = Source {
            collection,
            columns: vec![columns],
            forwarded: None,
        };
        self.answer_from(request, subject, source, &record.coverage).await
    }

    /// An empty list would say that all is well.
    async fn await_problems(
        &self,
        board: &ProblemBoard,
        request: &Request<'_>,
        record: &mut Record,
    ) -> Result<(), Failure> {
        let not_yet =
            || Failure::new(StatusCode::SERVICE_UNAVAILABLE, "the first diagnosis is under way").passing_if(true);
        let mut coverage = board.await_coverage().await.ok_or_else(not_yet)?;
        coverage.seeds.retain(|part| {
            let is_in_the_view = request.place.seed.as_ref().is_none_or(|seed| *seed == part.seed);
            is_in_the_view && request.options.labels.allows(SEED_LABEL, &part.seed)
        });
        record.coverage.seeds = coverage.seeds;
        record.coverage.notes = coverage.notes;
        record.coverage.inventory.extend(coverage.inventory);
        Ok(())
    }
}
