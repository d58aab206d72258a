//! Groups, networks, addresses and zones that someone else made.

use super::*;

const THEIR_SUBNETS: [(&str, &str); 2] = [("servers", "192.168.0.0/24"), ("nodes", "192.168.1.0/24")];

/// A cluster in the network `corp` of the group `shared`.
pub fn in_corp(further_subnets: &[Value]) -> Value {
    let own = [json!({"name": "servers", "role": "control-plane"}), json!({"name": "nodes", "role": "node"})];
    json!({"networkSpec": {"vnet": {"name": "corp", "resourceGroup": "shared"},
        "subnets": ([&own, further_subnets].concat())}})
}

pub async fn seed_corp(rig: &Rig) -> ResourceId {
    seed_vnet(rig, &rig.seed_group("shared"), "corp", "192.168.0.0/16", &THEIR_SUBNETS).await
}

pub fn writes_to(rig: &Rig, path: &str) -> usize {
    rig.sim.writes().iter().filter(|write| write.path.contains(path)).count()
}

#[tokio::test]
async fn a_users_network_gives_its_ranges_and_is_never_written() {
    let rig = &Rig::start().await;
    seed_corp(rig).await;
    let (before, mut cluster, mut spec) = (snapshot(rig), TestCluster::new(rig), in_corp(&[]));
    spec["additionalTags"] = json!({"team": "a"});
    spec["networkSpec"]["apiServerLB"] = json!({"type": "Internal"});
    cluster.fails(&spec, &["privateIP", "set one in 192.168.0.0/24"]).await;
    assert!(rig.sim.writes().is_empty());

    spec["networkSpec"]["apiServerLB"]["frontendIPs"] = json!([{"name": "inside", "privateIP": "192.168.0.9"}]);
    assert!(cluster.apply(&spec).await.is_empty());
    assert_eq!(resolve(&spec, &mut cluster.record).spec.network_spec.subnets[1].cidr_blocks, ["192.168.1.0/24"]);
    assert_eq!(writes_to(rig, "networkSecurityGroups") + writes_to(rig, "routeTables"), 0);

    spec["networkSpec"]["vnet"]["tags"] = json!({"a": "b"});
    spec["networkSpec"]["subnets"][1] = json!({"name": "nodes", "role": "node", "cidrBlocks": ["192.168.9.0/24"],
        "serviceEndpoints": [{"service": "Microsoft.Sql", "locations": ["eastus"]}],
        "securityGroup": {"securityRules": [{"name": "web", "priority": 300}]}});
    let unapplied = [
        "vnet.tags",
        "subnets[nodes].cidrBlocks",
        "subnets[nodes].serviceEndpoints",
        "subnets[nodes].securityGroup.securityRules",
    ];
    assert_eq!(cluster.apply(&spec).await, unapplied.map(|field| format!("spec.networkSpec.{field}")));
    cluster.delete().await;
    assert_eq!((writes_to(rig, "/shared"), snapshot(rig)), (0, before));
}

