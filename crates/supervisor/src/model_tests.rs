//! Drives the supervisor and the client map on a paused clock, and checks their invariants against a plain model.

use std::{collections::BTreeMap, convert::Infallible, sync::Arc, time::Duration};

use http::{Request, Response};
use kube::client::Body;
use parking_lot::Mutex;
use seedlet_client_map::{ClientSettings, Credentials};
use serde_json::json;
use tokio::{
    runtime::Handle,
    sync::watch,
    time::{Instant, sleep},
};
use tokio_util::sync::CancellationToken;

use crate::{Context, Inventory, Lifetime, Seed, SeedHandle, Source, Status, Supervisor, Worker, status::Phase};

#[derive(Clone, Copy, Debug, Default, Hash, PartialEq)]
enum Server {
    #[default]
    Healthy,
    Rejecting,
    Silent,
}

#[derive(Clone, Copy, Debug, Default, Hash, PartialEq)]
struct Spec {
    uid: u32,
    cluster: u32,
    credential: u32,
    server: Server,
    unready: bool,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Temper {
    #[default]
    Good,
    Fails,
    Panics,
    Deaf,
}

#[derive(Default)]
struct World {
    /// The version that each running worker sees, which tells its cluster and credential.
    running: BTreeMap<(String, &'static str), String>,
    /// What a worker with state of its own would hold: the uid and cluster that it has worked on.
    remembered: BTreeMap<String, (String, String)>,
    violations: Vec<String>,
    endings: Vec<(&'static str, Option<Lifetime>)>,
    /// The seeds that a clean-up has begun on, and how many of those have not ended.
    left: Vec<String>,
    leaving: Arc<()>,
    temper: Temper,
    /// The client that the survivor got last.
    lasting_client: Option<kube::Client>,
}

#[derive(Clone)]
struct Probe(&'static str, Arc<Mutex<World>>);

struct WhileRunning(Probe, Context);

impl Drop for WhileRunning {
    fn drop(&mut self) {
        let Probe(worker, world) = &self.0;
        let context = &self.1;
        world.lock().running.remove(&(context.seed().name().into(), worker));
        world.lock().endings.push((worker, context.ended()));
    }
}

impl Worker for Probe {
    fn name(&self) -> &'static str {
        self.0
    }

    fn writes(&self) -> bool {
        self.0 != "reader"
    }

    async fn run(&self, context: Context) -> anyhow::Result<()> {
        let name = context.seed().name().to_owned();
        let version = context.connection().version();
        let identity = (
            context.seed().description().uid().to_owned(),
            version.split('/').next().unwrap().to_owned(),
        );
        let temper = {
            let mut world = self.1.lock();
            if world
                .running
                .insert((name.clone(), self.0), identity.1.clone())
                .is_some()
            {
                world
                    .violations
                    .push(format!("two generations of {} on {name}", self.0));
            }
            if *world.remembered.entry(name.clone()).or_insert(identity.clone()) != identity {
                world.violations.push(format!("state of an earlier {name} survived"));
            }
            world.lasting_client = Some(context.client());
            world.temper
        };
        let _running = WhileRunning(self.clone(), context.clone());
        tokio::spawn(context.cancelled());
        match temper {
            Temper::Good => context.cancelled().await,
            Temper::Fails => anyhow::bail!("as told"),
            Temper::Panics => std::panic::resume_unwind(Box::new("as told")),
            Temper::Deaf => std::future::pending().await,
        }
        Ok(())
    }

    async fn leave(&self, context: Context) -> anyhow::Result<()> {
        let _under_way = self.1.lock().leaving.clone();
        self.1.lock().left.push(context.seed().name().into());
        if self.1.lock().temper == Temper::Deaf {
            std::future::pending::<()>().await;
        }
        Ok(())
    }

    fn seed_ended(&self, seed: &SeedHandle) {
        self.1.lock().remembered.remove(seed.name());
    }
}

fn credentials(entry: Spec) -> Credentials {
    let service = tower::service_fn(move |request: Request<Body>| async move {
        sleep(Duration::from_millis(if entry.server == Server::Silent {
            30_000
        } else {
            20
        }))
        .await;
        let (code, body) = match (entry.server, request.uri().path()) {
            (Server::Silent, _) => (504, json!({"code": 504})),
            (Server::Rejecting, _) => (401, json!({"code": 401})),
            (_, "/version") => (
                200,
                json!({"gitVersion": format!("{}/{}", entry.cluster, entry.credential)}),
            ),
            (_, "/api/v1/namespaces/kube-system") => (200, json!({"metadata": {"uid": entry.cluster.to_string()}})),
            _ => (403, json!({"code": 403})),
        };
        Ok::<_, Infallible>(
            Response::builder()
                .status(code)
                .body(Body::from(body.to_string().into_bytes()))
                .unwrap(),
        )
    });
    Credentials::from_client(
        kube::Client::new(service, "default"),
        (entry.cluster, entry.credential, entry.server),
    )
}

struct Listing(watch::Receiver<BTreeMap<String, Spec>>);

impl Source for Listing {
    fn name(&self) -> String {
        "model".into()
    }

    async fn run(&self, inventory: &Inventory) -> anyhow::Result<()> {
        let mut entries = self.0.clone();
        loop {
            inventory.publish(entries.borrow_and_update().iter().map(|(name, entry)| {
                let seed = Seed::new(name, entry.uid.to_string(), credentials(*entry));
                if entry.unready { seed.unready("as told") } else { seed }
            }));
            entries.changed().await?;
        }
    }
}

struct Rig {
    entries: watch::Sender<BTreeMap<String, Spec>>,
    owned: watch::Sender<bool>,
    world: Arc<Mutex<World>>,
    status: Status,
    _stop: tokio_util::sync::DropGuard,
}

impl Rig {
    fn start() -> Self {
        Self::with_workers(&["reader", "writer"])
    }

    /// The seeds of the other shard are those whose names start with `far`.
    fn with_workers(names: &[&'static str]) -> Self {
        let entries = watch::Sender::default();
        let owned = watch::Sender::new(true);
        let world = Arc::<Mutex<World>>::default();
        let supervisor = Supervisor::new(ClientSettings::default())
            .source(Listing(entries.subscribe()))
            .shard(|seed| !seed.name().starts_with("far"))
            .ownership(owned.subscribe());
        let supervisor = names
            .iter()
            .map(|name| Probe(name, world.clone()))
            .fold(supervisor, Supervisor::worker);
        let status = supervisor.status();
        let stop = CancellationToken::new();
        tokio::spawn(supervisor.run(stop.clone()));
        Self {
            entries,
            owned,
            world,
            status,
            _stop: stop.drop_guard(),
        }
    }

    fn edit(&self, name: &str, change: impl FnOnce(&mut Spec)) {
        self.entries
            .send_modify(|entries| change(entries.entry(name.into()).or_default()));
    }

    fn remove(&self, name: &str) {
        self.entries
            .send_modify(|entries| entries.retain(|other, _| other != name));
    }

    fn running(&self, name: &str, worker: &'static str) -> Option<String> {
        self.world.lock().running.get(&(name.into(), worker)).cloned()
    }

    fn phases(&self) -> Vec<Phase> {
        self.status.seeds().iter().map(|seed| seed.phase().0).collect()
    }

    async fn endings_after(&self, change: impl FnOnce()) -> Vec<(&'static str, Option<Lifetime>)> {
        change();
        pass(1000).await;
        let mut endings = std::mem::take(&mut self.world.lock().endings);
        endings.sort_by_key(|(worker, _)| *worker);
        endings
    }
}

async fn pass(milliseconds: u64) {
    sleep(Duration::from_millis(milliseconds)).await;
}

#[tokio::test(start_paused = true)]
async fn random_histories_keep_the_invariants() {
    for seed in 0..12 {
        let mut random = fastrand::Rng::with_seed(seed);
        let rig = Rig::start();
        pass(100).await;
        let tasks_at_rest = Handle::current().metrics().num_alive_tasks();
        for step in 1..=150 {
            let name = random.choice(["a", "b", "c"]).unwrap();
            match random.u8(..10) {
                0 | 1 => rig.remove(name),
                2 => rig.edit(name, |entry| entry.uid = step),
                3 => rig.edit(name, |entry| entry.cluster = step),
                4 | 5 => rig.edit(name, |entry| {
                    entry.credential = step;
                    entry.server = Server::Healthy;
                }),
                6 => rig.edit(name, |entry| {
                    entry.server = random.choice([Server::Rejecting, Server::Silent]).unwrap();
                }),
                7 => rig.edit(name, |entry| entry.unready = random.bool()),
                8 => rig.owned.send_modify(|owned| *owned = !*owned),
                _ => rig.world.lock().temper = random.choice([Temper::Fails, Temper::Panics, Temper::Deaf]).unwrap(),
            }
            pass(random.choice([0, 10, 30, 70, 500, 4000]).unwrap()).await;
            assert_eq!(rig.world.lock().violations, [""; 0], "seed {seed}, step {step}");
            if step % 10 == 0 {
                rig.world.lock().temper = Temper::Good;
                pass(45_000).await;
                check_at_rest(&rig, &format!("seed {seed}, step {step}"));
            }
        }
        rig.entries.send_modify(BTreeMap::clear);
        rig.world.lock().lasting_client = None;
        pass(35_000).await;
        check_at_rest(&rig, "the end");
        assert!(rig.world.lock().remembered.is_empty());
        assert_eq!(
            Handle::current().metrics().num_alive_tasks(),
            tasks_at_rest,
            "seed {seed}"
        );
    }
}

fn check_at_rest(rig: &Rig, when: &str) {
    let entries = rig.entries.borrow().clone();
    let owned = *rig.owned.borrow();
    assert!(
        rig.status.seeds().iter().map(SeedHandle::name).eq(entries.keys()),
        "{when}"
    );
    assert!(
        rig.world
            .lock()
            .running
            .keys()
            .all(|(name, _)| entries.contains_key(name)),
        "{when}"
    );
    for (name, entry) in &entries {
        let reader = rig.running(name, "reader");
        assert_eq!(
            rig.running(name, "writer"),
            if owned { reader.clone() } else { None },
            "{when}"
        );
        if entry.server == Server::Healthy && (!entry.unready || reader.is_some()) {
            assert_eq!(reader, Some(entry.cluster.to_string()), "{when}");
            let version = rig.status.seed(name).unwrap().connection().unwrap().version();
            assert_eq!(version, format!("{}/{}", entry.cluster, entry.credential), "{when}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn workers_are_told_which_lifetime_ended() {
    let rig = Rig::start();
    let both = |lifetime| [("reader", Some(lifetime)), ("writer", Some(lifetime))];
    assert_eq!(rig.endings_after(|| rig.edit("a", |_| {})).await, []);
    assert_eq!(
        rig.endings_after(|| rig.edit("a", |entry| entry.unready = true)).await,
        []
    );
    rig.edit("a", |entry| entry.unready = false);
    assert_eq!(
        rig.endings_after(|| rig.edit("a", |entry| entry.credential = 1)).await,
        []
    );
    assert_eq!(
        rig.endings_after(|| rig.edit("a", |entry| entry.cluster = 1)).await,
        both(Lifetime::Seed)
    );
    assert_eq!(
        rig.endings_after(|| rig.edit("a", |entry| entry.uid = 1)).await,
        both(Lifetime::Seed)
    );
    let lost = rig
        .endings_after(|| rig.owned.send_modify(|owned| *owned = false))
        .await;
    assert_eq!(lost, [("writer", Some(Lifetime::Ownership))]);
    assert_eq!(
        rig.endings_after(|| rig.remove("a")).await,
        [("reader", Some(Lifetime::Seed))]
    );
}

#[tokio::test(start_paused = true)]
async fn a_worker_gets_the_new_credentials_but_never_another_cluster() {
    let rig = Rig::with_workers(&["writer"]);
    assert_eq!(rig.endings_after(|| rig.edit("a", |_| {})).await, []);
    let client = rig.world.lock().lasting_client.clone().unwrap();
    assert_eq!(
        rig.endings_after(|| rig.edit("a", |entry| entry.credential = 1)).await,
        []
    );
    assert_eq!(client.apiserver_version().await.unwrap().git_version, "0/1");
    let moved = rig.endings_after(|| rig.edit("a", |entry| entry.cluster = 1)).await;
    assert_eq!(moved, [("writer", Some(Lifetime::Seed))]);
    assert_eq!(client.apiserver_version().await.unwrap().git_version, "0/1");
    let lost = rig
        .endings_after(|| rig.owned.send_modify(|owned| *owned = false))
        .await;
    assert_eq!(lost, [("writer", Some(Lifetime::Ownership))]);
}

#[tokio::test(start_paused = true)]
async fn a_seed_deleted_in_mid_start_leaves_nothing() {
    let rig = Rig::start();
    pass(100).await;
    let tasks_at_rest = Handle::current().metrics().num_alive_tasks();
    for round in 0..1000 {
        rig.edit("a", |entry| entry.uid = round);
        pass(u64::from(round % 100)).await;
        rig.remove("a");
    }
    pass(1000).await;
    rig.world.lock().lasting_client = None;
    pass(30_000).await;
    assert!(rig.world.lock().endings.len() > 100 && rig.world.lock().running.is_empty());
    assert_eq!(Handle::current().metrics().num_alive_tasks(), tasks_at_rest);
}

#[tokio::test(start_paused = true)]
async fn a_deaf_worker_is_aborted_at_the_deadline_and_nobody_waits() {
    let rig = Rig::start();
    rig.world.lock().temper = Temper::Deaf;
    rig.edit("a", |_| {});
    pass(1000).await;
    rig.remove("a");
    rig.edit("b", |_| {});
    pass(2900).await;
    assert_eq!(rig.phases(), [Phase::Stopping, Phase::Running]);
    pass(200).await;
    assert_eq!((rig.phases(), rig.running("a", "reader")), (vec![Phase::Running], None));
}

#[tokio::test(start_paused = true)]
async fn a_panicking_worker_restarts_with_backoff_and_recovers() {
    let rig = Rig::start();
    rig.world.lock().temper = Temper::Panics;
    rig.edit("a", |_| {});
    pass(120_000).await;
    let status = rig.status.seeds()[0].status();
    assert_eq!(
        (status.phase, status.reason.as_str()),
        (Phase::Degraded, "reader: panicked: as told")
    );
    assert!((9..=15).contains(&status.workers[0].restarts), "{status:?}");
    rig.world.lock().temper = Temper::Good;
    pass(36_000).await;
    assert_eq!(rig.phases(), [Phase::Running]);
}

#[tokio::test(start_paused = true)]
async fn fifty_silent_seeds_do_not_delay_a_healthy_one() {
    let rig = Rig::start();
    let start = Instant::now();
    (0..50).for_each(|n| rig.edit(&format!("silent-{n}"), |entry| entry.server = Server::Silent));
    rig.edit("z", |_| {});
    while rig.running("z", "writer").is_none() {
        pass(10).await;
    }
    assert!(start.elapsed() < Duration::from_millis(100));
}

#[tokio::test(start_paused = true)]
async fn a_clash_is_reported_and_the_running_seed_keeps_its_name() {
    let rig = Rig::start();
    rig.edit("a_b", |entry| entry.uid = 1);
    pass(1000).await;
    rig.edit("a-b", |entry| {
        entry.uid = 2;
        entry.cluster = 2;
    });
    pass(1000).await;
    assert_eq!(rig.running("a-b", "reader").as_deref(), Some("0"));
    assert!(rig.status.sources()[0].problems[0].contains("its name a-b is taken"));
}

#[tokio::test(start_paused = true)]
async fn a_clean_up_waits_until_the_cluster_has_been_absent_for_thirty_seconds() {
    let rig = Rig::with_workers(&["writer"]);
    let left = || rig.world.lock().left.clone();
    for name in ["a", "alias"] {
        rig.edit(name, |_| {});
    }
    rig.edit("dead", |entry| entry.server = Server::Rejecting);
    pass(1000).await;
    rig.remove("dead");
    rig.remove("a");
    pass(4000).await;
    rig.edit("a", |_| {});
    pass(20_000).await;
    rig.remove("alias");
    pass(5000).await;
    rig.remove("a");
    pass(29_900).await;
    assert_eq!(left(), [""; 0]);
    pass(200).await;
    assert_eq!(left(), ["a"]);
    pass(100_000).await;
    assert_eq!(left(), ["a"]);
}

#[tokio::test(start_paused = true)]
async fn a_seed_of_another_shard_keeps_its_own_cluster_in_the_fleet_and_no_other() {
    let rig = Rig::with_workers(&["writer"]);
    rig.edit("a", |_| {});
    rig.edit("b", |entry| entry.cluster = 1);
    pass(1000).await;
    rig.remove("a");
    rig.remove("b");
    rig.edit("far-a", |_| {});
    pass(60_000).await;
    assert_eq!(rig.world.lock().left, ["b"]);
}

#[tokio::test(start_paused = true)]
async fn a_clean_up_ends_before_its_cluster_is_worked_on_again() {
    let rig = Rig::with_workers(&["writer"]);
    let under_way = || Arc::strong_count(&rig.world.lock().leaving) - 1;
    rig.world.lock().temper = Temper::Deaf;
    rig.edit("a", |_| {});
    pass(1000).await;
    rig.remove("a");
    pass(200_000).await;
    assert_eq!(under_way(), 1);
    rig.edit("renamed", |_| {});
    while rig.running("renamed", "writer").is_none() {
        pass(1).await;
    }
    assert_eq!(under_way(), 0);
}
