//! The worker that fills the store. One task does all of a seed's writing, so nothing arrives after a removal.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    task::Poll,
    time::Duration,
};

use anyhow::Context as _;
use futures::{
    FutureExt, StreamExt,
    future::{BoxFuture, Fuse, FusedFuture},
};
use k8s_openapi::api::core::v1::Namespace;
use kube::{Api, api::ListParams};
use seedlet_client_map::{
    Step, WatchFailure,
    discovery::{Catalog, Served},
};
use seedlet_supervisor::{Context, Lifetime, SeedHandle, Worker, status::Report};
use tokio::time::Instant;

use crate::{
    Collection, Object, Rule, SeedEvent, Store,
    cache::MOST_NAMESPACES,
    feed::{Feed, Scope},
    member::{Holding, Member, Part, is_same},
    object::Origin,
};

/// Fills a [`Store`]. It only reads, so it runs on every replica and in every shard.
pub struct CacheWorker(pub(crate) Store);

impl Worker for CacheWorker {
    fn name(&self) -> &'static str {
        "cache"
    }

    fn writes(&self) -> bool {
        false
    }

    fn survives_rotation(&self) -> bool {
        true
    }

    fn seed_changed(&self, seed: &SeedHandle) {
        let (store, description) = (&self.0.0, seed.description());
        let member =
            store.members.write().entry(seed.name().into()).or_insert_with(|| Member::new(seed).into()).clone();
        let before = std::mem::replace(&mut *member.described.lock(), description.clone());
        if before.labels() != description.labels() {
            self.0.cache().seed_relabelled(&before, &description);
            member.labels.write().clone_from(description.labels());
            self.0.collections().iter().for_each(Collection::seed_relabelled);
        }
        if member.state.lock().available {
            announce(&self.0, SeedEvent::Updated { seed: description });
        }
    }

    fn seed_ended(&self, seed: &SeedHandle) {
        let member = self.0.0.members.write().remove(seed.name());
        member.inspect(|member| leave(&self.0, member));
    }

    async fn run(&self, context: Context) -> anyhow::Result<()> {
        let member = self.0.0.members.read().get(context.seed().name()).cloned().context("the seed is gone")?;
        let filler = Filler {
            store: &self.0,
            context: &context,
            member,
            feeds: Vec::new(),
            listable: BTreeSet::new(),
            listing_namespaces: Fuse::terminated(),
            turn: 0,
        };
        context.token().run_until_cancelled(filler.run()).await;
        Ok(())
    }
}

fn announce(store: &Store, event: SeedEvent) {
    // Nobody may be listening.
    let _ = store.0.events.send(event);
}

fn leave(store: &Store, member: &Member) {
    let state = std::mem::take(&mut *member.state.lock());
    let objects = state.holdings.iter().flat_map(|holding| holding.collection.retain(member.handle.name(), |_| false));
    let objects: Arc<[Object]> = objects.collect();
    if state.available {
        announce(store, SeedEvent::Unavailable { seed: member.handle.description(), objects });
    }
    store.0.progress.send_replace(());
}

struct Filler<'a> {
    store: &'a Store,
    context: &'a Context,
    member: Arc<Member>,
    feeds: Vec<Feed>,
    /// The namespaces that can be listed, once some resource has been forbidden for the whole cluster.
    listable: BTreeSet<String>,
    listing_namespaces: Fuse<BoxFuture<'static, BTreeSet<String>>>,
    turn: usize,
}

struct Wanted {
    collection: Collection,
    rule: Arc<Rule>,
    on_demand: bool,
    namespaces: BTreeSet<String>,
}

/// Nothing follows the seed until the worker runs again.
impl Drop for Filler<'_> {
    fn drop(&mut self) {
        if self.context.ended() != Some(Lifetime::Seed) {
            for holding in &mut self.member.state.lock().holdings {
                holding.mark_stale("its cache is starting again");
            }
        }
    }
}

