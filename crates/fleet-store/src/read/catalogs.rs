//! What the seeds serve, for those who pass it on.

use std::{sync::Arc, time::Duration};

use futures::future::join_all;
use seedlet_client_map::{
    discovery::{Catalog, Resource, Served},
    on_runtime,
};
use tokio::time::{Instant, timeout_at};

use crate::{
    Rule, Selection, Store,
    member::{Member, is_same, is_same_kind},
};

/// How long a reader waits for the discovery of seeds that had to be asked.
const REFRESH_PATIENCE: Duration = Duration::from_secs(1);

/// What some seeds serve, and what the rules take of it.
pub struct Offer {
    /// Those seeds.
    pub seeds: Vec<String>,
    /// All that they serve.
    pub catalog: Catalog,
    /// The resources that the rules mean there.
    pub named: Vec<Resource>,
}

impl Store {
    /// The distinct offers of one seed or of all.
    pub fn offers(&self, seed: Option<&str>) -> Vec<Offer> {
        let rules = self.0.desired.borrow().rules.clone();
        let mut offers = Vec::<Offer>::new();
        let mut seen = Vec::new();
        for member in self.members_of(seed) {
            let Some(catalog) = member.state.lock().catalog.clone() else {
                continue;
            };
            let description = member.handle.description();
            let applying: Vec<_> = rules.iter().filter(|rule| rule.applies_to(&description)).collect();
            if let Some(equal) = seen
                .iter()
                .position(|(known, rules)| *known == catalog && *rules == applying)
            {
                offers[equal].seeds.push(description.name().into());
                continue;
            }
            let named = applying
                .iter()
                .filter_map(|rule| resolve(&catalog, rule).cloned())
                .collect();
            offers.push(Offer {
                seeds: vec![description.name().into()],
                catalog: catalog.clone(),
                named,
            });
            seen.push((catalog, applying));
        }
        offers
    }

    /// The first resource, on one seed or on any, that has this path and passes `fits`.
    pub fn find_resource(
        &self,
        seed: Option<&str>,
        [group, version, plural]: [&str; 3],
        fits: impl Fn(&Resource) -> bool,
    ) -> Option<Resource> {
        self.members_of(seed).iter().find_map(|member| {
            match member.state.lock().catalog.as_ref()?.find(group, Some(version), plural) {
                Served::Yes(resource) if fits(resource) => Some(resource.clone()),
                _ => None,
            }
        })
    }

    /// The collection of exactly this resource.
    pub fn collection_of(&self, resource: &Resource) -> Option<crate::Collection> {
        self.0
            .collections
            .read()
            .iter()
            .find(|collection| is_same(collection.resource(), resource))
            .cloned()
    }

    /// Brings the catalogs up to date where nothing tells us of new kinds.
    pub async fn refresh_catalogs(&self, seed: Option<&str>) {
        let deadline = Instant::now() + REFRESH_PATIENCE;
        let refresh = async |member: Arc<Member>| {
            let connection = member.handle.connection()?;
            if !connection.discovery().invalidate_unless_followed() {
                return None;
            }
            let reading = self
                .0
                .supervisor_runtime
                .spawn(async move { connection.discovery().catalog().await });
            // A seed that is slow keeps its last catalog.
            Some((member, timeout_at(deadline, reading).await.ok()?.ok()?))
        };
        let newest = join_all(self.members_of(seed).into_iter().map(refresh)).await;
        let is_adopted =
            |(member, newest): &(Arc<Member>, Catalog)| member.state.lock().catalog.as_ref() == Some(newest);
        self.until(deadline, || newest.iter().flatten().all(is_adopted)).await;
    }

    /// A client for a seed that can be used from any runtime, and that follows its rotations.
    pub fn client_for_readers(&self, seed: &str) -> Option<kube::Client> {
        let connection = self.seed(seed)?.connection()?;
        Some(on_runtime(&self.0.supervisor_runtime, connection.lasting().client()))
    }

    fn members_of(&self, seed: Option<&str>) -> Vec<Arc<Member>> {
        self.members_for(&Selection {
            seed: seed.map(String::from),
            ..Selection::default()
        })
    }
}

/// The rule that holds for a resource on a seed, and the version that it caches there.
pub(crate) fn rule_for<'a>(
    rules: &'a [Arc<Rule>],
    member: &Member,
    catalog: &'a Catalog,
    resource: &Resource,
) -> Option<(&'a Arc<Rule>, &'a Resource)> {
    let seed = member.handle.description();
    let applying = rules.iter().filter(|rule| rule.applies_to(&seed));
    let meant = applying.filter_map(|rule| Some((rule, resolve(catalog, rule)?)));
    meant
        .filter(|(_, cached)| is_same_kind(cached, resource))
        .min_by_key(|(_, cached)| cached.version != resource.version)
}

fn resolve<'a>(catalog: &'a Catalog, rule: &Rule) -> Option<&'a Resource> {
    match catalog.resolve(&rule.name) {
        Served::Yes(resource) => Some(resource),
        Served::No | Served::Unknown => None,
    }
}
