//! Runs the feeds of one seed, and starts and stops them as the plan changes.

use std::{collections::BTreeSet, sync::Arc, task::Poll, time::Duration};

use futures::{
    FutureExt, StreamExt,
    future::{BoxFuture, Fuse, FusedFuture},
};
use k8s_openapi::api::core::v1::Namespace;
use kube::{Api, api::ListParams};
use seedlet_client_map::discovery::{Catalog, Served};
use seedlet_supervisor::{Context, Lifetime, status::Report};
use seedlet_watch::{Step, WatchFailure};
use tokio::sync::watch;

use super::{
    feed::{Feed, News, Subject},
    plan::{Plan, Wanted, plan},
    report::report,
};
use crate::{
    Collection, Store,
    cache::MOST_NAMESPACES,
    member::{CachedResource, Definition, Member, Part},
    rule::Scope,
};

pub struct SeedCache<'a> {
    store: &'a Store,
    context: &'a Context,
    member: Arc<Member>,
    catalog: Catalog,
    feeds: Vec<Feed>,
    /// The feed that gave the last step.
    turn: usize,
    /// The namespaces that can be listed, once some resource has been forbidden for the whole cluster.
    listable: BTreeSet<String>,
    listing_namespaces: Fuse<BoxFuture<'static, BTreeSet<String>>>,
}

#[derive(PartialEq)]
enum Next {
    GoOn,
    Rearrange,
}

impl<'a> SeedCache<'a> {
    pub fn new(store: &'a Store, context: &'a Context, member: Arc<Member>) -> Self {
        Self {
            store,
            context,
            member,
            catalog: Catalog::default(),
            feeds: Vec::new(),
            turn: 0,
            listable: BTreeSet::new(),
            listing_namespaces: Fuse::terminated(),
        }
    }

    pub async fn run(mut self) {
        let mut desired = self.store.0.desired.subscribe();
        let mut description = self.context.seed().subscribe();
        let mut catalogs = self.context.connection().discovery().subscribe();
        let mut rotations = self.context.rotations();
        self.context.report(Report::default());
        self.await_the_history().await;
        let mut epochs = self
            .store
            .archive()
            .map_or_else(|| watch::channel(0).1, |archive| archive.epoch());
        self.member.state.lock().epoch = *epochs.borrow_and_update();
        let Some(first) = catalogs.next().await else { return };
        self.catalog = first;
        loop {
            self.rearrange();
            loop {
                tokio::select! {
                    Ok(()) = desired.changed() => break,
                    Ok(()) = description.changed() => break,
                    Ok(()) = epochs.changed() => {
                        let epoch = *epochs.borrow_and_update();
                        self.feeds.iter().for_each(Feed::record_all);
                        self.member.state.lock().epoch = epoch;
                        self.store.record_seed(&self.member);
                    }
                    Some(catalog) = catalogs.next() => break self.catalog = catalog,
                    listable = &mut self.listing_namespaces => break self.listable = listable,
                    Ok(()) = rotations.changed() => {
                        // New credentials may have more rights.
                        self.feeds.iter_mut().filter(|feed| feed.is_forbidden).for_each(Feed::try_again_now);
                        break;
                    }
                    (index, step) = next_step(&mut self.feeds, &mut self.turn) => {
                        if self.take_in(index, step) == Next::Rearrange {
                            break;
                        }
                    }
                }
                // A page of a list arrives all at once.
                tokio::task::coop::consume_budget().await;
            }
        }
    }

    /// Objects that were restored from another cluster go.
    async fn await_the_history(&mut self) {
        self.member.restored.cancelled().await;
        let restored = self.member.state.lock().restored_cluster.take();
        if restored.is_some_and(|uid| self.context.connection().cluster_id().uid() != Some(&uid)) {
            self.store.drop_objects_of(&self.member);
        }
    }

    fn take_in(&mut self, index: usize, step: Step) -> Next {
        let feed = &mut self.feeds[index];
        let news = feed.take_in(step);
        if feed.on_demand {
            self.store.keep_to_the_budget(feed.collection.resource());
        }
        match news {
            None => {}
            Some(News::Live) => return self.note_standing(index, None),
            Some(News::Stale(failure)) => return self.note_standing(index, Some(failure)),
            Some(News::Defined(definition)) => self.note_definition(index, definition),
            Some(News::Traits) => self.update_part(index, |_| {}),
        }
        Next::GoOn
    }

