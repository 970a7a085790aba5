//! The admin port: plain HTTP, read-only, and free of anything secret.

mod exposition;
mod metrics;
mod page;
pub mod summary;
mod usage;
pub mod words;

use std::{convert::Infallible, sync::Arc, time::Duration};

use crate::{
    client_map::{Link, accept_each},
    coordination::{LeaseSettings, Standing},
    fleet_api::Statistics,
    fleet_store::Store,
    supervisor::Status,
};
use axum::{
    Json, Router,
    extract::State,
    http::{StatusCode, header},
    routing::get,
};
use hyper::server::conn::http1;
use hyper_util::{
    rt::{TokioIo, TokioTimer},
    service::TowerToHyperService,
};
use parking_lot::Mutex;
use tokio::{net::TcpListener, sync::watch};

/// The seed queue turns every second.
const LONGEST_STALL: Duration = Duration::from_secs(30);

/// All that the admin port tells of.
pub struct Daemon {
    pub status: Status,
    pub read_only: bool,
    pub started: jiff::Timestamp,
    pub garden: Option<Link>,
    pub election: Option<(LeaseSettings, watch::Receiver<Standing>)>,
    pub fleet: Option<FleetParts>,
    pub config_problem: Mutex<Option<String>>,
    pub dropped_log_lines: Option<fn() -> u64>,
    /// The metrics of a library user.
    pub registry: prometheus::Registry,
}

pub struct FleetParts {
    pub store: Store,
    pub statistics: Statistics,
    pub warmed_up: watch::Receiver<bool>,
}

impl Daemon {
    pub fn new(status: Status, read_only: bool) -> Self {
        Self {
            status,
            read_only,
            started: jiff::Timestamp::now(),
            garden: None,
            election: None,
            fleet: None,
            config_problem: Mutex::default(),
            dropped_log_lines: None,
            registry: prometheus::Registry::new(),
        }
    }

    fn why_not_ready(&self) -> Option<String> {
        let unsynced = self.status.sources().into_iter().find(|source| !source.synced);
        let is_cold = self.fleet.as_ref().is_some_and(|fleet| !*fleet.warmed_up.borrow());
        let unsynced = unsynced.map(|source| {
            format!(
                "the source {} has not listed its seeds. {}",
                source.name,
                source.problems.join("; ")
            )
        });
        unsynced.or(is_cold.then(|| "the fleet cache is still filling".into()))
    }
}

type Shared = State<Arc<Daemon>>;

fn probe(problem: Option<String>) -> (StatusCode, String) {
    problem.map_or((StatusCode::OK, "ok\n".into()), |problem| {
        (StatusCode::SERVICE_UNAVAILABLE, problem + "\n")
    })
}

/// `axum::serve` sets no deadline for a request's head and no limit on connections.
pub async fn serve(listener: TcpListener, daemon: Arc<Daemon>, most_connections: usize) -> Infallible {
    let is_stuck =
        |daemon: &Daemon| (daemon.status.stalled_for() > LONGEST_STALL).then(|| "the seed queue is stuck".into());
    let router = Router::new()
        .route("/", get(page::fleet))
        .route("/seeds/{name}", get(page::seed))
        .route("/healthz", get(async move |daemon: Shared| probe(is_stuck(&daemon))))
        .route("/readyz", get(async |daemon: Shared| probe(daemon.why_not_ready())))
        .route(
            "/status",
            get(async |daemon: Shared| Json(summary::Summary::of(&daemon))),
        )
        .route(
            "/metrics",
            get(async |daemon: Shared| ([(header::CONTENT_TYPE, exposition::TYPE)], metrics::render(&daemon))),
        )
        .with_state(daemon);
    let serve = |stream| {
        let service = TowerToHyperService::new(router.clone());
        http1::Builder::new()
            .timer(TokioTimer::new())
            .serve_connection(TokioIo::new(stream), service)
    };
    accept_each(listener, most_connections, serve).await
}