impl Filler<'_> {
    async fn run(mut self) {
        let (mut wishes, mut description) = (self.store.0.wishes.subscribe(), self.context.seed().subscribe());
        let mut catalogs = self.context.connection().discovery().subscribe();
        let mut rotations = self.context.rotations();
        let Some(mut catalog) = catalogs.next().await else { return };
        loop {
            self.rearrange(&catalog);
            loop {
                tokio::select! {
                    Ok(()) = wishes.changed() => break,
                    Ok(()) = description.changed() => break,
                    Some(next) = catalogs.next() => break catalog = next,
                    listable = &mut self.listing_namespaces => break self.listable = listable,
                    Ok(()) = rotations.changed() => break self.retry_forbidden_feeds(),
                    (index, step) = next_step(&mut self.feeds, &mut self.turn) => {
                        if self.take_in(index, step, &catalog) {
                            break;
                        }
                    }
                }
                // A page of a list arrives all at once.
                tokio::task::coop::consume_budget().await;
            }
        }
    }

    /// New credentials may have more rights.
    fn retry_forbidden_feeds(&mut self) {
        for feed in self.feeds.iter_mut().filter(|feed| feed.forbidden) {
            feed.start_over_after(Duration::ZERO);
        }
    }

    /// Returns whether the feeds need rearranging.
    fn take_in(&mut self, index: usize, step: Step, catalog: &Catalog) -> bool {
        let news = self.feeds[index].take_in(step);
        if self.feeds[index].on_demand {
            self.store.keep_to_the_budget(self.feeds[index].collection.resource());
        }
        let Some(news) = news else { return false };
        let forbidden = self.feeds[index].on_demand && news.as_ref().is_err_and(|failure| failure.code == Some(403));
        let differs = self.feeds[index].set_forbidden(forbidden);
        let is_for_all = self.feeds[index].scope == Scope::Namespace(String::new());
        if forbidden && is_for_all {
            self.listing_namespaces = listable_namespaces(self.context.client()).boxed().fuse();
        }
        let must_rearrange = is_for_all && (forbidden || differs);
        if must_rearrange {
            self.member.state.lock().generation = None;
        }
        self.note(&self.feeds[index], news);
        self.report(catalog);
        must_rearrange
    }

    fn note(&self, feed: &Feed, news: Result<(), WatchFailure>) {
        let mut state = self.member.state.lock();
        let Some(holding) = state.holding(&feed.collection) else { return };
        let Scope::Namespace(namespace) = &feed.scope else { return holding.awaits_definition = false };
        let part = holding.parts.entry(namespace.clone()).or_default();
        part.listed |= news.is_ok();
        let since = part.failure.as_ref().map_or_else(Instant::now, |(since, _)| *since);
        part.failure = news.err().map(|failure| (since, failure.message));
    }

    fn wanted(&self, catalog: &Catalog) -> (u64, Vec<Wanted>) {
        let (seed, wishes) = (self.context.seed().description(), self.store.0.wishes.borrow());
        let mut wanted = Vec::<Wanted>::new();
        for (rule, demand) in wishes.all().filter(|(rule, _)| rule.applies_to(&seed)) {
            let Served::Yes(resource) = catalog.resolve(&rule.name) else { continue };
            if !resource.watchable || wanted.iter().any(|earlier| is_same(earlier.collection.resource(), resource)) {
                continue;
            }
            let collection = self.store.collection_for(resource);
            let mut namespaces: BTreeSet<_> = rule.namespaces.iter().filter(|_| resource.namespaced).cloned().collect();
            if namespaces.is_empty() {
                namespaces.insert(String::new());
            }
            let is_forbidden = |feed: &Feed| feed.forbidden && feed.scope == Scope::Namespace(String::new());
            let must_narrow = resource.namespaced && self.feeds_of(&collection).any(is_forbidden);
            if let Some(demand) = demand.filter(|_| must_narrow) {
                namespaces.extend(demand.namespaces.iter().chain(&self.listable).cloned());
                namespaces.insert(self.context.rotations().borrow().client().default_namespace().into());
            }
            wanted.push(Wanted { collection, rule: rule.clone(), on_demand: demand.is_some(), namespaces });
        }
        (wishes.generation, wanted)
    }

    fn serves_a_live_copy(&self, collection: &Collection, scope: &Scope) -> bool {
        let Scope::Namespace(namespace) = scope else { return false };
        let mut state = self.member.state.lock();
        state.holding(collection).and_then(|holding| holding.parts.get(namespace)).is_some_and(Part::is_live)
    }

    fn feeds_of<'a>(&'a self, collection: &'a Collection) -> impl Iterator<Item = &'a Feed> {
        self.feeds.iter().filter(|feed| Arc::ptr_eq(&feed.collection.0, &collection.0))
    }

    /// Starts and stops feeds until they are the wanted ones, and drops the objects that no feed covers.
    fn rearrange(&mut self, catalog: &Catalog) {
        let seed = self.context.seed().description();
        if self.store.settings().drop_unready && seed.unready_reason().is_some() {
            self.feeds.clear();
            return leave(self.store, &self.member);
        }
        // A new connection knows nothing yet, and unknown is not "no longer served".
        if catalog.problem().is_some() && catalog.resources().next().is_none() {
            let reason = catalog.problem().unwrap_or_default();
            self.member.state.lock().holdings.iter_mut().for_each(|holding| holding.mark_stale(&reason));
            return self.report(catalog);
        }
        let (generation, wanted) = self.wanted(catalog);
        let (mut old_feeds, mut holdings) = (std::mem::take(&mut self.feeds), Vec::new());
        for Wanted { collection, rule, on_demand, namespaces } in wanted {
            let resource = collection.resource();
            let may_be_custom = resource.group.contains('.');
            let scopes =
                namespaces.iter().cloned().map(Scope::Namespace).chain(may_be_custom.then_some(Scope::Definition));
            for scope in scopes {
                let is_it = |feed: &Feed| {
                    Arc::ptr_eq(&feed.collection.0, &collection.0)
                        && feed.scope == scope
                        && feed.rule.watches_like(&rule)
                };
                let kept = old_feeds.iter().position(|feed| is_it(feed) && (on_demand || !feed.forbidden));
                let mut feed = if let Some(index) = kept {
                    old_feeds.swap_remove(index)
                } else {
                    let origin = Origin::new(seed.name(), self.member.labels.clone(), resource);
                    let replaces_a_copy = self.serves_a_live_copy(&collection, &scope);
                    let mut feed =
                        Feed::start(&self.context.client(), origin, &collection, scope, &rule, replaces_a_copy);
                    if on_demand {
                        feed.steps = self.store.0.list_turns.pace(feed.steps);
                    }
                    feed
                };
                feed.on_demand = on_demand;
                self.feeds.push(feed);
            }
            let parts = namespaces.into_iter().map(|namespace| (namespace, <_>::default())).collect();
            holdings.push(Holding { collection, parts, awaits_definition: may_be_custom });
        }
        self.adopt(holdings, generation, catalog);
        self.report(catalog);
    }

    fn adopt(&self, mut holdings: Vec<Holding>, generation: u64, catalog: &Catalog) {
        let mut state = self.member.state.lock();
        let mut narrowed = Vec::new();
        for mut old in std::mem::take(&mut state.holdings) {
            let resource = old.collection.resource();
            let Some(new) = holdings.iter_mut().find(|new| Arc::ptr_eq(&new.collection.0, &old.collection.0)) else {
                if catalog.find(&resource.group, Some(&resource.version), &resource.plural) == Served::Unknown {
                    old.mark_stale(&catalog.problem().unwrap_or_default());
                    holdings.push(old);
                } else {
                    narrowed.push((old.collection, BTreeMap::new()));
                }
                continue;
            };
            new.awaits_definition = old.awaits_definition;
            new.parts.iter_mut().for_each(|(namespace, part)| *part = old.parts.remove(namespace).unwrap_or_default());
            if !old.parts.is_empty() && !new.parts.contains_key("") {
                narrowed.push((old.collection, new.parts.clone()));
            }
        }
        state.holdings = holdings;
        state.catalog = Some(catalog.clone());
        // Readers must not take a refusal for the last word before the namespaces have been tried.
        let awaits_namespaces = !self.listing_namespaces.is_terminated();
        state.generation = if awaits_namespaces { None } else { Some(generation) };
        let joined = !std::mem::replace(&mut state.available, true);
        drop(state);
        for (collection, parts) in narrowed {
            collection.retain(self.context.seed().name(), |object| parts.contains_key(object.namespace()));
        }
        if joined {
            announce(self.store, SeedEvent::Available { seed: self.context.seed().description() });
        }
    }

    fn report(&self, catalog: &Catalog) {
        let (seed, mut report) = (self.context.seed().description(), Report::default());
        for rule in self.store.0.wishes.borrow().rules.iter().filter(|rule| rule.applies_to(&seed)) {
            match catalog.resolve(&rule.name) {
                Served::Yes(resource) if resource.watchable => {}
                Served::Yes(_) => report.problems.push(format!("{} cannot be watched", rule.name)),
                Served::No => report.problems.push(format!("{} is not served here", rule.name)),
                Served::Unknown => report.problems.extend(catalog.problem()),
            }
        }
        let state = self.member.state.lock();
        let by_rule = state.holdings.iter().filter(|h| !self.feeds_of(&h.collection).any(|feed| feed.on_demand));
        report.problems.extend(by_rule.flat_map(|h| h.parts.values()).filter_map(|part| Some(part.failure.clone()?.1)));
        report.settled = state.holdings.iter().flat_map(|h| h.parts.values()).all(|p| p.listed || p.failure.is_some());
        drop(state);
        report.problems.dedup();
        self.context.report(report);
        self.store.0.progress.send_replace(());
    }
}

/// Takes the feeds in turn, so that a long list starves none.
async fn next_step(feeds: &mut [Feed], turn: &mut usize) -> (usize, Step) {
    std::future::poll_fn(|cx| {
        for index in (1..=feeds.len()).map(|step| (*turn + step) % feeds.len()).collect::<Vec<_>>() {
            if let Poll::Ready(Some(step)) = feeds[index].steps.poll_next_unpin(cx) {
                *turn = index;
                return Poll::Ready((index, step));
            }
        }
        Poll::Pending
    })
    .await
}

async fn listable_namespaces(client: kube::Client) -> BTreeSet<String> {
    let listed = Api::<Namespace>::all(client).list_metadata(&ListParams::default()).await;
    listed.into_iter().flatten().filter_map(|namespace| namespace.metadata.name).take(MOST_NAMESPACES).collect()
}
