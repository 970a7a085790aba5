//! What commit 35d4023 stored still works. The files in `compatibility/format-1` were written by its binary.

use std::path::Path;

use crate::setup::*;

const LEASE: &str = "/apis/coordination.k8s.io/v1/namespaces/garden/leases/seedlet-0";
const POLICY: &str = "/apis/networking.k8s.io/v1/namespaces/shoot-1/networkpolicies/ours";
const STATE: [&str; 2] = ["fleet.yaml.state/authority.pem", "fleet.yaml.state/token"];

fn stored(name: &str) -> Result<String> {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../compatibility/format-1");
    Ok(std::fs::read_to_string(folder.join(name))?)
}

fn stored_object(name: &str) -> Result<Value> {
    Ok(serde_json::from_str(&stored(name)?)?)
}

#[tokio::test]
async fn a_stored_kubeconfig_still_logs_in_and_keeps_its_choices() -> Result<()> {
    let garden = garden_with_seed(&[]).await?;
    let mut seedlet = TestDaemon::with_garden(
        &garden.cluster.kubeconfig("seedlet")?,
        "fleet.resources = ['namespaces']",
    )?;
    let kubeconfig = stored("fleet.yaml")?.replace("127.0.0.1:2791", &seedlet.fleet.address.to_string());
    seedlet.folder.write("fleet.yaml", &kubeconfig)?;
    seedlet.folder.write("copy.yaml", &kubeconfig)?;
    for name in STATE {
        seedlet.folder.write(name, stored(name)?)?;
    }
    seedlet.start().await?;
    seedlet.await_settled("a").await?;

    // The copy was handed out before the upgrade, and nothing rewrites it.
    for context in ["fleet", "qualified", "seeds/a"] {
        let arguments = ["--kubeconfig", "copy.yaml", "--context", context, "get", "namespaces"];
        let output = seedlet
            .kubectl()?
            .current_dir(seedlet.folder.join(""))
            .args(arguments)
            .output()?;
        assert!(
            everything(&output).contains("kube-system"),
            "{context}: {}",
            everything(&output)
        );
    }
    let choices = "--output=jsonpath={.current-context} {.contexts[0].context.namespace}";
    let output = seedlet
        .kubectl()?
        .args(["config", "view", "--minify", choices])
        .output()?;
    assert_eq!(everything(&output), "seeds/a garden");
    for name in STATE {
        assert_eq!(std::fs::read_to_string(seedlet.folder.join(name))?, stored(name)?);
    }
    Ok(())
}

#[tokio::test]
async fn a_stored_lease_is_respected_until_it_runs_out_and_then_taken_over() -> Result<()> {
    let garden = garden_with_seed(&[]).await?;
    let mut lease = stored_object("lease.json")?;
    lease["spec"]["leaseDurationSeconds"] = 3600.into();
    garden.apply(lease.clone()).await?;
    let seedlet = TestDaemon::on(&garden, "coordination.enabled = true").await?;
    let status = seedlet
        .await_status(|status| !status["coordination"]["holder"].is_null())
        .await?;
    assert_eq!(status["coordination"]["holder"], lease["spec"]["holderIdentity"]);
    assert_eq!(status["coordination"]["holding"], false);

    garden
        .patch(LEASE, json!({"spec": {"leaseDurationSeconds": 1}}))
        .await?;
    seedlet
        .await_status(|status| status["coordination"]["holding"] == true)
        .await?;
    // A replica that has yet to be upgraded finds the Lease by these.
    let taken = garden.get(LEASE).await?;
    assert_eq!(taken["metadata"]["labels"], lease["metadata"]["labels"]);
    assert_eq!(taken["metadata"]["annotations"], lease["metadata"]["annotations"]);
    Ok(())
}

#[tokio::test]
async fn a_stored_policy_needs_no_write_and_is_known_as_ours_by_either_mark() -> Result<()> {
    let garden = garden_with_seed(&[]).await?;
    let policy = stored_object("policy.json")?;
    garden
        .apply_all([namespace("shoot-1", "shoot"), policy.clone()])
        .await?;
    let seedlet = TestDaemon::on(&garden, "workers.network_policy = { mode = 'write', name = 'ours' }").await?;
    seedlet.await_settled("a").await?;
    assert!(
        !garden
            .cluster
            .writes("seedlet")?
            .iter()
            .any(|write| write.uri.contains("/shoot-1/"))
    );

    // Where a policy does not belong, only ours is deleted.
    garden
        .patch(
            "/api/v1/namespaces/shoot-1",
            json!({"metadata": {"labels": {"gardener.cloud/role": null}}}),
        )
        .await?;
    let is_deleted = async || (!garden.has(POLICY).await?).then_some(()).context("still there");
    eventually(is_deleted).await?;
    for unmarked in ["/metadata/annotations", "/spec/podSelector"] {
        let mut policy = policy.clone();
        *policy.pointer_mut(unmarked).context("no such mark")? = json!({});
        garden.apply(policy).await?;
        eventually(is_deleted).await?;
    }
    Ok(())
}
