//! Changes to a scale set that do not come from its pool's own spec.

use crate::accidents::{group_id, make};
use crate::placed::placed;
use crate::support::*;

const PROFILE: &str = "/properties/virtualMachineProfile";

/// As the portal, an autoscaler or cloud-provider-azure does: reads the set, and writes parts of it back.
fn change_in_azure(cluster: &Cluster, method: &str, change: impl FnOnce(&mut Value) -> Value) -> Result<()> {
    let mut set = cluster.scale_set();
    let target = format!("{}?api-version=2024-07-01", text(&set["id"]));
    cluster.sandbox.armsim().outside(method, &target, Some(&change(&mut set))).map(drop)
}

fn with_profile(set: &Value, part: &str) -> Value {
    json!({"location": "eastus", "properties": {"virtualMachineProfile": {part: set.pointer(PROFILE).unwrap()[part]}}})
}

/// Makes a person's internal load balancer with an inbound NAT pool, and returns that pool's ID.
async fn nat_pool(cluster: &Cluster<'_>) -> Result<String> {
    let subnet = cluster.scale_set().pointer(FIRST_ADDRESS).unwrap()["subnet"].clone();
    let balancer = format!("{}/providers/Microsoft.Network/loadBalancers/ssh", group_id(&cluster.name));
    let pool = json!({"protocol": "Tcp", "backendPort": 22, "frontendPortRangeStart": 5000, "frontendPortRangeEnd": 5099,
        "frontendIPConfiguration": {"id": format!("{balancer}/frontendIPConfigurations/front")}});
    let properties = json!({"frontendIPConfigurations": [{"name": "front", "properties": {"subnet": subnet}}],
        "inboundNatPools": [{"name": "ssh", "properties": pool}]});
    make(cluster, &cluster.name, "loadBalancers/ssh", properties).await?;
    Ok(format!("{balancer}/inboundNatPools/ssh"))
}

#[tokio::test(flavor = "multi_thread")]
async fn a_changed_model_is_put_right_its_instances_are_replaced_and_what_others_add_stays() -> Result<()> {
    let sandbox = Sandbox::borrow(restless()).await?;
    let edit = |manifests: &mut Manifests| {
        let subnets = ["first", "second"].map(|name| json!({"name": name, "role": "node"}));
        manifests.edit("AzureCluster", &json!({"spec": {"networkSpec": {"subnets": subnets}}}));
        manifests.edit("AzureMachinePool", &json!({"spec": {"template": {"subnetName": "first"}}}));
        let annotations = json!({"cluster.x-k8s.io/replicas-managed-by": "cluster-autoscaler"});
        manifests.edit("MachinePool", &json!({"metadata": {"annotations": annotations}}));
    };
    in_both_modes(&sandbox, 1, edit, async |cluster| {
        let (first, writes) = (vm_ids(cluster), writes_to(&sandbox, &cluster.set).len());
        let balancer = format!("{}-public-lb", cluster.name);
        let balancer_id = cluster.resource(&balancer)["id"].take();
        let pools = json!([{"id": format!("{}/backendAddressPools/{balancer}-backendPool", text(&balancer_id))}]);
        let applications = make(cluster, &cluster.name, "applicationSecurityGroups/web", json!({})).await?;
        let gateway_pool = sandbox.armsim().seed_application_gateway(&group_id(&cluster.name), "ingress", "eastus");
        // A Flexible set cannot have inbound NAT pools.
        let nat_pools = if cluster.name == "uni" { json!([{"id": nat_pool(cluster).await?}]) } else { Value::Null };
        let security_group = json!({"id": cluster.resource(&format!("/{}-node-nsg", cluster.name))["id"]});
        let interface = FIRST_ADDRESS.trim_end_matches("/ipConfigurations/0/properties");
        change_in_azure(cluster, "PUT", |set| {
            let attached = json!({"loadBalancerBackendAddressPools": pools, "loadBalancerInboundNatPools": nat_pools,
                "applicationSecurityGroups": [{"id": applications}],
                "applicationGatewayBackendAddressPools": [{"id": gateway_pool}]});
            e2e::merge(set.pointer_mut(FIRST_ADDRESS).unwrap(), &attached);
            set.pointer_mut(interface).unwrap()["networkSecurityGroup"] = security_group.clone();
            with_profile(set, "networkProfile")
        })?;
        listings(cluster, 3).await?;
        assert_eq!(writes_to(&sandbox, &cluster.set).len(), writes);

        let right = cluster.scale_set();
        assert_mentions(&right.pointer(FIRST_ADDRESS).unwrap().to_string(), &[&gateway_pool, &applications]);
        let is_right = async || {
            let parts =
                ["/sku/name".to_owned(), format!("{PROFILE}/storageProfile/imageReference"), FIRST_ADDRESS.into()];
            Ok(parts.iter().all(|part| cluster.scale_set().pointer(part) == right.pointer(part)))
        };
        let sku = json!({"sku": {"name": "Standard_D8s_v3", "tier": "Standard", "capacity": 2}});
        change_in_azure(cluster, "PATCH", |_| sku)?;
        cluster.until("the size is put back", is_right).await?;
        cluster
            .until("the instance of the wrong size is gone", async || {
                Ok(cluster.events(VmEventKind::Deleted).len() == 1)
            })
            .await?;
        cluster.settled(2).await?;
        let vms = vm_ids(cluster);
        assert!(vms.contains(&first[0]) && cluster.events(VmEventKind::Created).len() == 3);

        change_in_azure(cluster, "PUT", |set| {
            let subnet = &mut set.pointer_mut(FIRST_ADDRESS).unwrap()["subnet"]["id"];
            *subnet = json!(text(subnet).replace("/first", "/second"));
            with_profile(set, "networkProfile")
        })?;
        cluster.until("the subnet is put back", is_right).await?;
        cluster.settled(2).await?;
        // cloud-provider-azure may write the interfaces back as they were before an edit.
        let addresses = FIRST_ADDRESS.trim_end_matches("/0/properties");
        change_in_azure(cluster, "PUT", |set| {
            let all = set.pointer_mut(addresses).unwrap().as_array_mut().unwrap();
            all.push(json!({"name": "earlier", "properties": {"subnet": all[0]["properties"]["subnet"]}}));
            with_profile(set, "networkProfile")
        })?;
        let has_one = async || Ok(items(cluster.scale_set().pointer(addresses).unwrap()).len() == 1);
        cluster.until("the address is taken out again", has_one).await?;
        cluster.settled(2).await?;
        change_in_azure(cluster, "PATCH", |set| {
            let mut image = set.pointer(PROFILE).unwrap()["storageProfile"]["imageReference"].clone();
            image["communityGalleryImageId"] =
                json!(text(&image["communityGalleryImageId"]).replace("1.34.3", "1.34.2"));
            json!({"properties": {"virtualMachineProfile": {"storageProfile": {"imageReference": image}}}})
        })?;
        assert!(!is_right().await? || writes_to(&sandbox, &cluster.set).len() > writes);
        cluster.until("the image is put back", is_right).await?;
        cluster.settled(2).await?;
        assert_eq!(vm_ids(cluster), vms);
        assert_eq!(cluster.scale_set().pointer(interface).unwrap()["networkSecurityGroup"], security_group);
        assert_mentions(&events(cluster, "Repairing").await?.concat(), &["changed in Azure"]);
        Ok(())
    })
    .await
}

