//! A view's TLS server name. `kubectl get --raw` can drop the path of its server, and would then read another view.

use http::{Request, Uri, header};

use crate::protocol::route::{self, Route};

const OF_SEEDS: &str = ".seeds.fleet.seedlet.internal";
const OF_OTHERS: &str = ".fleet.seedlet.internal";

/// Those that a generated certificate is valid for.
pub fn wildcards() -> [String; 2] {
    [format!("*{OF_SEEDS}"), format!("*{OF_OTHERS}")]
}

/// For a view's path, such as `/seeds/eu`.
pub fn of_view(path: &str) -> Option<String> {
    match path.strip_prefix("/seeds/") {
        Some(seed) => Some(format!("{seed}{OF_SEEDS}")),
        None => Some(format!("{}{OF_OTHERS}", path.strip_prefix('/')?)),
    }
}

/// The path of the view that has this name.
pub fn view_of(name: &str) -> Option<String> {
    match name.strip_suffix(OF_SEEDS) {
        Some(seed) => Some(format!("/seeds/{seed}")),
        None => Some(format!("/{}", name.strip_suffix(OF_OTHERS)?)),
    }
}

fn names_a_view(uri: &Uri) -> bool {
    let first = route::split_time(uri.path())
        .1
        .trim_start_matches('/')
        .split('/')
        .next();
    matches!(first, Some("seeds" | "unique" | "qualified"))
}

/// Puts a request into the view at `path`, unless it names one itself.
pub fn restore_view<B>(request: &mut Request<B>, path: &str) {
    let rest = request.uri().path_and_query().map_or("", |rest| rest.as_str());
    let (time, rest) = route::split_time(rest);
    let at = time.map(|time| format!("/at/{time}")).unwrap_or_default();
    if !names_a_view(request.uri())
        && let Ok(uri) = format!("{at}{path}{rest}").parse()
    {
        *request.uri_mut() = uri;
    }
}

/// Whether it is from `kubectl get --raw`, and names no view. Only that command accepts any type for objects.
pub fn may_have_lost_its_view<B>(request: &Request<B>) -> bool {
    let has = |name: &str, value: &str| request.headers().get(name).is_some_and(|given| given == value);
    let is_raw = has("kubectl-command", "kubectl get") && has(header::ACCEPT.as_str(), "application/json, */*");
    let is_for_objects = matches!(route::parse(request.uri().path()), Some((_, Route::Objects(_))));
    is_raw && is_for_objects && !names_a_view(request.uri())
}
