//! Random histories, compared with a naive model: any list, then a watch from its version, equals the final state.

use std::{collections::BTreeMap, sync::Arc};

use fastrand::Rng;
use seedlet_client_map::discovery::Resource;
use seedlet_watch::Selector;
use serde_json::{Value, json};

use crate::{
    Collection, Event, Object, Read, Selection, Version, VersionError, intake::shape::Shaper, storage::object::Origin,
};

const SEEDS: [&str; 3] = ["a", "a-b", "c"];
const NAMESPACES: [&str; 2] = ["n", "n-2"];
const SELECTORS: [&str; 7] = [
    "",
    "app=0",
    "app in (0,1,1)",
    "app!=1",
    "!app",
    "app>0,seedlet.dev/seed=a",
    "seed.seedlet.dev/zone=c",
];

/// `(namespace/name, seed)` to its label and its content.
type Model = BTreeMap<(String, String), (Option<u8>, u64)>;

struct World {
    collection: Collection,
    columns: crate::intake::cells::Columns,
    model: Model,
    copies: Option<crate::storage::compaction::Copies>,
    random: Rng,
}

struct Question {
    seed: Option<&'static str>,
    namespace: Option<&'static str>,
    selector: Selector,
}

impl World {
    fn new(seed: u64, log_capacity: usize) -> Self {
        let collection = Collection::new(Resource::default(), Arc::default(), log_capacity);
        Self {
            collection,
            columns: Arc::default(),
            model: Model::new(),
            copies: None,
            random: Rng::with_seed(seed),
        }
    }

    fn step(&mut self) {
        let seed = SEEDS[self.random.usize(..3)];
        let random = &mut self.random;
        let key = format!("{}/{}", NAMESPACES[random.usize(..2)], random.u8(..12));
        match random.u8(..40) {
            0 => {
                self.collection.retain(seed, |_| false);
                self.model.retain(|(_, other), _| other != seed);
            }
            // Other steps come between the two halves of a compaction.
            1 => match self.copies.take() {
                Some(copies) => self.collection.adopt(copies),
                None => self.copies = Some(self.collection.copy()),
            },
            2..8 => {
                self.collection.delete(seed, &key);
                self.model.remove(&(key, seed.into()));
            }
            _ => {
                let app = Some(random.u8(..4)).filter(|app| *app < 3);
                let content = random.u64(..2);
                let object =
                    json!({"metadata": {"labels": app.map(|app| json!({"app": app.to_string()}))}, "spec": content});
                let labels = Arc::new(BTreeMap::from([("zone".into(), seed.into())]).into());
                let before = self.collection.0.clock.now();
                let shaped = Shaper::default().shape(&object.to_string(), None, seed).unwrap();
                let origin = Origin::new(seed, labels, &Arc::default(), self.columns.clone());
                self.collection.apply(&origin, key.clone(), &shaped);
                let unchanged = self.model.insert((key, seed.into()), (app, content)) == Some((app, content));
                assert_eq!(
                    self.collection.0.clock.now() == before,
                    unchanged,
                    "only a true difference is a change"
                );
            }
        }
    }

    fn steps(&mut self, most: usize) {
        for _ in 0..self.random.usize(..most) {
            self.step();
        }
    }

    fn question(&mut self) -> Question {
        let seed = SEEDS.get(self.random.usize(..7)).copied();
        let namespace = NAMESPACES.get(self.random.usize(..4)).copied();
        Question {
            seed,
            namespace,
            selector: SELECTORS[self.random.usize(..SELECTORS.len())].parse().unwrap(),
        }
    }

    /// Reads in small pages while the world changes.
    fn paged(&mut self, selection: &Selection, mut read: Read) -> (Model, Version) {
        let mut seen = Model::new();
        loop {
            let page = self
                .collection
                .page(selection, &read, Some(self.random.usize(1..9)))
                .unwrap();
            for (key, value) in page.objects.iter().map(entry) {
                assert!(
                    seen.last_key_value().is_none_or(|(last, _)| *last < key),
                    "out of order, or repeated"
                );
                seen.insert(key, value);
            }
            self.steps(3);
            let Some(next) = page.next else {
                return (seen, page.version);
            };
            read = Read::Continue(next);
        }
    }
}

impl Question {
    fn selection(&self) -> Selection {
        let mut selection = Selection::default().labels(self.selector.clone());
        selection.seed = self.seed.map(String::from);
        selection.namespace = self.namespace.map(String::from);
        selection
    }

