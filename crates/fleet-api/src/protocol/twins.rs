//! Objects of one name on several seeds, which a client that keys by name would take for one.

use http::{HeaderMap, StatusCode};
use seedlet_fleet_store::{Collection, Object};

use crate::protocol::{failure::Failure, options::Options};

/// Whether the client waits for a state of objects that it tells apart by name. Any one twin would satisfy it.
///
/// kubectl names its command. Other informers that follow one name are known by their parameters.
pub fn would_mislead(headers: &HeaderMap, options: &Options, selects_a_name: bool) -> bool {
    let command = headers
        .get("kubectl-command")
        .and_then(|value| value.to_str().ok())
        .unwrap_or_default();
    let is_an_informer = if options.watch {
        options.bookmarks
    } else {
        options.version_given
    };
    command.ends_with(" wait") || command.ends_with(" rollout status") || (selects_a_name && is_an_informer)
}

/// Fails if another seed has an object of this one's name.
pub fn refuse(collection: &Collection, object: &Object) -> Result<(), Failure> {
    let all = collection.get_all(object.namespace(), object.name());
    if all.len() > 1 { Err(conflict(&all)) } else { Ok(()) }
}

/// `twins` is not empty.
pub fn conflict(twins: &[Object]) -> Failure {
    let first = &twins[0];
    let seed = first.seed();
    let in_unique = match first.namespace() {
        "" => format!("the name {}.{seed}", first.name()),
        namespace => format!("-n {namespace}.{seed}"),
    };
    let message = format!(
        "{} {:?} exists on {} seeds; choose one with --context seeds/{seed}, or use --context unique with {in_unique}, \
        or --context qualified: {}",
        first.resource().qualified_name(),
        first.name(),
        twins.len(),
        Vec::from_iter(twins.iter().map(Object::seed)).join(", "),
    );
    Failure::new(StatusCode::CONFLICT, message)
}
