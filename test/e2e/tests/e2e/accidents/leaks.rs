//! Nothing sticks or leaks in silence.

use armsim::PowerState;

use super::*;

#[tokio::test(flavor = "multi_thread")]
async fn a_deletion_waits_for_overwritten_tags_and_names_the_one_to_restore() -> Result<()> {
    let sandbox = Sandbox::borrow(restless()).await?;
    let (azure, before) = (sandbox.armsim(), resource_ids(&sandbox));
    let (pools, _) = trio::running(&sandbox, 1, json!({})).await?;
    let cluster = &pools[0];
    let machine = name(&control_plane(cluster).await?).to_owned();
    let vm = cluster.resource(&format!("/virtualMachines/{machine}"));
    let mut victims = Vec::from_iter(pools.iter().map(|pool| ("AzureMachinePool", &pool.pool, pool.scale_set())));
    victims.push(("AzureMachinePool", &pools[2].pool, pools[2].instances().remove(0)));
    victims.push(("AzureMachine", &machine, vm));
    let overwritten = [azure.resource(&group_id("life")).unwrap()["tags"].take(), json!({"team": "shop"})];
    for ((.., resource), tags) in victims.iter().zip(overwritten.iter().cycle()) {
        overwrite_tags(&sandbox, resource, tags)?;
    }
    // A VM that its scale set has made goes with that set, whatever its own tags say.
    overwrite_tags(&sandbox, &pools[1].instances()[0], &overwritten[1])?;

    cluster.start_deleting().await?;
    for pool in &pools {
        pool.expect_no_drains().await?;
    }
    for (kind, name, resource) in &victims {
        let is_deleted =
            async || Ok(cluster.objects.get(kind, name).await?["metadata"]["deletionTimestamp"].is_string());
        cluster.until("the object is being deleted", is_deleted).await?;
        let owner = format!("default/{kind}/{name}");
        let remedy = format!(
            "/{}: has lost its tags, so it is left alone; restore the tag capvmss-owner={owner}",
            text(&resource["name"])
        );
        let names_it = async || {
            Ok(text(&condition(&cluster.objects.get(kind, name).await?, "Ready")["message"]).contains(&remedy))
        };
        cluster.until("it names the tag to restore", names_it).await?;
        assert!(azure.resource(text(&resource["id"])).is_some());
        azure.add_tag(text(&resource["id"]), "capvmss-owner", &owner)?;
        // The next try would otherwise be up to five minutes away.
        restart(&sandbox).await?;
    }
    cluster.gone().await?;
    assert_eq!(resource_ids(&sandbox), before);
    Ok(())
}

fn overwrite_tags(sandbox: &Sandbox, resource: &Value, tags: &Value) -> Result<()> {
    let path = format!("{}/providers/Microsoft.Resources/tags/default?api-version=2021-04-01", text(&resource["id"]));
    sandbox.armsim().outside("PUT", &path, Some(&json!({"properties": {"tags": tags}}))).map(drop)
}