    fn note_standing(&mut self, index: usize, failure: Option<WatchFailure>) -> Next {
        let feed = &mut self.feeds[index];
        let was_forbidden = feed.is_forbidden;
        feed.is_forbidden = feed.on_demand && failure.as_ref().is_some_and(|failure| failure.code == Some(403));
        if feed.is_forbidden {
            feed.wait_out_a_refusal();
        }
        let changes_the_fallback = feed.subject == Subject::Objects(Scope::All) && (feed.is_forbidden || was_forbidden);
        if changes_the_fallback {
            if feed.is_forbidden {
                self.listing_namespaces = listable_namespaces(self.context.client()).boxed().fuse();
            }
            self.member.state.lock().generation = None;
        }
        self.update_part(index, |part| match failure {
            Some(failure) => part.fail(&failure.message, failure.code),
            None => part.become_live(),
        });
        self.report();
        if changes_the_fallback {
            Next::Rearrange
        } else {
            Next::GoOn
        }
    }

    fn update_part(&self, index: usize, change: impl FnOnce(&mut Part)) {
        let feed = &self.feeds[index];
        let (Subject::Objects(scope), Some(intake)) = (&feed.subject, &feed.intake) else {
            return;
        };
        let mut state = self.member.state.lock();
        let Some(cached) = state.cached_in(&feed.collection) else {
            return;
        };
        let part = cached.parts.entry(scope.clone()).or_default();
        change(part);
        if part.is_live() {
            part.note_traits(intake);
        }
    }

    fn note_definition(&mut self, index: usize, definition: Definition) {
        let collection = self.feeds[index].collection.clone();
        let definition = Arc::new(definition);
        let mut state = self.member.state.lock();
        let before = state
            .cached_in(&collection)
            .and_then(|cached| cached.definition.replace(definition.clone()));
        drop(state);
        if before.is_some_and(|before| before.columns != definition.columns) {
            let of_objects = |feed: &&mut Feed| feed.collection.is(&collection) && feed.intake.is_some();
            self.feeds
                .iter_mut()
                .filter(of_objects)
                .filter(|feed| !feed.is_forbidden)
                .for_each(Feed::follow_new_columns);
        }
    }

    /// Starts and stops feeds until they are the wanted ones, and drops the objects that no feed covers.
    fn rearrange(&mut self) {
        let seed = self.context.seed().description();
        if self.store.settings().drop_unready && seed.unready_reason().is_some() {
            self.feeds.clear();
            return self.store.drop_objects_of(&self.member);
        }
        // A new connection knows nothing yet, and unknown is not "no longer served".
        if let Some(problem) = self.catalog.problem()
            && self.catalog.resources().next().is_none()
        {
            self.member.state.lock().mark_stale(&problem);
            return self.report();
        }
        let plan = plan(self.store, &seed, &self.catalog, |collection| {
            self.fallback_namespaces(collection)
        });
        let mut running = std::mem::take(&mut self.feeds);
        for wanted in &plan.wanted {
            for subject in wanted.subjects() {
                let mut feed = match running.iter().position(|feed| serves(feed, wanted, &subject)) {
                    Some(index) => running.swap_remove(index),
                    None => self.start_feed(wanted, subject),
                };
                feed.on_demand = wanted.on_demand;
                self.feeds.push(feed);
            }
        }
        self.adopt(plan);
        self.report();
    }

    fn fallback_namespaces(&self, collection: &Collection) -> Option<BTreeSet<String>> {
        let is_for_all = |feed: &&Feed| feed.collection.is(collection) && feed.subject == Subject::Objects(Scope::All);
        if !self.feeds.iter().find(is_for_all)?.is_forbidden {
            return None;
        }
        let mut namespaces = self.listable.clone();
        namespaces.insert(self.context.rotations().borrow().client().default_namespace().into());
        Some(namespaces)
    }