/// Whether each of the pool's instances is in the node outbound load balancer.
fn joined(cluster: &Cluster) -> Vec<bool> {
    let azure = cluster.sandbox.armsim();
    let has_joined = |instance: &Value| {
        let nic = text(&instance["properties"]["networkProfile"]["networkInterfaces"][0]["id"]);
        format!("{instance}{}", azure.resource(nic).unwrap_or_default()).contains("-outboundBackendPool")
    };
    cluster.instances().iter().map(has_joined).collect()
}

#[tokio::test(flavor = "multi_thread")]
async fn pools_join_an_outbound_load_balancer_that_is_added_and_leave_it_when_it_goes() -> Result<()> {
    let sandbox = start().await?;
    let with_placement = placed(&sandbox, "test", 1, &[], json!({})).await?;
    let mut pools = vec![with_placement];
    for (name, mode) in [("test-uni", "Uniform"), ("test-flex", "Flexible")] {
        let mut objects = Manifests(extra_pool(&pools[0], name, 1).into());
        objects.edit("AzureMachinePool", &json!({"spec": {"orchestrationMode": mode}}));
        pools[0].apply(&objects).await?;
        pools.push(Cluster::new(&sandbox, "default", "test").with_pool(name, name));
    }
    for pool in &pools {
        pool.settled(1).await?;
        assert_eq!(joined(pool), [false]);
    }
    for balancer in [json!({"frontendIPsCount": 1}), json!(null)] {
        let spec = json!({"spec": {"networkSpec": {"nodeOutboundLB": balancer}}});
        pools[0].objects.patch("AzureCluster", "test", spec).await?;
        for pool in &pools {
            pool.until("its instance has followed", async || Ok(joined(pool) == [balancer.is_object()])).await?;
            pool.settled(1).await?;
        }
    }
    pools[0].reason("AzureCluster", "test", "Ready", "Ready").await?;
    assert!(pools[0].resource("/loadBalancers/test").is_null());
    assert!(pools.iter().all(|pool| extremes(pool, 1) == (2, 1) && pool.events(VmEventKind::Created).len() == 3));

    // A record that someone has damaged.
    let (pool, key) = (&pools[0], "capvmss.infrastructure.cluster.x-k8s.io/launch");
    let machine = pool.machines().await?.remove(0);
    let damage = json!({"metadata": {"annotations": {key: "{"}}});
    pool.objects.patch("AzureMachinePoolMachine", name(&machine), damage).await?;
    assert_mentions(&pool.pool_reason("InvalidSpec").await?, &[key, name(&machine), "cannot be read"]);
    Ok(())
}
