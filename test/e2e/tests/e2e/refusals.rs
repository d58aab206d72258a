//! Pools around what Azure refuses, or may refuse.

use armsim::Settings;

use crate::support::*;

#[tokio::test(flavor = "multi_thread")]
async fn a_pool_whose_new_model_is_refused_grows_on_the_old_one() -> Result<()> {
    let sandbox = Sandbox::borrow(Options { armsim: Settings::strict(), ..Options::default() }).await?;
    let edit = |manifests: &mut Manifests| {
        let disks = json!([{"nameSuffix": "data", "diskSizeGB": 8}]);
        manifests.edit("AzureMachinePool", &json!({"spec": {"template": {"dataDisks": disks}}}));
        manifests.edit("MachinePool", &json!({"spec": {"failureDomains": ["1"]}}));
    };
    in_both_modes(&sandbox, 1, edit, async |cluster| {
        cluster.edit_pool(json!({"template": {"additionalCapabilities": {"ultraSSDEnabled": true}}})).await?;
        assert_mentions(&cluster.pool_reason("PropertyChangeNotAllowed").await?, &["ultraSSDEnabled"]);
        let grown = json!({"spec": {"replicas": 2, "failureDomains": ["1", "2"]}});
        cluster.objects.patch("MachinePool", &cluster.pool, grown).await?;
        cluster
            .until("two Nodes are ready", async || Ok(cluster.azure_pool().await?["status"]["readyReplicas"] == 2))
            .await?;
        cluster.pool_reason("PropertyChangeNotAllowed").await?;

        cluster.edit_pool(json!({"template": {"additionalCapabilities": null}})).await?;
        cluster.settled(2).await?;
        assert_eq!(
            (cluster.events(VmEventKind::Created).len(), &cluster.scale_set()["zones"]),
            (2, &json!(["1", "2"]))
        );
        Ok(())
    })
    .await
}

#[tokio::test(flavor = "multi_thread")]
async fn an_instance_with_a_volume_is_brought_to_the_latest_model_only_when_nothing_else_makes_room() -> Result<()> {
    let sandbox = start().await?;
    let azure = sandbox.armsim();
    in_both_modes(
        &sandbox,
        2,
        |_| {},
        async |cluster| {
            let holder = text(&cluster.instances()[0]["id"]).to_owned();
            azure.set_volumes(&holder, &["pvc"])?;
            rotate_token(cluster).await?;
            cluster.scale(3).await?;
            cluster.settled(3).await?;

            let at_limit = "The scale set has reached its limit of 10 models that may be referenced by its VMs.";
            azure.add_fault(
                Fault::error("PATCH", &format!("{}$", cluster.set), 409, "OperationNotAllowed", at_limit).times(2),
            );
            rotate_token(cluster).await?;
            cluster.scale(4).await?;
            cluster.settled(4).await?;
            let upgrades = writes_to(&sandbox, &format!("{}/manualupgrade", cluster.set));
            let [first, second] = &upgrades[..] else { panic!("{upgrades:?}") };
            let holder = json!(holder.rsplit('/').next());
            assert!(
                !items(&first.body["instanceIds"]).contains(&holder) && second.body["instanceIds"] == json!([holder])
            );
            Ok(())
        },
    )
    .await
}

