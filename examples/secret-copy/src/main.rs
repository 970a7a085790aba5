//! Keeps a copy of the garden's Secret `garden/pull-secret` in `default` on every seed.

use k8s_openapi::api::core::v1::Secret;
use seedlet::{
    Seedlet,
    client_map::{ObjectKey, Query, provider::DynProvider},
    controller::{Controller, GardenObjects, Next, SeedObjects, Target},
    coordination::LeaseSettings,
    prometheus::IntCounter,
    sources::{KubeconfigSecrets, Scope},
};

const NAME: &str = "pull-secret";

fn copy_key() -> ObjectKey {
    ObjectKey::new("default", NAME)
}

async fn reconcile(originals: GardenObjects<Secret>, target: Target) -> anyhow::Result<Next> {
    // While the garden is away the answer is unknown. That is an error here, so no copy is deleted.
    match originals.get(&ObjectKey::new("garden", NAME)).known()? {
        Some(original) => {
            // Only the content: the original's metadata is about the garden.
            let mut copy = Secret {
                data: original.data.clone(),
                type_: original.type_.clone(),
                ..Secret::default()
            };
            copy.metadata.namespace = Some(copy_key().namespace);
            copy.metadata.name = Some(NAME.into());
            target.apply(&copy).await?;
        }
        None => target.delete::<Secret>(&copy_key()).await?,
    }
    Ok(Next::OnChange)
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let seedlet = Seedlet::default();
    let garden = seedlet.connect(DynProvider::from_env());
    let by_name = Query::of::<Secret>().fields(format!("metadata.name={NAME}"));
    let originals = GardenObjects::<Secret>::watch(&garden, by_name.clone().namespace("garden"));
    let copies = SeedObjects::<Secret>::watch(by_name.namespace("default"));
    let left = IntCounter::new("secret_copy_seeds_left_total", "Seeds that have left the fleet.")?;
    let seedlet = seedlet.metrics(|registry| registry.register(Box::new(left.clone())).expect("the name is new"));

    let controller = Controller::new("secret-copy")
        .watches_garden(&originals, |_, _| vec![copy_key()])
        .for_each(&copies)
        .on_leave(move |target| {
            left.inc();
            async move { target.delete::<Secret>(&copy_key()).await }
        })
        .reconcile(move |_, target| reconcile(originals.clone(), target));

    seedlet
        .source(KubeconfigSecrets::new(Scope::new(garden.clone())))
        .worker(controller)
        .leader_election(&garden, LeaseSettings::new("garden", "secret-copy"))
        .admin(std::env::var("ADMIN").unwrap_or("127.0.0.1:2790".into()).parse()?)
        .run()
        .await
}
