//! What commit a086416 stored still works. The files in `compatibility/format-2` were written by its code.

use k8s_openapi::api::networking::v1::NetworkPolicy;
use seedlet::{Seedlet, controller::Mode, supervisor::Status};

use crate::{
    applying::{Bench, await_rest, maker, policy},
    setup::*,
};

const POLICIES: &str = "/apis/networking.k8s.io/v1/namespaces/default/networkpolicies";

fn stored(name: &str) -> Result<Value> {
    let path = project_path("compatibility/format-2").join(name);
    Ok(serde_json::from_slice(&std::fs::read(path)?)?)
}

#[tokio::test]
async fn a_stored_object_needs_no_write_and_is_known_as_ours() -> Result<()> {
    let bench = Bench::start().await?;
    let path = format!("{POLICIES}/child");
    let object = stored("policy.json")?;
    bench.seed.post(POLICIES, object.clone()).await?;
    // A server takes the managers of an object that exists, and not those of a new one.
    let managers = json!({"metadata": {"managedFields": object["metadata"]["managedFields"]}});
    let before = bench.seed.patch(&path, managers).await?;
    assert_eq!(before["metadata"]["managedFields"], object["metadata"]["managedFields"]);
    bench.order("policy", &policy()).await?;
    let story = async |status: &Status| {
        await_rest(status, 1).await?;
        assert_eq!(bench.seed.get(&path).await?, before);
        bench.seed.delete(&path).await?;
        let again = eventually(async || bench.seed.get(&path).await).await?;
        // A replica that has yet to be upgraded knows it by these.
        for marks in ["labels", "annotations"] {
            assert_eq!(again["metadata"][marks], object["metadata"][marks]);
        }
        Ok(())
    };
    bench
        .run(Seedlet::default(), maker::<NetworkPolicy>(Mode::Write), story)
        .await
}

#[tokio::test]
async fn a_writer_takes_the_lease_from_a_read_only_holder_at_once() -> Result<()> {
    let garden = garden_with_seed(&[]).await?;
    let mut lease = stored("read-only-lease.json")?;
    lease["spec"]["leaseDurationSeconds"] = 3600.into();
    garden.apply(lease).await?;
    let _seedlet = TestDaemon::on(&garden, "coordination.enabled = true").await?;
    garden.await_policy("garden", FIRST).await
}
