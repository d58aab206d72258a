//! However a manifest arrives, the result is that of `kubectl apply`.

use super::*;

const KINDS: [&str; 3] = ["AzureCluster", "AzureMachine", "AzureMachinePool"];
const OTHER_KINDS: [&str; 3] = ["Cluster", "KubeadmConfig", "MachinePool"];

#[tokio::test(flavor = "multi_thread")]
async fn replacing_objects_with_their_unchanged_manifests_changes_nothing_even_if_the_status_is_lost() -> Result<()> {
    let sandbox = Sandbox::borrow(impatient()).await?;
    let pools = trio::pools(&sandbox);
    let mut manifests = trio::manifests(&pools, 1).await?;
    manifests.edit("AzureMachinePool", &json!({"spec": {"template": {"sshPublicKey": null}}}));
    manifests.edit("AzureMachineTemplate", &json!({"spec": {"template": {"spec": {"sshPublicKey": null}}}}));
    pools[0].apply(&manifests).await?;
    all_settled(&pools, 1).await?;
    // A machine as it would be kept in Git.
    let mut machine = back_up(&pools[0], &["AzureMachine"]).await?;
    let written = json!({"metadata": {"annotations": null, "finalizers": null}, "spec": {"providerID": null}});
    machine.edit("AzureMachine", &written);
    manifests.0.extend(machine.0);
    let first = sandbox.armsim().writes().len();
    for loses_status in [false, true] {
        sandbox.kill_manager();
        replace(&sandbox, &manifests, &[&KINDS[..], &OTHER_KINDS].concat()).await?;
        for object in manifests.0.iter().filter(|it| loses_status && KINDS.contains(&text(&it["kind"]))) {
            pools[0].objects.patch_status(text(&object["kind"]), name(object), Value::Null).await?;
        }
        restart(&sandbox).await?;
        for pool in &pools {
            // The replacement has dropped the list, which the audit would blame on the provider.
            pool.forget_provider_ids().await;
            listings(pool, 3).await?;
        }
        all_settled(&pools, 1).await?;
        assert_eq!(writes_since(&sandbox, first), [""; 0]);
    }
    pools[0].delete().await?;
    assert!(resource_ids(&sandbox).iter().all(|id| !id.contains("life") && !id.contains("roleAssignments")));
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn a_pool_that_is_replaced_with_a_mistyped_size_can_be_deleted() -> Result<()> {
    let sandbox = start().await?;
    let before = resource_ids(&sandbox);
    let (pools, mut manifests) = trio::running(&sandbox, 1, json!({})).await?;
    manifests.edit("AzureMachinePool", &json!({"spec": {"template": {"vmSize": "Standard_D2s_v33"}}}));
    sandbox.kill_manager();
    replace(&sandbox, &manifests, &["AzureMachinePool"]).await?;
    restart(&sandbox).await?;
    for pool in &pools {
        pool.forget_provider_ids().await;
        pool.pool_reason("VMSizeNotFound").await?;
    }
    pools[0].delete().await?;
    assert_eq!(resource_ids(&sandbox), before);
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn a_cluster_that_comes_back_from_git_keeps_its_ports_and_can_be_deleted_while_it_is_refused() -> Result<()> {
    let sandbox = start().await?;
    let (before, cluster) = (resource_ids(&sandbox), &Cluster::new(&sandbox, "default", "test"));
    let mut manifests = cluster.manifests(0).await?;
    manifests.0.retain(|it| ["AzureClusterIdentity", "AzureCluster", "Cluster"].contains(&text(&it["kind"])));
    manifests.edit("Cluster", &json!({"spec": {"controlPlaneRef": null}}));
    let endpoint = json!({"host": "proxy.example.com", "port": 443});
    manifests.edit("AzureCluster", &json!({"spec": {"controlPlaneEndpoint": endpoint}}));
    cluster.apply(&manifests).await?;
    cluster.reason("AzureCluster", "test", "Ready", "Ready").await?;
    cluster.objects.patch("Cluster", "test", json!({"spec": {"clusterNetwork": {"apiServerPort": null}}})).await?;
    let first = sandbox.armsim().writes().len();

    for (tags, reason) in [(json!(null), "Ready"), (json!({"a/b": ""}), "InvalidSpec")] {
        sandbox.kill_manager();
        manifests.edit("AzureCluster", &json!({"spec": {"additionalTags": tags}}));
        replace(&sandbox, &manifests, &["AzureCluster"]).await?;
        cluster.objects.patch_status("AzureCluster", "test", Value::Null).await?;
        restart(&sandbox).await?;
        cluster.reason("AzureCluster", "test", "Ready", reason).await?;
        assert_eq!(writes_since(&sandbox, first), [""; 0]);
    }
    cluster.delete().await?;
    assert_eq!(resource_ids(&sandbox), before);
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn a_machine_pool_that_is_pointed_at_another_pool_loses_no_node_undrained() -> Result<()> {
    let sandbox = Sandbox::borrow(restless()).await?;
    let old = &running(&sandbox, 2).await?;
    old.run_pods().await?;
    let (vms, reference) = (vm_ids(old), json!({"template": {"spec": {"infrastructureRef": {"name": "test-next"}}}}));
    old.objects.patch("MachinePool", &old.pool, json!({"spec": reference})).await?;
    old.scale(3).await?;
    assert_mentions(&old.pool_reason("NotReferenced").await?, &["test-next"]);
    listings(old, 3).await?;
    assert_eq!((vm_ids(old), old.nodes().await?.len()), (vms, 2));

    let [next, _] = extra_pool(old, "test-next", 0);
    old.objects.create(&next).await?;
    let mut new = Cluster::new(&sandbox, "default", "test").with_pool("test-next", "test-next");
    new.pool = old.pool.clone();
    let are_gone = async || {
        let (nodes, pods) = (old.nodes().await?, old.workload("default").list("Pod", "").await?);
        let has_node = |pod: &Value| nodes.iter().any(|node| pod["spec"]["nodeName"] == name(node));
        anyhow::ensure!(pods.iter().all(has_node), "a Node went before its Pods");
        Ok(old.instances().is_empty())
    };
    old.until("the old instances are gone", are_gone).await?;
    new.settled(3).await?;
    let (joined, deleted) = (new.events(VmEventKind::Joined), old.events(VmEventKind::DeleteAccepted));
    assert!(deleted.len() == 2 && deleted.iter().all(|it| it.time > joined[2].time), "{deleted:?}");
    new.delete().await?;
    assert!(resource_ids(&sandbox).iter().all(|id| !id.contains("/test")));
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn a_pool_that_is_renamed_and_pruned_in_one_sync_keeps_its_nodes_until_the_new_ones_are_ready() -> Result<()> {
    let sandbox = Sandbox::borrow(restless()).await?;
    let old = &running(&sandbox, 1).await?;
    let [mut next, _] = extra_pool(old, "test-next", 0);
    let size = std::mem::replace(&mut next["spec"]["template"]["vmSize"], json!("Standard_Mistyped"));
    old.objects.create(&next).await?;
    let reference = json!({"template": {"spec": {"infrastructureRef": {"name": "test-next"}}}});
    old.objects.patch("MachinePool", &old.pool, json!({"spec": reference})).await?;
    old.objects.delete("AzureMachinePool", &old.pool).await?;
    says(old, "its instances are removed once the new pool's Nodes are ready, or").await?;
    assert!(old.machines().await?[0]["metadata"]["deletionTimestamp"].is_null());

    let mut new = Cluster::new(&sandbox, "default", "test").with_pool("test-next", "test-next");
    new.pool = old.pool.clone();
    new.edit_pool(json!({"template": {"vmSize": size}})).await?;
    is_gone(&new, "AzureMachinePool", &old.azure_pool).await?;
    new.settled(1).await?;
    assert!(new.events(VmEventKind::Joined)[0].time < old.events(VmEventKind::DeleteAccepted)[0].time);
    Ok(())
}
