use crate::support::*;

#[tokio::test(flavor = "multi_thread")]
async fn a_manager_killed_in_mid_operation_resumes_from_its_token_without_a_second_write() -> Result<()> {
    let sandbox = start().await?;
    let azure = sandbox.armsim();
    let cluster = Cluster::new(&sandbox, "default", "test");
    let crash = async |hold, kind: &str, name: &str| -> Result<()> {
        has_token(&cluster, kind, name).await?;
        sandbox.kill_manager();
        sandbox.restart_manager(&[]).await?;
        let polls = || azure.requests().iter().filter(|request| request.path.contains("/operations/")).count();
        let before = polls();
        cluster.until("the stored operation is polled", async || Ok(polls() >= before + 2)).await?;
        azure.clear_fault(hold);
        Ok(())
    };
    let only_held = async |hold| {
        cluster
            .until("one operation is left", async || Ok(azure.fired(hold) == 1 && azure.operations_in_progress() == 1))
            .await
    };

    let balancer = azure.add_fault(Fault::hold("PUT", "/test-public-lb$"));
    let vm = azure.add_fault(Fault::hold("PUT", "/virtualMachines/"));
    cluster.apply(&cluster.manifests(2).await?).await?;
    only_held(balancer).await?;
    crash(balancer, "AzureCluster", "test").await?;
    only_held(vm).await?;
    let machine = control_plane(&cluster).await?;
    cluster
        .until("the VM's token is stored", async || {
            Ok(control_plane(&cluster).await?["status"]["longRunningOperationStates"][0]["serviceName"]
                == "virtualmachine")
        })
        .await?;
    crash(vm, "AzureMachine", name(&machine)).await?;
    cluster.settled(2).await?;

    let growth = azure.add_fault(Fault::hold("PATCH", SET));
    cluster.scale(4).await?;
    crash(growth, "AzureMachinePool", &cluster.pool).await?;
    cluster.settled(4).await?;

    let removal = azure.add_fault(Fault::hold("POST", "/delete$"));
    cluster.scale(3).await?;
    crash(removal, "AzureMachinePool", &cluster.pool).await?;
    cluster.settled(3).await?;

    let mut writes: Vec<String> =
        azure.writes().iter().map(|write| format!("{} {}", write.method, write.path)).collect();
    writes.sort();
    assert!(writes.windows(2).all(|pair| pair[0] != pair[1]), "a write was repeated: {writes:#?}");
    assert_eq!(writes_to(&sandbox, SET).len(), 3);
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn with_all_status_lost_in_mid_growth_nothing_is_written_again_or_replaced() -> Result<()> {
    let sandbox = Sandbox::borrow(restless()).await?;
    let (azure, cluster) = (sandbox.armsim(), running(&sandbox, 2).await?);
    let growth = azure.add_fault(Fault::hold("PATCH", SET));
    cluster.scale(3).await?;
    has_token(&cluster, "AzureMachinePool", &cluster.pool).await?;
    sandbox.kill_manager();
    let writes = azure.writes().len();

    for kind in ["AzureCluster", "AzureMachine", "AzureMachinePool", "AzureMachinePoolMachine"] {
        for object in cluster.objects.list(kind, "").await? {
            cluster.objects.patch_status(kind, name(&object), Value::Null).await?;
        }
    }
    sandbox.restart_manager(&["--sync-period=1s"]).await?;
    listings(&cluster, 2).await?;
    azure.clear_fault(growth);
    cluster.settled(3).await?;
    assert_eq!(azure.writes().len(), writes);
    assert_eq!(cluster.events(VmEventKind::Created).len(), 3);
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn a_pool_whose_scale_up_failed_can_still_be_deleted() -> Result<()> {
    let sandbox = start().await?;
    let (azure, cluster) = (sandbox.armsim(), running(&sandbox, 1).await?);

    let quota = "Operation could not be completed as it results in exceeding approved standardDSv3Family Cores quota.";
    let refusal = azure.add_fault(Fault::error("PATCH", SET, 409, "OperationNotAllowed", quota));
    cluster.scale(2).await?;
    assert_mentions(&cluster.pool_reason("OperationNotAllowed").await?, &[quota]);
    azure.clear_fault(refusal);

    azure.set_stock(vec![armsim::Stock { size: "Standard_D2s_v3".into(), zone: None, available: 1 }]);
    cluster.scale(4).await?;
    cluster.pool_reason("AllocationFailed").await?;
    assert_eq!(cluster.scale_set()["properties"]["provisioningState"], "Failed");

    cluster.objects.delete("MachinePool", &cluster.pool).await?;
    cluster
        .until("the pool is gone", async || {
            Ok(cluster.azure_pool().await?.is_null() && cluster.machines().await?.is_empty())
        })
        .await?;
    assert_eq!(cluster.scale_set(), Value::Null);
    assert!(cluster.objects.list("AzureMachinePoolMachine", "").await?.is_empty());
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn deletion_outranks_an_operation_that_never_ends() -> Result<()> {
    let sandbox = start().await?;
    let (azure, cluster) = (sandbox.armsim(), running(&sandbox, 1).await?);
    let stuck = azure.add_fault(Fault::hold("PATCH", SET));
    cluster.scale(3).await?;
    has_token(&cluster, "AzureMachinePool", &cluster.pool).await?;
    cluster.objects.delete("MachinePool", &cluster.pool).await?;
    cluster
        .until("the pool is gone", async || {
            Ok(cluster.azure_pool().await?.is_null() && cluster.machines().await?.is_empty())
        })
        .await?;
    assert_eq!((azure.fired(stuck), cluster.scale_set()), (1, Value::Null));
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn a_page_that_fails_or_is_empty_drops_no_provider_id() -> Result<()> {
    let sandbox = Sandbox::borrow(restless()).await?;
    let azure = sandbox.armsim();
    azure.configure(|settings| settings.page_size = 2);
    let cluster = running(&sandbox, 5).await?;
    let (ids, writes) = (cluster.azure_pool().await?["spec"]["providerIDList"].clone(), azure.writes().len());
    let listing = format!("{}/virtualMachines$", cluster.pool);

    let failing = azure.add_fault(
        Fault::error("GET", &listing, 500, "InternalServerError", "A later page failed.").query("skiptoken"),
    );
    assert_mentions(&cluster.pool_reason("InternalServerError").await?, &["A later page failed."]);
    // A new manager has no earlier listing to fall back on.
    sandbox.restart_manager(&["--sync-period=1s"]).await?;
    let fired = azure.fired(failing);
    cluster.until("the new manager meets the failure", async || Ok(azure.fired(failing) > fired)).await?;
    azure.clear_fault(failing);
    cluster.settled(5).await?;

    for fault in [Fault::empty_page(&listing).times(1), Fault::empty_page(&listing).query("skiptoken").times(2)] {
        let (times, empty) = (fault.times.unwrap(), azure.add_fault(fault));
        cluster.until("the empty page is served", async || Ok(azure.fired(empty) == times)).await?;
        listings(&cluster, 2).await?;
    }
    assert_eq!(cluster.azure_pool().await?["spec"]["providerIDList"], ids);
    assert_eq!((cluster.machines().await?.len(), cluster.nodes().await?.len(), azure.writes().len()), (5, 5, writes));
    let single_reads =
        azure.requests().into_iter().filter(|request| request.path.contains("-workers/virtualMachines/"));
    assert_eq!(single_reads.count(), 0, "the listing itself must have been complete");
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn a_set_with_no_revision_and_an_older_default_image_is_adopted_as_it_is() -> Result<()> {
    let sandbox = start().await?;
    let older = json!({"computeGallery": {"gallery": "older", "name": "ubuntu", "version": "1.34.3"}});
    let cluster = running_with(&sandbox, 2, |manifests| {
        manifests.edit("AzureMachinePool", &json!({"spec": {"template": {"image": older}}}))
    })
    .await?;
    let vms = vm_ids(&cluster);

    // As the Go provider leaves it: none of our marks, and an edit that it never applied.
    sandbox.kill_manager();
    let mut set = cluster.scale_set();
    set["tags"].as_object_mut().unwrap().retain(|name, _| !name.starts_with("capvmss-"));
    sandbox.armsim().outside(
        "PATCH",
        &format!("{}?api-version=2024-07-01", text(&set["id"])),
        Some(&json!({"tags": set["tags"], "sku": {"name": "Standard_D8s_v3"}})),
    )?;
    for kind in ["AzureMachinePool", "AzureMachinePoolMachine"] {
        for object in cluster.objects.list(kind, "").await? {
            cluster.objects.patch(kind, name(&object), json!({"metadata": {"annotations": null}})).await?;
        }
    }
    cluster.edit_pool(json!({"template": {"image": null, "osDisk": {"diskSizeGB": 100}}})).await?;
    sandbox.restart_manager(&["--sync-period=1s"]).await?;
    cluster.settled(2).await?;
    listings(&cluster, 2).await?;

    assert_eq!(
        (vm_ids(&cluster), &cluster.scale_set()["tags"]["capvmss-owner"]),
        (vms.clone(), &json!("default/AzureMachinePool/test-workers"))
    );
    assert_mentions(
        &sandbox.kubectl(&["events", "--for=azuremachinepool/test-workers"]).await?,
        &["Adopted", "differs from the spec in vmSize, osDisk,", "2 of its instances keep another size"],
    );
    cluster.edit_pool(json!({"template": {"vmSize": "Standard_D4s_v3"}})).await?;
    replaced(&cluster, &vms, 2).await?;
    assert_eq!(cluster.azure_pool().await?["status"]["image"], older);
    Ok(())
}