    fn start_feed(&self, wanted: &Wanted, subject: Subject) -> Feed {
        let mut state = self.member.state.lock();
        let (part, is_of_this_rule) = match (&subject, state.cached_in(&wanted.collection)) {
            (Subject::Objects(scope), Some(cached)) => {
                (cached.parts.get_mut(scope), cached.rule.watches_like(&wanted.rule))
            }
            _ => (None, false),
        };
        let has_a_live_copy = part.as_deref().is_some_and(Part::is_live);
        let stale_since = part.as_ref().and_then(|part| Some(part.failure.as_ref()?.since.time));
        let checkpoint = part.and_then(|part| part.checkpoint.take()).filter(|_| is_of_this_rule);
        drop(state);
        let mut feed = Feed::start(
            self.context.client(),
            &self.member,
            &wanted.collection,
            subject,
            &wanted.rule,
        );
        if let Some(archive) = self.store.archive() {
            feed.record_to(archive, &self.member, checkpoint.as_deref(), stale_since);
        }
        if has_a_live_copy {
            feed.replace_the_copy("its rule has changed", Duration::ZERO);
        } else if checkpoint.is_none() {
            feed.steps = self.store.0.list_turns.pace(feed.steps);
        }
        feed
    }

    /// Makes the seed's cached resources those of the plan.
    fn adopt(&self, plan: Plan) {
        let cached =
            |wanted: Wanted| CachedResource::new(wanted.collection, wanted.rule, wanted.scopes, wanted.on_demand);
        let mut resources: Vec<_> = plan.wanted.into_iter().map(cached).collect();
        let mut state = self.member.state.lock();
        let mut narrowed = Vec::new();
        for mut old in std::mem::take(&mut state.resources) {
            if let Some(new) = resources.iter_mut().find(|new| new.collection.is(&old.collection)) {
                new.take_over_from(&mut old);
                if !old.parts.is_empty() && !new.parts.contains_key(&Scope::All) {
                    narrowed.push((old.collection, BTreeSet::from_iter(new.parts.keys().cloned())));
                }
            } else if self.may_still_serve(&old.collection) {
                old.mark_stale(&self.catalog.problem().unwrap_or_default());
                resources.push(old);
            } else {
                narrowed.push((old.collection, BTreeSet::new()));
            }
        }
        state.resources = resources;
        state.catalog = Some(self.catalog.clone());
        // Readers must not take a refusal for the last word before the namespaces have been tried.
        state.generation = self.listing_namespaces.is_terminated().then_some(plan.generation);
        drop(state);

        for (collection, scopes) in narrowed {
            let is_covered = |object: &crate::Object| scopes.contains(&Scope::Namespace(object.namespace().into()));
            collection.retain(self.context.seed().name(), is_covered);
        }
    }

    fn may_still_serve(&self, collection: &Collection) -> bool {
        let resource = collection.resource();
        let served = self
            .catalog
            .find(&resource.group, Some(&resource.version), &resource.plural);
        served == Served::Unknown && !collection.is_closed()
    }

    fn report(&self) {
        let rules = self.store.0.desired.borrow().rules.clone();
        let seed = self.context.seed().description();
        let report = report(&seed, &rules, &self.catalog, &self.member.state.lock().resources);
        self.context.report(report);
        self.store.record_seed(&self.member);
        self.store.0.progress.send_replace(());
    }
}

/// Nothing follows the seed until the worker runs again.
impl Drop for SeedCache<'_> {
    fn drop(&mut self) {
        if self.context.ended() != Some(Lifetime::Seed) {
            self.member.state.lock().mark_stale("its cache is starting again");
            self.store.record_seed(&self.member);
        }
    }
}

/// Whether a running feed can stay for this part of the plan.
fn serves(feed: &Feed, wanted: &Wanted, subject: &Subject) -> bool {
    feed.collection.is(&wanted.collection)
        && feed.subject == *subject
        && feed.rule.watches_like(&wanted.rule)
        && (wanted.on_demand || !feed.is_forbidden)
}

/// Takes the feeds in turn, so that a long list starves none.
async fn next_step(feeds: &mut [Feed], turn: &mut usize) -> (usize, Step) {
    std::future::poll_fn(|cx| {
        for offset in 1..=feeds.len() {
            let index = (*turn + offset) % feeds.len();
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
    let listed = Api::<Namespace>::all(client)
        .list_metadata(&ListParams::default())
        .await;
    listed
        .into_iter()
        .flatten()
        .filter_map(|namespace| namespace.metadata.name)
        .take(MOST_NAMESPACES)
        .collect()
}
