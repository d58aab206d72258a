use crate::support::*;

const NETWORK_VERSION: &str = "?api-version=2024-03-01";

#[tokio::test(flavor = "multi_thread")]
async fn the_network_follows_its_spec_and_keeps_what_others_add() -> Result<()> {
    let sandbox = Sandbox::borrow(restless()).await?;
    let azure = sandbox.armsim();
    let rule = json!({"name": "web", "description": "Web", "priority": 300, "direction": "Inbound", "protocol": "Tcp",
        "sources": ["192.0.2.0/24"], "destinationPorts": "443"});
    let nodes = |rules: Value| {
        json!([{
            "name": "nodes", "role": "node", "cidrBlocks": ["10.9.0.0/24"], "routeTable": {"name": "routes"},
            "securityGroup": {"name": "guard", "tags": {"scope": "guard"}, "securityRules": rules},
            "natGateway": {"name": "out", "zones": ["2"],
                "ip": {"name": "out-ip", "ipTags": [{"type": "RoutingPreference", "tag": "Internet"}]}},
        }])
    };
    let cluster = running_with(&sandbox, 1, |manifests| {
        let frontend = json!({"name": "front",
            "publicIP": {"name": "api-ip", "dnsName": "chosen.eastus.cloudapp.azure.com"}});
        let balancer = json!({"name": "api", "idleTimeoutInMinutes": 9, "availabilityZones": ["1"],
            "backendPool": {"name": "servers"}, "frontendIPs": [frontend]});
        let network = json!({"vnet": {"name": "net", "cidrBlocks": ["10.0.0.0/12"], "tags": {"scope": "net"}},
            "subnets": nodes(json!([rule])), "apiServerLB": balancer});
        let domains = json!({"3": {"controlPlane": false}});
        manifests.edit(
            "AzureCluster",
            &json!({"spec": {"additionalTags": {"team": "a"}, "failureDomains": domains, "networkSpec": network}}),
        );
        manifests.edit("Cluster", &json!({"spec": {"clusterNetwork": {"apiServerPort": 8443}}}));
    })
    .await?;

    let id = |end: &str| json!({"id": cluster.resource(end)["id"]});
    assert_has(
        &cluster.resource("/net"),
        json!({"tags": {"team": "a", "scope": "net"},
            "properties": {"addressSpace": {"addressPrefixes": ["10.0.0.0/12"]}}}),
    );
    let attached = json!({"addressPrefix": "10.9.0.0/24", "routeTable": id("/routes"),
        "networkSecurityGroup": id("/guard"), "natGateway": id("/out")});
    assert_has(&cluster.resource("/subnets/nodes")["properties"], attached);
    assert_has(
        &cluster.resource("/out"),
        json!({"zones": ["2"], "properties": {"publicIpAddresses": [id("/out-ip")]}}),
    );
    assert_has(
        &cluster.resource("/out-ip"),
        json!({"zones": ["2"], "properties": {"ipTags": [{"ipTagType": "RoutingPreference", "tag": "Internet"}]}}),
    );
    assert_eq!(cluster.resource("/api-ip")["zones"], json!(["1"]));
    let forwarding = json!({"backendAddressPools": [{"name": "servers"}],
        "loadBalancingRules": [{"properties": {"frontendPort": 8443, "idleTimeoutInMinutes": 9}}]});
    assert_has(&cluster.resource("/api")["properties"], forwarding);
    let web = json!({"name": "web",
        "properties": {"sourceAddressPrefixes": ["192.0.2.0/24"], "destinationPortRange": "443", "access": "Allow"}});
    assert_has(
        &cluster.resource("/guard"),
        json!({"tags": {"scope": "guard"}, "properties": {"securityRules": [web]}}),
    );
    let core = cluster.objects.get("Cluster", "test").await?;
    assert_eq!(core["spec"]["controlPlaneEndpoint"], json!({"host": "chosen.eastus.cloudapp.azure.com", "port": 8443}));
    assert_has(
        &core["status"]["failureDomains"],
        json!([{"controlPlane": true}, {"controlPlane": true}, {"name": "3", "controlPlane": false}]),
    );

    // Another writer adds a rule and a tag, and shortens the balancer's timeout.
    let mut guard = cluster.resource("/guard");
    let mut theirs = guard["properties"]["securityRules"][0].clone();
    e2e::merge(&mut theirs, &json!({"name": "theirs", "id": null, "properties": {"priority": 500}}));
    guard["properties"]["securityRules"].as_array_mut().unwrap().push(theirs);
    guard["tags"]["policy"] = json!("kept");
    let mut balancer = cluster.resource("/api");
    balancer["properties"]["loadBalancingRules"][0]["properties"]["idleTimeoutInMinutes"] = json!(5);
    for resource in [guard, balancer] {
        azure.outside("PUT", &format!("{}{NETWORK_VERSION}", text(&resource["id"])), Some(&resource))?;
    }
    cluster
        .objects
        .patch(
            "AzureCluster",
            "test",
            json!({"spec": {"additionalTags": null, "networkSpec": {"subnets": nodes(json!([]))}}}),
        )
        .await?;
    cluster
        .until("our rule and tag are gone, and the timeout is repaired", async || {
            Ok(items(&cluster.resource("/guard")["properties"]["securityRules"]).len() == 1
                && azure
                    .resources()
                    .iter()
                    .all(|resource| resource["tags"]["team"].is_null() || text(&resource["id"]).contains("-workers/"))
                && cluster.resource("/api")["properties"]["loadBalancingRules"][0]["properties"]["idleTimeoutInMinutes"]
                    == 9)
        })
        .await?;
    assert_has(
        &cluster.resource("/guard"),
        json!({"tags": {"policy": "kept"}, "properties": {"securityRules": [{"name": "theirs"}]}}),
    );
    assert_eq!(items(&cluster.resource("/api")["properties"]["inboundNatRules"]).len(), 1);
    assert!(
        writes_to(&sandbox, "/guard")
            .iter()
            .filter(|write| write.method == "PUT")
            .skip(1)
            .all(|write| write.if_match.is_some())
    );

    // CEL cannot see a change that goes by way of an empty field.
    for group in ["", "elsewhere"] {
        cluster.objects.patch("AzureCluster", "test", json!({"spec": {"resourceGroup": group}})).await?;
    }
    assert_mentions(
        &cluster.reason("AzureCluster", "test", "Ready", "ImmutableField").await?,
        &["spec.resourceGroup", "set it back"],
    );
    cluster.delete().await?;
    assert!(cluster.resource("/resourceGroups/test").is_null() && writes_to(&sandbox, "elsewhere").is_empty());
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn in_someone_elses_group_only_what_is_ours_is_changed_or_deleted() -> Result<()> {
    let sandbox = start().await?;
    let azure = sandbox.armsim();
    let group = format!("/subscriptions/{}/resourceGroups/test", sandbox::SUBSCRIPTION_ID);
    azure.outside("PUT", &format!("{group}?api-version=2021-04-01"), Some(&json!({"location": "eastus"})))?;
    let table = json!({"location": "eastus", "properties": {}});
    azure.outside(
        "PUT",
        &format!("{group}/providers/Microsoft.Network/routeTables/theirs{NETWORK_VERSION}"),
        Some(&table),
    )?;
    let ids = || {
        azure.resources().iter().map(|resource| (resource["id"].clone(), resource["tags"].clone())).collect::<Vec<_>>()
    };
    let before = ids();
    let cluster = Cluster::new(&sandbox, "default", "test");
    let mut manifests = cluster.manifests(1).await?;
    manifests.edit("AzureCluster", &json!({"spec": {"resourceGroup": "typo"}}));
    azure.add_fault(Fault::error("GET", "/typo/", 403, "AuthorizationFailed", "No role on this group."));
    cluster.apply(&manifests).await?;
    cluster.reason("AzureCluster", "test", "Ready", "AuthorizationFailed").await?;
    cluster.objects.patch("AzureCluster", "test", json!({"spec": {"resourceGroup": "test"}})).await?;
    cluster.settled(1).await?;

    // The same names in another namespace lead to the same resources.
    let twin = Cluster::new(&sandbox, "twin", "test");
    let writes = azure.writes().len();
    twin.apply(&twin.manifests(1).await?).await?;
    assert_mentions(
        &twin.reason("AzureCluster", "test", "Ready", "ResourceNotOwned").await?,
        &["default/AzureCluster/test"],
    );
    assert_eq!(
        twin.objects.get("AzureCluster", "test").await?["metadata"]["annotations"]
            .get("capvmss.infrastructure.cluster.x-k8s.io/record"),
        None
    );
    twin.objects.delete("Cluster", "test").await?;
    twin.until("the twin is gone", async || Ok(twin.objects.get("Cluster", "test").await?.is_null())).await?;
    assert_eq!(azure.writes().len(), writes);

    cluster.delete().await?;
    assert_eq!(ids(), before);
    Ok(())
}