    fn answer(&self, model: &Model) -> Model {
        let mut answer = model.clone();
        answer.retain(|(key, seed), (app, _)| {
            let mut labels =
                BTreeMap::from(["seedlet.dev/seed", "seed.seedlet.dev/zone"].map(|key| (key.into(), seed.clone())));
            labels.extend(app.map(|app| ("app".into(), app.to_string())));
            self.seed.is_none_or(|wanted| wanted == seed)
                && self
                    .namespace
                    .is_none_or(|namespace| key.starts_with(&format!("{namespace}/")))
                && self.selector.matches(&labels)
        });
        answer
    }
}

fn entry(object: &Object) -> ((String, String), (Option<u8>, u64)) {
    let json: Value = object.decode().unwrap();
    let app = json["metadata"]["labels"]["app"]
        .as_str()
        .map(|app| app.parse().unwrap());
    (
        (object.key().into(), object.seed().into()),
        (app, json["spec"].as_u64().unwrap()),
    )
}

#[tokio::test]
async fn any_list_then_a_watch_equals_the_final_state() {
    for seed in 0..200 {
        let mut world = World::new(seed, 10_000);
        world.steps(100);
        let question = world.question();
        let at_the_list = question.answer(&world.model);
        let (mut seen, version) = world.paged(&question.selection(), Read::Latest);
        assert_eq!(seen, at_the_list, "seed {seed}");
        world.steps(100);
        assert_eq!(
            world.paged(&question.selection(), Read::Exactly(version)),
            (at_the_list, version),
            "seed {seed}"
        );

        let mut watch = world.collection.watch(question.selection(), version).unwrap();
        while let Some(events) = watch.advance().unwrap() {
            for event in events {
                match event {
                    Event::Added(object) => assert_eq!(seen.insert(entry(&object).0, entry(&object).1), None),
                    Event::Modified(object) => assert!(seen.insert(entry(&object).0, entry(&object).1).is_some()),
                    Event::Deleted(object, _) => assert_eq!(seen.remove(&entry(&object).0), Some(entry(&object).1)),
                }
            }
        }
        assert_eq!(seen, question.answer(&world.model), "seed {seed}");
        assert_eq!(watch.position(), world.collection.0.clock.now());
    }
}

#[tokio::test(start_paused = true)]
async fn history_is_bounded_and_versions_of_others_are_refused() {
    let mut world = World::new(1, 20);
    let all = Selection::default();
    (0..30).for_each(|_| world.step());
    let page = world.collection.page(&all, &Read::Latest, Some(1)).unwrap();
    let mut stalled = world.collection.watch(all.clone(), page.version).unwrap();
    let rest = Read::Continue(page.next.unwrap());
    (0..100).for_each(|_| world.step());
    assert_eq!(stalled.next().await.unwrap_err(), VersionError::Expired);
    assert_eq!(world.collection.page(&all, &rest, None).unwrap().version, page.version);

    tokio::time::advance(std::time::Duration::from_secs(121)).await;
    world.collection.forget_the_past();
    assert!(
        world
            .collection
            .0
            .state
            .lock()
            .history
            .changes_after(0)
            .next()
            .is_none()
    );
    let error = |read| world.collection.page(&all, &read, None).unwrap_err();
    assert_eq!(error(rest), VersionError::Expired);
    assert_eq!(error(Read::NotOlderThan(page.version + 1000)), VersionError::Future);
    assert_eq!(error(Read::NotOlderThan(12345)), VersionError::Foreign);
}

#[tokio::test]
async fn shedding_takes_the_oldest_changes_and_then_the_snapshots() {
    let mut world = World::new(2, 10_000);
    let all = Selection::default();
    (0..50).for_each(|_| world.step());
    let page = world.collection.page(&all, &Read::Latest, Some(1)).unwrap();
    let rest = Read::Continue(page.next.unwrap());
    (0..2000).for_each(|_| world.step());
    let recent = world.collection.0.clock.now() - 5;

    let half = world.collection.usage().history / 2;
    assert!(world.collection.shrink_history_to(half) <= half);
    assert_eq!(
        world
            .collection
            .watch(all.clone(), page.version)
            .unwrap()
            .advance()
            .unwrap_err(),
        VersionError::Expired
    );
    assert!(world.collection.watch(all.clone(), recent).unwrap().advance().is_ok());
    assert!(world.collection.page(&all, &rest, None).is_ok());

    assert_eq!(world.collection.shrink_history_to(0), 0);
    assert_eq!(
        world.collection.page(&all, &rest, None).unwrap_err(),
        VersionError::Expired
    );
}
