use crate::support::*;

#[tokio::test(flavor = "multi_thread")]
async fn a_new_size_replaces_every_instance_within_the_surge_and_tags_replace_none() -> Result<()> {
    let sandbox = Sandbox::start(restless()).await?;
    let azure = sandbox.armsim();
    let cluster = running(&sandbox, 2).await?;
    let first = vm_ids(&cluster);

    azure.add_tag(text(&cluster.scale_set()["id"]), "policy", "kept")?;
    cluster.edit_pool(json!({"additionalTags": {"team": "batch"}})).await?;
    cluster.until("the tag is added", async || Ok(cluster.scale_set()["tags"]["team"] == "batch")).await?;
    cluster.edit_pool(json!({"additionalTags": null})).await?;
    cluster.until("the tag is removed", async || Ok(cluster.scale_set()["tags"]["team"].is_null())).await?;
    cluster.settled(2).await?;
    assert_eq!(vm_ids(&cluster), first);

    // As cloud-provider-azure does for a Service.
    let pool =
        format!("{}/backendAddressPools/test-public-lb-backendPool", text(&cluster.resource("/test-public-lb")["id"]));
    let pools = "/properties/virtualMachineProfile/networkProfile/networkInterfaceConfigurations/0/properties/ipConfigurations/0/properties";
    let mut set = cluster.scale_set();
    set.pointer_mut(pools).unwrap()["loadBalancerBackendAddressPools"] = json!([{"id": pool}]);
    let network = json!({"networkProfile": set["properties"]["virtualMachineProfile"]["networkProfile"]});
    let body = json!({"location": "eastus", "properties": {"virtualMachineProfile": network}});
    azure.outside("PUT", &format!("{}?api-version=2024-07-01", text(&set["id"])), Some(&body))?;

    cluster.run_pods().await?;
    cluster.edit_pool(json!({"template": {"vmSize": "Standard_D4s_v3"}})).await?;
    cluster
        .until("every instance is replaced", async || {
            let ready =
                cluster.nodes().await?.into_iter().filter(|node| {
                    node["spec"]["unschedulable"] != true && condition(node, "Ready")["status"] == "True"
                });
            assert!(ready.count() >= 2 && cluster.instances().len() <= 3);
            Ok(vm_ids(&cluster).iter().all(|id| !first.contains(id)))
        })
        .await?;
    cluster.settled(2).await?;
    assert!(cluster.instances().iter().all(|instance| instance["sku"]["name"] == "Standard_D4s_v3"));
    assert_eq!(cluster.events(VmEventKind::Created).len(), 4);
    let set = cluster.scale_set();
    assert_eq!(
        (&set["tags"]["policy"], &set.pointer(pools).unwrap()["loadBalancerBackendAddressPools"]),
        (&json!("kept"), &json!([{"id": pool}]))
    );

    let writes = azure.writes().len();
    cluster.edit_pool(json!({"template": {"spotVMOptions": {}}})).await?;
    assert_mentions(&cluster.pool_reason("ImmutableField").await?, &["spotVMOptions", "add a new pool"]);
    listings(&cluster, 2).await?;
    assert_eq!(azure.writes().len(), writes);
    Ok(())
}
