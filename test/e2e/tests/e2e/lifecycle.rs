use crate::support::*;

#[tokio::test(flavor = "multi_thread")]
async fn deleting_every_object_at_once_leaves_nothing() -> Result<()> {
    let sandbox = start().await?;
    let before = sandbox.armsim().resources();
    let cluster = Cluster::new(&sandbox, "team", "test");
    let manifests = cluster.manifests(2).await?;
    cluster.apply(&manifests).await?;
    cluster.settled(2).await?;

    let core = cluster.objects.get("Cluster", "test").await?;
    assert_eq!(items(&core["status"]["failureDomains"]).len(), 3);
    assert!(text(&core["spec"]["controlPlaneEndpoint"]["host"]).ends_with(".eastus.cloudapp.azure.com"));
    let machine = control_plane(&cluster).await?;
    let addresses =
        json!([{"type": "InternalDNS", "address": name(&machine)}, {"type": "InternalIP", "address": "10.0.0.4"}]);
    assert_eq!(machine["status"]["addresses"], addresses);
    let table = sandbox.kubectl(&["get", "amp,ampm,azurecluster,azuremachine", "--namespace=team"]).await?;
    assert_mentions(&table, &["REPLICAS", "REASON", "Succeeded", "v1.34.3", "True"]);

    cluster.expect_no_drains().await?;
    sandbox
        .run("kubectl", &["delete", "--wait=false", "--ignore-not-found", "--filename=-"], &manifests.to_json(), &[])
        .await?;
    cluster.gone().await?;
    assert_eq!(sandbox.armsim().resources(), before);
    assert_eq!(cluster.objects.get("AzureClusterIdentity", "test").await?, Value::Null);
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn a_deleted_pool_is_drained_first_and_an_azure_cluster_outlives_its_machines() -> Result<()> {
    let sandbox = start().await?;
    let cluster = running(&sandbox, 2).await?;
    cluster.run_pods().await?;

    cluster.objects.delete("AzureCluster", "test").await?;
    assert_mentions(
        &cluster.reason("AzureCluster", "test", "Ready", "WaitingForMachines").await?,
        &["delete Cluster test"],
    );

    cluster.objects.delete("MachinePool", &cluster.pool).await?;
    cluster
        .until("the pool is gone", async || {
            Ok(cluster.azure_pool().await?.is_null() && cluster.nodes().await?.is_empty())
        })
        .await?;
    assert_eq!(cluster.scale_set(), Value::Null);
    let drained: Vec<_> =
        cluster.events(VmEventKind::DeleteAccepted).iter().map(|event| event.node.map(|node| node.pods)).collect();
    assert_eq!(drained, [Some(0); 2]);
    assert!(!cluster.resource("/resourceGroups/test").is_null());
    cluster.delete().await
}

#[tokio::test(flavor = "multi_thread")]
async fn a_vm_that_vanishes_is_reported_and_never_made_again() -> Result<()> {
    let sandbox = Sandbox::borrow(restless()).await?;
    let cluster = running(&sandbox, 0).await?;
    let machine = control_plane(&cluster).await?;
    cluster.reason("AzureMachine", name(&machine), "Ready", "Ready").await?;
    let provider_id = control_plane(&cluster).await?["spec"]["providerID"].clone();

    cluster.objects.patch("AzureMachine", name(&machine), json!({"spec": {"dnsServers": ["10.0.0.53"]}})).await?;
    assert_mentions(
        &cluster.reason("AzureMachine", name(&machine), "SpecAccepted", "ImmutableField").await?,
        &["spec.dnsServers"],
    );
    cluster.objects.patch("AzureMachine", name(&machine), json!({"spec": {"dnsServers": null}})).await?;

    sandbox.armsim().remove_vm(text(&provider_id))?;
    assert_mentions(
        &cluster.reason("AzureMachine", name(&machine), "Ready", "VMNotFound").await?,
        &["delete its Machine"],
    );
    reads(&cluster, &format!("/virtualMachines/{}", name(&machine)), 1).await?;
    assert_eq!(writes_to(&sandbox, "/virtualMachines/").len(), 1);
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn in_a_location_without_zones_a_lone_machine_gets_its_azure_json_and_a_users_own_is_left_alone() -> Result<()> {
    let sandbox = start().await?;
    let own = json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "test-workers-azure-json"},
        "stringData": {"azure.json": "{\"mine\": true}"}});
    sandbox.apply(&own.to_string()).await?;
    let cluster = running_with(&sandbox, 1, |manifests| {
        ["AzureCluster", "AzureMachinePool"]
            .iter()
            .for_each(|kind| manifests.edit(kind, &json!({"spec": {"location": "westcentralus"}})));
    })
    .await?;
    assert_eq!(azure_json(&cluster, &cluster.pool).await?, json!({"mine": true}));
    assert!(sandbox.armsim().resources().iter().all(|resource| items(&resource["zones"]).is_empty()));

    let add_machine = async |name: &str| {
        let spec = json!({"vmSize": "Standard_D2s_v3", "osDisk": {}, "disableExtensionOperations": true});
        let metadata = json!({"name": name});
        cluster
            .objects
            .create(&json!({"apiVersion": "infrastructure.cluster.x-k8s.io/v1beta1", "kind": "AzureMachine",
            "metadata": metadata, "spec": spec}))
            .await?;
        let infrastructure =
            json!({"apiGroup": "infrastructure.cluster.x-k8s.io", "kind": "AzureMachine", "name": name});
        let spec = json!({"clusterName": "test", "version": "v1.34.3", "bootstrap": {"dataSecretName": cluster.pool},
            "infrastructureRef": infrastructure});
        cluster
            .objects
            .create(&json!({"apiVersion": "cluster.x-k8s.io/v1beta2", "kind": "Machine",
            "metadata": metadata, "spec": spec}))
            .await
    };
    add_machine("lone").await?;
    cluster.reason("AzureMachine", "lone", "Ready", "Ready").await?;
    assert_has(
        &azure_json(&cluster, "lone").await?,
        json!({"location": "westcentralus", "subnetName": "test-node-subnet"}),
    );
    assert_eq!(cluster.resource("/virtualMachines/lone")["properties"]["osProfile"]["allowExtensionOperations"], false);
    add_machine("test-control-plane").await?;
    assert_mentions(
        &cluster.reason("AzureMachine", "test-control-plane", "Ready", "InvalidSpec").await?,
        &["AzureMachineTemplate", "rename one"],
    );
    Ok(())
}
