//! One signal, or an outage, removes nothing.

use armsim::PowerState;

use super::*;

#[tokio::test(flavor = "multi_thread")]
async fn a_wrong_404_for_the_whole_group_removes_and_remakes_nothing() -> Result<()> {
    let sandbox = Sandbox::borrow(impatient()).await?;
    let azure = sandbox.armsim();
    let (pools, _) = trio::running(&sandbox, 2, json!({})).await?;
    let (first, machines) = (azure.writes().len(), back_up(&pools[0], &["Machine"]).await?.0.len());

    // The wrong answer starts between two passes, so that no write is already on its way.
    sandbox.kill_manager();
    let lie = azure.add_fault(Fault::error("GET", "/resourceGroups/life", 404, "ResourceGroupNotFound", "Not found."));
    restart(&sandbox).await?;
    futures::future::try_join_all(pools.iter().map(|pool| listings(pool, 1))).await?;
    azure.clear_fault(lie);
    for pool in &pools {
        listings(pool, 2).await?;
    }
    all_settled(&pools, 2).await?;
    assert_eq!(writes_since(&sandbox, first), [""; 0]);
    let now = back_up(&pools[0], &["Machine"]).await?.0;
    assert_eq!(now.iter().filter(|it| it["metadata"]["deletionTimestamp"].is_null()).count(), machines);
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn a_wrong_404_for_a_persons_group_does_not_make_it_the_providers() -> Result<()> {
    let sandbox = Sandbox::borrow(restless()).await?;
    let (azure, cluster) = (sandbox.armsim(), &Cluster::new(&sandbox, "default", "test"));
    make(cluster, "test", "routeTables/mine", json!({})).await?;
    let elsewhere = json!({"spec": {"networkSpec": {"vnet": {"resourceGroup": "nets"}}}});
    running_with(&sandbox, 0, |all| all.edit("AzureCluster", &elsewhere)).await?;
    sandbox.kill_manager();
    let lie = azure.add_fault(Fault::error("GET", "/resourceGroups/test", 404, "ResourceGroupNotFound", "Not found."));
    restart(&sandbox).await?;
    cluster.reason("AzureCluster", "test", "Ready", "ResourceMissing").await?;
    azure.clear_fault(lie);
    cluster.reason("AzureCluster", "test", "Ready", "Ready").await?;
    assert_eq!(azure.resource(&group_id("test")).unwrap()["tags"], Value::Null);
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn a_cluster_that_is_off_for_the_night_keeps_all_its_nodes() -> Result<()> {
    let sandbox = Sandbox::borrow(impatient()).await?;
    let azure = sandbox.armsim();
    let (pools, _) = trio::running(&sandbox, 2, json!({})).await?;
    let first = azure.writes().len();
    let all: Vec<String> = azure.vm_events().into_iter().map(|event| event.provider_id).collect();

    all.iter().try_for_each(|id| azure.set_power(id, PowerState::Deallocated))?;
    for pool in &pools {
        assert_mentions(&pool.pool_reason("RepairSuspended").await?, &[&pool.pool]);
    }
    restart(&sandbox).await?;
    // The listings are a second apart, so these outlast the grace period.
    listings(&pools[0], 8).await?;
    all.iter().try_for_each(|id| azure.set_power(id, PowerState::Running))?;
    all_settled(&pools, 2).await?;
    assert_eq!(writes_since(&sandbox, first), [""; 0]);
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn a_grace_period_ends_although_the_manager_restarts_more_often() -> Result<()> {
    let sandbox = Sandbox::borrow(impatient()).await?;
    let cluster = &running(&sandbox, 2).await?;
    let stopped = provider_ids(cluster).await?.remove(0);
    sandbox.armsim().set_power(&stopped, PowerState::Stopped)?;
    let is_replaced = async || {
        listings(cluster, 2).await?;
        restart(&sandbox).await?;
        Ok(!cluster.events(VmEventKind::DeleteAccepted).is_empty())
    };
    cluster.until("the stopped instance is deleted", is_replaced).await?;
    cluster.settled(2).await?;
    assert!(!provider_ids(cluster).await?.contains(&stopped));
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn the_vm_of_a_deleted_azure_machine_stays_until_its_machine_is_deleted() -> Result<()> {
    let sandbox = start().await?;
    let cluster = &running(&sandbox, 1).await?;
    add_machine(cluster, "test-single", &json!({})).await?;
    cluster.reason("Machine", "test-single", "NodeReady", "NodeReady").await?;
    cluster.objects.delete("AzureMachine", "test-single").await?;
    let message = cluster.reason("AzureMachine", "test-single", "Ready", "Deleting").await?;
    assert_mentions(&message, &["kubectl drain test-single", "delete the Machine"]);
    assert!(writes_to(&sandbox, "test-single").iter().all(|write| write.method != "DELETE"));

    cluster.objects.delete("Machine", "test-single").await?;
    is_gone(cluster, "Machine", "test-single").await?;
    assert!(resource_ids(&sandbox).iter().all(|id| !id.contains("test-single")));
    Ok(())
}