#[tokio::test]
async fn what_we_make_in_a_users_network_is_removed_and_nothing_else() {
    for cluster_group_exists in [false, true] {
        let rig = &Rig::start().await;
        let corp = seed_corp(rig).await;
        seed_vnet(rig, &corp.parent().parent(), "hub", "172.16.0.0/16", &[]).await;
        outside(rig, &corp.parent().child("routeTables", "firewall"), Some(json!({"location": "eastus"}))).await;
        if cluster_group_exists {
            rig.seed_group("demo");
        }
        let (before, mut cluster) = (snapshot(rig), TestCluster::new(rig));
        let more = |name: &str, range: &str| {
            json!({"name": name, "role": "node", "cidrBlocks": [range],
            "routeTable": {"name": "firewall"}})
        };
        let mut spec = in_corp(&[more("more", "192.168.2.0/24"), more("brief", "192.168.3.0/24")]);
        spec["networkSpec"]["vnet"]["peerings"] = json!([{"remoteVnetName": "hub", "resourceGroup": "shared"}]);
        spec["networkSpec"]["subnets"][1]["privateEndpoints"] =
            json!([{"name": "logs", "privateLinkServiceConnections": [{"privateLinkServiceID": storage_account()}]}]);
        spec["bastionSpec"] =
            json!({"azureBastion": {"subnet": {"role": "bastion", "cidrBlocks": ["192.168.9.0/26"]}}});
        cluster.apply(&spec).await;
        assert_has(
            &find(rig, "/more")["properties"],
            json!({"routeTable": reference(rig, "/firewall"), "natGateway": reference(rig, "/demo-node-natgw-2"),
                "networkSecurityGroup":
                reference(rig, "/shared/providers/Microsoft.Network/networkSecurityGroups/demo-node-nsg")}),
        );

        // One subnet of ours and one of theirs leave the spec.
        let subnets = spec["networkSpec"]["subnets"].as_array_mut().unwrap();
        subnets.retain(|subnet| subnet["name"] != "brief" && subnet["name"] != "nodes");
        cluster.apply(&spec).await;
        assert_eq!(
            each(&find(rig, "/corp")["properties"]["subnets"], "name"),
            ["AzureBastionSubnet", "more", "nodes", "servers"]
        );
        cluster.delete().await;
        assert_eq!(snapshot(rig), before);
        assert!(
            rig.sim
                .writes()
                .iter()
                .all(|write| !["/corp", "/hub", "/firewall"].iter().any(|end| write.path.ends_with(end)))
        );
    }
}

#[tokio::test]
async fn a_subnet_that_we_were_refused_and_its_owner_then_made_is_not_ours() {
    let rig = &Rig::start().await;
    let corp = seed_corp(rig).await;
    let (mut cluster, spec) =
        (TestCluster::new(rig), in_corp(&[json!({"name": "more", "role": "node", "cidrBlocks": ["192.168.2.0/24"]})]));
    rig.sim.add_fault(Fault::error("PUT", "/subnets/more", 403, "AuthorizationFailed", "No role on this network."));
    cluster.fails(&spec, &["AuthorizationFailed"]).await;
    rig.sim.clear_faults();
    outside(rig, &corp.child("subnets", "more"), Some(json!({"properties": {"addressPrefix": "192.168.2.0/24"}})))
        .await;
    cluster.apply(&spec).await;
    cluster.delete().await;
    assert_eq!((writes_to(rig, "/subnets/"), find(rig, "/demo-node-nsg")), (1, Value::Null));
    assert!(find(rig, "/subnets/more").is_object());
}

#[tokio::test]
async fn what_was_borrowed_and_is_gone_is_reported_and_not_made() {
    let rig = &Rig::start().await;
    let corp = seed_corp(rig).await;
    let mut cluster = TestCluster::new(rig);
    let promised = json!({"name": "promised", "role": "node", "id": corp.child("subnets", "promised").to_string()});
    cluster.fails(&in_corp(&[promised]), &["subnets[promised]", "create it"]).await;
    cluster.apply(&in_corp(&[])).await;
    outside(rig, &corp.child("subnets", "nodes"), None).await;
    cluster.fails(&in_corp(&[]), &["ResourceMissing", "subnets[nodes]"]).await;
    outside(rig, &corp, None).await;
    cluster.fails(&in_corp(&[]), &["ResourceMissing", "virtualNetworks/corp"]).await;
    cluster.delete().await;
    assert_eq!((writes_to(rig, "/shared"), rig.sim.resources().len()), (0, 1));
}

