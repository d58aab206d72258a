use armsim::{PowerState, Stock};

use crate::support::*;

async fn gone(cluster: &Cluster<'_>, provider_id: &str, workers: usize) -> Result<()> {
    cluster
        .until("the instance is replaced", async || {
            Ok(!provider_ids(cluster).await?.iter().any(|id| id == provider_id))
        })
        .await?;
    cluster.settled(workers).await?;
    assert!(
        cluster
            .nodes()
            .await?
            .iter()
            .chain(&cluster.machines().await?)
            .all(|object| object["spec"]["providerID"] != provider_id)
    );
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn stopped_and_evicted_instances_are_replaced_and_one_that_recovers_is_kept() -> Result<()> {
    let sandbox = Sandbox::borrow(impatient()).await?;
    let azure = sandbox.armsim();
    let spot = |manifests: &mut Manifests| {
        manifests.edit("AzureMachinePool", &json!({"spec": {"template": {"spotVMOptions": {}}}}))
    };
    in_both_modes(&sandbox, 4, spot, async |cluster| {
        let (ids, vms) = (provider_ids(cluster).await?, vm_ids(cluster));
        azure.set_provisioning_failed(&ids[0], Some("AttachDiskFailed"))?;
        cluster.pool_reason("AttachDiskFailed").await?;
        azure.set_provisioning_failed(&ids[0], None)?;
        cluster.settled(4).await?;
        assert_eq!(vm_ids(cluster), vms);

        let stopped_at = jiff::Timestamp::now();
        azure.set_power(&ids[1], PowerState::Stopped)?;
        azure.set_power(&ids[2], PowerState::Deallocated)?;
        azure.evict_vm(&ids[3])?;
        cluster
            .until("they stop counting", async || Ok(cluster.azure_pool().await?["status"]["availableReplicas"] == 1))
            .await?;
        for id in &ids[1..] {
            cluster.until("each is gone", async || Ok(!provider_ids(cluster).await?.contains(id))).await?;
        }
        cluster.settled(4).await?;
        let deletes = cluster.events(VmEventKind::DeleteAccepted);
        // The stopped instance gets the grace period. It may share a batch with the evicted ones, in any order.
        let stopped = deletes.iter().find(|delete| delete.provider_id == ids[1]).unwrap();
        assert!(deletes.len() == 3 && stopped.time.duration_since(stopped_at).as_secs() >= 6, "{deletes:?}");
        assert!(provider_ids(cluster).await?.contains(&ids[0]));
        Ok(())
    })
    .await
}

#[tokio::test(flavor = "multi_thread")]
async fn a_deleted_spot_instance_is_made_up_for_whether_or_not_its_deletion_was_seen() -> Result<()> {
    let sandbox = Sandbox::borrow(restless()).await?;
    let azure = sandbox.armsim();
    let spot = json!({"spec": {"template": {"spotVMOptions": {"evictionPolicy": "Delete"}}}});
    let cluster = &running_with(&sandbox, 2, |manifests| manifests.edit("AzureMachinePool", &spot)).await?;
    let ids = provider_ids(cluster).await?;
    azure.evict_vm(&ids[0])?;
    gone(cluster, &ids[0], 2).await?;

    azure.evict_vm_slowly(&ids[1], None)?;
    says(cluster, "Azure is deleting").await?;
    listings(cluster, 2).await?;
    assert!(provider_ids(cluster).await?.contains(&ids[1]));
    azure.release_evictions();
    gone(cluster, &ids[1], 2).await?;
    assert_eq!((cluster.events(VmEventKind::Created).len(), &cluster.scale_set()["sku"]["capacity"]), (4, &json!(2)));
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn a_scale_up_that_partly_fails_keeps_what_it_got() -> Result<()> {
    let sandbox = Sandbox::borrow(impatient()).await?;
    let azure = sandbox.armsim();
    let cluster = &running(&sandbox, 2).await?;
    let set = cluster.scale_set()["properties"]["uniqueId"].clone();
    azure.fail_next_vms(1, "VMExtensionProvisioningError");
    cluster.scale(5).await?;
    cluster.pool_reason("VMExtensionProvisioningError").await?;
    cluster.settled(5).await?;
    assert_eq!((cluster.events(VmEventKind::Created).len(), cluster.events(VmEventKind::Deleted).len()), (6, 1));
    assert_eq!(cluster.scale_set()["properties"]["uniqueId"], set);

    azure.set_stock(vec![Stock { size: "Standard_D2s_v3".into(), zone: None, available: 1 }]);
    cluster.scale(8).await?;
    cluster.pool_reason("AllocationFailed").await?;
    cluster
        .until("the one that came is ready", async || {
            Ok(cluster.azure_pool().await?["status"]["availableReplicas"] == 6)
        })
        .await?;
    cluster.scale(6).await?;
    cluster.settled(6).await?;
    assert_eq!(cluster.events(VmEventKind::Joined).len(), 6);
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn machines_that_a_health_check_marks_are_drained_and_replaced_within_the_pools_drain_timeout() -> Result<()> {
    let sandbox = start().await?;
    let cluster = &running(&sandbox, 2).await?;
    // The template's own check does the marking.
    let check = cluster.objects.get("MachineHealthCheck", &cluster.pool).await?;
    let unready = items(&check["spec"]["checks"]["unhealthyNodeConditions"]).iter().filter(|it| it["type"] == "Ready");
    assert_eq!(unready.map(|it| text(&it["status"])).collect::<Vec<_>>(), ["Unknown", "False"]);
    cluster.run_pods().await?;
    let old = vm_ids(cluster);
    for machine in cluster.machines().await? {
        cluster
            .objects
            .patch(
                "Machine",
                name(&machine),
                json!({"metadata": {"annotations": {"cluster.x-k8s.io/remediate-machine": ""}}}),
            )
            .await?;
    }
    replaced(cluster, &old, 2).await?;
    assert_eq!(extremes(cluster, 2), (3, 2));

    block_drains(cluster).await?;
    cluster.scale(1).await?;
    let is_deleting = |machine: &Value| !machine["metadata"]["deletionTimestamp"].is_null();
    let blocked = cluster
        .wait("a Machine is deleted", async || Ok(cluster.machines().await?.into_iter().find(is_deleting)))
        .await?;
    says(cluster, &format!("{} (DrainingNode)", name(&blocked))).await?;
    cluster.expect_no_drains().await?;
    let deletion = json!({"nodeDrainTimeoutSeconds": 1, "nodeVolumeDetachTimeoutSeconds": 2,
            "nodeDeletionTimeoutSeconds": 3});
    cluster
        .objects
        .patch("MachinePool", &cluster.pool, json!({"spec": {"template": {"spec": {"deletion": deletion}}}}))
        .await?;
    cluster.settled(1).await?;
    assert_eq!(cluster.machines().await?[0]["spec"]["deletion"], deletion);
    assert_eq!(cluster.events(VmEventKind::DeleteAccepted).pop().unwrap().node.map(|node| node.pods), Some(1));
    Ok(())
}
