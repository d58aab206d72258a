//! The templates that we ship. The default and the flexible one carry most other tests.

use crate::support::*;

#[tokio::test(flavor = "multi_thread")]
async fn the_spot_and_windows_templates_run_and_a_second_pool_never_takes_the_same_scale_set() -> Result<()> {
    let sandbox = start().await?;
    let spot = Cluster::new(&sandbox, "default", "cheap");
    spot.apply(&spot.flavor("spot", 1).await?).await?;
    let first = Cluster::new(&sandbox, "default", "mixed-os").with_pool("mixed-os-win", "win-s-win");
    let mut manifests = first.flavor("windows", 1).await?;
    first.apply(&manifests).await?;
    tokio::try_join!(spot.settled(1), first.settled(1))?;
    assert_has(
        &spot.scale_set()["properties"]["virtualMachineProfile"],
        json!({"priority": "Spot", "evictionPolicy": "Delete"}),
    );
    assert_eq!(
        spot.machines().await?.len(),
        spot.nodes()
            .await?
            .iter()
            .filter(|node| node["metadata"]["labels"].get("cluster.x-k8s.io/interruptible").is_some())
            .count()
    );
    assert_eq!(first.azure_pool().await?["status"]["nodeInfo"]["operatingSystem"], "windows");

    let old = vm_ids(&first);
    first
        .objects
        .patch(
            "AzureMachinePool",
            &first.pool,
            json!({"metadata": {"annotations": {"windowsServerVersion": "windows-2025"}}}),
        )
        .await?;
    replaced(&first, &old, 1).await?;
    assert_mentions(
        &first.scale_set()["properties"]["virtualMachineProfile"]["storageProfile"].to_string(),
        &["capi-win-2025-containerd"],
    );

    let (vms, writes) = (vm_ids(&first), writes_to(&sandbox, "win-s-win").len());
    manifests.0.retain(|object| name(object) == "mixed-os-win");
    let second = Cluster::new(&sandbox, "default", "mixed-os").with_pool("mixed-os-others-win", "none");
    sandbox.apply(&manifests.to_json().replace("mixed-os-win", &second.pool)).await?;
    assert_mentions(
        &second.pool_reason("ResourceNotOwned").await?,
        &["win-s-win", "default/AzureMachinePool/mixed-os-win", "choose another name"],
    );
    second.objects.delete("MachinePool", &second.pool).await?;
    second.until("the second pool is gone", async || Ok(second.azure_pool().await?.is_null())).await?;
    first.settled(1).await?;
    assert_eq!((vm_ids(&first), writes_to(&sandbox, "win-s-win").len()), (vms, writes));
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn a_cluster_class_makes_scales_rolls_and_deletes_a_cluster() -> Result<()> {
    let sandbox = start().await?;
    let before = sandbox.armsim().resources();
    let cluster = Cluster::new(&sandbox, "default", "classy");
    cluster.apply(&cluster.flavor("clusterclass", 1).await?).await?;
    let pool = cluster
        .wait("the topology has a pool", async || Ok(cluster.objects.list("MachinePool", "").await?.pop()))
        .await?;
    let infrastructure = text(&pool["spec"]["template"]["spec"]["infrastructureRef"]["name"]);
    let mut cluster = cluster.with_pool(name(&pool), infrastructure);
    cluster.azure_pool = infrastructure.to_owned();
    cluster.settled(1).await?;

    let old = vm_ids(&cluster);
    let workers = json!({"class": "linux", "name": "workers", "replicas": 2,
        "variables": {"overrides": [{"name": "workerSize", "value": "Standard_D4s_v3"}]}});
    cluster
        .objects
        .patch("Cluster", "classy", json!({"spec": {"topology": {"workers": {"machinePools": [workers]}}}}))
        .await?;
    replaced(&cluster, &old, 2).await?;
    assert_eq!(
        (name(&cluster.azure_pool().await?), &cluster.scale_set()["sku"]["name"]),
        (infrastructure, &json!("Standard_D4s_v3"))
    );
    assert_eq!(cluster.objects.list("AzureMachine", "").await?.len(), 1);

    cluster.delete().await?;
    assert_eq!(sandbox.armsim().resources(), before);
    Ok(())
}