#[tokio::test(flavor = "multi_thread")]
async fn a_flexible_pool_without_surge_scales_says_why_it_cannot_roll_and_warns_of_a_subnet_with_no_way_out()
-> Result<()> {
    let sandbox = Sandbox::borrow(restless()).await?;
    let cluster = running_with(&sandbox, 1, |manifests| {
        let subnets = json!([{"name": "closed", "role": "node", "id": "declines-a-gateway"}]);
        let strategy = json!({"rollingUpdate": {"maxSurge": "0%", "maxUnavailable": 0}});
        manifests.edit(
            "AzureCluster",
            &json!({"spec": {"networkSpec": {"subnets": subnets}, "additionalTags": {"Team": "a"}}}),
        );
        let pool = json!({"orchestrationMode": "Flexible", "strategy": strategy, "additionalTags": {"team": "b"}});
        manifests.edit("AzureMachinePool", &json!({"spec": pool}));
    })
    .await?;
    assert_has(&cluster.scale_set()["tags"], json!({"team": "b", "Team": null}));
    let warning = cluster.reason("AzureMachinePool", &cluster.pool, "OutboundAccess", "NoOutboundAccess").await?;
    assert_mentions(&warning, &["subnet closed", "NAT gateway"]);
    let mut table = cluster.resource("/test-node-routetable");
    let mut route_to = |mut hop: Value| {
        hop["addressPrefix"] = json!("0.0.0.0/0");
        table["properties"]["routes"] = json!([{"name": "default", "properties": hop}]);
        sandbox.armsim().outside("PUT", &format!("{}?api-version=2024-03-01", text(&table["id"])), Some(&table))
    };
    route_to(json!({"nextHopType": "None"}))?;
    reads(&cluster, "/subnets/closed", 3).await?;
    assert_eq!(condition(&cluster.azure_pool().await?, "OutboundAccess")["reason"], "NoOutboundAccess");
    route_to(json!({"nextHopType": "VirtualAppliance", "nextHopIpAddress": "10.9.0.4"}))?;
    let is_gone = async || Ok(condition(&cluster.azure_pool().await?, "OutboundAccess").is_null());
    cluster.until("the warning is gone", is_gone).await?;
    assert_eq!(events(&cluster, "NoOutboundAccess").await?, [warning]);

    cluster.scale(2).await?;
    cluster.settled(2).await?;
    let old = vm_ids(&cluster);
    cluster.edit_pool(json!({"template": {"subnetName": "by-hand"}})).await?;
    assert_mentions(
        &cluster.pool_reason("InvalidSpec").await?,
        &["subnetName", "\"by-hand\" is not a subnet", "closed"],
    );
    let subnet = format!("{}/subnets/by-hand?api-version=2024-03-01", text(&cluster.resource("/test-vnet")["id"]));
    sandbox.armsim().outside("PUT", &subnet, Some(&json!({"properties": {"addressPrefix": "10.7.0.0/16"}})))?;
    assert_mentions(&cluster.pool_reason("RolloutStalled").await?, &["maxSurge and maxUnavailable are both zero"]);
    assert_eq!(vm_ids(&cluster), old);
    cluster.edit_pool(json!({"strategy": {"rollingUpdate": {"maxSurge": 2}}})).await?;
    replaced(&cluster, &old, 2).await
}

#[tokio::test(flavor = "multi_thread")]
async fn a_name_that_is_too_long_stops_a_new_flexible_pool_and_not_one_that_has_its_scale_set() -> Result<()> {
    let sandbox = start().await?;
    let long = "a-flexible-pool-with-a-very-long-name";
    let cluster = Cluster::new(&sandbox, "default", "test").with_pool(long, long);
    let flavor = cluster.generate(0, &["--infrastructure=vmss", "--flavor=flexible"], &[]).await?;
    let manifests = Manifests::parse(&flavor.replace("test-workers", long))?;
    cluster.apply(&manifests).await?;
    assert_mentions(&cluster.pool_reason("InvalidSpec").await?, &["metadata.name", "at most 35 characters"]);
    cluster.reason("AzureCluster", "test", "Ready", "Ready").await?;
    assert!(writes_to(&sandbox, SET).is_empty());

    // As if the pool had been restored from a backup, in an Azure that took the name.
    sandbox.armsim().configure(|settings| settings.flexible_name_limit = false);
    let mut short = manifests.clone();
    short.0.retain(|object| name(object) == long);
    sandbox.apply(&short.to_json().replace(long, "short")).await?;
    cluster.reason("AzureMachinePool", "short", "Ready", "Ready").await?;
    let made = writes_to(&sandbox, &format!("{SET}short")).remove(0);
    let body = serde_json::from_str(&made.body.to_string().replace("short", long).replace("REDACTED", "AAAA"))?;
    sandbox.armsim().outside("PUT", &format!("{}?{}", made.path.replace("short", long), made.query), Some(&body))?;
    sandbox.restart_manager(&[]).await?;
    cluster.pool_reason("Ready").await.map(drop)
}

#[tokio::test(flavor = "multi_thread")]
async fn a_pool_is_made_and_rolled_in_its_clusters_edge_zone() -> Result<()> {
    let (sandbox, edge_zone) = (start().await?, json!({"name": "losangeles", "type": "EdgeZone"}));
    let cluster = &running_with(&sandbox, 1, |manifests| {
        manifests.edit("AzureCluster", &json!({"spec": {"extendedLocation": edge_zone}}));
    })
    .await?;
    let old = vm_ids(cluster);
    cluster.edit_pool(json!({"template": {"osDisk": {"diskSizeGB": 65}}})).await?;
    replaced(cluster, &old, 1).await?;
    assert_eq!(cluster.scale_set()["extendedLocation"], edge_zone);
    Ok(())
}
