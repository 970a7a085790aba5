use k8s_openapi::api::core::v1::Namespace;
use seedlet::{Context, Seedlet, Worker, kube::Api, sources::Contexts};

struct CountNamespaces;

impl Worker for CountNamespaces {
    fn name(&self) -> &'static str {
        "count_namespaces"
    }

    async fn run(&self, context: Context) -> anyhow::Result<()> {
        let namespaces = Api::<Namespace>::all(context.client()).list(&Default::default()).await?;
        println!("{} has {} namespaces", context.seed().name(), namespaces.items.len());
        Ok(())
    }
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    Seedlet::default().source(Contexts::from_env()?).worker(CountNamespaces).run().await
}