#[tokio::test(flavor = "multi_thread")]
async fn deleting_the_namespace_ends_and_the_log_names_what_stays_since_no_event_can() -> Result<()> {
    let sandbox = start().await?;
    let (before, pools) = (resource_ids(&sandbox), trio::pools_in(&sandbox, "doomed"));
    let cluster = &pools[0];
    let mut manifests = with_password(trio::manifests(&pools, 1).await?);
    manifests.edit("Secret", &json!({"metadata": {"namespace": "doomed"}}));
    cluster.apply(&manifests).await?;
    all_settled(&pools, 1).await?;
    let mine = make(cluster, "life", "routeTables/mine", json!({})).await?;

    cluster.expect_no_drains().await?;
    let namespaces = e2e::Objects { client: sandbox.management(), namespace: String::new() };
    namespaces.delete("Namespace", "doomed").await?;
    cluster.until("the namespace is gone", async || Ok(namespaces.get("Namespace", "doomed").await?.is_null())).await?;
    let mut left = resource_ids(&sandbox);
    left.retain(|id| !before.contains(id));
    assert_eq!(left, [group_id("life"), mine]);
    let log = sandbox.manager().log()?;
    assert!(log.lines().any(|line| line.contains("ResourcesLeft") && line.contains("mine")), "{log}");
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn deleting_a_whole_manifest_with_its_secret_ends_also_through_an_outage_of_the_sign_in() -> Result<()> {
    let sandbox = start().await?;
    let (azure, before) = (sandbox.armsim(), resource_ids(&sandbox));
    let cluster = Cluster::new(&sandbox, "default", "test");
    let manifests = with_password(cluster.manifests(1).await?);
    cluster.apply(&manifests).await?;
    cluster.settled(1).await?;

    let outage = azure.add_fault(Fault::error("POST", "/oauth2/", 503, "temporarily_unavailable", "Try again."));
    azure.expire_tokens();
    cluster.expect_no_drains().await?;
    sandbox
        .run("kubectl", &["delete", "--wait=false", "--ignore-not-found", "--filename=-"], &manifests.to_json(), &[])
        .await?;
    let message = cluster.pool_reason("AzureUnreachable").await?;
    assert!(message.contains("503") && !message.contains("abandon"), "{message}");
    azure.clear_fault(outage);
    restart(&sandbox).await?;
    cluster.gone().await?;
    is_gone(&cluster, "AzureClusterIdentity", "test").await?;
    assert_eq!(resource_ids(&sandbox), before);
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn a_blocked_drain_is_shown_and_a_timeout_that_is_set_during_the_pools_deletion_applies() -> Result<()> {
    let sandbox = start().await?;
    let cluster = &running(&sandbox, 1).await?;
    block_drains(cluster).await?;
    cluster.expect_no_drains().await?;
    let member = cluster.objects.list("AzureMachinePoolMachine", "").await?.remove(0);
    cluster.objects.delete("MachinePool", &cluster.pool).await?;
    let names_the_pod = async || {
        let member = cluster.objects.get("AzureMachinePoolMachine", name(&member)).await?;
        let ready = condition(&member, "Ready");
        Ok(ready["reason"] == "Draining" && text(&ready["message"]).contains("default/test-workers"))
    };
    cluster.until("the instance shows what blocks its drain", names_the_pod).await?;
    assert_mentions(&capvmss(&sandbox, &["status"]).await?.1, &["Draining", "Pod default/test-workers"]);

    let timeout = json!({"spec": {"template": {"spec": {"deletion": {"nodeDrainTimeoutSeconds": 1}}}}});
    cluster.objects.patch("MachinePool", &cluster.pool, timeout).await?;
    is_gone(cluster, "MachinePool", &cluster.pool).await?;
    assert!(cluster.scale_set().is_null());
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn a_pool_with_a_mistyped_size_scales_and_repairs_on_its_last_good_model() -> Result<()> {
    let sandbox = Sandbox::borrow(impatient()).await?;
    let (pools, _) = trio::running(&sandbox, 1, json!({})).await?;
    let play = async |pool: &Cluster<'_>| {
        let has_ready = async |count: usize| {
            let has_them = async || Ok(pool.azure_pool().await?["status"]["readyReplicas"] == count);
            pool.until("the pool has its Nodes", has_them).await
        };
        pool.scale(2).await?;
        has_ready(2).await?;
        let (stopped, vms) = (provider_ids(pool).await?.remove(0), vm_ids(pool));
        sandbox.armsim().set_power(&stopped, PowerState::Stopped)?;
        pool.until("one is replaced", async || Ok(vm_ids(pool).len() == 2 && vm_ids(pool) != vms)).await?;
        has_ready(2).await?;

        let vms = vm_ids(pool);
        pool.edit_pool(json!({"template": {"vmSize": "Standard_D2s_v3"}})).await?;
        pool.settled(2).await?;
        assert_eq!(vm_ids(pool), vms);
        anyhow::Ok(())
    };
    for pool in &pools {
        pool.edit_pool(json!({"template": {"vmSize": "Standard_D2s_v33"}})).await?;
        assert_mentions(&pool.pool_reason("VMSizeNotFound").await?, &["last accepted spec"]);
    }
    restart(&sandbox).await?;
    futures::future::try_join_all(pools.iter().map(play)).await.map(drop)
}

#[tokio::test(flavor = "multi_thread")]
async fn an_instance_whose_node_is_deleted_is_replaced_with_an_event_and_a_metric() -> Result<()> {
    let sandbox = Sandbox::borrow(impatient()).await?;
    let cluster = &running_with(&sandbox, 1, |all| all.0.retain(|it| it["kind"] != "MachineHealthCheck")).await?;
    let (old, machine) = (vm_ids(cluster), cluster.machines().await?.remove(0));
    cluster.workload("").delete("Node", name(&cluster.nodes().await?[0])).await?;
    replaced(cluster, &old, 1).await?;

    let all = cluster.objects.list("Event", "").await?;
    let event = all.iter().find(|event| event["reason"] == "Replacing").unwrap();
    assert_eq!(event["type"], "Warning");
    assert_mentions(text(&event["message"]), &[name(&machine), "without a Node"]);
    assert_mentions(&sandbox.manager().metrics().await?, &["capvmss_replacements_total{reason=\"NodeDeleted\"} 1"]);
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn a_pool_takes_the_addresses_that_its_subnet_has() -> Result<()> {
    let sandbox = start().await?;
    // Azure keeps five of the eight.
    let subnets = json!([{"name": "small", "role": "node", "cidrBlocks": ["10.1.0.0/29"]}]);
    let small = |all: &mut Manifests| all.edit("AzureCluster", &json!({"spec": {"networkSpec": {"subnets": subnets}}}));
    let grow = async |cluster: &Cluster| {
        cluster.scale(9).await?;
        let has_three = async || Ok(cluster.azure_pool().await?["status"]["readyReplicas"] == 3);
        cluster.until("the pool has what fits", has_three).await?;
        cluster.pool_reason("SubnetIsFull").await?;
        assert_eq!(cluster.events(VmEventKind::Created).len(), 3);
        Ok(())
    };
    let with_placement = async {
        let cluster = Cluster::new(&sandbox, "default", "placed");
        let mut manifests = cluster.flavor("placement", 1).await?;
        small(&mut manifests);
        cluster.apply(&manifests).await?;
        cluster.settled(1).await?;
        grow(&cluster).await
    };
    tokio::try_join!(in_both_modes(&sandbox, 1, small, grow), with_placement).map(drop)
}

#[tokio::test(flavor = "multi_thread")]
async fn a_nat_gateway_and_a_dns_zone_that_a_person_has_attached_stay_with_a_warning() -> Result<()> {
    let sandbox = start().await?;
    let cluster = &Cluster::new(&sandbox, "default", "test");
    cluster.apply(&cluster.flavor("private", 1).await?).await?;
    cluster.settled(1).await?;
    let gateway = resource_ids(&sandbox).into_iter().find(|id| id.contains("/natGateways/")).unwrap();
    let subnet = json!({"addressPrefix": "172.16.0.0/24", "natGateway": {"id": gateway}});
    let space = json!({"addressPrefixes": ["172.16.0.0/16"]});
    let network = json!({"addressSpace": space, "subnets": [{"name": "mine", "properties": subnet}]});
    let network = json!({"id": make(cluster, "corp", "virtualNetworks/corp", network).await?});
    let link =
        format!("{}/virtualNetworkLinks/hub?api-version=2024-06-01", text(&cluster.resource("/test.capz.io")["id"]));
    let properties = json!({"virtualNetwork": network, "registrationEnabled": false});
    sandbox.armsim().outside("PUT", &link, Some(&json!({"location": "global", "properties": properties})))?;

    cluster.delete().await?;
    let warning = events(cluster, "ResourcesLeft").await?.join("\n");
    assert_mentions(
        &warning,
        &[&format!("{}, which", gateway.rsplit('/').next().unwrap()), "mine", "publicIPAddresses/"],
    );
    assert_mentions(&warning, &["test.capz.io, which has the link hub"]);
    assert_eq!(resource_ids(&sandbox).iter().filter(|id| id.contains("/test/")).count(), 4);
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn pausing_the_machine_pool_alone_stops_a_rollout() -> Result<()> {
    let sandbox = Sandbox::borrow(restless()).await?;
    let (azure, cluster) = (sandbox.armsim(), &running(&sandbox, 2).await?);
    let pause = async |value: Value| {
        let patch = json!({"metadata": {"annotations": {"cluster.x-k8s.io/paused": value}}});
        cluster.objects.patch("MachinePool", &cluster.pool, patch).await
    };
    let (old, hold) = (vm_ids(cluster), azure.add_fault(Fault::hold("PATCH", SET)));
    cluster.edit_pool(json!({"template": {"vmSize": "Standard_D4s_v3"}})).await?;
    cluster.until("the first new instance is asked for", async || Ok(cluster.instances().len() == 3)).await?;
    pause(json!("")).await?;
    let message = cluster.reason("AzureMachinePool", &cluster.pool, "Paused", "Paused").await?;
    assert_eq!(message, "MachinePool test-workers is paused");

    let first = azure.writes().len();
    azure.clear_fault(hold);
    cluster.until("it joins", async || Ok(cluster.nodes().await?.len() == 3)).await?;
    reads(cluster, "/test-vnet", 3).await?;
    assert_eq!(writes_since(&sandbox, first), [""; 0]);
    pause(Value::Null).await?;
    replaced(cluster, &old, 2).await
}
