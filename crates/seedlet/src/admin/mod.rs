//! The admin port: plain HTTP, read-only, and free of anything secret.

mod audience;
mod exposition;
mod metrics;
mod page;
mod problems;
pub mod summary;
mod usage;
pub mod words;

use std::{
    convert::Infallible,
    net::{IpAddr, Ipv4Addr},
    sync::Arc,
    time::Duration,
};

use self::audience::Audience;
use crate::{
    client_map::{Link, accept_each},
    coordination::{LeaseSettings, Standing},
    fleet_api::Statistics,
    fleet_store::Store,
    supervisor::Status,
};
use axum::{
    Json, Router,
    extract::{Request, State},
    http::{StatusCode, header},
    middleware::{self, Next},
    response::{IntoResponse, Response},
    routing::get,
};
use hyper::server::conn::http1;
use hyper_util::{
    rt::{TokioIo, TokioTimer},
    service::TowerToHyperService,
};
use parking_lot::Mutex;
use tokio::{
    net::{TcpListener, TcpStream},
    sync::watch,
};

/// The seed queue turns every second.
const LONGEST_STALL: Duration = Duration::from_secs(30);

/// All that the admin port tells of.
pub struct Daemon {
    /// That of the supervisor.
    pub status: Status,
    /// Whether the process writes nothing.
    pub read_only: bool,
    /// When the process started.
    pub started: jiff::Timestamp,
    /// The connection to the garden, if there is one.
    pub garden: Option<Link>,
    /// The Lease, and who holds it.
    pub election: Option<(LeaseSettings, watch::Receiver<Standing>)>,
    /// Set if the fleet API is served.
    pub fleet: Option<FleetParts>,
    /// What went wrong at the last reload.
    pub config_problem: Mutex<Option<String>>,
    /// What is worth knowing, and is no fault.
    pub notes: Vec<String>,
    /// Whether other hosts get more than the probes and metrics.
    pub remote_status: bool,
    /// The metrics of a library user.
    pub registry: prometheus::Registry,
}

/// What the admin port tells of the fleet API.
pub struct FleetParts {
    /// The store that it serves.
    pub store: Store,
    /// Its counters.
    pub statistics: Statistics,
    /// Whether it answers yet.
    pub warmed_up: watch::Receiver<bool>,
}

impl Daemon {
    /// With no garden, election or fleet API.
    pub fn new(status: Status, read_only: bool) -> Self {
        Self {
            status,
            read_only,
            started: jiff::Timestamp::now(),
            garden: None,
            election: None,
            fleet: None,
            config_problem: Mutex::default(),
            notes: Vec::new(),
            remote_status: false,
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
        .with_state(daemon.clone());
    let serve = |stream: TcpStream| {
        let dialled = stream
            .local_addr()
            .map_or(Ipv4Addr::UNSPECIFIED.into(), |address| address.ip());
        let remote_status = daemon.remote_status;
        let guard = middleware::from_fn(move |request, next| admit(dialled, remote_status, request, next));
        let service = TowerToHyperService::new(router.clone().layer(guard));
        http1::Builder::new()
            .timer(TokioTimer::new())
            .serve_connection(TokioIo::new(stream), service)
    };
    accept_each(listener, most_connections, serve).await
}

/// The status has errors and differences, which are not for every Pod or web page.
async fn admit(dialled: IpAddr, remote_status: bool, request: Request, next: Next) -> Response {
    let refuse = |why: &'static str| (StatusCode::FORBIDDEN, why).into_response();
    match (Audience::of(dialled, request.headers()), request.uri().path()) {
        (Audience::Rebound, _) => refuse("on loopback, the Host must be localhost or a loopback address\n"),
        (Audience::Local, _) | (Audience::Remote, "/healthz" | "/metrics") => next.run(request).await,
        (Audience::Remote, _) if remote_status => next.run(request).await,
        (Audience::Remote, "/readyz") => {
            let is_ready = next.run(request).await.status().is_success();
            probe((!is_ready).then(|| "not ready".into())).into_response()
        }
        (Audience::Remote, _) => {
            refuse("this is served only on loopback; use a port-forward, or set admin.remote_status\n")
        }
    }
}

#[cfg(test)]
mod tests {
    use axum::body::{Body, to_bytes};
    use tower::ServiceExt;

    use super::*;

    async fn from_another_pod(path: &str, remote_status: bool) -> (u16, bool) {
        let dialled = Ipv4Addr::new(10, 0, 0, 7).into();
        let guard = middleware::from_fn(move |request, next| admit(dialled, remote_status, request, next));
        let router = Router::new()
            .fallback(async || probe(Some("details".into())))
            .layer(guard);
        let answer = router
            .oneshot(Request::get(path).body(Body::empty()).unwrap())
            .await
            .unwrap();
        let code = answer.status().as_u16();
        (code, to_bytes(answer.into_body(), 1000).await.unwrap() == "details\n")
    }

    #[tokio::test]
    async fn other_hosts_get_the_probes_and_metrics_unless_the_config_opts_in() {
        for (path, by_default) in [
            ("/healthz", (503, true)),
            ("/metrics", (503, true)),
            ("/readyz", (503, false)),
            ("/status", (403, false)),
            ("/", (403, false)),
            ("/seeds/a", (403, false)),
        ] {
            assert_eq!(from_another_pod(path, false).await, by_default, "{path}");
            assert_eq!(from_another_pod(path, true).await, (503, true), "{path}");
        }
    }
}
