//! The one reconcile loop: look at what has changed, run the keys that are due, report.

use std::time::Duration;

use futures::{Stream, StreamExt, stream};
use seedlet_supervisor::{Context, status::Report};
use seedlet_watch::ObjectKey;
use tokio::time::{Instant, sleep_until};
use tokio_stream::wrappers::WatchStream;

use super::queue::{Queue, Run};

/// A burst of changes is looked at once.
const SHORTEST_TURN: Duration = Duration::from_millis(10);
/// No change tells that a seed has become reachable or unreachable, so while keys wait that is checked this often.
const WHILE_KEYS_WAIT: Duration = Duration::from_millis(500);

/// What the loop works for, on one seed.
pub trait Reconciler<'a>: Send {
    /// Tells the queue what has changed. It is called at the start, and after each change.
    fn observe(&mut self, queue: &mut Queue<'a>);

    /// The work for a key that is due.
    fn start(&mut self, key: &ObjectKey) -> Run<'a>;

    /// Adds to what the queue says in the status.
    fn report(&self, report: &mut Report);

    /// Whether keys must wait. The runs that have begun are then dropped, and repeated later.
    fn is_held_back(&self) -> bool {
        false
    }
}

/// What the next turn has to do. Observing is followed by a report.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Pending {
    Nothing,
    Report,
    Observe,
}

/// Runs until the context is cancelled. A change of the seed's description counts like one of `changes`.
pub async fn run<'a>(
    context: &Context,
    concurrency: usize,
    changes: impl Stream<Item = ()> + Send + Unpin,
    mut reconciler: impl Reconciler<'a>,
) {
    let descriptions = WatchStream::from_changes(context.seed().subscribe());
    let mut changes = stream::select(changes, descriptions.map(drop));
    let mut rotations = context.rotations();
    let mut queue = Queue::new(concurrency);
    let mut pending = Pending::Observe;
    let mut next_turn = Instant::now();
    let mut is_settled = false;
    loop {
        if pending != Pending::Nothing && next_turn <= Instant::now() {
            if pending == Pending::Observe {
                reconciler.observe(&mut queue);
            }
            let mut report = queue.report();
            reconciler.report(&mut report);
            is_settled = report.settled;
            context.report(report);
            pending = Pending::Nothing;
            next_turn = Instant::now() + SHORTEST_TURN;
        }
        let is_held_back = reconciler.is_held_back();
        if is_held_back {
            queue.interrupt();
        }
        tokio::select! {
            biased;
            () = context.token().cancelled() => return,
            Some(()) = changes.next(), if pending != Pending::Observe => pending = Pending::Observe,
            failure = queue.work(|key| reconciler.start(key)), if !is_held_back => {
                context.count(failure);
                pending = pending.max(Pending::Report);
            }
            Ok(()) = rotations.changed() => queue.retry_failures_now(),
            () = sleep_until(next_turn), if pending != Pending::Nothing => {}
            () = sleep_until(next_turn + WHILE_KEYS_WAIT), if is_held_back || !is_settled => {
                pending = pending.max(Pending::Report);
            }
        }
    }
}
