//! A controller cleans up when a cluster has left the fleet, and not when a name has.

use std::sync::Arc;

use parking_lot::Mutex;
use seedlet::{
    Seedlet, Worker,
    controller::{Controller, Next},
    sources::{Contexts, KubeconfigSecrets, Scope},
    supervisor::{Status, status::Phase},
};
use seedlet_testbed::{Scratch, TestFleet};

use crate::setup::*;

/// The seeds that were cleaned up after.
#[derive(Clone, Default)]
struct Left(Arc<Mutex<Vec<String>>>);

impl Left {
    fn controller(&self) -> impl Worker {
        let left = self.clone();
        Controller::new("tidy")
            .on_leave(move |target| {
                left.0.lock().push(target.seed().name().into());
                async { Ok(()) }
            })
            .reconcile(async |_, _| Ok(Next::OnChange))
    }

    async fn up_to(&self, last: &str) -> Result<Vec<String>> {
        until(|| self.0.lock().iter().any(|name| name == last)).await?;
        Ok(self.0.lock().clone())
    }
}

async fn await_running(status: &Status, names: &[&str]) -> Result<()> {
    until(|| {
        let seeds = status.seeds();
        let are_running = seeds.iter().all(|seed| seed.phase().0 == Phase::Running);
        are_running
            && seeds
                .iter()
                .map(seedlet::supervisor::SeedHandle::name)
                .eq(names.iter().copied())
    })
    .await
}

#[tokio::test]
async fn an_alias_a_new_name_or_a_file_that_is_rewritten_is_no_leaving() -> Result<()> {
    let (stays, goes) = tokio::try_join!(Cluster::start(), Cluster::start())?;
    let (_link, alias) = relayed(&stays).await?;
    let own = stays.kubeconfig("controller")?;
    let folder = Scratch::new()?;
    folder.write("prod", contexts(&[("prod", &own), ("alias", &alias)]))?;
    folder.write("other", contexts(&[("other", &goes.kubeconfig("controller")?)]))?;
    let left = Left::default();
    let program = Seedlet::default()
        .source(Contexts::new(folder.join("")))
        .worker(left.controller());
    let status = program.status();
    let story = async {
        await_running(&status, &["alias", "other", "prod"]).await?;
        folder.write("prod", contexts(&[("prod", &own)]))?;
        await_running(&status, &["other", "prod"]).await?;
        folder.write("prod", contexts(&[("renamed", &own)]))?;
        await_running(&status, &["other", "renamed"]).await?;
        std::fs::remove_file(folder.join("prod"))?;
        await_running(&status, &["other"]).await?;
        // The tool that rewrites it has failed.
        folder.write("prod", "")?;
        std::fs::remove_file(folder.join("other"))?;
        assert_eq!(left.up_to("other").await?, ["other"]);
        await_running(&status, &["renamed"]).await
    };
    program.run_until(story).await
}

#[tokio::test]
async fn the_last_entry_of_a_cluster_takes_the_clean_up_with_it() -> Result<()> {
    let mut fleet = TestFleet::start(2).await?;
    fleet.add_twin("twin", "seed-0").await?;
    let left = Left::default();
    let program = Seedlet::default().source(fleet.source()).worker(left.controller());
    let status = program.status();
    let story = async {
        await_running(&status, &["seed-0", "seed-1", "twin"]).await?;
        fleet.remove("seed-0").await?;
        await_running(&status, &["seed-1", "twin"]).await?;
        fleet.remove("seed-1").await?;
        assert_eq!(left.up_to("seed-1").await?, ["seed-1"]);
        fleet.remove("twin").await?;
        assert_eq!(left.up_to("twin").await?, ["seed-1", "twin"]);
        Ok(())
    };
    program.run_until(story).await
}

/// As after `kubectl config use-context`.
#[tokio::test]
async fn an_inventory_in_another_cluster_has_deleted_nothing() -> Result<()> {
    let (first, second) = tokio::try_join!(TestFleet::start(1), TestFleet::start(0))?;
    let label = json!({"metadata": {"labels": {"sigs.k8s.io/multicluster-runtime-kubeconfig": "true"}}});
    let own = second.garden_cluster().kubeconfig("controller")?.to_string();
    let entry = with(secret("default/later", "kubeconfig", &own), label);
    second.garden_api().apply(entry).await?;
    let left = Left::default();
    let source = KubeconfigSecrets::new(Scope::new(first.garden()));
    let program = Seedlet::default().source(source).worker(left.controller());
    let status = program.status();
    let story = async {
        await_running(&status, &["seed-0"]).await?;
        std::fs::write(first.garden_kubeconfig(), &own)?;
        await_running(&status, &["later"]).await?;
        second.remove("later").await?;
        assert_eq!(left.up_to("later").await?, ["later"]);
        Ok(())
    };
    program.run_until(story).await
}
