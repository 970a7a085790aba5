//! What a request is about: its resource, and which objects of it.

use seedlet_client_map::discovery::Resource;
use seedlet_fleet_store::Selection;

use super::reader::{Reader, Request};
use crate::{
    protocol::{
        failure::Failure,
        fields::Fields,
        route::{Target, View},
        twins,
    },
    reads::list::Twins,
};

/// What a request is about, in the store's terms.
pub struct Subject {
    pub resource: Resource,
    pub selection: Selection,
    /// The terms of its field selector that only the seeds understand.
    pub foreign: Vec<(String, String)>,
    /// Those that they understand as well as we do.
    pub universal: Vec<(String, String)>,
    pub is_slow: bool,
    pub needs_cells: bool,
    pub twins: Twins,
}

impl Reader {
    /// The resource that a path means in its view.
    pub(super) async fn resource(&self, request: &Request<'_>) -> Result<Resource, Failure> {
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
            // Another service of the same store may cache on demand.
            self.settings.on_demand
                || (self.store.collection_of(resource).is_some() && !self.store.cache().is_on_demand(resource))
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

    pub(super) fn subject(&self, request: &Request, resource: Resource) -> Result<Subject, Failure> {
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
        if let Some(pruned) = fields.paths().find(|path| self.store.cache().redacts(&resource, path)) {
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
        let universal = fields.universal().collect();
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
            universal,
            is_slow,
            needs_cells,
            twins,
        })
    }
}