#[tokio::test]
async fn a_users_address_serves_the_api_server_under_the_name_that_the_spec_gives() {
    let rig = &Rig::start().await;
    let address = rig.seed_group("demo").network("publicIPAddresses", "reserved");
    let properties = json!({"publicIPAllocationMethod": "Static", "dnsSettings": {"domainNameLabel": "known"}});
    outside(rig, &address, Some(json!({"location": "eastus", "sku": {"name": "Standard"}, "properties": properties})))
        .await;
    let (before, mut cluster) = (snapshot(rig), TestCluster::new(rig));
    let spec = |dns_name: &str| {
        json!({"networkSpec": {"apiServerLB": {"frontendIPs": [{"name": "a",
        "publicIP": {"name": "reserved", "dnsName": dns_name}}]}}})
    };
    cluster.fails(&spec(""), &["publicIP.dnsName", "is needed"]).await;
    cluster.apply(&spec("known.eastus.cloudapp.azure.com")).await;
    let frontend = json!({"properties": {"publicIPAddress": address.reference()}});
    assert_has(&find(rig, "/demo-public-lb")["properties"], json!({"frontendIPConfigurations": [frontend]}));
    cluster.delete().await;
    assert_eq!((writes_to(rig, "/reserved"), snapshot(rig)), (0, before));
}

#[tokio::test]
async fn in_a_users_zone_only_a_record_that_we_made_is_changed_or_deleted() {
    for their_address in [None, Some("10.0.0.100"), Some("10.7.7.7")] {
        let rig = &Rig::start().await;
        let zone = rig.seed_group("shared").network("privateDnsZones", "corp.internal");
        outside(rig, &zone, Some(json!({"location": "global"}))).await;
        if let Some(address) = their_address {
            let record = json!({"properties": {"ttl": 60, "aRecords": [{"ipv4Address": address}]}});
            outside(rig, &zone.child("A", "apiserver"), Some(record)).await;
        }
        let (before, mut cluster) = (snapshot(rig), TestCluster::new(rig));
        let spec = json!({"networkSpec": {"apiServerLB": {"type": "Internal"}, "privateDNSZoneName": "corp.internal",
            "privateDNSZoneResourceGroup": "shared"}});
        if their_address == Some("10.7.7.7") {
            cluster.fails(&spec, &["ResourceNotOwned", "privateDNSZoneName"]).await;
        } else {
            cluster.apply(&spec).await;
            assert_eq!(find(rig, "/A/apiserver")["properties"]["aRecords"][0]["ipv4Address"], "10.0.0.100");
        }
        cluster.delete().await;
        assert_eq!(snapshot(rig), before);
    }
}

#[tokio::test]
async fn a_peering_of_our_name_to_another_network_is_left_alone() {
    let rig = &Rig::start().await;
    let corp = seed_corp(rig).await;
    seed_vnet(rig, &corp.parent().parent(), "hub", "172.16.0.0/16", &[]).await;
    let namesake = seed_vnet(rig, &rig.seed_group("elsewhere"), "hub", "172.17.0.0/16", &[]).await;
    let peering = json!({"properties": {"remoteVirtualNetwork": namesake.reference()}});
    outside(rig, &corp.child("virtualNetworkPeerings", "corp-To-hub"), Some(peering)).await;
    let (before, mut cluster, mut spec) = (snapshot(rig), TestCluster::new(rig), in_corp(&[]));
    spec["networkSpec"]["vnet"]["peerings"] = json!([{"remoteVnetName": "hub", "resourceGroup": "shared"}]);
    cluster.fails(&spec, &["ResourceNotOwned", "corp-To-hub"]).await;
    cluster.delete().await;
    assert_eq!(snapshot(rig), before);
}

#[tokio::test]
async fn a_cluster_that_the_go_provider_made_is_deleted_without_a_record() {
    let rig = &Rig::start().await;
    seed_vnet(rig, &rig.seed_group("demo"), "hub", "172.16.0.0/16", &[]).await;
    let (before, mut cluster) = (snapshot(rig), TestCluster::new(rig));
    cluster
        .apply(&json!({"networkSpec": {"vnet": {"peerings": [{"remoteVnetName": "hub"}]},
        "apiServerLB": {"type": "Internal"}}}))
        .await;
    cluster.record = Record::default();
    cluster.delete().await;
    assert_eq!(snapshot(rig), before);
}
