//! The status page. It has no script and loads nothing.

use crate::supervisor::status::SeedStatus;
use askama::Template;
use axum::{
    extract::Path,
    http::{StatusCode, header},
    response::{Html, IntoResponse, Response},
};

use super::{Shared, problems::Worst, summary::Summary, words};

#[derive(Template)]
#[template(path = "fleet.html")]
struct FleetPage {
    status: Summary,
    worst: Option<Worst>,
}

#[derive(Template)]
#[template(path = "seed.html")]
struct SeedPage {
    seed: SeedStatus,
}

pub async fn fleet(daemon: Shared) -> Response {
    let mut status = Summary::of(&daemon);
    status.put_trouble_first();
    respond(&FleetPage {
        status,
        worst: Worst::of(&daemon),
    })
}

pub async fn seed(daemon: Shared, Path(name): Path<String>) -> Response {
    match daemon.status.seed(&name) {
        Some(seed) => respond(&SeedPage { seed: seed.status() }),
        None => (StatusCode::NOT_FOUND, "There is no such seed.\n").into_response(),
    }
}

fn respond(page: &impl Template) -> Response {
    let policy = [(
        header::CONTENT_SECURITY_POLICY,
        "default-src 'none'; style-src 'unsafe-inline'",
    )];
    page.render()
        .map(|html| (policy, Html(html)))
        .map_err(|_| StatusCode::INTERNAL_SERVER_ERROR)
        .into_response()
}
